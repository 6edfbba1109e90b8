"""Presents a fitted model to `analysis` as a function of its parameters alone."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.analysis.protocol import Prediction
from sibcl_tf.errors import InputError
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import ABSENT
from sibcl_tf.reporting.summary import format_no_bounds_note, has_no_bounds
from sibcl_tf.runs.inputs import check_finite, prepare_inputs, to_user_labels
from sibcl_tf.schema import Schema


def check_analysis_inputs(result: dict, rows: np.ndarray, x: ArrayLike | None) -> np.ndarray:
    """Return the fixed grid, (1, *input_shape), or (1, 0). `rows` are the labelled parameters."""
    schema = Schema.from_result(result)
    layout = dataclasses.replace(schema.layout, cheap_shape=ABSENT)
    if not layout.n_params:
        raise InputError(
            "An analysis varies parameters, but the model was trained without x_params."
        )
    if has_no_bounds(result):
        raise InputError(format_no_bounds_note(result))
    if layout.dim and x is None:
        raise InputError(
            f"The model takes a grid of shape {layout.input_shape}, which an analysis holds fixed; "
            "pass one as `x`, or as --inputs to a command."
        )
    schema = dataclasses.replace(schema, layout=layout)
    return prepare_inputs(schema, "auto", x=x, x_params=rows[:1]).x


class ParametricView:
    """Implements `ParametricModel`. `predict` is the model's, and `x` is its fixed grid."""

    def __init__(
        self,
        schema: Schema,
        predict: Callable[[Inputs], dict[str, np.ndarray]],
        labelled_rows: np.ndarray,
        residual_basis: np.ndarray,
        x: np.ndarray,
    ):
        self._schema, self._predict, self._x = schema, predict, x
        self.parameters, self.errors = schema.parameters, schema.errors
        self.labelled_rows, self.residual_basis = labelled_rows, residual_basis
        self.values_per_row = schema.layout.y.size + x.size

    def predict(self, rows: np.ndarray) -> Prediction:
        x = np.broadcast_to(self._x, (len(rows), *self._x.shape[1:]))
        prediction = check_finite(self._predict(Inputs.of({"x": x, "params": rows})))
        y, lower, upper = (prediction[n].reshape(len(rows), -1) for n in ("y", "lower", "upper"))
        return Prediction(y, lower, upper, prediction["outside"])

    def to_user_labels(self, values: np.ndarray) -> np.ndarray:
        return to_user_labels(self._schema, values.reshape(-1, *self._schema.layout.y.shape))
