"""Matches named columns and axes between arrays."""

import re
from collections.abc import Mapping, Sequence

from sibcl_tf.data.array_names import base_of
from sibcl_tf.data.named import NamedArray, attach_names, is_numbering
from sibcl_tf.data.sample_axis import find_sample_axis, get_primary_input
from sibcl_tf.errors import InputError

_SAMPLE_DIM = re.compile(r"(n_?)?(sample|simulation|sim|run|case|batch|member)s?", re.IGNORECASE)


def align_by_names(
    arrays: Mapping[str, NamedArray], sample_axis: str
) -> tuple[dict[str, NamedArray], str]:
    """Return the training `arrays` in one order, and the side on which the inputs have samples."""
    aligned, primary = dict(arrays), arrays[get_primary_input(arrays)]
    for name, array in arrays.items():
        expected = arrays["x_params" if name == "y_gradient" else base_of(name)].columns
        # Columns may be samples, or be named after their set, so only shared names count.
        has_all = {*expected} & {*array.columns} and len(array.columns) >= len(expected)
        if has_all and array.has_samples_first:
            aligned[name] = select_columns(name, array, expected)
    shared = [dim for dim in primary.dims if dim in arrays["y"].dims]
    candidates = shared if len(shared) == 1 else [*filter(_SAMPLE_DIM.fullmatch, primary.dims)]
    if sample_axis == "auto" and len(candidates) != 1:
        sample_axis = find_sample_axis(aligned, primary.has_samples_first and not primary.dims)
    if not (dims := primary.dims):
        return aligned, sample_axis
    sample_dim = {"first": dims[0], "last": dims[-1]}.get(sample_axis) or candidates[0]
    side = "last" if sample_dim == dims[-1] != dims[0] else "first"
    for name in sorted(arrays, key=lambda name: name != base_of(name)):
        order = dims if name == base_of(name) else aligned[base_of(name)].dims
        aligned[name] = transpose_dims(aligned[name], order, side, sample_dim)
    return aligned, side


def select_columns(name: str, array: NamedArray, expected: Sequence[str]) -> NamedArray:
    """Select and order the columns by name, where both sides have names."""
    given = array.columns
    if not given or not expected or given == tuple(expected) or len(given) == len(expected) == 1:
        return array
    # Stored runs may have a heading such as "v (m/s)" only from its last slash on.
    indices = {column.rpartition("/")[2]: index for index, column in enumerate(given)}
    indices |= {column: index for index, column in enumerate(given)}
    if missing := [column for column in expected if column not in indices]:
        if is_numbering(given) or is_numbering(expected):
            return array
        raise InputError(
            f"{name} lacks the column {missing[0]!r} of the training data; "
            f"its columns begin {', '.join(map(repr, given[:5]))}"
        )
    if len(set(given)) < len(given) or len(set(expected)) < len(expected):
        raise InputError(f"the columns of {name} cannot be matched, as some have the same name")
    selected = array[..., [indices[column] for column in expected]]
    return attach_names(selected, **vars(array) | {"columns": tuple(expected)})


def transpose_dims(
    array: NamedArray, order: Sequence[str], side: str = "first", sample_dim: str = ""
) -> NamedArray:
    """Put the axes that `order` names in that order, and the sample axis on `side`.

    If `array` has no `sample_dim`, its sample axis is the only one that `order` lacks.
    """
    if len(set(dims := array.dims)) < max(len(dims), 1):
        return array
    others = [sample_dim] if sample_dim in dims else [dim for dim in dims if dim not in order]
    samples = others if len(others) == 1 else []
    shared = (dim for dim in order if dim in dims and dim not in samples)
    inner = [next(shared) if dim in order else dim for dim in dims if dim not in samples]
    ordered = (*samples, *inner) if side == "first" else (*inner, *samples)
    columns = array.columns if ordered[-1] == dims[-1] else ()
    return attach_names(array.transpose([*map(dims.index, ordered)]), dims=ordered, columns=columns)
