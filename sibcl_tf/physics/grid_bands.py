"""Band diagrams and edges from a label's grid of k-points, which stops short of X and M."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from sibcl_tf.physics.band_structure import BandStructure
from sibcl_tf.physics.bands import K_AXIS
from sibcl_tf.physics.lattice import lattice_vectors, zone_path

WHOLE_AXIS = np.r_[-0.5, K_AXIS, 0.5]


def to_zone_boundary(bands: np.ndarray) -> np.ndarray:
    """(…, bands, 25, 25) on WHOLE_AXIS. Straight continuation closes a gap that bands cross in."""
    for axis in (-1, -2):
        first, second, last_but_one, last = (bands.take([i], axis) for i in (0, 1, -2, -1))
        # The two ends are one and the same line of the zone.
        boundary = (3 * (first + last) - second - last_but_one) / 4
        bands = np.concatenate([boundary, bands, boundary], axis)
    return np.sort(bands, axis=-3)


def band_edges(bands: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """(…, bands, 2) over the whole zone. Edges meet where the bounds leave a gap in doubt."""
    whole = to_zone_boundary(bands)
    low, high = whole.min(axis=(-2, -1)), whole.max(axis=(-2, -1))
    with np.errstate(invalid="ignore"):  # infinite bounds leave every gap in doubt
        is_sure = _highest(upper, bands)[..., :-1] < -_highest(-lower, -bands)[..., 1:]
    doubtful, middle = (
        ~is_sure & (high[..., :-1] < low[..., 1:]),
        (high[..., :-1] + low[..., 1:]) / 2,
    )
    high[..., :-1][doubtful] = low[..., 1:][doubtful] = middle[doubtful]
    return np.stack([low, high], axis=-1)


def along_path(bands: np.ndarray) -> np.ndarray:
    """(points, bands) of one cell, on the square lattice's path."""
    whole = np.moveaxis(to_zone_boundary(bands), 0, -1)
    k = np.clip(zone_path(lattice_vectors("square")).k, -0.5, 0.5)
    return RegularGridInterpolator((WHOLE_AXIS, WHOLE_AXIS), whole)(k)


def structure_of(bands: np.ndarray, edges: np.ndarray) -> BandStructure:
    return BandStructure(zone_path(lattice_vectors("square")), along_path(bands).T, edges)


def _highest(bound: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Of each band, if it may go on rising for half a step past a point, as a cone does."""
    rises = [
        np.maximum(bands - np.roll(bands, 1, axis), bands - np.roll(bands, -1, axis)).clip(0) / 2
        for axis in (-1, -2)
    ]
    return (bound + sum(rises)).max(axis=(-2, -1))
