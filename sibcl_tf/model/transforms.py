"""Standardisation, and the transform between labels and a learner's targets."""

from collections.abc import Sequence

import numpy as np
import scipy.stats
from keras import ops

from sibcl_tf.errors import InputError
from sibcl_tf.model.part import Float64Layer
from sibcl_tf.model.tensors import (
    apply_to_blocks,
    compute_matrix_exponential,
    compute_matrix_logarithm,
    find_definite_blocks,
)
from sibcl_tf.networks.transforms import LABEL_TRANSFORMS
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor

# Labels show a bound at zero if none is negative and this fraction, and count, is negligible.
MIN_ZERO_FRACTION, MIN_ZERO_COUNT = 0.05, 4
ZERO_TOLERANCE = 0.01  # of a channel's standard deviation


class Standardiser(Float64Layer, stored_name="Standardiser"):
    """Computes (values − centre) / scale. A constant channel has scale 0, and maps to 0."""

    def __init__(self, shape: Sequence[int]):
        super().__init__()
        self.shape = tuple(shape)
        self.centre, self.scale = self.fitted(self.shape), self.fitted(self.shape, "ones")

    def call(self, values: Tensor) -> Tensor:
        return ops.divide_no_nan(ops.cast(values, "float64") - self.centre, self.scale)

    def inverse_transform(self, values: Tensor) -> Tensor:
        return ops.cast(values, "float64") * self.scale + self.centre

    def adapt(self, sets: Sequence[np.ndarray], array_type: ArrayType, noise: Tensor = 0) -> None:
        """Fit each channel to the first of `sets` in which its scale exceeds `noise`."""
        self.scale.assign(np.zeros(self.shape))
        for values in sets:
            self.adapt_constant_channels(values, array_type, noise)

    def adapt_constant_channels(
        self, values: np.ndarray, array_type: ArrayType, noise: Tensor
    ) -> None:
        """Fit the channels whose scale is still 0 to `values`."""
        (centre, scale), is_constant = array_type.statistics(values), self.scale.numpy() == 0
        self.centre.assign(np.where(is_constant, centre, self.centre.numpy()))
        self.scale.assign(np.where(is_constant & (scale > noise), scale, self.scale.numpy()))


class TargetTransform(Float64Layer, stored_name="LabelCodec"):
    """Maps labels to targets: the transform `transform_name`, then standardisation.

    The tensors whose first channels are `definite` are replaced by their matrix logarithms, so that
    their predictions are positive definite.
    """

    stored_arguments = {"transform_name": "transform"}

    def __init__(self, layout: Layout, transform_name: str, definite: Sequence[int] = ()):
        super().__init__()
        self.layout, self.transform_name, self.definite = layout, transform_name, tuple(definite)
        shape = layout.y.statistics_shape
        self.standardiser = Standardiser(shape)
        # Where `log_mask` is 1, y becomes log(y + offset); an offset lets some labels be zero.
        self.log_mask, self.offset = self.fitted(shape), self.fitted(shape)
        self.floor = self.fitted(shape)  # the lower bound of `inverse_transform`
        self.floor.assign(np.full(shape, -np.inf))

    @classmethod
    def from_labels(
        cls, layout: Layout, name: str, x: np.ndarray, y: np.ndarray, definite: bool = True
    ) -> TargetTransform:
        """Fit the transform `name` to the inputs `x` and the labels `y`, (n, *label).

        "auto" selects the logarithm if it reduces the skewness. `definite` enables matrix
        logarithms for positive-definite tensors.
        """
        label = layout.y
        if name == "auto":
            name = "log" if _is_logarithm_less_skewed(label, y) else "standard"
        result = cls(layout, name, find_definite_blocks(label, y) if definite else ())
        log_mask, offset = find_logarithmic_channels(label, y)
        if name == "log":
            result.log_mask.assign(log_mask)
            result.offset.assign(offset)
        elif name == "standard":
            minimum = y.min(label.statistics_axes, keepdims=True)
            result.floor.assign(np.where(find_zero_bounds(label, y), minimum / 10, -np.inf))
        if LABEL_TRANSFORMS[name].standardised:
            result.standardiser.adapt([ops.convert_to_numpy(result._forward(x, y))], label)
        return result

    def copy_with_bias(self, bias: np.ndarray) -> TargetTransform:
        """Return a copy whose `inverse_transform` first adds `bias` to the targets."""
        result = TargetTransform(self.layout, self.transform_name, self.definite)
        result.set_weights(self.get_weights())
        result.standardiser.centre.assign_add(bias * self.standardiser.scale)
        return result

    def transform(self, x: Tensor, y: Tensor) -> Tensor:
        """Map labels `y` of the inputs `x` to float64 targets, both (n, *label)."""
        return self.standardiser.call(self._forward(x, y))

    def inverse_transform(self, x: Tensor, transformed: Tensor) -> Tensor:
        """Map targets to float64 labels, both (n, *label)."""
        y = self.standardiser.inverse_transform(transformed)
        if self.transform_name == "log":
            log_mask = ops.greater(self.log_mask, 0)
            y = ops.where(log_mask, ops.relu(ops.exp(y * self.log_mask) - self.offset), y)
        y = apply_to_blocks(compute_matrix_exponential, y, self.layout.y, self.definite)
        return LABEL_TRANSFORMS[self.transform_name].inverse(x, ops.maximum(y, self.floor))

    def can_transform(self, y: np.ndarray) -> bool:
        """Return True if all of `y` lies in the range of `inverse_transform`."""
        minimum = np.where(self.log_mask.numpy(), np.finfo(float).tiny, self.floor.numpy())
        in_range = (y + self.offset.numpy() >= minimum).all()
        return bool(in_range) and {*self.definite} <= {*find_definite_blocks(self.layout.y, y)}

    def _forward(self, x: Tensor, y: Tensor) -> Tensor:
        y = LABEL_TRANSFORMS[self.transform_name].forward(x, ops.cast(y, "float64"))
        y = apply_to_blocks(compute_matrix_logarithm, y, self.layout.y, self.definite)
        if self.transform_name == "log":
            logarithm = ops.log(ops.maximum(y + self.offset, np.finfo(float).tiny))
            y = ops.where(ops.greater(self.log_mask, 0), logarithm, y)
        return y


