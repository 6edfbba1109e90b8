"""The input transform of the permittivity, and the label transform of the bands."""

import keras
from keras import ops

from sibcl_tf.networks.transforms import InputTransform, LabelTransform
from sibcl_tf.physics.bands import empty_lattice_frequencies
from sibcl_tf.physics.cells import EPS_RANGE
from sibcl_tf.problems.phc.layers import Contrast, OverallContrast
from sibcl_tf.symmetry.symmetry import Tensor


def _rescale(eps: Tensor) -> Tensor:
    low, high = EPS_RANGE
    return keras.layers.Rescaling(4 / (high - low), -2 * (high + low) / (high - low))(eps)


def _compute_empty_lattice(eps: Tensor, bands: Tensor) -> Tensor:
    mean = ops.mean(ops.cast(eps, "float64"), axis=tuple(range(1, len(eps.shape))))
    return ops.rsqrt(mean)[:, None, None, None] * empty_lattice_frequencies(bands.shape[1])


def _to_relative_deviation(eps: Tensor, bands: Tensor) -> Tensor:
    empty = _compute_empty_lattice(eps, bands)
    return ops.divide_no_nan(bands - empty, empty)


def _from_relative_deviation(eps: Tensor, ratio: Tensor) -> Tensor:
    return (1 + ratio) * _compute_empty_lattice(eps, ratio)


EMPTY_LATTICE = LabelTransform(_to_relative_deviation, _from_relative_deviation, removes_scale=True)
PERMITTIVITY = InputTransform(
    standardised=False,
    normalize_scale=lambda eps: Contrast()(eps),
    rescale=_rescale,
    summarize=lambda eps: OverallContrast()(eps),
)
