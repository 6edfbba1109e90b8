"""The prediction protocol on which the analyses depend, and the checks that they share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.problems.distribution import ErrorDistribution
from sibcl_tf.schema import Parameter

MAX_OUTSIDE_FRACTION = 0.2
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 64, 2**20
SMALL_LABEL_SIZE, MAX_BATCH_VALUES = 64, 2**21  # beyond which the default sample count falls

type Distributions = Mapping[Any, Any] | None


class Prediction(NamedTuple):
    """Flattened real labels with their 90% bounds, each (n, size), and `outside`, (n,)."""

    y: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    outside: np.ndarray


class ParametricModel(Protocol):
    """A model as a function of rows of parameters, (n, p), with codes for text levels.

    Attributes:
        parameters: The p parameters.
        labelled_rows: The parameters of the labels, (labels, p).
        errors: The distribution of an error over its half-width.
        residual_basis: B, (rank, size), for which BᵀB is the correlation of a label's errors.
        values_per_row: The size of a label and of any fixed input, which limits the batch sizes.
    """

    parameters: tuple[Parameter, ...]
    labelled_rows: np.ndarray
    errors: ErrorDistribution
    residual_basis: np.ndarray
    values_per_row: int

    def predict(self, rows: np.ndarray) -> Prediction: ...

    def to_user_labels(self, values: np.ndarray) -> np.ndarray:
        """Convert (n, size) to (n, *label). These may be complex, and are NaN under a mask."""


def make_space(model: ParametricModel, distributions: Distributions) -> ParameterSpace:
    return ParameterSpace(distributions, model.parameters, model.labelled_rows)


def flatten_label(label: np.ndarray) -> np.ndarray:
    """Invert `to_user_labels` for one label. Both parts of a complex NaN are NaN."""
    values = label.astype(complex if np.iscomplexobj(label) else float).ravel()
    return np.where(np.isnan(values), values * np.nan, values).view(float)


def resolve_sample_count(model: ParametricModel, sample_count: int | None, limit: int) -> int:
    """Return a power of two. The default is `limit` for a small label, and less for a large one."""
    if sample_count is None:
        sample_count = int(
            np.clip(SMALL_LABEL_SIZE * limit // model.values_per_row, limit // 8, limit)
        )
        memory_limit = max(MIN_SAMPLE_COUNT, MAX_BATCH_VALUES // model.values_per_row)
        sample_count = min(sample_count, memory_limit)
    check_sample_count(sample_count)
    return 1 << int(sample_count - 1).bit_length()


def check_sample_count(sample_count: int) -> None:
    if not isinstance(sample_count, int | np.integer) or not (
        MIN_SAMPLE_COUNT <= sample_count <= MAX_SAMPLE_COUNT
    ):
        raise InputError(
            f"sample_count={sample_count!r} must be an integer from {MIN_SAMPLE_COUNT} to "
            f"{MAX_SAMPLE_COUNT}."
        )


def make_rng(seed: int) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed={seed!r} must be a non-negative integer.")
    return np.random.default_rng(seed)


def warn_if_outside(fraction: float, subject: str) -> None:
    if fraction > MAX_OUTSIDE_FRACTION:
        logger.warning(
            "%.0f%% of %s is `outside`: unlike the labelled inputs, so the result and its "
            "bounds may not hold. Add labels there, or narrow `distributions`.",
            100 * fraction,
            subject,
        )
