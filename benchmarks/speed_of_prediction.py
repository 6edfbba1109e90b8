"""`predict`, from Python and as a command, and the start-up of the commands."""

import contextlib
import dataclasses
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from speed_of_solvers import new_inputs
from timing import Peer, command_seconds, compared, duration, heading, ratio, row, seconds

import sibcl_tf
from sibcl_tf.problems import PROBLEMS

LARGE_BATCH = 10_000
# A model's speed does not depend on how long it was trained.
BARELY_TRAINED = {"method": "sl_i", "n_labels": 10, "finetune_epochs": 1, "finetune_steps": 1}


def predictions(solver_times):
    heading(
        "`predict`",
        "One input, wall time",
        f"Each of {LARGE_BATCH:,}, CPU time",
        "Ratio to the peer",
        "Ratio to our solver",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for task in PROBLEMS:
            (peer, solver), x = solver_times[task], new_inputs(task, LARGE_BATCH)
            single, each = _times(_model(task, folder), x)
            ratios = f"{ratio(peer, each)} ({peer.name})", ratio(solver, each)
            row(f"`{task}`", duration(single), duration(each), *ratios)
            np.save(folder / f"{task}-1.npy", x[:1])
            if task == "tise3d":
                np.save(folder / f"{task}-{LARGE_BATCH}.npy", x)
        _commands(folder, solver_times["tise3d"][0])


def _model(task, folder):
    problem = PROBLEMS[task]
    simulator = dataclasses.replace(problem.simulator, test_size=10)
    PROBLEMS[task] = dataclasses.replace(problem, simulator=simulator)
    paths = {"run_dir": folder / task, "data_dir": folder}
    with contextlib.redirect_stdout(io.StringIO()):
        return sibcl_tf.train(task=task, **paths, **BARELY_TRAINED)


def _times(model, x):
    single = seconds(lambda: model.predict(x[:1]), repeats=21)
    return single, seconds(lambda: model.predict(x), clock=time.process_time) / len(x)


def _commands(folder, eigsh):
    heading("Command, wall time", "Here", "Peer", "Ratio")
    sibcl = sys.executable, "-m", "sibcl_tf.main"
    imports = [
        Peer(f"`import {name}`", command_seconds(sys.executable, "-c", f"import {name}"))
        for name in ("tensorflow", "torch")
    ]
    compared("`--help`", command_seconds(*sibcl, "--help"), *imports)
    cases = [("solve", "tise3d", count) for count in (1, LARGE_BATCH)]
    cases += [("predict", task, 1) for task in PROBLEMS] + [("predict", "tise3d", LARGE_BATCH)]
    for command, task, count in cases:
        target = f"--task={task}" if command == "solve" else f"--run_dir={folder / task}"
        files = f"--inputs={folder / f'{task}-{count}.npy'}", f"--outputs={folder / 'y.npz'}"
        wall = command_seconds(*sibcl, command, target, *files)
        peer = Peer(f"{eigsh.name} on one core", count * eigsh.time)
        compared(f"`{command}`, {count:,} of `{task}`", wall, *([peer] if count > 1 else []))
    folders = f"--data_dir={folder / 'empty'}", f"--run_dir={folder / 'first'}"
    wall = command_seconds(*sibcl, "--task=tise3d", *folders)
    written = sum(path.stat().st_size for path in (folder / "empty").rglob("*"))
    compared(f"`--task=tise3d`, building {written / 1e9:.1f} GB first", wall)
