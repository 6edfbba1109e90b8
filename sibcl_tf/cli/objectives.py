"""Parses the objective that `design`, `campaign` and `suggest` are given."""

import numpy as np
from absl.flags import FlagValues

from sibcl_tf.data.files import read_arrays
from sibcl_tf.design.objective import Objective, make_output_objective, make_target_objective
from sibcl_tf.errors import InputError
from sibcl_tf.schema import Schema


def parse_objective(values: FlagValues, schema: Schema) -> Objective | None:
    """Return a score for each output of --maximize and then of --minimize, or that of --target."""
    given = [name for name in ("maximize", "minimize", "target") if values[name].value]
    label, is_complex = schema.layout.y, "y" in schema.complex_arrays
    if path := values.target:
        if len(given) > 1:
            raise InputError(f"Give only one of --{' and --'.join(given)}.")
        target = np.asarray(read_arrays(path, ("y",), ("y",), {})["y"])
        return make_target_objective(target, label.shape[:-1] if is_complex else label.shape)
    names, objectives = label.channel_names(schema.output_names), []
    for flag in given:
        text, sign = str(values[flag].value), 1 if flag == "maximize" else -1
        listed = [text] if text in names else [name.strip() for name in text.split(",")]
        objectives += [make_output_objective(label, names, name, sign) for name in listed]
    if not objectives:
        return None
    return lambda labels: np.column_stack([objective(labels) for objective in objectives])
