"""The explicit names under which `.keras` files store classes and their constructor arguments.

Stored names are part of the run format, so they stay when a class or an argument is renamed. The
names of attributes that hold layers are stored too, as the paths of the weights.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import keras


def register_stored_name[Class: type](stored_name: str) -> Callable[[Class], Class]:
    """Return a class decorator for `stored_name`, which has the form "package>Name"."""
    package, name = stored_name.split(">")

    def register(cls: Class) -> Class:
        cls.__name__ = name  # Keras derives the weight path of a layer in a list from it
        return keras.saving.register_keras_serializable(package, name)(cls)

    return register


class SerializableMixin:
    """A layer whose configuration is its constructor's arguments, which it keeps as attributes.

    The class keyword `stored_name` defaults to the class's own name. `stored_arguments` maps each
    renamed argument to its key in the configuration.
    """

    stored_arguments: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, stored_name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_stored_name(f"sibcl_tf.model>{stored_name or cls.__name__}")(cls)

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters.keys() - {"self"}
        # Layers stay objects: Keras keeps one that two models share as one only if it sees it.
        return {self.stored_arguments.get(n, n): getattr(self, n) for n in sorted(names)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = {key: name for name, key in cls.stored_arguments.items()}
        arguments = keras.saving.deserialize_keras_object(config)
        return cls(**{names.get(key, key): value for key, value in arguments.items()})
