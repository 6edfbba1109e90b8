import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from sibcl_tf.cli import commands
from sibcl_tf.main import main
from sibcl_tf.reporting.curves import (
    Curve,
    compute_label_savings,
    estimate_required_labels,
    plot_learning_curves,
)
from sibcl_tf.runs import sweep
from sibcl_tf.runs.directory import FORMAT_VERSION
from sibcl_tf.runs.job import Request
from sibcl_tf.training.fit import NetworkTraining


def test_a_sweep_pretrains_once_and_continues_after_an_interruption(
    tiny_flags, tise2d_run, tmp_path, monkeypatch
):
    command = ["sweep", "--task=tise2d", "--methods=sibcl,sl", "--label_counts=20,40"]
    command += [f"--run_dir={tmp_path}", *tiny_flags]
    calls, pretrain, finetune = [], NetworkTraining.pretrain, NetworkTraining.finetune

    def counted_pretrain(training):
        calls.append(f"pretrain {training._config.method}")
        return pretrain(training)

    def interrupted_once(training, pretrained, folds, *rest):
        calls.append(len(folds))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return finetune(training, pretrained, folds, *rest)

    monkeypatch.setattr(NetworkTraining, "pretrain", counted_pretrain)
    monkeypatch.setattr(NetworkTraining, "finetune", interrupted_once)
    assert main(command) == 130
    assert main(command) == 0
    assert calls == ["pretrain sibcl", 20, 40, 40, "pretrain sl", 20, "pretrain sl", 40]

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["method"], row["n_labels"], row["seed"]) for row in rows] == [
        (method, count, "0") for method in ("sibcl", "sl") for count in ("20", "40")
    ]
    single_run = json.loads((tise2d_run / "result.json").read_text())
    assert float(rows[1]["test_error"]) == single_run["test_error"]
    assert (tmp_path / "learning_curves.png").exists() and (tmp_path / "savings.csv").exists()


@pytest.fixture
def dry_sweep(tmp_path, monkeypatch):
    """Sweeps with runs that train nothing and score (seed + 1)%, and returns results.csv."""

    def finish(job, _):
        settings = dataclasses.asdict(job.experiment.config)
        result = {"identity": job.identity, "settings": settings, "pretraining_phases": []}
        result["format_version"] = FORMAT_VERSION
        job.directory.finish(settings | result | {"test_error": (settings["seed"] + 1) / 100})

    def run(*flags):
        assert main(["sweep", "--task=tise2d", f"--run_dir={tmp_path}", *flags]) == 0
        return list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))

    monkeypatch.setattr(commands, "ensure_trained", finish)
    monkeypatch.setattr(sweep, "plot_learning_curves", lambda *_: Figure((1, 1)))
    return run


def test_later_calls_append_rows_and_refuse_other_settings(
    dry_sweep, tmp_path, capsys, run_failing_command
):
    dry_sweep("--methods=sibcl,sl")
    rows = dry_sweep("--seeds=1")
    assert [(row["method"], row["seed"], row["test_error"]) for row in rows] == [
        ("sibcl", "0", "0.01"), ("sl", "0", "0.01"), ("sibcl", "1", "0.02"),
    ]  # fmt: skip
    out = capsys.readouterr().out
    assert "1.50% ± 0.71%" in out and "1.00%\n" in out  # `sl` has one seed, so no deviation
    assert dry_sweep("--seeds=0") == rows
    other = ["--task=tise2d", f"--run_dir={tmp_path}", "--seeds=2", "--temperature=1"]
    assert "--temperature=0.1" in run_failing_command("sweep", *other)


@pytest.mark.parametrize(
    "name", ["results.csv", "savings.csv", "learning_curves.png", "sibcl/n100-s1/model.keras"]
)
def test_a_sweep_overwrites_no_user_file(name, dry_sweep, tmp_path, run_failing_command):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert name in run_failing_command(
        "sweep", "--task=tise2d", f"--run_dir={tmp_path}", "--seeds=0,1"
    )
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_sweep_keeps_an_unmarked_figure_beside_its_table(
    dry_sweep, tmp_path, run_failing_command
):
    dry_sweep()
    Figure((7.5, 4.8)).savefig(tmp_path / "learning_curves.png", dpi=120)
    assert "learning_curves.png" in run_failing_command(
        "sweep", "--task=tise2d", f"--run_dir={tmp_path}"
    )


def test_variants_with_the_same_slug_get_separate_directories(dry_sweep, tmp_path):
    variants = ["temperature=1e-1", "temperature=1e+1", "", "task=tise3d method=sl nocalibrate"]
    rows = dry_sweep(*(f"--variant={variant}" for variant in variants))
    assert dry_sweep("--variant=temperature=1e+1") == rows
    results = {p.parts[-3]: json.loads(p.read_text()) for p in tmp_path.glob("*/*/result.json")}
    assert len(rows) == len(results) == 4
    ordinary = ("sibcl", "sibcl-temperature-1e-1", "tise3d-sl-nocalibrate")
    assert [results.pop(name)["temperature"] for name in ordinary] == [0.1] * 3
    assert [result["temperature"] for result in results.values()] == [10]


def test_a_variant_is_never_a_spreadsheet_formula(dry_sweep, tmp_path, run_failing_command):
    assert "'=1+1'" in run_failing_command(
        "sweep", "--task=tise2d", f"--run_dir={tmp_path}", "--variant==1+1"
    )
    dry_sweep()
    with (tmp_path / "results.csv").open("a") as table:
        table.write("tise2d,sl,100,0,=1+1,0.1,,0.1,0.9,1.0\n")
    for _ in range(2):
        assert [row["variant"] for row in dry_sweep()] == ["", "'=1+1"]
    curve = Curve("task", "sl init_from=$^$", *np.ones((3, 1)))
    plot_learning_curves([curve], "error").draw_without_rendering()


def test_planning_uses_the_default_method_unless_one_is_set(tmp_path):
    for settings in ({}, {"method": "sl"}):
        request = Request({"task": "tise2d", **settings})
        ((_, job),) = sweep.plan_sweep(request, tmp_path, [], [""], [], [0])
        assert job.request.settings.get("method") == settings.get("method")
        assert job.directory.path.parent.name == settings.get("method", "sibcl")


@pytest.mark.parametrize("flagfile", sorted(Path(__file__).parents[1].glob("flags/fig*.flags")))
def test_each_figure_of_the_thesis_plans_a_sweep_without_built_in_symmetry(
    flagfile, tmp_path, monkeypatch
):
    planned = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "sweep", lambda entries, *_: planned.extend(entries))
    assert main(["sweep", f"--flagfile={flagfile}"]) == 0
    jobs = [entry.job for entry in planned]
    assert (
        len({job.identity for job in jobs}) == len({job.directory for job in jobs}) == len(jobs) > 9
    )
    configs = {(j.experiment.config.encoder, j.experiment.config.average_orbit) for j in jobs}
    assert configs == {("plain", False)}


def test_savings_interpolate_in_log_space_and_are_bounds_outside_the_curve():
    counts = np.array([100, 400, 1600])
    slow, fast = (
        Curve("task", name, counts, scale / np.sqrt(counts), np.zeros(3))
        for name, scale in (("slow", 1), ("fast", 1 / 3))
    )
    assert estimate_required_labels(slow, 1.0) == ("<", 100)
    savings = [row for row in compute_label_savings([fast, slow]) if row["method"] == "fast"]
    assert [row["bound"] for row in savings] == ["none", "lower", "lower"]
    np.testing.assert_allclose([row["saving"] for row in savings], [9, 4, 1])
