"""Trains an ensemble of networks from a `Source`: preprocessing, pre-training, fine-tuning."""

import dataclasses
import functools
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from sibcl_tf.data.chunks import make_batched_function, map_in_batches
from sibcl_tf.data.samples import DownsampleFunction, Samples, Source
from sibcl_tf.experiment import Experiment
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.feature_extractors import FeatureExtractor
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.transforms import TargetTransform, check_logarithm
from sibcl_tf.networks.heads import build_network
from sibcl_tf.networks.resampling import resample_array
from sibcl_tf.networks.transforms import INPUT_TRANSFORMS
from sibcl_tf.problems.layout import ABSENT
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.distillation import distill_ensemble
from sibcl_tf.training.duration import announce_duration, count_training_passes, time_training_pass
from sibcl_tf.training.finetuning import FineTuning, Pruner, Validation
from sibcl_tf.training.gradients import add_extrapolated_copies
from sibcl_tf.training.hardware import resolve_hardware_settings
from sibcl_tf.training.loop import TrainingLog
from sibcl_tf.training.pretraining import pretrain
from sibcl_tf.training.recipes import RECIPES
from sibcl_tf.training.spec import TrainingSpec


@dataclasses.dataclass(frozen=True)
class Pretrained:
    ensemble: Ensemble  # its members are the snapshots
    phases: tuple[str, ...]  # the names of the phases that ran


