"""Infers the `Layout` of a user's arrays from their shapes and the declared settings."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from sibcl_tf.data.array_names import select_extra_inputs
from sibcl_tf.data.categories import find_parameter_indices
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.errors import InputError, check_choice
from sibcl_tf.problems.array_type import RANKS, ArrayType
from sibcl_tf.problems.invariances import POINT_KINDS, Invariance
from sibcl_tf.problems.layout import Layout

# A dense head has a weight for each label value and hidden unit.
MAX_DENSE_LABEL_VALUES = 2**17


def make_user_layout(data: UserArrays, settings: Mapping[str, Any]) -> Layout:
    field = settings.get("field", False)
    if not field and math.prod(data.label_shape) > MAX_DENSE_LABEL_VALUES:
        raise InputError(
            f"A label of shape {data.label_shape} has more than {MAX_DENSE_LABEL_VALUES} values; "
            "if it lies on the input's grid, pass --field."
        )
    layout = Layout(
        input_shape=data.input_shape,
        label_shape=data.label_shape,
        channel_axis=data.channel_axis,
        n_params=data.n_params,
        periodic=settings.get("periodic", False),
        label_axes=_find_field_axes(data) if field else (),
        label_translates=field,
        cheap_shape=data.cheap_shape,
        categorical=(categorical := _find_categorical(data, settings.get("categorical", ""))),
        extra_inputs=tuple((n, a.shape[1:]) for n, a in select_extra_inputs(data.arrays).items()),
        category_levels=tuple(_list_levels(data, index) for index in categorical),
    )
    for name in data.reading.get("complex", {}).keys() & {"x", "y"}:
        if settings.get(f"{name}_components", "") not in ("", "scalar"):
            raise InputError(
                f"--{name}_components={settings[f'{name}_components']} needs a real {name}; "
                "put all its real parts first, and then its imaginary parts, along one axis."
            )
    return dataclasses.replace(
        layout,
        x_components=_parse_components("x", settings.get("x_components", ""), layout.x),
        y_components=_parse_components("y", settings.get("y_components", ""), layout.y),
    )


def check_directions(
    layout: Layout, invariances: tuple[Invariance, ...], settings: Mapping[str, Any]
) -> None:
    """Raise `InputError` if a point-group operation would act on undeclared channels."""
    point_invariances = [str(i) for i in invariances if i.kind in POINT_KINDS]
    for name, array_type in (("x", layout.x), ("y", layout.y)):
        is_declared = settings.get(f"{name}_components") or settings.get("scalar_channels")
        has_channels = array_type.grid_axes and array_type.channels > 1
        if point_invariances and has_channels and not is_declared:
            raise InputError(
                f"{name} has {array_type.channels} channels, and {point_invariances[0]!r} would "
                f"corrupt components of a vector; declare them with --{name}_components, or pass "
                "--scalar_channels if they are all scalars."
            )


def _find_categorical(data: UserArrays, declared: str) -> tuple[int, ...]:
    """Return the indices of the `declared` parameters and of those that were text."""
    names = data.reading.get("columns", {}).get("x_params", ())
    indices = find_parameter_indices("categorical", declared, names, data.n_params)
    indices += [index for index, levels in enumerate(data.reading.get("levels", ())) if levels]
    return tuple(sorted(set(indices)))


def _list_levels(data: UserArrays, index: int) -> tuple[float, ...]:
    sets = (data.arrays[n] for n in ("x_params", "x_params_surrogate") if n in data.arrays)
    return tuple(sorted({value for params in sets for value in params[:, index].tolist()}))


def _find_field_axes(data: UserArrays) -> tuple[int, ...]:
    """Return the label's grid axes. If ambiguous, its channel axis matches the input's."""
    grid, label = data.grid_shape, data.label_shape
    if not grid:
        raise InputError("--field declares a label on the grid of x, but there is no x; omit it.")
    for start in (1, 0) if data.channel_axis == 0 else (0, 1):
        if label[start : start + len(grid)] == grid and len(label) <= len(grid) + 2:
            return tuple(range(start, start + len(grid)))
    raise InputError(f"--field needs labels on the grid {grid}, but a label has shape {label}.")


def _parse_components(name: str, text: str, array_type: ArrayType) -> tuple[str, ...]:
    flag = f"{name}_components"
    component_types = tuple(map(str.strip, (text or "scalar").split(",")))
    for component_type in component_types:
        check_choice(flag, component_type, tuple(RANKS))
    declared = dataclasses.replace(array_type, components=component_types)
    if declared.has_directions and not array_type.dim:
        raise InputError(f"--{flag}={text} needs a grid, whose axes the components follow.")
    shape, grid_axes = array_type.shape, array_type.grid_axes
    channel_sizes = [n for axis, n in enumerate(shape) if axis not in grid_axes and n != 1]
    # A single component type repeats along the last non-grid axis.
    size, count = declared.pattern_size, (channel_sizes or [1])[-1]
    if count % size if len(component_types) == 1 else size not in (count, array_type.channels):
        raise InputError(
            f"--{flag}={text} has {size} components on a {array_type.dim}D grid, which do not "
            f"fill the {count} channels of {name}, whose samples have shape {array_type.shape}."
        )
    return component_types
