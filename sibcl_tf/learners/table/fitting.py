"""Fits processes to the components of a label, and mixes each component's variants."""

import collections
from collections.abc import Sequence

import numpy as np

from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.learners.bias import cross_validate_bias
from sibcl_tf.learners.table.components import Components
from sibcl_tf.learners.table.features import TableFeatures
from sibcl_tf.learners.table.observations import Observations
from sibcl_tf.learners.table.posterior import InputPrior, LabelWarp, Posterior, Variant
from sibcl_tf.learners.table.process import Process, restore_labels
from sibcl_tf.learners.table.regression import ProcessBatch, TableRegression
from sibcl_tf.model.part import Learnt
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.model.tuning import TuningConfig

MAX_WAVE_PARAMETERS = 100
MAX_LOGARITHMIC_EXPONENT = 0.1
PLAIN = Variant(("distance", "linear"))
ADDITIVE = Variant(("distance", "modulation", "linear", "waves"))
VARIANTS = (
    PLAIN,
    ADDITIVE,
    Variant(("distance", "wave_distance", "linear", "waves")),
    ADDITIVE._replace(rank=1),
    PLAIN._replace(rank=2),
)


class TableFit:
    """The processes of one set of `components`, whose scores are the values of `data`.

    It starts with one process for all scores. `add_variants` gives each block its own.
    """

    def __init__(
        self,
        data: Observations,
        prior: InputPrior,
        codec: TargetTransform,
        components: Components,
        folds: np.ndarray,
        groups: np.ndarray,
        tuning: TuningConfig,
    ):
        self._folds, self._groups = folds, groups
        self._data, self._prior, self._config = data, prior, tuning.table
        self._max_smearing = tuning.stack.max_smearing
        self.codec, self._components = codec, components
        is_base = data.parameter_ids < 0
        self._true = data.values[is_base][np.argsort(data.sample_ids[is_base])]
        self._all = np.arange(self._true.shape[1])
        self._shared = Process(*self._make_posterior(self._all, PLAIN), len(components.blocks))
        # Of each validated process: the scores that it learns, its predictions and its weights.
        self._columns: dict[Process, np.ndarray] = {}
        self._scores: dict[Process, np.ndarray] = {}
        self._weights: dict[Process, np.ndarray] = {}
        self._bias = np.zeros(codec.layout.y.statistics_shape)

    def add_variants(self, variants: Sequence[Variant] = VARIANTS, retune: bool = True) -> None:
        """Give each block the variants whose posterior density is about as high as the best one's.

        Validation takes most of the time, so a variant that keeps failing is no longer tried.
        """
        config, failures = self._config, collections.Counter[Variant]()
        nothing, parameter_count = np.zeros(len(self._true), bool), self._prior.group_ids.max() + 1
        if parameter_count > MAX_WAVE_PARAMETERS:
            variants = [variant for variant in variants if "waves" not in variant.terms] or [PLAIN]
        self._validate_process(self._shared, self._all, retune)
        for block in self._components.blocks:
            least_loss = least_error = np.inf
            for variant in (v for v in variants if failures[v] < config.max_failures):
                process, error = self._make_process(block, variant), np.inf
                loss = process.tune(nothing)[1]
                loss += config.projection_penalty * variant.rank * parameter_count
                if loss < least_loss + config.loss_margin:
                    error = self._validate_process(process, block, retune)
                failures[variant] += -1 if error < config.max_error_ratio * least_error else 1
                least_loss, least_error = min(least_loss, loss), min(least_error, error)

    def predict_shared_labels(self) -> np.ndarray:
        """Return the shared process's quick and optimistic out-of-fold labels."""
        return self._decode_scores(self._shared.cross_validate(self._folds, self._groups, False))

    def select_weights(self) -> np.ndarray:
        """Return the out-of-fold labels, each fold mixed with the weights of the other folds."""
        folds, scores = self._folds, self._scores
        mixed = np.zeros(self._true.shape)
        for fold in [*np.unique(folds), -1]:
            self._weights = self._select_weights(scores, folds != fold)
            mixed[folds == fold] = self._mix_scores(scores)[folds == fold]
        if self.codec.transform_name != "log":
            return self._decode_scores(mixed)
        pair = (
            np.asarray(self.codec.transform(None, self._decode_scores(s)))
            for s in (mixed, self._true)
        )
        targets, true = pair
        self._bias, held_out_bias = cross_validate_bias(
            self.codec, targets, true, folds, False, self._max_smearing
        )
        return np.asarray(self.codec.inverse_transform(None, targets + held_out_bias))

    def predict_held_out(self, folds: np.ndarray, groups: np.ndarray, retune: bool) -> np.ndarray:
        """Repeat the validation on another split, with the weights that were selected."""
        processes = (p for p, weights in self._weights.items() if weights.any())
        return self._decode_scores(
            self._mix_scores({p: p.cross_validate(folds, groups, retune) for p in processes})
        )

    @property
    def is_logarithmic(self) -> bool:
        """Whether each output is learnt as its logarithm, or as a power that is close to it."""
        nothing, exponents = np.zeros(len(self._true), bool), np.zeros(len(self._all))
        for process, weights in self._weights.items():
            exponent = process.posterior.unpack(process.tune(nothing)[0]).label_exponent
            exponents[self._columns[process]] += weights * exponent
        return (
            self.codec.transform_name == "log" or float(exponents.max()) < MAX_LOGARITHMIC_EXPONENT
        )

    def _decode_scores(self, scores: np.ndarray) -> np.ndarray:
        model = self._create_model(TableFeatures(self.codec.layout), ())
        return map_in_batches(model.decode_scores, model.elements_per_sample, scores)

    def build_model(
        self,
        features: TableFeatures,
        cheap_model: Learnt | None = None,
        mask: np.ndarray | None = None,
    ) -> tuple[TableRegression, np.ndarray]:
        """Return the model on the samples of `mask`, and the noise variance, (*label)."""
        nothing, identity = np.zeros(len(self._true), bool), np.eye(len(self._all))
        members, relevance, noise = collections.defaultdict(list), 0, np.zeros(self._true.shape)
        for process, weights in self._weights.items():
            if not weights.any():
                continue
            solution, columns = (
                process.solve(process.tune(nothing)[0], mask=mask)[0],
                self._columns[process],
            )
            members[process.posterior.variant, len(columns)].append(
                (solution, weights[:, None] * identity[columns])
            )
            h = solution.hyperparameters
            relevance += weights.max() * (h.weights["distance"] / h.warp.scale)[0] ** 2
            warped = process.posterior.label_warp.transform(
                self._true[:, columns], h.label_exponent
            )
            shifted = (warped + sign * solution.noise_std for sign in (1, -1))
            above, below = (restore_labels(w, h.label_exponent, 0, solution.unit) for w in shifted)
            noise[:, columns] += weights * (above - below) / 2
        batches = [ProcessBatch.from_solutions(*zip(*m, strict=True)) for m in members.values()]
        model = self._create_model(features, batches, cheap_model)
        model.relevance.assign(np.sqrt(relevance / len(self._components.blocks)))
        signs = np.random.default_rng(0).choice([-1, 1], noise.shape)
        above, below = (self._decode_scores(self._true + s * noise) for s in (signs, -signs))
        return model, ((above - below) ** 2).mean(axis=0) / 4

    def _create_model(
        self, features: TableFeatures, batches: Sequence[ProcessBatch], cheap: Learnt | None = None
    ) -> TableRegression:
        components = self._components
        model = TableRegression(
            features, batches, len(self._all), self.codec, components.curve, cheap
        )
        model.basis.assign(components.basis)
        model.mean.assign(components.mean)
        model.bias.assign(self._bias)
        return model

    def _validate_process(self, process: Process, columns: np.ndarray, retune: bool) -> float:
        if process not in self._scores:
            self._columns[process] = columns
            self._scores[process] = process.cross_validate(self._folds, self._groups, retune)
        return np.abs(self._scores[process] - self._true[:, columns]).mean()

    def _make_process(self, columns: np.ndarray, variant: Variant) -> Process:
        parent = self._shared if variant == PLAIN else None
        if parent and len(columns) == len(self._all):
            return parent
        return Process(
            *self._make_posterior(columns, variant), len(self._components.blocks), parent
        )

    def _make_posterior(
        self, columns: np.ndarray, variant: Variant
    ) -> tuple[Observations, Posterior]:
        data = self._data.select_columns(columns)
        label_warp = LabelWarp(data.values, self.codec.transform_name == "standard")
        derivative_count = self._data.parameter_ids.max() + 1
        return data, Posterior(variant, self._prior, label_warp, derivative_count, self._config)

    def _select_weights(
        self, scores: dict[Process, np.ndarray], rows: np.ndarray
    ) -> dict[Process, np.ndarray]:
        """Weigh each block's processes by a negative power of their error on `rows`."""
        errors = np.full((len(scores), len(self._all)), np.inf)
        for error, (process, predicted) in zip(errors, scores.items(), strict=True):
            columns = self._columns[process]
            error[columns] = np.abs(predicted - self._true[:, columns])[rows].mean(axis=0) + 1e-300
        for block in self._components.blocks:
            errors[:, block] = errors[:, block].mean(axis=1, keepdims=True)
        weights = (
            errors.min(axis=0) / np.nan_to_num(errors, nan=np.inf)
        ) ** self._config.weight_power
        weights[weights < self._config.min_weight] = 0
        weights /= weights.sum(axis=0)
        return {p: w[self._columns[p]] for p, w in zip(scores, weights, strict=True)}

    def _mix_scores(self, scores: dict[Process, np.ndarray]) -> np.ndarray:
        mixed = np.zeros(self._true.shape)
        for process, predicted in scores.items():
            mixed[:, self._columns[process]] += self._weights[process] * predicted
        return mixed
