"""One description for inputs, labels and cheap results: f′(r) = ρ(g) f(g⁻¹r) under a turn g."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sibcl_tf.problems.invariances import source_cells

type Shape = tuple[int, ...]
RANKS = {"scalar": 0, "vector": 1, "tensor": 2}


def component_axes(word: str, dim: int) -> list[Shape]:
    """The axes that index each stored component. A tensor is symmetric, with its diagonal first."""
    if word != "tensor":
        return list(itertools.product(range(dim), repeat=RANKS[word]))
    return [*((a, a) for a in range(dim)), *reversed([*itertools.combinations(range(dim), 2)])]


@dataclasses.dataclass(frozen=True)
class ArrayType:
    """One sample of an array. Its channels are all axes but `grid_axes`, flattened."""

    shape: Shape
    grid_axes: Shape = ()  # consecutive, and one for each axis of the problem's grid
    components: tuple[str, ...] = ("scalar",)  # repeated to fill the channels
    dim: int = 0  # of the problem's grid
    translates: bool = False
    scale_power: float = 0  # the array is multiplied by this power of a scaling's factor

    @classmethod
    def joining(cls, grid_shape: Shape, words: Sequence[str], dim: int) -> ArrayType:
        """(*grid_shape, channels), with a channel for each component of `words`."""
        channels = sum(len(component_axes(word, dim)) for word in words)
        pattern = tuple(words[:1] if len(set(words)) == 1 else words) or ("scalar",)
        axes = tuple(range(len(grid_shape)))
        return cls((*grid_shape, channels), axes, pattern, dim, translates=bool(grid_shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def grid_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.grid_axes)

    @property
    def channels(self) -> int:
        return math.prod(self.statistics_shape)

    @property
    def pattern_size(self) -> int:
        return sum(len(component_axes(word, self.dim)) for word in self.components)

    @property
    def words(self) -> tuple[str, ...]:
        """`components`, repeated over all channels."""
        return self.components * (self.channels // self.pattern_size)

    @property
    def has_directions(self) -> bool:
        return set(self.components) != {"scalar"}

    @property
    def turns(self) -> bool:
        return bool(self.size) and (bool(self.grid_axes) or self.has_directions)

    def blocks(self) -> Iterator[tuple[str, slice]]:
        """Each scalar, vector and tensor, with its channels."""
        start = 0
        for word in self.words:
            stop = start + len(component_axes(word, self.dim))
            yield word, slice(start, stop)
            start = stop

    def channels_of(self, word: str) -> list[int]:
        """The first channel of each block of that kind."""
        return [span.start for own, span in self.blocks() if own == word]

    def channel_names(self, names: Sequence[str]) -> list[str]:
        """A complex output has one name and two channels."""
        if 2 * len(names) == self.channels:
            return [f"{part} {name}" for name in names for part in ("Re", "Im")]
        return list(names)

    def on_grid(self, grid_shape: Shape) -> ArrayType:
        lengths = dict(zip(self.grid_axes, grid_shape, strict=True))
        shape = tuple(lengths.get(axis, length) for axis, length in enumerate(self.shape))
        return dataclasses.replace(self, shape=shape)

    def as_grid(self, values: Any, xp: Any = np) -> Any:
        """To (batch, *grid, channels), at any resolution. `xp` is NumPy or `keras.ops`."""
        if self.shape == (0,):  # ONNX cannot reshape an empty array
            return values
        grid = [values.shape[axis + 1] for axis in self.grid_axes]
        if self.grid_axes and self.grid_axes[0]:
            values = xp.transpose(values, self._grid_first)
        return xp.reshape(values, (xp.shape(values)[0], *grid, self.channels))

    def from_grid(self, values: Any, xp: Any = np) -> Any:
        shape = [self.shape[axis - 1] for axis in self._grid_first[1:]]
        values = xp.reshape(values, (xp.shape(values)[0], *shape))
        if self.grid_axes and self.grid_axes[0]:
            return xp.transpose(values, np.argsort(self._grid_first).tolist())
        return values

    def table(self, operations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`sources` and `signs`: the flattened image under g is sample[sources[g]] · signs[g]."""
        order, cells = len(operations), math.prod(self.grid_shape)
        index = self.as_grid(np.arange(self.size, dtype=np.int32).reshape(1, *self.shape))
        moved = np.broadcast_to(index.reshape(cells, -1), (order, cells, self.channels))
        if self.grid_axes:
            moved = moved[0][source_cells(operations, self.grid_shape)]
        channels, signs = self._channel_table(operations)
        sources = np.take_along_axis(moved, channels[:, None], axis=2)
        signs = np.broadcast_to(signs[:, None], sources.shape)
        return self.from_grid(sources).reshape(order, -1), self.from_grid(signs).reshape(order, -1)

    def images(self, values: np.ndarray, operations: np.ndarray) -> np.ndarray:
        """(batch, operations, size): every image of every sample."""
        sources, signs = self.table(operations)
        return values.reshape(len(values), self.size)[:, sources] * signs

    @property
    def statistics_axes(self) -> Shape:
        """A batch is summarised over these, so that the summary has the symmetry."""
        return (0, *(axis + 1 for axis in self.grid_axes))

    @property
    def statistics_shape(self) -> Shape:
        return (1, *(1 if axis in self.grid_axes else n for axis, n in enumerate(self.shape)))

    def statistics(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A centre and a unit for each channel, the same in every orientation of the batch."""
        axes = self.statistics_axes
        low, high = values.min(axes).ravel(), values.max(axes).ravel()
        mean = np.where(low < high, values.mean(axes, np.float64).ravel(), low)
        deviation = np.where(low < high, values.std(axes, np.float64).ravel(), 0)
        centre, unit = mean.copy(), deviation.copy()
        for word, span in self.blocks() if self.has_directions else ():
            if word != "scalar":
                centre[span] = 0
                if word == "tensor":
                    diagonal = slice(span.start, span.start + self.dim)
                    centre[diagonal] = mean[diagonal].mean()
                unit[span] = np.sqrt(np.mean(deviation[span] ** 2 + (mean - centre)[span] ** 2))
        return centre.reshape(self.statistics_shape), unit.reshape(self.statistics_shape)

    @property
    def _grid_first(self) -> list[int]:
        others = [axis for axis in range(len(self.shape)) if axis not in self.grid_axes]
        return [0, *(axis + 1 for axis in (*self.grid_axes, *others))]

    def _channel_table(self, operations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sources = np.tile(np.arange(self.channels), (len(operations), 1))
        signs = np.ones(sources.shape, np.int8)
        for word, span in self.blocks() if self.has_directions else ():
            stored = component_axes(word, self.dim)
            for row, matrix in enumerate(operations):
                # Axis a of the image is axis origin[a] of the sample, times sign[a].
                origin, sign = np.abs(matrix).argmax(axis=1), matrix.sum(axis=1)
                for channel, axes in enumerate(map(list, stored), span.start):
                    sources[row, channel] = span.start + stored.index(tuple(sorted(origin[axes])))
                    signs[row, channel] = sign[axes].prod()
        return sources, signs


def limit_grid_shape(shape: Shape, cells: int) -> Shape:
    """`shape` with at most that many cells, cut from the longest axes."""
    limit = min(max(shape, default=1), cells)
    while math.prod(min(length, limit) for length in shape) > cells:
        limit -= 1
    return tuple(min(length, limit) for length in shape)
