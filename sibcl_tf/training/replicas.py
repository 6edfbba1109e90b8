"""Data-parallel training. Every replica draws the same batch and computes on its own slice."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from sibcl_tf.data.batches import Shard
from sibcl_tf.errors import InputError
from sibcl_tf.symmetry.symmetry import Tensor


@functools.cache
def get_strategy(distribute: str) -> tf.distribute.Strategy:
    if distribute == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy(devices)
    if distribute == "multi_worker":
        _check_cluster(os.environ.get("TF_CONFIG", ""))
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.get_strategy()


@contextlib.contextmanager
def enter_strategy_scope(strategy: tf.distribute.Strategy) -> Iterator[None]:
    try:
        with strategy.scope():
            yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise ConnectionError(
            "Another worker has stopped; restart all workers to resume the run."
        ) from error


def get_replica_count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def is_chief() -> bool:
    """Return True if this process writes the run's files."""
    return (
        not tf.distribute.has_strategy() or tf.distribute.get_strategy().extended.should_checkpoint
    )


def get_shard() -> Shard:
    index = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
    return Shard(int(index), get_replica_count())


def compute_shard_weight(shard: Tensor) -> Tensor:
    """Return the weight of this replica's mean over `shard` in the mean over the whole batch."""
    if get_replica_count() == 1:
        return 1
    row_count = tf.cast(tf.shape(shard)[0], tf.float32)
    return row_count / tf.distribute.get_replica_context().all_reduce("MEAN", row_count)


def all_gather_batch(shard: Tensor) -> Tensor:
    """Concatenate every replica's `shard`. Gradients flow back to each replica."""
    if get_replica_count() == 1:
        return shard
    gathered = tf.distribute.get_replica_context().all_gather(shard, axis=0)
    return tf.ensure_shape(gathered, (None, *shard.shape[1:]))


def check_workers_match(number: int = 0) -> bool:
    """Wait for every worker, and return True if all of them passed the same `number`."""
    strategy = tf.distribute.get_strategy()
    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant([number]))
    return bool(np.all(strategy.gather(values, axis=0) == number))


def _check_cluster(text: str) -> None:
    try:
        config = json.loads(text)
        index, addresses = config["task"]["index"], config["cluster"][config["task"]["type"]]
        valid = index in range(len(addresses)) and config["cluster"].keys() <= {"chief", "worker"}
    except ValueError, KeyError, TypeError:
        valid = False
    if not valid:
        raise InputError(
            "--distribute=multi_worker needs TF_CONFIG to list the workers and name this one, "
            f"but it is {text!r}."
        )
