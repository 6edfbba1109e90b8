"""`--encoder=bragg`, for the density of states of a square crystal: a mean over Bragg planes.

Weak gratings change the DOS independently, so the network averages four views, each dominated by
one axis and one diagonal. Training on round rods then generalises to anisotropic cells.
"""

from typing import Any

from sibcl_tf.errors import InputError
from sibcl_tf.networks.spec import Architecture, NetworkSpec


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import ops

    from sibcl_tf.networks.blocks import apply_dense_layers
    from sibcl_tf.networks.layers import Append
    from sibcl_tf.problems.phc.layers import BraggViews, Contrast, OverallContrast

    views = Append()(BraggViews()(Contrast()(x)), OverallContrast()(x))
    units = [2 * spec.width, spec.width, spec.width]
    return ops.mean(apply_dense_layers(views, units, spec.activation), axis=1)


def _check(spec: NetworkSpec) -> None:
    raise InputError("--encoder=bragg is for the density of states of a photonic crystal.")


BRAGG = Architecture(
    build=_build,
    check=_check,  # skipped for a problem that lists it in `suited_encoders`
    is_scale_invariant=True,
    is_shift_equivariant=lambda spec: True,
    prefers_xla_on_cpu=lambda spec: True,
    head_sizes=lambda spec: (1, ()),
)
