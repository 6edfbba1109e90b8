"""The commands of `definitions.COMMANDS`. Each validates its input before it loads TensorFlow."""

import sys
from pathlib import Path

import numpy as np
from absl.flags import FlagValues

from sibcl_tf import api
from sibcl_tf.cli.objectives import parse_objective
from sibcl_tf.cli.options import (
    check_task_lattice,
    make_training_request,
    read_inputs,
    resolve_lattice,
)
from sibcl_tf.cli.outputs import (
    resolve_figure_path,
    resolve_outputs_path,
    write_figure,
    write_outputs,
)
from sibcl_tf.data.named import as_array
from sibcl_tf.data.sample_axis import planes_first
from sibcl_tf.data.user_arrays import check_inputs
from sibcl_tf.errors import InputError
from sibcl_tf.problems import PROBLEMS, find_problem
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.reporting.summary import format_no_bounds_note, format_run_summary, has_no_bounds
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.inputs import arrange_inputs, format_prediction, prepare_inputs
from sibcl_tf.runs.job import RUNS, resolve_run
from sibcl_tf.runs.launch import ensure_trained, load, train_and_export
from sibcl_tf.runs.onnx_predict import predict_with_onnx
from sibcl_tf.schema import Schema
from sibcl_tf.startup import start_tensorflow


def train(values: FlagValues) -> None:
    job = resolve_run(make_training_request(values))
    if job.is_finished():
        print("This run is finished already.")
    train_and_export(job)
    print(format_run_summary(job.directory.load_result(), job.directory.path))


def sweep(values: FlagValues) -> None:
    from sibcl_tf.runs import sweep

    request = make_training_request(values)
    root = request.run_dir or RUNS / f"sweep-{values.task or 'data'}"
    methods, variants = values.methods or (), values.variant or [""]
    label_counts, seeds = values.label_counts or (), values.seeds or (values.seed or 0,)
    entries = sweep.plan_sweep(request, root, methods, variants, label_counts, seeds)
    print(sweep.sweep(entries, root, ensure_trained))


def predict(values: FlagValues) -> None:
    outputs = resolve_outputs_path(values)
    schema, inputs, parameters = _read_run_inputs(values)
    prediction = _compute_prediction(values.run_dir, inputs)
    outside = np.flatnonzero(prediction["outside"])
    if len(outside):
        print(
            f"Note: {len(outside)} of {len(inputs.x)} inputs, first sample {outside[0]}, are "
            "unlike the labelled ones, so their intervals may not hold; `outside` marks them.",
            file=sys.stderr,
        )
    if has_no_bounds(result := RunDirectory(values.run_dir).load_result()):
        print("Note:", format_no_bounds_note(result), file=sys.stderr)
    write_outputs(outputs, schema, **parameters if outputs.suffix == ".csv" else {}, **prediction)


def suggest(values: FlagValues) -> None:
    outputs = resolve_outputs_path(values)
    schema, candidates, parameters = _read_run_inputs(values, values.count)
    objective = parse_objective(values, schema)
    index = load(values.run_dir).suggest_checked(candidates, values.count, objective)
    selected = {
        name: table[index] for name, table in parameters.items() if outputs.suffix == ".csv"
    }
    write_outputs(outputs, schema, index=index, **selected)


def export(values: FlagValues) -> None:
    load(values.run_dir).export(values.outputs)
    print(f"Exported the model to {values.outputs}")


def solve(values: FlagValues) -> None:
    outputs, x = resolve_outputs_path(values), _read_x(values)
    check_task_lattice(values, values.task)
    write_outputs(outputs, y=api.solve(values.task, x, values.sample_axis or "auto"))


def bands(values: FlagValues) -> None:
    from sibcl_tf.cli.bands import (  # imports Matplotlib
        make_band_report,
        make_predicted_band_report,
    )

    outputs = resolve_outputs_path(values, (".npz",))
    picture = resolve_figure_path(outputs)
    if values.run_dir:
        arrays, text, figure = make_predicted_band_report(*_predict_bands(values))
    else:
        cells = planes_first(_read_x(values), values.sample_axis)
        arrays, text, figure = make_band_report(cells, values.polarization, resolve_lattice(values))
    print(text)
    write_outputs(outputs, **arrays)
    write_figure(picture, figure)


def pinn(values: FlagValues) -> None:
    outputs, x = resolve_outputs_path(values), _read_x(values)
    if values.task:
        shape = find_problem(values.task).layout.input_shape
        x = check_inputs(x, shape, sample_axis=values.sample_axis or "auto")
    elif values.sample_axis == "last":
        x = np.moveaxis(x, -1, 0)
    elif values.sample_axis != "first" and x.ndim in (2, 3) and len(set(x.shape)) == 1:
        raise InputError(
            f"Inputs of shape {x.shape} could be one potential or {len(x)}; "
            "add a sample axis, or pass --sample_axis=first."
        )
    start_tensorflow()
    from sibcl_tf.pinn import ground_state_energies

    energies = ground_state_energies(x, seed=values.seed or 0, log_dir=values.run_dir)
    write_outputs(outputs, y=energies)


def _predict_bands(values: FlagValues) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    task = RunDirectory(values.run_dir).load_schema().task
    if task not in PROBLEMS or "edges" not in PROBLEMS[task].derived:
        raise InputError(f"{values.run_dir} is a run of {task}, which predicts no bands.")
    if (values.polarization, values.lattice) != ("tm", "square"):
        raise InputError(
            f"A run predicts tm on a square lattice, not {values.polarization} on {values.lattice}."
        )
    _, inputs, _ = _read_run_inputs(values)
    return inputs.x, _compute_prediction(values.run_dir, inputs)


def _compute_prediction(run_dir: Path, inputs: Inputs) -> dict[str, np.ndarray]:
    if prediction := predict_with_onnx(folder := RunDirectory(run_dir), inputs):
        return format_prediction(folder.load_schema(), prediction)
    return load(run_dir).predict_checked(inputs)


def _read_run_inputs(
    values: FlagValues, count: int = 1
) -> tuple[Schema, Inputs, dict[str, np.ndarray]]:
    """Also returns `x_params`, if the run has any, with the text that --inputs gave."""
    schema = RunDirectory(values.run_dir).load_schema()
    arrays = read_inputs(values, schema.input_format)
    check_task_lattice(values, schema.task)
    inputs = prepare_inputs(schema, values.sample_axis or "auto", count, **arrays)
    table = inputs.params
    if any(parameter.levels for parameter in schema.parameters):
        table = arrange_inputs(schema, values.sample_axis or "auto", keep_text=True, **arrays)[1]
    return schema, inputs, {"x_params": table} if table.size else {}


def _read_x(values: FlagValues) -> np.ndarray:
    arrays = read_inputs(values, {})
    if "x" not in arrays:
        raise InputError(f"{values.inputs} has no array 'x'; choose one with --keys=x:KEY")
    return as_array("x", arrays["x"])
