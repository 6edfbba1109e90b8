from pathlib import Path

import numpy as np
import pytest

from sibcl_tf.errors import InputError
from sibcl_tf.physics.bands import Bands, solve_bands
from sibcl_tf.physics.cells import level_set_cell
from sibcl_tf.physics.dos import DOS_FREQUENCIES, dos_label

MPB = np.load(Path(__file__).parent / "data" / "mpb_tm.npz")
EMPTY_LATTICE = 2 * np.pi * DOS_FREQUENCIES


def solved_label(eps):
    return dos_label(eps, solve_bands(eps))


def dos_error(label, truth):
    """Eq. 4.5 over all points."""
    return np.abs(label - truth).sum() / (truth + EMPTY_LATTICE).sum()


@pytest.mark.parametrize("index", range(4))
def test_labels_match_those_from_mpb(index):
    assert dos_error(solved_label(MPB["eps"][index]), MPB["dos_label"][index]) < 1e-3


@pytest.mark.parametrize("velocity", [(0.9, -0.3), (0.5, 0.5), (0, 0.7), (1e-9, 0), (0, 0)])
@pytest.mark.parametrize("frequency", [0.04, 0.6])
def test_a_patch_adds_the_gaussians_of_all_its_points(frequency, velocity):
    # Band 2 only sets the scale: σ = 100 steps of 1.05 × 2 / 20,000.
    frequencies = np.array([frequency, 2.0])[:, None, None] * np.ones((25, 25))
    bands = Bands(frequencies, np.broadcast_to(velocity, (2, 25, 25, 2)))
    offsets = ((np.arange(60) + 0.5) / 60 - 0.5) / 25
    points = frequency + np.add.outer(velocity[0] * offsets, velocity[1] * offsets).reshape(-1, 1)
    sigma = 0.0105
    mirrored = sum(np.exp(-(((DOS_FREQUENCIES - s * points) / sigma) ** 2) / 2) for s in (1, -1))
    expected = mirrored.mean(axis=0) / (sigma * np.sqrt(2 * np.pi))
    dos = dos_label(np.ones((32, 32)), bands) + EMPTY_LATTICE
    np.testing.assert_allclose(dos, expected, atol=1e-3 * expected.max())


def test_the_mode_at_gamma_keeps_its_weight():
    dos = solved_label(np.full((32, 32), 5.0)) + EMPTY_LATTICE
    low = DOS_FREQUENCIES[80] >= DOS_FREQUENCIES
    states = np.trapezoid(dos[low], DOS_FREQUENCIES[low])
    assert states == pytest.approx(np.pi * DOS_FREQUENCIES[80] ** 2, abs=0.5 / 625)


def test_a_uniform_cell_is_close_to_the_empty_lattice():
    assert dos_error(solved_label(np.full((32, 32), 5.0)), np.zeros(400)) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_label_is_invariant(seed):
    eps = level_set_cell(np.random.default_rng(seed))
    label = solved_label(eps)
    for moved in (np.roll(eps, (9, 2), axis=(0, 1)), eps * 0.3, eps.T, np.rot90(eps)):
        assert dos_error(solved_label(moved), label) < 3e-4


def test_bands_off_the_grid_are_refused():
    eps = np.ones((32, 32))
    with pytest.raises(InputError, match=r"\(10, 1\)"):
        dos_label(eps, solve_bands(eps, np.array([[0.1, 0.2]])))


@pytest.mark.parametrize("repeats", [(2, 2), (1, 3)])
def test_a_finer_or_rectangular_array_of_one_cell_has_its_label(repeats):
    eps = MPB["eps"][0].repeat(repeats[0], axis=0).repeat(repeats[1], axis=1)
    assert dos_error(solved_label(eps), MPB["dos_label"][0]) < 0.01
