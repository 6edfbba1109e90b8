"""Tells the channels of a sample from its grid."""

import itertools
import math

from sibcl_tf.data.sample_axis import Shape
from sibcl_tf.errors import InputError

MAX_GRID_CELLS = 2**22


def _find_channels(shape: Shape) -> str:
    def is_thin(length: int) -> bool:
        # Up to a vector's or a colour's 4 components, or a tensor's 9 beside a much longer axis.
        return length < max(shape) and (length <= 4 or length <= min(9, max(shape) // 4))

    def is_left_over(length: int) -> bool:
        # Any number of bands beside a square picture, or beside one at least twice as wide.
        least, middle, most = sorted(shape)
        return length == least < middle and (middle == most or 2 * length <= middle)

    ends = {"first": shape[0], "last": shape[-1]}
    thin = [end for end, length in ends.items() if is_thin(length)]
    if len(shape) == 3 and not thin:
        thin = [end for end, length in ends.items() if is_left_over(length)]
    if len(shape) < 4 and not thin:
        return "none"
    if len(thin) == 1 and (len(shape) == 4 or ends[thin[0]] == 1):
        return thin[0]
    if (
        len(shape) == 4
        and shape[1] == shape[2]
        and (shape[0] == shape[1]) != (shape[2] == shape[3])
    ):
        return "last" if shape[0] == shape[1] else "first"
    options = ["first", "last"] if len(shape) == 4 else [*thin, "none"]
    raise InputError(
        f"the channel axis is ambiguous in samples of shape {shape}; pass "
        + " or ".join(f"--channels={option}" for option in options)
    )


def split_channels(shape: Shape, channels: str) -> tuple[int | None, Shape]:
    """Returns the channel axis and the grid of one sample."""
    if len(shape) > 4:
        raise InputError(f"samples of x have shape {shape}; the limit is 3 axes and channels")
    if channels == "auto":
        channels = _find_channels(shape)
    layouts = {"none": (None, shape), "first": (0, shape[1:]), "last": (-1, shape[:-1])}
    axis, grid = layouts[channels]
    if len(grid) > 3 or math.prod(grid) < 2:
        raise InputError(
            f"samples of shape {shape} with --channels={channels} have the grid {grid}; "
            "a grid needs 1 to 3 axes and at least 2 cells"
        )
    if math.prod(grid) > MAX_GRID_CELLS:
        raise InputError(
            f"the grid {grid} has {math.prod(grid):,} cells, over the limit of "
            f"{MAX_GRID_CELLS:,} a sample; use a coarser grid"
        )
    return axis, grid


def check_surrogate_grid(shape: Shape, input_shape: Shape, channel_axis: int | None) -> None:
    """A cheap model may have a coarser grid, but a grid with other proportions is a mistake."""
    coarse, fine = list(shape), list(input_shape)
    if len(coarse) != len(fine):
        fault = "the number of axes differs"
    elif channel_axis is not None and coarse.pop(channel_axis) != fine.pop(channel_axis):
        fault = "the channels differ"
    elif any(
        coarse[i] < coarse[j] and fine[i] > fine[j]
        for i, j in itertools.permutations(range(len(fine)), 2)
    ):
        fault = "its axes seem to be swapped"
    elif any(not min(2, full) <= length <= full for length, full in zip(coarse, fine, strict=True)):
        fault = "its grid must be the same or coarser, with at least 2 cells an axis"
    else:
        return
    raise InputError(f"samples of x_surrogate have shape {shape} and of x {input_shape}: {fault}")
