"""A canonical position for all shifts of an input, which makes any network shift-invariant."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.symmetry.symmetry import Complex, Tensor

TIE_BREAKER = 1e-7  # the standard deviation of the noise in the template
TIE_TOLERANCE = 1e-14


class TranslationCanonicalizer:
    """The shifts of x, (batch, *grid, channels), along `axes` that best match a template.

    The template is the first harmonic, with its maximum at the centre of each axis. Its noise
    breaks ties for inputs without that harmonic, so shifts tie only if they give the same array.
    Tied shifts are averaged, which gives a field label the periodicity of its input.
    """

    def __init__(self, x: Tensor, axes: Sequence[int]):
        self._axes = [axis + 1 for axis in axes]
        grid_axes = tuple(range(1, len(x.shape) - 1))
        x = ops.cast(x, "float64")
        x -= ops.mean(x, grid_axes, keepdims=True)
        template = TIE_BREAKER * np.random.RandomState(0).standard_normal((1, *x.shape[1:]))
        for axis in self._axes:
            position = np.indices(template.shape, sparse=True)[axis] - (x.shape[axis] - 1) / 2
            template += np.cos(2 * np.pi * position / x.shape[axis])
        conjugate = np.fft.fftn(template, axes=self._axes).conj()
        others = [axis for axis in range(1, len(x.shape)) if axis not in self._axes]
        products = _multiply_complex(self._compute_fft(x), (conjugate.real, conjugate.imag))
        real, imag = (ops.sum(part, others, keepdims=True) for part in products)
        scores = self._compute_inverse_fft((real, imag))
        tolerance = TIE_TOLERANCE * ops.sum(ops.abs(x), (*grid_axes, -1), keepdims=True)
        best = ops.cast(scores >= ops.max(scores, self._axes, keepdims=True) - tolerance, "float64")
        self._shifts = self._compute_fft(best / ops.sum(best, self._axes, keepdims=True))

    def apply(self, values: Tensor) -> Tensor:
        return self._convolve(values, (self._shifts[0], -self._shifts[1]))

    def undo(self, values: Tensor) -> Tensor:
        return self._convolve(values, self._shifts)

    def _convolve(self, values: Tensor, shifts: Complex) -> Tensor:
        transformed = self._compute_inverse_fft(
            _multiply_complex(self._compute_fft(ops.cast(values, "float64")), shifts)
        )
        return ops.cast(transformed, values.dtype)

    def _compute_fft(self, real: Tensor, imag: Tensor | None = None) -> Complex:
        parts = real, ops.zeros_like(real) if imag is None else imag
        for axis in self._axes:
            real, imag = ops.fft(tuple(ops.swapaxes(part, axis, -1) for part in parts))
            parts = ops.swapaxes(real, axis, -1), ops.swapaxes(imag, axis, -1)
        return parts

    def _compute_inverse_fft(self, spectrum: Complex) -> Tensor:
        real = self._compute_fft(spectrum[0], -spectrum[1])[0]
        return real / float(np.prod([real.shape[axis] for axis in self._axes]))


def _multiply_complex(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
