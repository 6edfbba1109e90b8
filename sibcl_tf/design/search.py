"""Multi-start gradient ascent of an objective of a model's prediction.

A step follows the gradient, smoothed at a random scale, and is accepted only if it improves the
projected design. So the model is only evaluated at inputs that meet the constraints.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from keras import ops

from sibcl_tf.data.chunks import make_batched_function
from sibcl_tf.design.objective import FiniteDifferenceGradient, Objective, compute_scores
from sibcl_tf.design.space import Space
from sibcl_tf.errors import InputError
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.symmetry import Tensor

MIN_STARTS, STEP_COUNT, RECORD_INTERVAL = 24, 48, 6
INITIAL_STEP_SIZE, STEP_GROWTH, STEP_DECAY = 0.3, 1.6, 0.65  # in the units of a latent field
MAX_SMOOTHING_FRACTION = 1 / 8  # of an axis's length
# Penalties are in standard deviations of the labels' scores.
NOVELTY_PENALTY = 20  # per unit of novelty score above the limit
DISTANCE_PENALTY = 0.3  # at the novelty detector's distance threshold
NOVELTY_MARGIN = 0.03  # the penalty begins this far below the limit
NOVELTY_LIMITS = (0, 0.2, 1.5, np.inf)  # the largest novelty score that a start may reach
MIN_SEPARATION = 0.3  # the RMS difference of two designs' descriptors, in standard deviations


@dataclasses.dataclass(frozen=True)
class Candidate:
    x: np.ndarray
    penalized_score: float
    descriptors: np.ndarray
    novelty_limit: float
    is_within_limit: bool


class Search:
    """`make_inputs` maps a batch of designs to the model's `Inputs`."""

    def __init__(
        self,
        model: Predictor,
        make_inputs: Callable[[Tensor], Inputs],
        space: Space,
        objective: Objective,
        labels: np.ndarray,
        seed: int,
    ):
        self._space, self._objective, self._rng = space, objective, np.random.default_rng(seed)
        self._objective_gradient = FiniteDifferenceGradient(objective, labels)
        self._scores = compute_scores(objective, labels)
        if not (finite := np.isfinite(self._scores)).any():
            raise InputError("The objective is not finite for any of the labels.")
        self._score_scale, novelty = self._scores[finite].std() or 1, model.interval.novelty

        def predict(x: Tensor) -> tuple[Tensor, ...]:
            y = model.stack.predict(inputs := make_inputs(x))
            descriptors = model.interval.traits.call(inputs, y)
            distance = novelty.compute_distance(descriptors)
            distance_cost = ops.exp(distance - novelty.distance_threshold)
            novelty_score = novelty.compute_novelty_score(descriptors, distance)
            return y, novelty_score, distance_cost, novelty.units.call(descriptors)

        def compute_vjp(x: Tensor, label_cotangent: Tensor, novelty_cotangent: Tensor) -> Tensor:
            y, novelty_score, *_ = predict(x)
            total = ops.sum(y * label_cotangent) + ops.sum(novelty_score * novelty_cotangent)
            return tf.gradients(total, x)[0]

        self._predict = make_batched_function(predict, model.elements_per_sample)
        self._compute_vjp = make_batched_function(compute_vjp, model.elements_per_sample)

    def run(
        self, training_inputs: np.ndarray, count: int, novelty_limits: Sequence[float]
    ) -> list[Candidate]:
        """Return the candidates recorded during the ascent. Starts cycle through the limits."""
        count = max(MIN_STARTS, count)
        limits, step_sizes = np.resize(novelty_limits, count), np.full(count, INITIAL_STEP_SIZE)
        starts = [self._sample_start(training_inputs, index) for index in range(count)]
        fields, x = map(np.array, zip(*starts, strict=True))
        scores, descriptors, y, novelty = self._evaluate(x, limits)
        gradients, improved = np.zeros(x.shape), np.ones(count, bool)
        candidates: list[Candidate] = []
        for step in range(STEP_COUNT + 1):
            if step % RECORD_INTERVAL == 0:
                columns = x.copy(), scores.copy(), descriptors.copy(), limits, novelty <= limits
                candidates += map(Candidate, *columns, strict=True)
            if improved.any():
                is_penalised = novelty[improved] > limits[improved] - NOVELTY_MARGIN
                label_cotangent = self._objective_gradient.evaluate(y[improved]) / self._score_scale
                cotangents = label_cotangent, -NOVELTY_PENALTY * is_penalised.astype(float)
                gradients[improved] = self._compute_vjp(x[improved], *cotangents)
            trials = map(self._propose_step, fields, x, gradients, step_sizes, strict=True)
            new_fields, new_x = map(np.array, zip(*trials, strict=True))
            evaluation = self._evaluate(new_x, limits)
            improved = evaluation[0] > scores
            unchanged = (new_x == x).reshape(count, -1).all(axis=1)
            state = fields, x, scores, descriptors, y, novelty
            for old, new in zip(state, (new_fields, new_x, *evaluation), strict=True):
                old[improved] = new[improved]
            factors = np.where(improved | unchanged, STEP_GROWTH, STEP_DECAY)
            step_sizes = np.minimum(step_sizes * factors, 1)
        return [candidate for candidate in candidates if np.isfinite(candidate.penalized_score)]

    def _evaluate(self, x: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the penalised scores, descriptors, predictions and novelty scores of `x`."""
        y, novelty_score, distance_cost, descriptors = self._predict(x)
        scores = compute_scores(self._objective, y) / self._score_scale
        scores -= NOVELTY_PENALTY * np.maximum(novelty_score + NOVELTY_MARGIN - limits, 0)
        scores -= DISTANCE_PENALTY * distance_cost * (limits < 1)
        return np.where(np.isnan(scores), -np.inf, scores), descriptors, y, novelty_score

    def _sample_start(self, inputs: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a latent field and its design: a top labelled input, one smoothed, or noise."""
        # Every novelty limit gets starts of each type.
        start_round, limit_index = divmod(index, len(NOVELTY_LIMITS))
        cycle, start_type = divmod(start_round, 3)
        space, ranked = self._space, np.argsort(-self._scores)
        for attempt in range(100):
            rank = (cycle * len(NOVELTY_LIMITS) + limit_index + attempt) % len(inputs)
            field = space.to_field(inputs[ranked[rank]].astype(float))
            noise = space.smooth(self._rng.normal(size=field.shape), self._sample_widths())
            noise = _normalise_rms(noise)
            if start_type == 2 or attempt > 10:
                field = noise * (1 if space.is_binary else field.std() + 0.1) + field.mean()
            else:
                min_widths = [0.7 if space.is_binary else 0.0] * space.array_type.dim
                widths = self._sample_widths() if start_type else min_widths
                field = space.smooth(field, widths) + 0.02 * noise
            if (x := space.to_design(field)) is not None:
                return field, x
        raise InputError("No design was found that meets `mean`, `feature_size` and `symmetry`.")

    def _propose_step(
        self, field: np.ndarray, x: np.ndarray, gradient: np.ndarray, step_size: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one ascent step. Return the new field and its design, or `x` if it is infeasible."""
        space, widths = self._space, self._sample_widths()
        direction = space.smooth(np.nan_to_num(gradient * space.span), widths)
        direction = space.project_direction(direction, field)
        step_size = step_size * self._rng.lognormal(0, 0.5)
        if space.is_binary:  # only its sign counts, and smoothing it straightens the boundaries
            blurred = space.smooth(field, widths) if self._rng.random() < 0.3 else field
            field = _normalise_rms(blurred)
        field = field + step_size * _normalise_rms(direction)
        field = field if space.is_binary else np.clip(field, -1.2, 1.2)
        design = space.to_design(field)
        return field, x if design is None else design

    def _sample_widths(self) -> list[float]:
        """Return log-uniform smoothing widths from half a cell up, usually isotropic."""
        shape = np.array(self._space.array_type.grid_shape)
        exponents = self._rng.random(len(shape) if self._rng.random() < 0.3 else 1)
        return (0.5 * np.maximum(2 * MAX_SMOOTHING_FRACTION * shape, 1) ** exponents).tolist()


def select_diverse(
    candidates: Sequence[Candidate], count: int, is_new: Callable[[np.ndarray], bool]
) -> np.ndarray:
    """Select `count` new designs, round-robin over the limits, skipping near duplicates."""
    ranked = sorted(candidates, key=lambda c: (not c.is_within_limit, -c.penalized_score))
    limits = sorted({candidate.novelty_limit for candidate in candidates})
    queues = [[c for c in ranked if c.novelty_limit == limit] for limit in limits]
    selected: list[Candidate] = []
    for separation in (MIN_SEPARATION, MIN_SEPARATION / 3, MIN_SEPARATION / 10, 0):
        pending = [iter(queue) for queue in queues]
        while pending and len(selected) < count:
            queue = pending.pop(0)
            for candidate in queue:
                gaps = (np.mean((candidate.descriptors - c.descriptors) ** 2) for c in selected)
                if all(gap >= separation**2 for gap in gaps) and is_new(candidate.x):
                    selected.append(candidate)
                    pending.append(queue)
                    break
    if len(selected) < count:
        raise InputError(f"Only {len(selected)} new designs meet the constraints, not {count}.")
    return np.array([candidate.x for candidate in selected])


def _normalise_rms(field: np.ndarray) -> np.ndarray:
    return field / (np.sqrt(np.mean(field**2)) or 1)
