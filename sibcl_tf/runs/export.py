"""A model as a SavedModel, which needs only TensorFlow."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from sibcl_tf.atomic import atomic
from sibcl_tf.errors import InputError
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.runs.export_check import ExportCheck


def write_saved_model(model: Predictor, path: Path, check: ExportCheck | None = None) -> None:
    """Write `predict` and `interval` for float32 and float64 inputs, and a serving signature."""
    if path.exists():
        raise InputError(f"Cannot overwrite {path}: it exists already. Export to a new directory.")
    shapes, module = model.layout.input_shapes, tf.Module()
    module.weights = [weight.value for weight in model.weights]

    # The model is traced once for each type of input, and both functions call that.
    predict = make_predict_function(model)
    module.interval = _name_arguments(shapes, predict)
    module.predict = _name_arguments(shapes, lambda *inputs: predict(*inputs)["y"])
    serving_dtypes = select_input_dtypes(model, check)
    for dtypes in (*(dict.fromkeys(shapes, d) for d in ("float64", "float32")), serving_dtypes):
        specs = make_input_specs(model, dtypes)
        module.predict.get_concrete_function(*specs)
        signature = module.interval.get_concrete_function(*specs)
    with atomic(path) as partial:
        tf.saved_model.save(module, str(partial), signatures=signature)
        if check:
            loaded = tf.saved_model.load(str(partial))
            serve = loaded.signatures["serving_default"]
            check.verify(
                lambda inputs: serve(**tf.nest.map_structure(tf.constant, inputs)), serving_dtypes
            )


def select_input_dtypes(model: Predictor, check: ExportCheck | None) -> dict[str, str]:
    return check.input_dtypes if check else dict.fromkeys(model.layout.input_shapes, "float32")


def make_input_specs(model: Predictor, dtypes: Mapping[str, str]) -> list[tf.TensorSpec]:
    shapes = model.layout.input_shapes
    return [tf.TensorSpec((None, *shape), dtypes[name], name) for name, shape in shapes.items()]


def make_predict_function(model: Predictor) -> Any:
    """Return a `tf.function` from the model's inputs to its prediction and interval."""
    return tf.function(
        lambda *inputs: model.predict_with_interval(model.assemble_inputs(*inputs)), autograph=False
    )


def _name_arguments(names: Iterable[str], function: Callable[..., Any]) -> Any:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD

    def wrapper(*inputs: tf.Tensor) -> Any:
        return function(*inputs)

    wrapper.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names])  # type: ignore[attr-defined]
    return tf.function(wrapper, autograph=False)
