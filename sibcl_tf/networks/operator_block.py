"""The layers of a neural operator. They train as matrix products, which XLA compiles well."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.layers import make_cosine_basis, pad_grid, slice_axis
from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.symmetry.symmetry import Tensor


def _append_neighbours(x: Tensor, periodic: Sequence[bool]) -> Tensor:
    parts = [x]
    for axis, widths in enumerate(np.eye(len(periodic), dtype=int).tolist(), 1):
        padded = pad_grid(x, widths, periodic)
        parts += [slice_axis(padded, axis, None, -2), slice_axis(padded, axis, 2, None)]
    return ops.concatenate(parts, axis=-1)


@register_stored_name("sibcl_tf>Neighbours")
class Neighbours(keras.Layer):
    """Appends to each cell's channels those of its two neighbours along each axis."""

    def __init__(self, periodic: Sequence[bool], **kwargs: Any):
        super().__init__(**kwargs)
        self.periodic = tuple(periodic)

    def call(self, x: Tensor) -> Tensor:
        return _append_neighbours(x, self.periodic)


@register_stored_name("sibcl_tf>OperatorBlock")
class OperatorBlock(keras.Layer):
    """x + W·σ(a stencil of x + a mixing of its channels for each low mode along each axis).

    The modes are cosines, or on a periodic axis Fourier modes with complex weights, which commute
    with shifts (after the factorised FNO of Tran et al., arXiv:2111.13802).
    """

    def __init__(self, modes: int, periodic: Sequence[bool], activation: str, **kwargs: Any):
        super().__init__(**kwargs)
        self.modes, self.periodic, self.activation = modes, tuple(periodic), activation

    def build(self, shape: tuple[int, ...]) -> None:
        channels, taps = shape[-1], 2 * len(self.periodic) + 1

        def add_kernel(*sizes: int, gain: float) -> keras.Variable:
            normal = keras.initializers.RandomNormal(stddev=gain / sizes[-2] ** 0.5)
            return self.add_weight(sizes, normal)

        self._bases = list(map(self._make_basis, shape[1:-1], self.periodic, strict=True))
        self.stencil = add_kernel(taps * channels, channels, gain=0.6)
        self.mixings = [
            add_kernel(len(basis), channels, channels, gain=0.2) for basis in self._bases
        ]
        self.projection = add_kernel(channels, channels, gain=0.5)
        self.bias = self.add_weight((channels,), "zeros")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        shape, channels = (-1, *x.shape[1:]), x.shape[-1]
        if training:
            stencils = _append_neighbours(x, self.periodic)
            stencils = ops.reshape(stencils, (-1, self.stencil.shape[0]))
            mixed = ops.reshape(ops.matmul(stencils, self.stencil) + self.bias, shape)
        else:
            mixed = sum((self._convolve_axis(x, a) for a in range(len(self.periodic))), self.bias)
        for axis in range(len(self.periodic)):
            mixed += self._mix_modes(x, axis)
        hidden = ops.reshape(keras.activations.get(self.activation)(mixed), (-1, channels))
        return x + ops.reshape(ops.matmul(hidden, self.projection), shape)

    def _convolve_axis(self, x: Tensor, axis: int) -> Tensor:
        """Apply the stencil along `axis`. Without XLA, this is faster than copying `x`."""
        shape, is_periodic = (-1, *x.shape[1:]), self.periodic[axis]
        centre, *sides = ops.split(ops.convert_to_tensor(self.stencil), 2 * len(self.periodic) + 1)
        kernel = ops.stack([sides[2 * axis], centre / len(self.periodic), sides[2 * axis + 1]])
        lines = ops.reshape(x, (-1, shape[axis + 1], math.prod(shape[axis + 2 : -1]), shape[-1]))
        lines = pad_grid(lines, [int(is_periodic)], [is_periodic])
        padding = "valid" if is_periodic else "same"
        return ops.reshape(ops.conv(lines, kernel[:, None], 1, padding), shape)

    def _mix_modes(self, x: Tensor, axis: int) -> Tensor:
        basis, mixing, lines = self._bases[axis], self.mixings[axis], ops.swapaxes(x, 0, axis + 1)
        modes = ops.matmul(basis, ops.reshape(lines, (basis.shape[1], -1)))
        modes = ops.reshape(modes, (len(basis), -1, x.shape[-1]))
        if self.periodic[axis]:
            (c, s), (real, imag) = ops.split(modes, 2), ops.split(ops.convert_to_tensor(mixing), 2)
            modes = ops.concatenate([c @ real - s @ imag, c @ imag + s @ real])
        else:
            modes = ops.matmul(modes, mixing)
        waves = ops.matmul(basis.T, ops.reshape(modes, (len(basis), -1)))
        shape = [-1 if length is None else length for length in lines.shape]
        return ops.swapaxes(ops.reshape(waves, shape), 0, axis + 1)

    def _make_basis(self, length: int, periodic: bool) -> np.ndarray:
        if not periodic:
            return (make_cosine_basis(self.modes, length) * length**0.5).astype("f4")
        orders = np.arange(min(self.modes, length // 2 + 1))
        angles = 2 * np.pi * np.outer(orders, np.arange(length)) / length
        return (np.vstack([np.cos(angles), np.sin(angles)]) * (2 / length) ** 0.5).astype("f4")
