"""Settles the axes of a user's arrays and checks them before anything is trained."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.data import categories
from sibcl_tf.data.array_names import (
    ARRAY_NAMES,
    EXTRA_PREFIX,
    SETS,
    base_of,
    has_distinct_names,
    set_of,
)
from sibcl_tf.data.channels import check_surrogate_grid, split_channels
from sibcl_tf.data.complex_values import as_real
from sibcl_tf.data.factorial import expand_sweep
from sibcl_tf.data.failures import remove_failures
from sibcl_tf.data.flattened import find_flattening_notes, parse_grid, unflatten_arrays
from sibcl_tf.data.masks import decode_mask, fill_fixed_masks
from sibcl_tf.data.named import NamedArray, as_array, is_numbering
from sibcl_tf.data.named_axes import align_by_names
from sibcl_tf.data.parameter_columns import find_parameter_renames, has_grid_settings
from sibcl_tf.data.sample_axis import (
    MIN_LABELS,
    SIDES,
    Arrays,
    Shape,
    fit_samples,
    get_primary_input,
    samples_first,
    side_beside_inputs,
)
from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks
from sibcl_tf.errors import InputError, check_choice


class FileArrays(dict[str, NamedArray]):
    """Arrays by their standard names, and how they were found in their file."""

    def __init__(self) -> None:
        self.input_format: dict[str, Any] = {}  # what prediction must repeat
        self.sources: dict[str, str] = {}
        self.ignored: tuple[str, ...] = ()
        self.notes: list[str] = []


@dataclass(frozen=True)
class UserArrays:
    """Checked arrays: samples first, C-contiguous, float32 unless that would lose digits."""

    arrays: Arrays
    input_shape: Shape  # One sample of x, with its channel axis where the user put it.
    grid_shape: Shape
    channel_axis: int | None  # 0 or -1 within a sample.
    label_shape: Shape
    n_params: int
    notes: tuple[str, ...] = ()  # What was changed or inferred, for the user to read.
    sample_axis: str = "first"  # Where the user's x had its samples: "first" or "last".
    cheap_shape: Shape = (0,)  # One sample of y_cheap: () for a scalar, (0,) if there is none.
    reading: dict[str, Any] = field(default_factory=dict)  # What prediction must repeat, as JSON.
    sources: dict[str, str] = field(default_factory=dict)  # The file's name for each array.
    ignored: tuple[str, ...] = ()  # The file's entries that were not used.
    label_names: tuple[str, ...] = ()  # The label's columns, if the source named them.
    rows: tuple[int, ...] = ()  # Each label's row in the source, which counts failed ones too.

    @property
    def valid_label_mask(self) -> np.ndarray:
        """False for the values of a label that a fixed mask excludes."""
        is_complex = "y" in self.reading.get("complex", ())
        shape = (*self.label_shape[:-1], 1) if is_complex else self.label_shape
        mask = decode_mask(self.reading.get("masks", {}).get("y", []), shape)
        return np.broadcast_to(~mask, self.label_shape)

    @cached_property
    def digest(self) -> str:
        meanings = "".join(str(self.reading.get(key, "")) for key in ("levels", "masks"))
        digest = hashlib.sha256(meanings.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.shape}{array.dtype}".encode())
            digest.update(array.data)
        return digest.hexdigest()


def check_training_arrays(
    arrays: Mapping[str, ArrayLike],
    channels: str = "auto",
    sample_axis: str = "auto",
    grid: str | Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> UserArrays:
    """Checks arrays named as in ARRAY_NAMES; docs/data-files.md has the rules for the axes.

    `settings` are those that the user gave for the run; some of them imply that `x` is a grid.
    """
    check_choice("channels", channels, ("auto", "none", "first", "last"))
    check_choice("sample_axis", sample_axis, SIDES)
    flat_grid, settings = parse_grid(grid), settings or {}
    file = arrays if isinstance(arrays, FileArrays) else FileArrays()
    arrays, sweep_notes = _expand_python_sweep(arrays)
    named, side = align_by_names(_as_arrays(arrays), sample_axis)
    is_grid = flat_grid or channels != "auto" or has_grid_settings(settings)
    renames = find_parameter_renames(named) if side == "first" and not is_grid else {}
    named = _rename_keys(named, renames)
    named |= {name: as_array(name, named[name]) for name in named if base_of(name) == "x"}
    lead, notes = get_primary_input(named), [*file.notes, *sweep_notes]
    if renames:
        notes.append(
            "the columns of x were read as parameters (x_params); if they are cells of a grid, "
            f"pass --grid={named[lead].shape[1]}"
        )
    if sample_axis == "auto" and side == "last":
        notes.insert(0, f"{lead} of shape {named[lead].shape} has its samples on the last axis")

    arranged = samples_first({name: np.asarray(array) for name, array in named.items()}, side)
    _check_label_count(len(arranged["y"]))
    reading = _record_names(named, len(arranged["y"]), side)
    columns, parameter_names = reading["columns"], reading["columns"].get("x_params", ())
    if flat_grid:
        arranged, channels = unflatten_arrays(arranged, flat_grid, channels)
    shape = arranged["x"].shape[1:] if "x" in arranged else ()
    channel_axis, grid_shape = split_channels(shape, channels) if shape else (-1, ())
    if "x_surrogate" in arranged:
        check_surrogate_grid(arranged["x_surrogate"].shape[1:], shape, channel_axis)
    # An empty column of a table with named quantities is no mask.
    bases = [b for b in ("x", "y", "y_cheap") if not has_distinct_names(columns.get(b, ()))]
    fields = {name: array for name, array in arranged.items() if base_of(name) in bases}
    fields, reading["masks"], mask_notes = fill_fixed_masks(fields)
    arranged, notes = arranged | fields, notes + mask_notes
    arranged, complex_axes = _as_real(arranged, channel_axis)
    arranged, rows, failures = remove_failures(arranged, named[lead].ids if side == "first" else ())
    _check_label_count(len(arranged["y"]))
    checked, levels = _convert_values(arranged, rows, parameter_names, settings)
    params, declared = checked.get("x_params", np.zeros((0, 0))), settings.get("integer", "")
    reading["integer"] = categories.find_integers(params, parameter_names, levels, declared)
    reading["levels"] = levels if any(levels) else ()
    if "x" not in checked:
        checked |= {"x" + s: np.zeros((len(kept), 0), np.float32) for s, kept in rows.items()}
    elif not flat_grid:
        notes += find_flattening_notes(checked["x"])

    reading |= file.input_format
    reading["keys"] = _rename_keys(reading.get("keys", {}), renames)
    reading |= {"grid": list(flat_grid), "complex": complex_axes, "x_is_params": bool(renames)}
    headings = columns.get("y", ())
    is_field = bool(flat_grid) and checked["y"].shape[1 : len(flat_grid) + 1] == flat_grid
    return UserArrays(
        checked,
        input_shape=checked["x"].shape[1:],
        grid_shape=grid_shape,
        channel_axis=-1 if channel_axis is None and "x" in complex_axes else channel_axis,
        label_shape=checked["y"].shape[1:],
        n_params=params.shape[1],
        notes=(*notes, *failures),
        sample_axis=side,
        cheap_shape=checked["y_cheap"].shape[1:] if "y_cheap" in checked else (0,),
        reading={key: value for key, value in reading.items() if value},
        sources=_rename_keys(file.sources, renames),
        ignored=file.ignored,
        label_names=() if is_field or is_numbering(headings) else tuple(headings),
        rows=tuple(rows[""].tolist()),
    )


def check_inputs(
    x: ArrayLike, input_shape: Shape, name: str = "x", sample_axis: str = "auto"
) -> np.ndarray:
    """Returns (n, *input_shape). Under "auto", asks for the sample axis if both ends fit."""
    check_choice("sample_axis", sample_axis, SIDES)
    array = as_array(name, x)
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex, but must be real")
    tie = "first" if array.has_samples_first else None
    return as_float(name, fit_samples(name, array, tuple(input_shape), sample_axis, tie))


def _expand_python_sweep(arrays: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """Expand `x_params=[radius, height]` if these are axes of `y`. Also returns notes."""
    axes = arrays.get("x_params")
    if not isinstance(axes, list | tuple) or arrays.get("y") is None:
        return arrays, []
    given = {n: a for n, a in arrays.items() if a is not None and not set_of(n) and n != "x_params"}
    others = {name: as_array(name, values, name == "x") for name, values in given.items()}
    axes = axes if len(axes) <= others["y"].ndim else ()
    parameters = {str(index): as_array("x_params", axis, True) for index, axis in enumerate(axes)}
    if not (sweep := expand_sweep("x_params", parameters, others)):
        return arrays, []
    return {**arrays, **sweep[0], "x_params": np.asarray(sweep[0]["x_params"])}, [sweep[1]]


def _rename_keys[T](mapping: Mapping[str, T], renames: Mapping[str, str]) -> dict[str, T]:
    return {renames.get(name, name): value for name, value in mapping.items()}


def _check_names(given: Mapping[str, object]) -> None:
    for name in given:
        if name not in ARRAY_NAMES and not name.startswith(EXTRA_PREFIX):
            raise InputError(f"{name!r} is not a known array; use {', '.join(ARRAY_NAMES)}")
    lead = "x_params" if "x_params" in given and "x" not in given else "x"
    for name in (lead, "y"):
        if name not in given:
            raise InputError(f"{name} is missing; the arrays given are {sorted(given)}")
    needs = [("y_gradient", "x_params")]
    for name in {"y_cheap", *(base_of(name) for name in given if name.startswith(EXTRA_PREFIX))}:
        needs += [(f"{name}_test", name), (f"{name}_test", "y_test")]
        needs += [("y_test", f"{name}_test")] if name in given else []
    for suffix in SETS[1:]:
        inputs, y, params = (base + suffix for base in (lead, "y", "x_params"))
        needs += [(y, inputs), (params, inputs), (params, "x_params"), ("x" + suffix, "x")]
        if suffix != "_unlabeled":
            needs += [(inputs, y), (inputs, params)] if "x_params" in given else [(inputs, y)]
    for name, needed in needs:
        if name in given and needed not in given:
            raise InputError(f"{name} is given without {needed}")


def _as_arrays(arrays: Mapping[str, ArrayLike]) -> dict[str, NamedArray]:
    given = {name: values for name, values in arrays.items() if values is not None}
    given.pop("y_gradient_test", None)  # no reported error uses it
    _check_names(given)
    raw = {name: as_array(name, values, name.startswith("x")) for name, values in given.items()}
    if "x" in raw and raw["x"].ndim < 2:
        raise InputError(
            f"x has shape {raw['x'].shape}; it needs a sample axis and a grid "
            "(inputs without a grid are x_params)"
        )
    if not raw[lead := get_primary_input(raw)].ndim:
        raise InputError(f"{lead} is a single number; it needs a sample axis")
    return raw


def _check_label_count(count: int) -> None:
    if count < MIN_LABELS:
        raise InputError(f"y has {count} labels; at least {MIN_LABELS} are needed")


def _record_names(named: Mapping[str, NamedArray], count: int, side: str) -> dict[str, Any]:
    found: dict[str, Any] = {"sample_axis": side, "columns": {}, "axes": {}, "sample_axes": {}}
    for name in [name for name in ("x", "x_params", "y", "y_cheap") if name in named]:
        array = named[name]
        own_side = side if name == "x" else side_beside_inputs(array, count, side)
        columns, dims = array.columns if array.ndim <= 2 else (), array.dims
        if columns and (own_side == "first" or array.ndim == 1):  # or the columns are samples
            found["columns"][name] = list(columns)
        if len(dims) > 1:
            found["axes"][name] = list(dims[1:] if own_side == "first" else dims[:-1])
        if side == "last":
            found["sample_axes"][name] = own_side
    return found


def _as_real(arrays: Arrays, channel_axis: int | None) -> tuple[Arrays, dict[str, int | None]]:
    """Also returns, for each kind of array that was complex, the axis that took its parts."""
    axes = {"x": channel_axis, "x_params": -1, "y": None, "y_cheap": None}
    bases = {base_of(name) for name, array in arrays.items() if array.dtype.kind == "c"}
    axes = {base: axis for base, axis in axes.items() if base in bases}
    parts = {n: as_real(a, axes[base_of(n)]) for n, a in arrays.items() if base_of(n) in axes}
    if "y_gradient" in arrays and bases & {"x_params", "y", "y_gradient"}:
        if "x_params" in bases or "y" not in bases:
            raise InputError("y_gradient needs real x_params, and can be complex only if y is")
        parts["y_gradient"] = as_real(arrays["y_gradient"]).swapaxes(-1, -2)
    return arrays | parts, axes


def as_float(name: str, array: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Finite and C-contiguous. `rows` are the samples' numbers in their source, for messages."""
    array = np.asarray(array)
    with np.errstate(over="ignore"):
        is_exact = (np.array_equal(chunk.astype("f4"), chunk) for chunk in iterate_chunks(array))
        dtype = np.float32 if np.can_cast(array.dtype, "f4") or all(is_exact) else np.float64
    if array.dtype != dtype or not array.flags.c_contiguous:
        array = concatenate_chunks(np.ascontiguousarray(c, dtype) for c in iterate_chunks(array))
    finite = (np.isfinite(chunk).reshape(len(chunk), -1).all(1) for chunk in iterate_chunks(array))
    if (bad := np.flatnonzero(~concatenate_chunks(finite))).size:
        value = "NaN" if np.isnan(array[bad[0]]).any() else "inf"
        others = f"; {bad.size} samples in all are not finite" if bad.size > 1 else ""
        row = bad[0] if rows is None else rows[bad[0]]
        index = ", ".join(map(str, np.argwhere(~np.isfinite(array[bad[0] : bad[0] + 1]))[0, 1:]))
        also = ", or an empty, masked or fill value" if value == "NaN" else ""
        where = f"sample {row}{index and f' at index {index}'} (counting from 0)"
        raise InputError(f"{name} holds {value} in {where}{also}{others}")
    return array


