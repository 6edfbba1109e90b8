"""A model as one ONNX file, which needs only onnxruntime."""

import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from sibcl_tf.atomic import atomic
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.runs.directory import RunDirectory, read_file_header
from sibcl_tf.runs.export import make_input_specs, make_predict_function, select_input_dtypes
from sibcl_tf.runs.export_check import ExportCheck
from sibcl_tf.runs.onnx_predict import OUTPUTS, compute_checksum, create_session, run_session

OPSET = 18
PRODUCER = "sibcl-tf"  # stored at the start of the file


def write_onnx(model: Predictor, path: Path, check: ExportCheck | None = None) -> None:
    if os.path.lexists(path) and not (
        path.is_file() and PRODUCER.encode() in read_file_header(path)[:16]
    ):
        raise InputError(f"Cannot overwrite {path}: it was not written by `export`.")
    dtypes = select_input_dtypes(model, check)
    try:
        proto = _convert_to_onnx(model, dtypes)
        if check:
            session = create_session(proto.SerializeToString(), optimize=True)
            check.verify(functools.partial(run_session, session), dtypes)
    except InputError:
        raise
    except Exception as error:  # tf2onnx and onnxruntime have no common error class
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"The model cannot be converted to ONNX ({reason}); export it as a SavedModel."
        ) from error
    _save_proto(proto, path)


def write_onnx_cache(model: Predictor, directory: RunDirectory, labelled: Samples) -> None:
    """Write `predict.onnx`, with float64 inputs, if all its outputs agree with the model's."""
    dtypes = dict.fromkeys(model.layout.input_shapes, "float64")
    try:
        proto = _convert_to_onnx(model, dtypes)
        session = create_session(proto.SerializeToString())
        check = ExportCheck(model, labelled, strict=True)
        check.verify(functools.partial(run_session, session), dtypes)
    except Exception:  # a custom layer may have no ONNX equivalent
        logger.warning("this model cannot be converted to ONNX, so `predict` starts slowly.")
        return
    metadata = {
        "copy_of": compute_checksum(directory / "model.keras"),
        "work": str(model.elements_per_sample),
    }
    onnx.helper.set_model_props(proto, metadata)
    with contextlib.suppress(OSError):  # a full disk must not fail a finished run
        _save_proto(proto, directory / "predict.onnx")


def _save_proto(proto: onnx.ModelProto, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(proto.SerializeToString())


def _convert_to_onnx(model: Predictor, dtypes: Mapping[str, str]) -> onnx.ModelProto:
    """`tf2onnx.convert.from_function` without its slow optimisers, as onnxruntime has its own."""
    shapes = model.layout.input_shapes
    function = make_predict_function(model).get_concrete_function(*make_input_specs(model, dtypes))
    inputs = [tensor.name for tensor in function.inputs[: len(shapes)]]
    by_name = dict(zip(sorted(OUTPUTS), function.outputs, strict=True))
    outputs = [by_name[name].name for name in OUTPUTS]
    with tf.device("/cpu:0"), contextlib.ExitStack() as restore:
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)  # the converter warns through the root logger
        frozen = tf2onnx.tf_loader.from_function(function, inputs, outputs)
        _promote_bfloat16(frozen)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            converted = tf2onnx.tfonnx.process_tf_graph(
                graph,
                opset=OPSET,
                custom_rewriter=[_rewrite_fourier_transforms, _preserve_selects],
                # The default handler computes a float64 logarithm in float32.
                custom_op_handlers={"Log": (lambda *_: None, [])},
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=dict(zip(inputs + outputs, (*shapes, *OUTPUTS), strict=True)),
            )
        proto = converted.make_model("")
    proto.producer_name, proto.producer_version = PRODUCER, ""
    return proto


def _promote_bfloat16(graph: tf.compat.v1.GraphDef) -> None:
    """Replace bfloat16, which most ONNX operators lack, by float32."""
    for attribute in (value for node in graph.node for value in node.attr.values()):
        if attribute.type == tf.bfloat16.as_datatype_enum:
            attribute.type = tf.float32.as_datatype_enum
        elif attribute.tensor.dtype == tf.bfloat16.as_datatype_enum:
            values = tf.make_ndarray(attribute.tensor).astype(np.float32)
            attribute.tensor.CopyFrom(tf.make_tensor_proto(values))


def _preserve_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Make tf2onnx emit `Where`. Its default, c·a + (1 − c)·b, is NaN if a or b is not finite."""
    float_types = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in float_types:
            node.set_attr("handles_nan", True)
    return nodes


def _rewrite_fourier_transforms(graph: Any, nodes: list[Any]) -> list[Any]:
    """Replace FFT nodes by ONNX's DFT, which takes real and imaginary parts along a last axis."""

    def add_node(op_type: str, *inputs: str | list[int] | int, **attributes: int) -> str:
        names = [
            value
            if isinstance(value, str)
            else graph.make_const(tf2onnx.utils.make_name(op_type), np.array(value)).output[0]
            for value in inputs
        ]
        return graph.make_node(op_type, names, attributes).output[0]

    for transform in [node for node in nodes if node.type == "FFT"]:
        complex_node = transform.inputs[0]
        length = graph.get_shape(transform.output[0])[-1]
        parts = [add_node("Reshape", part, [-1, length, 1]) for part in complex_node.input]
        pairs = add_node("Concat", *parts, axis=2)
        spectrum, shape = add_node("DFT", pairs, axis=1), add_node("Shape", complex_node.input[0])
        for consumer in graph.find_output_consumers(transform.output[0]):
            part = add_node("Gather", spectrum, ("Real", "Imag").index(consumer.type), axis=2)
            part = add_node("Reshape", part, shape)
            graph.copy_shape(consumer.output[0], part)
            graph.replace_all_inputs(consumer.output[0], part)
            graph.remove_node(consumer.name)
        graph.remove_node(transform.name)
        graph.remove_node(complex_node.name)
    return graph.get_nodes()
