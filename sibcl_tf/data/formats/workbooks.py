"""Excel and OpenDocument workbooks. A formula gives its stored result, and is never evaluated."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from sibcl_tf.data.formats.catalog import Catalog, FileFormatError, Table, check_size
from sibcl_tf.data.formats.headings import find_headings
from sibcl_tf.data.formats.tables import build_table

_HEAD_ROWS = 50


def load_workbook(path: Path) -> Catalog:
    """Return the only sheet that is a table, or a catalog of those that are."""
    tables, errors = {}, []
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            check_size(8 * sheet.height * sheet.width)
            try:
                tables[name] = _load_sheet(sheet.to_python())
            except FileFormatError as reason:  # such as a sheet of notes
                errors.append((sheet.height, f"has a sheet {name!r} that {reason}"))
    if errors and not tables:
        raise FileFormatError(max(errors)[1])
    sheets = Catalog({name: partial(tables.__getitem__, name) for name in tables})
    sheets.is_workbook, sheets.remark = True, " (the key of a column is SHEET/HEADING)"
    return sheets if len(tables) != 1 else tables.popitem()[1]


def _load_sheet(values: list[list[Any]]) -> Table:
    rows = [row for row in values if any(map(_format_cell, row))]
    headings, start, _ = find_headings([[*map(_format_cell, row)] for row in rows[:_HEAD_ROWS]])
    columns = [
        pa.array([None if cell == "" else cell for cell in column], pa.float64())
        if all(type(cell) in (int, float) or cell == "" for cell in column)
        else pa.array(map(_format_cell, column))
        for column in zip(*rows[start:], strict=True)
    ]
    return build_table(headings, columns)


def _format_cell(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else " ".join(str(cell).split())
