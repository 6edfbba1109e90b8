"""Resolves one key of --keys to a file's entries: a name, a pattern, a range or a list of them."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from sibcl_tf.data.array_names import is_id
from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError, Stack, Table, add_context
from sibcl_tf.data.formats.joining import stack_samples, to_array
from sibcl_tf.data.formats.series import find_sample_numbers, sort_naturally


def find_entries(catalog: Catalog, key: str, taken: Collection[str] = ()) -> list[str]:
    """Return the entries that `key` stands for, or [] if any is missing.

    A key is a name, a pattern, a range FIRST..LAST, or several of these joined by +. Patterns and
    ranges omit what is `taken`. A key may also select columns of per-sample tables.
    """
    key = key.strip("/") or key
    return _match_entries(catalog, key, taken) or _add_column_selection(catalog, key)


def load_entries(catalog: Catalog, key: str, entries: Sequence[str]) -> Entry:
    """Several entries are columns if each has a value a sample, and otherwise samples."""
    if len(entries) == 1:
        return to_array(entry) if isinstance(entry := catalog[entries[0]](), Catalog) else entry
    first, second = (to_array(catalog[entry]()) for entry in entries[:2])
    if "+" in key or (first.ndim == 1 and not re.search(r"[*?].*/", key)):
        columns = Table({entry: catalog[entry] for entry in entries})
        columns.is_list = not first.table or first.table is not second.table
        return columns if columns.is_list else to_array(columns)
    # A sample's name is the part of its path that the pattern leaves open.
    depth = re.split(r"[*?[]", key.strip("/"))[0].count("/")
    samples = {entry.split("/")[depth]: catalog[entry] for entry in sort_naturally(entries)}
    if len(samples) < len(entries):
        raise FileFormatError("matches several arrays for one sample")
    return stack_samples(samples)


def shares_data(catalog: Catalog, entries: Sequence[str], others: Sequence[str]) -> bool:
    """Return True if an entry of either list is, or is part of, an entry of the other."""
    paths = catalog.resolve_origins(entries), catalog.resolve_origins(others)
    return any(
        path[: boundary.start()] in containers
        for parts, containers in (paths, paths[::-1])
        for path in parts
        for boundary in re.finditer("/|$", path)
        if not isinstance(catalog, Table) or not boundary[0]  # as in the heading F/A
    )


def _add_column_selection(catalog: Catalog, key: str) -> list[str]:
    """Add an entry for SERIES/COLUMNS, or for COLUMNS if only one series of tables has them."""
    selections = {}  # by reader, because an alias shares its series' reader
    for name in catalog.origins:
        with suppress(FileFormatError), add_context(name):
            if not isinstance(series := catalog[name](), Stack) or series.selected:
                continue
            if isinstance(table := next(iter(series.samples.values()))(), Table):
                columns = _match_entries(table, key.replace(f"{name}/", ""), ())
                if columns and not table.unlisted & set(columns):
                    selections[catalog[name]] = name, Stack(series.samples, tuple(columns))
    if len(selections) != 1:
        return []
    ((name, selection),) = selections.values()
    files = catalog.resolve_origins([name])
    catalog[key] = lambda: selection
    catalog.origins[key] = tuple(f"{f}/{column}" for f in files for column in selection.selected)
    catalog.unlisted |= {key, *(alias for alias in catalog if catalog[alias] is catalog[name])}
    return [key]


def _match_entries(catalog: Catalog, key: str, taken: Collection[str]) -> list[str]:
    if entry := _find_entry(catalog, key):
        return [entry]
    # In sheet/a+b and sheet/a..c, the prefix applies to each name.
    prefix = key.partition("/")[0] + "/" if key.partition("/")[0] in catalog else ""
    if "+" in key:
        parts = [
            _match_entries(catalog, part, taken) or _match_entries(catalog, prefix + part, taken)
            for part in map(str.strip, key.split("+"))
        ]
        return [entry for part in parts for entry in part] if all(parts) else []
    first, _, last = key.partition("..")
    start, keys = last and _find_entry(catalog, first), list(catalog)
    if start and (end := _find_entry(catalog, prefix + last) or _find_entry(catalog, last)):
        low, high = keys.index(start), keys.index(end)
        return [n for n in keys[low : high + 1] or keys[high : low + 1][::-1] if n not in taken]
    if isinstance(catalog, Table):
        keys = [name for name in catalog.listed() if not is_id(name)]
    keys = [name for name in keys if name not in taken]
    matches = [name for name in keys if fnmatch.fnmatchcase(name, key)]
    matches = matches or [name for name in keys if fnmatch.fnmatchcase(name.lower(), key.lower())]
    # An alphabetical or shuffled order of numbered columns would scramble a grid.
    has_one_stem = len({re.sub(r"\d+", "", name, count=1) for name in matches}) == 1
    if has_one_stem and find_sample_numbers(matches) and "." not in "".join(matches):
        return sort_naturally(matches)
    return matches


def _find_entry(catalog: Catalog, key: str) -> str | None:
    """Match `key` in any letter case. Also lists the fields of a struct or table on its path."""
    for path in (key, key.replace(".", "/")):
        matches = [path] if path in catalog else [k for k in catalog if k.lower() == path.lower()]
        if len(matches) == 1:
            return matches[0]
    for separator in re.finditer("[/.]", key):
        parent = key[: separator.start()].replace(".", "/")
        if parent in catalog:
            with add_context(f"has an entry {parent!r} that"):
                fields = catalog[parent]()
            if not isinstance(fields, Catalog):
                continue
            # A table's ID columns are added only by name, so that patterns skip them.
            names = [n for n in fields if n not in fields.unlisted or n == key[separator.end() :]]
            if new := {f"{parent}/{n}": fields[n] for n in names if f"{parent}/{n}" not in catalog}:
                catalog.update(new)
                catalog.unlisted |= {parent}
                return _find_entry(catalog, key)
    return None
