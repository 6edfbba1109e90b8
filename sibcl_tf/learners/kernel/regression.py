"""The saved model of a fitted Gaussian process."""

from collections.abc import Sequence

from keras import ops

from sibcl_tf.learners.kernel.covariance import Hyperparameters, compute_covariance
from sibcl_tf.learners.kernel.features import Features
from sibcl_tf.learners.kernel.trend import Trend
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.networks.resampling import resample_array
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.point_group import PointGroup
from sibcl_tf.symmetry.symmetry import Tensor


class KernelRegression(Learnt, stored_name="KernelRegression"):
    """An optional trend plus Σ_g ρ(g) Σ_i k(x, g x_i) α_i over `sample_count` samples.

    For a field, the sum lies on `output_grid_shape`. If there is a `cheap_model`, its prediction is
    the low-fidelity input of the features.
    """

    stored_arguments = {"sample_count": "count", "output_grid_shape": "coarse"}

    def __init__(
        self,
        features: Features,
        codec: TargetTransform,
        sample_count: int,
        output_grid_shape: Sequence[int],
        with_trend: bool,
        cheap_model: Learnt | None = None,
    ):
        super().__init__()
        self.features, self.codec, self.cheap_model = features, codec, cheap_model
        self.sample_count, self.with_trend = sample_count, with_trend
        self.output_grid_shape = tuple(output_grid_shape)
        self.trend = Trend(features.preprocessor, codec) if with_trend else None
        self.output_type = codec.layout.y.on_grid(self.output_grid_shape)
        order, size = len(features.operations), len(features.group_ids)
        # `average_over_orbit` applies inverses, so this group applies the operations.
        self._inverses = PointGroup(features.operations.transpose(0, 2, 1))
        self.orbit_features = self.fitted((order * sample_count, size))  # the features of g x_i
        self.coefficients = self.fitted((sample_count, self.output_type.size))
        self.mean = self.fitted((1, *self.output_type.shape))
        self.inverse_squared_lengthscales = self.fitted((size,))
        self.linear_weights, self.amplitudes = self.fitted((size,)), self.fitted((3,))
        sizes = [p.elements_per_sample for p in (features.preprocessor, cheap_model) if p]
        self.elements_per_sample = max(*sizes, order * max(sample_count, self.output_type.size))

    def predict(self, inputs: Inputs) -> Tensor:
        grid, values, low_fidelity = self._preprocess(inputs)
        weights = Hyperparameters(*map(ops.convert_to_tensor, self.hyperparameters))
        features = self.features.call(grid, values)
        covariance = compute_covariance(features, self.orbit_features.value, weights, ops)
        terms = ops.matmul(ops.reshape(covariance, (-1, self.sample_count)), self.coefficients)
        total = self._inverses.order * self._inverses.average_over_orbit(terms, self.output_type)
        targets = self.upsample_targets(total + self.mean)
        if self.trend:
            regressors = self.trend.compute_regressors(grid, inputs.x, low_fidelity)
            targets += self.trend.call(regressors, self.trend.coefficients)
        return self.codec.inverse_transform(inputs.x, targets)

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        """Return the features over their length scales, and the predicted label."""
        features = self.features.call(*self._preprocess(inputs)[:2])
        label, predictive_std = super().compute_acquisition_features(inputs)
        return [features * ops.sqrt(self.inverse_squared_lengthscales), *label], predictive_std

    @property
    def hyperparameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.inverse_squared_lengthscales, self.linear_weights, self.amplitudes

    def downsample_targets(self, targets: Tensor) -> Tensor:
        return self._resample_targets(targets, self.output_grid_shape)

    def upsample_targets(self, targets: Tensor) -> Tensor:
        return self._resample_targets(targets, self.codec.layout.y.grid_shape)

    def predict_from_finer_grid(self, inputs: Inputs) -> Tensor:
        layout, periodic = self.features.preprocessor.layout, self.features.preprocessor.periodic
        if tuple(inputs.x.shape[1:]) != layout.input_shape:
            x = resample_array(inputs.x, layout.x, layout.grid_shape, periodic)
            inputs = Inputs(inputs, x=x)
        return self.predict(inputs)

    def _resample_targets(self, label: Tensor, shape: Sequence[int]) -> Tensor:
        if self.output_type == self.codec.layout.y:
            return label
        return resample_array(label, self.output_type, shape, self.features.preprocessor.periodic)

    def _preprocess(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        if self.cheap_model:
            predicted = self.cheap_model.predict_from_finer_grid(inputs)
            inputs, feature_cache = Inputs(inputs, y_cheap=predicted), inputs.feature_cache
            inputs.feature_cache = feature_cache
        return *self.features.preprocessor.call(inputs), inputs.low_fidelity
