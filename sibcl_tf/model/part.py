"""The base classes of a model's layers, and the interface of a learner's model."""

import keras
import numpy as np
from keras import ops

from sibcl_tf.networks.serialization import SerializableMixin, register_stored_name
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor

register_stored_name("sibcl_tf>Layout")(Layout)


class Float64Layer(SerializableMixin, keras.Layer):
    """A serialisable layer that computes in float64. Call its methods directly."""

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.built = True

    def fitted(self, shape: tuple[int, ...], initializer: str = "zeros") -> keras.Variable:
        """Create a non-trainable float64 weight of `shape`, to be set with `assign`.

        Weights are stored in the order of their creation.
        """
        return self.add_weight(
            shape=shape, initializer=initializer, dtype="float64", trainable=False, autocast=False
        )


class Learnt(Float64Layer):
    """A learner's model. A subclass keeps each constructor argument as an attribute."""

    elements_per_sample = 1  # an estimate of the intermediate elements; it sets the batch size

    def predict(self, inputs: Inputs) -> Tensor:
        """Return float64 labels in the user's units, (n, *label), with the declared symmetry."""
        raise NotImplementedError

    def predict_from_finer_grid(self, inputs: Inputs) -> Tensor:
        """`predict` for a model of the surrogate set, whose grid may be coarser than x's."""
        return self.predict(inputs)

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        """Return the inputs of `suggest`'s selection.

        Returns:
            Feature blocks, each (n, d), in which nearby inputs have similar labels, and the
                predictive standard deviation, (n,), up to a common factor.
        """
        features = flatten_samples(self.predict(inputs))
        return [features], ops.ones_like(features[:, 0])


def flatten_samples(values: Tensor) -> Tensor:
    """Reshape (n, ...) to (n, size)."""
    return ops.reshape(values, (ops.shape(values)[0], int(np.prod(values.shape[1:]))))
