"""TE, and lattices and pixel arrays that are not square."""

from pathlib import Path

import numpy as np
import pytest

from sibcl_tf.physics.bands import K_GRID, solve_bands
from sibcl_tf.physics.cells import rod_cell
from sibcl_tf.physics.interfaces import inverse_permittivity
from sibcl_tf.physics.lattice import folded, lattice_vectors, reciprocal, zone_path

# Area-averaged cells of 64² pixels, and MPB's four lowest bands of the exact shapes.
MPB = np.load(Path(__file__).parent / "data" / "mpb_lattices.npz")
OBLIQUE = "1,0,0.3,0.8"
ROD = rod_cell(0.3, 9, 1, size=16)
FEW_K = K_GRID[1::7, 3::6].reshape(-1, 2)
both_polarizations = pytest.mark.parametrize("polarization", ["tm", "te"])


@pytest.mark.parametrize(("polarization", "tolerance"), [("tm", 2e-3), ("te", 3e-3)])
@pytest.mark.parametrize("name", ["square_rods", "triangular_holes", "oblique_holes"])
def test_bands_match_mpb(name, polarization, tolerance):
    eps, k, lattice = (MPB[f"{name}_{part}"] for part in ("eps", "k", "lattice"))
    bands = solve_bands(eps, k, 4, polarization=polarization, lattice=lattice)
    np.testing.assert_allclose(bands.frequencies, MPB[f"{name}_{polarization}"], rtol=tolerance)


@both_polarizations
@pytest.mark.parametrize("lattice", ["triangular", OBLIQUE, "0,2,-0.25,0", "1,0,3,1"])
def test_a_uniform_cell_gives_the_light_cones_of_its_lattice(lattice, polarization):
    basis = reciprocal(lattice_vectors(lattice))
    waves = (np.indices((41, 41)).reshape(2, -1).T - 20) @ basis
    cones = np.sort(np.linalg.norm((K_GRID @ basis)[:, :, None] + waves, axis=-1))[..., :5]
    bands = solve_bands(np.full((16, 20), 4), None, 5, polarization=polarization, lattice=lattice)
    np.testing.assert_allclose(bands.frequencies, np.moveaxis(cones, -1, 0) / 2, atol=1e-6)


def layered_te_frequencies(layers, k, lattice):
    """The dense solution for ε that varies along the first axis. Each second order is apart."""
    eta = inverse_permittivity(np.tile(layers[:, None], 3), lattice)[..., 0]
    orders = np.arange(len(layers)) - len(layers) // 2
    matrices = np.fft.fft(eta, norm="forward")[..., np.subtract.outer(orders, orders)]
    basis, values = reciprocal(lattice), []
    for second in range(-8, 9):
        waves = np.outer(orders, basis[0]) + second * basis[1]
        waves = k + folded(waves, len(layers) * basis)
        values += list(np.linalg.eigvalsh(np.einsum("ia,abij,jb->ij", waves, matrices, waves)))
    return np.sqrt(np.abs(np.sort(values)))


