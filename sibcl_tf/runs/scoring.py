"""Scores a run: the errors of the stack, of each learner and of the baselines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sibcl_tf.data.chunks import make_batched_function
from sibcl_tf.data.factors import Factor
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.learners.stacking import StackingResult
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.metrics import absolute_error, affine_fit
from sibcl_tf.problems.problem import Problem
from sibcl_tf.problems.reliability import covered
from sibcl_tf.runs.inputs import check_finite


def compute_errors(
    problem: Problem, split: str, predicted: np.ndarray, expected: np.ndarray
) -> dict[str, Any]:
    metrics = {"error": problem.metric, "absolute_error": absolute_error, **problem.other_metrics}
    return {f"{split}_{name}": float(m(predicted, expected).mean()) for name, m in metrics.items()}


def score_intervals(
    prediction: dict[str, np.ndarray], expected: np.ndarray, is_valid: np.ndarray
) -> dict[str, float]:
    """`is_valid` is False for the values of a label under a fixed mask."""
    coverage = covered(prediction, expected).mean(where=is_valid.ravel())
    outside = prediction["outside"].mean()
    return {"interval_coverage": float(coverage), "outside_share": float(outside)}


def compute_noise_floor(problem: Problem, stacking: StackingResult, y: np.ndarray) -> float | None:
    """Return the error that the noise alone would give, or None if it was not estimated."""
    if (fraction := stacking.error_distribution.noise_fraction) is None:
        return None
    return float(problem.metric(y + np.sqrt(fraction) * (stacking.out_of_fold - y), y).mean())


def score_levels(
    context: TrainingContext, stacking: StackingResult, names: Sequence[str]
) -> tuple[list[dict[str, Any]], Factor | None]:
    """Return a row for each validated factor, and the factor with the largest error above that of
    single held-out samples, if any. `names` are the parameters'."""
    problem, expected = context.experiment.problem, context.labelled.y
    max_error, worst = float(problem.metric(stacking.out_of_fold, expected).mean()), None
    rows = []
    for factor, predicted in stacking.between_levels.items():
        error = float(problem.metric(predicted, expected[factor.held_out_mask]).mean())
        parameters = [names[index] for index in factor.columns]
        rows.append({"parameters": parameters, "level_count": len(factor.levels), "error": error})
        if error > max_error:
            max_error, worst = error, factor
    return rows, worst


def predict_by_learner(
    stacking: StackingResult, samples: Samples
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the stack's prediction with its interval, and each learner's `y` by name."""
    models = {fit.name: fit.model for fit in stacking.fits if fit.model}

    def predict(inputs: Inputs) -> tuple[dict[str, Any], dict[str, Any]]:
        by_learner = {name: model.predict(inputs) for name, model in models.items()}
        weighted = [y for name, y in by_learner.items() if stacking.mixture_weights[name]]
        y = stacking.predictor.stack.mix_predictions(weighted)
        return stacking.predictor.interval.predict_interval(inputs, y), by_learner

    sizes = [model.elements_per_sample for model in models.values()]
    elements_per_sample = max(stacking.predictor.elements_per_sample, *sizes)
    prediction, by_learner = make_batched_function(predict, elements_per_sample)(samples.inputs)
    return check_finite(prediction), by_learner


def score_learners(
    context: TrainingContext, stacking: StackingResult, held_out_errors: dict[str, float]
) -> list[dict[str, Any]]:
    """Return a row per learner. `weight` is None if it was pruned, or fitted for comparison."""
    problem, split = context.experiment.problem, context.experiment.config.evaluate_on
    rows = []
    for fit in stacking.fits:
        error = held_out_errors.get(fit.name, np.nan)
        validation = problem.metric(fit.out_of_fold, context.labelled.y)[fit.validated_mask]
        rows.append(
            {
                "name": fit.name,
                "weight": stacking.mixture_weights.get(fit.name),
                "validation_error": float(validation.mean()),
                "validated_on": len(fit.out_of_fold[fit.validated_mask]),
                f"{split}_error": error if np.isfinite(error) else None,
            }
        )
    return rows


def score_baselines(
    problem: Problem,
    labelled: Samples,
    scored: Samples,
    surrogate_solutions: tuple[np.ndarray, np.ndarray] | None,
) -> dict[str, float]:
    predictions = {"constant": np.broadcast_to(np.median(labelled.y, axis=0), scored.y.shape)}
    predictions |= {name: baseline(scored.x) for name, baseline in problem.baselines.items()}
    if surrogate_solutions:
        for_labelled, raw = surrogate_solutions
        gain, offset = affine_fit(for_labelled, labelled.y, axes=(0,))
        predictions |= {"surrogate_raw": raw, "surrogate_fitted": gain * raw + offset}
    return {name: float(problem.metric(y, scored.y).mean()) for name, y in predictions.items()}
