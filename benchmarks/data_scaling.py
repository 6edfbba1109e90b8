"""Builds the auxiliary sets at two sizes, ten times apart, and trains briefly on them."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags
from timing import heading, row

from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import SplitSpec

TASKS = flags.DEFINE_list("tasks", ["tise3d"], "Built-in tasks; tise3d has the most data.")
N_SURROGATE, N_UNLABELLED = 6000, 4000
BRIEFLY = "--pretrain_epochs=1", "--finetune_epochs=1", "--finetune_steps=1", "--evaluate_on=dev"


def measured(program, *arguments):
    """The wall time, and the peak memory of the largest process in GB (on Linux)."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure(task, factor, folder):
    simulator, cheap = PROBLEMS[task].simulator, PROBLEMS[task].surrogate
    surrogate = SplitSpec(simulator.name, "surrogate", factor * N_SURROGATE, cheap)
    unlabelled = SplitSpec(simulator.name, "unlabelled", factor * N_UNLABELLED)
    build = "tfds", "build", simulator.dataset, "--imports=tfds_builders", f"--data_dir={folder}"
    times, peaks = zip(
        *(measured(*build, f"--config={p.name}") for p in (surrogate, unlabelled)), strict=True
    )
    stored = sum(path.stat().st_size for path in Path(folder).rglob("*.tfrecord*")) / 1e9
    sizes = f"--n_surrogate={surrogate.count}", f"--n_unlabelled={unlabelled.count}"
    paths = f"--data_dir={folder}", f"--run_dir={folder}/run"
    _, training = measured("sibcl", f"--task={task}", *sizes, *paths, *BRIEFLY)
    return f"{stored:.2f} GB", f"{sum(times):.0f} s", f"{max(peaks):.1f} GB", f"{training:.1f} GB"


def main(_):
    heading("Task", "Size", "On disk", "Building", "Its peak memory", "Training's peak memory")
    for task in TASKS.value:
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                row(f"`{task}`", f"{factor}×", *measure(task, factor, folder))


if __name__ == "__main__":
    app.run(main)
