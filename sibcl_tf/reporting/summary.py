"""Formats the summary that is printed at the end of a run."""

import math
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sibcl_tf.data.array_names import set_of
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems.reliability import MIN_GROUPS
from sibcl_tf.schema import Parameter, list_parameters

BASELINE_NAMES = {
    "surrogate_raw": "surrogate solver",
    "surrogate_fitted": "surrogate solver, fitted",
}
MAX_LISTED_NAMES, MAX_LISTED_SCORES = 12, 6
MIN_LISTED_NOISE = 0.6  # as a fraction of the cross-validated error


def summarize_data(
    experiment: Experiment, data: UserArrays | None, used: Collection[str]
) -> dict[str, str]:
    """Return the summary's rows on the data. `used` has array names and set suffixes."""
    layout = experiment.problem.layout
    inputs = []
    if layout.dim:
        channels = _format_count(layout.x.channels, "channel")
        inputs.append(f"a grid of {_format_shape(layout.grid_shape)} with {channels}")
    if layout.n_params:
        inputs.append(_format_count(layout.n_params, "parameter"))
    label = _format_shape(layout.label_shape) + " values" if layout.label_shape else "one value"
    if layout.label_translates:
        label += ", a field"
    rows = {"input": ", ".join(inputs), "label": label}
    if experiment.config.method != "kernel" and experiment.grid_shape != layout.grid_shape:
        shape = _format_shape(experiment.grid_shape)
        rows["input"] += f"; networks see it averaged down to {shape}"
    if data:
        parameters = list_parameters(layout, data.reading)
        for kind in ("categorical", "integer"):
            if selected := [_describe_parameter(p) for p in parameters if p.kind == kind]:
                rows[kind] = _join_first(selected, MAX_LISTED_NAMES, ", ")
        present = (n for n, array in data.arrays.items() if array.size and n != "groups_twins")
        names = list(dict.fromkeys(name.replace("_twins", "_surrogate") for name in present))
        used_names = [name for name in names if name in used or set_of(name) in used]
        titles = {
            n: n if data.sources.get(n, n) == n else f"{n} = {data.sources[n]}" for n in names
        }
        rows["arrays used"] = ", ".join(titles[name] for name in used_names)
        if ignored := [*(titles[n] for n in names if n not in used_names), *data.ignored]:
            rows["not used"] = _join_first(ignored, MAX_LISTED_NAMES, ", ")
    return {name: remove_control_characters(text) for name, text in rows.items()}


def format_run_summary(result: dict[str, Any], run_dir: Path) -> str:
    """Format `result`, the contents of result.json. A run of format 1 lacks some keys."""
    rows = list(result.get("read", {}).items())
    if "device" in result:
        rows.append(("device", result["device"]))
    learners = result.get("learners", [])
    if len(learners) > 1:
        qualifier = " on labelled levels" if "validation_error_on_levels" in result else ""
        rows.append(("learners", f"cross-validated error{qualifier}, and weight"))
        rows += [(f"  {row['name']}", _format_learner(row, result["n_labels"])) for row in learners]
    elif result["pretraining_phases"]:
        rows.append(("pre-training", " + ".join(result["pretraining_phases"])))
    rows.append(("cross-validated error", _format_error(result, "validation")))
    if "validation_error_on_levels" in result:
        factors = sorted(result["factors"], key=lambda factor: -factor["error"])
        errors = [f"{'+'.join(f['parameters'])} {_format_percent(f['error'])}" for f in factors]
        rows.append(("  between the levels of", _join_first(errors)))
        rows.append(("  on labelled levels", _format_percent(result["validation_error_on_levels"])))
    on_levels = result.get("validation_error_on_levels", result["validation_error"])
    if (noise_floor := result.get("noise_floor") or 0) > MIN_LISTED_NOISE * on_levels:
        text = f"{_format_percent(noise_floor)}, from scatter that the parameters do not explain"
        rows.append(("  noise floor", text))
    for split in ("test", "dev"):
        if result.get(f"{split}_error") is not None:
            rows.append((f"{split} error", _format_error(result, split) + _format_coverage(result)))
    if outputs := _describe_outputs(result):
        rows.append(("  by output", _join_first(outputs)))
    baselines = [
        f"{BASELINE_NAMES.get(name, name.replace('_', ' '))} {_format_percent(error)}"
        for name, error in result["baselines"].items()
        if error is not None
    ]
    rows += [
        ("with no learner", "; ".join(baselines)),
        ("model", str(run_dir / "model.keras")),
        ("result", str(run_dir / "result.json")),
        ("logs", f"tensorboard --logdir {shlex.quote(str(run_dir))}"),
    ]
    heading = (
        f"{result['task']}: {result['method']}, {result['n_labels']} labels, "
        f"seed {result['seed']}, {result['seconds']:.0f} s"
    )
    width = max(len(name) for name, _ in rows) + 1
    lines = [heading, *(f"  {name:<{width}} {text}" for name, text in rows)]
    if has_no_bounds(result):
        lines.append(format_no_bounds_note(result))
    if result.get("symmetry_contradicted"):
        declared = result["settings"]["invariances"]
        lines.append(
            f"A kernel does clearly better without the symmetry: check that '{declared}' holds."
        )
    return "\n".join(lines)


def has_no_bounds(result: dict[str, Any]) -> bool:
    return result.get("n_groups", MIN_GROUPS) < MIN_GROUPS


def format_no_bounds_note(result: dict[str, Any]) -> str:
    return (
        f"A 90% interval needs {MIN_GROUPS} independent labels or groups, and this run has "
        f"{result['n_groups']}, so `lower` and `upper` are infinite."
    )


def _describe_parameter(parameter: Parameter) -> str:
    levels = _join_first([*parameter.levels], separator=", ")
    return f"{parameter.name} ({levels})" if levels else parameter.name


def _describe_outputs(result: dict[str, Any]) -> list[str]:
    """Each output's error and R², by ascending R² if there are too many to list."""
    errors, r2 = result.get("output_errors", {}), result.get("output_r2", {})
    names = [name for name, error in errors.items() if error is not None]
    if len(names) > MAX_LISTED_SCORES:
        names.sort(key=lambda name: math.inf if r2.get(name) is None else r2[name])
    return [
        f"{name} {_format_percent(errors[name])}"
        + ("" if r2.get(name) is None else f", R² {r2[name]:.3f}")
        for name in names
    ]


def _join_first(items: list[str], limit: int = MAX_LISTED_SCORES, separator: str = "; ") -> str:
    more = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return remove_control_characters(separator.join(items[:limit] + more))


def remove_control_characters(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def _format_coverage(result: dict[str, Any]) -> str:
    if has_no_bounds(result):
        return ""
    outside = result.get("outside_share", 0)
    flagged = f"; {outside:.0%} of the inputs are outside" if outside >= 0.01 else ""
    return f"; 90% intervals cover {result['interval_coverage']:.0%}{flagged}"


def _format_learner(learner: dict[str, Any], n_labels: int) -> str:
    error = _format_percent(learner["validation_error"])
    if learner["validated_on"] < n_labels:
        return f"{error:<11}pruned after {learner['validated_on']} labels"
    weight = "to compare" if learner["weight"] is None else f"{learner['weight']:.2f}"
    return f"{error:<11}{weight}"


def _format_error(result: dict[str, Any], split: str) -> str:
    absolute = result[f"{split}_absolute_error"]
    return f"{_format_percent(result[f'{split}_error'])} (mean absolute error {absolute:.3g})"


def _format_percent(error: float) -> str:
    return f"{error:.2%}" if error >= 1e-3 else f"{100 * error:.2g}%"


def _format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
