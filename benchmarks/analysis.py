"""Compares sensitivities, probabilities and posteriors from 100 labels with the true ones.

The reference indices and probabilities come from the exact functions, by quasi-Monte Carlo.
"""

import functools
import logging
import pickle
import time
from pathlib import Path

import numpy as np
from absl import app, flags
from scipy import special, stats
from table_problems import PROBLEMS, make_arrays
from timing import heading, row

import sibcl_tf

PARTS = flags.DEFINE_list("parts", "sensitivity,probability,inference", "The tables to print.")
SEEDS = flags.DEFINE_list("seeds", "0,1,2,3,4", "Each seed has its own labels and measurements.")
PROBLEM_NAMES = flags.DEFINE_list("problems", None, "Default: all of each table.")
MEASUREMENT_COUNT = flags.DEFINE_integer("measurement_count", 20, "For each seed.")
CACHE = flags.DEFINE_string("cache_directory", None, "Keeps the fitted models between runs.")

REFERENCE_COUNT = 2**25
TOLERANCE = 0.1  # the standard deviation of a normal input, as a fraction of its labelled range
# The problem, whether its inputs are normal, and the event's probability.
EVENTS = [
    ("borehole", False, 1e-3), ("ishigami", False, 1e-3), ("piston", False, 1e-3),
    ("piston", True, 1e-3), ("piston", True, 1e-5),
]  # fmt: skip
# The problem, and the noise's standard deviation over the model's root-mean-square error.
MEASUREMENTS = [("oscillator", 5), ("oscillator", 0.2), ("pollutant", 0.2)]


@functools.cache
def fit_model(name, seed):
    path = CACHE.value and Path(CACHE.value, f"{name}-{seed}.pickle")
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    arrays = make_arrays(name, seed)
    model = sibcl_tf.fit_model(x_params=arrays["x_params"], y=arrays["y"], method="kernel")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(model))
    return model


def is_selected(name):
    return name in (PROBLEM_NAMES.value or PROBLEMS)


def make_distributions(name, is_normal=False):
    dimension, simulate, _ = PROBLEMS[name]
    low, high = simulate(np.array([[0.0], [1.0]]).repeat(dimension, axis=1))[0]
    if is_normal:
        return {
            i: stats.norm((low + high)[i] / 2, TOLERANCE * (high - low)[i])
            for i in range(dimension)
        }
    return dict(enumerate(zip(low, high, strict=True)))


def measure_call(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def report_sensitivity(seeds):
    heading("Function", "Largest error of an index, by seed", "Bounds hold", "Mean width", "CPU s")
    for name in filter(is_selected, ["ishigami", "borehole"]):
        dimension, simulate, _ = PROBLEMS[name]
        reference = stats.sobol_indices(
            func=lambda unit, simulate=simulate: simulate(unit.T)[1],
            n=2**17,
            dists=[stats.uniform()] * dimension,
            rng=0,
        )
        true = np.maximum([reference.first_order, reference.total_order], 0)
        errors, holds, widths, times = [], [], [], []
        for seed in seeds:
            compute = fit_model(name, seed).compute_sensitivity
            result, seconds = measure_call(compute, make_distributions(name), seed=seed)
            estimate, lower, upper = (
                np.concatenate([result[f"{order}_order{suffix}"] for order in ("first", "total")])
                for suffix in ("", "_lower", "_upper")
            )
            errors.append(f"{np.abs(estimate - true).max():.4f}")
            holds.append((lower <= true) & (true <= upper))
            widths.append(upper - lower)
            times.append(seconds)
        summary = f"{np.mean(holds):.0%}", f"{np.mean(widths):.3f}", f"{np.median(times):.1f}"
        row(name, ", ".join(errors), *summary)


def find_threshold(name, is_normal, probability):
    dimension, simulate, _ = PROBLEMS[name]
    engine, values = stats.qmc.Sobol(dimension, rng=0), []
    for _ in range(REFERENCE_COUNT // 2**15):
        unit = engine.random(2**15)
        unit = 0.5 + TOLERANCE * special.ndtri(unit) if is_normal else unit
        with np.errstate(invalid="ignore"):  # a few normal draws are outside the function's domain
            values.append(simulate(unit)[1])
    return np.quantile(np.nan_to_num(values), 1 - probability)


def report_probability(seeds):
    columns = "Estimate / truth, by seed", "Bounds hold", "Upper / lower", "CPU s"
    heading("Function", "Inputs", "Truth", *columns)
    for name, is_normal, true in (event for event in EVENTS if is_selected(event[0])):
        threshold = find_threshold(name, is_normal, true)
        ratios, holds, widths, times = [], [], [], []
        for seed in seeds:
            result, seconds = measure_call(
                fit_model(name, seed).estimate_probability,
                lambda y, threshold=threshold: y > threshold,
                make_distributions(name, is_normal),
                seed=seed,
            )
            ratios.append(f"{result['probability'] / true:.2f}")
            holds.append(result["lower"] <= true <= result["upper"])
            widths.append(result["upper"] / result["lower"] if result["lower"] else np.inf)
            times.append(seconds)
        summary = f"{sum(holds)} of {len(holds)}", f"{np.median(widths):.2g}"
        inputs = "normal" if is_normal else "uniform"
        row(name, inputs, f"{true:g}", ", ".join(ratios), *summary, f"{np.median(times):.1f}")


def report_inference(seeds):
    columns = "Covered", "By parameter", "Width / range", "Converged", "Fits", "CPU s: median, most"
    heading("Function", "Noise / model's error", *columns)
    for name, noise_ratio in (case for case in MEASUREMENTS if is_selected(case[0])):
        distributions, records = make_distributions(name), []
        ranges = np.ptp([*distributions.values()], axis=1)
        for seed in seeds:
            model, arrays = fit_model(name, seed), make_arrays(name, seed)
            rows, labels = arrays["x_params_test"], arrays["y_test"]
            noise_std = noise_ratio * np.sqrt(np.mean((model.predict_mean(rows) - labels) ** 2))
            labels = np.random.default_rng(seed).normal(labels, noise_std)
            for index in range(MEASUREMENT_COUNT.value):
                result, seconds = measure_call(
                    model.infer_parameters, labels[index], noise_std, distributions, seed=index
                )
                lower, upper = np.quantile(result["samples"], [0.05, 0.95], axis=0)
                holds = (lower <= rows[index]) & (rows[index] <= upper)
                width = (upper - lower) / ranges
                records.append((holds, width, result["converged"], result["fits"], seconds))
        holds, widths, converged, fits, times = map(np.array, zip(*records, strict=True))
        row(
            name,
            f"{noise_ratio:g}",
            f"{holds.mean():.0%}",
            ", ".join(f"{fraction:.0%}" for fraction in holds.mean(axis=0)),
            f"{np.median(widths):.2g}",
            *(f"{values.sum()} of {len(values)}" for values in (converged, fits)),
            f"{np.median(times):.1f}, {times.max():.1f}",
        )


def main(_):
    logging.getLogger("sibcl_tf").setLevel(logging.ERROR)
    for part in PARTS.value:
        globals()[f"report_{part}"]([int(seed) for seed in SEEDS.value])


if __name__ == "__main__":
    app.run(main)
