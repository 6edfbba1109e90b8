"""Gives flattened samples their grid back."""

import math
from collections.abc import Sequence

import numpy as np

from sibcl_tf.data.array_names import base_of
from sibcl_tf.data.sample_axis import Arrays, Shape
from sibcl_tf.errors import InputError


def parse_grid(grid: str | int | Sequence[int] | None) -> Shape:
    if grid is None:
        return ()
    text = grid if isinstance(grid, str) else ",".join(map(str, np.ravel(grid)))
    lengths = [length.strip() for length in text.replace("x", ",").split(",")] if text else []
    if not all(length.isdecimal() and int(length) for length in lengths):
        raise InputError(f"--grid={text} should look like 28,28.")
    return tuple(map(int, lengths))


def unflatten_arrays(arrays: Arrays, grid: Shape, channels: str) -> tuple[Arrays, str]:
    """Reshapes inputs, and labels with a value a cell. Also returns where the channels are."""
    shapes = dict.fromkeys(("y", "y_cheap"), grid)
    if "x" in arrays:
        shapes["x"], channels = _find_input_shape(arrays["x"].shape[1:], grid, channels)
    elif math.prod(arrays["y"].shape[1:]) != math.prod(grid):
        raise InputError(f"--grid has the shape {grid}, but there is no x and y does not fit it")
    shaped = dict(arrays)
    for name, array in arrays.items():
        shape = shapes.get(base_of(name))
        if shape and _squeeze_shape(array.shape[1:]) == (math.prod(shape),):
            shaped[name] = array.reshape(len(array), *shape)
    return shaped, channels


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _find_input_shape(shape: Shape, grid: Shape, channels: str) -> tuple[Shape, str]:
    flag = f"--grid={','.join(map(str, grid))}"
    if len(_squeeze_shape(shape)) > 1:  # Not flattened, so the grid only tells the channels.
        ends = {"none": shape, "last": shape[:-1], "first": shape[1:]}
        fitting = [end for end, rest in ends.items() if rest == grid]
        if not fitting:
            raise InputError(f"samples of x have shape {shape}, which does not fit {flag}")
        return shape, fitting[0] if channels == "auto" and len(fitting) == 1 else channels
    count, left_over = divmod(math.prod(shape), math.prod(grid))
    if count == 1 and not left_over:
        return grid, "none" if channels == "auto" else channels
    fault = f"samples of x have {math.prod(shape)} values, but {flag} has {math.prod(grid)} cells"
    if left_over:
        raise InputError(fault)
    if channels not in ("first", "last"):
        raise InputError(f"{fault}; for {count} channels, pass --channels=first or --channels=last")
    return (count, *grid) if channels == "first" else (*grid, count), channels


def find_flattening_notes(x: np.ndarray) -> list[str]:
    """In a flattened image, values a whole row apart are more alike than those half as far."""
    if x.ndim != 2:
        return []
    lines, length = x[:32].astype(float), x.shape[1]

    def compute_step(lag: int) -> float:
        return float(np.abs(lines[:, lag:] - lines[:, :-lag]).mean())

    widths = [width for width in range(4, length // 4 + 1) if length % width == 0]
    width = min(widths, key=lambda n: compute_step(n) / (compute_step(n // 2) or 1), default=0)
    if not width or compute_step(width) >= 0.7 * min(compute_step(width // 2), compute_step(3)):
        return []
    return [
        f"x was read as lines of {length} cells, but looks flattened; "
        f"if it is, pass --grid={length // width},{width}"
    ]
