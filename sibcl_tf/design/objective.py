"""Design objectives: NumPy functions from labels, (n, *label), to scores, (n,) or (n, k)."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from sibcl_tf.errors import InputError
from sibcl_tf.problems.array_type import ArrayType

type Objective = Callable[[np.ndarray], np.ndarray]
MAX_DIRECTIONS, RELATIVE_STEP = 64, 1e-3  # of the finite differences
CORNER_COUNT = 8  # random corners of the prediction interval, for the upper confidence bound
MAX_OBJECTIVES = 8
_SCORE_SHAPES = [(), *((count + 1,) for count in range(MAX_OBJECTIVES))]


def compute_score_matrix(objective: Objective, labels: np.ndarray) -> np.ndarray:
    """Return the k scores of each label, (n, k), with −∞ where the objective is not finite."""
    if not callable(objective):
        raise InputError(
            f"The objective must be a function of a batch of labels, not {objective!r}."
        )
    with np.errstate(all="ignore"):
        scores = np.asarray(objective(labels.copy()))
    is_valid_shape = scores.shape[:1] == (len(labels),) and scores.shape[1:] in _SCORE_SHAPES
    if not is_valid_shape or scores.dtype.kind not in "fiub":
        raise InputError(
            f"The objective must give 1 to {MAX_OBJECTIVES} real scores for each label, but for "
            f"labels of shape {labels.shape} it gave {scores.dtype} of shape {scores.shape}."
        )
    return np.where(np.isfinite(scores), scores, -np.inf).reshape(len(labels), -1)


def compute_scores(objective: Objective, labels: np.ndarray) -> np.ndarray:
    """`compute_score_matrix` for a single objective. Returns (n,)."""
    if (scores := compute_score_matrix(objective, labels)).shape[1] > 1:
        raise InputError(
            f"The objective must give one real score for each label, but it gave the shape "
            f"{scores.shape}. Only designs and campaigns without a grid take several objectives."
        )
    return scores[:, 0]


def squeeze_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores`, (n, k), as (n,) if there is one objective."""
    return scores if scores.shape[1] > 1 else scores[:, 0]


def compute_upper_confidence_bound(
    objective: Objective, prediction: dict[str, np.ndarray]
) -> np.ndarray:
    """Return each prediction's score plus half its largest increase at the interval's corners."""
    y, scores = prediction["y"], compute_scores(objective, prediction["y"])
    if not np.isfinite(prediction["upper"]).all():
        return scores
    random_masks = np.random.default_rng(0).random((CORNER_COUNT, *y.shape[1:])) < 0.5
    lower, upper = prediction["lower"], prediction["upper"]
    corners = (np.where(mask, upper, lower) for mask in (False, True, *random_masks))
    corner_scores = [compute_scores(objective, corner) for corner in corners]
    increase = np.max(corner_scores, axis=0) - np.where(np.isfinite(scores), scores, 0)
    return scores + np.maximum(increase, 0) / 2


class FiniteDifferenceGradient:
    """An objective's gradient by forward differences.

    Labels with more than `MAX_DIRECTIONS` values use the principal components of `training_labels`.
    """

    def __init__(self, objective: Objective, training_labels: np.ndarray):
        self._objective = objective
        flat = training_labels.reshape(len(training_labels), -1).astype(float)
        self._steps = RELATIVE_STEP * flat.std(axis=0) + 1e-9 * np.abs(flat).mean()
        self._directions = np.eye(min(flat.shape[1], MAX_DIRECTIONS))
        if flat.shape[1] > MAX_DIRECTIONS:
            scaled = (flat[:: 1 + len(flat) // 500] - flat.mean(axis=0)) / self._steps.mean()
            self._directions = np.linalg.svd(scaled, full_matrices=False)[2][:MAX_DIRECTIONS]
            self._steps = np.full(len(self._directions), np.linalg.norm(self._steps))

    def evaluate(self, labels: np.ndarray) -> np.ndarray:
        scores, derivatives = compute_scores(self._objective, labels), []
        for direction, step in zip(self._directions, self._steps, strict=True):
            offset = step * direction.reshape(labels.shape[1:])
            shifted = compute_scores(self._objective, labels + offset)
            finite = np.isfinite(shifted) & np.isfinite(scores)
            difference = np.subtract(shifted, scores, out=np.zeros(len(scores)), where=finite)
            derivatives.append(difference / step)
        return (np.transpose(derivatives) @ self._directions).reshape(labels.shape)


def make_output_objective(
    label_type: ArrayType, names: Sequence[str], name: str, sign: int
) -> Objective:
    """Return `sign` times the mean of the output `name`, as `make_output_selector` finds it."""
    select_output = make_output_selector(label_type, names, name)
    return lambda labels: sign * select_output(labels).mean(axis=1)


def make_output_selector(
    label_type: ArrayType, names: Sequence[str], name: str
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a map from labels to the values, (n, m), of one of `names`, y[INDEX], or y for all."""
    index = re.fullmatch(r"y\[(\d{1,9})\]", name)
    channel: int | slice = slice(None)
    if name in names:
        channel = names.index(name)
    elif index and int(index[1]) < label_type.channels:
        channel = int(index[1])
    elif name != "y":
        choices = ", ".join([*names[:12], "y", f"y[0] to y[{label_type.channels - 1}]"])
        raise InputError(f"The label has no output {name!r}; choose from {choices}.")

    def select_output(labels: np.ndarray) -> np.ndarray:
        real = np.ascontiguousarray(labels).view(labels.real.dtype).reshape(-1, *label_type.shape)
        return label_type.as_grid(real)[..., channel].reshape(len(labels), -1)

    return select_output


def make_target_objective(target: np.ndarray, shape: tuple[int, ...]) -> Objective:
    """Return the negative RMS distance to `target`, a label of `shape`. NaN values are ignored."""
    if np.squeeze(target).shape != tuple(n for n in shape if n != 1):
        raise InputError(f"The target has the shape {target.shape}, but a label has {shape}.")
    if not (target_mask := np.isfinite(target).ravel()).any():
        raise InputError("The target has no finite value.")
    values = target.ravel()[target_mask]

    def objective(labels: np.ndarray) -> np.ndarray:
        residuals = labels.reshape(len(labels), -1)[:, target_mask] - values
        return -np.sqrt((np.abs(residuals) ** 2).mean(axis=1))

    return objective
