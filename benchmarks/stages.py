"""The three stages of a task's training on random arrays, and the time of a step."""

import dataclasses

import keras
import numpy as np
from timing import seconds

from sibcl_tf.data.samples import Samples
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.networks.heads import build_network
from sibcl_tf.training.finetuning import FineTuning
from sibcl_tf.training.pretraining import make_pretraining_stages
from sibcl_tf.training.spec import TrainingSpec

MAX_ELEMENTS = 2**25  # in a set, so that the full 3D grids fit in memory


def make_stages(experiment):
    """Return the stages of `experiment`, whose hardware settings must be resolved."""
    config, layout, rng = experiment.config, experiment.problem.layout, np.random.default_rng(0)
    keras.utils.set_random_seed(0)

    def make_samples(count):
        count = min(count, MAX_ELEMENTS // np.prod(experiment.grid_shape))
        x = 1 + rng.random((count, *experiment.grid_shape, 1), np.float32)
        return Samples.of(x, rng.random((count, *layout.label_shape), np.float32))

    network_spec = experiment.make_network_spec()
    preprocessor = Preprocessor(layout, experiment.grid_shape, network_spec.periodic)
    spec, labelled = TrainingSpec.of(experiment, preprocessor), make_samples(config.n_labels)
    surrogate, unlabelled = make_samples(config.n_surrogate), make_samples(config.n_unlabelled)
    stages = make_pretraining_stages(spec, build_network(network_spec), surrogate, unlabelled)
    members = [build_network(network_spec) for _ in range(config.folds)]
    ensemble = Ensemble(preprocessor, TargetTransform(layout, "raw"), members, "none")
    folds, replay = np.arange(config.n_labels) % config.folds, surrogate if config.replay else None
    return [*stages, FineTuning(spec, ensemble, labelled, labelled, folds, replay).stage]


def limit_steps(stage, max_steps):
    """Shorten the epochs of `stage`, which must not have run yet."""
    stage.batches = dataclasses.replace(stage.batches, steps=min(stage.batches.steps, max_steps))


def time_step(stage, max_steps):
    limit_steps(stage, max_steps)
    steps = stage.batches.steps
    return seconds(stage.run_epoch, repeats=1 if steps > 1 else 3) / steps
