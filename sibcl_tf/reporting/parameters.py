"""The figure of each output against the parameters that explain most of its variance."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from sibcl_tf.reporting.drawing import OutputArrays

MAX_ROWS, MAX_COLUMNS, MAX_POINTS, BIN_COUNT = 4, 3, 1000, 6


def plot_parameters(
    parameters: Mapping[str, np.ndarray], outputs: Sequence[OutputArrays]
) -> Figure:
    """Draw a row for each output. A curve or a field is shown by its mean."""
    shape = min(len(outputs), MAX_ROWS), min(len(parameters), MAX_COLUMNS)
    figure = Figure((3.6 * shape[1], 0.4 + 2.6 * shape[0]), layout="constrained")
    for row, output in zip(
        figure.subplots(*shape, squeeze=False, sharey="row"), outputs, strict=False
    ):
        true, predicted = (v.reshape(len(v), -1).mean(axis=1) for v in output[1:3])
        for axes, name in zip(row, rank_parameters(parameters, predicted), strict=False):
            values = parameters[name][:MAX_POINTS]
            axes.plot(values, true[:MAX_POINTS], "k.", markersize=4, label="true")
            axes.plot(values, predicted[:MAX_POINTS], "r+", markersize=4, label="predicted")
            axes.set_xlabel(name, parse_math=False)
            for text in axes.get_xticklabels() if values.dtype.kind == "U" else ():
                text.set_parse_math(False)
        row[0].set_ylabel("mean of " * (output.true.ndim > 1) + output.name, parse_math=False)
    figure.axes[0].legend()
    return figure


def rank_parameters(parameters: Mapping[str, np.ndarray], values: np.ndarray) -> list[str]:
    """Return the names by the variance of the mean of `values` between each parameter's bins."""

    def compute_explained_variance(name: str) -> float:
        levels, bin_ids = np.unique(parameters[name], return_inverse=True)
        if parameters[name].dtype.kind != "U" and len(levels) > BIN_COUNT:
            bin_ids = bin_ids * BIN_COUNT // len(levels)
        return (np.bincount(bin_ids, values - values.mean()) ** 2 / np.bincount(bin_ids)).sum()

    return sorted(parameters, key=compute_explained_variance, reverse=True)
