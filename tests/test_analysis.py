import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sibcl_tf
from sibcl_tf.analysis.inference import infer_parameters
from sibcl_tf.analysis.probability import estimate_probability
from sibcl_tf.analysis.protocol import Prediction
from sibcl_tf.analysis.sensitivity import compute_sensitivity
from sibcl_tf.cli.expressions import parse_distributions, parse_event
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.problems.distribution import ErrorDistribution
from sibcl_tf.reporting.analysis import plot_sensitivity
from sibcl_tf.schema import Parameter

NORMAL = dict.fromkeys("ab", stats.norm())
Z_90 = stats.norm.ppf(0.95)


class FakeModel:
    """`function(a, b)` with a normal error of `error_std`, shared by all values of a label."""

    parameters, errors = (Parameter("a"), Parameter("b")), ErrorDistribution()

    def __init__(self, function, error_std=1e-9, limit=np.inf):
        self.function, self.half_width, self.limit = function, Z_90 * error_std, limit
        self.labelled_rows = np.random.default_rng(0).uniform(-6, 6, (20, 2))
        self.values_per_row = self.predict(self.labelled_rows).y.shape[1]
        self.residual_basis = np.ones((1, self.values_per_row))

    def predict(self, rows):
        y = np.atleast_2d(self.function(*rows.T)).T
        return Prediction(y, y - self.half_width, y + self.half_width, rows[:, 0] > self.limit)

    def to_user_labels(self, values):
        return values


def test_a_mapping_alone_gives_kinds_and_a_round_trip(rng):
    mapping = {"a": (1, 3), "n": range(2, 9, 3), "alloy": ["z", "b"], "t": 4, "k": stats.poisson(3)}
    space = ParameterSpace(mapping)
    rows = space.from_unit(rng.random((200, 4)))
    np.testing.assert_allclose(space.from_unit(space.to_unit(rows)), rows)
    table = space.to_user(rows)
    assert [set(table[name]) for name in ("n", "alloy", "t")] == [{2, 5, 8}, {"b", "z"}, {4}]
    assert 1 < table["a"].min() < 1.1 and 2.9 < table["a"].max() < 3


def test_the_default_respects_integers_and_categories(rng):
    parameters = Parameter("n", "integer"), Parameter("c", "categorical")
    space = ParameterSpace(None, parameters, np.array([[1, 10], [4, 30]]))
    columns = space.from_unit(rng.random((99, 2))).T
    assert list(map(set, columns)) == [{1, 2, 3, 4}, {10, 30}]


@pytest.mark.parametrize(
    "mapping, message",
    [
        ({"q": 1}, "unknown parameter 'q'"),
        ({"a": (2, 1)}, r"low <= high; got \(2, 1\)"),
        ({"a": (0, np.inf)}, "finite numbers"),
        ({"a": stats.norm}, "must be frozen"),
        ({"a": 1, 0: 2}, "two entries"),
        ({"a": 1, "b": 2}, "fixes every parameter"),
    ],
)
def test_invalid_distributions_are_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        compute_sensitivity(FakeModel(np.add), mapping)


def test_sobol_indices_match_the_exact_ones():
    model = FakeModel(lambda a, b: [a + a * b, 2 * b, 0 * a])
    result = compute_sensitivity(model, NORMAL, 1024)
    expected = {
        "first_order": [[0.5, 0], [0, 1], [np.nan] * 2],
        "total_order": [[1, 0.5], [0, 1], [np.nan] * 2],
        "aggregate_first_order": [1 / 6, 4 / 6],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, atol=0.01)


def test_the_bounds_of_indices_include_the_models_error(caplog):
    exact, noisy = (
        compute_sensitivity(FakeModel(np.add, std, limit=0), None, 256) for std in (1e-9, 2)
    )
    assert (exact["first_order_upper"] - exact["first_order_lower"]).max() < 0.03
    assert (noisy["first_order_upper"] - noisy["first_order_lower"]).min() > 0.15
    assert "of the distribution is `outside`" in caplog.text


