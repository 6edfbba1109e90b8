"""The 2D photonic-crystal tasks: their records, and the registration of their components."""

from functools import partial
from typing import Any

import numpy as np

from sibcl_tf.config import Config
from sibcl_tf.errors import InputError
from sibcl_tf.physics import bands, cells
from sibcl_tf.physics.band_structure import with_enough_pixels
from sibcl_tf.physics.dos import DOS_FREQUENCIES, EMPTY_LATTICE_DOS, dos_label
from sibcl_tf.physics.grid_bands import band_edges
from sibcl_tf.problems.invariances import Invariance, parse_invariances
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.parts import DATASET_VERSIONS
from sibcl_tf.problems.problem import (
    Defaults,
    Labels,
    Problem,
    Simulator,
    ThesisNetwork,
    merged,
    solved,
)
from sibcl_tf.problems.registry import register

DATASET_VERSIONS["phc"] = "1.0.0"  # raise it whenever the samples change
CELL_SHAPE = (cells.CELL_SIZE,) * 2
LABELLED_BANDS = 6
BAND_SHAPE = (LABELLED_BANDS, len(bands.K_AXIS), len(bands.K_AXIS))


def _make_labels(eps: np.ndarray, solution: bands.Bands) -> Labels:
    return {"dos": dos_label(eps, solution), "bands": solution.frequencies[:LABELLED_BANDS]}


def _solve(eps: np.ndarray) -> Labels:
    return _make_labels(eps, bands.solve_bands(with_enough_pixels(eps)))


def _solve_with_few_waves(n_waves: int, eps: np.ndarray) -> Labels:
    return _make_labels(eps, bands.few_wave_bands(eps, n_waves))


def dos_error(predicted: np.ndarray, true: np.ndarray, first_point: int = 100) -> np.ndarray:
    """Σ|error| / Σ DOS for each sample (the thesis's Eq. 4.5). Like the published figures, it skips
    the featureless first quarter by default."""
    error = np.abs(predicted - true)[:, first_point:].sum(axis=1)
    return error / (true + EMPTY_LATTICE_DOS)[:, first_point:].sum(axis=1)


def band_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The mean relative error of the frequencies (Eq. 4.6), without band 1's zero at Γ."""
    is_nonzero = bands.empty_lattice_frequencies(LABELLED_BANDS) > 0
    return np.abs(predicted[:, is_nonzero] / true[:, is_nonzero] - 1).mean(axis=1)


