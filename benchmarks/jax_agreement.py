"""Compare the networks, the group action and the losses on a GPU and a CPU, on Keras's JAX backend.

    KERAS_BACKEND=jax python benchmarks/jax_agreement.py

Both devices get the same weights and inputs, and multiply matrices at full float32 precision. A
difference is max |GPU − CPU| / max |CPU|, over all outputs or over all gradients. The exit status
is 1 if a float32 difference exceeds its tolerance. JAX is not a dependency of the package.
"""

import dataclasses

import jax
import keras
import numpy as np
from absl import app, flags
from timing import heading, row

from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.networks.heads import build_network
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.objectives import OBJECTIVES
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.invariances import parse_invariances
from sibcl_tf.symmetry.group import build_group

PLATFORM = flags.DEFINE_enum(
    "platform", "gpu", ["gpu", "cpu"], "The device to compare with the CPU; cpu is a smoke test."
)
SELECTED_ENCODERS = flags.DEFINE_list("encoders", list(ENCODERS), "The encoders to compare.")

OUTPUT_TOLERANCE = 1e-4
# Rounding can change the sign of a ReLU's input or the argmax of a pooling window, and the
# gradient is discontinuous at both.
GRADIENT_TOLERANCE = 1e-2
NETWORK_BATCH_SIZE, BATCH_SIZE = 4, 384

DOS, BANDS, TISE2D, TISE3D = (PROBLEMS[n] for n in ("phc_dos", "phc_bands", "tise2d", "tise3d"))
# The 48×48 grid is large enough for `operator` to resample it.
FIELD = dataclasses.replace(
    TISE2D,
    name="field",
    layout=dataclasses.replace(
        TISE2D.layout,
        input_shape=(48, 48),
        label_shape=(48, 48),
        label_axes=(0, 1),
        label_translates=True,
    ),
    defaults={},
)
TENSOR_FIELD_LAYOUT = dataclasses.replace(
    FIELD.layout,
    input_shape=(48, 48, 2),
    channel_axis=-1,
    x_components=("vector",),
    label_shape=(48, 48, 3),
    y_components=("tensor",),
)
# Encoder name → the (problem, settings) pairs to build it for.
NETWORK_CASES = {
    "conv": [(TISE2D, {"head": "dense"})],
    "dense": [(TISE2D, {"head": "dense"})],
    "plain": [(DOS, {"preset": "study"})],
    "cosine": [(TISE3D, {"head": "dense"})],
    "fourier": [(DOS, {}), (DOS, {"preset": "accurate"}), (BANDS, {})],
    "bragg": [(DOS, {"preset": "accurate", "surrogate": "circles"})],
    "variational": [(TISE3D, {})],
    "operator": [(FIELD, {})],
    "pooled": [(TISE2D, {"head": "dense"})],
    "dilated": [(FIELD, {})],
    "paper": [
        (DOS, {"preset": "paper"}),
        (TISE3D, {"preset": "paper"}),
        (DOS, {"preset": "paper", "precision": "mixed_bfloat16"}),
    ],
}
GROUP_CASES = [
    *(("bands", BANDS.layout, name) for name in ("translate", "rotate", "mirror", "scale")),
    ("bands", BANDS.layout, BANDS.invariances),
    ("3D potential", TISE3D.layout, TISE3D.invariances),
    *(
        ("vector and tensor fields", TENSOR_FIELD_LAYOUT, name)
        for name in ("translate", "flip", "transpose", "rotate,mirror")
    ),
]


def compute_relative_difference(actual, expected):
    """Return max |actual − expected| / max |expected| over all arrays of two pytrees."""
    actual, expected = (
        np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)])
        for tree in (actual, expected)
    )
    return np.abs(actual - expected).max() / np.abs(expected).max()


def run_on_platform(platform, function, arguments):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        result = jax.jit(function)(*jax.device_put(arguments, device))
    if any(leaf.devices() != {device} for leaf in jax.tree.leaves(result)):
        raise RuntimeError(f"A result was not computed on {device}.")
    return result


def compare_devices(name, function, *arguments, is_float32=True):
    """Print a row for `function`, which returns (outputs, gradients or None).

    Returns whether both differences are finite and, if `is_float32`, within their tolerances.
    """
    outputs, gradients = zip(
        *(run_on_platform(platform, function, arguments) for platform in (PLATFORM.value, "cpu")),
        strict=True,
    )
    has_gradients = gradients[0] is not None
    output_difference = compute_relative_difference(*outputs)
    gradient_difference = compute_relative_difference(*gradients) if has_gradients else 0
    row(name, f"{output_difference:.1e}", f"{gradient_difference:.1e}" if has_gradients else "")
    if not is_float32:
        return np.isfinite(output_difference + gradient_difference)
    return output_difference <= OUTPUT_TOLERANCE and gradient_difference <= GRADIENT_TOLERANCE


def sample_inputs(rng, shape, layout):
    return rng.uniform(*(layout.value_range or (0, 1)), shape).astype(np.float32)


