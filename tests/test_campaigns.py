"""Campaigns reuse only their own results, and survive failures of the simulator."""

import functools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import sibcl_tf
from sibcl_tf.campaigns.campaign import Campaign
from sibcl_tf.campaigns.fingerprint import compute_fingerprint
from sibcl_tf.campaigns.matching import match_rows
from sibcl_tf.campaigns.store import CampaignStore
from sibcl_tf.errors import InputError

FIRST_INPUTS = np.linspace(0, 1, 8)[:, None]
CANDIDATES = np.arange(10.0, 30)[:, None]
DIGEST = "2ebc19c8b73d74fad8143a53c742cdfec13e803234c4523ffe498fd2f61723e0"  # of release 0.2.0
DEFAULT_DIRECTORY = Path("runs", f"campaign-{DIGEST[:6]}")
SIMULATORS = """
import dataclasses, functools, threading
import numpy as np
GAIN, NAMES = 2, {"a", "b", "c"}
def scale(x, gain=3): return gain * x
def use_global(x): return [GAIN * v for v in x if NAMES]
def make_closure(gain): return lambda x: gain * x
@functools.cache
def get_offset(): return 4
@dataclasses.dataclass
class Solver:
    gain: np.ndarray
    lock = threading.Lock()
    def __call__(self, x): return self.gain * x + 5
solver, partial, closure = Solver(np.full(2, 6)), functools.partial(scale, gain=7), make_closure(8)
def simulate(x):
    return scale(x) + use_global(x) + get_offset() + solver(x) + partial(x) + np.sin(closure(x))
"""


@pytest.fixture
def run_campaign(tmp_path, monkeypatch):
    """Runs a campaign that proposes the candidates in order, and trains nothing."""

    def propose_batch(campaign, count, proposals):
        return {"x": campaign._proposer.domain["x"][len(proposals) :][:count]}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Campaign, "_propose_batch", propose_batch)
    for name in ("train_model", "report_progress"):
        monkeypatch.setattr(Campaign, name, lambda campaign: None)
    arrays = {"x_params": FIRST_INPUTS, "y": 2 * FIRST_INPUTS[:, 0], "candidates": CANDIDATES}
    return functools.partial(sibcl_tf.campaign, **arrays, budget=8, batch=4, folds=2)


def make_simulator(gain=2, failing_calls=(), failing_inputs=()):
    def simulate(x):
        with Path("calls.txt").open("a") as log:
            print(int(x.item()), file=log)
        if len(read_calls()) in failing_calls or x.item() in failing_inputs:
            raise RuntimeError("no licence")
        return gain * x[:, 0]

    return simulate


def read_calls():
    return [int(line) for line in Path("calls.txt").read_text().split()]


def assert_complete(result, gain=2, failed=()):
    expected = [x for x in range(10, 18) if x not in failed]
    assert result["y"][8:].tolist() == [gain * x for x in expected]
    assert result["failed"].ravel().tolist() == list(failed)


