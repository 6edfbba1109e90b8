"""tf.data pipelines of batches and their group elements, determined by an epoch's seed."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sibcl_tf.data.samples import Samples
from sibcl_tf.data.storage import is_large
from sibcl_tf.symmetry.group import VIEW_SAMPLERS, Group
from sibcl_tf.symmetry.symmetry import Tensor

PREFETCHED_STEPS = 2


class Shard(NamedTuple):
    """The part of every batch that one replica computes on."""

    replica_index: int = 0
    replica_count: int = 1

    def get_rows(self, batch_size: int) -> slice:
        bounds = self.replica_index, self.replica_index + 1
        return slice(*(batch_size * bound // self.replica_count for bound in bounds))


@dataclasses.dataclass(frozen=True)
class Batches:
    """A step's data is `augment(gather(draws), shard)`, for the `draws` of `make_epoch`.

    `make_epoch` runs on the host, and the other two on the device that trains.
    """

    steps: int  # in an epoch
    size: int
    # (seed, steps, fold_round) → the row indices and group elements of a whole epoch.
    draw: Callable[[Tensor, int, Tensor], Any]
    # The structure of `draw`'s result, with a RowReader for row indices and None for elements.
    readers: Any
    augment: Callable[[Any, Shard], Any]

    @property
    def is_streamed(self) -> bool:
        return any(reader and reader.is_streamed for reader in tf.nest.flatten(self.readers))

    def make_epoch(self, seed: Tensor, fold_round: Tensor = 0) -> tf.data.Dataset:
        """Return each step's draws, with the rows of a streamed array in place of their indices."""
        # The pipeline is rebuilt each epoch, so optimising it would cost more than running it.
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device("CPU:0"):
            epoch = tf.data.Dataset.from_tensor_slices(self.draw(seed, self.steps, fold_round))
            if self.is_streamed:
                epoch = epoch.map(lambda *draws: self._map_readers(RowReader.read, draws))
                epoch = epoch.prefetch(PREFETCHED_STEPS)
            return epoch.with_options(options)

    def gather(self, draws: Any) -> Any:
        """Replace the remaining row indices of one step's `draws` by their rows."""
        return self._map_readers(RowReader.gather, draws)

    def _map_readers(self, method: Callable[[RowReader, Tensor], Tensor], draws: Any) -> Any:
        return tf.nest.map_structure(lambda r, d: method(r, d) if r else d, self.readers, draws)


def make_supervised_batches(
    samples: Samples,
    fold_rounds: Sequence[Sequence[np.ndarray]],
    group: Group,
    size: int,
    min_steps: int,
) -> Batches:
    """A step's data is (x, params, y), with the batches of all networks concatenated.

    Network i's batch comes from the rows `fold_rounds[fold_round][i]`.
    """
    lengths = np.array([[len(rows) for rows in sets] for sets in fold_rounds], np.int32)
    max_length, network_count = int(lengths.max()), lengths.shape[1]
    pools = np.array([[np.resize(rows, max_length) for rows in sets] for sets in fold_rounds])
    size = min(size, max_length)
    readers = None, *map(RowReader, (samples.x, samples.params, samples.y))

    def draw(seed: Tensor, steps: int, fold_round: Tensor) -> tuple[Tensor, ...]:
        element_seed, *seeds = tf.unstack(tf.random.split(seed, 1 + network_count))
        round_pools, round_lengths = tf.gather(pools, fold_round), tf.gather(lengths, fold_round)
        rows = [
            tf.gather(round_pools[i], _shuffle_indices(round_lengths[i], steps, size, seeds[i]))
            for i in range(network_count)
        ]
        shape = (steps, network_count, size, group.size)
        return tf.random.stateless_uniform(shape, element_seed), *[tf.stack(rows, axis=1)] * 3

    def augment(batch: tuple[Tensor, ...], shard: Shard) -> tuple[Tensor, ...]:
        return tuple(group.act(*(_select_shard(values, shard) for values in batch)))

    return Batches(max(min_steps, math.ceil(max_length / size)), size, draw, readers, augment)


