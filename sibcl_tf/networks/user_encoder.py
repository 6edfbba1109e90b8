"""A user's Keras model as an encoder: an immutable copy, from which each network is built."""

import functools
import hashlib
import json
import re
from typing import Any

import keras
from keras import ops

from sibcl_tf.errors import InputError, summarize_error
from sibcl_tf.symmetry.symmetry import Tensor


class UserEncoder:
    """The configuration and weights that `model` has now. `model` itself is never trained."""

    def __init__(self, model: keras.Model):
        if not isinstance(model, keras.Model):
            raise InputError(f"`encoder` must be a name or a keras.Model, but it is {model!r}.")
        if dtypes := {weight.dtype for weight in model.trainable_weights} - {"float32"}:
            raise InputError(f"`encoder` must have float32 weights, but it has {min(dtypes)}.")
        try:
            config = keras.saving.serialize_keras_object(model)
            self._config = json.dumps(config | {"compile_config": None})
            self._create_model()
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"`encoder` could not be loaded from a file ({summarize_error(error)}). Replace "
                "each Lambda by a layer, and give each custom class `get_config` and "
                "`@keras.saving.register_keras_serializable()`."
            ) from error
        self._weights = model.get_weights()

    def __call__(self, x: Tensor) -> Tensor:
        """Apply a new copy of the model to the Keras tensor `x`, (batch, *grid, channels)."""
        model = self._create_model()
        try:
            representation = model(x)
            if self._weights:  # an unbuilt model has none
                model.set_weights(self._weights)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"`encoder` cannot take samples of shape {x.shape[1:]}, which is (*grid, channels) "
                f"after any `resolution` ({summarize_error(error)})."
            ) from error
        check_representation(keras.tree.map_structure(lambda y: y.shape, representation))
        return ops.cast(representation, "float32")

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the architecture and weights, without the layer names that Keras numbers."""
        text = re.sub(r'"shared_object_id": \d+', "", self._config)
        names = re.findall(r'"name": ("(?!\w*float\d)[^"]*")', text)  # a dtype policy has one too
        indices = {name: str(index) for index, name in enumerate(dict.fromkeys(names))}
        digest = hashlib.sha256(
            re.sub(r'"[^"]*"', lambda m: indices.get(m[0], m[0]), text).encode()
        )
        for weight in self._weights:
            digest.update(weight.tobytes())
        return digest.hexdigest()

    def _create_model(self) -> keras.Model:
        # Safe mode refuses stored code, as it does when a run is loaded.
        return keras.saving.deserialize_keras_object(json.loads(self._config), safe_mode=True)


def check_representation(shape: Any) -> None:
    """Raise `InputError` unless `shape`, that of an encoder's output, is (batch, features)."""
    if not (isinstance(shape, tuple) and len(shape) == 2 and isinstance(shape[1], int)):
        raise InputError(
            f"`encoder` must return (batch, features), but it returns {shape}; "
            "end it with Flatten or a global pooling layer."
        )
