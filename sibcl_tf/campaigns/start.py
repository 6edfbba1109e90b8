"""A campaign's first labels, and the training job for those and the later ones."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sibcl_tf.data.categories import find_parameter_indices
from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.named import attach_names
from sibcl_tf.data.overlap import remove_labelled_test_inputs
from sibcl_tf.data.sample_axis import MIN_LABELS
from sibcl_tf.data.samples import Samples
from sibcl_tf.data.user import UserSource
from sibcl_tf.data.user_arrays import UserArrays, check_training_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.job import Job, Request, resolve_run

MAX_PLACEHOLDERS = 1000


class Start:
    """Resolves `request`, so that its settings are checked before anything is simulated.

    Without data, `ranges` gives the parameters and `example` is one label, or None for a number
    for each of `y_names`. The request is then resolved with placeholder samples.

    Attributes:
        samples: The first labels, which may be none.
        labels: Their `y` in the user's form.
        references: `samples`, or the placeholders, which have each level of each parameter.
    """

    def __init__(self, request: Request, ranges: Any = None, example: np.ndarray | None = None):
        data = request.data or _make_placeholders(request.settings, ranges, example)
        alone = {"method", "encoder", "init_from"} & request.settings.keys()
        settings = {**request.settings, **({} if alone else {"method": "kernel"})}
        self._data = _without_cheap_results(data)
        self._request = dataclasses.replace(
            request, settings=settings, data=self._data, data_flags=(), prepared={}
        )
        job = resolve_run(self._request)
        if job.experiment.config.n_labels < len(self._data.arrays["y"]):
            raise InputError(f"A campaign uses all labels, not --n_labels={settings['n_labels']}.")
        settings.pop("n_labels", None)
        self.references = UserSource(self._data, job.experiment).load_labelled()
        self.samples = self.references if request.data else self.references[:0]
        self.schema, self._experiment = job.schema, job.experiment
        self.labels = restore_complex_labels(self._data.reading, self.samples.y)
        self.seed = job.experiment.config.seed

    def plan_job(self, samples: Samples, directory: Path) -> Job:
        """Return the job that trains on `samples` in a subdirectory of `directory`."""
        data, first = self._data, self.samples
        if len(samples) < MIN_LABELS:
            raise InputError(
                f"Only {len(samples)} simulations succeeded, but a model needs {MIN_LABELS}; "
                "their results are stored, so call again with a larger `budget`."
            )
        own = {"x": samples.x, "y": samples.y, "x_params": samples.params, "groups": samples.groups}
        if "y_gradient" in first.extra:  # which is unknown for the new samples
            own["y_gradient"] = np.full((*samples.y.shape, samples.params.shape[1]), np.nan)
            own["y_gradient"][: len(first)] = first.extra["y_gradient"]
        arrays = {name: own.get(name, values) for name, values in data.arrays.items()}
        data = dataclasses.replace(data, arrays=arrays, rows=tuple(range(len(samples))))
        data = remove_labelled_test_inputs(data, self._experiment)
        job = resolve_run(dataclasses.replace(self._request, data=data, prepared={}, run_dir=None))
        path = directory / f"{len(samples)}-labels-{job.identity[:6]}"
        return dataclasses.replace(job, directory=RunDirectory(path))


def _make_placeholders(
    settings: Mapping[str, Any], ranges: Any, example: np.ndarray | None
) -> UserArrays:
    if not (isinstance(ranges, Mapping) and ranges):
        raise InputError(
            "A campaign starts from your own labels (x and y, or --data), or from `bounds` that "
            "map each parameter's name to its range."
        )
    space = ParameterSpace(ranges, argument="bounds")
    value_counts = [len(m.values) for m in space.marginals if m.values is not None]
    count = min(max([MIN_LABELS, *value_counts]), MAX_PLACEHOLDERS)
    unit = (np.arange(count) + 0.5) / count
    rows = space.from_unit(np.tile(unit[:, None], space.dimension))
    integers = find_parameter_indices(
        "integer", settings.get("integer", ""), space.names, len(space.names)
    )
    integers += [index for index, p in enumerate(space.parameters) if p.kind == "integer"]
    if example is None:
        example = np.zeros(settings.get("y_names", "").count(",") + 1).squeeze()
    labels = np.multiply.outer(unit, np.ones(example.shape, np.result_type(example, float)))
    arrays = {"x_params": attach_names(rows, columns=space.names), "y": labels}
    data = check_training_arrays(arrays, sample_axis="first")
    reading = data.reading | {"integer": sorted(set(integers))}
    if any(parameter.levels for parameter in space.parameters):
        reading["levels"] = [list(parameter.levels) for parameter in space.parameters]
    return dataclasses.replace(data, reading=reading)


def _without_cheap_results(data: UserArrays) -> UserArrays:
    if "y_cheap" in data.arrays:
        logger.warning("y_cheap is left out, since a new input has none.")
    arrays = {name: values for name, values in data.arrays.items() if "y_cheap" not in name}
    return dataclasses.replace(data, arrays=arrays, cheap_shape=(0,))
