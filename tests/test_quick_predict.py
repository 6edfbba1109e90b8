"""The `predict` command on a run's ONNX cache."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import sibcl_tf
from sibcl_tf.log import log_to_stderr
from sibcl_tf.main import main
from sibcl_tf.runs import onnx_export, onnx_predict
from sibcl_tf.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, enable_onnx_cache):
    """A run with a complex label, and a parameter whose offset exceeds float32's precision."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("copied")
    x, phase = rng.random((34, 12)), rng.random(34)
    arrays = {"x": x, "x_params": 1e9 + phase, "y": x.mean(axis=1) * np.exp(1j * phase)}
    np.savez(directory / "new.npz", **{name: arrays[name][30:] for name in ("x", "x_params")})
    labelled = {name: values[:30] for name, values in arrays.items()}
    with enable_onnx_cache():
        return sibcl_tf.train(
            **labelled, method="kernel", folds=2, run_dir=directory / "run"
        ).run_dir


def load_inputs(run_dir):
    return RunDirectory(run_dir).load_labelled()[:3].inputs


def test_the_command_needs_no_tensorflow_and_agrees_with_python(run_dir):
    script = """
import os, sys
from sibcl_tf.main import main
del os.environ["ORT_DISABLE_TELEMETRY"]
assert main(["predict", "--run_dir=run", "--inputs=new.npz", "--outputs=y.npz"]) == 0
assert not {"tensorflow", "keras"} & sys.modules.keys()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", script], cwd=run_dir.parent, check=True)
    written = np.load(run_dir.parent / "y.npz")
    expected = sibcl_tf.load(run_dir).predict(**np.load(run_dir.parent / "new.npz"))
    assert written.keys() == expected.keys()
    for name, values in expected.items():
        assert written[name].dtype == values.dtype
        np.testing.assert_allclose(written[name], values, rtol=1e-6)


def test_large_inputs_fall_back_to_tensorflow(run_dir, monkeypatch):
    assert onnx_predict.predict_with_onnx(RunDirectory(run_dir), load_inputs(run_dir))
    monkeypatch.setattr(onnx_predict, "MAX_ELEMENTS", 1)
    assert onnx_predict.predict_with_onnx(RunDirectory(run_dir), load_inputs(run_dir)) is None


def test_a_damaged_cache_is_ignored(run_dir, tmp_path, capfd):
    copied_dir = shutil.copytree(run_dir, tmp_path / "run")
    (copied_dir / "predict.onnx").write_bytes((run_dir / "predict.onnx").read_bytes()[:2000])
    files = f"--inputs={run_dir / 'labelled.npz'}", f"--outputs={tmp_path / 'y.npz'}"
    capfd.readouterr()
    assert main(["predict", f"--run_dir={copied_dir}", *files]) == 0
    assert capfd.readouterr().err == ""
    y = np.load(run_dir / "labelled.npz")["y"] @ [1, 1j]
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], y, atol=0.02)


def test_a_stale_cache_is_ignored(run_dir, tmp_path):
    copied_dir = shutil.copytree(run_dir, tmp_path / "run")
    model = sibcl_tf.load(copied_dir).keras_model
    model.interval.base_half_width.assign(2 * model.interval.base_half_width)
    model.save(copied_dir / "model.keras")
    assert onnx_predict.predict_with_onnx(RunDirectory(copied_dir), load_inputs(run_dir)) is None


@pytest.mark.parametrize("defect", ["nan", "external_data"])
def test_a_defective_cache_falls_back_to_the_model(defect, run_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(run_dir, tmp_path / "run"))
    proto = onnx.load("predict.onnx")
    if defect == "nan":
        (producer,) = (node for node in proto.graph.node if "lower" in node.output)
        producer.output[0] = "finite_lower"
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(np.nan), "nan"))
        proto.graph.node.append(onnx.helper.make_node("Add", ["finite_lower", "nan"], ["lower"]))
    onnx.save(proto, "predict.onnx", save_as_external_data=defect == "external_data")
    assert (
        onnx_predict.predict_with_onnx(RunDirectory(tmp_path / "run"), load_inputs(run_dir)) is None
    )


def test_a_cache_that_differs_from_the_model_is_not_written(
    run_dir, tmp_path, monkeypatch, enable_onnx_cache, capsys
):
    copied_dir = shutil.copytree(run_dir, tmp_path / "run", ignore=shutil.ignore_patterns("*.onnx"))
    monkeypatch.setattr(onnx_export, "run_session", lambda *_: {"y": np.ones((8, 2))})
    with enable_onnx_cache(), log_to_stderr():
        sibcl_tf.load(copied_dir).write_onnx_cache(RunDirectory(copied_dir))
    assert (
        not (copied_dir / "predict.onnx").exists()
        and "cannot be converted to ONNX" in capsys.readouterr().err
    )
