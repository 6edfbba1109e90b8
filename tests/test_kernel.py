import functools

import numpy as np
import pytest
import scipy.optimize

import sibcl_tf
from sibcl_tf.learners.kernel import fitting
from sibcl_tf.learners.kernel.covariance import Hyperparameters, compute_covariance
from sibcl_tf.learners.kernel.process import GaussianProcess, MarginalLikelihood
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.model import diffusion
from sibcl_tf.model.tuning import TableConfig, TuningConfig
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import parse_invariances, point_operations


def train_kernel(run_dir, **arrays):
    return sibcl_tf.train(**arrays, method="kernel", run_dir=run_dir)


def make_small_process(names, dim, rng):
    """Six labels, each a scalar and a vector, of inputs that are two vectors."""
    operations = point_operations(parse_invariances(names, (2,) * dim), dim)
    features, targets = (
        ArrayType.joining((), words, dim).images(rng.normal(size=(6, size)), operations)
        for words, size in ((["vector"] * 2, 2 * dim), (["scalar", "vector"], 1 + dim))
    )
    group_ids = np.repeat([0, 1], dim)
    return features, group_ids, targets, GaussianProcess(features, group_ids, targets, operations)


@pytest.mark.parametrize(
    ("names", "dim"), [("flip", 1), ("rotate", 2), ("mirror", 2), ("rotate", 3)]
)
def test_the_blocks_are_a_process_on_all_images(names, dim, rng):
    features, _, targets, process = make_small_process(names, dim, rng)
    weights = process.expand_to_features(np.log([0.3, 0.1, 0.2, 0.05, 1, 0.5, 0.01]))
    x, y = (values.reshape(-1, values.shape[-1]) for values in (features, targets))
    matrix, order = compute_covariance(x, x, weights) + 0.01 * np.eye(len(x)), features.shape[1]
    expected = np.linalg.solve(matrix, y)[::order]
    np.testing.assert_allclose(
        process.solve_coefficients(weights, np.arange(6)), expected, atol=1e-8
    )

    rest = slice(2 * order, None)  # without the first two labels, which are one group
    predicted = matrix[[0, order], rest] @ np.linalg.solve(matrix[rest, rest], y[rest])
    residuals = process.compute_leave_group_out_residuals(weights, np.arange(6), [np.arange(2)])
    np.testing.assert_allclose(residuals[:2], targets[:2, 0] - predicted, atol=1e-8)


def test_the_gradient_of_the_evidence(rng):
    features, group_ids, _, process = make_small_process("mirror", 2, rng)
    likelihood = MarginalLikelihood(features, group_ids, process._compress_targets(np.arange(6)))
    start = rng.normal(-1, 0.5, 7)

    def loss(log_values):
        return likelihood.compute_loss(Hyperparameters.from_log_values(log_values))

    expected = scipy.optimize.approx_fprime(start, lambda values: loss(values)[0], 1e-6)
    np.testing.assert_allclose(loss(start)[1] * np.exp(start), expected, atol=1e-4)


@pytest.mark.parametrize("periodic", [(True, True), (False, False), (True, False)])
def test_diffusion_across_and_along_layers(periodic):
    layers = np.broadcast_to((np.arange(8) < 2)[:, None, None], (1, 8, 8, 1))
    values, _ = diffusion.DiffusionFeatures(0, 0, 1, periodic).call(layers)
    tensors, contrasts = np.reshape(values, (4, -1))[:, :3], np.array(diffusion.CONTRASTS)
    np.testing.assert_allclose(np.exp(tensors[:, 0]), 1 / (0.75 + 0.25 / contrasts), rtol=1e-5)
    np.testing.assert_allclose(np.exp(tensors[:, 1]), 0.75 + 0.25 * contrasts, rtol=1e-5)
    np.testing.assert_allclose(tensors[:, 2], 0, atol=1e-5)


def test_diffusion_from_a_source_between_cold_walls():
    _, fields = diffusion.DiffusionFeatures(0, 0, 1, [False]).call(np.zeros((1, 64, 1)))
    position = (np.arange(64) + 0.5) / 64
    np.testing.assert_allclose(fields[0, :, 1], position * (1 - position) / 2, atol=1e-4)


def test_a_smooth_function_of_one_parameter(tmp_path, rng):
    load = rng.uniform(300, 900, 300)
    y = 2 + np.sin(load / 100)
    arrays = {"x_params": load[:100], "y": y[:100], "x_params_test": load[100:], "y_test": y[100:]}
    model = train_kernel(tmp_path, **arrays)
    assert model.result["test_error"] < 1e-4
    assert model.predict(x_params=[450.0])["y"] == pytest.approx(2 + np.sin(4.5), rel=1e-4)


