"""Networks as learners: the one that `--method` names, or the candidates of `auto`."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.bias import cross_validate_bias
from sibcl_tf.learners.calibration import ResidualScale
from sibcl_tf.learners.learner import Fit, OptionalArray, TrainingContext
from sibcl_tf.model.diffusion import DiffusionFeatures
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.feature_extractors import FeatureExtractor
from sibcl_tf.networks.transforms import INPUT_TRANSFORMS
from sibcl_tf.training.finetuning import Pruner
from sibcl_tf.training.fit import NetworkTraining
from sibcl_tf.training.loop import TrainingLog

MAX_VARIANCE_VALUES = 2**20  # label values from which the variance between members is estimated


def fit_named_network(context: TrainingContext) -> Iterator[Fit]:
    yield _fit_network(context, context.experiment.config.method, "Fine-tuning")


def fit_networks(context: TrainingContext) -> Iterator[Fit]:
    """Fit a network pre-trained on any surrogate set, then one from scratch. Both may be pruned."""
    experiment, extractors = context.experiment, []
    if _should_use_diffusion(context):
        extractors = context.make_extractors(DiffusionFeatures)[:1]
    candidates = {"network": experiment.changed(method="sl_i")}
    # A pre-trained network cannot take y_cheap, which is more informative than a surrogate set.
    if context.source.can_pretrain() and not context.labelled.cheap.size:
        rate = experiment.config.finetune_rate / context.tuning.stack.pretrained_rate_divisor
        transfer = experiment.changed(method="tl_i", finetune_rate=max(1e-9, rate))
        candidates = {"network, pre-trained": transfer} | candidates
    for name, candidate in candidates.items():
        subcontext = dataclasses.replace(
            context,
            experiment=candidate,
            training_log=_make_training_log(name, context.training_log),
            pretrained=None if name == "network" else context.pretrained,
        )
        fit = _fit_network(subcontext, name, name.capitalize(), extractors, _make_pruner(context))
        yield fit
        context = dataclasses.replace(context, previous_results=[*context.previous_results, fit])


def _should_use_diffusion(context: TrainingContext) -> bool:
    """Return True if diffusion features clearly reduced the best kernel's validation error."""
    errors: dict[bool, list[float]] = {True: [np.inf], False: [np.inf]}
    for fit in context.previous_results:
        if fit.has_diffusion_features is not None:
            errors[fit.has_diffusion_features].append(context.compute_errors(fit).mean())
    standardised = INPUT_TRANSFORMS[context.experiment.problem.input_transform].standardised
    max_ratio = context.tuning.stack.max_diffusion_error_ratio
    return standardised and min(errors[True]) < max_ratio * min(errors[False])


def _fit_network(
    context: TrainingContext,
    name: str,
    title: str,
    extractors: Sequence[FeatureExtractor] = (),
    pruner: Pruner | None = None,
) -> Fit:
    training = NetworkTraining(
        context.experiment, context.source, context.labelled, context.training_log, extractors
    )
    pretrained = context.pretrained or training.pretrain()
    ensemble, snapshot, validation = training.finetune(pretrained, context.folds, title, pruner)
    out_of_fold, is_complete = validation.out_of_fold, validation.validated_mask.all()
    scale: ResidualScale = 1
    if is_complete:
        scale = estimate_ensemble_residual_scale(ensemble, context.labelled, context.folds)
        if not context.experiment.problem.simulator:  # a task's labels have no noise
            out_of_fold = _correct_bias(ensemble, context, out_of_fold)
    arrays: dict[str, OptionalArray] = {"contrastive": "_unlabeled", "surrogate": "_surrogate"}
    return Fit(
        name,
        ensemble if is_complete else None,
        out_of_fold,
        validation.validated_mask,
        error_multiplier=context.tuning.stack.ensemble_error_multiplier,
        uses=tuple(arrays[phase] for phase in pretrained.phases) or ("y_cheap", "y_gradient"),
        pretrained=pretrained if pretrained.phases else None,
        snapshot=snapshot,
        residual_scale=scale,
        is_logarithmic=ensemble.codec.transform_name == "log",
    )


def _correct_bias(
    ensemble: Ensemble, context: TrainingContext, out_of_fold: np.ndarray
) -> np.ndarray:
    """Shift `ensemble` so that it estimates the mean, and return `out_of_fold` shifted likewise."""
    codec, x = ensemble.codec, context.labelled.x
    targets, true = (np.asarray(codec.transform(x, y)) for y in (out_of_fold, context.labelled.y))
    is_median = context.experiment.config.finetune_loss != "squared"
    bias, held_out_bias = cross_validate_bias(
        codec, targets, true, context.folds, is_median, context.tuning.stack.max_smearing
    )
    ensemble.codec = codec.copy_with_bias(bias)  # the pre-trained networks may share the original
    return np.asarray(codec.inverse_transform(x, targets + held_out_bias))


def estimate_ensemble_residual_scale(
    ensemble: Ensemble, labelled: Samples, folds: np.ndarray
) -> ResidualScale:
    """Estimate the ensemble mean's residual as a fraction of one member's, for each value.

    The estimate uses the variance between the members that trained on a sample. Member k must have
    been trained without fold k of `folds`.
    """
    count, size = len(ensemble.members), ensemble.codec.layout.y.size
    rows = slice(max(2, min(100, MAX_VARIANCE_VALUES // size)))
    samples, folds = labelled[rows], folds[rows]
    if count < 3:
        return 1
    predictions = map_in_batches(
        ensemble.predict_members, ensemble.elements_per_sample, samples.inputs
    )
    held_out = np.arange(count) == folds[:, None]
    true = np.reshape(ensemble.codec.transform(samples.x, samples.y), (len(samples), size))
    in_sample = predictions[~held_out].reshape(len(samples), count - 1, size)
    variance = (in_sample[:, 0] - in_sample[:, 1]) ** 2 / 2
    ratio = np.median(variance / ((predictions[held_out] - true) ** 2 + 1e-30), axis=0)
    return np.sqrt(1 - np.minimum(ratio, 1) * (count - 1) / count).reshape(samples.y.shape[1:])


def _make_pruner(context: TrainingContext) -> Pruner:
    config = context.tuning.stack

    def should_continue(mask: np.ndarray, predicted: np.ndarray) -> bool:
        max_ratio = config.pruning_ratio + config.pruning_margin / len(set(context.folds[mask]))
        return context.compute_error_ratio(Fit("", None, predicted, mask)) <= max_ratio

    return should_continue


def _make_training_log(name: str, training_log: TrainingLog) -> TrainingLog:
    prefix = name.replace(", ", "_")
    child = training_log.create_child(prefix)
    return TrainingLog(
        lambda stage, *entry: training_log.log(f"{prefix}/{stage}", *entry),
        child.checkpoint_directory,
    )
