"""Estimates a run's duration by timing one training step of its network."""

import datetime
import math
import time

import keras
import numpy as np

from sibcl_tf.log import logger
from sibcl_tf.networks.heads import build_network
from sibcl_tf.networks.spec import NetworkSpec
from sibcl_tf.training.recipes import RECIPES
from sibcl_tf.training.spec import TrainingSpec

TIMED_CELLS = 2**15


def count_training_passes(spec: TrainingSpec, n_surrogate: int, n_unlabelled: int) -> int:
    """Return the number of forward and backward passes, one per sample, in the whole run."""
    config, recipe = spec.config, RECIPES[spec.config.method]
    if not recipe.surrogate:
        n_surrogate = 0
    factor_count = len(spec.group.get_label_stabilizer().factors)
    view_count = 2 * (max(1, factor_count) if config.sampling == "independent" else 1)
    passes_per_epoch = n_surrogate
    if recipe.contrastive:
        passes_per_epoch += view_count * (n_surrogate + n_unlabelled)
    snapshot_count = len(config.pretrain_epochs) if passes_per_epoch else 1
    finetuning_passes = config.finetune_epochs * (config.folds - 1) * config.n_labels
    return max(config.pretrain_epochs) * passes_per_epoch + snapshot_count * finetuning_passes


def time_training_pass(spec: NetworkSpec) -> float:
    network = build_network(spec)
    network.compile(keras.optimizers.Adam(), "mse", jit_compile=False)
    count = max(2, TIMED_CELLS // math.prod(spec.grid.grid_shape))
    *inputs, y = (np.ones((count, *t.shape[1:])) for t in (*network.inputs, *network.outputs))
    network.train_on_batch(inputs, y)  # traces the step
    start = time.perf_counter()
    network.train_on_batch(inputs, y)
    return (time.perf_counter() - start) / count


def announce_duration(seconds: float, machine: str, advice: str) -> None:
    duration = datetime.timedelta(minutes=math.ceil(seconds / 60))
    logger.info("Training should take about %s (h:mm:ss) on %s. %s", duration, machine, advice)
