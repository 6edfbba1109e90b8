"""Interpolates curves whose abscissas differ on a common one."""

from collections.abc import Sequence

import numpy as np


def is_abscissa(columns: Sequence[np.ndarray]) -> bool:
    """Return True if each sample's column is monotonic, and most cover a common range."""
    columns = [column.real.astype(float) for column in columns if np.isfinite(column).all()]
    if not columns or np.median([len(column) for column in columns]) < 3:
        return False
    steps = [np.diff(column) for column in columns]  # An adaptive solver may repeat a time.
    is_monotonic = all((step >= 0).all() or (step <= 0).all() for step in steps)
    lows, highs = np.array([(column.min(), column.max()) for column in columns]).T
    has_common_range = np.quantile(lows, 0.75) < np.quantile(highs, 0.25)
    return bool(is_monotonic and has_common_range and (np.concatenate(steps) != 0).mean() > 0.8)


def resample_curves(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the common points, and the values (samples, points, columns) by linear interpolation.

    Each curve is (rows, columns), with its abscissa first. The points are those of the curve of
    median length that all cover. One that covers under half of the median range becomes NaN.
    """
    curves = [curve[np.argsort(curve[:, 0].real, kind="stable")] for curve in curves]
    lows, highs = np.array([curve[[0, -1], 0].real for curve in curves], float).T
    low, high = np.nanmedian(lows), np.nanmedian(highs)
    is_valid = np.minimum(highs, high) - np.maximum(lows, low) >= (high - low) / 2
    valid = sorted((curves[index] for index in np.flatnonzero(is_valid)), key=len)
    points = np.unique(valid[len(valid) // 2][:, 0].real)
    points = points[(points >= lows[is_valid].max()) & (points <= highs[is_valid].min())]
    values = np.array([[np.interp(points, c[:, 0].real, column) for column in c.T] for c in curves])
    values[~is_valid] = np.nan
    return points, values.swapaxes(1, 2)
