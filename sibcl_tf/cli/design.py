"""The commands `design` and `campaign`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl.flags import FlagValues

from sibcl_tf.campaigns.campaign import Campaign
from sibcl_tf.campaigns.config import CampaignConfig, merge_ranges
from sibcl_tf.campaigns.start import Start
from sibcl_tf.cli.constraints import parse_bounds, parse_constraints, parse_params
from sibcl_tf.cli.expressions import parse_distributions, parse_event
from sibcl_tf.cli.objectives import parse_objective
from sibcl_tf.cli.options import make_training_request, read_inputs
from sibcl_tf.cli.outputs import (
    resolve_figure_path,
    resolve_outputs_path,
    write_figure,
    write_outputs,
)
from sibcl_tf.cli.tables import iterate_columns
from sibcl_tf.data.categories import encode_parameters
from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.files import read_arrays
from sibcl_tf.data.formats.suffixes import TABLES
from sibcl_tf.data.named import as_array
from sibcl_tf.design.region import Region
from sibcl_tf.design.specification import Specification
from sibcl_tf.errors import InputError
from sibcl_tf.runs.design_inputs import make_design_space
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.inputs import prepare_inputs, to_user_labels
from sibcl_tf.runs.job import resolve_run
from sibcl_tf.runs.launch import load
from sibcl_tf.schema import Schema


def design(values: FlagValues) -> None:
    outputs, directory = resolve_outputs_path(values), RunDirectory(values.run_dir)
    schema, figure_path = directory.load_schema(), resolve_figure_path(outputs)
    params, constraints = parse_params(values, schema), parse_constraints(values, schema)
    if not (objective := parse_objective(values, schema)):
        raise InputError("`design` needs --maximize, --minimize or --target.")
    labelled = directory.load_labelled()
    space = make_design_space(schema, labelled, values.count, params, constraints)[0]
    specification = Specification(schema, objective, constraints.get("output_bounds"), labelled.y)
    if schema.layout.dim:
        specification.compute_penalized_scores(labelled.y)  # which refuses several objectives
    options: dict[str, Any] = {"params": params, "explore": values.explore}
    options |= constraints | {"seed": values.seed or 0}
    designs = load(directory.path).design(objective, values.count, **options)
    scores = designs["score"].reshape(len(designs["score"]), -1)
    print(
        f"The best predicted score is {' and '.join(f'{s:.6g}' for s in scores.max(axis=0))}. "
        f"{designs['outside'].sum()} of the {len(scores)} designs are `outside`: unlike the "
        "labelled inputs, or better than all."
    )
    _write_designs(outputs, schema, designs)
    from sibcl_tf.reporting.campaign import plot_designs

    if isinstance(space, Region):
        rows = prepare_inputs(schema, "first", x_params=designs["x"]).params
        drawn, names = space.normalise_rows(rows), schema.parameter_names
    else:
        drawn, names = schema.layout.x.as_grid(designs["x"])[..., 0], ()
    label_scores = specification.compute_scores(labelled.y)[specification.is_feasible(labelled.y)]
    write_figure(figure_path, plot_designs(scores, label_scores, drawn, names))


def campaign(values: FlagValues) -> None:
    """One round: it takes in --results, and writes the inputs that are to be simulated next."""
    outputs, request = resolve_outputs_path(values), make_training_request(values)
    if request.data:
        schema = resolve_run(request).schema
    else:
        distributions = parse_distributions(values.distributions, None)
        schema = Start(request, merge_ranges(parse_bounds(values, None), distributions)).schema
    config = CampaignConfig(
        budget=values.budget,
        batch=values.count if values["count"].present else None,
        objective=parse_objective(values, schema),
        event=parse_event(values.event, schema) if values.event else None,
        distributions=parse_distributions(values.distributions, schema) or None,
        candidates=read_inputs(values, schema.input_format) if values.inputs else None,
        params=parse_params(values, schema),
        constraints=parse_constraints(values, schema),
    )
    results = _read_results(values.results, schema) if values.results else None
    rounds = Campaign(request, config)
    with rounds.open():
        rounds.report_reuse()
        if results:
            rounds.record_results({name: np.atleast_1d(array) for name, array in results.items()})
        rounds.report_progress()
        if pending := list(rounds.get_pending().values()):
            arrays = {name: np.array([inputs[name] for inputs in pending]) for name in pending[0]}
            if outputs.suffix == ".csv":  # with empty columns for the results
                arrays["y"] = _make_empty_labels(schema, len(pending))
        else:
            print(f"The budget is spent. The last model is in {rounds.train_model().run_dir}")
            arrays = rounds.collect_arrays()
            if outputs.suffix == ".csv":  # a row for each success, with each input once
                omitted = {"failed", "best"} | (set() if schema.layout.dim else {"x_params"})
                arrays = {name: array for name, array in arrays.items() if name not in omitted}
        _write_designs(outputs, schema, rounds.restore_text_levels(arrays))


def _write_designs(path: Path, schema: Schema, arrays: Mapping[str, Any]) -> None:
    """Write `arrays`. In an .npz, a DataFrame with text levels becomes an array of strings."""
    plain = {name: np.asarray(values) for name, values in arrays.items()}
    if path.suffix != ".csv":
        plain = {name: v.astype(str) if v.dtype.hasobject else v for name, v in plain.items()}
    write_outputs(path, schema, **plain)


def _make_empty_labels(schema: Schema, count: int) -> np.ndarray:
    return to_user_labels(schema, np.full((count, *schema.layout.label_shape), np.nan))


def _read_results(path: Path, schema: Schema) -> dict[str, np.ndarray]:
    """Return `x`, `y` and any `x_params`. A table has the headings of the proposals' CSV."""
    names, layout = ("x", "x_params", "y"), schema.layout
    levels = [parameter.levels for parameter in schema.parameters]
    if path.suffix.lower() not in TABLES:
        stored = read_arrays(path, names, ("x", "y"), {})
        text_name = ("x_params" if layout.dim else "x") if any(levels) else None
        named = {name: as_array(name, array, name == text_name) for name, array in stored.items()}
        return {
            name: encode_parameters(name, array, levels)
            if name == text_name and array.shape[1:] == (len(levels),)
            else array
            for name, array in named.items()
        }
    shapes = {"x": layout.input_shape, "x_params": (layout.n_params,)}
    templates = {name: np.zeros((0, *shape)) for name, shape in shapes.items() if shape != (0,)}
    templates["y"] = _make_empty_labels(schema, 1)
    keys = {
        name: "+".join(heading for heading, _ in iterate_columns(name, template, schema))
        for name, template in templates.items()
    }
    stored, shapes["y"] = read_arrays(path, [*keys], [*keys], keys), layout.label_shape
    arrays = {name: np.asarray(array).reshape(-1, *shapes[name]) for name, array in stored.items()}
    if "x_params" in arrays:
        table = encode_parameters("x_params", arrays.pop("x_params").astype(object), levels)
        arrays["x_params" if layout.dim else "x"] = table
    return arrays | {"y": restore_complex_labels(schema.input_format, arrays["y"])}
