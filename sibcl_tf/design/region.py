"""The feasible parameters: their bounds, their whole numbers and levels, and input constraints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.stats import qmc

from sibcl_tf.design.bounds import Box
from sibcl_tf.design.specification import compute_finite_std
from sibcl_tf.errors import InputError
from sibcl_tf.parameter_space import ParameterSpace

EQUALITY_TOLERANCE = 2e-7  # in standard deviations of a constraint's value within the bounds
PROBE_COUNT = 64  # rows that give those deviations


class Region:
    """Rows of parameters are arrays, (n, p), with codes for text levels.

    Attributes:
        space: The values that each parameter may take.
        lower, upper: The ends of each parameter's range, (p,).
        bounds: (lower, upper) before any rounding to whole numbers or levels.
        probe_rows: Fixed rows that are spread over the bounds.
    """

    def __init__(
        self, space: ParameterSpace, constraints: Sequence[Any], bounds: Box | None = None
    ):
        self.space, self._constraints = space, constraints
        self.lower, self.upper = np.transpose([marginal.support for marginal in space.marginals])
        self.bounds = bounds or (self.lower, self.upper)
        for name, low, high in zip(space.names, self.lower, self.upper, strict=True):
            if not np.isfinite(high - low):
                raise InputError(f"bounds[{name!r}] must be finite; got ({low:g}, {high:g}).")
        for constraint in constraints:
            if not isinstance(constraint, LinearConstraint | NonlinearConstraint):
                raise InputError(
                    "`input_constraints` must list scipy.optimize.LinearConstraint and "
                    f"NonlinearConstraint objects; got {constraint!r}."
                )
        self.probe_rows = sample_probe_rows(space)
        self._scales = [compute_finite_std(_evaluate(c, self.probe_rows)[0]) for c in constraints]

    def compute_margins(self, rows: np.ndarray) -> np.ndarray:
        """Return the scaled distance from each input constraint, (n, c); negative if violated."""
        margins = [np.zeros((len(rows), 0))]
        for constraint, scale in zip(self._constraints, self._scales, strict=True):
            values, low, high = _evaluate(constraint, rows)
            for sign, limit in ((1, low), (-1, high)):
                is_limited = np.isfinite(limit)
                margin = sign * (values - np.where(is_limited, limit, 0)) / scale
                margins.append((margin + EQUALITY_TOLERANCE * (low == high))[:, is_limited])
        return np.where(np.isnan(joined := np.hstack(margins)), -1, joined)

    def contains(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is feasible, (n,), up to float32 rounding of the bounds."""
        is_valid = np.isclose(self.round_rows(rows), rows, rtol=1e-6, atol=0).all(axis=1)
        return is_valid & (self.compute_margins(rows) >= 0).all(axis=1)

    def round_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest values that the parameters may take."""
        rows = np.clip(rows, self.lower, self.upper)
        for marginal, column in zip(self.space.marginals, rows.T, strict=True):
            if marginal.values is not None:
                column[:] = marginal.from_unit(marginal.to_unit(column))
            elif marginal.is_discrete:
                column[:] = column.round()
        return rows

    def sample_bounds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return a Sobol sequence within the bounds, without regard to the input constraints."""
        return self.space.from_unit(sample_sobol(count, self.space.dimension, rng))

    def normalise_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map each parameter's range linearly to [0, 1]."""
        return (rows - self.lower) / np.where(self.upper > self.lower, self.upper - self.lower, 1)


def sample_probe_rows(space: ParameterSpace) -> np.ndarray:
    """Return fixed random rows. RandomState's stream is the same in every NumPy release."""
    return space.from_unit(np.random.RandomState(0).random_sample((PROBE_COUNT, space.dimension)))


def sample_sobol(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Return the first `count` points of a scrambled Sobol sequence in the unit cube."""
    return qmc.Sobol(dimension, rng=rng).random_base2((int(count) - 1).bit_length())[:count]


def find_new_rows(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` differs in float32 from all `known` rows, (n,)."""
    # Adding 0 turns −0.0 into 0.0.
    keys = {row.tobytes() for row in known.astype("f4") + 0}
    return np.array([row.tobytes() not in keys for row in rows.astype("f4") + 0], bool)


def select_new_rows(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the `rows` that are not `known`, of which there must be one or more."""
    if not (is_new := find_new_rows(rows, known)).any():
        raise InputError(
            f"Every feasible input is among the {len(known)} that were simulated; widen `bounds` "
            "or lower `budget`. A column of whole numbers stays whole unless integer='none'."
        )
    return rows[is_new]


def _evaluate(constraint: Any, rows: np.ndarray) -> list[np.ndarray]:
    """Return a constraint's values, (n, m), and their lower and upper limits, (m,)."""
    try:
        with np.errstate(all="ignore"):
            if isinstance(constraint, LinearConstraint):
                values = np.asarray(rows @ constraint.A.T)
            else:
                values = np.array([np.ravel(constraint.fun(row)) for row in rows.copy()], float)
        ends = (np.asarray(end, float) for end in (constraint.lb, constraint.ub))
        return [values, *(np.broadcast_to(end, values.shape[1:]) for end in ends)]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"A {type(constraint).__name__} of `input_constraints` cannot be evaluated for an "
            f"array of {rows.shape[1]} parameters: {error}"
        ) from error
