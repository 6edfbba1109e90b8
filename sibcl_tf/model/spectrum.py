"""A grid's lowest modes, on which point-group operations act as signed permutations."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.networks.layers import make_cosine_basis, multiply_along_axis
from sibcl_tf.symmetry.symmetry import Tensor

BINS_PER_OCTAVE = 1.5
EPSILON = 1e-9


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """`modes` orders for each axis: cosines, or Fourier moduli along `translation_axes`."""

    grid_shape: Sequence[int]
    modes: Sequence[int]
    translation_axes: Sequence[int]

    def compute_modes(self, grid: Tensor) -> Tensor:
        """Map (batch, *grid, channels) to (batch, *orders, channels)."""
        real, imag = grid, None
        for axis, length in enumerate(self.grid_shape):
            if axis not in self.translation_axes:
                basis = make_cosine_basis(self.modes[axis], length)
                real = multiply_along_axis(basis, real, axis + 1)
        for axis in self.translation_axes:
            length = self.grid_shape[axis]
            angles = np.pi * np.outer(self._get_orders(axis), np.arange(length)) / length
            cos, sin = (
                functools.partial(multiply_along_axis, function(angles) / length, axis=axis + 1)
                for function in (np.cos, np.sin)
            )
            if imag is None:
                real, imag = cos(real), sin(real)
            else:
                real, imag = cos(real) - sin(imag), sin(real) + cos(imag)
        if imag is None:
            return real
        # Modes of order 0 along all translation axes are invariant, so they keep their sign.
        orders = self._get_order_grids()
        is_invariant = ~np.any([orders[axis] for axis in self.translation_axes], 0)[..., None]
        return ops.where(is_invariant, real, ops.sqrt(real**2 + imag**2 + EPSILON**2))

    @property
    def frequency_bins(self) -> np.ndarray:
        """The logarithmic frequency bin of each mode, of shape `orders`. The mean has bin 0."""
        longest = max(self.grid_shape)
        axis_orders = zip(self._get_order_grids(), self.grid_shape, strict=True)
        radius = np.sqrt(sum((orders * longest / length) ** 2 for orders, length in axis_orders))
        return np.floor(BINS_PER_OCTAVE * np.log2(np.maximum(radius, 0.5)) + 1e-6).astype(int) + 2

    def _get_orders(self, axis: int) -> np.ndarray:
        """Return the number of half waves of each mode along `axis`."""
        if axis not in self.translation_axes:
            return np.arange(self.modes[axis])
        max_order = self.modes[axis] // 2
        return 2 * np.arange(-max_order, max_order + 1)

    def _get_order_grids(self) -> Sequence[np.ndarray]:
        return np.meshgrid(*map(self._get_orders, range(len(self.modes))), indexing="ij")
