"""A 2D convolution by the convolution theorem, written as real matrix products."""

from typing import Any

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.symmetry.symmetry import Tensor


@register_stored_name("sibcl_tf>FourierConv2D")
class FourierConv2D(keras.Layer):
    """Equals Conv2D(filters, size, padding="same") on a square grid, and has the same weights.

    A 5×5 kernel on 16×16 cells takes 2.6 products an output and channel pair instead of 25.
    """

    def __init__(self, filters: int, size: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.filters, self.size = filters, size

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            (self.size, self.size, shape[-1], self.filters), "glorot_uniform", name="kernel"
        )
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")
        self._from_grid, self._from_kernel, self._to_grid = _make_transforms(shape[1], self.size)

    def call(self, x: Tensor) -> Tensor:
        length, channels = x.shape[1], x.shape[-1]
        terms = len(self._from_grid) ** 2
        grid = _multiply_first_two_axes(self._from_grid, ops.transpose(x, (1, 2, 0, 3)))
        kernel = _multiply_first_two_axes(self._from_kernel, self.kernel)
        products = ops.matmul(
            ops.reshape(grid, (terms, -1, channels)),
            ops.reshape(kernel, (terms, channels, self.filters)),
        )
        y = _multiply_first_two_axes(self._to_grid, products)
        y = ops.reshape(y, (length, length, -1, self.filters))
        return ops.transpose(y, (2, 0, 1, 3)) + self.bias


def _multiply_first_two_axes(matrix: np.ndarray, x: Tensor) -> Tensor:
    new, old = matrix.shape
    rows = ops.matmul(matrix, ops.reshape(x, (old, -1)))
    return ops.matmul(matrix, ops.reshape(rows, (new, old, -1)))


def _make_transforms(length: int, size: int) -> tuple[np.ndarray, ...]:
    """Return X, K and Y such that Y (Xx · Kk) is the correlation of x with k along one axis."""
    period = length + size // 2  # zero padding that prevents circular overlap
    cells, taps = np.arange(length), np.arange(size) - size // 2
    terms = []
    for order in range(period // 2 + 1):
        angle = 2 * np.pi * order / period
        x, k = np.exp(-1j * angle * cells), np.exp(1j * angle * taps)
        if 2 * order % period == 0:
            terms.append((x.real, k.real, x.real / period))
        else:
            # (a + ib)(c + id) from the three products ac, bd and (a + b)(c + d), after Gauss.
            y = 2 * x / period
            terms.append((x.real, k.real, y.real - y.imag))
            terms.append((x.imag, k.imag, -y.real - y.imag))
            terms.append((x.real + x.imag, k.real + k.imag, y.imag))
    from_grid, from_kernel, to_grid = (np.array(rows, "f4") for rows in zip(*terms, strict=True))
    return from_grid, from_kernel, to_grid.T
