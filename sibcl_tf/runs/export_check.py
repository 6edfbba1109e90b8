"""Compares an export with its model on sample inputs, and selects the export's input dtypes."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.runs.onnx_predict import MAX_ELEMENTS, OUTPUTS

type Arrays = dict[str, np.ndarray]

MAX_SAMPLE_COUNT = 8
# Tolerances as fractions of each output's range.
ROUNDING_TOLERANCE = 1e-5  # for the effect of rounding an input to float32
CONVERSION_TOLERANCE = 1e-4
BFLOAT16_TOLERANCE = 2**-5  # replaces both for a model that computes with 8 significant bits
WIDTH_TOLERANCE = 1e-3  # added to each, as a fraction of the prediction interval's width
FLOAT64_TOLERANCE = 1e-12  # added to each, relative to the value


class ExportCheck:
    """Evaluates `model` at some `labelled` inputs and between them.

    Unless `strict`, the tolerances allow for the rounding noise of a bfloat16 network.
    """

    def __init__(self, model: Predictor, labelled: Samples, *, strict: bool = False):
        self._model, self._labelled = model, labelled
        is_bfloat16 = any(layer.compute_dtype == "bfloat16" for layer in model._flatten_layers())
        self._min_tolerance = BFLOAT16_TOLERANCE if is_bfloat16 and not strict else 0
        sample_count = np.clip(MAX_ELEMENTS // model.elements_per_sample, 2, MAX_SAMPLE_COUNT)
        rows = np.linspace(0, len(labelled) - 1, sample_count // 2, dtype=int)
        self._inputs: Arrays = {}
        for name, values in labelled.inputs.items():
            first, second = values[rows].astype(float), values[rows - 1].astype(float)
            self._inputs[name] = np.concatenate([first, first + (second - first) / np.pi])

    @functools.cached_property
    def input_dtypes(self) -> dict[str, str]:
        """float32 for each input whose rounding leaves the prediction unchanged, else float64."""
        expected, dtypes = self._predict(self._inputs), {}
        for name in self._model.layout.input_shapes:
            with np.errstate(over="ignore"):
                rounded = self._inputs[name].astype(np.float32).astype(float)
            prediction = self._predict(self._inputs | {name: rounded})
            is_lossy = self._find_mismatch("y", prediction, expected, ROUNDING_TOLERANCE)
            dtypes[name] = "float64" if is_lossy else "float32"
        return dtypes

    def verify(
        self, predict: Callable[[Arrays], Mapping[str, np.ndarray]], dtypes: Mapping[str, str]
    ) -> None:
        """Raise `InputError` unless `predict` gives all the model's outputs for `dtypes` inputs."""
        inputs = {name: self._inputs[name].astype(dtype) for name, dtype in dtypes.items()}
        actual, expected = predict(inputs), self._predict(self._inputs | inputs)
        for name in OUTPUTS:
            if mismatch := self._find_mismatch(name, actual, expected, CONVERSION_TOLERANCE):
                raise InputError(f"The export was not written, because {mismatch}.")

    def _predict(self, inputs: Arrays) -> Arrays:
        predict, size = self._model.predict_with_interval, self._model.elements_per_sample
        return map_in_batches(predict, size, Inputs(inputs))

    def _find_mismatch(
        self, name: str, actual: Mapping[str, np.ndarray], expected: Arrays, tolerance: float
    ) -> str | None:
        values, reference = np.asarray(actual[name]), expected[name]
        if values.shape != reference.shape:
            return f"its `{name}` has shape {values.shape} and the model's {reference.shape}"
        atol: float | np.ndarray = 0
        if reference.dtype != bool:
            labels = np.concatenate([self._labelled.y, expected["y"]])
            output_range = np.ptp(labels, self._model.layout.y.statistics_axes, keepdims=True)
            width = np.nan_to_num(expected["upper"] - expected["lower"], posinf=0)
            atol = max(tolerance, self._min_tolerance) * output_range + WIDTH_TOLERANCE * width
        is_close = np.isclose(values, reference, FLOAT64_TOLERANCE, atol, equal_nan=True)
        if is_close.all():
            return None
        index = is_close.argmin()
        return f"it gives {name}={values.flat[index]} where the model gives {reference.flat[index]}"
