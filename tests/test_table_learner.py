"""The learners for a table of parameters, and the predictive distribution."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.optimize

import sibcl_tf
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners import LEARNERS
from sibcl_tf.learners.table import observations, process
from sibcl_tf.learners.table.arc_length import ArcLength
from sibcl_tf.learners.table.features import TableFeatures
from sibcl_tf.learners.table.fitting import PLAIN, VARIANTS
from sibcl_tf.learners.table.observations import Observations, add_shifted_points
from sibcl_tf.learners.table.posterior import LabelWarp, Posterior
from sibcl_tf.model.tuning import TableConfig
from sibcl_tf.problems.layout import ABSENT, Layout
from sibcl_tf.reporting.parameters import rank_parameters
from sibcl_tf.reporting.summary import format_run_summary
from sibcl_tf.training.gradients import add_extrapolated_copies

SETTINGS = {"method": "kernel", "folds": 2}
MODULI = {"steel": 210, "aluminium": 70, "titanium": 115}


def compute_error(x, y, count, **others):
    """Fit the first `count` rows, and return each output's rms error over its deviation."""
    model = sibcl_tf.fit_model(x_params=x[:count], y=y[:count], **SETTINGS | others)
    return np.sqrt(np.mean((model.predict_mean(x[count:]) - y[count:]) ** 2, axis=0)) / y.std(
        axis=0
    )


