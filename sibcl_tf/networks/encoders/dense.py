"""Dense layers on the flattened input, for a small grid or for parameters alone."""

from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec, has_wide_output


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import layers

    from sibcl_tf.networks.blocks import apply_dense_layers

    return apply_dense_layers(layers.Flatten()(x), [spec.width] * 2, spec.activation)


DENSE = Architecture(
    build=_build, needs_grid=False, takes_values=True, prefers_xla_on_cpu=has_wide_output
)
