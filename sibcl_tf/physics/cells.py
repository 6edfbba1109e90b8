"""Unit cells `eps[ix, iy]`, in which a pixel holds the area average of ε."""

from collections.abc import Callable

import numpy as np
import scipy.ndimage
from numpy.typing import ArrayLike

from sibcl_tf.physics.lattice import folded, lattice_vectors
from sibcl_tf.physics.level_set import fourier_field, random_coefficients

CELL_SIZE = 32
EPS_RANGE = (1.0, 20.0)
SUBSAMPLES = 4
INTERFACE_SUBSAMPLES = 32

_SAMPLE_POINTS = (np.arange(CELL_SIZE * SUBSAMPLES) + 0.5) / (CELL_SIZE * SUBSAMPLES)
_PIXEL_MEAN = np.repeat(np.eye(CELL_SIZE), SUBSAMPLES, axis=1) / SUBSAMPLES


def level_set_cell(rng: np.random.Generator) -> np.ndarray:
    """ε₁ where a random field is below its quantile at a random filling, else ε₂ (Eq. 3.2)."""
    field = fourier_field(random_coefficients(rng, dim=2, order=1), _SAMPLE_POINTS)
    rank = int(rng.random() * field.size)
    eps_below, eps_above = rng.uniform(*EPS_RANGE, 2)
    below = field <= np.partition(field, rank, axis=None)[rank]
    return eps_above + (eps_below - eps_above) * (_PIXEL_MEAN @ below @ _PIXEL_MEAN.T)


def circle_cell(rng: np.random.Generator) -> np.ndarray:
    """A centred rod or hole with a radius in (0, 1/2] and two random permittivities."""
    eps_inside, eps_outside = rng.uniform(*EPS_RANGE, 2)
    return rod_cell((1 - rng.random()) / 2, eps_inside, eps_outside)


def rod_cell(
    radius: float, eps_inside: float, eps_outside: float, size: int = CELL_SIZE
) -> np.ndarray:
    """A centred disc, its radius in lattice constants, with the exact area in every pixel."""
    edges = (np.arange(size + 1) - size / 2) / size
    area = np.diff(np.diff(_disc_area(radius, edges[:, None], edges), axis=0), axis=1)
    # Rounding must not break the 4mm symmetry, which the band solver detects by equality.
    for mirror in (np.flipud, np.fliplr, np.transpose):
        area = (area + mirror(area)) / 2
    inside = np.clip(np.round(area * size**2, 10), 0, 1)
    return eps_outside + (eps_inside - eps_outside) * inside


def averaged_cell(
    eps_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    shape: tuple[int, int] = (64, 64),
    lattice: ArrayLike = "square",
) -> np.ndarray:
    """The pixels of any ε(x, y), with x and y measured from the nearest centre of a cell."""
    vectors = lattice_vectors(lattice)

    def means(pixels: np.ndarray, count: int) -> np.ndarray:
        inside = (np.indices((count, count)).reshape(2, -1).T + 0.5) / count
        points = ((pixels[:, None] + inside) / shape - 0.5).reshape(-1, 2) @ vectors
        return eps_at(*folded(points, vectors).T).reshape(len(pixels), -1).mean(axis=1)

    eps = means(np.argwhere(np.ones(shape)), SUBSAMPLES).reshape(shape)
    varies = scipy.ndimage.morphological_gradient(eps, 3, mode="wrap") > 0
    for row in np.flatnonzero(varies.any(axis=1)):
        pixels = np.array([(row, column) for column in np.flatnonzero(varies[row])])
        eps[row, varies[row]] = means(pixels, INTERFACE_SUBSAMPLES)
    # Rounding must not break a symmetry, which the band solver detects by equality.
    return np.round(eps, 10)


def _disc_area(radius: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The signed area that the disc shares with the rectangle from its centre to (x, y)."""

    def arc_height(t: np.ndarray) -> np.ndarray:
        return np.sqrt((radius - t) * (radius + t))

    def under_arc(t: np.ndarray) -> np.ndarray:
        return (t * arc_height(t) + radius**2 * np.arctan2(t, arc_height(t))) / 2

    width, height = np.minimum(np.abs(x), radius), np.minimum(np.abs(y), radius)
    flat_top = np.minimum(width, arc_height(height))
    return np.sign(x * y) * (flat_top * height + under_arc(width) - under_arc(flat_top))
