"""Finds a table's headings and its first row of data, below any titles and comments."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from sibcl_tf.data.formats.catalog import FileFormatError
from sibcl_tf.data.numerals import MISSING, is_numeral, is_text, parse_number

# An unparsable number, such as 5 mm or Fortran's overflow *****, but not the unit 1/s.
_MALFORMED_NUMBER = re.compile(r"[-+(]*\.?\d(?!/)|\*{3,}")

type Row = list[str]


def find_headings(
    rows: list[Row], comments: Collection[int] = (), may_be_sample: bool = False
) -> tuple[Row, int, list[Row]]:
    """Return the headings or [], the index of the first data row, and some rows of data.

    `rows` are the first non-empty ones, and `comments` the indices of those that are comments.
    """
    body = [index for index in range(len(rows)) if index not in comments]
    numeric = [index for index in body if any(map(is_numeral, rows[index]))]
    if not numeric:
        first = f"; it begins {' '.join(rows[body[0]])[:60]!r}" if body else ""
        raise FileFormatError(f"has no rows of numbers{first}")
    width = Counter(len(rows[index]) for index in reversed(numeric)).most_common(1)[0][0]
    # A title may hold a number. It is shorter than the data, or above a complete row of names.
    cell_counts = {index: sum(map(bool, rows[index])) for index in body}
    complete = next(index for index in body if cell_counts[index] >= cell_counts[numeric[-1]])
    if complete not in numeric and all(map(is_text, filter(None, rows[complete]))):
        numeric = [index for index in numeric if index > complete]
    start, *others = [i for i in numeric if len(rows[i]) == width or not any(map(is_text, rows[i]))]
    data = [rows[index] for index in (*others, start)]
    # The first row of names wins over a row of units, and the last comment over earlier ones.
    above = sorted(range(start), key=lambda index: -index if index in comments else -len(rows))
    headings = next(filter(None, (fit_headings(rows[index], data) for index in above)), [])
    if not headings and others and _is_numeric_heading(rows[start], data[:-1], may_be_sample):
        headings, start = data.pop(), start + 1
    while start - 1 in body and len(row := rows[start - 1]) == width:
        if not _is_unparsable_sample(row, data[0], is_heading=row == headings):
            break
        start -= 1
    return headings, start, data


def fit_headings(row: Row, data: Sequence[Row]) -> Row:
    """Return `row` as one heading for each column of `data`, or [] if it is a title."""
    width, first_column = max(map(len, data)), [cells[0] for cells in data]
    filled = {index for cells in data for index, cell in enumerate(cells) if cell}
    is_counter = set(first_column) == {str(index + 1) for index in range(len(data))}
    if len(row) == width - 1 == max(filled) and (is_counter or all(map(is_text, first_column))):
        row = ["", *row]  # R gives its row names no heading.
    named = {index for index, cell in enumerate(row) if cell}
    fits = named and max(filled) <= max(named) < width and filled - named <= {min(filled)}
    return (row + [""] * width)[:width] if fits else []


def _is_unparsable_sample(row: Row, sample: Row, is_heading: bool) -> bool:
    """Return True if `row` has gaps or malformed numbers for those of `sample`, or a like name."""
    cells = [cell for cell, other in zip(row, sample, strict=False) if is_numeral(other)]
    if is_text(sample[0]) and re.sub(r"\d+", "0", row[0]) == re.sub(r"\d+", "0", sample[0]):
        return True
    is_malformed = not is_heading and all(map(_MALFORMED_NUMBER.match, cells))
    return is_malformed or all(map(MISSING.fullmatch, cells))


def _is_numeric_heading(row: Row, data: list[Row], may_be_sample: bool) -> bool:
    """Return True for wavelengths beside a label's name, or for pandas' column numbers."""
    if row == [str(index) for index in range(len(row))]:
        # A sample's curve may begin with 0. In a whole array, a misread row changes the count.
        is_real = not any(cell.isdecimal() for cells in data for cell in cells)
        return len(row) > 2 or (is_real and not may_be_sample)
    texts = [c for c, other in zip(row, data[0], strict=False) if is_text(c) and is_numeral(other)]
    has_index = not row[0] and all(cells[0].isdecimal() or is_text(cells[0]) for cells in data)
    values = [parse_number(cell.replace(",", ".")) for cell in row]
    numbers = [value.real for value in values if value is not None]
    has_names = has_index or (bool(texts) and all(text[0].isalpha() for text in texts))
    # Unsorted numbers beside text are a sample with a faulty cell.
    return has_names and sorted(numbers) in (numbers, numbers[::-1])
