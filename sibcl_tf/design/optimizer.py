"""Maximises a function of parameters: SciPy's SLSQP, restarted from the best rows of a sample.

Whole numbers and numeric levels are relaxed and then rounded, and their neighbours are tried.
"""

import functools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import minimize

from sibcl_tf.design.region import Region
from sibcl_tf.design.specification import compute_violations
from sibcl_tf.errors import InputError

# From rows, (n, p), to scores of order 1, (n,), and margins, (n, c), that must not be negative.
type Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_ITERATIONS = 40
DIFFERENCE_STEP = 1e-5  # as a fraction of a parameter's range
MIN_MARGIN = 1e-7  # that SLSQP aims for, since it approaches a constraint from outside
MAX_MAGNITUDE = 1e12  # replaces an infinite score
START_SEPARATION = 0.15  # of two starts in at least one parameter, as a fraction of its range
MAX_NEIGHBOUR_PASSES = 4
MIN_FEASIBLE_ROWS = 64  # if a sample has fewer, this many rows are projected on the constraints
MAX_FAILED_PROJECTIONS = 8


class Optimizer:
    """Keeps every row that it has evaluated within `region`.

    Attributes:
        rows: Those rows, (n, p), by ascending violation and then by descending score.
        scores, violations: Their values, (n,).
    """

    def __init__(self, region: Region, evaluate: Evaluate, tolerance: float):
        self._region, self._evaluate, self._tolerance = region, evaluate, tolerance
        self.rows = np.zeros((0, len(region.lower)))
        self.scores, self.violations = np.zeros(0), np.zeros(0)

    def add_rows(self, rows: np.ndarray) -> None:
        """Evaluate `rows`, which must be within the region."""
        if not len(rows):
            return
        scores, margins = self._evaluate(rows)
        scores = np.r_[self.scores, scores]
        violations = np.r_[self.violations, compute_violations(margins)]
        order = np.lexsort((-scores, violations))
        self.rows = np.vstack([self.rows, rows])[order]
        self.scores, self.violations = scores[order], violations[order]

    def maximize(self, start_count: int) -> None:
        """Optimise from the best distinct rows, and then from the neighbours of the best one."""
        distances = self._region.normalise_rows(self.rows)
        for start in self.rows[select_separated(distances, start_count, START_SEPARATION)]:
            self.add_rows(optimize_locally(self._region, self._evaluate, start, self._tolerance))
        for _ in range(MAX_NEIGHBOUR_PASSES):
            best = self.rows[0]
            if not (neighbours := list(self._iterate_neighbours(best))):
                break
            order = np.argsort(-self._evaluate(np.array(neighbours))[0])
            for index in order[: 2 * start_count]:
                arguments = self._region, self._evaluate, neighbours[index], self._tolerance
                self.add_rows(optimize_locally(*arguments, relax=False))
            if np.array_equal(*(row[_list_discrete(self._region)] for row in (best, self.rows[0]))):
                break

    def _iterate_neighbours(self, row: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `row` with one parameter at an adjacent value or in another category."""
        for index in _list_discrete(self._region):
            marginal, value = self._region.space.marginals[index], row[index]
            values = value + np.arange(-1, 2) if marginal.values is None else marginal.values
            if marginal.parameter.kind != "categorical":
                values = np.r_[values[values < value][-1:], values[values > value][:1]]
            for other in values:
                if other != value and marginal.support[0] <= other <= marginal.support[1]:
                    yield np.where(np.arange(len(row)) == index, other, row)


def optimize_locally(
    region: Region, evaluate: Evaluate, start: np.ndarray, tolerance: float, relax: bool = True
) -> np.ndarray:
    """Return the iterates from `start` that are within `region`, (n, p).

    With `relax`, the ordered discrete parameters are first optimised as continuous ones.
    """
    space, discrete = region.space, _list_discrete(region)
    continuous = [index for index in space.free_indices if index not in discrete]
    ordered = [index for index in discrete if space.parameters[index].kind != "categorical"]
    if relax and ordered:
        relaxed = _run_slsqp(region, evaluate, start, continuous + ordered, tolerance)
        start = region.round_rows(relaxed[-1:])[0]
    rows = _run_slsqp(region, evaluate, start, continuous, tolerance) if continuous else start[None]
    return rows[region.contains(rows)]


def sample_region(region: Region, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the distinct feasible rows of `count` Sobol points, in the order of the sequence."""
    sample = region.sample_bounds(count, rng)
    rows = sample[region.contains(sample)]
    for index, start in enumerate(
        sample[:MIN_FEASIBLE_ROWS] if len(rows) < MIN_FEASIBLE_ROWS else ()
    ):
        evaluate = functools.partial(_compute_proximity, region, start)
        rows = np.vstack([rows, optimize_locally(region, evaluate, start, 1e-9)[-1:]])
        if not len(rows) and index + 1 >= min(len(sample), MAX_FAILED_PROJECTIONS):
            raise InputError(
                "No parameters were found within `bounds` that meet `input_constraints`."
            )
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]


