"""A log-linear model of the scale of absolute residuals, with cross-conformal factors."""

import numpy as np
import scipy.optimize

from sibcl_tf.model.descriptors import MAX_SEPARATE_CHANNELS, InputDescriptors
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.model.interval import OUTPUT_FEATURE_COUNT
from sibcl_tf.model.tuning import COVARIATES, IntervalConfig
from sibcl_tf.problems.reliability import COVERAGE

MAX_FITTED_VALUES, MAX_SCORED_VALUES = 2**15, 2**19  # of all labels; more are subsampled


class OutputOrbits:
    """The orbits of a label's values under the declared symmetries. Each shares its statistics."""

    def __init__(self, descriptors: InputDescriptors):
        layout = descriptors.layout
        symmetries = layout.domain.resolve_symmetries(descriptors.invariances)
        self._label = label = layout.y
        self._sources, self._signs = label.table(symmetries.operations)
        axes = descriptors.translation_axes if label.translates else ()
        self._axes = tuple(label.grid_axes[axis] for axis in axes)
        self.output_ids = np.zeros(label.size, int)  # of each value; many channels form one output
        if label.channels <= MAX_SEPARATE_CHANNELS:
            channels = np.arange(label.channels).reshape(label.statistics_shape[1:])
            self.output_ids = np.broadcast_to(channels, label.shape).ravel()[self._sources].min(0)

    def average(self, values: np.ndarray, signed: bool = False) -> np.ndarray:
        """Return one label's `values`, flattened, with each replaced by the mean of its orbit."""
        orbits = values.ravel()[self._sources] * (self._signs if signed else 1)
        mean = orbits.mean(axis=0).reshape(self._label.shape).mean(self._axes, keepdims=True)
        return np.broadcast_to(mean, self._label.shape).ravel()


