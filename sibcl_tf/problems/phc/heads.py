"""Heads for the density of states (DOS) and the bands. `Head` describes their arguments."""

import math

import keras
from keras import ops

from sibcl_tf.networks.heads import MlpBuilder
from sibcl_tf.networks.layers import FourierInvariants
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.phc import layers
from sibcl_tf.symmetry.symmetry import Tensor

# In units of the label's frequency step. n_avg/√⟨ε⟩ is above 0.77 for ε in [1, 20].
NATURAL_FREQUENCIES = 520
WARP_SEGMENTS, WARPED_CURVES = 16, 3
RETUNING_GAIN = 20  # raises the effective learning rate of `retune_dos` above that of the network


def build_stretched_head(x: Tensor, eps: Tensor, label: ArrayType, mlp: MlpBuilder) -> Tensor:
    return layers.StretchedDos()(mlp(x, NATURAL_FREQUENCIES), eps)


def build_warped_head(x: Tensor, eps: Tensor, label: ArrayType, mlp: MlpBuilder) -> Tensor:
    """Sum several warped curves, since the peaks of different bands cross."""
    curves = ops.split(mlp(x, WARPED_CURVES * NATURAL_FREQUENCIES), WARPED_CURVES, axis=-1)
    shifts = (keras.layers.Dense(WARP_SEGMENTS, kernel_initializer="zeros")(x) for _ in curves)
    warped = list(map(layers.Warp(), curves, shifts, strict=True))
    return layers.StretchedDos()(keras.layers.Add()(warped), eps)


def retune_dos(dos: Tensor, eps: Tensor) -> Tensor:
    """Correct a few-wave solver's frequencies, whose error is quadratic in the contrast."""
    overall = layers.OverallContrast()(eps)
    orders = keras.layers.Flatten()(FourierInvariants(2)(layers.Contrast()(eps)))
    features = RETUNING_GAIN * ops.concatenate([overall, overall**2 / 4, orders**2], axis=-1)
    shifts = keras.layers.Dense(WARP_SEGMENTS, use_bias=False, kernel_initializer="zeros")(features)
    return layers.Retune()(dos, shifts)


def build_half_zone_head(x: Tensor, eps: Tensor, label: ArrayType, mlp: MlpBuilder) -> Tensor:
    half = mlp(x, label.channels * (math.prod(label.grid_shape) // 2 + 1))
    return layers.TimeReversed()(keras.layers.Reshape((label.channels, -1))(half))