def band_edge_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The relative error of each band's lowest and highest frequency, but for band 1's zero."""

    def compute_edges(y: np.ndarray) -> np.ndarray:
        return np.hstack([y[:, 1:].min(axis=(2, 3)), y.max(axis=(2, 3))])

    return np.abs(compute_edges(predicted) / compute_edges(true) - 1).mean(axis=1)


def _predict_empty_lattice_dos(eps: np.ndarray) -> np.ndarray:
    return np.zeros((len(eps), len(DOS_FREQUENCIES)))


def _predict_empty_lattice_bands(eps: np.ndarray) -> np.ndarray:
    index = np.sqrt(eps.reshape(len(eps), -1).mean(axis=1))
    return bands.empty_lattice_frequencies(LABELLED_BANDS) / index[:, None, None, None]


def _check_cells(eps: np.ndarray) -> None:
    lowest = eps.reshape(len(eps), -1).min(axis=1)
    if lowest.min() <= 0:
        raise InputError(
            f"ε must be positive, but sample {lowest.argmin()} has the value {lowest.min():g}."
        )


def _check_dos_settings(config: Config, built_in: tuple[str, ...]) -> None:
    if config.head != "dense" and config.label_transform != "raw":
        raise InputError(
            f"--head={config.head} needs --label_transform=raw, not {config.label_transform}."
        )


def _check_band_settings(config: Config, built_in: tuple[str, ...]) -> None:
    # Only these transforms commute with scaling, and `raw` needs an encoder that sees the scale.
    allowed = ["empty_lattice"] + ["raw"] * ("scale" not in built_in)
    if config.label_transform not in allowed:
        raise InputError(
            f"With --encoder={config.encoder}, bands need "
            f"--label_transform={' or '.join(allowed)}, not {config.label_transform}."
        )


def _check_exclusive_settings(problem: Problem, config: Config) -> None:
    invariances = parse_invariances(config.invariances, problem.layout.grid_shape)
    if not problem.simulator and Invariance("scale") in invariances:
        raise InputError("The invariance 'scale' belongs to the photonic tasks, not to --data.")
    if config.method == "per_k" and problem.label != "bands":
        raise InputError("--method=per_k is for the bands of a photonic crystal.")


CRYSTALS = Simulator(
    dataset="phc",
    name="tm",
    input_shape=CELL_SHAPE,
    label_shapes={"dos": DOS_FREQUENCIES.shape, "bands": BAND_SHAPE},
    sample=cells.level_set_cell,
    solve=_solve,
    check_any_shape=bands.checked_cells,
    has_lattice=True,
    surrogates={"circles": solved(cells.circle_cell, _solve, applies_to_any_input=False)}
    | {
        f"waves{count}": solved(
            cells.level_set_cell, partial(_solve_with_few_waves, count), applies_to_any_input=True
        )
        for count in bands.WAVE_COUNTS
    },
)
_make_layout = partial(Layout, input_shape=CELL_SHAPE, periodic=True, value_range=cells.EPS_RANGE)
_make_problem = partial(
    Problem,
    simulator=CRYSTALS,
    surrogate="circles",
    invariances="translate,rotate,mirror,scale",
    input_transform="permittivity",
    suited_encoders=("fourier",),  # an inversion leaves the bands as they are: ω(−k) = ω(k)
    check_inputs=_check_cells,
)


def _make_defaults(task_settings: dict[str, Any], overrides: Defaults) -> Defaults:
    """Add `task_settings` to `quick` and `accurate`, and `overrides` to any shared default."""
    # The circles' labels are exact: they need no calibration, and stay useful during fine-tuning.
    study = {"n_surrogate": 1500, "calibrate": False, "label_transform": "raw"}
    steps = {
        "surrogate_batch": 64,
        "surrogate_rate": 3e-3,
        "surrogate_steps": 150,
        "finetune_steps": 150,
    }
    quick = study | steps | {"encoder": "fourier", "replay": 0.5} | task_settings
    # This surrogate is nearly right on the real inputs, so fine-tuning has little to change.
    waves = {"n_surrogate": 12_000, "modes": 2, "contrastive_rate": 1e-5, "finetune_rate": 3e-4}
    shared: Defaults = {
        "study": study | {"resolution": 16},
        "quick": quick,
        "accurate": quick | {"surrogate": "waves21"},
        ("accurate", "waves21"): waves | {"finetune_epochs": 4},
    }
    return merged(shared, overrides)


# The batch sizes of per_k count k-points, not cells.
_PER_K = {"n_surrogate": 1000, "finetune_batch": 192, "finetune_epochs": 20, "finetune_rate": 3e-3}
PHC_DOS = _make_problem(
    name="phc_dos",
    label="dos",
    layout=_make_layout(label_shape=DOS_FREQUENCIES.shape),
    metric=dos_error,
    other_metrics={"all_points_error": partial(dos_error, first_point=0)},
    baselines={"empty_lattice": _predict_empty_lattice_dos},
    surrogate_loss="log1p",
    finetune_loss="absolute",
    figure="dos",
    heads=("dense", "stretched", "warped", "retuned"),
    wide_heads=("warped", "retuned"),
    suited_encoders=("fourier", "bragg"),
    check_settings=_check_dos_settings,
    thesis_network=ThesisNetwork((64, 256, 256), (2, 4, 4), (1024, 1024), (1024, 1024, 512)),
    defaults=_make_defaults(
        {"modes": 1, "head": "stretched", "activation": "relu", "finetune_rate": 4e-3},
        {
            ("accurate", "waves21"): {"head": "retuned", "activation": "silu", "replay": 1}
            | {"surrogate_steps": 750, "finetune_rate": 2e-4},
            ("accurate", "circles"): {"encoder": "bragg", "head": "warped", "activation": "silu"}
            | {"average_orbit": False, "replay": 2, "folds": 10}
            | {"finetune_epochs": 36, "finetune_rate": 6e-3},
            **{("study", method): {"finetune_steps": 12} for method in ("sl", "tl")},
        },
    ),
)
PHC_BANDS = _make_problem(
    name="phc_bands",
    label="bands",
    layout=_make_layout(label_shape=BAND_SHAPE, label_axes=(1, 2), label_scale_power=-1),
    metric=band_error,
    other_metrics={"band_edge_error": band_edge_error},
    baselines={"empty_lattice": _predict_empty_lattice_bands},
    figure="bands",
    derived={"edges": band_edges},
    heads=("dense", "half_zone"),
    label_transforms=("empty_lattice", "raw"),
    check_settings=_check_band_settings,
    thesis_network=ThesisNetwork(
        (64, 256, 256), (2, 4, 4), (256, 1024), (256, 512, 512), heads=LABELLED_BANDS
    ),
    defaults=_make_defaults(
        {
            "modes": 2,
            "head": "half_zone",
            "label_transform": "empty_lattice",
            "finetune_loss": "absolute",
            "finetune_epochs": 20,
            "finetune_rate": 8e-3,
        },
        {
            ("accurate", "waves21"): {"surrogate_steps": 600, "replay": 0, "calibrate": True},
            ("accurate", "circles"): {"method": "per_k"},
            ("quick", "per_k"): _PER_K | {"width": 64, "finetune_steps": 600},
            ("accurate", "per_k"): _PER_K | {"width": 160, "finetune_steps": 1500},
            "study": {"width": 64},  # the layer of 3,750 outputs takes most of a step
        },
    ),
)

# By import path, so that the records above load neither Keras nor Matplotlib.
register("encoder", bragg=f"{__name__}.encoder:BRAGG")
register("head", stretched=f"{__name__}.heads:build_stretched_head")
register("head", **dict.fromkeys(["warped", "retuned"], f"{__name__}.heads:build_warped_head"))
register("head", half_zone=f"{__name__}.heads:build_half_zone_head")
register("head_correction", retuned=f"{__name__}.heads:retune_dos")
register("input_transform", permittivity=f"{__name__}.transforms:PERMITTIVITY")
register("label_transform", empty_lattice=f"{__name__}.transforms:EMPTY_LATTICE")
register("learner", per_k=f"{__name__}.per_k:fit_per_k")
register("figure", dos=f"{__name__}.figures:plot_dos", bands=f"{__name__}.figures:plot_bands")
register("stored_classes", phc_layers=f"{__name__}.layers", per_k=f"{__name__}.per_k")
register("experiment_check", phc=_check_exclusive_settings)