class ResidualScaleModel:
    """Models absolute residuals as exponential, with mean base · exp(coefficients · covariates).

    Args:
        residuals: The absolute out-of-fold residuals, (n, values).
        by_value: The covariates of each value, (n, values, 3).
        by_sample: The covariates of each sample, (n, 4 + d).
        groups: Each sample's group, (n,).
        orbits: The values that share a base.
        config: The priors and floors.
    """

    def __init__(
        self,
        residuals: np.ndarray,
        by_value: np.ndarray,
        by_sample: np.ndarray,
        groups: np.ndarray,
        orbits: OutputOrbits,
        config: IntervalConfig,
    ):
        self._residuals, self._by_value, self._by_sample = residuals, by_value, by_sample
        self._groups, self._orbits, self._config = groups, orbits, config
        # Positions are weighted by their mean residual, or sampled in proportion to it.
        importance, count = self._compute_base(residuals), max(1, MAX_FITTED_VALUES // len(groups))
        size, cumulative = len(importance), np.cumsum(importance)
        self._fit_indices, self._weights = np.arange(size), importance / importance.mean()
        if count < size:
            points = (np.arange(count) + 0.5) / count * cumulative[-1]
            self._fit_indices, self._weights = np.searchsorted(cumulative, points), np.ones(count)
        # Each output has a conformal factor, and in a long label one for each stratum.
        self._factor_ids = orbits.output_ids * (len(config.strata_quantiles) + 1)
        if size > MAX_SEPARATE_CHANNELS:
            edges = np.quantile(importance, config.strata_quantiles) * (1 + 1e-9)
            self._factor_ids += np.digitize(importance, edges)
        order = np.random.default_rng(0).permutation(size)
        firsts = np.unique(self._factor_ids[order], return_index=True)[1]
        self._score_indices = np.union1d(order[firsts], order[: MAX_SCORED_VALUES // len(groups)])

    def fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coefficients, the base half-width, (values,), that gives `COVERAGE`, and the
        cross-validated residuals of all or a sample of the values, over their half-widths."""
        folds, indices = assign_folds(self._groups, self._config.fold_count, 0), self._score_indices
        coefficients = self._fit_coefficients(folds >= 0)
        log_scales = _compute_log_scales(coefficients, self._by_value, self._by_sample)
        scaled = self._residuals * np.exp(log_scales.mean() - log_scales)
        scores, offsets = np.empty((2, len(folds), len(indices)))
        for fold in np.unique(folds):
            mask = folds == fold
            refitted = self._fit_coefficients(~mask, coefficients)
            fold_scales = _compute_log_scales(refitted, self._by_value[:, indices], self._by_sample)
            offsets[mask] = fold_scales[mask] - fold_scales[~mask].mean()
            base = self._compute_base(scaled[~mask])
            scores[mask] = self._residuals[mask][:, indices] / base[indices]
        # Select `shrinkage` by minimising the out-of-fold scaled residual.
        shrinkage = min(
            np.linspace(self._config.min_shrinkage, 1, 11),
            key=lambda value: (scores * np.exp(value * (offsets.mean() - offsets))).mean(),
        )
        scores *= np.exp(-shrinkage * offsets)
        factors = self._compute_conformal_factors(scores)
        base = factors * self._compute_base(scaled) * np.exp(-shrinkage * log_scales.mean())
        return shrinkage * coefficients, base, scores / (factors[indices] + 1e-300)

    def _compute_conformal_factors(self, scores: np.ndarray) -> np.ndarray:
        """Return each value's conformal quantile of `scores`, with equal weights for the groups."""
        _, group_ids, sizes = np.unique(self._groups, return_inverse=True, return_counts=True)
        level = min(1, COVERAGE * (1 + 1 / len(sizes))) - 1e-9
        factors = np.empty(len(self._factor_ids))
        for factor_id in np.unique(self._factor_ids):
            mask = self._factor_ids == factor_id
            selected = scores[:, mask[self._score_indices]]
            weights = np.broadcast_to(1 / sizes[group_ids, None], selected.shape)
            factors[mask] = np.quantile(selected, level, method="inverted_cdf", weights=weights)
        return factors

    def _compute_base(self, scaled: np.ndarray) -> np.ndarray:
        return add_floor(self._orbits.average(scaled.mean(axis=0)), self._config.base_width_floor)

    def _fit_coefficients(self, rows: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Return the posterior mode for the samples `rows`, with the base profiled out."""
        config, weights, floor = self._config, self._weights, self._config.base_width_floor
        residuals = add_floor(self._residuals[:, self._fit_indices][rows], 1e-9)
        by_value, by_sample = self._by_value[:, self._fit_indices][rows], self._by_sample[rows]
        descriptor_count = by_sample.shape[1] - 1 - OUTPUT_FEATURE_COUNT
        names = np.repeat(COVARIATES, [1, 1, 1, 1, OUTPUT_FEATURE_COUNT, descriptor_count])
        prior_mean = np.where(names == "distance", config.distance_prior_mean, 0.0)
        prior_std = np.full(len(names), config.coefficient_prior_std, float)
        prior_std[names == "descriptors"] = config.descriptor_prior_std / descriptor_count**0.5
        value_count = min(config.max_effective_values, residuals.shape[1] ** 0.5)
        count = len(set(self._groups[rows])) * value_count  # the effective sample size

        def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_scales = _compute_log_scales(coefficients, by_value, by_sample)
            scaled = residuals * np.exp(log_scales.min() - log_scales)
            base = add_floor(scaled.mean(axis=0), floor)
            loss = (weights * (np.log(base) + log_scales)).mean() - log_scales.min()
            rates = weights / base
            d_scales = (weights - scaled * (rates + floor * rates.mean())) / scaled.size
            gradient = np.r_[np.tensordot(d_scales, by_value, 2), d_scales.sum(axis=1) @ by_sample]
            z = (coefficients - prior_mean) / prior_std
            return count * loss + z @ z / 2, count * gradient + z / prior_std

        upper = np.where(np.isin(names, config.covariates), config.max_coefficient, 0)
        lower = np.where(names == "distance", 0, -upper)  # widths never shrink with the distance
        start, bounds = prior_mean if start is None else start, np.c_[lower, upper]
        return scipy.optimize.minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-6).x


def add_floor(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return non-negative `values` plus `fraction` of their mean, so that all are positive."""
    return values + (fraction * values.mean() or 1e-30)


def _compute_log_scales(
    coefficients: np.ndarray, by_value: np.ndarray, by_sample: np.ndarray
) -> np.ndarray:
    value_coefficients, sample_coefficients = np.split(coefficients, [OUTPUT_FEATURE_COUNT])
    return by_value @ value_coefficients + (by_sample @ sample_coefficients)[:, None]
