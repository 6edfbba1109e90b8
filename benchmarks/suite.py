"""Runs this package and its peers on every .npz in a folder, and prints errors and CPU times.

A file's flags come from NAME.flags beside it, or else from the table below. Finished runs are
reused. The peers need scikit-learn and neuraloperator, which are no dependencies of the package.
"""

import functools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from absl import app, flags
from timing import Peer, compared, heading, held_out_inputs, row, seconds

FOLDER = flags.DEFINE_string("folder", None, "Files with a test set each.", required=True)
RUN_DIR = flags.DEFINE_string("run_dir", "runs/suite", "Where runs and measurements are kept.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "Of this package's runs.")
SETS = flags.DEFINE_list("sets", None, "Only these files, named without .npz.")
JOBS = flags.DEFINE_integer("jobs", 1, "Runs at a time. Above 1, each has a single thread.")
PEERS = flags.DEFINE_string("peers_python", sys.executable, "Has the peers; empty skips them.")
FLAGS_OF = {
    "burgers16": "--field --invariances=translate,flip --x_components=vector --y_components=vector",
    "cahn_hilliard_energy": "--invariances=translate,mirror",
    "darcy16": "--field --invariances=transpose",
    "dft1d_density": "--field --invariances=flip",
    "fibres": "--invariances=translate,mirror --y_components=tensor",
    "mechanical_mnist": "--invariances=flip",
    "mmnist_multifidelity": "--invariances=flip",
    "peds_fisher16": "--invariances=flip:1,translate:1",
}
THREADS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def flags_of(path):
    own = path.with_suffix(".flags")
    return (own.read_text() if own.exists() else FLAGS_OF.get(path.stem, "")).split()


def measured(command, record, result):
    """What the command leaves in the file `result`, with its cost from start-up on."""
    if not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        environment = os.environ | dict.fromkeys(THREADS if JOBS.value > 1 else (), "1")
        start = time.perf_counter()
        with record.with_suffix(".log").open("w") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"See {log.name}")
        cost = {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}
        record.write_text(json.dumps(cost | {"gigabytes": usage.ru_maxrss * 1024 / 1e9}))
    return json.loads(record.read_text()) | json.loads(result.read_text())


def ours(path, seed, extra):
    run = Path(RUN_DIR.value, f"{path.stem}-s{seed}")
    command = [sys.executable, "-m", "sibcl_tf.main", f"--data={path}", *flags_of(path), *extra]
    command += [f"--seed={seed}", f"--run_dir={run}"]
    return measured(command, run.with_name(f"{run.name}-cost.json"), run / "result.json")


def peers(path):
    if not PEERS.value:
        return {}
    result = Path(RUN_DIR.value, f"{path.stem}-peers.json")
    command = [
        PEERS.value,
        Path(__file__).with_name("suite_peers.py"),
        path,
        result,
        *flags_of(path),
    ]
    return measured(command, result.with_name(f"{result.stem}-cost.json"), result)["peers"]


def percent(errors):
    spread = f" ± {100 * np.std(errors, ddof=1):.1g}" if len(errors) > 1 else ""
    return f"{100 * np.mean(errors):.3g}{spread}"


def print_errors(runs, rivals):
    heading(
        "Set",
        "Error (%)",
        "Best peer",
        "Ratio",
        "Validation",
        "Covered",
        "CPU s",
        "Peer's",
        "Wall s",
        "GB",
    )
    ratios = []
    for name, own in runs.items():
        errors, peer = [run["test_error"] for run in own], ["", "", ""]
        if rivals[name]:
            best, (error, cpu, _) = min(rivals[name].items(), key=lambda item: item[1][0])
            ratios.append(error / np.mean(errors))
            peer = [f"{percent([error])} {best}", f"{ratios[-1]:.2f}", f"{cpu:.0f}"]
        means = {
            key: np.mean([run[key] for run in own])
            for key in ("validation_error", "interval_coverage", "cpu")
        }
        validation = percent([means["validation_error"]]), f"{means['interval_coverage']:.0%}"
        most = f"{max(r['wall'] for r in own):.0f}", f"{max(r['gigabytes'] for r in own):.1f}"
        row(
            f"`{name}`",
            percent(errors),
            *peer[:2],
            *validation,
            f"{means['cpu']:.0f}",
            peer[2],
            *most,
        )
    if ratios:
        print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.2f}")


def print_learners(runs):
    """Each family's best test error and its total weight, over the seeds that finished it."""
    families = {
        "Kernels": lambda name: name.startswith("kernel") and "surrogate" not in name,
        "Kernel, surrogate": lambda name: name == "kernel, surrogate",
        "Network": lambda name: name == "network",
        "Network, pre-trained": lambda name: name == "network, pre-trained",
    }
    heading("Set", *families, "Stack over best")
    for name, own in runs.items():
        cells, members = [], [[m for m in run["learners"] if m["test_error"]] for run in own]
        for belongs in families.values():
            found = [
                kin for kin in ([m for m in ms if belongs(m["name"])] for ms in members) if kin
            ]
            weight = sum(member["weight"] for kin in found for member in kin) / len(own)
            errors = [min(member["test_error"] for member in kin) for kin in found]
            cells.append(f"{100 * np.mean(errors):.3g} ({weight:.2f})" if found else "")
        best = [min(member["test_error"] for member in ms) for ms in members]
        row(
            f"`{name}`",
            *cells,
            f"{np.mean([run['test_error'] for run in own]) / np.mean(best):.2f}",
        )


def print_speeds(paths, rivals):
    import sibcl_tf

    heading("Set", "CPU time a sample", "Best peer's", "Its time over ours")
    for path in paths:
        arrays = np.load(path)
        model = sibcl_tf.load(Path(RUN_DIR.value, f"{path.stem}-s{SEEDS.value[0]}"))
        predict = functools.partial(model.predict, **held_out_inputs(arrays), sample_axis="first")
        each = seconds(predict, 1, time.process_time) / len(arrays["y_test"])
        best = sorted(rivals[path.stem].items(), key=lambda item: item[1][0])[:1]
        compared(f"`{path.stem}`", each, *(Peer(name, measures[2]) for name, measures in best))


def main(arguments):
    """Arguments after `--` go to every run, as in `-- --preset=accurate`."""
    paths = sorted(Path(FOLDER.value).glob("*.npz"))
    paths = [path for path in paths if path.stem in (SETS.value or [path.stem])]
    with ThreadPoolExecutor(JOBS.value) as pool:
        jobs = {(p, s): pool.submit(ours, p, s, arguments[1:]) for s in SEEDS.value for p in paths}
        rivals = dict(zip((path.stem for path in paths), pool.map(peers, paths), strict=True))
    runs = {path.stem: [jobs[path, seed].result() for seed in SEEDS.value] for path in paths}
    print_errors(runs, rivals)
    print_learners(runs)
    print_speeds(paths, rivals)


if __name__ == "__main__":
    app.run(main)
