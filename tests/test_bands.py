from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.physics import reduced_basis
from sibcl_tf.physics.bands import (
    DEFAULT_TOLERANCE,
    K_GRID,
    WAVE_COUNTS,
    empty_lattice_frequencies,
    few_wave_bands,
    solve_bands,
)
from sibcl_tf.physics.cells import level_set_cell, rod_cell

# MPB's bands of four cells, at every third k-point on each axis.
MPB = np.load(Path(__file__).parent / "data" / "mpb_tm.npz")
X, Y = np.indices((32, 32))
GRID_ORDERS = np.column_stack([X.ravel(), Y.ravel()]) - 16
CELL = MPB["eps"][1]
HARD_CELLS = {
    "pixel stripe": np.where(X < 1, 20, 1),
    "diagonal stripe": np.where((X + Y) % 32 < 3, 20, 1),
    "single pixel": np.where((X == 3) & (Y == 9), 20, 1),
    "tiny rod": rod_cell(0.08, 20, 1),
    "thin veins": rod_cell(0.5, 1, 20),
    "pixel noise": np.random.default_rng(0).choice([1, 20], (32, 32), p=[0.9, 0.1]),
}


def dense_frequencies(eps, k, orders=GRID_ORDERS):
    """The definition, written out: the ten lowest ω at a k other than Γ, in the given waves."""
    x, y = (np.subtract.outer(order, order) % len(eps) for order in orders.T)
    lengths = np.linalg.norm(k + orders, axis=1)
    matrix = np.fft.fft2(eps.astype(float))[x, y] / eps.size / np.outer(lengths, lengths)
    return scipy.linalg.eigvalsh(matrix)[::-1][:10] ** -0.5


def relative_errors(actual, expected):
    return np.abs(actual - expected) / np.maximum(expected, 1e-12)


@pytest.mark.parametrize("index", range(4))
def test_bands_match_mpb(index):
    frequencies, velocities = solve_bands(MPB["eps"][index])
    errors = relative_errors(frequencies[:, ::3, ::3], MPB["frequencies"][index])
    assert errors[:6].mean() < 5e-5
    assert errors.max() < DEFAULT_TOLERANCE
    assert np.abs(velocities[:, ::3, ::3] - MPB["velocities"][index]).mean() < 1e-3


@pytest.mark.parametrize("name", HARD_CELLS)
def test_hard_cells_match_the_dense_solution(name):
    eps = HARD_CELLS[name]
    frequencies = solve_bands(eps).frequencies
    for i, j in [(0, 2), (15, 22)]:
        errors = relative_errors(frequencies[:, i, j], dense_frequencies(eps, K_GRID[i, j]))
        assert errors.max() < DEFAULT_TOLERANCE


@pytest.mark.parametrize("width", [2, 4, 6, 9])
def test_no_band_of_a_stripe_is_lost_where_bands_cross(width):
    eps = np.where(width > X, 20, 1)
    # Each Gy is a separate problem in the 32 waves along x.
    orders = np.arange(-16, 16)
    inverse = np.linalg.inv(np.linalg.cholesky(scipy.linalg.circulant(np.fft.ifft(eps[:, 0]))))
    kx, ky = np.moveaxis(K_GRID[:13, :13, None, None], -1, 0)
    kinetic = (kx + orders) ** 2 + (ky + np.arange(-5, 6)[:, None]) ** 2
    values = np.linalg.eigvalsh(inverse * kinetic[..., None, :] @ inverse.conj().T)
    expected = np.sqrt(np.abs(np.sort(values.reshape(13, 13, -1))[..., :10]))
    actual = np.moveaxis(solve_bands(eps).frequencies[:, :13, :13], 0, -1)
    np.testing.assert_allclose(actual, expected, rtol=DEFAULT_TOLERANCE, atol=1e-6)


def test_the_error_follows_the_tolerance():
    k = np.array([0.31, -0.17])
    expected = dense_frequencies(CELL, k)
    for tolerance in (1e-2, 1e-4, 1e-6):
        frequencies = solve_bands(CELL, k[None], tolerance=tolerance).frequencies[:, 0]
        assert relative_errors(frequencies, expected).max() < tolerance


