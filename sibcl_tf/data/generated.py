"""A built-in task's samples, which TFDS builds on first use and caches."""

import contextlib
import dataclasses
import importlib
import io
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sibcl_tf.data.samples import DownsampleFunction, Samples
from sibcl_tf.data.storage import ArrayBuilder
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems.parts import SplitSpec

READ_BATCH_SIZE = 250


class GeneratedSource:
    def __init__(self, experiment: Experiment, data_dir: Path | None):
        assert experiment.problem.simulator
        self._simulator, self._label = experiment.problem.simulator, experiment.problem.label
        self._config = experiment.config
        self._data_dir = data_dir or Path(tfds.core.constants.get_default_data_dir())
        importlib.import_module("tfds_builders")  # registers the builders by name
        self._builder_class = tfds.builder_cls(self._simulator.dataset)

    def load_labelled(self) -> Samples:
        return self._load_samples(self._make_labelled_spec())

    def load_surrogate(self, downsample: DownsampleFunction) -> Samples:
        spec = self._make_spec("surrogate", self._config.n_surrogate, self._config.surrogate)
        return self._load_samples(spec, downsample)

    def can_pretrain(self) -> bool:
        return True

    def get_paired_surrogate_samples(self) -> None:
        return None

    def load_unlabelled(self, downsample: DownsampleFunction) -> Samples:
        spec = self._make_spec("unlabelled", self._config.n_unlabelled)
        return self._load_samples(spec, downsample)

    def load_held_out(self) -> Samples:
        return self._load_samples(self._make_held_out_spec())

    def load_surrogate_solutions(self) -> tuple[np.ndarray, np.ndarray] | None:
        name = self._config.surrogate
        if not self._simulator.surrogates[name].solve:
            return None
        labelled, held_out = (
            self._read_arrays(dataclasses.replace(spec, surrogate=name))[self._label]
            for spec in (self._make_labelled_spec(), self._make_held_out_spec())
        )
        return labelled, held_out

    def _make_spec(self, split: str, count: int, surrogate: str | None = None) -> SplitSpec:
        return SplitSpec(self._simulator.name, split, count, surrogate)

    def _make_labelled_spec(self) -> SplitSpec:
        return self._make_spec(f"labelled{self._config.seed}", self._config.n_labels)

    def _make_held_out_spec(self) -> SplitSpec:
        sizes = {"test": self._simulator.test_size, "dev": self._simulator.dev_size}
        return self._make_spec(self._config.evaluate_on, sizes[self._config.evaluate_on])

    def _load_samples(
        self, spec: SplitSpec, downsample: DownsampleFunction = np.asarray
    ) -> Samples:
        arrays = self._read_arrays(spec, downsample)
        return Samples.of(arrays["x"], arrays.get(self._label))

    def _read_arrays(
        self, spec: SplitSpec, downsample: DownsampleFunction = np.asarray
    ) -> dict[str, np.ndarray]:
        builder = self._make_builder(self._find_stored_superset(spec) or spec)
        try:
            _prepare_dataset(builder)
            keys = [key for key in ("x", self._label) if key in builder.info.features]
            dataset = builder.as_dataset(
                split=f"{spec.split}[:{spec.count}]",
                batch_size=READ_BATCH_SIZE,
                decoders=tfds.decode.PartialDecoding(dict.fromkeys(keys, True)),
                read_config=tfds.ReadConfig(try_autocache=False, skip_prefetch=True),
            )
            array_builders = {key: ArrayBuilder() for key in keys}
            for batch in dataset.as_numpy_iterator():
                for key, values in batch.items():
                    array_builders[key].add(downsample(values) if key == "x" else values)
        except tf.errors.OpError as error:
            raise InputError(
                f"{builder.data_dir} could not be written or read ({type(error).__name__}); "
                "check the free space, and delete the directory to rebuild it."
            ) from error
        return {key: array_builder.build() for key, array_builder in array_builders.items()}

    def _find_stored_superset(self, spec: SplitSpec) -> SplitSpec | None:
        """Return a complete stored split that has `spec` as its prefix, if there is one."""
        dataset_directory = Path(self._make_builder(spec).data_dir).parents[1]
        for directory in sorted(dataset_directory.glob(f"*/{self._builder_class.VERSION}")):
            stored = SplitSpec.from_name(directory.parent.name)
            if not stored or dataclasses.replace(stored, count=spec.count) != spec:
                continue
            if stored.count >= spec.count and self._make_builder(stored).is_complete():
                return stored
        return None

    def _make_builder(self, spec: SplitSpec) -> tfds.core.DatasetBuilder:
        return self._builder_class(config=spec.name, data_dir=self._data_dir)


def _prepare_dataset(builder: tfds.core.DatasetBuilder) -> None:
    if not builder.is_complete():
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                builder.download_and_prepare()
        except RuntimeError as error:  # in which TFDS wraps a failed write
            if isinstance(error.__cause__, tf.errors.OpError):
                raise error.__cause__ from None
            raise
