"""Parsed flags as arrays, lattices and requests."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from absl import flags

from sibcl_tf import config
from sibcl_tf.cli.definitions import DATA_FLAGS
from sibcl_tf.data.array_names import ARRAY_NAMES
from sibcl_tf.data.files import read_arrays, read_optional_array
from sibcl_tf.data.flattened import parse_grid
from sibcl_tf.data.formats.catalog import LATTICE_NAME, format_names
from sibcl_tf.data.named import attach_names, is_numbering
from sibcl_tf.data.named_axes import select_columns
from sibcl_tf.data.user_arrays import check_inputs, check_training_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.physics.lattice import NAMING_TOLERANCE, lattice_vectors
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.runs.job import Request

_INPUT_NAMES = ("x", "x_params", "y_cheap")


def parse_keys(values: flags.FlagValues) -> dict[str, str]:
    # A heading may itself contain a comma, as in "T (K), Point: 1".
    items = (
        re.split(r",(?=\w+:|\s+(?:[xy](?:_\w+)?|groups) *:)", values.keys) if values.keys else []
    )
    pairs = [item.partition(":") for item in items]
    if not all(ours and theirs for ours, _, theirs in pairs):
        raise InputError(f"--keys={values.keys} should look like x:eps,y:energy.")
    keys: dict[str, list[str]] = {}
    for ours, _, theirs in pairs:
        keys.setdefault(ours.strip(), []).append(theirs.strip())
    return {ours: "+".join(theirs) for ours, theirs in keys.items()}


def read_inputs(values: flags.FlagValues, reading: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Whichever of x, x_params and y_cheap --inputs has. `reading` is the run's, or {}.

    The arrays keep their names and, without --grid, their shapes, for `prediction_arrays`.
    """
    # The --keys of a training command may come along; its other arrays are not needed here.
    unneeded = set(ARRAY_NAMES) - set(_INPUT_NAMES)
    keys = {name: key for name, key in parse_keys(values).items() if name not in unneeded}
    if reading.get("x_is_params"):
        keys = {"x_params" if name == "x" else name: key for name, key in keys.items()}
    # Columns that were named in Python have no keys.
    columns = reading.get("columns", {})
    run_keys = {
        name: "+".join(headings) for name, headings in columns.items() if not is_numbering(headings)
    }
    # A pattern would skip a text column that is distinct in these rows, as if it were an ID.
    fixed = (
        {"x_params"} & run_keys.keys()
        if reading.get("levels") and "+" not in "".join(columns.get("x_params", ()))
        else ()
    )
    run_keys |= {name: key for name, key in reading.get("keys", {}).items() if name not in fixed}
    run_format = {**reading, "keys": run_keys}
    named = read_arrays(values.inputs, _INPUT_NAMES, ("x",), keys, run_format)
    arrays: dict[str, np.ndarray] = dict(named)
    grid = parse_grid(values.grid)
    if grid and list(grid) != reading.get("grid") and "x" in arrays:
        x = select_columns("x", named["x"], columns.get("x", ()))
        arrays["x"] = _unflattened(x, grid, values.sample_axis or "auto")
    return arrays


def _unflattened(x: np.ndarray, grid: tuple[int, ...], sample_axis: str) -> np.ndarray:
    if x.ndim > 2 or x.shape == grid:
        return x
    x = check_inputs(x, (math.prod(grid),), sample_axis=sample_axis).reshape(-1, *grid)
    if sample_axis == "last":
        return np.moveaxis(x, 0, -1)
    return attach_names(x, ids=tuple(map(str, range(len(x)))))  # which settles the sample axis


def resolve_lattice(values: flags.FlagValues) -> np.ndarray:
    """Return the vectors (2, 2) of --lattice, else those in --inputs, else the square lattice's."""
    path = values.inputs
    vectors = None if values["lattice"].present else read_optional_array(path, LATTICE_NAME)
    if vectors is None:
        return lattice_vectors(values.lattice)
    if vectors.shape not in ((2, 2), (2, 3), (3, 3)) or vectors[:2, 2:].any():
        raise InputError(
            f"The lattice vectors in {path}, of shape {vectors.shape}, do not begin with two rows "
            "in the xy-plane; pass --lattice=X1,Y1,X2,Y2."
        )
    return lattice_vectors(vectors[:2, :2])


def check_task_lattice(values: flags.FlagValues, task: str) -> None:
    """Require the unit square lattice for a photonic `task`, and no --lattice for any other."""
    simulator = PROBLEMS[task].simulator if task in PROBLEMS else None
    if simulator and simulator.has_lattice:
        vectors = resolve_lattice(values)
        if not np.allclose(vectors @ vectors.T, np.eye(2), atol=NAMING_TOLERANCE):
            raise InputError(
                f"{task} is for the unit square lattice, not {vectors.round(4).tolist()}; "
                "`bands` without --run_dir solves any lattice."
            )
    elif values["lattice"].present:
        raise InputError(f"--lattice applies only to photonic tasks, not to {task}.")


def make_training_request(values: flags.FlagValues) -> Request:
    data, data_flags, settings = None, [], config.get_given_settings(values)
    if path := values.data:
        arrays = read_arrays(path, ARRAY_NAMES, ("x", "y"), parse_keys(values))
        try:
            channels, sample_axis = values.channels or "auto", values.sample_axis or "auto"
            data = check_training_arrays(arrays, channels, sample_axis, values.grid, settings)
        except InputError as error:
            if values.keys or not arrays.ignored:
                raise
            # Entries called x and y are often coordinates.
            raise InputError(
                f"{error} (without --keys, {format_names([*arrays.ignored], 6)} went unused)"
            ) from error
        given = {n: values[n].value for n in DATA_FLAGS if values[n].value}
        data_flags = config.format_flags({"data": path.absolute()} | given)
    distribute = values.distribute or "none"
    return Request(settings, data, tuple(data_flags), values.run_dir, values.data_dir, distribute)