def test_a_lattice_of_rods_has_the_published_gap():
    x_and_m = np.array([[0.5, 0], [0.5, 0.5]])
    first, second = solve_bands(rod_cell(0.2, 12, 1), x_and_m, n_bands=2).frequencies
    np.testing.assert_allclose([first.max(), second.min()], [0.2826, 0.4193], rtol=0.01)


def test_a_uniform_cell_gives_light_cones_even_at_degeneracies():
    frequencies, velocities = solve_bands(np.full((32, 32), 4.0))
    cones = np.sort(np.linalg.norm(K_GRID[:, :, None] + GRID_ORDERS, axis=-1))[..., :10]
    np.testing.assert_allclose(empty_lattice_frequencies(10), np.moveaxis(cones, -1, 0), atol=1e-12)
    np.testing.assert_allclose(frequencies, empty_lattice_frequencies(10) / 2, atol=1e-6)
    expected_speed = np.broadcast_to(0.5 * K_GRID.any(axis=-1), frequencies.shape)
    np.testing.assert_allclose(np.linalg.norm(velocities, axis=-1), expected_speed, atol=1e-5)


def test_a_narrow_gap_is_not_taken_for_a_degeneracy():
    # A weak rod splits the waves Gy = ±1 on the line ky = 0 into two standing waves.
    velocities = solve_bands(rod_cell(0.3, 1.001, 1)).velocities
    np.testing.assert_allclose(velocities[:4, :, 12, 1], 0, atol=0.01)


def test_band_one_follows_the_mean_permittivity_down_to_gamma():
    lengths = np.array([0, 1e-9, 1e-6, 1e-3])
    frequencies = solve_bands(CELL, np.outer(lengths, [0.6, 0.8])).frequencies
    np.testing.assert_allclose(frequencies[0], lengths / np.sqrt(CELL.mean()), rtol=1e-5)


def test_velocities_are_the_slopes_of_the_bands():
    steps = 1e-4 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    frequencies, velocities = solve_bands(CELL, [-0.33, 0.21] + steps, tolerance=1e-7)
    slopes = (frequencies[:, 1:3] - frequencies[:, 3:]) / 2e-4
    np.testing.assert_allclose(velocities[:, 0], slopes, atol=1e-5)


def test_listed_k_points_may_lie_outside_the_zone():
    listed = solve_bands(CELL, K_GRID[3] + [2, -1], n_bands=4)
    on_grid = solve_bands(CELL)
    np.testing.assert_allclose(listed.frequencies, on_grid.frequencies[:4, 3], rtol=5e-4)
    assert listed.velocities.shape == (4, 25, 2)


@pytest.mark.parametrize("seed", range(3))
def test_bands_follow_translation_scaling_and_the_point_group(seed):
    eps = level_set_cell(np.random.default_rng(seed))
    frequencies = solve_bands(eps).frequencies
    for moved, expected, tolerance in [
        (np.roll(eps, (5, -11), axis=(0, 1)), frequencies, 1e-5),
        (eps * 2.25, frequencies / 1.5, 1e-5),
        (eps[::-1], frequencies[:, ::-1], DEFAULT_TOLERANCE / 2),
        (np.rot90(eps), np.rot90(frequencies, axes=(1, 2)), DEFAULT_TOLERANCE / 2),
    ]:
        np.testing.assert_allclose(solve_bands(moved).frequencies, expected, rtol=tolerance)


@pytest.mark.parametrize(
    "eps",
    [
        CELL + CELL[::-1],
        CELL + CELL[:, ::-1],
        CELL + CELL.T,
        CELL + CELL[::-1, ::-1].T,
        CELL + CELL[::-1, ::-1],
        sum(np.rot90(np.round(CELL), turns) for turns in range(4)),
        rod_cell(0.3, 9, 2, size=15),
    ],
)
def test_exploiting_a_cells_symmetry_changes_nothing(eps):
    symmetric = solve_bands(eps, n_bands=4, tolerance=1e-5)
    shifted = solve_bands(np.roll(eps, (3, 5), axis=(0, 1)), n_bands=4, tolerance=1e-5)
    np.testing.assert_allclose(symmetric.frequencies, shifted.frequencies, rtol=1e-5)
    np.testing.assert_allclose(symmetric.velocities, shifted.velocities, atol=5e-3)


