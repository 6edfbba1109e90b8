"""The part of an interval that covers the error between the levels of a swept parameter."""

from collections.abc import Sequence

import numpy as np
from keras import ops
from scipy.spatial.distance import cdist

from sibcl_tf.model.part import Float64Layer
from sibcl_tf.model.transforms import Standardiser
from sibcl_tf.symmetry.symmetry import Tensor

# Offsets from the nearest level, as fractions of that level's distance from the next one.
FULL_WIDTH_OFFSET, LEVEL_TOLERANCE = 0.2, 0.01


class FactorInterval(Float64Layer, stored_name="FactorInterval"):
    """A half-width that is 0 on the `level_count` labelled levels of the parameters `columns`, and
    `half_width` between them. With `is_discrete`, an input between them is outside instead."""

    def __init__(
        self,
        columns: Sequence[int],
        level_count: int,
        label_shape: Sequence[int],
        is_discrete: bool,
    ):
        super().__init__()
        self.columns, self.level_count = tuple(columns), level_count
        self.label_shape, self.is_discrete = tuple(label_shape), is_discrete
        self.scaler = Standardiser((len(columns),))
        self.levels = self.fitted((level_count, len(columns)))
        self.spacings = self.fitted((level_count,))
        self.half_width = self.fitted(self.label_shape)

    def adapt(self, levels: np.ndarray) -> None:
        """Store `levels`, of shape (level_count, len(columns))."""
        self.scaler.centre.assign(levels.mean(axis=0))
        self.scaler.scale.assign(
            levels.std(axis=0) if levels[1:].size else np.ones(levels.shape[1])
        )
        scaled = np.asarray(self.scaler.call(levels))
        self.levels.assign(scaled)
        self.spacings.assign(np.sort(cdist(scaled, scaled))[:, 1] if levels[1:].size else [1])

    def call(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return the half-width, (batch, *label_shape), and which inputs are outside, (batch,)."""
        points = self.scaler.call(ops.take(params, np.array(self.columns), axis=1))
        squared_distances = ops.sum(ops.square(points[:, None] - self.levels), axis=2)
        offset = ops.min(ops.sqrt(squared_distances) / self.spacings, axis=1)
        fraction = ops.minimum(offset / FULL_WIDTH_OFFSET, 1)
        half_width = ops.reshape(fraction, (-1, *[1] * len(self.label_shape))) * self.half_width
        return half_width, ops.greater(offset * self.is_discrete, LEVEL_TOLERANCE)
