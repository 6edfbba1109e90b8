"""The files of a run. It is finished once `result.json` exists."""

import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from sibcl_tf.atomic import acquire_lock, atomic, load_arrays
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError
from sibcl_tf.schema import Schema

FORMAT_VERSION = 3
_FILES = (
    "run.flags", "pretrained.keras", "model.keras", "predict.onnx", "labelled.npz", "result.json",
)  # fmt: skip
_SUBDIRECTORIES = ("tensorboard", "figures", "checkpoints", "auxiliary")
_MARKER_FILE = ".sibcl-run"  # marks a started run; run.flags alone may be the user's copy


def format_flagfile(flags: Iterable[str]) -> str:
    """Return text that absl parses to exactly `flags`. A flag file cannot quote a value."""
    lines = list(flags)
    for flag in lines:
        if flag.splitlines() != [flag]:
            problem = "a line break"
        elif flag != flag.strip():
            problem = "trailing whitespace"
        elif flag != flag.encode(errors="replace").decode():
            problem = "bytes that are not UTF-8"
        else:
            continue
        raise InputError(f"{flag!r} has {problem}, which run.flags cannot store.")
    return "\n".join(lines)


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    path: Path

    def __truediv__(self, name: str) -> Path:
        assert name in _FILES + _SUBDIRECTORIES
        return self.path / name

    @property
    def is_finished(self) -> bool:
        return (self / "result.json").exists()

    def load_result(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} holds no finished run: it has no result.json.")
        try:
            result = json.loads((self / "result.json").read_text(encoding="utf-8"))
            version = int(result["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self / 'result.json'} is damaged, or was not written by a run."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version} and this release reads up to {FORMAT_VERSION}; "
                "upgrade sibcl-tf."
            )
        return result

    def load_schema(self) -> Schema:
        return Schema.from_result(self.load_result())

    def load_labelled(self) -> Samples:
        arrays = load_arrays(self / "labelled.npz", "y", "x_params")
        y, params = arrays["y"], arrays["x_params"]
        x = arrays.get("x", np.zeros((len(y), 0), np.float32))
        standard = "x", "y", "x_params", "groups", "y_cheap", "out_of_fold"
        extra = {name: values for name, values in arrays.items() if name not in standard}
        return Samples.of(x, y, params, arrays.get("groups"), arrays.get("y_cheap"), **extra)

    def load_auxiliary_arrays(self) -> dict[str, np.ndarray]:
        """Map the run's surrogate and unlabelled arrays into memory."""
        arrays = {}
        for name in self.load_result().get("auxiliary", ()):
            path = self / "auxiliary" / f"{name}.npy"
            try:
                arrays[name] = np.asarray(np.load(path, "r", allow_pickle=False))
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"{path} is missing or damaged.") from error
        return arrays

    def write_text(self, name: str, text: str) -> None:
        with atomic(self / name) as partial:
            partial.write_text(text + "\n", encoding="utf-8")

    def finish(self, result: dict[str, Any]) -> None:
        """Write result.json, which marks the run as finished, and delete its checkpoints."""
        self.write_text("result.json", json.dumps(result, indent=2, allow_nan=False))
        for directory in self._find_checkpoint_directories():
            shutil.rmtree(directory, ignore_errors=True)
        with contextlib.suppress(OSError):  # it is kept if it contains other files
            (self / "checkpoints").rmdir()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory's lock. Raises `InputError` if another process holds it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(acquire_lock(self.path / ".lock", blocking=False))
            except filelock.Timeout as error:
                raise InputError(
                    f"Another process is training in {self.path}: it holds {error.lock_file}."
                ) from error
            yield

    def check_can_start(self, flagfile: str) -> None:
        """Raise `InputError` if a run would overwrite a file that no run wrote."""
        if (self.path / _MARKER_FILE).exists():
            return
        for path in (self / name for name in _FILES + _SUBDIRECTORIES):
            # Writing the same flags again loses nothing.
            is_flagfile = path.name == "run.flags" and path.is_file()
            if os.path.lexists(path) and not (is_flagfile and _has_content(path, flagfile)):
                raise InputError(
                    f"Cannot overwrite {path}: it was not written by a run in this directory. "
                    "Set another --run_dir."
                )

    def start(self, flagfile: str, resuming: bool) -> None:
        """Mark the directory and write run.flags. Unless `resuming`, delete earlier runs' logs."""
        self.check_can_start(flagfile)
        (self.path / _MARKER_FILE).touch()
        for log in [] if resuming else self._find_logs():
            log.unlink()
        self.write_text("run.flags", flagfile)

    def _find_checkpoint_directories(self) -> list[Path]:
        """Return the jobs' checkpoint directories, named after 12 digits of their identities."""
        directories = (self / "checkpoints").glob("[0-9a-f]" * 12)
        # A user's directory may match too, as 202501311200 does.
        return [directory for directory in directories if any(directory.glob("*/**/[0-9]*.npz"))]

    def _find_logs(self) -> list[Path]:
        """Return the runs' TensorBoard logs, which begin with their flags as an indented block."""
        logs = (self / "tensorboard").glob("events.out.tfevents.*")
        return [log for log in logs if b"\n    --invariances=" in read_file_header(log)]


def _has_content(path: Path, text: str) -> bool:
    return read_file_header(path).splitlines() == text.encode().splitlines()


def read_file_header(path: Path) -> bytes:
    """Return the first 64 KiB of a file, which identify its writer."""
    with path.open("rb") as file:
        return file.read(2**16)
