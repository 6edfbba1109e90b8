"""Splits labels into the scores that the processes learn: outputs or principal components."""

from typing import NamedTuple

import numpy as np

from sibcl_tf.learners.table.arc_length import ArcLength
from sibcl_tf.model.transforms import TargetTransform

MAX_QUANTITIES = 8  # an axis this short may index quantities with different units
SEPARATE_COMPONENTS, MAX_COMPONENTS = 8, 128  # the components between these share one process
MAX_DECOMPOSED = 1000  # samples


class Components(NamedTuple):
    """`scores @ basis + mean` gives the flattened targets, or their form in `curve`."""

    scores: np.ndarray  # (points, count)
    basis: np.ndarray
    mean: np.ndarray
    blocks: list[np.ndarray]  # the indices of the scores that each process learns
    curve: ArcLength | None = None


def split_outputs(codec: TargetTransform, targets: np.ndarray) -> Components:
    """Give each output that varies a score: its label over its standard deviation."""
    centre, scale = (weight.numpy().ravel() for weight in codec.standardiser.weights)
    varies = scale > 0
    shift = np.divide(centre, scale, out=np.zeros(len(scale)), where=varies)
    scores = (targets.reshape(len(targets), -1) + shift)[:, varies]
    blocks = list(np.arange(varies.sum())[:, None])
    return Components(scores, np.eye(len(scale))[varies], -shift, blocks)


def decompose_field(codec: TargetTransform, targets: np.ndarray, count: int) -> Components:
    """Return the principal components of the first `count` targets, in the labels' own scale."""
    scale = codec.standardiser.scale.numpy()
    weights = (scale / pool_scale(scale)).ravel()
    scores, basis, mean = _decompose(targets.reshape(len(targets), -1) * weights, count)
    inverse = np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 0)
    blocks = _split_blocks(len(basis), SEPARATE_COMPONENTS)
    return Components(scores, basis * inverse, mean * inverse, blocks)


def decompose_curve(
    codec: TargetTransform, targets: np.ndarray, count: int, axis: int
) -> Components:
    """Return principal components of the positions and of the values at equal arc lengths."""
    curve = ArcLength(targets.shape[1:], axis)
    encoded = curve.encode(np.asarray(codec.standardiser.inverse_transform(targets)))
    parts = encoded.reshape(len(encoded), -1, curve.node_count)
    units = np.repeat(np.sqrt(parts.var(axis=0).mean(axis=1)) + 1e-300, curve.node_count)
    scores, bases, blocks = [], list[np.ndarray](), []
    for mask in (is_position := np.arange(curve.size) < curve.node_count, ~is_position):
        part, basis, _ = _decompose(encoded / units * mask, count)
        offset = sum(map(len, bases))
        blocks += [offset + block for block in _split_blocks(len(basis), SEPARATE_COMPONENTS // 2)]
        scores.append(part)
        bases.append(basis * units)
    mean = encoded[:count].mean(axis=0)
    return Components(np.hstack(scores), np.vstack(bases), mean, blocks, curve)


def pool_scale(scale: np.ndarray) -> np.ndarray:
    """Return the rms of `scale` over its long axes, or 1 where that is 0."""
    axes = tuple(axis for axis, length in enumerate(scale.shape) if length > MAX_QUANTITIES)
    pooled = np.sqrt((scale**2).mean(axes, keepdims=True))
    return np.where(pooled > 0, pooled, 1)


def _decompose(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    centred = values - (mean := values[:count].mean(axis=0))
    _, singular, basis = np.linalg.svd(centred[: min(count, MAX_DECOMPOSED)], full_matrices=False)
    basis = basis[singular > 1e-10 * singular[0]][:MAX_COMPONENTS]
    return centred @ basis.T, basis, mean


def _split_blocks(count: int, separate_count: int) -> list[np.ndarray]:
    return [b for b in np.split(np.arange(count), np.arange(1, separate_count + 1)) if len(b)]
