"""NumPy's .npy and .npz, without their pickles."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from sibcl_tf.data import storage
from sibcl_tf.data.formats.catalog import Catalog, FileFormatError, check_size


def load_npy(path: Path) -> np.ndarray:
    is_large = 4 * path.stat().st_size > storage.MEMORY_BYTES  # A byte may become a float32.
    return (
        np.lib.format.open_memmap(path, "r")
        if is_large
        else _read_array(lambda: path.open("rb"), 0)
    )


@contextmanager
def open_npz(path: Path) -> Iterator[Catalog]:
    with zipfile.ZipFile(path) as archive:
        yield Catalog(
            (info.filename[:-4], partial(_read_array, partial(archive.open, info), info.file_size))
            for info in archive.filelist
            if info.filename.endswith(".npy")
        )


def _read_array(open_stream: Callable[[], IO[bytes]], byte_count: int) -> np.ndarray:
    check_size(byte_count)
    with open_stream() as stream:
        try:
            return np.lib.format.read_array(stream, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise FileFormatError(
        "holds pickled objects, which are never loaded; save one numeric array whose samples all "
        "have the same shape, or text as a string array"
    )
