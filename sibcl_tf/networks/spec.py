"""The specifications of a network and of an encoder. This module does not import Keras."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import Invariance, axes_of, periodic_axes
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.problem import ThesisNetwork

# A GPU is assumed to process this many times the cells of a CPU's batch in the same time.
GPU_BATCH_FACTOR = 32


class EncoderSource(Protocol):
    """The interface of `UserEncoder`, whose module imports Keras."""

    @property
    def digest(self) -> str: ...

    def __call__(self, x: Any) -> Any: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    grid: ArrayType  # the first input, (*grid, channels)
    value_count: int  # the width of the second input: per-sample scalars
    label: ArrayType
    invariances: tuple[Invariance, ...]
    is_periodic: bool  # along every axis, even one without translation invariance
    input_transform: str
    encoder: str
    head: str
    has_wide_head: bool
    width: int
    modes: int
    kernel_size: int
    activation: str
    precision: str
    thesis_network: ThesisNetwork
    user_encoder: EncoderSource | None = None  # for the encoder "custom"

    @property
    def translation_axes(self) -> tuple[int, ...]:
        return axes_of("translate", self.invariances, self.grid.dim)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return periodic_axes(self.is_periodic, self.invariances, self.grid.dim)

    @property
    def dtype_policy(self) -> str:
        return "mixed_bfloat16" if self.precision == "mixed_bfloat16" else "float32"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """An encoder and its properties. `build` imports Keras locally, so that planning does not."""

    build: Callable[[Any, NetworkSpec], Any]  # (batch, *grid, channels) → (batch, features)
    check: Callable[[NetworkSpec], None] = lambda spec: None  # raises an InputError
    needs_grid: bool = True
    preserves_grid: bool = False  # `build` returns (batch, *grid, features), for a field label
    takes_values: bool = False  # as further channels; otherwise only the head sees them
    is_scale_invariant: bool = False  # it applies the `normalize_scale` of the input transform
    # Whether the output is invariant, or for a field equivariant, under shifts of the input.
    is_shift_equivariant: Callable[[NetworkSpec], bool] = lambda spec: False
    prefers_xla_on_cpu: Callable[[NetworkSpec], bool] = lambda spec: False
    prefers_bfloat16: Callable[[NetworkSpec, bool], bool] = lambda spec, on_gpu: False
    is_slow: bool = False  # if True, a run first reports its estimated duration
    projector_width: int | None = None  # of the contrastive phase; by default --width
    # Overrides the number of parallel branches in the head, and the hidden units of each.
    head_sizes: Callable[[NetworkSpec], tuple[int, tuple[int, ...]]] | None = None
    # (layout, on_gpu) → the default settings for a user's arrays.
    defaults: Callable[[Layout, bool], Mapping[str, Any]] = lambda layout, on_gpu: {}


def has_wide_output(spec: NetworkSpec) -> bool:
    """Return True if dense layers dominate: XLA halves their CPU time, but slows convolutions."""
    return spec.label.size > 1000 or spec.has_wide_head
