"""Reads named arrays from a user's file or directory, and nothing else that it holds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sibcl_tf.data import selection
from sibcl_tf.data.array_names import base_of, set_of
from sibcl_tf.data.factorial import expand_sweep
from sibcl_tf.data.formats import suffixes
from sibcl_tf.data.formats.catalog import Catalog, FileFormatError, Table, add_context, check_size
from sibcl_tf.data.formats.directories import get_sample_name, list_directory
from sibcl_tf.data.formats.joining import join_columns, to_array
from sibcl_tf.data.formats.series import add_series, find_sample_numbers, find_series
from sibcl_tf.data.keys import load_entries
from sibcl_tf.data.long_tables import split_runs
from sibcl_tf.data.named import NamedArray, as_array, attach_names
from sibcl_tf.data.sample_tables import load_sample_tables
from sibcl_tf.data.user_arrays import FileArrays
from sibcl_tf.errors import InputError


def read_arrays(
    path: Path,
    names: Sequence[str],
    required: Sequence[str],
    keys: Mapping[str, str],
    run_format: Mapping[str, Any] | None = None,
) -> FileArrays:
    """Return those of `names` that the file or directory has. `keys` maps a name to the file's.

    `run_format` is the `input_format` of a run. Its keys apply unless `keys` override them.
    """
    if unknown := [name for name in keys if name not in names]:
        raise InputError(f"--keys maps the unknown name {unknown[0]!r}; use {', '.join(names)}")
    run_format, arrays = run_format or {}, FileArrays()
    with _open_catalog(path) as catalog:
        with add_context(str(path)):
            run_keys = run_format.get("keys", {})
            catalog = selection.select_sheet(catalog, {**run_keys, **keys}, names)
            keys = selection.select_run_keys(catalog, run_keys) | dict(keys)
            selected = selection.select_entries(catalog, names, required, keys)
        arrays.sources = {name: key for name, (key, _) in selected.items()}
        subjects = {name: f"{key!r} in {path}" for name, key in arrays.sources.items()}
        entries = {}
        for name, (key, matches) in selected.items():
            with add_context(subjects[name]):
                entries[name] = load_entries(catalog, key, matches)
        with add_context(str(path)):
            coordinates = split_runs(entries, run_format.get("abscissa", {}), arrays.notes)
        abscissa = load_sample_tables(entries, subjects, arrays.notes)
        arrays.input_format = {"keys": keys, "abscissa": abscissa}
        # Only separate vectors can be the axes of a sweep, whose label is loaded first.
        for name in sorted(entries, key=lambda name: name.startswith("x")):
            with add_context(subjects[name]):
                if not _add_sweep(arrays, name, entries[name], "sweep" in run_format):
                    array = _restore_raw(to_array(entries[name]), name == "groups")
                    arrays[name] = as_array(name, array, name[0] == "x") if array.size else array
                in_memory = [a for a in arrays.values() if not _is_mapped(a)]
                check_size(sum(a.size * max(a.itemsize, 4) for a in in_memory), "with the others ")
    _pair_samples(path, arrays, [name for name in names if name in arrays])
    # Entries are compared by their loaders, since one may have two keys.
    used = {catalog[entry] for _, matches in selected.values() for entry in matches}
    unused = {catalog[key]: key for key in catalog.listed() if catalog[key] not in used}
    arrays.ignored = tuple(key for key in unused.values() if key not in coordinates)
    absent = [name for name in names if name not in arrays]
    arrays.notes += selection.find_near_misses(arrays.ignored, absent)
    return arrays


def read_optional_array(path: Path, pattern: re.Pattern[str]) -> np.ndarray | None:
    """Return the first entry of the file whose key matches `pattern`, or None."""
    with _open_catalog(path) as catalog:
        key = next(filter(pattern.fullmatch, catalog), None)
    return np.asarray(read_arrays(path, [key], [key], {})[key]) if key else None


@contextmanager
def _open_catalog(path: Path) -> Iterator[Catalog]:
    """Also converts a `FileFormatError` in its block to an `InputError`."""
    try:
        with ExitStack() as files:
            with add_context(str(path)):
                if not path.exists():
                    raise FileFormatError("does not exist")
                if path.is_dir():
                    catalog = list_directory(path)
                elif suffixes.check_suffix(path) in suffixes.SINGLE:
                    entry = suffixes.load_single(path)
                    catalog = entry if isinstance(entry, Catalog) else Catalog(x=lambda: entry)
                else:
                    catalog = files.enter_context(suffixes.open_container(path))
                    add_series(catalog, find_series(catalog))
                if not catalog:
                    raise FileFormatError(f"holds no arrays{catalog.remark}")
            yield catalog
    except FileFormatError as reason:
        raise InputError(str(reason)) from reason


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) or (hasattr(array, "base") and _is_mapped(array.base))


def _restore_raw(array: NamedArray, is_identifier: bool) -> NamedArray:
    """Return identifiers as text if parsing merged some, such as 1.10 and 1.1."""
    if not (is_identifier and array.load_raw and array.dtype.kind in "fc"):
        return array
    raw, is_present = array.load_raw(), ~np.isnan(array)
    if len(np.unique(raw[is_present])) == len(np.unique(array[is_present])):
        return array
    return attach_names(np.where(is_present, raw.astype(str), ""), ids=array.ids)


def _add_sweep(arrays: FileArrays, name: str, entry: object, is_sweep_run: bool) -> bool:
    """If `entry` has the axes of a factorial sweep, add it to `arrays` and flatten its set."""
    members = {other: array for other, array in arrays.items() if set_of(other) == set_of(name)}
    is_input = base_of(name) in ("x", "x_params") and "x_params" + set_of(name) not in members
    is_expected = "y" + set_of(name) in members or is_sweep_run or "sweep" in arrays.input_format
    if not (is_input and is_expected and isinstance(entry, Table) and entry.is_list):
        return False
    axes = {key: to_array(load()) for key, load in entry.items()}
    if any(axis.ids for axis in axes.values()) or not (sweep := expand_sweep(name, axes, members)):
        arrays[name] = as_array(name, join_columns(axes), allow_text=True)
        return True
    arrays |= sweep[0]
    arrays.notes.append(sweep[1])
    arrays.input_format |= {} if set_of(name) else {"sweep": True}
    return True


def _pair_samples(path: Path, arrays: FileArrays, names: Sequence[str]) -> None:
    """Put the named samples of each set in the order of its first array that names them.

    Equal counts are not enough: one gap on each side would shift labels against inputs.
    """
    for position, name in enumerate(names):
        previous = (n for n in names[:position] if set_of(n) == set_of(name) and arrays[n].ids)
        if not (primary := next(previous, None)):
            continue
        array, ids = arrays[name], arrays[primary].ids
        keys = arrays.sources[primary], arrays.sources[name]
        if array.ids and array.ids != ids:
            rows = _match_ids(path, keys, (ids, array.ids))
            arrays[name] = attach_names(array[rows], **vars(array) | {"ids": ids})
        elif not array.ids and path.is_dir():
            arrays.notes.append(
                f"{keys[1]!r} names no samples, so its rows were paired with those of "
                f"{keys[0]!r} in the order {', '.join(ids[:3])}, ..., {ids[-1]}"
            )


def _match_ids(path: Path, keys: Sequence[str], ids: Sequence[Sequence[str]]) -> list[int]:
    """Return, for each sample of `ids[0]`, its index in `ids[1]`."""
    names = [[get_sample_name(text) for text in texts] for texts in ids]
    numbers = [list(map(str, find_sample_numbers(texts))) for texts in names]
    # Numbers pair in_3 with out_3, or sample_003 with 3.
    are_digits = any(all(map(str.isdecimal, texts)) for texts in names)
    names = numbers if all(numbers) and (are_digits or not {*names[0]} & {*names[1]}) else names
    for own, other in ((0, 1), (1, 0)):
        sample, count = Counter(names[own]).most_common(1)[0]
        if count > 1:
            raise InputError(f"sample {sample} is in {keys[own]!r} {count} times in {path}")
        for sample in Counter(names[own]) - Counter(set(names[other])):
            raise InputError(
                f"sample {sample} is in {keys[own]!r} but not in {keys[other]!r} in {path}"
            )
    rows = {sample: row for row, sample in enumerate(names[1])}
    return [rows[sample] for sample in names[0]]
