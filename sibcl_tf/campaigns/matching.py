"""Finds the proposal that each row of a results file belongs to. The rows may be rounded."""

from collections.abc import Iterator

import numpy as np

from sibcl_tf.errors import InputError

MAX_DIGITS = 15
FLOAT32_ERROR, FLOAT64_ERROR = (2 * float(np.finfo(dtype).eps) for dtype in ("f4", "f8"))
MAX_RELATIVE_ERROR = 1e-5  # that any value may have, such as from arithmetic in float32
MAX_RANGE_FRACTION = 0.05  # of a column's range; a larger difference is not rounding


def match_rows(rows: np.ndarray, proposed: np.ndarray, column_ranges: np.ndarray) -> list[int]:
    """Return, for each of `rows`, the index of the only row of `proposed` that rounds to it."""
    return [_match_row(index, row, proposed, column_ranges) for index, row in enumerate(rows)]


def _match_row(index: int, row: np.ndarray, proposed: np.ndarray, column_ranges: np.ndarray) -> int:
    differences, description = np.abs(proposed - row), _format_row(row)
    limit = np.maximum(MAX_RANGE_FRACTION * column_ranges, MAX_RELATIVE_ERROR * np.abs(row))
    for tolerance in _iterate_tolerances(row) if np.isfinite(row).all() else ():
        matches = np.flatnonzero((differences <= tolerance).all(axis=1))
        if not (differences[matches] <= limit).all(axis=1).any():
            continue
        if len(matches) > 1:
            raise InputError(
                f"Sample {index} of the results, {description}, matches both proposal {matches[0]} "
                f"and proposal {matches[1]}; store all its inputs with full precision."
            )
        return int(matches[0])
    raise InputError(f"Sample {index} of the results is no input that was proposed: {description}.")


def _iterate_tolerances(row: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rounding error of each value, under increasingly weak assumptions on the format."""
    magnitudes = np.abs(row)
    yield np.zeros(row.shape)
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(row.astype(np.float32), row)
    binary_error = (FLOAT32_ERROR if is_float32 else FLOAT64_ERROR) * magnitudes
    is_zero = magnitudes < np.finfo(float).tiny * 10.0**MAX_DIGITS
    leading_unit = 10.0 ** np.floor(np.log10(np.where(is_zero, 1, magnitudes)))
    last_unit = np.zeros(row.shape)  # of the last non-zero decimal digit
    for digit_count in reversed(range(MAX_DIGITS)):
        unit = leading_unit / 10.0**digit_count
        is_multiple = np.abs(row - np.round(row / unit) * unit) <= binary_error
        last_unit = np.where(is_multiple, unit, last_unit)
    # One format for the row, with a fixed number of either decimals or significant digits.
    significant_unit = np.where(is_zero, 0, leading_unit * (last_unit / leading_unit).min())
    yield np.maximum(last_unit.min(), significant_unit) / 2 + binary_error
    # A format for each column.
    yield last_unit / 2 + binary_error
    yield last_unit / 2 + MAX_RELATIVE_ERROR * magnitudes


def _format_row(row: np.ndarray) -> str:
    return f"[{', '.join(map(str, row[:4]))}{', ...' if len(row) > 4 else ''}]"
