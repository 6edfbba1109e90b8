"""Cholesky factors of covariance matrices."""

import numpy as np
from scipy.linalg import lapack

from sibcl_tf.errors import NumericalError

MIN_JITTER = 1e-15  # as a fraction of the trace


def factorise_covariance(
    covariance: np.ndarray, noise: float | np.ndarray, trace: float | None = None
) -> np.ndarray:
    """Return the lower factor of `covariance` plus `noise` and the least jitter on its diagonal."""
    jitter = MIN_JITTER * (trace or np.trace(covariance))
    while 0 < jitter < np.inf:
        matrix = covariance.copy()  # its transpose has the order that LAPACK works in
        matrix.ravel()[:: len(matrix) + 1] += noise + jitter
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            return factor
        jitter *= 10  # rounding error exceeds the noise
    raise NumericalError("A kernel's covariance is not finite.")


def invert_cholesky(factor: np.ndarray) -> np.ndarray:
    inverse_factor = lapack.dtrtri(factor, lower=True)[0]
    return inverse_factor.T @ inverse_factor  # quicker than OpenBLAS's dpotri
