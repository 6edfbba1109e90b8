"""Inputs of other families than a model was trained on. Those marked * were made up only after
the method had been fixed."""

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.ndimage import gaussian_filter

from sibcl_tf.physics.cells import level_set_cell, rod_cell
from sibcl_tf.physics.potentials import level_set_potential

COUNT = 12


def drawn(makers):
    return {name: np.array([make() for _ in range(COUNT)], "f4") for name, make in makers.items()}


def crystals(rng):
    i, j = np.indices((32, 32)) - 15.5

    def filled(shape):
        return 1 + rng.uniform(2, 12) * shape

    def halved(cell):
        return cell.reshape(16, 2, 16, 2).mean(axis=(1, 3))

    def ellipse():
        return np.hypot(i / rng.uniform(8, 15), j / rng.uniform(3, 7)) < 1

    return drawn(
        {
            "The rod of ε = 12, radius 0.2": lambda: rod_cell(0.2, 12, 1),
            "Stripes": lambda: filled(abs(i) < rng.uniform(2, 14)),
            "2×2 supercells": lambda: np.tile(halved(level_set_cell(rng)), (2, 2)),
            "Rings": lambda: filled(abs(np.hypot(i, j) - rng.uniform(7, 12)) < 2.5),
            "Ellipses": lambda: filled(ellipse()),
            "Four materials": lambda: (level_set_cell(rng) + level_set_cell(rng)) / 2,
            "Crosses*": lambda: filled(
                np.minimum(abs(i), abs(j)) + abs(i * j) / 8 < rng.uniform(3, 7)
            ),
            "Triangles*": lambda: filled((j > -6) & (2 * abs(i) + j < rng.uniform(4, 14))),
        }
    )


def potentials(rng, dim):
    r = np.linspace(-5, 5, 32)[np.indices((32,) * dim)]

    def scaled(values, height):
        return height * values / values.max()

    def double_well():
        distance = np.sqrt((abs(r[0]) - rng.uniform(1.5, 3)) ** 2 + (r[1:] ** 2).sum(axis=0))
        return rng.uniform(0.4, 1) * (1 - np.exp(-(distance**2) / 4))

    return drawn(
        {
            "Spherical wells of radius 2": lambda: rng.uniform(0.4, 1) * ((r**2).sum(axis=0) > 4),
            "Wells of −0.5": lambda: scaled(level_set_potential(rng, dim), -0.5),
            "Barriers*": lambda: scaled(
                np.exp(-((r[0] / rng.uniform(0.8, 2)) ** 2)), rng.uniform(0.3, 1)
            ),
            "Cones*": lambda: scaled(np.sqrt((r**2).sum(axis=0)), rng.uniform(0.3, 1)),
            "Double wells": double_well,
            "Lattices": lambda: scaled(np.cos(rng.uniform(0.5, 1.5) * r).prod(axis=0) ** 2, 1),
        }
    )


def wavy_columns(rng, count):
    return np.exp(2 * gaussian_filter(rng.normal(size=(count, 64)), (0, 5)))


def column_loads(columns):
    springs = columns.astype(float) * 65**2
    return np.array([eigvalsh_tridiagonal(2 * s, -np.sqrt(s[1:] * s[:-1]))[0] for s in springs])


def column_families(rng):
    cells = np.arange(64)

    def weakened(width):
        dip = np.exp(-(((cells - rng.integers(10, 54)) / width) ** 2))
        return wavy_columns(rng, 1)[0] * (1 - 0.9 * dip)

    return drawn(
        {
            "One-cell notches": lambda: weakened(0.1),
            "Smooth necks": lambda: weakened(6),
            "Spindles*": lambda: 0.1 + rng.uniform(0.5, 2) * np.sin(np.pi * (cells + 0.5) / 64),
            "Ripples*": lambda: (
                wavy_columns(rng, 1)[0] * (1 + 0.3 * np.sin(rng.uniform(0.3, 1) * cells))
            ),
        }
    )


def fibres(rng):
    i, j = np.indices((64, 64))

    def laminate(period):
        return i % period < period / 4

    return drawn(
        {
            "Laminates": lambda: laminate(2 ** rng.integers(2, 7)),
            "Blobs": lambda: gaussian_filter(rng.normal(size=i.shape), 1.2, mode="wrap") > 0.15,
            "Waves*": lambda: (i + rng.uniform(2, 6) * np.sin(np.pi * j / 16)) % 8 < 2,
            "Dots*": lambda: (
                gaussian_filter(1.0 * (rng.random(i.shape) < 0.04), 1, mode="wrap") > 0.055
            ),
            "Grids": lambda: (i % 16 < rng.integers(1, 4)) | (j % 16 < rng.integers(1, 4)),
        }
    )
