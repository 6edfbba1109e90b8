"""Dense layers on Fourier invariants, for a periodic input with a shift-invariant label."""

from typing import Any

from sibcl_tf.errors import InputError
from sibcl_tf.networks.spec import Architecture, NetworkSpec, has_wide_output
from sibcl_tf.problems.invariances import Invariance


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks.blocks import encode_features
    from sibcl_tf.networks.layers import FourierInvariants

    return encode_features(FourierInvariants(spec.modes), x, spec)


def _check(spec: NetworkSpec) -> None:
    declared, label = set(spec.invariances), spec.label
    inversions = declared & {Invariance("flip"), Invariance("mirror")}
    is_invariant = not label.grid_axes and "vector" not in label.components
    if not (inversions and Invariance("translate") in declared and is_invariant):
        names = ",".join(map(str, spec.invariances)) or "none"
        raise InputError(
            "--encoder=fourier needs a label that is invariant under translate, and flip or "
            f"mirror, but the invariances are {names}."
        )
    if max(spec.grid.grid_shape) < 3:
        raise InputError(f"--encoder=fourier cannot use a grid of shape {spec.grid.grid_shape}.")


FOURIER = Architecture(
    build=_build,
    check=_check,
    is_scale_invariant=True,
    is_shift_equivariant=lambda spec: True,
    prefers_xla_on_cpu=has_wide_output,
)
