"""One Gaussian process on some outputs: its tuning, cross-validation and coefficients."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from sibcl_tf.learners.cholesky import factorise_covariance
from sibcl_tf.learners.table.covariance import compute_covariance, invert_box_cox
from sibcl_tf.learners.table.observations import Observations
from sibcl_tf.learners.table.posterior import Hyperparameters, Posterior

# More than MAX_SOLVED observations are projected on fewer, and n samples are tuned on 6√n. Both
# numbers fall with the count of the blocks of outputs, so that the total cost stays about the same.
MIN_SOLVED, MAX_SOLVED = 500, 2000
MIN_TUNED, TUNED_PER_ROOT = 240, 6
CHUNK_ENTRIES = 2**16  # of a covariance matrix
# The three-point Gauss–Hermite rule, which averages an inverse label warp over the noise.
NOISE_NODES, NOISE_WEIGHTS = (-math.sqrt(3), 0, math.sqrt(3)), (1 / 6, 2 / 3, 1 / 6)


class Solution(NamedTuple):
    """A process that predicts centre + k(x, points) @ coefficients, before the label's warp."""

    hyperparameters: Hyperparameters
    embedding: dict[str, np.ndarray]  # of the points
    coefficients: np.ndarray  # (points, k)
    centre: np.ndarray  # (k,)
    noise_std: float  # of a warped label
    unit: float  # of the label


def restore_labels(warped: Any, exponent: Any, noise_std: Any, unit: Any, xp: Any = np) -> Any:
    """Return the mean of a noisy label from the mean of its warp."""
    rule = zip(NOISE_NODES, NOISE_WEIGHTS, strict=True)
    return unit * sum(w * invert_box_cox(warped + z * noise_std, exponent, xp) for z, w in rule)


