"""Wraps a user's arrays as a `Problem` and a `Source`, like those of a built-in task."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sibcl_tf.config import PRESETS, check_setting, load_preset
from sibcl_tf.data.array_names import select_extra_inputs
from sibcl_tf.data.formats.catalog import format_names
from sibcl_tf.data.samples import DownsampleFunction, Samples, Source
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.data.user_layout import check_directions, make_user_layout
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment, compute_training_growth
from sibcl_tf.networks.encoders import ENCODERS, select_default_encoder
from sibcl_tf.networks.spec import EncoderSource
from sibcl_tf.problems import find_problem
from sibcl_tf.problems.invariances import parse_invariances
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.metrics import absolute_error, pooled_relative_error
from sibcl_tf.problems.problem import Metric, Problem
from sibcl_tf.startup import has_nvidia_gpu

ACCURATE_STEP_FACTOR = 4  # multiplies an encoder's default step counts for --preset=accurate


def make_user_experiment(
    data: UserArrays, settings: Mapping[str, Any], user_encoder: EncoderSource | None = None
) -> Experiment:
    """Build the experiment for `data`. With a `task` setting, `data` labels that task's problem."""
    layout = make_user_layout(data, settings)
    if settings.get("task"):
        problem = find_problem(settings["task"])
        shapes = [(item.input_shapes, item.label_shape) for item in (layout, problem.layout)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"The input and label shapes of {problem.name} are {shapes[1]}, "
                f"but those of the data are {shapes[0]}."
            )
    elif settings.get("surrogate"):
        raise InputError(
            f"--surrogate={settings['surrogate']} needs a --task; --data has x_surrogate."
        )
    else:
        defaults = {preset: _make_defaults(data, layout, settings, preset) for preset in PRESETS}
        metrics: dict[str, Metric] = {"error": pooled_relative_error}
        if not (mask := data.valid_label_mask).all():
            metrics["absolute_error"] = absolute_error
            metrics = {n: partial(_score_valid_values, m, mask) for n, m in metrics.items()}
        metric = metrics.pop("error")
        problem = Problem(
            name="data", layout=layout, metric=metric, other_metrics=metrics, defaults=defaults
        )
    n_labels = len(data.arrays["y"])
    experiment = Experiment.with_defaults(problem, {"n_labels": n_labels, **settings}, user_encoder)
    config = experiment.config
    if config.n_labels > n_labels:
        raise InputError(f"--n_labels={config.n_labels} is more than the {n_labels} labels in y.")
    if config.evaluate_on != "test":
        raise InputError("--data has no --evaluate_on=dev; tune it on its validation error.")
    check_directions(problem.layout, experiment.invariances, settings)
    if "x_surrogate" in data.arrays:
        sample_shapes = (data.arrays[f"{name}_surrogate"].shape[1:] for name in "xy")
        parse_invariances(config.invariances, layout.with_shapes(*sample_shapes).grid_shape)
    return experiment


def _score_valid_values(metric: Metric, mask: np.ndarray, *labels: np.ndarray) -> np.ndarray:
    return metric(*(np.asarray(values)[:, mask] for values in labels))


def _make_defaults(
    data: UserArrays, layout: Layout, settings: Mapping[str, Any], preset: str
) -> dict[str, Any]:
    """Return the default settings. An explicit encoder or a one-network preset implies SIB-CL."""
    is_general = preset in ("quick", "accurate")
    method = settings.get("method", "auto" if is_general and "encoder" not in settings else "sibcl")
    defaults: dict[str, Any] = {"method": method}
    if is_general or layout.label_translates or not layout.dim:
        encoder = settings.get("encoder") or select_default_encoder(layout, method == "auto")
        check_setting("encoder", encoder)
        defaults |= {"encoder": encoder, **ENCODERS[encoder].defaults(layout, has_nvidia_gpu())}
        scale = ACCURATE_STEP_FACTOR if preset == "accurate" else 1
        pretrains = "x_surrogate" in data.arrays and "y_cheap" not in data.arrays
        network_count = 2 if method == "auto" and pretrains else 1  # they share the step budget
        for name, factor in (("surrogate_steps", scale), ("finetune_steps", scale / network_count)):
            if name in defaults:
                defaults[name] = math.ceil(defaults[name] * factor)
        if is_general and "finetune_steps" in defaults:
            # Over a longer schedule, the learning rates of a short one make a network diverge.
            growth = compute_training_growth(settings.get("n_labels", len(data.arrays["y"])))
            for name, factor in (("surrogate_rate", scale), ("finetune_rate", scale * growth)):
                defaults[name] = (load_preset(preset) | defaults)[name] / math.sqrt(factor)
    return defaults


class UserSource:
    def __init__(self, data: UserArrays, experiment: Experiment, task: Source | None = None):
        """`task` supplies the surrogate, if the arrays are labels of a built-in task."""
        self._arrays, self._config, self._task = data.arrays, experiment.config, task
        self._layout, self._ignored = experiment.problem.layout, data.ignored

    def check(self) -> None:
        """Raise `InputError` if the labels cannot be trained on or scored."""
        labelled, held_out = self.load_labelled(), self.load_held_out()
        if not np.ptp(labelled.y, axis=0).any():
            raise InputError(
                f"All {len(labelled)} labels in y are equal; training needs labels that vary."
            )
        if len(set(labelled.groups)) < 2:
            # Entries called x and y are often a mesh's coordinates.
            unused = f" ({format_names([*self._ignored], 6)} went unused; see --keys)"
            raise InputError(
                f"Cross-validation needs at least 2 groups, but all {len(labelled)} samples have "
                f"the same `groups` value or duplicate inputs{unused if self._ignored else ''}."
            )
        if held_out and not held_out.y.any():
            raise InputError("y_test is zero throughout, so its relative error is undefined.")

    def load_labelled(self) -> Samples:
        samples = self._load_set("")
        assert samples
        order = np.random.default_rng(self._config.seed).permutation(len(samples))
        return samples[np.sort(order[: self._config.n_labels])]

    def load_surrogate(self, downsample: DownsampleFunction) -> Samples | None:
        samples = self._load_set("_surrogate", downsample)
        return samples or (self._task.load_surrogate(downsample) if self._task else None)

    def can_pretrain(self) -> bool:
        samples = self._load_set("_surrogate")
        return bool(self._layout.like_label(samples.y.shape[1:]) if samples else self._task)

    def get_paired_surrogate_samples(self) -> Samples | None:
        return self._load_set("_twins")

    def load_unlabelled(self, downsample: DownsampleFunction) -> Samples | None:
        samples = self._load_set("_unlabeled", downsample)
        return samples or (self._task.load_unlabelled(downsample) if self._task else None)

    def load_held_out(self) -> Samples | None:
        return self._load_set("_test")

    def load_surrogate_solutions(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self._layout.cheap != self._layout.y:
            return None
        labelled = self.load_labelled()
        return labelled.cheap, (self.load_held_out() or labelled).cheap

    def _load_set(self, suffix: str, downsample: DownsampleFunction = np.asarray) -> Samples | None:
        x, *others = (
            self._arrays.get(name + suffix) for name in ("x", "y", "x_params", "groups", "y_cheap")
        )
        gradient = self._arrays.get("y_gradient" + suffix)
        extra = {} if gradient is None else {"y_gradient": gradient}
        extra |= select_extra_inputs(self._arrays, suffix)
        return None if x is None else Samples.of(downsample(x), *others, **extra)
