"""What a model predicts beyond its 90% interval: other levels, draws and derivatives."""

import functools

import numpy as np
import tensorflow as tf

from sibcl_tf.data.chunks import make_batched_function, map_in_batches
from sibcl_tf.problems.distribution import ErrorDistribution
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.runs.record import RunRecord, StoredRun
from sibcl_tf.symmetry.symmetry import Tensor

# The limits of the residuals that give the correlation between a label's values.
MAX_RESIDUALS, MAX_RESIDUAL_VALUES = 500, 2**24


class PredictiveDistribution:
    """Errors have the scale of the interval, the shape `errors` and the residuals' correlation."""

    def __init__(self, run: RunRecord | StoredRun, errors: ErrorDistribution):
        self._run, self._errors, self._interval = run, errors, run.predictor.interval
        stack, size = run.predictor.stack, run.predictor.elements_per_sample

        def predict(inputs: Inputs) -> tuple[Tensor, Tensor]:
            y = stack.predict(inputs)
            return y, self._interval.compute_half_width(inputs, y)[0]

        def differentiate(inputs: Inputs, direction: Tensor) -> Tensor:
            # The gradient of a vector-Jacobian product is a Jacobian-vector product.
            cotangent = tf.zeros_like(y := stack.predict(inputs))
            product = tf.gradients(y, inputs.params, cotangent, unconnected_gradients="zero")
            return tf.gradients(product, cotangent, direction, unconnected_gradients="zero")[0]

        self.predict_with_half_width = make_batched_function(predict, size)
        self._differentiate = make_batched_function(differentiate, 3 * size)

    def compute_bounds(self, inputs: Inputs, coverage: float) -> dict[str, np.ndarray]:
        """Return `lower` and `upper` at the level `coverage`."""
        y, half_width = self.predict_with_half_width(inputs)
        half_width = half_width * self._errors.compute_quantile(coverage)
        return map_in_batches(self._interval.compute_bounds, y[0].size, inputs.x, y, half_width)

    def sample_labels(self, inputs: Inputs, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` draws, (count, n, *label), which are independent between the inputs."""
        (y, half_width), codec = self.predict_with_half_width(inputs), self._interval.codec
        weights = rng.normal(size=(count * len(y), len(self.residual_basis)))
        normal = (weights @ self.residual_basis).reshape(count, *y.shape)
        scores = self._errors.convert_normal_scores(normal)
        targets = np.asarray(codec.transform(inputs.x, y)) + scores * half_width
        x = inputs.x[np.tile(np.arange(len(y)), count)]
        flat = targets.reshape(-1, *y.shape[1:])
        return map_in_batches(codec.inverse_transform, y[0].size, x, flat).reshape(targets.shape)

    def compute_derivatives(self, inputs: Inputs) -> list[np.ndarray]:
        """Return the prediction's derivative, (n, *label), with respect to each parameter."""
        inputs, shape = Inputs(inputs, params=inputs.params.astype(float)), inputs.params.shape
        return [
            self._differentiate(inputs, np.tile(row, (shape[0], 1))) for row in np.eye(shape[1])
        ]

    @functools.cached_property
    def residual_basis(self) -> np.ndarray:
        """B, (rank, size), for which BᵀB is the correlation of the scaled out-of-fold residuals."""
        labelled, codec = self._run.labelled, self._interval.codec
        count = np.clip(MAX_RESIDUAL_VALUES // labelled.y[0].size, 2, MAX_RESIDUALS)
        rows = slice(None, None, 1 + len(labelled) // count)
        labelled, predicted = labelled[rows], self._run.out_of_fold[rows]
        half_width = self.predict_with_half_width(labelled.inputs)[1]
        true, predicted = (codec.transform(labelled.x, y) for y in (labelled.y, predicted))
        scaled = np.reshape((true - predicted) / (half_width + 1e-300), (len(labelled), -1))
        # Clipping keeps one large residual from deciding every correlation.
        scaled = scaled.clip(-2, 2)
        return np.linalg.qr(scaled / (np.linalg.norm(scaled, axis=0) + 1e-300), mode="r")
