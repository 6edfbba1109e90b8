"""The cross-validation split that all learners share."""

import numpy as np


def assign_folds(groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each sample's fold, (n,). Whole groups go to the smallest fold, largest first."""
    _, group_ids, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    group_folds, fold_sizes = np.empty_like(sizes), np.zeros_like(sizes[:fold_count])
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        group_folds[group] = fold_sizes.argmin()
        fold_sizes[group_folds[group]] += sizes[group]
    return group_folds[group_ids]
