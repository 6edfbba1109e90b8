"""A layer for labels that are a minimum over trial states, such as a ground-state energy."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.symmetry.symmetry import Tensor

SHAPE_GAIN = 2.8  # gives the initial densities the variety of real ground states
LOG_SHARPNESS = (0.5, 3)  # initial range of the log inverse temperatures, for a standardised input


@register_stored_name("sibcl_tf>SoftMinima")
class SoftMinima(keras.Layer):
    """min_k (⟨ρ_k, x⟩ + c_k) for each channel, softened at several temperatures.

    A variational energy has this form, with ρ = |ψ|² and c the kinetic energy. The layer has no
    Hamiltonian: each ρ_k is a learnt smooth density, and each c_k a learnt scalar. With
    `ignores_flips`, the minimum also runs over the flips of each trial along the axes.
    """

    def __init__(
        self,
        trials: int,
        modes: int,
        periodic: Sequence[bool],
        temperatures: int = 8,
        ignores_flips: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.trials, self.modes, self.periodic = trials, modes, tuple(periodic)
        self.temperatures, self.ignores_flips = temperatures, ignores_flips

    def build(self, shape: tuple[int, ...]) -> None:
        axes = list(zip(shape[1:-1], self.periodic, strict=True))
        bases = [self._make_basis(*axis) for axis in axes]
        self._basis = functools.reduce(np.kron, bases).astype("f4")
        # The densities initially vanish quadratically at each non-periodic boundary.
        walls = [np.log(np.sin(np.pi * _get_cell_centres(n)) ** 2) * (not p) for n, p in axes]
        self._walls = functools.reduce(np.add.outer, walls).ravel().astype("f4")
        normal = keras.initializers.RandomNormal(stddev=1)
        self.shapes = self.add_weight((self.trials, len(self._basis)), normal)
        self.costs = self.add_weight((self.trials,), "zeros")
        self.wall_power = self.add_weight((), "ones")
        self.log_sharpness = self.add_weight((self.temperatures,), "zeros")

    def call(self, x: Tensor) -> Tensor:
        logits = ops.matmul(self.shapes, SHAPE_GAIN * self._basis) + self.wall_power * self._walls
        densities, costs = ops.transpose(ops.softmax(logits)), self.costs
        if self.ignores_flips:
            # Flips, since XLA runs the gradient of a gather serially on a deterministic GPU.
            grids = ops.reshape(densities, (*x.shape[1:-1], self.trials))
            for axis in reversed(range(len(self.periodic))):
                grids = ops.concatenate([grids, ops.flip(grids, axis)], axis=-1)
            densities = ops.reshape(grids, (len(self._walls), -1))
            costs = ops.tile(costs, [2 ** len(self.periodic)])
        cells = ops.reshape(ops.moveaxis(x, -1, 1), (-1, len(self._walls)))
        energies = ops.matmul(cells, densities) + costs
        start = np.linspace(*LOG_SHARPNESS, self.temperatures, dtype=np.float32)
        sharpness = ops.exp(self.log_sharpness + start)
        minimum = ops.stop_gradient(ops.min(energies, axis=-1, keepdims=True))
        # Below e⁻³⁰ a term is lost in rounding, and its gradient would be a slow denormal.
        exponents = ops.maximum((minimum - energies)[:, None, :] * sharpness[:, None], -30)
        minima = minimum - ops.log(ops.mean(ops.exp(exponents), axis=-1)) / sharpness
        return ops.reshape(minima, (-1, x.shape[-1] * self.temperatures))

    def _make_basis(self, length: int, periodic: bool) -> np.ndarray:
        """Return the lowest cosines, and sines if `periodic`, scaled by 1/(1 + order)."""
        orders = np.arange(min(self.modes, length))[:, None]
        angles = np.pi * orders * _get_cell_centres(length)
        if periodic:  # an odd order becomes the sine of the next one
            angles += orders % 2 * np.pi * (_get_cell_centres(length) - 0.5)
        return np.cos(angles) / (1 + orders)


def _get_cell_centres(length: int) -> np.ndarray:
    return (np.arange(length) + 0.5) / length
