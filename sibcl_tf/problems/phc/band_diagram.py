"""A photonic crystal's bands as a figure, and its gaps as text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sibcl_tf.physics.band_structure import BandStructure, Gap, band_gaps, complete_gaps
from sibcl_tf.physics.lattice import distance_along

# The crystal is drawn this many times as wide as its longer lattice vector.
VIEW_WIDTH, VIEW_PIXELS = 2.6, 600
# A narrower gap has no room for its label.
MIN_LABELLED_GAP_FRACTION = 0.025


class BandDiagram(NamedTuple):
    title: str
    eps: np.ndarray
    lattice: np.ndarray
    bands: BandStructure
    # The band edges of the other polarisation, if they are known.
    other_edges: np.ndarray | None = None

    @property
    def complete_gaps(self) -> list[Gap]:
        return [] if self.other_edges is None else complete_gaps(self.bands.edges, self.other_edges)


def format_gaps(diagram: BandDiagram) -> str:
    """Return a line for each gap, and the frequency up to which gaps were searched."""
    gaps, top = band_gaps(diagram.bands.edges), diagram.bands.edges[-1, 0]
    count = {0: "no gap", 1: "1 gap"}.get(len(gaps), f"{len(gaps)} gaps")
    lines = [f"{diagram.title}: {count} below ωa/2πc = {top:.4f}"]
    named = [(f"bands {below}–{below + 1}", gap) for below, gap in gaps.items()]
    named += [("complete (TM and TE)", gap) for gap in diagram.complete_gaps]
    lines += [f"  {name:<21}{gap.low:.4f} to {gap.high:.4f}{gap.width:8.1%}" for name, gap in named]
    shared_limit = 0 if diagram.other_edges is None else diagram.other_edges[-1, 0]
    if any(gap.high > shared_limit for gap in gaps.values()):
        scope = f"above {shared_limit:.4f}" if shared_limit else "for this cell"
        lines.append(f"  Complete gaps were not sought {scope}.")
    return "\n".join(lines)


def plot_band_diagrams(diagrams: Sequence[BandDiagram]) -> Figure:
    """Plot a row for each crystal: its permittivity and its bands, with the gaps shaded."""
    figure = Figure((10, 4.2 * len(diagrams)), layout="constrained")
    rows = figure.subplots(len(diagrams), 2, squeeze=False, width_ratios=(2, 3))
    for (left, right), diagram in zip(rows, diagrams, strict=True):
        _draw_crystal(left, diagram.eps, diagram.lattice)
        _draw_bands(right, diagram)
    return figure


def _draw_crystal(axes: Axes, eps: np.ndarray, lattice: np.ndarray) -> None:
    """Draw several periods of `eps`, with one cell outlined."""
    half = VIEW_WIDTH / 2 * np.hypot(*lattice.T).max()
    line = np.linspace(-half, half, VIEW_PIXELS)
    in_cells = np.stack(np.meshgrid(line, line), axis=-1) @ np.linalg.inv(lattice) + 0.5
    ix, iy = np.moveaxis(np.floor(in_cells * eps.shape).astype(int) % eps.shape, -1, 0)
    image = axes.imshow(eps[ix, iy], "Blues", origin="lower", extent=(-half, half, -half, half))
    outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2 @ lattice
    axes.fill(*outline.T, fill=False, edgecolor="tab:orange", linewidth=1.5)
    axes.set(xlabel="x / a", ylabel="y / a")
    axes.figure.colorbar(image, ax=axes, label="ε", shrink=0.6)


def _draw_bands(axes: Axes, diagram: BandDiagram) -> None:
    path, frequencies, edges = diagram.bands
    distance, top = distance_along(path.k), 1.02 * frequencies.max()
    axes.plot(distance, frequencies.T, color="tab:blue", linewidth=1.4)
    for gap in band_gaps(edges).values():
        axes.axhspan(*gap, color="gold", alpha=0.35, linewidth=0)
        if gap.high - gap.low > MIN_LABELLED_GAP_FRACTION * top:
            axes.text(1.01 * distance[-1], sum(gap) / 2, f"{gap.width:.1%}", va="center")
    for index, gap in enumerate(diagram.complete_gaps):
        span = axes.axhspan(*gap, color="tab:orange", alpha=0.6, linewidth=0)
        if index == 0:
            axes.legend([span], ["complete gap"], loc="lower center")
    # Above the lowest point of the last band, bands that were not solved for may run too.
    axes.axhspan(edges[-1, 0], top, color="0.93", zorder=0)
    axes.set_xticks(distance[path.corners], path.labels)
    axes.grid(axis="x")
    axes.set(title=diagram.title, ylabel="ωa / 2πc", xlim=(0, distance[-1]), ylim=(0, top))
