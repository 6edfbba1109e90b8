"""Compares the reported error with the true one on designs whose samples are not independent.

Each design has about 100 labels and no `groups`. The new inputs are independent of them: random
parameters, or frames of other simulations.
"""

import itertools
import logging

import numpy as np
from absl import app, flags
from timing import heading, row

import sibcl_tf

METHOD = flags.DEFINE_string("method", "kernel", "Of `fit_model`.")
SEED_COUNT = flags.DEFINE_integer("seed_count", 3, "Each seed has its own design and labels.")
NEW_COUNT = 400


def compute_transmissibility(u):
    """A damped oscillator, from mass, stiffness, damping and frequency scaled to 0…1."""
    mass, stiffness, damping, frequency = (np.array([1, 50, 2, 2]) + u * [2, 100, 4, 10]).T
    return stiffness / np.hypot(stiffness - mass * frequency**2, damping * frequency)


def compute_fin_heat(u):
    """A cooling fin, from length, thickness, conductivity and convection scaled to 0…1."""
    length, thickness, conductivity, convection = (
        [0.02, 1e-3, 15, 10] * np.array([5, 4, 20, 20]) ** u
    ).T
    decay = np.sqrt(2 * convection / (conductivity * thickness))
    return conductivity * thickness * decay * np.tanh(decay * length)


def make_factorial(*level_counts):
    return np.array([*itertools.product(*(np.linspace(0, 1, count) for count in level_counts))])


def make_nested(rng, outer_count):
    inner = np.linspace(0, 1, 100 // outer_count)
    outer = rng.random((outer_count, 3)).repeat(len(inner), axis=0)
    return np.c_[outer, np.tile(inner, outer_count)]


PARAMETER_DESIGNS = {
    "Factorial, 3⁴": lambda rng: make_factorial(3, 3, 3, 3),
    "Factorial, 2 × 3 × 4 × 5, less 20 rows": lambda rng: rng.permutation(
        make_factorial(2, 3, 4, 5)
    )[:100],
    "10 settings × 10 levels": lambda rng: make_nested(rng, 10),
    "20 settings × 5 levels": lambda rng: make_nested(rng, 20),
    "Rounded copies": lambda rng: np.vstack([u := rng.random((50, 4)), u.round(2)]),
    "Finite differences": lambda rng: (rng.random((20, 1, 4)) + 1e-3 * np.eye(5, 4, -1)).reshape(
        -1, 4
    ),
    "Random": lambda rng: rng.random((100, 4)),
}


def simulate_burgers(u):
    slope = (np.roll(u, -1, axis=1) - np.roll(u, 1, axis=1)) / 2
    return u + 0.05 * (compute_laplacian(u) - u * slope)


def simulate_allen_cahn(u):
    return u + 0.01 * (3 * compute_laplacian(u) + u - u**3)


def compute_laplacian(u):
    return np.roll(u, 1, axis=1) + np.roll(u, -1, axis=1) - 2 * u


def make_frames(rng, simulate_step, simulation_count, frame_count):
    """Return shuffled frames of 64 cells, and as labels their gradient energy 50 steps later."""
    orders = np.arange(33)
    spectra = rng.normal(size=(simulation_count, 33, 2)) @ [1, 1j] * np.exp(-((orders / 6) ** 2))
    states = [5 * np.fft.irfft(spectra * (orders > 0))]
    for _ in range(250):
        states.append(simulate_step(states[-1]))
    times = np.arange(frame_count) * (200 // frame_count)
    x, later = (np.array(states)[times + lag].reshape(-1, 64) for lag in (0, 50))
    order = rng.permutation(len(x))
    return x[order], (np.diff(later, axis=1) ** 2).sum(axis=1)[order]


def iterate_cases():
    for (name, make_design), simulate in itertools.product(
        PARAMETER_DESIGNS.items(), (compute_transmissibility, compute_fin_heat)
    ):

        def make_case(rng, make_design=make_design, simulate=simulate):
            params, new = make_design(rng), rng.random((NEW_COUNT, 4))
            return "x_params", params, simulate(params), new, simulate(new)

        yield name, make_case
    for counts, step in itertools.product(
        [(10, 10), (20, 5)], (simulate_burgers, simulate_allen_cahn)
    ):

        def make_case(rng, counts=counts, step=step):
            new = make_frames(rng, step, NEW_COUNT // counts[1], counts[1])
            return "x", *make_frames(rng, step, *counts), *new

        yield "{} simulations × {} frames".format(*counts), make_case


def measure_case(input_name, inputs, y, new_inputs, new_y):
    """Return the true error over the reported one, and the fraction covered or outside."""
    model = sibcl_tf.fit_model(y=y, method=METHOD.value, **{input_name: inputs})
    prediction = model.predict(**{input_name: new_inputs})
    error = np.abs(prediction["y"] - new_y).sum() / np.abs(new_y).sum()
    is_covered = (prediction["lower"] <= new_y) & (new_y <= prediction["upper"])
    return error / model.result["validation_error"], (is_covered | prediction["outside"]).mean()


def main(_):
    logging.getLogger("sibcl_tf").setLevel(logging.ERROR)
    heading("Design", "True over reported error", "Covered or `outside` (%)")
    for name, cases in itertools.groupby(iterate_cases(), lambda case: case[0]):
        ratios, fractions = np.transpose(
            [
                measure_case(*make_case(np.random.default_rng(seed)))
                for _, make_case in cases
                for seed in range(SEED_COUNT.value)
            ]
        )
        ranges = f"{ratios.min():.2g} to {ratios.max():.2g}"
        row(name, ranges, f"{100 * fractions.min():.0f} to {100 * fractions.max():.0f}")


if __name__ == "__main__":
    app.run(main)
