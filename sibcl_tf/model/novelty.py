"""Detects inputs that differ from the labelled ones. Surrogate inputs are not references."""

import numpy as np
from keras import ops
from scipy.spatial.distance import cdist

from sibcl_tf.model.part import Float64Layer
from sibcl_tf.model.transforms import Standardiser
from sibcl_tf.model.tuning import NoveltyConfig
from sibcl_tf.symmetry.symmetry import Tensor

NEIGHBOUR_COUNT, MAX_REFERENCES = 3, 1000


class NoveltyDetector(Float64Layer, stored_name="Novelty"):
    """Tests `size` descriptors by their distance from `count` references, and by their ranges."""

    def __init__(self, size: int, count: int):
        super().__init__()
        self.size, self.count = size, min(count, MAX_REFERENCES)
        self.units, self.whitening = Standardiser((size,)), self.fitted((size, size))
        self.references, self.limits = self.fitted((self.count, size)), self.fitted((2, size))
        self.distance_threshold = self.fitted(())

    def compute_distance(self, descriptors: Tensor) -> Tensor:
        """Return the log rms distance to the nearest references, (n,), in whitened descriptors."""
        points = ops.matmul(self.units.call(descriptors), self.whitening)
        references = self.references.value
        norms = ops.sum(references**2, axis=1)
        similarity = 2 * ops.matmul(points, ops.transpose(references)) - norms
        nearest = ops.mean(ops.top_k(similarity, min(NEIGHBOUR_COUNT, self.count))[0], axis=1)
        return _log_sqrt(ops.sum(points**2, axis=1) - nearest, ops)

    def compute_novelty_score(self, descriptors: Tensor, distance: Tensor) -> Tensor:
        """Return a score, (n,), that is positive for inputs that are `outside`."""
        low, high = self.limits[0], self.limits[1]
        excess = ops.maximum(descriptors - high, low - descriptors) / (high - low)
        return ops.maximum(distance - self.distance_threshold, ops.max(excess, axis=1))

    def fit(
        self,
        descriptors: np.ndarray,
        descriptor_error: np.ndarray,
        groups: np.ndarray,
        folds: np.ndarray,
        config: NoveltyConfig,
    ) -> np.ndarray:
        """Fit the detector, and return each sample's log distance from the other groups, (n,).

        `descriptor_error`, (size,), is the largest change of each of the `descriptors`, (n, size),
        that a prediction error causes. The limits allow at least that change.
        """
        std, error = descriptors.std(axis=0), descriptor_error
        min_std = np.maximum(np.where(error > std, error, 0), config.min_descriptor_std)
        self.units.centre.assign(descriptors.mean(axis=0))
        self.units.scale.assign(np.hypot(std, min_std))
        scaled, distances = np.asarray(self.units.call(descriptors)), np.empty(len(descriptors))
        indices = np.linspace(0, len(descriptors) - 1, self.count, dtype=int)
        for fold in np.unique(folds):
            mask = folds == fold
            points = scaled @ self._fit_whitening(scaled[~mask], min_std, config.ridge)
            squares = cdist(points[mask], points[indices], "sqeuclidean")
            squares[groups[mask, None] == groups[indices]] = np.nan
            nearest = np.sort(squares)[:, :NEIGHBOUR_COUNT]
            distances[mask] = _log_sqrt(np.nanmean(nearest, axis=1), np)
        self.whitening.assign(self._fit_whitening(scaled, min_std, config.ridge))
        self.references.assign(scaled[indices] @ self.whitening.numpy())
        count = max(1, int(config.tail_fraction * len(descriptors)))
        multiplier = np.log(config.tail_fraction / config.false_positive_rate)
        self.distance_threshold.assign(_extrapolate_tail(distances, count, multiplier))
        margin = config.min_margin * np.ptp(descriptors, axis=0) + config.min_descriptor_std
        signed = np.stack([-descriptors, descriptors], axis=1)
        tails = _extrapolate_tail(signed, min(config.tail_count, count), config.tail_multiplier)
        extremes = signed.max(axis=0) + np.maximum(margin, descriptor_error)
        self.limits.assign(np.maximum(tails, extremes) * [[-1], [1]])
        return distances

    def _fit_whitening(self, scaled: np.ndarray, min_std: np.ndarray, ridge: float) -> np.ndarray:
        std = np.hypot(scaled.std(axis=0), min_std / self.units.scale.numpy())
        centred = (scaled - scaled.mean(axis=0)) / std
        variances, eigenvectors = np.linalg.eigh(centred.T @ centred / len(scaled))
        return eigenvectors / np.sqrt(variances + ridge) / std[:, None]


def _log_sqrt(squares: Tensor, xp: Tensor) -> Tensor:
    return xp.log(squares + 1e-4) / 2


def _extrapolate_tail(values: np.ndarray, count: int, tail_multiplier: float) -> np.ndarray:
    """Return the next value below the `count` largest, plus a multiple of their mean excess."""
    start, *largest = np.sort(values, axis=0)[-count - 1 :]
    return start + tail_multiplier * (np.mean(largest, axis=0) - start)
