"""Random potentials on the solver's grid: smoothed level sets, and harmonic oscillators."""

import functools

import numpy as np
import scipy.ndimage

from sibcl_tf.physics.level_set import fourier_field, random_coefficients
from sibcl_tf.physics.schrodinger import BOX_LENGTH
from sibcl_tf.physics.separable import along_each_axis

GRID_POINTS = 32
STIFFNESS_RANGE = (0.01, 0.5)  # ω²
CENTRE_RANGE = (-2.5, 2.5)
POTENTIAL_CAP = 1.0

_WHOLE_PERIOD = np.arange(24) / 24
_KEPT = np.linspace(0.2, 0.8, GRID_POINTS)
_SMOOTHING = scipy.ndimage.gaussian_filter1d(
    np.eye(GRID_POINTS, dtype=np.float32), sigma=0.08 * GRID_POINTS, axis=0, mode="reflect"
)


def level_set_potential(rng: np.random.Generator, dim: int) -> np.ndarray:
    """A two-tone level set, cut to the central 60% of its period and smoothed."""
    coefficients = random_coefficients(rng, dim, order=2)
    filling, height = rng.random(), 1 - rng.random()
    period = np.sort(fourier_field(coefficients, _WHOLE_PERIOD), axis=None)
    raised = fourier_field(coefficients, _KEPT) > period[int(filling * period.size)]
    if not raised.any():  # the empty box, which every split would share
        return level_set_potential(rng, dim)
    return along_each_axis([_SMOOTHING] * dim, raised * np.float32(height))


def random_oscillator(rng: np.random.Generator, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The stiffness ω² and the centre on each axis."""
    return rng.uniform(*STIFFNESS_RANGE, dim), rng.uniform(*CENTRE_RANGE, dim)


def oscillator_potential(stiffness: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Σ ω²(r − c)²/2 (Eq. 3.6), capped at the largest value that a level set reaches."""
    r = np.linspace(-BOX_LENGTH / 2, BOX_LENGTH / 2, GRID_POINTS)
    parabolas = stiffness[:, None] * (r - centre[:, None]) ** 2 / 2
    return np.minimum(functools.reduce(np.add.outer, parabolas), POTENTIAL_CAP).astype(np.float32)


def free_oscillator_energy(stiffness: np.ndarray, centre: np.ndarray) -> float:
    """Σ ω/2 (Eq. 3.7), which knows of neither the walls nor the cap, and so not of the centre."""
    return float(np.sqrt(stiffness).sum() / 2)
