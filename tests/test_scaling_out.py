import json
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import make_training_spec
from short_run import SHORT_RUN_SETTINGS, skip_reports, write_short_run_data

import sibcl_tf
from sibcl_tf.data import batches, storage
from sibcl_tf.data.files import read_arrays
from sibcl_tf.data.samples import Samples
from sibcl_tf.experiment import Experiment
from sibcl_tf.main import main
from sibcl_tf.networks.heads import build_network
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.symmetry.group import Group
from sibcl_tf.symmetry.translation import Translation
from sibcl_tf.training.pretraining import make_pretraining_stages
from sibcl_tf.training.replicas import get_strategy

# The workers are forked after the imports, which take most of a worker's time.
WORKERS = """
import multiprocessing, os, sys
from short_run import skip_reports
from sibcl_tf.startup import start_tensorflow
start_tensorflow()
from sibcl_tf.main import main

def run_worker(config):
    os.environ["TF_CONFIG"] = config
    sys.exit(main(sys.argv[3:]))

with skip_reports():
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=run_worker, args=(c,), daemon=True) for c in sys.argv[1:3]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
assert [worker.exitcode for worker in workers] == [0, 0], workers
"""


@pytest.fixture(scope="module", autouse=True)
def without_reports():
    with skip_reports():
        yield


def load_weights(run_dir):
    return np.concatenate([w.ravel() for w in sibcl_tf.load(run_dir).keras_model.get_weights()])


@pytest.fixture(scope="module")
def single_device_run(tmp_path_factory):
    """The flags of a short run, and its weights on one device."""
    directory = tmp_path_factory.mktemp("one")
    flags = write_short_run_data(directory)
    assert main([*flags, f"--run_dir={directory / 'run'}"]) == 0
    return flags, load_weights(directory / "run")


def test_two_devices_match_one(single_device_run, tmp_path):
    flags, expected = single_device_run
    assert get_strategy("mirrored").num_replicas_in_sync == 2
    assert main([*flags, f"--run_dir={tmp_path}", "--distribute=mirrored"]) == 0
    np.testing.assert_allclose(load_weights(tmp_path), expected, atol=1e-5)


def test_two_workers_match_one_device(single_device_run, tmp_path):
    flags, expected = single_device_run
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    arguments = [*flags, f"--run_dir={tmp_path}", "--distribute=multi_worker"]
    command = [sys.executable, "-c", WORKERS, *map(json.dumps, configs), *arguments]
    subprocess.run(command, cwd=Path(__file__).parent, check=True)
    np.testing.assert_allclose(load_weights(tmp_path), expected, atol=1e-5)


def make_byol_stage(rng):
    settings = SHORT_RUN_SETTINGS | {
        "pretrain_epochs": (2,),
        "contrastive": "byol",
        "preset": "study",
        "resolution": 4,
    }
    experiment = Experiment.with_defaults(PROBLEMS["tise2d"], settings)
    keras.utils.set_random_seed(0)
    inputs = Samples.of(rng.normal(size=(63, *experiment.grid_shape, 1)).astype(np.float32))
    return make_pretraining_stages(
        make_training_spec(experiment), build_network(experiment.make_network_spec()), None, inputs
    )[0]


def test_byol_and_batch_statistics_match_across_replicas():
    losses = []
    for distribute in ("none", "mirrored"):
        with get_strategy(distribute).scope():
            stage = make_byol_stage(np.random.default_rng(0))
            losses.append([stage.run_epoch()["loss"] for _ in range(2)])
    np.testing.assert_allclose(*losses, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--distribute=all"], "--distribute=all"),
        (["--distribute=mirrored", "--xla=on"], "--xla=on"),
        (["--distribute=multi_worker"], "TF_CONFIG"),
        (["--distribute=mirrored", "--surrogate_batch=1"], "batch of 1"),
    ],
)
def test_invalid_distribution_settings_are_refused(
    arguments, expected_text, single_device_run, tmp_path, run_failing_command
):
    assert expected_text in run_failing_command(
        *single_device_run[0], *arguments, f"--run_dir={tmp_path}"
    )


def test_streamed_batches_match_in_memory_batches(monkeypatch, rng):
    samples = Samples.of(rng.random((50, 8, 1), np.float32), rng.random((50, 9), np.float32))
    group, epochs = Group((Translation((0,)),)), []
    for limit in (storage.MEMORY_BYTES, 100):
        monkeypatch.setattr(storage, "MEMORY_BYTES", limit)
        source = batches.make_supervised_batches(samples, [[np.arange(50)] * 2], group, 7, 3)
        assert source.is_streamed == (limit == 100)
        epoch = list(map(source.gather, source.make_epoch(tf.constant([1, 2], tf.int64))))
        epochs.append(tf.nest.map_structure(np.asarray, epoch))
    np.testing.assert_equal(*epochs)


def test_large_arrays_are_memory_mapped(single_device_run, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(storage, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(storage, "CHUNK_ELEMENTS", 30)
    monkeypatch.setattr("sibcl_tf.data.formats.catalog.MAX_BYTES", 1000)
    large = rng.random((100, 8))
    np.save(tmp_path / "x.npy", large)
    assert not read_arrays(tmp_path, ["x"], ["x"], {})["x"].flags.writeable  # mapped read-only
    odd_rows = storage.take_rows(large, np.arange(1, 100, 2))
    assert isinstance(odd_rows.base, np.memmap)
    np.testing.assert_array_equal(odd_rows, large[1::2])

    monkeypatch.setattr("sibcl_tf.data.formats.catalog.MAX_BYTES", 5000)  # less than all the arrays
    monkeypatch.setattr(Samples, "subsample", lambda samples: samples)  # for the same statistics
    assert main([*single_device_run[0], f"--run_dir={tmp_path / 'run'}"]) == 0
    np.testing.assert_allclose(load_weights(tmp_path / "run"), single_device_run[1], atol=1e-5)
