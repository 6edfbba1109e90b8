"""Compare TL-I with and without self-supervised auxiliary losses, at equal training time.

    KERAS_BACKEND=jax python benchmarks/jax_auxiliary_losses.py --task=phc_dos

The network, data and batch sizes are those of `--preset=study`, which has no symmetry built in. A
loss is given as NAME:WEIGHT, and is added to the supervised loss in each step of its phase. Each
phase runs, and its learning rate decays, by the clock: CPU time on a CPU, wall time on a GPU.
Compilation is not counted. Only the development split is scored.
"""

import functools
import itertools
import time

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
from absl import app, flags
from jax_training import (
    ADAM,
    BaseTrainer,
    check_finite,
    compile_training_loop,
    configure_backend,
    format_errors,
)
from timing import heading, row

from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.objectives.simclr import compute_nt_xent_loss
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.symmetry.point_group import PointGroup
from sibcl_tf.symmetry.symmetry import map_to_index

TASK = flags.DEFINE_enum("task", "phc_dos", ["phc_dos", "tise2d", "tise3d"], "The task.")
SEEDS = flags.DEFINE_list("seeds", "0,1,2", "Each selects the labels, weights and batches.")
TIME_BUDGET = flags.DEFINE_float("time_budget", 8, "Seconds for both phases of one run.")
PRETRAIN_FRACTIONS = flags.DEFINE_list("pretrain_fractions", "0.4", "Of --time_budget.")
PRETRAIN_LOSSES = flags.DEFINE_list("pretrain_losses", "none", "For the surrogate phase.")
FINETUNE_LOSSES = flags.DEFINE_list("finetune_losses", "none", "For fine-tuning.")
FINETUNE_RATES = flags.DEFINE_list("finetune_rates", "2e-3", "The peak learning rates to try.")
UNLABELLED_BATCH = flags.DEFINE_integer("unlabelled_batch", 16, "Unlabelled inputs in each step.")

LOSS_NAMES = ["none", "simclr", "rank", "equivariant", "consistency", "mean_view"]
RANK_TEMPERATURE = 2
VIEW_COUNT = 5  # `mean_view` fits one view to the mean of the others; other losses use two
STEPS_PER_CALL = 50


def compute_rank_loss(representations, labels):
    """Return Rank-N-Contrast: for anchor i, j's negatives are the labels at least as far as j's."""
    count, labels = len(labels), labels.reshape(len(labels), -1)
    label_distances = jnp.abs(labels[:, None] - labels).sum(-1)
    products = representations @ representations.T
    squared_distances = jnp.diag(products)[:, None] + jnp.diag(products) - 2 * products
    logits = -jnp.sqrt(jnp.maximum(squared_distances, 1e-6)) / RANK_TEMPERATURE
    is_other = 1 - jnp.eye(count)
    is_negative = label_distances[:, None, :] >= label_distances[:, :, None]
    denominators = (is_negative * (is_other * jnp.exp(logits))[:, None, :]).sum(-1)
    return (is_other * (jnp.log(denominators + 1e-30) - logits)).sum() / is_other.sum()


def parse_loss(text):
    name, _, weight = text.partition(":")
    if name not in LOSS_NAMES:
        raise app.UsageError(f"Unknown loss {text!r}; choose a name from {LOSS_NAMES}.")
    return name, np.float32(weight or 1)


