"""Encodes categorical parameters as indicators, so that their levels have no order."""

import numpy as np
from keras import ops

from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor

LEVEL_TOLERANCE = 1e-6  # relative; a level may have been rounded to float32


def list_parameter_ids(layout: Layout) -> np.ndarray:
    """Return the parameter index of each column of `encode_parameters`."""
    counts = np.ones(layout.n_params, int)
    counts[list(layout.categorical)] = [len(levels) for levels in layout.category_levels]
    return np.repeat(np.arange(layout.n_params), counts)


def encode_parameters(layout: Layout, params: Tensor) -> Tensor:
    """Return `params` as float64, with a column of 0 and 1 for each level of a category."""
    params = ops.cast(params, "float64")
    if not layout.categorical:
        return params
    ids = list_parameter_ids(layout)
    is_indicator, levels = np.isin(ids, layout.categorical), np.zeros(len(ids))
    levels[is_indicator] = np.concatenate(layout.category_levels)
    columns = ops.take(params, ids, axis=1)
    is_level = ops.less_equal(ops.abs(columns - levels), LEVEL_TOLERANCE * np.abs(levels))
    return ops.where(is_indicator, ops.cast(is_level, "float64"), columns)
