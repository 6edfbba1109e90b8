import contextlib
import dataclasses
import gc
import os
import resource
from unittest import mock

import numpy as np
import pytest

from sibcl_tf.startup import start_tensorflow

# Two workers share two cores, on which more threads would only wait for each other.
os.environ.update(OPENBLAS_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")
gc.set_threshold(100_000)  # traced graphs are long-lived, and slow for the collector to scan
start_tensorflow()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from sibcl_tf.config import format_flags  # noqa: E402
from sibcl_tf.main import main  # noqa: E402
from sibcl_tf.model.preprocessing import Preprocessor  # noqa: E402
from sibcl_tf.problems import PROBLEMS  # noqa: E402
from sibcl_tf.reporting.figures import plot_run_figures  # noqa: E402
from sibcl_tf.runs.model import Model  # noqa: E402
from sibcl_tf.training.spec import TrainingSpec  # noqa: E402

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

# Settings at which a whole run takes a few seconds.
TINY = {
    "width": 32,
    "n_surrogate": 1000,
    "n_unlabelled": 100,
    "pretrain_epochs": 5,
    "contrastive_batch": 48,
    "surrogate_steps": 100,
    "finetune_steps": 30,
    "folds": 2,
    "finetune_rate": 5e-3,
    "finetune_epochs": 2,
}


def make_training_spec(experiment):
    periodic = experiment.periodic_axes
    preprocessor = Preprocessor(experiment.problem.layout, experiment.grid_shape, periodic)
    return TrainingSpec.of(experiment, preprocessor)


@pytest.fixture(scope="session", autouse=True)
def enable_onnx_cache():
    """Disable the ONNX cache, which takes seconds to write, except within the yielded context."""
    write_cache = Model.write_onnx_cache

    @contextlib.contextmanager
    def enable():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Model, "write_onnx_cache", write_cache)
            yield

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "write_onnx_cache", lambda self, directory: None)
        yield enable


@pytest.fixture(scope="session", autouse=True)
def skip_figures():
    """Draw no figures, which take about a quarter of a short run's time."""
    with mock.patch("sibcl_tf.runs.train.plot_run_figures", return_value={}):
        yield


@pytest.fixture
def draw_figures(monkeypatch):
    monkeypatch.setattr("sibcl_tf.runs.train.plot_run_figures", plot_run_figures)


@pytest.fixture(scope="session")
def tiny():
    return TINY


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """A TFDS data directory. The tasks' test sets are truncated while the tests run."""
    with pytest.MonkeyPatch.context() as patch:
        for name, problem in PROBLEMS.items():
            size = 6 if problem.simulator.dataset == "phc" else 60
            simulator = dataclasses.replace(problem.simulator, test_size=size)
            patch.setitem(PROBLEMS, name, dataclasses.replace(problem, simulator=simulator))
        yield tmp_path_factory.mktemp("tfds")


@pytest.fixture(scope="session")
def tiny_flags(data_dir):
    return format_flags(TINY | {"data_dir": data_dir})


@pytest.fixture(scope="session")
def tise2d_run(tmp_path_factory, tiny_flags):
    run_dir = tmp_path_factory.mktemp("tise2d")
    with mock.patch("sibcl_tf.runs.train.plot_run_figures", plot_run_figures):
        assert main(["--task=tise2d", "--n_labels=40", f"--run_dir={run_dir}", *tiny_flags]) == 0
    return run_dir


@pytest.fixture
def run_failing_command(capsys):
    """Run a command that must fail, and return its single line of stderr."""

    def run(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def file_size_limit():
    """A context in which writes beyond a size fail, as they do on a full disk."""

    @contextlib.contextmanager
    def limit(size):
        previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)

    return limit


@pytest.fixture
def rng():
    keras.utils.set_random_seed(0)  # for the first weights of layers
    return np.random.default_rng(0)
