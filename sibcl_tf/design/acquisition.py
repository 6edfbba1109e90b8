"""Acquisition functions: the value of simulating a row of parameters next.

The user's functions of a label are arbitrary, so expectations are quasi-Monte Carlo means.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_expit, log_ndtr, ndtri

from sibcl_tf.design.objective import Objective
from sibcl_tf.design.region import sample_sobol
from sibcl_tf.design.specification import Specification, find_pareto_front
from sibcl_tf.design.surrogate import Features, ScalarProcess, Surrogate
from sibcl_tf.schema import Parameter

DRAW_COUNT, DIRECTION_COUNT = 32, 24
SMOOTHING = 0.2  # of a threshold, in standard deviations of the draws
# The hypervolume's reference point is the worst feasible score, at a distance from the front that
# is within these multiples of the front's extent.
REFERENCE_DISTANCES = (0.3, 4)
SUCCESS_POWER = 4  # of the probability of success, since a failure never lowers the variance
CHUNK_ELEMENTS = 2**20  # of the draws in memory
MAX_OBSERVATIONS = 400


@dataclasses.dataclass(frozen=True)
class History:
    """The simulations of a campaign so far."""

    parameters: Sequence[Parameter]
    rows: np.ndarray  # (n, p), of the successes
    labels: np.ndarray  # (n, *label), real
    is_allowed: np.ndarray  # (n,): whether a row meets the bounds and the input constraints
    failed_rows: np.ndarray  # (m, p)


class Acquisition:
    """The surrogate of a `history`, and its estimate of where simulations succeed.

    `extent` has rows that span all those to be evaluated. If there are too many samples, those of
    the highest `priority` make up half of the ones that are used.
    """

    def __init__(
        self, history: History, extent: np.ndarray, priority: np.ndarray, rng: np.random.Generator
    ):
        first, rest = np.split(np.argsort(-priority, kind="stable"), [MAX_OBSERVATIONS // 2])
        used = rng.permutation(np.r_[first, rng.permutation(rest)][:MAX_OBSERVATIONS])
        rows, failed = history.rows[used], history.failed_rows[-MAX_OBSERVATIONS:]
        self._features = Features(history.parameters, np.vstack([extent, rows, failed]))
        self.surrogate = Surrogate(self._features, rows, history.labels[used])
        unit = sample_sobol(DRAW_COUNT, len(self.surrogate.processes) + 1, rng)
        self._normal, self._success = ndtri(unit.clip(1e-9, 1 - 1e-9)), None
        if len(failed):
            order = rng.permutation(len(rows) + len(failed))
            inputs = self._features.transform(np.vstack([rows, failed])[order])
            signs = np.where(order < len(rows), 1.0, -1.0)
            self._success = ScalarProcess(self._features.prior, inputs, signs, False)

    def _compute_log_success(self, rows: np.ndarray) -> np.ndarray | float:
        if self._success is None:
            return 0
        mean, upper = self._success.compute_quantiles(self._features.transform(rows), np.arange(2))
        return SUCCESS_POWER * log_ndtr(mean / (upper - mean + 1e-9))

    def _map_draws(
        self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, inflation: float = 1
    ) -> np.ndarray:
        """Apply `function`, from the draws for m rows, (draws·m, *label), to (m,), in chunks."""
        size = DRAW_COUNT * max(DIRECTION_COUNT, math.prod(self.surrogate.label_shape))
        chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * size // CHUNK_ELEMENTS))
        draws = (self.surrogate.sample_labels(chunk, inflation * self._normal) for chunk in chunks)
        return np.concatenate([*map(function, draws)])


class ExpectedImprovement(Acquisition):
    """The logarithm of the expected improvement by a feasible label.

    For several objectives it is that of the hypervolume, as a mean over random directions of the
    distance by which the front advances. Until a label is feasible, only feasibility counts.
    """

    def __init__(
        self,
        history: History,
        extent: np.ndarray,
        specification: Specification,
        rng: np.random.Generator,
    ):
        self._specification, scores = specification, specification.compute_scores(history.labels)
        is_feasible = specification.is_feasible(history.labels)
        is_feasible &= history.is_allowed
        ranks = scores.argsort(axis=0).argsort(axis=0).max(axis=1)
        super().__init__(history, extent, ranks + len(ranks) * is_feasible, rng)
        unit = sample_sobol(DIRECTION_COUNT if scores.shape[1] > 1 else 1, scores.shape[1], rng)
        directions = ndtri(0.5 + unit.clip(1e-3, 1 - 1e-3) / 2)
        self._directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        # The incumbents are the surrogate's values, since a noisy label overstates its score.
        self._incumbents, self._front = np.zeros((0, scores.shape[1])), np.zeros(0)
        if is_feasible.any():
            self._add_incumbents(self.surrogate.predict_median(history.rows[is_feasible]))

    def evaluate(self, rows: np.ndarray) -> np.ndarray:
        """Return the acquisition value of each row, (n,)."""
        return self._map_draws(self._evaluate_draws, rows) + self._compute_log_success(rows)

    def observe_row(self, row: np.ndarray) -> None:
        """Assume that `row` gives its predicted label, for selecting the rest of a batch."""
        label = self.surrogate.predict_median(row[None])
        self.surrogate.observe_median(row[None])
        if self._specification.is_feasible(label):
            self._add_incumbents(label)

    def _add_incumbents(self, labels: np.ndarray) -> None:
        scores = np.vstack([self._incumbents, self._specification.compute_scores(labels)])
        self._incumbents, front = scores, scores[find_pareto_front(scores)]
        if len(front):
            extent = np.ptp(front, axis=0)
            extent = np.where(extent > 0, extent, self._specification.score_scale)
            distances = front.min(axis=0) - scores[np.isfinite(scores).all(axis=1)].min(axis=0)
            distances = distances.clip(*np.outer(REFERENCE_DISTANCES, extent))
            self._reference, self._scale = front.min(axis=0) - distances, extent + distances
            self._front = self._scalarize(front).max(axis=0)

    def _scalarize(self, scores: np.ndarray) -> np.ndarray:
        """Return how far `scores`, (n, k), dominate along each direction, (n, directions)."""
        columns = ((scores - self._reference) / self._scale).T
        lengths = (c[:, None] / d for c, d in zip(columns, self._directions.T, strict=True))
        return functools.reduce(np.minimum, lengths)

    def _evaluate_draws(self, labels: np.ndarray) -> np.ndarray:
        count = len(labels) // DRAW_COUNT
        margins = self._specification.compute_margins(labels)
        margins = margins.reshape(DRAW_COUNT, count, margins.shape[1])
        logs = log_expit(margins / _compute_smoothing_width(margins)).sum(axis=2)
        if len(self._front):
            lengths = self._scalarize(self._specification.compute_scores(labels))
            gains = (lengths - self._front).clip(-1e3, 1e3).reshape(DRAW_COUNT, count, -1)
            width = _compute_smoothing_width(gains)
            ratio = gains / width
            softplus = np.log(np.logaddexp(0, np.maximum(ratio, -30))) + np.minimum(ratio + 30, 0)
            weights = self._front ** (len(self._reference) - 1)
            logs += _compute_log_mean(softplus + np.log(width * weights), axis=2)
        return _compute_log_mean(logs, axis=0)


class BoundaryUncertainty(Acquisition):
    """The probability that the surrogate misjudges whether a row is in `event`."""

    def __init__(
        self, history: History, extent: np.ndarray, event: Objective, rng: np.random.Generator
    ):
        self._event = event
        super().__init__(history, extent, np.arange(len(history.rows)), rng)

    def evaluate(self, rows: np.ndarray, inflation: float) -> np.ndarray:
        """Return p(1 − p) for each row, (n,), with the deviations multiplied by `inflation`."""

        def compute_variance(labels: np.ndarray) -> np.ndarray:
            return self._event(labels).reshape(DRAW_COUNT, -1).var(axis=0)

        variance = self._map_draws(compute_variance, rows, inflation)
        return variance * np.exp(self._compute_log_success(rows))


def _compute_smoothing_width(draws: np.ndarray) -> np.ndarray:
    return SMOOTHING * np.abs(draws - draws.mean(axis=0)).mean(axis=0) + 1e-12


def _compute_log_mean(logs: np.ndarray, axis: int) -> np.ndarray:
    """Return log(mean(exp(logs))), without the overhead of SciPy's `logsumexp` on small arrays."""
    peak = logs.max(axis, keepdims=True)
    return np.log(np.exp(logs - peak).mean(axis)) + peak.squeeze(axis)
