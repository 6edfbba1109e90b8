"""The symmetries that `--invariances` names, whether a grid allows them, and their matrices."""

import itertools
from typing import NamedTuple

import numpy as np

from sibcl_tf.errors import InputError

POINT_KINDS = ("rotate", "mirror", "flip", "transpose")
KINDS = (*POINT_KINDS, "translate", "scale")


class Invariance(NamedTuple):
    kind: str
    axis: int | None = None

    def __str__(self) -> str:
        return self.kind if self.axis is None else f"{self.kind}:{self.axis}"


def parse_invariances(text: str, grid_shape: tuple[int, ...]) -> tuple[Invariance, ...]:
    if text == "none":
        return ()
    return tuple(_parse_one(item.strip(), grid_shape) for item in text.split(","))


def axes_of(kind: str, invariances: tuple[Invariance, ...], dim: int) -> tuple[int, ...]:
    """The axes for which `kind` is declared."""
    declared = {invariance.axis for invariance in invariances if invariance.kind == kind}
    return tuple(axis for axis in range(dim) if axis in declared or None in declared)


def periodic_axes(
    is_periodic: bool, invariances: tuple[Invariance, ...], dim: int
) -> tuple[bool, ...]:
    """Whether each axis closes on itself: all if the grid `wraps`, else those with translation."""
    shifted = axes_of("translate", invariances, dim)
    return tuple(is_periodic or axis in shifted for axis in range(dim))


def _parse_one(text: str, grid_shape: tuple[int, ...]) -> Invariance:
    kind, limited, axis_text = text.partition(":")
    dim = len(grid_shape)
    if kind not in KINDS:
        raise InputError(f"Unknown invariance {text!r}; list any of {', '.join(KINDS)}, or none.")
    if not dim:
        raise InputError(f"The invariance {text!r} needs a grid, but there is no x.")
    takes_axis = kind in ("flip", "translate") or (kind in ("rotate", "transpose") and dim == 3)
    if limited and not takes_axis:
        raise InputError(f"The invariance {text!r} takes no axis on a {dim}D grid.")
    if limited and axis_text not in map(str, range(dim)):
        raise InputError(f"The invariance {text!r} needs an axis from 0 to {dim - 1}.")
    axis = int(axis_text) if limited else None
    if kind in ("rotate", "transpose") and dim == 1:
        raise InputError(f"A 1D grid has no {kind!r}; its reversal is --invariances=flip.")
    exchanged_sizes = {size for other, size in enumerate(grid_shape) if other != axis}
    if kind in ("rotate", "mirror", "transpose") and len(exchanged_sizes) > 1:
        raise InputError(
            f"The invariance {text!r} exchanges axes, which a grid of shape {grid_shape} forbids; "
            "flip mirrors each axis in itself."
        )
    return Invariance(kind, axis)


def point_operations(
    invariances: tuple[Invariance, ...], dim: int, closed: bool = True
) -> np.ndarray:
    """The declared signed permutation matrices, identity first; with their products if `closed`.

    Mirrors alone are no group, since two of them make a rotation. An ablation wants just them,
    while an average over the orbit needs the group.
    """
    if not dim:
        return np.zeros((1, 0, 0), int)
    candidates = [
        np.eye(dim, dtype=int)[list(order)] * signs
        for order in itertools.permutations(range(dim))
        for signs in itertools.product((1, -1), repeat=dim)
    ]
    found = {candidates[0].tobytes()}
    found |= {m.tobytes() for m in candidates if any(_is_of_kind(m, i) for i in invariances)}
    while True:
        operations = [matrix for matrix in candidates if matrix.tobytes() in found]
        products = {(a @ b).tobytes() for a in operations for b in operations}
        if not closed or products <= found:
            return np.array(operations)
        found |= products


def _is_of_kind(matrix: np.ndarray, invariance: Invariance) -> bool:
    kind, axis = invariance
    proper, diagonal = np.linalg.det(matrix) > 0, np.diag(matrix)
    if kind == "rotate":
        return proper and (axis is None or diagonal[axis] == 1)
    if kind == "mirror":
        return not proper and diagonal.sum() == len(matrix) - 2
    if kind == "flip":
        return all(diagonal) and (axis is None or all(np.delete(diagonal, axis) == 1))
    if kind == "transpose":
        swaps_two = matrix.min() == 0 and diagonal.sum() == len(matrix) - 2
        return swaps_two and (axis is None or diagonal[axis] == 1)
    return False


def source_cells(operations: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each operation g, the cell at g⁻¹r of each cell r, with r measured from the centre."""
    extent = np.array(shape)[:, None] - 1
    doubled = 2 * np.indices(shape).reshape(len(shape), -1) - extent
    sources = [np.ravel_multi_index((g.T @ doubled + extent) // 2, shape) for g in operations]
    return np.array(sources, np.int32)
