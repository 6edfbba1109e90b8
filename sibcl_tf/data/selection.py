"""Selects the entries of a file for each array name: by the user's keys, or by their own names."""

import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sibcl_tf.data.array_names import base_of, is_array_name, normalize_name, set_of
from sibcl_tf.data.formats.catalog import Catalog, FileFormatError, Table, add_context, format_names
from sibcl_tf.data.formats.joining import to_array
from sibcl_tf.data.keys import find_entries, shares_data

type Selection = dict[str, tuple[str, list[str]]]  # for each array name, its key and the entries


def select_sheet(catalog: Catalog, keys: Mapping[str, str], names: Sequence[str]) -> Catalog:
    """Return the one sheet of a workbook that has the `keys` of all `names`, or else `catalog`."""
    keys = {name: key for name, key in keys.items() if name in names}
    sheets: Any = {name: load() for name, load in catalog.items() if catalog.is_workbook and keys}
    found = [n for n, sheet in sheets.items() if all(find_entries(sheet, k) for k in keys.values())]
    if len(found) > 1:
        example = ",".join(f"{name}:{found[0]}/{key}" for name, key in keys.items())
        raise FileFormatError(
            f"has these columns in the sheets {format_names(found)}; choose, as in --keys={example}"
        )
    return sheets[found[0]] if found else catalog


def select_run_keys(catalog: Catalog, run_keys: Mapping[str, str]) -> dict[str, str]:
    """Drop the `run_keys` that a plain file lacks. Among other entries, `x` may be coordinates."""
    listed = catalog.listed()
    is_plain = all(map(is_array_name, listed)) or all(key.isdecimal() for key in listed)
    return {
        name: key
        for name, key in run_keys.items()
        if find_entries(catalog, key)
        or not (is_plain or (name != "x" and name in catalog) or _find_lone_array(catalog))
    }


def select_entries(
    catalog: Catalog, names: Sequence[str], required: Sequence[str], keys: Mapping[str, str]
) -> Selection:
    found = {name: find_entries(catalog, key) for name, key in keys.items()}
    # An entry that a key names no longer stands for its own name, and patterns skip both.
    claimed = {entries[0] for n, entries in found.items() if len(entries) == 1 and n in names}
    # A directory's only series is x by default, unless a key takes its files for a label.
    labels = [entry for name in found if name.startswith("y") for entry in found[name]]
    is_x_a_label = "x" in catalog.origins and shares_data(catalog, ["x"], labels)
    catalog.unlisted |= {"x"} if is_x_a_label else set()
    # Beside parameters, a table's column x is a coordinate: one column is no grid.
    has_default_x = not (is_x_a_label or (isinstance(catalog, Table) and "x_params" in keys))
    selection: Selection = {}
    unclaimed = catalog.keys() - claimed
    for name in [name for name in names if name not in keys and (name != "x" or has_default_x)]:
        entries = [*{name} & unclaimed] or [k for k in unclaimed if normalize_name(k) == name]
        if len(entries) > 1:
            options = format_names(sorted(entries))
            raise FileFormatError(f"has {options}; choose one with --keys={name}:KEY")
        selection |= {name: (entries[0], entries)} if entries else {}
    taken = claimed | {key for key, _ in selection.values()}
    # The narrower of two patterns selects first.
    for name in sorted((n for n in keys if n in names), key=lambda name: len(found[name])):
        entries = find_entries(catalog, keys[name], taken) if len(found[name]) > 1 else found[name]
        if not entries:
            raise _make_missing_error(catalog, name, keys[name])
        selection[name] = (keys[name], entries)
        taken |= set(entries)
    if not ("x" in catalog and has_default_x) and "x_params" in selection:  # there is no grid
        required = [name for name in required if name != "x"]
    if list(required) == ["x"] and "x" not in selection:
        taken |= set(filter(is_array_name, catalog))
        if isinstance(catalog, Table) and (entries := find_entries(catalog, "*", taken)):
            selection["x"] = ("*", entries)
        elif (key := _find_lone_array(catalog)) and key not in taken:
            selection["x"] = (key, [key])
    for name in [name for name in required if name not in selection]:
        if name in claimed:
            raise FileFormatError(
                f"has {name!r}, but --keys takes it for another array; add {name}:KEY"
            )
        raise _make_missing_error(catalog, name, name)
    for name, (key, entries) in selection.items():
        label_key, label_entries = selection.get("y" + set_of(name), ("", []))
        is_input = base_of(name) in ("x", "x_params", "y_cheap")
        if is_input and shares_data(catalog, entries, label_entries):
            raise FileFormatError(
                f"would give the same data as the input {name} ({key!r}) and as its label "
                f"({label_key!r}); choose separate entries with --keys"
            )
    return {name: selection[name] for name in names if name in selection}


def find_near_misses(ignored: Sequence[str], absent: Sequence[str]) -> list[str]:
    """Return notes on the `ignored` entries whose names resemble an `absent` array's."""
    notes = []
    for key in ignored:
        spelling = re.sub("param(eter)?s?", "params", key.lower())
        prefix = spelling.replace("_", "")
        close = difflib.get_close_matches(spelling, absent, 1, cutoff=0.8)
        close += [n for n in absent if len(prefix) > 3 and n.replace("_", "").startswith(prefix)]
        if close:
            notes.append(f"{key!r} was not used; if it is {close[0]}, pass --keys={close[0]}:{key}")
    return notes


def _find_lone_array(catalog: Catalog) -> str | None:
    """Return the key of the only numeric array, or of the only entry."""
    keys, numeric = catalog.listed(), []  # type: tuple[list[str], list[str]]
    for key in keys:
        with suppress(FileFormatError), add_context(key):
            if len(numeric) < 2 and to_array(catalog[key]()).dtype.kind in "biufc":
                numeric.append(key)
    return (numeric or keys)[0] if len(numeric or keys) == 1 else None


def _make_missing_error(catalog: Catalog, name: str, key: str) -> FileFormatError:
    if isinstance(catalog, Table):
        fault = f"has no column {key!r}; it has {format_names(catalog.listed())}"
        hint, grid_key = f"choose with --keys={name}:NAME, {name}:A* or {name}:FIRST..LAST", "A*"
    else:
        fault = f"has no array {key!r}; it holds {format_names(sorted(catalog.listed()))}"
        hint, grid_key = f"choose one with --keys={name}:KEY", "KEY"
    if name == "x":
        hint = f"choose parameters with --keys=x_params:A+B+C, or a grid with --keys=x:{grid_key}"
    return FileFormatError(f"{fault}{catalog.remark}; {hint}")
