"""The random periodic field whose level sets shape both cells and potentials (Eq. 3.1)."""

import numpy as np

from sibcl_tf.physics.separable import along_each_axis


def random_coefficients(rng: np.random.Generator, dim: int, order: int) -> np.ndarray:
    """c = r·exp(2πiθ) for the orders −order…order on each axis, r and θ uniform in [0, 1)."""
    radius, turns = rng.random((2,) + (2 * order + 1,) * dim)
    return radius * np.exp(2j * np.pi * turns)


def fourier_field(coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
    """φ(r) = Re Σ c_n exp(2πi n·r) on the grid with `points`, in periods, on every axis."""
    order = len(coefficients) // 2
    waves = np.exp(2j * np.pi * np.outer(points, np.arange(-order, order + 1)))
    return along_each_axis([waves] * coefficients.ndim, coefficients).real
