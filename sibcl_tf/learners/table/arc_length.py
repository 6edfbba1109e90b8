"""A curve as positions and values at equal arc lengths, which follow a peak or a front that moves.

At a fixed position, such a curve changes abruptly with the parameters. At a fixed fraction of its
arc length, both its position and its value change smoothly.
"""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.part import Float64Layer
from sibcl_tf.symmetry.symmetry import Tensor

MAX_NODES = 400
VARIATION_WEIGHT = 8  # of a curve's total variation in its arc length; the whole axis weighs 1
MIN_SPACING = 1e-6  # between two nodes' positions, which run from 0 to 1


class ArcLength(Float64Layer):
    """For labels of `shape` that are curves along `axis`. All channels share their positions."""

    def __init__(self, shape: Sequence[int], axis: int):
        super().__init__()
        self.shape, self.axis, length = tuple(shape), axis, shape[axis]
        self.node_count, self._channels = min(5 * length, MAX_NODES), math.prod(shape) // length
        self.size = self.node_count * (1 + self._channels)
        self.elements_per_sample = self.node_count * length // 4
        self._positions = np.linspace(0, 1, length)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Return the nodes' positions, and then each channel's values there, (n, size)."""
        curves = np.moveaxis(labels, self.axis + 1, -1).reshape(len(labels), self._channels, -1)
        steps = np.abs(np.diff(curves))
        steps = (steps / (steps.sum(axis=2, keepdims=True) + 1e-300)).mean(axis=1)
        arcs = np.cumsum(VARIATION_WEIGHT * steps + self._positions[1], axis=1)
        arcs = np.pad(arcs / arcs[:, -1:], [(0, 0), (1, 0)])
        # If nearly every curve has an inner peak or trough, it gets the same node in all of them.
        deviations = curves[:, 0] - np.median(curves[:, 0], axis=1, keepdims=True)
        peaks = (np.sign((deviations**3).sum()) * deviations).argmax(axis=1)
        peak_arcs = arcs[np.arange(len(arcs)), peaks]
        is_inner = (peak_arcs > 0) & (peak_arcs < 1)
        nodes, encoded = np.linspace(0, 1, self.node_count), []
        for channels, arc, peak_arc in zip(
            curves, arcs, peak_arcs.clip(1e-3, 1 - 1e-3), strict=True
        ):
            if is_inner.mean() >= 0.9:
                arc = np.interp(arc, [0, peak_arc, 1], [0, np.median(peak_arcs), 1])
            encoded.append([np.interp(nodes, arc, v) for v in (self._positions, *channels)])
        return np.reshape(encoded, (len(labels), self.size))

    def call(self, encoded: Tensor) -> Tensor:
        """Invert `encode` by linear interpolation, as a sum of ramps, which ONNX can express."""
        encoded = ops.reshape(encoded, (-1, 1 + self._channels, self.node_count))
        steps = encoded[:, :, 1:] - encoded[:, :, :-1]
        offsets = self._positions[:, None] - encoded[:, :1, :-1]
        ramps = ops.minimum(ops.relu(offsets / ops.maximum(steps[:, :1], MIN_SPACING)), 1)
        curves = ops.matmul(steps[:, 1:], ops.transpose(ramps, (0, 2, 1))) + encoded[:, 1:, :1]
        others = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        order = [*range(len(self.shape))]
        order.insert(self.axis + 1, len(self.shape))
        return ops.transpose(ops.reshape(curves, (-1, *others, len(self._positions))), order)
