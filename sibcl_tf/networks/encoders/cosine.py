"""Dense layers on the lowest cosines, for a label that depends on the smooth part of the input."""

from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec, has_wide_output


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks.blocks import encode_features
    from sibcl_tf.networks.layers import CosineModes

    return encode_features(CosineModes(spec.modes), x, spec)


COSINE = Architecture(build=_build, is_scale_invariant=True, prefers_xla_on_cpu=has_wide_output)
