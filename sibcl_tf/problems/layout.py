"""How one sample sits on its grid, and how its label responds when the grid is transformed."""

import dataclasses
from typing import Any, Self

from sibcl_tf.problems.array_type import ArrayType, Shape
from sibcl_tf.problems.domain import Domain

ABSENT = (0,)  # the shape of a sample of an array that a problem does not have


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    input_shape: Shape  # ABSENT, with channel_axis=−1, where there is no grid
    label_shape: Shape = ()
    channel_axis: int | None = None  # of an input: None, 0 or −1
    n_params: int = 0  # scalar inputs beside the grid
    periodic: bool = False
    # The label's axes that turn with the grid under a rotation or a mirror, one a grid axis.
    label_axes: Shape = ()
    label_translates: bool = False
    # For the invariance `scale`: x → s²x stays in `value_range`, and y → s^label_scale_power y.
    value_range: tuple[float, float] | None = None
    label_scale_power: int = 0
    x_components: tuple[str, ...] = ("scalar",)
    y_components: tuple[str, ...] = ("scalar",)
    cheap_shape: Shape = ABSENT  # of a cheap model's result, which is then an input
    categorical: tuple[int, ...] = ()  # the indices of the parameters whose values are unordered
    category_levels: tuple[tuple[float, ...], ...] = ()  # the known values of each of those
    extra_inputs: tuple[tuple[str, Shape], ...] = ()  # further input arrays, with a sample's shape

    @property
    def domain(self) -> Domain:
        return Domain(self.grid_shape, self.periodic)

    @property
    def grid_shape(self) -> Shape:
        if self.channel_axis is None:
            return self.input_shape
        return self.input_shape[1:] if self.channel_axis == 0 else self.input_shape[:-1]

    @property
    def dim(self) -> int:
        return len(self.grid_shape)

    @property
    def x(self) -> ArrayType:
        first = int(self.channel_axis == 0)
        axes = tuple(range(first, first + self.dim))
        return ArrayType(self.input_shape, axes, self.x_components, self.dim, True, 1)

    @property
    def y(self) -> ArrayType:
        moves = self.label_translates, self.label_scale_power / 2
        return ArrayType(self.label_shape, self.label_axes, self.y_components, self.dim, *moves)

    @property
    def cheap(self) -> ArrayType:
        return self.like_label(self.cheap_shape) or ArrayType(self.cheap_shape, dim=self.dim)

    def like_label(self, shape: Shape) -> ArrayType | None:
        """The type of an array that is the label, perhaps on another grid; else None."""
        if len(shape) != len(self.label_shape) or shape == ABSENT:
            return None
        regridded = self.y.on_grid(tuple(shape[axis] for axis in self.label_axes))
        # Axes that a symmetry can exchange must stay equally long.
        lengths = set(zip(self.y.grid_shape, regridded.grid_shape, strict=True))
        return (
            regridded if regridded.shape == shape and len(lengths) == len(dict(lengths)) else None
        )

    def with_shapes(self, input_shape: Shape, label_shape: Shape) -> Layout:
        """For a surrogate set, whose grid may be coarser and whose label may be another."""
        layout = dataclasses.replace(
            self, input_shape=input_shape, label_shape=label_shape, cheap_shape=ABSENT
        )
        if self.like_label(label_shape):
            return layout
        plain: dict[str, Any] = {"label_translates": False, "y_components": ("scalar",)}
        return dataclasses.replace(layout, label_axes=(), **plain)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """Of a sample of each input that a model takes."""
        shapes = {"x": self.input_shape, "params": (self.n_params,), "y_cheap": self.cheap_shape}
        return {name: s for name, s in (*shapes.items(), *self.extra_inputs) if s != ABSENT}

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, fields: dict[str, Any]) -> Self:
        return cls(**{name: _convert_lists(value) for name, value in fields.items()})


def _convert_lists(value: Any) -> Any:
    return tuple(map(_convert_lists, value)) if isinstance(value, list | tuple) else value
