"""The data, models and training loop that the benchmarks on Keras's JAX backend share."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import joblib
import keras
import numpy as np
import optax
from absl import app, flags

from sibcl_tf.networks.heads import build_network
from sibcl_tf.networks.resampling import resample_grid
from sibcl_tf.objectives import OBJECTIVES
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import SplitSpec, map_in_parallel
from sibcl_tf.symmetry.group import build_group

CACHE_DIR = flags.DEFINE_string("cache_dir", None, "Save generated splits here, and reuse them.")

ADAM = optax.scale_by_adam(eps=1e-7)  # Keras's epsilon
PREDICTION_BATCH_SIZE = 500


class State(NamedTuple):
    weights: dict  # model name → the values of their trainable variables
    statistics: list  # the values of the network's non-trainable variables


def configure_backend():
    if keras.backend.backend() != "jax":
        raise app.UsageError(f"Set KERAS_BACKEND=jax; the backend is {keras.backend.backend()}.")
    # As the package configures a GPU: no TF32.
    jax.config.update("jax_default_matmul_precision", "highest")


def generate_split(task, split, sample_count, surrogate=None):
    """Return the inputs, with a channel axis, and the labels (None for the unlabelled split)."""
    problem = PROBLEMS[task]
    part = SplitSpec(problem.simulator.name, split, sample_count, surrogate)
    generate_example = functools.partial(part.example, problem.simulator)
    examples = list(map_in_parallel(generate_example, range(sample_count)))
    x = np.stack([example["x"] for example in examples])[..., None]
    if split == "unlabelled":
        return x, None
    return x, np.stack([example[problem.label] for example in examples])


def sample_indices(rng, sample_count, step_count, batch_size):
    """Return indices of shape (step_count, batch_size), from consecutive permutations."""
    index_count = step_count * batch_size
    orders = [rng.permutation(sample_count) for _ in range(math.ceil(index_count / sample_count))]
    return np.concatenate(orders)[:index_count].reshape(step_count, batch_size)


def compile_training_loop(compute_loss):
    """Return a function that takes an Adam step for each of a sequence of batches and rates."""

    @jax.jit
    def run_step(data, carry, step_inputs):
        (state, adam_state), (batch, rate) = carry, step_inputs
        (loss, statistics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(
            *state, data, *batch
        )
        # `adam_state` has entries only for the weights that this phase trains.
        gradients = {name: gradients[name] for name in adam_state.mu}
        updates, adam_state = ADAM.update(gradients, adam_state)
        weights = {name: state.weights[name] for name in updates}
        weights = jax.tree.map(lambda weight, update: weight - rate * update, weights, updates)
        return (State(state.weights | weights, statistics), adam_state), loss

    @jax.jit
    def scan_steps(state, adam_state, data, batches, rates):
        step_function = functools.partial(run_step, data)
        carry, losses = jax.lax.scan(step_function, (state, adam_state), (batches, rates))
        return *carry, losses.mean()

    def iterate_steps(state, adam_state, data, batches, rates):
        carry, losses = (state, adam_state), []
        for *batch, rate in zip(*batches, rates, strict=True):
            carry, loss = run_step(data, carry, (batch, rate))
            losses.append(loss)
        return *carry, np.mean(losses)

    # On a CPU, XLA's convolutions are several times slower inside `scan`.
    return iterate_steps if jax.default_backend() == "cpu" else scan_steps


def check_finite(name, value):
    if not np.isfinite(value):
        raise FloatingPointError(f"The {name} is {value}.")


def format_errors(errors):
    deviation = f" ± {errors.std(ddof=1):.2f}" if len(errors) > 1 else ""
    return f"{errors.mean():.2f}{deviation} ({', '.join(f'{error:.3f}' for error in errors)})"


class BaseTrainer:
    """The network, SimCLR objective and group of an experiment whose label is invariant."""

    def __init__(self, experiment):
        self.experiment, self.config = experiment, experiment.config
        self.problem, layout = experiment.problem, experiment.problem.layout
        self.models = self.build_models()
        self.network, self.splits = self.models["network"], {}
        array_types = layout.x.on_grid(experiment.grid_shape), layout.y
        self.group = build_group(experiment.invariances, array_types, False, layout.value_range)
        self.predict_batch = jax.jit(lambda state, x: self.call_network(*state, x, False)[0])

    def build_models(self):
        network = build_network(self.experiment.make_network_spec())
        width = self.experiment.architecture.projector_width or self.config.width
        objective = OBJECTIVES["simclr"](network.get_layer("encoder"), width, self.config)
        return {"network": network, "projector": objective.projector}

    def initialise_state(self, seed):
        keras.utils.set_random_seed(seed)
        models = self.build_models()
        weights = {name: [v.value for v in m.trainable_variables] for name, m in models.items()}
        return State(weights, [v.value for v in models["network"].non_trainable_variables])

    def make_scope(self, weights, statistics):
        """Return a context in which `self.models` compute with `weights` and `statistics`."""
        mapping = list(zip(self.network.non_trainable_variables, statistics, strict=True))
        for name, model in self.models.items():
            mapping += zip(model.trainable_variables, weights[name], strict=True)
        return keras.StatelessScope(mapping)

    def load_split(self, split):
        """Return the inputs, on the network's grid, and the labels, as device arrays."""
        if split not in self.splits:
            config, simulator = self.config, self.problem.simulator
            arguments = {
                "surrogate": (config.n_surrogate, config.surrogate),
                "unlabelled": (config.n_unlabelled,),
                "dev": (simulator.dev_size,),
                "test": (simulator.test_size,),
            }.get(split, (config.n_labels,))
            generate = joblib.Memory(CACHE_DIR.value, verbose=0).cache(generate_split)
            x, y = generate(self.problem.name, split, *arguments)
            x = resample_grid(x, self.experiment.grid_shape, self.experiment.periodic_axes)
            self.splits[split] = jax.device_put((x, y))
        return self.splits[split]

    def call_network(self, weights, statistics, x, training):
        inputs = [x, jnp.zeros((len(x), 0))]
        return self.network.stateless_call(
            weights["network"], statistics, inputs, training=training
        )

    def transform_inputs(self, elements, x):
        return self.group.act(elements, x[..., 0])[0][..., None]

    def sample_supervised_batches(self, rng, sample_count, step_count, batch_size):
        indices = sample_indices(rng, sample_count, step_count, batch_size)
        return indices, rng.random((*indices.shape, self.group.size), np.float32)

    def predict(self, state, x):
        batches = jnp.array_split(x, math.ceil(len(x) / PREDICTION_BATCH_SIZE))
        return np.concatenate([self.predict_batch(state, batch) for batch in batches])

    def compute_error(self, predictions, y):
        """Return the task's mean error, in percent."""
        error = 100 * self.problem.metric(predictions, np.asarray(y)).mean()
        check_finite("mean error", error)
        return error
