"""Compares the band solver and the DOS with MPB on new cells."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.linalg
from absl import app, flags
from threadpoolctl import threadpool_limits

from sibcl_tf.physics.bands import K_GRID, Bands, solve_bands
from sibcl_tf.physics.cells import CELL_SIZE, EPS_RANGE, circle_cell, level_set_cell, rod_cell
from sibcl_tf.physics.dos import DOS_FREQUENCIES, dos_label

N_BANDS = 10
K_POINTS = K_GRID.reshape(-1, 2)


def on_grid(frequencies, velocities):
    """Bands from arrays that have the k-point first, with ω₁ and the velocities zero at Γ."""
    at_gamma = ~K_POINTS.any(axis=1)
    frequencies[at_gamma, 0] = velocities[at_gamma] = 0
    shape = (N_BANDS, *K_GRID.shape)
    return Bands(frequencies.T.reshape(shape[:-1]), velocities.swapaxes(0, 1).reshape(shape))


def run_mpb(jobs, mpb_python):
    """What mpb_worker.py returns for each dict of arguments."""
    with tempfile.TemporaryDirectory() as folder:
        question, answer = Path(folder, "jobs.json"), Path(folder, "answer.json")
        question.write_text(json.dumps(jobs, default=np.ndarray.tolist))
        subprocess.run(
            [mpb_python, Path(__file__).with_name("mpb_worker.py"), question, answer],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return [list(map(np.array, result)) for result in json.loads(answer.read_text())]


def mpb_bands(cells, mpb_python):
    """MPB's bands of each cell, and its mean CPU time."""
    jobs = [{"eps": eps, "k_points": K_POINTS, "n_bands": N_BANDS} for eps in cells]
    frequencies, velocities, seconds = zip(*run_mpb(jobs, mpb_python), strict=True)
    return list(map(on_grid, frequencies, velocities, strict=True)), np.mean(seconds)


def layered_bands(cells):
    """Dense solutions of cells that vary along x only, where MPB skips modes. Each Gy is apart."""
    orders = np.arange(CELL_SIZE) - CELL_SIZE // 2
    solved = []
    for eps in cells:
        overlap = scipy.linalg.circulant(np.fft.fft(eps[:, 0].astype(float)) / CELL_SIZE)
        whitening = np.linalg.inv(np.linalg.cholesky(overlap))
        frequencies, velocities = [], []
        for kx, ky in K_POINTS:
            wave = np.stack(np.meshgrid(kx + orders, ky + np.arange(-6, 7)), axis=-1)
            kinetic = (wave**2).sum(axis=-1)
            values, columns = np.linalg.eigh(whitening * kinetic[:, None] @ whitening.conj().T)
            slopes = (np.abs(whitening.conj().T @ columns) ** 2).mT @ wave
            lowest = np.argsort(values, axis=None)[:N_BANDS]
            frequencies.append(np.sqrt(np.maximum(values.ravel()[lowest], 1e-30)))
            velocities.append(slopes.reshape(-1, 2)[lowest] / frequencies[-1][:, None])
        solved.append(on_grid(np.array(frequencies), np.array(velocities)))
    return solved


def hard_cases(rng, mpb):
    low, high = EPS_RANGE
    column = np.indices((CELL_SIZE, CELL_SIZE))[0]
    return [
        ("uniform", [np.full(column.shape, rng.uniform(low, high))], layered_bands),
        ("thin stripes", [np.where(column < n, high, low) for n in (1, 2, 4)], layered_bands),
        ("thin slot", [np.where(column < 1, low, high)], layered_bands),
        ("tiny rods", [rod_cell(r, high, low) for r in (0.03, rng.uniform(0.05, 0.12))], mpb),
        ("pixel noise", [rng.choice(EPS_RANGE, column.shape, p=[0.9, 0.1])], mpb),
    ]


def compare(name, cells, reference_solver):
    cells = np.array(cells, np.float32)
    references = reference_solver(cells)
    start = time.process_time()
    solved = [(bands := solve_bands(eps), dos_label(eps, bands)) for eps in cells]
    our_time = (time.process_time() - start) / len(cells)
    band_errors, dos_errors = [], []
    for eps, reference, (bands, label) in zip(cells, references, solved, strict=True):
        lowest = reference.frequencies[:6]
        band_errors.append(np.abs(bands.frequencies[:6] - lowest)[lowest > 0] / lowest[lowest > 0])
        truth = dos_label(eps, reference)
        dos_errors.append(np.abs(label - truth).sum() / (truth + 2 * np.pi * DOS_FREQUENCIES).sum())
    print(
        f"| {name} | {len(cells)} | {np.mean(band_errors):.4%} | {np.max(band_errors):.3%} "
        f"| {np.mean(dos_errors):.3%} | {np.max(dos_errors):.3%} | {our_time * 1e3:.0f} ms |",
        flush=True,
    )


@threadpool_limits.wrap(limits=1)
def main(_):
    def mpb(cells):
        return mpb_bands(cells, flags.FLAGS.mpb_python)[0]

    rng, count = np.random.default_rng(flags.FLAGS.seed), flags.FLAGS.count
    print("| Cells | Count | Bands, mean | worst | DOS, mean | worst | Time |")
    print("| --- " * 7 + "|")
    compare("level sets", [level_set_cell(rng) for _ in range(count)], mpb)
    compare("circles", [circle_cell(rng) for _ in range(count // 4)], mpb)
    for case in hard_cases(rng, mpb):
        compare(*case)


if __name__ == "__main__":
    flags.DEFINE_string("mpb_python", None, "A Python with pymeep.", required=True)
    flags.DEFINE_integer("count", 12, "Level-set cells; a quarter as many circles.", 4)
    flags.DEFINE_integer("seed", None, "Seed of the cells. By default they are new each run.")
    app.run(main)
