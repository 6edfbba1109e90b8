"""Where to sample: Leja-ordered Chebyshev–Lobatto points over an lp-degree index set."""

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError

MAX_DIM = 100
MAX_DEGREE = 1_000
MAX_NODES = 1_000_000
MAX_COORDINATES = 20_000_000  # nodes × dim, which is the tighter limit above 20 dimensions


class Grid:
    """The nodes that determine a polynomial with the exponents ‖α‖_lp ≤ degree in a box.

    `bounds` is one (low, high) pair for all axes or a pair for each; the default is (−1, 1).
    """

    def __init__(
        self, dim: int, degree: int, lp: float = 2, bounds: ArrayLike | None = None
    ) -> None:
        for name, value, least, most in ("dim", dim, 1, MAX_DIM), ("degree", degree, 0, MAX_DEGREE):
            if not (isinstance(value, int | np.integer) and least <= value <= most):
                raise InputError(f"{name} must be an integer in [{least}, {most}], got {value!r}.")
        if not lp > 0:
            raise InputError(f"lp must be positive or infinite, got {lp!r}.")
        self.dim, self.degree, self.lp = dim, degree, lp
        self.centre, self.half_width = _box((-1, 1) if bounds is None else bounds, dim)
        self.exponents = _index_set(dim, degree, lp)
        self.axis_points = _leja_chebyshev_lobatto(degree)

    @property
    def nodes(self) -> np.ndarray:
        """Shape (n, dim). Coordinate i of the node for α is point α_i of the axis."""
        return self.centre + self.half_width * self.axis_points[self.exponents]


def finite_array(name: str, values: ArrayLike) -> np.ndarray:
    """`values` in float64, or an error that names the first entry that is not finite."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, got dtype {array.dtype}.")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} must be finite, got {array[tuple(index)]} at index {index}.")
    return array.astype(np.float64, copy=False)


def _box(bounds: ArrayLike, dim: int) -> tuple[np.ndarray, np.ndarray]:
    pairs = finite_array("bounds", bounds)
    if pairs.shape not in {(2,), (dim, 2)} or np.any(pairs[..., 0] >= pairs[..., 1]):
        raise InputError(f"bounds must be 1 or {dim} pairs with low < high, got {pairs.tolist()}.")
    low, high = np.broadcast_to(pairs, (dim, 2)).T
    return (high + low) / 2, (high - low) / 2


def _index_set(dim: int, degree: int, lp: float) -> np.ndarray:
    """All α with Σ (α_i / degree)^lp ≤ 1, in lexicographic order, counted before they are built."""
    limit = min(MAX_NODES, MAX_COORDINATES // dim)
    costs = np.zeros(degree + 1) if lp == np.inf else np.linspace(0, 1, degree + 1) ** lp
    exponents = np.zeros((1, 0), np.int16)
    budgets = np.array([1 + 1e-12])  # The slack keeps exponents that lie exactly on the sphere.
    for _ in range(dim):
        counts = np.searchsorted(costs, budgets, side="right")
        if counts.sum() > limit:
            raise InputError(
                f"dim={dim}, degree={degree}, lp={lp} needs more than the limit of {limit:,} "
                "nodes; lower the degree or lp."
            )
        last = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        exponents = np.column_stack([np.repeat(exponents, counts, axis=0), last.astype(np.int16)])
        budgets = np.repeat(budgets, counts) - costs[last]
    return exponents


def _leja_chebyshev_lobatto(degree: int) -> np.ndarray:
    """cos(kπ/degree), each next point maximising the product of its distances to those before."""
    points = np.sin(np.pi / 2 * np.arange(degree, -degree - 1, -2) / max(degree, 1))
    products = np.ones(degree + 1)
    order = []
    for _ in points:
        # Mirror images tie. Rounding must not pick between them, or saved values would belong to
        # other nodes on another machine.
        order.append(np.argmax(products >= products.max() * (1 - 1e-9)))
        products *= 2 * np.abs(points - points[order[-1]])
    return points[order]
