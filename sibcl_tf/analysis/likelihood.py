"""The likelihood of a measurement under its noise and the model's error."""

from typing import Any

import numpy as np
from scipy import special

from sibcl_tf.analysis.protocol import ParametricModel, Prediction, flatten_label
from sibcl_tf.errors import InputError

# Errors differ in size between labels, so the likelihood is a mixture over these multiples of the
# error's standard deviation. The mixture has a variance near 1 and heavy tails.
ERROR_SCALES = np.array([0.25, 0.6, 1.4, 3.5])
SCALE_PROBABILITIES = np.array([0.25, 0.47, 0.25, 0.03])
NUGGETS = 2.0 ** np.arange(-6, 20)
COMPONENTS_PER_PARAMETER = 0.5  # the limit of the error's effective degrees of freedom


class Measurement:
    """The measured values of a flattened label: their `indices`, `values` and `noise_std`."""

    def __init__(self, model: ParametricModel, observed: Any, noise_std: Any):
        template = model.to_user_labels(np.zeros((1, model.residual_basis.shape[1])))[0]
        observed = _as_numbers("observed", observed, np.iscomplexobj(template))
        if observed.squeeze().shape != template.squeeze().shape:
            raise InputError(
                f"`observed` has the shape {observed.shape}, but a label has {template.shape}."
            )
        values = flatten_label(observed.reshape(template.shape) + template)
        self.indices = np.flatnonzero(~np.isnan(values))
        self.values = values[self.indices]
        if np.isinf(self.values).any() or not self.values.size:
            found = "an infinite value" if self.values.size else "only NaN"
            raise InputError(f"`observed` must have finite values, or NaN for some; got {found}.")
        noise_std = _as_numbers("noise_std", noise_std, allow_complex=False)
        try:
            stds = np.broadcast_to(noise_std, (1, *template.shape))
        except ValueError:
            raise InputError(
                f"`noise_std` has the shape {noise_std.shape}, which does not broadcast to a "
                f"label's {template.shape}."
            ) from None
        self.noise_std = np.repeat(stds, len(values) // template.size)[self.indices]
        if (invalid := self.noise_std[~(np.isfinite(self.noise_std) & (self.noise_std > 0))]).size:
            raise InputError(f"`noise_std` must be positive and finite; got {invalid[0]:g}.")


class Likelihood:
    """A mixture of normal distributions with the covariances noise + nugget + scale² · error.

    Args:
        model: Its residuals give the error's correlation.
        measurement: The measured values.
        prediction: At plausible parameters. Its intervals give the error's standard deviation.
        dimension: The number of parameters that are inferred.
    """

    def __init__(
        self,
        model: ParametricModel,
        measurement: Measurement,
        prediction: Prediction,
        dimension: int,
    ):
        self._measurement, indices = measurement, measurement.indices
        stds = model.errors.compute_deviations(prediction.lower, prediction.upper)["std"]
        error_std = np.sqrt(np.median(stds[:, indices] ** 2, axis=0))
        self._diagonal, factor = _add_nugget(
            measurement.noise_std, error_std, model.residual_basis[:, indices], dimension
        )
        _, singular_values, self._directions = np.linalg.svd(factor, full_matrices=False)
        variances = np.outer(ERROR_SCALES, singular_values) ** 2
        self._explained_fractions = variances / (1 + variances)
        log_weights = np.log(SCALE_PROBABILITIES) - np.log1p(variances).sum(axis=1) / 2
        self._log_weights = log_weights[:, None]

    def compute_log_density(self, labels: np.ndarray) -> np.ndarray:
        """Return the log-likelihood, (n,), of predicted `labels`, (n, size), up to a constant."""
        return np.logaddexp.reduce(self._log_weights - self._compute_chi_squares(labels) / 2)

    def compute_p_values(self, labels: np.ndarray) -> np.ndarray:
        """Return the probability, (n,), of a misfit at least as large as that of each label."""
        count = len(self._measurement.values)
        return SCALE_PROBABILITIES @ special.chdtrc(count, self._compute_chi_squares(labels))

    def _compute_chi_squares(self, labels: np.ndarray) -> np.ndarray:
        residuals = self._measurement.values - labels[:, self._measurement.indices]
        whitened = residuals / self._diagonal
        explained = self._explained_fractions @ (self._directions @ whitened.T) ** 2
        return np.maximum(np.vecdot(whitened, whitened) - explained, 0)


def _add_nugget(
    noise_std: np.ndarray, error_std: np.ndarray, basis: np.ndarray, dimension: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the std of the independent part, and the error's factor in units of that std.

    The error changes with the parameters, and a likelihood that resolves many of its components
    mistakes those changes for information. So a multiple of the error's variance is added to the
    noise, until few components of the error exceed it.
    """
    # A measurement with no more values than parameters needs them all, and gets the least nugget.
    limit = max(1, COMPONENTS_PER_PARAMETER * dimension, 2 * dimension - len(noise_std))
    for nugget in NUGGETS:
        diagonal = np.hypot(noise_std, np.sqrt(nugget) * error_std)
        factor = basis * (error_std / diagonal)
        variances = np.linalg.eigvalsh(factor @ factor.T)
        if (variances / (1 + variances)).sum() <= limit:
            break
    return diagonal, factor


def _as_numbers(name: str, values: Any, allow_complex: bool) -> np.ndarray:
    try:
        dtype = complex if allow_complex else float
        return np.asarray(values).astype(dtype, casting="same_kind")
    except TypeError, ValueError:
        kind = "numbers" if allow_complex else "real numbers"
        raise InputError(f"`{name}` must be an array of {kind}; got {values!r:.80}.") from None
