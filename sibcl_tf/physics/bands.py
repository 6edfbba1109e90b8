"""Band frequencies, in 2πc/a, and group velocities, in c, of a cell; k is Cartesian, in 2π/a."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError
from sibcl_tf.physics.lattice import ROUNDING, folded, lattice_vectors, reciprocal
from sibcl_tf.physics.plane_waves import PlaneWaves
from sibcl_tf.physics.polarizations import POLARIZATIONS
from sibcl_tf.physics.reduced_basis import ReducedBasis, converged_modes
from sibcl_tf.physics.reduced_problem import Modes, exact_modes, hamiltonians, patch_centres

K_AXIS = (np.arange(25) - 12) / 25
WAVE_COUNTS = (9, 13, 21, 25)
DEFAULT_TOLERANCE = 1e-3
TOLERANCE_RANGE = (1e-8, 1e-2)
MAX_SIDE = 1024
MAX_PIXELS = 256**2
MAX_BANDS = 40

K_GRID = np.stack(np.meshgrid(K_AXIS, K_AXIS, indexing="ij"), axis=-1)
SQUARE = lattice_vectors("square")


class Bands(NamedTuple):
    frequencies: np.ndarray  # (bands, 25, 25) on the grid, (bands, n) for a list of k-points
    velocities: np.ndarray  # the same with a last axis (x, y)


def solve_bands(
    eps: np.ndarray,
    k_points: np.ndarray | None = None,
    n_bands: int = 10,
    tolerance: float = DEFAULT_TOLERANCE,
    polarization: str = "tm",
    lattice: ArrayLike = "square",
) -> Bands:
    """The lowest bands on the 25×25 grid, or at Cartesian `k_points` of shape (n, 2).

    The axes of `eps` run along the lattice's vectors, and those of the grid along the reciprocal
    ones. `tolerance` limits the estimated relative error of every frequency.
    """
    return BandSolver(eps, n_bands, tolerance, polarization, lattice).solve(k_points)


class BandSolver:
    """One cell's problem, scaled to unit area and mean(ε) = 1. It keeps its last basis."""

    def __init__(
        self, eps: np.ndarray, n_bands: int, tolerance: float, polarization: str, lattice: ArrayLike
    ) -> None:
        self.lattice = lattice_vectors(lattice)
        eps = checked_cell(eps, polarization)
        most = min(MAX_BANDS, eps.size)
        if not 1 <= n_bands <= most:
            raise InputError(f"n_bands must be from 1 to {most}, got {n_bands}.")
        if not TOLERANCE_RANGE[0] <= tolerance <= TOLERANCE_RANGE[1]:
            raise InputError(f"The tolerance must lie in {list(TOLERANCE_RANGE)}, got {tolerance}.")
        self._n_bands, self._tolerance = n_bands, tolerance
        self._index, self._length = np.sqrt(eps.mean()), np.sqrt(abs(np.linalg.det(self.lattice)))
        self._unit_lattice = self.lattice / self._length
        self._group = _point_group(eps, self._unit_lattice)
        self._problem = POLARIZATIONS[polarization](eps / eps.mean(), self._unit_lattice)

    def solve(self, k_points: np.ndarray | None = None) -> Bands:
        """The bands, as `solve_bands` gives them."""
        if k_points is None:
            k_points = K_GRID @ reciprocal(self._unit_lattice)
        else:
            k_points = _checked_k_points(k_points) * self._length
        zone = _Zone(self._group, self._unit_lattice, k_points)
        self._basis = ReducedBasis(self._problem, zone.points, self._n_bands, self._tolerance)
        modes = converged_modes(self._basis, zone.points, self._n_bands)
        frequencies, velocities = zone.unfold(modes, self._index)
        return Bands(frequencies / self._length, velocities)

    def frequencies_at(self, k_point: np.ndarray) -> np.ndarray:
        """The bands at one k amid those last solved, from their basis and with no check."""
        zone = _Zone(self._group, self._unit_lattice, k_point[None] * self._length)
        values = np.linalg.eigvalsh(hamiltonians(self._basis.terms, zone.points)[0])
        return np.sqrt(np.maximum(values[: self._n_bands], 0)) / (self._index * self._length)


def few_wave_bands(eps: np.ndarray, n_waves: int) -> Bands:
    """The `wavesN` surrogate: min(N, 10) bands on the grid, in the N shortest plane waves."""
    eps = checked_cell(eps)
    if n_waves not in WAVE_COUNTS:
        raise InputError(f"The number of waves must be one of {WAVE_COUNTS}, got {n_waves}.")
    if min(eps.shape) < 5:
        raise InputError(f"A few-wave solve needs 5×5 pixels or more, got shape {eps.shape}.")
    waves, zone = PlaneWaves(eps, SQUARE), _Zone(_point_group(eps, SQUARE), SQUARE, K_GRID)
    fields = np.linalg.inv(np.linalg.cholesky(waves.matrix(eps, n_waves))).conj()
    terms = (fields.conj() * waves.kinetic_terms[:, None, :n_waves]) @ fields.T
    return zone.unfold(exact_modes(terms, zone.points, min(n_waves, 10)))


def empty_lattice_frequencies(n_bands: int) -> np.ndarray:
    """The lowest |k+G| on the grid, which are the bands of ε = 1."""
    waves = PlaneWaves(np.ones((2 * int(np.sqrt(n_bands)) + 3,) * 2), SQUARE)
    lowest = np.sort(waves.kinetic(K_GRID.reshape(-1, 2)))[:, :n_bands]
    return np.sqrt(lowest).T.reshape(n_bands, *K_GRID.shape[:2])


