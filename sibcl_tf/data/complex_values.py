"""Complex arrays as real ones, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sibcl_tf.data.sample_axis import Shape
from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks


def as_real(array: np.ndarray, channel_axis: int | None = None) -> np.ndarray:
    """Each channel becomes its real and its imaginary part; with none, they are a new last axis."""

    def split(piece: np.ndarray) -> np.ndarray:
        parts = np.stack([piece.real, piece.imag], axis=2 if channel_axis == 0 else -1)
        if channel_axis is None:
            return parts
        shape = list(piece.shape)
        shape[1 if channel_axis == 0 else -1] *= 2
        return parts.reshape(shape)

    return concatenate_chunks(map(split, iterate_chunks(array)))


def complex_shape(real_shape: Shape, channel_axis: int | None) -> Shape:
    """The shape of a sample before `as_real`."""
    if channel_axis is None:
        return real_shape[:-1]
    shape = list(real_shape)
    shape[channel_axis] //= 2
    return tuple(shape)


def restore_complex_labels(reading: Mapping[str, Any], array: np.ndarray) -> np.ndarray:
    """Predictions or their bounds, complex again if the labels were."""
    if "y" not in reading.get("complex", {}):
        return array
    return np.ascontiguousarray(array, float).view(complex)[..., 0]  # 1j · ∞ would not be a number
