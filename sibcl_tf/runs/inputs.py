"""Checks the inputs and the predictions of a trained model, without TensorFlow."""

from typing import Any

import numpy as np

from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.masks import apply_mask
from sibcl_tf.data.prediction import check_prediction_arrays
from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.inputs import STANDARD_INPUTS, Inputs
from sibcl_tf.schema import Schema

MAX_SUGGESTIONS = 2000


def arrange_inputs(
    schema: Schema,
    sample_axis: str,
    keep_text: bool = False,
    extra_inputs: Any = None,
    **arrays: Any,
) -> tuple[np.ndarray, ...]:
    """Return x, x_params, y_cheap and any extra inputs. `keep_text` leaves levels as text."""
    layout = schema.layout
    shapes = {
        "x": layout.input_shape,
        "x_params": (layout.n_params,),
        "y_cheap": layout.cheap_shape,
    } | dict(layout.extra_inputs)
    arrays |= {name: (extra_inputs or {}).get(name) for name, _ in layout.extra_inputs}
    return check_prediction_arrays(schema.input_format, shapes, arrays, sample_axis, keep_text)


def prepare_inputs(schema: Schema, sample_axis: str, count: int = 1, **arrays: Any) -> Inputs:
    """Return `arrays` checked and with their samples first. `count` of them are to be selected."""
    names = *STANDARD_INPUTS, *dict(schema.layout.extra_inputs)
    inputs = Inputs(zip(names, arrange_inputs(schema, sample_axis, **arrays), strict=True))
    if task := PROBLEMS.get(schema.task):
        task.check_inputs(inputs.x)
    if not 1 <= count <= (limit := min(len(inputs.x), MAX_SUGGESTIONS)):
        raise InputError(f"--count={count} must be from 1 to {limit}.")
    return inputs


def check_finite(prediction: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `prediction`, unless `y` is not finite or a bound is NaN. A bound may be infinite."""
    is_invalid = ~np.isfinite(prediction["y"])
    if "lower" in prediction:
        is_invalid |= np.isnan(prediction["lower"] - prediction["upper"])
    if is_invalid.any():
        sample = is_invalid.reshape(len(is_invalid), -1).any(axis=1).argmax()
        raise NumericalError(f"The prediction for sample {sample} is not finite.")
    return prediction


def to_user_labels(schema: Schema, labels: np.ndarray) -> np.ndarray:
    """Return `labels` in the user's form: complex if they were, and NaN under a fixed mask."""
    mask = schema.input_format.get("masks", {}).get("y", [])
    return apply_mask(restore_complex_labels(schema.input_format, labels), mask)


def format_prediction(
    schema: Schema, prediction: dict[str, np.ndarray], bounds: dict[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """Return `prediction` with its deviations, complex labels and the task's derived arrays.

    `bounds` replace its 90% bounds.
    """
    check_finite(prediction)
    names = ("y", "lower", "upper")
    real = {name: (prediction | (bounds or {}))[name] for name in names}
    real |= schema.errors.compute_deviations(prediction["lower"], prediction["upper"])
    labels = {name: to_user_labels(schema, v) for name, v in real.items()}
    functions = task.derived if (task := PROBLEMS.get(schema.task)) else {}
    derived = {name: function(*map(labels.get, names)) for name, function in functions.items()}
    return labels | {"outside": prediction["outside"]} | derived
