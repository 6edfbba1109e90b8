"""Campaigns from `bounds` alone beside BoTorch's defaults, one simulation per round.

Each finished run is stored in --run_dir and reused. BoTorch's runs need `pip install botorch`.
"""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import app, flags
from constrained_problems import PROBLEMS
from timing import heading, row

RUN_DIR = flags.DEFINE_string("run_dir", "runs/constrained", "Where the runs are kept.")
NAMES = flags.DEFINE_list("problems", list(PROBLEMS), "Which to run.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2", "3", "4"], "Each has its own initial design.")
METHODS = flags.DEFINE_list("methods", ["campaign", "botorch"], "A table needs both.")
BUDGET = flags.DEFINE_integer("budget", 30, "Simulations per run, with the initial design.")


def run_campaign(problem, seed):
    """Return the outputs, and the longest CPU time between two simulations."""
    import sibcl_tf
    from sibcl_tf.startup import start_tensorflow

    start_tensorflow()
    import sibcl_tf.runs.model  # so that no round includes an import

    times = []

    def simulate(x):
        times.append(time.process_time())
        return problem.simulate(x)

    limits = problem.upper_limits | dict(enumerate(problem.reference_point))
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(None):
        result = sibcl_tf.campaign(
            simulate,
            bounds=problem.bounds,
            budget=BUDGET.value,
            objective=lambda y: -y[:, : problem.objective_count],
            output_bounds={f"y[{index}]": (None, limit) for index, limit in limits.items()},
            run_dir=directory,
            seed=seed,
        )
    return {"y": result["y"], "longest_round": np.diff(times).max()}


def load_run(method, name, seed):
    """Return the stored arrays of a run, which is done first if it is missing."""
    path = Path(RUN_DIR.value, f"{method}-{name}-{BUDGET.value}-{seed}.npz")
    if not path.exists():
        start = time.process_time()
        if method == "botorch":
            from botorch_peer import run_botorch

            arrays = {"y": run_botorch(PROBLEMS[name], BUDGET.value, seed)}
        else:
            arrays = run_campaign(PROBLEMS[name], seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, seconds=time.process_time() - start, **arrays)
    run = dict(np.load(path))
    losses = [PROBLEMS[name].compute_loss(run["y"][: n + 1]) for n in range(len(run["y"]))]
    return run | {"losses": np.array(losses)}


def count_simulations(run, loss):
    return np.argmax(run["losses"] <= loss) + 1 if run["losses"][-1] <= loss else np.inf


def main(_):
    runs = {}
    for seed, name, method in itertools.product(SEEDS.value, NAMES.value, METHODS.value):
        runs.setdefault((name, method), []).append(load_run(method, name, int(seed)))
    if len(METHODS.value) < 2:
        return
    columns = "`campaign`", "BoTorch", "BoTorch has its best after", "`campaign` matches that after"
    heading("Problem", *columns, "CPU seconds a run", "Longest round")
    for name in NAMES.value:
        both = ours, peers = runs[name, "campaign"], runs[name, "botorch"]
        targets = [run["losses"][-1] for run in peers]
        row(
            f"`{name}`",
            *(f"{abs(np.median([run['losses'][-1] for run in side])):.4g}" for side in both),
            *(
                ", ".join(f"{n:g}" for n in map(count_simulations, side, targets, strict=True))
                for side in (peers, ours)
            ),
            " and ".join(f"{np.mean([run['seconds'] for run in side]):.0f}" for side in both),
            f"{max(run['longest_round'] for run in ours):.1f} s",
        )


if __name__ == "__main__":
    app.run(main)