def test_a_rare_event_with_two_regions():
    limit = stats.norm.isf(0.5e-5) * np.sqrt(2)
    result = estimate_probability(FakeModel(np.add), lambda y: abs(y) > limit, NORMAL, 2048)
    assert result["probability"] == pytest.approx(1e-5, rel=0.06)
    assert 0.9e-5 < result["lower"] < result["upper"] < 1.1e-5
    assert (result["samples"].sum(axis=1) > 0).mean() == pytest.approx(0.5, abs=0.1)


def test_the_error_does_not_average_out_of_a_probability():
    narrow = dict.fromkeys("ab", stats.norm(0, 0.01))
    model = FakeModel(lambda a, b: 100 * a, error_std=0.3)
    result = estimate_probability(model, lambda y: y > 3, narrow, 2048)
    bounds = stats.norm.isf([result["upper"], result["probability"], result["lower"]])
    np.testing.assert_allclose(bounds, 3 + 0.3 * Z_90 * np.array([-1, 0, 1]), atol=0.15)


def test_an_event_that_never_occurs_has_a_positive_upper_bound(caplog):
    result = estimate_probability(FakeModel(np.add), lambda y: y > 99, None, 64)
    assert result["probability"] == 0 and 1e-3 < result["upper"] < 1e-2
    assert "predicted at none" in caplog.text
    with pytest.raises(InputError, match="one boolean for each label.*float64"):
        estimate_probability(FakeModel(np.add), lambda y: y, None, 64)


def test_the_posterior_of_a_linear_model():
    model = FakeModel(lambda a, b: [a, a + b, b])
    result = infer_parameters(model, [1, 0.5, np.nan], 0.1, NORMAL)
    matrix = np.array([[1, 0], [1, 1]]) / 0.1
    covariance = np.linalg.inv(np.eye(2) + matrix.T @ matrix)
    mean = covariance @ matrix.T @ [10, 5]
    np.testing.assert_allclose(result["samples"].mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(result["samples"].T), covariance, rtol=0.3)
    assert result["converged"] and result["fits"]


def test_a_correlated_error_does_not_average_out_of_a_posterior():
    model = FakeModel(lambda a, b: [a] * 50, error_std=0.2)
    samples = infer_parameters(model, np.ones(50), 0.01, {"b": 0})["samples"]
    assert np.ptp(np.quantile(samples[:, 0], [0.05, 0.95])) == pytest.approx(0.4 * Z_90, rel=0.25)


def test_a_measurement_that_no_parameters_fit(caplog):
    result = infer_parameters(FakeModel(lambda a, b: [a, a]), [0, 1], 0.1, {"b": 0})
    assert not result["fits"] and "no parameters fit" in caplog.text


@pytest.mark.parametrize(
    "observed, noise_std, message",
    [
        ([1, 2], 1, r"shape \(2,\)"),
        (np.nan, 1, "only NaN"),
        ("one", 1, "real numbers"),
        (1, 0, "positive and finite; got 0"),
        (1, [1, 2], "does not broadcast"),
    ],
)
def test_an_invalid_measurement_is_refused(observed, noise_std, message):
    with pytest.raises(InputError, match=message):
        infer_parameters(FakeModel(np.add), observed, noise_std)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"$load^$": rng.uniform(1, 2, 30), "alloy": ["brass", "steel"] * 15})
    y = pd.DataFrame({"stress": table["$load^$"] + 2 * (table["alloy"] == "steel")})
    model = sibcl_tf.fit_model(x_params=table, y=y, method="kernel")
    model.save(tmp_path_factory.mktemp("analysis") / "run")
    return model


