"""What a design requires of its label: high scores, and outputs within their bounds."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.design.objective import (
    Objective,
    compute_score_matrix,
    compute_scores,
    make_output_selector,
)
from sibcl_tf.errors import InputError
from sibcl_tf.schema import Schema

VIOLATION_PENALTY = 20  # standard deviations of the score, for each one of a margin below 0


class Specification:
    """Scores labels in the model's form, in which a complex number is two reals.

    Args:
        schema: Gives the outputs' names and shape.
        objective: The user's objective.
        output_bounds: (low, high) by output name. Each value of that output must be within them.
        labels: Known labels, (n, *label), which give the scale of the scores and the margins.
    """

    def __init__(
        self, schema: Schema, objective: Objective, output_bounds: Any, labels: np.ndarray
    ):
        self._objective, self._labels, label_type = objective, labels, schema.layout.y
        self._restore_labels = functools.partial(restore_complex_labels, schema.input_format)
        names = label_type.channel_names(schema.output_names)
        self.output_bounds = parse_output_bounds(output_bounds)
        self._limits = [
            (make_output_selector(label_type, names, name), sign, limit)
            for name, pair in self.output_bounds.items()
            for sign, limit in zip((1, -1), pair, strict=True)
            if np.isfinite(limit)
        ]
        self._margin_scale = compute_finite_std(self._compute_raw_margins(labels))

    @functools.cached_property
    def score_scale(self) -> np.ndarray:
        """The standard deviation of each objective over the known labels, (k,)."""
        return compute_finite_std(self.compute_scores(self._labels))

    def compute_scores(self, labels: np.ndarray) -> np.ndarray:
        """Return the scores, (n, k)."""
        return compute_score_matrix(self._objective, self._restore_labels(labels))

    def compute_margins(self, labels: np.ndarray) -> np.ndarray:
        """Return the scaled distance from each bound, (n, c), which is negative beyond it."""
        return self._compute_raw_margins(labels) / self._margin_scale

    def is_feasible(self, labels: np.ndarray) -> np.ndarray:
        """Return whether each label is within all bounds, (n,)."""
        return (self.compute_margins(labels) >= 0).all(axis=1)

    def compute_penalized_scores(self, labels: np.ndarray) -> np.ndarray:
        """Return a single objective, (n,), less a penalty for each bound that is violated."""
        scores = compute_scores(self._objective, self._restore_labels(labels))
        violations = compute_violations(self.compute_margins(labels))
        return scores - VIOLATION_PENALTY * self.score_scale[0] * violations

    def make_infeasibility_error(self, labels: np.ndarray) -> InputError:
        """Describe the bound that is violated most by the most nearly feasible of `labels`."""
        margins = self.compute_margins(labels)
        row = compute_violations(margins).argmin()
        if (margins[row] >= 0).all():
            return InputError("The objective is not finite for any design.")
        select_output, sign, limit = self._limits[margins[row].argmin()]
        value = sign * (sign * select_output(labels[[row]])).min()
        return InputError(
            f"No design is predicted to meet output_bounds={self.output_bounds}; the closest one "
            f"has {value:.6g} where the limit is {limit:g}."
        )

    def _compute_raw_margins(self, labels: np.ndarray) -> np.ndarray:
        margins = [
            (sign * (select(labels) - limit)).min(axis=1) for select, sign, limit in self._limits
        ]
        return np.reshape(margins, (len(margins), len(labels))).T


def parse_output_bounds(output_bounds: Any) -> dict[str, tuple[float, float]]:
    """Return (low, high) by name, with an infinite value in place of None."""
    if not isinstance(output_bounds, Mapping | None):
        raise InputError(f"`output_bounds` must map names to (low, high); got {output_bounds!r}.")
    parsed = {}
    for name, pair in (output_bounds or {}).items():
        with contextlib.suppress(TypeError, ValueError):
            ends = zip(pair, (-np.inf, np.inf), strict=True)
            low, high = (default if end is None else float(end) for end, default in ends)
            if low < high:
                parsed[f"y[{name}]" if isinstance(name, int) else str(name)] = low, high
                continue
        raise InputError(
            f"output_bounds[{name!r}] must be (low, high) with low < high, and None for an open "
            f"end; got {pair!r}."
        )
    return parsed


def compute_violations(margins: np.ndarray) -> np.ndarray:
    """Sum the negative parts of `margins` over the last axis."""
    return np.maximum(-margins, 0).sum(axis=-1)


def compute_finite_std(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each column's finite values, or 1 if they do not vary."""
    columns = (column[np.isfinite(column)] for column in values.T)
    return np.array([(column.std() if column.size else 0) or 1.0 for column in columns])


def find_pareto_front(scores: np.ndarray, is_feasible: np.ndarray | bool = True) -> np.ndarray:
    """Return the indices of the feasible, non-dominated `scores`, (n, k), by descending first."""
    remaining = np.flatnonzero(is_feasible & np.isfinite(scores).all(axis=1))
    remaining, front = remaining[np.lexsort(-scores[remaining].T[::-1])], []
    while remaining.size:
        front.append(remaining[0])
        remaining = remaining[(scores[remaining] > scores[remaining[0]]).any(axis=1)]
    return np.array(front, int)
