"""What a campaign optimises, and how many simulations it may use."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from sibcl_tf.design.objective import Objective
from sibcl_tf.design.specification import parse_output_bounds
from sibcl_tf.errors import InputError
from sibcl_tf.runs.design_inputs import MAX_DESIGNS

MAX_ROUNDS = 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class CampaignConfig:
    budget: int
    batch: int | None = None
    objective: Objective | None = None
    event: Objective | None = None  # from labels to booleans
    distributions: Any = None
    candidates: Mapping[str, Any] | None = None  # x, x_params or both
    params: Any = None
    constraints: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value, most in (
            ("budget", self.budget, 10**5),
            ("batch", self.batch, MAX_DESIGNS),
        ):
            is_count = isinstance(value, int | np.integer) and 1 <= value <= most
            if not is_count and (name, value) != ("batch", None):
                raise InputError(f"The {name} must be from 1 to {most} simulations, not {value}.")
        if self.event is not None:
            self._check_event()
        elif self.distributions is not None:
            raise InputError("A campaign takes `distributions` only with an `event`.")
        elif self.objective is None and not self.candidates:
            raise InputError(
                "A campaign needs an objective, an event or candidates to choose from."
            )
        for name, function in (("objective", self.objective), ("event", self.event)):
            if function is not None and not callable(function):
                raise InputError(
                    f"The {name} must be a function of a batch of labels, not {function!r}."
                )
        if self.output_bounds and self.objective is None:
            raise InputError("`output_bounds` needs an objective.")
        if self.candidates and self.input_constraints:
            raise InputError(f"`{min(self.input_constraints)}` constrains designs, not candidates.")

    @property
    def output_bounds(self) -> dict[str, tuple[float, float]]:
        return parse_output_bounds(self.constraints.get("output_bounds"))

    @property
    def input_constraints(self) -> dict[str, Any]:
        return {name: value for name, value in self.constraints.items() if name != "output_bounds"}

    @property
    def ranges(self) -> Any:
        """The mapping that defines the parameters of a campaign without first labels."""
        return merge_ranges(self.constraints.get("bounds"), self.distributions)

    def with_sequential_batch(self, workers: int) -> Self:
        """Use the smallest batch that keeps `workers` busy, in at most `MAX_ROUNDS` rounds."""
        batch = max(workers, math.ceil(self.budget / MAX_ROUNDS))
        return dataclasses.replace(self, batch=min(batch, MAX_DESIGNS))

    def _check_event(self) -> None:
        others = {"objective": self.objective, "candidates": self.candidates, **self.constraints}
        if names := [name for name, v in others.items() if v is not None and name != "bounds"]:
            raise InputError(f"A campaign for an `event` does not take `{names[0]}`.")


def merge_ranges(bounds: Any, distributions: Any) -> Any:
    """Return the entries of `bounds` in their order, with those of `distributions` in place."""
    if isinstance(bounds, Mapping | None) and isinstance(distributions, Mapping):
        return {**(bounds or {}), **distributions}
    return bounds
