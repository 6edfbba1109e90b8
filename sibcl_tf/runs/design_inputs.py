"""Validates the arguments of `Model.design`, without TensorFlow."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import LinearConstraint

from sibcl_tf.data.categories import UNSEEN_CODE, encode_parameters
from sibcl_tf.data.samples import Samples
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.design.bounds import resolve_bounds
from sibcl_tf.design.region import Region
from sibcl_tf.design.space import Constraints, Space, check_mean
from sibcl_tf.design.tails import Tails
from sibcl_tf.errors import InputError
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import periodic_axes
from sibcl_tf.runs.job import DATA_SETTINGS, Request
from sibcl_tf.schema import Schema

MAX_DESIGNS = 200
CONSTRAINTS = tuple(field.name for field in dataclasses.fields(Constraints))


def make_design_space(
    schema: Schema,
    labelled: Samples,
    count: int,
    params: ArrayLike | None,
    constraints: Mapping[str, Any],
) -> tuple[Space | Region, np.ndarray]:
    """Return the space of designed grids, or of parameters without a grid, and `params`, (1, p)."""
    layout = schema.layout
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_DESIGNS:
        raise InputError(f"--count={count} must be from 1 to {MAX_DESIGNS}.")
    if unknown := constraints.keys() - {*CONSTRAINTS}:
        raise InputError(
            f"Unknown constraint {min(unknown)!r}; choose from {', '.join(CONSTRAINTS)}."
        )
    if {"x", "x_params"} & schema.complex_arrays:
        raise InputError("Complex inputs cannot be designed; train on their parts as channels.")
    fixed_params = np.array([] if params is None else params, object).reshape(1, -1)
    expected_count = layout.n_params if layout.dim else 0
    if fixed_params.size == expected_count > 0:
        levels = [parameter.levels for parameter in schema.parameters]
        encoded = encode_parameters("params", fixed_params, levels)
        if (unseen := (encoded[0] == UNSEEN_CODE) & np.array([*map(bool, levels)])).any():
            raise InputError(
                f"`params` has {fixed_params[0, unseen.argmax()]!r}, but the levels of that "
                f"parameter are {', '.join(levels[unseen.argmax()])}."
            )
        fixed_params = encoded
    if fixed_params.size != expected_count or not np.isfinite(fixed_params.astype(float)).all():
        raise InputError(
            f"A design for this model takes {expected_count} fixed params, "
            f"not {fixed_params[0].tolist()}."
        )
    resolved = Constraints(**{name: v for name, v in constraints.items() if v is not None})
    fixed_params = fixed_params.astype(float)
    if not layout.dim:
        return _make_region(schema, labelled.params, resolved), fixed_params
    if resolved.input_constraints:
        raise InputError("`input_constraints` apply to parameters; for a grid, use `mean`.")
    periodic = periodic_axes(layout.periodic, schema.invariances, layout.dim)
    space = Space(layout.x, periodic, labelled.x, resolved)
    if task := PROBLEMS.get(schema.task):
        task.check_inputs(np.array(space.bounds))
    return space, fixed_params


def make_tails(schema: Schema, labelled: Samples, bounds: Any, distributions: Any) -> Tails:
    """Return the parameters' `distributions`, which default to `bounds` and stay within them."""
    if schema.layout.dim:
        raise InputError("A campaign for an `event` needs parameters without a grid.")
    for name, mapping in (("bounds", bounds), ("distributions", distributions)):
        if not isinstance(mapping, Mapping | None):
            raise InputError(f"With an `event`, `{name}` must be a mapping; got {mapping!r}.")
    parse = functools.partial(
        ParameterSpace, parameters=schema.parameters, labelled=labelled.params
    )
    space = parse({**(bounds or {}), **(distributions or {})})
    limits = np.tile([[-np.inf], [np.inf]], len(space.names))
    for index, marginal in enumerate(parse(bounds, argument="bounds").marginals if bounds else ()):
        if {space.names[index], str(index)} & {*map(str, bounds)}:
            limits[:, index] = marginal.support
    return Tails(space, limits)


def _make_region(schema: Schema, labelled: np.ndarray, constraints: Constraints) -> Region:
    if constraints.feature_size != 1 or constraints.symmetry != "none":
        raise InputError("`feature_size` and `symmetry` apply to a grid, not to parameters.")
    parameters, mapping, box = schema.parameters, constraints.bounds, None
    if not isinstance(mapping, Mapping):
        box = resolve_bounds(ArrayType((len(parameters),)), labelled, mapping)
        mapping = {}
        for parameter, column, low, high in zip(parameters, labelled.T, *box, strict=True):
            mapping[parameter.name] = low, high
            if parameter.kind == "categorical":
                codes = np.unique(column[(low <= column) & (column <= high)])
                mapping[parameter.name] = [
                    parameter.levels[int(c)] if parameter.levels else c for c in codes
                ]
    space = ParameterSpace(mapping, parameters, labelled, "bounds")
    if constraints.binary:
        ends = {
            m.parameter.name: [*m.support]
            for m in space.marginals
            if m.parameter.kind != "categorical"
        }
        space = ParameterSpace({**mapping, **ends}, parameters, labelled, "bounds")
    listed = constraints.input_constraints
    listed = [*listed] if isinstance(listed, list | tuple) else [listed]
    if (mean := constraints.mean) is not None:
        low, high = np.mean([marginal.support for marginal in space.marginals], axis=0)
        check_mean(mean, low, high)
        # Two-valued parameters meet the mean to the nearest one of them.
        slack = (high - low) / len(parameters) / 2 if constraints.binary else 0
        weights = np.full(len(parameters), 1 / len(parameters))
        listed.append(LinearConstraint(weights, mean - slack, mean + slack))
    return Region(space, listed, box)


def make_request_without_y_cheap(result: Mapping[str, Any], labelled: Samples) -> Request:
    """Return a request that fits kernels to a run's labels, without `y_cheap`."""
    all_arrays = {"x": labelled.x, "x_params": labelled.params, "y": labelled.y}
    arrays = {name: values for name, values in all_arrays.items() if values.size}
    channels = {None: "none", 0: "first", -1: "last"}[result["layout"]["channel_axis"]]
    data = check_training_arrays(
        arrays | {"groups": labelled.groups}, channels if labelled.x.size else "auto", "first"
    )
    settings = {name: result["settings"][name] for name in (*DATA_SETTINGS, "invariances", "seed")}
    settings["categorical"] = ",".join(map(str, result["layout"].get("categorical", ())))
    return Request(settings | {"method": "kernel"}, data)
