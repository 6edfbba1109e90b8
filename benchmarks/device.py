"""Checks each phase of training on a GPU against the CPU, and times a step on both.

Both devices start from the same weights and take the same batches, in float32. The exit status is
1 if a difference exceeds its tolerance. `--device=CPU:1` tests this script without a GPU.
"""

import numpy as np
from absl import app, flags
from timing import duration, heading, row

from sibcl_tf.config import PRESETS
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.startup import get_device_name, start_tensorflow

DEVICE = flags.DEFINE_string("device", "GPU:0", "The device to compare with CPU:0.")
TASKS = flags.DEFINE_multi_enum("task", list(PROBLEMS), list(PROBLEMS), "The tasks to train.")
PRESET = flags.DEFINE_enum("preset", "quick", PRESETS, "The networks and batch sizes.")
STEPS = flags.DEFINE_integer("steps", 10, "The steps of each phase.", lower_bound=1)
# Adam magnifies the rounding of a gradient near 0, so the weights agree less well than the loss.
LOSS_TOLERANCE, UPDATE_TOLERANCE, VIEW_TOLERANCE = 1e-3, 5e-2, 1e-5


def compute_difference(actual, expected):
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))


def train_stage(stage, device):
    """Return the mean loss of the first epoch, its update of the weights, and a step's time."""
    import tensorflow as tf
    from stages import limit_steps, time_step

    def get_weights():
        return np.concatenate([np.ravel(v.numpy()) for v in stage.phase.get_trainable_variables()])

    assert all(v.value.device.endswith(device) for v in stage.phase.get_trainable_variables())
    with tf.device(device):
        limit_steps(stage, STEPS.value)
        initial, loss = get_weights(), stage.run_epoch()["loss"]
        return loss, get_weights() - initial, time_step(stage, STEPS.value)


def compare_phases(task, device):
    """Print a row for each phase of `task`, and yield whether it is within the tolerances."""
    import tensorflow as tf
    from stages import make_stages

    from sibcl_tf.experiment import Experiment
    from sibcl_tf.training.hardware import resolve_hardware_settings

    # A constant learning rate has no warm-up, during which the weights would hardly change.
    settings = {"preset": PRESET.value, "precision": "float32", "rate_decay": "plateau"}
    experiment = Experiment.with_defaults(PROBLEMS[task], settings | {"method": "sibcl"})
    cpu_xla = experiment.architecture.prefers_xla_on_cpu(experiment.make_network_spec())
    with tf.device("CPU:0"):
        references = make_stages(experiment.changed(xla="on" if cpu_xla else "off"))
    with tf.device(device):
        stages = make_stages(experiment := resolve_hardware_settings(experiment))
    for reference, stage in zip(references, stages, strict=True):
        stage.phase.set_weights(reference.phase.get_weights())
        expected, actual = train_stage(reference, "CPU:0"), train_stage(stage, device)
        loss, update = map(compute_difference, actual[:2], expected[:2], strict=True)
        passed = loss <= LOSS_TOLERANCE and update <= UPDATE_TOLERANCE
        cells = experiment.config.xla, f"{loss:.1e}", f"{update:.1e}"
        times = duration(expected[2]), duration(actual[2])
        row(f"`{task}`", stage.name, *cells, *times, "ok" if passed else "FAILED")
        yield passed


def compare_views(device):
    """Return whether `make_view_dataset` gives the CPU's views on `device`."""
    from sibcl_tf import make_view_dataset

    cells = np.random.default_rng(0).uniform(2, 9, (192, 32, 32))
    options = {"task": "phc_dos", "invariances": PROBLEMS["phc_dos"].invariances}
    views = (list(make_view_dataset(cells, device=d, **options)) for d in (device, "CPU:0"))
    difference = compute_difference(*views)
    print(f"The views of `make_view_dataset` differ by {difference:.1e}.")
    return difference <= VIEW_TOLERANCE


def main(_):
    start_tensorflow()
    import tensorflow as tf

    from sibcl_tf.keras_settings import isolate_keras_settings

    (cpu,), device = tf.config.list_physical_devices("CPU"), DEVICE.value.upper()
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    names = [logical.name.removeprefix("/device:") for logical in tf.config.list_logical_devices()]
    if device not in names:
        return f"There is no --device={device}; TensorFlow has {names} on the {get_device_name()}."
    print(f"TensorFlow {tf.__version__} on the {get_device_name()}.")
    with isolate_keras_settings():
        results = [compare_views(device)]
        differences = "Loss difference", "Update difference"
        heading(
            "Task", "Phase", "XLA", *differences, "Step on CPU:0", f"Step on {device}", "Result"
        )
        results += [passed for task in TASKS.value for passed in compare_phases(task, device)]
    return int(not all(results))


if __name__ == "__main__":
    app.run(main)
