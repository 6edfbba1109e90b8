"""The energy of the capped oscillator in the box, from a polynomial through a few solves."""

import functools

import numpy as np

from sibcl_tf.errors import InputError
from sibcl_tf.physics.potentials import CENTRE_RANGE, STIFFNESS_RANGE, oscillator_potential
from sibcl_tf.physics.schrodinger import ground_state_energy
from sibcl_tf.polynomials import Grid, Interpolant, fit

# The cap puts a small kink in the energy wherever it crosses a grid point, so a higher degree
# costs more solves and gains little.
DEGREE = 5


def interpolated_energy(stiffness: np.ndarray, centre: np.ndarray) -> float:
    """The ground-state energy of `oscillator_potential(stiffness, centre)`, in 2D or 3D."""
    if stiffness.shape != centre.shape or centre.shape not in {(2,), (3,)}:
        raise InputError(
            "stiffness and centre must both have shape (2,) or (3,), "
            f"got {stiffness.shape} and {centre.shape}."
        )
    ranges = ("stiffness", stiffness, STIFFNESS_RANGE), ("centre", centre, CENTRE_RANGE)
    for name, values, (low, high) in ranges:
        if not all(low <= value <= high for value in values):
            raise InputError(f"{name} must lie in [{low}, {high}], got {values.tolist()}.")
    return float(_interpolant(len(centre))(_coordinates(stiffness, centre).ravel()))


def _coordinates(stiffness: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(log ω², c²) for each axis: the energy is even in c, and smoother in log ω² than in ω²."""
    return np.column_stack([np.log(stiffness), centre**2])


@functools.cache
def _interpolant(dim: int) -> Interpolant:
    bounds = _coordinates(np.array(STIFFNESS_RANGE), np.array([0, CENTRE_RANGE[1]])).T
    grid = Grid(2 * dim, DEGREE, bounds=np.tile(bounds, (dim, 1)))
    # Permuting the axes of the box keeps the energy, so such nodes share one solve.
    keys = [tuple(sorted(map(tuple, node))) for node in grid.nodes.reshape(-1, dim, 2)]
    energies = {key: _solve(*np.transpose(key)) for key in set(keys)}
    return fit(grid, [energies[key] for key in keys])


def _solve(log_stiffness: np.ndarray, squared_centre: np.ndarray) -> float:
    return ground_state_energy(oscillator_potential(np.exp(log_stiffness), np.sqrt(squared_centre)))
