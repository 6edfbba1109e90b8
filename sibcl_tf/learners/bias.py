"""Corrects a learner that estimates the median of noisy labels so that it estimates their mean."""

import numpy as np
from scipy.special import logsumexp

from sibcl_tf.model.transforms import TargetTransform


def cross_validate_bias(
    target_transform: TargetTransform,
    predicted: np.ndarray,
    true: np.ndarray,
    folds: np.ndarray,
    is_median: bool,
    max_smearing: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bias to add to predicted targets, and each sample's bias without its fold.

    `predicted` (out of fold) and `true` are targets, (n, *label). `is_median` says that the learner
    minimised an absolute error. A bias has one value for each channel. Noise affects every label
    and model error mostly a few, so the median residual m limits the correction: to m for an
    offset, and to `max_smearing` · m² for a logarithm.
    """
    label, log_mask = target_transform.layout.y, target_transform.log_mask.numpy() > 0
    axes, scale = label.statistics_axes, target_transform.standardiser.scale.numpy()
    scale = np.where(log_mask, scale, 1)

    def estimate_bias(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        bias = np.zeros(label.statistics_shape)
        if not (is_median or log_mask.any()):
            return bias
        median = np.median(np.abs(true - predicted), axes, keepdims=True)
        if is_median and not label.has_directions:  # an offset would break the equivariance
            bias += np.clip((true - predicted).mean(axes, keepdims=True), -median, median)
        # A logarithm's smearing factor is the sum of the labels over that of the predictions.
        totals = [logsumexp(y * scale, axes, keepdims=True) for y in (true, predicted + bias)]
        smearing = np.clip(totals[0] - totals[1], 0, max_smearing * (median * scale) ** 2)
        return bias + log_mask * smearing / scale

    masks = [folds >= 0, *(folds != fold for fold in range(folds.max() + 1))]
    bias, *held_out = (estimate_bias(predicted[mask], true[mask]) for mask in masks)
    return bias, np.concatenate(held_out)[folds]
