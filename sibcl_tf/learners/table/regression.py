"""The saved model of the processes on a table."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.learners.table import covariance as cov
from sibcl_tf.learners.table.arc_length import ArcLength
from sibcl_tf.learners.table.features import TableFeatures
from sibcl_tf.learners.table.process import Solution, restore_labels
from sibcl_tf.model.part import Float64Layer, Learnt
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.symmetry import Tensor


class ProcessBatch(Float64Layer):
    """Processes of one variant and size, evaluated together.

    `shapes` has the name and shape of each array of `_list_arrays`, stacked over the processes.
    """

    def __init__(self, shapes: Sequence[tuple[str, Sequence[int]]]):
        super().__init__()
        self.shapes = tuple((name, tuple(shape)) for name, shape in shapes)
        for _, shape in self.shapes:
            self.fitted(shape)
        self.elements_per_sample = int(np.prod(dict(self.shapes)["coefficients"][:2]))

    @classmethod
    def from_solutions(
        cls, solutions: Sequence[Solution], mixing: Sequence[np.ndarray]
    ) -> ProcessBatch:
        """Each of `mixing`, (k, scores), maps a process's outputs to its part of the scores."""
        listed = [_list_arrays(solution) for solution in solutions]
        arrays = {name: np.stack([one[name] for one in listed]) for name in listed[0]}
        arrays["mixing"] = np.concatenate(mixing)
        batch = cls([(name, values.shape) for name, values in arrays.items()])
        batch.set_weights(list(arrays.values()))
        return batch

    def call(self, features: Tensor, excess: Tensor) -> Tensor:
        """Return this batch's part of the scores, (n, scores), from the `TableFeatures`."""
        w = dict(zip(dict(self.shapes), map(ops.convert_to_tensor, self.weights), strict=True))
        warp = cov.Warp(*(w[f"warp_{name}"] for name in cov.Warp._fields))
        inputs, weights = cov.warp_inputs(features, excess, warp, ops), w.keys() & cov.TERMS
        terms = cov.compute_term_features(inputs, {t: w[t] for t in cov.TERMS if t in weights}, ops)
        embedding, amplitudes = cov.join_embeddings(terms, ops), (w["matern"], w["gaussian"])
        modulation, radial, _ = cov.compute_covariance_parts(embedding, w, amplitudes, ops)
        warped = ops.matmul(
            radial if modulation is None else modulation * radial, w["coefficients"]
        )
        warped += ops.matmul(embedding["additive"], w["additive_coefficients"]) + w["offset"]
        outputs = restore_labels(warped, w["label_exponent"], w["noise_std"], w["unit"], ops)
        outputs = ops.reshape(ops.transpose(outputs, (1, 0, 2)), (-1, w["mixing"].shape[0]))
        return ops.matmul(outputs, w["mixing"])


class TableRegression(Learnt):
    """Maps the processes' `score_count` scores linearly to the targets, or to their `curve` form.

    If there is a `cheap_model`, its prediction is the low-fidelity input of the features.
    """

    def __init__(
        self,
        features: TableFeatures,
        batches: Sequence[ProcessBatch],
        score_count: int,
        codec: TargetTransform,
        curve: ArcLength | None = None,
        cheap_model: Learnt | None = None,
    ):
        super().__init__()
        self.features, self.batches, self.score_count = features, list(batches), score_count
        self.codec, self.curve, self.cheap_model = codec, curve, cheap_model
        size = curve.size if curve else codec.layout.y.size
        self.basis, self.mean = self.fitted((score_count, size)), self.fitted((size,))
        self.bias = self.fitted(codec.layout.y.statistics_shape)
        self.relevance = self.fitted(features.centre.shape)  # the mean inverse length scales
        parts = (part for part in (*batches, curve, cheap_model) if part)
        self.elements_per_sample = max([size, *(part.elements_per_sample for part in parts)])

    def predict(self, inputs: Inputs) -> Tensor:
        features = self._compute_features(inputs)
        return self.decode_scores(sum(batch.call(*features) for batch in self.batches))

    def decode_scores(self, scores: Tensor) -> Tensor:
        values = ops.matmul(scores, self.basis) + self.mean
        if self.curve:
            targets = self.codec.standardiser.call(self.curve.call(values))
        else:
            targets = ops.reshape(values, (-1, *self.codec.layout.y.shape))
        return self.codec.inverse_transform(None, targets + self.bias)

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        """Return the features over their mean length scales, and the predicted label."""
        label, predictive_std = super().compute_acquisition_features(inputs)
        return [self._compute_features(inputs)[0] * self.relevance, *label], predictive_std

    def _compute_features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if self.cheap_model:
            inputs = Inputs(inputs, y_cheap=self.cheap_model.predict(inputs))
        return self.features.call(inputs)


def _list_arrays(solution: Solution) -> dict[str, np.ndarray]:
    h, embedding, coefficients = solution.hyperparameters, solution.embedding, solution.coefficients
    arrays = {f"warp_{name}": values for name, values in h.warp._asdict().items()} | h.weights
    arrays |= {role: values for role, values in embedding.items() if role != "additive"}
    arrays |= {"matern": h.amplitudes[0], "gaussian": h.amplitudes[1], "unit": solution.unit}
    arrays |= {"label_exponent": h.label_exponent, "noise_std": solution.noise_std}
    arrays |= {"coefficients": coefficients, "offset": solution.centre + coefficients.sum(axis=0)}
    arrays["additive_coefficients"] = embedding["additive"].T @ coefficients
    return {name: np.atleast_2d(values) for name, values in arrays.items()}
