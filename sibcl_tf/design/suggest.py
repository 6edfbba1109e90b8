"""Chooses which candidates to simulate next."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg

from sibcl_tf.errors import InputError

NOISE_VARIANCE = 1e-2  # a label's noise variance, as a fraction of its prior variance
MAX_WORKING_SET_ELEMENTS = 2**21  # covariances between observations and candidates in memory
MIN_WORKING_SET_SIZE = 256


def select_by_variance(
    labelled: Sequence[np.ndarray],
    candidates: Sequence[np.ndarray],
    predictive_std: np.ndarray,
    count: int,
    accept: Callable[[int], bool],
) -> np.ndarray:
    """Greedily select `count` candidates by `predictive_std` times a GP's posterior deviation.

    `labelled` and `candidates` are blocks of features, (n, d) each, which have equal weight. Each
    selection lowers the variance near it. Candidates that `accept` rejects are skipped.
    """
    blocks = [np.vstack(pair, dtype=float) for pair in zip(labelled, candidates, strict=True)]
    points = np.hstack([b / np.sqrt(b.var(0).sum()) for b in blocks if b.var(0).sum()] or blocks)
    points -= points.mean(axis=0)  # an offset would cancel the digits of the distances
    label_count = len(labelled[0])
    posterior = _LazyPosterior(points[:label_count], points[label_count:], count)
    working_set_size = max(MIN_WORKING_SET_SIZE, MAX_WORKING_SET_ELEMENTS // (label_count + count))
    selected: list[int] = []
    untried = np.ones(len(predictive_std), bool)
    while len(selected) < count:
        if not untried.any():
            raise _make_count_error(count, len(selected))
        # An upper bound outside the working set, so a maximum inside it is the true maximum.
        scores = np.where(untried, predictive_std**2 * posterior.variance, -1)
        best = int(np.argmax(scores))
        if best not in posterior.working_set:
            posterior.set_working_set(np.argsort(-scores, kind="stable")[:working_set_size])
            continue
        untried[best] = False
        if accept(best):
            posterior.observe_candidate(best)
            selected.append(best)
    return np.array(selected)


class _LazyPosterior:
    """A Gaussian process's variance at `candidates`, updated only for those in `working_set`.

    An observation never raises a variance, so the stale ones are upper bounds.
    """

    def __init__(self, labelled: np.ndarray, candidates: np.ndarray, max_observation_count: int):
        self._observed, self._candidates = labelled, candidates
        self._cholesky = np.zeros((len(labelled) + max_observation_count,) * 2)
        covariance = _compute_kernel(labelled, labelled) + NOISE_VARIANCE * np.eye(len(labelled))
        self._cholesky[: len(labelled), : len(labelled)] = np.linalg.cholesky(covariance)
        self.variance = np.ones(len(candidates))
        self.working_set = np.zeros(0, int)

    def set_working_set(self, indices: np.ndarray) -> None:
        self.working_set, self._points = indices, self._candidates[indices]
        row_count = len(self._observed)
        self._factor = np.zeros((len(self._cholesky), len(indices)))  # L⁻¹ K(observed, points)
        self._factor[:row_count] = scipy.linalg.solve_triangular(
            self._cholesky[:row_count, :row_count],
            _compute_kernel(self._observed, self._points),
            lower=True,
        )
        self.variance[indices] = np.maximum(1 - (self._factor**2).sum(axis=0), 0)

    def observe_candidate(self, index: int) -> None:
        """Condition on candidate `index`, which must be in the working set."""
        row, point = len(self._observed), self._candidates[[index]]
        projection = self._factor[:row, np.argmax(self.working_set == index)]
        deviation = np.sqrt(self.variance[index] + NOISE_VARIANCE)
        covariance = _compute_kernel(point, self._points)[0] - projection @ self._factor[:row]
        self._cholesky[row, : row + 1] = np.append(projection, deviation)
        self._factor[row] = covariance / deviation
        self._observed = np.vstack([self._observed, point])
        reduced = self.variance[self.working_set] - self._factor[row] ** 2
        self.variance[self.working_set] = np.maximum(reduced, 0)


def _compute_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left_norms, right_norms = (np.einsum("ij,ij->i", points, points) for points in (left, right))
    return np.exp(left @ right.T - (left_norms[:, None] + right_norms) / 2)


def select_by_score(scores: np.ndarray, count: int, accept: Callable[[int], bool]) -> np.ndarray:
    selected = list(itertools.islice(filter(accept, np.argsort(-scores, kind="stable")), count))
    if len(selected) < count:
        raise _make_count_error(count, len(selected))
    return np.array(selected)


def _make_count_error(count: int, available: int) -> InputError:
    return InputError(
        f"--count={count} is more than the {available} candidates that are not copies of each "
        "other or of a labelled input."
    )
