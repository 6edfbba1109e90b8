"""The records that describe a task."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sibcl_tf.config import Config
from sibcl_tf.problems.layout import Layout

type Labels = dict[str, Any]  # one solve can label several tasks
type Sampler = Callable[[np.random.Generator], np.ndarray]
type Solver = Callable[[np.ndarray], Labels]
# A preset, alone or paired with a surrogate or a method → the settings to change for it.
type Defaults = Mapping[Any, Mapping[str, Any]]
# (predicted, true) → one error per sample
type Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]


def merged(shared: Defaults, own: Defaults) -> Defaults:
    return {key: {**shared.get(key, {}), **own.get(key, {})} for key in {*shared, *own}}


@dataclasses.dataclass(frozen=True)
class Surrogate:
    """A source of cheap labels. It has a `solve` if it can label any input."""

    draw: Callable[[np.random.Generator], tuple[np.ndarray, Labels]]
    solve: Solver | None = None


def solved(sample: Sampler, solve: Solver, *, applies_to_any_input: bool) -> Surrogate:
    """The surrogate that labels the inputs of `sample` with `solve`."""

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, Labels]:
        x = sample(rng).astype(np.float32)
        return x, solve(x)

    return Surrogate(draw, solve if applies_to_any_input else None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Simulator:
    """A family of random inputs with its exact solver and its surrogates."""

    dataset: str  # the TFDS builder that stores it
    name: str  # among that builder's simulators
    input_shape: tuple[int, ...]
    label_shapes: Mapping[str, tuple[int, ...]]
    sample: Sampler
    solve: Solver
    surrogates: Mapping[str, Surrogate]
    # For a solver that takes other shapes too: it raises an InputError for those that it does not.
    check_any_shape: Callable[[np.ndarray], Any] | None = None
    has_lattice: bool = False  # whether an input is a unit cell of the square lattice
    test_size: int = 2000
    dev_size: int = 500
    max_labels: int = 20_000


@dataclasses.dataclass(frozen=True)
class ThesisNetwork:
    """The sizes of `--encoder=paper` (the thesis's Tables A.1 and A.2)."""

    channels: tuple[int, ...] = (64, 256, 256, 256)
    pooling: tuple[int, ...] = (2, 2, 2, 2)
    encoder_units: tuple[int, ...] = (256, 256)
    head_units: tuple[int, ...] = (256, 256, 32)
    heads: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    name: str
    layout: Layout
    metric: Metric  # its mean over samples is the reported error
    invariances: str = "none"
    simulator: Simulator | None = None  # None for a user's arrays
    label: str = "y"  # which of the simulator's labels
    surrogate: str = ""  # the default one
    other_metrics: Mapping[str, Metric] = dataclasses.field(default_factory=dict)
    # Predictions from the inputs alone, for comparison.
    baselines: Mapping[str, Callable[[np.ndarray], np.ndarray]] = dataclasses.field(
        default_factory=dict
    )
    surrogate_loss: str = "squared"
    finetune_loss: str = "squared"
    figure: str = "examples"  # names the figure of non-scalar labels; see `FIGURES`
    # Further arrays of a prediction, each from its y, lower and upper.
    derived: Mapping[str, Callable[..., np.ndarray]] = dataclasses.field(default_factory=dict)
    # Keys of the component tables; see `registry.py`.
    heads: tuple[str, ...] = ("dense", "residual")
    wide_heads: tuple[str, ...] = ()  # those with enough outputs for XLA to be faster on a CPU
    label_transforms: tuple[str, ...] = ("auto", "standard", "raw", "log")
    input_transform: str = "standard"
    suited_encoders: tuple[str, ...] = ()  # whose needs it meets, whatever invariances are used
    # These raise an InputError. The second is also told the invariances built into the encoder.
    check_inputs: Callable[[np.ndarray], None] = lambda x: None
    check_settings: Callable[[Config, tuple[str, ...]], None] = lambda config, built_in: None
    thesis_network: ThesisNetwork = ThesisNetwork()
    defaults: Defaults = dataclasses.field(default_factory=dict)
