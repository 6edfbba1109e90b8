"""The default method for a user's arrays, through whole runs."""

import functools
import json
import random

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.ndimage
import tensorflow as tf
from test_resume import assert_same_model, interrupt  # noqa: F401

import sibcl_tf
from sibcl_tf.config import format_flags
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.main import main
from sibcl_tf.model.tuning import StackConfig, TuningConfig
from sibcl_tf.runs.job import Request, resolve_run
from sibcl_tf.training import distillation

FAST_SETTINGS = {
    "method": "auto",
    "encoder": "dense",
    "width": 16,
    "folds": 2,
    "pretrain_epochs": 2,
}
FAST_SETTINGS |= {"surrogate_steps": 5, "finetune_epochs": 2, "finetune_steps": 5}


def force_networks(monkeypatch):
    """Disable pruning, and give the networks all of the mixture's weight."""
    tuning = TuningConfig(stack=StackConfig(pruning_ratio=1e30, ensemble_error_multiplier=0))
    make_context = functools.partial(TrainingContext, tuning=tuning)
    monkeypatch.setattr("sibcl_tf.runs.fitting.TrainingContext", make_context)


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    load = rng.random((200, 2))
    y = np.column_stack([2 + np.sin(5 * load[:, 0]) * load[:, 1], np.abs(load[:, 0] - 0.5)])
    sets = {"x_params": load[:30], "y": y[:30], "x_params_test": load[30:130], "y_test": y[30:130]}
    return sets | {"x_params_surrogate": load[130:], "y_surrogate": rng.random((70, 2))}


@pytest.fixture(scope="module")
def command(arrays, tmp_path_factory):
    path = tmp_path_factory.mktemp("auto") / "data.npz"
    np.savez(path, **arrays, comments=np.zeros(3))
    return [f"--data={path}", "--y_names=wave,kink", *format_flags(FAST_SETTINGS)]


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    assert main([*command, f"--run_dir={run_dir}"]) == 0
    return run_dir


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("auto", "pooled")),
        ({"field": True}, ("auto", "operator")),
        ({"field": True, "method": "sibcl"}, ("sibcl", "dilated")),
        ({"encoder": "cosine"}, ("sibcl", "cosine")),
        ({"method": "sl"}, ("sl", "conv")),
        ({"preset": "study"}, ("sibcl", "plain")),
    ],
)
def test_what_runs_by_default(settings, expected, rng):
    data = check_training_arrays({"x": rng.random((9, 8)), "y": rng.random((9, 8))})
    config = resolve_run(Request(settings, data)).experiment.config
    assert (config.method, config.encoder) == expected


def test_a_harmful_surrogate_and_poor_networks_cost_nothing(run, command, arrays, capsys):
    model = sibcl_tf.load(run)
    learners = {learner["name"]: learner for learner in model.result["learners"]}
    assert [learners[n]["validated_on"] for n in ("network", "network, pre-trained")] == [15, 15]
    assert model.result["test_error"] < 1.1 * min(
        one["test_error"] or 1 for one in learners.values()
    )
    y = model.predict(x_params=arrays["x_params_test"])["y"]
    error = np.abs(y - arrays["y_test"]).sum() / arrays["y_test"].sum()
    assert error == pytest.approx(model.result["test_error"]) and error < 0.02

    assert main([f"--flagfile={run / 'run.flags'}", f"--run_dir={run}"]) == 0
    finished, _, *lines = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert "finished already" in finished
    assert lines[:2] == ["input 2 parameters", "label 2 values"]
    assert lines[3:5] == ["not used comments", "device CPU"]
    assert any(line.startswith("by output wave") and "kink" in line for line in lines)


def test_it_resumes_and_shares_work_among_devices(command, tmp_path, interrupt, monkeypatch):  # noqa: F811
    force_networks(monkeypatch)
    whole, broken, shared = ([*command, f"--run_dir={tmp_path / name}"] for name in "abc")
    interrupt(whole)
    interrupt(broken, at="network_pre-trained/finetune 4")
    # The first fold's validation is logged again, and then the second fold goes on.
    assert interrupt(broken)[:2] == [f"network_pre-trained/finetune {epoch}" for epoch in (2, 4)]
    assert_same_model(tmp_path / "b", tmp_path / "a")
    interrupt([*shared, "--distribute=mirrored"])
    one, two = (json.loads((tmp_path / name / "result.json").read_text()) for name in "ac")
    for ours, theirs in zip(one["learners"], two["learners"], strict=True):
        assert ours["test_error"] == pytest.approx(theirs["test_error"], rel=1e-4)


def test_suggest_then_init_from_then_export(run, arrays, tmp_path):
    first, pool = sibcl_tf.load(run), arrays["x_params_test"]
    chosen = first.suggest(x_params=np.vstack([pool[:70], arrays["x_params"]]), count=20)
    assert len(set(chosen)) == 20 and chosen.max() < 70
    more = {
        name: np.vstack([arrays[name], arrays[f"{name}_test"][chosen]])
        for name in ("x_params", "y")
    }
    model = sibcl_tf.train(**more, init_from=run, run_dir=tmp_path / "run")
    assert "kernel, by output, surrogate" in [row["name"] for row in model.result["learners"]]
    assert model.result["pretraining_digest"] == first.result["pretraining_digest"]
    before, after = (m.predict(x_params=pool[70:])["y"] for m in (first, model))
    assert (
        np.abs(after - arrays["y_test"][70:]).mean() < np.abs(before - arrays["y_test"][70:]).mean()
    )
    model.export(tmp_path / "exported")
    exported = tf.saved_model.load(str(tmp_path / "exported"))
    np.testing.assert_allclose(exported.predict(params=pool[70:]), after, atol=1e-8)


