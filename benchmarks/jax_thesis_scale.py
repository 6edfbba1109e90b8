"""Train the thesis's full-size DOS network as SIB-CL and its baselines, on Keras's JAX backend.

    KERAS_BACKEND=jax python benchmarks/jax_thesis_scale.py

The data, network, group action, losses and pre-training settings are those of `--task=phc_dos
--preset=paper`. The training loop is this file's, and fine-tunes one network on all 100 labels.
For each method and seed, the setting with the lowest development error is selected, and
only that setting is scored on the test set. JAX and Optax are not dependencies of the package.
"""

import functools
import itertools
import math
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np
from absl import app, flags
from jax_training import (
    ADAM,
    BaseTrainer,
    check_finite,
    compile_training_loop,
    configure_backend,
    format_errors,
    sample_indices,
)
from timing import heading, row

from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.objectives.simclr import compute_nt_xent_loss
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.symmetry.group import VIEW_SAMPLERS

METHOD_NAMES = ["sibcl", "tl_i", "sl_i", "sl"]
METHODS = flags.DEFINE_list("methods", METHOD_NAMES, "The methods to train.")
SEEDS = flags.DEFINE_list("seeds", "0,1,2", "Each selects the labels, weights and batches.")
PRETRAIN_EPOCHS = flags.DEFINE_list("pretrain_epochs", "100,200,400", "The snapshots to fine-tune.")
FINETUNE_RATES = flags.DEFINE_list("finetune_rates", "1e-4,1e-3", "The peak learning rates to try.")
FINETUNE_STEPS = flags.DEFINE_list("finetune_steps", "400,1600,6400", "The step counts to try.")
SCORE_TEST = flags.DEFINE_boolean("score_test", True, "Score the selected setting on the test set.")

PROBLEM = PROBLEMS["phc_dos"]
STEPS_PER_CALL = 400  # in fine-tuning, so that all step counts share one compiled loop


class Setting(NamedTuple):
    pretrain_epochs: int
    finetune_rate: float
    finetune_steps: int


