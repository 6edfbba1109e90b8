"""The ground-state energy of the time-independent Schrödinger equation, in 2D and 3D."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sibcl_tf.physics import potentials
from sibcl_tf.physics.oscillator_interpolant import interpolated_energy
from sibcl_tf.physics.schrodinger import ground_state_energy, resample
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.metrics import relative_error
from sibcl_tf.problems.parts import DATASET_VERSIONS
from sibcl_tf.problems.problem import (
    Defaults,
    Labels,
    Problem,
    Simulator,
    Surrogate,
    merged,
    solved,
)

DATASET_VERSIONS["tise"] = "1.0.0"  # raise it whenever the samples change
type OscillatorEnergy = Callable[[np.ndarray, np.ndarray], float]
OSCILLATOR_ENERGIES: dict[str, OscillatorEnergy] = {
    "qho": potentials.free_oscillator_energy,
    "qho_interpolated": interpolated_energy,
}
# An oscillator's label is far from the truth, which leaves more for fine-tuning to do.
_FOR_OSCILLATORS = {
    "n_surrogate": 3000,
    "surrogate_steps": 50,
    "finetune_steps": 200,
    "finetune_rate": 1e-2,
}
_ACCURATE = {"surrogate": "grid10", "surrogate_steps": 400, "width": 128, "modes": 5}
_FOR_FINEST_GRID = {"n_surrogate": 12_000, "finetune_epochs": 12, "finetune_rate": 2e-3}
_VARIATIONAL = {
    "encoder": "variational",
    "head": "residual",
    "label_transform": "standard",
    "contrastive_rate": 1e-5,
    "surrogate_batch": 64,
    "surrogate_steps": 150,
    "surrogate_rate": 1e-2,
    "finetune_loss": "absolute",
    "finetune_steps": 100,
}


def _solve(potential: np.ndarray) -> Labels:
    return {"energy": ground_state_energy(potential)}


def _solve_coarsely(points: int, potential: np.ndarray) -> Labels:
    return _solve(resample(potential, points))


def _draw_oscillator(
    dim: int, energy: OscillatorEnergy, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    oscillator = potentials.random_oscillator(rng, dim)
    return potentials.oscillator_potential(*oscillator), {"energy": energy(*oscillator)}


def _problem(dim: int, surrogate: str, compact: dict[str, Any], own: Defaults) -> Problem:
    """`compact` sizes the variational network, and `own` adds to the shared defaults."""
    shape = (potentials.GRID_POINTS,) * dim
    sample = partial(potentials.level_set_potential, dim=dim)
    grids = {
        f"grid{points}": solved(sample, partial(_solve_coarsely, points), applies_to_any_input=True)
        for points in range(4, 11)
    }
    oscillators = {
        name: Surrogate(partial(_draw_oscillator, dim, energy))
        for name, energy in OSCILLATOR_ENERGIES.items()
    }
    shared: Defaults = {
        "quick": _VARIATIONAL | compact,
        "accurate": _VARIATIONAL | compact | _ACCURATE,
        ("accurate", "grid10"): _FOR_FINEST_GRID,
        **dict.fromkeys(itertools.product(["quick", "accurate"], oscillators), _FOR_OSCILLATORS),
        "study": {"label_transform": "log"},
        "paper": {"contrastive_batch": 128, "contrastive_rate": 1e-5},
    }
    return Problem(
        name=f"tise{dim}d",
        layout=Layout(input_shape=shape),
        metric=relative_error,
        invariances="rotate,mirror",
        simulator=Simulator(
            dataset="tise",
            name=f"{dim}d",
            input_shape=shape,
            label_shapes={"energy": ()},
            sample=sample,
            solve=_solve,
            surrogates=grids | oscillators,
        ),
        label="energy",
        surrogate=surrogate,
        defaults=merged(shared, own),
    )


TISE3D = _problem(
    3,
    "grid5",
    {"resolution": 6, "width": 80, "modes": 4, "finetune_rate": 1e-2},
    {
        # So coarse a surrogate teaches little, and each 1,000 potentials take 130 MB.
        "quick": {"n_surrogate": 1500, "n_unlabelled": 500, "finetune_steps": 150},
        "study": {"resolution": 8},
        ("study", "sl"): {"finetune_steps": 40},
        ("study", "tl"): {"finetune_steps": 12},
    },
)
TISE2D = _problem(
    2,
    "grid8",
    {"resolution": 8, "width": 64, "finetune_rate": 2e-3},
    {"quick": {"surrogate_steps": 400}, "study": {"resolution": 16}},
)