@pytest.mark.parametrize(
    ("lattice", "width", "high", "n_bands"),
    [
        ("square", 4, 20, 4),
        ("triangular", 4, 20, 4),
        ("triangular", 2, 40, 6),
        ("4,0,0,1", 3, 12, 8),
    ],
)
def test_no_te_band_guided_along_a_layer_is_lost(lattice, width, high, n_bands):
    vectors, layers = lattice_vectors(lattice), np.where(np.arange(29) < width, high, 1.0)
    k_points = zone_path(vectors, 12).k
    bands = solve_bands(np.tile(layers[:, None], 29), k_points, n_bands, 1e-3, "te", vectors)
    expected = [layered_te_frequencies(layers, k, vectors)[:n_bands] for k in k_points]
    np.testing.assert_allclose(bands.frequencies.T, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("width", [1, 4, 9.4])
def test_long_te_waves_see_the_two_means_of_layers(width):
    fill = np.clip(width - np.arange(32), 0, 1)
    eps = np.tile(1 + 11 * fill[:, None], 4)
    across, along = solve_bands(eps, 1e-4 * np.eye(2), 1, polarization="te").frequencies[0] / 1e-4
    share = width / 32
    assert across == pytest.approx((12 * share + 1 - share) ** -0.5, rel=1e-3)
    assert along == pytest.approx((share / 12 + 1 - share) ** 0.5, rel=1e-3)


@both_polarizations
def test_an_array_one_pixel_wide_has_the_waves_along_it(polarization):
    bands = solve_bands(np.ones((1, 16)), np.array([[0, 0.25]]), polarization=polarization)
    np.testing.assert_allclose(bands.frequencies[:, 0], 0.25 + np.arange(10) / 2, rtol=1e-6)


@both_polarizations
def test_velocities_are_cartesian_slopes(polarization):
    steps = 1e-4 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    eps = ROD + np.roll(ROD, (3, 5), axis=(0, 1)) / 2
    frequencies, velocities = solve_bands(eps, [-0.3, 0.2] + steps, 3, 1e-7, polarization, OBLIQUE)
    slopes = (frequencies[:, 1:3] - frequencies[:, 3:]) / 2e-4
    np.testing.assert_allclose(velocities[:, 0], slopes, atol=1e-5)


@both_polarizations
def test_bands_turn_and_scale_with_the_lattice(polarization):
    turn = 2.5 * np.array([[0.6, 0.8], [-0.8, 0.6]])
    before = solve_bands(ROD, FEW_K, 3, 1e-5, polarization, OBLIQUE)
    after = solve_bands(
        ROD, FEW_K @ turn / 2.5**2, 3, 1e-5, polarization, lattice_vectors(OBLIQUE) @ turn
    )
    np.testing.assert_allclose(2.5 * after.frequencies, before.frequencies, rtol=1e-3)


@both_polarizations
@pytest.mark.parametrize("lattice", ["triangular", "1,0,0,1.5"])
def test_only_symmetries_of_both_the_pixels_and_the_lattice_are_used(lattice, polarization):
    eps = rod_cell(0.3, 9, 1, size=17)
    symmetric = solve_bands(eps, FEW_K, 3, 1e-5, polarization, lattice)
    shifted = solve_bands(np.roll(eps, (3, 5), axis=(0, 1)), FEW_K, 3, 1e-5, polarization, lattice)
    np.testing.assert_allclose(symmetric.frequencies, shifted.frequencies, rtol=1e-3)


@both_polarizations
def test_a_supercell_holds_the_folded_bands(polarization):
    k = np.array([0.2, 0.05])
    single = solve_bands(ROD, k + [[0, 0], [0, 1 / 3], [0, -1 / 3]], 4, 1e-4, polarization)
    triple = solve_bands(np.tile(ROD, 3), k[None], 6, 1e-4, polarization, "1,0,0,3")
    expected = np.sort(single.frequencies, axis=None)[:6]
    np.testing.assert_allclose(triple.frequencies[:, 0], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("lattice", "labels", "corners"),
    [
        ("square", "Γ X M Γ", [[0.5, 0], [0.5, 0.5]]),
        ("triangular", "Γ M K Γ", [[0.5, 0.28868], [2 / 3, 0]]),
        ("1,0,0.5,0.866", "Γ M K Γ", [[0.5, 0.28868], [2 / 3, 0]]),
        ("1,0,0,2", "Γ X S Y Γ", [[0.5, 0], [0.5, 0.25], [0, 0.25]]),
    ],
)
def test_the_path_has_the_usual_corners(lattice, labels, corners):
    path = zone_path(lattice_vectors(lattice), 50)
    assert path.k.shape == (50, 2)
    assert path.labels == labels.split()
    np.testing.assert_allclose(path.k[path.corners], [[0, 0], *corners, [0, 0]], atol=1e-4)


def test_the_path_of_an_oblique_lattice_follows_the_boundary_of_the_zone():
    vectors = lattice_vectors(OBLIQUE)
    path = zone_path(vectors)
    boundary = path.k[path.corners[1] : path.corners[-2] + 1]
    waves = (np.indices((5, 5)).reshape(2, -1).T - 2) @ reciprocal(vectors)
    nearest = np.sort(np.linalg.norm(boundary[:, None] - waves, axis=-1))[:, :2]
    np.testing.assert_allclose(nearest.T, [np.linalg.norm(boundary, axis=1)] * 2)
