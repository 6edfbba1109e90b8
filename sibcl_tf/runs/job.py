"""Validates a `Request` and resolves it to a `Job`, before TensorFlow is imported."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sibcl_tf.config import DISTRIBUTIONS, SETTINGS, format_flags
from sibcl_tf.data.overlap import remove_split_overlap
from sibcl_tf.data.user import UserSource, make_user_experiment
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.errors import InputError, check_choice
from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.spec import EncoderSource
from sibcl_tf.problems import PROBLEMS, find_problem
from sibcl_tf.problems.layout import Layout
from sibcl_tf.runs import warm_start
from sibcl_tf.runs.directory import RunDirectory, format_flagfile
from sibcl_tf.runs.identity import compute_identity
from sibcl_tf.schema import Schema
from sibcl_tf.startup import get_device_name

RUNS = Path("runs")
DATA_SETTINGS = ("periodic", "field", "scalar_channels", "x_components", "y_components")


@dataclasses.dataclass(frozen=True)
class Request:
    settings: Mapping[str, Any]  # only the explicitly set ones
    data: UserArrays | None = None
    data_flags: tuple[str, ...] = ()  # the flags that load `data` again
    run_dir: Path | None = None
    data_dir: Path | None = None
    distribute: str = "none"
    user_encoder: EncoderSource | None = None
    # A cache of `data` after overlap removal, so that a sweep compares and hashes it only once.
    prepared: dict[tuple[Any, ...], UserArrays] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Job:
    request: Request
    experiment: Experiment
    data: UserArrays | None  # without split overlap, and with the sets of the `init_from` run
    identity: str  # equal for jobs that give the same result
    directory: RunDirectory
    flagfile: str

    @property
    def metadata(self) -> dict[str, Any]:
        """The part of result.json that is known before training."""
        data, experiment = self.data, self.experiment
        return {
            "task": experiment.problem.name,
            "identity": self.identity,
            "sample_axis": data.sample_axis if data else "first",
            "reading": data.reading if data else {},
            "label_names": experiment.label_names or list(data.label_names if data else ()),
            "layout": dataclasses.asdict(experiment.problem.layout),
            "settings": dataclasses.asdict(experiment.config),
        }

    @property
    def schema(self) -> Schema:
        return Schema.from_result(self.metadata)

    @property
    def device_name(self) -> str:
        """The device that trains. Kernels are fitted with NumPy."""
        return "CPU" if self.experiment.config.method == "kernel" else get_device_name()

    @property
    def pretraining_key(self) -> str:
        """A key that is equal for jobs on the same data that differ only in fine-tuning."""
        settings = dataclasses.asdict(self.experiment.config).items()
        shared = {k: v for k, v in settings if not SETTINGS[k].metadata.get("finetuning")}
        return f"{shared}{self.experiment.config.init_from}"

    @property
    def checkpoint_directory(self) -> Path:
        """A subdirectory that no other job in the same run directory uses."""
        return self.directory / "checkpoints" / self.identity[:12]

    @property
    def source_run(self) -> RunDirectory | None:
        """The `init_from` run, if it pre-trained on exactly the sets that this job would."""
        if not self.experiment.config.init_from:
            return None
        source_run = RunDirectory(Path(self.experiment.config.init_from))
        result = source_run.load_result()
        digest = warm_start.compute_pretraining_digest(self.data, self.experiment)
        is_reusable = (
            result["pretraining_phases"] and result.get("pretraining_digest", "") == digest
        )
        return source_run if is_reusable else None

    def is_finished(self) -> bool:
        """Return True if this run has finished. Raise `InputError` if another one has."""
        if not self.directory.is_finished:
            return False
        result = self.directory.load_result()
        if result["identity"] == self.identity:
            return True
        stored_flags, flags = format_flags(result["settings"]), self.flagfile.splitlines()
        other = "other data or validation groups"
        if result["settings"]["init_from"]:
            other += ", or another --init_from run"
        difference = next((flag for flag in stored_flags if flag not in flags), other)
        raise InputError(
            f"{self.directory.path} holds a finished run with {difference}; "
            "choose another --run_dir, or delete it."
        )


def resolve_run(request: Request) -> Job:
    settings, data, source_result = dict(request.settings), request.data, {}
    if settings.get("init_from"):
        source_run = RunDirectory(Path(settings["init_from"]).expanduser().absolute())
        source_result, settings["init_from"] = source_run.load_result(), str(source_run.path)
        n_labels = settings.get("n_labels", len(data.arrays["y"]) if data else 100)
        settings = warm_start.inherit_settings(source_result["settings"], settings, n_labels)
    experiment = _make_experiment(settings, data, request.user_encoder)
    config, layout = experiment.config, experiment.problem.layout
    if experiment.user_encoder:
        _check_encoder_shapes(experiment)
    if source_result:
        warm_start.check_same_layout(Layout.from_config(source_result["layout"]), layout)
        levels = source_result.get("reading", {}).get("levels")
        if data and data.reading.get("levels") != levels:
            raise InputError(
                f"The --init_from run has the categorical levels {levels}, but the data has "
                f"{data.reading.get('levels')}."
            )
    if data:
        cache_key = layout, experiment.invariances, experiment.is_stacked, config.init_from
        if cache_key not in request.prepared:
            data = warm_start.add_source_run_arrays(data, source_run) if source_result else data
            request.prepared[cache_key] = remove_split_overlap(data, experiment)
        data = request.prepared[cache_key]
        UserSource(data, experiment).check()
    check_choice("distribute", request.distribute, DISTRIBUTIONS)
    if request.distribute != "none" and config.xla == "on":
        raise InputError(f"--xla=on cannot compile a step of --distribute={request.distribute}.")
    identity = compute_identity(experiment, data, source_result.get("identity", ""))
    name = f"{experiment.problem.name}-{config.method}-n{config.n_labels}-s{config.seed}"
    directory = RunDirectory(request.run_dir or RUNS / f"{name}-{identity[:6]}")
    flagfile = format_flagfile([*request.data_flags, *format_flags(dataclasses.asdict(config))])
    return Job(request, experiment, data, identity, directory, flagfile)


def _make_experiment(
    settings: Mapping[str, Any], data: UserArrays | None, user_encoder: EncoderSource | None
) -> Experiment:
    # A task and `data` can be combined only with `init_from`.
    if bool(settings.get("task")) == bool(data) and not (data and settings.get("init_from")):
        raise InputError(
            f"Give either a --task, such as --task={next(iter(PROBLEMS))}, or your own --data=FILE."
        )
    if data:
        return make_user_experiment(data, settings, user_encoder)
    for name in (*DATA_SETTINGS, "categorical", "integer"):
        if settings.get(name):
            raise InputError(f"--{name} describes --data, not --task={settings['task']}.")
    return Experiment.with_defaults(find_problem(settings["task"]), settings, user_encoder)


def _check_encoder_shapes(experiment: Experiment) -> None:
    """Build the network of a user's encoder, so that a wrong shape is refused before any work."""
    from sibcl_tf.keras_settings import isolate_keras_settings
    from sibcl_tf.networks.heads import build_network

    if not experiment.problem.layout.cheap.grid_axes:  # else the channels depend on the phases
        with isolate_keras_settings():
            build_network(experiment.make_network_spec())
