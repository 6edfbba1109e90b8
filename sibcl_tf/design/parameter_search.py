"""Searches a model's parameters for the best feasible designs, or for a Pareto front."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from sibcl_tf.design.optimizer import Optimizer, perturb_rows, sample_region, select_separated
from sibcl_tf.design.region import Region, find_new_rows
from sibcl_tf.design.specification import Specification, compute_violations, find_pareto_front
from sibcl_tf.errors import InputError

SAMPLE_COUNT, RETAINED_COUNT, START_COUNT = 2**15, 1024, 8
REFINEMENT_PASSES, REFINEMENT_COUNT = 3, 256  # random steps, for models that are not smooth
TOLERANCE = 1e-8  # in standard deviations of the labels' scores
SEPARATIONS = (0.05, 0.005, 0)  # between designs, as fractions of a range, tried in this order
CHUNK_ELEMENTS = 2**22  # of the predicted labels in memory


class ParameterSearch:
    """`predict` maps rows, (n, p), to labels. No design repeats one of the `labelled` rows."""

    def __init__(
        self,
        region: Region,
        specification: Specification,
        predict: Callable[[np.ndarray], np.ndarray],
        labelled: np.ndarray,
        seed: int,
    ):
        self._region, self._specification, self._predict = region, specification, predict
        self._labelled, self._rng = labelled, np.random.default_rng(seed)
        self._chunk_size = max(1, CHUNK_ELEMENTS // predict(region.probe_rows[:1]).size)

    def find_designs(self, count: int) -> np.ndarray:
        """Return 1 to `count` feasible rows: the best distinct ones, or a spread of the front."""
        region, labelled = self._region, self._labelled
        sample = sample_region(region, SAMPLE_COUNT, self._rng)
        sample = np.vstack([sample, region.round_rows(labelled[region.contains(labelled)])])
        scores, margins = self._evaluate(sample)
        found = []
        for index, column in enumerate(scores.T):
            best = np.lexsort((-column, compute_violations(margins)))[:RETAINED_COUNT]
            found.append(self._maximize(sample[best], np.eye(scores.shape[1])[index], START_COUNT))
        if scores.shape[1] > 1:
            front = sample[find_pareto_front(scores, (margins >= 0).all(axis=1))]
            return self._find_front(np.vstack([*found, front]), count)
        rows = self._select_feasible(found[0])[0]
        points = region.normalise_rows(rows)
        for separation in SEPARATIONS:
            if len(selected := select_separated(points, count, separation)) == count:
                break
        return rows[selected]

    def _find_front(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Improve `count` evenly spread non-dominated rows in all objectives at once."""
        rows, scores = self._select_feasible(rows)
        front, weights = find_pareto_front(scores), np.ones(scores.shape[1])
        found = [rows[front]]
        for index in front[_select_spread(scores[front], count)]:
            found.append(self._maximize(rows[[index]], weights, 1, scores[index])[:1])
        rows, scores = self._select_feasible(np.vstack(found[1:] + found[:1]))
        # The improved rows come first. Another row is selected only if one of them is dominated.
        front = np.sort(find_pareto_front(scores))
        return rows[
            front[_select_spread(scores[front], count, int(np.sum(front < len(found) - 1)))]
        ]

    def _maximize(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        start_count: int,
        floor: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return rows by descending weighted score. No score may be below that of `floor`."""

        def evaluate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores, margins = self._evaluate(rows)
            margins = margins if floor is None else np.hstack([margins, scores - floor + TOLERANCE])
            return scores[:, weights > 0] @ weights[weights > 0], margins

        optimizer = Optimizer(self._region, evaluate, TOLERANCE)
        optimizer.add_rows(rows)
        optimizer.maximize(start_count)
        for _ in range(REFINEMENT_PASSES):
            centres = optimizer.rows[:1]
            optimizer.add_rows(perturb_rows(self._region, centres, REFINEMENT_COUNT, self._rng))
        return optimizer.rows

    def _select_feasible(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the new `rows` that meet the output bounds, and their scores."""
        scores, margins = self._evaluate(rows)
        # The rounding of a prediction depends on its batch.
        is_feasible = (margins >= TOLERANCE).all(axis=1) & np.isfinite(scores).all(axis=1)
        if not is_feasible.any():
            closest = rows[[compute_violations(margins).argmin()]]
            raise self._specification.make_infeasibility_error(self._predict(closest))
        is_new = find_new_rows(rows, self._labelled)
        if not (mask := is_feasible & is_new).any():
            raise InputError("Every feasible design is a labelled input; widen `bounds`.")
        return rows[mask], scores[mask]

    def _evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled scores, (n, k), and the margins, (n, c)."""
        specification, scores, margins = self._specification, [], []
        for start in range(0, len(rows), self._chunk_size):
            labels = self._predict(rows[start : start + self._chunk_size])
            scores.append(specification.compute_scores(labels) / specification.score_scale)
            margins.append(specification.compute_margins(labels))
        return np.vstack(scores), np.vstack(margins)


def _select_spread(points: np.ndarray, count: int, preferred_count: int = 0) -> list[int]:
    """Select the best of each column, and then the points farthest from the selected ones."""
    points = points / np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1)
    selected = list(dict.fromkeys([*range(preferred_count), *points.argmax(axis=0)]))
    while len(selected) < min(count, len(points)):
        selected.append(cdist(points, points[selected]).min(axis=1).argmax())
    return selected[:count]
