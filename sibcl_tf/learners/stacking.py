"""Runs the learners, stacks their fits and calibrates the interval."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from sibcl_tf.data.factors import Factor
from sibcl_tf.data.samples import Samples
from sibcl_tf.data.user import ACCURATE_STEP_FACTOR
from sibcl_tf.errors import NumericalError
from sibcl_tf.experiment import compute_training_growth
from sibcl_tf.learners import LEARNERS, TASK_LEARNERS
from sibcl_tf.learners.calibration import calibrate_factor_interval, calibrate_interval
from sibcl_tf.learners.kernel.candidates import WITHOUT_SYMMETRY
from sibcl_tf.learners.kernels import fit_kernels
from sibcl_tf.learners.learner import Fit, Learner, TrainingContext
from sibcl_tf.learners.level_validation import LevelValidation, validate_levels
from sibcl_tf.learners.network import fit_named_network
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.model.stack import Stack, cross_validate_stack
from sibcl_tf.model.transforms import TargetTransform, find_zero_bounds
from sibcl_tf.model.tuning import StackConfig
from sibcl_tf.problems.distribution import ErrorDistribution
from sibcl_tf.problems.metrics import squared_error
from sibcl_tf.problems.outputs import compute_output_scale, has_separate_outputs
from sibcl_tf.training.duration import announce_duration

BASE_SECONDS, SECONDS_PER_VALUE = 90, 5e-6  # of the estimated duration


@dataclasses.dataclass(frozen=True)
class StackingResult:
    predictor: Predictor
    validation: dict[str, np.ndarray]  # the out-of-fold prediction, with its interval
    fits: list[Fit]
    mixture_weights: dict[str, float]  # of the fits that have a model
    # The prediction for the samples of each factor's `held_out_mask`, made without their level.
    between_levels: dict[Factor, np.ndarray]
    error_distribution: ErrorDistribution

    @property
    def out_of_fold(self) -> np.ndarray:
        return self.validation["y"]

    def predict_between_levels(self, factor: Factor, samples: Samples) -> dict[str, np.ndarray]:
        """Return `y`, `lower` and `upper` for the held-out `samples` of `factor`."""
        interval = self.predictor.interval
        (part,) = (part for part in interval.factors if part.columns == factor.columns)
        y, half_width = self.between_levels[factor], part.half_width.numpy()
        bounds = interval.compute_bounds(samples.x, y, half_width)
        return {"y": y} | {name: np.asarray(values) for name, values in bounds.items()}

    @property
    def pretrained(self) -> Fit | None:
        return next((fit for fit in self.fits if fit.pretrained), None)


def fit_stack(context: TrainingContext) -> StackingResult:
    """Fit the learners of `--method`, and return their calibrated mixture."""
    experiment = context.experiment
    fits: list[Fit] = []
    if experiment.config.method == "auto":
        _announce_if_long(context)
    for learner in _get_learners(experiment.config.method):
        fits += learner(dataclasses.replace(context, previous_results=tuple(fits)))
    for fit in fits:
        if not np.isfinite(fit.out_of_fold).all():
            raise NumericalError(f"A prediction of the learner '{fit.name}' is not finite.")
    problem, labelled = experiment.problem, context.labelled
    members = [fit for fit in fits if fit.model]
    with context.limit_threads():
        validations = validate_levels(context, members)
    weights, out_of_fold, between_levels = _select_weights(context, members, validations)
    selected = [(fit, weight) for fit, weight in zip(members, weights, strict=True) if weight.any()]
    stack = Stack([fit.model for fit, _ in selected if fit.model], [w for _, w in selected])
    residual_scale = sum(weight * fit.residual_scale for fit, weight in selected)
    invariances = experiment.config.invariances
    descriptors = InputDescriptors(problem.layout, invariances, experiment.coarse_shape)
    is_logarithmic, tuning = all(fit.is_logarithmic for fit, _ in selected), context.tuning
    common = _fit_interval_transform(context, out_of_fold, is_logarithmic), descriptors, labelled
    factors = [
        calibrate_factor_interval(*common, v.factor, between_levels.get(v.factor), tuning.interval)
        for v in validations
    ]
    for index in problem.layout.categorical:  # a level that no label has is outside
        factor = Factor.from_category(labelled.params, index)
        factors.append(calibrate_factor_interval(*common, factor, None, tuning.interval))
    scales = residual_scale, compute_output_scale(problem, labelled.y)
    interval, validation, scores = calibrate_interval(
        *common, out_of_fold, tuning, *scales, factors
    )
    errors = ErrorDistribution.from_scores(
        scores, _estimate_noise(members, out_of_fold, labelled.y)
    )
    weights_by_name = {
        fit.name: float(weight.mean()) for fit, weight in zip(members, weights, strict=True)
    }
    predictor = Predictor(problem.layout, stack, interval)
    return StackingResult(predictor, validation, fits, weights_by_name, between_levels, errors)


def _select_weights(
    context: TrainingContext, members: Sequence[Fit], validations: Sequence[LevelValidation]
) -> tuple[np.ndarray, np.ndarray, dict[Factor, np.ndarray]]:
    """Select the mixture weights on the held-out samples and the held-out levels together.

    Returns the weights, the mixture's out-of-fold predictions, and those for each factor.
    """
    validations = [validation for validation in validations if validation.predictions]
    splits = [np.arange(len(context.labelled))]
    splits += [np.flatnonzero(validation.factor.held_out_mask) for validation in validations]
    predictions = [
        np.concatenate([fit.out_of_fold, *(v.predictions[index] for v in validations)])
        for index, fit in enumerate(members)
    ]
    rows, error_multipliers = (
        np.concatenate(splits),
        np.array([f.error_multiplier for f in members]),
    )
    starts = np.cumsum([len(split) for split in splits])[:-1]
    true, folds = context.labelled.y[rows], context.folds[rows]
    metric, config, layout = (
        context.selection_metric,
        context.tuning.stack,
        context.experiment.problem.layout,
    )
    if layout.dim or not has_separate_outputs(context.labelled.y):
        shared, mixed = cross_validate_stack(
            predictions, error_multipliers, true, metric, folds, config
        )
        weights = np.array(shared)
    else:
        weights, mixed = _cross_validate_by_output(
            np.array(predictions), error_multipliers, true, folds, starts, config
        )
    out_of_fold, *others = np.split(mixed, starts)
    return weights, out_of_fold, {v.factor: p for v, p in zip(validations, others, strict=True)}


def _cross_validate_by_output(
    predictions: np.ndarray,
    error_multipliers: np.ndarray,
    true: np.ndarray,
    folds: np.ndarray,
    starts: np.ndarray,
    config: StackConfig,
) -> tuple[np.ndarray, np.ndarray]:
    """`cross_validate_stack` for each output of a table. The rows' splits begin at `starts`."""
    weights, mixed = np.zeros((len(predictions), *true.shape[1:])), np.empty(true.shape)
    for index in np.ndindex(true.shape[1:]):
        columns, expected = predictions[:, :, *index], true[:, *index]
        # Held-out levels have larger errors, which must not decide alone.
        squares = np.split((columns - expected) ** 2, starts, axis=1)
        units = [np.full(s.shape[1], s.mean(axis=1).min() ** 0.5 or 1) for s in squares]
        unit = np.concatenate(units)
        columns, expected = columns / unit, expected / unit
        # Nor must one large squared error admit a learner that is mostly worse.
        errors = np.abs(columns - expected).mean(axis=1) * error_multipliers
        mask = errors <= config.max_member_error_ratio * errors.min()
        weights[mask, *index], scaled = cross_validate_stack(
            columns[mask], error_multipliers[mask], expected, squared_error, folds, config
        )
        mixed[:, *index] = scaled * unit
    return weights, mixed


