"""Pre-training: the contrastive and surrogate phases, on a shared encoder."""

import keras
import numpy as np

from sibcl_tf.data.batches import (
    Batches,
    make_contrastive_batches,
    make_supervised_batches,
    zip_batches,
)
from sibcl_tf.data.samples import Samples
from sibcl_tf.networks.heads import strip_corrections
from sibcl_tf.networks.layers import clone_with_weights
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.objectives import OBJECTIVES
from sibcl_tf.training.checkpoints import LoopState
from sibcl_tf.training.loop import Stage, TrainingLog, run_epochs
from sibcl_tf.training.phases import Contrastive, Joint, Phase, Supervised
from sibcl_tf.training.recipes import RECIPES, interleave_stages
from sibcl_tf.training.spec import TrainingSpec


def pretrain(
    spec: TrainingSpec,
    network: keras.Model,
    surrogate: Samples | None,
    unlabelled: Samples | None,
    training_log: TrainingLog,
) -> list[keras.Model]:
    """Train `network` on the preprocessed sets. Return a snapshot for each `pretrain_epochs`."""
    config = spec.config
    stages = make_pretraining_stages(spec, network, surrogate, unlabelled)
    if not stages:
        return [network]
    epochs = max(config.pretrain_epochs)
    epoch_schedule = interleave_stages(
        stages, epochs, epochs if config.schedule == "sequential" else config.interval
    )
    snapshots: LoopState = {}
    for stage in run_epochs("Pre-training", epoch_schedule, training_log, snapshots):
        if stage is stages[-1] and stage.epoch in config.pretrain_epochs:
            snapshots[str(stage.epoch)] = network.get_weights()
    return [clone_with_weights(network, snapshots[str(epoch)]) for epoch in config.pretrain_epochs]


def make_pretraining_stages(
    spec: TrainingSpec, network: keras.Model, surrogate: Samples | None, unlabelled: Samples | None
) -> list[Stage]:
    config = spec.config
    phases: list[tuple[str, Phase, Batches, float]] = []
    if RECIPES[config.method].contrastive and (surrogate or unlabelled):
        contrastive, views = _make_contrastive_phase(spec, network, surrogate, unlabelled)
        phases.append(("contrastive", contrastive, views, config.contrastive_rate))
    if surrogate:
        supervised, labels = _make_surrogate_phase(spec, network, surrogate)
        phases.append(("surrogate", supervised, labels, config.surrogate_rate))
    if config.schedule == "joint" and len(phases) == 2:
        # One optimiser has one rate, so the ratio of the two becomes the ratio of the losses.
        weight = config.contrastive_rate / config.surrogate_rate
        joint = Joint(contrastive, supervised, weight, ("contrastive", "surrogate"))
        phases = [("joint", joint, zip_batches([views, labels]), config.surrogate_rate)]
    return [Stage(*phase, max(config.pretrain_epochs), config) for phase in phases]


def _make_contrastive_phase(
    spec: TrainingSpec, network: keras.Model, surrogate: Samples | None, unlabelled: Samples | None
) -> tuple[Contrastive, Batches]:
    config, group = spec.config, spec.group.get_label_stabilizer()
    encoder = network.get_layer("encoder")
    objective = OBJECTIVES[config.contrastive](encoder, spec.projector_width, config)
    batches = make_contrastive_batches(
        surrogate.x if surrogate else None,
        unlabelled.x if unlabelled else None,
        group,
        config.sampling,
        config.contrastive_batch,
    )
    return Contrastive(objective), batches


def _make_surrogate_phase(
    spec: TrainingSpec, network: keras.Model, samples: Samples
) -> tuple[Supervised, Batches]:
    config, group = spec.config, spec.group
    batches = make_supervised_batches(
        samples, [[np.arange(len(samples))]], group, config.surrogate_batch, config.surrogate_steps
    )
    loss = LOSSES[spec.problem.surrogate_loss]
    return Supervised([strip_corrections(network)], loss), batches
