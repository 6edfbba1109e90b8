"""Matrices that put one axis of a grid on another number of cells."""

import numpy as np


def area_average(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix that averages cells by their overlap."""
    edges = np.linspace(0, old, new + 1)[:, None]
    overlap = np.minimum(edges[1:], np.arange(1, old + 1)) - np.maximum(edges[:-1], np.arange(old))
    return np.maximum(overlap, 0) * new / old


def interpolation(old: int, new: int, periodic: bool) -> np.ndarray:
    """The (new, old) matrix that is linear between the centres of cells."""
    return sample_linearly((np.arange(new) + 0.5) * old / new - 0.5, old, periodic)


def sample_linearly(position: np.ndarray, old: int, periodic: bool = False) -> np.ndarray:
    """Return the (len(position), old) matrix that interpolates at fractional cell indices."""
    below = np.floor(position).astype(int)
    if not periodic:
        below = np.clip(below, 0, max(old - 2, 0))
    share, cells = (position - below)[:, None], np.eye(old)
    return (1 - share) * cells[below % old] + share * cells[(below + 1) % old]
