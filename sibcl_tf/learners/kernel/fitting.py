"""Fits a kernel to samples, and cross-validates it."""

import math
from typing import NamedTuple

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.bias import cross_validate_bias
from sibcl_tf.learners.kernel.features import Features
from sibcl_tf.learners.kernel.process import GaussianProcess
from sibcl_tf.learners.kernel.regression import KernelRegression
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.model.tuning import KernelConfig, TuningConfig
from sibcl_tf.problems.array_type import limit_grid_shape
from sibcl_tf.symmetry.point_group import PointGroup

MAX_STORED_FEATURES = 2**24  # of the orbits of all samples
MAX_OUTPUT_CELLS = 2**14  # of a field; only the trend has a higher resolution
# Limits on the covariance entries and the samples, for a solve and for hyperparameter tuning.
MAX_SOLVED_ENTRIES, MAX_TUNED_ENTRIES = 2**24, 2**17
MAX_SOLVED, MAX_TUNED, MIN_TUNED = 2000, 250, 80


class KernelVariant(NamedTuple):
    transform_name: str
    has_diffusion: bool = False
    is_near_linear: bool = False
    is_fine: bool = False

    def get_mode_count(self, config: KernelConfig) -> int:
        return config.fine_mode_count if self.is_fine else config.mode_count

    def compute_penalty(self, config: KernelConfig) -> float:
        """Return the error multiplier of the non-default options, which offsets selection bias."""
        return config.complexity_penalty ** [self.is_near_linear, self.is_fine].count(True)

    def __str__(self) -> str:
        options = {"log": self.transform_name == "log", "solves": self.has_diffusion}
        options |= {"near linear": self.is_near_linear, "fine": self.is_fine}
        return ", ".join(["kernel", *(name for name, is_set in options.items() if is_set)])


