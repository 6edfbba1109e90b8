"""Plots of a campaign's progress and of the designs that a search found."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sibcl_tf.design.specification import find_pareto_front


def plot_campaign_progress(
    simulation_counts: Sequence[int], scores: np.ndarray, is_feasible: np.ndarray
) -> Figure:
    """Plot `scores`, (n, k), whose last rows were known after `simulation_counts`."""
    figure = Figure((6.4, 4.2), layout="constrained")
    axes, first_count = figure.subplots(), len(scores) - len(simulation_counts)
    if scores.shape[1] > 1:
        points, new_mask = scores[:, :2], is_feasible
        axes.plot(*points[find_pareto_front(scores, is_feasible)].T, "o", label="Pareto front")
        axes.set(xlabel="objective 1", ylabel="objective 2")
    else:
        feasible_scores = np.where(is_feasible, scores[:, 0], -np.inf)
        points = np.column_stack([simulation_counts, scores[first_count:]])
        best, new_mask = (
            np.maximum.accumulate(feasible_scores[first_count:]),
            is_feasible[first_count:],
        )
        axes.step(simulation_counts, best, where="post", label="best so far")
        _draw_best_label(axes, feasible_scores[:first_count])
        axes.set(xlabel="simulations spent", ylabel="objective")
    axes.plot(*points[new_mask].T, ".", color="0.4", label="each simulation")
    if not new_mask.all():  # which may be far from the feasible ones, so they keep the axes' limits
        is_scaled = not new_mask.any()
        axes.autoscale_view()
        axes.plot(*points[~new_mask].T, "x", color="0.7", label="infeasible", scaley=is_scaled)
    axes.legend()
    return figure


def plot_designs(
    scores: np.ndarray, label_scores: np.ndarray, designs: np.ndarray, names: Sequence[str]
) -> Figure:
    """Plot the designs' `scores` and the labels', each (n, k), and the designs themselves.

    With `names`, `designs` are parameters as fractions of their ranges, (n, p). Otherwise they are
    one channel of grids, (n, *grid), and of two or more axes the first design is drawn.
    """
    figure = Figure((10, 4.2), layout="constrained")
    score_axes, design_axes = figure.subplots(1, 2)
    if scores.shape[1] > 1:
        score_axes.plot(*label_scores[:, :2].T, ".", color="0.6", label="feasible labels")
        score_axes.plot(*scores[:, :2].T, "o", label="designs")
        score_axes.set(xlabel="objective 1", ylabel="objective 2")
    else:
        score_axes.plot(scores, "o", label="designs")
        _draw_best_label(score_axes, label_scores)
        score_axes.set(xlabel="design", ylabel="predicted score")
    score_axes.legend()
    if designs.ndim > 2:
        image = designs[0]
        while image.ndim > 2:
            image = image[..., image.shape[-1] // 2]
        figure.colorbar(design_axes.imshow(image), label="the first design")
        return figure
    design_axes.plot(designs.T, color="0.7")
    design_axes.plot(designs[0], "o-", label="the first design")
    if names:
        design_axes.set_xticks(range(len(names)), names, rotation=30, parse_math=False)
        design_axes.set(ylabel="fraction of the range", ylim=(-0.05, 1.05))
    design_axes.legend()
    return figure


def _draw_best_label(axes: Axes, scores: np.ndarray) -> None:
    if np.isfinite(best := scores.max(initial=-np.inf)):
        axes.axhline(best, color="k", linestyle=":", label="best of the given labels")
