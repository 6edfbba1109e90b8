"""HDF5, also as netCDF-4, MATLAB's v7.3 and Octave write it. No link leads out of the file."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from sibcl_tf.data.formats import catalog
from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError, raise_format_error
from sibcl_tf.data.formats.netcdf import DEFAULT_FILL_VALUES, decode_variable
from sibcl_tf.data.formats.suffixes import SAVE_AS_V7

_OUTSIDE = "is stored in another file, which is not followed; copy the data into this file"
_NEWER_FORMAT = (
    f"is in a newer HDF5 format than the installed HDF5 {h5py.version.hdf5_version} reads; "
    'write it without libver="latest", or with libver=("earliest", "v114")'
)
_MAX_SOFT_LINKS = 16  # in one path; HDF5's own limit
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


@contextmanager
def open_hdf5(path: Path) -> Iterator[Catalog]:
    try:
        # Every dataset is read once, so a chunk cache would only hold a second copy of it.
        file = h5py.File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise FileFormatError(
                "is being written by another program; let that close it first "
                "(if it has crashed, run h5clear -s on the file)"
            ) from error
        raise
    with file:
        yield _list_group(file["/"])


def _list_group(top: h5py.Group) -> Catalog:
    """List every array below `top` by its path."""
    entries = Catalog()

    def visit(group: h5py.Group, prefix: str, ancestors: tuple[h5py.Group, ...]) -> None:
        for name in filter(_is_text_name, group):
            key = prefix + name
            try:
                node = _follow(group, name)
            except FileFormatError as reason:
                entries[key] = partial(raise_format_error, str(reason))
                continue
            is_octave = "OCTAVE_NEW_FORMAT" in node.attrs
            if is_octave or isinstance(node, h5py.Dataset) or "MATLAB_sparse" in node.attrs:
                # An open dataset costs tens of kilobytes, so it is opened again when needed.
                if _BARE_DIMENSION not in str(node.attrs.get("NAME")):
                    entries[key] = partial(lambda name: _load(_follow(group, name)), name)
                if is_octave:
                    entries[f"{key}/value"] = entries[key]
                    entries.unlisted |= {f"{key}/value"}
            # MATLAB keeps the contents of cells and objects in groups named #...#.
            elif isinstance(node, h5py.Group) and node not in ancestors and name[0] != "#":
                visit(node, f"{key}/", (*ancestors, node))
        # A sample's group often has its label or its parameters as attributes.
        for name in filter(_is_text_name, group.attrs):
            is_used = prefix or catalog.LATTICE_NAME.fullmatch(name)
            if is_used and not name.startswith(("MATLAB_", "_")):
                entries.setdefault(prefix + name, partial(group.attrs.__getitem__, name))

    visit(top, "", (top,))
    return entries


def _is_text_name(name: str | bytes) -> bool:
    """h5py returns bytes for a name that is not UTF-8, which no key can match."""
    return isinstance(name, str)


def _follow(group: h5py.Group, path: str) -> h5py.HLObject:
    """Takes one step at a time: left to HDF5, a soft link could lead through an external one."""
    node, steps, soft_links = group, [path], 0
    while steps:
        name = steps.pop(0)
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            try:
                node = node[name]
            except KeyError as error:
                if "bad version number" in str(error):
                    raise FileFormatError(_NEWER_FORMAT) from error
                raise
        elif isinstance(link, h5py.ExternalLink):
            raise FileFormatError(_OUTSIDE)
        elif link is None or (soft_links := soft_links + 1) > _MAX_SOFT_LINKS:
            raise FileFormatError("is a link that leads nowhere")
        else:
            target = posixpath.normpath(posixpath.join(node.name, link.path))
            node, steps = node["/"], [*filter(None, target.split("/")), *steps]
    return node


def _load(node: h5py.Group | h5py.Dataset) -> Entry:
    if {"MATLAB_class", "MATLAB_sparse", "OCTAVE_NEW_FORMAT"} & {*node.attrs}:
        return _load_matlab(node)
    if isinstance(node, h5py.Group):
        return _list_group(node)
    has_dims = "DIMENSION_LIST" in node.attrs and all(len(axis) for axis in node.dims)
    dims = tuple(posixpath.basename(axis[0].name) for axis in node.dims) if has_dims else ()
    # Outside netCDF, the largest unsigned integer is a saturated pixel, not a fill value.
    is_netcdf = _has_default_fill(node) or (has_dims and node.dtype.kind != "u")
    if h5py.check_ref_dtype(node.dtype):  # a field of MATLAB's struct array
        return _load_matlab(node)
    return decode_variable(_read_dataset(node), dims, node.attrs, is_netcdf)


def _load_matlab(node: h5py.Group | h5py.Dataset) -> Entry:
    """Load a column-major value of MATLAB or Octave."""
    from scipy.sparse import csc_array

    from sibcl_tf.data.formats import matlab

    kind = np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()
    if "OCTAVE_NEW_FORMAT" in node.attrs:
        kind, node = _read_dataset(_follow(node, "type")).item(), _follow(node, "value")
        if not re.fullmatch(r"(?!sparse|diag|perm).*(matrix|scalar|bool)|scalar struct", kind):
            raise FileFormatError(f"is an Octave {kind}; {SAVE_AS_V7}")
    elif node.attrs.get("MATLAB_empty") or ("MATLAB_sparse" in node.attrs and "data" not in node):
        raise FileFormatError("is empty, or a sparse matrix of zeros")
    elif "MATLAB_sparse" in node.attrs:
        parts = tuple(_read_dataset(_follow(node, name)) for name in ("data", "ir", "jc"))
        shape = int(node.attrs["MATLAB_sparse"]), len(parts[2]) - 1
        return matlab.convert_value(csc_array(parts, shape))
    elif not re.fullmatch(r"double|single|logical|u?int\d+|cell|struct|char", kind):
        raise FileFormatError(matlab.OBJECT_MESSAGE)
    if isinstance(node, h5py.Group):
        return _list_group(node)
    values = _read_dataset(node).T
    if h5py.check_ref_dtype(node.dtype):
        return matlab.stack_cells(values, lambda reference: _load(node.file[reference]))
    if kind == "char":
        return np.array(["".join(map(chr, row)) for row in values])
    return matlab.convert_value(values.astype(bool) if kind == "logical" else values)


def _read_dataset(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise FileFormatError(_OUTSIDE)
    if dataset.shape is None:
        raise FileFormatError("is empty")
    catalog.check_size(dataset.size * max(dataset.dtype.itemsize, 4))
    _check_filters(dataset)
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8", errors="backslashreplace")[()], dtype=str)
    if h5py.check_vlen_dtype(dataset.dtype):
        raise FileFormatError("is ragged; every sample must have the same shape")
    _check_written(dataset)
    values, parts = dataset[...], list(dataset.dtype.names or ())
    is_complex = [part.lower()[0] for part in parts] == ["r", "i"] and len(parts[0]) in (1, 2, 4)
    return values[parts[0]] + 1j * values[parts[1]] if is_complex else values


def _check_filters(dataset: h5py.Dataset) -> None:
    settings = dataset.id.get_create_plist()
    for index in range(settings.get_nfilters()):
        code, _, _, name = settings.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard, LZ4 and others)

        if not h5py.h5z.filter_avail(code):
            raise FileFormatError(
                f"is compressed with the HDF5 filter {code} {name.decode(errors='replace')!r}, "
                "which is not installed; set HDF5_PLUGIN_PATH, or save it with gzip"
            )


def _has_default_fill(dataset: h5py.Dataset) -> bool:
    default = DEFAULT_FILL_VALUES.get(dataset.dtype.str[1:])
    return default is not None and dataset.fillvalue == default


def _check_written(dataset: h5py.Dataset) -> None:
    """HDF5 reads what was never written as its fill value, which is zero unless it was set."""
    has_fill_value = "_FillValue" in dataset.attrs or _has_default_fill(dataset)
    if dataset.dtype.kind not in "biufc" or has_fill_value or np.isnan(dataset.fillvalue).all():
        return  # Any gaps become NaN.
    if dataset.size and not dataset.id.get_storage_size():
        raise FileFormatError("was created but never written")
    chunk_count = np.ceil(np.divide(dataset.shape, dataset.chunks or 1)).astype(int).prod()
    if dataset.chunks and (missing := chunk_count - dataset.id.get_num_chunks()) > 0:
        raise FileFormatError(
            f"has {missing} of {chunk_count} chunks that were never written; write them, or "
            "resize it to the finished samples"
        )
