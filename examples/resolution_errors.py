"""What a coarser grid costs in accuracy: Table 5.1 and Fig. 3-5c of the thesis."""

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

from sibcl_tf.physics.potentials import level_set_potential
from sibcl_tf.physics.schrodinger import ground_state_energy, resample
from sibcl_tf.problems.phc import CRYSTALS, band_error, dos_error

COUNT = flags.DEFINE_integer("count", 30, "Random cells, and random potentials.")
FIGURE = flags.DEFINE_string("figure", "resolution_errors.png", "Where to save Fig. 3-5c.")
POINTS, FINEST = (4, 5, 6, 8, 10, 16, 32, 64), 128


def solve_cells(cells):
    labels = [CRYSTALS.solve(cell) for cell in cells]
    return [np.array([one[key] for one in labels]) for key in ("bands", "dos")]


def photonic_table(rng):
    cells = np.array([CRYSTALS.sample(rng) for _ in range(COUNT.value)])
    true_bands, true_dos = solve_cells(cells)
    print("Resolution   band error   DOS error")
    for size in (4, 8, 16):
        bands, dos = solve_cells(cells.reshape(-1, size, 32 // size, size, 32 // size).mean((2, 4)))
        errors = band_error(bands, true_bands).mean(), dos_error(dos, true_dos).mean()
        print(f"{f'{size}×{size}':>10}{errors[0]:13.2%}{errors[1]:12.2%}")


def schrodinger_figure(rng):
    potentials = [level_set_potential(rng, dim=3) for _ in range(COUNT.value)]
    energies = np.array(
        [[ground_state_energy(resample(v, n)) for n in (*POINTS, FINEST)] for v in potentials]
    )
    errors = np.abs(energies[:, :-1] / energies[:, -1:] - 1).mean(axis=0)
    print(", ".join(f"N = {n}: {error:.2%}" for n, error in zip(POINTS, errors, strict=True)))
    figure = Figure((5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.loglog(POINTS, 100 * errors, "o-")
    axes.set(xlabel="grid points an axis, N", ylabel=f"error against N = {FINEST} (%)")
    axes.set_xticks(POINTS, map(str, POINTS))
    axes.set_xticks([], minor=True)
    figure.savefig(FIGURE.value, dpi=120)


def main(_):
    rng = np.random.default_rng(0)
    photonic_table(rng)
    schrodinger_figure(rng)


if __name__ == "__main__":
    app.run(main)
