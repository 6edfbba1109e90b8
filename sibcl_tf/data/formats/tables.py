"""Converts a table's columns to numbers, and finds the columns that identify its rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sibcl_tf.data.array_names import is_id
from sibcl_tf.data.formats.catalog import FileFormatError, Table, raise_format_error
from sibcl_tf.data.named import attach_names
from sibcl_tf.data.numerals import MISSING, find_decimals, is_text, parse_number
from sibcl_tf.data.sample_axis import MIN_LABELS

_SUMMARY_ROW = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\b:?", re.IGNORECASE)
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[-=+@])")  # which keeps a spreadsheet's cell text
_BOOLEANS = {"false": "0", "true": "1"}
_TO_FLOAT = pc.CastOptions.safe(pa.float64())

type Column = pa.ChunkedArray | pa.Array


def build_table(headings: Sequence[str], columns: Sequence[Column], delimiter: str = "") -> Table:
    """Describe `columns` of numbers or strings. `delimiter` is that of a text file."""
    headings = [_FORMULA_ESCAPE.sub("", heading) for heading in headings]
    names = headings or [str(index + 1) for index in range(len(columns))]
    table, counts = Table(), Counter(names)
    for column in columns:
        last = str(column[-1]).strip()
        if _SUMMARY_ROW.fullmatch(last) and _get_cells(column).count(last) == 1:
            raise FileFormatError(f"ends with the row {last!r}, which is not a sample; remove it")
    if id_indices := _find_id_columns(columns, headings):
        table.ids = tuple(_get_cells(columns[id_indices[0]]))
        table.unlisted = frozenset(names[index] for index in id_indices)

    @cache
    def find_table_decimals() -> set[str]:
        return {_inspect_separators(column)[0] for column in columns} - {""}

    def load(name: str, column: Column) -> np.ndarray:
        values = _parse_column(column, _select_decimal(column, delimiter, find_table_decimals))
        names = {"ids": table.ids, "columns": (name,) if values.ndim == 1 else (), "table": table}
        return attach_names(values, load_raw=lambda: np.array(_get_cells(column)), **names)

    for name, column in zip(names, columns, strict=True):
        if counts[name] > 1 and name:
            table[name] = partial(raise_format_error, f"has {counts[name]} columns named {name!r}")
        # A delimiter at the end of each row leaves an empty column without a heading.
        elif (headings and name) or any(cell.is_valid and str(cell).strip() for cell in column):
            table[name] = partial(load, name, column)
    return table


def _get_cells(column: Column) -> list[str]:
    cells = column.cast(pa.string()).to_pylist()
    return [_FORMULA_ESCAPE.sub("", cell.strip()) if cell else "" for cell in cells]


def _iterate_cells_with_separators(column: Column) -> Iterator[str]:
    if column.type == pa.string():
        yield str(column[0]).strip()  # which usually decides, so that nothing is searched
        for sign in ",.":
            yield from (str(c).strip() for c in column.filter(pc.match_substring(column, sign)))


def _inspect_separators(column: Column) -> tuple[str, str]:
    """Return the decimal separator that a cell proves, or else "" and any cell such as 1,008."""
    ambiguous = ""
    for cell in _iterate_cells_with_separators(column):
        if len(decimals := find_decimals(cell)) == 1:
            return decimals[0], ""
        ambiguous = ambiguous or (cell if decimals and {*".,"} & {*cell} else "")
    return "", ambiguous


def _select_decimal(column: Column, delimiter: str, find_others: Callable[[], set[str]]) -> str:
    """Return "." or ",", by the cells of `column`, the other columns, or the `delimiter`."""
    decimal, cell = _inspect_separators(column)
    if not cell:
        return decimal or "."
    sign, proven = "," if "," in cell else ".", find_others()
    # Spreadsheets delimit with semicolons where the decimal separator is a comma.
    if delimiter == ";" and sign == "," and "," not in proven:
        proven = set() if proven else {","}
    elif sign == "." and not proven and delimiter != ";":
        # Beside 987, 1.008 may be an integer too.
        has_integers = any(re.fullmatch(r"\d{3}", other) for other in _get_cells(column))
        proven = set() if has_integers and delimiter not in "," else {"."}
    if len(proven) != 1:
        raise FileFormatError(
            f"has the value {cell!r}, whose {'comma' if sign == ',' else 'point'} could mark "
            "decimals or thousands; save it with decimal points and no thousands separators"
        )
    return min(proven)


def _parse_column(column: Column, decimal: str) -> np.ndarray:
    """Return numbers, with NaN for missing cells, or text if any cell is no number."""
    if column.type != pa.string():
        values = column.to_numpy(zero_copy_only=False)
        return np.array(values.tolist(), float) if values.dtype.hasobject else values
    with suppress(pa.ArrowInvalid):  # Arrow parses plain numbers much faster.
        plain = column
        if decimal == ",":
            plain = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
        return pc.call_function("cast", [plain], _TO_FLOAT).to_numpy()
    cells = _get_cells(column)
    texts = ("nan" if MISSING.fullmatch(c) else _BOOLEANS.get(c.lower(), c) for c in cells)
    numbers = [parse_number(text, decimal) for text in texts]
    if (None in numbers and any(map(is_text, cells))) or {*cells} == {"None"}:  # also a level
        return np.array(cells)
    # In a column such as 2,5 and 1.234, the cells may use different decimal separators.
    odd = [cell for cell, number in zip(cells, numbers, strict=True) if number is None]
    if any(decimal in cell for cell in cells):
        odd += [c for c in cells if c.count(".") + c.count(",") == 1 and decimal not in c]
    if odd:
        raise FileFormatError(f"holds text, not numbers: {odd[0]!r} beside a decimal {decimal!r}")
    return np.array(numbers)


def _find_id_columns(columns: Sequence[Column], headings: Sequence[str]) -> list[int]:
    """Return the indices of the columns that give a row's file, name or number, best first."""
    ranks = {}
    for index, column in enumerate(columns if len(columns) > 1 else ()):
        first, is_headed = str(column[0]).strip(), bool(headings) and is_id(headings[index])
        if re.search(r"\.[a-zA-Z]\w{1,3}$", first) and is_text(first):
            ranks[index] = 0
        elif (is_headed or not index) and not pa.types.is_nested(column.type):
            cells = _get_cells(column) if is_headed or first in "01" or is_text(first) else []
            counter = [str(row + (first == "1")) for row in range(max(len(column), MIN_LABELS))]
            if len(set(cells)) == len(column) and (any if is_headed else all)(map(is_text, cells)):
                ranks[index] = 1 if is_headed else 2
            elif len(set(cells)) == len(column) and all(map(str.isdecimal, cells)):
                ranks |= {index: 3} if is_headed or (not headings and cells == counter) else {}
    return sorted(ranks, key=ranks.__getitem__)
