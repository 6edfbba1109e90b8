"""The settings and arrays that a run inherits from its `--init_from` run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from sibcl_tf.config import SETTINGS, format_flags
from sibcl_tf.data.storage import concatenate_arrays
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import GROWING_PRESETS, Experiment, compute_training_growth
from sibcl_tf.problems.layout import Layout
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.identity import get_external_tag

AUXILIARY_SETS = ("_surrogate", "_unlabeled")
UNCHECKED_SURROGATE_NOTE = (
    "the --init_from run did not keep its surrogate set, so new labels cannot be checked against "
    "it; if any came from it, give x_surrogate and y_surrogate again for unbiased validation"
)


def inherit_settings(
    stored: Mapping[str, Any], overrides: Mapping[str, Any], n_labels: int
) -> dict[str, Any]:
    """Merge `overrides` into the `stored` settings. Only fine-tuning and the seed may differ."""
    inherited: dict[str, Any] = dict(stored)
    inherited |= {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
    for name, value in overrides.items():
        may_differ = name == "seed" or SETTINGS[name].metadata.get("finetuning")
        if not may_differ and value != inherited.get(name, value):
            flag, stored_flag = (format_flags({name: v})[0] for v in (value, inherited[name]))
            raise InputError(
                f"{flag} conflicts with --init_from, which pre-trained with {stored_flag}."
            )
    if inherited["preset"] in GROWING_PRESETS:
        growth = compute_training_growth(n_labels) / compute_training_growth(inherited["n_labels"])
        inherited["finetune_steps"] = max(1, round(inherited["finetune_steps"] * growth))
    for name in ("n_labels", "evaluate_on", "xla"):
        inherited.pop(name, None)
    return inherited | dict(overrides)


def check_same_layout(stored: Layout, new: Layout) -> None:
    for name, value in dataclasses.asdict(new).items():
        if value != getattr(stored, name):
            raise InputError(
                f"The --init_from run has {name} {getattr(stored, name)}, but the data has {value}."
            )


def select_auxiliary_arrays(data: UserArrays, experiment: Experiment) -> dict[str, np.ndarray]:
    """Return the surrogate and unlabelled arrays that a run keeps for `init_from`."""
    suffixes = (*_get_pretraining_suffixes(experiment), "_twins")
    return {n: a for n, a in data.arrays.items() if n.endswith(suffixes) and n != "groups_twins"}


def add_source_run_arrays(data: UserArrays, source_run: RunDirectory) -> UserArrays:
    """Return `data` with each auxiliary set of `source_run` that it lacks."""
    result, stored = source_run.load_result(), source_run.load_auxiliary_arrays()
    for name in [name for name in stored if name.endswith("_twins")]:
        surrogate_name = name.replace("_twins", "_surrogate")
        parts = [stored.pop(key) for key in (surrogate_name, name) if key in stored]
        stored[surrogate_name] = concatenate_arrays(parts)
    missing = tuple(suffix for suffix in AUXILIARY_SETS if "x" + suffix not in data.arrays)
    arrays = data.arrays | {name: array for name, array in stored.items() if name.endswith(missing)}
    lacks_arrays = result["format_version"] == 1 and not result["settings"]["task"]
    notes = data.notes
    if lacks_arrays and "surrogate" in result["pretraining_phases"] and "_surrogate" in missing:
        notes = (*notes, UNCHECKED_SURROGATE_NOTE)
    return dataclasses.replace(data, arrays=arrays, notes=notes)


def compute_pretraining_digest(data: UserArrays | None, experiment: Experiment) -> str:
    """Hash the user's arrays that pre-training uses, and append `get_external_tag`."""
    suffixes = _get_pretraining_suffixes(experiment)
    arrays = {n: a for n, a in data.arrays.items() if n.endswith(suffixes)} if data else {}
    digest = dataclasses.replace(data, arrays=arrays).digest if data and arrays else ""
    return digest + get_external_tag(experiment)


def _get_pretraining_suffixes(experiment: Experiment) -> tuple[str, ...]:
    return ("_surrogate",) if experiment.is_stacked else AUXILIARY_SETS
