"""Finds the axis along which a user's arrays have their samples, and puts it first."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from sibcl_tf.data.array_names import EXTRA_PREFIX, SETS, select_extra_inputs
from sibcl_tf.errors import InputError

MIN_LABELS = 5
SIDES = ("auto", "first", "last")
ASK_FOR_SIDE = "pass --sample_axis=first or --sample_axis=last"

type Shape = tuple[int, ...]
type Arrays = dict[str, np.ndarray]


def get_primary_input(arrays: Mapping[str, np.ndarray]) -> str:
    """The array whose samples the others must match."""
    return "x" if "x" in arrays else "x_params"


def check_count(name: str, count: int, other: str, other_count: int, hint: str = "") -> None:
    if count != other_count:
        raise InputError(f"{name} has {count} samples but {other} has {other_count}{hint}")


def fit_samples(
    name: str, array: np.ndarray, sample_shape: Shape, side: str, tie: str | None = None
) -> np.ndarray:
    """Returns (n, *sample_shape). Axes of length 1 are ignored, as MATLAB adds and drops them.

    Under "auto", `tie` is the side to take if both fit.
    """
    squeezed = array.squeeze()
    core = tuple(length for length in sample_shape if length != 1)
    fits_first, fits_last = core == squeezed.shape[1:], core == squeezed.shape[:-1]
    if side == "auto" and fits_first and fits_last and squeezed.ndim > 1:
        if tie is None:
            raise InputError(
                f"{name} of shape {array.shape} could have its samples on either end; "
                + ASK_FOR_SIDE
            )
        side = tie
    if core == squeezed.shape or (fits_first and side != "last"):
        return squeezed.reshape(-1, *sample_shape)
    if fits_last and side != "first":
        return np.moveaxis(squeezed, -1, 0).reshape(-1, *sample_shape)
    hint = f", with samples {side} (see --sample_axis)" if fits_first or fits_last else ""
    raise InputError(
        f"{name} has shape {array.shape}, but each sample must have shape {sample_shape}{hint}"
    )


def samples_first(raw: Mapping[str, np.ndarray], side: str, same_surrogate: bool = False) -> Arrays:
    """Puts every sample axis first, given the side on which the inputs have it.

    The surrogate's samples may have shapes of their own, unless `same_surrogate`.
    """
    lead = get_primary_input(raw)
    count = raw[lead].shape[0 if side == "first" else -1]
    layouts: dict[str, tuple[Shape, str]] = {"groups": ((), side)}
    if "x" in raw:
        layouts = {"x": (_sample_shape(raw["x"], side), side)} | layouts
    for name in ("x_params", "y", "y_cheap", *(EXTRA_PREFIX + n for n in select_extra_inputs(raw))):
        if name in raw:
            layouts[name] = _layout_beside_inputs(name, raw[name], count, side)
    if "y_gradient" in raw:
        gradient_side = side_beside_inputs(raw["y_gradient"], count, side)
        layouts["y_gradient"] = (*layouts["y"][0], *layouts["x_params"][0]), gradient_side
    arranged: Arrays = {}
    for suffix in SETS:
        inputs = lead + suffix
        for base in sorted(layouts, key=lambda base: base != lead):
            if (name := base + suffix) not in raw:
                continue
            if name == "x_surrogate" and not same_surrogate:
                arranged[name] = _surrogate_inputs(raw[name], *layouts[base])
            elif name == "y_surrogate" and not same_surrogate:
                arranged[name] = _surrogate_labels(raw[name], len(arranged[inputs]), *layouts[base])
            else:
                arranged[name] = fit_samples(name, raw[name], *layouts[base])
            hint = f" (shapes {raw[inputs].shape} and {raw[name].shape}, --sample_axis={side})"
            check_count(inputs, len(arranged[inputs]), name, len(arranged[name]), hint)
    return arranged


def find_sample_axis(raw: Mapping[str, np.ndarray], prefer_first: bool = False) -> str:
    lead = get_primary_input(raw)
    x, y = raw[lead], raw["y"]
    sides = _sides_that_fit(raw, same_surrogate=True) or _sides_that_fit(raw, same_surrogate=False)
    only_x_and_y = len(raw) == 2
    if not sides:  # Pick the side under which the real fault will be reported.
        return "first" if only_x_and_y else find_sample_axis({lead: x, "y": y}, prefer_first)
    if prefer_first and "first" in sides:
        return "first"
    square_only_if_last = x.ndim > 2 and len(set(x.shape[:-1])) == 1
    if len(sides) == 2 and x.ndim > 1 and (x.shape[0] == x.shape[-1] or square_only_if_last):
        raise InputError(
            f"the sample axis of {lead} is ambiguous: with {lead} of shape {x.shape} and y of "
            f"shape {y.shape} it could be either end; {ASK_FOR_SIDE}"
        )
    # Field labels with a sample missing would still agree with x on the last axis.
    if only_x_and_y and x.shape[1:] == y.shape[1:] and len(y) >= MIN_LABELS:
        hint = f"; if the samples are the last axis of {x.shape}, pass --sample_axis=last"
        check_count(lead, len(x), "y", len(y), hint)
    return sides[0]


def side_beside_inputs(array: np.ndarray, count: int, side: str) -> str:
    """Beside grids with samples last, tables often still have a row a sample."""
    return "first" if array.shape[:1] == (count,) and array.shape[-1] != count else side


def _sides_that_fit(raw: Mapping[str, np.ndarray], same_surrogate: bool) -> list[str]:
    sides = []
    for side in ("first", "last"):
        with suppress(InputError):
            samples_first(raw, side, same_surrogate)
            sides.append(side)
    return sides


def _sample_shape(array: np.ndarray, side: str) -> Shape:
    return array.shape[1:] if side == "first" else array.shape[:-1]


def _layout_beside_inputs(name: str, array: np.ndarray, count: int, side: str) -> tuple[Shape, str]:
    side = side_beside_inputs(array, count, side)
    shape = _sample_shape(array, side) if array.squeeze().ndim > 1 else ()
    if name != "x_params":
        return shape, side
    if array.squeeze().ndim > 2:
        raise InputError(f"x_params has shape {array.shape}, not (samples, params)")
    return (math.prod(shape),), side


def _surrogate_inputs(array: np.ndarray, input_shape: Shape, side: str) -> np.ndarray:
    with suppress(InputError):
        return fit_samples("x_surrogate", array, input_shape, side)
    lengths = [length for length in _sample_shape(array, side) if length != 1]
    if len(lengths) == sum(length != 1 for length in input_shape):
        input_shape = tuple(1 if length == 1 else lengths.pop(0) for length in input_shape)
    return fit_samples("x_surrogate", array, input_shape, side)


def _surrogate_labels(array: np.ndarray, count: int, label_shape: Shape, side: str) -> np.ndarray:
    with suppress(InputError):
        if len(labels := fit_samples("y_surrogate", array, label_shape, side)) == count:
            return labels
    shape, side = _layout_beside_inputs("y_surrogate", array, count, side)
    if shape != label_shape and sorted(shape) == sorted(label_shape):
        raise InputError(
            f"samples of y_surrogate have shape {shape} and of y {label_shape}: "
            "its axes seem to be swapped"
        )
    return fit_samples("y_surrogate", array, shape, side)


def planes_first(planes: np.ndarray, sample_axis: str) -> np.ndarray:
    """2D grids of any shape, one alone or several, with their samples first."""
    if planes.ndim != 3:
        return planes[None] if planes.ndim == 2 else planes
    if sample_axis not in ("first", "last") and planes.shape[0] == planes.shape[1]:
        raise InputError(f"Cells of shape {planes.shape} may have samples last; {ASK_FOR_SIDE}")
    return np.moveaxis(planes, -1, 0) if sample_axis == "last" else planes
