"""Adds a task with its own sampler, solver, surrogate and symmetry: the buckling load of a column.

Run it with any flags of `sibcl`, such as --method=tl_i.
"""

import sys

import numpy as np
import scipy.linalg
import scipy.ndimage
import tensorflow_datasets as tfds

from sibcl_tf.main import main
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.metrics import relative_error
from sibcl_tf.problems.problem import Problem, Simulator, solved
from tfds_builders.simulated import SimulatedBuilder

POINTS = 64


def random_stiffness(rng):
    return np.exp(2 * scipy.ndimage.gaussian_filter1d(rng.normal(size=POINTS), 5))


def buckling_load(stiffness):
    """The least P with −EI w″ = P w and pinned ends."""
    scaled = stiffness * (POINTS + 1) ** 2
    loads = scipy.linalg.eigvalsh_tridiagonal(2 * scaled, -np.sqrt(scaled[1:] * scaled[:-1]))
    return {"load": loads[0]}


def uniform_column_load(stiffness):
    """Euler's formula with the harmonic mean of the stiffness."""
    return {"load": np.pi**2 / np.mean(1 / stiffness)}


PROBLEMS["column"] = Problem(
    name="column",
    layout=Layout(input_shape=(POINTS,)),
    metric=relative_error,
    invariances="flip",
    simulator=Simulator(
        dataset="column",  # the builder's name in snake case
        name="pinned",
        input_shape=(POINTS,),
        label_shapes={"load": ()},
        sample=random_stiffness,
        solve=buckling_load,
        surrogates={
            "euler": solved(random_stiffness, uniform_column_load, applies_to_any_input=True)
        },
        test_size=200,
    ),
    label="load",
    surrogate="euler",
    defaults={"quick": {"encoder": "cosine", "modes": 10, "n_surrogate": 2000}},
)


class Column(SimulatedBuilder):
    """Columns of varying bending stiffness, with their buckling loads."""

    VERSION = tfds.core.Version("1.0.0")  # raise it when the functions above change
    PROBLEMS = (PROBLEMS["column"],)


if __name__ == "__main__":
    sys.exit(main(["--task=column", *sys.argv[1:]]))
