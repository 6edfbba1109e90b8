"""Detects inputs that are equivalent under the declared symmetries."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np
import scipy.fft

from sibcl_tf.problems.invariances import Invariance, axes_of, point_operations
from sibcl_tf.problems.layout import Layout

SCALED_DECIMALS = 4  # a rescaled copy is equal only to rounding


class CanonicalHasher:
    """Hashes an input's canonical form, so that all inputs of one orbit have the same key.

    The canonical form is the orbit element that correlates best with a fixed random pattern. Two
    elements tie only if they are the same array.
    """

    def __init__(self, layout: Layout, invariances: tuple[Invariance, ...], *grids: np.ndarray):
        """If any of `grids` is float32, all inputs are compared in float32."""
        self._array_type, self._is_scale_invariant = layout.x, Invariance("scale") in invariances
        self._dtype = np.float32 if any(x.dtype == np.float32 for x in grids) else np.float64
        self._sources, self._signs = layout.x.table(point_operations(invariances, layout.dim))
        self._axes = [axis + 1 for axis in axes_of("translate", invariances, layout.dim)]
        pattern = np.random.default_rng(0).normal(size=(1, *layout.grid_shape, layout.x.channels))
        self._pattern = scipy.fft.rfftn(pattern, axes=self._axes).conj() if self._axes else pattern
        # Without translations, transform the pattern once instead of every sample.
        flat = self._array_type.from_grid(pattern).ravel()
        self._pattern_orbit = np.zeros(self._sources.shape)
        np.put_along_axis(self._pattern_orbit, self._sources, self._signs * flat, axis=1)

    def compute_keys(self, x: np.ndarray, params: np.ndarray) -> Iterator[bytes]:
        for grid, sample_params in zip(x, params, strict=True):
            canonical = self._canonicalize(grid.astype(self._dtype).astype(float))
            # Adding 0.0 turns −0.0 into 0.0, so that equal values have equal bytes.
            parts = canonical, sample_params.astype(float)
            yield hashlib.sha256(b"".join((part + 0.0).tobytes() for part in parts)).digest()

    def make_duplicate_filter(
        self, x: np.ndarray, params: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], bool]:
        """Return a predicate that rejects duplicates of these inputs or of one it accepted."""
        seen_keys = set(self.compute_keys(x, params.astype(np.float32)))

        def is_new(grid: np.ndarray, sample_params: np.ndarray) -> bool:
            (key,) = self.compute_keys(grid[None], sample_params[None].astype(np.float32))
            is_duplicate = key in seen_keys
            seen_keys.add(key)
            return not is_duplicate

        return is_new

    def _canonicalize(self, x: np.ndarray) -> np.ndarray:
        flat = x.ravel()
        if len(self._sources) == 1 and not self._axes and not self._is_scale_invariant:
            return flat
        if self._axes:
            orbit = (flat[self._sources] * self._signs).reshape(-1, *x.shape)
            orbit = self._array_type.as_grid(orbit)
            spectra = scipy.fft.rfftn(orbit - orbit.mean(), axes=self._axes) * self._pattern
            summed_axes = tuple(axis for axis in range(1, orbit.ndim) if axis not in self._axes)
            lengths = [orbit.shape[axis] for axis in self._axes]
            scores = scipy.fft.irfftn(spectra.sum(summed_axes, keepdims=True), lengths, self._axes)
            operation, *shifts = np.unravel_index(scores.argmax(), scores.shape)
            canonical = np.roll(orbit[operation], np.negative(shifts), range(len(shifts))).ravel()
        else:
            scores = self._pattern_orbit @ flat
            canonical = flat[self._sources[scores.argmax()]] * self._signs[scores.argmax()]
        if not self._is_scale_invariant:
            return canonical
        deviation = (canonical / canonical.mean() - 1) / np.sqrt(canonical.size)
        norm = np.linalg.norm(deviation) + 1e-6
        return np.round([np.log(norm), deviation @ self._pattern_orbit[0] / norm], SCALED_DECIMALS)
