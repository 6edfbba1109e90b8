import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.ndimage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sibcl_tf
from sibcl_tf.design.suggest import select_by_variance
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.problems.regridding import area_average


def sample_rods(rng, count):
    """A 1D profile and a load, with a label in tiny units that changes sign."""
    x = scipy.ndimage.gaussian_filter1d(rng.normal(size=(count, 24)), 3)
    load = rng.uniform(0, 1, count)
    return 1e9 + x, 300 + load, 1e-50 * (x.mean(axis=1) + load / 2 - 0.25)


@pytest.fixture(scope="module")
def rod_arrays():
    rng = np.random.default_rng(0)
    arrays = {"groups": np.arange(40) // 2}
    for suffix, count in (("", 40), ("_surrogate", 200), ("_test", 100)):
        x, params, y = sample_rods(rng, count)
        arrays |= {f"x{suffix}": x, f"x_params{suffix}": params, f"y{suffix}": y}
    arrays["y_surrogate"] = 7 - 1e50 * arrays["y_surrogate"]  # other units, and the other sign
    return arrays


@pytest.fixture(scope="module")
def rod_model(rod_arrays, tiny, tmp_path_factory):
    settings = tiny | {"pretrain_epochs": 6, "invariances": "flip", "method": "sibcl", "xla": "off"}
    return sibcl_tf.train(**rod_arrays, **settings, run_dir=tmp_path_factory.mktemp("rods"))


def test_arbitrary_units_with_parameters(rod_model, rod_arrays):
    y = rod_model.predict(rod_arrays["x_test"], rod_arrays["x_params_test"])["y"]
    errors, result = np.abs(y - rod_arrays["y_test"]), rod_model.result
    assert result["test_error"] == pytest.approx(errors.sum() / np.abs(rod_arrays["y_test"]).sum())
    assert result["test_absolute_error"] == pytest.approx(errors.mean(), abs=0)
    assert result["test_error"] < 0.15
    assert 0.75 < result["interval_coverage"] < 0.99
    assert not result["symmetry_contradicted"]
    stored = np.load(rod_model.run_dir / "labelled.npz")
    out_of_fold = np.abs(stored["out_of_fold"] - stored["y"]).sum() / np.abs(stored["y"]).sum()
    assert result["validation_error"] == pytest.approx(out_of_fold)


def test_the_export_runs_and_differentiates_without_the_package(rod_model, rod_arrays, tmp_path):
    assert main(["export", f"--run_dir={rod_model.run_dir}", f"--outputs={tmp_path / 'm'}"]) == 0
    x, params = rod_arrays["x_test"][:3], rod_arrays["x_params_test"][:3, None]
    np.savez(tmp_path / "in.npz", x=x, params=params)
    script = """
import sys
sys.modules["sibcl_tf"] = None
import numpy as np, tensorflow as tf
model, inputs = tf.saved_model.load("m"), np.load("in.npz")
x, params = tf.constant(inputs["x"]), tf.constant(inputs["params"])
with tf.GradientTape() as tape:
    tape.watch(x)
    y = 1e50 * model.predict(x, params)
np.savez("out.npz", gradient=tape.gradient(y, x), **model.interval(x, params))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    out, expected = np.load(tmp_path / "out.npz"), rod_model.predict(x, params)
    for name in ("y", "lower", "upper"):
        np.testing.assert_allclose(out[name], expected[name], rtol=1e-4)
    above, below = (rod_model.predict(x + step, params)["y"] for step in (0.01, -0.01))
    np.testing.assert_allclose(
        out["gradient"].sum(axis=1), 1e50 * (above - below) / 0.02, rtol=0.01
    )


def test_suggest_skips_duplicates(rod_model, rod_arrays, tmp_path, run_failing_command):
    new, load = rod_arrays["x_test"][:4], rod_arrays["x_params_test"][:4]
    np.savez(
        tmp_path / "candidates.npz",
        x=np.vstack([new, new[:, ::-1], rod_arrays["x"][:4, ::-1]]),
        x_params=np.concatenate([load, load, rod_arrays["x_params"][:4]]),
    )
    command = ["suggest", f"--run_dir={rod_model.run_dir}", f"--outputs={tmp_path / 'next.npz'}"]
    command.append(f"--inputs={tmp_path / 'candidates.npz'}")
    assert main([*command, "--count=4"]) == 0
    index = np.load(tmp_path / "next.npz")["index"]
    assert index.max() < 8 and sorted(index % 4) == [0, 1, 2, 3]
    assert "the 4 candidates" in run_failing_command(*command, "--count=5")


def test_init_from_reuses_the_pretraining(rod_model, rod_arrays, tmp_path):
    new_arrays = {name: rod_arrays[f"{name}_test"] for name in ("x", "y", "x_params")}
    model = sibcl_tf.train(**new_arrays, init_from=rod_model.run_dir, run_dir=tmp_path, xla="off")
    result = model.result
    assert (result["n_labels"], result["test_error"]) == (100, None)
    assert result["pretraining_phases"] == ["contrastive", "surrogate"]
    assert result["validation_error"] < 0.15
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["tensors"]
    assert "finetune/loss" in logged and "surrogate/loss" not in logged
    with pytest.raises(InputError, match="--width=64"):
        sibcl_tf.train(**new_arrays, init_from=rod_model.run_dir, width=64)
    with pytest.raises(InputError, match=r"input_shape \(24,\)"):
        sibcl_tf.train(**new_arrays | {"x": new_arrays["x"][:, :20]}, init_from=rod_model.run_dir)


def test_every_file_format_gives_the_same_run_identity(tmp_path, rng, capsys):
    x = rng.random((30, 10, 14)) > 0.5
    y = np.stack([x.mean(axis=(1, 2)), np.zeros(30), -1e6 * x[:, :5].mean(axis=(1, 2))], axis=1)
    np.savez(tmp_path / "d.npz", shape=x, response=y)
    scipy.io.savemat(tmp_path / "d.mat", {"shape": x, "response": y})
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({f"shape/{i}": grid for i, grid in enumerate(x)} | {"response": y})
    flags = ["--method=kernel", "--keys=x:shape,y:response", f"--run_dir={tmp_path / 'run'}"]
    assert main([f"--data={tmp_path / 'd.npz'}", *flags]) == 0
    report = capsys.readouterr().out
    assert "cross-validated error" in report and "test error" not in report
    for name in ("d.mat", "d.h5"):
        assert main([f"--data={tmp_path / name}", *flags]) == 0
        assert "finished already" in capsys.readouterr().out
    assert not sibcl_tf.load(tmp_path / "run").predict(x)["y"][:, 1].any()


@pytest.mark.parametrize(("cells", "warns"), [(4, True), (16, False)])
def test_only_a_wrong_symmetry_is_reported(cells, warns, tmp_path, rng, capsys):
    x = scipy.ndimage.gaussian_filter1d(rng.normal(size=(60, 16)), 2)
    y = x[:, :cells].mean(axis=1) + 0.02 * rng.normal(size=60)
    sibcl_tf.train(x, y, invariances="flip", method="kernel", run_dir=tmp_path)
    assert ("check that 'flip' holds" in capsys.readouterr().out) == warns


def test_a_field_label_is_learnt_and_is_equivariant(tiny, tmp_path, rng):
    x = rng.normal(size=(30, 8, 8))
    y = scipy.ndimage.gaussian_filter(x, 1, mode="wrap", axes=(1, 2))
    settings = tiny | {"width": 64, "finetune_epochs": 8, "finetune_rate": 0.02, "method": "sibcl"}
    model = sibcl_tf.train(
        x, y, field=True, invariances="translate,rotate,mirror", run_dir=tmp_path, **settings
    )
    assert model.result["validation_error"] < 0.3

    def transform(values):
        return np.roll(np.rot90(values, axes=(1, 2)), 3, axis=1)

    np.testing.assert_allclose(
        model.predict(transform(x))["y"], transform(model.predict(x)["y"]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "label", "settings", "expected_text"),
    [
        ((12, 20), (), {"invariances": "rotate"}, r"\(12, 20\) forbids"),
        ((12, 20), (), {"invariances": "mirror"}, r"\(12, 20\) forbids"),
        ((12, 20), (), {"invariances": "flip:2"}, "flip:2"),
        ((12,), (), {"invariances": "rotate"}, "1D"),
        ((12, 12), (), {"invariances": "scale"}, "photonic"),
        ((12, 12, 12, 3), (), {"invariances": "flip"}, "--scalar_channels"),
        ((12, 12), (12, 12, 2), {"invariances": "flip", "field": True}, "y has 2 channels"),
        ((12, 12), (12, 12), {"field": True, "encoder": "dilated", "head": "residual"}, "--head"),
        ((12, 20), (), {"invariances": "transpose"}, r"\(12, 20\) forbids"),
        ((12, 12), (4,), {"y_components": "tensor"}, "3 components"),
        ((12, 12), (4,), {"y_components": "scalar,vector"}, "the 4 channels"),
        ((12, 12), (), {"x_components": "spinor"}, "spinor"),
        ((12, 12), (3,), {"y_names": "a,b"}, "2 names, for 3"),
        ((12, 12), (), {"colour": "red"}, "colour"),
        ((12, 12), (7,), {"field": True}, r"\(7,\)"),
        ((12, 12), (), {"n_labels": 9}, "the 8 labels"),
        ((12, 12), (), {"task": "tise2d"}, "either"),
    ],
)
def test_settings_incompatible_with_the_data_are_refused(
    shape, label, settings, expected_text, rng
):
    with pytest.raises(InputError, match=expected_text):
        sibcl_tf.train(rng.random((8, *shape)), rng.random((8, *label)), **settings)


def test_area_averages_keep_the_mean_and_commute_with_a_mirror():
    matrix = area_average(45, 32)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    np.testing.assert_allclose(matrix.sum(axis=0), 32 / 45)
    np.testing.assert_allclose(matrix, matrix[::-1, ::-1], atol=1e-12)


def test_a_batch_covers_the_clusters_that_have_no_label(rng):
    clusters = np.repeat(10 * np.eye(4), 25, axis=0) + 0.1 * rng.normal(size=(100, 4))
    selected = select_by_variance([clusters[:3]], [clusters], np.ones(100), 3, lambda _: True)
    assert sorted(selected // 25) == [1, 2, 3]
