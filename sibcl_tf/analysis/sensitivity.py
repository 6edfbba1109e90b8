"""Sobol indices, with bounds from the sampling error and the model's error."""

from typing import Any

import numpy as np
from scipy import stats

from sibcl_tf.analysis import protocol
from sibcl_tf.analysis.error_fields import ErrorFields
from sibcl_tf.problems.reliability import COVERAGE

ORDERS = ("first_order", "total_order")
SAMPLE_COUNT, REPLICATE_COUNT = 2048, 8  # independently scrambled Sobol sequences
FIELD_COUNT = 4  # for each replicate
MIN_RELATIVE_STD = 1e-12  # below which an output is constant


def compute_sensitivity(
    model: protocol.ParametricModel,
    distributions: protocol.Distributions = None,
    sample_count: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """See `Model.compute_sensitivity`."""
    space, rng = protocol.make_space(model, distributions), protocol.make_rng(seed)
    count = protocol.resolve_sample_count(model, sample_count, SAMPLE_COUNT)
    estimates, draws, variances, outside = [], [], [], []
    for _ in range(REPLICATE_COUNT):
        unit = stats.qmc.Sobol(2 * space.dimension, rng=rng).random(count)
        a, b = map(space.from_unit, np.hsplit(unit, 2))
        columns = np.arange(len(space.names))
        rows = np.concatenate([a, b, *(np.where(columns == i, b, a) for i in space.free_indices)])
        prediction = model.predict(rows)
        y = prediction.y[: 2 * count]
        is_masked = np.isnan(protocol.flatten_label(model.to_user_labels(y[:1])))
        is_defined = ~is_masked & (np.ptp(y, axis=0) > MIN_RELATIVE_STD * np.abs(y).max(axis=0))
        variances.append(y.var(axis=0) * is_defined)
        outside.append(prediction.outside[: 2 * count].mean())
        estimates.append(_compute_indices(prediction.y, count, is_defined))
        labels = ErrorFields(model, FIELD_COUNT, rng).iterate_labels(rows, prediction)
        draws += [_compute_indices(values, count, is_defined) for values in labels]
    variance, estimate = np.mean(variances, axis=0), np.mean(estimates, axis=0)
    # The bounds are symmetric, because the true function may be smoother than the prediction,
    # whereas a draw only adds variance to it.
    margin = np.quantile(np.abs(draws - estimate), COVERAGE, axis=0)
    result: dict[str, Any] = {}
    for suffix, sign in (("", 0), ("_lower", -1), ("_upper", 1)):
        indices = np.zeros((len(ORDERS), len(variance) + 1, len(space.names)))
        indices[..., space.free_indices] = np.clip(estimate + sign * margin, 0, 1)
        indices[:, np.append(variance, variance.sum()) == 0] = np.nan
        for order, values in zip(ORDERS, indices, strict=True):
            result |= {order + suffix: values[:-1], f"aggregate_{order}{suffix}": values[-1]}
    protocol.warn_if_outside(outside_fraction := float(np.mean(outside)), "the distribution")
    return result | {"variance": variance, "outside_fraction": outside_fraction}


def _compute_indices(labels: np.ndarray, count: int, is_defined: np.ndarray) -> np.ndarray:
    """Return (2, size + 1, d) from the labels at A, B and each AB. The last is the aggregate."""
    blocks = labels.reshape(-1, count, labels.shape[1]).transpose(0, 2, 1)
    variance = labels[: 2 * count].var(axis=0) * is_defined
    result = stats.sobol_indices(
        func={"f_A": blocks[0], "f_B": blocks[1], "f_AB": blocks[2:]}, n=count
    )
    indices = np.reshape([result.first_order, result.total_order], (2, len(variance), -1))
    aggregate = variance @ indices / (variance.sum() + 1e-300)
    return np.concatenate([indices, aggregate[:, None]], axis=1)
