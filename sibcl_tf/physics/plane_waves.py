"""The plane waves of a cell's own grid.

A field is a row of coefficients, one for each wave, shortest G first.
"""

import functools

import numpy as np
import scipy.fft

from sibcl_tf.physics.lattice import folded, reciprocal, shortest_basis, shortest_images
from sibcl_tf.physics.reduced_problem import monomials, single_precision


class PlaneWaves:
    """The waves of one cell. Their coefficients are real if it is centrosymmetric."""

    def __init__(self, eps: np.ndarray, lattice: np.ndarray) -> None:
        self.shape, self.lattice = eps.shape, lattice
        self.is_real = np.array_equal(eps, eps[::-1, ::-1])
        self.orders, self.kinetic_terms = _waves(eps.shape, tuple(lattice.ravel()))
        self.shortest, self.second_shortest = np.hypot(*shortest_basis(reciprocal(lattice)).T)
        self._slots = np.ravel_multi_index(tuple(self.orders.T), eps.shape, mode="wrap")
        self._waves_of_slots = np.argsort(self._slots)
        # Phases are measured from the centre of the array, about which ε may be even.
        self._phases = np.exp(-1j * np.pi * (self.orders @ (1 - 1 / np.array(eps.shape))))

    def kinetic(self, k_points: np.ndarray) -> np.ndarray:
        """|k+G|², of shape (k-points, waves)."""
        return monomials(k_points, len(self.kinetic_terms)) @ self.kinetic_terms

    def matrix(self, pixels: np.ndarray, count: int) -> np.ndarray:
        """The product with `pixels`, f(G − G′), among the `count` shortest waves."""
        x, y = (np.subtract.outer(order, order) for order in self.orders[:count].T)
        matrix = scipy.fft.fft2(pixels, norm="forward")[x % self.shape[0], y % self.shape[1]]
        matrix *= np.outer(self._phases[:count].conj(), self._phases[:count])
        return matrix.real if self.is_real else matrix

    def multiply(self, pixels: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """The product of a matrix in each pixel, (m, n, *shape), with fields (n, count, waves).

        The result has shape (m, count, waves), and the precision of the fields.
        """
        count, phases = fields.shape[1], like(self._phases, fields)
        if self.is_real:
            # The product keeps real fields real, so two of them can share one transform.
            packed = fields[:, ::2].astype(np.result_type(fields, np.complex64))
            packed.imag[:, : count // 2] = fields[:, 1::2]
            packed *= phases
        else:
            packed = fields * phases
        grid = packed.take(self._waves_of_slots, axis=-1).reshape(len(fields), -1, *self.shape)
        grid = scipy.fft.ifft2(grid, overwrite_x=True)
        product = pixels[:, 0, None] * grid[0]
        for column in range(1, len(fields)):
            product += pixels[:, column, None] * grid[column]
        product = scipy.fft.fft2(product, overwrite_x=True).reshape(*product.shape[:2], -1)
        product = product.take(self._slots, axis=-1)
        product *= phases.conj()
        if self.is_real:
            pairs = np.stack([product.real, product.imag], axis=2)
            return pairs.reshape(len(pixels), -1, product.shape[-1])[:, :count]
        return product


def like(values: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """The values in the precision of the fields."""
    return single_precision(values) if fields.real.dtype == np.float32 else values


@functools.lru_cache(maxsize=8)
def _waves(shape: tuple[int, ...], lattice: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The integer orders of each G, and the terms (G², 2Gx, 2Gy, 1) of |k+G|²."""
    vectors = np.reshape(lattice, (2, 2))
    basis, sizes = reciprocal(vectors), np.array(shape)
    waves = (np.indices(shape).reshape(2, -1).T - sizes // 2) @ basis
    # Orders that differ by the size of the grid are one wave on it, and the shortest G stands for
    # them. Where several are shortest, as ±size/2 are, the wave gets the mean of their energies,
    # which keeps ω(−k) = ω(k) and the point group exact.
    aliases, is_shortest = shortest_images(waves, sizes[:, None] * basis)
    mean = aliases.mean(axis=0, where=is_shortest[..., None])
    waves = folded(waves, sizes[:, None] * basis)
    terms = np.vstack([(waves**2).sum(axis=1), 2 * mean.T, np.ones(len(waves))])
    order = np.argsort(terms[0], kind="stable")
    return np.round(waves[order] @ vectors.T).astype(int), terms.take(order, axis=1)
