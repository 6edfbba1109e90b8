"""Checkpoints of an epoch schedule. Each epoch has its own seed, so resumption is exact."""

import time
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from sibcl_tf.atomic import save_arrays
from sibcl_tf.log import logger

type LoopState = dict[str, list[np.ndarray]]  # the caller's state between epochs
MAX_CHECKPOINTS = 2
MAX_TIME_FRACTION = 0.02  # of the training time that is spent writing checkpoints


class Checkpoints:
    """Stores `variables` and `loop_state` in `directory`, as {completed epochs}.npz."""

    def __init__(
        self, directory: Path | None, variables: Sequence[keras.Variable], loop_state: LoopState
    ):
        self._directory, self._variables, self._loop_state = directory, variables, loop_state
        self._next_save_time = 0.0

    def restore(self) -> int:
        """Load the newest readable checkpoint. Return its epoch count, or 0 if there is none."""
        for path in self._list_newest_first():
            try:
                stored = self._read_checkpoint(path)
            except Exception:  # on damaged bytes, zipfile and NumPy raise many unrelated types
                logger.warning("%s is damaged; resuming from the preceding checkpoint.", path)
                continue
            for variable, values in zip(self._variables, stored.pop("variables"), strict=True):
                variable.assign(values)
            self._loop_state.update(stored)
            return int(path.stem)
        return 0

    def save(self, epoch_count: int, force: bool) -> None:
        """Write a checkpoint if `force` is set or `MAX_TIME_FRACTION` allows it."""
        assert self._directory
        start = time.monotonic()
        if start < self._next_save_time and not force:
            return
        state = self._loop_state | {"variables": [variable.numpy() for variable in self._variables]}
        arrays = {f"{name} {i}": a for name, values in state.items() for i, a in enumerate(values)}
        save_arrays(self._directory / f"{epoch_count}.npz", **arrays)
        paths = [path for path in self._list_newest_first() if int(path.stem) <= epoch_count]
        for path in paths[MAX_CHECKPOINTS:]:
            path.unlink()
        self._next_save_time = start + (time.monotonic() - start) / MAX_TIME_FRACTION

    def _list_newest_first(self) -> list[Path]:
        files = self._directory.glob("*.npz") if self._directory else ()
        paths = [path for path in files if path.stem.isdecimal()]
        return sorted(paths, key=lambda path: -int(path.stem))

    def _read_checkpoint(self, path: Path) -> LoopState:
        state: LoopState = {}
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            for key in arrays:
                state.setdefault(key.rpartition(" ")[0], []).append(arrays[key])
        if [array.shape for array in state["variables"]] != [v.shape for v in self._variables]:
            raise ValueError("The checkpoint's variable shapes do not match the network's.")
        return state
