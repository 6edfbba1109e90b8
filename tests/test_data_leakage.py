"""No error is measured on training data, and different runs have different identities."""

import json
import shutil

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.data.duplicates import CanonicalHasher
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.model.stack import cross_validate_stack, select_mixture_weights
from sibcl_tf.model.tuning import StackConfig
from sibcl_tf.problems.invariances import parse_invariances
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.metrics import absolute_error
from sibcl_tf.runs.job import Request, resolve_run

FAST_SETTINGS = {
    "encoder": "dense",
    "width": 16,
    "folds": 2,
    "pretrain_epochs": 1,
    "surrogate_steps": 20,
    "finetune_epochs": 2,
    "finetune_steps": 150,
    "finetune_rate": 0.01,
    "method": "tl_i",
}


def resolve_job(arrays, **settings):
    return resolve_run(Request(settings, check_training_arrays(arrays)))


@pytest.fixture
def arrays(rng):
    counts = {"": 10, "_surrogate": 12, "_test": 3}
    shapes = {"x": (6, 7), "y": (), "x_params": (2,)}
    sets = {
        b + s: rng.random((n, *shape)) for s, n in counts.items() for b, shape in shapes.items()
    }
    return sets | {"x_unlabeled": rng.random((4, 6, 7))}


@pytest.mark.parametrize(
    ("names", "is_duplicate"), [("translate,mirror,scale", 1), ("translate,flip,scale", 0)]
)
def test_duplicates_under_translation_point_operations_and_scaling(names, is_duplicate, rng):
    x = rng.uniform(1, 4, (12, 12)).astype(np.float32)
    shuffled = rng.permutation(x.ravel()).reshape(12, 12)
    grids = np.array([x, 1.7 * np.roll(x.T, (5, 2), (0, 1)), shuffled, shuffled[::-1]])
    hasher = CanonicalHasher(
        Layout(input_shape=(12, 12)), parse_invariances(names, (12, 12)), grids
    )
    keys = list(hasher.compute_keys(grids, np.zeros((4, 0))))
    assert (keys[0] == keys[1]) == is_duplicate and keys[2] == keys[3] != keys[0]


def test_duplicates_of_symmetric_and_of_vector_inputs(rng):
    stripes, flow = np.tile([0.0, 0, 1, 1], 2), rng.normal(size=8)
    grids = np.array([stripes, np.roll(stripes, 1), flow, -np.roll(flow[::-1], 3), flow[::-1]])
    layout = Layout(input_shape=(8,), x_components=("vector",))
    hasher = CanonicalHasher(layout, parse_invariances("translate,flip", (8,)), grids)
    keys = list(hasher.compute_keys(grids, np.zeros((5, 0))))
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize("copy", [np.copy, np.fliplr])
def test_duplicate_labels_do_not_validate_each_other(copy, tmp_path, rng):
    x = rng.normal(size=(350, 12))
    y = 3 + x.mean(axis=1) + 0.3 * rng.normal(size=350)
    duplicated = {"x": np.vstack([x[:50], copy(x[:50])]), "y": np.tile(y[:50], 2)}
    settings = {"invariances": "flip", "method": "kernel", "run_dir": tmp_path}
    result = sibcl_tf.train(**duplicated, x_test=x[50:], y_test=y[50:], **settings).result
    assert result["validation_error"] == pytest.approx(result["test_error"], rel=0.3)
    assert 0.8 < result["interval_coverage"] < 0.99


