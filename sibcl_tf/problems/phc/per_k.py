"""`--method=per_k`: one small network for all k-points, so that each label is 364 examples."""

import math
from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras import ops

from sibcl_tf.config import Config
from sibcl_tf.data.batches import Batches, make_supervised_batches, zip_batches
from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.model.part import Learnt, flatten_samples
from sibcl_tf.networks.blocks import apply_dense_layers
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.phc import BAND_SHAPE
from sibcl_tf.problems.phc.transforms import EMPTY_LATTICE
from sibcl_tf.problems.phc.wave_couplings import K_STEPS, WAVE_COUNT, compute_wave_couplings
from sibcl_tf.symmetry.group import Group
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.hardware import resolve_hardware_settings
from sibcl_tf.training.loop import Stage, run_epochs
from sibcl_tf.training.phases import Joint, Phase, Supervised

LAYER_COUNT, GAIN = 3, 10  # GAIN scales the relative deviation from the empty lattice to order 1
BANDS, *GRID = BAND_SHAPE
# (2, points): the index of each k, and of its −k, in the flattened grid.
K_INDICES = np.array([np.ravel_multi_index((s * K_STEPS + GRID[0] // 2).T, GRID) for s in (1, -1)])


class PerK(Learnt, stored_name="PerK"):
    """Averages the `members`, and the k-points that coincide on a mirror line."""

    elements_per_sample = len(K_STEPS) * WAVE_COUNT**2 // 2

    def __init__(self, members: Sequence[keras.Model]):
        super().__init__()
        self.members = list(members)

    def predict(self, inputs: Inputs) -> Tensor:
        return self._decode(inputs.x, ops.mean(self._predict_members(inputs.x), axis=0))

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        predictions = self._predict_members(inputs.x)
        spread = ops.sqrt(ops.mean(ops.var(predictions, axis=0), axis=(1, 2)))
        # The mean over the four wedges is invariant under the point group.
        orbit = ops.reshape(ops.mean(predictions, axis=0), (-1, 4, len(K_STEPS) // 4, BANDS))
        return [flatten_samples(ops.mean(orbit, axis=1))], spread

    def predict_held_out(self, eps: Tensor, fold: Tensor) -> Tensor:
        fold_mask = ops.transpose(ops.one_hot(fold, len(self.members)))[..., None, None]
        return self._decode(eps, ops.sum(fold_mask * self._predict_members(eps), axis=0))

    @staticmethod
    def _decode(eps: Tensor, outputs: Tensor) -> Tensor:
        incidence = np.eye(math.prod(GRID), dtype="f4")[K_INDICES].sum(axis=0)
        ratios = ops.matmul(ops.swapaxes(outputs, 1, 2), incidence / incidence.sum(axis=0) / GAIN)
        ratios = ops.cast(ops.reshape(ratios, (-1, *BAND_SHAPE)), "float64")
        return EMPTY_LATTICE.inverse(eps, ratios)

    def _predict_members(self, eps: Tensor) -> Tensor:
        rows = _flatten_points(compute_wave_couplings(eps))
        predictions = ops.stack([member([rows, rows[:, :0]]) for member in self.members])
        return ops.reshape(predictions, (len(self.members), -1, len(K_STEPS), BANDS))


def fit_per_k(context: TrainingContext) -> Iterator[Fit]:
    config = resolve_hardware_settings(context.experiment).config
    labelled, folds = context.labelled, context.folds
    examples, fold_count = _make_examples(labelled), folds.max() + 1
    surrogate = context.source.load_surrogate(np.asarray) if config.replay else None
    keras.utils.set_random_seed(config.seed)
    members = [_build_network(examples.x.shape[1], config) for _ in range(fold_count)]

    def make_phase(samples: Samples, rows: list[np.ndarray], size: int) -> tuple[Phase, Batches]:
        phase = Supervised(members, LOSSES[config.finetune_loss])
        return phase, make_supervised_batches(samples, [rows], Group(), size, config.finetune_steps)

    rows = [np.flatnonzero(np.repeat(folds, len(K_STEPS)) != fold) for fold in range(fold_count)]
    phase, batches = make_phase(examples, rows, config.finetune_batch)
    if surrogate and surrogate.y.shape[1:] == BAND_SHAPE:
        replay = _make_examples(surrogate)
        rows = [np.arange(len(replay))] * fold_count
        side, side_batches = make_phase(replay, rows, config.surrogate_batch)
        phase = Joint(side, phase, config.replay, ("surrogate", "label"))
        batches = zip_batches([side_batches, batches])
    schedule = config.finetune_rate, config.finetune_epochs, config
    epoch_schedule = [Stage("finetune", phase, batches, *schedule)] * config.finetune_epochs
    for _ in run_epochs("Training", epoch_schedule, context.training_log, {}):
        pass
    model = PerK(members)
    out_of_fold = map_in_batches(
        model.predict_held_out, model.elements_per_sample, labelled.x, folds
    )
    yield Fit("per_k", model, out_of_fold, uses=("_surrogate",) if isinstance(phase, Joint) else ())


def _build_network(feature_count: int, config: Config) -> keras.Model:
    """Return an MLP with the empty second input, for values, that the training phases pass."""
    inputs = [keras.Input((feature_count,)), keras.Input((0,))]
    hidden = apply_dense_layers(inputs[0], [config.width] * LAYER_COUNT, config.activation)
    return keras.Model(inputs, keras.layers.Dense(BANDS)(hidden))


def _make_examples(samples: Samples) -> Samples:
    def compute_rows(eps: Tensor, bands: Tensor) -> list[Tensor]:
        ratios = EMPTY_LATTICE.forward(eps, ops.cast(bands, "float64"))
        ratios = ops.take(ops.reshape(ratios, (-1, BANDS, math.prod(GRID))), K_INDICES[0], axis=-1)
        targets = ops.cast(GAIN * ops.swapaxes(ratios, 1, 2), "float32")
        return [_flatten_points(compute_wave_couplings(eps)), _flatten_points(targets)]

    return Samples.of(*map_in_batches(compute_rows, PerK.elements_per_sample, samples.x, samples.y))


def _flatten_points(points: Tensor) -> Tensor:
    return ops.reshape(points, (-1, points.shape[-1]))
