"""Linear maps that act on one axis of a grid at a time."""

from collections.abc import Sequence

import numpy as np


def along_each_axis(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Applies `matrices[i]`, of shape (new, old), along axis i of `values`."""
    for matrix in matrices:
        # One matrix product contracts the first axis and leaves the new one last, so a full
        # round restores the order of the axes without a copy.
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return values.reshape([matrix.shape[0] for matrix in matrices])
