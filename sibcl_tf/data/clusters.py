"""Finds dependent samples from their inputs: frames of one simulation, repeated geometries,
rounded copies and finite-difference steps. Cross-validation must hold each cluster out whole."""

import math
from collections.abc import Iterator

import numpy as np
import scipy  # which imports each submodule on first use, so that `predict` starts without them

from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.reliability import MIN_GROUPS

SKETCH_SIZE = 256  # features of a grid; distances are kept to about 5%
MAX_BLOCK_SIZE = 2000  # samples in one distance matrix
THRESHOLD_COUNT = 50  # distance thresholds that are tried
NEAR_TIE = 0.85  # of the best threshold's score
MIN_SEPARATION = 3  # random points on a line, the hardest independent case, score about 1
# As fractions of the median distance: the longest step within a cluster, and the gap between
# unrelated simulations, which must also be MIN_GAP_RATIO median steps.
MAX_STEP, UNRELATED_GAP, MIN_GAP_RATIO = 0.6, 0.45, 2
# A few clusters may be families of independent inputs, so below the safe count they must be
# tighter, and below the minimum they are taken for categories.
MIN_CLUSTER_COUNT, SAFE_COUNT = 3.5, 7
MIN_MERGED_FRACTION, MIN_MERGED_COUNT = 0.1, 6  # independent samples form a few pairs by chance


