"""A run of every phase on small arrays, for the tests of the training loop."""

import contextlib
from unittest import mock

import numpy as np

from sibcl_tf.config import format_flags

# Odd batches give the replicas slices of unequal size.
SHORT_RUN_SETTINGS = {
    "encoder": "plain",
    "width": 16,
    "pretrain_epochs": 2,
    "contrastive_batch": 21,
    "surrogate_batch": 15,
    "surrogate_steps": 3,
    "folds": 2,
    "finetune_epochs": 2,
    "finetune_steps": 3,
    "finetune_batch": 7,
}


def write_short_run_data(directory):
    """Write the arrays to `directory`, and return the run's flags."""
    x = np.random.default_rng(0).normal(size=(100, 8))
    y = np.tanh(x).sum(axis=1)
    arrays = {"x": x[:20], "y": y[:20], "x_surrogate": x[20:80], "y_surrogate": y[20:80]}
    for name, array in (arrays | {"x_unlabeled": x[80:]}).items():
        np.save(directory / name, array)
    return format_flags(SHORT_RUN_SETTINGS | {"data": directory, "invariances": "flip"})


@contextlib.contextmanager
def skip_reports():
    """Skip the slow parts of a run that do not affect its model."""
    with (
        mock.patch("sibcl_tf.runs.train._write_figures"),
        mock.patch("sibcl_tf.runs.fitting.contradicts_symmetry", return_value=False),
        mock.patch("sibcl_tf.runs.model.Model.write_onnx_cache"),
    ):
        yield
