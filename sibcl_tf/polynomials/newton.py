"""The Newton form Q(x) = Σ_α c_α Π_i N_{α_i}(t_i), with t the point mapped to [−1, 1]^dim.

N_k(t) = Π_{j<k} 2(t − p_j) over the axis points p. Without the factor 2 it would shrink as 2^−k.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError
from sibcl_tf.polynomials.grid import Grid, finite_array

# Points are evaluated in blocks whose work arrays hold about this many numbers, to stay in cache.
BLOCK_ENTRIES = 2**16
MIN_BLOCK = 16
ERROR_PROBES = 1_000


class Interpolant:
    """A polynomial on `grid`, with coefficients of shape (nodes, *value_shape)."""

    def __init__(self, grid: Grid, coefficients: np.ndarray) -> None:
        self.grid, self.coefficients = grid, coefficients
        # A line is a run of exponents that differ only on the last axis. Summing the lines leaves
        # an index set with one axis fewer, which has lines of its own.
        last = grid.exponents[:, -1]
        line = np.cumsum(last == 0) - 1
        columns = coefficients.reshape(len(last), -1)
        self._lines = np.zeros((grid.degree + 1, columns.shape[1], line[-1] + 1))
        self._lines[last, :, line] = columns
        self._middle_axes = []
        remaining = grid.exponents[last == 0]
        for axis in reversed(range(1, grid.dim - 1)):
            starts = np.flatnonzero(remaining[:, axis] == 0)
            self._middle_axes.append((axis, remaining[:, axis].astype(np.intp), starts))
            remaining = remaining[starts]

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """The values at points of shape (..., dim), in shape (..., *value_shape)."""
        return self.derivative(points, [0] * self.grid.dim)

    def derivative(self, points: ArrayLike, orders: Sequence[int]) -> np.ndarray:
        """The partial derivative of order `orders[i]` along each axis i."""
        grid, order_array = self.grid, np.asarray(orders)
        points = finite_array("points", points)
        if points.shape[-1:] != (grid.dim,):
            raise InputError(f"points must have shape (..., {grid.dim}), got {points.shape}.")
        if order_array.shape != (grid.dim,) or order_array.dtype.kind != "i" or min(orders) < 0:
            raise InputError(f"orders must be {grid.dim} integers of 0 or more, got {orders}.")
        flat = points.reshape(-1, grid.dim)
        values = np.zeros((len(flat), self._lines.shape[1]))
        if max(orders) <= grid.degree:
            block = max(BLOCK_ENTRIES // (grid.degree + 1), MIN_BLOCK)
            for start in range(0, len(flat), block):
                unit = (flat[start : start + block] - grid.centre) / grid.half_width
                bases = [
                    _newton_basis(grid.axis_points, unit[:, axis], order)
                    for axis, order in enumerate(orders)
                ]
                values[start : start + block] = self._contract(bases)
            values /= np.prod(grid.half_width**order_array)
        return values.reshape(points.shape[:-1] + self.coefficients.shape[1:])

    def gradient(self, points: ArrayLike) -> np.ndarray:
        """The first derivatives, in shape (..., *value_shape, dim)."""
        unit_orders = np.eye(self.grid.dim, dtype=np.int64).tolist()
        return np.stack([self.derivative(points, orders) for orders in unit_orders], axis=-1)

    def integral(self) -> np.ndarray:
        """The integral over the box, by a Gauss–Legendre rule that is exact at this degree."""
        points, weights = np.polynomial.legendre.leggauss(self.grid.degree // 2 + 1)
        moments = weights @ _newton_basis(self.grid.axis_points, points, order=0)
        total = self._contract([moments[None] * half for half in self.grid.half_width])
        return total.reshape(self.coefficients.shape[1:])[()]

    def error_estimate(self) -> float:
        """A guide to max |f − Q|, not a bound, from the decay of the terms of highest degree."""
        grid = self.grid
        # Degrees go in pairs, as every other one can vanish for an even or an odd function.
        pair = (grid.degree - np.linalg.norm(grid.exponents, grid.lp, axis=1) + 1e-9) // 2
        # The cosine crowds the probes towards the faces, where errors peak.
        unit = np.cos(np.random.default_rng(0).uniform(0, np.pi, (ERROR_PROBES, grid.dim)))
        probes = grid.centre + grid.half_width * unit
        top, below = (
            np.abs(Interpolant(grid, (self.coefficients.T * terms).T)(probes)).max()
            for terms in (pair <= 0, pair == 1)
        )
        # `top` is about the error two degrees down. Credit the decay of only one, for caution.
        return float(top * np.sqrt(top / below) if top < below else top)

    def _contract(self, bases: Sequence[np.ndarray]) -> np.ndarray:
        """Σ_α c_α Π_i bases[i][:, α_i], one axis at a time; the last axis has most of the work."""
        values = np.empty((len(bases[0]), self._lines.shape[1]))
        block = max(BLOCK_ENTRIES // self._lines[0].size, MIN_BLOCK)
        for start in range(0, len(values), block):
            rows = slice(start, start + block)
            sums = np.tensordot(bases[-1][rows], self._lines, axes=1)
            for axis, exponents, starts in self._middle_axes:
                sums *= bases[axis][rows].take(exponents, axis=1)[:, None]
                sums = np.add.reduceat(sums, starts, axis=-1)
            if len(bases) > 1:
                # One full line is left, so the first axis needs no gather.
                sums = np.einsum("pvk,pk->pv", sums, bases[0][rows])[..., None]
            values[rows] = sums[..., 0]
        return values


def interpolate(
    f: Callable[[np.ndarray], ArrayLike],
    dim: int,
    degree: int,
    lp: float = 2,
    bounds: ArrayLike | None = None,
) -> Interpolant:
    """Interpolates `f`, which is called once, on points (n, dim), and returns (n,) or (n, ...)."""
    grid = Grid(dim, degree, lp, bounds)
    return fit(grid, f(grid.nodes))


def fit(grid: Grid, values: ArrayLike) -> Interpolant:
    """The polynomial that takes `values` at `grid.nodes`, by divided differences on each axis."""
    values = finite_array("The values of f", values)
    count, points = len(grid.exponents), grid.axis_points
    if values.shape[:1] != (count,) or values.size == 0:
        raise InputError(f"f must give a value at each of {count} nodes, got shape {values.shape}.")
    table = values.reshape(count, -1).copy()
    order = np.arange(count)
    for axis in reversed(range(grid.dim)):
        # In `order`, each line along this axis is a run of rows with the exponents 0, 1, 2, …
        exponents = grid.exponents[order, axis]
        by_exponent = np.argsort(exponents, kind="stable")
        exponents = exponents[by_exponent]
        line_starts = by_exponent - exponents
        moved_to = np.empty_like(by_exponent)
        moved_to[by_exponent] = np.arange(count)
        # The stable sort makes this axis the slowest and the one before it the fastest, so a full
        # round restores the order. It also puts the rows that a level updates in one slice.
        table, order = table[by_exponent], order[by_exponent]
        doubled = 2 * points[exponents, None]
        for level, first in enumerate(np.searchsorted(exponents, np.arange(1, grid.degree + 1))):
            # [p_0 … p_l, p_k]f = ([p_0 … p_{l−1}, p_k]f − [p_0 … p_l]f) / (p_k − p_l), for k > l
            table[first:] -= table.take(moved_to[line_starts[first:] + level], axis=0)
            table[first:] /= doubled[first:] - 2 * points[level]
    return Interpolant(grid, table.reshape(values.shape))


def _newton_basis(axis_points: np.ndarray, t: np.ndarray, order: int) -> np.ndarray:
    """The derivative of that order of each N_k at each t, in shape (len(t), degree + 1)."""
    basis = np.empty((len(axis_points), len(t)))
    basis[0] = 1
    np.subtract(2 * t, 2 * axis_points[:-1, None], out=basis[1:])
    for k in range(len(axis_points) - 1):
        basis[k + 1] *= basis[k]  # Several times faster than cumprod, which is not vectorised.
    for m in range(1, order + 1):
        lower, basis = basis, np.zeros_like(basis)
        for k in range(m - 1, len(axis_points) - 1):
            # Leibniz's rule on N_{k+1} = 2(t − p_k) N_k
            basis[k + 1] = 2 * (t - axis_points[k]) * basis[k] + 2 * m * lower[k]
    return basis.T
