"""Strided convolutions with no symmetry built in, for comparing ways to learn one."""

from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import layers

    from sibcl_tf.networks import blocks
    from sibcl_tf.networks.transforms import INPUT_TRANSFORMS

    x, width = INPUT_TRANSFORMS[spec.input_transform].rescale(x), spec.width
    channels = width // 8
    while max(x.shape[1:-1]) > 4:
        x = blocks.apply_convolution(x, channels, spec, stride=2, zero_padding=True)
        channels = min(2 * channels, width // 2)
    return blocks.apply_dense_layers(layers.Flatten()(x), [width], spec.activation)


PLAIN = Architecture(build=_build)
