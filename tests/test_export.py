"""Exports agree with their model in every output, or are not written."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import sibcl_tf
from sibcl_tf.errors import InputError
from sibcl_tf.runs import onnx_export
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.export_check import ExportCheck
from sibcl_tf.runs.onnx_predict import OUTPUTS


def sample_arrays(rng, count):
    """A narrow sweep at 10 GHz, with one output learnt as a logarithm and one that cannot be."""
    x, detuning = rng.random((count, 6)), rng.random(count)
    y = np.column_stack([1e-9 * np.exp(4 * detuning), 1e6 * (x.mean(axis=1) - detuning)])
    return {"x": x, "x_params": 1e10 + 1e4 * detuning[:, None]}, y


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    inputs, y = sample_arrays(np.random.default_rng(0), 30)
    settings = {"method": "kernel", "folds": 2, "label_transform": "log"}
    return sibcl_tf.train(**inputs, y=y, **settings, run_dir=tmp_path_factory.mktemp("sweep"))


@pytest.mark.parametrize("name", ["model.onnx", "saved_model"])
def test_an_export_takes_float64_only_where_float32_loses_precision(name, model, rng, tmp_path):
    model.export(tmp_path / name)
    inputs, _ = sample_arrays(rng, 5)
    inputs["x"] = inputs["x"].astype("f4")
    feeds = {"x": inputs["x"], "params": inputs["x_params"]}
    if name == "saved_model":
        loaded = tf.saved_model.load(str(tmp_path / name))
        actual = loaded.signatures["serving_default"](**feeds)
    else:
        outputs = onnxruntime.InferenceSession(tmp_path / name).run(OUTPUTS, feeds)
        actual = dict(zip(OUTPUTS, outputs, strict=True))
    expected = model.predict(**inputs)
    for output in OUTPUTS:
        np.testing.assert_allclose(actual[output], expected[output], rtol=1e-5)


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_output_is_checked_on_its_own_scale(output, model):
    def predict_wrongly(inputs):
        prediction = model.predict(inputs["x"], inputs["params"])
        values = prediction[output]
        return prediction | {output: ~values if output == "outside" else values * [1.01, 1]}

    check = ExportCheck(model.keras_model, RunDirectory(model.run_dir).load_labelled())
    with pytest.raises(InputError, match=f"it gives {output}="):
        check.verify(predict_wrongly, {"x": "float64", "params": "float64"})


def test_a_wrong_conversion_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "run_session", lambda *_: {"y": np.zeros((8, 2))})
    with pytest.raises(InputError, match="not written, because it gives y=0.0"):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_bfloat16_network_exports(rng, tmp_path):
    x = rng.random((12, 8)).astype("f4")
    settings = {"method": "sl", "encoder": "conv", "precision": "mixed_bfloat16", "width": 8}
    settings |= {"folds": 2, "finetune_epochs": 1, "finetune_steps": 2}
    model = sibcl_tf.train(x, x.mean(axis=1), **settings, run_dir=tmp_path / "run")
    model.export(tmp_path / "model.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["y"], {"x": x})
    np.testing.assert_allclose(y, model.predict(x)["y"], rtol=0.01)