@pytest.mark.parametrize("size", [4, 9, 48])
def test_other_resolutions_are_solved(size):
    eps = np.random.default_rng(size).uniform(1, 20, (size, size))
    scaled = solve_bands(np.tile(eps, (2, 2)), np.array([[0.2, 0.0]]), n_bands=1).frequencies
    single = solve_bands(eps, np.array([[0.1, 0.0]]), n_bands=1).frequencies
    np.testing.assert_allclose(scaled, 2 * single, rtol=DEFAULT_TOLERANCE)


@pytest.mark.parametrize("n_waves", WAVE_COUNTS)
def test_few_wave_bands_use_the_shortest_waves(n_waves):
    orders = GRID_ORDERS[np.argsort((GRID_ORDERS**2).sum(axis=1))[:n_waves]]
    frequencies, velocities = few_wave_bands(CELL, n_waves)
    assert frequencies.shape == (min(n_waves, 10), 25, 25)
    for i, j in [(2, 19), (20, 7)]:
        here = dense_frequencies(CELL, K_GRID[i, j], orders)
        beside = dense_frequencies(CELL, K_GRID[i, j] + [1e-7, 0], orders)
        np.testing.assert_allclose(frequencies[:, i, j], here, rtol=1e-10)
        np.testing.assert_allclose(velocities[:, i, j, 0], (beside - here) / 1e-7, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eps": np.where(X == 4, 0, 2)}, r"got 0 at pixel \(4, 0\)"),
        ({"eps": np.where(Y == 2, -1.5, 2)}, r"got -1.5 at pixel \(0, 2\)"),
        ({"eps": CELL * np.nan}, "got nan"),
        ({"eps": CELL * np.inf}, "got inf"),
        ({"eps": CELL * 1j}, "complex"),
        ({"eps": CELL[:0]}, r"\(0, 32\)"),
        ({"eps": np.ones((2000, 2))}, r"\(2000, 2\)"),
        ({"eps": CELL[None]}, r"\(1, 32, 32\)"),
        ({"eps": np.ones((300, 300))}, r"\(300, 300\)"),
        ({"eps": np.where(X == 0, 1e6, 1)}, r"1e\+06"),
        ({"eps": np.where(X == 0, 500, 1), "polarization": "te"}, "TE .* 300 .* 500"),
        ({"polarization": "s"}, "got 's'"),
        ({"lattice": "hexagonal"}, "got 'hexagonal'"),
        ({"lattice": "1,0,1"}, "got '1,0,1'"),
        ({"lattice": np.eye(3)}, "four numbers"),
        ({"lattice": "1,0,nan,1"}, "nan"),
        ({"lattice": "1,0,0,0"}, "long"),
        ({"lattice": "1,1,2,2"}, r"\[2.0, 2.0\]"),
        ({"lattice": "1,0,0,40"}, "32 times"),
        ({"n_bands": 0}, "got 0"),
        ({"tolerance": 1e-12}, "1e-12"),
        ({"k_points": np.zeros(2)}, r"\(2,\)"),
        ({"k_points": np.array([[0, np.nan]])}, "got nan"),
    ],
)
def test_unusable_input_gets_one_line_with_the_value(arguments, message):
    with pytest.raises(InputError, match=message) as caught:
        solve_bands(**{"eps": CELL} | arguments)
    assert "\n" not in str(caught.value)


def test_a_wave_count_that_splits_a_shell_is_refused():
    with pytest.raises(InputError, match="got 10"):
        few_wave_bands(CELL, 10)


def test_an_unconverged_answer_is_an_error(monkeypatch):
    monkeypatch.setattr(reduced_basis, "MAX_ROUNDS", 1)
    with pytest.raises(NumericalError, match="did not converge"):
        solve_bands(CELL, tolerance=1e-7)
