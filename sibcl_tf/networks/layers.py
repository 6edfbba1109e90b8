"""Layers without trainable weights, and tensor operations, for the encoders and heads."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.symmetry.symmetry import Tensor


def clone_with_weights(model: keras.Model, weights: list[np.ndarray] | None = None) -> keras.Model:
    copy = keras.models.clone_model(model)
    copy.set_weights(weights or model.get_weights())
    return copy


def make_batch_normalization(**kwargs: Any) -> keras.Layer:
    """Return a BatchNormalization layer that synchronises its statistics across replicas."""
    synchronized = (
        keras.backend.backend() == "tensorflow"
    )  # Keras refuses the argument on the others
    return keras.layers.BatchNormalization(momentum=0.9, synchronized=synchronized, **kwargs)


def multiply_along_axis(matrix: np.ndarray, x: Tensor, axis: int) -> Tensor:
    """Multiply `axis` of `x` by `matrix`, which has the shape (new length, old length)."""
    trailing_shape = x.shape[axis + 1 :]
    matrix, columns = ops.cast(matrix, x.dtype), math.prod(trailing_shape)
    if columns == 1:  # one large product, not many tiny ones
        product = ops.matmul(ops.reshape(x, (-1, x.shape[axis])), ops.transpose(matrix))
    else:
        product = ops.matmul(matrix, ops.reshape(x, (-1, x.shape[axis], columns)))
    return ops.reshape(product, (-1, *x.shape[1:axis], matrix.shape[0], *trailing_shape))


def make_cosine_basis(modes: int, length: int) -> np.ndarray:
    """Return the (modes, length) matrix that gives the rms amplitudes of the lowest cosines."""
    orders = np.arange(min(modes, length))[:, None]
    waves = np.cos(np.pi * orders * (np.arange(length) + 0.5) / length)
    return waves * np.where(orders, np.sqrt(2), 1) / length


def slice_axis(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return x[(*(slice(None),) * axis, slice(start, stop))]


def pad_grid(x: Tensor, widths: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    """Pad both ends of each grid axis by its width: circularly if `periodic`, else with zeros."""
    zeros = [(0, 0)] * len(x.shape)
    for axis, (width, is_periodic) in enumerate(zip(widths, periodic, strict=True), 1):
        if not is_periodic:
            zeros[axis] = (width, width)
        elif width:
            ends = slice_axis(x, axis, -width, None), slice_axis(x, axis, None, width)
            x = ops.concatenate([ends[0], x, ends[1]], axis)
    return ops.pad(x, zeros) if np.any(zeros) else x


@register_stored_name("sibcl_tf>Pad")
class Pad(keras.Layer):
    def __init__(self, widths: Sequence[int], periodic: Sequence[bool], **kwargs: Any):
        super().__init__(**kwargs)
        self.widths, self.periodic = tuple(widths), tuple(periodic)

    def call(self, x: Tensor) -> Tensor:
        return pad_grid(x, self.widths, self.periodic)


@register_stored_name("sibcl_tf>Coordinates")
class Coordinates(keras.Layer):
    """Appends channels that hold each cell's position along `axes`."""

    def __init__(self, axes: Sequence[int], periodic: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.axes, self.periodic = tuple(axes), periodic

    def call(self, x: Tensor) -> Tensor:
        grid = tuple(x.shape[1:-1])
        positions = [(2 * np.indices(grid)[axis] + 1) / grid[axis] - 1 for axis in self.axes]
        if self.periodic:
            positions = [wave(np.pi * r) for r in positions for wave in (np.sin, np.cos)]
        channels = np.stack(positions, axis=-1).astype(np.float32)
        batch = ops.broadcast_to(channels, (ops.shape(x)[0], *channels.shape))
        return ops.concatenate([x, batch], axis=-1)


@register_stored_name("sibcl_tf>CosineModes")
class CosineModes(keras.Layer):
    """Maps (batch, *grid, channels) to the coefficients of the lowest `modes` cosines per axis."""

    def __init__(self, modes: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.modes = modes

    def call(self, x: Tensor) -> Tensor:
        for axis in range(1, len(x.shape) - 1):
            x = multiply_along_axis(make_cosine_basis(self.modes, x.shape[axis]), x, axis)
        return x


def compute_triple_products(
    real: Tensor, imag: Tensor, indices: np.ndarray, last_sign: int = 1
) -> Tensor:
    """Return Re(abc)/|abc|^⅔ for `indices` of shape (3, n). `last_sign=-1` conjugates c."""
    (a, b, c), (p, q, r), (u, v, w) = (
        [ops.take(values, index, axis=-1) for index in indices]
        for values in (real, imag, real**2 + imag**2)
    )
    product = (a * b - p * q) * c - last_sign * (a * q + p * b) * r
    return product * (u * v * w + 1e-9) ** (-1 / 3)


@register_stored_name("sibcl_tf>FourierInvariants")
class FourierInvariants(keras.Layer):
    """Shift- and inversion-invariant features of the Fourier coefficients c_G, |G_i| ≤ `modes`.

    The features are the mean, the moduli, and Re c_G c_H c_K with G + H + K = 0 (the bispectrum,
    which holds the relative phases), each homogeneous of degree 1 in the input.
    """

    def __init__(self, modes: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.modes = modes

    def build(self, shape: tuple[int, ...]) -> None:
        grid = shape[1:-1]
        max_orders = [min(self.modes, (length - 1) // 2) for length in grid]
        orders = [g for g in itertools.product(*(range(-r, r + 1) for r in max_orders)) if any(g)]
        phases = 2 * np.pi * (np.array(orders) / grid) @ np.indices(grid).reshape(len(grid), -1)
        # High orders are attenuated, since the network overfits them at full amplitude.
        gains = 4 / np.abs(orders).max(axis=1, keepdims=True) ** 2 / phases.shape[1]
        self._waves = np.vstack([gains * np.cos(phases), gains * np.sin(phases)]).T.astype("f4")
        index = {g: i for i, g in enumerate(orders)}
        triples = set()
        for g, h in itertools.combinations_with_replacement(orders, 2):
            if (k := tuple(-np.add(g, h))) in index:
                # A triple and its negative have the same real part.
                pair = [sorted(index[tuple(s * np.array(v))] for v in (g, h, k)) for s in (1, -1)]
                triples.add(tuple(min(pair)))
        self._triples = np.array(sorted(triples), np.int32).reshape(-1, 3).T

    def call(self, x: Tensor) -> Tensor:
        cells = ops.swapaxes(ops.reshape(x, (-1, len(self._waves), x.shape[-1])), 1, 2)
        real, imag = ops.split(ops.matmul(cells, self._waves), 2, axis=-1)
        power = real**2 + imag**2
        features = [
            ops.mean(cells, axis=-1, keepdims=True),
            ops.sqrt(power[..., : power.shape[-1] // 2] + 1e-8),  # the other half is −G
            compute_triple_products(real, imag, self._triples),
        ]
        return ops.concatenate(features, axis=-1)


@register_stored_name("sibcl_tf>Append")
class Append(keras.Layer):
    """Appends a vector to the channels of every cell of a grid, or to another vector."""

    def call(self, x: Tensor, vector: Tensor) -> Tensor:
        if not vector.shape[-1]:  # ONNX cannot tile an empty array
            return x
        for _ in x.shape[1:-1]:
            vector = ops.expand_dims(vector, 1)
        return ops.concatenate([x, ops.tile(vector, (1, *x.shape[1:-1], 1))], axis=-1)


@register_stored_name("sibcl_tf>Calibration")
class AffineCorrection(keras.Layer):
    """gain·x + offset, fitted in closed form from the surrogate's scale to the labels'."""

    def __init__(self, shape: Sequence[int], **kwargs: Any):
        super().__init__(**kwargs)
        self.gain = self.add_weight(shape=shape, initializer="ones", trainable=False)
        self.offset = self.add_weight(shape=shape, initializer="zeros", trainable=False)

    def call(self, x: Tensor) -> Tensor:
        return x * self.gain + self.offset
