"""The ground state of H = −∇²/2 + V in the solver's box, by the variational principle."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.interpolate
import tensorflow as tf
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.physics.schrodinger import BOX_LENGTH
from sibcl_tf.physics.separable import along_each_axis
from sibcl_tf.pinn.model import LogDir, Pinn
from sibcl_tf.polynomials.grid import finite_array

KINETIC_SCALE = (2 / BOX_LENGTH) ** 2 / 2  # The network sees the box as [−1, 1]^dim.
WIDTHS = (16, 16)
# Cells an axis for each dimension: to train on, and then to compute the energy on.
INTERVALS = {1: (256, 400), 2: (40, 64), 3: (20, 32)}
MAX_GRID_POINTS = 1_024
MAX_STEPS = 2_000
TOLERANCE = 2e-4  # Training ends once an epoch lowers the energy by less than this fraction.
MAX_QUADRATURE_GAP = 0.01
# The Gaussians exp(−a(x − c)²) that compete on each axis for the envelope, as rows (a, c).
ENVELOPES = np.array([(a, c) for a in (0, 2, 6, 18, 54) for c in np.linspace(-0.9, 0.9, 19)])


class Quadrature(NamedTuple):
    """Points (n, dim), and the potential at them in the shape of the grid."""

    points: np.ndarray
    potential: np.ndarray


class GroundStatePinn(Pinn):
    """ψ = Π cos(πx_i/2) · envelope · exp(network): zero on the walls, and with no node inside."""

    def __init__(self, dim: int, widths: Sequence[int], seed: int) -> None:
        super().__init__(dim, widths, seed)
        self.envelope = self.add_weight(shape=(dim, 2), initializer="zeros", trainable=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        walls = functools.reduce(tf.multiply, tf.unstack(tf.cos(np.pi / 2 * x), axis=1))
        sharpness, centre = tf.unstack(self.envelope, axis=1)
        return walls * tf.exp(super().call(x) - tf.reduce_sum(sharpness * (x - centre) ** 2, 1))

    def energy(self, rule: Quadrature) -> tf.Tensor:
        """∫(|∇ψ|²/2 + Vψ²) / ∫ψ². As ψ is 0 on the walls, a plain sum is the trapezoid rule."""
        shape = rule.potential.shape
        psi, gradient = self.value_and_gradient(tf.convert_to_tensor(rule.points))
        psi = tf.reshape(psi, shape)
        kinetic = KINETIC_SCALE * sum(
            _squared_slope_sum(psi, tf.reshape(slopes, shape), axis)
            for axis, slopes in enumerate(tf.unstack(gradient, axis=1))
        )
        return (kinetic + tf.reduce_sum(psi**2 * rule.potential)) / tf.reduce_sum(psi**2)

    def physics_loss(self, data: Quadrature) -> tf.Tensor:
        # The logarithm makes steps and tolerances relative, whatever the depth of the potential.
        return tf.math.log(self.energy(data))


@isolate_keras_settings()
def ground_state_energies(
    potentials: ArrayLike, seed: int = 0, log_dir: LogDir = None
) -> np.ndarray:
    """The energy for each potential of shape (N,), (N, N) or (N, N, N), walls included.

    One traced model serves them all and restarts for each, so none depends on the others.
    """
    potentials = finite_array("Potentials", potentials)
    dim, sizes = potentials.ndim - 1, set(potentials.shape[1:])
    if dim not in INTERVALS or len(sizes) > 1 or not 4 <= min(sizes) <= MAX_GRID_POINTS:
        raise InputError(
            f"Potentials need a sample axis, then 1 to 3 equal axes of 4 to {MAX_GRID_POINTS} "
            f"points, got shape {potentials.shape}."
        )
    model = GroundStatePinn(dim, WIDTHS, seed)
    energies = np.empty(len(potentials))
    for index, potential in enumerate(potentials):
        inside = potential[(slice(1, -1),) * dim]
        floor = inside.min()
        training, check = (_quadrature(inside - floor, n) for n in INTERVALS[dim])
        logs = None if log_dir is None else Path(log_dir, f"potential_{index}")
        model.envelope.assign(_best_envelope(inside - floor))
        model.minimise(training, MAX_STEPS, TOLERANCE, logs)
        trained, energy = float(model.energy(training)), float(model.energy(check))
        if not abs(energy / trained - 1) <= MAX_QUADRATURE_GAP:
            raise NumericalError(
                f"Potential {index} is too rough or deep for the network: its energy is "
                f"{floor + trained:.4g} on the training points and {floor + energy:.4g} on others."
            )
        energies[index] = floor + energy
    return energies


def _squared_slope_sum(psi: tf.Tensor, slopes: tf.Tensor, axis: int) -> tf.Tensor:
    """Σ over cells of the mean of ψ′², for the cubic with ψ's values and slopes at the cell's ends.

    Under a plain Σ ψ′², a network learns to hide its slopes between the points and sinks below the
    true energy. Here every rise costs at least its secant.
    """
    lower, upper = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
    secant = (psi[upper] - psi[lower]) * (psi.shape[axis] - 1) / 2
    tilt, bend = slopes[upper] - slopes[lower], (slopes[upper] + slopes[lower]) / 2 - secant
    return tf.reduce_sum(secant**2 + tilt**2 / 12 + bend**2 / 5)


def _best_envelope(inside: np.ndarray) -> np.ndarray:
    """The product of Gaussians of least energy, so that the descent starts in the right well."""
    x = np.linspace(-1, 1, len(inside) + 2)
    sharpness, centre = ENVELOPES.T[..., None]
    trials = np.cos(np.pi / 2 * x) * np.exp(-sharpness * (x - centre) ** 2)
    trials /= np.linalg.norm(trials, axis=1, keepdims=True)
    kinetic = KINETIC_SCALE * np.sum((np.diff(trials) / np.diff(x)) ** 2, axis=1)
    energies = along_each_axis([trials[:, 1:-1] ** 2] * inside.ndim, inside)
    energies += functools.reduce(np.add.outer, [kinetic] * inside.ndim)
    return ENVELOPES[list(np.unravel_index(energies.argmin(), energies.shape))]


def _quadrature(inside: np.ndarray, intervals: int) -> Quadrature:
    """A grid of equal cells, walls included, with a cubic spline of the potential."""
    dim, known = inside.ndim, np.linspace(-1, 1, len(inside) + 2)[1:-1]
    x = np.linspace(-1, 1, intervals + 1)
    points = np.stack(np.meshgrid(*[x] * dim, indexing="ij"), axis=-1).reshape(-1, dim)
    # Linear interpolation would raise the bottom of a well, and the energy with it.
    spline = scipy.interpolate.CubicSpline(known, np.eye(len(known)))
    potential = along_each_axis([spline(x.clip(known[0], known[-1]))] * dim, inside)
    return Quadrature(points, potential)
