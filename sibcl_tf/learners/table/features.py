"""The input features of the processes on a table."""

import numpy as np
import scipy.stats
from keras import ops

from sibcl_tf.learners.table.posterior import InputPrior
from sibcl_tf.model.categories import encode_parameters, list_parameter_ids
from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.tuning import TableConfig
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor

MAX_SEPARATE_VALUES, COMPONENT_COUNT = 16, 8  # a larger `y_cheap` gives its principal components
MAX_REFERENCES = 500


class TableFeatures(Float64Layer):
    """The parameters, with categories as indicators, and the values or components of `y_cheap`.

    A positive feature becomes its logarithm and any other is standardised, so that one Box-Cox
    formula warps both. Far from the labelled range, a feature is clipped, and has an excess.
    """

    def __init__(self, layout: Layout):
        super().__init__()
        self.layout, cheap_size = layout, layout.cheap.size
        count = cheap_size if cheap_size <= MAX_SEPARATE_VALUES else COMPONENT_COUNT
        self._ids = np.r_[list_parameter_ids(layout), layout.n_params + np.arange(count)]
        self.components = self.fitted((cheap_size, count)) if count else None
        self.limits, self.log_mask = self.fitted((2, len(self._ids))), self.fitted(self._ids.shape)
        self.centre, self.scale = self.fitted(self._ids.shape), self.fitted(self._ids.shape)

    def call(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the clipped features and their excess, each (n, d)."""
        values, is_log = self._assemble(inputs), ops.greater(self.log_mask, 0)
        clipped = ops.minimum(ops.maximum(values, self.limits[0]), self.limits[1])
        positive = ops.where(is_log, clipped, ops.ones_like(clipped))
        features = (ops.where(is_log, ops.log(positive), clipped) - self.centre) * self.scale
        return features, (values - clipped) / positive * self.scale

    def adapt(self, inputs: Inputs, config: TableConfig) -> InputPrior:
        """Fit the layer to the labelled `inputs`, and return the prior of their warps."""
        if self.components is not None:
            self.components.assign(_find_components(inputs.low_fidelity, self.components.shape[1]))
        values = np.asarray(self._assemble(inputs))
        low, high = values.min(axis=0), values.max(axis=0)
        is_log, varies = (low > 0) & (high > low), high > low
        self.limits.assign([np.where(is_log, low / 2, 2 * low - high), 2 * high - low])
        self.log_mask.assign(is_log)
        self.centre.assign(np.log(values, out=values.copy(), where=is_log).mean(axis=0))
        self.scale.assign(varies / np.where(is_log | ~varies, 1, values.std(axis=0)))
        features = np.asarray(self.call(inputs)[0])
        skews = np.zeros((2, len(low)))
        skews[:, is_log] = np.abs(
            scipy.stats.skew([features[:, is_log], values[:, is_log]], axis=1)
        )
        # A parameter that was sampled on a logarithmic scale starts with that scale.
        mean = 0.5 * (is_log & (skews[0] > skews[1] - 0.5))
        std = np.where(is_log, config.power_std, config.exponential_std)
        std *= varies & ~np.isin(self._ids, self.layout.categorical)
        references = features[:: 1 + len(features) // MAX_REFERENCES].copy()
        references[0, ~varies] = 1  # any spread avoids a division by zero
        return InputPrior(self._ids, mean, std, references)

    def _assemble(self, inputs: Inputs) -> Tensor:
        values = encode_parameters(self.layout, inputs.params)
        if self.components is None:
            return values
        low_fidelity = flatten_samples(ops.cast(inputs.low_fidelity, "float64"))
        return ops.concatenate([values, ops.matmul(low_fidelity, self.components)], axis=1)


def _find_components(values: np.ndarray, count: int) -> np.ndarray:
    """Return the map to the principal components, or the identity if `count` keeps all values."""
    values = values.reshape(len(values), -1)[:MAX_REFERENCES].astype(float)
    if count == values.shape[1]:
        return np.eye(count)
    _, singular, vectors = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    vectors = (vectors * (singular > 1e-6 * singular[0])[:, None])[:count]
    return np.pad(vectors, [(0, count - len(vectors)), (0, 0)]).T
