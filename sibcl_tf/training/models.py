"""The three phases around a user's encoder, for `compile`, `fit` and Keras's callbacks."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from sibcl_tf.config import Config, check_setting
from sibcl_tf.errors import InputError
from sibcl_tf.networks.layers import AffineCorrection
from sibcl_tf.networks.serialization import SerializableMixin
from sibcl_tf.networks.user_encoder import check_representation
from sibcl_tf.objectives import OBJECTIVES
from sibcl_tf.problems.metrics import affine_fit
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.finetuning import MIN_CALIBRATION_CORRELATION
from sibcl_tf.training.phases import Contrastive, Metrics, Supervised
from sibcl_tf.training.replicas import get_replica_count


class _SerializablePhase(SerializableMixin, stored_name="Phase"):
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = keras.saving.deserialize_keras_object(config)
        if not arguments["encoder"].built:  # Keras defers this, but the constructor needs shapes
            arguments["encoder"].build_from_config(config["encoder"]["build_config"])
        return cls(**arguments)


class ContrastiveModel(_SerializablePhase, Contrastive, stored_name="ContrastiveModel"):
    """The contrastive phase. `fit` trains `encoder` in place, on `make_view_dataset`'s pairs.

    `compile` takes an optimiser and no loss. The logs have `loss` and `embedding_spread`, which
    falls to 0 if the embeddings collapse. `predict` returns the encoder's representations.

    Args:
        encoder: A model from (batch, *grid, channels) to (batch, features), with a `keras.Input`.
        objective: "simclr" or "byol".
        width: The hidden units of the projector. An embedding has a quarter as many.
        temperature: Divides the similarities in the "simclr" loss.
        target_decay: The fraction of its weights that "byol"'s target network keeps in a step.
    """

    def __init__(
        self,
        encoder: keras.Model,
        objective: str = "simclr",
        width: int = 128,
        temperature: float = Config.temperature,
        target_decay: float = Config.target_decay,
    ):
        _check_encoder(encoder)
        settings = {"width": width, "temperature": temperature, "target_decay": target_decay}
        if objective not in OBJECTIVES:
            raise InputError(f"Unknown objective {objective!r}; use {' or '.join(OBJECTIVES)}.")
        for name, value in settings.items():
            check_setting(name, value)
        super().__init__(OBJECTIVES[objective](encoder, width, SimpleNamespace(**settings)))
        self._arguments = {"objective": objective, **settings}

    @property
    def encoder(self) -> keras.Model:
        return self.objective.encoder

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return self.get_trainable_variables()  # Keras builds the optimiser for these

    def get_config(self) -> dict[str, Any]:
        return {"encoder": self.encoder, **self._arguments}

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.encoder(x, training=training)

    def compute_losses(self, data: Sequence[Tensor], training: bool) -> Metrics:
        shapes = [tuple(views.shape[1:]) for views in keras.tree.flatten(data)]
        expected = self.encoder.input_shape[1:]
        if len(shapes) != 2 or shapes[0] != shapes[1] or shapes[0][-1:] != expected[-1:]:
            raise InputError(
                f"ContrastiveModel needs pairs of views with samples of shape {expected}, as "
                f"`make_view_dataset` gives, but a batch has samples of the shapes {shapes}."
            )
        return super().compute_losses([ops.concatenate(list(data))], training)


class SurrogateModel(_SerializablePhase, Supervised, stored_name="SurrogateModel"):
    """The surrogate phase. `fit` trains `encoder` and `head` in place, on batches of (x, y).

    `compile` takes an optimiser, a loss and any metrics.

    Args:
        encoder: A model from (batch, *grid, channels) to (batch, features), with a `keras.Input`.
        head: A layer or model from (batch, features) to the labels, (batch, *label).
    """

    def __init__(self, encoder: keras.Model, head: keras.Layer):
        _check_encoder(encoder)
        x = keras.Input(encoder.input_shape[1:])
        super().__init__([keras.Model([x], self._correct_output(head(encoder(x))))], None)
        self.encoder, self.head = encoder, head

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.networks[0]([x], training=training)

    def compute_losses(self, data: Sequence[Tensor], training: bool) -> Metrics:
        name, count = type(self).__name__, len(keras.tree.flatten(data))
        if count != 2:
            raise InputError(f"{name} needs batches of (x, y), but a batch has {count} arrays.")
        if not self.loss:
            raise InputError(f'{name} needs a loss: call `compile` with one, such as loss="mse".')
        return super().compute_losses(data, training)

    def compute_prediction_loss(self, y: Tensor, predicted: Tensor) -> Tensor:
        self.compute_metrics(None, y, predicted)
        # Keras divides its losses by the number of replicas, which `train_step` does too.
        return get_replica_count() * self.compute_loss(None, y, predicted)

    def _correct_output(self, y: Tensor) -> Tensor:
        return y


class FineTuningModel(SurrogateModel, stored_name="FineTuningModel"):
    """The fine-tuning phase: a `SurrogateModel` whose outputs pass through a gain and an offset.

    Args:
        encoder: The pre-trained encoder, which `fit` trains in place.
        head: The head of the surrogate phase, or a new one.
    """

    def calibrate(self, x: ArrayLike, y: ArrayLike) -> None:
        """Fit each output channel's gain and offset by least squares. Call it before `fit`.

        Args:
            x: The labelled inputs, (n, *grid, channels).
            y: Their labels, (n, *label).
        """
        correction, y = self.networks[0].get_layer("scale"), np.asarray(y)
        correction.set_weights([np.ones(correction.gain.shape), np.zeros(correction.gain.shape)])
        outputs = self.predict(x, verbose=0)
        if y.shape not in (outputs.shape, outputs.shape[:-1]) or y.size != outputs.size:
            raise InputError(f"y has shape {y.shape}, but the model predicts {outputs.shape}.")
        axes = tuple(range(outputs.ndim - 1))
        fitted = affine_fit(outputs, y.reshape(outputs.shape), axes, MIN_CALIBRATION_CORRELATION)
        correction.set_weights([values.ravel() for values in fitted])

    def _correct_output(self, y: Tensor) -> Tensor:
        return AffineCorrection(y.shape[-1:], name="scale", dtype="float32")(y)


def _check_encoder(encoder: keras.Model) -> None:
    if not (isinstance(encoder, keras.Model) and hasattr(encoder, "input_shape")):
        raise InputError(
            f"`encoder` must be a keras.Model with a keras.Input, but it is {encoder!r}; pass "
            "keras.Sequential([keras.Input(shape), encoder])."
        )
    check_representation(encoder.output_shape)
