"""The covariance of a process on parameters. `xp` is NumPy for fitting or `keras.ops` for a model.

    k(x, x′) = (1 + m·m′) (a Matérn(|r − r′|) + b Gaussian(|r − r′|)) + s·s′ + 1

The radial, modulating and additive embeddings r, m and s are weighted copies of the warped inputs
or of their sinusoids, so every term costs one matrix product. Leading axes index processes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sibcl_tf.learners.kernel.covariance import evaluate_radial_kernels

HARMONICS = np.arange(1, 7)
BASE_FREQUENCY = 0.7  # per standard deviation of a warped input
MIN_EXPONENT = 1e-6  # a Box-Cox transform with this exponent stands for the logarithm
MAX_LOGARITHM = 70  # of a label in its unit, so that it stays finite far from the labelled inputs
# The embedding that each term belongs to. "waves" are the sinusoids of each input.
TERMS = {
    "distance": "radial",
    "wave_distance": "radial",
    "projection": "radial",
    "modulation": "modulating",
    "linear": "additive",
    "waves": "additive",
}
WAVE_TERMS = ("wave_distance", "waves")


class Warp(NamedTuple):
    """A Box-Cox transform of each input, and a standardisation. Each field is (..., 1, d)."""

    exponents: Any
    centre: Any
    scale: Any


def apply_box_cox(logarithms: Any, exponents: Any) -> Any:
    return np.expm1(logarithms * exponents) / exponents


def invert_box_cox(values: Any, exponents: Any, xp: Any = np) -> Any:
    """Return the inverse, continued to negative results so that an exponent of 1 is linear."""
    base = 1 + exponents * values
    logarithms = xp.log(xp.abs(base) + 1e-300) / exponents
    return xp.sign(base) * xp.exp(xp.minimum(logarithms, MAX_LOGARITHM))


def warp_inputs(clipped: Any, excess: Any, warp: Warp, xp: Any = np) -> Any:
    """Warp the outputs of `TableFeatures`. The warp continues linearly over the `excess`."""
    products = clipped * warp.exponents
    growth = xp.exp(products)
    # This form of expm1, which ONNX lacks, is as exact for small exponents.
    warped = xp.tanh(0.5 * products) * (growth + 1) / warp.exponents
    return (warped + growth * excess - warp.centre) / warp.scale


def compute_waves(inputs: Any, xp: Any = np) -> Any:
    """Map (..., d) to the sines and then the cosines of each harmonic, (..., 2 · harmonics · d)."""
    # onnxruntime has no float64 cosine.
    first = [xp.sin(BASE_FREQUENCY * inputs + phase) for phase in (0, np.pi / 2)]
    sines, cosines = first[:1], first[1:]
    for _ in HARMONICS[1:]:
        sine, cosine = sines[-1], cosines[-1]
        sines.append(sine * first[1] + cosine * first[0])
        cosines.append(cosine * first[1] - sine * first[0])
    return xp.concatenate(sines + cosines, axis=-1)


def compute_term_features(inputs: Any, weights: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    """Return each term's features. A weight is (..., 1, width), or (..., d, rank) to project."""
    waves = compute_waves(inputs, xp) if weights.keys() & WAVE_TERMS else None
    return {
        name: xp.matmul(inputs, weight)
        if name == "projection"
        else weight * (waves if name in WAVE_TERMS else inputs)
        for name, weight in weights.items()
    }


def join_embeddings(features: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    roles = dict.fromkeys(TERMS[name] for name in features)
    parts = {role: [f for name, f in features.items() if TERMS[name] == role] for role in roles}
    return {role: xp.concatenate(p, axis=-1) if p[1:] else p[0] for role, p in parts.items()}


def compute_covariance_parts(
    a: Mapping[str, Any], b: Mapping[str, Any], amplitudes: Sequence[Any], xp: Any = np
) -> tuple[Any, Any, tuple[Any, ...]]:
    """Return the factors 1 + m·m′ and the radial kernel, and `evaluate_radial_kernels`' result."""

    def compute_products(left: Any, right: Any) -> Any:
        return xp.matmul(left, xp.swapaxes(right, -1, -2))

    # Two more columns add the squared norms within the product.
    norms = [xp.sum(e["radial"] * e["radial"], axis=-1, keepdims=True) for e in (a, b)]
    left = xp.concatenate([a["radial"], norms[0], xp.ones_like(norms[0])], axis=-1)
    right = xp.concatenate([-2 * b["radial"], xp.ones_like(norms[1]), norms[1]], axis=-1)
    kernels = evaluate_radial_kernels(compute_products(left, right), xp)
    radial = amplitudes[0] * kernels[0] + amplitudes[1] * kernels[1]
    if "modulating" not in a:
        return None, radial, kernels
    return 1 + compute_products(a["modulating"], b["modulating"]), radial, kernels


def compute_covariance(
    a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray], amplitudes: Sequence[float]
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Return the covariance of the embeddings `a` and `b`, and `compute_covariance_parts`."""
    modulation, radial, _ = parts = compute_covariance_parts(a, b, amplitudes)
    covariance = a["additive"] @ b["additive"].T + 1
    covariance += radial if modulation is None else modulation * radial
    return covariance, parts
