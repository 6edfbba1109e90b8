"""The contents of a finished run, in memory or in its directory."""

import dataclasses
import functools
from typing import Any

import numpy as np

from sibcl_tf.atomic import atomic, load_arrays, save_arrays
from sibcl_tf.data.samples import Samples
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.storage import Snapshots, load_predictor, load_snapshots


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The contents of a run in memory."""

    predictor: Predictor
    result: dict[str, Any]  # as result.json holds it
    flagfile: str
    labelled: Samples
    out_of_fold: np.ndarray
    pretrained: Ensemble | None  # the snapshots of a pre-training, for `init_from`
    auxiliary: dict[str, np.ndarray]  # the surrogate and unlabelled arrays, for `init_from`


class StoredRun:
    """The attributes of a `RunRecord`, each read from `directory` when it is first needed."""

    def __init__(self, directory: RunDirectory):
        self.run_dir, self.result = directory.path, directory.load_result()
        self.directory = RunDirectory(directory.path.absolute())  # the working directory may change
        self.predictor = load_predictor(directory / "model.keras", directory.load_labelled)

    @property
    def flagfile(self) -> str:
        return (self.directory / "run.flags").read_text(encoding="utf-8").rstrip("\n")

    @functools.cached_property
    def labelled(self) -> Samples:
        return self.directory.load_labelled()

    @property
    def out_of_fold(self) -> np.ndarray:
        return load_arrays(self.directory / "labelled.npz", "out_of_fold")["out_of_fold"]

    @property
    def pretrained(self) -> Ensemble | None:
        path = self.directory / "pretrained.keras"
        return load_snapshots(path) if path.exists() else None

    @property
    def auxiliary(self) -> dict[str, np.ndarray]:
        return self.directory.load_auxiliary_arrays()


def read_record(run: RunRecord | StoredRun) -> RunRecord:
    """Return all of `run` in memory."""
    return RunRecord(**{f.name: getattr(run, f.name) for f in dataclasses.fields(RunRecord)})


def write_record(record: RunRecord, directory: RunDirectory) -> None:
    """Write `record` to a started `directory`. `result.json`, written last, finishes the run."""
    models = {"pretrained.keras": Snapshots(record.pretrained)} if record.pretrained else {}
    for name, model in (models | {"model.keras": record.predictor}).items():
        with atomic(directory / name) as partial:
            model.save(partial)
    labelled = record.labelled
    optional = {"x": labelled.x, "y_cheap": labelled.cheap}
    save_arrays(
        directory / "labelled.npz",
        **{name: values for name, values in optional.items() if values.size},
        x_params=labelled.params,
        y=labelled.y,
        out_of_fold=record.out_of_fold,
        groups=labelled.groups,
        **labelled.extra,
    )
    for name, values in record.auxiliary.items():
        with atomic(directory / "auxiliary" / f"{name}.npy") as partial:
            np.save(partial, values)
    directory.finish(record.result)
