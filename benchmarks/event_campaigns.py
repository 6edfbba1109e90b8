"""Probabilities near 10⁻⁴ after a campaign of 60 simulations on the event's boundary."""

import contextlib
import tempfile

import numpy as np
from absl import app, flags
from scipy import stats
from timing import heading, row

import sibcl_tf

SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2", "3", "4"], "Each has its own initial design.")
BUDGET, BATCH, PROBABILITY, REFERENCE_COUNT = 60, 5, 1e-4, 10**7


def simulate_four_branches(x):
    """A series system of four limit states, so that the event has four separate parts."""
    total, difference = (x[:, 0] + x[:, 1]) / 2**0.5, x[:, 0] - x[:, 1]
    return np.maximum(np.abs(total) - 0.1 * difference**2 - 3, np.abs(difference) - 6 / 2**0.5)


def simulate_oscillator(x):
    """The peak displacement under a rectangular pulse, over the yield displacement."""
    mass, first_stiffness, second_stiffness, limit, force, duration = x.T
    stiffness = first_stiffness + second_stiffness
    return np.abs(2 * force / stiffness * np.sin(np.sqrt(stiffness / mass) * duration / 2)) / limit


_MOMENTS = [(1, 0.05), (1, 0.1), (0.1, 0.01), (0.5, 0.05), (1, 0.2), (1, 0.2)]
PROBLEMS = {
    "four_branches": (simulate_four_branches, [stats.norm(0, 1)] * 2),
    "oscillator": (simulate_oscillator, [stats.norm(*moments) for moments in _MOMENTS]),
}


NAMES = flags.DEFINE_list("problems", list(PROBLEMS), "Which to run.")


def estimate_probability(simulate, marginals, threshold, seed):
    distributions = {f"x{index}": marginal for index, marginal in enumerate(marginals)}
    options = {"event": lambda y: y > threshold, "distributions": distributions}
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(None):
        result = sibcl_tf.campaign(
            simulate, budget=BUDGET, batch=BATCH, run_dir=directory, seed=seed, **options
        )
        return result["model"].estimate_probability(**options)


def main(_):
    heading("Problem", "Estimate over the true probability, with its bounds, for each seed")
    for name in NAMES.value:
        simulate, marginals = PROBLEMS[name]
        # The threshold is a quantile, which about 1,000 of the reference points exceed.
        sobol, values = stats.qmc.Sobol(len(marginals), rng=0), []
        while sobol.num_generated < REFERENCE_COUNT:
            columns = zip(marginals, sobol.random(2**20).T, strict=True)
            values.append(simulate(np.column_stack([m.ppf(unit) for m, unit in columns])))
        threshold, cells = np.quantile(values, 1 - PROBABILITY), []
        for seed in SEEDS.value:
            result = estimate_probability(simulate, marginals, threshold, int(seed))
            ratios = (result[key] / PROBABILITY for key in ("probability", "lower", "upper"))
            cells.append("{:.2f} ({:.2f}–{:.2f})".format(*ratios))
        row(f"`{name}`", ", ".join(cells))


if __name__ == "__main__":
    app.run(main)
