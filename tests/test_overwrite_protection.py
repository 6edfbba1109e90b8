"""Only files that this package wrote are overwritten or deleted."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from sibcl_tf.atomic import atomic, save_arrays
from sibcl_tf.cli.definitions import define_flags
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.runs.directory import RunDirectory, format_flagfile
from sibcl_tf.runs.sweep_directory import SweepDirectory

KILLED_WRITE = """
import os, pathlib, sys
from sibcl_tf.atomic import atomic
with atomic(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def write_user_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("mine")


def read_files(directory):
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def solve_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros((1, 32, 32)))
    return ["solve", "--task=tise2d", "--inputs=x.npy"]


@pytest.mark.parametrize("command", ["predict", "suggest", "solve", "pinn"])
def test_outputs_overwrite_no_user_file(
    command, solve_command, tise2d_run, tmp_path, run_failing_command
):
    np.savez("mine.npz", x=[1], y=[2])
    np.savez("labels.npz", y=[2])
    np.savez("prediction.npz", y=[0], lower=[0], upper=[0], outside=[0])
    write_user_files(tmp_path, "text.npz", "unfinished/run.flags")
    before = read_files(tmp_path), read_files(tise2d_run)
    flags = (
        [*solve_command[2:], f"--run_dir={tise2d_run}"] if command != "solve" else solve_command[1:]
    )
    runs = [tise2d_run / "labelled.npz", "unfinished/labelled.npz"]
    for outputs in ("mine.npz", "labels.npz", "prediction.npz", "text.npz", *runs):
        assert f"{outputs} would replace" in run_failing_command(
            command, *flags, f"--outputs={outputs}"
        )
    assert (read_files(tmp_path), read_files(tise2d_run)) == before


def test_an_output_is_overwritten_unless_the_user_modified_it(solve_command, run_failing_command):
    for potential in (0, 1):
        np.save("x.npy", np.full((1, 32, 32), potential))
        assert main([*solve_command, "--outputs=y.npz"]) == 0
        with np.load("y.npz") as stored:
            assert stored.files == ["y"]
            assert stored["y"] == pytest.approx([potential + np.pi**2 / 100], abs=1e-4)
    with zipfile.ZipFile("y.npz", "a") as archive:
        archive.write("x.npy")
    assert "would replace" in run_failing_command(*solve_command, "--outputs=y.npz")


@pytest.mark.parametrize(
    "name",
    [
        "checkpoints/202501311200/1.npz",
        "tensorboard/events.out.tfevents.1",
        "figures/inputs.png",
        "model.keras",
        "run.flags",
    ],
)
def test_a_copy_of_the_flags_does_not_mark_a_directory_as_a_run(name, tmp_path):
    (tmp_path / "run.flags").write_text("--seed=1\n")
    write_user_files(tmp_path, name)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=f"{name.partition('/')[0]}: it was not written by a run"):
        RunDirectory(tmp_path).start("--seed=1", resuming=False)
    assert read_files(tmp_path) == before


def test_a_run_deletes_its_own_logs_and_checkpoints_only(tise2d_run, tmp_path):
    directory = RunDirectory(tmp_path)
    (tmp_path / "run.flags").write_text("--seed=1\n")
    directory.start("--seed=1", resuming=False)
    shutil.copytree(tise2d_run / "tensorboard", tmp_path / "tensorboard")
    user_files = [
        "checkpoints/best.npz",
        "tensorboard/events.out.tfevents.1",
        ".partial-thoughts/a",
    ]
    write_user_files(tmp_path, *user_files, "checkpoints/0123456789ab/pretraining/3.npz")
    directory.start("--seed=2", resuming=False)
    directory.finish({})
    assert read_files(tmp_path).keys() == {*user_files, "run.flags", "result.json"}


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_an_unmarked_directory_is_not_a_run(has_checkpoint, tise2d_run, tmp_path):
    shutil.copy(tise2d_run / "run.flags", tmp_path)
    if has_checkpoint:
        write_user_files(tmp_path, "checkpoints/0123456789ab/pretraining/3.npz")
    else:
        shutil.copytree(tise2d_run / "tensorboard", tmp_path / "tensorboard")
    before = read_files(tmp_path)
    with pytest.raises(InputError, match="was not written by a run"):
        RunDirectory(tmp_path).start("--seed=1", resuming=has_checkpoint)
    assert read_files(tmp_path) == before


def test_a_write_removes_stale_temporaries_and_keeps_an_active_one(tmp_path):
    path = tmp_path / "a.npz"
    with atomic(path) as live:
        live.write_text("live")
        subprocess.run([sys.executable, "-c", KILLED_WRITE, path], check=True)
        write_user_files(tmp_path, ".partial-thoughts/a.npz")
        assert len(list(tmp_path.glob(".partial-*"))) == 3
        save_arrays(path, x=np.arange(2))
        assert dict(np.load(path)).keys() == {"x"}
    assert path.read_text() == "live"
    assert {entry.name for entry in tmp_path.iterdir()} == {"a.npz", ".partial-thoughts"}


@pytest.mark.parametrize("name", ["", "variables/weights"])
def test_contents_are_synchronised_before_the_rename(name, tmp_path, monkeypatch):
    path, synchronised = tmp_path / "output", {}
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: synchronised.update({os.fstat(descriptor).st_ino: path.exists()}),
    )
    with atomic(path) as partial:
        write_user_files(partial, name)
    assert synchronised[(path / name).stat().st_ino] is False
    assert synchronised[tmp_path.stat().st_ino] is True


def test_writes_and_locks_work_without_flock(tmp_path, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    with RunDirectory(tmp_path).lock(), SweepDirectory(tmp_path).lock():
        with atomic(tmp_path / "a.txt") as partial:
            partial.write_text("live")
            save_arrays(tmp_path / "b.npz", x=np.arange(2))
        with pytest.raises(InputError, match="Another process"), RunDirectory(tmp_path).lock():
            pass
    with RunDirectory(tmp_path).lock():
        assert read_files(tmp_path).keys() == {"a.txt", "b.npz"}


def test_a_flagfile_round_trips(tmp_path):
    expected = {"keys": " a #b //c --seed=1 'é\t\\n.npz", "grid": ""}
    flags = [f"--{name}={value}" for name, value in expected.items()]
    RunDirectory(tmp_path).write_text("run.flags", format_flagfile(flags))
    values = define_flags()
    values(["", f"--flagfile={tmp_path / 'run.flags'}"])
    assert {name: values[name].value for name in values if values[name].present} == expected


@pytest.mark.parametrize("value", ["a\n--seed=1", "a\rb", "a\u2028b", "a\n", "a ", "a\udcff"])
def test_a_flagfile_refuses_values_that_would_not_round_trip(value):
    with pytest.raises(InputError, match="--data=a") as error:
        format_flagfile(["--seed=0", f"--data={value}"])
    assert str(error.value).isprintable()
