"""The search over kernel variants: target transforms, features, priors and the surrogate."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.kernel.fitting import KernelFit, KernelVariant, OrbitFeatures
from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.learners.low_fidelity import Refit, fit_low_fidelity_model
from sibcl_tf.model.diffusion import DiffusionFeatures
from sibcl_tf.model.feature_extractors import TextureFeatures
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.networks.resampling import resample_array
from sibcl_tf.problems.invariances import POINT_KINDS
from sibcl_tf.problems.layout import ABSENT, Layout

MAX_DIFFUSION_CELLS = 2**22  # of all labelled fields; each cell gets about 12 channels
WITHOUT_SYMMETRY = "kernel, no symmetry"


def fit_shared_kernels(context: TrainingContext, with_surrogate: bool) -> Iterator[Fit]:
    """Yield a fit for each variant, and one without the declared symmetry for comparison.

    The search is greedy: it adds each option to the best preceding variant.
    """
    layout, labelled = context.experiment.problem.layout, context.labelled
    invariances, config = _filter_invariances(context), context.tuning.kernel
    preprocess = functools.cache(functools.partial(_preprocess, context, layout, labelled))
    fits: dict[KernelVariant, Fit] = {}

    @functools.cache
    def get_features(names: str, has_diffusion: bool, modes: int) -> OrbitFeatures:
        return OrbitFeatures(*preprocess(has_diffusion), labelled, names, modes)

    def fit_variant(names: str, variant: KernelVariant) -> Fit:
        features = get_features(names, variant.has_diffusion, variant.get_mode_count(config))
        return _fit_variant(context, features, variant)

    def fit_and_select(*variants: KernelVariant) -> KernelVariant:
        fits.update({variant: fit_variant(invariances, variant) for variant in variants})
        errors = {v: f.error_multiplier * context.compute_errors(f).mean() for v, f in fits.items()}
        return min(errors, key=errors.__getitem__)

    best = fit_and_select(*map(KernelVariant, context.list_target_transforms(layout, labelled.y)))
    fits_in_memory = not layout.label_translates or labelled.x.size <= MAX_DIFFUSION_CELLS
    if fits_in_memory and context.make_extractors(DiffusionFeatures):
        best = fit_and_select(best._replace(has_diffusion=True))
    best = fit_and_select(best._replace(is_near_linear=True))
    if layout.x.size > config.mode_count and fits_in_memory:
        best = fit_and_select(best._replace(is_fine=True))
    # The errors within groups only rank the kernels, and must not favour them over the networks.
    offset = fits[best].error_multiplier / best.compute_penalty(config)
    for fit in fits.values():
        yield dataclasses.replace(fit, error_multiplier=fit.error_multiplier / offset)
    # Fourier moduli discard the phases, so translations are tested only if a network is fitted.
    is_kernel_only = context.experiment.config.method == "kernel"
    retained = _filter_invariances(context, ("translate",) if is_kernel_only else ())
    if retained != invariances:
        yield Fit(WITHOUT_SYMMETRY, None, fit_variant(retained, best).out_of_fold)
    # With y_cheap as an input, a prediction of it adds nothing.
    uses_surrogate = with_surrogate and layout.cheap_shape == ABSENT
    tune = functools.partial(_tune_on_surrogate, context, best)
    if uses_surrogate and (result := fit_low_fidelity_model(context, tune)):
        model, predicted = result
        samples = dataclasses.replace(labelled, cheap=predicted)
        layout = dataclasses.replace(layout, cheap_shape=predicted.shape[1:])
        fit = _fit_variant(context, _compute_features(context, layout, samples, best), best, model)
        yield dataclasses.replace(fit, error_multiplier=fit.error_multiplier / offset)


def _fit_variant(
    context: TrainingContext,
    features: OrbitFeatures,
    variant: KernelVariant,
    low_fidelity_model: Learnt | None = None,
) -> Fit:
    fitting = KernelFit(features, variant, context.tuning, low_fidelity_model)
    out_of_fold = fitting.cross_validate(context.folds)
    multiplier = _compute_within_group_multiplier(context, fitting, out_of_fold)
    return Fit(
        "kernel, surrogate" if low_fidelity_model else str(variant),
        fitting.model,
        out_of_fold,
        error_multiplier=variant.compute_penalty(context.tuning.kernel) * multiplier,
        uses=("_surrogate",) if low_fidelity_model else ("y_cheap",),
        is_logarithmic=variant.transform_name == "log",
        has_diffusion_features=None if low_fidelity_model else variant.has_diffusion,
        # It holds several copies of the labels, so it is kept only if it is needed.
        predict_held_out=fitting.predict_held_out if context.factors else None,
    )


def _compute_features(
    context: TrainingContext, layout: Layout, samples: Samples, variant: KernelVariant
) -> OrbitFeatures:
    modes = variant.get_mode_count(context.tuning.kernel)
    preprocessed = _preprocess(context, layout, samples, variant.has_diffusion)
    return OrbitFeatures(*preprocessed, samples, _filter_invariances(context), modes)


def _compute_within_group_multiplier(
    context: TrainingContext, fitting: KernelFit, out_of_fold: np.ndarray
) -> float:
    """Return the factor that turns the error on held-out groups into its geometric mean with the
    error on single held-out samples. A few groups alone rank the variants unreliably."""
    labelled = context.labelled
    if len(set(labelled.groups)) > len(labelled) / 2:
        return 1
    within = fitting.predict_held_out(context.folds, np.arange(len(labelled)), retune=False)
    errors = [context.selection_metric(y, labelled.y).mean() for y in (within, out_of_fold)]
    return math.sqrt(errors[0] / errors[1] + context.tuning.kernel.min_within_group_ratio)


def _filter_invariances(
    context: TrainingContext, kinds: tuple[str, ...] = (*POINT_KINDS, "translate")
) -> str:
    return ",".join(str(i) for i in context.experiment.invariances if i.kind in kinds) or "none"


def _preprocess(
    context: TrainingContext, layout: Layout, samples: Samples, has_diffusion: bool
) -> tuple[Preprocessor, tuple[np.ndarray, np.ndarray]]:
    periodic, config = context.experiment.periodic_axes, context.tuning.kernel
    extractors = context.make_extractors(TextureFeatures)[: config.texture_channel_count]
    if has_diffusion:
        extractors += context.make_extractors(DiffusionFeatures)[:1]
    minimum = float(samples.cheap.min()) if samples.cheap.size else 0
    floor = 0 if minimum <= 0 or layout.cheap.has_directions else minimum / 10
    preprocessor = Preprocessor(
        layout, layout.grid_shape, periodic, extractors, layout.label_translates, floor
    )
    compute, size = preprocessor.compute_raw_features, preprocessor.elements_per_sample
    return preprocessor, map_in_batches(compute, size, samples.inputs)


def _tune_on_surrogate(
    context: TrainingContext, variant: KernelVariant, layout: Layout, samples: Samples
) -> Refit:
    if layout.label_translates:  # x must be on the grid of the field
        arguments = layout.x, layout.y.grid_shape, context.experiment.periodic_axes
        x = map_in_batches(lambda x: resample_array(x, *arguments), layout.x.size, samples.x)
        samples = dataclasses.replace(samples, x=x)
        layout = layout.with_shapes(x.shape[1:], layout.label_shape)
    if variant.transform_name not in context.list_target_transforms(layout, samples.y):
        variant = variant._replace(transform_name="standard")
    features = _compute_features(context, layout, samples, variant)
    fitting = KernelFit(features, variant, context.tuning)
    return functools.partial(fitting.fit, fitting.optimize_hyperparameters())
