"""The domain on which a problem's arrays lie, and the symmetries that are declared on it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from sibcl_tf.problems.array_type import Shape
from sibcl_tf.problems.invariances import (
    Invariance,
    axes_of,
    parse_invariances,
    periodic_axes,
    point_operations,
)


class Symmetries(NamedTuple):
    """The declared invariances, resolved on a domain."""

    invariances: tuple[Invariance, ...]
    operations: np.ndarray  # the point group, (order, dim, dim), with the identity first
    translation_axes: tuple[int, ...]
    periodic: tuple[bool, ...]  # of each axis


@dataclasses.dataclass(frozen=True)
class Domain:
    """A regular grid of `shape`. A problem of parameters alone has the shape ()."""

    shape: Shape
    is_periodic: bool

    def resolve_symmetries(self, text: str) -> Symmetries:
        """Parse the value of `--invariances`. Raises `InputError` if the domain forbids one."""
        declared, dim = parse_invariances(text, self.shape), len(self.shape)
        return Symmetries(
            declared,
            point_operations(declared, dim),
            axes_of("translate", declared, dim),
            periodic_axes(self.is_periodic, declared, dim),
        )
