"""MATLAB's values as arrays, and its files before v7.3."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError, check_size
from sibcl_tf.data.formats.joining import stack_samples

_STORAGE_TYPES = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13)
OBJECT_MESSAGE = "is a MATLAB object, not an array; save table2array(...) or double(...) of it"


@contextmanager
def open_v4(path: Path) -> Iterator[Catalog]:
    check_size(path.stat().st_size)
    yield Catalog({name: partial(_load_variable, path, name) for name, *_ in matlab.whosmat(path)})


@contextmanager
def open_v5(path: Path) -> Iterator[Catalog]:
    """Splits the file into variables, because `whosmat` fails on a file that holds an object."""
    check_size(path.stat().st_size)
    with path.open("rb") as stream:
        variables = matlab.varmats_from_mat(stream)
    for name, data in variables[-1:]:
        if len(data.getbuffer()) < 136 + _read_tag(data, data.getbuffer(), 128)[1]:
            raise EOFError(f"the variable {name} is incomplete")
    # MATLAB keeps the contents of objects in a variable without a name.
    yield Catalog({name: cache(partial(_load_v5, data, name)) for name, data in variables if name})


def convert_value(value: Any) -> Entry:
    """Convert a value as `loadmat` returns it."""
    if sparse.issparse(value):
        check_size(8 * value.shape[0] * value.shape[1])
        (matrix := value.tocsc()).check_format()  # Damaged indices would crash `toarray`.
        value = matrix.toarray()
    if isinstance(value, matlab.MatlabOpaque):
        raise FileFormatError(OBJECT_MESSAGE)
    if fields := value.dtype.names:
        # A field of a struct array is like a cell array.
        record = value.flat[0] if value.size == 1 else value
        return Catalog((field, partial(convert_value, record[field])) for field in fields)
    if value.dtype.hasobject:
        return stack_cells(value, convert_value)
    return value.ravel() if value.ndim == 2 and 1 in value.shape else value  # MATLAB has no 1D.


def stack_cells(cells: np.ndarray, load: Callable[[Any], Entry]) -> Entry:
    """Each cell is a sample, numbered as in MATLAB."""
    if sum(length > 1 for length in cells.shape) > 1:
        raise FileFormatError("has cells along several axes; save one cell a sample, such as c(:)")
    return stack_samples({str(n): partial(load, cell) for n, cell in enumerate(cells.flat, 1)})


def _load_variable(file: Path | BytesIO, name: str) -> Entry:
    return convert_value(matlab.loadmat(file, variable_names=[name], spmatrix=False)[name])


def _read_tag(file: BytesIO, data: Any, position: int = 0) -> tuple[int, ...]:
    """Return the type and the size of the element at `position`, in the byte order of `file`."""
    byte_order = "<" if file.getbuffer()[126:128] == b"IM" else ">"
    return struct.unpack_from(byte_order + "II", data, position)


def _load_v5(file: BytesIO, name: str) -> Entry:
    """Check the variable's size and its storage type, an unknown value of which crashes SciPy."""
    read_tag, head = partial(_read_tag, file), file.getbuffer()[128:8192].tobytes()
    head = zlib.decompressobj().decompress(head[8:], 4096) if read_tag(head)[0] == 15 else head
    check_size(read_tag(head)[1])
    if (class_code := read_tag(head, 16)[0] & 0xFF) > 15:
        raise FileFormatError(OBJECT_MESSAGE)
    position = 24
    for _ in ("dimensions", "name"):
        kind, size = read_tag(head, position)
        position += 8 if kind >> 16 else 8 + size + -size % 8  # A tag may hold up to four bytes.
    if class_code > 5 and (kind := read_tag(head, position)[0] & 0xFFFF) not in _STORAGE_TYPES:
        raise ValueError(f"{name} has the unknown storage type {kind}")
    return _load_variable(file, name)
