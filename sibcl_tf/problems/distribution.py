"""The distribution of a model's errors, in units of the half-width of its 90% interval."""

import dataclasses
from typing import Any, Self

import numpy as np

from sibcl_tf.problems.reliability import COVERAGE

LEVELS = np.linspace(0, COVERAGE, 10)
MIN_TAIL_SCALE = 0.2  # a little below a normal distribution's


@dataclasses.dataclass(frozen=True)
class ErrorDistribution:
    """A symmetric distribution. The defaults, for runs that stored none, are those of a normal one.

    Each attribute has one number for all values of a label, or one for each, (..., *label).

    Attributes:
        quantiles: Of the absolute error, at each of `LEVELS`. The last is 1.
        tail_scale: The mean of the exponential distribution by which larger errors exceed 1.
        noise_fraction: The part of the error's variance that is noise, if it was estimated.
    """

    quantiles: Any = (0, 0.076, 0.154, 0.234, 0.319, 0.41, 0.512, 0.63, 0.779, 1)
    tail_scale: Any = 0.25
    noise_fraction: Any = None

    @classmethod
    def from_scores(cls, scores: np.ndarray, noise_fraction: Any = None) -> Self:
        """Fit it to absolute out-of-fold errors over their half-widths, (n,) or (n, *label)."""
        *body, start, upper = np.quantile(scores, [*LEVELS, (1 + COVERAGE) / 2], axis=0)
        # The median of the largest tenth gives the scale, since a few of them may be huge.
        tail_scale = np.maximum((upper - start) / np.log(2), MIN_TAIL_SCALE)
        quantiles = np.minimum([0 * start, *body[1:], 1 + 0 * start], 1)
        return cls(quantiles.tolist(), tail_scale.tolist(), noise_fraction)

    def compute_quantile(self, level: Any) -> Any:
        """Return the multiple of the 90% half-width within which `level` of the errors lie.

        `level` is a number, or broadcasts with a label.
        """
        quantile = np.log((1 - COVERAGE) / np.clip(1 - level, 1e-300, 1 - COVERAGE))
        quantile = quantile * np.asarray(self.tail_scale)
        for start, step in zip(LEVELS, np.diff(self.quantiles, axis=0), strict=False):
            quantile = quantile + step * np.clip((level - start) / LEVELS[1], 0, 1)
        return quantile

    def convert_normal_scores(self, normal: np.ndarray) -> np.ndarray:
        """Map standard normal values to errors of this distribution, quantile by quantile."""
        from scipy.special import erf  # imported lazily to keep `predict` fast

        return np.sign(normal) * self.compute_quantile(erf(np.abs(normal) / np.sqrt(2)))

    def compute_deviations(self, lower: np.ndarray, upper: np.ndarray) -> dict[str, np.ndarray]:
        """Return `std` and, if it is known, its part `noise_std`, from the 90% bounds."""
        levels = np.linspace(0, 1, 1001)[1::2].reshape(-1, *[1] * np.ndim(self.tail_scale))
        ratio = np.sqrt(np.mean(self.compute_quantile(levels) ** 2, axis=0))
        std = ratio * (upper - lower) / 2
        if self.noise_fraction is None:
            return {"std": std}
        return {"std": std, "noise_std": std * np.sqrt(np.add(self.noise_fraction, 1e-300))}
