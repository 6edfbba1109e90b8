"""The space-filling initial design of a campaign that has no first labels."""

import numpy as np

from sibcl_tf.data.sample_axis import MIN_LABELS
from sibcl_tf.design.optimizer import sample_region
from sibcl_tf.design.region import Region, select_new_rows
from sibcl_tf.design.tails import Tails
from sibcl_tf.parameter_space import ParameterSpace

INITIAL_SAMPLE_COUNT = 2**12  # Sobol points, of which the first feasible ones are simulated


def count_initial_rows(space: ParameterSpace) -> int:
    """Return the size of the initial design: enough for a linear fit, with each level twice."""
    marginals = (space.marginals[index] for index in space.free_indices)
    categories = [m.values for m in marginals if m.parameter.kind == "categorical"]
    level_counts = [len(values) for values in categories if values is not None]
    return max(MIN_LABELS, space.dimension + 2, 2 * max(level_counts, default=0))


def propose_initial_rows(
    domain: Region | Tails, known: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return the next `count` rows of one space-filling sequence that are not `known`."""
    rng = np.random.default_rng(seed)
    if isinstance(domain, Region):
        return select_new_rows(sample_region(domain, INITIAL_SAMPLE_COUNT, rng), known)[:count]
    return select_new_rows(domain.sample_rows(INITIAL_SAMPLE_COUNT, rng)[0], known)[:count]
