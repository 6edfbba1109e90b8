"""Building blocks that encoders and heads share, as functions of Keras tensors."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from sibcl_tf.networks.layers import Append, Coordinates, Pad
from sibcl_tf.networks.spec import NetworkSpec
from sibcl_tf.networks.transforms import INPUT_TRANSFORMS
from sibcl_tf.symmetry.symmetry import Tensor

CONVOLUTIONS = {1: layers.Conv1D, 2: layers.Conv2D, 3: layers.Conv3D}
MAX_POOLS = {1: layers.MaxPooling1D, 2: layers.MaxPooling2D, 3: layers.MaxPooling3D}


def compute_representation(encoder: keras.Model, grid: Tensor, training: bool = False) -> Tensor:
    """Encode `grid` to (batch, features). Missing value channels are set to their mean, 0."""
    if missing := encoder.input_shape[-1] - grid.shape[-1]:
        grid = ops.pad(grid, [(0, 0)] * (len(grid.shape) - 1) + [(0, missing)])
    return average_over_grid(encoder(grid, training=training))


def apply_dense_layers(x: Tensor, units: Sequence[int], activation: str) -> Tensor:
    for count in units:
        x = layers.Dense(count, activation)(x)
    return x


def average_over_grid(x: Tensor) -> Tensor:
    return ops.mean(x, axis=tuple(range(1, len(x.shape) - 1))) if len(x.shape) > 2 else x


def encode_features(features: keras.Layer, x: Tensor, spec: NetworkSpec) -> Tensor:
    transform = INPUT_TRANSFORMS[spec.input_transform]
    values = layers.Flatten()(features(transform.normalize_scale(x)))
    if transform.summarize:
        values = Append()(values, transform.summarize(x))
    return apply_dense_layers(values, [2 * spec.width, spec.width], spec.activation)


def append_coordinates(x: Tensor, spec: NetworkSpec) -> Tensor:
    axes = [axis for axis in range(spec.grid.dim) if axis not in spec.translation_axes]
    return Coordinates(axes, spec.is_periodic)(x) if axes else x


def apply_convolution(
    x: Tensor,
    channels: int,
    spec: NetworkSpec,
    stride: int = 1,
    dilation: int = 1,
    zero_padding: bool = False,
) -> Tensor:
    """Convolve `x`, (batch, *grid, channels). Periodic axes wrap unless `zero_padding` is set."""
    # On a short axis the kernel and its dilation shrink, so that it spans at most one period.
    radii = [min(spec.kernel_size // 2, length - 1) for length in x.shape[1:-1]]
    dilations = [
        max(1, min(dilation, length // 2 // max(radius, 1)))
        for radius, length in zip(radii, x.shape[1:-1], strict=True)
    ]
    periodic = [is_periodic and not zero_padding for is_periodic in spec.periodic]
    x = Pad([r * d for r, d in zip(radii, dilations, strict=True)], periodic)(x)
    kernel = [2 * radius + 1 for radius in radii]
    options = {"activation": spec.activation, "dtype": spec.dtype_policy}
    return CONVOLUTIONS[len(radii)](channels, kernel, stride, dilation_rate=dilations, **options)(x)
