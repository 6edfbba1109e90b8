"""For a label that is the minimum, over many states, of a linear function of the input."""

from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec
from sibcl_tf.problems.invariances import point_operations

TEMPERATURES = 4


def _build(x: Any, spec: NetworkSpec) -> Any:
    from sibcl_tf.networks.variational import SoftMinima

    dim = spec.grid.dim
    flips = sum(matrix.diagonal().all() for matrix in point_operations(spec.invariances, dim))
    tied = bool(flips == 2**dim) and not (spec.label.turns or spec.grid.has_directions)
    trials = spec.width // 2**dim if tied else spec.width
    return SoftMinima(trials, spec.modes, spec.periodic, TEMPERATURES, tied)(x)


VARIATIONAL = Architecture(build=_build)
