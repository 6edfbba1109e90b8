from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import interpn

from sibcl_tf.errors import InputError
from sibcl_tf.physics import potentials, schrodinger
from sibcl_tf.physics.schrodinger import BOX_LENGTH, ground_state_energy, hamiltonian, resample

ARPACK = np.load(Path(__file__).parent / "data" / "ground_states.npz")


def dense_energy(potential):
    inside = potential[(slice(1, -1),) * potential.ndim]
    return np.linalg.eigvalsh(hamiltonian(inside).toarray())[0]


@pytest.mark.parametrize("dim", [2, 3])
def test_agrees_with_stored_arpack_energies(dim):
    energies = [ground_state_energy(v) for v in ARPACK[f"potential_{dim}d"]]
    np.testing.assert_allclose(energies, ARPACK[f"energy_{dim}d"], rtol=1e-5)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("stiffness", [0, 1])
def test_box_and_oscillator_converge_at_second_order(dim, stiffness):
    exact = dim * (0.5 if stiffness else (np.pi / BOX_LENGTH) ** 2 / 2)
    errors = []
    for points in (17, 33):
        r = np.meshgrid(*[np.linspace(-5, 5, points)] * dim)
        errors.append(ground_state_energy(stiffness * np.sum(np.square(r), axis=0) / 2) - exact)
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("depth", [0.5, 1.5, 3, 100, 1e4, 1e7])
@pytest.mark.parametrize("imbalance", [0, 1e-5, 1e-3, 0.1])
def test_two_nearly_degenerate_wells(depth, imbalance):
    potential = np.full((32, 32), float(depth))
    potential[1:11, 1:11] = imbalance
    potential[21:31, 21:31] = 0
    assert ground_state_energy(potential) == pytest.approx(dense_energy(potential), rel=1e-5)


@pytest.mark.parametrize("depth", [1.5, 50, 1e5])
def test_a_narrow_well_in_a_corner_beats_a_wide_one(depth):
    potential = np.full((32, 32), float(depth))
    potential[1:9, 1:9] = 0
    potential[14:31, 14:31] = 1.2
    assert ground_state_energy(potential) == pytest.approx(dense_energy(potential), rel=1e-5)


@pytest.mark.parametrize("shape", [(4, 4), (5, 5, 5), (10, 10, 10), (20, 20), (64,)])
def test_noise_of_any_offset(shape, rng):
    potential = rng.random(shape) * 1.4 - 3
    assert ground_state_energy(potential) == pytest.approx(dense_energy(potential), rel=1e-6)


def test_an_unconverged_iteration_is_not_returned(monkeypatch):
    monkeypatch.setattr(schrodinger, "MAX_ITERATIONS", 2)
    energy = ground_state_energy(ARPACK["potential_2d"][0])
    assert energy == pytest.approx(ARPACK["energy_2d"][0], rel=1e-6)


@pytest.mark.parametrize("potential", [np.zeros((8, 9)), np.zeros(3), np.full((8, 8), np.nan)])
def test_bad_potentials_are_refused(potential):
    with pytest.raises(InputError):
        ground_state_energy(potential)


def test_resampling_is_linear_and_keeps_the_walls(rng):
    potential = rng.random((32, 32, 32))
    points = np.stack(np.meshgrid(*[np.linspace(0, 31, 5)] * 3, indexing="ij"), axis=-1)
    expected = interpn([np.arange(32)] * 3, potential, points)
    np.testing.assert_allclose(resample(potential, 5), expected, atol=1e-6)


@pytest.mark.parametrize("dim", [2, 3])
def test_level_sets_are_smooth_and_a_quarter_high_on_average(dim, rng):
    drawn = np.array([potentials.level_set_potential(rng, dim) for _ in range(400)])
    assert drawn.min() >= 0 and drawn.max() <= 1 + 1e-6
    # The height and the filling are both uniform; a smoothed step rises by 1/(σ√2π) a point.
    assert drawn.mean() == pytest.approx(0.25, abs=0.04)
    assert np.abs(np.diff(drawn)).max() < 1 / (2.56 * np.sqrt(2 * np.pi)) + 1e-3
