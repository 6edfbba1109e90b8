"""A campaign's files: its identity, each input that it has proposed, and each result."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from sibcl_tf.atomic import atomic, load_arrays, save_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger

type Proposal = dict[str, np.ndarray]  # x and perhaps x_params, of one simulation or of a batch
_DIGEST_FILE = "campaign.txt"
_GOAL_FILE, _SIMULATOR_FILE = "campaign-goal.npz", "campaign-simulator.txt"
_RESERVED_NAMES = (
    _DIGEST_FILE, _GOAL_FILE, _SIMULATOR_FILE, "proposals", "results", "attempts", "rounds",
    "progress.png",
)  # fmt: skip
_INDEX_PATTERN = "[0-9]" * 6 + ".npz"


@dataclasses.dataclass(frozen=True)
class Result:
    """The label `y` of a successful simulation, or the `error` of a failed one."""

    y: np.ndarray | None = None
    error: str = ""
    returned: np.ndarray | None = None  # a value that is not a valid label
    crash_count: int = 0  # attempts that ended their process


@dataclasses.dataclass(frozen=True)
class CampaignStore:
    """A result counts against the budget. An attempt is a failure that does not count yet."""

    path: Path

    def find_reserved_path(self) -> Path | None:
        """Return an existing path that a new campaign would overwrite."""
        paths = (self.path / name for name in _RESERVED_NAMES)
        return next((path for path in paths if os.path.lexists(path)), None)

    def load_digest(self) -> str:
        return self._read_text(_DIGEST_FILE) or str(self.load_goal().get("digest", ""))

    def load_goal(self) -> dict[str, np.ndarray]:
        """Return the arrays of `save_identity`, or {} if the campaign has no readable ones."""
        try:
            return load_arrays(self.path / _GOAL_FILE)
        except InputError:
            return {}

    def save_identity(self, digest: str, goal: dict[str, np.ndarray]) -> None:
        if self._read_text(_DIGEST_FILE) != digest:
            self._write_text(_DIGEST_FILE, digest)
        if goal.keys() - self.load_goal().keys():
            save_arrays(self.path / _GOAL_FILE, digest=digest, **goal)

    def load_fingerprints(self) -> set[str]:
        """Return the fingerprints of the simulators that are known to give the stored results."""
        return set(self._read_text(_SIMULATOR_FILE).split())

    def save_fingerprints(self, fingerprints: set[str]) -> None:
        if fingerprints != self.load_fingerprints():
            self._write_text(_SIMULATOR_FILE, "\n".join(sorted(fingerprints)))

    def load_proposals(self) -> list[Proposal]:
        proposals: list[Proposal] = []
        paths = sorted((self.path / "proposals").glob(_INDEX_PATTERN))
        for path in paths:
            if int(path.stem) != len(proposals):
                raise InputError(f"{self._get_path('proposals', len(proposals))} is missing.")
            try:
                batch = load_arrays(path, "x")
            except InputError:
                indices = self._list_indices("results") + self._list_indices("attempts")
                if path == paths[-1] and all(index < len(proposals) for index in indices):
                    break  # nothing refers to this batch, so it is proposed again
                raise
            rows = zip(*batch.values(), strict=True)
            proposals += [dict(zip(batch, row, strict=True)) for row in rows]
        return proposals

    def save_proposals(self, batch: Proposal) -> None:
        save_arrays(self._get_path("proposals", len(self.load_proposals())), **batch)

    def load_results(self) -> dict[int, Result]:
        return self._load_all("results")

    def save_result(self, index: int, result: Result) -> None:
        self._save("results", index, result)
        self.delete_attempt(index)

    def load_attempts(self) -> dict[int, Result]:
        return self._load_all("attempts")

    def save_attempt(self, index: int, result: Result) -> None:
        self._save("attempts", index, result)

    def delete_attempt(self, index: int) -> None:
        self._get_path("attempts", index).unlink(missing_ok=True)

    def reopen_failures(self) -> None:
        """Turn each failed result into an attempt, so that its input is simulated again."""
        for index, result in self.load_results().items():
            if result.y is None:
                self.save_attempt(index, result)
                self._get_path("results", index).unlink()

    def report_damaged_results(self) -> None:
        for index in sorted({*self._list_indices("results")} - self.load_results().keys()):
            path = self._get_path("results", index)
            logger.warning("%s is damaged, so its input is simulated again.", path)

    def _load_all(self, directory: str) -> dict[int, Result]:
        """Skip damaged files, such as those that a power loss left empty."""
        results = {}
        for index in self._list_indices(directory):
            try:
                arrays = load_arrays(self._get_path(directory, index))
            except InputError:
                continue
            if arrays.keys() & {"y", "error"}:
                error, crash_count = str(arrays.get("error", "")), int(arrays.get("crash_count", 0))
                results[index] = Result(arrays.get("y"), error, arrays.get("returned"), crash_count)
        return results

    def _save(self, directory: str, index: int, result: Result) -> None:
        fields = vars(result).items()
        arrays = {name: value for name, value in fields if isinstance(value, np.ndarray) or value}
        save_arrays(self._get_path(directory, index), **arrays)

    def _list_indices(self, directory: str) -> list[int]:
        return sorted(int(path.stem) for path in (self.path / directory).glob(_INDEX_PATTERN))

    def _get_path(self, directory: str, index: int) -> Path:
        return self.path / directory / f"{index:06}.npz"

    def _read_text(self, name: str) -> str:
        path = self.path / name
        return path.read_text(encoding="ascii", errors="replace") if path.is_file() else ""

    def _write_text(self, name: str, text: str) -> None:
        with atomic(self.path / name) as partial:
            partial.write_text(text, encoding="ascii")
