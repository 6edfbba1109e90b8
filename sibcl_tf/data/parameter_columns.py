"""Reads a table given as `x` as `x_params` if its columns are parameters, not cells of a grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sibcl_tf.data.array_names import base_of, has_distinct_names, set_of
from sibcl_tf.data.named import NamedArray
from sibcl_tf.errors import InputError

# Adjacent columns have unlike scales if their joint range exceeds either one's by this factor.
_SCALE_RATIO = 10
# A wider table may be a flattened image, whose edges give some adjacent columns unlike scales.
_MAX_NARROW_WIDTH = 32
_MIN_UNLIKE_FRACTION = 0.25


def has_grid_settings(settings: Mapping[str, Any]) -> bool:
    """Return True if one of `settings` has a meaning only for a grid."""
    names = ("task", "field", "periodic", "invariances")
    return any(settings.get(name) not in (None, False, "", "none") for name in names)


def find_parameter_renames(arrays: Mapping[str, NamedArray]) -> dict[str, str]:
    """Map `x`, `x_test`, ... to `x_params`, `x_params_test`, ..., or return {} for a grid.

    `arrays` have their samples first.
    """
    columns = arrays["x"].columns if "x" in arrays and arrays["x"].ndim == 2 else ()
    inputs = [name for name in arrays if base_of(name) == "x"]
    if len(columns) < 2 or any(arrays[name].shape[-1] != len(columns) for name in inputs):
        return {}
    has_text = arrays["x"].dtype.hasobject
    pair = None if has_text else _find_unlike_columns(np.asarray(arrays["x"]))
    if "x_params" not in arrays:
        is_parameters = has_text or pair is not None or has_distinct_names(columns)
        return {name: "x_params" + set_of(name) for name in inputs} if is_parameters else {}
    if pair is not None:
        raise InputError(
            f"the columns {columns[pair]!r} and {columns[pair + 1]!r} of x have unlike scales; "
            f"add parameters to x_params, or pass --grid={len(columns)} if x is a grid"
        )
    return {}


def _find_unlike_columns(table: np.ndarray) -> int | None:
    """Return the index of the first column whose scale is unlike that of the next, if any."""
    low, high = (extreme.reduce(table.real).astype(float) for extreme in (np.fmin, np.fmax))
    # A constant column, such as a boundary cell, has no scale.
    indices = np.flatnonzero((high > low) & np.isfinite(low) & np.isfinite(high))
    low, high = low[indices], high[indices]
    joint_ranges = np.maximum(high[1:], high[:-1]) - np.minimum(low[1:], low[:-1])
    ranges = high - low
    is_unlike = joint_ranges > _SCALE_RATIO * np.minimum(ranges[1:], ranges[:-1])
    is_narrow = table.shape[1] <= _MAX_NARROW_WIDTH
    if is_unlike.any() and (is_narrow or is_unlike.mean() >= _MIN_UNLIKE_FRACTION):
        return int(indices[is_unlike.argmax()])
    return None