def test_the_commands(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sibcl_tf.cli.analysis.load", lambda path: model)
    monkeypatch.chdir(tmp_path)
    flags = [f"--run_dir={model.run_dir}", "--distributions=$load^$=(1,2)", "--sample_count=256"]
    assert main(["sensitivity", *flags, "--outputs=indices.csv"]) == 0
    indices = pd.read_csv("indices.csv").set_index("parameter")["total_order"]
    assert dict(indices) == pytest.approx({"$load^$": 1 / 13, "alloy": 12 / 13}, abs=0.01)
    assert main(["probability", *flags, "--event=stress>3.8", "--outputs=event.npz"]) == 0
    assert np.load("event.npz")["probability"] == pytest.approx(0.1, rel=0.1)
    (tmp_path / "measured.csv").write_text("stress\n3.5\n")
    measurement = ["--observed=measured.csv", "--noise_std=0.05"]
    assert main(["infer", *flags, *measurement, "--outputs=posterior.csv"]) == 0
    samples = pd.read_csv("posterior.csv")
    assert set(samples["alloy"]) == {"steel"} and "alloy: steel (100%)" in capsys.readouterr().out
    assert samples["$load^$"].mean() == pytest.approx(1.5, abs=0.02)
    assert {path.stem for path in tmp_path.glob("*.png")} == {"indices", "event", "posterior"}


def test_an_npy_file_is_read_as_the_measurement(model, run_failing_command, tmp_path, monkeypatch):
    monkeypatch.setattr("sibcl_tf.cli.analysis.load", lambda path: model)
    np.save(path := tmp_path / "measured.npy", np.ones(7))
    flags = f"--observed={path}", "--noise_std=1", f"--outputs={tmp_path / 'posterior.npz'}"
    assert "shape (7,)" in run_failing_command("infer", f"--run_dir={model.run_dir}", *flags)


def test_the_syntax_of_the_flags(model):
    mapping = parse_distributions(
        "a=lognorm(0.2,scale=3); n=range(2,5); alloy=[steel]", model.schema
    )
    assert mapping.pop("a").median() == 3 and mapping == {"n": range(2, 5), "alloy": ["steel"]}
    event = parse_event("stress>=3; y<1e-1", model.schema)
    assert event(np.array([[3.0], [1], [0]])).tolist() == [True, False, True]


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--distributions=0=describe(1)", "'0=describe(1)'"),
        ("--distributions=alloy=tin", "levels brass, steel; got 'tin'"),
        ("--event=stress", "a condition looks like"),
        ("--event=mass>1", "no output 'mass'"),
        ("--outputs=own.npz", "The figure would replace own.png"),
    ],
)
def test_invalid_flags_are_refused(
    model, flag, message, run_failing_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.png").write_bytes(b"a user's figure")
    flags = f"--run_dir={model.run_dir}", "--event=y>1", "--outputs=event.npz"
    assert message in run_failing_command("probability", *flags, flag)


@pytest.mark.parametrize("shape, image_count", [((30,), 0), ((6, 5), 2)])
def test_the_figure_of_a_curve_and_of_a_field(model, shape, image_count):
    fake = FakeModel(lambda a, b: a + np.outer(np.arange(30), b))
    layout = dataclasses.replace(model.schema.layout, label_shape=shape)
    schema = dataclasses.replace(model.schema, layout=layout, output_names=())
    figure = plot_sensitivity(compute_sensitivity(fake, None, 64), schema)
    assert sum(len(axes.images) for axes in figure.axes) == image_count
    assert figure.axes[1].get_title() == "total order of alloy"


def test_a_grid_is_held_fixed_and_y_cheap_is_not_needed(rng):
    x, rows = rng.random((24, 1)) + np.zeros(8), rng.random((24, 2))
    y = x.mean(axis=1) + rows[:, 0]
    model = sibcl_tf.fit_model(x=x, x_params=rows, y=y, y_cheap=y + 0.1, method="kernel")
    with pytest.raises(InputError, match=r"grid of shape \(8,\).*holds fixed"):
        model.compute_sensitivity()
    result = model.estimate_probability(
        lambda y: y > 1.2, {0: (0, 1)}, x=np.full(8, 0.5), sample_count=512
    )
    assert result["probability"] == pytest.approx(0.3, abs=0.05)
