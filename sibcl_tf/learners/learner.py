"""The interface of a learner: a function from a `TrainingContext` to `Fit`s."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from sibcl_tf.data.factors import Factor, find_factors
from sibcl_tf.data.samples import Samples, Source
from sibcl_tf.experiment import Experiment
from sibcl_tf.learners.calibration import ResidualScale
from sibcl_tf.model.feature_extractors import FeatureExtractor, make_feature_extractors
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.transforms import check_logarithm, find_logarithmic_channels
from sibcl_tf.model.tuning import DEFAULT_TUNING, TuningConfig
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.outputs import make_selection_metric
from sibcl_tf.problems.problem import Metric
from sibcl_tf.training.fit import Pretrained
from sibcl_tf.training.loop import TrainingLog

ALL = slice(None)
MAX_SERIAL_SAMPLES = 1000
type OptionalArray = Literal["y_cheap", "y_gradient", "_surrogate", "_unlabeled"]


@dataclasses.dataclass(frozen=True)
class Fit:
    """A learner's model with its out-of-fold predictions.

    Attributes:
        name: The name in result.json and in the summary.
        model: The model, or None for a fit that is pruned or only compared.
        out_of_fold: Each label as predicted without its group, (n, *label).
        validated_mask: The samples for which `out_of_fold` is valid.
        error_multiplier: The expected ratio of the test error to the validation error. It only
            affects the mixture weights.
        uses: The optional arrays that the summary reports as used, by name or suffix.
        pretrained: The pre-training that the model started from.
        snapshot: The index of that starting point in `pretrained`.
        residual_scale: The model's residuals as a fraction of the out-of-fold ones.
        is_logarithmic: Whether the model learns logarithms, and so predicts no negative value.
        noise_variance: The variance, for each value of a label, that no input explains, if known.
        has_diffusion_features: None unless the fit is one of a comparison with and without them.
        predict_held_out: For a learner that refits quickly, a function from (folds, groups,
            retune) to out-of-fold predictions.
    """

    name: str
    model: Learnt | None
    out_of_fold: np.ndarray
    validated_mask: np.ndarray | slice = dataclasses.field(default_factory=lambda: ALL)
    _: dataclasses.KW_ONLY
    error_multiplier: float = 1
    uses: tuple[OptionalArray, ...] = ()
    pretrained: Pretrained | None = None
    snapshot: int = 0
    residual_scale: ResidualScale = 1
    is_logarithmic: bool = False
    noise_variance: np.ndarray | None = None
    has_diffusion_features: bool | None = None
    predict_held_out: Callable[[np.ndarray, np.ndarray, bool], np.ndarray] | None = None

    @property
    def is_complete(self) -> bool:
        return len(self.out_of_fold[self.validated_mask]) == len(self.out_of_fold)


@dataclasses.dataclass(frozen=True)
class TrainingContext:
    """The data and settings of a run.

    Attributes:
        experiment: The problem and its settings.
        source: The source of the surrogate and unlabelled sets.
        labelled: The n labelled samples.
        folds: Each sample's fold index, (n,). A sample's out-of-fold prediction must not be tuned
            on its fold.
        training_log: The destination of metrics and checkpoints.
        pretrained: The pre-training of an earlier run on the same sets.
        previous_results: The fits of the preceding learners.
        tuning: The tuning constants.
    """

    experiment: Experiment
    source: Source
    labelled: Samples
    folds: np.ndarray
    training_log: TrainingLog
    pretrained: Pretrained | None = None
    previous_results: Sequence[Fit] = ()
    tuning: TuningConfig = DEFAULT_TUNING

    def make_extractors(self, cls: type[FeatureExtractor]) -> list[FeatureExtractor]:
        """Return a `cls` for each scalar channel of x. A stack evaluates equal ones once."""
        x_type, periodic = self.experiment.problem.layout.x, self.experiment.periodic_axes
        return make_feature_extractors(cls, x_type, self.labelled.x, periodic)

    def limit_threads(self) -> threadpool_limits:
        """Return a context with one BLAS thread, unless the matrices are large enough for more."""
        is_large = (
            len(self.labelled) > MAX_SERIAL_SAMPLES and not self.experiment.problem.layout.dim
        )
        return threadpool_limits(None if is_large else 1)

    def list_target_transforms(self, layout: Layout, y: np.ndarray) -> list[str]:
        """Return the names of the transforms that a kernel may try on the labels `y`."""
        name = self.experiment.config.label_transform
        if name == "log":
            check_logarithm(self.experiment.problem.layout.y, self.labelled.y)
        if name not in ("auto", "standard"):
            return [name]
        log_mask, offset = find_logarithmic_channels(layout.y, y)
        has_logarithm = log_mask.any() and not (layout.label_axes and offset.any())
        return ["standard", "log"] if has_logarithm else ["standard"]

    @functools.cached_property
    def factors(self) -> list[Factor]:
        return find_factors(self.labelled, self.experiment.problem.layout.categorical)

    @functools.cached_property
    def selection_metric(self) -> Metric:
        return make_selection_metric(self.experiment.problem, self.labelled.y)

    def compute_errors(self, fit: Fit, rows: np.ndarray | slice = ALL) -> np.ndarray:
        """Return the `selection_metric` of each of the `rows`."""
        return self.selection_metric(fit.out_of_fold[rows], self.labelled.y[rows])

    def compute_error_ratio(self, fit: Fit) -> float:
        """Return the error of `fit` over the best previous one's, on its validated samples."""
        candidates = [other for other in self.previous_results if other.model]
        if not candidates:
            return 0
        best = min(candidates, key=lambda other: self.compute_errors(other).mean())
        error, best_error = (self.compute_errors(f, fit.validated_mask).mean() for f in (fit, best))
        return float(error / best_error) if best_error else np.inf


type Learner = Callable[[TrainingContext], Iterable[Fit]]  # no fits if it is not applicable
