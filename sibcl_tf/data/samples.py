"""A set of samples, and the protocol of the data source that a run loads its sets from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from sibcl_tf.data import storage
from sibcl_tf.problems.inputs import Inputs

type DownsampleFunction = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Samples:
    x: np.ndarray
    params: np.ndarray  # (n, 0) where there are no scalar inputs
    cheap: np.ndarray  # `y_cheap`, the low-fidelity input; (n, 0) where there is none
    y: np.ndarray  # (n, 0) where there are no labels
    groups: np.ndarray  # samples with the same value stay in one fold
    # Further arrays by name: `y_gradient`, and the inputs of `Layout.extra_inputs`.
    extra: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        y: np.ndarray | None = None,
        params: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        cheap: np.ndarray | None = None,
        **extra: np.ndarray,
    ) -> Samples:
        empty = np.zeros((len(x), 0), np.float32)
        return cls(
            x,
            empty if params is None else params,
            empty if cheap is None else cheap,
            empty if y is None else y,
            np.arange(len(x)) if groups is None else groups,
            extra,
        )

    @classmethod
    def concatenate(cls, sets: Sequence[Samples]) -> Samples:
        """Join `sets`, with the extra arrays that all of them have."""
        arrays = zip(*(s._arrays for s in sets), strict=True)
        x, params, cheap, y, groups = map(np.concatenate, arrays)
        names = [name for name in sets[0].extra if all(name in s.extra for s in sets)]
        extra = {name: np.concatenate([s.extra[name] for s in sets]) for name in names}
        return cls(x, params, cheap, y, groups, extra)

    @property
    def inputs(self) -> Inputs:
        extra = {name: values for name, values in self.extra.items() if name != "y_gradient"}
        return Inputs(x=self.x, params=self.params, y_cheap=self.cheap, **extra)

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.x, self.params, self.cheap, self.y, self.groups

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> Samples:
        x, params, cheap, y, groups = (array[rows] for array in self._arrays)
        extra = {name: values[rows] for name, values in self.extra.items()}
        return Samples(x, params, cheap, y, groups, extra)

    def subsample(self) -> Samples:
        """Return as many evenly spaced samples as fit in memory, for computing statistics."""
        return self[:: 1 + max(self.x.nbytes, self.y.nbytes) // storage.MEMORY_BYTES]


class Source(Protocol):
    """Loads a run's sets, or None for an absent one. `downsample` is applied to `x` on loading."""

    def load_labelled(self) -> Samples: ...

    def load_surrogate(self, downsample: DownsampleFunction) -> Samples | None: ...

    def can_pretrain(self) -> bool:
        """Return True if there is a surrogate set with labels compatible with the real ones."""

    def get_paired_surrogate_samples(self) -> Samples | None:
        """Return the surrogate samples that duplicate labelled inputs, with their groups."""

    def load_unlabelled(self, downsample: DownsampleFunction) -> Samples | None: ...

    def load_held_out(self) -> Samples | None: ...

    def load_surrogate_solutions(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the surrogate solver's outputs for the labelled and for the held-out inputs."""
