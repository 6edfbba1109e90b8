"""Plane lattices and their Brillouin zones. Vectors are rows, in units of a or 2π/a."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError

NAMED_LATTICES = {"square": [[1, 0], [0, 1]], "triangular": [[1, 0], [0.5, np.sqrt(3) / 2]]}
LENGTH_RANGE = (1e-3, 1e3)
MAX_ELONGATION = 32
PATH_POINTS = 100
# Lengths and angles this close count as equal when points are named, so 0.866 passes for √3/2.
NAMING_TOLERANCE = 1e-3
# Squared lengths this close, relative, differ only by rounding.
ROUNDING = 1e-9

# A point's own cell comes first, so that it wins a tie.
NEIGHBOURS = np.array([(i, j) for i in (0, -1, 1) for j in (0, -1, 1)])


class ZonePath(NamedTuple):
    k: np.ndarray  # (points, 2)
    labels: list[str]  # the names of its corners
    corners: np.ndarray  # the index in `k` of each


def lattice_vectors(lattice: ArrayLike) -> np.ndarray:
    """The two vectors of a lattice given by name, as the text "X1,Y1,X2,Y2", or as numbers."""
    numbers = NAMED_LATTICES.get(lattice, lattice.split(",")) if type(lattice) is str else lattice
    try:
        vectors = np.array(numbers, np.float64).reshape(2, 2)
    except TypeError, ValueError:
        raise InputError(
            f"The lattice must be {', '.join(NAMED_LATTICES)} or four numbers X1,Y1,X2,Y2, "
            f"got {' '.join(repr(lattice).split())}."
        ) from None
    lengths = np.hypot(*vectors.T)
    if not ((LENGTH_RANGE[0] <= lengths) & (lengths <= LENGTH_RANGE[1])).all():
        raise InputError(
            f"Lattice vectors must be {LENGTH_RANGE[0]:g} to {LENGTH_RANGE[1]:g} long, "
            f"got {vectors.tolist()}."
        )
    if lengths.max() ** 2 > (1 + ROUNDING) * MAX_ELONGATION * abs(np.linalg.det(vectors)):
        raise InputError(
            f"A cell may be {MAX_ELONGATION} times as long as it is wide at most, "
            f"got the lattice vectors {vectors.tolist()}."
        )
    return vectors


def reciprocal(vectors: np.ndarray) -> np.ndarray:
    """The vectors b with aᵢ·bⱼ = δᵢⱼ."""
    return np.linalg.inv(vectors).T


def shortest_basis(vectors: np.ndarray) -> np.ndarray:
    """The two shortest vectors that span the same lattice, shorter first (Gauss's reduction)."""
    short, long = vectors
    while True:
        long = long - _nearest_integer(long @ short / (short @ short)) * short
        if long @ long >= (1 - ROUNDING) * (short @ short):
            return np.array([short, long])
        short, long = long, short


def shortest_images(points: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nine images near the origin of a lattice, and which of them are shortest."""
    basis = shortest_basis(vectors)
    cells = _nearest_integer(points @ np.linalg.inv(basis))
    images = points - (cells + NEIGHBOURS[:, None]) @ basis
    lengths = (images**2).sum(axis=-1)
    return images, lengths <= (1 + ROUNDING) * lengths.min(axis=0)


def folded(points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The points, moved by lattice vectors into the Wigner–Seitz cell round the origin."""
    images, is_shortest = shortest_images(points, vectors)
    return images[is_shortest.argmax(axis=0), np.arange(len(points))]


def zone_path(vectors: np.ndarray, count: int = PATH_POINTS) -> ZonePath:
    """The usual path round the zone, in nearly equal steps that land on its corners."""
    labels, points = _path_corners(vectors)
    distance = distance_along(points)
    # Every side gets one step, and a share of the others by its length.
    shares = np.round(distance / distance[-1] * (count - len(points))).astype(int)
    corners = np.arange(len(points)) + shares
    k = np.column_stack([np.interp(np.arange(count), corners, axis) for axis in points.T])
    return ZonePath(k, labels, corners)


def distance_along(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])


def _nearest_integer(values: np.ndarray) -> np.ndarray:
    """±½ gives 0 even if rounding has moved it."""
    return np.round(np.round(values, 12))


def _path_corners(vectors: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names and wave vectors of the path's corners."""
    given = reciprocal(vectors)
    # A triangular lattice has several shortest bases, and rounding must not choose among them.
    is_short = abs(given[0] @ given[1]) <= (0.5 + NAMING_TOLERANCE) * (given**2).sum(axis=1).min()
    basis = given if is_short else shortest_basis(given)
    # X lies along the first reciprocal vector, or as near to it as the zone allows.
    first, second = sorted(basis, key=lambda b: -abs(b @ given[0]) / np.hypot(*b))
    first = first * np.sign(first @ given[0])
    lengths = np.hypot(*first), np.hypot(*second)
    cosine = first @ second / np.prod(lengths)
    equal_sides = abs(lengths[0] / lengths[1] - 1) < NAMING_TOLERANCE
    if abs(cosine) < NAMING_TOLERANCE:
        second = second * np.sign(second @ given[1] or 1)
        corners = {"X": first / 2, "M" if equal_sides else "S": (first + second) / 2}
        corners |= {} if equal_sides else {"Y": second / 2}
    else:
        # With an obtuse pair, the zone's edges bisect `first`, their sum and `second`, in turn.
        second = -np.sign(cosine) * second
        middle = first + second
        if equal_sides and abs(abs(cosine) - 0.5) < NAMING_TOLERANCE:
            corners = {"M": middle / 2, "K": _zone_corner(first, middle)}
        else:
            corners = {"X": first / 2, "H₁": _zone_corner(first, middle), "C": middle / 2}
            corners |= {"H₂": _zone_corner(middle, second), "Y": second / 2}
    return ["Γ", *corners, "Γ"], np.array([[0, 0], *corners.values(), [0, 0]])


def _zone_corner(*neighbours: np.ndarray) -> np.ndarray:
    """The point as far from Γ as from two neighbouring points of the reciprocal lattice."""
    return np.linalg.solve(neighbours, [b @ b / 2 for b in neighbours])
