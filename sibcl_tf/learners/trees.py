"""Boosted trees for a table, which follow steps and regimes that a smooth kernel cannot."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.model.categories import encode_parameters
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.tuning import TreeConfig
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.outputs import has_separate_outputs
from sibcl_tf.symmetry.symmetry import Tensor

# The features, (depth, trees), the ramps' starts and widths, (2, depth, trees), and the leaves'
# values, (2^depth, trees). Every node of one level of a tree has the same split.
type Forest = tuple[np.ndarray, np.ndarray, np.ndarray]


class BoostedTrees(Learnt):
    """`tree_count` trees for each of the outputs `output_ids`. The other outputs are constant."""

    def __init__(self, layout: Layout, output_ids: tuple[int, ...], tree_count: int, depth: int):
        super().__init__()
        self.layout, self.output_ids = layout, tuple(output_ids)
        self.tree_count, self.depth = tree_count, depth
        total = tree_count * len(output_ids)
        self.feature_ids, self.ramps = self.fitted((depth, total)), self.fitted((2, depth, total))
        self.leaves, self.mean = self.fitted((2**depth, total)), self.fitted((layout.y.size,))
        self.elements_per_sample = 2**depth * total

    def predict(self, inputs: Inputs) -> Tensor:
        forest = ops.cast(self.feature_ids, "int32"), self.ramps.value, self.leaves.value
        values = _evaluate_forest(forest, encode_parameters(self.layout, inputs.params), ops)
        sums = ops.sum(ops.reshape(values, (-1, len(self.output_ids), self.tree_count)), axis=2)
        outputs = ops.matmul(sums, np.eye(self.layout.y.size)[list(self.output_ids)]) + self.mean
        return ops.reshape(outputs, (-1, *self.layout.y.shape))


def fit_trees(context: TrainingContext) -> Iterator[Fit]:
    """Average the folds' forests, for the outputs on which the first fold is competitive."""
    layout, labelled, folds = context.experiment.problem.layout, context.labelled, context.folds
    if layout.dim or not layout.n_params or not has_separate_outputs(labelled.y):
        return
    if context.experiment.config.label_transform == "log":  # which promises positive predictions
        return
    config, y = context.tuning.trees, labelled.y.reshape(len(labelled), -1).astype(float)
    x, masks = (
        np.asarray(encode_parameters(layout, labelled.params)),
        np.unique(folds)[:, None] == folds,
    )
    depth = int(np.clip(np.log2(len(y)) / 2, 1, config.max_depth))
    means = np.array([y[~mask].mean(axis=0) for mask in masks])
    out_of_fold, rng = means[folds], np.random.default_rng(context.experiment.config.seed)
    errors = [
        np.abs(f.out_of_fold.reshape(y.shape) - y) for f in context.previous_results if f.model
    ]
    limits = config.pruning_ratio * np.min(
        [e[masks[0]].mean(axis=0) for e in errors] or [np.inf], 0
    )
    forests: dict[int, list[Forest]] = {}
    for index, limit in enumerate(np.broadcast_to(limits, y.shape[1:])):
        for mask, mean in zip(masks, means[:, index], strict=True):
            forest = _boost(x[~mask], y[~mask, index] - mean, depth, config, rng)
            parts = np.array_split(x[mask], 1 + mask.sum() // 100)
            predicted = mean + np.concatenate([_evaluate_forest(forest, v).sum(1) for v in parts])
            if index not in forests and not np.abs(predicted - y[mask, index]).mean() < limit:
                break
            forests.setdefault(index, []).append(forest)
            out_of_fold[mask, index] = predicted
    if forests:
        model = BoostedTrees(layout, tuple(forests), len(masks) * config.tree_count, depth)
        arrays = zip(*(forest for listed in forests.values() for forest in listed), strict=True)
        feature_ids, ramps, leaves = (np.concatenate(parts, axis=-1) for parts in arrays)
        model.set_weights([feature_ids, ramps, leaves / len(masks), means.mean(axis=0)])
        multiplier = config.error_multiplier
        yield Fit(
            "trees", model, out_of_fold.reshape(labelled.y.shape), error_multiplier=multiplier
        )


def _boost(
    x: np.ndarray, residuals: np.ndarray, depth: int, config: TreeConfig, rng: np.random.Generator
) -> Forest:
    """Fit each tree to the residuals of the earlier ones, with the best of some random splits."""
    count, ordered = max(config.split_count, x.shape[1]), np.sort(x, axis=0)
    # A split's ramp runs from a labelled value to the next larger one.
    following = np.empty(x.shape)
    for column, values in enumerate(ordered.T):
        following[:, column] = np.r_[values, values[-1] + 1][
            np.searchsorted(values, values, "right")
        ]
    columns, chosen, leaves = np.ascontiguousarray(x.T), [], []
    for _ in range(config.tree_count):
        leaf_ids, repeated = np.zeros(len(x), int), np.tile(residuals, count)
        for level in range(depth):
            features, rows = rng.integers([[x.shape[1]], [len(x)]], size=(2, count))
            is_above, size = columns[features] > ordered[rows, features, None], 2 ** (level + 1)
            ids = (leaf_ids + is_above * (size // 2) + size * np.arange(count)[:, None]).ravel()
            sums, sizes = (
                np.bincount(ids, w, size * count).reshape(count, -1) for w in (repeated, None)
            )
            best = (sums**2 / (sizes + 1)).sum(axis=1).argmax()
            leaf_ids += is_above[best] * (size // 2)
            chosen.append((rows[best], features[best]))
        leaves.append(config.learning_rate * sums[best] / (sizes[best] + 1))
        residuals = residuals - leaves[-1][leaf_ids]
    rows, features = np.reshape(chosen, (-1, depth, 2)).T
    starts = ordered[rows, features]
    return features, np.array([starts, following[rows, features] - starts]), np.transpose(leaves)


def _evaluate_forest(forest: Any, x: Tensor, xp: Any = np) -> Tensor:
    """Return each tree's value, (n, trees). A split is a ramp, so the value is continuous."""
    feature_ids, ramps, values = forest[0], forest[1], forest[2][None]
    for level in reversed(range(feature_ids.shape[0])):
        offsets = (xp.take(x, feature_ids[level], axis=1) - ramps[0, level]) / ramps[1, level]
        below, above = xp.split(values, 2, axis=1)
        values = below + xp.minimum(xp.maximum(offsets, 0), 1)[:, None] * (above - below)
    return values[:, 0]
