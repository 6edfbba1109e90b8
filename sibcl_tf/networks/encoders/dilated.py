"""For field labels: convolutions whose dilations double until they span the grid."""

import math
from typing import Any

from sibcl_tf.networks.spec import GPU_BATCH_FACTOR, Architecture, NetworkSpec
from sibcl_tf.problems.layout import Layout

BATCH_CELLS = 2**12


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import layers

    from sibcl_tf.networks import blocks
    from sibcl_tf.networks.layers import Append

    channels = spec.width // 8
    x = layers.Dense(channels)(blocks.append_coordinates(x, spec))
    for level in range(max(3, (max(spec.grid.grid_shape) - 1).bit_length() - 1)):
        x = x + blocks.apply_convolution(x, channels, spec, dilation=2**level)
    return Append()(x, blocks.average_over_grid(x))


def _get_defaults(layout: Layout, on_gpu: bool) -> dict[str, Any]:
    """Shrink the batches as the grid grows, since every cell of a field is a target."""
    batch_cells = BATCH_CELLS * (GPU_BATCH_FACTOR if on_gpu else 1)
    size = min(32, max(2, batch_cells // math.prod(layout.grid_shape)))
    batches = {"finetune_batch": size, "surrogate_batch": size, "contrastive_batch": 3 * size}
    return {"finetune_rate": 1e-2, **batches}


DILATED = Architecture(
    build=_build,
    preserves_grid=True,
    is_shift_equivariant=lambda spec: True,
    defaults=_get_defaults,
)
