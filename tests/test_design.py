import contextlib
import functools
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import Bounds

import sibcl_tf
from sibcl_tf.design import suggest
from sibcl_tf.design.bounds import resolve_bounds
from sibcl_tf.design.objective import (
    FiniteDifferenceGradient,
    make_output_objective,
    make_target_objective,
)
from sibcl_tf.design.space import Constraints, Space
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.problems.array_type import ArrayType

GRID = ArrayType((24, 24), (0, 1), dim=2)
WEIGHTS = np.sin(np.pi * (np.arange(12) + 0.5) / 12)
PEAK = np.array([0.8, 0.3])


def simulate_rod(x):
    return np.column_stack([x @ WEIGHTS, (x**2).sum(axis=1)])


def simulate_hill(params):
    return 2 - ((params - PEAK) ** 2).sum(axis=1)


def identity(y):
    return y


@pytest.fixture(scope="module")
def rod_model(tmp_path_factory):
    x = np.random.default_rng(0).random((50, 12))
    arrays = {"y_cheap": x.mean(axis=1), "y_names": "load,cost", "invariances": "flip"}
    run_dir = tmp_path_factory.mktemp("rod")
    return sibcl_tf.train(x, simulate_rod(x), method="kernel", run_dir=run_dir, **arrays)


@pytest.fixture
def hill_arguments(rng):
    params = 0.6 * rng.random((12, 2))
    return {"x_params": params, "y": simulate_hill(params), "bounds": (0, 1), "folds": 2}


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("size", "symmetry"), [(1, "none"), (3, "mirror"), (4, "flip:0")])
def test_binary_designs_meet_their_constraints(periodic, size, symmetry, rng):
    constraints = Constraints(
        bounds=(1, 12), mean=5.4, binary=True, feature_size=size, symmetry=symmetry
    )
    space = Space(GRID, [periodic] * 2, None, constraints)
    fields = [space.smooth(rng.normal(size=GRID.shape), [4, 4]) for _ in range(60)]
    designs = [x for x in map(space.to_design, fields) if x is not None]
    assert len(designs) >= (60 if size == 1 else 3)
    for x in designs:
        assert set(x.ravel()) == {1, 12}
        assert x.mean() == pytest.approx(5.4, abs=11 * (1 / 1152 if size == 1 else 0.014))
        assert symmetry == "none" or (x == x[::-1]).all()
        assert symmetry != "mirror" or (x == x.T).all()
        padded = np.pad(x, size - 1, "wrap" if periodic else "constant")
        boxes = sliding_window_view(padded, (size, size))
        uniform = np.ptp(boxes, axis=(2, 3)) == 0
        assert sliding_window_view(uniform, (size, size)).any(axis=(2, 3)).all()


def test_bounds_for_each_cell_keep_a_region_fixed(rng):
    high = np.where(np.indices(GRID.shape)[0] < 6, 0.2, 3)
    space = Space(GRID, [False] * 2, None, Constraints(bounds=(0.2, high), mean=1.5))
    x = space.to_design(2 * rng.normal(size=GRID.shape))
    assert (x[:6] == 0.2).all() and x.min() == 0.2 and x.max() == 3
    assert x.mean() == pytest.approx(1.5, abs=1e-12)


@pytest.mark.parametrize(
    "pairs",
    [
        [(0, 1)],
        [(0, 0.2), (10, 20)],
        [(10, 20), (0, 0.2)],
        [(0, 1), (0, 1)],
        [(0, 1), (2, 3), (4, 5)],
    ],
)
def test_bounds_are_pairs_or_lower_and_upper(pairs, rng):
    expected = np.transpose(pairs)
    labelled = rng.uniform(*expected, (20, len(pairs)))
    for bounds in (pairs, tuple(expected), Bounds(*expected)):
        resolved = resolve_bounds(ArrayType((len(pairs),)), labelled, bounds)
        np.testing.assert_array_equal(resolved, expected)


def test_pairs_bound_the_channels_of_a_grid(rng):
    labelled = rng.uniform([[0], [10]], [[0.2], [20]], (20, 2, 5))
    lower, upper = resolve_bounds(ArrayType((2, 5), (1,), dim=1), labelled, [(0, 0.2), (10, 20)])
    assert (lower.T == [0, 10]).all() and (upper.T == [0.2, 20]).all()


@pytest.mark.parametrize("bounds", [[(0, 0.1), (0.5, 1)], [(0, 10), (20, 30)], [(0, 0), (3, 10)]])
def test_ambiguous_bounds_are_refused(bounds, rng):
    with pytest.raises(InputError, match=r"ambiguous. Pass scipy.optimize.Bounds\(\[0.0, "):
        resolve_bounds(ArrayType((2,)), rng.random((20, 2)) * [1, 10], bounds)


