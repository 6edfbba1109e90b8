"""Atomic file writes, and inter-process locks."""

import contextlib
import errno
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from sibcl_tf.errors import InputError

_TEMPORARY_PREFIX = ".partial-"
# Created under the lock: if it exists and the lock is free, its writer was killed.
_STAGING_DIRECTORY = "sibcl-drafts"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_temporaries(path)
        with (
            tempfile.TemporaryDirectory(
                prefix=_TEMPORARY_PREFIX, dir=path.parent, ignore_cleanup_errors=True
            ) as temporary,
            acquire_lock(Path(temporary, ".lock"), blocking=False),
        ):
            partial = Path(temporary, _STAGING_DIRECTORY, path.name)
            partial.parent.mkdir()
            yield partial
            for written in (*partial.rglob("*"), partial):
                _fsync(written)
            partial.replace(path)
            _fsync(path.parent)
    except OSError as error:  # on a full disk, the original names no file
        raise OSError(f"{path} could not be written: {error.strerror or error}.") from error


def save_arrays(path: Path, comment: bytes = b"", /, **arrays: Any) -> None:
    """Write an .npz atomically. NumPy's readers ignore the zip file's `comment`."""
    with atomic(path) as partial:
        np.savez(partial, **arrays)
        if comment:
            with zipfile.ZipFile(partial, "a") as archive:
                archive.comment = comment


def load_arrays(path: Path, *required: str) -> dict[str, np.ndarray]:
    """Load an .npz. Raises `InputError` if it is unreadable or lacks a `required` array."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in dict.fromkeys([*arrays, *required])}
    except (KeyError, OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged.") from error


@contextlib.contextmanager
def acquire_lock(path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold an inter-process lock. Raises `filelock.Timeout` if it is held and not `blocking`."""
    lock: contextlib.AbstractContextManager[Any]
    try:
        lock = filelock.FileLock(path).acquire(blocking=blocking)
    except OSError as error:
        # NFS without a lock daemon gives ENOLCK. filelock only handles ENOSYS itself.
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        lock = filelock.SoftFileLease(f"{path}.lease").acquire(blocking=blocking)
    with lock:
        yield


def _fsync(path: Path) -> None:
    # Windows and some network file systems cannot open or synchronise a directory.
    is_directory = path.is_dir()
    with contextlib.suppress(OSError) if is_directory else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_stale_temporaries(path: Path) -> None:
    for temporary in path.parent.glob(_TEMPORARY_PREFIX + "?" * 8):
        # A live writer's lock times out, and another user's directory may be unreadable.
        with contextlib.suppress(OSError):
            if (temporary / _STAGING_DIRECTORY).exists():
                with acquire_lock(temporary / ".lock", blocking=False):
                    pass
                shutil.rmtree(temporary)