class _Zone:
    """The k-points that remain distinct under ω(−k) = ω(k) and the cell's own point group."""

    def __init__(self, group: np.ndarray, lattice: np.ndarray, k_points: np.ndarray) -> None:
        self.shape = k_points.shape[:-1]
        k_points = folded(k_points.reshape(-1, 2), reciprocal(lattice))
        # On a skew lattice, images of one point differ by rounding, and Γ may miss 0.
        images = np.round(k_points @ group.mT, 14)
        # Ranking by patch first keeps the chosen images together in few patches.
        rank = patch_centres(images) @ [1e4, 1e2] + images @ [1, 1e-2]
        chosen = rank.argmax(axis=0)
        images = images[chosen, np.arange(len(k_points))]
        _, first, self.source = np.unique(images @ [1, 1j], return_index=True, return_inverse=True)
        self.points, self.rotations = images[first], group[chosen]

    def unfold(self, modes: Modes, index: float = 1.0) -> Bands:
        """The bands at all k-points, from the modes of the cell ε/index² at the distinct ones."""
        at_gamma = ~self.points.any(axis=1)
        frequencies = np.sqrt(np.maximum(modes.values, 0))
        frequencies[at_gamma, 0] = 0
        velocities = modes.gradients / np.where(frequencies > 0, 2 * frequencies, np.inf)[..., None]
        velocities[at_gamma] = 0
        velocities = velocities[self.source] @ self.rotations
        return Bands(
            frequencies[self.source].T.reshape(-1, *self.shape) / index,
            velocities.swapaxes(0, 1).reshape(-1, *self.shape, 2) / index,
        )


def _point_group(eps: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """The rotations and mirrors R for which the pixel array shows that ω(Rk) = ω(k)."""
    moves = []
    for swap, cell in ((np.eye(2), eps), (np.eye(2)[::-1], eps.T)):
        for sign in (1, -1):
            if any(np.array_equal(eps, cell[::s, :: s * sign]) for s in (1, -1)):
                moves += [s * np.diag([1, sign]) @ swap for s in (1, -1)]
    group = lattice.T @ np.array(moves) @ reciprocal(lattice)
    # A move of the pixels that shears or stretches the lattice is no symmetry.
    return group[np.abs(group @ group.mT - np.eye(2)).max(axis=(1, 2)) < ROUNDING]


def checked_cells(cells: ArrayLike, polarization: str = "tm") -> np.ndarray:
    """One cell or several, as (cells, nx, ny), if the solver takes every one."""
    _check_polarization(polarization)
    cells = np.asarray(cells)
    if cells.ndim not in (2, 3) or not len(cells):
        raise InputError(f"Cells must have shape (nx, ny) or (cells, nx, ny), got {cells.shape}.")
    cells = cells[None] if cells.ndim == 2 else cells
    for index, eps in enumerate(cells):
        try:
            checked_cell(eps, polarization)
        except InputError as error:
            raise InputError(f"Cell {index}: {error}") from None
    return cells


def contrast_is_solvable(eps: np.ndarray, polarization: str) -> bool:
    return float(eps.max()) <= POLARIZATIONS[polarization].max_contrast * float(eps.min())


def checked_cell(eps: np.ndarray, polarization: str = "tm") -> np.ndarray:
    """The cell in double precision, if the solver takes it."""
    _check_polarization(polarization)
    eps = np.asarray(eps)
    if eps.ndim != 2 or not 1 <= eps.size <= MAX_PIXELS or max(eps.shape) > MAX_SIDE:
        raise InputError(
            f"A cell must have two axes, 1 to {MAX_SIDE:,} pixels a side and at most "
            f"{MAX_PIXELS:,} in all, got shape {eps.shape}."
        )
    if eps.dtype.kind not in "iuf":
        raise InputError(f"The permittivity must be real, got dtype {eps.dtype}.")
    unusable = np.argwhere(~(np.isfinite(eps) & (eps > 0)))
    if len(unusable):
        x, y = unusable[0]
        raise InputError(
            f"The permittivity must be positive and finite, got {eps[x, y]:g} at pixel ({x}, {y})."
        )
    eps = eps.astype(np.float64)
    if not contrast_is_solvable(eps, polarization):
        max_contrast = POLARIZATIONS[polarization].max_contrast
        raise InputError(
            f"For {polarization.upper()} the permittivity may vary by a factor of "
            f"{max_contrast:g} at most, got {eps.min():g} to {eps.max():g}."
        )
    return eps


def _check_polarization(polarization: str) -> None:
    if polarization not in POLARIZATIONS:
        raise InputError(
            f"The polarization must be {' or '.join(POLARIZATIONS)}, got {polarization!r}."
        )


def _checked_k_points(k_points: np.ndarray) -> np.ndarray:
    k_points = np.asarray(k_points, np.float64)
    if k_points.shape[1:] != (2,) or not len(k_points):
        raise InputError(f"k_points must have shape (n, 2) with n ≥ 1, got {k_points.shape}.")
    if not np.isfinite(k_points).all():
        raise InputError(f"k_points must be finite, got {k_points[~np.isfinite(k_points)][0]}.")
    return k_points
