"""Fits an interval to out-of-fold residuals: a model of their scale, then conformal factors."""

from collections.abc import Sequence

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.factors import Factor
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.residual_scale import OutputOrbits, ResidualScaleModel, add_floor
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.factor_interval import FactorInterval
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.model.interval import OUTPUT_FEATURE_COUNT, Interval
from sibcl_tf.model.novelty import NoveltyDetector
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.model.tuning import DEFAULT_TUNING, IntervalConfig, TuningConfig
from sibcl_tf.problems.outputs import has_separate_outputs
from sibcl_tf.problems.reliability import MIN_GROUPS

type ResidualScale = float | np.ndarray  # for all values of a label, or for each


def create_uncalibrated_interval(
    target_transform: TargetTransform,
    descriptors: InputDescriptors,
    labelled: Samples,
    predicted: np.ndarray,
    tuning: TuningConfig = DEFAULT_TUNING,
    is_adaptive: bool = True,
    factors: Sequence[FactorInterval] = (),
) -> tuple[Interval, np.ndarray, np.ndarray]:
    """Create an interval with a fitted novelty detector and zero width.

    Returns the interval, the descriptors, (n, d), and the out-of-fold neighbour distances, (n,).
    """
    descriptors.adapt(labelled.inputs, labelled.y)
    novelty, config = NoveltyDetector(descriptors.size, len(labelled)), tuning.interval
    arguments = is_adaptive, factors, config.edge_slope, config.max_upper_ratio
    interval = Interval(target_transform, descriptors, novelty, *arguments)
    size = interval.elements_per_sample
    values = map_in_batches(descriptors.call, size, labelled.inputs, predicted)
    errors = map_in_batches(descriptors.compute_label_difference, size, predicted, labelled.y)
    folds = assign_folds(labelled.groups, config.fold_count, 0)
    distances = novelty.fit(values, errors.max(axis=0), labelled.groups, folds, tuning.novelty)
    return interval, values, distances


def calibrate_interval(
    target_transform: TargetTransform,
    descriptors: InputDescriptors,
    labelled: Samples,
    predicted: np.ndarray,
    tuning: TuningConfig = DEFAULT_TUNING,
    residual_scale: ResidualScale = 1,
    output_scale: float | np.ndarray = 1,
    factors: Sequence[FactorInterval] = (),
) -> tuple[Interval, dict[str, np.ndarray], np.ndarray]:
    """Return the calibrated interval, its `predict_interval` for `predicted`, and a sample of the
    absolute residuals over their half-widths.

    Args:
        target_transform: The transform under which the interval is symmetric.
        descriptors: The layer that computes the descriptors. This function adapts it.
        labelled: The labelled samples.
        predicted: Their out-of-fold predictions, (n, *label).
        tuning: Its `interval` and `novelty` are used.
        residual_scale: The final model's residuals as a fraction of the out-of-fold ones.
        output_scale: Each channel's unit, in the label's `statistics_shape`.
        factors: The results of `calibrate_factor_interval`.
    """
    interval, descriptor_values, distances = create_uncalibrated_interval(
        target_transform, descriptors, labelled, predicted, tuning, factors=factors
    )
    size, label = interval.elements_per_sample, target_transform.layout.y
    scores: np.ndarray = np.ones(1)
    if len(set(labelled.groups)) < MIN_GROUPS:
        interval.is_unbounded.assign(1)
    else:
        orbits, config = OutputOrbits(descriptors), tuning.interval
        targets = np.asarray(target_transform.transform(labelled.x, predicted))
        true = np.asarray(target_transform.transform(labelled.x, labelled.y))
        interval.label_epsilon.assign(np.finfo(labelled.y.dtype).eps)
        interval.mean_label.assign(orbits.average(true.mean(0), signed=True).reshape(label.shape))
        features = map_in_batches(interval.compute_output_features, size, predicted, targets)
        scales = np.ones((OUTPUT_FEATURE_COUNT, label.size))  # only the magnitude has a unit
        scales[0] = np.broadcast_to(np.nan_to_num(output_scale, posinf=1), true[:1].shape).ravel()
        means = map(orbits.average, features.mean(axis=0).T / scales)
        floored = [add_floor(mean, config.output_feature_floor) for mean in means]
        interval.mean_output_features.assign(np.transpose(floored * scales))
        by_value, by_sample = map_in_batches(
            interval.compute_covariates, size, features, descriptor_values, distances
        )
        residuals = (residual_scale * np.abs(targets - true)).reshape(len(true), -1)
        model = ResidualScaleModel(residuals, by_value, by_sample, labelled.groups, orbits, config)
        coefficients, base_half_width, scores = model.fit()
        scores = scores / np.exp(interval.compute_edge_term(distances))
        if scores.size == labelled.y.size and has_separate_outputs(labelled.y):
            scores = scores.reshape(labelled.y.shape)
        else:
            scores = np.r_[scores[:, scores.any(axis=0)].ravel(), 1]
        interval.value_coefficients.assign(coefficients[:OUTPUT_FEATURE_COUNT])
        interval.sample_coefficients.assign(coefficients[OUTPUT_FEATURE_COUNT:])
        interval.base_half_width.assign(base_half_width.reshape(label.shape))
        interval.value_range.assign([by_value.min(axis=(0, 1)), by_value.max(axis=(0, 1))])
        upper_limits = np.r_[np.finfo("f4").max, by_sample.max(axis=0)[1:]]
        interval.sample_range.assign([by_sample.min(axis=0), upper_limits])
    batch = labelled.inputs, predicted, distances
    return interval, map_in_batches(interval.predict_interval, size, *batch), scores


def calibrate_factor_interval(
    target_transform: TargetTransform,
    descriptors: InputDescriptors,
    labelled: Samples,
    factor: Factor,
    predicted: np.ndarray | None,
    config: IntervalConfig,
) -> FactorInterval:
    """Return the interval between the levels of `factor`.

    `predicted` has the samples of `factor.held_out_mask`, each predicted without its level. It is
    None for a discrete factor.
    """
    shape = target_transform.layout.y.shape
    interval = FactorInterval(factor.columns, len(factor.levels), shape, factor.is_discrete)
    interval.adapt(factor.levels)
    if predicted is not None:
        held_out = labelled[factor.held_out_mask]
        targets, true = (target_transform.transform(held_out.x, y) for y in (predicted, held_out.y))
        quantiles = np.quantile(np.abs(targets - true), config.level_quantile, 0, method="higher")
        interval.half_width.assign(OutputOrbits(descriptors).average(quantiles).reshape(shape))
    return interval
