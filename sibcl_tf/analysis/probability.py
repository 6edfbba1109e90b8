"""The probability of an event, by adaptive importance sampling in standard normal coordinates."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from scipy.cluster.vq import kmeans2

from sibcl_tf.analysis import protocol
from sibcl_tf.analysis.error_fields import ErrorFields
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.problems.reliability import COVERAGE

type Event = Callable[[np.ndarray], np.ndarray]

SAMPLE_COUNT = 8192  # of one batch
ADAPTATION_BATCH_COUNT, MAX_BATCH_COUNT = 3, 32
RELATIVE_TOLERANCE = 0.02  # of the standard error, at which sampling stops
FIELD_COUNT = 50
# The standard deviations of a proposal's 16 equally weighted components. Those at the origin bound
# the weights and explore the tails; the others move to the event.
INITIAL_STDS = (1,) * 8 + (1.5, 1.5, 2, 2, 2.5, 2.5, 3, 4)
ADAPTED_STDS, CLUSTER_COUNT = (1, 1, 2, 3) + (1,) * 12, 12
RESAMPLED_COUNT = 1000


class Proposal(NamedTuple):
    """A mixture of isotropic normal distributions with `centres`, (k, d), and `stds`, (k,)."""

    centres: np.ndarray
    stds: np.ndarray

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return points, (count, d), and their importance weights for the standard normal."""
        component_count, dimension = self.centres.shape
        normal = stats.qmc.MultivariateNormalQMC(np.zeros(dimension), rng=rng).random(count)
        normal = normal.reshape(component_count, -1, dimension)
        points = np.concatenate(self.centres[:, None] + self.stds[:, None, None] * normal)
        log_ratios = [
            (points**2 - ((points - centre) / std) ** 2).sum(axis=1) / 2 - dimension * np.log(std)
            for centre, std in zip(self.centres, self.stds, strict=True)
        ]
        return points, component_count * np.exp(-special.logsumexp(log_ratios, axis=0))


class Batch(NamedTuple):
    """Weighted points. `hits`, (1 + draws, n), is the event for the prediction and each draw."""

    points: np.ndarray
    weights: np.ndarray
    hits: np.ndarray
    outside: np.ndarray


def estimate_probability(
    model: protocol.ParametricModel,
    event: Event,
    distributions: protocol.Distributions = None,
    sample_count: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """See `Model.estimate_probability`."""
    space, rng = protocol.make_space(model, distributions), protocol.make_rng(seed)
    count = protocol.resolve_sample_count(model, sample_count, SAMPLE_COUNT)
    if not callable(event):
        raise InputError(f"`event` must be a function of a batch of labels; got {event!r}.")
    fields = ErrorFields(model, FIELD_COUNT, rng)

    def sample_batch(proposal: Proposal) -> Batch:
        points, weights = proposal.sample(count, rng)
        prediction = model.predict(rows := space.from_unit(special.ndtr(points)))
        hits = [evaluate_event(event, model.to_user_labels(prediction.y.copy()))]
        for labels in fields.iterate_labels(rows, prediction):
            hits.append(evaluate_event(event, model.to_user_labels(labels)))
        return Batch(points, weights, np.array(hits), prediction.outside)

    proposal = Proposal(np.zeros((len(INITIAL_STDS), space.dimension)), np.array(INITIAL_STDS))
    batches: list[Batch] = []
    sums, adaptation_count = np.zeros((4, 1 + 2 * FIELD_COUNT)), 0
    while len(batches) < MAX_BATCH_COUNT:
        batch = sample_batch(proposal)
        if adaptation_count < ADAPTATION_BATCH_COUNT and batch.hits.any():
            proposal, adaptation_count = _adapt_proposal(batch, rng), adaptation_count + 1
            batches, sums = [], np.zeros_like(sums)
            continue
        batches.append(batch._replace(hits=batch.hits[0].copy()))
        sums += [hits @ batch.weights**k for hits in (batch.hits, ~batch.hits) for k in (1, 2)]
        probabilities, standard_errors = _compute_probabilities(*sums)
        # If only draws give the event, their mean decides when the upper bound is precise.
        index = slice(1 if probabilities[0] else None)
        if standard_errors[index].mean() < RELATIVE_TOLERANCE * probabilities[index].mean():
            break
    points, weights, hits, outside = map(np.concatenate, zip(*batches, strict=True))
    result = _compute_bounds(probabilities, standard_errors, weights)
    result["outside_fraction"] = np.average(outside, weights=weights).item()
    protocol.warn_if_outside(result["outside_fraction"], "the distribution")
    indices = np.zeros(0, int)
    if hits.any():
        indices = _resample(weights * hits, rng)
        if result["outside_fraction"] <= protocol.MAX_OUTSIDE_FRACTION:
            protocol.warn_if_outside(outside[indices].mean(), "the event's probability")
    else:
        logger.warning("the event is predicted at none of the %d sampled inputs.", len(hits))
    return result | {"samples": space.to_user(space.from_unit(special.ndtr(points[indices])))}


def evaluate_event(event: Event, labels: np.ndarray) -> np.ndarray:
    hits = np.asarray(event(labels))
    if hits.dtype != bool or hits.shape not in ((len(labels),), (len(labels), 1)):
        raise InputError(
            f"`event` must return one boolean for each label, but for labels of shape "
            f"{labels.shape} it returned {hits.dtype} of shape {hits.shape}."
        )
    return hits.ravel()


def _resample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), RESAMPLED_COUNT, p=weights / weights.sum())


def _adapt_proposal(batch: Batch, rng: np.random.Generator) -> Proposal:
    """Centre components on clusters of the event, half for the prediction and half for draws."""
    weights = np.zeros(batch.hits.shape)
    for row, hits in zip(weights, batch.hits, strict=True):
        if (values := batch.weights[hits]).size:
            # Truncation keeps a few large weights from deciding the centres.
            values = np.minimum(values, np.quantile(values, 1 - values.size**-0.5)) + 1e-300
            row[hits] = values / values.sum()
    points = batch.points[_resample(weights[0] + weights[1:].mean(axis=0), rng)]
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its initial centre
        centres = kmeans2(points, points[:CLUSTER_COUNT], minit="matrix")[0]
    origins = np.zeros((len(ADAPTED_STDS) - CLUSTER_COUNT, points.shape[1]))
    return Proposal(np.concatenate([origins, centres]), np.array(ADAPTED_STDS))


def _compute_probabilities(
    hit_sum: np.ndarray, hit_squares: np.ndarray, miss_sum: np.ndarray, miss_squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return self-normalised estimates and their standard errors, from sums of the weights."""
    p = hit_sum / (total := hit_sum + miss_sum)
    return p, np.sqrt((1 - p) ** 2 * hit_squares + p**2 * miss_squares) / total


def _compute_bounds(
    probabilities: np.ndarray, standard_errors: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    tail = (1 - COVERAGE) / 2
    margins = -special.ndtri(tail) * standard_errors
    lows, highs = probabilities - margins, probabilities + margins
    lower = min(lows[0], np.quantile(lows[1:], tail))
    upper = max(highs[0], np.quantile(highs[1:], 1 - tail))
    # An outcome of this probability is in no sample with a probability of at most `tail`.
    resolution = -np.log(tail) * weights.max() / len(weights)
    return {
        "probability": float(probabilities[0]),
        "lower": float(max(0, min(lower, 1 - resolution) if probabilities[0] == 1 else lower)),
        "upper": float(min(1, max(upper, resolution) if probabilities[0] == 0 else upper)),
        "standard_error": float(standard_errors[0]),
        "probability_draws": probabilities[1:],
    }
