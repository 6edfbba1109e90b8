"""The evaluation result that a run's figures show, and shared plotting functions."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.outputs import find_curve_axis, has_separate_outputs

ERROR_PERCENTILES = (10, 50, 90, 99)
MAX_PANELS, MAX_CURVES = 11, 4


class OutputArrays(NamedTuple):
    """One output of the label. Each array has the sample axis first."""

    name: str
    true: np.ndarray
    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """Predictions for held-out samples. `errors` has the shape (n,)."""

    name: str
    layout: Layout
    x: np.ndarray
    true: np.ndarray
    prediction: dict[str, np.ndarray]
    errors: np.ndarray
    label_names: Sequence[str] = ()
    abscissa: tuple[str, Sequence[float]] | None = None  # the name and values of a curve's axis
    parameters: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # each (n,)

    @property
    def predicted(self) -> np.ndarray:
        return self.prediction["y"]

    @property
    def full_output(self) -> OutputArrays:
        bounds = self.prediction["lower"], self.prediction["upper"]
        return OutputArrays("y", self.true, self.predicted, *bounds)

    def split_outputs(self) -> list[OutputArrays]:
        """Split the label by channel unless they form curves, else by curve if those are few.

        Of more than `MAX_PANELS` outputs, those with the largest relative errors are returned.
        """
        label, arrays = self.layout.y, self.full_output[1:]
        names = label.channel_names(self.label_names)
        is_table = has_separate_outputs(self.true) and find_curve_axis(self.true) is None
        if names or label.channels <= MAX_PANELS or is_table:
            parts = [np.moveaxis(label.as_grid(values), -1, 0) for values in arrays]
        elif len(label.shape) > 1 and min(label.shape) <= MAX_CURVES and not label.grid_axes:
            parts = [np.moveaxis(values, np.argmin(label.shape) + 1, 0) for values in arrays]
        else:
            return [self.full_output]
        count = len(parts[0])
        names = names or [f"y[{index}]" if count > 1 else "y" for index in range(count)]
        outputs = list(map(OutputArrays, names, *parts, strict=False))
        if count > MAX_PANELS:
            outputs.sort(key=lambda o: -np.std(o.predicted - o.true) / (np.std(o.true) or np.inf))
        return outputs[:MAX_PANELS]


def iterate_examples(
    figure: Figure, evaluation: EvaluationResult, rows: int = 1
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield a column of `rows` axes and a sample index for each of ERROR_PERCENTILES."""
    ranked = np.argsort(evaluation.errors)
    columns = figure.subplots(rows, len(ERROR_PERCENTILES), squeeze=False).T
    for column, percentile in zip(columns, ERROR_PERCENTILES, strict=True):
        sample = ranked[(len(ranked) - 1) * percentile // 100]
        column[0].set_title(f"{percentile}th percentile: {100 * evaluation.errors[sample]:.3g}%")
        yield column, sample


def draw_grid(axes: Axes, values: np.ndarray, **style: Any) -> None:
    """Draw a line, an image, or the central slice across the shortest axis of a volume."""
    while values.ndim > 2:
        shortest = int(np.argmin(values.shape))
        values = values.take(values.shape[shortest] // 2, shortest)
    if values.ndim == 1:
        axes.plot(values)
        return
    aspect = "equal" if max(values.shape) <= 4 * min(values.shape) else "auto"
    image = axes.imshow(values.T, origin="lower", aspect=aspect, **style)  # type: ignore[arg-type]
    axes.set(xticks=[], yticks=[])
    axes.figure.colorbar(image, ax=axes, shrink=0.8)


def draw_curves(axes: Axes, x: np.ndarray, *curves: np.ndarray) -> None:
    """Draw `curves`: the true, predicted, lower and upper values, each (len(x), ...)."""
    true, predicted, lower, upper = (curve.reshape(len(x), -1) for curve in curves)
    for low, high in zip(lower.T, upper.T, strict=True):
        band = axes.fill_between(x, low, high, color="tab:red", alpha=0.2, linewidth=0)
    band.set_label("90% interval")
    axes.plot(x, true, color="k", linewidth=1.2)[0].set_label("true")
    axes.plot(x, predicted, "--", color="tab:red", linewidth=1.2)[0].set_label("predicted")


def add_legend(figure: Figure) -> Figure:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
