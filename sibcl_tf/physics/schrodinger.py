"""The ground-state energy of H = −∇²/2 + V in a box with hard walls.

A potential holds N points an axis, walls included, so the three-point stencil has N − 2 unknowns
an axis and the spacing h = BOX_LENGTH / (N − 1).
"""

import functools

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.physics.separable import along_each_axis

BOX_LENGTH = 10.0
# ‖Hψ − Eψ‖ bounds the error of E, which is of order ‖Hψ − Eψ‖² / gap unless the gap is as small.
RESIDUAL_TOLERANCE = 2e-5
# Up to this range of V, tunnelling connects all wells, so a descent cannot settle in a wrong one.
SHALLOW_DEPTH = 1.5
# Past this range of V, Lanczos needs more time than a sparse factorisation.
STIFF_DEPTH = 2e3
SMOOTH_MODES = 10
MAX_ITERATIONS = 40


def ground_state_energy(potential: np.ndarray) -> float:
    """The lowest eigenvalue for a potential of shape (N,), (N, N) or (N, N, N)."""
    if len(set(potential.shape)) != 1 or potential.ndim > 3 or len(potential) < 4:
        raise InputError(
            f"A potential needs 1 to 3 equal axes of 4 or more points, got {potential.shape}."
        )
    inside = potential[(slice(1, -1),) * potential.ndim]
    floor, ceiling = float(inside.min()), float(inside.max())
    if not np.isfinite(ceiling - floor):
        raise InputError(f"A potential must be finite, got values from {floor} to {ceiling}.")
    if ceiling - floor <= SHALLOW_DEPTH:
        energy = _shallow_energy((inside - floor).astype(np.float32, copy=False))
        if energy is not None:
            return floor + energy
    return floor + _lanczos_energy(inside.astype(np.float64) - floor)


def hamiltonian(inside: np.ndarray) -> scipy.sparse.csr_array:
    """H as a sparse matrix, for the potential at the points inside the walls."""
    spacing = BOX_LENGTH / (len(inside) + 1)
    laplacian = scipy.sparse.linalg.LaplacianNd(inside.shape, boundary_conditions="dirichlet")
    kinetic = laplacian.tosparse().astype(np.float64) * (-0.5 / spacing**2)
    return scipy.sparse.csr_array(kinetic + scipy.sparse.diags_array(inside.ravel()))


def resample(potential: np.ndarray, points: int) -> np.ndarray:
    """Linear interpolation to `points` an axis, walls included."""
    return along_each_axis([_interpolation(len(potential), points)] * potential.ndim, potential)


@functools.cache
def _interpolation(old: int, new: int) -> np.ndarray:
    distance = np.linspace(0, old - 1, new)[:, None] - np.arange(old)
    return np.maximum(1 - np.abs(distance), 0).astype(np.float32)


def _shallow_energy(inside: np.ndarray) -> float | None:
    """Davidson among the smooth sine modes, where steps are cheap, then among all of them."""
    state = np.ones((1,) * inside.ndim, np.float32)
    for modes in sorted({min(SMOOTH_MODES, len(inside)), len(inside)}):
        start = np.zeros((modes,) * inside.ndim, np.float32)
        start[tuple(map(slice, state.shape))] = state
        converged = _davidson(inside, start)
        if converged is None:
            return None
        energy, state = converged
    return energy


def _davidson(inside: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The lowest eigenpair in the sine modes that `start` spans; None if it does not converge."""
    sines, kinetic = _sine_basis(len(inside), len(start), inside.ndim)
    basis, images = np.empty((2, MAX_ITERATIONS, start.size), np.float32)
    projected = np.empty((MAX_ITERATIONS, MAX_ITERATIONS))
    direction = start.ravel()
    for step in range(MAX_ITERATIONS):
        known = slice(step + 1)
        basis[step] = direction / np.sqrt(direction @ direction)
        on_grid = along_each_axis([sines.T] * inside.ndim, basis[step])
        images[step] = along_each_axis([sines] * inside.ndim, inside * on_grid).ravel()
        images[step] += kinetic * basis[step]
        projected[step, known] = basis[known] @ images[step]
        energies, vectors = np.linalg.eigh(projected[known, known])
        energy, weights = float(energies[0]), vectors[:, 0].astype(np.float32)
        state = weights @ basis[known]
        residual = weights @ images[known] - energy * state
        if residual @ residual < RESIDUAL_TOLERANCE**2:
            return energy, state.reshape(start.shape)
        direction = residual / kinetic
        direction -= (basis[known] @ direction) @ basis[known]
    return None


@functools.cache
def _sine_basis(unknowns: int, modes: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The stencil's eigenvectors on one axis, and the kinetic energy of each product of them."""
    angles = np.pi * np.arange(1, modes + 1) / (unknowns + 1)
    sines = np.sqrt(2 / (unknowns + 1)) * np.sin(np.outer(angles, np.arange(1, unknowns + 1)))
    energies = (1 - np.cos(angles)) * ((unknowns + 1) / BOX_LENGTH) ** 2
    kinetic = functools.reduce(np.add.outer, [energies] * dim)
    return sines.astype(np.float32), kinetic.ravel().astype(np.float32)


def _lanczos_energy(inside: np.ndarray) -> float:
    """Lanczos from a positive vector, which overlaps the nodeless ground state in any well."""
    search = {"sigma": 0.0} if inside.max() > STIFF_DEPTH else {"which": "SA"}
    try:
        energies, _ = scipy.sparse.linalg.eigsh(
            hamiltonian(inside), k=1, v0=np.ones(inside.size), tol=1e-9, **search
        )
    except scipy.sparse.linalg.ArpackError as error:
        raise NumericalError(
            f"The ground state of a potential of depth {inside.max():g} did not converge."
        ) from error
    return float(energies[0])
