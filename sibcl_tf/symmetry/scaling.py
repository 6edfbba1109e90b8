"""Scaling of the input by a factor, log-uniform over all that keep it within `value_range`."""

from keras import ops

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.symmetry.symmetry import Tensor


class Scaling:
    size = 1

    def __init__(self, value_range: tuple[float, float]):
        self._range = value_range

    def changes(self, array_type: ArrayType) -> bool:
        return array_type.scale_power != 0

    def act(self, elements: Tensor, values: Tensor, array_type: ArrayType, grid: Tensor) -> Tensor:
        factor = ops.exp(self._compute_log_factor(elements, grid) * array_type.scale_power)
        shape = (-1,) + (1,) * len(array_type.shape)
        return values * ops.reshape(ops.cast(factor, values.dtype), shape)

    def _compute_log_factor(self, elements: Tensor, x: Tensor) -> Tensor:
        """Map [0, 1) cyclically onto the allowed log factors, so that 0 is the identity."""
        axes = tuple(range(1, len(x.shape)))
        lowest = ops.minimum(ops.log(self._range[0] / ops.min(x, axis=axes)), 0)
        highest = ops.maximum(ops.log(self._range[1] / ops.max(x, axis=axes)), 0)
        step = elements[:, 0] * (highest - lowest)
        return ops.where(step <= highest, step, step - (highest - lowest))
