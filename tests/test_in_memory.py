"""`fit_model`, and a `Model` that has no run directory."""

import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_data_leakage import FAST_SETTINGS

import sibcl_tf
from sibcl_tf import InputError

STORED_RUNS = Path(__file__).parent / "data" / "runs"


def assert_same_prediction(first, second, **inputs):
    actual, expected = first.predict(**inputs), second.predict(**inputs)
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values)


@pytest.fixture(scope="module")
def table():
    params = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["load", "width"])
    return params, pd.DataFrame({"stress": params.load / (1 + params.width), "mass": params.width})


@pytest.fixture(scope="module")
def model(table):
    return sibcl_tf.fit_model(x_params=table[0], y=table[1], method="kernel")


def test_fitting_writes_and_prints_nothing_and_a_saved_model_serves_init_from(
    rng, tmp_path, monkeypatch, capfd, caplog
):
    x, writes = rng.random((60, 4)), []
    y = np.r_[np.nan, x[1:].sum(axis=1)]
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING, "sibcl_tf"):
        patch.setattr("os.mkdir", lambda *arguments, **_: writes.append(arguments))
        model = sibcl_tf.fit_model(
            x[:20], y[:20], x_surrogate=x[20:], y_surrogate=y[20:], **FAST_SETTINGS
        )
    assert not writes and not any(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert "left out 1 of 20" in caplog.text and "left out 1 of 20" in model.result["notes"][0]

    pickle.loads(pickle.dumps(model)).save("saved")
    loaded = sibcl_tf.load("saved")
    assert_same_prediction(loaded, model, x=x)
    assert loaded.result == model.result
    assert loaded.result["package_version"] == sibcl_tf.__version__
    again = sibcl_tf.fit_model(x[:20], y[:20], init_from="saved")
    np.testing.assert_allclose(again.predict_mean(x), model.predict_mean(x), rtol=1e-6)


def test_it_gives_the_model_of_train(model, table, tmp_path):
    trained = sibcl_tf.train(x_params=table[0], y=table[1], method="kernel", run_dir=tmp_path)
    assert_same_prediction(model, trained, x_params=table[0] + 0.01)
    model.save(tmp_path)  # which holds this run already
    assert model.run_dir == tmp_path


def test_names_repr_and_predict_mean(model, table):
    assert isinstance(model, sibcl_tf.Model)
    assert model.schema.parameter_names == ("load", "width")
    assert model.schema.output_names == ("stress", "mass")
    assert "method='kernel', n_labels=30" in repr(model) and "'stress', 'mass'" in repr(model)
    expected = model.predict(x_params=table[0])["y"]
    np.testing.assert_array_equal(model.predict_mean(table[0][["width", "load"]]), expected)


def test_a_pickle_predicts_the_same_in_a_new_process(model, table):
    script = """import pickle, sys
model, params = pickle.load(sys.stdin.buffer)
pickle.dump(model.predict(params), sys.stdout.buffer)"""
    params = table[0].to_numpy() + 0.01
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((model, params)), capture_output=True
    )
    assert done.stderr == b""
    np.testing.assert_allclose(pickle.loads(done.stdout)["upper"], model.predict(params)["upper"])


def test_a_run_of_format_1_can_be_saved_again_but_not_over_another(model, tmp_path):
    old = sibcl_tf.load(STORED_RUNS / "1-data")
    old.save(tmp_path)
    labelled = np.load(tmp_path / "labelled.npz")
    inputs = {name: labelled[name] for name in ("x", "x_params")}
    assert_same_prediction(sibcl_tf.load(tmp_path), old, **inputs)
    with pytest.raises(InputError, match="holds another finished run"):
        model.save(tmp_path)


def test_keywords_that_need_files_are_refused(table):
    with pytest.raises(InputError, match="use `train` for `run_dir`"):
        sibcl_tf.fit_model(x_params=table[0], y=table[1], run_dir="run")