def make_process(variant, samples):
    layout = Layout(input_shape=ABSENT, channel_axis=-1, n_params=samples.params.shape[1])
    prior = (features := TableFeatures(layout)).adapt(samples.inputs, TableConfig())
    points, *ids = add_shifted_points(samples, np.arange(len(samples)), ())
    data = Observations(np.asarray(features.call(points.inputs)[0]), points.y[:, None], *ids)
    warp, derivative_count = LabelWarp(data.values, True), data.parameter_ids.max() + 1
    return process.Process(
        data, Posterior(variant, prior, warp, derivative_count, TableConfig()), 1
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_gradient_of_the_likelihood(variant, rng, monkeypatch):
    monkeypatch.setattr(observations, "RELATIVE_STEP", 0.1)  # for a loss with less rounding error
    x = rng.random((8, 3)) - [0, 0.5, 0]
    gradient = np.where(rng.random((8, 3)) < 0.5, np.nan, rng.normal(size=(8, 3)))
    fit = make_process(variant, Samples.of(x[:, :0], 1 + rng.random(8), x, y_gradient=gradient))
    vector = 0.3 * rng.normal(size=len(fit.tune(np.zeros(8, bool))[0]))

    def compute_loss(vector):
        return fit.posterior.compute_loss(vector, fit.data)

    sides = [
        scipy.optimize.approx_fprime(vector, lambda v: compute_loss(v)[0], h) for h in (1e-4, -1e-4)
    ]
    np.testing.assert_allclose(
        compute_loss(vector)[1], np.mean(sides, axis=0), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("max_solved", [60, 40])
def test_leaving_out_a_group_equals_solving_without_it(max_solved, rng, monkeypatch):
    monkeypatch.setattr(process, "MAX_SOLVED", max_solved)
    monkeypatch.setattr(process, "MIN_SOLVED", max_solved)
    x, groups = rng.random((60, 2)), np.arange(60) // 3
    y = np.sin(4 * x).prod(axis=1) + 0.02 * rng.normal(size=60)
    fit = make_process(PLAIN, Samples.of(x[:, :0], y, x))
    vector = fit.tune(np.zeros(60, bool))[0]
    solution = fit.solve(vector, mask=groups != 19)[0]
    h = solution.hyperparameters
    covariance = process.compute_covariance(
        h.embed(fit.data.inputs), solution.embedding, h.amplitudes
    )
    expected = covariance[0] @ solution.coefficients + solution.centre
    np.testing.assert_allclose(fit.solve(vector, groups)[1][-3:], expected[-3:], atol=1e-3)
    assert np.abs(expected[-3:, 0] - (y[-3:] / solution.unit - 1)).max() > 0.01


def test_a_power_law_beside_an_unrelated_output_and_idle_parameters(rng):
    x = np.c_[10 ** rng.uniform(-3, 0, (260, 2)), rng.random((260, 16))]
    y = np.c_[1e9 * x[:, 0] ** 0.5 / x[:, 1] ** 0.3, np.sin(5 * x[:, 17]), rng.normal(size=260)]
    assert (compute_error(x, y, 60)[:2] < 2e-3).all()


def test_gradients_reduce_the_error_where_some_are_unknown(rng):
    x, direction = rng.random((220, 6)), np.arange(1, 7) / 3
    y, gradient = np.sin(x @ direction) + x.prod(axis=1), np.cos(x @ direction)[:, None] * direction
    gradient += x.prod(axis=1, keepdims=True) / x
    gradient[rng.random(gradient.shape) < 0.2] = np.nan
    assert compute_error(x, y, 14, y_gradient=gradient[:14]) < compute_error(x, y, 14) / 3

    copies = add_extrapolated_copies(Samples.of(x[:, :0], y, x, y_gradient=gradient), ())[220:]
    true = np.sin(copies.params @ direction) + copies.params.prod(axis=1)
    assert np.abs(copies.y - true).mean() < np.abs(np.resize(y, len(true)) - true).mean() / 5


def test_a_moving_peak_is_predicted_as_one_peak(rng, tmp_path):
    x, time = rng.random((80, 2)), np.linspace(0, 1, 80)
    y = (1 + x[:, 1:]) * np.exp(-(((time - 0.2 - 0.6 * x[:, :1]) / 0.03) ** 2))
    model = sibcl_tf.fit_model(x_params=x[:20], y=y[:20], **SETTINGS)
    assert np.abs(model.predict_mean(x[20:]) - y[20:]).sum() / y[20:].sum() < 0.1
    model.export(tmp_path / "model.onnx")  # which compares the file with the model


@pytest.mark.parametrize(("shape", "axis"), [((40,), 0), ((40, 2), 0), ((2, 40, 3), 1)])
def test_the_arc_length_form_is_inverted(shape, axis, rng):
    curves = np.sin(np.linspace(0, 3, 40) + rng.random((5, *np.delete(shape, axis), 1)))
    curves, form = np.moveaxis(curves, -1, axis + 1), ArcLength(shape, axis)
    np.testing.assert_allclose(form.call(form.encode(curves)), curves, atol=5e-3)


def test_a_surrogate_set_reduces_the_error(rng):
    x = rng.random((350, 3))
    cheap = np.sin(7 * x[:, 0]) * np.cos(5 * x[:, 1])
    y, surrogate = 2 * cheap + x[:, 2], {"x_params_surrogate": x[200:], "y_surrogate": cheap[200:]}
    assert compute_error(x[:200], y[:200], 15, **surrogate) < 0.05


def test_each_output_has_its_own_learner(rng, tmp_path, monkeypatch):
    monkeypatch.delitem(LEARNERS, "network")
    x = rng.random((200, 4))
    y = np.c_[np.sin(2 * x[:, 0]), (x[:, 0] > 0.3) + 2.0 * (x[:, 1] > 0.5) + (x[:, 2] > 0.7)]
    model = sibcl_tf.fit_model(x_params=x, y=y, folds=2)
    kernel, trees = model.keras_model.stack.mixture_weights
    assert kernel[0] == 1 and trees[1] > 0.5
    model.export(tmp_path / "model.onnx")


def test_an_output_that_is_noise_shrinks_to_its_mean(rng, monkeypatch):
    monkeypatch.delitem(LEARNERS, "network")
    x, y = rng.random((340, 6)), rng.normal(size=340)
    assert compute_error(x, y, 40, method="auto") < min(1.08, compute_error(x, y, 40))


@pytest.fixture(scope="module")
def beams():
    """A table with a category, a smooth output and two that share their noise, and its model."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"length": rng.uniform(1, 3, 2100), "load": rng.uniform(-1, 1, 2100)})
    table["material"] = rng.choice(list(MODULI), 2100)
    noise = rng.normal(0, 0.1, 2100)
    deflection = table["length"] ** 3 * (2 + table["load"]) / table["material"].map(MODULI)
    y = np.c_[deflection, table["load"] + noise, table["length"] - noise]
    return table[100:], y[100:], sibcl_tf.fit_model(x_params=table[:100], y=y[:100], **SETTINGS)


def test_a_category_is_unordered_and_an_unknown_level_is_outside(beams, tmp_path):
    table, y, model = beams
    np.testing.assert_allclose(model.predict_mean(table)[:, 0], y[:, 0], rtol=0.01)
    known = table[:1].assign(length=2.0, load=0.0)
    assert [model.predict(t)["outside"][0] for t in (known, known.assign(material="tin"))] == [0, 1]
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = session.run(["y"], {"params": np.float32([[2, 0, 1]])})[0]  # the second sorted level
    assert exported[0, 0] == pytest.approx(16 / MODULI["steel"], rel=0.01)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_at_any_level(beams, coverage):
    table, y, model = beams
    prediction = model.predict(table, coverage=coverage)
    covered = (prediction["lower"] <= y) & (y <= prediction["upper"])
    assert covered[:, 1:].mean() == pytest.approx(coverage, abs=0.07)


def test_the_noise_is_told_apart_from_the_models_error(beams, tmp_path):
    table, _, model = beams
    prediction = model.predict(table)
    for name in ("std", "noise_std"):
        np.testing.assert_allclose(prediction[name][:, 1:].mean(axis=0), 0.1, rtol=0.3)
    assert prediction["noise_std"][:, 0].max() < 1e-3
    assert "noise floor" in format_run_summary(model.result, tmp_path)


def test_draws_have_the_intervals_width_and_the_errors_correlation(beams):
    table, _, model = beams
    draws, prediction = (
        model.sample_predictions(table[:2], sample_count=4000),
        model.predict(table[:2]),
    )
    covered = (prediction["lower"] <= draws) & (draws <= prediction["upper"])
    np.testing.assert_allclose(covered.mean(axis=0), 0.9, atol=0.02)
    assert np.corrcoef(draws[:, 0, 1:].T)[0, 1] < -0.9
    assert abs(np.corrcoef(draws[:, :, 1].T)[0, 1]) < 0.05


def test_the_gradient_of_a_prediction(beams):
    table, y, model = beams
    gradient = model.predict_gradient(table[:20])
    assert gradient.shape == (20, 3, 3) and np.isnan(gradient[..., 2]).all()
    np.testing.assert_allclose(gradient[:, 0, 0], 3 * y[:20, 0] / table["length"][:20], rtol=0.02)


@pytest.mark.parametrize("coverage", [0, 1, 90, "high", np.nan])
def test_a_bad_level_is_refused(beams, coverage):
    with pytest.raises(sibcl_tf.InputError, match="coverage=.* must be between 0 and 1"):
        beams[2].predict(beams[0], coverage=coverage)


def test_a_run_draws_its_parameters_with_their_text(rng, tmp_path, draw_figures):
    table = pd.DataFrame({r"$\a$": rng.random(12), "kind": [r"$\b$", "c"] * 6})
    sibcl_tf.train(x_params=table, y=table[r"$\a$"] ** 2, **SETTINGS, run_dir=tmp_path)
    assert (tmp_path / "figures" / "parameters.png").stat().st_size > 5000


def test_the_figure_shows_the_parameters_that_matter(beams):
    table, y, _ = beams
    parameters = {name: np.array(table[name].tolist()) for name in table}
    assert rank_parameters(parameters, y[:, 0]) == ["length", "material", "load"]
