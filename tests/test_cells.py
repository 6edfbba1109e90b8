import numpy as np
import pytest

from sibcl_tf.physics.cells import EPS_RANGE, averaged_cell, circle_cell, level_set_cell, rod_cell


@pytest.mark.parametrize("draw", [level_set_cell, circle_cell])
def test_cells_follow_their_seed_and_fill_the_range(draw):
    cells = np.array([draw(np.random.default_rng(seed)) for seed in range(200)])
    assert cells.shape == (200, 32, 32)
    assert EPS_RANGE[0] <= cells.min() < 1.5
    assert 19.5 < cells.max() <= EPS_RANGE[1]
    assert len(np.unique(cells, axis=0)) == 200
    np.testing.assert_array_equal(draw(np.random.default_rng(7)), cells[7])


def test_level_sets_are_area_averaged_with_a_uniform_filling():
    rng = np.random.default_rng(0)
    cells = np.array([level_set_cell(rng) for _ in range(500)])
    low, high = cells.min(axis=(1, 2), keepdims=True), cells.max(axis=(1, 2), keepdims=True)
    shares = (cells - low) / (high - low)
    assert 0.02 < np.mean((shares > 0.01) & (shares < 0.99)) < 0.15
    quantiles = [0.1, 0.3, 0.5, 0.7, 0.9]
    filling = shares.mean(axis=(1, 2))
    np.testing.assert_allclose(np.quantile(filling, quantiles), quantiles, atol=0.06)


def test_level_sets_have_no_seam_and_no_repeated_row():
    rng = np.random.default_rng(1)
    cells = np.array([level_set_cell(rng) for _ in range(500)])
    steps = np.abs(cells - np.roll(cells, 1, axis=1)).mean(axis=(0, 2))
    assert steps[0] == pytest.approx(steps[1:].mean(), rel=0.15)


def test_circles_have_the_exact_symmetry_of_the_square():
    rng = np.random.default_rng(2)
    for _ in range(50):
        eps = circle_cell(rng)
        np.testing.assert_array_equal(eps, eps.T)
        np.testing.assert_array_equal(eps, eps[::-1])


@pytest.mark.parametrize("size", [7, 32])
@pytest.mark.parametrize("radius", [0.004, 0.2, 0.5])
def test_a_rod_has_the_area_of_its_disc(radius, size):
    assert rod_cell(radius, 3, 2, size).mean() - 2 == pytest.approx(np.pi * radius**2, rel=1e-5)


def test_a_rod_matches_fine_sampling_in_every_pixel():
    x = (np.arange(800) + 0.5) / 800 - 0.5
    inside = (np.hypot(x[:, None], x) < 0.37).reshape(8, 100, 8, 100).mean(axis=(1, 3))
    np.testing.assert_allclose(rod_cell(0.37, 2, 1, size=8), 1 + inside, atol=2e-3)


def test_an_averaged_disc_matches_the_exact_one():
    eps = averaged_cell(lambda x, y: np.where(np.hypot(x, y) < 0.37, 2, 1), (16, 16))
    np.testing.assert_allclose(eps, rod_cell(0.37, 2, 1, size=16), atol=5e-3)


def test_a_disc_wraps_round_a_triangular_cell_and_keeps_its_symmetry():
    eps = averaged_cell(lambda x, y: np.where(np.hypot(x, y) < 0.48, 2, 1), (20, 20), "triangular")
    assert eps.mean() - 1 == pytest.approx(np.pi * 0.48**2 / (np.sqrt(3) / 2), rel=1e-3)
    np.testing.assert_array_equal(eps, eps.T)
    np.testing.assert_array_equal(eps, eps[::-1, ::-1])
