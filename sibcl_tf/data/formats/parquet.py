"""Parquet tables. A column of lists is an array with a list for each sample."""

from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from sibcl_tf.data.formats.catalog import FileFormatError, Table, check_size
from sibcl_tf.data.formats.tables import build_table


def load_parquet(path: Path) -> Table:
    with path.open("rb") as stream, ParquetFile(stream) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        counts = (g.column(index).num_values for g in groups for index in range(g.num_columns))
        check_size(8 * sum(counts))
        table = file.read()
    if not table.num_rows:
        raise FileFormatError("has no rows")
    headings = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_nested, pa.types.is_boolean)
    return build_table(
        headings,
        [
            c if any(check(c.type) for check in checks) else c.cast(pa.string())
            for c in table.columns
        ],
    )
