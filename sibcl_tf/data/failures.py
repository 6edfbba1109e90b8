"""Leaves out simulations that failed, and points at labels that look as if they had."""

from collections.abc import Iterator

import numpy as np

from sibcl_tf.data.array_names import SETS, base_of, set_of
from sibcl_tf.data.sample_axis import MIN_LABELS, Arrays
from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks, take_rows
from sibcl_tf.errors import InputError

MAX_FAILED_SHARE = 0.25
_MAX_SEPARATE_VALUES = 16  # A label with more is a curve or a field, whose values share a scale.
_MAX_NAMED = 25
# Distances from the other labels, in units of their range.
_OUTLIER_DISTANCE, _PENALTY_DISTANCE = 10, 30
# The relative spread of near-equal penalties, per unit of that distance and at most.
_SPREAD_PER_DISTANCE, _MAX_SPREAD = 1e-5, 0.1
# What programs write for "no result", with either sign. So is anything over 1e30.
_FILL_VALUES = (
    999, 999.25, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999,
    32767, 32768, 2**31, 1e20, 1e30,
)  # fmt: skip


def remove_failures(arrays: Arrays, ids: tuple[str, ...]) -> tuple[Arrays, Arrays, list[str]]:
    """Returns the arrays, the rows that are left of each set, and notes.

    The arrays are real with their samples first; `ids` may name the labelled samples.
    """
    arrays, rows, notes = dict(arrays), {}, []
    for suffix in SETS:
        members = [name for name in arrays if set_of(name) == suffix]
        if not members:
            continue
        count, names = len(arrays[members[0]]), () if suffix else ids
        failed = np.zeros(count, bool)
        for name in [name for name in members if base_of(name) in ("y", "y_cheap")]:
            own, cause = find_failed_labels(arrays[name])
            failed |= own
            if own.any():
                which = f"{name} holds {cause} in {_samples(np.flatnonzero(own), names)}"
                if failed.mean() > MAX_FAILED_SHARE:
                    raise InputError(
                        f"{which}; {failed.sum()} of {count} is over the {MAX_FAILED_SHARE:.0%} "
                        "that may be left out as failed simulations: remove them, or fill them in"
                    )
                notes.append(f"left out {own.sum()} of {count} simulations as failed: {which}")
        rows[suffix] = kept = np.flatnonzero(~failed)
        if failed.any():
            arrays |= {name: take_rows(arrays[name], kept) for name in members}
        if (name := "y" + suffix) in arrays and (outlier := _outlier(arrays[name])):
            indices, value = outlier
            notes.append(
                f"{name} holds {value:g}{' or similar' * (len(indices) > 1)} in "
                f"{_samples(kept[indices], names)}, far from all other labels; it was kept, so "
                "set it to NaN if that simulation failed"
            )
    return arrays, rows, notes


def _samples(rows: np.ndarray, ids: tuple[str, ...]) -> str:
    named = [f"{row} [{ids[row]}]" if ids else str(row) for row in rows[:_MAX_NAMED]]
    more = f" and {len(rows) - _MAX_NAMED} more" if len(rows) > _MAX_NAMED else ""
    return f"sample{'s' * (len(rows) > 1)} {', '.join(named)}{more} (counting from 0)"


def _extremes(labels: np.ndarray, without_fills: bool = False) -> np.ndarray:
    """The least and largest value of each sample, as (quantities, samples, 2)."""
    quantities = labels[0].size if labels[0].size <= _MAX_SEPARATE_VALUES else 1

    def of(piece: np.ndarray) -> np.ndarray:
        values = piece.reshape(len(piece), quantities, -1).astype(float)
        if not without_fills:
            return np.stack([values.min(2), values.max(2)], 2)
        values[_is_fill(values)] = np.nan
        return np.stack([np.fmin.reduce(values, 2), np.fmax.reduce(values, 2)], 2)

    return concatenate_chunks(map(of, iterate_chunks(labels))).swapaxes(0, 1)


