"""Supervised losses, as functions of the residual of the encoded label."""

from keras import ops

from sibcl_tf.symmetry.symmetry import Tensor


def _compute_mean_rms(residual: Tensor) -> Tensor:
    """Return the mean of the per-sample rms, whose gradient does not vanish with the error."""
    squares = ops.reshape(ops.square(residual), (ops.shape(residual)[0], -1))
    return ops.mean(ops.sqrt(ops.mean(squares, axis=1) + 1e-12))


LOSSES = {
    "squared": lambda residual: ops.mean(ops.square(residual)),
    "absolute": lambda residual: ops.mean(ops.abs(residual)),
    "norm": _compute_mean_rms,
    # Down-weights sharp peaks, whose positions differ in a surrogate (the thesis's Eq. 4.4).
    "log1p": lambda residual: ops.mean(ops.log1p(ops.abs(residual))),
}
