import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.physics.potentials import level_set_potential
from sibcl_tf.physics.schrodinger import BOX_LENGTH, ground_state_energy
from sibcl_tf.pinn import DirichletPinn, ground_state_energies, solve_dirichlet
from sibcl_tf.pinn.bfgs import Bfgs

AXIS = np.linspace(-BOX_LENGTH / 2, BOX_LENGTH / 2, 32)


def relative_error(model, exact, dim):
    x = np.random.default_rng(0).uniform(-1, 1, (2000, dim))
    return np.linalg.norm(model(x) - exact(x)) / np.linalg.norm(exact(x))


def test_bfgs_descends_rosenbrock_and_backs_away_from_nan():
    def rosenbrock(x):
        x = x.numpy()
        return tf.constant(scipy.optimize.rosen(x)), tf.constant(scipy.optimize.rosen_der(x))

    bfgs, losses = Bfgs(np.array([-1.2, 1.0])), []
    for step in range(100):
        bfgs.step((lambda x: (x[0] * np.nan, x * np.nan)) if step % 7 == 3 else rosenbrock)
        losses.append(float(bfgs.loss))
    assert losses == sorted(losses, reverse=True)
    np.testing.assert_allclose(bfgs.point, [1, 1], atol=1e-6)


def test_linear_equation_uses_only_boundary_data():
    def exact(x):
        return np.sin(2 * x[:, 0]) * np.cos(x[:, 1] + 0.5)

    def boundary(x):
        return np.where(np.abs(x).max(axis=1) == 1, exact(x), np.nan)

    def source(x, u):
        return 5 * tf.sin(2 * x[:, 0]) * tf.cos(x[:, 1] + 0.5)

    model = solve_dirichlet(source, boundary, 2, points=128, steps=1000)
    assert relative_error(model, exact, 2) < 1e-3


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_nonlinear_equation(dim, tmp_path):
    def exact(x):
        return np.tanh(x.sum(axis=1) / np.sqrt(2 * dim) + 0.2)

    def allen_cahn(x, u):
        return u - u**3

    model = solve_dirichlet(allen_cahn, exact, dim, widths=(8, 8), points=128, steps=700)
    assert relative_error(model, exact, dim) < 1e-3

    model.save_weights(tmp_path / "u.weights.h5")
    restored = DirichletPinn(allen_cahn, dim, widths=(8, 8), seed=1)
    restored.load_weights(tmp_path / "u.weights.h5")
    assert relative_error(restored, exact, dim) == relative_error(model, exact, dim)


@pytest.mark.parametrize(("dim", "count"), [(1, 3), (2, 5), (3, 1)])
def test_ground_states_agree_with_the_solver(dim, count):
    rng = np.random.default_rng(11)
    potentials = [level_set_potential(rng, dim) for _ in range(count)]
    expected = [ground_state_energy(potential) for potential in potentials]
    np.testing.assert_allclose(ground_state_energies(potentials), expected, rtol=0.01)


def test_exact_energies_of_the_continuum():
    box_with_high_walls = np.pad(np.full(30, -3.0), 1, constant_values=1e6)
    # The deeper of two Pöschl–Teller wells, −3 sech², binds at −2. The other is nearer the middle.
    axis = np.linspace(AXIS[0], AXIS[-1], 128)
    wells = np.minimum(-3 / np.cosh(axis - 2.8) ** 2, -1 / np.cosh(axis + 1) ** 2)
    box, oscillator = ground_state_energies([box_with_high_walls, 2 * (AXIS - 1) ** 2])
    assert box + 3 == pytest.approx(np.pi**2 / 2 / BOX_LENGTH**2, rel=1e-3)
    assert oscillator == pytest.approx(1, rel=1e-3)
    assert ground_state_energies([wells])[0] == pytest.approx(-2, rel=2e-3)


def test_energies_depend_on_the_seed_alone_and_are_logged(tmp_path):
    rng = np.random.default_rng(0)
    first, second = level_set_potential(rng, 1), level_set_potential(rng, 1)
    energies = ground_state_energies([first, second, first], seed=3, log_dir=tmp_path)
    assert energies[0] == energies[2]
    assert ground_state_energies([second], seed=3)[0] == energies[1]
    assert ground_state_energies([second], seed=4)[0] != energies[1]
    events = EventAccumulator(str(tmp_path / "potential_1" / "train")).Reload()
    logged = tf.make_ndarray(events.Tensors("epoch_loss")[-1].tensor_proto)
    assert np.exp(logged) + second[1:-1].min() == pytest.approx(energies[1], rel=1e-3)


def test_an_unresolved_state_is_an_error():
    needle = np.where(np.arange(400) == 199, 0, 1e5)
    with pytest.raises(NumericalError, match="Potential 0 is too rough or deep"):
        ground_state_energies([needle])


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(NumericalError, match="not finite"):
        solve_dirichlet(lambda x, u: tf.sqrt(u - 9), lambda x: 0, 1, widths=(2,))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": 11}, "dim .* got 11"),
        ({"points": 10**9}, "points .* got 1000000000"),
        ({"steps": 0}, "steps .* got 0"),
        ({"widths": (500, 500)}, "at most 5,000 weights"),
        ({"boundary": lambda x: x[:, 0] * np.inf}, "boundary values must be finite"),
        ({"boundary": lambda x: x[:, :1]}, r"boundary must .* got \(512, 1\)"),
        ({"source": lambda x, u: x[:, :1] + u}, r"source must .* got \(512, 512\)"),
    ],
)
def test_bad_equations_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        solve_dirichlet(**{"source": lambda x, u: u, "boundary": lambda x: 0, "dim": 2} | arguments)


@pytest.mark.parametrize(
    ("potentials", "message"),
    [
        (np.zeros(32), r"got shape \(32,\)"),
        (np.zeros((1, 32, 16)), r"got shape \(1, 32, 16\)"),
        (np.zeros((1, 2000)), r"got shape \(1, 2000\)"),
        (np.full((1, 32), np.nan), "must be finite"),
    ],
)
def test_bad_potentials_are_refused(potentials, message):
    with pytest.raises(InputError, match=message):
        ground_state_energies(potentials)
