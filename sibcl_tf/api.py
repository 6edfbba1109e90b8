"""The commands as Python functions."""

from __future__ import annotations  # or inspect.signature would look for the unloaded Model

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.config import parse_keywords
from sibcl_tf.data.array_names import ARRAY_NAMES, EXTRA_PREFIX, RESERVED_NAMES, set_of
from sibcl_tf.data.sample_axis import planes_first
from sibcl_tf.data.user_arrays import as_array, check_inputs, check_training_arrays
from sibcl_tf.design.objective import Objective
from sibcl_tf.errors import InputError
from sibcl_tf.log import log_to_stderr
from sibcl_tf.networks.spec import EncoderSource
from sibcl_tf.problems import find_problem
from sibcl_tf.problems.parts import map_in_parallel
from sibcl_tf.reporting.summary import format_run_summary
from sibcl_tf.runs.job import Request, resolve_run
from sibcl_tf.runs.launch import fit_in_memory, load, train_and_export
from sibcl_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from sibcl_tf.runs.model import Model


def fit_model(
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    x_params: ArrayLike | None = None,
    y_cheap: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    method: str | None = None,
    invariances: str | Sequence[str] | None = None,
    **others: Any,
) -> Model:
    """Fit a model in memory, without writing a file or printing.

    Notes on the data are in `model.result["notes"]`, and go to the logger "sibcl_tf".

    Args:
        x: Inputs on a grid, (n, *grid) with or without a channel axis.
        y: Labels, (n, *label). The columns of a DataFrame name the outputs.
        x_params: Parameters, (n, p), beside `x` or in its place.
        y_cheap: A cheap model's results at the same inputs, (n, *any).
        groups: A group for each sample, (n,). Validation holds out whole groups.
        method: "auto" (the default), "kernel", or a method of docs/method.md.
        invariances: The symmetries of the label, such as "translate,flip".
        **others: The other arrays of docs/data-files.md and settings of docs/commands.md.
            `encoder` may also be a `keras.Model`, as in docs/keras.md.

    Raises:
        InputError: If an array or a setting cannot be used.
    """
    for name in ("task", "run_dir", "data_dir", "distribute"):
        if name in others:
            raise InputError(f"`fit_model` works in memory; use `train` for `{name}`.")
    arrays = {"x": x, "y": y, "x_params": x_params, "y_cheap": y_cheap, "groups": groups}
    request = _make_request(None, **arrays, method=method, invariances=invariances, **others)
    if not request.data:
        raise InputError("`fit_model` needs the labels `y`, and `x` or `x_params`.")
    return fit_in_memory(resolve_run(request))


@log_to_stderr()
def train(
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    x_params: ArrayLike | None = None,
    y_cheap: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    x_surrogate: ArrayLike | None = None,
    y_surrogate: ArrayLike | None = None,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    task: str | None = None,
    method: str | None = None,
    invariances: str | Sequence[str] | None = None,
    init_from: str | Path | None = None,
    run_dir: str | Path | None = None,
    data_dir: str | Path | None = None,
    distribute: str = "none",
    channels: str = "auto",
    sample_axis: str = "auto",
    grid: str | Sequence[int] | None = None,
    **others: Any,
) -> Model:
    """Run `fit_model` in a run directory, print a summary and return the model.

    The directory gets checkpoints, logs and figures, and the same call continues or reopens it.

    Args:
        task: A built-in task, in place of the arrays.
        run_dir: The run directory. Default: one under runs/, named after the settings.
        data_dir: Where TFDS keeps a task's datasets.
        distribute: "none", "mirrored" or "multi_worker".
        **others: These and the remaining arguments are those of `fit_model`.
    """
    arrays = {"x": x, "y": y, "x_params": x_params, "y_cheap": y_cheap, "groups": groups}
    arrays |= {"x_surrogate": x_surrogate, "y_surrogate": y_surrogate}
    arrays |= {"x_test": x_test, "y_test": y_test}
    others |= {"task": task, "method": method, "invariances": invariances, "init_from": init_from}
    others |= {"channels": channels, "sample_axis": sample_axis, "grid": grid}
    others |= {"data_dir": data_dir, "distribute": distribute}
    job = resolve_run(_make_request(run_dir, **arrays, **others))
    model = train_and_export(job)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # may not encode every output name
    summary = format_run_summary(job.directory.load_result(), job.directory.path)
    print(summary.encode(encoding, "backslashreplace").decode(encoding))
    return model or load(job.directory.path)


