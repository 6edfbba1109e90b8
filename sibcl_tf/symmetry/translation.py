"""Periodic shifts by whole cells."""

import numpy as np
from keras import ops

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.symmetry.symmetry import Tensor, gather_rows, map_to_index


class Translation:
    def __init__(self, axes: tuple[int, ...]):
        self.size, self._axes = len(axes), axes

    def changes(self, array_type: ArrayType) -> bool:
        return array_type.translates

    def act(self, elements: Tensor, values: Tensor, array_type: ArrayType, grid: Tensor) -> Tensor:
        cells = array_type.as_grid(values, ops)
        for index, axis in enumerate(self._axes):
            length = array_type.grid_shape[axis]
            sources = (map_to_index(elements[:, index, None], length) + np.arange(length)) % length
            # With the axis leading, whole slices are gathered, which is faster than single numbers.
            shifted = gather_rows(ops.swapaxes(cells, 1, axis + 1), sources)
            cells = ops.swapaxes(shifted, 1, axis + 1)
        return array_type.from_grid(cells, ops)
