"""The tables and the figure of a sweep. Each call extends them, and overwrites no other file."""

import contextlib
import csv
import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from sibcl_tf.atomic import acquire_lock, atomic
from sibcl_tf.errors import InputError
from sibcl_tf.runs.directory import read_file_header

type Row = dict[str, Any]
ROW_SETTINGS = ("task", "method", "n_labels", "seed")
METRICS = ("test_error", "dev_error", "validation_error", "interval_coverage", "seconds")
_ROW_KEY = (*ROW_SETTINGS, "variant")
_HEADERS = {
    "results.csv": (*_ROW_KEY, *METRICS),
    "savings.csv": ("task", "method", "baseline", "n_labels", "error", "bound", "saving"),
}
_FIGURE_NAME, _FIGURE_MARKER = "learning_curves.png", "sibcl-tf sweep"
_FORMULA_PREFIX = r"(?=[=+\-@\t\r])"  # a spreadsheet evaluates such a cell, unless a ' comes first


@dataclasses.dataclass(frozen=True)
class SweepDirectory:
    path: Path

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Hold the tables' lock, so that concurrent sweeps do not drop each other's rows."""
        return acquire_lock(self.path / ".tables.lock", blocking=True)

    def load_rows(self) -> list[Row]:
        """Return the rows of results.csv. Raise `InputError` if `sweep` did not write a file."""
        for path in (self.path / name for name in (*_HEADERS, _FIGURE_NAME)):
            if os.path.lexists(path) and not self._is_sweep_file(path):
                raise _make_overwrite_error(path)
        table = self.path / "results.csv"
        if not table.exists():
            return []
        try:
            with table.open(newline="", encoding="utf-8") as file:
                return [_parse_row(cells) for cells in list(csv.reader(file))[1:] if cells]
        except (ValueError, csv.Error) as error:
            raise _make_overwrite_error(table) from error

    def add_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Merge `rows` into results.csv and return all its rows. A repeated run keeps its index."""
        by_run = {tuple(row[n] for n in _ROW_KEY): row for row in (*self.load_rows(), *rows)}
        self._write_table("results.csv", by_run.values())
        return list(by_run.values())

    def write_comparison(self, curves: Figure, savings: Sequence[Row]) -> None:
        with atomic(self.path / _FIGURE_NAME) as partial:
            curves.savefig(partial, dpi=120, metadata={"Source": _FIGURE_MARKER})
        if savings:
            self._write_table("savings.csv", savings)

    def _write_table(self, name: str, rows: Iterable[Row]) -> None:
        with (
            atomic(self.path / name) as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, _HEADERS[name], lineterminator="\n")
            writer.writeheader()
            writer.writerows({k: _escape_cell(v) for k, v in row.items()} for row in rows)

    def _is_sweep_file(self, path: Path) -> bool:
        header = read_file_header(path) if path.is_file() else b""
        if path.name in _HEADERS:
            return header.splitlines()[:1] == [",".join(_HEADERS[path.name]).encode()]
        return _FIGURE_MARKER.encode() in header


def _make_overwrite_error(path: Path) -> InputError:
    return InputError(
        f"Cannot overwrite {path}: it was modified or was not written by `sweep`. "
        "Move it or set another `run_dir`."
    )


def _escape_cell(value: Any) -> Any:
    return re.sub(f"^{_FORMULA_PREFIX}", "'", value) if isinstance(value, str) else value


def _parse_row(cells: Sequence[str]) -> Row:
    texts = (re.sub(f"^'{_FORMULA_PREFIX}", "", cell) for cell in cells)
    row: Row = dict(zip(_HEADERS["results.csv"], texts, strict=True))
    row |= {name: int(row[name]) for name in ("n_labels", "seed")}
    return row | {name: float(row[name]) if row[name] else None for name in METRICS}