def compute_source_fingerprint(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return compute_fingerprint(namespace["simulate"])


@pytest.mark.parametrize(
    ("old", "new"), [*((digit, "9") for digit in "345678"), ("= 2,", "= 9,"), ("sin", "cos")]
)
def test_a_fingerprint_covers_all_that_a_simulator_uses(old, new):
    original = compute_source_fingerprint(SIMULATORS)
    assert compute_source_fingerprint(SIMULATORS) == original
    assert compute_source_fingerprint(SIMULATORS.replace(old, new)) != original


def test_a_fingerprint_covers_a_module_that_the_simulator_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    fingerprints = []
    for gain in (1, 2, 1):
        (tmp_path / "own_solver.py").write_text(f"GAIN = {gain}")
        fingerprints.append(compute_source_fingerprint("def simulate(x): import own_solver"))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


def test_a_fingerprint_is_the_same_in_a_new_process():
    script = f"{SIMULATORS}from sibcl_tf.campaigns.fingerprint import *\n"
    command = [sys.executable, "-c", f"# comment{script}print(compute_fingerprint(simulate))"]
    assert subprocess.check_output(command, text=True).strip() == compute_source_fingerprint(
        SIMULATORS
    )


def test_each_simulator_continues_its_own_campaign(run_campaign, capsys):
    for gain in (2, 3):
        assert_complete(run_campaign(make_simulator(gain)), gain)
    call_count = len(read_calls())
    for gain in (2, 3):
        capsys.readouterr()
        assert_complete(run_campaign(make_simulator(gain)), gain)
        assert "Reusing 8 stored results" in capsys.readouterr().out
    assert len(read_calls()) == call_count
    with pytest.raises(InputError, match="does not reproduce the results"):
        run_campaign(make_simulator(4), run_dir=DEFAULT_DIRECTORY)
    assert_complete(
        run_campaign(make_simulator(4), run_dir=DEFAULT_DIRECTORY, check_simulator=False)
    )


@pytest.mark.parametrize(
    "change", [{"candidates": CANDIDATES[:-1]}, {"objective": lambda y: np.minimum(y, 2.5)}]
)
def test_another_goal_starts_another_campaign(change, run_campaign):
    for keywords in ({}, change):
        run_campaign(make_simulator(), **{"objective": lambda y: y} | keywords)
    assert len(read_calls()) == 16
    with pytest.raises(InputError, match=f"these settings: {min(change)}"):
        run_dir = min(Path("runs").iterdir())
        run_campaign(make_simulator(), run_dir=run_dir, **{"objective": lambda y: y} | change)


def test_a_repaired_simulator_keeps_the_results(run_campaign):
    assert_complete(run_campaign(make_simulator(failing_inputs=[12])), failed=[12])
    assert_complete(run_campaign(make_simulator()))
    assert read_calls()[8:] == [10, 17, 12]  # two controls, and the failure


def test_a_campaign_of_the_previous_release_continues(run_campaign):
    for name in ("proposals", "results"):
        (DEFAULT_DIRECTORY / name).mkdir(parents=True)
    (DEFAULT_DIRECTORY / "campaign.txt").write_text(DIGEST)
    np.savez(DEFAULT_DIRECTORY / "proposals/000000.npz", x=CANDIDATES[:4].astype("f4"))
    for index in range(3):
        np.savez(DEFAULT_DIRECTORY / f"results/{index:06}.npz", y=2 * CANDIDATES[index, 0])
    np.savez(DEFAULT_DIRECTORY / "results/000003.npz", error="RuntimeError: no licence")
    with pytest.raises(InputError, match="these settings: candidates"):
        run_campaign(make_simulator(), candidates=CANDIDATES + 0.5, run_dir=DEFAULT_DIRECTORY)
    assert_complete(run_campaign(make_simulator()))
    assert read_calls() == [10, 12, *range(13, 18)]


@pytest.mark.parametrize("first_failure", [1, 4, 8])
def test_an_outage_uses_no_budget(first_failure, run_campaign):
    failure_count = min(5, 9 - first_failure) + 1  # with the control
    simulate = make_simulator(failing_calls=range(first_failure, first_failure + failure_count))
    with pytest.raises(InputError, match="no licence.*do not count against the budget"):
        run_campaign(simulate)
    assert_complete(run_campaign(simulate))
    assert len(read_calls()) == 8 + failure_count


def test_a_short_outage_is_retried_in_the_same_call(run_campaign):
    assert_complete(run_campaign(make_simulator(failing_calls=(3, 4, 5))))


def test_many_failing_inputs_do_not_block_a_campaign(run_campaign):
    simulate = make_simulator(failing_inputs=range(11, 18))
    assert_complete(run_campaign(simulate), failed=range(11, 18))
    calls = read_calls()
    run_campaign(simulate)
    assert read_calls() == calls


def test_a_crash_or_a_timeout_fails_only_its_own_input(run_campaign):
    def simulate(x):
        if x.item() == 10:
            os._exit(3)
        time.sleep(60 if x.item() == 15 else 0)
        return 2 * x[:, 0]

    assert_complete(run_campaign(simulate, workers=2, timeout=1), failed=[10, 15])
    results = CampaignStore(DEFAULT_DIRECTORY).load_results()
    assert "exit code 3" in results[0].error and "timeout=1 seconds" in results[5].error


def test_a_simulator_that_ended_the_caller_moves_to_a_worker(run_campaign):
    def simulate(x):
        return sys.exit(3) if x.item() == 11 else 2 * x[:, 0]

    with pytest.raises(SystemExit):
        run_campaign(simulate)
    assert_complete(run_campaign(simulate), failed=[11])


def test_an_unpicklable_simulator_runs_inline(run_campaign):
    lock = threading.Lock()

    def simulate(x):
        with lock:
            return sys.exit(3) if x.item() == 11 else 2 * x[:, 0]

    with pytest.raises(InputError, match="cannot pickle"):
        run_campaign(simulate, timeout=5)
    for _ in range(2):
        with pytest.raises(SystemExit):
            run_campaign(simulate)
    assert_complete(run_campaign(simulate), failed=[11])


@pytest.mark.parametrize("timeout", [0, -1, "1", float("nan")])
def test_an_invalid_timeout_is_refused(timeout, run_campaign):
    with pytest.raises(InputError, match="`timeout` must be a positive number"):
        run_campaign(make_simulator(), timeout=timeout)


def test_empty_files_are_made_again(run_campaign):
    run_campaign(make_simulator(), budget=4)
    for name in ("results/000002.npz", "proposals/000004.npz", "campaign.txt"):
        (DEFAULT_DIRECTORY / name).write_bytes(b"")
    assert_complete(run_campaign(make_simulator()))
    assert read_calls()[4:] == [12, 14, 15, 16, 17]


@pytest.mark.parametrize("text_format", ["%r", "%.6g", "%.3e", "%.5f"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounded_results_match_on_each_parameters_scale(text_format, dtype, rng):
    proposed = rng.uniform([1.9e11, 1e-3], [2.1e11, 5e-3], (12, 2))
    proposed[:4, 0] = 2.1e11 - np.array([0, 1, 2, 3])  # designs gather at a bound
    order = rng.permutation(12)
    rows = np.vectorize(lambda value: float(text_format % float(value)))(proposed[order])
    matches = match_rows(rows.astype(dtype).astype(float), proposed, np.ptp(proposed, axis=0))
    assert matches == order.tolist()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([1e10, 0.5], "matches both proposal 0 and proposal 1"),
        ([1e10 + 100, 0.51], "no input that was proposed"),
        ([1e10 + 100, 0], "no input that was proposed"),
        ([1e10 + 100, np.nan], "no input that was proposed"),
    ],
)
def test_an_ambiguous_or_unknown_result_is_refused(row, cause):
    proposed = np.array([[1e10 + 100, 0.5], [1e10 + 400, 0.5]])
    with pytest.raises(InputError, match=cause):
        match_rows(np.array([row]), proposed, np.array([1000, 1]))
