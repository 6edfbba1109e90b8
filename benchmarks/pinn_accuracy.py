"""Errors and CPU times of the physics-informed networks, tracing included."""

import time

import numpy as np
import tensorflow as tf
from absl import app, flags

from sibcl_tf.physics.potentials import level_set_potential, oscillator_potential, random_oscillator
from sibcl_tf.physics.schrodinger import ground_state_energy
from sibcl_tf.pinn import ground_state_energies, solve_dirichlet

DIMS = flags.DEFINE_multi_integer("dim", [1, 2, 3], "A dimension to run; may be repeated.")
COUNT = flags.DEFINE_integer("count", 5, "Potentials of each family in each dimension.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the networks, the potentials and the test points.")


def sines(x):
    return tf.reduce_prod(tf.sin(np.pi * x), axis=1)


def bump(x):
    return tf.exp(-tf.reduce_sum((x - 0.3) ** 2, axis=1))


def poisson_source(x, u):
    return x.shape[1] * np.pi**2 * sines(x)


def cubic_source(x, u):
    laplacian = tf.reduce_sum(4 * (x - 0.3) ** 2 - 2, axis=1) * bump(x)
    return bump(x) ** 3 - u**3 - laplacian


EQUATIONS = {"linear": (poisson_source, sines), "nonlinear": (cubic_source, bump)}
FAMILIES = {
    "level sets": level_set_potential,
    "oscillators": lambda rng, dim: oscillator_potential(*random_oscillator(rng, dim)),
}


def main(_):
    rng = np.random.default_rng(SEED.value)
    for dim in DIMS.value:
        x = rng.uniform(-1, 1, (10_000, dim))
        for name, (source, exact) in EQUATIONS.items():
            start = time.process_time()
            u = solve_dirichlet(source, exact, dim, seed=SEED.value)
            seconds = time.process_time() - start
            error = np.linalg.norm(u(x) - exact(x)) / np.linalg.norm(exact(x))
            print(f"{dim}D {name}: relative L2 error {error:.1e}, {seconds:.1f} s")
        for name, draw in FAMILIES.items():
            potentials = np.stack([draw(rng, dim) for _ in range(COUNT.value)])
            start = time.process_time()
            energies = ground_state_energies(potentials, SEED.value)
            seconds = (time.process_time() - start) / COUNT.value
            errors = np.abs(energies / [ground_state_energy(v) for v in potentials] - 1)
            print(
                f"{dim}D {name}: mean error {errors.mean():.2%}, largest {errors.max():.2%}, "
                f"{seconds:.1f} s each"
            )


if __name__ == "__main__":
    app.run(main)
