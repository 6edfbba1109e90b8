"""Entry points that import TensorFlow lazily."""

from __future__ import annotations  # or inspect.signature would look for the unloaded Model

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.job import Job
from sibcl_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from sibcl_tf.runs.model import Model


def fit_in_memory(job: Job) -> Model:
    """Fit `job` without its run directory."""
    start_tensorflow()
    from sibcl_tf.runs.fitting import fit_job
    from sibcl_tf.runs.model import Model

    return Model(fit_job(job)[0])


def ensure_trained(
    job: Job, pretrained_in: RunDirectory | None = None, quiet: bool = False
) -> None:
    """Train `job` in its run directory, unless that run is complete."""
    if not job.is_finished():
        job.directory.check_can_start(job.flagfile)
        start_tensorflow()
        from sibcl_tf.runs.train import train

        with contextlib.redirect_stdout(None) if quiet else contextlib.nullcontext():
            train(job, pretrained_in)


def train_and_export(job: Job) -> Model | None:
    """Train `job`, write `predict.onnx` and return the model; None if the run was complete."""
    if job.is_finished():
        return None
    ensure_trained(job)
    model = load(job.directory.path)
    model.write_onnx_cache(job.directory)
    return model


def load(run_dir: str | Path) -> Model:
    """Open the finished run in `run_dir`, as `train` or `Model.save` wrote it."""
    directory = RunDirectory(Path(run_dir).expanduser())
    directory.load_result()
    start_tensorflow()
    from sibcl_tf.keras_settings import isolate_keras_settings
    from sibcl_tf.runs.model import Model
    from sibcl_tf.runs.record import StoredRun

    with isolate_keras_settings():
        return Model(StoredRun(directory))