def _convert_values(
    arrays: Arrays, rows: Arrays, parameter_names: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Arrays, categories.Levels]:
    """Return finite floats, codes for groups and for text parameters, and the latter's levels."""
    tables = [arrays[name] for suffix in SETS[:-1] if (name := "x_params" + suffix) in arrays]
    table, converted = np.vstack(tables or [np.zeros((0, 0))]), {}
    levels = categories.find_levels(table, parameter_names, settings.get("categorical", ""))
    for name, array in arrays.items():
        if base_of(name) == "x_params":
            cells = array.astype(object) if any(levels) else array
            array = categories.encode_parameters(name, cells, levels)
        if name == "y_gradient":  # in which NaN marks an unknown value
            as_float(name, np.where(np.isnan(array), 0, array), rows[""])
            converted[name] = np.ascontiguousarray(array.reshape(*arrays["y"].shape, -1), float)
        elif name == "groups":
            converted[name] = _encode_groups(array, rows[""])
        else:
            converted[name] = as_float(name, array, rows[set_of(name)])
    return converted, levels


def _encode_groups(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if groups.dtype.kind == "f":
        groups = as_float("groups", groups, rows)
    elif groups.dtype.kind in "OSUT":
        groups = np.array([categories.format_name(cell) for cell in groups.tolist()])
        if (missing := np.flatnonzero(groups == "")).size:
            raise InputError(
                f"groups is missing in {missing.size} of {len(groups)} samples, first in sample "
                f"{rows[missing[0]]} (counting from 0); give an independent sample its own group"
            )
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"groups is {distinct[0]} for every sample; validation needs 2 groups")
    return codes.astype(np.int64)
