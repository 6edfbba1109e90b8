"""The outputs of a label, which in a user's data may each have their own unit."""

import math
from collections.abc import Sequence

import numpy as np

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.problem import Metric, Problem

MAX_OUTPUT_COUNT = 1024  # a label with more values along one axis is reported as one output
MAX_QUANTITY_COUNT = 32  # beside a longer axis, as in a label of (time, quantity)
MAX_SEPARATE_OUTPUTS = 256  # a label with more values is a field
MIN_CURVE_LENGTH, MIN_CURVE_CORRELATION = 16, 0.75  # the second between neighbouring values
ERROR_FLOOR = 1e-12  # of an output's standard deviation; smaller errors are rounding


def find_curve_axis(y: np.ndarray) -> int | None:
    """Return the label's longest axis if neighbouring values along it change together."""
    if max(y.shape[1:], default=0) < MIN_CURVE_LENGTH:
        return None
    axis, deviations = int(np.argmax(y.shape[1:])), y - y.mean(axis=0, dtype=float)
    first, second = (np.delete(deviations, end, axis + 1) for end in (-1, 0))
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    correlations = (first * second).sum(axis=0)[norms > 0] / norms[norms > 0]
    if not ((first - second) ** 2).sum() < 2 * (1 - MIN_CURVE_CORRELATION) * norms.sum():
        return None
    # A few dominant outputs make no curve, but a peak between flat or noisy tails does.
    is_spread = norms.sum() > MIN_CURVE_LENGTH / 2 * norms.max()
    return axis if is_spread or np.median(correlations) > MIN_CURVE_CORRELATION else None


def has_separate_outputs(y: np.ndarray) -> bool:
    """Return True unless the label is a long curve or a field, whose values share a unit."""
    size = y[0].size
    return size <= MAX_QUANTITY_COUNT or (
        size <= MAX_SEPARATE_OUTPUTS and find_curve_axis(y) is None
    )


def compute_output_scale(problem: Problem, y: np.ndarray) -> np.ndarray:
    """Return each channel's unit, in the label's `statistics_shape`, from the labels `y`.

    The channels of a built-in task share one unit. A constant channel has the scale infinity.
    """
    label = problem.layout.y
    if problem.simulator:
        return np.ones(label.statistics_shape)
    deviation = label.statistics(y)[1]
    return np.where(deviation > 0, deviation, np.inf)


def make_selection_metric(problem: Problem, y: np.ndarray) -> Metric:
    """Return the error by which learners are compared, which no output's unit changes.

    Its mean over the samples is the geometric mean of the channels' standardised errors.
    """
    if problem.simulator:
        return problem.metric
    label, scale = problem.layout.y, compute_output_scale(problem, y).ravel()
    varies = np.isfinite(scale)

    def compute_errors(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        errors = np.abs(predicted - true).mean(label.statistics_axes[1:]).reshape(len(true), -1)
        errors = errors[:, varies] / scale[varies] + ERROR_FLOOR
        means = errors.mean(axis=0)
        return (errors / means).mean(axis=1) * np.exp(np.log(means).mean())

    return compute_errors


def score_outputs(
    problem: Problem, names: Sequence[str], predicted: np.ndarray, true: np.ndarray
) -> dict[str, dict[str, float | None]]:
    """Return `output_errors` (Σ|error| / Σ|label|) and `output_r2`, each by the output's name.

    A score is None where it is undefined. `names` may be empty, and a task's outputs are then
    not listed, since it has its own metrics.
    """
    if problem.simulator and not names:
        return {"output_errors": {}, "output_r2": {}}
    label = problem.layout.y
    names, output_ids = _index_outputs(label, names)

    def sum_by_output(values: np.ndarray) -> np.ndarray:
        return np.bincount(output_ids, values.sum(label.statistics_axes).ravel())

    def divide_by_name(a: np.ndarray, b: np.ndarray) -> dict[str, float | None]:
        return {name: float(a[i] / b[i]) if b[i] else None for i, name in enumerate(names)}

    true = true.astype(np.float64)
    residuals = predicted - true
    variation = sum_by_output((true - true.mean(axis=0)) ** 2 * (np.ptp(true, axis=0) > 0))
    return {
        "output_errors": divide_by_name(*(sum_by_output(np.abs(v)) for v in (residuals, true))),
        "output_r2": divide_by_name(variation - sum_by_output(residuals**2), variation),
    }


def _index_outputs(label: ArrayType, names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the outputs' names, and the output index of each channel."""
    channels = np.arange(label.channels)
    if names:  # a complex output has one name and two channels
        return list(names), channels // (label.channels // len(names))
    lengths = label.statistics_shape[1:]
    axes = [axis for axis, length in enumerate(lengths) if length > 1]
    if not axes:
        return ["y"], channels
    axis = min(reversed(axes), key=lambda index: lengths[index])
    if lengths[axis] > (MAX_OUTPUT_COUNT if len(axes) == 1 else MAX_QUANTITY_COUNT):
        return ["y"], 0 * channels
    pattern = ", ".join("{}" if index == axis else ":" for index in axes)
    output_ids = channels // math.prod(lengths[axis + 1 :]) % lengths[axis]
    return [f"y[{pattern.format(index)}]" for index in range(lengths[axis])], output_ids
