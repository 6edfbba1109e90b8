"""Reads a trained model's inputs in the way that its training data were read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sibcl_tf.data.categories import encode_parameters
from sibcl_tf.data.complex_values import as_real, complex_shape
from sibcl_tf.data.masks import fill_mask
from sibcl_tf.data.named import as_array
from sibcl_tf.data.named_axes import select_columns, transpose_dims
from sibcl_tf.data.sample_axis import SIDES, Shape, check_count, fit_samples
from sibcl_tf.data.user_arrays import as_float
from sibcl_tf.errors import InputError, check_choice


def check_prediction_arrays(
    input_format: Mapping[str, Any],
    shapes: Mapping[str, Shape],
    arrays: Mapping[str, Any],
    sample_axis: str = "auto",
    keep_text: bool = False,
) -> tuple[np.ndarray, ...]:
    """Return a real array, with its samples first, for each sample shape in `shapes`.

    The shape (0,) marks an input that the model lacks. Under `keep_text`, levels are not encoded.
    """
    check_choice("sample_axis", sample_axis, SIDES)
    given = {name: values for name, values in arrays.items() if _has_values(values, shapes[name])}
    if shapes["x"] == (0,) and "x_params" not in given and _has_values(arrays.get("x"), (0,)):
        given["x_params"] = given.pop("x")  # With no grid, a lone array is the parameters.
    checked: dict[str, np.ndarray] = {}
    for name, shape in shapes.items():
        # A file may well have cheap results that its run did not use.
        if shape == (0,) and name in given and name != "y_cheap":
            raise InputError(f"{name} was given, but the model was trained without it")
        if shape != (0,) and name not in given:
            raise InputError(
                f"{name} is missing; the model was trained with it, and needs one of shape "
                f"{shape} for each input"
            )
        if shape != (0,):
            primary = next(iter(checked), name)
            array = _arrange(input_format, name, given[name], shape, sample_axis, name == primary)
            if name == "x_params" and not keep_text:
                array = encode_parameters(name, array, input_format.get("levels", ()))
            checked[name] = array if keep_text else as_float(name, array)
            check_count(primary, len(checked[primary]), name, len(array))
    empty = np.zeros((len(checked[primary]), 0), np.float32)
    return tuple(checked.get(name, empty) for name in shapes)


def _has_values(values: Any, shape: Shape) -> bool:
    """An empty array stands for an input that the model lacks."""
    if values is None or shape != (0,):
        return values is not None
    return 0 not in (values.shape if hasattr(values, "shape") else np.array(values, object).shape)


def _arrange(
    stored: Mapping[str, Any], name: str, values: Any, shape: Shape, side: str, is_primary: bool
) -> np.ndarray:
    """Return `values` as (n, *shape). `stored` is the input format, and `side` --sample_axis."""
    columns, axes = (stored.get(kind, {}).get(name, ()) for kind in ("columns", "axes"))
    if columns and hasattr(values, "iloc"):
        if values.ndim == 1 and set(columns) <= set(map(str, values.index)):
            values = values.to_frame().T  # one row of a table
        if values.ndim == 2 and set(columns) <= set(map(str, values.columns)):
            values = values.loc[:, values.columns.map(str).isin(columns)]  # Others may be text.
    array = select_columns(name, as_array(name, values, name == "x_params"), columns)
    if set(axes) & set(array.dims):
        if not set(axes) <= set(array.dims):
            raise InputError(f"{name} has the axes {array.dims}, but a training sample had {axes}")
        array, side, tie = transpose_dims(array, axes), "auto", "first"
    elif side == "first" or (side == "auto" and array.has_samples_first):
        tie = "first"
    elif side in ("auto", stored.get("sample_axis")):
        default = stored.get("sample_axis") if is_primary else "first"
        tie = stored.get("sample_axes", {}).get(name, default)
    else:
        tie = side
    if is_complex := name in stored.get("complex", {}):
        if array.dtype.kind != "c" and array.shape[1:] == shape:  # already split into parts
            return array
        shape = complex_shape(shape, stored["complex"][name])
    elif array.dtype.kind == "c":
        raise InputError(f"{name} is complex, but the model was trained on real values")
    is_flat = stored.get("grid") and array.squeeze().ndim <= 2 and math.prod(shape) in array.shape
    # Beside grids with samples last, tables often still have a row a sample.
    side, given_shape = side if is_primary else "auto", (math.prod(shape),) if is_flat else shape
    samples = fit_samples(name, np.asarray(array), given_shape, side, tie).reshape(-1, *shape)
    samples = fill_mask(samples, stored.get("masks", {}).get(name, []))
    if name == "x_params" and "levels" in stored and array.has_headings:
        return samples.astype(object)  # Named columns hold levels, and never their codes.
    return as_real(samples, stored["complex"][name]) if is_complex else samples
