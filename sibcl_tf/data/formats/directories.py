"""Directories with a file an array, or with a file a sample and a table of labels."""

import posixpath
import re
from collections import Counter
from functools import cache, partial
from pathlib import Path

from sibcl_tf.data.array_names import is_array_name, is_id, normalize_name
from sibcl_tf.data.formats import suffixes
from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError, Stack, Table, add_context
from sibcl_tf.data.formats.joining import load_field, to_array
from sibcl_tf.data.formats.series import Series, add_series, find_series, sort_naturally

_SUFFIXES = [*suffixes.SINGLE, *suffixes.CONTAINERS]
_LABELS_NAME = re.compile(r"label|target|result|meta|param|^y$", re.IGNORECASE)
_MAX_UNNAMED_TABLES = 4  # More are samples or logs, unless their names say otherwise.

type Files = dict[str, Path]  # by their paths in the directory, without suffixes


def get_sample_name(text: str) -> str:
    """A table may give a sample's file with its directory and its suffix, or without."""
    name = text.replace("\\", "/").rpartition("/")[2]
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in _SUFFIXES else name


def list_directory(directory: Path) -> Catalog:
    skipped: Counter[str] = Counter()
    files = _list_files(directory, skipped)
    catalog = Catalog((key, partial(_load_file, file)) for key, file in files.items())
    for suffix, count in skipped.most_common(1):
        catalog.remark = f" ({count} files with the suffix {suffix!r} are in no supported format)"
    series = find_series(files, top_name="x")
    if any(normalize_name(key) == "x" for key in files):
        return add_series(catalog, series)
    tables = _find_label_tables(files, series, catalog)
    series |= _find_unnumbered_series(files, series, tables)
    for name, members in list(series.items()):
        if files[next(iter(members.values()))].suffix.lower() in suffixes.CONTAINERS:
            _add_fields(catalog, name, {s: files[key] for s, key in members.items()})
            catalog.unlisted |= set(series.pop(name).values())
    add_series(catalog, series)
    if len(series) == 1 and "x" not in catalog and (name := next(iter(series))).lower() != "y":
        catalog["x"], catalog.origins["x"] = catalog[name], (name,)
        catalog.unlisted |= {name}
    for key, table in tables.items():
        _add_columns(catalog, key, table)
    return catalog


def _list_files(directory: Path, skipped: Counter[str], depth: int = 2) -> Files:
    """Also counts the suffixes of the `skipped` files."""
    files: Files = {}
    # macOS leaves a hidden ._x.npy beside x.npy.
    for path in (path for path in directory.iterdir() if not path.name.startswith(".")):
        if path.suffix.lower() in _SUFFIXES:
            paths = path, files.get(path.stem, path)
            files[path.stem] = min(paths, key=lambda p: _SUFFIXES.index(p.suffix.lower()))
        elif depth and path.is_dir():
            inner = _list_files(path, skipped, depth - 1)
            files |= {f"{path.name}/{key}": file for key, file in inner.items()}
        else:
            skipped[path.suffix] += 1
    return {key: files[key] for key in sorted(files)}


def _load_file(file: Path, key: str | None = None) -> Entry:
    """Load `file`, or its entry `key`. It is opened again each time, as there may be thousands."""
    if file.suffix.lower() in suffixes.SINGLE:
        return suffixes.load_single(file)
    with suffixes.open_container(file) as catalog:
        if key is None:
            return Catalog((key, partial(_load_file, file, key)) for key in catalog.listed())
        return to_array(load_field(lambda: catalog, key))


def _add_fields(catalog: Catalog, name: str, samples: Files) -> None:
    """Add a stack for each entry that the files `samples` have."""
    first, file = next(iter(samples.items()))
    with add_context(f"has a sample {first} that"), suffixes.open_container(file) as fields:
        keys = fields.listed()
    for key in keys:
        loaders = {sample: partial(_load_file, file, key) for sample, file in samples.items()}
        catalog[f"{name}/{key}" if key in catalog else key] = partial(Stack, loaders)
    if len(keys) == 1 and not is_array_name(keys[0]) and "x" not in catalog:
        catalog["x"], catalog.origins["x"] = catalog[keys[0]], (keys[0],)


def _find_label_tables(
    files: Files, series: dict[str, Series], catalog: Catalog
) -> dict[str, Table]:
    samples = {key for members in series.values() if len(members) > 1 for key in members.values()}
    keys = [k for k in files if files[k].suffix.lower() in suffixes.TABLES and k not in samples]
    tables = {}
    for key in keys:
        is_labels = bool(_LABELS_NAME.search(key))
        if is_labels or len(keys) <= _MAX_UNNAMED_TABLES:
            catalog[key] = cache(catalog[key])
            try:
                with add_context(f"has a table {files[key].name} that"):
                    table = catalog[key]()
            except FileFormatError:
                if is_labels and files[key].suffix.lower() != ".txt":
                    raise
                continue  # Notes and logs are text files too.
            if isinstance(table, Table) and (table.ids or is_labels or any(map(is_id, table))):
                tables[key] = table
    return tables


def _find_unnumbered_series(
    files: Files, series: dict[str, Series], tables: dict[str, Table]
) -> dict[str, Series]:
    """Images, and files that a table names, are samples whatever their names."""
    named = {get_sample_name(name) for table in tables.values() for name in table.ids}
    if named and any(named == members.keys() for members in series.values()):
        return {}
    kinds: dict[tuple[str, str], Series] = {}
    for key in [key for key in files if key not in tables]:
        kind = posixpath.dirname(key), files[key].suffix.lower()
        kinds.setdefault(kind, {})[files[key].stem] = key
    in_series = {key for members in series.values() for key in members.values()}
    found: dict[str, Series] = {}
    for (parent, suffix), members in sorted(kinds.items()):
        if not (named & members.keys() if named else suffix in suffixes.IMAGES):
            continue
        numbered = series.get(name := parent or "x", {})
        # A stray plot or array beside numbered samples is not one of them.
        if numbered and named & members.keys() <= numbered.keys():
            continue
        if not in_series >= set(members.values()) or named & members.keys() == members.keys():
            found[name] = {sample: members[sample] for sample in sort_naturally(members)}
    return found


def _add_columns(catalog: Catalog, key: str, table: Table) -> None:
    """Lets a label table's columns go by their own headings. A lone one is y."""
    if is_array_name(key):
        return
    headings = table.listed()
    for heading in [heading for heading in headings if heading not in catalog]:
        catalog[heading], catalog.origins[heading] = table[heading], (f"{key}/{heading}",)
    catalog.unlisted |= {key}
    has_labels = any(normalize_name(name) == "y" for name in catalog)
    if len(headings) == 1 and not has_labels and "param" not in f"{key} {headings[0]}".lower():
        catalog["y"], catalog.origins["y"] = table[headings[0]], (f"{key}/{headings[0]}",)
        catalog.unlisted |= set(headings)
