"""A run directory around `fit_job`: its lock, checkpoints, logs, figures and files."""

import contextlib

import numpy as np

from sibcl_tf.atomic import atomic
from sibcl_tf.errors import InputError
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.log import logger
from sibcl_tf.reporting.drawing import EvaluationResult
from sibcl_tf.reporting.figures import plot_run_figures
from sibcl_tf.reporting.tensorboard import TensorBoardWriter
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.fitting import Evaluation, fit_job, fit_learners
from sibcl_tf.runs.job import Job
from sibcl_tf.runs.record import write_record
from sibcl_tf.training.loop import TrainingLog
from sibcl_tf.training.replicas import (
    check_workers_match,
    enter_strategy_scope,
    get_strategy,
    is_chief,
)


def train(job: Job, pretrained_in: RunDirectory | None = None) -> None:
    """Continue from the job's checkpoints. `pretrained_in` is a run with the same pre-training."""
    strategy = get_strategy(job.request.distribute)
    with isolate_keras_settings(), enter_strategy_scope(strategy):
        if not check_workers_match(int(job.identity[:7], 16)):
            raise InputError("The workers were given different flags or data.")
        if is_chief():
            _train_and_write(job, pretrained_in)
        else:
            training_log = TrainingLog(checkpoint_directory=job.checkpoint_directory)
            fit_learners(job, training_log, pretrained_in)
        check_workers_match()  # a barrier, so that every worker finds the run finished


def _train_and_write(job: Job, pretrained_in: RunDirectory | None) -> None:
    with job.directory.lock():
        if job.is_finished():  # another process has just finished it
            return
        is_resuming = job.checkpoint_directory.exists()
        job.directory.start(job.flagfile, is_resuming)
        if is_resuming:
            logger.info("Continuing the unfinished run in %s.", job.directory.path)
        print(f"Training on the {job.device_name}.", flush=True)
        with contextlib.closing(TensorBoardWriter(job.directory / "tensorboard")) as writer:
            writer.write_text("flags", job.flagfile)
            training_log = TrainingLog(writer.write_scalars, job.checkpoint_directory)
            record, evaluation = fit_job(job, training_log, pretrained_in)
            writer.write_scalars("result", 0, evaluation.scores)
            _write_figures(job, evaluation, writer)
        write_record(record, job.directory)


def _write_figures(job: Job, evaluation: Evaluation, writer: TensorBoardWriter) -> None:
    problem, (split, samples, prediction, _) = job.experiment.problem, evaluation
    errors, names = problem.metric(prediction["y"], samples.y), job.schema.output_names
    parameters = {
        p.name: np.array([*p.levels, ""])[column.astype(int)] if p.levels else column
        for p, column in zip(job.schema.parameters, samples.params.T, strict=True)
    }
    result = EvaluationResult(
        split,
        problem.layout,
        samples.x,
        samples.y,
        prediction,
        errors,
        names,
        job.schema.abscissa,
        parameters,
    )
    for title, figure in plot_run_figures(result, problem.figure).items():
        with atomic(job.directory / "figures" / f"{title}.png") as partial:
            figure.savefig(partial, dpi=100)
            writer.write_image(partial)
