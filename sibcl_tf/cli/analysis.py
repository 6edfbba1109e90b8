"""The commands `sensitivity`, `probability` and `infer`."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl.flags import FlagValues

from sibcl_tf.analysis.sensitivity import ORDERS
from sibcl_tf.cli.expressions import parse_distributions, parse_event
from sibcl_tf.cli.options import parse_keys, read_inputs
from sibcl_tf.cli.outputs import (
    resolve_figure_path,
    resolve_outputs_path,
    write_figure,
    write_outputs,
)
from sibcl_tf.data.categories import encode_parameters
from sibcl_tf.data.files import read_arrays
from sibcl_tf.data.formats.suffixes import TABLES
from sibcl_tf.errors import InputError
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.reporting import analysis as figures
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.launch import load
from sibcl_tf.runs.parametric import check_analysis_inputs
from sibcl_tf.schema import Schema


def sensitivity(values: FlagValues) -> None:
    outputs, figure_path, schema, options = _read_flags(values)
    result = load(values.run_dir).compute_sensitivity(**options)
    print("First-order and total indices with 90% bounds, over all outputs by their variance:")
    for index, name in enumerate(schema.parameter_names):
        cells = (
            "{:.3f} ({:.3f} to {:.3f})".format(
                *(result[f"aggregate_{order}{end}"][index] for end in ("", "_lower", "_upper"))
            )
            for order in ORDERS
        )
        print("", *cells, name, sep="  ")
    names = np.meshgrid(figures.list_output_names(schema), schema.parameter_names, indexing="ij")
    table = {"output": names[0], "parameter": names[1]}
    table |= {key: array for key, array in result.items() if key.startswith(ORDERS)}
    _write_result(outputs, schema, result, {key: array.ravel() for key, array in table.items()})
    write_figure(figure_path, figures.plot_sensitivity(result, schema))


def probability(values: FlagValues) -> None:
    outputs, figure_path, schema, options = _read_flags(values)
    event = parse_event(values.event, schema)
    result = load(values.run_dir).estimate_probability(event, **options)
    headings = {"probability": "", "lower": "_lower", "upper": "_upper"}
    table = {f"probability{suffix}": np.array([result[key]]) for key, suffix in headings.items()}
    print(
        f"The probability is {result['probability']:.3g}, with the 90% bounds "
        f"{result['lower']:.3g} to {result['upper']:.3g}."
    )
    _write_result(outputs, schema, result, table)
    write_figure(figure_path, figures.plot_probability(result, schema))


def infer(values: FlagValues) -> None:
    outputs, figure_path, schema, options = _read_flags(values)
    observed = _read_observed(values, schema)
    try:
        noise_std = np.array(values.noise_std.split(","), float)
    except ValueError:
        raise InputError(f"--noise_std={values.noise_std} must list numbers.") from None
    result = load(values.run_dir).infer_parameters(observed, noise_std, **options)
    samples = np.asarray(result["samples"])
    print("The posterior's median and 90% credible interval, or its most probable level:")
    for parameter, column in zip(schema.parameters, samples.T, strict=True):
        if parameter.kind == "categorical":
            levels, counts = np.unique(column, return_counts=True)
            summary = f"{levels[counts.argmax()]} ({counts.max() / len(column):.0%})"
        else:
            quantiles = np.quantile(column.astype(float), [0.5, 0.05, 0.95])
            summary = "{:.5g} ({:.5g} to {:.5g})".format(*quantiles)
        print(f"  {parameter.name}: {summary}")
    _write_result(outputs, schema, result, {"x_params": samples})
    write_figure(figure_path, figures.plot_inference(result, schema, observed))


def _read_flags(values: FlagValues) -> tuple[Path, Path, Schema, dict[str, Any]]:
    """Validate the shared flags. Returns the two paths to write, the schema and the keywords."""
    outputs, directory = resolve_outputs_path(values), RunDirectory(values.run_dir)
    schema, rows = directory.load_schema(), directory.load_labelled().params
    x = read_inputs(values, schema.input_format).get("x") if values.inputs else None
    check_analysis_inputs(directory.load_result(), rows, x)
    distributions = parse_distributions(values.distributions, schema)
    ParameterSpace(distributions, schema.parameters, rows)
    options = {"distributions": distributions, "x": x, "seed": values.seed or 0}
    if values.sample_count is not None:
        options["sample_count"] = values.sample_count
    return outputs, resolve_figure_path(outputs), schema, options


def _read_observed(values: FlagValues, schema: Schema) -> np.ndarray:
    """Return the numbers that --observed lists, or the label in the file that it names."""
    path = values.observed
    with contextlib.suppress(ValueError):
        return np.array(str(path).split(","), float)
    key = "x" if path.suffix.lower() == ".npy" else None  # the name of a file's only array
    if path.suffix.lower() in TABLES:
        key = "+".join(schema.output_names)
    key = parse_keys(values).get("y", key)
    return np.asarray(read_arrays(path, ("y",), ("y",), {"y": key} if key else {})["y"])


def _write_result(
    path: Path, schema: Schema, result: Mapping[str, Any], table: Mapping[str, np.ndarray]
) -> None:
    """Write `table` to a .csv, or all of `result` to an .npz, with codes for text levels."""
    arrays = {key: np.asarray(array) for key, array in result.items()}
    if "samples" in arrays and arrays["samples"].dtype.hasobject:
        levels = [parameter.levels for parameter in schema.parameters]
        arrays["samples"] = encode_parameters("samples", arrays["samples"], levels)
    write_outputs(path, schema, **table if path.suffix == ".csv" else arrays)
