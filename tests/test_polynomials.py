import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.interpolate import BarycentricInterpolator

from sibcl_tf.errors import InputError
from sibcl_tf.polynomials import Grid, fit, interpolate


def runge(x):
    return 1 / (1 + np.sum(x**2, axis=1))


def monomials(x, exponents):
    return np.prod(x[:, None] ** exponents, axis=-1)


@pytest.mark.parametrize("lp", [0.5, 1, 2, 3, np.inf])
@pytest.mark.parametrize(("dim", "degree"), [(1, 6), (2, 13), (3, 5), (4, 3), (2, 0)])
def test_index_set_is_the_lp_ball(dim, degree, lp):
    cube = np.array(list(itertools.product(range(degree + 1), repeat=dim)))
    ball = cube[np.linalg.norm(cube, lp, axis=1) <= degree + 1e-9]
    np.testing.assert_array_equal(Grid(dim, degree, lp).exponents, ball)


def test_axis_points_are_chebyshev_lobatto_in_leja_order():
    points = Grid(1, 12).axis_points
    np.testing.assert_allclose(np.sort(points), -np.cos(np.arange(13) * np.pi / 12), atol=1e-15)
    for k in range(1, 13):
        products = np.abs(points[k:, None] - points[:k]).prod(axis=1)
        assert products[0] == pytest.approx(products.max())
    # Ties go to the positive point: values saved for these nodes depend on it.
    np.testing.assert_allclose(Grid(1, 4).axis_points, [1, -1, 0, 0.5**0.5, -(0.5**0.5)])


@pytest.mark.parametrize("seed", range(20))
def test_polynomials_their_derivatives_and_integrals_are_reproduced(seed):
    rng = np.random.default_rng(seed)
    dim, degree, lp = rng.integers(1, 5), rng.integers(0, 7), rng.choice([0.7, 1, 2, np.inf])
    low, high = rng.uniform(-1, -0.4, dim), rng.uniform(0.4, 1, dim)
    exponents = Grid(dim, degree, lp).exponents
    weights = rng.normal(size=(len(exponents), 2))
    polynomial = interpolate(
        lambda x: monomials(x, exponents) @ weights, dim, degree, lp, np.c_[low, high]
    )
    x = rng.uniform(low, high, (30, dim))
    np.testing.assert_allclose(polynomial(x), monomials(x, exponents) @ weights, 0, 1e-12)

    orders = rng.integers(0, 3, dim)
    falling = np.where(orders > 0, exponents, 1) * np.where(orders > 1, exponents - 1, 1)
    expected = (monomials(x, np.maximum(exponents - orders, 0)) * falling.prod(axis=1)) @ weights
    np.testing.assert_allclose(polynomial.derivative(x, orders), expected, 1e-9, 1e-9)

    moments = (high ** (exponents + 1) - low ** (exponents + 1)) / (exponents + 1)
    np.testing.assert_allclose(polynomial.integral(), moments.prod(axis=1) @ weights, 0, 1e-12)


@pytest.mark.parametrize(("dim", "degree", "bound"), [(2, 40, 1e-12), (3, 30, 1e-9), (4, 20, 2e-6)])
def test_runge_function_in_several_dimensions(dim, degree, bound):
    x = np.random.default_rng(dim).uniform(-1, 1, (10_000, dim))
    assert np.abs(interpolate(runge, dim, degree)(x) - runge(x)).max() <= bound


def test_largest_degree_agrees_with_barycentric_lagrange():
    grid, x = Grid(1, 1000), np.linspace(-1, 1, 301)
    values = np.abs(grid.nodes[:, 0])
    expected = BarycentricInterpolator(grid.nodes[:, 0], values, rng=0)(x)
    np.testing.assert_allclose(fit(grid, values)(x[:, None]), expected, 0, 1e-12)


def test_largest_dimension():
    def f(x):
        return x.mean(axis=1) ** 2 + x[:, 0]

    x = np.random.default_rng(0).uniform(-1, 1, (20, 100))
    np.testing.assert_allclose(interpolate(f, 100, 2, lp=1)(x), f(x), 0, 1e-11)


def test_values_computed_elsewhere_keep_their_shape():
    grid = Grid(2, 16, bounds=(0, 2))
    waves = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))
    values = np.sin(np.tensordot(grid.nodes, waves, 1))
    polynomial = pickle.loads(pickle.dumps(fit(grid, values)))
    np.testing.assert_allclose(polynomial(grid.nodes), values, 0, 1e-13)
    point = np.array([0.3, 1.7])
    expected = np.cos(np.tensordot(point, waves, 1))[..., None] * np.moveaxis(waves, 0, -1)
    np.testing.assert_allclose(polynomial.gradient(point), expected, 0, 1e-10)
    assert polynomial(np.empty((0, 2))).shape == (0, 3, 4)


@pytest.mark.parametrize("degree", [9, 12])
@pytest.mark.parametrize("lp", [1, 2, np.inf])
@pytest.mark.parametrize(
    "f", [runge, lambda x: np.sin(3 * x.sum(axis=1)), lambda x: np.log(2.5 + x[:, 0] - x[:, 1])]
)
def test_error_estimate_follows_the_error(f, lp, degree):
    x = np.random.default_rng(1).uniform(-1, 1, (5000, 2))
    polynomial = interpolate(f, 2, degree, lp)
    assert 0.5 < polynomial.error_estimate() / np.abs(polynomial(x) - f(x)).max() < 100


def test_evaluation_memory_does_not_grow_with_points_times_nodes():
    polynomial, x = interpolate(runge, 3, 20), np.zeros((50_000, 3))
    tracemalloc.start()
    polynomial(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": 10**9}, "dim .* got 1000000000"),
        ({"degree": 10**9}, "degree .* got 1000000000"),
        ({"degree": 2.5}, "degree .* got 2.5"),
        ({"dim": 100, "degree": 1000}, "limit of 200,000 nodes"),
        ({"dim": 6, "degree": 30}, "dim=6, degree=30, lp=2 .* limit of 1,000,000 nodes"),
        ({"lp": np.nan}, "lp .* got nan"),
        ({"bounds": [(0, 1), (1, 1)]}, "low < high"),
        ({"bounds": [(0, 1)] * 3}, "1 or 2 pairs"),
        ({"bounds": (0, np.inf)}, "bounds must be finite"),
        ({"f": lambda x: np.where(x[:, 0] < 0, np.nan, 1)}, "finite, got nan at index"),
        ({"f": lambda x: x[:, 0] * 1j}, "real numbers"),
        ({"f": lambda x: x[0]}, r"each of 11 nodes, got shape \(2,\)"),
    ],
)
def test_bad_problems_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        interpolate(**{"f": runge, "dim": 2, "degree": 3} | arguments)


def test_bad_queries_are_refused():
    polynomial = interpolate(runge, 2, 3)
    with pytest.raises(InputError, match=r"got \(4, 3\)"):
        polynomial(np.zeros((4, 3)))
    with pytest.raises(InputError, match="got inf"):
        polynomial([0, np.inf])
    with pytest.raises(InputError, match=r"got \(1, -1\)"):
        polynomial.derivative([0, 0], (1, -1))
