"""The blocks of the neural operator and a mean over the grid, for non-field labels."""

import math
from typing import Any

from sibcl_tf.networks.encoders.operator import build_trunk, compute_training_schedule
from sibcl_tf.networks.spec import Architecture, NetworkSpec
from sibcl_tf.problems.array_type import limit_grid_shape
from sibcl_tf.problems.layout import Layout

MAX_FULL_RESOLUTION_CELLS = 256
RESOLUTION = {1: 64, 2: 10, 3: 5}
COST_BUDGET = 1.4e6  # per fold


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks.blocks import apply_dense_layers, average_over_grid
    from sibcl_tf.networks.transforms import INPUT_TRANSFORMS

    x, _ = build_trunk(
        INPUT_TRANSFORMS[spec.input_transform].rescale(x), spec, spec.grid.grid_shape
    )
    return average_over_grid(apply_dense_layers(x, [spec.width // 2], spec.activation))


def _get_defaults(layout: Layout, on_gpu: bool) -> dict[str, Any]:
    is_small = math.prod(layout.grid_shape) <= MAX_FULL_RESOLUTION_CELLS
    resolution = max(layout.grid_shape) if is_small else RESOLUTION[layout.dim]
    grid = limit_grid_shape(layout.grid_shape, resolution**layout.dim)
    settings = {"resolution": resolution, "finetune_loss": "norm", "finetune_rate": 3e-3}
    return settings | compute_training_schedule(grid, grid, 16, COST_BUDGET, on_gpu)


POOLED = Architecture(
    build=_build,
    takes_values=True,
    is_shift_equivariant=lambda spec: True,
    prefers_xla_on_cpu=lambda spec: True,
    defaults=_get_defaults,
)
