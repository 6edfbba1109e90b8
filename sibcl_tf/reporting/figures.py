"""Figures of a run's inputs, predictions and intervals."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sibcl_tf.problems import reliability
from sibcl_tf.problems.registry import Registry, register
from sibcl_tf.reporting.drawing import (
    EvaluationResult,
    OutputArrays,
    add_legend,
    draw_curves,
    draw_grid,
    iterate_examples,
)
from sibcl_tf.reporting.parameters import plot_parameters

MAX_POINTS, MAX_BARS, COLUMNS = 3000, 60, 4
FIGURES: Registry[Callable[[EvaluationResult], Figure]] = register("figure")


def plot_run_figures(evaluation: EvaluationResult, name: str) -> dict[str, Figure]:
    """Return the figures by file stem. `name` is that of the examples, and may be in FIGURES."""
    figures = {"inputs": _plot_inputs(evaluation)} if evaluation.layout.dim else {}
    outputs = evaluation.split_outputs()
    figures["predictions"] = _plot_parity(evaluation, outputs)
    if np.isfinite(evaluation.prediction["upper"]).all():
        figures["calibration"] = _plot_calibration(evaluation)
    if evaluation.parameters and not evaluation.layout.dim:
        figures["parameters"] = plot_parameters(evaluation.parameters, outputs)
    if name in FIGURES:
        figures[name] = FIGURES[name](evaluation)
    elif outputs[0].true.ndim == 2:
        figures[name] = _plot_curves(evaluation, outputs)
    elif outputs[0].true.ndim > 2:
        for index, output in enumerate(outputs):
            figures[f"{name}_{index}" if index else name] = _plot_fields(evaluation, output)
    return figures


def _plot_inputs(evaluation: EvaluationResult) -> Figure:
    figure = Figure((10, 4.4), layout="constrained")
    figure.suptitle(f"Inputs of the {evaluation.name} samples")
    for index, x in enumerate(evaluation.layout.x.as_grid(evaluation.x[:8])):
        axes = figure.add_subplot(2, 4, index + 1)
        draw_grid(axes, x[..., 0])
    return figure


def _plot_parity(evaluation: EvaluationResult, outputs: list[OutputArrays]) -> Figure:
    rows, columns = math.ceil((len(outputs) + 1) / COLUMNS), min(len(outputs) + 1, COLUMNS)
    figure = Figure((4.2 * columns, 3.9 * rows), layout="constrained")
    *panels, histogram = (figure.add_subplot(rows, columns, i + 1) for i in range(len(outputs) + 1))
    for axes, output in zip(panels, outputs, strict=True):
        _draw_parity(axes, output)
    histogram.hist(100 * evaluation.errors, 50)
    histogram.set(xlabel="error of a sample (%)", ylabel="samples")
    error = f"{100 * evaluation.errors.mean():.3g}%"
    figure.suptitle(f"{evaluation.name.capitalize()} error {error}; the bars are 90% intervals")
    return figure


def _draw_parity(axes: Axes, output: OutputArrays) -> None:
    size = output.true.size
    shown = np.random.default_rng(0).choice(size, min(size, MAX_POINTS), replace=False)
    true, predicted, lower, upper = (values.flat[shown] for values in output[1:])
    axes.plot(true, predicted, ".", markersize=3, alpha=0.4)
    axes.vlines(true[:MAX_BARS], lower[:MAX_BARS], upper[:MAX_BARS], "tab:red", linewidth=1)
    axes.plot(*[[true.min(), true.max()]] * 2, "k", linewidth=0.7)
    axes.set(xlabel="true", ylabel="predicted")
    axes.set_title(output.name, parse_math=False)


def _plot_calibration(evaluation: EvaluationResult) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    scatter, bars = figure.subplots(1, 2)
    hits = reliability.covered(evaluation.prediction, evaluation.true)
    widths = reliability.widths(evaluation.prediction)
    errors = np.abs(evaluation.predicted - evaluation.true).reshape(len(hits), -1).mean(axis=1)
    shown = np.flatnonzero(widths * errors)[:MAX_POINTS]
    scatter.loglog(widths[shown] / 2, errors[shown], ".", markersize=3, alpha=0.5)
    scatter.plot(*[np.sort(widths[shown] / 2)] * 2, "k", linewidth=0.7)
    scatter.set(xlabel="half-width of a sample's interval", ylabel="its mean absolute error")
    keys = {"width": widths, "predicted value": evaluation.predicted.reshape(len(hits), -1).mean(1)}
    for offset, (name, key) in zip((-0.2, 0.2), keys.items(), strict=True):
        coverages = 100 * np.array(reliability.coverage_by_quarter(hits, key))
        bars.bar(np.arange(len(coverages)) + 1 + offset, coverages, 0.4, label=f"by {name}")
    bars.axhline(90, color="k", linewidth=0.7)
    bars.set(
        xlabel="quarter of the samples", ylabel="covered (%)", ylim=(0, 100), xticks=range(1, 5)
    )
    bars.legend(loc="lower right")
    figure.suptitle(f"90% intervals cover {hits.mean():.0%} of the {evaluation.name} values")
    return figure


def _plot_curves(evaluation: EvaluationResult, outputs: list[OutputArrays]) -> Figure:
    figure = Figure((14, 1 + 2.8 * len(outputs)), layout="constrained")
    for column, sample in iterate_examples(figure, evaluation, len(outputs)):
        for axes, output in zip(column, outputs, strict=True):
            curves = [values[sample] for values in output[1:]]
            name, abscissa = evaluation.abscissa or ("", ())
            is_known = len(abscissa) == len(curves[0])
            draw_curves(axes, np.array(abscissa if is_known else range(len(curves[0]))), *curves)
            axes.set_xlabel(name if is_known else "", parse_math=False)
            axes.set_ylabel(output.name, parse_math=False)
    return add_legend(figure)


def _plot_fields(evaluation: EvaluationResult, output: OutputArrays) -> Figure:
    figure = Figure((14, 11), layout="constrained")
    figure.suptitle(output.name, parse_math=False)
    for column, sample in iterate_examples(figure, evaluation, rows=4):
        true, predicted, lower, upper = (values[sample] for values in output[1:])
        limits = {"vmin": np.min([true, predicted]), "vmax": np.max([true, predicted])}
        error, limit = predicted - true, np.abs(predicted - true).max()
        images = {
            "true": (true, limits),
            "predicted": (predicted, limits),
            "predicted − true": (error, {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}),
            "half-width of the 90% interval": ((upper - lower) / 2, {"cmap": "Reds", "vmin": 0}),
        }
        for axes, (name, (values, style)) in zip(column, images.items(), strict=True):
            draw_grid(axes, values, **style)
            axes.set_ylabel(name)
    return figure
