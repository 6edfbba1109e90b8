"""Dependent samples and swept parameters must not make the reported error too low."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d, zoom
from test_data_leakage import resolve_job

import sibcl_tf
from sibcl_tf.data.factors import find_factors
from sibcl_tf.data.samples import Samples


def compute_resonance(u):
    return 1 + (1 + u[:, 0]) / np.hypot(u[:, -1] - 0.3 - 0.4 * u[:, :-1].mean(axis=1), 0.2)


def make_factorial(*level_counts):
    return np.array([*itertools.product(*(np.linspace(0, 1, count) for count in level_counts))])


def make_nested(rng):
    return np.c_[rng.random((10, 3)).repeat(10, axis=0), np.tile(np.linspace(0, 1, 10), 10)]


def make_finite_differences(rng):
    return (rng.random((25, 1, 3)) + np.vstack([np.zeros(3), 1e-3 * np.eye(3)])).reshape(-1, 3)


def make_rounded_copies(rng):
    return np.vstack([params := rng.random((50, 4)), params.round(2)])


def make_frames(rng, simulation_count, frame_count):
    starts = gaussian_filter(rng.normal(size=(simulation_count, 12, 12)), (0, 1, 1), mode="wrap")
    times = np.linspace(0, 2, frame_count)
    return np.array([gaussian_filter(u, t**0.5, mode="wrap") for u in starts for t in times])


def find_groups(**arrays):
    count = len(next(iter(arrays.values())))
    data = resolve_job(arrays | {"y": np.arange(count, dtype=float)}).data
    return data.arrays.get("groups", np.arange(count))


def assert_refines(simulations, groups):
    """No simulation is split. Similar ones may share a group, which leaks nothing."""
    assert len(set(zip(simulations, groups, strict=True))) == len(set(simulations))
    assert len(set(groups)) > len(set(simulations)) / 2


@pytest.mark.parametrize(
    "make_design",
    [lambda rng: make_factorial(3, 3, 3, 3), make_nested, make_finite_differences],
    ids=["factorial", "nested", "finite differences"],
)
def test_the_reported_error_and_the_intervals_hold_for_new_inputs(make_design, rng, tmp_path):
    params = make_design(rng)
    new = rng.random((300, params.shape[1]))
    arrays = {"x_params": params, "y": compute_resonance(params)}
    arrays |= {"x_params_test": new, "y_test": compute_resonance(new)}
    result = sibcl_tf.train(**arrays, method="kernel", run_dir=tmp_path).result
    assert result["test_error"] / 3 < result["validation_error"] < 20 * result["test_error"]
    assert result["interval_coverage"] > 0.8


def test_a_sweep_has_narrower_intervals_on_its_levels_and_reports_both_errors(
    rng, tmp_path, capsys
):
    params = rng.permutation(make_factorial(4, 5, 5))
    y = np.exp(np.sin(4 * params).sum(axis=1))
    model = sibcl_tf.train(x_params=params[:90], y=y[:90], method="kernel", run_dir=tmp_path)
    on_levels, between = (model.predict(x_params=params[90:] * f + 0.5 - f / 2) for f in (1, 0.7))
    widths = [np.median(one["upper"] - one["lower"]) for one in (on_levels, between)]
    assert widths[0] < widths[1] / 3
    assert model.result["validation_error_on_levels"] < model.result["validation_error"] / 10
    assert "between the levels of x_params[0]" in " ".join(capsys.readouterr().out.split())
    model.export(tmp_path / "model.onnx")  # which compares each output with the model's


def test_a_count_is_validated_on_its_levels_and_is_outside_between_them(rng, tmp_path):
    params = np.c_[rng.integers(2, 5, 60), rng.random(60)]
    y = np.sin(2 * params[:, 0]) + params[:, 1]
    model = sibcl_tf.train(x_params=params, y=y, method="kernel", run_dir=tmp_path)
    assert model.result["validation_error"] < 1e-3
    assert model.predict(x_params=[[3, 0.5], [3.5, 0.5]])["outside"].tolist() == [False, True]


def test_factors_join_the_columns_of_one_geometry(rng):
    params = make_nested(rng) * (1 + 1e-7 * rng.normal(size=(100, 4)))
    geometry, frequency = find_factors(Samples.of(params[:, :0], np.ones(100), params))
    assert (geometry.columns, frequency.columns) == ((0, 1, 2), (3,))
    assert frequency.held_out_mask.reshape(10, 10).all(axis=0).tolist() == [0, *[1] * 8, 0]
    assert not find_factors(Samples.of(params[:, :0], np.ones(100), rng.random((100, 4))))


def test_a_factor_whose_inner_level_has_only_zero_labels_is_validated():
    params = make_factorial(3, 6)
    y = (params[:, 0] - 0.5) * np.exp(params[:, 1])
    result = sibcl_tf.fit_model(x_params=params, y=y, method="kernel", folds=2).result
    assert np.isfinite(result["validation_error"]) and result["factors"][0]["level_count"] == 3


@pytest.mark.parametrize("seed", range(5))
def test_dependent_samples_share_a_group(seed):
    rng, order = np.random.default_rng(seed), np.random.default_rng(seed).permutation(100)
    for simulation_count in (5, 10, 25):
        simulations = np.arange(simulation_count).repeat(100 // simulation_count)
        frames = make_frames(rng, simulation_count, 100 // simulation_count)
        assert_refines(simulations[order], find_groups(x=frames[order]))
    assert_refines(np.arange(100) % 50, find_groups(x_params=make_rounded_copies(rng)))
    assert_refines(np.arange(100) // 4, find_groups(x_params=make_finite_differences(rng)))
    geometries = make_frames(rng, 10, 1).repeat(10, axis=0)
    assert_refines(np.arange(100) // 10, find_groups(x=geometries, x_params=rng.random(100)))


@pytest.mark.parametrize("seed", range(5))
def test_independent_samples_and_sweeps_have_no_groups(seed):
    rng, position = np.random.default_rng(seed), np.linspace(0, 1, 64)
    designs = [{"x_params": rng.random((100, count))} for count in (1, 2, 8)]
    designs += [{"x_params": make_factorial(5, 20)}, {"x": make_frames(rng, 100, 1)}]
    designs += [{"x": np.exp(-((position - rng.random((100, 1))) ** 2) / 0.005)}]
    designs += [{"x_params": np.c_[np.eye(5)[rng.integers(5, size=100)], rng.random(100)]}]
    assert [len(set(find_groups(**design))) for design in designs] == [100] * len(designs)


def test_declared_groups_win_and_a_shared_first_frame_joins_no_simulations(rng):
    frames = make_frames(rng, 10, 10)
    assert find_groups(x=frames, groups=np.arange(100) // 2).tolist() == [*np.arange(100) // 2]
    growth = np.tile(np.arange(10), 10)[:, None, None] * frames[::10].repeat(10, axis=0)
    groups = find_groups(x=growth).reshape(10, 10)
    assert len(set(groups[:, 0])) == 1
    assert_refines(np.arange(10).repeat(9), groups[:, 1:].ravel())


@pytest.mark.parametrize(
    "coarsen",
    [
        lambda x: x.reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4)),
        lambda x: x[:, ::2, ::2][:, ::-1],
        lambda x: zoom(x, (1, 0.625, 0.625), order=3),
    ],
    ids=["block means", "flipped subsample", "splines"],
)
def test_coarse_copies_of_labelled_and_test_inputs_leave_the_surrogate(coarsen, rng):
    x = 300 + gaussian_filter(rng.normal(size=(200, 16, 16)), (0, 1, 1))
    arrays = {"x": x[:20], "y": rng.random(20), "x_test": x[20:50], "y_test": rng.random(30)}
    arrays |= {"x_surrogate": coarsen(x[10:]), "y_surrogate": np.arange(10.0, 200)}
    data = resolve_job(arrays, invariances="flip").data.arrays
    assert data["y_surrogate"].tolist() == [*range(50, 200)]
    assert data["y_twins"].tolist() == data["groups_twins"].tolist() == [*range(10, 20)]


def test_a_coarse_copy_may_be_shifted_and_needs_the_same_parameters(rng):
    x, params = gaussian_filter1d(rng.normal(size=(30, 32)), 2, mode="wrap"), rng.random(30)
    arrays = {"x": x[:10], "x_params": params[:10], "y": params[:10]}
    arrays |= {"x_surrogate": np.roll(x[:, ::2], 3, axis=1), "y_surrogate": np.arange(30.0)}
    arrays["x_params_surrogate"] = params + (np.arange(30) >= 5)
    assert resolve_job(arrays, invariances="translate").data.arrays["y_twins"].tolist() == [
        *range(5)
    ]
