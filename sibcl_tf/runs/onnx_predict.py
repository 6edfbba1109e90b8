"""Predicts a few inputs from a run's ONNX cache, which loads much faster than TensorFlow."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sibcl_tf.log import logger
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.inputs import check_finite

OUTPUTS = ("y", "lower", "upper", "outside")
MAX_ELEMENTS = 2**21  # per call; TensorFlow processes larger inputs in chunks
# A tensor with external data names its file under this key, which protobuf stores verbatim.
# Searching for it avoids importing `onnx` to parse the model.
EXTERNAL_DATA_KEY = b"location"


def compute_checksum(path: Path) -> str:
    return str(zlib.crc32(path.read_bytes()))


def predict_with_onnx(directory: RunDirectory, inputs: Inputs) -> dict[str, np.ndarray] | None:
    """Return None if the cache is missing, stale or damaged, or `inputs` exceed `MAX_ELEMENTS`."""
    path = directory / "predict.onnx"
    try:
        model = path.read_bytes()
        if EXTERNAL_DATA_KEY in model:  # onnxruntime would read it from the working directory
            logger.warning("%s is ignored, as it may refer to external data.", path)
            return None
        session = create_session(model)
        metadata = session.get_modelmeta().custom_metadata_map
        is_current = metadata["copy_of"] == compute_checksum(directory / "model.keras")
        if not is_current or (len(inputs.x) - 1) * int(metadata["work"]) > MAX_ELEMENTS:
            return None
        arrays = {name: v.astype(float) for name, v in inputs.items()}
        # A NaN may be a conversion error, so it falls back to the Keras model.
        return check_finite(run_session(session, arrays))
    except Exception:  # onnxruntime's errors have no other common base
        return None


def create_session(model: bytes, *, optimize: bool = False) -> Any:
    """`optimize` is onnxruntime's default. For one small call, it takes longer than it saves."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is enabled by default
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    feeds = {argument.name: inputs[argument.name] for argument in session.get_inputs()}
    return dict(zip(OUTPUTS, session.run(OUTPUTS, feeds), strict=True))
