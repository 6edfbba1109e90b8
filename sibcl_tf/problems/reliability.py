"""What intervals promise, and measures of how well they keep it."""

import numpy as np

COVERAGE = 0.9
MIN_GROUPS = 9  # a new residual exceeds the largest of n with probability 1/(n + 1)
QUARTERS = 4
type Prediction = dict[str, np.ndarray]


def covered(prediction: Prediction, true: np.ndarray) -> np.ndarray:
    """(samples, values)."""
    return ((prediction["lower"] <= true) & (true <= prediction["upper"])).reshape(len(true), -1)


def widths(prediction: Prediction) -> np.ndarray:
    """Each sample's mean."""
    return (prediction["upper"] - prediction["lower"]).reshape(len(prediction["y"]), -1).mean(1)


def coverage_by_quarter(hits: np.ndarray, key: np.ndarray) -> list[float]:
    """With the samples ranked by `key`."""
    parts = np.array_split(hits[np.argsort(key, kind="stable")], min(QUARTERS, len(hits)))
    return [float(part.mean()) for part in parts]


def interval_score(lower: np.ndarray, upper: np.ndarray, true: np.ndarray) -> float:
    """Winkler's: the width, plus a penalty for misses. The true quantiles minimise it."""
    miss = np.maximum(lower - true, 0) + np.maximum(true - upper, 0)
    return float((upper - lower + 2 / (1 - COVERAGE) * miss).mean())
