"""Compares both polarisations on several lattices with MPB, in accuracy and at equal accuracy."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags
from bands_vs_mpb import run_mpb
from threadpoolctl import threadpool_limits
from timing import duration, heading, row, seconds

from sibcl_tf.physics.bands import K_GRID, solve_bands
from sibcl_tf.physics.cells import averaged_cell
from sibcl_tf.physics.lattice import NEIGHBOURS, lattice_vectors, reciprocal, zone_path

N_BANDS = 4
PIXELS = (64, 64)
REFERENCE_RESOLUTION = 256
RESOLUTIONS = (32, 40, 48, 56, 64, 80, 96, 128)
# MPB's default tolerance costs it time and buys no accuracy at these resolutions.
MPB_TOLERANCE, MPB_DEFAULT_TOLERANCE = 1e-4, 1e-7


class Shape(NamedTuple):
    kind: str
    eps: float
    widths: tuple[float, float]
    centre: tuple[float, float] = (0, 0)
    angle: float = 0


class Crystal(NamedTuple):
    lattice: np.ndarray
    background: float
    shapes: list[Shape]

    def eps_at(self, x, y):
        eps = np.full(x.shape, float(self.background))
        for kind, inside, widths, centre, angle in self.shapes:
            for image in centre + NEIGHBOURS @ self.lattice:
                turned = (x - image[0] + 1j * (y - image[1])) * np.exp(-1j * angle)
                u, v = 2 * np.abs(turned.real) / widths[0], 2 * np.abs(turned.imag) / widths[1]
                eps[(np.hypot if kind == "ellipse" else np.maximum)(u, v) < 1] = inside
        return eps


def disc(eps, radius, centre=(0, 0)):
    return Shape("ellipse", eps, (2 * radius, 2 * radius), centre)


SQUARE, TRIANGULAR = lattice_vectors("square"), lattice_vectors("triangular")
CRYSTALS = {
    "square, rods": Crystal(SQUARE, 1, [disc(12, 0.2)]),
    "triangular, rods": Crystal(TRIANGULAR, 1, [disc(12, 0.2)]),
    "triangular, holes": Crystal(TRIANGULAR, 12, [disc(1, 0.45)]),
    "triangular, two unequal rods": Crystal(
        TRIANGULAR, 1, [disc(12, 0.2, (-0.25, -0.144)), disc(12, 0.14, (0.25, 0.144))]
    ),
    "oblique, elliptic holes": Crystal(
        lattice_vectors("1,0,0.3,0.8"), 20, [Shape("ellipse", 1, (0.7, 0.45), (0.1, 0.05), 0.5)]
    ),
    "triangular, thin walls": Crystal(TRIANGULAR, 13, [disc(1, 0.48)]),
    "square, veins": Crystal(SQUARE, 8.9, [Shape("block", 1, (0.835, 0.835))]),
    "rectangular, turned blocks": Crystal(
        lattice_vectors("1,0,0,1.5"), 2, [Shape("block", 12, (0.5, 0.8), angle=0.3)]
    ),
}
TIMED = [
    ("square, rods", "te"),
    ("triangular, holes", "tm"),
    ("triangular, holes", "te"),
    ("triangular, two unequal rods", "tm"),
    ("triangular, two unequal rods", "te"),
    ("oblique, elliptic holes", "te"),
]


def mpb(crystal, polarization, k_points, resolution, tolerance=MPB_TOLERANCE, spare_bands=0):
    job = {"crystal": crystal._asdict(), "polarization": polarization, "k_points": k_points}
    job |= {"n_bands": N_BANDS + spare_bands, "resolution": resolution, "tolerance": tolerance}
    frequencies, cpu_seconds = run_mpb([job], flags.FLAGS.mpb_python)[0]
    return frequencies.T[:N_BANDS], cpu_seconds


def reference_points(crystal):
    """The corners of the path, a point beside Γ, and one on no line of symmetry."""
    path = zone_path(crystal.lattice)
    others = np.array([[0.02, 0.01], [0.31, -0.17]]) @ reciprocal(crystal.lattice)
    return np.vstack([path.k[path.corners[:-1]], others])


def reference(name, polarization):
    """MPB's converged bands, which are kept for the next run."""
    crystal, file = CRYSTALS[name], Path(flags.FLAGS.references, f"{name}, {polarization}.npy")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        k_points = reference_points(crystal)
        # From its random start MPB can skip the highest band that it is asked for.
        np.save(file, mpb(crystal, polarization, k_points, REFERENCE_RESOLUTION, 1e-6, 2)[0])
    return np.load(file)


def worst_error(frequencies, true):
    return np.abs(frequencies[true > 0] / true[true > 0] - 1).max()


def own_solver(name, polarization):
    crystal = CRYSTALS[name]
    eps = averaged_cell(crystal.eps_at, PIXELS, crystal.lattice)
    return partial(
        solve_bands, eps, n_bands=N_BANDS, polarization=polarization, lattice=crystal.lattice
    )


def own_error(name, polarization):
    bands = own_solver(name, polarization)(reference_points(CRYSTALS[name]))
    return worst_error(bands.frequencies, reference(name, polarization))


def compare_speed(name, polarization):
    """Times MPB at the lowest resolution at which it is as accurate, or else at the highest."""
    crystal, solve = CRYSTALS[name], own_solver(name, polarization)
    target, true = own_error(name, polarization), reference(name, polarization)
    for resolution in RESOLUTIONS:
        frequencies, _ = mpb(crystal, polarization, reference_points(crystal), resolution)
        if (error := worst_error(frequencies, true)) <= target:
            break
    columns = []
    grid = K_GRID.reshape(-1, 2) @ reciprocal(crystal.lattice)
    for k_points in (grid, zone_path(crystal.lattice, 50).k):
        ours = seconds(partial(solve, k_points), clock=time.process_time)
        _, theirs = mpb(crystal, polarization, k_points, resolution)
        columns += [duration(ours), duration(theirs), f"{theirs / ours:.1f}"]
    _, by_default = mpb(crystal, polarization, k_points, resolution, MPB_DEFAULT_TOLERANCE)
    row(
        name,
        polarization.upper(),
        f"{resolution}, {error:.2%}",
        *columns,
        f"{by_default / ours:.1f}",
    )


@threadpool_limits.wrap(limits=1)
def main(_):
    heading("Crystal", "TM", "TE")
    for name in CRYSTALS:
        row(name, *(f"{own_error(name, polarization):.2%}" for polarization in ("tm", "te")))
    columns = [text for what in ("625 k-points", "Path of 50") for text in (what, "MPB", "Ratio")]
    heading("Crystal", "", "MPB's resolution, error", *columns, "At 10⁻⁷")
    for name, polarization in TIMED:
        compare_speed(name, polarization)


if __name__ == "__main__":
    flags.DEFINE_string("mpb_python", None, "A Python with pymeep.", required=True)
    flags.DEFINE_string("references", "runs/mpb", "The folder that keeps MPB's converged bands.")
    app.run(main)
