"""What every learner and architecture must do, on every kind of array."""

import functools

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.user import UserSource
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.learners import LEARNERS
from sibcl_tf.learners.calibration import calibrate_interval
from sibcl_tf.learners.learner import TrainingContext
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.model.stack import Stack
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.invariances import point_operations
from sibcl_tf.runs.export import write_saved_model
from sibcl_tf.runs.job import Request, resolve_run
from sibcl_tf.runs.onnx_export import write_onnx
from sibcl_tf.runs.storage import load_predictor
from sibcl_tf.training.fit import NetworkTraining
from sibcl_tf.training.loop import TrainingLog

FAST_SETTINGS = {"width": 16, "folds": 2, "finetune_epochs": 1, "finetune_steps": 2, "xla": "off"}
FAST_SETTINGS |= {"precision": "float32"}  # differences in bfloat16 say nothing about a gradient
# The shapes of a sample, where x has its channels, and what is declared.
ARRAY_TYPES = {
    "parameters": ({"x_params": (2,), "y_cheap": (2, 2), "y": (3, 4)}, "auto", {}),
    "tensor": (
        {"x": (6, 6), "y_cheap": (3,), "y": (3,)},
        "none",
        {"invariances": "translate,mirror", "y_components": "tensor"},
    ),
    "vector field": (
        {"x": (3, 4, 4), "x_params": (1,), "y_cheap": (2, 2, 2), "y": (2, 4, 4)},
        "first",
        {"invariances": "rotate", "field": True}
        | {"x_components": "scalar,vector", "y_components": "vector"},
    ),
}
# For each architecture: the shape of x, its channels, the label's shape and what is declared.
ARCHITECTURES = [
    ("conv", (700,), "none", (), {"invariances": "flip,translate"}),
    ("conv", (45, 45), "none", (2, 3), {"invariances": "translate,rotate,mirror"}),
    ("conv", (3, 70), "none", (), {"invariances": "translate:1,flip", "kernel_size": 7}),
    ("conv", (40, 40), "none", (40, 40), {"invariances": "translate", "field": True}),
    ("cosine", (2, 37), "first", (5,), {"invariances": "flip", "scalar_channels": True}),
    ("dense", (3, 3, 3), "none", (6,), {"invariances": "mirror", "y_components": "tensor"}),
    ("dilated", (2, 5, 6, 7), "first", (3, 5, 6, 7), {"invariances": "translate:0", "field": True}),
    ("fourier", (8, 8, 2), "last", (), {"invariances": "translate,flip", "scalar_channels": True}),
    ("fourier", (48, 48), "none", (), {"invariances": "translate,mirror", "modes": 2}),
    ("operator", (300,), "none", (300,), {"invariances": "translate,flip", "field": True}),
    ("operator", (8, 6), "none", (8, 6), {"invariances": "translate:0,flip", "field": True}),
    ("paper", (16,), "none", (), {"invariances": "flip"}),
    ("plain", (20, 20, 7), "none", (), {"invariances": "rotate:2,flip:0", "periodic": True}),
    (
        "pooled",
        (6, 6),
        "none",
        (2,),
        {"invariances": "translate,transpose", "y_components": "vector"},
    ),
    ("variational", (9, 9, 9), "none", (), {"invariances": "mirror", "resolution": 4}),
    ("variational", (8, 8), "none", (), {"invariances": "rotate"}),
    ("variational", (8, 8), "none", (2,), {"invariances": "mirror", "y_components": "vector"}),
    ("variational", (6, 6, 4), "none", (), {"invariances": "rotate:2,flip"}),
]


def make_context(shapes, channels, settings, rng, directory):
    arrays = {name: rng.random((12, *shape)) for name, shape in shapes.items()}
    if settings.get("y_components") == "tensor":
        arrays["y"][:, : len(shapes["x"])] += 2  # positive definite
    job = resolve_run(
        Request(FAST_SETTINGS | settings, check_training_arrays(arrays, channels, "first"))
    )
    source = UserSource(job.data, job.experiment)
    labelled, training_log = source.load_labelled(), TrainingLog(lambda *_: None, directory)
    return TrainingContext(
        job.experiment, source, labelled, assign_folds(labelled.groups, 2, 0), training_log
    )


