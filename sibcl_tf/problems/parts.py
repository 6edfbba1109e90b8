"""A part is a stretch of one stream of samples: what one TFDS config stores."""

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from sibcl_tf.problems.problem import Simulator

# Builder name → VERSION, which is part of a run's identity. Every SimulatedBuilder adds its own.
# The built-in tasks add theirs directly, so that planning a job does not import TFDS.
DATASET_VERSIONS: dict[str, str] = {}

_NAME = re.compile(
    r"(?P<simulator>\w+)-(?P<split>surrogate|unlabelled|labelled\d+|dev|test)"
    r"(-(?P<surrogate>\w+))?-(?P<count>[1-9]\d*)"
)


@dataclasses.dataclass(frozen=True)
class SplitSpec:
    """The first `count` samples of a split, such as `3d-test-2000` or `3d-surrogate-grid5-6000`.

    Seed N has its own labels, the split `labelledN`. With a surrogate's name, a split other than
    `surrogate` holds only that surrogate's labels for the split's inputs.
    """

    simulator: str
    split: str
    count: int
    surrogate: str | None = None

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.simulator, self.split, self.surrogate, str(self.count)]))

    @classmethod
    def from_name(cls, name: str) -> Self | None:
        found = _NAME.fullmatch(name)
        if found is None:
            return None
        return cls(found["simulator"], found["split"], int(found["count"]), found["surrogate"])

    def shapes(self, simulator: Simulator) -> dict[str, tuple[int, ...]]:
        has_inputs = self.split == "surrogate" or not self.surrogate
        inputs = {"x": simulator.input_shape} if has_inputs else {}
        return inputs if self.split == "unlabelled" else {**inputs, **simulator.label_shapes}

    def example(self, simulator: Simulator, index: int) -> dict[str, np.ndarray]:
        stream = f"{simulator.dataset}/{simulator.name}/{self.split}"
        rng = np.random.default_rng([zlib.crc32(stream.encode()), index])
        surrogate = simulator.surrogates[self.surrogate] if self.surrogate else None
        if surrogate and self.split == "surrogate":
            x, labels = surrogate.draw(rng)
        else:
            x = simulator.sample(rng).astype(np.float32)
            solve = surrogate.solve if surrogate else simulator.solve
            labels = solve(x) if solve and self.split != "unlabelled" else {}
        example = {"x": x, **labels}
        return {key: np.asarray(example[key], np.float32) for key in self.shapes(simulator)}


def map_in_parallel[Item](function: Callable[[Item], Any], items: Sequence[Item]) -> Iterator[Any]:
    """`function` of each item, in order, on all cores. The workers do not load TensorFlow."""
    # Starting the workers takes longer than a handful of solves.
    workers = -1 if len(items) > 16 else 1
    with (
        threadpool_limits(1),
        joblib.parallel_config("loky", n_jobs=workers, inner_max_num_threads=1),
    ):
        yield from joblib.Parallel(return_as="generator")(map(joblib.delayed(function), items))