def find_clusters(x_type: ArrayType, x: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return a cluster index for each sample, or `arange(n)` if the samples look independent.

    `x` has the shape (n, *x_type.shape) and `params` the shape (n, p); either may be empty.
    """
    params = params[:, np.ptp(params, axis=0) > 0].astype(float)
    return _cluster_rows(_sketch_grids(x_type, x), (params - params.mean(0)) / params.std(0))


def _cluster_rows(grid: np.ndarray, params: np.ndarray) -> np.ndarray:
    partitions, no_params = [np.arange(len(grid))], params[:, :0]
    # One geometry at several frequencies is a cluster of the grids alone, and frames that grow or
    # decay are one of their directions.
    directions = grid / (np.linalg.norm(grid, axis=1, keepdims=True) + np.finfo(float).tiny)
    views = [(grid, no_params), (directions, no_params)]
    for grid_features, columns in [*views, (grid, params)] if params.size else views:
        features = np.hstack([grid_features, columns])
        if np.ptp(features, axis=0).any():
            partitions += _iterate_partitions(features, columns)
    best = _select_coarsest(partitions)
    first_rows = np.unique(best, return_index=True)[1]
    if len(first_rows) == len(grid):
        return best
    first_rows.sort()  # clusters may form larger ones, as frames that were each saved twice do
    return _cluster_rows(grid[first_rows], params[first_rows])[np.argsort(best[first_rows])][best]


def _select_coarsest(partitions: list[np.ndarray]) -> np.ndarray:
    """Splitting a cluster leaks and merging two does not, but intervals need LEAST_GROUPS."""
    counts = np.array([labels.max() + 1 for labels in partitions])
    is_preferred = (counts >= MIN_GROUPS) & (counts <= 1.5 * counts.min())
    return partitions[np.lexsort([counts, ~is_preferred])[0]]


def _sketch_grids(x_type: ArrayType, x: np.ndarray) -> np.ndarray:
    """Project standardised grids to at most SKETCH_SIZE features with a total variance near 1."""
    if not x_type.size:
        return np.zeros((len(x), 0))
    centre, unit = x_type.statistics(next(iterate_chunks(x[:: 1 + len(x) // 100])))
    scale = np.where(unit > 0, unit, 1) * math.sqrt(x_type.size)

    def sketch_piece(piece: np.ndarray) -> np.ndarray:
        rows = ((piece - centre) / scale).reshape(len(piece), -1)
        if x_type.size <= SKETCH_SIZE:
            return rows
        return scipy.linalg.clarkson_woodruff_transform(rows.T, SKETCH_SIZE, rng=0).T

    return concatenate_chunks(map(sketch_piece, iterate_chunks(x)))


def _iterate_partitions(features: np.ndarray, params: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the clusters along the row order, and those of single linkage."""
    count = len(features)
    # Frames that are saved in order stay apart even where the simulations converge.
    steps = np.linalg.norm(np.diff(features, axis=0), axis=1)
    sample = features[:: 1 + count // MAX_BLOCK_SIZE]
    median_distance = np.median(scipy.spatial.distance.pdist(sample))
    yield _split_sequence(steps, params, median_distance)

    block_count = math.ceil(count / MAX_BLOCK_SIZE)
    direction = np.random.default_rng(0).normal(size=features.shape[1])
    labels = np.zeros(count, int)
    for block in np.array_split(np.argsort(features @ direction), block_count):
        order, steps = _order_by_spanning_tree(
            scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(features[block]))
        )
        clusters = _split_sequence(steps, params[block[order]], median_distance)
        labels[block[order]] = labels.max() + 1 + clusters
    yield labels - 1


def _order_by_spanning_tree(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Prim's algorithm, in whose order each single-linkage cluster is contiguous.

    Returns the order, shape (n,), and the edge lengths that attach its samples, shape (n - 1,).
    """
    order, steps = [0], []
    nearest, is_visited = distances[0].copy(), np.arange(len(distances)) == 0
    while len(order) < len(distances):
        index = int(np.where(is_visited, np.inf, nearest).argmin())
        order.append(index)
        steps.append(nearest[index])
        is_visited[index] = True
        np.minimum(nearest, distances[index], out=nearest)
    return np.array(order), np.array(steps)


def _split_sequence(steps: np.ndarray, params: np.ndarray, median_distance: float) -> np.ndarray:
    """Cut a sequence of samples wherever `steps` exceeds the best-separating threshold."""
    steps = steps + 1e-12 * steps.max()
    ordered = np.sort(steps)[
        max(math.ceil(MIN_MERGED_FRACTION * len(params)), MIN_MERGED_COUNT) - 1 :
    ]
    jumps = ordered[1:] / ordered[:-1]
    thresholds = ordered[np.argsort(-jumps)[: min(THRESHOLD_COUNT, (jumps > 1 + 1e-6).sum())]]
    scores = np.array([_score_separation(steps, t, median_distance) for t in thresholds])
    if not scores.any():
        return np.arange(len(params))
    near_ties = thresholds[scores >= NEAR_TIE * scores.max()]
    labels = _select_coarsest([np.r_[0, np.cumsum(steps > threshold)] for threshold in near_ties])
    starts = np.unique(labels, return_index=True)[1]
    # Rows that fix one parameter and sweep another are a level, which `factors.py` finds.
    spans = np.maximum.reduceat(params, starts) - np.minimum.reduceat(params, starts)
    is_level = (spans == 0).any(axis=1) & (spans > np.ptp(params, axis=0) / 4).any(axis=1)
    return np.arange(len(params)) if is_level[labels].mean() > 0.5 else labels


def _score_separation(steps: np.ndarray, threshold: float, median_distance: float) -> float:
    """Return the ratio of the clusters' gaps to their longest internal steps, times the fraction
    of samples that the clusters merge; or 0 if independent samples could look the same."""
    is_internal = steps <= threshold
    starts = np.flatnonzero(np.r_[True, ~is_internal])
    sizes = np.diff(starts, append=len(steps) + 1)
    boundaries = np.r_[np.inf, steps[~is_internal], np.inf]
    gaps = np.minimum(boundaries[:-1], boundaries[1:])
    longest = np.maximum.reduceat(np.r_[steps * is_internal, 0], starts)
    gap, longest = (np.average(values, weights=sizes - 1) for values in (gaps, longest))
    score, count = gap / longest * is_internal.mean(), _count_effective_clusters(sizes)
    is_tight = count > MIN_CLUSTER_COUNT and score > MIN_SEPARATION * max(1, SAFE_COUNT / count)
    # Irregularly spaced frames leave long internal steps, but the simulations are unrelated.
    min_gap = max(UNRELATED_GAP * median_distance, MIN_GAP_RATIO * np.median(steps))
    is_loose = gap > min_gap and _count_effective_clusters(sizes - 1) > SAFE_COUNT
    is_close = longest < MAX_STEP * median_distance
    return float(score) if is_close and (is_tight or is_loose) else 0


def _count_effective_clusters(sizes: np.ndarray) -> float:
    return float(sizes.sum() ** 2 / (sizes @ sizes))
