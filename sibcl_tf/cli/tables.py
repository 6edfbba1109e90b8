"""Converts a command's arrays to a CSV table with a row for each sample."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sibcl_tf.schema import Schema

type Column = tuple[str, np.ndarray]

_LABEL_SUFFIXES = {"y": "", "lower": "_lower", "upper": "_upper", "std": "_std"}
_LABEL_SUFFIXES |= {"noise_std": "_noise_std"}
# A spreadsheet evaluates a cell that starts with one of these.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_table(arrays: Mapping[str, np.ndarray], schema: Schema | None) -> str:
    """Return CSV text. `schema` names the columns of the inputs and of the labels."""
    columns: list[Column] = []
    for name, values in arrays.items():
        if name == "y":
            groups = [
                [(heading + suffix, c) for heading, c in iterate_columns("y", arrays[key], schema)]
                for key, suffix in _LABEL_SUFFIXES.items()
                if key in arrays
            ]
            columns += [column for output in zip(*groups, strict=True) for column in output]
        elif name not in _LABEL_SUFFIXES:
            columns += iterate_columns(name, values, schema)
    stream = io.StringIO()
    rows = zip(*([heading, *values.tolist()] for heading, values in columns), strict=True)
    csv.writer(stream).writerows(map(_escape_formula, row) for row in rows)
    return stream.getvalue()


def iterate_columns(name: str, values: np.ndarray, schema: Schema | None) -> Iterator[Column]:
    """Yield a heading and a column for each element of a sample of the array `name`.

    A categorical parameter may be given by its codes or by its text.
    """
    names: Sequence[str] = ()
    if schema and (name == "x_params" or (name == "x" and not schema.layout.dim)):
        names = schema.parameter_names
        if not values.dtype.hasobject:
            values = values.astype(object)
            for column, parameter in zip(values.T, schema.parameters, strict=True):
                if parameter.levels:
                    column[:] = np.array([*parameter.levels, ""])[column.astype(int)].tolist()
    elif schema and name == "y":
        names = schema.output_names
    shape = values.shape[1:]
    for position, index in enumerate(np.ndindex(shape)):
        heading = name + "".join(f"[{number}]" for number in index)
        heading = names[position] if len(names) == math.prod(shape) else heading
        column = values[:, *index]
        if column.dtype.kind == "c":
            yield from ((f"Re {heading}", column.real), (f"Im {heading}", column.imag))
        else:
            yield heading, column.astype(int) if column.dtype == bool else column


def _escape_formula(cell: object) -> object:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(cell).removesuffix(".0")
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
