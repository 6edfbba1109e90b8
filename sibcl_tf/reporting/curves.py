"""Learning curves, and how many labels one method saves over another."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter


@dataclasses.dataclass(frozen=True)
class Curve:
    task: str
    name: str
    counts: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # over seeds


def compute_learning_curves(rows: Iterable[dict[str, Any]], column: str) -> list[Curve]:
    errors: dict[tuple[str, str], dict[int, list[float]]] = {}
    for row in rows:
        by_count = errors.setdefault((row["task"], f"{row['method']} {row['variant']}".strip()), {})
        by_count.setdefault(row["n_labels"], []).append(row[column])
    curves = []
    for (task, name), by_count in errors.items():
        counts = sorted(by_count)
        mean = [np.mean(by_count[count]) for count in counts]
        deviation = [np.std(by_count[n], ddof=len(by_count[n]) > 1) for n in counts]
        curves.append(Curve(task, name, *map(np.array, (counts, mean, deviation))))
    return curves


def estimate_required_labels(curve: Curve, error: float) -> tuple[str, float]:
    """Return ("=", label count) where `curve` first reaches `error`, or a "<" or ">" bound."""
    reached = np.flatnonzero(curve.mean <= error)
    if not len(reached):
        return ">", float(curve.counts[-1])
    if reached[0] == 0:
        return "=" if curve.mean[0] == error else "<", float(curve.counts[0])
    bracket = [reached[0], reached[0] - 1]
    logs = np.log(error), np.log(curve.mean[bracket]), np.log(curve.counts[bracket])
    return "=", float(np.exp(np.interp(*logs)))


def compute_label_savings(curves: Sequence[Curve]) -> Iterator[dict[str, Any]]:
    """Yield, for each point and baseline, the ratio of the label counts that reach its error."""
    for curve in curves:
        for baseline in curves:
            if baseline is curve or baseline.task != curve.task:
                continue
            for count, error in zip(curve.counts.tolist(), curve.mean.tolist(), strict=True):
                relation, required = estimate_required_labels(baseline, error)
                yield {
                    "task": curve.task,
                    "method": curve.name,
                    "baseline": baseline.name,
                    "n_labels": count,
                    "error": error,
                    "bound": {"=": "none", ">": "lower", "<": "upper"}[relation],
                    "saving": required / count,
                }


def plot_learning_curves(curves: Sequence[Curve], quantity: str) -> Figure:
    tasks = list(dict.fromkeys(curve.task for curve in curves))
    figure = Figure((7.5 * len(tasks), 4.8), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        shown = [curve for curve in curves if curve.task == task]
        for index, curve in enumerate(shown):
            style = ("o-", "s--", "^:")[index // 10 % 3]  # the colours repeat after ten
            errors = 100 * curve.mean, 100 * curve.deviation
            axes.errorbar(curve.counts, *errors, fmt=style, capsize=3, label=curve.name)
        counts = np.unique(np.concatenate([curve.counts for curve in shown]))
        axes.set(xscale="log", yscale="log", xlabel="labels", ylabel=f"{quantity} (%)", title=task)
        axes.set_xticks(counts, map(str, counts))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(_PlainLabels(minor_thresholds=(2, 0.7)))
        axes.grid(alpha=0.3, which="both")
        legend = axes.legend(
            loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
        )
        for text in (axes.title, *legend.get_texts()):
            text.set_parse_math(False)  # a $ in a user's variant starts no formula
    return figure


class _PlainLabels(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
