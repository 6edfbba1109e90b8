"""The band problem in a few dozen fields: H(k) c = λ c, with H a quadratic in k."""

from typing import NamedTuple

import numpy as np

# Degenerate modes are split by their velocity along this direction, which no mirror preserves.
SPLITTING_DIRECTION = np.array([0.8, 0.6])
# Bands above the wanted ones that may cross them within a patch.
SPARE_BANDS = 4
# A cell that needs many fields, as TE at a high contrast does, also mixes many levels strongly.
WINDOW_SHARE = 1 / 4
# The empty lattice reaches this degeneracy at M.
MAX_DEGENERACY = 8
# Frequencies this close, relative, are degenerate however accurate the basis.
FINEST_RESOLUTION = 1e-10
PATCHES_PER_AXIS = 5
# A spare level must stay above the last band even if it sinks this many times the predicted amount.
CROSSING_MARGIN = 2
# Down to this tolerance, rounding in single precision is a hundred times smaller still.
SINGLE_PRECISION_TOLERANCE = 3e-5

# The second derivatives of the `monomials` after the constant.
_HESSIANS = 2.0 * np.array(
    [np.zeros((2, 2)), np.zeros((2, 2)), np.eye(2), np.diag([1, -1]), np.eye(2)[::-1]]
)


class Modes(NamedTuple):
    values: np.ndarray  # λ = ω², (k-points, bands)
    gradients: np.ndarray  # ∂λ/∂k, (k-points, bands, 2)
    vectors: np.ndarray  # c, (k-points, bands, fields)


def monomials(k_points: np.ndarray, count: int) -> np.ndarray:
    """The weights (1, kx, ky, k², kx² − ky², 2kx·ky) of the terms of H. TM has only four."""
    x, y = k_points.T
    xx, yy = x * x, y * y
    return np.array([np.ones(len(x)), x, y, xx + yy, xx - yy, 2 * x * y][:count]).T


def hamiltonians(terms: np.ndarray, k_points: np.ndarray) -> np.ndarray:
    """H at each k-point."""
    # The weights are real, so real and imaginary parts can share one real product.
    parts = terms.reshape(len(terms), -1).view(terms.real.dtype)
    sums = monomials(k_points, len(terms)).astype(parts.dtype) @ parts
    return sums.view(terms.dtype).reshape(-1, *terms.shape[1:])


def exact_modes(
    terms: np.ndarray, k_points: np.ndarray, n_bands: int, resolution: float = 0
) -> Modes:
    """Diagonalises H at every k. Frequencies within `resolution`, relative, count as degenerate."""
    values, columns = np.linalg.eigh(hamiltonians(terms, k_points))
    values = values[:, : n_bands + MAX_DEGENERACY]
    vectors = columns[..., : n_bands + MAX_DEGENERACY].mT.copy()
    tied = _ties(values, max(resolution, FINEST_RESOLUTION))
    degenerate = tied[:, :n_bands].any(axis=1)
    if degenerate.any():
        vectors[degenerate] = _split_by_velocity(
            terms, k_points[degenerate], vectors[degenerate], tied[degenerate]
        )
    vectors = vectors[:, :n_bands]
    return Modes(values[:, :n_bands], _gradients(terms, k_points, vectors), vectors)


def patch_centres(k_points: np.ndarray) -> np.ndarray:
    """The centre of the square patch of the zone that holds each k-point."""
    return np.round(k_points * PATCHES_PER_AXIS) / PATCHES_PER_AXIS


def patch_modes(
    terms: np.ndarray, k_points: np.ndarray, n_bands: int, tolerance: float, resolution: float
) -> Modes:
    """The modes at the k-points of one patch, from a single full diagonalisation at its centre.

    A k-point that misses `tolerance` this way, or where bands nearly touch, is solved exactly.
    """
    if len(k_points) < 3 or terms.shape[1] <= n_bands + SPARE_BANDS:
        return exact_modes(terms, k_points, n_bands, resolution)
    _, frame = np.linalg.eigh(hamiltonians(terms, patch_centres(k_points[:1]))[0])
    local = frame.conj().T @ terms @ frame
    if tolerance >= SINGLE_PRECISION_TOLERANCE:
        local, frame = single_precision(local), single_precision(frame)
    perturbed, trusted = _perturbed_modes(local, k_points, n_bands, tolerance)
    modes = perturbed._replace(vectors=_times(perturbed.vectors, frame))
    if not trusted.all():
        exact = exact_modes(terms, k_points[~trusted], n_bands, resolution)
        for part, exact_part in zip(modes, exact, strict=True):
            part[~trusted] = exact_part
    return modes


