"""Resampling of (batch, *grid, channels) tensors, which commutes with mirrors."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from sibcl_tf.networks.layers import multiply_along_axis
from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.regridding import area_average, interpolation
from sibcl_tf.symmetry.symmetry import Tensor


def resample_grid(x: Tensor, shape: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    for axis in reversed(range(len(shape))):  # the last axis is the cheapest, so it goes first
        if (old := x.shape[axis + 1]) > (new := shape[axis]):
            x = multiply_along_axis(area_average(old, new), x, axis + 1)
        elif old < new:
            x = multiply_along_axis(interpolation(old, new, periodic[axis]), x, axis + 1)
    return x


def resample_array(
    values: Tensor, array_type: ArrayType, shape: Sequence[int], periodic: Sequence[bool]
) -> Tensor:
    """Resample `values`, (batch, *array_type.shape), to the grid `shape`."""
    grid = resample_grid(array_type.as_grid(values, ops), shape, periodic)
    return array_type.on_grid(tuple(shape)).from_grid(grid, ops)


@register_stored_name("sibcl_tf>Resample")
class Resample(keras.Layer):
    def __init__(self, shape: Sequence[int], periodic: Sequence[bool], **kwargs: Any):
        super().__init__(**kwargs)
        self.shape, self.periodic = tuple(shape), tuple(periodic)

    def call(self, x: Tensor) -> Tensor:
        return resample_grid(x, self.shape, self.periodic)
