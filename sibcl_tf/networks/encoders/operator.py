"""For field labels: a neural operator, whose blocks combine a local stencil with low modes.

On a large grid the blocks run on a coarser core grid. Fine-scale features are computed before
downsampling, and reach the head through a skip connection.
"""

import math
from typing import Any

from sibcl_tf.networks.spec import GPU_BATCH_FACTOR, Architecture, NetworkSpec
from sibcl_tf.problems.array_type import Shape, limit_grid_shape
from sibcl_tf.problems.layout import Layout

BLOCKS = 4
CORE_CELLS = {1: 128, 2: 32**2, 3: 10**3}
BATCH_CELLS = 2**11
# Costs per step, in units of one cell of the core grid.
STEP_OVERHEAD, FINE_CELL_COST = 400, 0.15
COST_BUDGET = 3e6  # per fold
EPOCHS, MIN_STEPS = 10, 300


def _get_core_shape(grid_shape: Shape) -> Shape:
    return limit_grid_shape(grid_shape, CORE_CELLS[len(grid_shape)])


def build_trunk(x: Any, spec: NetworkSpec, core: Shape) -> tuple[Any, Any]:
    """Return the blocks' output on the grid `core`, and the fine features if it is coarser."""
    from keras import layers, ops

    from sibcl_tf.networks.blocks import append_coordinates
    from sibcl_tf.networks.operator_block import Neighbours, OperatorBlock
    from sibcl_tf.networks.resampling import Resample

    periodic, channels = spec.periodic, spec.width // 4
    x, fine = append_coordinates(x, spec), None
    if core != spec.grid.grid_shape:
        fine = layers.Dense(channels // 2, spec.activation)(Neighbours(periodic)(x))
        x = ops.concatenate([Resample(core, periodic)(part) for part in (x, fine)], axis=-1)
    x = layers.Dense(channels)(x)
    for _ in range(BLOCKS):
        x = OperatorBlock(spec.modes, periodic, spec.activation)(x)
    return x, fine


def compute_training_schedule(
    grid: Shape, core: Shape, max_batch_size: int, cost_budget: float, on_gpu: bool
) -> dict[str, Any]:
    """Return the settings with which training one network costs about `cost_budget`."""
    cells = math.prod(core) + FINE_CELL_COST * math.prod(grid) * (core != grid)
    factor = GPU_BATCH_FACTOR if on_gpu else 1
    batch = min(max_batch_size, max(1, round(factor * BATCH_CELLS / cells)))
    # A GPU's step costs a CPU's up to BATCH_CELLS, so a small grid has one schedule on both.
    charged_cells = max(min(batch * cells, BATCH_CELLS), batch * cells / factor)
    width = 96 if len(grid) > 1 else 128
    step_cost = STEP_OVERHEAD + charged_cells * width / 96
    steps = round(max(MIN_STEPS, cost_budget / step_cost) / EPOCHS)
    return {
        "width": width,
        "modes": 8 if len(grid) > 1 else 12,
        "finetune_batch": batch,
        "finetune_epochs": EPOCHS,
        "finetune_steps": steps,
        "surrogate_batch": 2 * batch,
        "surrogate_steps": 2 * steps,
        "pretrain_epochs": (EPOCHS,),
        "contrastive_batch": 3 * batch,
    }


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import layers, ops

    from sibcl_tf.networks.resampling import Resample

    grid = spec.grid.grid_shape
    x, fine = build_trunk(x, spec, _get_core_shape(grid))
    if fine is None:
        return x
    smooth = Resample(grid, spec.periodic)(layers.Dense(fine.shape[-1])(x))
    return ops.concatenate([smooth, fine], axis=-1)


def _get_defaults(layout: Layout, on_gpu: bool) -> dict[str, Any]:
    settings = {"label_transform": "standard", "finetune_loss": "norm", "finetune_rate": 1e-2}
    grid = layout.grid_shape
    return settings | compute_training_schedule(grid, _get_core_shape(grid), 8, COST_BUDGET, on_gpu)


OPERATOR = Architecture(
    build=_build,
    preserves_grid=True,
    takes_values=True,
    is_shift_equivariant=lambda spec: _get_core_shape(spec.grid.grid_shape) == spec.grid.grid_shape,
    prefers_xla_on_cpu=lambda spec: True,
    defaults=_get_defaults,
)
