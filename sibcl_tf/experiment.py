"""A problem with the settings of one run, checked against each other before any work starts."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

from sibcl_tf.config import STACKED_METHODS, Config, load_preset
from sibcl_tf.errors import InputError
from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.networks.spec import Architecture, EncoderSource, NetworkSpec
from sibcl_tf.problems.array_type import ArrayType, Shape, limit_grid_shape
from sibcl_tf.problems.invariances import Invariance, axes_of, parse_invariances
from sibcl_tf.problems.problem import Problem
from sibcl_tf.problems.registry import Registry, register

# Cells an axis, by dimension, at which a compact network trains in about a minute.
AUTOMATIC_RESOLUTION = {0: 1, 1: 256, 2: 32, 3: 12}
GROWING_PRESETS = ("quick", "accurate")
# Each raises an InputError if a setting that is exclusive to its task is used with another problem.
EXPERIMENT_CHECKS: Registry[Callable[[Problem, Config], None]] = register("experiment_check")


def compute_training_growth(n_labels: int) -> float:
    """How many times longer fine-tuning is than for 100 labels."""
    return max(1, n_labels / 100) ** 0.8


@dataclasses.dataclass(frozen=True)
class Experiment:
    problem: Problem
    config: Config
    user_encoder: EncoderSource | None = None  # for --encoder=custom

    @classmethod
    def with_defaults(
        cls,
        problem: Problem,
        settings: Mapping[str, Any],
        user_encoder: EncoderSource | None = None,
    ) -> Self:
        """`settings` win over the problem's defaults for the method and the surrogate, those over
        its others, and those over the preset."""
        preset = settings.get("preset", "quick")
        own = {"n_labels": 100, "invariances": problem.invariances, "surrogate": problem.surrogate}
        own |= {"finetune_loss": problem.finetune_loss}
        merged = {**load_preset(preset), **own, **problem.defaults.get(preset, {})}
        merged |= problem.defaults.get((preset, settings.get("surrogate", merged["surrogate"])), {})
        if "encoder" in settings:  # which a problem's own method might not use
            merged.pop("method", None)
        method = settings.get("method", merged.get("method", "sibcl"))
        merged |= problem.defaults.get((preset, method), {})
        if preset in GROWING_PRESETS:
            growth = compute_training_growth(settings.get("n_labels", merged["n_labels"]))
            merged["finetune_steps"] = round(merged["finetune_steps"] * growth)
        if user_encoder:  # it takes the full grid
            merged["resolution"] = max(problem.layout.grid_shape, default=0)
        return cls(problem, Config(**{**merged, **settings}), user_encoder)

    def __post_init__(self) -> None:
        if self.problem.simulator:
            self._check_task()
        for check in EXPERIMENT_CHECKS.values():
            check(self.problem, self.config)
        self._check_network()
        if self.config.folds > self.config.n_labels:
            raise InputError(
                f"--n_labels={self.config.n_labels} cannot fill --folds={self.config.folds}."
            )
        if self.label_names and len(self.label_names) != self.problem.layout.y.channels:
            raise InputError(
                f"--y_names={self.config.y_names} has {len(self.label_names)} names, "
                f"for {self.problem.layout.y.channels} outputs."
            )

    def changed(self, **settings: Any) -> Experiment:
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    @property
    def is_stacked(self) -> bool:
        return self.config.method in STACKED_METHODS

    @property
    def label_names(self) -> list[str]:
        names = self.config.y_names
        return [name.strip() for name in names.split(",")] if names else []

    @property
    def architecture(self) -> Architecture:
        return ENCODERS[self.config.encoder]

    @property
    def invariances(self) -> tuple[Invariance, ...]:
        return parse_invariances(self.config.invariances, self.problem.layout.grid_shape)

    @property
    def translation_axes(self) -> tuple[int, ...]:
        return axes_of("translate", self.invariances, self.problem.layout.dim)

    @property
    def periodic_axes(self) -> tuple[bool, ...]:
        return self.make_network_spec().periodic

    @property
    def built_in(self) -> tuple[str, ...]:
        """The kinds of invariance that the network has without learning them."""
        # A shift by one cell of the input is none by whole cells of a grid that is averaged down.
        whole = self.grid_shape == self.problem.layout.grid_shape
        follows = whole and self.architecture.is_shift_equivariant(self.make_network_spec())
        return ("translate",) * follows + ("scale",) * self.architecture.is_scale_invariant

    @property
    def grid_shape(self) -> Shape:
        """What the network sees: at most resolution^dim cells, cut from the longest axes."""
        layout = self.problem.layout
        if self.architecture.preserves_grid or (layout.label_translates and self.translation_axes):
            return layout.grid_shape
        resolution = self.config.resolution or AUTOMATIC_RESOLUTION[layout.dim]
        return limit_grid_shape(layout.grid_shape, resolution**layout.dim)

    @property
    def coarse_shape(self) -> Shape:
        """The finest grid that a single network sees; () for kernels, which use all cells."""
        return () if self.is_stacked else self.grid_shape

    def make_network_spec(
        self, grid: ArrayType | None = None, value_count: int | None = None
    ) -> NetworkSpec:
        """`grid` and `value_count` default to those of x and of the parameters."""
        layout, config = self.problem.layout, self.config
        return NetworkSpec(
            grid=grid or ArrayType.joining(self.grid_shape, layout.x.words, layout.dim),
            value_count=layout.n_params if value_count is None else value_count,
            label=layout.y,
            invariances=self.invariances,
            is_periodic=layout.periodic,
            input_transform=self.problem.input_transform,
            encoder=config.encoder,
            head=config.head,
            has_wide_head=config.head in self.problem.wide_heads,
            width=config.width,
            modes=config.modes,
            kernel_size=config.kernel_size,
            activation=config.activation,
            precision=config.precision,
            thesis_network=self.problem.thesis_network,
            user_encoder=self.user_encoder,
        )

    def _check_task(self) -> None:
        problem, config, simulator = self.problem, self.config, self.problem.simulator
        assert simulator
        if config.surrogate not in simulator.surrogates:
            raise InputError(
                f"{problem.name} has no --surrogate={config.surrogate}; "
                f"choose from {', '.join(simulator.surrogates)}."
            )
        if config.n_labels > simulator.max_labels:
            raise InputError(
                f"--n_labels={config.n_labels} is more than the {simulator.max_labels} labels "
                f"that {problem.name} has."
            )
        own = parse_invariances(problem.invariances, problem.layout.grid_shape)
        subgroups = map(Invariance, ("flip", "transpose") if Invariance("mirror") in own else ())
        allowed = {*own, *subgroups}
        for invariance in self.invariances:
            if not allowed & {invariance, Invariance(invariance.kind)}:
                raise InputError(
                    f"{problem.name} lacks the invariance '{invariance}'; "
                    f"it has {problem.invariances}."
                )

    def _check_network(self) -> None:
        problem, config, architecture = self.problem, self.config, self.architecture
        if architecture.needs_grid and not problem.layout.dim:
            raise InputError(f"--encoder={config.encoder} needs a grid, but there is no x.")
        if architecture.preserves_grid and not problem.layout.label_translates:
            raise InputError(f"--encoder={config.encoder} is for labels declared with --field.")
        if config.head not in problem.heads:
            raise InputError(f"{problem.name} has no --head={config.head}.")
        if architecture.preserves_grid and config.head != "dense":
            raise InputError(
                f"--head={config.head} does not suit --encoder={config.encoder}, "
                "which has a head for each cell."
            )
        if config.label_transform not in problem.label_transforms:
            raise InputError(
                f"{problem.name} has no --label_transform={config.label_transform}; "
                f"choose from {', '.join(problem.label_transforms)}."
            )
        if config.encoder not in problem.suited_encoders:
            architecture.check(self.make_network_spec())
        problem.check_settings(config, self.built_in)
