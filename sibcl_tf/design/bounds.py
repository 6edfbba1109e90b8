"""Resolves the forms of `bounds` to a lower and an upper array."""

import contextlib
from typing import Any

import numpy as np

from sibcl_tf.errors import InputError
from sibcl_tf.problems.array_type import ArrayType

type Box = tuple[np.ndarray, np.ndarray]  # lower and upper, each with the shape of a sample
MIN_OVERLAP_RATIO = 2  # by which one interpretation must match the labelled ranges better


def resolve_bounds(array_type: ArrayType, labelled: np.ndarray, bounds: Any) -> Box:
    """Interpret `bounds` as (lower, upper), or as a (low, high) pair for each channel.

    With two channels both forms can be valid. The one that fits the `labelled` ranges is then used.
    """
    if bounds is None:
        bounds = _compute_labelled_range(array_type, labelled)
        return _select_valid(_parse_lower_upper(array_type, bounds), bounds)[0]
    boxes = _parse_lower_upper(array_type, bounds) + _parse_pairs(array_type, bounds)
    if not boxes:
        raise InputError(
            f"`bounds` must be (lower, upper), each a number or an array that broadcasts to "
            f"{array_type.shape}, or {array_type.channels} (low, high) pairs; "
            f"got {_format_bounds(bounds)}."
        )
    boxes = _select_valid(boxes, bounds)
    if np.array_equal(boxes[0], boxes[-1]):
        return boxes[0]
    labelled_range = _compute_labelled_range(array_type, labelled)
    for box, other in (boxes, boxes[::-1]):
        is_only_fit = _is_near(box, labelled_range) and not _is_near(other, labelled_range)
        overlap, other_overlap = (_compute_overlap(b, labelled_range) for b in (box, other))
        if is_only_fit and overlap > MIN_OVERLAP_RATIO * other_overlap:
            return box
    rows = np.asarray(bounds, float)
    as_rows, as_pairs = (f"Bounds({a.tolist()}, {b.tolist()})" for a, b in (rows, rows.T))
    raise InputError(
        f"bounds={rows.tolist()} is ambiguous. Pass scipy.optimize.{as_pairs} if these are "
        f"(low, high) pairs, or {as_rows} if they are (lower, upper)."
    )


def get_bounds_items(bounds: Any) -> Any:
    """Return (lb, ub) for a `scipy.optimize.Bounds`, and any other form unchanged."""
    return (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds


def is_within_box(box: Box, x: np.ndarray) -> np.ndarray:
    """Return whether each sample of `x` is within `box`, up to float32 rounding."""
    tolerance = 1e-6 * np.abs(box).max(axis=0)
    return ((box[0] - tolerance <= x) & (x <= box[1] + tolerance)).reshape(len(x), -1).all(axis=1)


def _parse_lower_upper(array_type: ArrayType, bounds: Any) -> list[Box]:
    with contextlib.suppress(TypeError, ValueError):
        ends = (np.asarray(end, float) for end in get_bounds_items(bounds))
        lower, upper = (np.broadcast_to(end, array_type.shape) for end in ends)
        return [(lower, upper)]
    return []


def _parse_pairs(array_type: ArrayType, bounds: Any) -> list[Box]:
    with contextlib.suppress(TypeError, ValueError):
        pairs = np.asarray(bounds, float)
        if pairs.shape in ((1, 2), (array_type.channels, 2)):
            ends = np.broadcast_to(pairs.T, (2, array_type.channels))
            return _parse_lower_upper(array_type, ends.reshape(2, *array_type.statistics_shape[1:]))
    return []


def _select_valid(boxes: list[Box], bounds: Any) -> list[Box]:
    valid = [
        (lower, upper)
        for lower, upper in boxes
        if np.isfinite([lower, upper]).all() and (lower <= upper).all() and (lower < upper).any()
    ]
    if not valid:
        raise InputError(
            "`bounds` must be finite with lower <= upper, and lower < upper for at least one "
            f"element; got {_format_bounds(bounds)}."
        )
    return valid


def _compute_labelled_range(array_type: ArrayType, labelled: np.ndarray) -> Box:
    axes = array_type.statistics_axes
    return labelled.min(axes, keepdims=True)[0], labelled.max(axes, keepdims=True)[0]


def _is_near(box: Box, labelled_range: Box) -> bool:
    """Return True if `box` extends no labelled range by more than that range's width."""
    (lower, upper), (low, high) = box, labelled_range
    return bool(np.all((lower >= 2 * low - high) & (upper <= 2 * high - low)))


def _compute_overlap(box: Box, labelled_range: Box) -> float:
    """Return the product over both channels of the intervals' intersection over union."""
    (lower, upper), (low, high) = box, labelled_range
    intersection = np.maximum(np.minimum(upper, high) - np.maximum(lower, low), 0)
    union = np.maximum(upper, high) - np.minimum(lower, low)
    ratios = np.divide(intersection, union, out=np.ones(union.shape), where=union > 0)
    return float(ratios.min() * ratios.max())


def _format_bounds(bounds: Any) -> str:
    return " ".join(str(bounds).split())[:80]
