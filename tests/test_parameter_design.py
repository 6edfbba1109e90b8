"""Designs and campaigns on parameters: constraints, categories, Pareto fronts and events."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint

import sibcl_tf
from sibcl_tf.campaigns.campaign import Campaign
from sibcl_tf.cli.constraints import parse_linear_constraint
from sibcl_tf.errors import InputError
from sibcl_tf.main import main

SQUARE = {"a": (0, 1), "b": (0, 1)}


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The names that docs/tutorial-design.md defines."""
    page, names = Path(__file__).parents[1] / "docs" / "tutorial-design.md", {}
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tutorial"))
        exec("\n".join(blocks), names)
    return names


@pytest.fixture
def run_campaign(tmp_path, monkeypatch):
    """Runs a campaign from ranges alone, without its final model or its figure."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Campaign, "train_model", lambda campaign: None)
    monkeypatch.setattr(Campaign, "_save_figure", lambda *arguments: None)
    return functools.partial(sibcl_tf.campaign, bounds=SQUARE, objective=lambda y: -y[:, 0])


def sample_brackets(rng, count=20_000):
    """Return random inputs of the tutorial that meet its input constraint."""
    thickness, height = rng.uniform([2, 20], [8, 60], (2 * count, 2)).T
    table = pd.DataFrame({"thickness": thickness, "height": height})[height <= 15 * thickness]
    materials = rng.choice(["aluminium", "steel"], count)
    return table[:count].assign(ribs=rng.integers(2, 7, count), material=materials, load=2.0)


def simulate_bowls(x):
    return np.column_stack([((x - centre) ** 2).sum(axis=1) for centre in (0.2, 0.8)])


def test_the_tutorial(tutorial, rng):
    x, simulate = tutorial["done"]["x"], tutorial["simulate"]
    assert len(x) == 12 and x["ribs"].dtype == int and (x["height"] <= 15 * x["thickness"]).all()
    np.testing.assert_allclose(tutorial["done"]["y"], simulate(x))
    assert tutorial["stress"] <= 150 and 0.2539 < tutorial["mass"] < 1.02 * 0.254
    distributions = tutorial["distributions"].items()
    draws = {name: d.rvs(10**6, rng) if hasattr(d, "rvs") else d for name, d in distributions}
    expected, failure = np.mean(simulate(pd.DataFrame(draws))[:, 1] > 200), tutorial["failure"]
    assert 1e-4 < expected < 1e-3 and 1 / 1.5 < failure["probability"] / expected < 1.5
    assert 0.8 < tutorial["sensitivity"]["total_order"][1, -1] < 0.95


@pytest.mark.parametrize("seed", range(5))
def test_a_design_is_no_worse_than_random_search_of_its_model(tutorial, seed):
    model, limit = tutorial["done"]["model"], 60 + 50 * seed
    problem = tutorial["problem"] | {"output_bounds": {"stress": (None, limit)}}
    designs = model.design(count=4, seed=seed, **problem)
    y, x = model.predict_mean(sample_brackets(np.random.default_rng(seed))), designs["x"]
    assert designs["score"][0] >= -y[y[:, 1] <= limit, 0].min()
    assert (designs["y"][:, 1] <= limit).all() and (x["height"] <= 15 * x["thickness"]).all()
    assert x["ribs"].dtype == int and set(x["material"]) <= {"aluminium", "steel"}
    assert len(x.drop_duplicates()) == 4
    np.testing.assert_allclose(model.predict_mean(x), designs["y"])


def test_the_design_command_writes_a_pareto_front(tutorial, tmp_path, rng, monkeypatch):
    model = tutorial["done"]["model"]  # whose graphs are traced already
    monkeypatch.setattr("sibcl_tf.cli.design.load", {model.run_dir: model}.get)
    flags = ["--minimize=mass,stress", "--output_bounds=stress=(0,200)", "--count=5"]
    flags += ["--bounds=thickness=(2,8); height=(20,60); ribs=(2,6); material=[steel]"]
    flags += ["--input_constraints=height <= 15*thickness", f"--outputs={tmp_path}/front.csv"]
    assert main(["design", f"--run_dir={model.run_dir}", *flags]) == 0
    front = pd.read_csv(tmp_path / "front.csv")
    assert front["material"].tolist() == ["steel"] * 5 and front["ribs"].dtype == int
    assert front["stress"].iloc[0] == pytest.approx(200, rel=1e-3) and front["stress"].min() < 30
    y = model.predict_mean(sample_brackets(rng).assign(material="steel"))
    assert not (y[:, None] < front[["mass", "stress"]].to_numpy()).all(axis=2).any()
    assert (tmp_path / "front.png").exists()


def test_a_design_meets_an_equality_and_a_nonlinear_constraint(tutorial):
    constraints = [LinearConstraint([10, -1, 0, 0, 0], 0, 0)]
    constraints.append(NonlinearConstraint(lambda row: row[0] * row[2], 0, 12))
    model, bounds = tutorial["done"]["model"], tutorial["bounds"]
    x = model.design(lambda y: -y[:, 1], 1, bounds=bounds, input_constraints=constraints)["x"]
    np.testing.assert_allclose(x.iloc[0, :3].astype(float), [6, 60, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "expected_text"),
    [
        (
            {"output_bounds": {"mass": (None, -1)}, "bounds": {"ribs": 2, "material": "steel"}},
            "closest one has .* where the limit is -1",
        ),
        ({"output_bounds": {"mass": 3}}, r"output_bounds\['mass'\] must be \(low, high\)"),
        ({"input_constraints": LinearConstraint([1, 1], 0)}, "array of 5 parameters"),
        ({"input_constraints": [np.sum]}, "must list scipy.optimize.LinearConstraint"),
        ({"input_constraints": LinearConstraint([1, 0, 0, 0, 0], 9)}, "No parameters were found"),
        ({"bounds": {"height": stats.norm(40, 1)}}, r"bounds\['height'\] must be finite"),
    ],
)
def test_invalid_constraints_are_refused(tutorial, keywords, expected_text):
    with pytest.raises(InputError, match=expected_text):
        tutorial["done"]["model"].design(lambda y: y[:, 0], **keywords)


def test_linear_constraints_are_parsed():
    constraint = parse_linear_constraint("-a + 1e-1*a-b >= 2 - 3 * a b", ["a", "b", "a b"])
    assert constraint.A.tolist() == [[-0.9, -1, 3]] and constraint.lb == 2
    for text in ("a*b<=1", "a<=", "a+b", "c<=1", "0<=a<=1"):
        with pytest.raises(InputError, match="expected a linear form"):
            parse_linear_constraint(text, ["a", "b"])


def test_a_campaign_from_bounds_resumes_exactly_and_keeps_its_goal(run_campaign):
    expected = run_campaign(simulate_bowls, budget=8, run_dir="whole")
    run_campaign(simulate_bowls, budget=6, run_dir="parts")
    result = run_campaign(simulate_bowls, budget=8, run_dir="parts")
    np.testing.assert_array_equal(result["x"], expected["x"])
    changes = {"objective": lambda y: y[:, 0], "output_bounds": {"y[1]": (0, 1)}}
    changes |= {"bounds": SQUARE | {"b": (0, 2)}, "input_constraints": LinearConstraint([1, 1], 1)}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"these settings: {name}"):
            run_campaign(simulate_bowls, budget=8, run_dir="parts", **{name: value})


def test_a_campaign_finds_a_pareto_front_in_batches(run_campaign):
    result = run_campaign(simulate_bowls, budget=17, batch=4, objective=np.negative)
    distances = np.sqrt(result["y"][result["best"]])
    # The true front is the segment between the two centres.
    is_on_front = distances.sum(axis=1) < 1.02 * 0.6 * 2**0.5
    assert is_on_front.sum() >= 6 and np.ptp(distances[is_on_front, 0]) > 0.6


def test_a_campaign_from_bounds_survives_failures_before_its_first_label(run_campaign):
    calls = []

    def simulate(x):
        calls.append(x)
        if len(calls) <= 6:
            raise RuntimeError("no licence")
        return -1 if len(calls) == 7 else simulate_bowls(x)

    with pytest.raises(InputError, match=r"All 6 simulations failed.*no licence"):
        run_campaign(simulate, budget=6, run_dir="run")
    result = run_campaign(simulate, budget=6, run_dir="run")
    assert result["y"].shape == (5, 2) and result["failed"].tolist() == calls[0].tolist()


@pytest.mark.parametrize(
    ("keywords", "expected_text"),
    [
        ({"bounds": (0, 1)}, "map each parameter's name"),
        ({"budget": 4}, "budget must be 5 or more"),
        ({"output_bounds": {"stress": (0, 1)}}, "no output 'stress'"),
        ({"event": np.isnan}, "does not take `objective`"),
        ({"distributions": SQUARE}, "only with an `event`"),
        ({"method": "none"}, "method"),
    ],
)
def test_an_invalid_campaign_simulates_nothing(run_campaign, keywords, expected_text):
    with pytest.raises(InputError, match=expected_text):
        run_campaign(pytest.fail, **{"budget": 8} | keywords)


def test_the_campaign_command_starts_from_bounds(run_campaign):
    command = ["campaign", "--bounds=a=(0,1); fins=range(2,9); alloy=[tin,zinc]", "--maximize=y"]
    command += ["--budget=8", "--count=2", "--outputs=next.npz"]
    assert main(command) == 0
    x = np.load("next.npz")["x"]
    np.savez("done.npz", x=x, y=x[:, :2].astype(float).sum(axis=1) + 9 * (x[:, 2] == "zinc"))
    assert len(x) == 5 and main([*command, "--results=done.npz"]) == 0
    batch = np.load("next.npz")["x"]
    assert batch.shape == (2, 3) and batch[0, 1:].tolist() == ["8", "zinc"]
