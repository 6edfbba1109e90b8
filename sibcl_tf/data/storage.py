"""Arrays of any length. A large one is memory-mapped from a file."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

MEMORY_BYTES = 2**29  # the largest array that is kept in memory
CHUNK_ELEMENTS = 2**22


def is_large(array: np.ndarray) -> bool:
    return array.nbytes > MEMORY_BYTES


def iterate_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield slices along the sample axis of about `CHUNK_ELEMENTS` elements each."""
    return (array[span] for span in _iterate_slices(array, len(array)))


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return concatenate_chunks(array[rows[span]] for span in _iterate_slices(array, len(rows)))


def _iterate_slices(array: np.ndarray, count: int) -> Iterator[slice]:
    size = max(1, CHUNK_ELEMENTS // max(1, array[0].size))
    return (slice(start, start + size) for start in range(0, count, size))


def concatenate_arrays(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate` for arrays that may not fit in memory."""
    return concatenate_chunks(chunk for array in arrays for chunk in iterate_chunks(array))


def concatenate_chunks(chunks: Iterable[np.ndarray]) -> np.ndarray:
    builder = ArrayBuilder()
    for chunk in chunks:
        builder.add(chunk)
    return builder.build()


class ArrayBuilder:
    """Concatenates chunks along the sample axis, in a temporary file above `MEMORY_BYTES`."""

    def __init__(self) -> None:
        self._chunks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._length = self._byte_count = 0

    def add(self, chunk: np.ndarray) -> None:
        self._chunks.append(chunk)
        self._length, self._byte_count = self._length + len(chunk), self._byte_count + chunk.nbytes
        self._dtype, self._sample_shape = chunk.dtype, chunk.shape[1:]
        if self._byte_count > MEMORY_BYTES:
            self._flush_to_file()

    def build(self) -> np.ndarray:
        if self._file is None:
            return np.concatenate(self._chunks)
        with self._file:
            shape = (self._length, *self._sample_shape)
            return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=shape))

    def _flush_to_file(self) -> None:
        # Write to the file: assigning to a memory map on a full disk would kill the process.
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(chunk.tobytes() for chunk in self._chunks)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"{tempfile.gettempdir()} could not store {self._byte_count / 2**30:.1f} GiB "
                f"of samples ({error.strerror}); set TMPDIR to a directory with more free space."
            ) from error
        self._chunks.clear()
