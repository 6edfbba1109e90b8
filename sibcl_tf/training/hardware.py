"""Resolves `--precision=auto` and `--xla=auto` for a network on this machine."""

from pathlib import Path

import tensorflow as tf

from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.heads import build_network
from sibcl_tf.networks.spec import NetworkSpec
from sibcl_tf.symmetry.symmetry import Tensor

CPU_INFO = Path("/proc/cpuinfo")
# The gradients of max pooling and of a gather. With op determinism on a GPU, XLA refuses the first
# and runs the second as a loop over its indices.
SCATTER_OPS = {"MaxPoolGrad", "MaxPool3DGrad", "UnsortedSegmentSum"}


def resolve_hardware_settings(experiment: Experiment) -> Experiment:
    architecture, spec = experiment.architecture, experiment.make_network_spec()
    precision, xla = experiment.config.precision, experiment.config.xla
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    if precision == "auto":
        use_bfloat16 = architecture.prefers_bfloat16(spec, on_gpu) and has_bfloat16()
        precision = "mixed_bfloat16" if use_bfloat16 else "float32"
    # XLA cannot compile the `merge_call` of a strategy, even one with a single replica, and may
    # lack an operation of a user's encoder.
    if tf.distribute.has_strategy() or spec.user_encoder:
        xla = "off" if xla == "auto" else xla
    elif xla == "auto":
        use_xla = not find_scatter_ops(spec) if on_gpu else architecture.prefers_xla_on_cpu(spec)
        xla = "on" if use_xla else "off"
    elif xla == "on" and on_gpu and (names := find_scatter_ops(spec)):
        raise InputError(
            f"--xla=on cannot compile --encoder={spec.encoder} with --head={spec.head} for a GPU: "
            f"XLA has no parallel deterministic {min(names)}."
        )
    return experiment.changed(precision=precision, xla=xla)


def find_scatter_ops(spec: NetworkSpec) -> set[str]:
    """Return the `SCATTER_OPS` in the traced gradient of the network of `spec`."""
    network = build_network(spec)

    def compute_gradients() -> list[Tensor]:
        with tf.GradientTape() as tape:
            y = network([tf.ones((2, *x.shape[1:])) for x in network.inputs], training=True)
        return tape.gradient(y, network.trainable_variables)

    graph = tf.function(compute_gradients, autograph=False).get_concrete_function().graph
    return SCATTER_OPS & {operation.type for operation in graph.get_operations()}


def has_bfloat16() -> bool:
    """Return True if the training device has bfloat16 arithmetic in hardware."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in details)
    return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text(encoding="utf-8")
