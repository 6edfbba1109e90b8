"""Layers that encode the physics of photonic crystals. `eps` is (batch, nx, ny, ...)."""

import math

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.layers import compute_triple_products
from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.physics.dos import DOS_FREQUENCIES, EMPTY_LATTICE_DOS
from sibcl_tf.symmetry.symmetry import Tensor

WARP_POINTS = 10  # the displacement of a segment, in points, for a shift of 1
# One operation from each pair {g, −g} of the square's point group. ω(−k) = ω(k) gives the other.
HALF_POINT_GROUP = np.array(
    [[[1, 0], [0, 1]], [[-1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [-1, 0]]]
)


def _divide_by_mean(eps: Tensor) -> Tensor:
    return eps / ops.mean(eps, axis=tuple(range(1, len(eps.shape))), keepdims=True)


def _compute_index_ratio(eps: Tensor) -> Tensor:
    """Return n_avg/√⟨ε⟩, (batch, 1). It is 1 for a uniform cell and falls with the contrast."""
    # Peaks of the DOS move with this number, so its rounding must not depend on a shift.
    indices = ops.sqrt(_divide_by_mean(ops.cast(eps, "float64")))
    return ops.cast(ops.mean(indices, axis=tuple(range(1, len(eps.shape))))[:, None], "float32")


@register_stored_name("sibcl_tf>Contrast")
class Contrast(keras.Layer):
    """ε/⟨ε⟩ − 1."""

    def call(self, eps: Tensor) -> Tensor:
        return _divide_by_mean(eps) - 1


@register_stored_name("sibcl_tf>OverallContrast")
class OverallContrast(keras.Layer):
    """A (batch, 1) feature of order 1 that summarises the Fourier orders that an encoder drops."""

    def call(self, eps: Tensor) -> Tensor:
        return -16 * ops.log(_compute_index_ratio(eps))


@register_stored_name("sibcl_tf>BraggViews")
class BraggViews(keras.Layer):
    """The low Fourier invariants of a cell under HALF_POINT_GROUP, as (batch, 4, features).

    The orders (1, 0) and (1, 1) dominate each view; the others are attenuated.
    """

    MODULI = {(1, 0): 1, (1, 1): 1, (0, 1): 0.3, (1, -1): 0.3, (2, 0): 0.3, (0, 2): 0.3}
    MODULI |= dict.fromkeys([(2, 1), (1, 2), (2, -1), (1, -2)], 0.3)
    # Re c_G c_H c*_{G+H}, which holds the phases.
    PRODUCTS = {((1, 0), (0, 1)): 0.5, ((0, 1), (1, -1)): 0.5}
    PRODUCTS |= dict.fromkeys([((1, 0), (1, 0)), ((0, 1), (0, 1))], 0.3)

    def call(self, x: Tensor) -> Tensor:
        orders, grid = list(self.MODULI), tuple(x.shape[1:-1])
        phases = 2 * np.pi * (orders @ HALF_POINT_GROUP / grid) @ np.indices(grid).reshape(2, -1)
        cells = ops.reshape(x, (-1, math.prod(grid)))
        real, imag = (
            ops.einsum("bc,voc->bvo", cells, 4 * wave(phases).astype("f4") / math.prod(grid))
            for wave in (np.cos, np.sin)
        )
        indices = [
            [orders.index(g) for g in (*pair, tuple(np.add(*pair)))] for pair in self.PRODUCTS
        ]
        products = compute_triple_products(real, imag, np.transpose(indices), last_sign=-1)
        moduli = ops.sqrt(real**2 + imag**2 + 1e-8)
        gains = np.array([*self.MODULI.values(), *self.PRODUCTS.values()], "f4")
        return ops.concatenate([moduli, products], axis=-1) * gains


def _interpolate(values: Tensor, position: Tensor) -> Tensor:
    count = values.shape[-1]
    position = ops.clip(position, 0, count - 1.001)
    below = ops.floor(position)
    index = ops.cast(below, "int32") + count * ops.arange(ops.shape(values)[0])[:, None]
    left, right = (ops.take(values, index + step) for step in (0, 1))
    return left + (position - below) * (right - left)


def _make_warp_basis(points: int, count: int) -> np.ndarray:
    """Return (count, points): each point's displacement for a unit shift of each segment."""
    offsets = (np.arange(points) - np.linspace(0, points - 1, count)[:, None]) * count / points
    return (WARP_POINTS * np.exp(-(offsets**2) / 2)).astype("f4")


@register_stored_name("sibcl_tf>Warp")
class Warp(keras.Layer):
    """Shifts the segments of `curve`, (batch, points), smoothly by `shifts`, (batch, segments)."""

    def call(self, curve: Tensor, shifts: Tensor) -> Tensor:
        points = curve.shape[-1]
        displacements = ops.matmul(shifts, _make_warp_basis(points, shifts.shape[-1]))
        return _interpolate(curve, np.arange(points, dtype="f4") + displacements)


@register_stored_name("sibcl_tf>Retune")
class Retune(Warp):
    """Shifts the states of a DOS label in frequency, conserving their number: D(ω + s)(1 + s′)."""

    def call(self, label: Tensor, shifts: Tensor) -> Tensor:
        empty_lattice = EMPTY_LATTICE_DOS.astype("f4")
        slopes = np.gradient(_make_warp_basis(len(empty_lattice), shifts.shape[-1]), axis=1)
        jacobian = ops.relu(1 + ops.matmul(shifts, slopes))
        return super().call(label + empty_lattice, shifts) * jacobian - empty_lattice


@register_stored_name("sibcl_tf>StretchedDos")
class StretchedDos(keras.Layer):
    """The DOS label, from its departure from the empty lattice on the scale √⟨ε⟩.

    The label's frequencies are scaled by n_avg, but those of the bands go with √⟨ε⟩. With r the
    ratio of the two, DOS(ω) = (2πu + departure(u))/r at u = ω/r. A dense layer cannot learn to
    move sharp peaks like this from 100 labels.
    """

    def call(self, departure: Tensor, eps: Tensor, training: bool = False) -> Tensor:
        ratio = _compute_index_ratio(eps)
        stretched = _interpolate(departure, np.arange(len(DOS_FREQUENCIES), dtype="f4") / ratio)
        empty_lattice = EMPTY_LATTICE_DOS.astype("f4")
        dos = stretched / ratio + empty_lattice / ratio**2
        # A DOS is never negative, but in training the clip would stop the gradient in a gap.
        return (dos if training else ops.relu(dos)) - empty_lattice


@register_stored_name("sibcl_tf>TimeReversed")
class TimeReversed(keras.Layer):
    """Bands on the flattened k-grid from its first half, which ends at Γ: ω(−k) = ω(k)."""

    def call(self, half: Tensor) -> Tensor:
        return ops.concatenate([half, ops.flip(half[..., :-1], axis=-1)], axis=-1)
