"""Gaussian processes with a posterior variance, which are fitted in each round of a campaign."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from sibcl_tf.learners.cholesky import factorise_covariance
from sibcl_tf.learners.table.covariance import compute_covariance, invert_box_cox
from sibcl_tf.learners.table.fitting import ADDITIVE, PLAIN
from sibcl_tf.learners.table.observations import Observations
from sibcl_tf.learners.table.posterior import InputPrior, LabelWarp, Posterior
from sibcl_tf.model.tuning import TableConfig
from sibcl_tf.schema import Parameter

MAX_SEPARATE_OUTPUTS, MAX_COMPONENTS = 16, 8  # a larger label gives its principal components
MAX_TUNED, MAX_REFERENCES = 120, 128  # rows


class Features:
    """The varying parameters, with categories as indicators and positive ones as logarithms.

    `rows`, (n, p), must have every level and the lowest value of each parameter.
    """

    def __init__(self, parameters: Sequence[Parameter], rows: np.ndarray):
        pairs = [
            (index, level)
            for index, (parameter, column) in enumerate(zip(parameters, rows.T, strict=True))
            for level in (np.unique(column) if parameter.kind == "categorical" else [np.nan])
            if np.ptp(column)
        ]
        self._columns, self._levels = map(np.array, zip(*pairs, strict=True))
        self._is_numeric, config = np.isnan(self._levels), TableConfig()
        self._is_log = self._is_numeric & (rows.min(axis=0)[self._columns] > 0)
        values = self._encode(rows)
        self._centre = values.mean(axis=0)
        self._scale = np.where(self._is_log, 1, values.std(axis=0))
        # The extremes keep a rare level from having no variance among the references.
        indices = np.r_[values.argmax(axis=0), 0 : len(rows) : 1 + len(rows) // MAX_REFERENCES]
        self.prior = InputPrior(
            np.unique(self._columns, return_inverse=True)[1],
            np.zeros(len(pairs)),
            np.where(self._is_log, config.power_std, config.exponential_std) * self._is_numeric,
            self.transform(rows[indices]),
        )

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return (self._encode(rows) - self._centre) / self._scale

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        values = rows[:, self._columns].astype(float)
        values = np.where(self._is_numeric, values, values == self._levels)
        return np.log(values, out=values, where=self._is_log)


class ScalarProcess:
    """A process on `values`, (n,), at the features `inputs`, with the likelier of two kernels."""

    def __init__(self, prior: InputPrior, inputs: np.ndarray, values: np.ndarray, can_warp: bool):
        count = len(values)
        data = Observations(inputs, values[:, None], np.arange(count), np.full(count, -1))
        self._warp = LabelWarp(data.values, can_warp)
        posteriors = [Posterior(v, prior, self._warp, 0, TableConfig()) for v in (PLAIN, ADDITIVE)]
        modes = [p.find_mode(data[np.arange(min(count, MAX_TUNED))]) for p in posteriors]
        best = int(np.argmin([loss for _, loss in modes]))
        self._hyperparameters = posteriors[best].unpack(modes[best][0])
        exponent = self._hyperparameters.label_exponent
        targets, self._centre = posteriors[best].compute_targets(data, exponent)
        self._condition(inputs, targets[:, 0])
        self._variance_scale = self._whitened @ self._whitened / max(1, count - 2)

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of the centred, warped value, each (n,)."""
        amplitudes, embedding = (
            self._hyperparameters.amplitudes,
            self._hyperparameters.embed(inputs),
        )
        covariance = compute_covariance(embedding, self._embedding, amplitudes)[0]
        projection = covariance @ self._inverse_factor.T
        norms = {role: (values**2).sum(axis=1) for role, values in embedding.items()}
        prior = 1 + norms["additive"] + (1 + norms.get("modulating", 0)) * sum(amplitudes)
        variance = np.maximum(prior - (projection**2).sum(axis=1), 1e-12)
        return projection @ self._whitened, np.sqrt(self._variance_scale * variance)

    def compute_quantiles(self, inputs: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Return the values, (s, n), at the standard normal deviates `normal`, (s,)."""
        mean, std = self.predict(inputs)
        warped = self._centre + mean + std * normal[:, None]
        if not self._warp.is_learnt:
            return self._warp.unit * (warped + 1)
        return self._warp.unit * invert_box_cox(warped, self._hyperparameters.label_exponent)

    def observe_mean(self, inputs: np.ndarray) -> None:
        """Condition on the predictions at `inputs`, which lowers only the variance."""
        targets = np.r_[self._targets, self.predict(inputs)[0]]
        self._condition(np.vstack([self._inputs, inputs]), targets)

    def _condition(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        h, self._inputs, self._targets = self._hyperparameters, inputs, targets
        self._embedding = h.embed(inputs)
        covariance = compute_covariance(self._embedding, self._embedding, h.amplitudes)[0]
        factor = factorise_covariance(covariance, h.noise[-1])
        self._inverse_factor = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
        self._whitened = self._inverse_factor @ targets


class Surrogate:
    """Independent processes on the varying outputs of `labels`, or on their principal components.

    Only the first `MAX_TUNED` of `rows`, (n, p), determine the hyperparameters.
    """

    def __init__(self, features: Features, rows: np.ndarray, labels: np.ndarray):
        self._features, self.label_shape = features, labels.shape[1:]
        flat = labels.reshape(len(labels), -1).astype(float)
        varies = np.ptp(flat, axis=0) > 0
        if is_separate := int(varies.sum()) <= MAX_SEPARATE_OUTPUTS:
            self._offset, values = np.where(varies, 0, flat[0]), flat[:, varies]
            self._basis = np.equal.outer(np.flatnonzero(varies), np.arange(len(varies)))
        else:
            self._offset, scale = flat.mean(axis=0), np.where(varies, flat.std(axis=0), 1)
            left, singular, right = np.linalg.svd((flat - self._offset) / scale, False)
            rank = min(MAX_COMPONENTS, np.sum(singular > 1e-6 * singular[0]))
            values, self._basis = (left * singular)[:, :rank], right[:rank] * scale
        inputs = features.transform(rows)
        self.processes = [ScalarProcess(features.prior, inputs, v, is_separate) for v in values.T]

    def sample_labels(self, rows: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Return labels, (s·n, *label), for the deviates `normal`, (s, len(processes))."""
        inputs = self._features.transform(rows)
        values = np.empty((len(self.processes), len(normal) * len(rows)))
        for index, process in enumerate(self.processes):
            values[index] = process.compute_quantiles(inputs, normal[:, index]).ravel()
        return (values.T @ self._basis + self._offset).reshape(-1, *self.label_shape)

    def predict_median(self, rows: np.ndarray) -> np.ndarray:
        return self.sample_labels(rows, np.zeros((1, len(self.processes))))

    def compute_uncertainty(self, rows: np.ndarray) -> np.ndarray:
        """Return the sum over the processes of the log standard deviation, (n,)."""
        inputs = self._features.transform(rows)
        return sum((np.log(p.predict(inputs)[1]) for p in self.processes), np.zeros(len(rows)))

    def observe_median(self, rows: np.ndarray) -> None:
        """Treat `rows` as simulated, so that the rest of a batch avoids them."""
        for process in self.processes:
            process.observe_mean(self._features.transform(rows))
