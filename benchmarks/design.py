"""Campaigns beside random search and a Gaussian process, from the same 100 labels.

Finished campaigns are reused. The Gaussian process needs scikit-learn.
"""

import contextlib
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.stats
from absl import app, flags
from design_problems import PROBLEMS
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from timing import heading, row

import sibcl_tf
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import Invariance, point_operations

RUN_DIR = flags.DEFINE_string("run_dir", "runs/design", "Where the campaigns are kept.")
NAMES = flags.DEFINE_list("problems", list(PROBLEMS), "Which to run.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "Each has its own first labels.")
FIRST, BUDGET, POOL, MARKS = 100, 60, 2000, (6, 15, 30, 60)


def two_point_features(cells, reach=6):
    """Principal components of the lowest Fourier moduli, each cell in a standard orientation."""
    orders = np.arange(-reach, reach + 1)
    moduli = np.abs(np.fft.fft2(cells))[:, orders[:, None], orders]
    kind = ArrayType(moduli.shape[1:], (0, 1), dim=2)
    images = kind.images(moduli, point_operations((Invariance("mirror"),), 2))
    leaning = np.add.outer(orders**2, 0 * orders) + np.outer(orders, orders) / 2
    standard = images[np.arange(len(cells)), (images**2 @ leaning.ravel()).argmax(axis=1)]
    components = PCA(12, random_state=0).fit_transform(standard)
    return components / components.std(axis=0) ** 0.5 / components.std() ** 0.5


def expected_improvement(problem, x, scores, pool):
    """One simulation at a time from the pool, with the kernel tuned again after every ten."""
    features = two_point_features(np.concatenate([x, pool]))
    known, scores = list(range(len(x))), list(scores)
    kernel = 1.0 * kernels.Matern(np.full(features.shape[1], 3.0), nu=2.5) + kernels.WhiteKernel(
        0.01
    )
    for spent in range(BUDGET):
        optimizer = None if spent % 10 else "fmin_l_bfgs_b"
        process = GaussianProcessRegressor(kernel, optimizer=optimizer, normalize_y=True)
        with warnings.catch_warnings(action="ignore"):
            kernel = process.fit(features[known], scores).kernel_
        mean, deviation = process.predict(features, return_std=True)
        z = (mean - max(scores)) / deviation
        gain = deviation * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z))
        gain[known] = -1
        known.append(int(gain.argmax()))
        scores.append(problem.objective(problem.simulate(pool[[known[-1] - len(x)]]))[0])
    return np.array(scores[len(x) :])


def curves(name, seed):
    """Each method's best new score after each simulation; and the campaign's seconds."""
    problem, rng = PROBLEMS[name], np.random.default_rng(seed)
    x = np.array([problem.draw(rng, False) for _ in range(FIRST)])
    pool = np.array([problem.draw(rng, True) for _ in range(POOL)])
    y, run_dir, start = problem.simulate(x), Path(RUN_DIR.value, f"{name}-{seed}"), time.monotonic()
    options = {"budget": BUDGET, "objective": problem.objective, "run_dir": run_dir, "seed": seed}
    with contextlib.redirect_stdout(sys.stderr):
        ours = sibcl_tf.campaign(problem.simulate, x, y, **options, **problem.keywords)
    seconds = time.monotonic() - start
    scores = {
        "`campaign`": ours["score"][FIRST:],
        "Gaussian process": expected_improvement(problem, x, problem.objective(y), pool),
        "Random search": problem.objective(problem.simulate(pool[:BUDGET])),
    }
    return {method: np.maximum.accumulate(own) for method, own in scores.items()}, seconds


def spent_to_reach(curve, value):
    return str(np.argmax(curve >= value) + 1) if curve[-1] >= value else "never"


def main(_):
    for name in NAMES.value:
        runs, seconds = zip(*(curves(name, int(seed)) for seed in SEEDS.value), strict=True)
        goal = PROBLEMS[name].goal
        heading(
            f"`{name}`",
            *(f"After {n}" for n in MARKS),
            f"To reach {goal}",
            "Its best after",
            "Ours matches after",
        )
        for method in runs[0]:
            own = np.array([run[method] for run in runs])
            row(
                method,
                *(f"{own[:, n - 1].mean():.2f} ± {own[:, n - 1].std(ddof=1):.2f}" for n in MARKS),
                ", ".join(spent_to_reach(curve, goal) for curve in own),
                ", ".join(spent_to_reach(run[method], run[method][-1]) for run in runs),
                ", ".join(spent_to_reach(run["`campaign`"], run[method][-1]) for run in runs),
            )
        print(f"\nThe longest campaign took {max(seconds):.0f} s.")


if __name__ == "__main__":
    app.run(main)
