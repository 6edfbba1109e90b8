"""The band network that all k-points share."""

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.physics.bands import empty_lattice_frequencies
from sibcl_tf.physics.cells import level_set_cell, rod_cell
from sibcl_tf.runs.job import Request, resolve_run


@pytest.fixture(scope="module")
def model(tmp_path_factory, data_dir):
    settings = {"n_labels": 12, "n_surrogate": 10, "folds": 2, "finetune_epochs": 2, "xla": "off"}
    run_dir = tmp_path_factory.mktemp("per_k")
    return sibcl_tf.train(
        task="phc_bands", method="per_k", data_dir=data_dir, run_dir=run_dir, **settings
    )


def test_a_dozen_labels_beat_the_empty_lattice(model):
    result = model.result
    assert result["test_error"] < result["baselines"]["empty_lattice"] / 3
    # A network's own labels are far easier for it than those that it has not seen.
    labelled = np.load(model.run_dir / "labelled.npz")
    fitted, unseen = model.predict(labelled["x"])["y"], labelled["out_of_fold"]
    assert np.abs(fitted - labelled["y"]).mean() < 0.8 * np.abs(unseen - labelled["y"]).mean()


def test_the_bands_move_with_the_cell(model, rng):
    x = np.array([level_set_cell(rng), rod_cell(0.2, 12, 1), np.full((32, 32), 4.0)])
    y = model.predict(x)["y"]
    for moved, expected in [
        (np.roll(x, (3, 7), (1, 2)), y),
        (x[:, ::-1], y[:, :, ::-1]),
        (x.swapaxes(1, 2), y.swapaxes(2, 3)),
        (2.25 * x, y / 1.5),
    ]:
        np.testing.assert_allclose(model.predict(moved)["y"], expected, atol=1e-4)
    np.testing.assert_allclose(y[2], empty_lattice_frequencies(6) / 2, rtol=0.02)


def test_it_suggests_the_cell_that_is_unlike_its_labels(model):
    weak = [rod_cell(radius, 2.1, 2) for radius in (0.2, 0.3)]
    assert model.suggest(np.array([*weak, rod_cell(0.2, 20, 1)]), count=1) == [2]


def test_it_is_the_accurate_method_for_circles_unless_an_encoder_is_named():
    settings = {"task": "phc_bands", "preset": "accurate", "surrogate": "circles"}
    assert resolve_run(Request(settings)).experiment.config.method == "per_k"
    assert resolve_run(Request(settings | {"encoder": "conv"})).experiment.config.method == "sibcl"


def test_other_tasks_are_refused(run_failing_command):
    assert "per_k is for the bands" in run_failing_command("--task=phc_dos", "--method=per_k")
