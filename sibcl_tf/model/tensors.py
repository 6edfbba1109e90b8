"""Matrix functions of the symmetric tensors among an array's channels."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from sibcl_tf.problems.array_type import ArrayType, component_axes
from sibcl_tf.symmetry.symmetry import Tensor

type MatrixFunction = Callable[[Tensor], Tensor]
SQUARINGS, TAYLOR_TERMS = 4, 12


def find_definite_blocks(array_type: ArrayType, values: np.ndarray) -> list[int]:
    """Return the first channel of each tensor that is positive definite in all `values`."""
    starts = array_type.channels_of("tensor") if array_type.has_directions else []
    if not starts:
        return []
    matrices = array_type.as_grid(values)[..., _get_matrix_channels(starts, array_type.dim)]
    minima = np.linalg.eigvalsh(matrices).min(axis=-1).reshape(-1, len(starts)).min(axis=0)
    return [start for start, minimum in zip(starts, minima, strict=True) if minimum > 0]


def apply_to_blocks(
    function: MatrixFunction, values: Tensor, array_type: ArrayType, starts: Sequence[int]
) -> Tensor:
    """Apply the matrix `function` to the tensors whose first channels are `starts`."""
    if not starts:
        return values
    cells, index = array_type.as_grid(values, ops), _get_matrix_channels(starts, array_type.dim)
    results = function(ops.take(cells, index, axis=-1))
    results = ops.reshape(results, (-1, *cells.shape[1:-1], index.size))
    sources = np.arange(array_type.channels)
    sources[index.ravel()] = array_type.channels + np.arange(index.size)
    replaced = ops.take(ops.concatenate([cells, results], -1), sources, axis=-1)
    return array_type.from_grid(replaced, ops)


def compute_matrix_logarithm(matrices: Tensor) -> Tensor:
    eigenvalues, basis = ops.linalg.eigh(matrices)
    return ops.matmul(basis * ops.log(eigenvalues)[..., None, :], ops.swapaxes(basis, -1, -2))


def compute_matrix_exponential(matrices: Tensor) -> Tensor:
    """Use scaling and squaring, which is differentiable where eigenvalues coincide."""
    identity = np.eye(matrices.shape[-1])
    mean = ops.sum(matrices * identity, axis=(-2, -1), keepdims=True) / len(identity)
    scaled = (matrices - mean * identity) / 2**SQUARINGS
    result = ops.zeros_like(matrices) + identity
    for order in range(TAYLOR_TERMS, 0, -1):
        result = ops.matmul(scaled, result) / order + identity
    for _ in range(SQUARINGS):
        result = ops.matmul(result, result)
    return ops.exp(mean) * result


def _get_matrix_channels(starts: Sequence[int], dim: int) -> np.ndarray:
    offsets = np.zeros((dim, dim), int)
    for offset, (a, b) in enumerate(component_axes("tensor", dim)):
        offsets[a, b] = offsets[b, a] = offset
    return np.add.outer(starts, offsets)