@pytest.mark.parametrize("length", [3, 200])
def test_the_finite_difference_gradient_of_an_objective(length, rng):
    labels = rng.normal(size=(40, 3)) @ rng.normal(size=(3, length))
    gradient = FiniteDifferenceGradient(lambda y: (y**2).sum(axis=1), labels).evaluate(labels[:5])
    np.testing.assert_allclose(gradient, 2 * labels[:5], atol=0.02 * np.abs(labels).max())


def test_the_objectives_of_the_commands():
    labels = np.array([[1 + 2j, 3 + 4j]])
    label_type, names = ArrayType((2, 2)), ["Re t", "Im t", "Re r", "Im r"]
    assert make_output_objective(label_type, names, "Re r", -1)(labels) == -3
    assert make_output_objective(label_type, names, "y[1]", 1)(labels) == 2
    assert make_target_objective(np.array([np.nan, 3 + 1j]), (2,))(labels) == -3


def test_a_design_finds_the_optimum_and_marks_scores_above_the_labels(rod_model):
    options = {"bounds": (0, 1), "mean": 0.5}
    designs = rod_model.design(lambda y: y[:, 0], 8, explore=True, **options)
    best = np.sort(WEIGHTS)[6:].sum()
    assert simulate_rod(designs["x"])[0, 0] > 0.98 * best and (np.diff(designs["score"]) <= 0).all()
    np.testing.assert_allclose(designs["x"].mean(axis=1), 0.5)
    assert len({x.round(2).tobytes() for x in designs["x"]}) == 8
    best_label = np.load(rod_model.run_dir / "labelled.npz")["y"][:, 0].max()
    assert designs["outside"][designs["score"] > best_label].all() and designs["outside"][0]


def test_the_design_command_stays_near_the_labelled_inputs(rod_model, tmp_path, monkeypatch):
    monkeypatch.setattr("sibcl_tf.cli.design.load", lambda path: rod_model)  # which has refitted
    outputs = tmp_path / "designs.npz"
    flags = ["--minimize=cost", "--mean=0.5", "--bounds=0,1", "--count=3"]
    flags.append("--output_bounds=load=(4,inf)")  # a uniform input has 3.83
    assert main(["design", f"--run_dir={rod_model.run_dir}", f"--outputs={outputs}", *flags]) == 0
    designs = np.load(outputs)
    assert not rod_model.predict(designs["x"], y_cheap=designs["x"].mean(1))["outside"].all()
    assert (designs["y"][:, 0] >= 4).all() and outputs.with_suffix(".png").exists()
    # A uniform input has the least cost, 3, and is like no label; a random one has 4.
    assert 3.05 < simulate_rod(designs["x"])[0, 1] < 3.6


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("", "needs --maximize"),
        ("--maximize=mass", "no output 'mass'; choose from load, cost"),
        ("--maximize=load --minimize=cost", "without a grid take several objectives"),
        ("--maximize=load --target=y.npy", "only one of"),
        ("--maximize=load --output_bounds=cost=(2,1)", "output_bounds['cost'] must be (low, high)"),
        ("--maximize=load --output_bounds=mass=(0,1)", "no output 'mass'"),
        ("--maximize=load --bounds=1,0", "lower <= upper"),
        ("--maximize=load --bounds=0,1,2", "LOW,HIGH pairs"),
        ("--maximize=load --bounds=0,a", "should list numbers"),
        ("--maximize=load --bounds=0,1 --mean=2", "within the bounds, 0 to 1; got 2.0"),
        ("--maximize=load --feature_size=7", "must be 1 to 6 cells; got 7"),
        ("--maximize=load --symmetry=translate", "`symmetry` must consist of"),
        ("--maximize=load --params=1", "takes 0 fixed params"),
        ("--maximize=load --count=0", "--count=0"),
    ],
)
def test_invalid_design_flags_are_refused(
    flags, expected_text, rod_model, run_failing_command, tmp_path
):
    command = "design", f"--run_dir={rod_model.run_dir}", f"--outputs={tmp_path}/x.npz"
    assert expected_text in run_failing_command(*command, *flags.split())


def test_suggest_ranks_by_an_objective(rod_model, rng):
    x = rng.random((300, 12))
    selected = rod_model.suggest(x, 5, y_cheap=x.mean(axis=1), objective=lambda y: -y[:, 0])
    assert set(selected) <= set(np.argsort(simulate_rod(x)[:, 0])[:8])
    with pytest.raises(InputError, match=r"one real score for each label.*\(300, 2\)"):
        rod_model.suggest(x, 5, y_cheap=x.mean(axis=1), objective=identity)


