"""Fits and scores a job in memory. Only the caller's `TrainingLog` can make it write a file."""

import dataclasses
import json
import time
from typing import Any, NamedTuple

import numpy as np

from sibcl_tf import __version__
from sibcl_tf.data.overlap import remove_split_overlap
from sibcl_tf.data.samples import Samples, Source
from sibcl_tf.data.user import UserSource
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.learners.stacking import StackingResult, contradicts_symmetry, fit_stack
from sibcl_tf.log import logger
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.problems.outputs import score_outputs
from sibcl_tf.reporting.summary import summarize_data
from sibcl_tf.runs import scoring, warm_start
from sibcl_tf.runs.directory import FORMAT_VERSION, RunDirectory
from sibcl_tf.runs.job import Job
from sibcl_tf.runs.record import RunRecord
from sibcl_tf.runs.storage import load_snapshots
from sibcl_tf.training.fit import Pretrained
from sibcl_tf.training.loop import TrainingLog


class Evaluation(NamedTuple):
    """The predictions that a run's reported errors come from."""

    split: str  # "test", "dev" or "cross-validated"
    samples: Samples
    prediction: dict[str, np.ndarray]
    scores: dict[str, float]


@isolate_keras_settings()
def fit_job(
    job: Job, training_log: TrainingLog | None = None, pretrained_in: RunDirectory | None = None
) -> tuple[RunRecord, Evaluation]:
    """Fit the learners of `job`, stack them, calibrate the intervals and score the result.

    `pretrained_in` is a finished run whose pre-training is reused.
    """
    start = time.monotonic()
    context, stacking, is_contradicted = fit_learners(
        job, training_log or TrainingLog(), pretrained_in
    )
    evaluation, result = _evaluate(job, context, stacking)
    config, fit = job.experiment.config, stacking.pretrained
    pretrained = fit.pretrained if fit else None
    auxiliary = warm_start.select_auxiliary_arrays(job.data, job.experiment) if job.data else {}
    used = {"x", "y", "x_params", "groups", "_test"}.union(*(f.uses for f in stacking.fits))
    result = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        **result,
        "pretraining_phases": pretrained.phases if pretrained else (),
        "pretraining_epochs": config.pretrain_epochs[fit.snapshot] if fit else 0,
        "pretraining_digest": warm_start.compute_pretraining_digest(job.data, job.experiment),
        "auxiliary": list(auxiliary),
        "read": summarize_data(job.experiment, job.data, used),
        "notes": job.data.notes if job.data else (),
        "tuning": dataclasses.asdict(context.tuning),
        "device": job.device_name,
        **job.metadata,
        "symmetry_contradicted": is_contradicted,
        "seconds": round(time.monotonic() - start, 1),
    }
    record = RunRecord(
        predictor=stacking.predictor,
        result=json.loads(json.dumps(result, allow_nan=False)),  # as it is after loading
        flagfile=job.flagfile,
        labelled=context.labelled,
        out_of_fold=stacking.out_of_fold,
        pretrained=pretrained.ensemble if pretrained else None,
        auxiliary=auxiliary,
    )
    return record, evaluation


def fit_learners(
    job: Job, training_log: TrainingLog, pretrained_in: RunDirectory | None
) -> tuple[TrainingContext, StackingResult, bool]:
    """Run the part of `fit_job` that all workers share.

    The last value tells whether the labels contradict a symmetry that the user declared.
    """
    config = job.experiment.config
    for note in job.data.notes if job.data else ():
        logger.warning("%s.", note)
    source, is_unchanged = _open_source(job)
    pretrained, pretrained_in = None, pretrained_in or (job.source_run if is_unchanged else None)
    if pretrained_in:
        phases = tuple(pretrained_in.load_result()["pretraining_phases"])
        pretrained = Pretrained(load_snapshots(pretrained_in / "pretrained.keras"), phases)
    labelled = source.load_labelled()
    folds = assign_folds(labelled.groups, config.folds, config.seed)
    context = TrainingContext(job.experiment, source, labelled, folds, training_log, pretrained)
    stacking = fit_stack(context)
    return context, stacking, not config.task and contradicts_symmetry(context, stacking)


def _open_source(job: Job) -> tuple[Source, bool]:
    """Return the job's source, and False if overlap was removed from a task's surrogate set."""
    data, experiment = job.data, job.experiment
    if data and not experiment.problem.simulator:
        return UserSource(data, experiment), True
    from sibcl_tf.data.generated import GeneratedSource  # TFDS takes seconds to import

    task = GeneratedSource(experiment, job.request.data_dir)
    if not data:
        return task, True
    if "x_surrogate" in data.arrays:
        return UserSource(data, experiment, task), True
    surrogate = task.load_surrogate(np.asarray)
    arrays = data.arrays | {"x_surrogate": surrogate.x, "y_surrogate": surrogate.y}
    data = remove_split_overlap(dataclasses.replace(data, arrays=arrays, notes=()), experiment)
    for note in data.notes:
        logger.warning("%s.", note)
    is_complete = len(data.arrays.get("x_surrogate", ())) == len(surrogate)
    return UserSource(data, experiment, task), is_complete


def _evaluate(
    job: Job, context: TrainingContext, stacking: StackingResult
) -> tuple[Evaluation, dict[str, Any]]:
    """Return the evaluation, and its part of the run's result."""
    problem, config, labelled = job.experiment.problem, job.experiment.config, context.labelled
    scores = scoring.compute_errors(problem, "validation", stacking.out_of_fold, labelled.y)
    split, samples, prediction = "cross-validated", labelled, stacking.validation
    factors, worst = scoring.score_levels(context, stacking, job.schema.parameter_names)
    if worst:
        samples = labelled[worst.held_out_mask]
        prediction = stacking.predict_between_levels(worst, samples)
        scores["validation_error_on_levels"] = scores["validation_error"]
        scores |= scoring.compute_errors(problem, "validation", prediction["y"], samples.y)
    learner_errors: dict[str, float] = {}
    is_valid = job.data.valid_label_mask if job.data else np.array(True)
    if held_out := context.source.load_held_out():  # read only now, with every choice made
        split, samples = config.evaluate_on, held_out
        prediction, learner_predictions = scoring.predict_by_learner(stacking, samples)
        learner_errors = {
            n: float(problem.metric(y, samples.y).mean()) for n, y in learner_predictions.items()
        }
        scores |= scoring.compute_errors(problem, split, prediction["y"], samples.y)
        scores |= scoring.score_intervals(prediction, samples.y, is_valid)
    surrogate_solutions = context.source.load_surrogate_solutions()
    return Evaluation(split, samples, prediction, scores), {
        "method": config.method,
        "n_labels": config.n_labels,
        "n_groups": len(set(labelled.groups)),
        "seed": config.seed,
        "test_error": None,
        **scores,
        "factors": factors,
        "error_distribution": dataclasses.asdict(stacking.error_distribution),
        "noise_floor": scoring.compute_noise_floor(problem, stacking, labelled.y),
        **score_outputs(
            problem, job.schema.output_names, prediction["y"] * is_valid, samples.y * is_valid
        ),
        "learners": scoring.score_learners(context, stacking, learner_errors),
        "baselines": scoring.score_baselines(
            problem, labelled, held_out or labelled, surrogate_solutions
        ),
    }
