"""Joins a table's columns, or the entries of a stack of samples, into one array."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from sibcl_tf.data.formats import catalog
from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError, Loader, Stack, Table
from sibcl_tf.data.named import NamedArray, attach_names


def to_array(entry: Entry) -> NamedArray:
    if isinstance(entry, Table):
        return join_columns({key: to_array(entry[key]()) for key in entry.listed()})
    if isinstance(entry, Catalog):
        names = catalog.format_names(entry.listed())
        raise FileFormatError(f"is not an array but holds {names}; add /NAME to its key")
    if not isinstance(entry, Stack):
        return entry if isinstance(entry, NamedArray) else attach_names(entry)
    for row, (_, values) in enumerate(iterate_samples(entry)):
        if not row:
            stacked = np.zeros((len(entry.samples), *values.shape), values.dtype)
        stacked = stacked.astype(np.result_type(stacked, values), copy=False)
        stacked[row] = values
    ids = tuple(entry.samples)
    return attach_names(stacked[:, 0] if values.shape == (1,) else stacked, ids=ids)


def join_columns(columns: Mapping[str, NamedArray]) -> NamedArray:
    if not columns:
        raise FileFormatError("has no column of numbers")
    first_key, first = next(iter(columns.items()))
    ids = next((column.ids for column in columns.values() if column.ids), ())
    for key, column in columns.items():
        if column.shape != first.shape or column.ids not in ((), ids):
            raise FileFormatError(
                f"joins arrays of the same samples, but {key!r} has shape {column.shape} and "
                f"{first_key!r} has {first.shape}"
            )
        if first.ndim > 1 and column.dims != first.dims:
            raise FileFormatError(f"joins arrays with the axes {first.dims} and {column.dims}")
    if len(columns) == 1:
        return first
    dtypes = {c.dtype if c.dtype.kind in "biufc" else np.dtype(object) for c in columns.values()}
    values = np.moveaxis(np.array([*columns.values()], np.result_type("f4", *dtypes)), 0, -1)
    names = tuple((c.columns or key.split("/"))[-1] for key, c in columns.items())
    table = first.table if all(c.table is first.table for c in columns.values()) else None
    dims = (*first.dims, "column") if len(first.dims) > 1 else ()
    return attach_names(values, ids=ids, columns=names, dims=dims, table=table)


def stack_samples(samples: Mapping[str, Loader]) -> Entry:
    """Return a stack of `samples`, or a catalog with one for each field that they have."""
    if not samples:
        raise FileFormatError("is empty")
    with catalog.add_context(f"has a sample {next(iter(samples))} that"):
        entry = next(iter(samples.values()))()
    if type(entry) is not Catalog:
        return Stack(samples)
    fields = {k: {name: partial(load_field, s, k) for name, s in samples.items()} for k in entry}
    return Catalog({key: partial(stack_samples, loaders) for key, loaders in fields.items()})


def iterate_samples(stack: Stack, is_ragged: bool = False) -> Iterator[tuple[str, NamedArray]]:
    """Yield each name and array, which must be like the first. If `is_ragged`, lengths may vary."""
    for index, (name, load) in enumerate(stack.samples.items()):
        with catalog.add_context(f"has a sample {name} that"):
            array = to_array(load())
            if not index:
                first_name, first = name, array
            if array.shape[is_ragged:] != first.shape[is_ragged:]:
                fault = f"shape {array.shape}, but sample {first_name} has {first.shape}"
                raise FileFormatError(f"has {fault}")
            if (array.columns, array.dtype.kind == "U") != (first.columns, first.dtype.kind == "U"):
                found = catalog.format_names(array.columns) or array.dtype
                raise FileFormatError(f"has other columns or types than {first_name}: {found}")
        catalog.check_size(len(stack.samples) * first.size * max(first.itemsize, 4))
        yield name, array


def load_field(load: Loader, key: str) -> Entry:
    if not isinstance(fields := load(), Catalog) or key not in fields:
        raise FileFormatError(f"has no {key!r}")
    return fields[key]()
