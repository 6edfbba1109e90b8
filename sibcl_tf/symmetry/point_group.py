"""Rotations and mirrors of a grid: 4mm, m-3m and their subsets."""

import functools
import itertools

import keras
import numpy as np
from keras import ops

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.symmetry.symmetry import INDEX_DTYPE, Tensor, gather_rows, map_to_index

MIN_REFLECTED_BATCH = 128  # without XLA, `_reflect` is faster than one gather from this size on


class PointGroup:
    size = 1

    def __init__(self, operations: np.ndarray, uses_xla: bool = False):
        self.operations, self.order = operations, len(operations)
        self._uses_xla = uses_xla or keras.backend.backend() == "jax"

    def changes(self, array_type: ArrayType) -> bool:
        return array_type.turns and self.order > 1

    def act(self, elements: Tensor, values: Tensor, array_type: ArrayType, grid: Tensor) -> Tensor:
        indices = map_to_index(elements[:, 0], self.order)
        flat = ops.reshape(values, (-1, array_type.size))
        if not self._uses_xla and (values.shape[0] or 0) >= MIN_REFLECTED_BATCH:
            transformed = self._reflect(flat, indices, array_type)
        else:
            sources, signs = array_type.table(self.operations)
            transformed = gather_rows(flat, ops.take(sources.astype(INDEX_DTYPE), indices, axis=0))
            if array_type.has_directions:  # cast first, since a GPU cannot gather int8
                transformed *= ops.take(ops.cast(signs, transformed.dtype), indices, axis=0)
        return ops.reshape(transformed, (-1, *array_type.shape))

    def compute_orbit(self, values: Tensor, array_type: ArrayType) -> Tensor:
        """Apply every operation to every sample, giving (batch · order, *array_type.shape)."""
        if not array_type.size:  # ONNX cannot reshape an empty array
            return ops.zeros((ops.shape(values)[0] * self.order, *array_type.shape), values.dtype)
        if not self.changes(array_type):
            return ops.repeat(values, self.order, axis=0)
        orbit = _gather_signed(values, array_type.size, *array_type.table(self.operations))
        return ops.reshape(orbit, (-1, *array_type.shape))

    def average_over_orbit(self, values: Tensor, array_type: ArrayType) -> Tensor:
        """Invert each operation on `values`, ordered as by `compute_orbit`, and average them."""
        if self.changes(array_type):
            sources, signs = array_type.table(self.operations.transpose(0, 2, 1))
            sources = sources + array_type.size * np.arange(self.order, dtype=np.int32)[:, None]
            values = _gather_signed(values, self.order * array_type.size, sources, signs)
        return ops.mean(ops.reshape(values, (-1, self.order, *array_type.shape)), axis=1)

    def _reflect(self, flat: Tensor, indices: Tensor, array_type: ArrayType) -> Tensor:
        """Apply operation `indices[b]` to `flat[b]` as a product of reflections."""
        reflections, is_factor = _factorize(self.operations)
        masks = ops.take(is_factor.T, indices, axis=1)
        rows = ops.transpose(flat)  # with the batch axis last, a reflection gathers whole rows
        for index, (sources, signs) in enumerate(zip(*array_type.table(reflections), strict=True)):
            reflected = ops.take(rows, sources.astype(INDEX_DTYPE), axis=0)
            if signs.min() < 0:
                reflected *= ops.cast(signs[:, None], rows.dtype)
            rows = ops.where(masks[index], reflected, rows)
        return ops.transpose(rows)


def _factorize(operations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return flips and axis swaps, (k, dim, dim), and a mask of each operation's, (order, k).

    Applying the masked reflections in order gives the operation.
    """
    identity = np.eye(operations.shape[-1], dtype=int)
    normals = [*identity, *(a - b for a, b in itertools.combinations(identity, 2))]
    reflections = np.array([identity - 2 * np.outer(n, n) // (n @ n) for n in normals])
    masks: dict[bytes, tuple[bool, ...]] = {}
    # The shortest product swaps only axes that the operation itself exchanges.
    for mask in sorted(itertools.product((False, True), repeat=len(reflections)), key=sum):
        product = functools.reduce(np.matmul, reflections[list(mask)][::-1], identity)
        masks.setdefault(product.tobytes(), mask)
    is_factor = np.array([masks[operation.tobytes()] for operation in operations])
    is_used = is_factor.any(axis=0)
    return reflections[is_used], is_factor[:, is_used]


def _gather_signed(values: Tensor, size: int, sources: np.ndarray, signs: np.ndarray) -> Tensor:
    # Whole rows are gathered several times faster than single numbers.
    rows = ops.take(ops.transpose(ops.reshape(values, (-1, size))), sources.ravel(), axis=0)
    transformed = ops.reshape(ops.transpose(rows), (-1, *sources.shape))
    return transformed * ops.cast(signs, transformed.dtype) if signs.min() < 0 else transformed
