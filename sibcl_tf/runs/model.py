"""The public model: it predicts, suggests simulations, designs, and saves or exports itself."""

import dataclasses
import functools
import numbers
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sibcl_tf.analysis.inference import infer_parameters
from sibcl_tf.analysis.probability import Event, estimate_probability
from sibcl_tf.analysis.protocol import Distributions
from sibcl_tf.analysis.sensitivity import compute_sensitivity
from sibcl_tf.data.chunks import make_batched_function
from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.duplicates import CanonicalHasher
from sibcl_tf.design.objective import Objective, compute_scores, compute_upper_confidence_bound
from sibcl_tf.design.specification import Specification
from sibcl_tf.design.suggest import select_by_score, select_by_variance
from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.log import log_to_stderr, logger
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.reliability import COVERAGE
from sibcl_tf.reporting.summary import format_no_bounds_note, has_no_bounds
from sibcl_tf.runs.design_inputs import make_design_space, make_request_without_y_cheap
from sibcl_tf.runs.designer import Designer
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.export import write_saved_model
from sibcl_tf.runs.export_check import ExportCheck
from sibcl_tf.runs.fitting import fit_job
from sibcl_tf.runs.inputs import check_finite, format_prediction, prepare_inputs, to_user_labels
from sibcl_tf.runs.job import resolve_run
from sibcl_tf.runs.parametric import ParametricView, check_analysis_inputs
from sibcl_tf.runs.predictive import PredictiveDistribution
from sibcl_tf.runs.record import RunRecord, StoredRun, read_record, write_record
from sibcl_tf.runs.storage import import_stored_classes
from sibcl_tf.schema import Schema
from sibcl_tf.startup import call_pickled

MAX_DRAWN_VALUES = 2**28


