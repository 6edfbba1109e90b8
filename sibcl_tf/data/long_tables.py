"""Splits a long table, which has a row for each run and time or position, into a table a run."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sibcl_tf.data.array_names import base_of, is_id, set_of
from sibcl_tf.data.formats.catalog import Entry, Stack
from sibcl_tf.data.formats.series import sort_naturally
from sibcl_tf.data.named import NamedArray, attach_names
from sibcl_tf.data.resampling import is_abscissa
from sibcl_tf.data.sample_axis import MIN_LABELS

# Rows that differ only in such a column repeat one simulation, and remain separate samples.
_REPLICATE = re.compile(r".*(seed|replica|repeat|repetition|trial|reali[sz]ation).*|rep", re.I)


def split_runs(
    entries: dict[str, Entry], abscissa: Mapping[str, Any], notes: list[str]
) -> set[str]:
    """Give the `entries` of a long table a sample for each run. Returns the columns that it used.

    In prediction, a table is long if it has the column of the run's `abscissa`.
    """
    used = set()
    arrays = {n: a for n, a in entries.items() if isinstance(a, NamedArray) and a.table}
    for name, array in arrays.items():
        table, suffix = array.table, set_of(name)
        members = {n: a for n, a in arrays.items() if a.table is table and set_of(n) == suffix}
        is_predicted = "y" not in entries and abscissa.get("name") in table
        if not (base_of(name) == "y" or is_predicted) or "groups" in members:
            continue
        # A run has one identifier and one set of parameters. Beside an identifier, x may vary.
        identifiers = [heading for heading in table.listed() if is_id(heading)]
        base = "x_params" if identifiers or "x_params" + suffix in members else "x"
        keys = [*identifiers, *getattr(members.get(base + suffix), "columns", ())]
        if not keys or 2 * len(np.unique(table[keys[-1]]())) > len(array):  # the usual, fast case
            continue
        runs = _group_rows(table[heading]() for heading in keys)
        if len(runs) < (MIN_LABELS if name == "y" else 1) or 2 * len(runs) > len(array):
            continue
        # A label that is a whole table includes its coordinates.
        is_whole = array.columns == tuple(table.listed())
        taken = {*keys, *(() if is_whole else (c for a in members.values() for c in a.columns))}
        others = [h for h in table.listed() if h not in taken and not _REPLICATE.fullmatch(h)]
        if not (coordinates := _find_coordinates({h: _encode(table[h]()) for h in others}, runs)):
            continue
        if len(coordinates) == 1:
            runs = [rows[np.argsort(*(c[rows] for c in coordinates.values()))] for rows in runs]
        firsts = [rows[0] for rows in runs]
        ids = tuple(table[identifiers[0]]().load_raw()[firsts].tolist() if identifiers else ())
        ids = ids if len(set(ids)) == len(runs) else tuple(f"from row {row}" for row in firsts)
        for member, values in members.items():
            if all((values[rows] == values[rows[0]]).all() for rows in runs):
                entries[member] = attach_names(values[firsts], ids=ids, columns=values.columns)
                continue
            selected = tuple(h for h in values.columns if h not in (*keys, *coordinates))
            block = np.column_stack([*coordinates.values(), *(table[h]() for h in selected)])
            load = partial(attach_names, columns=(*coordinates, *selected))
            samples = {run: partial(load, block[rows]) for run, rows in zip(ids, runs, strict=True)}
            entries[member] = Stack(samples, selected, is_long=True)
        used |= {*keys, *coordinates}
        notes.append(
            f"read {len(array)} rows as {len(runs)} runs along {', '.join(coordinates)}; to keep "
            "each row a sample, add that to x_params or give `groups`"
        )
    return used


def _group_rows(columns: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return the indices of the rows that are equal in all `columns`, by first appearance."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(map(str, c.tolist()) for c in columns), strict=True)):
        groups.setdefault(key, []).append(row)
    return list(map(np.array, groups.values()))


def _encode(column: np.ndarray) -> np.ndarray:
    """Return numbers, or each text's rank in the natural order."""
    if column.dtype.kind != "U":
        return np.asarray(column)
    codes = {text: code for code, text in enumerate(sort_naturally(set(column.tolist())))}
    return np.array([codes[text] for text in column.tolist()])


def _find_coordinates(columns: Mapping[str, np.ndarray], runs: list[np.ndarray]) -> dict[str, Any]:
    """Return the columns whose values the runs share and that tell rows apart, or an abscissa."""
    longest = max(runs, key=len)
    varying = {h: c for h, c in columns.items() if c.ndim == 1 and len(np.unique(c[longest])) > 1}
    shared = {h: c for h, c in varying.items() if np.isin(c, c[longest]).all()}
    # Meshes repeat interface nodes, so only most of the rows need to differ.
    if len(_group_rows(c[longest] for c in shared.values())) > 0.75 * len(longest):
        return shared
    return dict([(h, c) for h, c in varying.items() if is_abscissa([c[r] for r in runs])][:1])