@log_to_stderr()
def campaign(
    simulate: Callable[..., ArrayLike],
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    budget: int,
    objective: Objective | None = None,
    event: Objective | None = None,
    distributions: Mapping[str, Any] | None = None,
    candidates: ArrayLike | Mapping[str, ArrayLike] | None = None,
    run_dir: str | Path | None = None,
    batch: int | None = None,
    workers: int = 1,
    timeout: float | None = None,
    check_simulator: bool = True,
    params: ArrayLike | None = None,
    **others: Any,
) -> dict[str, Any]:
    """Propose, simulate and retrain in rounds. The same call resumes an interrupted campaign.

    Args:
        simulate: Maps a batch of one input, (1, *input), to its label, (1, *label). With a grid and
            parameters, its second argument is `x_params`, (1, p). Parameters are a DataFrame if
            one has text levels.
        x: The initial inputs, as in `train`. Without any, the mapping `bounds` or `distributions`
            defines the parameters, and the campaign starts with a space-filling design.
        y: The initial labels, (n, *label).
        budget: The number of new simulations, with those of that design.
        objective: Maps labels, (n, *label), to scores to maximise, (n,), or without a grid to
            (n, k). With neither it nor `event`, the campaign reduces the model's error.
        event: Maps labels, (n, *label), to booleans, (n,). The campaign simulates its boundary.
        distributions: The parameters' distributions, under which `event` has its probability.
        candidates: The inputs to select from, as an array or a mapping of named arrays.
        run_dir: The campaign's directory. Default: one under runs/.
        batch: The number of simulations per round. Default: a tenth of `budget`; without initial
            labels a fiftieth, and at least `workers`.
        workers: The number of simulations that run in parallel.
        timeout: The time limit of one simulation, in seconds.
        check_simulator: Whether a changed `simulate` must reproduce stored results to resume.
        params: The fixed parameters of `Model.design`, (p,).
        **others: The constraints of `Model.design` and the keywords of `train`.

    Returns:
        `x` and `y`, the initial samples followed by the new ones; their `score`; under
        `output_bounds` or `input_constraints`, whether each is `feasible`; the indices `best` of
        the best feasible sample or of the Pareto front; the inputs that `failed`; and the final
        `model`.
    """
    # These import scipy.stats, which would slow down the start of every command.
    from sibcl_tf.campaigns.campaign import Campaign
    from sibcl_tf.campaigns.config import CampaignConfig
    from sibcl_tf.campaigns.runner import CampaignRunner, SimulatorConfig
    from sibcl_tf.runs.design_inputs import CONSTRAINTS

    simulator_config = SimulatorConfig(
        simulate=simulate, workers=workers, timeout=timeout, check_simulator=check_simulator
    )
    constraints = {name: others.pop(name) for name in CONSTRAINTS if name in others}
    config = CampaignConfig(
        budget=budget,
        batch=others.pop("count", batch),
        objective=objective,
        event=event,
        distributions=distributions,
        candidates=candidates if isinstance(candidates, Mapping | None) else {"x": candidates},
        params=params,
        constraints={name: value for name, value in constraints.items() if value is not None},
    )
    request = _make_request(run_dir, x=x, y=y, **others)
    if not request.data and config.batch is None:
        config = config.with_sequential_batch(workers)
    rounds = Campaign(request, config)
    runner = CampaignRunner(rounds, simulator_config)
    with rounds.open(runner):
        runner.run()
        return rounds.restore_text_levels(rounds.collect_arrays()) | {"model": rounds.train_model()}


def solve(task: str, x: ArrayLike, sample_axis: str = "auto") -> np.ndarray:
    """Compute a built-in task's labels with its exact solver, on all cores.

    Args:
        task: The name of a built-in task.
        x: Inputs, (n, *grid).
        sample_axis: "first", "last", or "auto" to infer it from the shape.

    Returns:
        The labels, (n, *label).
    """
    problem = find_problem(task)
    assert problem.simulator
    shape, check = problem.layout.input_shape, problem.simulator.check_any_shape
    array_shape = np.shape(array := as_array("x", x))
    has_task_shape = {shape, (math.prod(shape),)} & {array_shape[1:], array_shape[:-1]}
    if check and len(array_shape) in (2, 3) and not has_task_shape:
        check(grids := planes_first(np.asarray(array), sample_axis))
    else:
        grids = check_inputs(array, shape, sample_axis=sample_axis)
    problem.check_inputs(grids)
    solutions = map_in_parallel(problem.simulator.solve, list(grids))
    return np.array([labels[problem.label] for labels in solutions])


def _make_request(run_dir: str | Path | None, **others: Any) -> Request:
    """Build a `Request` from the keywords of `train`."""

    def pop_options(*names: str) -> dict[str, Any]:
        popped = {name: others.pop(name, None) for name in names}
        return {name: value for name, value in popped.items() if value is not None}

    arrays = pop_options(*ARRAY_NAMES)
    for suffix in ("", "_test"):
        for name, values in (others.pop(f"extra_inputs{suffix}", None) or {}).items():
            if not str(name).isidentifier() or set_of(name) or name in RESERVED_NAMES:
                raise InputError(f"{name!r} cannot name an array of `extra_inputs`.")
            arrays[f"{EXTRA_PREFIX}{name}{suffix}"] = values
    input_options = pop_options("channels", "sample_axis", "grid")
    directories = {"run_dir": run_dir, **pop_options("data_dir")}
    options = pop_options("distribute")
    options.update({name: Path(path).expanduser() for name, path in directories.items() if path})
    if not isinstance(others.get("encoder"), str | None):
        options["user_encoder"], others["encoder"] = _copy_encoder(others["encoder"]), "custom"
    settings = parse_keywords(others)
    data = check_training_arrays(arrays, **input_options, settings=settings) if arrays else None
    return Request(settings, data, **options)


def _copy_encoder(model: Any) -> EncoderSource:
    start_tensorflow()
    from sibcl_tf.keras_settings import isolate_keras_settings
    from sibcl_tf.networks.user_encoder import UserEncoder

    with isolate_keras_settings():
        return UserEncoder(model)
