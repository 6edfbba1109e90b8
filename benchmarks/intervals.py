"""How well intervals hold: on the tasks, on inputs of other families, and on the suite's runs.

Finished runs are reused. Each figure is the mean over the seeds.
"""

import contextlib
import sys
from pathlib import Path

import design_problems
import numpy as np
from absl import app, flags
from interval_families import (
    column_families,
    column_loads,
    crystals,
    fibres,
    potentials,
    wavy_columns,
)
from timing import heading, held_out_inputs, row

import sibcl_tf
from sibcl_tf.problems import reliability
from sibcl_tf.problems.reliability import coverage_by_quarter, covered
from sibcl_tf.runs.job import Request, resolve_run

RUN_DIR = flags.DEFINE_string("run_dir", "runs/intervals", "Where the tasks' runs are kept.")
TASKS = flags.DEFINE_list("tasks", ["tise2d", "tise3d", "phc_dos", "phc_bands"], "To measure.")
FOLDER = flags.DEFINE_string("folder", None, "The files that suite.py was run on.")
SUITE_DIR = flags.DEFINE_string("suite_dir", "runs/suite", "The --run_dir of suite.py.")
SEEDS, CONTRASTS = range(3), (2, 4, 8)


def trained(name, seed, **keywords):
    with contextlib.redirect_stdout(sys.stderr):
        return sibcl_tf.train(run_dir=Path(RUN_DIR.value, f"{name}-s{seed}"), seed=seed, **keywords)


def constant_width_score(model, x, y, true):
    """With the conformal quantile of the same residuals, one for each channel."""
    codec, stored = model.keras_model.interval.codec, np.load(model.run_dir / "labelled.npz")
    own, axes = stored.get("x"), codec.layout.y.statistics_axes
    residuals = np.abs(
        codec.transform(own, stored["y"]) - codec.transform(own, stored["out_of_fold"])
    )
    level = reliability.COVERAGE * (1 + 1 / len(residuals))
    half = np.quantile(residuals, level, axes, method="inverted_cdf", keepdims=True)
    bounds = (
        np.asarray(codec.inverse_transform(x, codec.transform(x, y) + side * half))
        for side in (-1, 1)
    )
    return reliability.interval_score(*bounds, true)


def measures(model, true, **inputs):
    """Coverage in each kind of subset, the share that is outside, and the relative score."""
    prediction, label = model.predict(**inputs, sample_axis="first"), model.keras_model.layout.y
    hits, y = covered(prediction, true), prediction["y"]
    errors = np.abs(y - true).reshape(len(y), -1).mean(axis=0)
    score = reliability.interval_score(prediction["lower"], prediction["upper"], true)
    return prediction, [
        [hits.mean()],
        coverage_by_quarter(hits, reliability.widths(prediction)),
        coverage_by_quarter(hits, y.reshape(len(y), -1).mean(axis=1)),
        hits.reshape(true.shape).mean(label.statistics_axes).ravel(),
        [hits[:, np.argsort(-errors)[: max(1, len(errors) // 10)]].mean()],
        [prediction["outside"].mean()],
        [score / constant_width_score(model, inputs.get("x"), y, true)],
    ]


def print_measures(name, seeds):
    *shares, outside, score = (np.mean(one, axis=0).min() for one in zip(*seeds, strict=True))
    row(f"`{name}`", *(f"{100 * s:.0f}" for s in shares), f"{100 * outside:.1f}", f"{score:.2f}")


def held(prediction, true):
    """The shares of the values that are covered, that are flagged, and that are either."""
    hits, outside = covered(prediction, true), prediction["outside"][:, None]
    return hits.mean(), outside.mean(), (hits | outside).mean()


def on_families(model, families, solve):
    return {
        name: held(model.predict(x, sample_axis="first"), solve(x)) for name, x in families.items()
    }


def on_task(task, seed):
    model, rng = trained(task, seed, task=task), np.random.default_rng(seed)
    from sibcl_tf.data.generated import GeneratedSource  # once TensorFlow has been set up

    test = GeneratedSource(resolve_run(Request({"task": task})).experiment, None).load_held_out()
    prediction, overall = measures(model, test.y, x=test.x)
    is_crystal, subsets = task.startswith("phc"), {}
    if is_crystal:
        band = np.digitize(test.x.max(axis=(1, 2)) / test.x.min(axis=(1, 2)), CONTRASTS)
        names = "below 2", "2–4", "4–8", "above 8"
        subsets = {f"Test cells of contrast {name}": band == i for i, name in enumerate(names)}
    if "edges" in prediction:
        top, bottom = prediction["edges"][:1000, 0, 1], prediction["edges"][:1000, 1, 0]
        subsets["The ten largest predicted gaps of 1,000"] = np.argsort(top / bottom)[:10]
    hard = {
        name: held({key: values[rows] for key, values in prediction.items()}, test.y[rows])
        for name, rows in subsets.items()
    }
    families = crystals(rng) if is_crystal else potentials(rng, test.x.ndim - 1)
    return overall, hard | on_families(model, families, lambda x: sibcl_tf.solve(task, x, "first"))


def on_arrays(name, seed):
    rng, problem = np.random.default_rng(seed), design_problems.PROBLEMS["fibres"]
    if name == "column":
        x, solve, families = wavy_columns(rng, 100), column_loads, column_families(rng)
        keywords = {"invariances": "flip"}
    else:
        x, solve = np.array([problem.draw(rng, False) for _ in range(100)]), problem.simulate
        families, keywords = (
            fibres(rng),
            {"invariances": "translate,mirror", "y_components": "tensor"},
        )
    return on_families(
        trained(name, seed, x=x, y=solve(x), method="kernel", **keywords), families, solve
    )


def on_file(path, seed):
    arrays, model = np.load(path), sibcl_tf.load(Path(SUITE_DIR.value, f"{path.stem}-s{seed}"))
    return measures(model, arrays["y_test"], **held_out_inputs(arrays))[1]


def main(_):
    subsets = "by width", "by value", "output"
    heading("Set", "Covered", *(f"Least {s}" for s in subsets), "Hardest tenth", "Outside", "Score")
    hard = {}
    for task in TASKS.value:
        overall, hard[task] = zip(*(on_task(task, seed) for seed in SEEDS), strict=True)
        print_measures(task, overall)
    for path in sorted(Path(FOLDER.value).glob("*.npz")) if FOLDER.value else ():
        print_measures(path.stem, [on_file(path, seed) for seed in SEEDS])
    hard |= {name: [on_arrays(name, seed) for seed in SEEDS] for name in ("column", "fibres")}
    heading("Model", "Inputs", "Covered", "Outside", "Either")
    for name, seeds in hard.items():
        for family in seeds[0]:
            shares = np.mean([seed[family] for seed in seeds], axis=0)
            row(f"`{name}`", family, *(f"{100 * share:.0f}" for share in shares))


if __name__ == "__main__":
    app.run(main)
