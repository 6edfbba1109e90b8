"""The model that a run saves, from raw inputs to labels in physical units."""

from collections.abc import Sequence

import keras
from keras import ops

from sibcl_tf.model.interval import Interval
from sibcl_tf.model.stack import Stack
from sibcl_tf.networks.serialization import SerializableMixin
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor


class Predictor(SerializableMixin, keras.Model, stored_name="Predictor"):
    def __init__(self, layout: Layout, stack: Stack, interval: Interval):
        super().__init__(autocast=False)
        self.layout, self.stack, self.interval = layout, stack, interval
        self.elements_per_sample = max(stack.elements_per_sample, interval.elements_per_sample // 4)
        self.built = True

    def call(self, inputs: Tensor | Sequence[Tensor]) -> Tensor:
        """Predict from the problem's arrays among x, params and y_cheap: one, or a sequence."""
        arrays = inputs if len(self.layout.input_shapes) > 1 else [inputs]
        return self.stack.predict(self.assemble_inputs(*arrays))

    def predict_with_interval(self, inputs: Inputs) -> dict[str, Tensor]:
        return self.interval.predict_interval(inputs, self.stack.predict(inputs))

    def assemble_inputs(self, *arrays: Tensor) -> Inputs:
        """Create `Inputs` from the arrays of `layout.input_shapes`, in that order."""
        return Inputs.of(dict(zip(self.layout.input_shapes, arrays, strict=True)), ops)
