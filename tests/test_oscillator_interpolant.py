import numpy as np
import pytest

from sibcl_tf.errors import InputError
from sibcl_tf.physics.oscillator_interpolant import interpolated_energy
from sibcl_tf.physics.potentials import oscillator_potential, random_oscillator
from sibcl_tf.physics.schrodinger import ground_state_energy


@pytest.mark.parametrize("dim", [2, 3])
def test_labels_are_within_a_thousandth_of_the_solver_on_average(dim):
    rng = np.random.default_rng(2024)
    oscillators = [random_oscillator(rng, dim) for _ in range(200)]
    solved = np.array([ground_state_energy(oscillator_potential(*o)) for o in oscillators])
    errors = np.abs([interpolated_energy(*o) for o in oscillators] / solved - 1)
    print(f"{dim}D: mean error {errors.mean():.3%}, largest {errors.max():.2%}")
    assert errors.mean() < 1e-3
    assert errors.max() < 1e-2


@pytest.mark.parametrize(
    ("stiffness", "centre", "message"),
    [
        ([0.1, 0.9], [0, 0], r"stiffness must lie in .*0\.9"),
        ([0.1, 0.1], [0, np.nan], "centre must lie in .*nan"),
        ([0.1, 0.1], [0, 0, 0], r"got \(2,\) and \(3,\)"),
        ([0.1] * 4, [0] * 4, r"got \(4,\)"),
    ],
)
def test_parameters_outside_the_family_are_refused(stiffness, centre, message):
    with pytest.raises(InputError, match=message):
        interpolated_energy(np.array(stiffness), np.array(centre))
