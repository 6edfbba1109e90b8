"""The public tf.data datasets, which apply a symmetry group to a user's arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from sibcl_tf.config import check_setting, parse_keywords
from sibcl_tf.data.batches import (
    PREFETCHED_STEPS,
    Batches,
    Shard,
    make_contrastive_batches,
    make_supervised_batches,
)
from sibcl_tf.data.channels import split_channels
from sibcl_tf.data.samples import Samples
from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks
from sibcl_tf.data.user_arrays import UserArrays, as_array, as_float
from sibcl_tf.data.user_layout import check_directions, make_user_layout
from sibcl_tf.errors import InputError, check_choice
from sibcl_tf.problems import find_problem
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import Invariance, parse_invariances
from sibcl_tf.symmetry.group import Group, build_group


def make_view_dataset(
    x: ArrayLike,
    *,
    invariances: str | Sequence[str],
    batch_size: int = 192,
    seed: int = 0,
    sampling: str = "stochastic",
    channels: str = "auto",
    x_components: str = "",
    task: str | None = None,
    device: str | None = None,
) -> tf.data.Dataset:
    """Return a dataset of pairs of views, (batch, *grid, channels) each, for `ContrastiveModel`.

    Each pass is an epoch of full batches, with a new order and new group elements.

    Args:
        x: Inputs on a grid, (n, *grid), with or without a channel axis.
        invariances: Symmetries that leave the label unchanged, such as "translate,flip".
        batch_size: Samples in a batch; at most n are used.
        seed: Determines all epochs, together with TensorFlow's global seed.
        sampling: "stochastic" applies each kind of symmetry with probability 0.5, and "standard"
            always.
        channels: The channel axis of a sample: "first", "last", "none" or "auto".
        x_components: How several channels transform: a list of scalar, vector and tensor.
        task: A built-in task that `x` belongs to, which the invariance "scale" needs.
        device: The device on which the group acts. Default: the first GPU, or else the CPU.
    """
    check_choice("sampling", sampling, ("stochastic", "standard"))
    samples, group = _prepare_samples(
        x, None, invariances, channels, task, x_components=x_components
    )
    return _make_dataset(
        lambda size: make_contrastive_batches(None, samples.x, group, sampling, size),
        lambda views: tuple(tf.split(views, 2)),
        batch_size,
        seed,
        device,
    )


def make_augmented_dataset(
    x: ArrayLike,
    y: ArrayLike,
    *,
    invariances: str | Sequence[str],
    batch_size: int = 32,
    seed: int = 0,
    field: bool = False,
    channels: str = "auto",
    x_components: str = "",
    y_components: str = "",
    task: str | None = None,
    device: str | None = None,
) -> tf.data.Dataset:
    """Return a dataset of transformed inputs, (batch, *grid, channels), and their labels.

    The other arguments are those of `make_view_dataset`.

    Args:
        y: Labels, (n, *label), which keep their shape.
        field: Whether a label lies on the grid, and moves with its input.
        y_components: How a label's channels or values transform, as for `x_components`.
        task: A built-in task that `x` and `y` belong to, which declares how its label transforms.
    """
    settings = {"field": field, "x_components": x_components, "y_components": y_components}
    samples, group = _prepare_samples(x, y, invariances, channels, task, **settings)
    return _make_dataset(
        lambda size: make_supervised_batches(samples, [[np.arange(len(samples))]], group, size, 1),
        lambda x, params, y: (x, y),
        batch_size,
        seed,
        device,
    )


def _prepare_samples(
    x: ArrayLike,
    y: ArrayLike | None,
    invariances: str | Sequence[str],
    channels: str,
    task: str | None,
    **settings: Any,
) -> tuple[Samples, Group]:
    """Return float32 samples with their channels last, and the group that acts on them."""
    samples = Samples.of(_convert_array("x", x), None if y is None else _convert_array("y", y))
    shapes = samples.x.shape[1:], samples.y.shape[1:]
    if len(samples.y) != len(samples) or not shapes[0]:
        raise InputError(
            f"x must be (n, *grid) and y (n, *label), but x is {samples.x.shape}"
            + ("." if y is None else f" and y {samples.y.shape}.")
        )
    if task:
        layout = find_problem(task).layout
        expected = layout.input_shape, shapes[1] if y is None else layout.label_shape
        if shapes not in (expected, ((*expected[0], 1), expected[1])):
            raise InputError(
                f"{task} has samples of the shapes {expected}, but these have {shapes}."
            )
    else:
        check_choice("channels", channels, ("auto", "none", "first", "last"))
        channel_axis, grid_shape = split_channels(shapes[0], channels)
        data = UserArrays({}, shapes[0], grid_shape, channel_axis, shapes[1], n_params=0)
        layout = make_user_layout(data, settings)
    text = parse_keywords({"invariances": invariances}).get("invariances", "none")
    declared = parse_invariances(text, layout.grid_shape)
    if not task:
        if Invariance("scale") in declared:
            raise InputError("The invariance 'scale' belongs to the photonic tasks; pass `task`.")
        check_directions(layout, declared, settings)
    grid = ArrayType.joining(layout.grid_shape, layout.x.words, layout.dim)
    array_types = dataclasses.replace(grid, scale_power=1), ArrayType((0,)), layout.y
    group = build_group(declared, array_types, True, layout.value_range)
    return dataclasses.replace(samples, x=layout.x.as_grid(samples.x)), group


def _convert_array(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(as_array(name, values))
    if np.iscomplexobj(array) or not array.ndim:
        raise InputError(
            f"{name} must be an array of real samples, not {array.dtype}{array.shape}."
        )
    if array.dtype != np.float32:
        array = concatenate_chunks(chunk.astype(np.float32) for chunk in iterate_chunks(array))
    return as_float(name, array)


def _make_dataset(
    make_batches: Callable[[int], Batches],
    format_data: Callable[..., Any],
    batch_size: int,
    seed: int,
    device: str | None,
) -> tf.data.Dataset:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(f"`batch_size` must be a positive integer, but it is {batch_size!r}.")
    check_setting("seed", seed)
    device = device or ("GPU:0" if tf.config.get_visible_devices("GPU") else "CPU:0")
    with tf.device(device):
        batches = make_batches(int(batch_size))

    def augment(*draws: Any) -> Any:
        with tf.device(device):
            return format_data(*batches.augment(batches.gather(draws), Shard()))

    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True).take(1)
    epoch = seeds.flat_map(batches.make_epoch).map(augment)
    cardinality = tf.data.experimental.assert_cardinality(batches.steps)
    return epoch.apply(cardinality).prefetch(PREFETCHED_STEPS)
