"""A batch of a model's raw inputs, by name."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

STANDARD_INPUTS = ("x", "params", "y_cheap")


class Inputs(dict[str, Any]):
    """Arrays or tensors with one row per sample. A standard input that is absent is (n, 0).

    Attributes:
        x: The grids, (n, *input_shape).
        params: The parameters, (n, p).
        low_fidelity: The array `y_cheap`, (n, *cheap_shape).
        feature_cache: The feature extractors' results, which the members of a stack share.
    """

    x = property(lambda self: self["x"])
    params = property(lambda self: self["params"])
    low_fidelity = property(lambda self: self["y_cheap"])

    def __init__(self, *args: Any, **arrays: Any):
        super().__init__(*args, **arrays)
        self.feature_cache: dict[Any, Any] = {}

    @classmethod
    def of(cls, arrays: Mapping[str, Any], xp: Any = np) -> Self:
        """Add the absent standard inputs to `arrays`. `xp` is NumPy or `keras.ops`."""
        absent = xp.zeros((xp.shape(next(iter(arrays.values())))[0], 0), "float32")
        return cls(dict.fromkeys(STANDARD_INPUTS, absent), **arrays)

    def select_rows(self, rows: Any) -> Inputs:
        return Inputs({name: values[rows] for name, values in self.items()})
