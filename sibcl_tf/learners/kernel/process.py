"""A Gaussian process on the samples' orbits under a point group, solved block by block.

The covariance of g x_i and h x_j depends only on g⁻¹h. It is therefore block-diagonal, with one
block of at most 3n rows for each irreducible representation of the group.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from scipy.optimize import minimize

from sibcl_tf.learners.cholesky import factorise_covariance, invert_cholesky
from sibcl_tf.learners.kernel.covariance import (
    Hyperparameters,
    compute_covariance,
    evaluate_radial_kernels,
)
from sibcl_tf.model.tuning import KernelConfig, KernelPrior

type Block = tuple[np.ndarray, np.ndarray]  # representation matrices, and targets


def find_irreducible_bases(operations: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each block's basis, (order, d), and its representation matrices, (order, d, d)."""
    order, index = len(operations), {m.tobytes(): i for i, m in enumerate(operations)}
    products = np.array([[index[(a @ b).tobytes()] for b in operations] for a in operations])
    # Multiplying from the left commutes with multiplying from the right, so the eigenspaces of a
    # generic sum of the first are the irreducible subspaces of the second.
    left = np.zeros((order, order))
    left[products, np.arange(order)] = np.random.default_rng(0).normal(size=(order, 1))
    eigenvalues, vectors = np.linalg.eigh(left + left.T)
    for basis in np.split(vectors, np.flatnonzero(np.diff(eigenvalues) > 1e-9) + 1, axis=1):
        yield basis, np.einsum("ga,gmb->mab", basis, basis[products])


class GaussianProcess:
    """A process on n samples and their orbits.

    Args:
        features: The features of each orbit, (n, order, d).
        group_ids: The feature group of each feature, (d,).
        targets: The targets of each orbit, (n, order, size).
        operations: The point group, (order, dim, dim).
    """

    def __init__(
        self,
        features: np.ndarray,
        group_ids: np.ndarray,
        targets: np.ndarray,
        operations: np.ndarray,
    ):
        self._features, self._group_ids, self._size = features, group_ids, targets.shape[-1]
        blocks = [
            (basis[0], matrices, basis.T @ targets)
            for basis, matrices in find_irreducible_bases(operations)
        ]
        largest = max(np.abs(block[2]).max() for block in blocks)
        self._blocks = [block for block in blocks if np.abs(block[2]).max() > 1e-10 * largest]

    def optimize_hyperparameters(
        self, rows: np.ndarray, prior: KernelPrior, config: KernelConfig
    ) -> np.ndarray:
        """Return the log hyperparameters at the posterior mode for the samples `rows`."""
        count = self._group_ids.max() + 1
        medians = np.repeat([prior.radial / count, prior.linear / count], count)
        mean = np.log(np.r_[medians, 1, 1, config.noise_median])
        std = np.r_[np.full(len(mean) - 1, config.log_weight_std), config.log_noise_std]
        blocks = self._compress_targets(rows)
        likelihood = MarginalLikelihood(self._features[rows], self._group_ids, blocks)

        def compute_loss(log_values: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = likelihood.compute_loss(Hyperparameters.from_log_values(log_values))
            z = (log_values - mean) / std
            return value + z @ z / 2, gradient * np.exp(log_values) + z / std

        bounds, iterations = np.c_[mean - 8 * std, mean + 15], config.max_iterations
        options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-5, "maxcor": 30}
        return minimize(compute_loss, mean, jac=True, bounds=bounds, options=options).x

    def expand_to_features(self, log_values: np.ndarray) -> Hyperparameters:
        radial, linear, amplitudes = Hyperparameters.from_log_values(log_values)
        return Hyperparameters(radial[self._group_ids], linear[self._group_ids], amplitudes)

    def solve_coefficients(self, weights: Hyperparameters, rows: np.ndarray) -> np.ndarray:
        """Return α, (len(rows), size), for which a prediction is Σ_g ρ(g) Σ_i k(x, g x_i) α_i."""
        total = np.zeros((len(rows), self._size))
        for identity, _, solution in self._solve_blocks(weights, rows):
            total += identity @ solution
        return total

    def compute_leave_group_out_residuals(
        self, weights: Hyperparameters, rows: np.ndarray, groups: list[np.ndarray]
    ) -> np.ndarray:
        """Return each group's targets minus their prediction from the other `rows`.

        `groups` holds indices into `rows`. The result has the shape (len(rows), size).
        """
        total = np.zeros((len(rows), self._size))
        for identity, factor, solution in self._solve_blocks(weights, rows):
            inverse, width = invert_cholesky(factor), len(identity)
            for group in groups:
                indices = (group[:, None] * width + np.arange(width)).ravel()
                rhs = solution[group].reshape(len(indices), -1)
                residual = np.linalg.solve(inverse[np.ix_(indices, indices)], rhs)
                total[group] += identity @ residual.reshape(len(group), width, -1)
        return total

    def _solve_blocks(self, weights: Hyperparameters, rows: np.ndarray) -> Iterator[tuple]:
        orbit = self._features[rows].swapaxes(0, 1)
        matrices = np.stack([compute_covariance(orbit[0], other, weights) for other in orbit])
        for identity, representation, targets in self._blocks:
            factor = _factorise_block(matrices, representation, weights.amplitudes[2])
            rhs = targets[rows].reshape(len(factor), -1)
            solution = scipy.linalg.cho_solve((factor, True), rhs)
            yield identity, factor, solution.reshape(len(rows), len(identity), -1)

    def _compress_targets(self, rows: np.ndarray) -> list[Block]:
        """Return each block's representation, and a narrow Y with the same YYᵀ as its targets."""
        blocks = []
        for _, representation, targets in self._blocks:
            columns = targets[rows].reshape(-1, self._size)
            if self._size > len(columns):
                columns = scipy.linalg.qr(columns.T, mode="r")[0][: len(columns)].T
            if columns.any():
                blocks.append((representation, columns))
        return blocks


