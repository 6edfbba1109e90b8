"""Narrow residual convolutions and a global mean, with coordinates on non-invariant axes."""

import math
from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec

# By dimension: the length that a grid is halved to, and the residual layers after each of the
# last halvings. A 3D layer costs several times as much as the others.
RESIDUAL_LEVELS = {1: (8, [2, 4]), 2: (8, [2, 4]), 3: (4, [2])}


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks import blocks
    from sibcl_tf.networks.transforms import INPUT_TRANSFORMS

    x = blocks.append_coordinates(INPUT_TRANSFORMS[spec.input_transform].normalize_scale(x), spec)
    smallest, last_depths = RESIDUAL_LEVELS[spec.grid.dim]
    halvings = max(1, math.ceil(math.log2(max(spec.grid.grid_shape) / smallest)))
    channels = spec.width // 8
    for depth in ([0] * halvings + last_depths)[-halvings:]:
        x = blocks.apply_convolution(x, channels, spec, stride=2)
        for _ in range(depth):
            x = x + blocks.apply_convolution(x, channels, spec)
    x = blocks.average_over_grid(blocks.apply_dense_layers(x, [spec.width // 2], spec.activation))
    return blocks.apply_dense_layers(x, [spec.width], spec.activation)


CONV = Architecture(build=_build, is_scale_invariant=True)
