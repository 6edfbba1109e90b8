"""What a model takes and returns. It is known before training, and needs no TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

from sibcl_tf.problems.distribution import ErrorDistribution
from sibcl_tf.problems.invariances import Invariance
from sibcl_tf.problems.layout import Layout


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A column of `x_params`."""

    name: str
    kind: Literal["continuous", "integer", "categorical"] = "continuous"
    levels: tuple[str, ...] = ()  # the text of each code; empty unless the column was text


def list_parameters(layout: Layout, input_format: Mapping[str, Any]) -> tuple[Parameter, ...]:
    """Describe the columns of `x_params`. One without a name is called `x_params[INDEX]`."""
    names, levels = input_format.get("columns", {}).get("x_params", ()), input_format.get("levels")
    parameters = []
    for index in range(layout.n_params):
        name = names[index] if len(names) == layout.n_params else f"x_params[{index}]"
        if index in layout.categorical:
            parameters.append(
                Parameter(name, "categorical", tuple(levels[index] if levels else ()))
            )
        elif index in input_format.get("integer", ()):
            parameters.append(Parameter(name, "integer"))
        else:
            parameters.append(Parameter(name))
    return tuple(parameters)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """The names, shapes and symmetries of a model's inputs and outputs."""

    task: str  # a built-in task, or "data"
    layout: Layout
    invariances: tuple[Invariance, ...]
    output_names: tuple[str, ...]  # empty if the outputs have none
    # How the training arrays were read, which prediction repeats: keys, columns, axes and so on.
    input_format: Mapping[str, Any]
    errors: ErrorDistribution = ErrorDistribution()  # known only after training

    @classmethod
    def from_result(cls, result: Mapping[str, Any]) -> Self:
        """Read the schema from the contents of `result.json`, of any run format."""
        layout = Layout.from_config(result["layout"])
        symmetries = layout.domain.resolve_symmetries(result["settings"]["invariances"])
        return cls(
            task=result["task"],
            layout=layout,
            invariances=symmetries.invariances,
            output_names=tuple(result.get("label_names", ())),
            input_format={"sample_axis": result["sample_axis"]} | result.get("reading", {}),
            errors=ErrorDistribution(**result.get("error_distribution", {})),
        )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return list_parameters(self.layout, self.input_format)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def abscissa(self) -> tuple[str, tuple[float, ...]] | None:
        """The name and the values of the coordinate along a label's first axis, if it had one."""
        stored = self.input_format.get("abscissa")
        return (stored["name"], tuple(stored["values"])) if stored else None

    @property
    def complex_arrays(self) -> frozenset[str]:
        """The names of the arrays whose complex values the model holds as two channels."""
        return frozenset(self.input_format.get("complex", ()))
