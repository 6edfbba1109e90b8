"""The protocol of a symmetry, and the indexing operations that its implementations share."""

from typing import Any, Protocol

import keras
from keras import ops

from sibcl_tf.problems.array_type import ArrayType

type Tensor = Any
type Complex = tuple[Tensor, Tensor]  # real and imaginary parts
# TensorFlow keeps int32 tensors in host memory, even for a GPU. JAX has no int64 by default.
INDEX_DTYPE = "int64" if keras.backend.backend() == "tensorflow" else "int32"


class Symmetry(Protocol):
    """An element is `size` numbers in [0, 1): uniform for a uniform draw, zero for identity.

    Any seeded generator can therefore draw elements, and multiplying by 0 disables a symmetry.
    """

    size: int

    def changes(self, array_type: ArrayType) -> bool: ...

    def act(self, elements: Tensor, values: Tensor, array_type: ArrayType, grid: Tensor) -> Tensor:
        """Return `values`, (batch, *array_type.shape), transformed by `elements`, (batch, size).

        It is called only if `changes(array_type)`. `grid` is the input before this symmetry acts.
        """


def map_to_index(uniform: Tensor, count: int) -> Tensor:
    """Map `uniform`, in [0, 1), to the integers in [0, `count`)."""
    return ops.cast(ops.minimum(uniform * count, count - 1), INDEX_DTYPE)


def gather_rows(values: Tensor, sources: Tensor) -> Tensor:
    """Return `values[b, sources[b, j]]` at [b, j], for `values` of shape (batch, rows, ...)."""
    starts = ops.arange(ops.shape(values)[0], dtype=INDEX_DTYPE)[:, None] * values.shape[1]
    return ops.take(ops.reshape(values, (-1, *values.shape[2:])), starts + sources, axis=0)
