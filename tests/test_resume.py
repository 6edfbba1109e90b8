import json
import subprocess
import sys

import numpy as np
import pytest
from short_run import skip_reports, write_short_run_data

import sibcl_tf
from sibcl_tf.main import main
from sibcl_tf.reporting.tensorboard import TensorBoardWriter
from sibcl_tf.training import checkpoints

# Each run is forked after the imports, and killed when it logs the next epoch in sys.argv[1].
KILLED_RUNS = """
import os, signal, sys
from sibcl_tf.startup import start_tensorflow
start_tensorflow()
import sibcl_tf.runs.train
from sibcl_tf.main import main
from sibcl_tf.reporting.tensorboard import TensorBoardWriter
from sibcl_tf.training import checkpoints

def write_scalars(writer, stage, epoch, values):
    print(stage, epoch, flush=True)
    if f"{stage} {epoch}" == last:
        os.kill(os.getpid(), signal.SIGKILL)

TensorBoardWriter.write_scalars, checkpoints.MAX_TIME_FRACTION = write_scalars, 1e9
for last in sys.argv[1].split(","):
    if not os.fork():
        os._exit(main(sys.argv[2:]))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
"""


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    """The flags of a short run, and the directory in which it ran without interruption."""
    directory = tmp_path_factory.mktemp("short")
    flags = [*write_short_run_data(tmp_path_factory.mktemp("arrays")), "--pretrain_epochs=5"]
    with skip_reports():
        assert main([*flags, f"--run_dir={directory}"]) == 0
    return flags, directory


def assert_same_model(run_dir, other):
    actual, reference = (sibcl_tf.load(run).keras_model.get_weights() for run in (run_dir, other))
    for weights, expected in zip(actual, reference, strict=True):
        np.testing.assert_array_equal(weights, expected)
    actual, reference = (json.loads((run / "result.json").read_text()) for run in (run_dir, other))
    assert actual | {"seconds": 0} == reference | {"seconds": 0}


@pytest.fixture
def interrupt(monkeypatch):
    """Run a command until it logs the epoch `at`, and return the epochs that it ran."""
    monkeypatch.setattr(checkpoints, "MAX_TIME_FRACTION", 1e9)

    def run(arguments, at=None):
        epochs = []

        def write_scalars(writer, stage, epoch, values):
            epochs.append(f"{stage} {epoch}")
            if epochs[-1] == at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, skip_reports():
            patch.setattr(TensorBoardWriter, "write_scalars", write_scalars)
            assert main(arguments) == (130 if at else 0)
        return epochs

    return run


def test_a_run_killed_in_each_phase_resumes_exactly(short_run, tmp_path, interrupt):
    arguments = [*short_run[0], f"--run_dir={tmp_path}"]
    epochs = ["contrastive 1", "contrastive 2", "surrogate 4", "finetune 2"]
    command = [sys.executable, "-c", KILLED_RUNS, ",".join(epochs[1:]), *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    runs = [log.splitlines() for log in output.split("Training on the CPU.\n")[1:]]
    assert [log[0] for log in [*runs, interrupt(arguments)]] == epochs
    assert_same_model(tmp_path, short_run[1])
    assert not (tmp_path / "checkpoints").exists()


def test_byol_snapshots_and_plateaus_resume_too(short_run, tmp_path, interrupt, monkeypatch):
    monkeypatch.setattr("sibcl_tf.training.finetuning.PLATEAU_EPOCHS", 1)
    arguments = [*short_run[0], "--contrastive=byol"]
    arguments += ["--pretrain_epochs=1,2", "--rate_decay=plateau", "--finetune_rate=0.05"]
    arguments += ["--finetune_epochs=8", "--finetune_steps=1"]
    interrupt([*arguments, f"--run_dir={tmp_path / 'whole'}"])
    arguments.append(f"--run_dir={tmp_path / 'broken'}")
    interrupt(arguments, at="contrastive 2")
    interrupt(arguments, at="finetune 14")
    assert interrupt(arguments)[0] == "finetune 14"
    assert_same_model(tmp_path / "broken", tmp_path / "whole")


def test_a_damaged_checkpoint_and_a_full_disk_keep_the_last_valid_state(
    short_run, tmp_path, interrupt, capsys, file_size_limit
):
    arguments = [*short_run[0], f"--run_dir={tmp_path}"]
    interrupt(arguments, at="contrastive 4")
    older, newest = sorted(tmp_path.glob("checkpoints/*/pretraining/*.npz"))
    damaged = bytearray(newest.read_bytes())
    damaged[300:304] = b"lost"  # in the values of the first array
    newest.write_bytes(damaged)

    with file_size_limit(older.stat().st_size // 2):
        assert main(arguments) == 1
    messages = capsys.readouterr().err
    assert f"{newest} is damaged" in messages
    assert messages.splitlines()[-1] == f"error: {newest} could not be written: File too large."

    interrupt(
        [*arguments, "--seed=1"], at="surrogate 1"
    )  # a call with other flags must keep the checkpoints
    assert interrupt(arguments)[0] == "surrogate 3"
    assert_same_model(tmp_path, short_run[1])
