"""Error against evaluations for several ways to approximate a smooth function.

python examples/approximation_rates.py [--output=approximation_rates.png]
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from absl import app, flags
from scipy.interpolate import BarycentricInterpolator, CubicSpline
from scipy.signal import resample

from sibcl_tf.polynomials import interpolate

OUTPUT = flags.DEFINE_string("output", "approximation_rates.png", "Where to save the figure.")
PROBES = np.linspace(-1, 1, 2000, endpoint=False)
NETWORK_STEPS = 3000


def runge(x):
    return 1 / (1 + 25 * x**2)


def runge_error(approximate, count):
    x = np.linspace(-1, 1, count)
    return np.abs(approximate(x, runge(x))(PROBES) - runge(PROBES)).max()


def chebyshev_error(count):
    polynomial = interpolate(lambda x: runge(x[:, 0]), dim=1, degree=count - 1)
    return np.abs(polynomial(PROBES[:, None]) - runge(PROBES)).max()


def relu_network(x, y):
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(32, "relu", bias_initializer="he_uniform") for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(0.01, NETWORK_STEPS)
    model.compile(keras.optimizers.Adam(rate), "mse", steps_per_execution=NETWORK_STEPS)
    batches = tf.data.Dataset.from_tensors((x[:, None], y[:, None])).repeat(NETWORK_STEPS)
    model.fit(batches, shuffle=False, verbose=0)
    return lambda points: model(points[:, None]).numpy()[:, 0]


def fourier_error(count):
    """Its poles at cos πx = 5/4 make the coefficients of this function fall as 2^−|k|."""

    def periodic(x):
        return 1 / (5 - 4 * np.cos(np.pi * x))

    samples = periodic(np.linspace(-1, 1, count, endpoint=False))
    return np.abs(resample(samples, len(PROBES)) - periodic(PROBES)).max()


def multipole_error(count):
    """Σ q log|z − z_j| = Re[Q log z − Σ_k (Σ q z_j^k) / (k z^k)], for |z_j| ≤ 1 and |z| = 2."""
    rng = np.random.default_rng(0)
    charges = rng.uniform(0, 0.1, 20)
    sources = np.sqrt(rng.random(20)) * np.exp(2j * np.pi * rng.random(20))
    z, k = 2 * np.exp(1j * np.pi * PROBES[:, None]), np.arange(1, count)
    moments = charges @ sources[:, None] ** k / k
    series = charges.sum() * np.log(2) - (z**-k @ moments).real
    return np.abs(series - np.log(np.abs(z - sources)) @ charges).max()


def main(_):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    counts, few = np.arange(5, 200, 4), [9, 33, 97, 197]
    for label, approximate, sizes, style in [
        ("polynomial, equispaced nodes", BarycentricInterpolator, counts[counts < 36], "-"),
        ("ReLU network", relu_network, few, "o-"),
        ("cubic spline", CubicSpline, counts, "-"),
    ]:
        left.semilogy(sizes, [runge_error(approximate, n) for n in sizes], style, label=label)
    left.semilogy(counts, list(map(chebyshev_error, counts)), label="polynomial, Chebyshev nodes")
    left.semilogy(counts, ((1 + np.sqrt(26)) / 5) ** -counts, "k:", label="$1.22^{-n}$")
    left.set(title="Runge's function $1/(1 + 25x^2)$", xlabel="evaluations $n$")
    left.set(ylabel="largest error", ylim=(1e-17, 1e5))

    counts = np.arange(3, 120, 2)
    right.semilogy(counts, list(map(fourier_error, counts)), "C4", label="Fourier series")
    right.semilogy(counts, 2.0 ** (-counts / 2), "k:", label="$2^{-n/2}$")
    right.semilogy(counts, list(map(multipole_error, counts)), "C5", label="Coulomb multipoles")
    right.semilogy(counts, 2.0**-counts, "k--", linewidth=1, label="$2^{-n}$")
    right.set(title="Other geometric rates", xlabel="evaluations or multipole moments $n$")
    for axes, corner in (left, "lower left"), (right, "upper right"):
        axes.legend(loc=corner, fontsize="small")
        axes.grid(alpha=0.3)
    figure.savefig(OUTPUT.value, dpi=110)


if __name__ == "__main__":
    app.run(main)
