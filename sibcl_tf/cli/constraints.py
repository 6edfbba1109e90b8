"""Parses the flags that constrain a design."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl.flags import FlagValues
from scipy.optimize import Bounds, LinearConstraint

from sibcl_tf.cli.expressions import NUMBER, parse_distributions
from sibcl_tf.errors import InputError
from sibcl_tf.runs.design_inputs import CONSTRAINTS
from sibcl_tf.schema import Schema


def parse_constraints(values: FlagValues, schema: Schema) -> dict[str, Any]:
    given = {name: values[name].value for name in CONSTRAINTS if values[name].present}
    items = filter(str.strip, (values.input_constraints or "").split(";"))
    parsed = {
        "bounds": parse_bounds(values, schema),
        "output_bounds": parse_distributions(values.output_bounds, None, "output_bounds"),
        "input_constraints": [parse_linear_constraint(i, schema.parameter_names) for i in items],
    }
    return {name: v for name, v in (given | parsed).items() if v or name not in parsed}


def parse_params(values: FlagValues, schema: Schema) -> list[Any] | None:
    has_text = any(parameter.levels for parameter in schema.parameters)
    return values.params or None if has_text else parse_numbers(values, "params")


def parse_numbers(values: FlagValues, name: str) -> list[float] | None:
    items = values[name].value or ()
    try:
        return [float(item) for item in items] or None
    except ValueError as error:
        raise InputError(f"--{name}={','.join(items)} should list numbers.") from error


def parse_bounds(values: FlagValues, schema: Schema | None) -> Any:
    """Return --bounds as a mapping if it has names, and otherwise as a `Bounds`, or None."""
    if any("=" in item for item in values.bounds or ()):
        return parse_distributions(",".join(values.bounds), schema, "bounds")
    if not (bounds := parse_numbers(values, "bounds")):
        return None
    if len(bounds) % 2:
        raise InputError(f"--bounds={','.join(values.bounds)} must list LOW,HIGH pairs.")
    # A pair for each parameter, or for each channel of a grid that has them last.
    return Bounds(bounds[::2], bounds[1::2])


def parse_linear_constraint(text: str, names: Sequence[str]) -> LinearConstraint:
    """Parse an equation or inequality between two sums of terms such as 2*NAME, NAME or 2."""
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+])\s*(?:(?:({NUMBER})\s*\*\s*)?({name})|({NUMBER}))\s*(?=[-+]|$)")
    left, operator, right = [*re.split(r"(<=|>=|=)", text, maxsplit=1), "", ""][:3]
    weights = np.zeros(len(names) + 1)  # of left − right; the last is the constant
    for side_sign, side in ((1, left.strip()), (-1, right.strip())):
        side = side if side.startswith(("+", "-")) else f"+{side}"
        if term.sub("", side):
            raise InputError(
                f"--input_constraints has {text!r}; expected a linear form such as a+2*b<=3, in "
                f"the parameters {', '.join(names)}."
            )
        for sign, factor, parameter, constant in term.findall(side):
            index = names.index(parameter) if parameter else -1
            weights[index] += side_sign * float(sign + (factor or constant or "1"))
    low = -np.inf if operator == "<=" else -weights[-1]
    return LinearConstraint(weights[:-1], low, np.inf if operator == ">=" else -weights[-1])
