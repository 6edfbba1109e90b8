"""Cross-validation that holds out whole levels of each swept parameter."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sibcl_tf.data.factors import Factor
from sibcl_tf.learners.kernels import fit_kernels
from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.model.folds import assign_folds


@dataclasses.dataclass(frozen=True)
class LevelValidation:
    factor: Factor
    # Each fit's predictions for the samples of `factor.held_out_mask`; none if it is discrete.
    predictions: Sequence[np.ndarray]


def validate_levels(context: TrainingContext, fits: Sequence[Fit]) -> list[LevelValidation]:
    """Validate `fits` on each factor of `context` whose held-out levels have a larger error.

    Retraining a network for each factor would take minutes, so its prediction is shifted by the
    change in the best kernel's when a level is held out.
    """
    if not context.factors:
        return []
    refittable = [fit for fit in fits if fit.predict_held_out] or fit_kernels(context, False)
    refittable = [fit for fit in refittable if fit.model]
    reference = min(refittable, key=lambda fit: context.compute_errors(fit).mean())
    validations, min_ratio = [], context.tuning.stack.min_level_error_ratio
    for factor in context.factors:
        mask = factor.held_out_mask

        def compute_error(predicted: np.ndarray, mask: np.ndarray = mask) -> float:
            return context.selection_metric(predicted, context.labelled.y[mask]).mean()

        screened = _predict_levels(reference, factor, fold_count=2, retune=False)
        if compute_error(screened) < min_ratio * compute_error(reference.out_of_fold[mask]):
            continue
        predictions = []
        if not factor.is_discrete:
            fold_count = context.experiment.config.folds
            by_name = {f.name: _predict_levels(f, factor, fold_count, True) for f in refittable}
            errors = [compute_error(predicted) for predicted in by_name.values()]
            best = refittable[np.argmin(errors)]
            shift = by_name[best.name] - best.out_of_fold[mask]
            predictions = [by_name.get(fit.name, fit.out_of_fold[mask] + shift) for fit in fits]
        validations.append(LevelValidation(factor, predictions))
    return validations


def _predict_levels(fit: Fit, factor: Factor, fold_count: int, retune: bool) -> np.ndarray:
    assert fit.predict_held_out
    mask, folds = factor.held_out_mask, np.full(len(factor.level_ids), -1)
    folds[mask] = assign_folds(factor.level_ids[mask], fold_count, 0)
    return fit.predict_held_out(folds, factor.level_ids, retune)[mask]