def single_precision(values: np.ndarray) -> np.ndarray:
    return values.astype(np.complex64 if values.dtype.kind == "c" else np.float32, copy=False)


def _perturbed_modes(
    terms: np.ndarray, k_points: np.ndarray, n_bands: int, tolerance: float
) -> tuple[Modes, np.ndarray]:
    """The modes of a nearly diagonal, ascending H, and at which k-points they meet `tolerance`.

    Only a window of low levels mixes strongly with the wanted bands, so each k needs a small
    `eigh`. The levels above the window enter by first-order perturbation.
    """
    window = max(n_bands + SPARE_BANDS, int(WINDOW_SHARE * terms.shape[1]))
    matrices = hamiltonians(terms, k_points)
    levels, mixing = np.linalg.eigh(matrices[:, :window, :window])
    coupling = mixing.mT @ matrices[:, window:, :window].mT
    upper_levels = np.diagonal(matrices, axis1=1, axis2=2)[:, None, window:].real
    # Spare levels matter only if they sink to the last band, so their gaps are taken from there.
    last_level = levels[:, n_bands - 1, None]
    gaps = upper_levels - np.minimum(levels, last_level)[..., None]
    inverse_gaps = 1 / np.maximum(gaps, tolerance * upper_levels)
    outer = coupling * -inverse_gaps
    lowered = levels + CROSSING_MARGIN * np.vecdot(coupling, outer).real
    next_level = np.minimum(lowered[:, n_bands:].min(axis=1), upper_levels.min(axis=(1, 2)))
    vectors = np.concatenate([mixing.mT[:, :n_bands], outer[:, :n_bands]], axis=-1)
    vectors *= 1 / np.sqrt(np.vecdot(vectors, vectors).real)[..., None]
    images = vectors @ matrices.mT
    values = np.vecdot(vectors, images).real

    # A residual r along a level a gap Δ away moves λ by about r²/Δ, and never by more than r.
    residuals = images - values[..., None] * vectors
    near, far = np.abs(residuals[..., :window] @ mixing.conj()), residuals[..., window:]
    near[:, np.arange(n_bands), np.arange(n_bands)] = 0
    near_gaps = np.abs(levels[:, None] - values[..., None]) + near + 1e-30
    errors = np.vecdot(near, near / near_gaps)
    errors += np.vecdot(far, far * inverse_gaps[:, :n_bands]).real
    tied = _ties(np.column_stack([values, next_level]), tolerance)
    trusted = ((errors <= tolerance * values) & ~tied).all(axis=1)
    return Modes(values, _gradients(terms, k_points, vectors), vectors), trusted


def _times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The matrix applied to every vector, in one product."""
    return (vectors.reshape(-1, matrix.shape[1]) @ matrix.T).reshape(vectors.shape)


def _gradients(terms: np.ndarray, k_points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """∂λ/∂k = c†(∂H/∂k)c, by the Hellmann–Feynman theorem."""
    means = np.stack([np.vecdot(vectors, _times(vectors, term)).real for term in terms[1:]], -1)
    return means @ _monomial_slopes(k_points, len(terms))


def _monomial_slopes(k_points: np.ndarray, count: int) -> np.ndarray:
    """The gradients of the `monomials` after the constant, of shape (k-points, count − 1, 2)."""
    linear = (k_points @ _HESSIANS[: count - 1]).swapaxes(0, 1)
    return linear + np.eye(count - 1, 2)


def _ties(values: np.ndarray, resolution: float) -> np.ndarray:
    """Whether each band is degenerate with the next, or above it."""
    return np.diff(values) <= 2 * resolution * values[:, 1:]


def _split_by_velocity(
    terms: np.ndarray, k_points: np.ndarray, vectors: np.ndarray, tied: np.ndarray
) -> np.ndarray:
    """Rotates each set of tied modes so that it diagonalises the velocity."""
    slope = np.tensordot(_monomial_slopes(k_points, len(terms)) @ SPLITTING_DIRECTION, terms[1:], 1)
    coupling = vectors.conj() @ slope @ vectors.mT
    sets = np.pad(np.cumsum(~tied, axis=1), ((0, 0), (1, 0)))[..., None]
    # Offsets wider than the spread of velocities keep the sets apart and in order.
    offsets = (1 + 2 * np.linalg.norm(coupling)) * sets * np.eye(sets.shape[1])
    _, rotation = np.linalg.eigh(coupling * (sets == sets.mT) + offsets)
    return rotation.mT @ vectors
