"""A polynomial through a few solves labels a whole parametric family, as surrogate data.

The target is the fundamental frequency of a string of any density profile. The family is the
profiles with four parameters. Arguments are passed on to `sibcl_tf.train`, such as method=sl_i.
"""

import sys

import numpy as np
import scipy.linalg

import sibcl_tf
from sibcl_tf.polynomials import interpolate

POINTS, PARAMETERS = 48, 4
POSITIONS = np.arange(1, POINTS + 1) / (POINTS + 1)


def profiles(coefficients):
    """Densities whose logarithm is a cosine series with amplitudes that fall like 1/order."""
    orders = np.arange(coefficients.shape[1])
    return np.exp(coefficients / (1 + orders) @ np.cos(np.pi * np.outer(orders, POSITIONS)))


def simulate(densities):
    """Stands in for the expensive solver: the least ω with −u″ = ω²ρu and fixed ends."""
    weights = (POINTS + 1) ** 2 / densities
    spectra = [scipy.linalg.eigvalsh_tridiagonal(2 * w, -np.sqrt(w[1:] * w[:-1])) for w in weights]
    return np.sqrt(spectra)[:, 0]


def main(**settings):
    rng = np.random.default_rng(0)
    family = interpolate(lambda c: simulate(profiles(c)), dim=PARAMETERS, degree=4, lp=1)
    members = rng.uniform(-1, 1, (2000, PARAMETERS))
    error = np.abs(family(members[:50]) / simulate(profiles(members[:50])) - 1).mean()
    print(f"70 solves label {len(members)} members of the family, to {error:.2%} on average.")

    x, x_test = (profiles(rng.uniform(-1, 1, (count, 12))) for count in (30, 200))
    return sibcl_tf.train(
        x,
        simulate(x),
        x_surrogate=profiles(members),
        y_surrogate=family(members),
        x_test=x_test,
        y_test=simulate(x_test),
        invariances="flip",
        **settings,
    )


if __name__ == "__main__":
    main(**dict(argument.split("=", 1) for argument in sys.argv[1:]))
