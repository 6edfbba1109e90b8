"""The heads, which map an encoder's representation to the label, and the whole network."""

import functools
from collections.abc import Callable

import keras
from keras import layers, ops

from sibcl_tf.networks.blocks import apply_dense_layers
from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.networks.layers import AffineCorrection, Append
from sibcl_tf.networks.spec import NetworkSpec
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.registry import Registry, register
from sibcl_tf.symmetry.symmetry import Tensor

CORRECTION_GAIN = 0.3
# (representation, size, extra_layers=0) → (batch, size), through new dense layers
type MlpBuilder = Callable[..., Tensor]
# (representation, input grid, label type, mlp) → (batch, label.size)
type Head = Callable[[Tensor, Tensor, ArrayType, MlpBuilder], Tensor]


def build_network(spec: NetworkSpec) -> keras.Model:
    """Return a model from [grid, values] to the label as `LabelCodec` encodes it."""
    architecture, label = ENCODERS[spec.encoder], spec.label
    grid, values = keras.Input(spec.grid.shape), keras.Input((spec.value_count,))
    features = Append()(grid, values) if architecture.takes_values else grid
    encoder_input = keras.Input(features.shape[1:])
    encoder = keras.Model(encoder_input, architecture.build(encoder_input, spec), name="encoder")
    x = encoder(features)
    if not architecture.takes_values:
        x = Append()(x, values)
    if architecture.preserves_grid:
        y = _build_pointwise_head(x, spec)
    else:
        y = HEADS[spec.head](x, grid, label, functools.partial(_build_mlp, spec))
    y = AffineCorrection(label.statistics_shape, name="scale")(layers.Reshape(label.shape)(y))
    if correction := HEAD_CORRECTIONS.get(spec.head):
        y = correction(y, grid)
    return keras.Model([grid, values], y)


def strip_corrections(network: keras.Model) -> keras.Model:
    """Return a model that shares the weights of `network` and ends before its corrections."""
    return keras.Model(network.inputs, network.get_layer("scale").input)


def _build_dense_head(x: Tensor, grid: Tensor, label: ArrayType, mlp: MlpBuilder) -> Tensor:
    return mlp(x, label.size)


def _build_residual_head(x: Tensor, grid: Tensor, label: ArrayType, mlp: MlpBuilder) -> Tensor:
    """Add a correction to the representation's mean, for an encoder that estimates the label."""
    correction = mlp(x, label.size, extra_layers=1)
    mean = keras.initializers.Constant(1 / x.shape[-1])
    return layers.Dense(label.size, kernel_initializer=mean)(x) + CORRECTION_GAIN * correction


HEADS: Registry[Head] = register("head", dense=_build_dense_head, residual=_build_residual_head)
# A head's optional last step, (label, grid) → label, which the surrogate's loss bypasses.
HEAD_CORRECTIONS: Registry[Callable[[Tensor, Tensor], Tensor]] = register("head_correction")


def _build_mlp(spec: NetworkSpec, x: Tensor, size: int, extra_layers: int = 0) -> Tensor:
    architecture = ENCODERS[spec.encoder]
    x = apply_dense_layers(x, [spec.width] * extra_layers, spec.activation)
    # Values that bypass the encoder need a second hidden layer to mix with the representation.
    has_head_values = spec.value_count and not architecture.takes_values
    branch_count, hidden = 1, (spec.width,) * (2 if has_head_values else 1)
    if architecture.head_sizes:
        branch_count, hidden = architecture.head_sizes(spec)
    heads = [
        layers.Dense(size // branch_count)(apply_dense_layers(x, hidden, spec.activation))
        for _ in range(branch_count)
    ]
    return ops.concatenate(heads, axis=-1)


def _build_pointwise_head(x: Tensor, spec: NetworkSpec) -> Tensor:
    label = spec.label
    hidden = apply_dense_layers(x, [spec.width // 4], spec.activation)
    field = layers.Dense(label.channels)(hidden)
    if not label.grid_axes[0]:
        return field
    split = layers.Reshape((*label.grid_shape, label.shape[0], -1))(field)
    return ops.moveaxis(split, -2, 1)