def test_a_label_set_by_the_texture_of_single_cells(tmp_path, rng):
    flips = rng.random((200, 1024)) < rng.uniform(0.1, 0.9, (200, 1))
    x = np.cumsum(flips, axis=1) % 2
    y = np.abs(np.diff(x)).mean(axis=1)
    model = train_kernel(tmp_path, x=x[:100], y=y[:100], x_test=x[100:], y_test=y[100:])
    assert model.result["test_error"] < 0.01


def test_labels_over_many_decades_beside_a_column_of_zeros(tmp_path, rng):
    power = rng.uniform(-11, 0, 160)
    y = np.column_stack([10**power, np.zeros(160)])
    for method, settings in (("kernel", {}), ("sl", {"folds": 2, "finetune_epochs": 3})):
        model = sibcl_tf.train(
            x_params=power[:60], y=y[:60], method=method, run_dir=tmp_path / method, **settings
        )
        predicted = model.predict(x_params=power[60:])["y"]
        assert np.median(np.abs(np.log10(predicted[:, 0]) - power[60:])) < 0.2
        assert not predicted[:, 1].any()


def test_a_tensor_stays_positive_definite_and_has_named_errors(tmp_path, rng):
    x = rng.normal(size=(240, 3, 3)) * np.repeat([1, 3], [40, 200])[:, None, None]
    a, b = x[:, 2, 1] - x[:, 0, 1], x[:, 1, 2] - x[:, 1, 0]
    y = np.column_stack([a * a + 0.01, b * b + 0.01, a * b])
    declared = {"invariances": "mirror", "y_components": "tensor", "y_names": ["xx", "yy", "xy"]}
    model = train_kernel(tmp_path, x=x[:40], y=y[:40], **declared)
    xx, yy, xy = model.predict(x[40:])["y"].T
    assert (xx > 0).all() and (xx * yy > xy**2).all()
    stored = np.load(tmp_path / "labelled.npz")
    expected = np.abs(stored["out_of_fold"] - y[:40]).sum(axis=0) / np.abs(y[:40]).sum(axis=0)
    assert list(model.result["output_errors"]) == ["xx", "yy", "xy"]
    np.testing.assert_allclose(list(model.result["output_errors"].values()), expected)


def test_a_cheap_curve_is_an_input(tmp_path, rng, run_failing_command):
    load, low_fidelity = rng.random(60), rng.normal(size=(60, 200))
    y = 3 * low_fidelity + np.sin(3 * load)[:, None]
    model = train_kernel(tmp_path, x_params=load[:30], y=y[:30], y_cheap=low_fidelity[:30])
    predicted = model.predict(x_params=load[30:], y_cheap=low_fidelity[30:])["y"]
    assert np.abs(predicted - y[30:]).mean() < 0.03
    np.savez(tmp_path / "new.npz", x_params=load)
    files = f"--inputs={tmp_path / 'new.npz'}", f"--outputs={tmp_path / 'y.npz'}"
    assert "y_cheap is missing" in run_failing_command("predict", f"--run_dir={tmp_path}", *files)


def test_a_surrogate_on_a_coarser_grid_with_another_label(tmp_path, rng):
    coarse = rng.random((420, 3))
    hard = np.sin(7 * coarse[:, 0]) * np.cos(5 * coarse[:, 1]) + coarse[:, 2]
    x, y = np.repeat(coarse, 2, axis=1), 5 + 2 * hard
    arrays = {"x": x[:20], "y": y[:20], "x_test": x[20:120], "y_test": y[20:120]}
    arrays |= {"x_surrogate": coarse[120:], "y_surrogate": np.outer(hard[120:], [1, -1])}
    result = train_kernel(tmp_path, **arrays).result
    assert result["test_error"] < result["learners"][0]["test_error"] / 5


def test_the_tuning_is_applied_and_recorded_outside_the_identity(rng, monkeypatch):
    params = rng.random((20, 2))
    arrays = {"x_params": params, "y": np.sin(4 * params[:, 0]), "method": "kernel"}
    default = sibcl_tf.fit_model(**arrays).result
    tuning = TuningConfig(table=TableConfig(max_iterations=1))
    make_context = functools.partial(TrainingContext, tuning=tuning)
    monkeypatch.setattr("sibcl_tf.runs.fitting.TrainingContext", make_context)
    changed = sibcl_tf.fit_model(**arrays).result
    assert [r["tuning"]["table"]["max_iterations"] for r in (default, changed)] == [60, 1]
    assert changed["validation_error"] > default["validation_error"]
    assert changed["identity"] == default["identity"]


def test_many_labels_are_solved_in_parts(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_SOLVED", 60)
    load = rng.random((400, 2))
    y = 2 + np.sin(4 * load[:, 0]) * load[:, 1]
    arrays = {"x": load[:300], "y": y[:300], "x_test": load[300:], "y_test": y[300:], "grid": "2"}
    result = train_kernel(tmp_path, **arrays).result
    assert max(result["test_error"], result["validation_error"]) < 1e-3
