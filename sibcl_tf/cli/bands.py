"""The arrays, text and figure that the `bands` command writes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sibcl_tf.physics.band_structure import BandStructure, band_gaps, band_structure
from sibcl_tf.physics.bands import checked_cells, contrast_is_solvable
from sibcl_tf.physics.grid_bands import structure_of
from sibcl_tf.physics.lattice import lattice_vectors
from sibcl_tf.problems.parts import map_in_parallel
from sibcl_tf.problems.phc.band_diagram import BandDiagram, format_gaps, plot_band_diagrams

# Later cells appear only in the arrays.
SHOWN_CELLS = 8


class BandReport(NamedTuple):
    arrays: dict[str, np.ndarray]
    text: str
    figure: Figure


def make_band_report(cells: np.ndarray, polarization: str, lattice: ArrayLike) -> BandReport:
    """The bands, gaps and figure of one cell (nx, ny) or of several (cells, nx, ny)."""
    vectors, cells = lattice_vectors(lattice), checked_cells(cells, polarization)
    solve = partial(band_structure, polarization=polarization, lattice=vectors)
    solved = list(map_in_parallel(solve, list(cells)))
    other, diagrams = "te" if polarization == "tm" else "tm", []
    for index, (eps, bands) in enumerate(zip(cells, solved[:SHOWN_CELLS], strict=False)):
        # Only a cell with a gap can have a complete one.
        needs_other = band_gaps(bands.edges) and contrast_is_solvable(eps, other)
        other_edges = solve(eps, polarization=other).edges if needs_other else None
        title = f"Cell {index}, {polarization.upper()}"
        diagrams.append(BandDiagram(title, eps, vectors, bands, other_edges))
    return _report(solved, diagrams)


def make_predicted_band_report(cells: np.ndarray, prediction: dict[str, np.ndarray]) -> BandReport:
    solved = list(map(structure_of, prediction["y"], prediction["edges"], strict=True))
    diagrams = []
    for index, bands in enumerate(solved[:SHOWN_CELLS]):
        title = f"Cell {index}, TM, predicted" + " (outside)" * bool(prediction["outside"][index])
        diagrams.append(BandDiagram(title, cells[index], lattice_vectors("square"), bands))
    report = _report(solved, diagrams)
    return report._replace(arrays=report.arrays | {"outside": prediction["outside"]})


def _report(solved: list[BandStructure], diagrams: list[BandDiagram]) -> BandReport:
    lines = list(map(format_gaps, diagrams))
    if len(solved) > SHOWN_CELLS:
        with_gap = sum(bool(band_gaps(bands.edges)) for bands in solved)
        lines.append(f"Shown: {SHOWN_CELLS} of {len(solved)} cells. Cells with a gap: {with_gap}.")
    path = solved[0].path
    arrays = {
        "k": path.k,
        "y": np.array([bands.frequencies for bands in solved]),
        "edges": np.array([bands.edges for bands in solved]),
        "labels": np.array(path.labels),
        "label_indices": path.corners,
    }
    return BandReport(arrays, "\n".join(lines), plot_band_diagrams(diagrams))
