"""Methods × variants × label counts × seeds, with the tables and curves that compare them."""

import dataclasses
import itertools
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sibcl_tf.config import parse_settings
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.reporting.curves import (
    Curve,
    compute_label_savings,
    compute_learning_curves,
    plot_learning_curves,
)
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.job import Job, Request, resolve_run
from sibcl_tf.runs.sweep_directory import METRICS, ROW_SETTINGS, SweepDirectory

MAX_RUNS = 5000


class Entry(NamedTuple):
    variant: str
    job: Job


def plan_sweep(
    request: Request,
    root: Path,
    methods: Sequence[str],
    variants: Sequence[str],
    label_counts: Sequence[int],
    seeds: Sequence[int],
) -> list[Entry]:
    """Resolve a job under `root` for each combination, and check its directory.

    A variant, such as "contrastive=byol sampling=standard", overrides any other setting. Empty
    `methods` or `label_counts` stand for the default of `train`.
    """
    choices = [{"method": method} for method in methods] or [{}]
    counts = [{"n_labels": count} for count in label_counts] or [{}]
    total = len(choices) * len(variants) * len(counts) * len(seeds)
    if not 1 <= total <= MAX_RUNS:
        raise InputError(f"This sweep has {total} runs; it needs from 1 to {MAX_RUNS}.")
    labels = [_format_variant(variant) for variant in variants]
    stored_labels = [row["variant"] for row in SweepDirectory(root).load_rows()]
    suffixes = _make_directory_suffixes(stored_labels + labels)
    entries: dict[RunDirectory, Entry] = {}
    for seed in seeds:
        for variant, label in zip(variants, labels, strict=True):
            changes = _parse_variant(variant)
            for method, count in itertools.product(choices, counts):
                settings = {**request.settings, **method, "seed": seed, **count, **changes}
                job = resolve_run(dataclasses.replace(request, settings=settings))
                config = job.experiment.config
                prefix = _slugify(f"{changes.get('task', '')} {config.method}".strip())
                run_name = f"n{config.n_labels}-s{config.seed}"
                directory = RunDirectory(root / (prefix + suffixes[label]) / run_name)
                job = dataclasses.replace(job, directory=directory)
                if not job.is_finished():  # raises if an earlier sweep's run conflicts
                    directory.check_can_start(job.flagfile)
                    _check_curve_settings(job)
                entries[directory] = Entry(label, job)
    return list(entries.values())


def _parse_variant(variant: str) -> dict[str, Any]:
    for item in variant.split():
        if item.startswith("="):  # absl would ignore it
            raise InputError(f"In the variant {variant!r}, {item!r} names no setting.")
    changes = parse_settings([f"--{item}" for item in variant.split()])
    if "seed" in changes:
        raise InputError(f"The variant {variant!r} may not set seed.")
    return changes


def _format_variant(variant: str) -> str:
    """Return `variant` without the settings that have their own columns in results.csv."""
    return " ".join(item for item in variant.split() if item.partition("=")[0] not in ROW_SETTINGS)


def _slugify(text: str) -> str:
    return re.sub(r"\W+", "-", text)


def _make_directory_suffixes(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to a directory suffix. A suffix that collides gets a checksum."""
    names: dict[str, str] = {}
    first: dict[str, str] = {}
    for label in labels:
        name = _slugify(f" {label}".rstrip())
        if first.setdefault(name.casefold(), label) != label:  # some file systems ignore case
            name += f"-{zlib.crc32(ascii(label).encode()):08x}"
        names[label] = name
    return names


def _check_curve_settings(job: Job) -> None:
    """Raise `InputError` if the finished runs on this job's curve had other settings."""
    for path in itertools.islice(job.directory.path.parent.glob("n*-s*/result.json"), 1):
        neighbour = RunDirectory(path.parent)
        result = neighbour.load_result()
        settings = {**job.request.settings, **{n: result[n] for n in ("n_labels", "seed")}}
        neighbour_job = resolve_run(dataclasses.replace(job.request, settings=settings))
        dataclasses.replace(neighbour_job, directory=neighbour).is_finished()  # or raises


def sweep(
    entries: Sequence[Entry], root: Path, train: Callable[[Job, RunDirectory | None], None]
) -> str:
    """Train the unfinished `entries`, and return a comparison of all runs recorded in `root`."""
    rows: list[dict[str, Any]] = []
    pretrained: dict[str, RunDirectory] = {}
    for number, (variant, job) in enumerate(entries, 1):
        state = "finished already" if job.is_finished() else "training"
        logger.info("[%d/%d] %s: %s", number, len(entries), job.directory.path, state)
        train(job, pretrained.get(job.pretraining_key))
        result = job.directory.load_result()
        if result["pretraining_phases"]:
            pretrained[job.pretraining_key] = job.directory
        row = {name: result.get(name) for name in (*ROW_SETTINGS, *METRICS)}
        rows.append(row | {"method": job.experiment.config.method, "variant": variant})
    directory = SweepDirectory(root)
    with directory.lock():
        rows = directory.add_rows(rows)
        column = next(name for name in METRICS if all(row[name] is not None for row in rows))
        quantity = column.replace("_", " ")
        curves = compute_learning_curves(rows, column)
        savings = list(compute_label_savings(curves))
        directory.write_comparison(plot_learning_curves(curves, quantity), savings)
    return _format_summary(curves, savings, quantity, root)


def _format_summary(
    curves: Sequence[Curve], savings: Sequence[dict[str, Any]], quantity: str, root: Path
) -> str:
    lines = [f"{quantity.capitalize()}, mean ± deviation over seeds:"]
    width = max(len(f"{curve.task} {curve.name}") for curve in curves)
    for curve in curves:
        points = zip(curve.counts, curve.mean, curve.deviation, strict=True)
        cells = "   ".join(
            f"{n}: {mean:6.2%}" + (f" ± {deviation:.2%}" if deviation else "")  # one seed has none
            for n, mean, deviation in points
        )
        lines.append(f"  {f'{curve.task} {curve.name}':<{width}}   {cells}")
    first = curves[0]
    headline = (first.task, first.name, first.counts[0])
    for row in savings:
        # From a single count of labels, "over 1.0×" would only repeat the errors above.
        if (row["task"], row["method"], row["n_labels"]) == headline and row["saving"] != 1:
            bound = {"none": "", "lower": "over ", "upper": "under "}[row["bound"]]
            lines.append(
                f"To match {first.name} at {row['n_labels']} labels, {row['baseline']} needs "
                f"{bound}{row['saving']:.1f}× as many."
            )
    return "\n".join([*lines, f"Tables and learning_curves.png are in {root}"])
