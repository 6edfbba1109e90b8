"""Distils the fold networks into one, so that predicting a field takes fewer forward passes."""

import math

import keras
import numpy as np

from sibcl_tf.data.batches import make_supervised_batches
from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.data.storage import concatenate_arrays
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.networks.layers import clone_with_weights
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.loop import Stage, TrainingLog, run_epochs
from sibcl_tf.training.phases import Supervised
from sibcl_tf.training.spec import TrainingSpec

LEARNING_RATE_FACTOR = 0.4  # multiplies `finetune_rate`, since the student starts as a member
DRAWS_PER_MIXTURE = 8  # with fewer, labelling the mixtures costs about as much as training
LABELS_PER_MIXTURE = 0.6  # the minimum ratio in a batch
CHECK_COUNT = 128  # inputs on which the student is compared with the members
MAX_ELEMENTS = 2**24  # summed over all mixtures


def distill_ensemble(
    spec: TrainingSpec, ensemble: Ensemble, prepared: Samples, training_log: TrainingLog
) -> keras.Model | None:
    """Train a student for one fold's epochs, on all labels and the members' mean for mixtures.

    Returns None if it fails `_matches_members`, since no held-out label is left to validate it.
    """
    config, student = spec.config, clone_with_weights(ensemble.members[0])
    epochs, sizes = config.finetune_epochs, (config.finetune_batch, config.finetune_steps)
    max_count = MAX_ELEMENTS // (prepared.x[0].size + prepared.y[0].size)
    count = max(1, min(epochs * math.prod(sizes) // DRAWS_PER_MIXTURE, max_count))
    rng = np.random.default_rng(config.seed)
    inputs = _sample_mixtures(prepared, count, rng)

    def predict_mean(*batch: Tensor) -> Tensor:
        outputs = [member(list(batch), training=False) for member in ensemble.members]
        return sum(outputs) / len(outputs)

    mixtures = *inputs, map_in_batches(predict_mean, ensemble.elements_per_sample, *inputs)
    pairs = zip(mixtures, (prepared.x, prepared.params, prepared.y), strict=True)
    x, params, y = map(concatenate_arrays, pairs)
    labels = np.arange(max(len(prepared), round(LABELS_PER_MIXTURE * count))) % len(prepared)
    rows = np.r_[:count, count + labels]
    batches = make_supervised_batches(Samples.of(x, y, params), [[rows]], spec.group, *sizes)
    phase = Supervised([student], LOSSES[config.finetune_loss])
    rate = LEARNING_RATE_FACTOR * config.finetune_rate
    stage = Stage("distil", phase, batches, rate, epochs, config)
    for _ in run_epochs("Distilling", [stage] * epochs, training_log, {}):
        pass
    unseen = _sample_mixtures(prepared, min(count, CHECK_COUNT), rng)
    return student if _matches_members(student, ensemble, unseen, prepared) else None


def _matches_members(
    student: keras.Model, ensemble: Ensemble, unseen: list[np.ndarray], prepared: Samples
) -> bool:
    """Return True if `student` is at least as accurate as the average member in every channel.

    The references are the members' mean on the `unseen` inputs, and the labels of `prepared`.
    """
    count, axes = len(ensemble.members), ensemble.codec.layout.y.statistics_axes

    def predict_all(*inputs: Tensor) -> Tensor:
        networks = [student, *ensemble.members]
        return keras.ops.stack([network(list(inputs), training=False) for network in networks], 1)

    def compute_errors(outputs: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = [np.abs(y - expected).mean(axes) for y in outputs.swapaxes(0, 1)]
        return errors[0], np.mean(errors[1:], axis=0)

    elements_per_sample = count * ensemble.elements_per_sample
    outputs = map_in_batches(predict_all, elements_per_sample, *unseen)
    deviation, member_deviation = compute_errors(outputs, outputs[:, 1:].mean(axis=1))
    subset = prepared[:: 1 + len(prepared) // CHECK_COUNT]
    outputs = map_in_batches(predict_all, elements_per_sample, subset.x, subset.params)
    error, members_error = compute_errors(outputs, subset.y)

    # Correct for each member's contribution to the mean, which reduces its deviation.
    member_deviation *= math.sqrt((count + 1) / (count - 1))
    return bool((deviation <= member_deviation).all() and (error <= members_error).all())


def _sample_mixtures(prepared: Samples, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return `count` grids and parameter vectors, each mixed from a random pair of samples.

    Half are convex combinations, which suit smooth inputs. The rest cross-fade along a
    low-frequency cosine, which leaves two-phase inputs mostly binary.
    """
    first, second = rng.integers(len(prepared), size=(2, count))
    shape = prepared.x.shape[1:-1]
    positions = np.indices(shape).reshape(len(shape), -1) / np.array(shape)[:, None]
    phases = rng.integers(-1, 2, (count, len(shape))) @ positions + rng.random((count, 1))
    grid_weights = np.clip(0.5 + np.cos(2 * np.pi * phases), 0, 1).astype("f4")
    grid_weights[::2] = rng.uniform(0, 0.5, (len(grid_weights[::2]), 1))
    weights = grid_weights.reshape(count, *shape, 1), grid_weights[:, :1]
    return [
        array[first] + weight * (array[second] - array[first])
        for array, weight in zip((prepared.x, prepared.params), weights, strict=True)
    ]
