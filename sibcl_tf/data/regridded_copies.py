"""Matches inputs to their copies on another grid, as a coarse surrogate set may hold."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.fft

from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks
from sibcl_tf.problems.array_type import ArrayType, Shape
from sibcl_tf.problems.invariances import Invariance, axes_of, point_operations
from sibcl_tf.problems.regridding import area_average, interpolation, sample_linearly

ROUNDING = 1e-5  # of the inputs' spread
# An inexact copy is this much nearer to its original than any other input of either set is.
DISTANCE_RATIO = 0.5
MAX_DISTANCES = 2**22  # in memory at once

# Each gives the (new, old) matrix of one way to put an axis on another grid.
RESAMPLERS: tuple[Callable[[int, int], np.ndarray], ...] = (
    area_average,
    functools.partial(interpolation, periodic=False),
    lambda old, new: sample_linearly(np.arange(new) * old // new, old),
    lambda old, new: sample_linearly((2 * np.arange(new) + 1) * old // (2 * new), old),
    lambda old, new: sample_linearly(np.linspace(0, old - 1, new), old),
)


def match_regridded_copies(
    x_type: ArrayType,
    invariances: tuple[Invariance, ...],
    originals: tuple[np.ndarray, np.ndarray],
    candidates: tuple[np.ndarray, np.ndarray],
) -> dict[int, int]:
    """Map the index of each candidate that is a regridded original to the index of that original.

    Each set is a pair of x and params. A copy has the original's parameters, and under the declared
    symmetries it either equals one of the RESAMPLERS' results, or is within their spread and
    unambiguously nearest.
    """
    shape = x_type.as_grid(candidates[0][:1]).shape[1:-1]
    kind = ArrayType.joining(shape, x_type.words, x_type.dim)
    centre = x_type.as_grid(originals[0][:1]).mean(tuple(range(x_type.dim + 1)), np.float64)
    shifted_axes = [axis + 1 for axis in axes_of("translate", invariances, x_type.dim)]

    def compute_features(grids: np.ndarray) -> np.ndarray:
        grids = grids - centre
        if shifted_axes:  # Fourier moduli, which no shift changes
            grids = np.abs(scipy.fft.fftn(grids, axes=shifted_axes, norm="ortho"))
        return grids.reshape(len(grids), -1)

    versions = [
        concatenate_chunks(
            _resample(x_type.as_grid(piece), shape, resampler)
            for piece in iterate_chunks(originals[0])
        )
        for resampler in RESAMPLERS
    ]
    references = np.stack([compute_features(version) for version in versions])
    spreads = np.linalg.norm(references - references[0], axis=2).max(axis=0)
    tolerance = ROUNDING * np.linalg.norm(references[0], axis=1).mean()
    tables = [np.asarray(params, np.float32) + 0 for _, params in (originals, candidates)]
    param_ids = np.unique(np.concatenate(tables), axis=0, return_inverse=True)[1]
    original_ids, candidate_ids = np.split(param_ids, [len(tables[0])])

    operations = point_operations(invariances, x_type.dim)
    matches: list[tuple[int, float, float]] = []
    nearest_candidates = np.full((2, len(spreads)), np.inf)  # the two least distances of each
    size = max(1, MAX_DISTANCES // (len(operations) * max(len(spreads), kind.size)))
    for start in range(0, len(candidate_ids), size):
        images = kind.images(x_type.as_grid(candidates[0][start : start + size]), operations)
        features = compute_features(images.reshape(-1, *kind.shape))
        distances = functools.reduce(
            np.minimum, (_compute_distances(features, r) for r in references)
        )
        distances = distances.reshape(len(images), len(operations), -1).min(axis=1)
        distances[candidate_ids[start : start + size, None] != original_ids] = np.inf
        nearest_candidates = np.sort(np.vstack([nearest_candidates, distances]), axis=0)[:2]
        least = np.partition(np.c_[distances, np.full(len(distances), np.inf)], 1, axis=1)
        matches += zip(distances.argmin(axis=1), least[:, 0], least[:, 1], strict=True)
    return {
        index: int(original)
        for index, (original, distance, second) in enumerate(matches)
        if distance <= tolerance
        or (
            distance <= spreads[original]
            and distance < DISTANCE_RATIO * min(second, nearest_candidates[1, original])
        )
    }


def _resample(
    grids: np.ndarray, shape: Shape, resampler: Callable[[int, int], np.ndarray]
) -> np.ndarray:
    for axis, length in enumerate(shape, 1):
        matrix = resampler(grids.shape[axis], length)
        grids = np.moveaxis(np.tensordot(grids, matrix, (axis, 1)), -1, axis)
    return grids


def _compute_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squares, 0))
