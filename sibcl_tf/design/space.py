"""The feasible grids, and the projection to them from unconstrained latent fields."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from sibcl_tf.design.bounds import resolve_bounds
from sibcl_tf.errors import InputError
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import POINT_KINDS, parse_invariances, point_operations

MEAN_TOLERANCE = 0.003  # of the bounds' range; a `feature_size` can rule out the exact mean
MORPHOLOGY_PASSES = 2
BISECTION_STEPS, MORPHOLOGY_BISECTION_STEPS = 50, 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Constraints:
    bounds: Any = None  # in a form of `resolve_bounds`; by default each channel's labelled range
    mean: float | None = None
    binary: bool = False  # every cell is at one of its bounds
    feature_size: int = 1  # in cells
    symmetry: str = "none"
    input_constraints: Any = ()  # of parameters: SciPy's LinearConstraint and NonlinearConstraint
    output_bounds: Any = None  # in the form of `parse_output_bounds`


def check_mean(mean: Any, low: float, high: float) -> None:
    if not (isinstance(mean, numbers.Real) and low <= float(mean) <= high):
        raise InputError(f"`mean` must be within the bounds, {low:g} to {high:g}; got {mean}.")


class Space:
    """A latent field has the shape of a sample; its values −1 and 1 map to the bounds."""

    def __init__(
        self,
        array_type: ArrayType,
        periodic: Sequence[bool],
        training_inputs: np.ndarray,
        constraints: Constraints,
    ):
        self.array_type, self._constraints, self._periodic = array_type, constraints, periodic
        self._low, self._high = resolve_bounds(array_type, training_inputs, constraints.bounds)
        self.bounds, self.span = (self._low, self._high), self._high - self._low
        low, high, shape = self._low.mean(), self._high.mean(), array_type.grid_shape
        mean, size = constraints.mean, constraints.feature_size
        if mean is not None:
            check_mean(mean, low, high)
        max_size = max(1, max(shape, default=0) // 2)
        if size not in range(1, max_size + 1):
            raise InputError(f"`feature_size` must be 1 to {max_size} cells; got {size}.")
        symmetries = parse_invariances(constraints.symmetry, shape)
        if any(symmetry.kind not in POINT_KINDS for symmetry in symmetries):
            raise InputError(
                f"`symmetry` must consist of {', '.join(POINT_KINDS)}; got {constraints.symmetry}."
            )
        self._operations = point_operations(symmetries, array_type.dim)
        for bound in (self._low, self._high) if not array_type.has_directions else ():
            if not np.allclose(self._symmetrise(bound), bound):
                raise InputError(f"`bounds` must have the symmetry '{constraints.symmetry}'.")

    @property
    def is_binary(self) -> bool:
        return self._constraints.binary

    def to_field(self, x: np.ndarray) -> np.ndarray:
        return 2 * np.divide(x - self._low, self.span, out=0.5 + 0 * x, where=self.span > 0) - 1

    def smooth(self, field: np.ndarray, widths: Sequence[float]) -> np.ndarray:
        """Apply a Gaussian filter with `widths` in cells, one per axis, and symmetrise."""
        if widths := list(widths):
            modes = ["wrap" if is_periodic else "reflect" for is_periodic in self._periodic]
            axes = self.array_type.grid_axes
            field = scipy.ndimage.gaussian_filter(field, widths, mode=modes, axes=axes)
        return self._symmetrise(field)

    def project_direction(self, direction: np.ndarray, field: np.ndarray) -> np.ndarray:
        """Remove the parts of `direction` that would change a fixed mean or cross a bound."""
        free = self.span > 0
        if self._constraints.mean is not None:
            inside = free & (self.is_binary | (np.abs(field) < 1))
            direction = direction - direction[inside if inside.any() else free].mean()
        return direction * (free & (self.is_binary | (np.abs(field) < 1) | (direction * field < 0)))

    def to_design(self, field: np.ndarray) -> np.ndarray | None:
        """Return the design of `field`, offset to give the mean; None if it is infeasible."""
        size, mean = self._constraints.feature_size, self._constraints.mean
        if not self.is_binary:
            field = self.smooth(field, [(size - 1) / 2] * self.array_type.dim)
            return self._match_mean(lambda s: np.clip(field + s, -1, 1), field, BISECTION_STEPS)
        # Symmetric cells must be exactly equal, or the threshold could separate them.
        field = self._symmetrise(field).astype("f4").astype(float)
        step_count = BISECTION_STEPS // 2 if size == 1 else MORPHOLOGY_BISECTION_STEPS
        x = self._match_mean(lambda s: self._binarise(field + s), field, step_count)
        cells, tolerance = x > self._low, max(MEAN_TOLERANCE, len(self._operations) / x.size)
        if mean is not None and abs(x.mean() - mean) > tolerance * self.span.mean():
            return None
        mismatches = ((self._apply_opening(c) != c)[self.span > 0].any() for c in (cells, ~cells))
        return None if any(mismatches) else x

    def _match_mean(
        self, apply_offset: Callable[[float], np.ndarray], field: np.ndarray, step_count: int
    ) -> np.ndarray:
        def make_design(offset: float) -> np.ndarray:
            fraction = (apply_offset(offset) + 1) / 2
            return np.clip((1 - fraction) * self._low + fraction * self._high, *self.bounds)

        if (mean := self._constraints.mean) is None:
            return make_design(0)
        bracket = [-field.max() - 1, -field.min() + 1]
        for _ in range(step_count):
            bracket[int(make_design(sum(bracket) / 2).mean() > mean)] = sum(bracket) / 2
        return min(map(make_design, bracket), key=lambda x: abs(x.mean() - mean))

    def _binarise(self, field: np.ndarray) -> np.ndarray:
        """Return the sign of `field`, without features smaller than `feature_size`."""
        cells = field > 0
        for _ in range(MORPHOLOGY_PASSES):
            cells = ~self._apply_opening(~self._apply_opening(cells))
        return 2.0 * cells - 1

    def _apply_opening(self, cells: np.ndarray) -> np.ndarray:
        """Return the morphological opening of `cells` by a box of side `feature_size`."""
        if self._constraints.feature_size == 1:
            return cells
        erode, dilate = scipy.ndimage.minimum_filter1d, scipy.ndimage.maximum_filter1d
        for apply_filter in (erode, dilate):
            for axis, is_periodic in zip(self.array_type.grid_axes, self._periodic, strict=True):
                size = int(min(self._constraints.feature_size, cells.shape[axis]))
                origin = size % 2 - 1 if apply_filter is dilate else 0
                mode = "wrap" if is_periodic else "constant"
                cells = apply_filter(cells, size, axis, mode=mode, origin=origin)
        return cells

    def _symmetrise(self, field: np.ndarray) -> np.ndarray:
        if len(self._operations) == 1:
            return field
        orbit = self.array_type.images(field[None], self._operations)
        return orbit.mean(axis=1).reshape(field.shape)
