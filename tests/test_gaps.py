"""Band edges, gaps, and what the `bands` command makes of them."""

import subprocess
import sys

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.cli import bands as command
from sibcl_tf.errors import InputError
from sibcl_tf.physics.band_structure import band_gaps, band_structure
from sibcl_tf.physics.bands import solve_bands
from sibcl_tf.physics.cells import averaged_cell, level_set_cell, rod_cell
from sibcl_tf.physics.grid_bands import along_path, band_edges


def test_a_gap_that_only_the_open_grid_shows_is_not_reported():
    eps = rod_cell(0.25, 3, 1)
    first, second = solve_bands(eps, n_bands=2).frequencies
    assert second.min() > 1.003 * first.max()
    assert band_gaps(band_structure(eps, n_bands=2).edges) == {}


def test_bands_that_touch_in_a_cone_off_the_path_and_the_grid_have_no_gap():
    # Shearing a honeycomb moves the cone between its first two bands away from K.
    def honeycomb(x, y):
        distance = np.minimum(np.hypot(x - 0.25, y - 0.14), np.hypot(x + 0.25, y + 0.14))
        return np.where(distance < 0.14, 12, 1)

    lattice = "1,0,0.42,0.9"
    eps = averaged_cell(honeycomb, (24, 24), lattice)
    on_grid = solve_bands(eps, n_bands=2, lattice=lattice).frequencies
    _, on_path, edges = band_structure(eps, "tm", lattice, n_bands=2)
    for first, second in (on_grid, on_path):
        assert second.min() > 1.003 * first.max()
    assert band_gaps(edges) == {}
    assert edges[1, 0] == pytest.approx(edges[0, 1], rel=3e-4)


def test_four_pixels_are_a_bragg_stack():
    # A quarter-wave stack with indices 1 and 3 reflects at ω₀(1 ± (2/π)·asin(1/2)), ω₀ = 1/3.
    path, frequencies, edges = band_structure(np.array([[1], [1], [1], [9]]), n_bands=2)
    np.testing.assert_allclose(frequencies[:, path.corners[1]], [2 / 9, 4 / 9], rtol=1e-3)
    assert band_gaps(edges) == {}  # light still runs along the layers


def test_the_triangular_lattice_of_holes_shows_its_complete_gap():
    eps = averaged_cell(lambda x, y: np.where(np.hypot(x, y) < 0.45, 1, 12), (32, 32), "triangular")
    arrays, text, figure = command.make_band_report(eps, "te", "triangular")
    assert arrays["y"].shape == (1, 8, len(arrays["k"]))
    assert arrays["labels"].tolist() == ["Γ", "M", "K", "Γ"]
    np.testing.assert_allclose(arrays["k"][arrays["label_indices"][2]], [2 / 3, 0], atol=1e-12)
    edges = arrays["edges"][0]
    assert (edges[:, :1] <= arrays["y"][0]).all() and (arrays["y"][0] <= edges[:, 1:]).all()
    gaps = {line[:23].strip(): line[23:].split()[:3:2] for line in text.splitlines()[::-1]}
    # MPB's edges, for the exact shape.
    for name, expected in {
        "bands 1–2": (0.2985, 0.4924),
        "complete (TM and TE)": (0.3982, 0.4388),
    }.items():
        np.testing.assert_allclose(np.array(gaps[name], float), expected, rtol=0.01)
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == ["Γ", "M", "K", "Γ"]


def test_cells_beyond_those_shown_are_counted(monkeypatch):
    monkeypatch.setattr(command, "SHOWN_CELLS", 1)
    cells = np.array([np.ones((16, 16)), rod_cell(0.2, 12, 1, size=16)])
    arrays, text, _ = command.make_band_report(cells, "tm", "square")
    assert arrays["edges"].shape == (2, 8, 2)
    np.testing.assert_allclose(arrays["edges"][0, :2], [[0, 0.5**0.5], [0.5, 1]], atol=1e-6)
    assert text.startswith("Cell 0, TM: no gap below")
    assert text.endswith("Shown: 1 of 2 cells. Cells with a gap: 1.")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (np.ones(5), r"got \(5,\)"),
        (np.ones((0, 4, 4)), r"got \(0, 4, 4\)"),
        (np.array([[[1, 2]], [[1, -2]]]), r"Cell 1: .* got -2 at pixel \(0, 1\)"),
    ],
)
def test_unusable_cells_are_refused_before_any_is_solved(cells, message):
    with pytest.raises(InputError, match=message):
        command.make_band_report(cells, "tm", "square")


def test_the_report_loads_no_tensorflow():
    script = """
import sys
from sibcl_tf.cli import bands
bands.make_band_report([[1] * 16] * 16, "tm", "square")
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_grid_of_a_label_shows_a_gap_only_where_there_is_one(rng):
    cells = [rod_cell(0.25, 3, 1), rod_cell(0.2, 12, 1), *(level_set_cell(rng) for _ in range(4))]
    labels = sibcl_tf.solve("phc_bands", cells)
    assert labels[0, 0].max() < labels[0, 1].min()  # which is the trap
    for cell, label, edges in zip(cells, labels, band_edges(labels, labels, labels), strict=True):
        exact = band_structure(cell, n_bands=6)
        assert band_gaps(edges).keys() <= band_gaps(exact.edges).keys()
        np.testing.assert_allclose(edges, exact.edges, rtol=0.025, atol=1e-6)
        np.testing.assert_allclose(along_path(label).T, exact.frequencies, atol=0.015)
    assert 0.375 < band_gaps(band_edges(*[labels[1]] * 3))[1].width < 0.394  # the true one
    assert not band_gaps(band_edges(labels[1], 0.7 * labels[1], 1.3 * labels[1]))


@pytest.mark.parametrize("shape", [(64, 64), (2, 48, 20), (4, 4)])
def test_solve_takes_cells_of_any_size(shape):
    layers = np.where(np.indices(shape)[-2] < shape[-2] / 2, 4.0, 1)
    expected = sibcl_tf.solve("phc_bands", np.repeat([4.0, 1], 512).reshape(32, 32))
    np.testing.assert_allclose(sibcl_tf.solve("phc_bands", layers)[-1:], expected, rtol=5e-3)