class Process:
    """`data` has the samples' values first, in a random order. `parent` centres the prior."""

    def __init__(
        self,
        data: Observations,
        posterior: Posterior,
        block_count: int,
        parent: Process | None = None,
    ):
        self.data, self.posterior, self._parent = data, posterior, parent
        tuned = TUNED_PER_ROOT * math.sqrt(data.sample_ids.max()) / math.cbrt(block_count)
        self._max_tuned, self._max_solved = max(MIN_TUNED, int(tuned)), MAX_SOLVED
        if len(data) > MAX_SOLVED:
            self._max_solved = max(MIN_SOLVED, int(MAX_SOLVED / math.sqrt(block_count)))
        self._modes: dict[bytes, tuple[np.ndarray, float]] = {}

    def tune(self, is_held_out: np.ndarray) -> tuple[np.ndarray, float]:
        """Return `Posterior.find_mode` for the first observations of the other samples."""
        rows = np.flatnonzero(~is_held_out[self.data.sample_ids])[: self._max_tuned]
        if (key := rows.tobytes()) not in self._modes:
            mean = (
                self.posterior.shrink_mode(self._parent.tune(is_held_out)[0]) if self._parent else 0
            )
            self._modes[key] = self.posterior.find_mode(self.data[rows], mean)
        return self._modes[key]

    def cross_validate(self, folds: np.ndarray, groups: np.ndarray, retune: bool) -> np.ndarray:
        """Predict each sample, (n, k), from the other groups, tuned without its fold if `retune`.

        The samples of the fold −1 are not predicted.
        """
        masks: dict[bytes, np.ndarray] = {}
        for fold in range(folds.max() + 1):
            key = self.tune((folds == fold) & retune)[0].tobytes()
            masks[key] = masks.get(key, False) | (folds == fold)
        predicted = np.zeros((len(folds), self.data.values.shape[1]))
        for key, mask in masks.items():
            solution, warped = self.solve(np.frombuffer(key), np.where(mask, groups, -1))
            exponent = solution.hyperparameters.label_exponent
            labels = restore_labels(warped, exponent, solution.noise_std, solution.unit)
            predicted[mask] = labels[mask]
        return predicted

    def solve(
        self, vector: np.ndarray, groups: np.ndarray | None = None, mask: np.ndarray | None = None
    ) -> tuple[Solution, np.ndarray]:
        """Return the solution, and the warped label of each sample as the other groups predict it.

        `groups`, (n,), is −1 for a sample whose prediction is not needed. Without `groups`, `mask`
        may select the samples to fit.
        """
        data = self.data if mask is None else self.data[mask[self.data.sample_ids]]
        groups = np.full(data.sample_ids.max() + 1, -1) if groups is None else groups
        h, is_base = self.posterior.unpack(vector), data.parameter_ids < 0
        embedding, (targets, centre) = (
            h.embed(data.inputs),
            self.posterior.compute_targets(data, h.label_exponent),
        )
        inducing = data[np.arange(min(len(data), self._max_solved))]
        points = {role: values[: len(inducing)] for role, values in embedding.items()}
        covariance, step = np.empty((len(data), len(inducing))), CHUNK_ENTRIES // len(inducing)
        for start in range(0, len(data), step):
            chunk = {role: values[start : start + step] for role, values in embedding.items()}
            covariance[start : start + step] = compute_covariance(chunk, points, h.amplitudes)[0]
        covariance = inducing.observe(data.observe(covariance).T).T
        solve = _solve_exactly if len(data) == len(inducing) else _solve_with_inducing_points
        noise, observation_groups = h.noise[data.parameter_ids], groups[data.sample_ids]
        coefficients, weighted, list_precisions = solve(covariance, noise, targets)
        ranked = np.argsort(observation_groups, kind="stable")[(observation_groups < 0).sum() :]
        residuals, starts = (
            np.zeros(targets.shape),
            np.flatnonzero(np.diff(observation_groups[ranked])) + 1,
        )
        for rows, precision in zip(
            np.split(ranked, starts), list_precisions(ranked, starts), strict=True
        ):
            residuals[rows] = np.linalg.solve(precision, weighted[rows])
        warped = np.empty((len(groups), targets.shape[1]))
        warped[data.sample_ids[is_base]] = (targets - residuals + centre)[is_base]
        noise_std = math.sqrt(h.noise[-1] * abs(np.vdot(targets, weighted)) / targets.size)
        coefficients = inducing.observe(coefficients, transpose=True)
        unit = self.posterior.label_warp.unit
        return Solution(h, points, coefficients, centre, noise_std, unit), warped


def _solve_exactly(covariance: np.ndarray, noise: np.ndarray, targets: np.ndarray) -> tuple:
    """Return the coefficients, the precision matrix times `targets`, and a function that lists
    its diagonal blocks for `rows`, which are split at `starts`."""
    factor = factorise_covariance(covariance, noise)
    solution = scipy.linalg.cho_solve((factor, True), targets)

    def list_precisions(rows: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        columns = np.equal.outer(rows, np.arange(len(factor))).T.astype(float)
        roots = scipy.linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
        return [root.T @ root for root in np.hsplit(roots, starts)]

    return solution, solution, list_precisions


def _solve_with_inducing_points(
    covariance: np.ndarray, noise: np.ndarray, targets: np.ndarray
) -> tuple:
    """`_solve_exactly` with the covariance's Nyström approximation from its first rows."""
    size, root = covariance.shape[1], np.sqrt(noise)[:, None]
    prior = factorise_covariance(covariance[:size], noise[:size] / len(noise))
    basis = scipy.linalg.solve_triangular(prior, covariance.T, lower=True, overwrite_b=True)
    basis /= root.T
    factor = factorise_covariance(basis @ basis.T, np.ones(size))
    basis = scipy.linalg.solve_triangular(factor, basis, lower=True, overwrite_b=True).T
    coefficients = projected = basis.T @ (targets / root)
    for triangle in (factor, prior):
        coefficients = scipy.linalg.solve_triangular(triangle, coefficients, "T", lower=True)

    def list_precisions(rows: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
        for block in np.split(rows, starts):
            yield (np.eye(len(block)) - basis[block] @ basis[block].T) / root[block] / root[block].T

    return coefficients, (targets / root - basis @ projected) / root, list_precisions
