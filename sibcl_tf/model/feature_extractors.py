"""Features that are computed from any input grid at full resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.networks.layers import slice_axis
from sibcl_tf.problems.array_type import ArrayType, component_axes
from sibcl_tf.symmetry.symmetry import Tensor

BLUR_COUNT = 4  # including the input itself; each is about twice as wide as the last
COSINE_COUNT = 6


class FeatureGroup(NamedTuple):
    """Related feature channels, which share one weight in a kernel."""

    name: str
    component_types: tuple[str, ...]
    noise_floor: float = 0  # a smaller standard deviation is rounding error


class FeatureExtractor(Float64Layer):
    """Extracts features from the scalar `channel`, rescaled from [`low`, `high`] to [0, 1]."""

    def __init__(self, channel: int, low: float, high: float, periodic: Sequence[bool]):
        super().__init__()
        self.channel, self.low, self.high, self.periodic = channel, low, high, tuple(periodic)

    def get_value_groups(self) -> list[FeatureGroup]:
        raise NotImplementedError

    def get_field_groups(self) -> list[FeatureGroup]:
        return []

    def extract(self, u: Tensor) -> tuple[Tensor, Tensor | None]:
        """Map `u`, (batch, *grid, 1), to values, (batch, size), and fields on any grid, or None."""
        raise NotImplementedError

    def call(self, grid: Tensor) -> tuple[Tensor, Tensor | None]:
        channel = ops.cast(grid[..., self.channel : self.channel + 1], "float64")
        return self.extract((channel - self.low) / (self.high - self.low))


class TextureFeatures(FeatureExtractor, stored_name="Texture"):
    """The grid means of cos(mπu), which encode a histogram, and of ∇u∇u, at each blur."""

    def get_value_groups(self) -> list[FeatureGroup]:
        histogram = FeatureGroup("histogram", ("scalar",) * COSINE_COUNT, 1e-13)
        return [histogram, FeatureGroup("gradients", ("tensor",), 1e-13)] * BLUR_COUNT

    def extract(self, u: Tensor) -> tuple[Tensor, None]:
        dim = len(self.periodic)
        blurs = ops.concatenate(compute_blurs(u, self.periodic, BLUR_COUNT), axis=-1)
        cosines = [1, ops.cos(np.pi * blurs)]
        while len(cosines) <= COSINE_COUNT:  # Chebyshev's recurrence is faster than `cos`
            cosines.append(2 * cosines[1] * cosines[-1] - cosines[-2])
        forward, backward = (
            [shift_cells(blurs, a, step, self.periodic[a]) for a in range(dim)] for step in (1, -1)
        )
        # The diagonal uses forward differences, since central ones vanish on a checkerboard.
        products = [(forward[a] - blurs) ** 2 for a in range(dim)]
        for a, b in component_axes("tensor", dim)[dim:]:
            products.append((forward[a] - backward[a]) * (forward[b] - backward[b]) / 4)
        means = [ops.mean(values, tuple(range(1, dim + 1))) for values in cosines[1:] + products]
        return flatten_samples(ops.stack(means, axis=-1)), None


def make_feature_extractors(
    cls: type[FeatureExtractor], x_type: ArrayType, x: np.ndarray, periodic: Sequence[bool]
) -> list[FeatureExtractor]:
    """Return a `cls` for each scalar channel of `x` that is not constant."""
    if not x_type.size:
        return []
    low, high = (bound(x, x_type.statistics_axes).ravel().tolist() for bound in (np.min, np.max))
    channels = [channel for channel in x_type.channels_of("scalar") if low[channel] < high[channel]]
    return [cls(i, low[i], high[i], periodic) for i in channels]


def shift_cells(x: Tensor, axis: int, step: int, periodic: bool) -> Tensor:
    """Return each cell's neighbour at offset `step` along a grid axis, reflecting at boundaries."""
    length = x.shape[axis + 1]
    if periodic:
        split = step % length
        ends = slice_axis(x, axis + 1, split, None), slice_axis(x, axis + 1, None, split)
        return ops.concatenate(ends, axis + 1) if split else x
    if abs(step) == 1 < length:  # slices are several times faster than a gather
        spans = [(1, None), (-1, None)] if step == 1 else [(None, 1), (None, -1)]
        return ops.concatenate([slice_axis(x, axis + 1, *span) for span in spans], axis + 1)
    folded = (np.arange(length) + step) % (2 * length)
    return ops.take(x, np.minimum(folded, 2 * length - 1 - folded), axis + 1)


def compute_blurs(x: Tensor, periodic: Sequence[bool], count: int) -> list[Tensor]:
    """Return `count` arrays: `x`, and its successive binomial blurs at dilations 1, 2, 4, …"""
    blurs = [x]
    for level in range(count - 1):
        for axis, is_periodic in enumerate(periodic):
            x = x / 2 + sum(shift_cells(x, axis, s * 2**level, is_periodic) for s in (1, -1)) / 4
        blurs.append(x)
    return blurs
