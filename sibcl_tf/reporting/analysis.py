"""Figures for `compute_sensitivity`, `estimate_probability` and `infer_parameters`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sibcl_tf.analysis.protocol import flatten_label
from sibcl_tf.analysis.sensitivity import ORDERS
from sibcl_tf.reporting.drawing import MAX_CURVES, MAX_PANELS, draw_grid
from sibcl_tf.schema import Schema

COLUMN_COUNT = 4
MAX_PARAMETERS = 15  # in one figure


def list_output_names(schema: Schema) -> list[str]:
    """Name each value of the flattened real label."""
    label = schema.layout.y
    if len(names := label.channel_names(schema.output_names)) == label.size:
        return names
    return ["y" + "".join(f"[{i}]" for i in index) for index in np.ndindex(label.shape)]


def plot_sensitivity(result: Mapping[str, Any], schema: Schema) -> Figure:
    """Plot the aggregate indices, and those of each output, along a curve or over a field."""
    label, names = schema.layout.y, np.array(schema.parameter_names)
    ranked = np.argsort(-result["aggregate_total_order"], kind="stable")[:MAX_PARAMETERS]
    is_long = label.size > MAX_PANELS
    outputs = list_output_names(schema) if not is_long else []
    is_image = sum(length > MAX_CURVES for length in label.shape) > 1
    figure, panels = _make_panels((label.size > 1) + (len(ranked) if is_long else len(outputs)))
    if label.size > 1:
        aggregate = {key.removeprefix("aggregate_"): v for key, v in result.items() if "agg" in key}
        _draw_indices(panels.pop(0), "all outputs, by variance", names, ranked, aggregate)
    for index, axes in enumerate(panels):
        if not is_long:
            row = {key: values[index] for key, values in result.items() if key.startswith(ORDERS)}
            _draw_indices(axes, outputs[index], names, ranked, row)
            continue
        axes.set_title(f"total order of {names[ranked[index]]}", parse_math=False)
        total, lower, upper = (
            result[f"total_order{suffix}"][:, ranked[index]] for suffix in ("", "_lower", "_upper")
        )
        if is_image:
            draw_grid(axes, total.reshape(label.shape), vmin=0, vmax=1)
        else:
            abscissa = _set_abscissa(axes, schema, len(total))
            axes.plot(abscissa, total)
            axes.fill_between(abscissa, lower, upper, alpha=0.3)
            axes.set_ylim(0, 1)
    return figure


def plot_probability(result: Mapping[str, Any], schema: Schema) -> Figure:
    """Plot the probability under the draws of the error, and the parameters given the event."""
    figure, axes = _plot_samples(result["samples"], schema, "given the event")
    axes.ecdf(result["probability_draws"])
    axes.axvline(result["probability"], color="k")
    axes.axvspan(result["lower"], result["upper"], alpha=0.2)
    axes.set(title=f"probability {result['probability']:.3g}", ylabel="fraction of the error draws")
    axes.locator_params(axis="x", nbins=4)
    return figure


def plot_inference(result: Mapping[str, Any], schema: Schema, observed: ArrayLike) -> Figure:
    """Plot the measurement with the posterior mean of the label, and each parameter's posterior."""
    figure, axes = _plot_samples(result["samples"], schema, "posterior")
    fitted = flatten_label(np.asarray(result["y"]))
    measured = flatten_label(np.asarray(observed, result["y"].dtype))
    abscissa = _set_abscissa(axes, schema, len(fitted))
    axes.plot(abscissa, measured, ".", color="0.5", label="observed")
    style, stds = (
        "-" if len(fitted) > MAX_PANELS else "x",
        flatten_label(np.asarray(result["y_std"])),
    )
    axes.errorbar(abscissa, fitted, 2 * stds, fmt=style, elinewidth=0.5, label="posterior ± 2 std")
    axes.legend()
    return figure


def _make_panels(count: int) -> tuple[Figure, list[Axes]]:
    row_count, column_count = -(-count // COLUMN_COUNT), min(count, COLUMN_COUNT)
    figure = Figure((4.2 * column_count, 3.4 * row_count), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]


def _set_abscissa(axes: Axes, schema: Schema, count: int) -> np.ndarray:
    name, values = schema.abscissa or ("", ())
    axes.set_xlabel(name if len(values) == count else "index in the label", parse_math=False)
    return np.array(values if len(values) == count else range(count))


def _draw_indices(
    axes: Axes, title: str, names: np.ndarray, ranked: np.ndarray, indices: Mapping[str, Any]
) -> None:
    positions = np.arange(len(ranked))
    for offset, order in zip((-0.2, 0.2), ORDERS, strict=True):
        values, *bounds = (indices[order + suffix][ranked] for suffix in ("", "_lower", "_upper"))
        margins, label = np.abs(bounds - values), order.replace("_", " ")
        axes.barh(positions + offset, values, 0.4, xerr=margins, label=label)
    axes.set_yticks(positions, names[ranked], parse_math=False)
    axes.set(xlabel="Sobol index", ylim=(len(ranked) - 0.5, -0.5))
    axes.set_title(title, parse_math=False)
    axes.legend()


def _plot_samples(samples: Any, schema: Schema, title: str) -> tuple[Figure, Axes]:
    """Draw a histogram of each parameter that varies. Also returns the empty first panel."""
    pairs = zip(schema.parameters, np.asarray(samples).T, strict=True)
    columns = [(p, column) for p, column in pairs if p.levels or len(set(column)) > 1][
        :MAX_PARAMETERS
    ]
    figure, (first, *panels) = _make_panels(1 + len(columns))
    for axes, (parameter, column) in zip(panels, columns, strict=True):
        if parameter.kind == "categorical":
            levels, counts = np.unique(column, return_counts=True)
            axes.bar(range(len(levels)), counts)
            axes.set_xticks(range(len(levels)), map(str, levels), parse_math=False)
        else:
            axes.hist(column.astype(float), 30)
            axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel(parameter.name, parse_math=False)
        axes.set(title=title, yticks=[])
    return figure, first
