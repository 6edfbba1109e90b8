"""A user's own Keras model, given as `encoder=` in Python."""

from typing import Any

from sibcl_tf.errors import InputError
from sibcl_tf.networks.spec import Architecture, NetworkSpec


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks.transforms import INPUT_TRANSFORMS

    assert spec.user_encoder
    return spec.user_encoder(INPUT_TRANSFORMS[spec.input_transform].rescale(x))


def _check(spec: NetworkSpec) -> None:
    if not spec.user_encoder:
        raise InputError(
            "--encoder=custom stands for a keras.Model; pass that model as `encoder=` in Python."
        )


CUSTOM = Architecture(build=_build, check=_check)