def _is_fill(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The file may have held them in single precision.
        rounded = np.abs(values).astype(np.float32)
    return np.isin(rounded, np.array(_FILL_VALUES, np.float32)) | (
        (rounded > 1e30) & np.isfinite(values)
    )


def find_failed_labels(labels: np.ndarray) -> tuple[np.ndarray, str]:
    extremes = _extremes(labels)
    failed = np.isnan(extremes).any((0, 2))
    causes = ["NaN or a masked or fill value"] if failed.any() else []
    if _is_fill(extremes).any():
        for ends, others in zip(extremes, _extremes(labels, without_fills=True), strict=True):
            others = others[np.isfinite(others).all(1)]
            for value in np.unique(ends[_is_fill(ends)]) if len(others) else ():
                # A negative one among positive labels needs no distance to be out of place.
                if value < 0 <= others.min() or _is_far(value, others, 3, 0.5):
                    failed |= (ends == value).any(1)
                    causes.append(f"the fill value {value:g}")
    valid = np.flatnonzero(~failed & np.isfinite(extremes).all((0, 2)))
    for ends in extremes[:, valid]:
        for cluster in _find_penalties(ends):
            failed[valid[cluster]] = True
            causes.append(f"the penalty value {_get_peaks(ends)[cluster[0]]:g}")
    return failed, " or ".join(dict.fromkeys(causes))


def _get_peaks(ends: np.ndarray) -> np.ndarray:
    """Return each sample's value of largest magnitude, from its extremes (samples, 2)."""
    return np.where(-ends[:, 0] > ends[:, 1], ends[:, 0], ends[:, 1])


def _iterate_tails(ends: np.ndarray, min_distance: float) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the indices of each minority of large labels far from the rest, and its distance.

    Each minority is compared with the rest as a whole, so its members cannot mask each other.
    """
    peaks = _get_peaks(ends)
    order = np.argsort(np.abs(peaks), kind="stable")
    low, high = np.minimum.accumulate(ends[order, 0]), np.maximum.accumulate(ends[order, 1])
    gaps, ranges = np.diff(np.abs(peaks[order])), (high - low)[:-1]
    for count in np.flatnonzero(gaps > min_distance * ranges) + 1:
        others = ends[order[:count]]
        # Labels with a few discrete levels have no range to measure a distance by.
        is_bulk = 2 * count >= len(ends) and len(np.unique(others)) >= MIN_LABELS
        if is_bulk and _is_far(peaks[order[count]], others, min_distance, 1):
            yield np.sort(order[count:]), gaps[count - 1] / ranges[count - 1]


def _find_penalties(ends: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each cluster of near-equal large labels, such as 1e6 + objective."""
    peaks = _get_peaks(ends)
    for tail, distance in _iterate_tails(ends, _PENALTY_DISTANCE):
        tail = tail[np.argsort(peaks[tail])]
        ratios = peaks[tail[1:]] / peaks[tail[:-1]]
        clusters = np.split(tail, np.flatnonzero((ratios > 2) | (ratios < 0.5)) + 1)
        max_spread = min(_SPREAD_PER_DISTANCE * distance, _MAX_SPREAD)
        if any(np.ptp(peaks[one]) > max_spread * abs(peaks[one[0]]) for one in clusters):
            continue  # A second mode, or a heavy tail.
        is_rare = len(tail) <= MAX_FAILED_SHARE * len(ends)
        penalties = [
            cluster
            for cluster in clusters
            # A fraction may saturate at 1, however small it is elsewhere.
            if np.abs(peaks[cluster]).min() > 1
            and ((is_rare and len(cluster) > 1) or _is_sentinel(peaks[cluster]).all())
        ]
        if penalties:
            return penalties
    return []


def _is_sentinel(values: np.ndarray) -> np.ndarray:
    """Return True for fill values and for exact powers of ten from 1000."""
    exponents = np.log10(np.abs(values))
    is_power = (np.abs(exponents - exponents.round()) < 1e-7) & (exponents.round() >= 3)
    return is_power | _is_fill(values)


def _is_far(value: float, others: np.ndarray, ranges: float, log_ranges: float) -> bool:
    """Whether it is beyond the others by so many of their ranges, on both scales."""
    low, high = others.min(), others.max()
    if max(low - value, value - high) <= ranges * (high - low):
        return False
    sizes = np.abs(others).max(1)
    if abs(value) < sizes.max() or not sizes.any():
        return True
    # From the lower quartile, since a label that changes sign has some values near zero.
    logs = np.log(sizes[sizes > 0])
    return np.log(abs(value)) - logs.max() > log_ranges * (logs.max() - np.quantile(logs, 0.25))


def _outlier(labels: np.ndarray) -> tuple[np.ndarray, float] | None:
    extremes = _extremes(labels)
    if len(labels) < MIN_LABELS or not np.isfinite(extremes).all():
        return None
    for ends in extremes:
        for tail, _ in _iterate_tails(ends, _OUTLIER_DISTANCE):
            if len(tail) <= MAX_FAILED_SHARE * len(ends):
                return tail, _get_peaks(ends)[tail[0]]
        for row, end in ((ends[:, 0].argmin(), 0), (ends[:, 1].argmax(), 1)):
            others = np.delete(ends, row, axis=0)
            if np.ptp(others) and _is_far(ends[row, end], others, _OUTLIER_DISTANCE, 1):
                return np.array([row]), ends[row, end]
        if ends.min() > 0:  # A positive label can also be far too small, on the log scale alone.
            logs = np.sort(np.log10(ends[:, 1]))
            if logs[1] - logs[0] > max(6, logs[-1] - logs[1]):
                return ends[:, 1].argmin(keepdims=True), ends[:, 1].min()
    return None
