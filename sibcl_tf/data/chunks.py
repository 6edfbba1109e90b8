"""Runs a function of tensors over arrays of any length, in bounded memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sibcl_tf.data.storage import ArrayBuilder
from sibcl_tf.problems.inputs import Inputs

type Batch = np.ndarray | Inputs

# Grid elements per chunk. Convolutions allocate tens of times as many.
CHUNK_ELEMENTS = 2**19
MAX_EAGER_CHUNKS = 16
ALIGNMENT = 64  # in bytes; TensorFlow uses a buffer with this alignment without copying it


def make_batched_function(
    function: Callable[..., Any], elements_per_sample: int
) -> Callable[..., Any]:
    """Wrap `function` to run on NumPy arrays or `Inputs` in chunks, traced once per signature."""
    traced = tf.function(function, autograph=False)

    def apply(*arrays: Batch) -> Any:
        specs = tf.nest.map_structure(
            lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), arrays
        )
        return _apply_in_chunks(traced.get_concrete_function(*specs), elements_per_sample, arrays)

    return apply


def map_in_batches(function: Callable[..., Any], elements_per_sample: int, *arrays: Batch) -> Any:
    """Apply `function` to `arrays` in chunks. It is traced only if there are many chunks."""
    if len(tf.nest.flatten(arrays)[0]) * elements_per_sample > MAX_EAGER_CHUNKS * CHUNK_ELEMENTS:
        return make_batched_function(function, elements_per_sample)(*arrays)
    return _apply_in_chunks(function, elements_per_sample, arrays)


def _apply_in_chunks(
    function: Callable[..., Any], elements_per_sample: int, arguments: Sequence[Batch]
) -> Any:
    size, arrays = max(1, CHUNK_ELEMENTS // max(1, elements_per_sample)), tf.nest.flatten(arguments)
    builders: list[ArrayBuilder] = []
    buffers = [_allocate_aligned(array[:size]) for array in arrays]
    for start in range(0, len(arrays[0]), size):
        chunks = (array[start : start + size] for array in arrays)
        tensors = list(map(_to_tensor, chunks, buffers, strict=True))
        results = function(*tf.nest.pack_sequence_as(arguments, tensors))
        outputs = tf.nest.flatten(results)
        builders = builders or [ArrayBuilder() for _ in outputs]
        for builder, output in zip(builders, outputs, strict=True):
            builder.add(output.numpy())
    return tf.nest.pack_sequence_as(results, [builder.build() for builder in builders])


def _allocate_aligned(chunk: np.ndarray) -> np.ndarray:
    memory = np.empty(chunk.nbytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + chunk.nbytes].view(chunk.dtype).reshape(chunk.shape)


def _to_tensor(chunk: np.ndarray, buffer: np.ndarray) -> tf.Tensor:
    """Convert `chunk` through a reused `buffer`, in a third of `tf.constant`'s time."""
    if not chunk.size:
        return tf.constant(chunk)
    buffer[: len(chunk)] = chunk
    return tf.experimental.dlpack.from_dlpack(buffer[: len(chunk)].__dlpack__())
