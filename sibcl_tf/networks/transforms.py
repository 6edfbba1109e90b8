"""The transforms that a task can apply to a network's input and to its label."""

from collections.abc import Callable
from typing import NamedTuple

from sibcl_tf.problems.registry import Registry, register
from sibcl_tf.symmetry.symmetry import Tensor


class InputTransform(NamedTuple):
    """Functions of a (batch, *grid, channels) input, among which an encoder chooses."""

    standardised: bool = True  # if False, a network gets the input in its original units
    normalize_scale: Callable[[Tensor], Tensor] = lambda x: x  # to order 1, scale-invariant
    rescale: Callable[[Tensor], Tensor] = lambda x: x  # to order 1, by a fixed affine map
    summarize: Callable[[Tensor], Tensor] | None = None  # to global features, (batch, count)


class LabelTransform(NamedTuple):
    """`forward(x, y)` maps the labels `y` of inputs `x` to targets; `inverse` maps them back."""

    forward: Callable[[Tensor, Tensor], Tensor] = lambda x, y: y
    inverse: Callable[[Tensor, Tensor], Tensor] = lambda x, y: y
    standardised: bool = True
    removes_scale: bool = False  # the targets are invariant under `scale`


INPUT_TRANSFORMS: Registry[InputTransform] = register("input_transform", standard=InputTransform())
LABEL_TRANSFORMS: Registry[LabelTransform] = register(
    "label_transform",
    standard=LabelTransform(),
    log=LabelTransform(),  # its offset depends on the labels, so `LabelCodec` applies it
    raw=LabelTransform(standardised=False),
)
