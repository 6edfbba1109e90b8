"""The base of the builders: a config is one part of a simulator's samples."""

import functools
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from threadpoolctl import threadpool_limits

from sibcl_tf.atomic import acquire_lock
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems.parts import DATASET_VERSIONS, SplitSpec, map_in_parallel
from sibcl_tf.problems.problem import Problem, Simulator
from sibcl_tf.progress import progress_bar

LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
# Beyond 1 GB, TFDS opens a file for each thousandth of the 128-bit keys that is in use, and later
# sorts each file in memory. A sixteenth of the keys makes 63 files, both few and small enough.
KEY_RANGE = 2**128 // 16


def quick_configs(*problems: Problem) -> list[tfds.core.BuilderConfig]:
    """The parts that a default run of each problem trains on and is scored on."""
    parts = []
    for problem in problems:
        simulator = problem.simulator
        assert simulator
        config = Experiment.with_defaults(problem, {}).config
        parts += [
            SplitSpec(simulator.name, f"labelled{config.seed}", config.n_labels),
            SplitSpec(simulator.name, "surrogate", config.n_surrogate, config.surrogate),
            SplitSpec(simulator.name, "unlabelled", config.n_unlabelled),
            SplitSpec(simulator.name, "test", simulator.test_size),
        ]
    return [tfds.core.BuilderConfig(name=part.name) for part in dict.fromkeys(parts)]


class SimulatedBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
    """A subclass names its PROBLEMS, and raises VERSION whenever their samples change."""

    PROBLEMS: ClassVar[tuple[Problem, ...]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls.BUILDER_CONFIGS = quick_configs(*cls.PROBLEMS)
        super().__init_subclass__(**kwargs)
        DATASET_VERSIONS[cls.name] = str(cls.VERSION)

    def __init__(self, *, data_dir: Any = None, **kwargs: Any) -> None:
        if data_dir:  # TFDS would make a folder named ~
            data_dir = os.path.expanduser(data_dir)  # noqa: PTH111, as Path would spoil a URL
        super().__init__(data_dir=data_dir, **kwargs)

    @classmethod
    def get_builder_config(cls, name: str, version: Any = None) -> tfds.core.BuilderConfig | None:
        """Any part's name is a config, since TFDS tells datasets apart by name alone."""
        part = SplitSpec.from_name(name)
        if part is None or part.simulator not in cls._simulators():
            return None
        surrogates = cls._simulators()[part.simulator].surrogates
        if part.split == "surrogate" and part.surrogate not in surrogates:
            return None
        if part.split != "surrogate" and part.surrogate:
            solvers = [name for name, surrogate in surrogates.items() if surrogate.solve]
            if part.surrogate not in solvers:
                return None
        return super().get_builder_config(name, version) or tfds.core.BuilderConfig(name=name)

    @classmethod
    def _simulators(cls) -> dict[str, Simulator]:
        return {p.simulator.name: p.simulator for p in cls.PROBLEMS if p.simulator}

    def _source(self) -> tuple[SplitSpec, Simulator]:
        part = SplitSpec.from_name(self.builder_config.name)
        assert part
        return part, self._simulators()[part.simulator]

    def _info(self) -> tfds.core.DatasetInfo:
        part, simulator = self._source()
        features = {
            key: tfds.features.Tensor(shape=shape, dtype=np.float32, encoding="bytes")
            for key, shape in part.shapes(simulator).items()
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def is_complete(self, limit: int | None = None) -> bool:
        """`tfds build --max_examples_per_split` stores fewer samples than the part's name says."""
        count = self._source()[0].count
        wanted = count if limit is None else min(count, limit)
        return self.is_prepared() and self.info.splits.total_num_examples >= wanted

    def download_and_prepare(self, **kwargs: Any) -> None:
        """One process builds while others wait, after clearing a killed or capped build."""
        config = kwargs.get("download_config") or tfds.download.DownloadConfig()
        self._on_beam = bool(config.beam_options or config.beam_runner)
        if config.beam_options and not config.beam_runner:
            _keep_local_by_default(config.beam_options)
        versions = Path(self.data_dir).parent
        versions.mkdir(parents=True, exist_ok=True)
        with acquire_lock(versions / "build.lock", blocking=True):
            for leftover in versions.glob("incomplete.*"):
                shutil.rmtree(leftover)
            if self.is_prepared():
                self.info.read_from_directory(self.data_dir)  # perhaps built during the wait
                if not self.is_complete(config.max_examples_per_split):
                    shutil.rmtree(self.data_dir)
            # The builder shows its own progress; TFDS would speak of downloads, and flood a log.
            tfds.disable_progress_bar()
            super().download_and_prepare(**kwargs)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        generate = self._beam_examples if self._on_beam else self._generate_examples
        return {self._source()[0].split: generate()}

    def _generate_examples(self) -> Iterator[tuple[int, Any]]:
        part, simulator = self._source()
        examples = map_in_parallel(functools.partial(part.example, simulator), range(part.count))
        title = f"Building {self.name}/{part.name}"
        progress = progress_bar(examples, title, part.count, "sample")
        yield from zip(itertools.count(0, KEY_RANGE // part.count), progress)

    def _beam_examples(self) -> Any:
        import apache_beam as beam

        part, simulator = self._source()
        example = functools.partial(_keyed_example, part, simulator)
        return beam.Create(range(part.count)) | beam.Map(example)


def _keyed_example(part: SplitSpec, simulator: Simulator, index: int) -> tuple[int, Any]:
    with threadpool_limits(1):
        return index, part.example(simulator, index)


def _keep_local_by_default(options: Any) -> None:
    """Beam's own default runner would download a program."""
    from apache_beam.options.pipeline_options import StandardOptions

    standard = options.view_as(StandardOptions)
    if standard.runner in (None, "DirectRunner"):
        standard.runner = LOCAL_RUNNER
