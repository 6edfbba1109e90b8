"""A run's identity: a hash that is equal for jobs that give the same result."""

import dataclasses
import hashlib
import json

from sibcl_tf.config import SETTINGS
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import DATASET_VERSIONS

# The other fields of a layout follow from the settings and arrays, which are hashed too.
HASHED_LAYOUT = (
    "input_shape", "label_shape", "channel_axis", "n_params", "periodic", "label_axes",
    "label_translates", "value_range", "label_scale_power",
)  # fmt: skip
INITIAL_DATASET_VERSION = "1.0.0"


def compute_identity(experiment: Experiment, data: UserArrays | None, source_identity: str) -> str:
    """`source_identity` is that of the `init_from` run, and is hashed in place of its path."""
    config, layout = experiment.config, experiment.problem.layout
    settings = dataclasses.asdict(config) | {"init_from": source_identity}
    # Omit settings at their default, so that adding a setting keeps the existing identities.
    non_default = {name: v for name, v in settings.items() if v != SETTINGS[name].default}
    digest = hashlib.sha256(json.dumps(non_default, sort_keys=True).encode())
    if data:
        fields = ", ".join(f"{name}={getattr(layout, name)!r}" for name in HASHED_LAYOUT)
        digest.update(f"Layout({fields}){data.digest}".encode())
    digest.update(get_external_tag(experiment).encode())
    return digest.hexdigest()


def get_external_tag(experiment: Experiment) -> str:
    """Identify a task's datasets and a user's encoder, which settings and arrays do not."""
    encoder_digest = experiment.user_encoder.digest if experiment.user_encoder else ""
    return get_dataset_version_tag(experiment.config.task) + encoder_digest


def get_dataset_version_tag(task: str) -> str:
    """Return the VERSION of the task's builder. Like a default setting, the initial one is ""."""
    simulator = PROBLEMS[task].simulator if task else None
    version = DATASET_VERSIONS.get(simulator.dataset, "") if simulator else ""
    return "" if version == INITIAL_DATASET_VERSION else version
