"""The learner for a table. It selects the label's form, and adds gradients or cheap results."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.learners.low_fidelity import Refit, fit_low_fidelity_model
from sibcl_tf.learners.table import components
from sibcl_tf.learners.table.features import TableFeatures
from sibcl_tf.learners.table.fitting import ADDITIVE, TableFit
from sibcl_tf.learners.table.observations import Observations, add_shifted_points
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.problems.layout import ABSENT, Layout
from sibcl_tf.problems.outputs import find_curve_axis, has_separate_outputs

MAX_FINELY_VALIDATED = 400  # up to this many label values in all, the fold count is doubled


def fit_table(context: TrainingContext, with_surrogate: bool = True) -> Iterator[Fit]:
    """Yield a fit with the labelled arrays, and one with the surrogate set if that adds to them."""
    layout, labelled = context.experiment.problem.layout, context.labelled
    has_gradient, has_cheap = "y_gradient" in labelled.extra, layout.cheap_shape != ABSENT
    # The cheap results at a shifted point are unknown, so a fit takes only one of the two.
    if has_gradient:
        without_cheap = dataclasses.replace(layout, cheap_shape=ABSENT)
        fit = _fit_samples(context, "kernel, gradients", without_cheap, labelled)
        yield dataclasses.replace(fit, uses=("y_gradient",))
    labelled = dataclasses.replace(labelled, extra={})
    if has_cheap or not has_gradient:
        yield _fit_samples(context, "kernel, by output", layout, labelled)
    tune = functools.partial(_tune_on_surrogate, context)
    if with_surrogate and not has_cheap and (result := fit_low_fidelity_model(context, tune)):
        model, predicted = result
        layout = dataclasses.replace(layout, cheap_shape=predicted.shape[1:])
        labelled = dataclasses.replace(labelled, cheap=predicted)
        yield _fit_samples(context, "kernel, by output, surrogate", layout, labelled, model)


def _fit_samples(
    context: TrainingContext,
    name: str,
    layout: Layout,
    samples: Samples,
    cheap_model: Learnt | None = None,
) -> Fit:
    folds, groups = context.folds, np.unique(samples.groups, return_inverse=True)[1]
    # Hyperparameters from 80% of 100 samples can be much worse than those from all of them.
    if (
        samples.y[0].size * len(samples) <= MAX_FINELY_VALIDATED
        and "y_gradient" not in samples.extra
    ):
        folds = assign_folds(groups, 2 * (folds.max() + 1), context.experiment.config.seed)
    features, fitting = _select_form(context, layout, samples, folds, groups)
    fitting.add_variants()
    out_of_fold = fitting.select_weights()
    model, noise_variance = fitting.build_model(features, cheap_model)
    return Fit(
        name,
        model,
        out_of_fold,
        error_multiplier=context.tuning.kernel.complexity_penalty if cheap_model else 1,
        uses=("_surrogate",) if cheap_model else ("y_cheap",),
        is_logarithmic=fitting.is_logarithmic,
        noise_variance=noise_variance,
        predict_held_out=fitting.predict_held_out if context.factors else None,
    )


def _tune_on_surrogate(context: TrainingContext, layout: Layout, samples: Samples) -> Refit:
    """Like `_fit_samples`, with one variant, and validated without tuning again."""
    groups = np.arange(len(samples))
    features, fitting = _select_form(context, layout, samples, groups % 2, groups)
    fitting.add_variants([ADDITIVE], retune=False)
    fitting.select_weights()
    return lambda mask: fitting.build_model(features, mask=mask)[0]


def _select_form(
    context: TrainingContext,
    layout: Layout,
    samples: Samples,
    folds: np.ndarray,
    groups: np.ndarray,
) -> tuple[TableFeatures, TableFit]:
    """Return the features, and a fit to the form of the label that one process learns best."""
    features, count = TableFeatures(layout), len(samples)
    prior = features.adapt(samples.inputs, context.tuning.table)
    # If few samples are tuned on, taking them from two folds lets the other folds share the result.
    order = np.random.default_rng(0).permutation(count)
    order = order[np.argsort(folds[order] // 2, kind="stable")]
    points, sample_ids, parameter_ids = add_shifted_points(samples, order, layout.categorical)
    inputs = np.asarray(features.call(points.inputs)[0])
    names, forms = context.list_target_transforms(layout, samples.y), []
    is_separate, axis = (
        has_separate_outputs(samples.y),
        find_curve_axis(samples.y),
    )
    for name in names[:1] if is_separate else names:  # a separate output learns its own transform
        codec = TargetTransform.from_labels(layout, name, samples.x, samples.y)
        targets = np.where(np.isnan(points.y), np.nan, codec.transform(points.x, points.y))
        if is_separate:
            options = [components.split_outputs(codec, targets)]
        else:
            options = [components.decompose_field(codec, targets, count)]
            if (
                axis is not None
                and len(points) == count
                and layout.y.size <= components.MAX_QUANTITIES * layout.y.shape[axis]
            ):
                options.append(components.decompose_curve(codec, targets, count, axis))
        for option in options:
            data = Observations(inputs, option.scores, sample_ids, parameter_ids)
            forms.append(TableFit(data, prior, codec, option, folds, groups, context.tuning))

    def compute_error(form: TableFit) -> float:
        return np.abs((form.predict_shared_labels() - samples.y) / scale).mean()

    scale = components.pool_scale(layout.y.statistics(samples.y)[1])
    return features, min(forms, key=compute_error) if forms[1:] else forms[0]