def make_degenerate_inputs(context):
    """An ordinary input, one with two periods, and stripes, which has no first harmonic either."""
    x, params, cheap = (values[:3].copy() for values in context.labelled.inputs.values())
    array_type = context.experiment.problem.layout.x
    if axes := [array_type.grid_axes[axis] for axis in context.experiment.translation_axes]:
        x[1] += np.roll(x[1], [x[1].shape[axis] // 2 for axis in axes], axes)
        x[2] = np.sin(
            sum(4 * np.pi * np.indices(array_type.shape)[a] / array_type.shape[a] for a in axes)
        )
        x[2] = np.round(x[2], 3) / 2 + 0.5
    return Inputs(x=x, params=params, y_cheap=cheap)


def assert_symmetric(model, context, tolerance):
    layout, predict = (
        context.experiment.problem.layout,
        functools.partial(map_in_batches, model.predict, 1),
    )
    inputs = make_degenerate_inputs(context)
    y = predict(inputs)
    assert y.shape == (3, *layout.label_shape) and np.ptp(y, axis=0).max() > 30 * tolerance
    operations = point_operations(context.experiment.invariances, layout.dim)

    def apply_symmetries(values, array_type):
        images = array_type.images(values, operations).reshape(
            3 * len(operations), *array_type.shape
        )
        axes = [
            array_type.grid_axes[a] + 1
            for a in context.experiment.translation_axes
            if array_type.translates
        ]
        return np.roll(images, [3] * len(axes), axes) if axes else images

    transformed = Inputs(
        x=apply_symmetries(inputs.x, layout.x),
        params=np.repeat(inputs.params, len(operations), axis=0),
        y_cheap=apply_symmetries(inputs.low_fidelity, layout.cheap),
    )
    predicted = predict(transformed)
    np.testing.assert_allclose(predicted, apply_symmetries(y, layout.y), atol=tolerance)


def make_predictor(models, context):
    layout = context.experiment.problem.layout
    stack = Stack(models, [1 / len(models)] * len(models))
    labelled, invariances = context.labelled, context.experiment.config.invariances
    transform = TargetTransform.from_labels(
        layout, "standard", labelled.x, labelled.y, definite=False
    )
    descriptors = InputDescriptors(layout, invariances, context.experiment.grid_shape)
    interval, *_ = calibrate_interval(transform, descriptors, labelled, labelled.y[::-1])
    return Predictor(layout, stack, interval)


def assert_runs_in_onnx(predictor, context, directory):
    write_onnx(predictor, directory / "model.onnx")
    inputs = Inputs({name: v.astype("f4") for name, v in make_degenerate_inputs(context).items()})
    arrays = {name: inputs[name] for name in predictor.layout.input_shapes}
    outputs = onnxruntime.InferenceSession(directory / "model.onnx").run(None, arrays)
    expected = map_in_batches(predictor.predict_with_interval, 1, inputs)
    for name, values in zip(("y", "lower", "upper", "outside"), outputs, strict=True):
        np.testing.assert_allclose(values, expected[name], rtol=1e-5, atol=1e-5)


def assert_stored_exported_and_differentiable(predictor, inputs, directory):
    expected = map_in_batches(predictor.stack.predict, 1, inputs)
    predictor.save(directory / "model.keras")
    write_saved_model(load_predictor(directory / "model.keras", None), directory / "exported")
    exported = tf.saved_model.load(str(directory / "exported"))
    arrays = [tf.constant(values, tf.float64) for values in inputs.values() if values.size]
    with tf.GradientTape() as tape:
        tape.watch(arrays)
        y = exported.predict(*arrays)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    # Small enough not to move an input's centring or to cross its clipping.
    step = 3e-4 * np.sin(np.pi * arrays[0].numpy()) ** 2
    above, below = (exported.predict(arrays[0] + s * step, *arrays[1:]) for s in (1, -1))
    slope = np.sum(tape.gradient(y, arrays[0]) * step)
    assert slope == pytest.approx(np.sum(above - below) / 2, rel=0.05, abs=2e-7) and slope


@pytest.mark.parametrize("arrays", ARRAY_TYPES)
def test_every_learner_on_every_type_of_array(arrays, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("sibcl_tf.learners.network._should_use_diffusion", lambda context: True)
    context, models = make_context(*ARRAY_TYPES[arrays], rng, tmp_path), []
    for learner in LEARNERS.values():
        # The last two kernels share their features.
        for fit in [fit for fit in learner(context) if fit.model][-2:]:
            assert fit.is_complete and fit.out_of_fold.shape == context.labelled.y.shape
            # These labels are noise, so an honest prediction is little better than their mean.
            spread = np.abs(context.labelled.y - context.labelled.y.mean(axis=0)).mean()
            assert np.abs(fit.out_of_fold - context.labelled.y).mean() > 0.85 * spread
            assert_symmetric(fit.model, context, 2e-6)
            models.append(fit.model)
    predictor, inputs = make_predictor(models, context), context.labelled[:2].inputs
    inputs["params"] = 0.99 * inputs.params  # trees have kinks at the labelled values
    assert_stored_exported_and_differentiable(predictor, inputs, tmp_path)
    if arrays != "vector field":  # which takes long, and has the operator as its only other part
        assert_runs_in_onnx(predictor, context, tmp_path)


@pytest.mark.parametrize(("encoder", "shape", "channels", "label", "settings"), ARCHITECTURES)
def test_every_architecture(encoder, shape, channels, label, settings, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("sibcl_tf.training.fit.time_training_pass", lambda spec: 0)
    settings = settings | {"encoder": encoder, "label_transform": "standard"}
    context = make_context({"x": shape, "y": label}, channels, settings, rng, tmp_path)
    training = NetworkTraining(
        context.experiment, context.source, context.labelled, context.training_log
    )
    ensemble = training.pretrain().ensemble
    assert_symmetric(ensemble, context, 1e-6)
    if next(case for case in ARCHITECTURES if case[0] == encoder)[1] == shape:
        predictor, inputs = make_predictor([ensemble], context), context.labelled[:2].inputs
        assert_stored_exported_and_differentiable(predictor, inputs, tmp_path)
        if encoder in ("fourier", "operator", "variational"):  # and above, `auto`'s others
            assert_runs_in_onnx(predictor, context, tmp_path)


def test_no_architecture_is_left_out():
    # That one takes only photonic cells, and is tested with them.
    assert {case[0] for case in ARCHITECTURES} == set(ENCODERS) - {"bragg", "custom"}