class OrbitFeatures:
    """The features of the samples' orbits, from the preprocessor's `compute_raw_features`."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        raw_features: tuple[np.ndarray, np.ndarray],
        samples: Samples,
        invariances: str,
        max_modes: int,
    ):
        self.samples = samples
        preprocessor.adapt([raw_features[0]], [raw_features[1]])
        self.grid, values = map_in_batches(
            preprocessor.standardise, preprocessor.grid.size, *raw_features
        )
        layout = preprocessor.layout
        group = PointGroup(layout.domain.resolve_symmetries(invariances).operations)
        channels = max(1, layout.x.channels)
        budget = min(max_modes, MAX_STORED_FEATURES // (group.order * len(samples))) // channels
        modes = limit_grid_shape(preprocessor.grid_shape, max(budget, 2**layout.dim))
        self.features = Features(preprocessor, invariances, modes)

        def compute_features(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
            grid = group.compute_orbit(grid, preprocessor.grid)
            return self.features.call(grid, group.compute_orbit(values, preprocessor.values))

        size = group.order * preprocessor.grid.size
        orbits = map_in_batches(compute_features, size, self.grid, values)
        self.orbits = self.features.adapt(orbits.reshape(len(samples), group.order, -1))
        self.max_solved = min(MAX_SOLVED, math.isqrt(MAX_SOLVED_ENTRIES // group.order))
        self.max_tuned = np.clip(math.isqrt(MAX_TUNED_ENTRIES // group.order), MIN_TUNED, MAX_TUNED)


class KernelFit:
    """Fits a `KernelRegression` of one `variant` to `inputs`."""

    def __init__(
        self,
        inputs: OrbitFeatures,
        variant: KernelVariant,
        tuning: TuningConfig,
        low_fidelity_model: Learnt | None = None,
    ):
        self._inputs, self._samples, self._tuning = inputs, inputs.samples, tuning
        config = tuning.kernel
        self._prior = config.near_linear_prior if variant.is_near_linear else config.prior
        samples, features = inputs.samples, inputs.features
        layout = features.preprocessor.layout
        codec = TargetTransform.from_labels(layout, variant.transform_name, samples.x, samples.y)
        self._targets = np.asarray(codec.transform(samples.x, samples.y))
        output_shape = layout.y.grid_shape
        if layout.label_translates:  # translation-invariant features determine only the mean
            lengths = enumerate(limit_grid_shape(output_shape, MAX_OUTPUT_CELLS))
            output_shape = tuple(1 if a in features.translation_axes else n for a, n in lengths)
        is_curve = layout.cheap == layout.y and layout.y.size > 1 and not codec.definite
        with_trend = layout.label_translates or (is_curve and codec.can_transform(samples.cheap))
        self.model = KernelRegression(
            features, codec, len(samples), output_shape, with_trend, low_fidelity_model
        )
        if trend := self.model.trend:
            size = features.preprocessor.elements_per_sample
            self._regressors = map_in_batches(
                trend.compute_regressors, size, inputs.grid, samples.x, samples.cheap
            )
            has_translations = layout.label_translates and bool(features.translation_axes)
            self._moments = trend.compute_moments(self._regressors, self._targets, has_translations)
        self._order = np.random.default_rng(0).permutation(len(samples))

    def cross_validate(self, folds: np.ndarray) -> np.ndarray:
        """Fit the model, and return the out-of-fold predictions, (n, *label).

        A sample is predicted with hyperparameters from the other folds and coefficients from the
        other groups. The model takes the mean of the folds' log hyperparameters.
        """
        targets, optima = self._predict_targets(folds, self._samples.groups)
        self._log_values = np.mean(optima, axis=0)
        self.fit(self._log_values)
        codec = self.model.codec
        self._bias, held_out_bias = cross_validate_bias(
            codec, targets, self._targets, folds, False, self._tuning.stack.max_smearing
        )
        self.model.mean.assign_add(np.broadcast_to(self._bias, self.model.mean.shape))
        return np.asarray(codec.inverse_transform(self._samples.x, targets + held_out_bias))

    def predict_held_out(self, folds: np.ndarray, groups: np.ndarray, retune: bool) -> np.ndarray:
        """Repeat `cross_validate` on another split, without changing the model.

        Samples in the fold −1 are never held out, and their predictions are meaningless. Unless
        `retune`, the model's hyperparameters are reused, which is quick and optimistic.
        """
        targets = self._predict_targets(folds, groups, None if retune else self._log_values)[0]
        return np.asarray(self.model.codec.inverse_transform(self._samples.x, targets + self._bias))

    def _predict_targets(
        self, folds: np.ndarray, groups: np.ndarray, log_values: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the out-of-fold targets, and each fold's log hyperparameters."""
        model, targets, optima = self.model, np.zeros_like(self._targets), []
        for fold in range(folds.max() + 1):
            rows, others = np.flatnonzero(folds == fold), self._order[folds[self._order] != fold]
            _, trend, _, remainder, process = self._detrend(others)
            optima.append(self._tune_process(process, others) if log_values is None else log_values)
            residuals = self._compute_residuals(process, optima[-1], rows, others, groups)
            coarse = (remainder[rows] - residuals).reshape(-1, *model.output_type.shape)
            targets[rows] = trend[rows] + np.asarray(model.upsample_targets(coarse))
        return targets, optima

    def optimize_hyperparameters(self) -> np.ndarray:
        """Return the log hyperparameters that are tuned without holding out a fold."""
        return self._tune_process(self._detrend(self._order).process, self._order)

    def _tune_process(self, process: GaussianProcess, rows: np.ndarray) -> np.ndarray:
        rows = rows[: self._inputs.max_tuned]
        return process.optimize_hyperparameters(rows, self._prior, self._tuning.kernel)

    def fit(self, log_values: np.ndarray, mask: np.ndarray | None = None) -> KernelRegression:
        """Fit the model to the samples in `mask`, averaging over subsets of `max_solved`."""
        model, rows = self.model, self._order if mask is None else self._order[mask[self._order]]
        detrended = self._detrend(rows)
        weights = detrended.process.expand_to_features(log_values)
        coefficients = np.zeros(model.coefficients.shape)
        parts = np.array_split(rows, math.ceil(len(rows) / self._inputs.max_solved))
        for part in parts:
            coefficients[part] = detrended.process.solve_coefficients(weights, part) / len(parts)
        model.coefficients.assign(coefficients)
        orbits = self._inputs.orbits.swapaxes(0, 1)
        model.orbit_features.assign(orbits.reshape(model.orbit_features.shape))
        model.mean.assign(detrended.mean.reshape(model.mean.shape))
        for variable, values in zip(model.hyperparameters, weights, strict=True):
            variable.assign(values)
        if model.trend:
            model.trend.coefficients.assign(detrended.coefficients)
        return model

    def _detrend(self, rows: np.ndarray) -> Detrended:
        """Fit the trend and the mean to `rows`, and subtract them from all samples' targets."""
        model, operations = self.model, self.model.features.operations
        coefficients, trend = None, np.broadcast_to(0.0, self._targets.shape)
        if model.trend:
            coefficients = model.trend.solve(self._moments[rows], operations)
            trend = model.trend.call(self._regressors, coefficients, np)
        coarse = model.downsample_targets(self._targets - trend)
        targets = np.asarray(coarse).reshape(len(trend), -1)
        mean = model.output_type.images(targets[rows].mean(axis=0)[None], operations).mean(axis=1)
        if model.output_type.turns:
            orbits = model.output_type.images(targets - mean, operations)
        else:
            shape = len(trend), len(operations), mean.size
            orbits = np.broadcast_to((targets - mean)[:, None], shape)
        process = GaussianProcess(self._inputs.orbits, model.features.group_ids, orbits, operations)
        return Detrended(coefficients, trend, mean, targets, process)

    def _compute_residuals(
        self,
        process: GaussianProcess,
        log_values: np.ndarray,
        held_out: np.ndarray,
        others: np.ndarray,
        groups: np.ndarray,
    ) -> np.ndarray:
        """Return the leave-group-out residuals of `held_out`, in chunks that fit `max_solved`."""
        weights, max_rows = process.expand_to_features(log_values), self._inputs.max_solved
        parts = []
        for chunk in np.array_split(held_out, math.ceil(2 * len(held_out) / max_rows)):
            rows = np.r_[chunk, others][:max_rows]
            indices = [np.flatnonzero(groups[chunk] == group) for group in np.unique(groups[chunk])]
            residuals = process.compute_leave_group_out_residuals(weights, rows, indices)
            parts.append(residuals[: len(chunk)])
        return np.concatenate(parts)


class Detrended(NamedTuple):
    coefficients: np.ndarray | None  # of the trend
    trend: np.ndarray
    mean: np.ndarray
    targets: np.ndarray  # minus the trend, downsampled to `output_grid_shape` and flattened
    process: GaussianProcess