class MarginalLikelihood:
    """The negative log marginal likelihood, with each block's scale profiled out."""

    def __init__(self, features: np.ndarray, group_ids: np.ndarray, blocks: list[Block]):
        count, order, _ = features.shape
        orbit, self._shape = features.transpose(1, 0, 2), (order, count, count)
        grouped = [orbit[:, :, group_ids == group_id] for group_id in range(group_ids.max() + 1)]
        self._products = np.stack([(f[0] @ f.transpose(0, 2, 1)).ravel() for f in grouped])
        self._norms = np.stack([(f[0] ** 2).sum(axis=1) for f in grouped])
        # Weight the likelihood by the effective number of independent outputs.
        powers = np.array([(y**2).sum() for _, y in blocks])
        rank = powers.sum() ** 2 / max(1e-300, sum(((y.T @ y) ** 2).sum() for _, y in blocks))
        self._blocks = list(zip(blocks, rank * powers / (powers.sum() or 1), strict=True))

    def compute_loss(self, weights: Hyperparameters) -> tuple[float, np.ndarray]:
        """Return the loss, and its gradient with respect to the concatenated `weights`."""
        weighted = np.stack(weights[:2]) @ self._products
        products, linear = weighted.reshape(2, *self._shape)
        norms = weights.inverse_squared_lengthscales @ self._norms
        matern, gaussian, d_matern = evaluate_radial_kernels(norms[:, None] + norms - 2 * products)
        a, b, noise = weights.amplitudes
        matrices = a * matern + b * gaussian + linear + 1
        value, d_matrices, d_noise = 0.0, np.zeros(self._shape), 0.0
        for (representation, y), weight in self._blocks:
            factor = _factorise_block(matrices, representation, noise)
            solution = scipy.linalg.cho_solve((factor, True), y, check_finite=False)
            quadratic = (y * solution).sum()
            value += weight * (len(y) / 2 * math.log(quadratic) + np.log(np.diag(factor)).sum())
            inverse = invert_cholesky(factor)
            d_block = weight / 2 * (inverse - len(y) / quadratic * solution @ solution.T)
            d_noise += np.trace(d_block)
            split = d_block.reshape(self._shape[1], -1, self._shape[1], representation.shape[1])
            d_matrices += np.tensordot(representation, split, ((1, 2), (1, 3)))
        d_squared = d_matrices * (a * d_matern() - b / 2 * gaussian)
        d_weights = np.stack([-2 * d_squared, d_matrices]).reshape(2, -1) @ self._products.T
        d_weights[0] += self._norms @ (d_squared.sum(axis=(0, 1)) + d_squared.sum(axis=(0, 2)))
        d_amplitudes = (d_matrices * matern).sum(), (d_matrices * gaussian).sum(), d_noise
        return value, np.r_[d_weights.ravel(), d_amplitudes]


def _factorise_block(matrices: np.ndarray, representation: np.ndarray, noise: float) -> np.ndarray:
    """Return the Cholesky factor of Σ_g K_g ⊗ D(g) + noise."""
    size = matrices.shape[1] * representation.shape[1]
    block = np.tensordot(matrices, representation, (0, 0)).transpose(0, 2, 1, 3).reshape(size, size)
    return factorise_covariance(block, noise, len(matrices) * np.trace(matrices[0]))
