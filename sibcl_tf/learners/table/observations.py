"""A process's training data: its points, and the linear map from them to the observations.

A derivative is observed as the difference between a labelled input and a point a small step away,
whose label is extrapolated. So gradients need no covariance or prediction code of their own.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from sibcl_tf.data.samples import Samples

MAX_SHIFTED_POINTS, MAX_SHIFTED_VALUES = 10_000, 2**24
RELATIVE_STEP = 1e-4  # of a parameter's standard deviation, or of a smaller positive value


@dataclasses.dataclass(frozen=True)
class Observations:
    """One observation for each of m points. The labelled inputs come before the shifted points.

    Attributes:
        inputs: The points' features, (m, d).
        values: Their labels, (m, k).
        sample_ids: Each point's sample, (m,).
        parameter_ids: The parameter along which each point is shifted, or −1, (m,).
    """

    inputs: np.ndarray
    values: np.ndarray
    sample_ids: np.ndarray
    parameter_ids: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Observations:
        """Select `rows`, which must include the labelled input of each shifted point."""
        return Observations(*(getattr(self, f.name)[rows] for f in dataclasses.fields(self)))

    def select_columns(self, columns: np.ndarray) -> Observations:
        """Select `columns` of the values, at the points where all of them are known."""
        values = self.values[:, columns]
        return dataclasses.replace(self, values=values)[~np.isnan(values).any(axis=1)]

    def observe(self, values: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Map values at the points, (m, ...), to observations, or apply the transposed map."""
        if self.parameter_ids[-1] < 0:
            return values
        return (self._matrix.T if transpose else self._matrix) @ values

    def observe_covariance(self, matrix: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self.observe(self.observe(matrix, transpose).T, transpose)

    @functools.cached_property
    def _matrix(self) -> scipy.sparse.csr_array:
        is_shifted, size = self.parameter_ids >= 0, len(self)
        base_rows = np.zeros(self.sample_ids.max() + 1, int)
        base_rows[self.sample_ids[~is_shifted]] = np.flatnonzero(~is_shifted)
        indices = np.arange(size), base_rows[self.sample_ids]
        bases = scipy.sparse.csr_array((is_shifted / RELATIVE_STEP, indices), (size, size))
        return scipy.sparse.diags_array(np.where(is_shifted, 1 / RELATIVE_STEP, 1)).tocsr() - bases


def add_shifted_points(
    samples: Samples, order: np.ndarray, categorical: Sequence[int]
) -> tuple[Samples, np.ndarray, np.ndarray]:
    """Return the samples in `order` and then a point for each known derivative, with the
    `sample_ids` and `parameter_ids`. A value whose derivative is unknown is NaN at its point."""
    if (gradient := samples.extra.get("y_gradient")) is None:
        return samples[order], order, np.full(len(order), -1)
    params, gradient = samples.params.astype(float), np.moveaxis(gradient, -1, 1)
    limit = np.where(params.min(axis=0) > 0, params, np.inf)
    steps = RELATIVE_STEP * np.minimum(params.std(axis=0), limit)
    steps[:, list(categorical)] = 0
    is_known = (steps > 0) & ~np.isnan(gradient).reshape(*steps.shape, -1).all(axis=2)
    max_count = min(MAX_SHIFTED_POINTS, MAX_SHIFTED_VALUES // samples.y[0].size)
    rows, columns = (indices[:max_count] for indices in np.nonzero(is_known[order]))
    rows, count = order[rows], len(order)
    points = dataclasses.replace(samples, params=params, y=samples.y.astype(float), extra={})
    points = points[sample_ids := np.r_[order, rows]]
    points.params[count + np.arange(len(rows)), columns] += steps[rows, columns]
    points.y[count:] += (gradient[rows, columns].T * steps[rows, columns]).T
    return points, sample_ids, np.r_[np.full(count, -1), columns]
