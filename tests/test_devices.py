"""The GPU path, on a second logical CPU device or on the traced graph."""

import threading

import numpy as np
import pytest
import tensorflow as tf
from conftest import make_training_spec
from tensorflow.python.eager import context
from tensorflow.python.framework import config

import sibcl_tf
from sibcl_tf import startup
from sibcl_tf.api import _make_request
from sibcl_tf.data import storage
from sibcl_tf.data.batches import make_contrastive_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.networks.heads import build_network
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import parse_invariances
from sibcl_tf.runs.job import resolve_run
from sibcl_tf.symmetry.group import Group, build_group
from sibcl_tf.training.hardware import resolve_hardware_settings
from sibcl_tf.training.pretraining import make_pretraining_stages

SEED = tf.constant([1, 2], tf.int64)


def make_experiment(task, **settings):
    return Experiment.with_defaults(PROBLEMS[task], settings)


def record_partitions(function):
    """Run `function`, and return the nodes that its largest graph ran on CPU:0 and on CPU:1."""
    context.enable_graph_collection()
    try:
        function()
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_graph_collection()
    parts = max(graphs, key=lambda graph: graph.ByteSize()).partition_graphs
    nodes = [node for part in parts for node in part.node]
    return [{n.name: n for n in nodes if n.device.endswith(f"CPU:{i}")} for i in range(2)]