def test_the_callers_random_numbers_and_keras_settings_are_left_alone(
    arrays, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    states = random.getstate(), np.random.get_state()[1].tolist()
    keras.config.set_image_data_format("channels_first")
    keras.config.set_dtype_policy("mixed_float16")
    try:
        x, settings = (
            np.tile(arrays["x_params"], 3),
            FAST_SETTINGS | {"method": "sl", "encoder": "conv"},
        )
        model = sibcl_tf.train(x, arrays["y"], **settings, run_dir="~/run")
        model.export("~/exported")
        assert model.predict(x)["y"].shape == (30, 2) and (tmp_path / "exported").is_dir()
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_image_data_format("channels_last")
        keras.config.set_dtype_policy("float32")
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


def test_complex_labels_and_named_columns(tmp_path, rng):
    table = pd.DataFrame(rng.random((50, 2)), columns=["phase", "size"])
    y = (table["size"] * np.exp(1j * table["phase"])).to_numpy()
    model = sibcl_tf.train(x_params=table[:40], y=y[:40], method="kernel", run_dir=tmp_path)
    predicted = model.predict(x_params=table[40:][["size", "phase"]])["y"]
    np.testing.assert_allclose(predicted, y[40:], atol=1e-3)


def test_predict_reads_with_the_keys_of_the_run(tmp_path, rng, run_failing_command):
    a, path = rng.random((20, 6)), tmp_path / "two\nlines.mat"
    scipy.io.savemat(path, {"x": np.linspace(0, 1, 6), "a": a, "u": a.sum(axis=1)})
    flags = ["--keys=x:a,y:u", "--method=kernel", f"--run_dir={tmp_path / 'run'}"]
    assert "a line break" in run_failing_command(f"--data={path}", *flags)
    path = path.rename(tmp_path / "d.mat")
    assert main([f"--data={path}", *flags]) == 0
    assert main(["predict", flags[-1], f"--inputs={path}", f"--outputs={tmp_path / 'y.npz'}"]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], a.sum(axis=1), rtol=1e-4)


def test_a_field_with_a_surrogate_on_a_coarser_grid(tmp_path, rng, draw_figures):
    x = scipy.ndimage.gaussian_filter1d(rng.normal(size=(260, 16)), 2)
    y = np.tanh(3 * x) * np.cos(9 * x[:, ::-1].mean(axis=1, keepdims=True))
    arrays = {"x": x[:12], "y": y[:12], "x_test": x[12:60], "y_test": y[12:60]}
    arrays |= {"x_surrogate": x[60:], "y_surrogate": y[60:].reshape(-1, 8, 2).mean(axis=2)}
    settings = FAST_SETTINGS | {
        "encoder": "operator",
        "xla": "off",
        "field": True,
        "invariances": "flip",
    }
    result = sibcl_tf.train(**arrays, **settings, run_dir=tmp_path).result
    assert result["pretraining_phases"] == ["surrogate"]
    assert result["test_error"] < result["learners"][0]["test_error"] / 1.5


@pytest.fixture
def field_data(rng, monkeypatch):
    force_networks(monkeypatch)
    x = scipy.ndimage.gaussian_filter1d(rng.normal(size=(130, 16)), 2)
    y = np.abs(np.cumsum(x, axis=1) - np.cumsum(x[:, ::-1], axis=1)[:, ::-1])
    settings = FAST_SETTINGS | {
        "encoder": "operator",
        "xla": "off",
        "field": True,
        "invariances": "flip",
    }
    return x, y, settings | {"finetune_steps": 150}


def test_a_diverged_student_is_not_shipped(field_data, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "LEARNING_RATE_FACTOR", 300)
    x, y, settings = field_data
    model = sibcl_tf.train(
        x[:30], y[:30], x_test=x[30:], y_test=y[30:], **settings, run_dir=tmp_path
    )
    assert model.keras_model.stack.members[0].student is None
    assert model.result["test_error"] < 1.5 * model.result["validation_error"]


def test_one_network_predicts_a_field_as_well_as_its_teachers(field_data, tmp_path):
    x, y, settings = field_data
    model = sibcl_tf.train(x[:30], y[:30], **settings, run_dir=tmp_path)
    predicted, (ensemble,) = model.predict(x[30:])["y"], model.keras_model.stack.members
    np.testing.assert_allclose(model.predict(x[30:, ::-1])["y"][:, ::-1], predicted, atol=1e-5)
    ensemble.student = None
    taught = model.keras_model(x[30:]).numpy()
    assert not np.allclose(predicted, taught, atol=1e-3)
    assert np.abs(predicted - y[30:]).mean() < 1.1 * np.abs(taught - y[30:]).mean()


def test_a_task_can_use_kernels(tiny_flags, tmp_path):
    command = ["--task=tise2d", "--method=kernel", "--n_labels=40", f"--run_dir={tmp_path}"]
    assert main([*command, *tiny_flags, "--n_surrogate=200"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["test_error"] < result["baselines"]["constant"] / 5


@pytest.mark.parametrize(
    ("count", "preset", "length"), [(100, "accurate", 4), (1000, "quick", 6.3)]
)
def test_longer_training_has_a_lower_rate(count, preset, length, rng):
    def config(count, preset):
        data = check_training_arrays({name: rng.random((count, 16)) for name in "xy"})
        return resolve_run(Request({"field": True, "preset": preset}, data)).experiment.config

    short, long = config(100, "quick"), config(count, preset)
    assert long.finetune_steps == pytest.approx(length * short.finetune_steps, rel=0.01)
    assert long.finetune_rate == pytest.approx(short.finetune_rate / length**0.5, rel=0.01)