class Model:
    """A fitted model, as `fit_model`, `train` and `load` return it. It can be pickled.

    Attributes:
        schema: The names, shapes and symmetries of its inputs and outputs.
        result: Its errors and settings, as in result.json.
        keras_model: The Keras model, from raw inputs to labels in physical units.
        run_dir: The directory that it was loaded from or last saved to, or None.
    """

    def __init__(self, run: RunRecord | StoredRun):
        self._run, self.result, self.schema = run, run.result, Schema.from_result(run.result)
        self.run_dir = run.run_dir if isinstance(run, StoredRun) else None
        self.keras_model = model = run.predictor
        self.distribution = PredictiveDistribution(run, self.schema.errors)
        stack, size = model.stack, model.elements_per_sample
        self._predict_with_interval = make_batched_function(model.predict_with_interval, size)
        self._predict_mean = make_batched_function(stack.predict, stack.elements_per_sample)
        self._compute_acquisition_features = make_batched_function(
            stack.compute_acquisition_features, stack.elements_per_sample
        )

    def __repr__(self) -> str:
        result, layout = self.result, self.schema.layout
        fields = {"method": result["method"], "n_labels": result["n_labels"]}
        fields |= {"inputs": layout.input_shapes, "label_shape": layout.label_shape}
        if self.schema.output_names:
            fields["output_names"] = self.schema.output_names
        listed = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        return f"Model({listed}, validation_error={result['validation_error']:.3g})"

    @isolate_keras_settings()
    def __reduce__(self) -> tuple[Any, ...]:
        restore = functools.partial(_unpickle_model, pickle.dumps(read_record(self._run)))
        return call_pickled, (pickle.dumps(restore),)

    @isolate_keras_settings()
    def save(self, path: str | Path) -> None:
        """Write a run directory for `load`, the commands and `init_from`, without figures or logs.

        A directory that holds another run is refused.
        """
        directory = RunDirectory(Path(path).expanduser())
        with directory.lock():
            if not directory.is_finished:
                record = read_record(self._run)
                directory.start(record.flagfile, resuming=False)
                write_record(record, directory)
                self.write_onnx_cache(directory)
            elif directory.load_result()["identity"] != self.result["identity"]:
                raise InputError(
                    f"{directory.path} holds another finished run; choose another path."
                )
        self.run_dir = directory.path

    @isolate_keras_settings()
    def predict_mean(
        self,
        x: ArrayLike | None = None,
        x_params: ArrayLike | None = None,
        sample_axis: str = "auto",
        y_cheap: ArrayLike | None = None,
        extra_inputs: Mapping[str, ArrayLike] | None = None,
    ) -> np.ndarray:
        """Return `predict`'s `y` alone, of shape (n, *label), without computing the intervals."""
        arrays = {"x": x, "x_params": x_params, "y_cheap": y_cheap, "extra_inputs": extra_inputs}
        inputs = prepare_inputs(self.schema, sample_axis, 1, **arrays)
        y = check_finite({"y": self._predict_mean(inputs)})["y"]
        return to_user_labels(self.schema, y)

    def predict(
        self,
        x: ArrayLike | None = None,
        x_params: ArrayLike | None = None,
        sample_axis: str = "auto",
        y_cheap: ArrayLike | None = None,
        coverage: float = COVERAGE,
        extra_inputs: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, np.ndarray]:
        """Predict labels with their intervals.

        Args:
            x: Grids, (n, *grid) with any channel axis. Without a grid, the parameters.
            x_params: Parameters, (n, p). The columns of a DataFrame are matched by name.
            sample_axis: "first", "last", or "auto" to tell from the shapes.
            y_cheap: The cheap model's results, if the model was trained with them.
            coverage: The fraction of the values that the intervals are to cover, between 0 and 1.
            extra_inputs: The arrays that a learner of your own takes, by name.

        Returns:
            `y`, `lower`, `upper` and the error's standard deviation `std`, each (n, *label), and
            `outside`, (n,), which marks inputs that are unlike the labelled ones. For a table,
            `noise_std` is the part of `std` that more labels would not remove.
        """
        arrays = {"x": x, "x_params": x_params, "y_cheap": y_cheap, "extra_inputs": extra_inputs}
        return self.predict_checked(prepare_inputs(self.schema, sample_axis, 1, **arrays), coverage)

    @isolate_keras_settings()
    def sample_predictions(
        self,
        x: ArrayLike | None = None,
        x_params: ArrayLike | None = None,
        sample_axis: str = "auto",
        y_cheap: ArrayLike | None = None,
        sample_count: int = 100,
        seed: int = 0,
    ) -> np.ndarray:
        """Draw labels for the inputs of `predict`, in the shape (sample_count, n, *label).

        The values of one label are correlated as the cross-validated errors are. The draws for
        different inputs are independent.
        """
        inputs = prepare_inputs(self.schema, sample_axis, x=x, x_params=x_params, y_cheap=y_cheap)
        limit = max(1, MAX_DRAWN_VALUES // (len(inputs.x) * self.schema.layout.y.size))
        if not isinstance(sample_count, int | np.integer) or not 1 <= sample_count <= limit:
            raise InputError(f"sample_count={sample_count} must be from 1 to {limit}.")
        if has_no_bounds(self.result):
            raise InputError(format_no_bounds_note(self.result))
        draws = self.distribution.sample_labels(inputs, sample_count, np.random.default_rng(seed))
        return np.array([to_user_labels(self.schema, y) for y in draws])

    @isolate_keras_settings()
    def predict_gradient(
        self,
        x: ArrayLike | None = None,
        x_params: ArrayLike | None = None,
        sample_axis: str = "auto",
        y_cheap: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the derivatives of `y` with respect to the parameters, (n, *label, p).

        They are NaN for a categorical parameter. `y_cheap` changes with the parameters in an
        unknown way, so kernels that are refitted without it give the derivatives.
        """
        layout = self.schema.layout
        if not layout.n_params:
            raise InputError("`predict_gradient` needs a model that was trained with x_params.")
        model = self._model_without_y_cheap if layout.cheap.size else self
        schema = dataclasses.replace(self.schema, layout=model.keras_model.layout)
        inputs = prepare_inputs(schema, sample_axis, x=x, x_params=x_params, y_cheap=y_cheap)
        columns = model.distribution.compute_derivatives(inputs)
        restore = functools.partial(to_user_labels, self.schema)
        gradient = np.stack([*map(restore, columns)], axis=-1)
        gradient[..., list(layout.categorical)] = np.nan
        return gradient

    def suggest(
        self,
        x: ArrayLike | None = None,
        count: int = 10,
        x_params: ArrayLike | None = None,
        sample_axis: str = "auto",
        y_cheap: ArrayLike | None = None,
        objective: Objective | None = None,
    ) -> np.ndarray:
        """Select the candidates to simulate next.

        Args:
            x: The candidates' grids, as in `predict`.
            count: How many to select. Duplicates of each other or of a labelled input are skipped.
            x_params: The candidates' parameters, (n, p).
            sample_axis: "first", "last", or "auto" to infer it from the shapes.
            y_cheap: The cheap model's results, if the model was trained with them.
            objective: Maps labels, (n, *label), to scores, (n,). Candidates are then ranked by an
                upper confidence bound of the score, and otherwise by their predictive uncertainty.

        Returns:
            Indices of candidates, (count,), best first.
        """
        arrays = {"x": x, "x_params": x_params, "y_cheap": y_cheap}
        candidates = prepare_inputs(self.schema, sample_axis, count, **arrays)
        return self.suggest_checked(candidates, count, objective)

    @log_to_stderr()
    @isolate_keras_settings()
    def export(self, path: str | Path) -> None:
        """Write the model in a form that runs without this package, checked against the model.

        Args:
            path: A file ending in .onnx for ONNX, or a new directory for a SavedModel.

        Raises:
            InputError: If `path` would overwrite anything but an ONNX export, or if the
                model cannot be converted to within rounding error.
        """
        path, check = Path(path).expanduser(), ExportCheck(self.keras_model, self._run.labelled)
        if path.suffix.lower() == ".onnx":
            from sibcl_tf.runs.onnx_export import write_onnx

            write_onnx(self.keras_model, path, check)
        else:
            write_saved_model(self.keras_model, path, check)
        for name, dtype in check.input_dtypes.items():
            if dtype == "float64":
                logger.warning(
                    "the export takes `%s` as float64, because rounding it to float32 changes the "
                    "prediction.",
                    name,
                )

    @isolate_keras_settings()
    def write_onnx_cache(self, directory: RunDirectory) -> None:
        """Add to `directory` the ONNX file from which the `predict` command starts quickly."""
        from sibcl_tf.runs.onnx_export import write_onnx_cache

        write_onnx_cache(self.keras_model, directory, self._run.labelled)

    @isolate_keras_settings()
    def predict_checked(self, inputs: Inputs, coverage: float = COVERAGE) -> dict[str, np.ndarray]:
        """`predict` for `inputs` from `prepare_inputs`."""
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise InputError(f"coverage={coverage!r} must be between 0 and 1, such as 0.95.")
        is_default = coverage == COVERAGE
        bounds = None if is_default else self.distribution.compute_bounds(inputs, coverage)
        return format_prediction(self.schema, self._predict_with_interval(inputs), bounds)

    @isolate_keras_settings()
    def suggest_checked(
        self, candidates: Inputs, count: int, objective: Objective | None = None
    ) -> np.ndarray:
        """`suggest` for `candidates` from `prepare_inputs`."""
        is_new_input = self._make_duplicate_filter(candidates.x)

        def is_new(index: int) -> bool:
            return is_new_input(candidates.x[index], candidates.params[index])

        if objective is not None:
            prediction = check_finite(self._predict_with_interval(candidates))
            scores = compute_upper_confidence_bound(self._wrap_objective(objective), prediction)
            return select_by_score(scores, count, is_new)
        features, predictive_std = self._compute_acquisition_features(candidates)
        if not np.isfinite(predictive_std).all():
            raise NumericalError(
                f"The prediction for sample {np.isnan(predictive_std).argmax()} is NaN."
            )
        labelled_features = self._compute_acquisition_features(self._run.labelled.inputs)[0]
        return select_by_variance(labelled_features, features, predictive_std, count, is_new)

    @isolate_keras_settings()
    def design(
        self,
        objective: Objective,
        count: int = 10,
        *,
        params: ArrayLike | None = None,
        explore: bool = False,
        seed: int = 0,
        **constraints: Any,
    ) -> dict[str, np.ndarray]:
        """Search for new inputs that maximise `objective`.

        Args:
            objective: Maps labels, (n, *label), to scores, (n,). Without a grid it may return
                (n, k), and the designs are then a Pareto front.
            count: The number of designs, at most 200. Parameters may give fewer.
            params: The fixed parameters, (p,), of a model that takes a grid and parameters.
            explore: Whether designed grids may be unlike the labelled inputs.
            seed: Seeds the search.
            **constraints: `bounds`, `output_bounds`, `input_constraints`, `mean`, `binary`,
                `feature_size` and `symmetry`, as in docs/design.md.

        Returns:
            `x`, (count, *input), which holds parameters if the model has no grid, as a DataFrame
                if one has text levels; `score`, (count,) or (count, k), in descending order; and
                the arrays of `predict`. `outside` also marks a score above that of every label.
        """
        labelled = self._run.labelled
        space, fixed_params = make_design_space(self.schema, labelled, count, params, constraints)
        if labelled.cheap.size:
            return self._model_without_y_cheap.design(
                objective, count, params=params, explore=explore, seed=seed, **constraints
            )
        is_new = self._make_duplicate_filter(np.zeros(0, np.float32))
        output_bounds = constraints.get("output_bounds")
        specification = Specification(self.schema, objective, output_bounds, labelled.y)
        predictors = self._predict_with_interval, self._predict_mean
        designer = Designer(self.keras_model, labelled, space, fixed_params, *predictors, is_new)
        x, prediction, scores = designer.find_designs(specification, count, explore, seed)
        return {"x": x, **format_prediction(self.schema, prediction), "score": scores}

    @log_to_stderr()
    @isolate_keras_settings()
    def compute_sensitivity(
        self,
        distributions: Distributions = None,
        *,
        x: ArrayLike | None = None,
        sample_count: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Compute Sobol indices, with 90% bounds that include the model's error.

        Args:
            distributions: For a parameter's name or index: `(low, high)`, a `range`, a list of
                levels, one value or a frozen scipy.stats distribution. The others are uniform over
                their labelled ranges.
            x: The fixed grid of a model that takes a grid and parameters.
            sample_count: The base points of each of 8 replicates, rounded up to a power of two.
                Default: 2048, or fewer for a large label.
            seed: Seeds the sampling.

        Returns:
            `first_order` and `total_order`, (output, p), with a row for each value of the flattened
            label; their variance-weighted means `aggregate_first_order` and
            `aggregate_total_order`, (p,); each of these with `_lower` and `_upper`; `variance`,
            (output,); and `outside_fraction`.
        """
        return compute_sensitivity(self._make_parametric_view(x), distributions, sample_count, seed)

    @log_to_stderr()
    @isolate_keras_settings()
    def estimate_probability(
        self,
        event: Event,
        distributions: Distributions = None,
        *,
        x: ArrayLike | None = None,
        sample_count: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Estimate the probability of an event, with 90% bounds that include the model's error.

        Args:
            event: Maps labels, (n, *label), to booleans, (n,).
            distributions: As in `compute_sensitivity`, like `x` and `seed`.
            sample_count: The points of one batch. Default: 8192, or fewer for a large label.

        Returns:
            `probability`, `lower` and `upper`; the `standard_error` of the sampling alone;
            `probability_draws`, (100,), under draws of the model's error; `samples`, (1000, p),
            of the parameters given the event; and `outside_fraction`.
        """
        view = self._make_parametric_view(x)
        return estimate_probability(view, event, distributions, sample_count, seed)

    @log_to_stderr()
    @isolate_keras_settings()
    def infer_parameters(
        self,
        observed: ArrayLike,
        noise_std: ArrayLike,
        distributions: Distributions = None,
        *,
        x: ArrayLike | None = None,
        sample_count: int = 2000,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Sample the parameters' posterior, with the model's error in the likelihood.

        Args:
            observed: One measured label, which is NaN where a value was not measured.
            noise_std: The standard deviation of its independent noise. It broadcasts to a label.
            distributions: The prior. As in `compute_sensitivity`, like `x` and `seed`.
            sample_count: The number of draws to return.

        Returns:
            `samples`, (sample_count, p), which is a DataFrame if a parameter has text levels; the
            label's posterior mean `y` and `y_std`; `r_hat` and `effective_sample_size`, (p,), and
            `converged`; the best fit's `p_value`, and `fits`; and `outside_fraction`.
        """
        view = self._make_parametric_view(x)
        return infer_parameters(view, observed, noise_std, distributions, sample_count, seed)

    def _make_parametric_view(self, x: ArrayLike | None) -> ParametricView:
        rows = self._run.labelled.params
        x = check_analysis_inputs(self.result, rows, x)
        model = self._model_without_y_cheap if self.schema.layout.cheap.size else self
        basis = model.distribution.residual_basis
        return ParametricView(self.schema, model._predict_with_interval, rows, basis, x)

    @functools.cached_property
    def _model_without_y_cheap(self) -> Model:
        """Kernels refitted without `y_cheap`, which is unknown for a new design."""
        logger.warning("fitting kernels without y_cheap, which is unknown at other inputs.")
        request = make_request_without_y_cheap(self.result, self._run.labelled)
        record, _ = fit_job(resolve_run(request))
        return Model(dataclasses.replace(record, result=self.result))

    def _wrap_objective(self, objective: Objective) -> Objective:
        """Wrap `objective` for the model's labels, in which a complex number is two reals."""
        input_format = self.schema.input_format
        return lambda y: compute_scores(objective, restore_complex_labels(input_format, y))

    def _make_duplicate_filter(self, x: np.ndarray) -> Callable[[np.ndarray, np.ndarray], bool]:
        labelled = self._run.labelled
        hasher = CanonicalHasher(self.schema.layout, self.schema.invariances, labelled.x, x)
        return hasher.make_duplicate_filter(labelled.x, labelled.params)


@isolate_keras_settings()
def _unpickle_model(record: bytes) -> Model:
    import_stored_classes()
    return Model(pickle.loads(record))
