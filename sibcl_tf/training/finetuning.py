"""Fine-tuning: one network per fold of the labels, trained on the other folds."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np

from sibcl_tf.data.batches import make_supervised_batches, zip_batches
from sibcl_tf.data.chunks import make_batched_function
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import NumericalError
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.networks.heads import strip_corrections
from sibcl_tf.networks.layers import clone_with_weights
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.metrics import affine_fit
from sibcl_tf.problems.outputs import make_selection_metric
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.checkpoints import LoopState
from sibcl_tf.training.loop import Stage, TrainingLog, run_epochs
from sibcl_tf.training.phases import Joint, Phase, Supervised
from sibcl_tf.training.spec import TrainingSpec

PLATEAU_EPOCHS, PLATEAU_FACTOR = 10, 0.5
# A gain near zero, from an uninformative surrogate, would block the gradients.
MIN_CALIBRATION_CORRELATION = 0.5
# (validated_mask, out-of-fold predictions) → whether to continue with the next fold.
type Pruner = Callable[[np.ndarray, np.ndarray], bool]
type Weights = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Validation:
    error: float  # by the selection metric
    out_of_fold: np.ndarray  # each label's prediction by the member that held it out
    validated_mask: np.ndarray  # the rows of `out_of_fold` that are set: all, unless pruned
    weights: list[Weights]  # of each member


class FineTuning:
    """Fits the members of `ensemble`: all in one round, or with a `pruner` one fold per round.

    `prepared` is `labelled` after preprocessing, followed by any whole copies of it. `replay` is
    preprocessed surrogate data that stays in the loss.
    """

    def __init__(
        self,
        spec: TrainingSpec,
        ensemble: Ensemble,
        labelled: Samples,
        prepared: Samples,
        folds: np.ndarray,
        replay: Samples | None = None,
        pruner: Pruner | None = None,
    ):
        self._config, self._metric, self._ensemble = spec.config, spec.problem.metric, ensemble
        self._selection_metric = make_selection_metric(spec.problem, labelled.y)
        self._labelled, self._targets = labelled, prepared.y[: len(labelled)]
        self._folds, self._pruner = folds, pruner
        # Reusing one network for every fold traces and compiles it only once.
        self._networks = [clone_with_weights(ensemble.members[0])] if pruner else ensemble.members
        self._fold_rounds = np.arange(len(ensemble.members)).reshape(-1, len(self._networks))
        # With a pruner's short schedule, validation would take as long as training.
        self._validates_each_epoch = not pruner or spec.config.rate_decay == "plateau"
        self.stage = self._build_stage(spec, prepared, replay)
        self._predict_functions = list(map(self._make_predict_function, self._networks))

    def run(
        self,
        initial_weights: Sequence[Sequence[Weights]],
        calibrate: bool,
        title: str,
        training_log: TrainingLog,
    ) -> tuple[int, Validation]:
        """Fine-tune from each of `initial_weights`, which has weights for every member.

        Leaves the best result in the ensemble, and returns its index and its validation.
        """
        results = []
        for index, member_weights in enumerate(initial_weights):
            first_epoch = index * len(self._fold_rounds) * self._config.finetune_epochs
            child_log = training_log.create_child(str(index), first_epoch)
            results.append(self._train_folds(member_weights, calibrate, title, child_log))
        ranks = [(not result.validated_mask.all(), result.error) for result in results]
        best = results[index := ranks.index(min(ranks))]
        for member, weights in zip(self._ensemble.members, best.weights, strict=False):
            member.set_weights(weights)
        return index, best

    def _build_stage(self, spec: TrainingSpec, prepared: Samples, replay: Samples | None) -> Stage:
        config, group, loss = spec.config, spec.group, LOSSES[spec.config.finetune_loss]
        sizes = config.finetune_batch, config.finetune_steps
        phase: Phase = Supervised(self._networks, loss)
        row_folds = np.resize(self._folds, len(prepared))
        rows = [[np.flatnonzero(row_folds != f) for f in folds] for folds in self._fold_rounds]
        batches = make_supervised_batches(prepared, rows, group, *sizes)
        if replay:
            surrogate = Supervised(list(map(strip_corrections, self._networks)), loss)
            phase = Joint(surrogate, phase, config.replay, ("surrogate", "label"))
            rows = [[np.arange(len(replay)) for _ in folds] for folds in self._fold_rounds]
            batches = zip_batches([make_supervised_batches(replay, rows, group, *sizes), batches])
        rate, epochs = config.finetune_rate, config.finetune_epochs
        return Stage("finetune", phase, batches, rate, epochs, config)

    def _train_folds(
        self, initial: Sequence[Weights], calibrate: bool, title: str, training_log: TrainingLog
    ) -> Validation:
        predicted, mask = np.zeros(self._labelled.y.shape), np.zeros(len(self._folds), bool)
        weights = []
        for fold_round, folds in enumerate(self._fold_rounds):
            for network, fold in zip(self._networks, folds, strict=True):
                network.set_weights(initial[fold])
            if calibrate:
                self._calibrate(folds)
            first_epoch = fold_round * self._config.finetune_epochs
            # Unfinished runs have their checkpoints under this name.
            child_log = training_log.create_child(f"turn{fold_round}", first_epoch)
            suffix = f", fold {fold_round + 1} of {len(self._fold_rounds)}" if self._pruner else ""
            self._train_round(fold_round, title + suffix, child_log)
            weights += [network.get_weights() for network in self._networks]
            rows = np.isin(self._folds, folds)
            (predicted[rows], error), mask[rows] = self._predict_held_out(folds), True
            if not self._validates_each_epoch:
                child_log.log(self.stage.name, self.stage.epoch, {"validation_error": error})
            if self._pruner and not mask.all() and not self._pruner(mask, predicted):
                break
        error = float(self._selection_metric(predicted[mask], self._labelled.y[mask]).mean())
        return Validation(error, predicted, mask, weights)

    def _train_round(self, fold_round: int, title: str, training_log: TrainingLog) -> None:
        """Train one round. Keep the last epoch's weights, or with plateau decay the best's."""
        self.stage.restart(fold_round)
        loop_state: LoopState = {"errors": []}
        variables = [variable for network in self._networks for variable in network.weights]
        folds, epochs = self._fold_rounds[fold_round], self._config.finetune_epochs
        for stage in run_epochs(title, [self.stage] * epochs, training_log, loop_state):
            if not self._validates_each_epoch:
                continue
            predicted, error = self._predict_held_out(folds)
            training_log.log(stage.name, stage.epoch, {"validation_error": error})
            if self._config.rate_decay == "plateau":
                expected = self._labelled.y[np.isin(self._folds, folds)]
                selection_error = self._selection_metric(predicted, expected).mean()
                loop_state["errors"].append(np.array(selection_error))
                epochs_since_best = stage.epoch - 1 - np.argmin(loop_state["errors"])
                if epochs_since_best == 0:
                    loop_state["best"] = [variable.numpy() for variable in variables]
                elif epochs_since_best % PLATEAU_EPOCHS == 0:
                    stage.phase.optimizer.learning_rate *= PLATEAU_FACTOR
        for variable, best in zip(variables, loop_state.get("best", ()), strict=False):
            variable.assign(best)

    def _calibrate(self, folds: np.ndarray) -> None:
        """Initialise each network's output gain and offset by least squares on its labels."""
        label = self._ensemble.codec.layout.y
        outputs = self._predict_functions[0](self._labelled.inputs)[0]
        # Tensor components share one gain and have no offset, to preserve equivariance.
        axes = tuple(range(outputs.ndim)) if label.has_directions else label.statistics_axes
        for network, fold in zip(self._networks, folds, strict=True):
            rows = self._folds != fold
            gain, offset = affine_fit(
                outputs[rows], self._targets[rows], axes, MIN_CALIBRATION_CORRELATION
            )
            fitted = gain, np.zeros_like(offset) if label.has_directions else offset
            shape = label.statistics_shape
            network.get_layer("scale").set_weights([np.broadcast_to(v, shape) for v in fitted])

    def _make_predict_function(self, network: keras.Model) -> Callable[..., Sequence[np.ndarray]]:
        def predict(inputs: Inputs) -> tuple[Tensor, Tensor]:
            encoded = self._ensemble.predict_targets([network], inputs)
            return encoded, self._ensemble.codec.inverse_transform(inputs.x, encoded)

        return make_batched_function(predict, self._ensemble.elements_per_sample)

    def _predict_held_out(self, folds: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the out-of-fold predictions for the labels of `folds`, and their mean error."""
        rows = np.isin(self._folds, folds)
        samples, sample_folds = self._labelled[rows], self._folds[rows]
        predicted = np.empty(samples.y.shape)
        for fold, predict in zip(folds, self._predict_functions, strict=True):
            predicted[sample_folds == fold] = predict(samples[sample_folds == fold].inputs)[1]
        errors = self._metric(predicted, samples.y) if samples.y.any() else np.abs(predicted)
        if not math.isfinite(error := float(errors.mean())):
            raise NumericalError(f"The validation error is {error} in epoch {self.stage.epoch}.")
        return predicted, error