class Trainer(BaseTrainer):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
        self.encoder, self.training_loops = self.network.get_layer("encoder"), {}
        factors = self.group.factors
        index = next(i for i, factor in enumerate(factors) if isinstance(factor, PointGroup))
        # The coordinates of an element are the shifts, the point operation, then any scaling.
        self.shift_count = sum(factor.size for factor in factors[:index])
        self.point_group_order = factors[index].order
        self.x_mean, self.x_scale = 0, 1
        if self.problem.input_transform == "standard":
            x, _ = self.load_split("surrogate")
            self.x_mean, self.x_scale = x.mean(), x.std()

    def build_models(self):
        """Add a model that predicts the transformation between two views' representations."""
        width = self.config.width
        # 48 logits for the largest point group, and a cosine and a sine for each of two shifts.
        layers = keras.layers.Dense(width, "relu"), keras.layers.Dense(48 + 4)
        models = super().build_models()
        return models | {"classifier": keras.Sequential([keras.Input((2 * width,)), *layers])}

    def load_inputs(self, split):
        return (self.load_split(split)[0] - self.x_mean) / self.x_scale

    def load_targets(self, split):
        """Return the targets, and a function from targets to labels."""
        _, y = self.load_split(split)
        if self.config.label_transform == "raw":
            return y, lambda targets: targets
        # Standardising each split separately takes the role of --calibrate.
        mean, scale = float(jnp.log(y).mean()), float(jnp.log(y).std())
        return (jnp.log(y) - mean) / scale, lambda targets: np.exp(mean + scale * targets)

    def compute_transformation_loss(self, representations, elements):
        outputs = self.models["classifier"](jnp.hstack(jnp.split(representations, 2)))
        operations = map_to_index(elements[:, self.shift_count], self.point_group_order)
        logits = outputs[:, : self.point_group_order]
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, operations).mean()
        if self.shift_count:
            lengths = np.array(self.experiment.grid_shape)
            angles = 2 * np.pi * map_to_index(elements[:, : self.shift_count], lengths) / lengths
            targets = jnp.hstack([jnp.cos(angles), jnp.sin(angles)])
            loss += jnp.square(outputs[:, -4:] - targets).sum(-1).mean()
        return loss

    def compute_unlabelled_loss(self, name, loss_function, x, elements):
        """`elements` has the shape (VIEW_COUNT, batch, group size)."""

        def predict_targets(views):
            return self.network([views, jnp.zeros((len(views), 0))])

        first = self.transform_inputs(elements[0], x)
        if name == "mean_view":
            others = jnp.concatenate([self.transform_inputs(e, x) for e in elements[1:]])
            targets = jnp.stack(jnp.split(predict_targets(others), VIEW_COUNT - 1)).mean(0)
            return loss_function(predict_targets(first) - jax.lax.stop_gradient(targets))
        views = jnp.concatenate([first, self.transform_inputs(elements[1], first)])
        if name == "consistency":
            return loss_function(jnp.subtract(*jnp.split(predict_targets(views), 2)))
        representations = self.encoder(views)
        embeddings = self.models["projector"](representations)
        loss = compute_nt_xent_loss(embeddings, self.config.temperature)
        if name == "equivariant":
            loss += self.compute_transformation_loss(representations, elements[1])
        return loss

    def compute_loss(self, supervised_name, name, weights, statistics, data, *batch):
        x, y, unlabelled_x, weight = data
        indices, elements, unlabelled_indices, view_elements = batch
        if name == "rank":  # two views of half as many samples, for both losses
            indices = jnp.tile(indices[: len(indices) // 2], 2)
        x, y = self.transform_inputs(elements, x[indices]), y[indices]
        loss_function = LOSSES[supervised_name]
        with self.make_scope(weights, statistics):
            loss = loss_function(self.network([x, jnp.zeros((len(x), 0))]) - y)
            if name == "rank":  # XLA shares the encoder's forward pass with the line above
                loss += weight * compute_rank_loss(self.encoder(x), y)
            elif name != "none":
                loss += weight * self.compute_unlabelled_loss(
                    name, loss_function, unlabelled_x[unlabelled_indices], view_elements
                )
        return loss, statistics

    def sample_batches(self, rng, sample_count, batch_size):
        shape = STEPS_PER_CALL, VIEW_COUNT, UNLABELLED_BATCH.value, self.group.size
        return (
            *self.sample_supervised_batches(rng, sample_count, STEPS_PER_CALL, batch_size),
            rng.integers(self.config.n_unlabelled, size=(STEPS_PER_CALL, UNLABELLED_BATCH.value)),
            rng.random(shape, np.float32),
        )

    def train_phase(self, state, seed, split, auxiliary_loss, peak_rate, duration):
        """Train on `split` for `duration` seconds. Return the state and the step count."""
        config, (name, weight) = self.config, parse_loss(auxiliary_loss)
        supervised_name, batch_size = config.finetune_loss, config.finetune_batch
        if split == "surrogate":
            supervised_name, batch_size = self.problem.surrogate_loss, config.surrogate_batch
        if (key := (supervised_name, name)) not in self.training_loops:
            loss_function = functools.partial(self.compute_loss, *key)
            self.training_loops[key] = compile_training_loop(loss_function)
        x, y = self.load_inputs(split), self.load_targets(split)[0]
        data = x, y, self.load_inputs("unlabelled"), weight
        rng = np.random.default_rng([seed, split == "surrogate"])
        model_count = {"simclr": 2, "equivariant": 3}.get(name, 1)
        adam_state = ADAM.init({key: state.weights[key] for key in list(self.models)[:model_count]})

        def run_steps(rate):
            batches = self.sample_batches(rng, len(x), batch_size)
            rates = np.full(STEPS_PER_CALL, rate, np.float32)
            results = self.training_loops[key](state, adam_state, data, batches, rates)
            return jax.block_until_ready(results)

        run_steps(0)  # compiles the loop
        step_count, start_time = 0, self.clock()
        while (progress := (self.clock() - start_time) / duration) < 1:
            state, adam_state, loss = run_steps(peak_rate * (1 + np.cos(np.pi * progress)) / 2)
            step_count += STEPS_PER_CALL
        check_finite(f"loss on {split} with {auxiliary_loss}", loss)
        return state, step_count

    def evaluate_state(self, state, seed):
        """Return the development errors of one view, and of the mean over the point group."""
        x, (_, y) = self.load_inputs("dev"), self.load_split("dev")
        _, to_labels = self.load_targets(f"labelled{seed}")
        elements, targets = np.zeros((len(x), self.group.size), np.float32), []
        for operation in range(self.point_group_order):
            elements[:, self.shift_count] = (operation + 0.5) / self.point_group_order
            targets.append(self.predict(state, self.transform_inputs(elements, x)))
        return [self.compute_error(to_labels(t), y) for t in (targets[0], np.mean(targets, 0))]


def main(_):
    configure_backend()
    settings = {"preset": "study", "precision": "float32"}
    trainer = Trainer(Experiment.with_defaults(PROBLEMS[TASK.value], settings))
    seeds, rate = list(map(int, SEEDS.value)), trainer.config.surrogate_rate
    print(f"{TASK.value} on {jax.devices()[0].device_kind}, {TIME_BUDGET.value:g} s for each run")
    columns = "Pre-training loss", "Time fraction", "Fine-tuning loss", "Fine-tuning rate", "Steps"
    heading(*columns, "Development error (%)", "Averaged over the point group (%)")
    for loss, fraction in itertools.product(PRETRAIN_LOSSES.value, PRETRAIN_FRACTIONS.value):
        duration = float(fraction) * TIME_BUDGET.value
        pretrained = [
            trainer.train_phase(trainer.initialise_state(s), s, "surrogate", loss, rate, duration)
            for s in seeds
        ]
        remaining_time = TIME_BUDGET.value - duration
        for setting in itertools.product(FINETUNE_LOSSES.value, FINETUNE_RATES.value):
            errors, step_counts = [], []
            for seed, (state, pretrain_steps) in zip(seeds, pretrained, strict=True):
                state, finetune_steps = trainer.train_phase(
                    state, seed, f"labelled{seed}", setting[0], float(setting[1]), remaining_time
                )
                errors.append(trainer.evaluate_state(state, seed))
                step_counts.append((pretrain_steps, finetune_steps))
            steps = " + ".join(f"{count:.0f}" for count in np.mean(step_counts, 0))
            row(loss, fraction, *setting, steps, *map(format_errors, np.transpose(errors)))


if __name__ == "__main__":
    app.run(main)
