"""The density of states by the Gilat–Raubenheimer method, and the label made from it (Eq. 3.4)."""

import numpy as np
import scipy.fft

from sibcl_tf.errors import InputError
from sibcl_tf.physics.bands import K_AXIS, Bands

DOS_FREQUENCIES = np.linspace(0, 0.96, 400)
EMPTY_LATTICE_DOS = 2 * np.pi * DOS_FREQUENCIES
STEPS = 20_000
SMOOTHING_STEPS = 100
HEADROOM = 1.05


def dos_label(eps: np.ndarray, bands: Bands) -> np.ndarray:
    """The smoothed DOS less the empty lattice's 2πω, at `DOS_FREQUENCIES` in 2πc/(a·n_avg)."""
    if bands.frequencies.shape[1:] != (len(K_AXIS),) * 2:
        raise InputError(f"The DOS needs bands on the k-grid, got shape {bands.frequencies.shape}.")
    mean_index = np.sqrt(eps, dtype=np.float64).mean()
    frequencies = mean_index * bands.frequencies.ravel().astype(np.float64)
    step = HEADROOM * frequencies.max() / STEPS
    widths = mean_index * np.abs(bands.velocities.reshape(-1, 2), dtype=np.float64) / len(K_AXIS)
    density = _smoothed_trapezoids(frequencies / step, widths / step) / (step * len(K_AXIS) ** 2)
    dos = np.interp(DOS_FREQUENCIES / step, np.arange(STEPS), density, right=0)
    return dos - EMPTY_LATTICE_DOS


def _smoothed_trapezoids(centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The sum of unit trapezoids, each the convolution of two boxes, under the Gaussian.

    Lengths are in steps. A trapezoid's second derivative is four spikes.
    """
    # A box one step wide is nothing beside the Gaussian, and keeps the spikes finite.
    wide_x, wide_y = np.maximum(widths, 1).T
    corners = centres + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) @ [wide_x, wide_y] / 2
    spikes = np.outer([1, -1, -1, 1], 1 / (wide_x * wide_y)).ravel()
    margin = int(max(0, -corners.min())) + 1
    slots, fractions = np.divmod(corners.ravel() + margin, 1)
    slots, length = slots.astype(int), max(margin + STEPS, int(slots.max())) + 2
    curvature = np.bincount(slots + 1, spikes * (1 - fractions), length)
    curvature += np.bincount(slots + 2, spikes * fractions, length + 1)[:length]
    density = curvature.cumsum().cumsum()[margin : margin + STEPS]
    # A cosine series is the reflection at ω = 0.
    damping = np.exp(-((np.pi * SMOOTHING_STEPS / STEPS * np.arange(STEPS)) ** 2) / 2)
    return scipy.fft.idct(scipy.fft.dct(density) * damping)
