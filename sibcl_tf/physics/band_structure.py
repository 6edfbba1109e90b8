"""A cell's bands round the Brillouin zone, their edges over the whole of it, and their gaps."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize
from numpy.typing import ArrayLike

from sibcl_tf.physics.bands import DEFAULT_TOLERANCE, BandSolver, checked_cell
from sibcl_tf.physics.lattice import ZonePath, reciprocal, shortest_basis, zone_path

DEFAULT_BANDS = 8
# An axis with fewer pixels has too few waves, so its pixels are repeated to fill the second count.
FEWEST_PIXELS, REPEATED_PIXELS = 16, 64
# A multiple of 6 puts X, M and K on the grid.
GRID_SIZE = 24
SEARCHES_PER_EDGE = 4
# A search ends when its simplex spans less than this in relative frequency, and in grid steps.
SEARCH_TOLERANCE, SEARCH_STEP = 2e-5, 0.1
# Bands that touch may come out this far apart, relative.
NARROWEST_GAP = DEFAULT_TOLERANCE


class Gap(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        """The width over the middle frequency."""
        return 2 * (self.high - self.low) / (self.high + self.low)


class BandStructure(NamedTuple):
    path: ZonePath
    frequencies: np.ndarray  # (bands, points of the path)
    edges: np.ndarray  # (bands, 2): the lowest and the highest frequency anywhere in the zone


def band_structure(
    eps: np.ndarray,
    polarization: str = "tm",
    lattice: ArrayLike = "square",
    n_bands: int = DEFAULT_BANDS,
) -> BandStructure:
    """The bands along the usual path round the zone, and the edges of each.

    An edge need not lie on the path or on any grid. Where two bands touch in a cone, a grid alone
    shows a false gap. So a grid's best points only start a search.
    """
    eps = with_enough_pixels(checked_cell(eps, polarization))
    solver = BandSolver(eps, n_bands, DEFAULT_TOLERANCE, polarization, lattice)
    path = zone_path(solver.lattice)
    steps = shortest_basis(reciprocal(solver.lattice)) / GRID_SIZE
    grid = np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T @ steps
    frequencies, velocities = solver.solve(np.vstack([grid, path.k]))
    edges = np.column_stack([frequencies.min(axis=1), frequencies.max(axis=1)])
    for band, on_grid in enumerate(frequencies[:, : len(grid)]):
        # No point of the zone is further from the grid in frequency than this.
        reach = np.abs(velocities[band] @ steps.T).sum(axis=1).max() / 2
        for side, sign in enumerate((1, -1)):
            if edges[band, side] > 0:
                starts = grid[_lowest_minima(sign * on_grid, reach)]
                found = [_search(solver, band, sign, start, steps) for start in starts]
                edges[band, side] = sign * min(sign * edges[band, side], *found)
    return BandStructure(path, frequencies[:, len(grid) :], edges)


def with_enough_pixels(eps: np.ndarray) -> np.ndarray:
    for axis, size in enumerate(eps.shape):
        eps = eps.repeat(REPEATED_PIXELS // size if size < FEWEST_PIXELS else 1, axis)
    return eps


def band_gaps(edges: np.ndarray) -> dict[int, Gap]:
    """The gaps between bands with these edges, by the number of bands below each."""
    gaps = map(Gap, edges[:-1, 1].tolist(), edges[1:, 0].tolist(), strict=True)
    return {below: gap for below, gap in enumerate(gaps, 1) if gap.width > NARROWEST_GAP}


def complete_gaps(tm_edges: np.ndarray, te_edges: np.ndarray) -> list[Gap]:
    """The ranges that lie in a gap of both polarisations."""
    overlaps = [
        Gap(max(tm.low, te.low), min(tm.high, te.high))
        for tm in band_gaps(tm_edges).values()
        for te in band_gaps(te_edges).values()
    ]
    return [gap for gap in overlaps if gap.width > NARROWEST_GAP]


def _lowest_minima(values: np.ndarray, reach: float) -> np.ndarray:
    """The indices of the grid's local minima that are within `reach` of the lowest."""
    around = scipy.ndimage.minimum_filter(values.reshape(GRID_SIZE, -1), 3, mode="wrap").ravel()
    minima = np.flatnonzero((values == around) & (values <= values.min() + reach))
    # Points with one value are images of each other.
    _, distinct = np.unique(values[minima], return_index=True)
    return minima[distinct[:SEARCHES_PER_EDGE]]


def _search(
    solver: BandSolver, band: int, sign: int, start: np.ndarray, steps: np.ndarray
) -> float:
    """The least sign·ω near `start`. A simplex needs no slope, which a cone's tip lacks."""
    scale = solver.frequencies_at(start)[band]
    return scipy.optimize.minimize(
        lambda offset: sign * solver.frequencies_at(start + offset @ steps)[band],
        np.zeros(2),
        method="Nelder-Mead",
        options={
            "initial_simplex": [[0, 0], [0.5, 0.1], [0.1, 0.5]],
            "xatol": SEARCH_STEP,
            "fatol": SEARCH_TOLERANCE * scale,
        },
    ).fun