def sample_weights(rng, layer):
    """Return the trainable weights plus noise, so that no zero initialiser blocks a gradient."""
    return [
        np.asarray(variable.numpy() + rng.normal(0, 1e-3, variable.shape), np.float32)
        for variable in layer.trainable_variables
    ]


def compare_network(rng, problem, settings):
    """Compare the output in training mode, and the gradient of a random projection of it."""
    experiment = Experiment.with_defaults(problem, {"precision": "float32"} | settings)
    config, network = experiment.config, build_network(experiment.make_network_spec())
    inputs = [
        sample_inputs(rng, (NETWORK_BATCH_SIZE, *shape[1:]), problem.layout)
        for shape in network.input_shape
    ]
    cotangent = rng.standard_normal((NETWORK_BATCH_SIZE, *network.output_shape[1:]), np.float32)
    statistics = [variable.numpy() for variable in network.non_trainable_variables]

    def evaluate_network(weights, inputs, cotangent):
        outputs, compute_vjp = jax.vjp(
            lambda weights: network.stateless_call(weights, statistics, inputs, training=True)[0],
            weights,
        )
        return outputs, compute_vjp(cotangent)

    name = f"`{config.encoder}`, {config.head} head, {problem.name}, {config.precision}"
    arguments = sample_weights(rng, network), inputs, cotangent
    is_float32 = config.precision == "float32"
    return compare_devices(name, evaluate_network, *arguments, is_float32=is_float32)


def compare_group_action(rng, description, layout, invariance_names):
    """Compare a batch of inputs and labels after random group elements act on it."""
    invariances = parse_invariances(invariance_names, layout.grid_shape)
    group = build_group(invariances, (layout.x, layout.y), True, layout.value_range)
    # Inputs in [2, 10] can be scaled in both directions within the permittivity's range.
    x, y = (
        rng.uniform(2, 10, (BATCH_SIZE, *shape)).astype(np.float32)
        for shape in (layout.input_shape, layout.label_shape)
    )
    elements = rng.random((BATCH_SIZE, group.size), np.float32)
    name = f"`{invariance_names}`, {description}"
    return compare_devices(name, lambda *arrays: (group.act(*arrays), None), elements, x, y)


def compare_supervised_loss(rng, name):
    residuals = rng.standard_normal((BATCH_SIZE, *DOS.layout.label_shape), np.float32)
    return compare_devices(f"`{name}`", jax.value_and_grad(LOSSES[name]), residuals)


def compare_contrastive_loss(rng, name):
    """Compare the loss and its gradient through the projector and the `plain` encoder."""
    experiment = Experiment.with_defaults(DOS, {"preset": "study", "precision": "float32"})
    encoder = build_network(experiment.make_network_spec()).get_layer("encoder")
    objective = OBJECTIVES[name](encoder, experiment.config.width, experiment.config)
    views = sample_inputs(rng, (BATCH_SIZE, *encoder.input_shape[1:]), DOS.layout)
    statistics = [(variable, variable.numpy()) for variable in objective.non_trainable_variables]

    def compute_loss(weights, views):
        mapping = [*zip(objective.trainable_variables, weights, strict=True), *statistics]
        with keras.StatelessScope(mapping):
            return objective.loss(views, objective.embed(views))

    weights = sample_weights(rng, objective)
    return compare_devices(f"`{name}`", jax.value_and_grad(compute_loss), weights, views)


def main(_):
    if keras.backend.backend() != "jax":
        raise app.UsageError(f"Set KERAS_BACKEND=jax; the backend is {keras.backend.backend()}.")
    if unknown_encoders := sorted(set(SELECTED_ENCODERS.value) - set(NETWORK_CASES)):
        raise app.UsageError(f"NETWORK_CASES has no entry for --encoders={unknown_encoders}.")
    jax.config.update("jax_default_matmul_precision", "highest")
    device_name = jax.devices(PLATFORM.value)[0].device_kind
    print(f"{device_name} against the CPU; JAX {jax.__version__}, Keras {keras.__version__}")
    network_cases = [
        (problem, settings | {"encoder": encoder})
        for encoder in SELECTED_ENCODERS.value
        for problem, settings in NETWORK_CASES[encoder]
    ]
    sections = {
        "Group action": [(compare_group_action, case) for case in GROUP_CASES],
        "Loss": [(compare_supervised_loss, [name]) for name in LOSSES]
        + [(compare_contrastive_loss, [name]) for name in OBJECTIVES],
        "Network": [(compare_network, case) for case in network_cases],
    }
    failure_count = 0
    for title, cases in sections.items():
        heading(title, "Outputs", "Gradients")
        for compare, arguments in cases:
            keras.utils.set_random_seed(0)
            failure_count += not compare(np.random.default_rng(0), *arguments)
    print(
        f"\n{failure_count} comparisons exceed the tolerances: {OUTPUT_TOLERANCE:g} for outputs, "
        f"{GRADIENT_TOLERANCE:g} for gradients."
    )
    return int(failure_count > 0)


if __name__ == "__main__":
    app.run(main)
