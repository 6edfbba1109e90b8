"""A model of the surrogate set, whose prediction then serves as `y_cheap`."""

from collections.abc import Callable

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.model.part import Learnt
from sibcl_tf.problems.layout import Layout

MAX_SURROGATE_SAMPLES, MAX_SURROGATE_VALUES = 2000, 2**22
type Refit = Callable[[np.ndarray], Learnt]  # fits the samples of a mask, with fixed tuning


def fit_low_fidelity_model(
    context: TrainingContext, tune: Callable[[Layout, Samples], Refit]
) -> tuple[Learnt, np.ndarray] | None:
    """Return a model fitted to the surrogate, and its predictions for the labelled inputs.

    Each fold is predicted without its paired surrogate samples, as new inputs will be.
    """
    labelled, paired = context.labelled, context.source.get_paired_surrogate_samples()
    sets = [s for s in (paired, context.source.load_surrogate(np.asarray)) if s]
    if not sets:
        return None
    max_count = MAX_SURROGATE_VALUES // (sets[0].x[0].size + sets[0].y[0].size)
    max_count = int(np.clip(max_count, 2, MAX_SURROGATE_SAMPLES))
    sets = [s[np.linspace(0, len(s) - 1, min(len(s), max_count), dtype=int)] for s in sets]
    samples = Samples.concatenate(sets)
    folds = np.full(len(samples), -1)
    if paired:
        group_folds = dict(zip(labelled.groups, context.folds, strict=True))
        folds[: len(sets[0])] = [group_folds.get(group, -1) for group in sets[0].groups]
    if min((folds != fold).sum() for fold in set(context.folds)) < 2:
        return None
    layout = context.experiment.problem.layout.with_shapes(samples.x.shape[1:], samples.y.shape[1:])
    refit, predicted = tune(layout, samples), np.empty((len(labelled), *layout.label_shape))
    masks = [(folds != fold, context.folds == fold) for fold in set(folds) - {-1}]
    for mask, rows in [*masks, (np.ones(len(folds), bool), ~np.isin(context.folds, folds))]:
        model = refit(mask)
        if rows.any():
            predict, size = model.predict_from_finer_grid, model.elements_per_sample
            predicted[rows] = map_in_batches(predict, size, labelled[rows].inputs)
    return model, predicted