class Trainer(BaseTrainer):
    """The compiled phases of one network, which all methods and seeds share."""

    def __init__(self, experiment):
        super().__init__(experiment)
        self.run_contrastive_steps = compile_training_loop(self.compute_contrastive_loss)
        self.run_surrogate_steps, self.run_finetuning_steps = (
            compile_training_loop(functools.partial(self.compute_supervised_loss, LOSSES[name]))
            for name in (PROBLEM.surrogate_loss, self.config.finetune_loss)
        )

    def compute_supervised_loss(self, loss_function, weights, statistics, data, indices, elements):
        x, y = (array[indices] for array in data)
        x = self.transform_inputs(elements, x)
        predictions, statistics = self.call_network(weights, statistics, x, training=True)
        return loss_function(predictions - y), statistics

    def compute_contrastive_loss(self, weights, statistics, x, indices, elements):
        views = self.transform_inputs(elements, x[jnp.tile(indices, 2)])
        with self.make_scope(weights, statistics) as scope:
            representations = self.network.get_layer("encoder")(views, training=True)
            embeddings = self.models["projector"](representations)
        loss = compute_nt_xent_loss(embeddings, self.config.temperature)
        return loss, [scope.get_current_value(v) for v in self.network.non_trainable_variables]

    def sample_contrastive_batches(self, rng):
        """Return one epoch. A third of a batch is surrogate inputs, and the rest is unlabelled."""
        config, batch_size = self.config, self.config.contrastive_batch
        step_count = math.ceil((config.n_surrogate + config.n_unlabelled) / batch_size)
        surrogate = sample_indices(rng, config.n_surrogate, step_count, batch_size // 3)
        unlabelled = sample_indices(
            rng, config.n_unlabelled, step_count, batch_size - batch_size // 3
        )
        elements = VIEW_SAMPLERS[config.sampling](
            self.group, lambda size: rng.random((step_count, 2 * batch_size, size), np.float32)
        )
        return np.hstack([surrogate, config.n_surrogate + unlabelled]), elements

    def pretrain(self, method, seed, snapshot_epochs):
        """Return {epoch: state}. SIB-CL and TL-I get the same weights and surrogate batches."""
        config, state = self.config, self.initialise_state(seed)
        surrogate = self.load_split("surrogate")
        unlabelled_x, _ = self.load_split("unlabelled")
        contrastive_x = jnp.concatenate([surrogate[0], unlabelled_x])
        contrastive_rng, surrogate_rng = (np.random.default_rng([seed, index]) for index in (0, 1))
        contrastive_adam = ADAM.init(state.weights)
        surrogate_adam = ADAM.init({"network": state.weights["network"]})
        step_count = math.ceil(config.n_surrogate / config.surrogate_batch)
        snapshots, losses, start_time = {}, {}, time.perf_counter()
        for epoch in range(1, max(snapshot_epochs) + 1):
            if method == "sibcl":
                batches = self.sample_contrastive_batches(contrastive_rng)
                rates = np.full(len(batches[0]), config.contrastive_rate, np.float32)
                state, contrastive_adam, losses["contrastive loss"] = self.run_contrastive_steps(
                    state, contrastive_adam, contrastive_x, batches, rates
                )
            batches = self.sample_supervised_batches(
                surrogate_rng, config.n_surrogate, step_count, config.surrogate_batch
            )
            rates = np.full(step_count, config.surrogate_rate, np.float32)
            state, surrogate_adam, losses["surrogate loss"] = self.run_surrogate_steps(
                state, surrogate_adam, surrogate, batches, rates
            )
            if epoch in snapshot_epochs:
                for name, loss in losses.items():
                    check_finite(f"{name} in epoch {epoch}", loss)
                snapshots[epoch], elapsed = state, time.perf_counter() - start_time
                summary = ", ".join(f"{name} {loss:.4f}" for name, loss in losses.items())
                print(f"{method}, seed {seed}, epoch {epoch}: {elapsed:.1f} s, {summary}")
        return snapshots

    def finetune(self, state, seed, setting, augment):
        """Return the state after the last step of a cosine decay of the learning rate."""
        config, step_count = self.config, setting.finetune_steps
        data = self.load_split(f"labelled{seed}")
        indices, elements = self.sample_supervised_batches(
            np.random.default_rng([seed, 2]), config.n_labels, step_count, config.finetune_batch
        )
        elements *= augment  # zero is the identity
        decay = (1 + np.cos(np.pi * np.arange(step_count) / step_count)) / 2
        rates = (setting.finetune_rate * decay).astype(np.float32)
        adam_state = ADAM.init({"network": state.weights["network"]})
        for start in range(0, step_count, STEPS_PER_CALL):
            steps = slice(start, start + STEPS_PER_CALL)
            state, adam_state, loss = self.run_finetuning_steps(
                state, adam_state, data, (indices[steps], elements[steps]), rates[steps]
            )
        check_finite(f"fine-tuning loss for {setting}", loss)
        return state

    def evaluate_state(self, state, split):
        x, y = self.load_split(split)
        return self.compute_error(self.predict(state, x), y)


def evaluate_method(trainer, method, seed):
    """Return the error of the setting that the development split selects for this seed."""
    if method in ("sl", "sl_i"):
        snapshots = {0: trainer.initialise_state(seed)}
    else:
        snapshots = trainer.pretrain(method, seed, list(map(int, PRETRAIN_EPOCHS.value)))
    grid = snapshots, map(float, FINETUNE_RATES.value), map(int, FINETUNE_STEPS.value)
    best_error, best_setting, best_state = math.inf, None, None
    heading(f"{method}, seed {seed}: epochs", "Fine-tuning rate", "Steps", "Development error (%)")
    for setting in itertools.starmap(Setting, itertools.product(*grid)):
        state = trainer.finetune(snapshots[setting.pretrain_epochs], seed, setting, method != "sl")
        error = trainer.evaluate_state(state, "dev")
        row(*map(str, setting), f"{error:.3f}")
        if error < best_error:
            best_error, best_setting, best_state = error, setting, state
    split = "test" if SCORE_TEST.value else "dev"
    error = trainer.evaluate_state(best_state, split)
    print(f"\n{method}, seed {seed}: selected {best_setting}, {split} error {error:.3f}%\n")
    return error


def main(_):
    configure_backend()
    if unknown_methods := sorted(set(METHODS.value) - set(METHOD_NAMES)):
        raise app.UsageError(f"Unknown --methods={unknown_methods}; choose from {METHOD_NAMES}.")
    settings = {"preset": "paper", "precision": "mixed_bfloat16"}
    trainer = Trainer(Experiment.with_defaults(PROBLEM, settings))
    print(
        f"{jax.devices()[0].device_kind}; JAX {jax.__version__}, Keras {keras.__version__}; "
        f"{trainer.network.count_params():,} parameters"
    )
    errors = {method: [] for method in METHODS.value}
    for seed, method in itertools.product(map(int, SEEDS.value), errors):
        errors[method].append(evaluate_method(trainer, method, seed))
    heading("Method", f"{'Test' if SCORE_TEST.value else 'Development'} error (%)")
    for method, method_errors in errors.items():
        row(method, format_errors(np.array(method_errors)))


if __name__ == "__main__":
    app.run(main)
