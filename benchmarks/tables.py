"""Compares the default model with scikit-learn and SMT on tables of parameters.

The sets are the .npz files of --folder, each with its flags in NAME.flags, the problems of
table_problems.py, or SMT's own problems. Finished measurements are reused.
"""

import json
import time
import warnings
from pathlib import Path

import numpy as np
import table_peers
import table_problems
from absl import app, flags
from timing import Peer, compared, heading, row, seconds

import sibcl_tf
from sibcl_tf.config import parse_settings

SOURCE = flags.DEFINE_enum("source", "simulated", ["folder", "simulated", "smt"], "Of the sets.")
FOLDER = flags.DEFINE_string("folder", None, "Files with a test set each.")
SETS = flags.DEFINE_list("sets", None, "Only these sets.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "Of this package's runs.")
RUN_DIR = flags.DEFINE_string("run_dir", "runs/tables", "Where measurements are kept.")
SPEED = flags.DEFINE_bool("speed", False, "Time the kernels beside scikit-learn's GP instead.")
COVERAGES = (0.5, 0.9, 0.99)
SMT_PROBLEMS = {
    "Branin": {}, "CantileverBeam": {"ndim": 9}, "LpNorm": {"ndim": 6},
    "TensorProduct": {"ndim": 4, "func": "cos"}, "TorsionVibration": {}, "WeldedBeam": {},
    "NdimStepFunction": {"ndim": 3}, "NdimRobotArm": {"ndim": 4}, "WaterFlowLFidelity": {},
    "NdimCantileverBeam": {"ndim": 12},
}  # fmt: skip


def iterate_sets():
    """Yield each set's name, arrays and settings."""
    if SOURCE.value == "folder":
        for path in sorted(Path(FOLDER.value).glob("*.npz")):
            arrays = {name: v for name, v in np.load(path).items() if name[0] in "xy"}
            text = own.read_text() if (own := path.with_suffix(".flags")).exists() else ""
            yield path.stem, arrays, parse_settings(text.split())
        return
    names = SMT_PROBLEMS if SOURCE.value == "smt" else list(table_problems.PROBLEMS)
    for name in names:
        if name in SMT_PROBLEMS:
            add_smt_problem(name)
        yield name, table_problems.make_arrays(name, seed=100), {}


def add_smt_problem(name):
    from smt import problems

    problem = getattr(problems, name)(**SMT_PROBLEMS[name])

    def simulate(*columns):
        return problem(np.transpose(columns))[:, 0]

    simulate.__name__ = name
    table_problems.add_problem(*problem.xlimits)(simulate)


def compute_error(predicted, true):
    """In %: Σ|error| / Σ|label| for a long label, else the geometric mean of RMSE / std."""
    if true[0].size > table_peers.MAX_OUTPUTS:
        return 100 * np.abs(predicted - true).sum() / np.abs(true).sum()
    ratios = np.sqrt(np.mean((predicted - true) ** 2, axis=0)) / true.std(axis=0)
    return 100 * np.exp(np.log(ratios).mean())


def measure_model(arrays, settings, seed):
    start = time.process_time()
    model = sibcl_tf.fit_model(**arrays, **settings, seed=seed)
    cpu_seconds, true, result = time.process_time() - start, arrays["y_test"], model.result
    predictions = [model.predict(arrays["x_params_test"], coverage=level) for level in COVERAGES]
    covered = [100 * np.mean((p["lower"] <= true) & (true <= p["upper"])) for p in predictions]
    validation_error = result.get("validation_error_on_levels", result["validation_error"])
    error = compute_error(predictions[0]["y"].reshape(true.shape), true)
    return [error, *covered, result["test_error"] / validation_error, cpu_seconds]


def measure_peer(name, arrays):
    predicted = table_peers.fit_peer(name, arrays)(arrays["x_params_test"])
    return compute_error(predicted, arrays["y_test"])


def load_or_measure(key, measure, *arguments):
    if not (path := Path(RUN_DIR.value, f"{key}.json")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(np.asarray(measure(*arguments), float).tolist()))
    return json.loads(path.read_text())


def print_errors(sets):
    heading("Set", "Error (%)", "Best peer", "Ratio", "Covered", "True over reported", "CPU s")
    ratios = []
    for name, arrays, settings in sets:
        runs = [
            load_or_measure(f"{name}-s{seed}", measure_model, arrays, settings, int(seed))
            for seed in SEEDS.value
        ]
        peer_error, peer = min(
            (load_or_measure(f"{name}-{peer}", measure_peer, peer, arrays), peer)
            for peer in table_peers.list_peers(arrays)
        )
        error, *covered, optimism, cpu_seconds = np.mean(runs, axis=0)
        spread = f" ± {np.std(runs, axis=0, ddof=1)[0]:.1g}" if runs[1:] else ""
        ratios.append(peer_error / error)
        errors = f"{error:.3g}{spread}", f"{peer_error:.3g} {peer}", f"{ratios[-1]:.3g}"
        coverages = ", ".join(f"{value:.0f}" for value in covered)
        row(f"`{name}`", *errors, coverages, f"{optimism:.2f}", f"{cpu_seconds:.0f}")
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.2f}")


def print_speeds(sets):
    heading("Step", "Time", "Peer", "Its time over ours")
    for name, arrays, settings in sets:
        x, training = arrays["x_params_test"], {k: v for k, v in arrays.items() if "test" not in k}
        sibcl_tf.fit_model(x_params=x[:10, :1], y=x[:10, 1], method="kernel")  # loads TensorFlow
        times = [time.perf_counter()]
        model = sibcl_tf.fit_model(**training, **settings, method="kernel")
        times.append(time.perf_counter())
        predict = table_peers.fit_peer("GP", arrays)
        own_time, peer_time = np.diff([*times, time.perf_counter()])
        compared(f"Fit `{name}`", own_time, Peer("GP", peer_time))
        own_time, peer_time = (
            seconds(lambda f=f, x=x: f(x), 15) for f in (model.predict_mean, predict)
        )
        compared(f"Predict {len(x)} rows", own_time, Peer("GP", peer_time))


def main(_):
    warnings.simplefilter("ignore")  # of the peers' optimisers that end at a bound
    sets = (entry for entry in iterate_sets() if entry[0] in (SETS.value or entry[:1]))
    (print_speeds if SPEED.value else print_errors)(sets)


if __name__ == "__main__":
    app.run(main)