class NetworkTraining:
    """Runs one recipe on one source. `feature_extractors` add to the networks' inputs."""

    def __init__(
        self,
        experiment: Experiment,
        source: Source,
        labelled: Samples,
        training_log: TrainingLog,
        feature_extractors: Sequence[FeatureExtractor] = (),
    ):
        self._experiment, self._config = resolve_hardware_settings(experiment), experiment.config
        self._source, self._labelled, self._training_log = source, labelled, training_log
        self._layout = experiment.problem.layout
        # A user's encoder has no input channels for their fields.
        self._feature_extractors = () if experiment.user_encoder else feature_extractors
        self._periodic, self._recipe = experiment.periodic_axes, RECIPES[self._config.method]
        self._surrogate: Samples | None = None  # preprocessed, for replay

    def pretrain(self) -> Pretrained:
        """Adapt the preprocessing, build a network and run the recipe's pre-training phases."""
        config, recipe = self._config, self._recipe
        surrogate = self._read_surrogate() if recipe.surrogate else None
        contrastive = recipe.contrastive and bool(self._layout.dim)
        unlabelled = self._source.load_unlabelled(self._downsample) if contrastive else None
        inputs = {"contrastive": contrastive and (surrogate or unlabelled), "surrogate": surrogate}
        phases = tuple(phase for phase, data in inputs.items() if data)
        # The pre-training sets have no `y_cheap` input.
        layout = dataclasses.replace(self._layout, cheap_shape=ABSENT) if phases else self._layout
        shape = self._experiment.grid_shape
        preprocessor = Preprocessor(layout, shape, self._periodic, self._feature_extractors, True)
        if unlabelled:  # its parameters are optional, and the contrastive phase ignores them
            params = np.zeros((len(unlabelled), layout.n_params), np.float32)
            unlabelled = dataclasses.replace(unlabelled, params=params)
        surrogate, unlabelled, labelled = (
            self._compute_raw_features(s, preprocessor) if s else None
            for s in (surrogate, unlabelled, self._labelled)
        )
        # The labelled set comes last, so that one pre-training serves every label count.
        standardised = INPUT_TRANSFORMS[self._experiment.problem.input_transform].standardised
        preprocessor.adapt(
            [s.subsample().x for s in (surrogate, unlabelled, labelled) if s and standardised],
            [s.params for s in (surrogate, labelled) if s],
        )
        codec = TargetTransform(self._layout, "standard")
        if surrogate:
            codec = self._fit_target_transform(surrogate.subsample())
            self._surrogate = self._standardise(surrogate, preprocessor, codec)
        unlabelled = self._standardise(unlabelled, preprocessor) if unlabelled else None

        spec = TrainingSpec.of(self._experiment, preprocessor)
        grid_type, value_count = preprocessor.grid, preprocessor.values.size
        network_spec = self._experiment.make_network_spec(grid_type, value_count)
        if self._experiment.architecture.is_slow:
            passes = count_training_passes(spec, len(surrogate or ()), len(unlabelled or ()))
            advice = "This network is meant for a GPU; --preset=quick takes minutes."
            announce_duration(passes * time_training_pass(network_spec), "this machine", advice)
        # Seed here, since building a dataset draws from the weight initialisers' generator.
        keras.utils.set_random_seed(config.seed)
        snapshots = [build_network(network_spec)]
        if phases:
            training_log = self._training_log.create_child("pretraining")
            snapshots = pretrain(spec, snapshots[0], self._surrogate, unlabelled, training_log)
        ensemble = Ensemble(preprocessor, codec, snapshots, spec.averaged_invariances)
        return Pretrained(ensemble, phases)

    def finetune(
        self, pretrained: Pretrained, folds: np.ndarray, title: str, pruner: Pruner | None = None
    ) -> tuple[Ensemble, int, Validation]:
        """Return the ensemble, the index of the snapshot that it started from, and its validation.

        With a `pruner`, field networks that complete every fold are distilled into one.
        """
        config, initial, labelled = self._config, pretrained.ensemble, self._labelled
        preprocessor, transferred = initial.preprocessor, "surrogate" in pretrained.phases
        samples = self._compute_raw_features(labelled, preprocessor)
        preprocessor.adapt_constant_channels(samples.x, samples.params)  # after a pre-training
        # Without calibration, the labels must be encoded as the surrogate's were.
        is_fixed = transferred and not config.calibrate
        keeps_transform = is_fixed and initial.codec.can_transform(labelled.y)
        codec = initial.codec if keeps_transform else self._fit_target_transform(samples)
        replay = self._surrogate if config.replay else None
        if transferred and config.replay and not replay and (surrogate := self._read_surrogate()):
            features = self._compute_raw_features(surrogate, preprocessor)
            replay = self._standardise(features, preprocessor, initial.codec)

        keras.utils.set_random_seed(config.seed)
        spec, count = TrainingSpec.of(self._experiment, preprocessor), folds.max() + 1
        members = [keras.models.clone_model(initial.members[0]) for _ in range(count)]
        initial_weights = [[snapshot.get_weights()] * count for snapshot in initial.members]
        if pruner and not pretrained.phases:  # independent initialisation diversifies members
            for member in members if self._experiment.user_encoder else ():  # may be pre-trained
                weights = initial.members[0].get_layer("encoder").get_weights()
                member.get_layer("encoder").set_weights(weights)
            initial_weights = [[member.get_weights() for member in members]]
        ensemble = Ensemble(preprocessor, codec, members, spec.averaged_invariances)
        if (
            extended := add_extrapolated_copies(labelled, self._layout.categorical)
        ) is not labelled:
            samples = self._compute_raw_features(extended, preprocessor)
        prepared = self._standardise(samples, preprocessor, codec)
        finetuning = FineTuning(spec, ensemble, labelled, prepared, folds, replay, pruner)
        calibrate = transferred and not keeps_transform
        training_log = self._training_log.create_child("finetuning")
        snapshot, validation = finetuning.run(initial_weights, calibrate, title, training_log)
        is_complete = validation.validated_mask.all()
        if pruner and is_complete and self._experiment.architecture.preserves_grid:
            training_log = self._training_log.create_child("distilling")
            student = distill_ensemble(spec, ensemble, prepared, training_log)
            ensemble = Ensemble(preprocessor, codec, members, spec.averaged_invariances, student)
        return ensemble, snapshot, validation

    def _read_surrogate(self) -> Samples | None:
        """Return the surrogate set on the label's grid; None if it is absent or incompatible."""
        samples = self._source.load_surrogate(self._downsample)
        label_type = self._layout.like_label(samples.y.shape[1:]) if samples else None
        if not (samples and label_type):
            return None
        if label_type == self._layout.y:
            return samples
        label, shape = self._layout.y, self._layout.y.grid_shape
        resampled = map_in_batches(
            lambda y: resample_array(y, label, shape, self._periodic), label.size, samples.y
        )
        return dataclasses.replace(samples, y=resampled)

    @functools.cached_property
    def _downsample(self) -> DownsampleFunction:
        """Downsamples large sets as they load, unless feature extractors need the full grid."""
        x, shape = self._layout.x, self._experiment.grid_shape
        if self._feature_extractors or shape == x.grid_shape:
            return np.asarray
        return make_batched_function(
            lambda values: resample_array(values, x, shape, self._periodic), x.size // 8
        )

    def _fit_target_transform(self, samples: Samples) -> TargetTransform:
        if (name := self._config.label_transform) == "log":
            check_logarithm(self._layout.y, samples.y)
        return TargetTransform.from_labels(self._layout, name, samples.x, samples.y)

    @staticmethod
    def _compute_raw_features(samples: Samples, preprocessor: Preprocessor) -> Samples:
        compute, size = preprocessor.compute_raw_features, preprocessor.elements_per_sample
        grid, values = map_in_batches(compute, size, samples.inputs)
        return Samples.of(grid, samples.y, values, samples.groups)

    @staticmethod
    def _standardise(
        raw: Samples, preprocessor: Preprocessor, codec: TargetTransform | None = None
    ) -> Samples:
        def prepare(grid: Tensor, values: Tensor, y: Tensor) -> list[Tensor]:
            targets = codec.transform(grid, y) if codec else y
            parts = *preprocessor.standardise(grid, values), targets
            return [ops.cast(part, "float32") for part in parts]

        elements_per_sample = raw.x[0].size + raw.y[0].size
        grid, values, y = map_in_batches(prepare, elements_per_sample, raw.x, raw.params, raw.y)
        return Samples.of(grid, y, values, raw.groups)
