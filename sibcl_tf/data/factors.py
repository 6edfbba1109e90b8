"""Finds parameters that were sampled at a few repeated levels, as in a factorial sweep.

A held-out row has all its levels among the other rows, so only holding out whole levels measures
the error between them.
"""

import dataclasses
from collections.abc import Collection

import numpy as np

from sibcl_tf.data.samples import Samples

# Two values are one level if they agree to this fraction of both their size and the column's range.
LEVEL_TOLERANCE = 1e-4
MIN_SHARED_FRACTION = 1 / 3  # of the samples, whose level also occurs in another group
MIN_TRAINING_SIZE = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Factor:
    """Parameter columns that change together, such as a frequency or those of one geometry."""

    columns: tuple[int, ...]
    level_ids: np.ndarray  # (n,)
    levels: np.ndarray  # (level count, len(columns))
    held_out_mask: np.ndarray  # (n,): the samples whose level is validated
    is_discrete: bool  # a count or a flag, which has no values between its levels

    @classmethod
    def from_category(cls, params: np.ndarray, column: int) -> Factor:
        levels, level_ids = np.unique(params[:, column].astype(float), return_inverse=True)
        return cls((column,), level_ids, levels[:, None], np.zeros(len(params), bool), True)


def find_factors(samples: Samples, categorical: Collection[int] = ()) -> list[Factor]:
    """Return the factors of `samples.params` whose levels are shared across `samples.groups`."""
    params = samples.params.astype(float)
    level_ids = {
        column: _assign_levels(values) for column, values in enumerate(params.T) if np.ptp(values)
    }
    is_two_level_design = not samples.x.size and all(ids.max() == 1 for ids in level_ids.values())
    factors: dict[tuple[int, ...], Factor] = {}
    for column, ids in level_ids.items():
        if column in categorical or not _is_shared(ids, samples.groups):
            continue
        first_rows = np.unique(ids, return_index=True)[1]
        columns = tuple(
            index
            for index, other in level_ids.items()
            if (other[first_rows][ids] == other).all() and index not in categorical
        )
        levels, values = params[np.ix_(first_rows, columns)], params[first_rows, column]
        # Consecutive whole numbers are counts, and two values are a choice between alternatives,
        # unless the other inputs were run at each of them.
        others = [other for index, other in level_ids.items() if index not in columns]
        others.append(samples.groups * bool(samples.x.size))
        is_crossed = np.unique(others, axis=1).shape[1] * len(levels) <= 1.5 * len(samples)
        is_count = (values % 1 == 0).all() and np.diff(values).min() == 1
        is_choice = len(levels) == 2 and not is_two_level_design
        is_discrete = bool((is_count or is_choice) and not is_crossed)
        mask = _select_held_out_levels(levels, ids, samples.y)[ids]
        if mask.any() and not (is_discrete and columns in factors):
            factors[columns] = Factor(columns, ids, levels, mask, is_discrete)
    return list(factors.values())


def _assign_levels(values: np.ndarray) -> np.ndarray:
    distinct, inverse = np.unique(values, return_inverse=True)
    tolerance = LEVEL_TOLERANCE * np.minimum(np.abs(distinct[1:]), np.ptp(distinct) / len(distinct))
    return np.r_[0, np.cumsum(np.diff(distinct) > tolerance)][inverse]


def _is_shared(level_ids: np.ndarray, groups: np.ndarray) -> bool:
    group_counts = np.bincount(np.unique([level_ids, groups], axis=1)[0])
    return bool((group_counts[level_ids] > 1).mean() >= MIN_SHARED_FRACTION)


def _select_held_out_levels(levels: np.ndarray, level_ids: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Select the inner levels if there are any, since an outer one measures extrapolation."""
    is_outer = ((levels == levels.min(axis=0)) | (levels == levels.max(axis=0))).all(axis=1)
    sizes = np.bincount(level_ids)
    is_eligible = len(level_ids) - sizes >= MIN_TRAINING_SIZE
    # The base point of a one-at-a-time design may be an outer level of every parameter.
    is_inner = ~is_outer | (sizes > len(level_ids) / 2)
    for selected in (is_eligible & (is_inner | is_outer.all()), is_eligible):
        if y[selected[level_ids]].any():  # labels that are all zero have no relative error
            return selected
    return np.zeros(len(levels), bool)