def make_contrastive_batches(
    surrogate: np.ndarray | None,
    unlabelled: np.ndarray | None,
    group: Group,
    sampling: str,
    size: int,
) -> Batches:
    """A step's data has an array for each pair of `sampling`: all first views, then all second.

    A third of each batch is surrogate inputs and the rest unlabelled, where both exist.
    """
    sources = [(surrogate, size // 3), (unlabelled, size - size // 3)]
    if surrogate is None or unlabelled is None:
        sources = [(pool, size) for pool, _ in sources]
    pools = [(x, min(count, len(x))) for x, count in sources if x is not None]
    size = sum(count for _, count in pools)
    readers = None, *(RowReader(x) for x, _ in pools)

    def draw(seed: Tensor, steps: int, fold_round: Tensor) -> tuple[Tensor, ...]:
        element_seed, *seeds = tf.unstack(tf.random.split(seed, 1 + len(pools)))
        elements = VIEW_SAMPLERS[sampling](
            group, lambda last: tf.random.stateless_uniform((steps, 1, 2, size, last), element_seed)
        )
        rows = (
            _shuffle_indices(len(x), steps, n, s) for (x, n), s in zip(pools, seeds, strict=True)
        )
        return elements, *rows

    def augment(batch: tuple[Tensor, ...], shard: Shard) -> tuple[Tensor, ...]:
        elements, *inputs = batch
        x = tf.concat([tf.concat(inputs, axis=0)[shard.get_rows(size)]] * 2, axis=0)
        return tuple(group.act(_select_shard(pair, shard), x)[0] for pair in tf.unstack(elements))

    return Batches(math.ceil(sum(len(x) for x, _ in pools) / size), size, draw, readers, augment)


def zip_batches(parts: Sequence[Batches]) -> Batches:
    """Zip `parts` into tuples of their data, for as many steps as the last part has."""

    def draw(seed: Tensor, steps: int, fold_round: Tensor) -> tuple[Any, ...]:
        seeds = tf.unstack(tf.random.split(seed, len(parts)))
        return tuple(part.draw(s, steps, fold_round) for part, s in zip(parts, seeds, strict=True))

    def augment(batches: tuple[Any, ...], shard: Shard) -> tuple[Any, ...]:
        return tuple(part.augment(b, shard) for part, b in zip(parts, batches, strict=True))

    size, readers = min(part.size for part in parts), tuple(part.readers for part in parts)
    return Batches(parts[-1].steps, size, draw, readers, augment)


class RowReader:
    """Gets rows of an array: `gather(read(indices))`.

    A large array stays memory-mapped, and `read` reads it on the host. Any other is a variable,
    which each replica's device has a copy of, and `gather` runs there.
    """

    def __init__(self, array: np.ndarray):
        self.is_streamed, self._row_shape = is_large(array), array.shape[1:]
        self._array: Any = array
        if not self.is_streamed:
            # An initial value would be sent to every worker, and an empty one crashes the sender.
            placeholder, shape = np.zeros(1, array.dtype), tf.TensorShape(None)
            self._array = tf.Variable(placeholder, trainable=False, shape=shape)
            self._array.assign(array)

    def read(self, indices: Tensor) -> Tensor:
        if not self.is_streamed:
            return indices
        # With op determinism, tf.data does not prefetch the results of a stateful function.
        rows = tf.numpy_function(
            self._array.__getitem__, [indices], self._array.dtype, stateful=False
        )
        return tf.ensure_shape(rows, (*indices.shape, *self._row_shape))

    def gather(self, read: Tensor) -> Tensor:
        if self.is_streamed:
            return read
        return tf.ensure_shape(tf.gather(self._array, read), (*read.shape, *self._row_shape))


def _select_shard(values: Tensor, shard: Shard) -> Tensor:
    """Map (count, batch, ...) to (count · rows, ...), with the rows of `shard`."""
    values = values[:, shard.get_rows(values.shape[1])]
    return tf.reshape(values, (values.shape[0] * values.shape[1], *values.shape[2:]))


def _shuffle_indices(count: Tensor, steps: int, size: int, seed: Tensor) -> Tensor:
    """Return (steps, size) indices below `count`, from consecutive random permutations."""
    permutation_count = (steps * size + count - 1) // count
    order = tf.argsort(tf.random.stateless_uniform((permutation_count, count), seed), stable=True)
    return tf.reshape(tf.reshape(order, [-1])[: steps * size], (steps, size))