def _estimate_noise(fits: Sequence[Fit], out_of_fold: np.ndarray, true: np.ndarray) -> Any:
    """Return the `noise_fraction` of the errors, or None if no learner estimates the noise."""
    if not (variances := [fit.noise_variance for fit in fits if fit.noise_variance is not None]):
        return None
    axes = () if has_separate_outputs(true) else None
    noise, total = np.min(variances, axis=0), ((out_of_fold - true) ** 2).mean(axis=0)
    return np.minimum(np.sum(noise, axes) / (np.sum(total, axes) + 1e-300), 1).tolist()


def contradicts_symmetry(context: TrainingContext, stacking: StackingResult) -> bool:
    """Return True if the kernel without the symmetry is significantly better than all fits."""
    fits = [*stacking.fits, Fit("", None, stacking.out_of_fold)]
    if context.experiment.invariances and not context.experiment.is_stacked:
        fits += fit_kernels(context, with_surrogate=False)
    errors = {fit.name: context.compute_errors(fit) for fit in fits if fit.is_complete}
    if (free_errors := errors.pop(WITHOUT_SYMMETRY, None)) is None:
        return False
    true, groups = context.labelled.y, np.unique(context.labelled.groups, return_inverse=True)[1]
    constant = context.selection_metric(np.median(true, axis=0) + 0 * true, true).mean()
    config = context.tuning.stack
    threshold = config.symmetry_error_ratio * free_errors + config.symmetry_error_margin * constant
    excess = np.bincount(groups, min(errors.values(), key=np.mean) - threshold)
    p_value = scipy.stats.ttest_1samp(excess, 0, alternative="greater").pvalue
    return bool(p_value < config.symmetry_significance)


def _announce_if_long(context: TrainingContext) -> None:
    """Log the estimated duration if it exceeds twice `BASE_SECONDS`."""
    config, layout = context.experiment.config, context.experiment.problem.layout
    seconds = BASE_SECONDS * compute_training_growth(config.n_labels)
    seconds *= ACCURATE_STEP_FACTOR if config.preset == "accurate" else 1
    cells = layout.y.size if layout.label_translates else 0
    seconds += SECONDS_PER_VALUE * (config.n_labels * (layout.x.size + layout.y.size) + 100 * cells)
    if seconds > 2 * BASE_SECONDS:
        announce_duration(seconds, "two cores", "--method=kernel is quicker.")


def _get_learners(method: str) -> list[Learner]:
    if method == "auto":
        return list(LEARNERS.values())
    return [(LEARNERS | TASK_LEARNERS).get(method, fit_named_network)]


def _fit_interval_transform(
    context: TrainingContext, out_of_fold: np.ndarray, is_logarithmic: bool
) -> TargetTransform:
    """Return the interval's transform, which is logarithmic only for a non-negative model."""
    labelled, layout = context.labelled, context.experiment.problem.layout
    name, x, y = context.experiment.config.label_transform, labelled.x, labelled.y
    result = TargetTransform.from_labels(layout, name, x, y, definite=False)
    is_bounded = is_logarithmic or (find_zero_bounds(layout.y, y) >= result.log_mask.numpy()).all()
    if result.transform_name == "log" and not (is_bounded and result.can_transform(out_of_fold)):
        return TargetTransform.from_labels(layout, "standard", x, y, definite=False)
    return result
