"""The weighted mean of several learners' models, and the selection of its weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sibcl_tf.model.part import Learnt
from sibcl_tf.model.tuning import StackConfig
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.problem import Metric
from sibcl_tf.symmetry.symmetry import Tensor


class Stack(Learnt, stored_name="Stack"):
    """A convex combination, which preserves the members' signs, symmetry and definiteness.

    A member's weight is one number, or one for each value of the label.
    """

    stored_arguments = {"mixture_weights": "shares"}

    def __init__(self, members: Sequence[Learnt], mixture_weights: Sequence[Any]):
        super().__init__()
        self.members, self.mixture_weights = list(members), np.asarray(mixture_weights).tolist()
        self.elements_per_sample = max(member.elements_per_sample for member in members)

    def predict(self, inputs: Inputs) -> Tensor:
        return self.mix_predictions([member.predict(inputs) for member in self.members])

    def mix_predictions(self, predictions: Sequence[Tensor]) -> Tensor:
        pairs = zip(predictions, np.array(self.mixture_weights), strict=True)
        return sum(y * weight for y, weight in pairs)

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        dominant = self.members[int(np.argmax([np.mean(w) for w in self.mixture_weights]))]
        return dominant.compute_acquisition_features(inputs)


def select_mixture_weights(
    predictions: Sequence[np.ndarray], true: np.ndarray, metric: Metric, config: StackConfig
) -> np.ndarray:
    """Return convex weights, selected greedily from the best single prediction onwards."""
    errors = [metric(predicted, true).mean() for predicted in predictions]
    one_hot, best = np.eye(len(predictions)), int(np.argmin(errors))
    weights, mixture, error = one_hot[best], predictions[best], errors[best]
    while True:
        trial_error, index, weight = min(
            (metric(mixture + weight * (other - mixture), true).mean(), index, weight)
            for index, other in enumerate(predictions)
            for weight in config.mixing_steps
        )
        if not trial_error < (1 - config.min_mixing_gain) * error:
            return weights
        weights = weights + weight * (one_hot[index] - weights)
        mixture, error = mixture + weight * (predictions[index] - mixture), trial_error


def cross_validate_stack(
    predictions: Sequence[np.ndarray] | np.ndarray,
    error_multipliers: Sequence[float] | np.ndarray,
    true: np.ndarray,
    metric: Metric,
    folds: np.ndarray,
    config: StackConfig,
) -> tuple[list[float], np.ndarray]:
    """Return the mixture weights, and the mixture's out-of-fold predictions, (n, *label).

    The weights are selected for residuals times `error_multipliers`. Each fold's weights are
    selected on the other folds, so that the selection does not bias the validation error.
    """
    if len(predictions) == 1:
        return [1.0], predictions[0]
    expected = [true + m * (p - true) for m, p in zip(error_multipliers, predictions, strict=True)]
    mixed = np.empty(true.shape)
    for fold in np.unique(folds):
        mask = folds == fold
        weights = select_mixture_weights([p[~mask] for p in expected], true[~mask], metric, config)
        mixed[mask] = sum(weight * p[mask] for weight, p in zip(weights, predictions, strict=True))
    return select_mixture_weights(expected, true, metric, config).tolist(), mixed
