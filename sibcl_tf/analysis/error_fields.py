"""Draws of a model's error as a function of its parameters.

Errors that were independent between inputs would average out of an integral over the inputs. A
real error is nearly constant over the distance between labels, so each draw is a random field.
"""

from collections.abc import Iterator

import numpy as np
import scipy.spatial

from sibcl_tf.analysis.protocol import ParametricModel, Prediction

FEATURE_COUNT = 32  # random Fourier features of one field
MAX_RANK = 24  # of the correlation between a label's values
LENGTH_SCALE_RANGE = (0.5, 4)  # log-uniform, in median distances between neighbouring labels
MAX_NEIGHBOUR_QUERIES = 200


class ErrorFields:
    """`count` pairs of opposite error functions, each with the model's error distribution."""

    def __init__(self, model: ParametricModel, count: int, rng: np.random.Generator):
        labelled = np.unique(model.labelled_rows.astype(float), axis=0)
        self._errors, self._centre = model.errors, labelled.mean(axis=0)
        self._scale = np.where(np.ptp(labelled, axis=0) > 0, labelled.std(axis=0), np.inf)
        points = (labelled - self._centre) / self._scale
        queries = rng.permutation(points)[:MAX_NEIGHBOUR_QUERIES]
        spacing = np.median(scipy.spatial.KDTree(points).query(queries, [2])[0])
        low, high = np.log(LENGTH_SCALE_RANGE)
        lengths = spacing * np.exp(rng.uniform(low, high, (count, 1, 1)))
        _, singular_values, directions = np.linalg.svd(model.residual_basis, full_matrices=False)
        basis = (singular_values[:, None] * directions)[:MAX_RANK]
        self._basis = basis / (np.linalg.norm(basis, axis=0) + 1e-300)
        self._frequencies = rng.normal(size=(count, points.shape[1], FEATURE_COUNT)) / lengths
        self._phases = rng.uniform(0, 2 * np.pi, (count, FEATURE_COUNT))
        self._weights = rng.normal(
            0, np.sqrt(2 / FEATURE_COUNT), (count, FEATURE_COUNT, len(basis))
        )

    def iterate_labels(self, rows: np.ndarray, prediction: Prediction) -> Iterator[np.ndarray]:
        """Yield the labels, (n, size), of `rows` under each of the 2 · `count` error functions."""
        points, (y, lower, upper, _) = (rows - self._centre) / self._scale, prediction
        half_width, skew = (upper - lower) / 2, (upper + lower) / 2 - y
        fields = zip(self._frequencies, self._phases, self._weights, strict=True)
        for frequencies, phases, weights in fields:
            normal = np.cos((points @ frequencies + phases).astype(np.float32)) @ weights
            scores = self._errors.convert_normal_scores(normal) @ self._basis
            centre, error = y + np.abs(scores) * skew, scores * half_width
            yield centre + error
            yield centre - error
