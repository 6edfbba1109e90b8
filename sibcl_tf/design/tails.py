"""Samples the parameters' distributions with wider tails, where a rare event may be."""

import dataclasses

import numpy as np
from scipy.special import ndtr, ndtri

from sibcl_tf.design.region import sample_probe_rows, sample_sobol
from sibcl_tf.parameter_space import ParameterSpace

MAX_STD, MAX_DEVIATE = 2.5, 5  # of the normal deviates that are mapped to quantiles


@dataclasses.dataclass(frozen=True)
class Tails:
    """`space` has the distributions. No row is beyond `limits`, (2, p), the simulator's range."""

    space: ParameterSpace
    limits: np.ndarray

    @property
    def probe_rows(self) -> np.ndarray:
        return sample_probe_rows(self.space)

    def sample_rows(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct rows of a Sobol sequence, (n, p), and their importance weights."""
        dimension = self.space.dimension
        # In many dimensions, wider tails would put every row far from any probable one.
        std = min(MAX_STD, np.sqrt(1 + 16 / dimension))
        cutoff = ndtr(-MAX_DEVIATE / std)
        normal = std * ndtri(cutoff + (1 - 2 * cutoff) * sample_sobol(count, dimension, rng))
        log_weights = (normal**2).sum(axis=1) * (std**-2 - 1) / 2
        rows = self.space.from_unit(ndtr(normal)).clip(*self.limits)
        distinct = np.sort(np.unique(rows, axis=0, return_index=True)[1])
        return rows[distinct], np.exp(log_weights - log_weights.max())[distinct]