def test_duplicates_merge_their_groups(arrays):
    arrays["x"][9], arrays["x_params"][9] = arrays["x"][0, ::-1], arrays["x_params"][0]
    data = resolve_job(arrays | {"groups": np.arange(10) // 2}, invariances="flip").data
    assert data.arrays["groups"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 0, 0]
    assert "groups" not in resolve_job(arrays).data.arrays


def test_a_labelled_test_input_is_a_leak_only_with_the_same_params(arrays):
    # The sets get different float types, and the copies different signs of zero.
    arrays["x_test"][1] = arrays["x"][7, ::-1]
    arrays["x"][7, 0], arrays["x_test"][1, -1] = 0.0, -0.0
    arrays["x_test"] = arrays["x_test"].astype(np.float32)
    assert resolve_job(arrays, invariances="flip").data.notes == ()
    arrays["x_params"][7] = arrays["x_params_test"][1]
    assert resolve_job(arrays).data.notes == ()
    with pytest.raises(InputError, match="sample 1 of x_test is also sample 7 of x"):
        resolve_job(arrays, invariances="flip")


def test_test_inputs_are_dropped_from_the_auxiliary_sets(arrays):
    arrays["x_surrogate"][:3] = arrays["x_test"][:, :, ::-1]
    arrays["x_params_surrogate"][:2] = arrays["x_params_test"][:2]
    data = resolve_job(arrays | {"x_unlabeled": arrays["x_test"]}, invariances="flip").data
    for name in ("x_surrogate", "y_surrogate", "x_params_surrogate"):
        np.testing.assert_array_equal(data.arrays[name], arrays[name][2:])
    assert "x_unlabeled" not in data.arrays
    assert "2 of 12 samples of x_surrogate" in data.notes[0]
    assert "3 of 3 samples of x_unlabeled" in data.notes[1]


@pytest.mark.parametrize("method", ["sibcl", "auto"])
def test_no_network_trains_on_the_surrogate_label_of_a_labelled_input(method, arrays):
    for base in ("x", "x_params"):
        arrays[f"{base}_surrogate"][-2:] = arrays[base][3:5]
    data = resolve_job(arrays, method=method).data
    np.testing.assert_array_equal(data.arrays["y_surrogate"], arrays["y_surrogate"][:-2])
    assert "2 of 12 samples of x_surrogate" in data.notes[0]
    assert list(data.arrays.get("groups_twins", ())) == ([3, 4] if method == "auto" else [])


def test_a_surrogate_of_only_the_labelled_inputs_is_used_without_biasing_validation(tmp_path, rng):
    x, y = rng.random((30, 5)), 1 + rng.random(30)
    model = sibcl_tf.train(x, y, x_surrogate=x, y_surrogate=y, method="kernel", run_dir=tmp_path)
    assert "surrogate" in model.result["learners"][-1]["name"]
    assert model.result["validation_error"] > 0.8 * model.result["baselines"]["constant"]


def test_weight_selection_does_not_bias_validation(rng):
    expected, folds = np.zeros(20), np.arange(20) % 5
    predictions = list(rng.choice([-1.0, 1], (40, 20)) * rng.random((40, 20)))
    weights, mixed = cross_validate_stack(
        predictions, [1] * 40, expected, absolute_error, folds, StackConfig()
    )
    assert np.abs(mixed).mean() > 1.5 * np.abs(np.dot(weights, predictions)).mean()
    weights = select_mixture_weights(
        [expected + 9, expected + 1, expected - 1], expected, absolute_error, StackConfig()
    )
    assert weights.tolist() == [0, 0.5, 0.5]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A run whose second parameter is constant, and all the arrays that it was split from."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("first")
    x = rng.random((60, 4))
    all_arrays = {"x": x, "y": x.sum(axis=1), "x_params": np.column_stack([x[:, 0], np.ones(60)])}
    sets = {name: values[:20] for name, values in all_arrays.items()}
    sets |= {f"{name}_surrogate": values[20:] for name, values in all_arrays.items()}
    sibcl_tf.train(**sets, **FAST_SETTINGS, run_dir=directory / "run")
    return directory / "run", all_arrays


def test_new_labels_from_the_old_surrogate_or_a_new_surrogate_pretrain_again(first_run):
    run, all_arrays = first_run
    old = {name: values[:20] for name, values in all_arrays.items()}
    assert resolve_job(old, init_from=str(run)).source_run.path == run
    job = resolve_job(
        {name: values[:30] for name, values in all_arrays.items()}, init_from=str(run)
    )
    assert job.source_run is None
    np.testing.assert_array_equal(job.data.arrays["x_surrogate"], all_arrays["x"][30:])
    new = {f"{name}_surrogate": values[20:] + 1 for name, values in all_arrays.items()}
    job = resolve_job(old | new, init_from=str(run))
    assert job.source_run is None
    np.testing.assert_array_equal(job.data.arrays["x_surrogate"], new["x_surrogate"])


def test_a_source_run_is_identified_by_content_and_recorded_by_absolute_path(
    first_run, tmp_path, monkeypatch
):
    run, all_arrays = first_run
    old = {name: values[:20] for name, values in all_arrays.items()}
    shutil.copytree(run, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    jobs = [resolve_job(old, init_from=path) for path in (str(run), "copy", "~/copy")]
    assert len({job.identity for job in jobs}) == 1
    assert all(f"--init_from={tmp_path / 'copy'}\n" in job.flagfile for job in jobs[1:])
    result = tmp_path / "copy" / "result.json"
    result.write_text(json.dumps(json.loads(result.read_text()) | {"identity": "redone"}))
    assert resolve_job(old, init_from="copy").identity != jobs[0].identity


def test_a_warm_start_learns_a_previously_constant_parameter(first_run, tmp_path, rng):
    x, params = rng.random((60, 4)), rng.random((60, 2))
    y = x.sum(axis=1) + 5 * params[:, 1]
    result = sibcl_tf.train(x, y, x_params=params, init_from=first_run[0], run_dir=tmp_path).result
    assert result["validation_error"] < result["baselines"]["constant"] / 4


def test_mesh_coordinates_named_x_and_y_are_refused_as_data(rng, run_failing_command, tmp_path):
    x, y = np.meshgrid(np.arange(6.0), np.arange(8.0))
    np.savez(tmp_path / "mesh.npz", x=x, y=y, eps=rng.random((12, 8, 6)), energy=rng.random(12))
    assert "'eps', 'energy' went unused" in run_failing_command(f"--data={tmp_path}/mesh.npz")