def find_logarithmic_channels(label: ArrayType, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the non-constant, non-negative scalar channels, and their offsets.

    A channel that contains 0 has its least positive value as its offset, and any other has 0.
    """
    axes = label.statistics_axes
    low, high = y.min(axes, keepdims=True), y.max(axes, keepdims=True)
    scalar = np.isin(np.arange(label.channels), label.channels_of("scalar")).reshape(low.shape)
    log_mask = scalar & (low >= 0) & (high > low)
    minimum = y.min(axes, keepdims=True, where=y > 0, initial=np.inf)
    return log_mask, np.where(log_mask & (low == 0), minimum, 0)


def find_zero_bounds(label: ArrayType, y: np.ndarray) -> np.ndarray:
    """Return the mask, in `statistics_shape`, of the channels that accumulate at a bound of 0.

    Positive labels alone do not imply a bound: a safety margin may be negative at the next input.
    """
    axes = label.statistics_axes
    varies = np.ptp(y, axis=0, keepdims=True) > 0  # excludes fixed boundary values
    is_zero = varies & (y <= ZERO_TOLERANCE * y.std(axes, np.float64, keepdims=True))
    required = np.maximum(
        MIN_ZERO_FRACTION * len(y) * varies.sum(axes, keepdims=True), MIN_ZERO_COUNT
    )
    return find_logarithmic_channels(label, y)[0] & (is_zero.sum(axes, keepdims=True) >= required)


def check_logarithm(label: ArrayType, y: np.ndarray) -> None:
    if not find_logarithmic_channels(label, y)[0].any():
        raise InputError(f"--label_transform=log needs positive labels, but one is {y.min():g}.")


def _is_logarithm_less_skewed(label: ArrayType, y: np.ndarray) -> bool:
    log_mask, offset = find_logarithmic_channels(label, y)
    if label.grid_axes and offset.any():  # a field that reaches zero keeps a linear scale
        return False
    selected = np.broadcast_to(log_mask[0], y.shape[1:]) & (np.ptp(y, axis=0) > 0)
    values = (y + offset).reshape(len(y), -1)[:, selected.ravel()].astype(np.float64)
    if not values.size:
        return False
    raw_skew, log_skew = (
        np.abs(scipy.stats.skew(v)).mean() for v in (values / values.max(axis=0), np.log(values))
    )
    return bool(log_skew < raw_skew)