def test_suggest_is_exact_in_bounded_memory(rng, monkeypatch):
    labelled, candidates = rng.normal(size=(200, 4)), rng.normal(size=(20_000, 4))
    arguments = [labelled], [candidates], 1 + rng.random(20_000), 30, lambda index: index % 3 > 0
    monkeypatch.setattr(suggest, "MAX_WORKING_SET_ELEMENTS", 10**9)
    expected = suggest.select_by_variance(*arguments)
    monkeypatch.setattr(suggest, "MAX_WORKING_SET_ELEMENTS", 0)
    tracemalloc.start()
    selected = suggest.select_by_variance(*arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(selected, expected)
    assert peak_bytes < 8 * len(labelled) * len(candidates) / 4


def test_a_resumed_campaign_repeats_no_simulation_and_skips_a_failure(hill_arguments, tmp_path):
    calls = []

    def simulate(params):
        if len(calls) == 6 and not calls.append(None):
            raise KeyboardInterrupt
        calls.append(params.tobytes())
        if len(calls) == 2:
            raise RuntimeError("no convergence")
        return simulate_hill(params)

    run = functools.partial(
        sibcl_tf.campaign, simulate, budget=8, batch=4, objective=identity, run_dir=tmp_path
    )
    with contextlib.suppress(KeyboardInterrupt):
        run(**hill_arguments)
    assert len(list((tmp_path / "results").iterdir())) == 6
    result = run(**hill_arguments)
    assert len(calls) == len(set(calls)) == 9 and result["failed"].tobytes() == calls[1]
    assert result["model"].result["n_labels"] == len(result["y"]) == 12 + 7
    np.testing.assert_allclose(result["y"], simulate_hill(result["x"]))
    assert hill_arguments["y"].max() < 1.93 < 1.99 < result["score"].max()
    assert (tmp_path / "progress.png").exists()
    for change in ({"y": hill_arguments["y"] + 1}, {"objective": np.negative}, {"bounds": (0, 2)}):
        with pytest.raises(InputError, match="not from a campaign with these"):
            run(**hill_arguments | change)


def test_a_campaign_without_an_objective_lowers_the_error(hill_arguments, rng, tmp_path):
    def simulate_wave(params):
        return np.sin(4 * params).sum(axis=1) + 3

    start = {
        "x_params": hill_arguments["x_params"],
        "y": simulate_wave(hill_arguments["x_params"]),
        "folds": 2,
    }
    options = {"budget": 16, "batch": 16, "workers": 2, "candidates": rng.random((200, 2))}
    options |= {
        "x_params_test": options["candidates"],
        "y_test": simulate_wave(options["candidates"]),
    }
    model = sibcl_tf.campaign(simulate_wave, run_dir=tmp_path, **options, **start)["model"]
    first, new = sibcl_tf.load(*tmp_path.glob("rounds/12-labels-*")), rng.random((99, 2))
    after, before = (
        np.abs(m.predict_mean(new) - simulate_wave(new)).mean() for m in (model, first)
    )
    assert after < before / 5


def test_a_simulator_that_always_fails_stops_the_campaign(hill_arguments, rng, tmp_path):
    start = {name: hill_arguments[name] for name in ("x_params", "y", "folds")}
    options = {"budget": 50, "candidates": rng.random((50, 2)), "run_dir": tmp_path}
    options["objective"] = identity
    with pytest.raises(InputError, match=r"last 5 simulations failed.*shape \(1, 2\)"):
        sibcl_tf.campaign(identity, **options, **start)


def test_the_campaign_command_proposes_and_records_rounds(
    hill_arguments, tmp_path, monkeypatch, run_failing_command
):
    monkeypatch.chdir(tmp_path)
    np.savez("start.npz", x_params=hill_arguments["x_params"], y=hill_arguments["y"])
    command = "campaign --data=start.npz --run_dir=c --maximize=y --bounds=0,1,0,0.5 --budget=3"
    command = [*command.split(), "--count=3", "--folds=2", "--outputs=next.npz"]
    assert main(command) == 0
    x = np.load("next.npz")["x"]
    assert x.shape == (3, 2) and x[:, 1].max() <= 0.5 < x[:, 0].max()
    np.savez("other.npz", x=x + 0.1, y=simulate_hill(x))
    assert "Sample 0 of the results is no input" in run_failing_command(
        *command, "--results=other.npz"
    )
    np.savez("some.npz", x=x[:0:-1], y=[-9999, simulate_hill(x)[1]])
    assert main([*command, "--results=some.npz"]) == 0
    np.savez("conflict.npz", x=x[:2], y=simulate_hill(x[:2]) + 1)
    assert "proposal 1 a second, different label" in run_failing_command(
        *command, "--results=conflict.npz"
    )
    assert main([*command, "--results=some.npz"]) == 0
    np.testing.assert_array_equal(np.load("next.npz")["x"], x[:1])
    np.savez("rest.npz", x=x[:1], y=simulate_hill(x[:1]))
    assert main([*command, "--results=rest.npz"]) == 0
    result = np.load("next.npz")
    np.testing.assert_allclose(result["y"][12:], simulate_hill(x[:2]))
    np.testing.assert_array_equal(result["failed"], x[2:])
