"""Predictions and scores must not depend on the labels' units, sign or noise distribution."""

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.model.transforms import find_zero_bounds
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.metrics import pooled_relative_error
from sibcl_tf.problems.outputs import score_outputs
from sibcl_tf.problems.problem import Problem


def train_kernel(run_dir, params, y, **settings):
    return sibcl_tf.train(
        x_params=params, y=y, method="kernel", run_dir=run_dir, **{"folds": 2} | settings
    )


def test_the_unit_of_an_output_changes_no_prediction(rng, tmp_path):
    params, factors = rng.random((70, 2)), np.array([2.0**30, 2.0**-30])
    y = np.c_[np.exp(6 * params.prod(axis=1)), 1.1 + np.sin(7 * params).prod(axis=1)]
    models = [
        train_kernel(tmp_path / name, params[:40], y[:40] * scale)
        for name, scale in (("a", factors), ("b", 1 / factors))
    ]
    first, second = (model.predict(x_params=params[40:]) for model in models)
    for name in ("y", "lower", "upper"):
        np.testing.assert_allclose(first[name] / factors, second[name] * factors, rtol=1e-3)
    assert models[0].result["output_r2"] == pytest.approx(models[1].result["output_r2"], rel=1e-3)


def test_many_outputs_are_listed_worst_first(rng, tmp_path, capsys):
    params = rng.random((30, 1))
    y = np.sin(params + np.arange(20))
    y[:, 13] = rng.normal(size=30)
    train_kernel(tmp_path, params, y)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "by output" in line)
    assert line.split()[2] == "y[13]" and "R²" in line and line.endswith("and 14 more")


@pytest.mark.parametrize("quantity_axis", [1, 2])
def test_each_quantity_of_a_time_series_is_scored(quantity_axis, rng):
    true = rng.normal(size=(40, 50, 2)) * [1e9, 1] + np.linspace(0, 30, 50)[:, None]
    predicted = np.stack([true[..., 0], true[..., 1].mean(axis=0) + 0 * true[..., 1]], axis=-1)
    true, predicted = (np.moveaxis(values, 2, quantity_axis) for values in (true, predicted))
    layout = Layout(input_shape=(4,), label_shape=true.shape[1:])
    problem = Problem(name="data", layout=layout, metric=pooled_relative_error)
    names = ["y[0, :]", "y[1, :]"] if quantity_axis == 1 else ["y[:, 0]", "y[:, 1]"]
    r2 = score_outputs(problem, (), predicted, true)["output_r2"]
    assert r2 == pytest.approx(dict(zip(names, [1, 0], strict=True)), abs=1e-9)


def test_positive_labels_allow_a_negative_prediction(rng, tmp_path):
    def compute_margin(params):
        return 100 * params[:, 0] ** 2 + 30 * params[:, 1] - 70

    params, new = 0.9 + rng.random((60, 2)) ** 2, np.array([[0.7, 0.4]])
    prediction = train_kernel(tmp_path, params, compute_margin(params)).predict(x_params=new)
    assert prediction["y"] == pytest.approx(compute_margin(new), abs=0.5)
    assert prediction["lower"] < prediction["y"] < prediction["upper"] < 0


def test_many_zeros_bound_the_prediction(rng, tmp_path):
    params = rng.random((260, 2))
    y = np.maximum(params.sum(axis=1) - 1, 0)
    model = train_kernel(tmp_path, params[:60], y[:60], label_transform="standard")
    assert model.predict(x_params=params[60:])["lower"].min() == 0


def test_only_labels_that_pile_up_at_zero_show_a_bound(rng):
    u = rng.random(100)
    y = np.c_[u, np.maximum(u - 0.3, 0), 10 ** (-6 * u), np.maximum(u - 0.3, 0) - 1e-3]
    assert find_zero_bounds(ArrayType((4,)), y).tolist() == [[False, True, True, False]]
    fixed_wall = np.c_[np.zeros(100), 1 + u, 2 + u]
    assert not find_zero_bounds(ArrayType((3,), (0,), dim=1), fixed_wall).any()


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "kernel"},
        {"method": "sl", "label_transform": "log"},
        {"method": "sl", "label_transform": "standard", "finetune_loss": "absolute"},
    ],
    ids=["kernel", "logarithm", "absolute loss"],
)
def test_skewed_noise_gives_the_mean(settings, rng, tmp_path):
    params = rng.random(200)
    y = np.exp(params) * rng.lognormal(0, 0.83, 200)
    sizes = {"folds": 2, "width": 16, "finetune_epochs": 2, "finetune_steps": 100}
    model = sibcl_tf.train(x_params=params, y=y, **settings, **sizes, run_dir=tmp_path)
    assert model.predict(x_params=params)["y"].mean() == pytest.approx(y.mean(), rel=0.07)
