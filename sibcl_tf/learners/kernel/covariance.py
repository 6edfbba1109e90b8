"""The kernel: a Matérn, a Gaussian and a linear term, each on weighted features."""

from typing import Any, NamedTuple

import numpy as np


class Hyperparameters(NamedTuple):
    inverse_squared_lengthscales: Any  # of each feature group
    linear_weights: Any  # of each feature group
    amplitudes: Any  # of the Matérn and the Gaussian term, and of the noise

    @classmethod
    def from_log_values(cls, log_values: np.ndarray) -> Hyperparameters:
        values = np.exp(log_values)
        radial, linear = values[:-3].reshape(2, -1)
        return cls(radial, linear, values[-3:])


def evaluate_radial_kernels(squared: Any, xp: Any = np) -> tuple[Any, Any, Any]:
    """Return Matérn-5/2, the Gaussian and a function for the Matérn's slope, at `squared`."""
    squared = xp.maximum(squared, 2e-19)  # a positive limit keeps the gradient finite
    root = xp.sqrt(5 * squared)
    decay = xp.exp(-root)
    return (
        (1 + root + 5 / 3 * squared) * decay,
        xp.exp(-0.5 * squared),
        lambda: -5 / 6 * (1 + root) * decay,
    )


def compute_covariance(a: Any, b: Any, hyperparameters: Hyperparameters, xp: Any = np) -> Any:
    """Return the (m, n) covariance of `a`, (m, d), and `b`, (n, d), with per-feature weights.

    `xp` is NumPy or `keras.ops`.
    """
    radial, linear_weights, amplitudes = hyperparameters
    columns = xp.transpose(b)
    norms = [xp.sum(v * v * radial, axis=1) for v in (a, b)]
    squared = norms[0][:, None] + norms[1][None, :] - 2 * xp.matmul(a * radial, columns)
    matern, gaussian, _ = evaluate_radial_kernels(squared, xp)
    linear = xp.matmul(a * linear_weights, columns)
    return amplitudes[0] * matern + amplitudes[1] * gaussian + linear + 1
