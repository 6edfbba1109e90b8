"""General error measures. Each gives one value a sample; the reported error is their mean."""

import numpy as np


def absolute_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    errors = predicted - true
    return np.abs(errors, out=errors).reshape(len(true), -1).mean(axis=1)


def squared_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    return ((predicted - true) ** 2).reshape(len(true), -1).mean(axis=1)


def relative_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """|error| / |label|, for labels that stay away from zero."""
    return absolute_error(predicted / true, np.ones_like(true))


def pooled_relative_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Its mean is Σ|error| / Σ|label| over the set, which allows zero and negative labels."""
    return absolute_error(predicted, true) / np.abs(true).mean(dtype=np.float64)


def affine_fit(
    source: np.ndarray, target: np.ndarray, axes: tuple[int, ...], least_correlation: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares gain and offset over `axes`, as if the correlation were at least as given."""
    means = [values.mean(axes, np.float64, keepdims=True) for values in (source, target)]
    source, target = source - means[0], target - means[1]
    variance, covariance, target_variance = (
        (a * b).mean(axes, keepdims=True)
        for a, b in ((source, source), (source, target), (target, target))
    )
    least = least_correlation * np.sqrt(variance * target_variance)
    covariance = np.copysign(np.maximum(np.abs(covariance), least), covariance)
    gain = np.divide(covariance, variance, out=np.ones_like(variance), where=variance > 0)
    return gain, means[1] - gain * means[0]
