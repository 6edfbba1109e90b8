"""The permittivity that an electric field in the plane sees in pixels cut by an interface."""

import numpy as np
import scipy.ndimage

from sibcl_tf.physics.lattice import reciprocal


def inverse_permittivity(eps: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """The tensor η of shape (2, 2, *eps.shape) for which ∇H·η∇H is the TE energy density.

    E is ∇H turned by a right angle. It sees the mean of ε along an interface, and the harmonic
    mean across. A pixel holds only the first, so it is taken to mix the least and the greatest ε
    round it. Where ε is smooth, the two means then agree to second order.
    """
    low = scipy.ndimage.minimum_filter(eps, 3, mode="wrap")
    high = scipy.ndimage.maximum_filter(eps, 3, mode="wrap")
    excess = (low + high - eps) / (low * high) - 1 / eps  # mean(1/ε) − 1/mean(ε)
    slopes = [size * scipy.ndimage.sobel(eps, i, mode="wrap") for i, size in enumerate(eps.shape)]
    x, y = np.tensordot(reciprocal(lattice).T, slopes, 1)
    along = np.array([-y, x])
    # With no slope but rounding there is no direction, and the projector becomes half the identity.
    noise, identity = (1e-6 * eps) ** 2, np.eye(2)[..., None, None]
    projector = (along[:, None] * along + noise * identity) / (x**2 + y**2 + 2 * noise)
    return identity / eps + excess * projector
