"""Two design problems on two-valued periodic cells, each with its simulator and random inputs."""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from sibcl_tf.physics.band_structure import band_structure
from sibcl_tf.physics.level_set import fourier_field, random_coefficients

FIBRE_CONDUCTIVITY, FIBRE_CELLS, FRACTION = 20, 64, 0.25
EPS = (1, 12)


@dataclasses.dataclass(frozen=True)
class DesignProblem:
    draw: Callable  # (rng, feasible) → an input, which then also meets the constraints
    simulate: Callable
    objective: Callable
    keywords: dict  # for `campaign`
    goal: float


def fibre_cell(rng, feasible):
    """Thin segments about a common direction, added until they fill the fraction."""
    cells = round(FIBRE_CELLS**2 * (FRACTION if feasible else rng.uniform(0.15, 0.4)))
    direction, disorder = rng.uniform(0, np.pi), rng.uniform(0.1, 1)
    filled, half = np.zeros(FIBRE_CELLS**2, bool), FIBRE_CELLS / 2
    positions = np.indices((FIBRE_CELLS,) * 2).reshape(2, -1).T
    while missing := cells - filled.sum():
        offsets = (positions - rng.uniform(0, FIBRE_CELLS, 2) + half) % FIBRE_CELLS - half
        turned = offsets @ [1, 1j] * np.exp(-1j * rng.normal(direction, disorder))
        inside = (abs(turned.real) < rng.uniform(8, 25)) & (
            abs(turned.imag) < rng.uniform(0.6, 1.25)
        )
        filled[np.flatnonzero(inside & ~filled)[:missing]] = True
    return filled.reshape(FIBRE_CELLS, -1).astype(np.float32)


def conductivity_tensors(cells):
    """(kxx, kyy, kxy) by finite volumes, with a harmonic mean on each face."""
    line = scipy.sparse.eye_array(FIBRE_CELLS, format="csr")
    step = line[np.roll(np.arange(FIBRE_CELLS), -1)] - line
    gradient = scipy.sparse.vstack([scipy.sparse.kron(step, line), scipy.sparse.kron(line, step)])
    gradient, drive = gradient.tocsc()[:, 1:], np.repeat(np.eye(2), FIBRE_CELLS**2, axis=0)
    tensors = []
    for cell in cells:
        resistance = 1 / (1 + (FIBRE_CONDUCTIVITY - 1) * cell.astype(float))
        faces = 2 / np.ravel([resistance + np.roll(resistance, -1, axis) for axis in (0, 1)])
        flux = scipy.sparse.diags_array(faces) @ gradient
        slopes = drive - gradient @ scipy.sparse.linalg.spsolve(gradient.T @ flux, flux.T @ drive)
        tensors.append((slopes.T * faces @ slopes / cell.size)[[0, 1, 0], [0, 1, 1]])
    return np.array(tensors)


def anisotropy(y):
    mean, radius = (y[:, 0] + y[:, 1]) / 2, np.hypot((y[:, 0] - y[:, 1]) / 2, y[:, 2])
    return (mean + radius) / (mean - radius)


def crystal_cell(rng, feasible):
    field = fourier_field(random_coefficients(rng, dim=2, order=1), (np.arange(32) + 0.5) / 32)
    return np.where(field < np.quantile(field, rng.uniform(0.02, 0.98)), EPS[1], EPS[0])


def band_edges(cells):
    """The top of band 1 and the bottom of band 2, over the whole zone."""
    return np.array([band_structure(cell, n_bands=2).edges.ravel()[1:3] for cell in cells])


def gap_percent(y):
    return 200 * (y[:, 1] - y[:, 0]) / (y[:, 1] + y[:, 0])


_BOTH = {"invariances": "translate,mirror", "binary": True}
PROBLEMS = {
    "fibres": DesignProblem(
        fibre_cell,
        conductivity_tensors,
        anisotropy,
        _BOTH | {"bounds": (0, 1), "mean": FRACTION, "y_components": "tensor"},
        goal=4.0,
    ),
    "crystal": DesignProblem(
        crystal_cell, band_edges, gap_percent, _BOTH | {"bounds": EPS}, goal=38
    ),
}