def perturb_rows(
    region: Region, centres: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `count` feasible rows at log-uniform distances from random `centres`."""
    scales = 10 ** rng.uniform(-3.5, -0.5, (count, 1)) * (region.upper - region.lower)
    rows = region.round_rows(rng.choice(centres, count) + scales * rng.normal(size=scales.shape))
    return rows[region.contains(rows)]


def select_separated(points: np.ndarray, count: int, separation: float) -> list[int]:
    """Select up to `count` of `points` in order, each over `separation` from the earlier ones."""
    remaining, selected = np.arange(len(points)), list[int]()
    while remaining.size and len(selected) < count:
        selected.append(remaining[0])
        distances = np.abs(points[remaining] - points[remaining[0]]).max(axis=1)
        remaining = remaining[distances > separation]
    return selected


def _compute_proximity(
    region: Region, target: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    offsets = region.normalise_rows(rows) - region.normalise_rows(target)
    return -(offsets**2).sum(axis=1), np.zeros((len(rows), 0))


def _list_discrete(region: Region) -> list[int]:
    return [i for i in region.space.free_indices if region.space.marginals[i].is_discrete]


def _run_slsqp(
    region: Region, evaluate: Evaluate, start: np.ndarray, free: list[int], tolerance: float
) -> np.ndarray:
    """Vary the parameters `free`, and return the rows that were visited, with the result last."""
    lower, upper, visited = region.lower[free], region.upper[free], []

    def make_rows(points: np.ndarray) -> np.ndarray:
        rows = np.tile(start, (len(points), 1))
        rows[:, free] = np.clip((1 - points) * lower + points * upper, lower, upper)
        return rows

    @functools.lru_cache(1)
    def linearize(key: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss followed by the margins, and their Jacobian, from one batch."""
        point = np.fmin(np.fmax(np.frombuffer(key), 0), 1)  # which also replaces NaN
        steps = np.where(point > 0.5, -DIFFERENCE_STEP, DIFFERENCE_STEP)
        rows = make_rows(np.vstack([point, point + np.diag(steps)]))
        visited.append(rows[0])
        scores, margins = evaluate(rows)
        values = np.column_stack([-scores, margins, region.compute_margins(rows)])
        values = np.fmin(np.fmax(values, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        jacobian = np.ascontiguousarray((values[1:] - values[0]).T / steps)
        return values[0] - MIN_MARGIN * jacobian.any(axis=1), jacobian

    def select_part(order: int, index: int | slice) -> Callable[[np.ndarray], np.ndarray]:
        return lambda point: linearize(point.tobytes())[order][index]

    margins = {"fun": select_part(0, slice(1, None)), "jac": select_part(1, slice(1, None))}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = minimize(
            select_part(0, 0),
            region.normalise_rows(start)[free],
            jac=select_part(1, 0),
            method="SLSQP",
            bounds=[(0, 1)] * len(free),
            constraints={"type": "ineq", **margins},
            options={"maxiter": MAX_ITERATIONS, "ftol": tolerance},
        )
    # A result within rounding error of a bound is put on it.
    return np.vstack([*visited, make_rows(np.nan_to_num(result.x).round(12)[None])])
