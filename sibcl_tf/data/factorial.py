"""Expands a factorial sweep, stored as its axes and an N-d label array, to a row a sample."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from sibcl_tf.data.array_names import base_of, set_of
from sibcl_tf.data.named import NamedArray, attach_names
from sibcl_tf.errors import InputError

type Arrays = Mapping[str, NamedArray]


def expand_sweep(
    name: str, parameters: Arrays, arrays: Arrays
) -> tuple[dict[str, NamedArray], str] | None:
    """Return the table of `parameters` as `name` with the flattened `arrays`, and a note.

    Returns None if this is no sweep. Without a label, the parameters alone define it.
    """
    label_dims = set(getattr(arrays.get("y" + set_of(name)), "dims", ()))
    columns = tuple(key.rpartition("/")[2] for key in parameters)
    if not (found := _find_axes(list(parameters.values()), label_dims >= set(columns))):
        return None
    vectors, swept = found
    grids, is_meshgrid = [*parameters.values()], max(grid.ndim for grid in parameters.values()) > 1
    dims = [(grids[index].dims or (columns[index],))[0] for index in swept]
    dims = [*grids[swept[0]].dims] if is_meshgrid else dims
    lengths = [len(vectors[index]) for index in swept]
    axes = {member: _match_axes(array, lengths, dims) for member, array in arrays.items()}
    # A label or a grid that does not fit the sweep shows that the vectors are columns.
    if any(base_of(member) in ("x", "y") and not match for member, match in axes.items()):
        return None
    levels = dict(zip(swept, np.indices(lengths).reshape(len(swept), -1), strict=True))
    table = [vector[levels.get(i, 0 * levels[swept[0]])] for i, vector in enumerate(vectors)]
    dtype = object if any(vector.dtype.kind in "SUO" for vector in vectors) else None
    expanded = {name: attach_names(np.array(table, dtype).T, columns=columns)}
    expanded |= {member: _flatten(arrays[member], match) for member, match in axes.items() if match}
    note = f"read a {'×'.join(map(str, lengths))} factorial sweep as {math.prod(lengths)} samples"
    is_oriented = is_meshgrid or set(dims) <= label_dims or len(set(lengths)) == len(lengths)
    if not is_oriented and (label_axes := axes.get("y" + set_of(name))):
        order = ", ".join(columns[swept[index]] for index in np.argsort(label_axes))
        note += f"; the label's axes are taken as {order}, in the order given"
    return expanded, note


def _find_axes(
    grids: list[NamedArray], are_named: bool
) -> tuple[list[np.ndarray], list[int]] | None:
    """Return each parameter's levels and the indices of the swept ones, in their axes' order.

    `grids` are vectors or meshgrids. `are_named` says that the label's axes have their names.
    """
    if len({grid.ndim for grid in grids if grid.size > 1}) != 1:
        return None
    varying = [[a for a in range(g.ndim) if (g != g.take([0], a)).any()] for g in grids]
    swept = [index for index, axes in enumerate(varying) if axes]
    if len(swept) < 2 or any(len(axes) > 1 for axes in varying):
        return None
    vectors = [
        np.ravel(grid[*(slice(None) if axis in axes else 0 for axis in range(grid.ndim))])
        for grid, axes in zip(grids, varying, strict=True)
    ]
    if grids[swept[0]].ndim > 1:
        identifiers: list[object] = [varying[index][0] for index in swept]
        swept.sort(key=varying.__getitem__)
    elif not all(identifiers := [grids[index].dims for index in swept]):
        # Vectors of one length are columns, unless all are monotonic.
        has_one_length = len({len(vectors[index]) for index in swept}) == 1
        is_sweep = are_named or not has_one_length or all(_is_axis(vectors[i]) for i in swept)
        return (vectors, swept) if is_sweep else None
    return (vectors, swept) if len(set(identifiers)) == len(swept) else None


def _is_axis(values: np.ndarray) -> bool:
    """Return True for monotonic numbers, and for distinct text."""
    values = np.sort(values) if values.dtype.kind in "SUO" else values
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _match_axes(array: NamedArray, lengths: list[int], dims: list[str]) -> tuple[int, ...] | None:
    """Return the axis of `array` for each swept parameter: by name, or else by length."""
    if dims and set(dims) <= set(array.dims):
        return tuple(map(array.dims.index, dims))
    # Joined arrays, as in y:R+T, have their names on a last axis that is not swept.
    axis_count = array.ndim - (bool(array.columns) and array.ndim > 2)
    permutations = itertools.permutations(range(axis_count), len(lengths))
    matches = [axes for axes in permutations if [array.shape[axis] for axis in axes] == lengths]
    # Of several matches, take adjacent axes in the parameters' order, and the leading ones first.
    adjacent = [axes for axes in matches if axes == tuple(range(axes[0], axes[0] + len(axes)))]
    if len(matches) > 1 and not adjacent:
        raise InputError(
            f"the sweep's axes, of the lengths {lengths}, match the shape {array.shape} in "
            "several ways; list the parameters in the order of that array's axes"
        )
    return next(iter(adjacent or matches), None)


def _flatten(array: NamedArray, axes: tuple[int, ...]) -> NamedArray:
    others = [axis for axis in range(array.ndim) if axis not in axes]
    values = array.transpose(*axes, *others).reshape(-1, *(array.shape[axis] for axis in others))
    columns = array.columns if array.ndim - 1 in others else ()
    dims = array.dims and ("sample", *(array.dims[axis] for axis in others))
    return attach_names(values, columns=columns, dims=dims)
