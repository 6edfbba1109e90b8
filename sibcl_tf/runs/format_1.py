"""Converts the single model class of run format 1 to the current classes."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.calibration import create_uncalibrated_interval
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.stack import Stack
from sibcl_tf.model.transforms import Standardiser, TargetTransform
from sibcl_tf.networks.serialization import register_stored_name
from sibcl_tf.problems.layout import Layout


@register_stored_name("sibcl_tf>Predictor")
class Format1(keras.Model):
    """A container for the stored weights, which Keras matches by these attribute names."""

    def __init__(
        self,
        layout: Layout,
        grid_shape: Sequence[int],
        averaged: str,
        label_transform: str,
        members: Sequence[keras.Model],
    ):
        super().__init__()
        self.layout, self.grid_shape = layout, tuple(grid_shape)
        self.averaged, self.label_transform = averaged, label_transform
        self.members = list(members)
        self.grid_units = Standardiser((1,) * (layout.dim + 1) + (layout.x.channels,))
        self.param_units = Standardiser((1, layout.n_params))
        self.codec = keras.Layer()
        self.codec.standardiser = Standardiser(layout.y.statistics_shape)
        self.half_width = self.add_weight(layout.y.statistics_shape, "zeros", trainable=False)
        self.built = True

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = keras.saving.deserialize_keras_object(config)
        return cls(Layout.from_config(config.pop("layout")), **config)

    def as_ensemble(self) -> Ensemble:
        layout, averaged = self.layout, self.averaged.split(",")
        preprocessor = Preprocessor(layout, self.grid_shape, [layout.periodic] * layout.dim)
        preprocessor.grid_units.set_weights(self.grid_units.get_weights())
        preprocessor.value_units.set_weights(self.param_units.get_weights())
        if layout.label_translates:  # a field's input was never centred
            averaged = [name for name in averaged if not name.startswith("translate")]
        invariances = ",".join(averaged) or "none"
        return Ensemble(preprocessor, self._build_transform(), self.members, invariances)

    def as_predictor(self, labelled: Samples) -> Predictor:
        """Return the equivalent `Predictor`, whose intervals have the stored constant width."""
        descriptors = InputDescriptors(self.layout, self.averaged)
        interval, *_ = create_uncalibrated_interval(
            self._build_transform(), descriptors, labelled, labelled.y, is_adaptive=False
        )
        interval.base_half_width.assign(
            np.broadcast_to(self.half_width.numpy()[0], self.layout.y.shape)
        )
        return Predictor(self.layout, Stack([self.as_ensemble()], [1.0]), interval)

    def _build_transform(self) -> TargetTransform:
        codec = TargetTransform(self.layout, self.label_transform)
        codec.standardiser.set_weights(self.codec.standardiser.get_weights())
        codec.log_mask.assign(np.full(codec.log_mask.shape, float(self.label_transform == "log")))
        return codec
