"""The product of a problem's symmetries, and the samplers of contrastive views."""

import dataclasses
from collections.abc import Callable

import numpy as np
from keras import ops

from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import Invariance, axes_of, point_operations
from sibcl_tf.symmetry.point_group import PointGroup
from sibcl_tf.symmetry.scaling import Scaling
from sibcl_tf.symmetry.symmetry import Symmetry, Tensor
from sibcl_tf.symmetry.translation import Translation

APPLY_PROBABILITY = 0.5


@dataclasses.dataclass(frozen=True)
class Group:
    """A product of symmetries. An element is the concatenation of the factors' elements."""

    factors: tuple[Symmetry, ...] = ()
    array_types: tuple[ArrayType, ...] = ()  # of a sample's arrays, with the grid first, label last

    @property
    def size(self) -> int:
        return sum(factor.size for factor in self.factors)

    def get_label_stabilizer(self) -> Group:
        """Return the factors that leave the label unchanged, as contrastive views require."""
        factors = tuple(f for f in self.factors if not f.changes(self.array_types[-1]))
        return Group(factors, self.array_types)

    def act(self, elements: Tensor, *arrays: Tensor) -> list[Tensor]:
        """Apply `elements`, (batch, size), to `arrays`, which match the first `array_types`."""
        results, start = list(arrays), 0
        for factor in self.factors:
            element, grid = elements[:, start : start + factor.size], results[0]
            for index, array_type in enumerate(self.array_types[: len(results)]):
                if factor.changes(array_type):
                    results[index] = factor.act(element, results[index], array_type, grid)
            start += factor.size
        return results

    def make_factor_mask(self) -> np.ndarray:
        """Return a (factors, size) array that is 1 where a coordinate belongs to a factor."""
        sizes = np.array([factor.size for factor in self.factors], int)
        return np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)


def build_group(
    invariances: tuple[Invariance, ...],
    array_types: tuple[ArrayType, ...],
    closed: bool = True,
    value_range: tuple[float, float] | None = None,
    uses_xla: bool = False,
) -> Group:
    """Return the product of the declared translations, point group and scaling, in that order."""
    factors: list[Symmetry] = []
    if axes := axes_of("translate", invariances, array_types[0].dim):
        factors.append(Translation(axes))
    if len(operations := point_operations(invariances, array_types[0].dim, closed)) > 1:
        factors.append(PointGroup(operations, uses_xla))
    if Invariance("scale") in invariances:
        assert value_range
        factors.append(Scaling(value_range))
    return Group(tuple(factors), array_types)


# A sampler turns `uniform(last_axis)`, which draws (…, 1, 2, batch, last_axis) numbers, into the
# elements of pairs of views, (…, pairs, 2, batch, size). The loss is summed over the pairs.
type Uniform = Callable[[int], Tensor]


def _sample_stochastic(group: Group, uniform: Uniform) -> Tensor:
    numbers = uniform(group.size + len(group.factors))
    applied = ops.cast(numbers[..., group.size :] < APPLY_PROBABILITY, "float32")
    factor_indices = np.nonzero(group.make_factor_mask())[0]
    return numbers[..., : group.size] * ops.take(applied, factor_indices, axis=-1)


def _sample_independent(group: Group, uniform: Uniform) -> Tensor:
    elements = uniform(group.size)
    return elements * group.make_factor_mask()[:, None, None, :] if group.factors else elements


VIEW_SAMPLERS: dict[str, Callable[[Group, Uniform], Tensor]] = {
    "standard": lambda group, uniform: uniform(group.size),
    "stochastic": _sample_stochastic,
    "independent": _sample_independent,
}
