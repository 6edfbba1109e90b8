"""SIB-CL and its baselines as selections of phases, and the order of their epochs."""

from collections.abc import Sequence
from typing import NamedTuple


class Recipe(NamedTuple):
    contrastive: bool
    surrogate: bool
    symmetric: bool  # augments every phase, and may average over the orbit


RECIPES = {
    "sibcl": Recipe(contrastive=True, surrogate=True, symmetric=True),
    "ssl": Recipe(contrastive=True, surrogate=False, symmetric=True),
    "tl_i": Recipe(contrastive=False, surrogate=True, symmetric=True),
    "tl": Recipe(contrastive=False, surrogate=True, symmetric=False),
    "sl_i": Recipe(contrastive=False, surrogate=False, symmetric=True),
    "sl": Recipe(contrastive=False, surrogate=False, symmetric=False),
}


def interleave_stages[T](stages: Sequence[T], epochs: int, interval: int) -> list[T]:
    """Return a schedule with `epochs` epochs of each stage, in blocks of `interval`."""
    block_lengths = [min(interval, epochs - start) for start in range(0, epochs, interval)]
    return [stage for length in block_lengths for stage in stages for _ in range(length)]
