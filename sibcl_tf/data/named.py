"""An array with the names that its source gave, and the conversion of other libraries' arrays."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sibcl_tf.data.numerals import is_text
from sibcl_tf.errors import InputError


class NamedArray(np.ndarray):
    """An array with names. Anything that is computed from it has none."""

    columns: tuple[str, ...] = ()  # of the last axis, or of a single column
    dims: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()  # of the samples, along the first axis
    table: Any = None  # the `Table` whose columns these are
    load_raw: Callable[[], np.ndarray] | None = None  # the values before conversion to float

    @property
    def has_headings(self) -> bool:
        return not is_numbering(self.columns)

    @property
    def has_samples_first(self) -> bool:
        """True if the source has a file or a row for each sample."""
        return bool(self.ids) or self.has_headings


def attach_names(values: Any, **names: Any) -> NamedArray:
    """Return a view of `values` with its own names and the attributes `names`."""
    named = np.asarray(values).view(NamedArray)
    vars(named).update(vars(values) | names if isinstance(values, NamedArray) else names)
    return named


def is_numbering(columns: Sequence[str]) -> bool:
    """Return True for no names, and for those that columns without headings get."""
    return any(list(columns) == [str(i + first) for i in range(len(columns))] for first in (0, 1))


def as_array(name: str, values: Any, allow_text: bool = False, row: str = "sample") -> NamedArray:
    """Convert lists, masked arrays, tensors, and pandas' and xarray's types. Gaps become NaN.

    Under `allow_text`, a table with text gets the dtype `object`. `row` names one in messages.
    """
    names = dict(vars(values)) if isinstance(values, NamedArray) else {}
    if hasattr(values, "iloc"):
        names["columns"] = tuple(map(str, values if values.ndim == 2 else {values.name} - {None}))
    elif hasattr(values, "coords") and not any(re.match(r"dim_\d", str(d)) for d in values.dims):
        names["dims"] = tuple(map(str, values.dims))
    try:
        array = attach_names(_to_numpy(values, name == "groups"), **names)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array whose samples all have one shape") from error
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    if array.dtype.kind in "SUOT" and array.ndim:
        if name == "groups" or (allow_text and array.ndim <= 2):
            return attach_names(array.astype(object), **names)
        for index, cell in np.ndenumerate(array):
            if isinstance(cell, str) and is_text(cell):
                where = f" of the column {array.columns[index[-1]]!r}" if array.columns[1:] else ""
                raise InputError(
                    f"{name} holds text, not numbers: {str(cell)!r} in {row} {index[0]} "
                    f"(counting from 0){where}"
                )
    if array.dtype.kind not in ("biuf" if name == "groups" else "biufc"):
        found = array.dtype if array.ndim else type(values).__name__
        raise InputError(f"{name} has type {found}; it must be a dense array of numbers")
    return array


def _to_numpy(values: Any, keep_objects: bool = False) -> np.ndarray:
    if hasattr(values, "requires_grad"):  # PyTorch, where NumPy lacks some of the narrow floats
        is_narrow = values.is_floating_point() and values.element_size() < 4
        return (values.float() if is_narrow else values).numpy(force=True)
    if hasattr(values, "iloc"):
        array = values.to_numpy()
        values = np.where(values.isna(), np.nan, array) if array.dtype.hasobject else array
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "shape"):
        values = [_to_numpy(sample) for sample in values]
    # np.asarray would silently expose the fill values under a mask.
    masked: np.ma.MaskedArray = np.ma.masked_array(values, subok=False)
    array = np.where(masked.mask, np.nan, masked) if masked.mask.any() else np.asarray(masked)
    if keep_objects or not (array.dtype.hasobject and array.ndim):
        return array
    if any(isinstance(cell, str | bytes) for cell in array.flat):
        return array
    # Columns of mixed types, or an array in each cell.
    items = (np.nan if cell is None else cell for cell in array.flat)
    cells = np.array([cell if np.isscalar(cell) else _to_numpy(cell) for cell in items])
    is_column_of_arrays = cells.ndim > 1 and array.shape[1:] == (1,)
    return cells if is_column_of_arrays else cells.reshape(array.shape + cells.shape[1:])
