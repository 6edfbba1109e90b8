"""90% intervals whose width depends on the input, the prediction and the position in the label."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.descriptors import MAX_SEPARATE_CHANNELS, InputDescriptors
from sibcl_tf.model.factor_interval import FactorInterval
from sibcl_tf.model.feature_extractors import shift_cells
from sibcl_tf.model.novelty import NoveltyDetector
from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.symmetry import Tensor

OUTPUT_FEATURE_COUNT = 3  # magnitude, deviation from the mean label, and that deviation's curvature
LOG_OFFSET, LONG_LABEL_LOG_OFFSET = 0.3, 0.02  # added to an output feature before the logarithm
EDGE_HALF_WIDTH = 0.5  # of the range of log distances around the threshold that has `edge_slope`


class Interval(Float64Layer, stored_name="Interval"):
    """An interval with the half-width base_half_width · exp(coefficients · covariates).

    A value's covariates are its output features. A sample's are its distance from the labelled
    inputs, its mean output features and its descriptors. `calibrate_interval` sets the weights.

    Args:
        codec: The transform under which the interval is symmetric.
        traits: The layer that computes the descriptors.
        novelty: The detector that computes the distance and `outside`.
        is_adaptive: If False, `edge_slope` and `max_upper_ratio` are ignored.
        factors: The minimum half-widths between the levels of swept parameters.
        edge_slope: See `IntervalConfig`. The default is that of models that do not store it.
        max_upper_ratio: Likewise.
    """

    stored_arguments = {"is_adaptive": "adapts"}

    def __init__(
        self,
        codec: TargetTransform,
        traits: InputDescriptors,
        novelty: NoveltyDetector,
        is_adaptive: bool = True,
        factors: Sequence[FactorInterval] = (),
        edge_slope: float = 1.5,
        max_upper_ratio: float = 10,
    ):
        super().__init__()
        self.codec, self.traits, self.novelty, self.factors = codec, traits, novelty, list(factors)
        self.is_adaptive, self.edge_slope = is_adaptive, edge_slope
        self.max_upper_ratio, label = max_upper_ratio, codec.layout.y
        self.mean_label, self.base_half_width = self.fitted(label.shape), self.fitted(label.shape)
        self.mean_output_features = self.fitted((label.size, OUTPUT_FEATURE_COUNT), "ones")
        self.value_coefficients = self.fitted((OUTPUT_FEATURE_COUNT,))
        self.value_range = self.fitted((2, OUTPUT_FEATURE_COUNT))
        count = 1 + OUTPUT_FEATURE_COUNT + traits.size
        self.sample_coefficients, self.sample_range = self.fitted((count,)), self.fitted((2, count))
        self.is_unbounded = self.fitted(())
        self.label_epsilon = self.fitted(())  # of the labels' dtype: the least relative half-width
        grid_size = traits.structure.array_type.size
        self.elements_per_sample = codec.layout.x.size // 5 + 8 * (grid_size + label.size)

    def predict_interval(
        self, inputs: Inputs, y: Tensor, distance: Tensor = None
    ) -> dict[str, Tensor]:
        """Return `y`, `lower` and `upper`, each (n, *label), and `outside`, (n,).

        For labelled inputs, pass their out-of-fold `distance`, (n,).
        """
        half_width, outside = self.compute_half_width(inputs, y, distance)
        return {"y": y, **self.compute_bounds(inputs.x, y, half_width), "outside": outside}

    def compute_half_width(
        self, inputs: Inputs, y: Tensor, distance: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Return the half-width under the transform `codec`, (n, *label), and `outside`, (n,)."""
        codec, shape = self.codec, self.codec.layout.y.shape
        targets, descriptors = codec.transform(inputs.x, y), self.traits.call(inputs, y)
        distance = self.novelty.compute_distance(descriptors) if distance is None else distance
        features = self.compute_output_features(y, targets)
        by_value, by_sample = self.compute_covariates(features, descriptors, distance)
        # Covariates are clipped to their training range; that of the distance has no upper limit.
        log_scale = _clip_and_dot(by_value, self.value_range, self.value_coefficients)
        log_scale += _clip_and_dot(by_sample, self.sample_range, self.sample_coefficients)[:, None]
        log_scale += self.compute_edge_term(distance)
        half_width = ops.reshape(ops.exp(log_scale), (-1, *shape)) * self.base_half_width
        outside = ops.greater(self.novelty.compute_novelty_score(descriptors, distance), 0)
        for factor_interval in self.factors:
            between_levels, is_off_level = factor_interval.call(inputs.params)
            half_width = ops.maximum(half_width, between_levels)
            outside = ops.logical_or(outside, is_off_level)
        return ops.stop_gradient(half_width), outside

    def compute_edge_term(self, distance: Tensor) -> Tensor:
        """Return the growth of the log width, (n, 1), near the threshold of `outside`."""
        excess = distance[:, None] - self.novelty.distance_threshold + EDGE_HALF_WIDTH
        return self.is_adaptive * self.edge_slope * ops.clip(excess, 0, 2 * EDGE_HALF_WIDTH)

    def compute_bounds(self, x: Tensor, y: Tensor, half_width: Tensor) -> dict[str, Tensor]:
        """Return `lower` and `upper` around the predictions `y`, in the label's units."""
        codec, shape, targets = self.codec, self.codec.layout.y.shape, self.codec.transform(x, y)
        lower, upper = (codec.inverse_transform(x, targets + sign * half_width) for sign in (-1, 1))
        if self.is_adaptive and codec.transform_name == "log":
            # Tiny values have large logarithmic errors, which must not give huge upper bounds.
            mean_magnitude = ops.reshape(self.mean_output_features[:, 0], shape)
            capped = ops.minimum(upper, y + self.max_upper_ratio * (y + mean_magnitude))
            upper = ops.where(ops.greater(codec.log_mask, 0), capped, upper)
        is_unbounded, margin = ops.greater(self.is_unbounded, 0), self.label_epsilon * ops.abs(y)
        return {
            "lower": ops.where(is_unbounded, np.array(-np.inf), ops.minimum(lower, y - margin)),
            "upper": ops.where(is_unbounded, np.array(np.inf), ops.maximum(upper, y + margin)),
        }

    def compute_output_features(self, y: Tensor, targets: Tensor) -> Tensor:
        """Return the features, (n, values, 3), of predictions `y` and their transform `targets`."""
        label, deviation = self.codec.layout.y, targets - self.mean_label
        axes, curvature = label.grid_axes, ops.zeros_like(deviation)
        if not (axes or label.has_directions):  # a long axis is treated as a curve
            axes = tuple(a for a, n in enumerate(label.shape) if n > MAX_SEPARATE_CHANNELS)
        for index, axis in enumerate(axes):
            is_periodic = label.translates and self.traits.periodic[index]
            neighbours = sum(shift_cells(deviation, axis, step, is_periodic) for step in (1, -1))
            curvature += ops.abs(neighbours - 2 * deviation)
        return ops.stack([flatten_samples(ops.abs(v)) for v in (y, deviation, curvature)], axis=-1)

    def compute_covariates(
        self, output_features: Tensor, descriptors: Tensor, distance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the covariates of the values, (n, values, 3), and of the samples, (n, 4 + d)."""
        relative = output_features / self.mean_output_features
        is_long = self.codec.layout.y.size > MAX_SEPARATE_CHANNELS
        means = ops.mean(relative, axis=1) + (LONG_LABEL_LOG_OFFSET if is_long else LOG_OFFSET)
        by_sample = [distance[:, None], ops.log(means), self.novelty.units.call(descriptors)]
        return ops.log(relative / means[:, None] + LOG_OFFSET), ops.concatenate(by_sample, axis=1)


def _clip_and_dot(covariates: Tensor, limits: Tensor, coefficients: Tensor) -> Tensor:
    return ops.sum(ops.minimum(ops.maximum(covariates, limits[0]), limits[1]) * coefficients, -1)
