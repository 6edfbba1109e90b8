"""Predicted and true spectra of photonic crystals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sibcl_tf.physics.cells import EPS_RANGE
from sibcl_tf.physics.dos import DOS_FREQUENCIES, EMPTY_LATTICE_DOS
from sibcl_tf.physics.grid_bands import along_path
from sibcl_tf.physics.lattice import distance_along, lattice_vectors, zone_path
from sibcl_tf.reporting.drawing import EvaluationResult, add_legend, draw_curves, iterate_examples


def plot_dos(evaluation: EvaluationResult) -> Figure:
    figure = Figure((14, 3.8), layout="constrained")
    for (axes,), sample in iterate_examples(figure, evaluation):
        dos = np.maximum([y[sample] + EMPTY_LATTICE_DOS for y in evaluation.full_output[1:]], 0)
        draw_curves(axes, DOS_FREQUENCIES, *dos)
        axes.set(xlabel="ω / ω₀", ylabel="DOS · ω₀", ylim=(0, 1.25 * dos[0].max()))
        _draw_cell(axes.inset_axes((0.02, 0.66, 0.3, 0.32)), evaluation.x[sample])
    return add_legend(figure)


def plot_bands(evaluation: EvaluationResult) -> Figure:
    figure = Figure((14, 4.2), layout="constrained")
    path = zone_path(lattice_vectors("square"))
    distance = distance_along(path.k)
    for (axes,), sample in iterate_examples(figure, evaluation):
        with np.errstate(invalid="ignore"):  # of infinite bounds
            curves = [along_path(y[sample]) for y in evaluation.full_output[1:]]
            draw_curves(axes, distance, *curves)
        axes.set_xticks(distance[path.corners], path.labels)
        axes.set(ylabel="ωa / 2πc", xlim=(0, distance[-1]), ylim=(0, None))
        _draw_cell(axes.inset_axes((0.36, 0.02, 0.24, 0.22)), evaluation.x[sample])
    return add_legend(figure)


def _draw_cell(axes: Axes, eps: np.ndarray) -> None:
    """Draw `eps` on the colour scale EPS_RANGE, so that cells can be compared."""
    axes.imshow(eps.T, origin="lower", vmin=EPS_RANGE[0], vmax=EPS_RANGE[1])
    axes.set(xticks=[], yticks=[])
