"""Tables as text: CSV, TSV, and columns separated by spaces."""

import csv
import re
import statistics
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from sibcl_tf.data.array_names import is_array_name
from sibcl_tf.data.formats.catalog import FileFormatError, Table, check_size
from sibcl_tf.data.formats.headings import Row, find_headings, fit_headings
from sibcl_tf.data.formats.tables import build_table
from sibcl_tf.data.formats.text import open_text
from sibcl_tf.data.numerals import COMPLEX, is_text

_MAX_HEAD_LINES, _HEAD_DATA_LINES = 1000, 12
_COMMENT = re.compile(r"[ \t]*(?!#(N/A|[A-Z/0]+[!?]))[#%]")  # #DIV/0! is a cell
_EMPTY_ROW = re.compile(r'\n(?![-\w.])[ \t,;|"\x1a]*(?=\n|\Z)')
_MULTILINE_CELL = re.compile(r'"(?<=[,;\t|\n]")(?![,;\t|\n])[^"\n]*\n[^"]*"')
# Headings that contain spaces are separated by several, or end with a unit in brackets.
_SEPARATORS = (r"\s{2,}|\t", r"\s+(?![(\[])")


def load_text_table(path: Path) -> Table:
    check_size(path.stat().st_size)
    # Escapes keep names that are not UTF-8 distinct.
    with open_text(path, errors="backslashreplace") as stream:
        text = _MULTILINE_CELL.sub(lambda cell: " ".join(cell[0].split()), "\n" + stream.read())
    text = _EMPTY_ROW.sub("", text)[1:]
    lines = _get_first_lines(text)
    comments = {index for index, line in enumerate(lines) if _COMMENT.match(line)}
    delimiter = _find_delimiter([line for i, line in enumerate(lines) if i not in comments])
    lines = [line.lstrip("#% ") if i in comments else line for i, line in enumerate(lines)]
    rows = [_split_row(line, delimiter) for line in lines]
    headings, start, data = find_headings(rows, comments, not is_array_name(path.stem))
    if start and delimiter == " " and (not headings or start - 1 in comments):
        splits = [rows[start - 1], *(re.split(s, lines[start - 1].strip()) for s in _SEPARATORS)]
        headings = next(filter(None, (fit_headings(row, data) for row in splits)), headings)
    text = re.sub(rf"\n(?![-\w.]){_COMMENT.pattern}.*", "", text.split("\n", start)[-1])
    if delimiter == " ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    width = statistics.mode(map(len, data))
    check_size(8 * width * (text.count("\n") + 1))
    headings = [re.sub(r"\\x[89a-f][0-9a-f]", "\ufffd", heading) for heading in headings]
    table = build_table(headings, _read_columns(text, delimiter, width), delimiter)
    if start and not headings:
        table.remark = (
            f" (the line above its data, {lines[start - 1][:60]!r}, has {len(rows[start - 1])} "
            f"fields for {width} columns, so it gives no headings)"
        )
    return table


def _get_first_lines(text: str) -> list[str]:
    """Return enough lines to include any comments and titles, and several rows of data."""
    lines, data_count = [], 0
    for _, match in zip(range(_MAX_HEAD_LINES), re.finditer(".+", text), strict=False):
        if "\0" in match[0]:
            raise FileFormatError("has NUL bytes, so it is not text; save it as CSV in UTF-8")
        lines.append(match[0])
        data_count += bool(re.search(r"\d", match[0])) and not _COMMENT.match(match[0])
        if data_count == _HEAD_DATA_LINES:
            break
    return lines


def _split_row(line: str, delimiter: str) -> Row:
    line = " ".join(line.split()) if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]


def _find_delimiter(lines: list[str]) -> str:
    """Return the delimiter. A space stands for any run of spaces and tabs."""
    # The later lines are below any title, and a comma may be a decimal separator.
    later = [re.sub('"[^"]*"', '""', line).strip(" ") for line in lines[len(lines) // 2 :]]
    for delimiter in "\t;|":
        if sum(delimiter in line for line in later) > len(later) / 2:
            return delimiter
    if not any("," in line for line in later):
        return "," if all(map(COMPLEX.fullmatch, later)) else " "  # Julia writes 1 + 2im.
    if all(re.fullmatch(r"([-+]?\d+(,\d+)?([eE][-+]?\d+)?( +|$)|(?i:nan))+", row) for row in later):
        # Only whole numbers and single commas: two columns, or decimal commas.
        titles = [line for line in lines if any(map(is_text, _split_row(line, " ")))]
        if any(" " in line for line in later) or (titles and "," not in titles[0]):
            return " "
        if not any(len(_split_row(line, ",")) == 2 for line in titles):
            raise FileFormatError(
                f"has the row {next(line for line in later if ',' in line)!r}, which could be two "
                "numbers or one with a decimal comma; add a row of headings"
            )
    return ","


def _read_columns(text: str, delimiter: str, width: int) -> list[pa.ChunkedArray]:
    """Split `text` into columns of strings. Unlike pandas, Arrow pads no short row."""
    names = [str(index) for index in range(width)]
    block_size = min(max(2**20, 4096 * width), 2**30)
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(f"{text}\n".encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid as error:
        if not (ragged := re.search(r"columns, got (\d+): (.{,40})", str(error))):
            raise
        raise FileFormatError(
            f"has {width} columns, but {ragged[1]} in the row that begins {ragged[2]!r}"
        ) from error
