"""Runs written by released versions must keep opening. Add to these; never write them anew."""

import json
from pathlib import Path

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.runs.job import Request, resolve_run
from sibcl_tf.runs.storage import load_snapshots

RUNS = Path(__file__).parent / "data" / "runs"


@pytest.mark.parametrize("run", sorted(RUNS.iterdir()), ids=lambda run: run.name)
def test_a_stored_run_predicts_what_it_did(run):
    labelled, expected = (np.load(run / f"{name}.npz") for name in ("labelled", "predicted"))
    inputs = {name: labelled[name][:2] for name in ("x", "x_params", "y_cheap") if name in labelled}
    inputs |= {name: expected[name] for name in inputs if name in expected}  # unlabelled ones
    prediction = sibcl_tf.load(run).predict(**inputs)
    for key in ("y", "lower", "upper"):
        np.testing.assert_allclose(prediction[key], expected[key], rtol=1e-4, atol=1e-4)


def test_a_run_on_arrays_of_format_1_is_still_recognised():
    labelled = np.load(RUNS / "1-data" / "labelled.npz")
    data = check_training_arrays({name: labelled[name] for name in ("x", "y", "x_params")})
    settings = json.loads((RUNS / "1-data" / "result.json").read_text())["settings"]
    job = resolve_run(Request(settings | {"pretrain_epochs": (1,)}, data, run_dir=RUNS / "1-data"))
    assert job.identity == "5cbf658e164a98f80f4378bf3c7250d3f582311e3e2a6717fa73ef0f8497350b"


def test_a_pretraining_of_format_1_serves_init_from(data_dir, tmp_path):
    earlier = sibcl_tf.load(RUNS / "1-tise2d")
    still = {"finetune_rate": 1e-9, "n_labels": 6, "data_dir": data_dir}
    model = sibcl_tf.train(init_from=earlier.run_dir, run_dir=tmp_path, **still)
    (stored,) = load_snapshots(earlier.run_dir / "pretrained.keras").members
    member = model.keras_model.stack.members[0].members[0]
    for ours, theirs in zip(member.trainable_weights, stored.trainable_weights, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_model_from_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(RUNS)
    model = sibcl_tf.load("3-sweep")
    monkeypatch.chdir(tmp_path)
    params = np.load(RUNS / "3-sweep" / "labelled.npz")["x_params"][:2]
    assert model.sample_predictions(params, sample_count=3).shape[:2] == (3, 2)
