"""Simulated tables of parameters: standard test functions, and small engineering models.

The formulas and ranges of the test functions follow Surjanovic and Bingham's Virtual Library of
Simulation Experiments. Each entry of `PROBLEMS` maps points of the unit cube to (x_params, y).
"""

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy.stats import qmc

PROBLEMS = {}


def add_problem(*ranges, log_uniform=False, noise=0.0):
    """Register a function of one column for each of `ranges`. `noise` is relative to its std."""
    low, high = np.transpose(ranges)

    def register(function):
        def simulate(unit):
            x = low * (high / low) ** unit if log_uniform else low + (high - low) * unit
            return x, function(*x.T)

        PROBLEMS[function.__name__] = len(ranges), simulate, noise
        return function

    return register


def make_arrays(name, seed, label_count=100, test_count=500):
    """Return a Latin hypercube of labels, and a random test set."""
    (dim, simulate, noise), rng = PROBLEMS[name], np.random.default_rng(seed)
    x, y = simulate(qmc.LatinHypercube(dim, rng=rng).random(label_count))
    x_test, y_test = simulate(rng.random((test_count, dim)))
    y, y_test = (v + noise * y.std(axis=0) * rng.normal(size=v.shape) for v in (y, y_test))
    return {"x_params": x, "y": y, "x_params_test": x_test, "y_test": y_test}


BOREHOLE_RANGES = (
    (0.05, 0.15), (100, 50000), (63070, 115600), (990, 1110), (63.1, 116), (700, 820),
    (1120, 1680), (9855, 12045),
)  # fmt: skip


@add_problem(*BOREHOLE_RANGES)
def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = log(r / rw)
    return (
        2 * pi * tu * (hu - hl) / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))
    )


@add_problem(*BOREHOLE_RANGES, noise=0.1)
def noisy_borehole(*x):
    return borehole(*x)


@add_problem((50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300))
def circuit(b1, b2, f, c1, c2, beta):
    gain = beta * (c2 + 9)
    return ((12 * b2 / (b1 + b2) + 0.74) * gain + 11.35 * f + 0.74 * f * gain / c1) / (gain + f)


@add_problem(
    (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
)
def piston(m, s, v0, k, p0, ta, t0):
    a, c = p0 * s + 19.62 * m - k * v0 / s, p0 * v0 * ta / t0
    v = s / (2 * k) * (sqrt(a**2 + 4 * k * c) - a)
    return 2 * pi * sqrt(m / (k + s**2 * c / v**2))


@add_problem(
    (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
    (1700, 2500), (0.025, 0.08),
)  # fmt: skip
def wing_weight(sw, wf, a, sweep, q, taper, tc, nz, wd, wp):
    c = cos(np.radians(sweep))
    shape = (a / c**2) ** 0.6 * q**0.006 * taper**0.04 * (100 * tc / c) ** -0.3
    return 0.036 * sw**0.758 * wf**0.0035 * shape * (nz * wd) ** 0.49 + sw * wp


@add_problem(*[(0, 1)] * 4, *[(0, 2 * pi)] * 4)
def robot_arm(*x):
    return np.abs((x[:4] * exp(1j * np.cumsum(x[4:], axis=0))).sum(axis=0))


@add_problem(*[(-pi, pi)] * 3)
def ishigami(a, b, c):
    return sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2


@add_problem(*[(0, 1)] * 10)
def friedman(a, b, c, d, e, *_):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


@add_problem(*[(0, 1)] * 10, noise=0.2)
def noisy_friedman(*x):
    return friedman(*x)


@add_problem(*[(0, 1)] * 8)
def sobol_g(*x):
    weights = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])[:, None]
    return ((np.abs(4 * np.array(x) - 2) + weights) / (1 + weights)).prod(axis=0)


@add_problem(*[(-2, 2)] * 5)
def rosenbrock(*x):
    x = np.array(x)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2).sum(axis=0)


@add_problem(*[(-1, 1)] * 12)
def ridge(*x):
    direction = np.random.default_rng(0).normal(size=12) / sqrt(12)
    return np.tanh(3 * direction @ x) + 0.3 * (direction[::-1] @ x) ** 2


@add_problem(*[(0.8, 1.2)] * 50)
def springs(*stiffness):
    weights = 0.9 ** np.arange(50)
    return 1 / (weights @ np.power(stiffness, -1)) + 0.02 * stiffness[0] * stiffness[1]


@add_problem((0.5, 2), (0.01, 0.05), (0.02, 0.1), (50, 200), (0.5, 2))
def failure_modes(length, width, height, modulus, load):
    stress = 6e-3 * load * length / (width * height**2) / 250
    buckling = 30 * load * length**2 / (modulus * 1e6 * height * width**3)
    return np.stack([np.maximum(stress, buckling), width * height * length], axis=1)


@add_problem(*[(0, 1)] * 4)
def regime_change(a, b, c, d):
    return np.where(a + 0.5 * b > 0.8, 2 + c * d, sin(3 * b) * c) + 0.5 * d


@add_problem((0.1, 10), (1, 1000), (0.01, 1), (0.1, 10), log_uniform=True)
def heat_exchanger(area, flow, fouling, viscosity):
    conductance = area / (fouling + (viscosity / flow) ** 0.8)
    return flow * (1 - exp(-conductance / flow))


@add_problem((7, 13), (0.02, 0.12), (0.01, 3), (30.01, 30.295))
def pollutant(mass, diffusivity, position, delay):
    mass, diffusivity, position, delay = np.array([mass, diffusivity, position, delay])[..., None]
    time = np.linspace(0.3, 60, 200)
    late = np.maximum(time - delay, 1e-9)
    first = exp(-(1.5**2) / (4 * diffusivity * time)) / sqrt(time)
    second = exp(-((1.5 - position) ** 2) / (4 * diffusivity * late)) / sqrt(late) * (time > delay)
    return mass / sqrt(diffusivity) * (first + second)


@add_problem((0.8, 1.2), (20, 40), (0.3, 1.5), (0.5, 1.5))
def oscillator(*x):
    mass, stiffness, damping, start = np.array(x)[..., None]
    time, decay = np.linspace(0, 5, 150), damping / (2 * mass)
    return start * exp(-decay * time) * cos(sqrt(stiffness / mass - decay**2) * time)


@add_problem((0.8, 1.2), (10, 40), (0.1, 0.4), (0.5, 1.5))
def resonance(*x):
    mass, stiffness, damping, force = np.array(x)[..., None]
    frequency = np.linspace(1, 9, 200)
    return force / np.hypot(stiffness - mass * frequency**2, damping * frequency)


@add_problem((0.15, 0.4), (6, 10), (0.2, 0.6), (0, 0.3))
def ignition(rate, heat, cooling, temperature):
    """The temperature of a batch reactor with an exothermic reaction."""
    fuel, history, step = np.ones_like(rate), [], 0.005
    for _ in range(1200):
        burnt = fuel * (1 - exp(-step * rate * exp(temperature / (1 + 0.1 * temperature))))
        fuel, temperature = fuel - burnt, temperature * (1 - step * cooling) + heat * burnt
        history.append(temperature)
    return np.transpose(history[::6])


@add_problem((0.2, 0.4), (0.1, 0.4), (0.5, 2), (0.005, 0.02))
def front(*x):
    start, speed, height, width = np.array(x)[..., None]
    position = np.linspace(0, 1, 200)
    return height * (1 - np.tanh((position - start - speed * sqrt(height)) / width)) + position