@pytest.fixture
def visible_gpus(monkeypatch, tmp_path):
    """A mock NVIDIA GPU, in a list from which a test can remove it to hide it."""
    gpus = ["A100"]
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(startup, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(
        tf.config, "list_physical_devices", lambda kind=None: ["A100"] if kind else []
    )
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
    details = {"device_name": "A100", "compute_capability": (8, 0)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    return gpus


def test_only_indices_reach_a_single_mirrored_device_in_a_step(visible_gpus, rng):
    settings = {"encoder": "dense", "head": "dense", "width": 8, "schedule": "joint"}
    samples = Samples.of(rng.random((12, 8, 8, 1), np.float32), rng.random(12, np.float32))
    with tf.distribute.MirroredStrategy(["CPU:1"]).scope():
        experiment = resolve_hardware_settings(
            make_experiment("tise2d", surrogate_steps=2, **settings)
        )
        network = build_network(experiment.make_network_spec())
        (stage,) = make_pretraining_stages(make_training_spec(experiment), network, samples, None)
        host, device = record_partitions(stage.run_epoch)
    assert experiment.config.xla == "off"

    # Beside the loop's condition and empty control signals, only the iterator's data is sent.
    sources = [host[node.input[0].split(":")[0]] for node in host.values() if node.op == "_Send"]
    constants = [tf.make_ndarray(n.attr["value"].tensor) for n in sources if n.op == "Const"]
    assert {node.op for node in sources} == {"IteratorGetNext", "LoopCond", "Const"}
    assert not any(constant.size for constant in constants)
    specs = tf.nest.flatten(stage.batches.make_epoch(SEED).element_spec)
    assert max(spec.shape.num_elements() for spec in specs) == 2 * 12  # an element for each view
    loop = {node.op for name, node in host.items() if name.startswith("while/body")}
    assert loop - {"_Send", "_Recv", "Const", "Identity", "NoOp"} == {"IteratorGetNext", "AddV2"}
    assert "GatherV2" in {node.op for node in device.values()}


def test_a_dataset_applies_the_group_on_its_device(monkeypatch):
    devices, act = [], Group.act

    def record_device(*arguments):
        results = act(*arguments)
        devices.append(results[0].device)
        return results

    monkeypatch.setattr(Group, "act", record_device)
    x = np.arange(24).reshape(4, 6)
    datasets = [
        sibcl_tf.make_view_dataset(x, invariances="flip", device=d) for d in ("CPU:1", None)
    ]
    assert [device[-5:] for device in devices] == ["CPU:1", "CPU:0"]
    np.testing.assert_array_equal(*map(list, datasets))


@pytest.mark.parametrize("batch_size", [32, 256])
def test_the_group_computes_only_in_types_that_stay_on_a_gpu(batch_size):
    """TensorFlow keeps int32 tensors on the host, and has no GPU kernel to gather int8."""
    grid = ArrayType.joining((6, 6, 6), ["scalar", "vector"], 3)
    group = build_group(parse_invariances("translate,mirror", grid.grid_shape), (grid,))
    shapes = (group.size,), grid.shape
    specs = [tf.TensorSpec((batch_size, *shape)) for shape in shapes]
    graph = tf.function(group.act, autograph=False).get_concrete_function(*specs).graph
    tensors = [tensor for operation in graph.get_operations() for tensor in operation.outputs]
    computed = [t for t in tensors if t.op.type != "Const" and t.shape.num_elements() > 5]
    assert {tensor.dtype for tensor in computed} <= {tf.float32, tf.int64, tf.bool}


@pytest.mark.parametrize(
    ("task", "settings", "scatter_op"),
    [
        ("tise3d", {}, None),
        ("phc_dos", {}, "UnsortedSegmentSum"),
        ("tise2d", {"encoder": "paper", "kernel_size": 3, "resolution": 2}, "MaxPoolGrad"),
    ],
)
def test_a_gpu_uses_xla_only_without_a_scatter_gradient(task, settings, scatter_op, visible_gpus):
    experiment = make_experiment(task, **settings)
    assert resolve_hardware_settings(experiment).config.xla == ("off" if scatter_op else "on")
    if task == "phc_dos":
        with pytest.raises(InputError, match=f"--xla=on .* {scatter_op}"):
            resolve_hardware_settings(experiment.changed(xla="on"))


def test_a_hidden_gpu_counts_as_absent(visible_gpus):
    visible_gpus.clear()
    assert resolve_hardware_settings(make_experiment("tise3d")).config.xla == "off"
    paper = resolve_hardware_settings(make_experiment("tise2d", preset="paper")).config
    assert paper.precision == "float32" and not startup.has_nvidia_gpu()


def test_a_gpu_gets_larger_batches_and_is_not_named_for_kernels(visible_gpus, rng):
    def resolve_job(method):
        return resolve_run(_make_request(None, x=x, y=x, field=True, method=method))

    x = rng.random((10, 128, 128))
    assert [resolve_job(method).device_name for method in ("auto", "kernel")] == ["A100", "CPU"]
    on_gpu = resolve_job("auto").experiment.config
    visible_gpus.clear()
    on_cpu = resolve_job("auto").experiment.config
    assert (on_cpu.finetune_batch, on_cpu.finetune_steps) == (1, 77)
    assert (on_gpu.finetune_batch, on_gpu.finetune_steps) == (8, 123)


def test_streamed_rows_are_prefetched_with_op_determinism(monkeypatch):
    reads = threading.Semaphore(0)

    class Rows(np.ndarray):
        def __getitem__(self, indices):
            reads.release()
            return np.asarray(self)[indices]

    monkeypatch.setattr(storage, "MEMORY_BYTES", 0)
    batches = make_contrastive_batches(None, np.ones((40, 3)).view(Rows), Group(), "standard", 4)
    config.enable_op_determinism()
    try:
        next(epoch := iter(batches.make_epoch(SEED)))
        assert all(reads.acquire(timeout=10) for _ in range(3))
        assert len(list(epoch)) == 9
    finally:
        config.disable_op_determinism()


@pytest.mark.parametrize(
    ("error_type", "message", "expected_text"),
    [
        # A real allocation retries for 10 seconds before it fails with this message.
        (
            tf.errors.ResourceExhaustedError,
            "Graph execution error:\n\nOOM when allocating tensor with shape[9,9] and type float "
            "on /device:GPU:0 by allocator GPU_0_bfc\n\t [[{{node add}}]]",
            r"out of memory \(OOM .*\[9,9\].*GPU:0\)\. .*--finetune_batch",
        ),
        (
            tf.errors.InternalError,
            "Failed copying: Dst tensor is not initialized.",
            "out of memory",
        ),
        (tf.errors.ResourceExhaustedError, "No space left on device", None),
    ],
)
def test_exhausted_memory_is_an_input_error(error_type, message, expected_text):
    expected_type = InputError if expected_text else error_type
    with pytest.raises(expected_type, match=expected_text), isolate_keras_settings():
        raise error_type(None, None, message)
