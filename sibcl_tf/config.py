"""Every setting of a run, declared once. Each is both a flag and a keyword of `sibcl_tf.train`."""

import dataclasses
import importlib.resources
import math
from collections.abc import Mapping
from typing import Any

from absl import flags

from sibcl_tf.errors import InputError, check_choice

PRESETS = ("quick", "accurate", "study", "paper")
STACKED_METHODS = ("auto", "kernel")
METHODS = (*STACKED_METHODS, "sibcl", "sl", "sl_i", "tl", "tl_i", "ssl", "per_k")
DISTRIBUTIONS = ("none", "mirrored", "multi_worker")
MAX_SAMPLES = 100_000


def _setting(description: str, default: Any = dataclasses.MISSING, **rules: Any) -> Any:
    """Rules: `choices`, `bounds`, and `finetuning` if the pre-training does not depend on it."""
    return dataclasses.field(default=default, metadata={"help": description, **rules})


def _count(description: str, least: int = 1, **rules: Any) -> Any:
    return _setting(description, bounds=(least, MAX_SAMPLES), **rules)


def _rate(description: str, **rules: Any) -> Any:
    return _setting(description, bounds=(1e-9, 1), **rules)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A setting with no default here takes it from the preset, or from the task's record."""

    task: str = _setting("A built-in task of docs/tasks.md. An unknown name lists them all.", "")
    preset: str = _setting(
        "The set of defaults: quick takes minutes, and paper needs a GPU.", "quick", choices=PRESETS
    )
    method: str = _setting(
        "auto, the default for --data, combines kernels and networks; kernel fits only kernels. "
        "The others train one network: sl from nothing, tl after the surrogate, ssl after "
        "contrastive pre-training, sibcl after both. sl and tl ignore the symmetries; sl_i and "
        "tl_i use them. per_k, for band structures, trains one network for all k-points.",
        "sibcl",
        choices=METHODS,
    )
    invariances: str = _setting(
        "Any of rotate, mirror, flip, transpose, translate and scale, with an optional :AXIS; or "
        "none. Default: all that the task has, none for --data."
    )
    surrogate: str = _setting("The task's cheap labels: gridN, qho, circles, wavesN, …", "")
    n_labels: int = _count(
        "Labels in all, validation included. Default: 100, or all of --data.", 2, finetuning=True
    )
    seed: int = _setting("Picks the labels, weights and batches.", 0, bounds=(0, 2**31 - 1))
    evaluate_on: str = _setting(
        "The split to score. Tune on dev.", "test", choices=("test", "dev"), finetuning=True
    )
    init_from: str = _setting("A run whose pre-training to reuse.", "", finetuning=True)

    periodic: bool = _setting("--data: the grid wraps around.", False)
    field: bool = _setting("--data: the label is a field that moves with its input.", False)
    scalar_channels: bool = _setting("--data: no channel is a component of a vector.", False)
    x_components: str = _setting(
        "--data: how the channels of x turn with the grid: a list of scalar, vector and tensor.", ""
    )
    y_components: str = _setting("--data: the same for a label's channels or values.", "")
    categorical: str = _setting(
        "--data: the unordered parameters, by name or index. Text columns need no flag.", ""
    )
    integer: str = _setting(
        "--data: parameters that must be whole numbers, or none. Default: all that are.",
        "",
        finetuning=True,
    )
    y_names: str = _setting("Names for a label's channels or values.", "", finetuning=True)

    encoder: str = _setting(
        "The network. custom is a keras.Model that is given as `encoder=` in Python.",
        choices=(
            "conv", "dense", "cosine", "fourier", "bragg", "variational", "operator", "pooled",
            "dilated", "plain", "paper", "custom",
        ),
    )  # fmt: skip
    head: str = _setting(
        "The network's last layers. residual suits --encoder=variational; stretched, warped and "
        "retuned are for a density of states, and half_zone for band structures.",
        choices=("dense", "residual", "stretched", "warped", "retuned", "half_zone"),
    )
    activation: str = _setting(
        "The hidden layers' nonlinearity, except in --encoder=paper.", choices=("silu", "relu")
    )
    resolution: int = _count("Average the grid down to this many cells an axis; 0 picks it.", 0)
    width: int = _setting("Units in the dense layers, except in --encoder=paper.", bounds=(8, 4096))
    modes: int = _setting(
        "Waves an axis, in the encoders that work on a grid's long waves.", bounds=(1, 12)
    )
    kernel_size: int = _setting("The width of the convolutions, in cells.", choices=(3, 5, 7, 9))
    label_transform: str = _setting(
        "The form in which the label is learnt.",
        choices=("auto", "standard", "raw", "log", "empty_lattice"),
    )
    average_orbit: bool = _setting("Average each prediction over the input's turns and mirrors.")
    precision: str = _setting(
        "The number type of the convolutions; auto goes by the device and the network.",
        "auto",
        choices=("auto", "float32", "mixed_bfloat16"),
    )
    xla: str = _setting(
        "Compile each step with XLA.", "auto", choices=("auto", "on", "off"), finetuning=True
    )

    n_surrogate: int = _count("Surrogate samples of a built-in task.")
    n_unlabelled: int = _count("Unlabelled samples of a built-in task.")
    pretrain_epochs: tuple[int, ...] = _count(
        "Epochs after which to keep a snapshot; validation picks one of them."
    )
    schedule: str = _setting(
        "Whether contrastive and surrogate training take turns, follow each other or run at once.",
        "alternating",
        choices=("alternating", "sequential", "joint"),
    )
    interval: int = _count("Epochs that a phase runs before the other has its turn.", default=1)
    contrastive: str = _setting(
        "The loss that draws two symmetric views of an input together.",
        "simclr",
        choices=("simclr", "byol"),
    )
    sampling: str = _setting(
        "Which kinds of symmetry a contrastive view gets: each by a coin's toss, all, or just one.",
        "stochastic",
        choices=("stochastic", "standard", "independent"),
    )
    temperature: float = _setting(
        "Divides the similarities in the simclr loss.", 0.1, bounds=(1e-3, 100)
    )
    target_decay: float = _setting(
        "The share of its weights that byol's target network keeps in a step.", 0.996, bounds=(0, 1)
    )
    contrastive_batch: int = _count("Inputs in a contrastive batch.", 3)
    contrastive_rate: float = _rate("Learning rate of the contrastive phase.")
    surrogate_batch: int = _count("Samples in a surrogate batch.")
    surrogate_rate: float = _rate("Learning rate of the surrogate phase.")
    surrogate_steps: int = _count("A surrogate epoch repeats its data to have this many steps.")
    rate_decay: str = _setting(
        "How learning rates fall. cosine: in every phase. plateau: in fine-tuning, when "
        "validation stalls; the best epoch is kept.",
        choices=("cosine", "plateau"),
    )

    folds: int = _setting(
        "Parts of the labels for cross-validation; each has its own network.",
        bounds=(2, 20),
        finetuning=True,
    )
    calibrate: bool = _setting("Fit a gain and offset from surrogate to labels.", finetuning=True)
    replay: float = _setting(
        "Weight of the surrogate's loss in fine-tuning.", bounds=(0, 100), finetuning=True
    )
    finetune_loss: str = _setting(
        "The error that fine-tuning minimises.",
        choices=("squared", "absolute", "norm"),
        finetuning=True,
    )
    finetune_epochs: int = _count("Epochs of fine-tuning.", finetuning=True)
    finetune_steps: int = _count(
        "A fine-tuning epoch repeats the labels to have this many steps.", finetuning=True
    )
    finetune_batch: int = _count("Samples in a fine-tuning batch.", finetuning=True)
    finetune_rate: float = _rate("Learning rate of fine-tuning.", finetuning=True)

    def __post_init__(self) -> None:
        for name in SETTINGS:
            check_setting(name, getattr(self, name))


SETTINGS = {setting.name: setting for setting in dataclasses.fields(Config)}


def check_setting(name: str, value: Any) -> None:
    rules = SETTINGS[name].metadata
    if "choices" in rules:
        check_choice(name, value, rules["choices"])
    if "bounds" in rules:
        low, high = rules["bounds"]
        numbers = value if isinstance(value, tuple) else (value,)
        if not all(low <= number <= high for number in numbers or (math.nan,)):
            raise InputError(f"--{name}={_text(value)} is outside the range {low} to {high}.")


class IntegerListParser(flags.ArgumentParser):
    def parse(self, argument: str) -> tuple[int, ...]:
        return tuple(sorted({int(item) for item in argument.split(",")}))


def define_flags(values: flags.FlagValues) -> None:
    """A flag for each setting. It is None until given, so that a preset can fill it in."""
    definers = {
        str: flags.DEFINE_string,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        bool: flags.DEFINE_boolean,
    }
    for name, setting in SETTINGS.items():
        description = setting.metadata["help"]
        if "choices" in setting.metadata:
            description += f" <{'|'.join(map(str, setting.metadata['choices']))}>"
        if setting.default not in (dataclasses.MISSING, "", False) and name != "method":
            description += f" Default: {setting.default}."
        if setting.type in definers:
            definers[setting.type](name, None, description, flag_values=values)  # type: ignore
        else:
            flags.DEFINE(IntegerListParser(), name, None, description, flag_values=values)


def get_given_settings(values: flags.FlagValues) -> dict[str, Any]:
    return {name: values[name].value for name in SETTINGS if values[name].present}


def parse_settings(arguments: list[str]) -> dict[str, Any]:
    values = flags.FlagValues()
    define_flags(values)
    try:
        values(["", *arguments])
    except flags.Error as error:
        raise InputError(str(error)) from error
    return get_given_settings(values)


def parse_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's keywords, each read as its flag would be. None means not given."""
    values = flags.FlagValues()
    define_flags(values)
    for name, value in keywords.items():
        if name not in values:
            raise InputError(f"There is no setting or array named {name!r}.")
        try:
            if value is not None:
                values[name].parse(_text(value))
        except flags.Error as error:
            raise InputError(str(error)) from error
    return get_given_settings(values)


def format_flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={_text(value)}" for name, value in settings.items()]


def load_preset(preset: str) -> dict[str, Any]:
    check_setting("preset", preset)
    flagfile = importlib.resources.files("sibcl_tf.flagfiles") / f"{preset}.flags"
    return parse_settings([f"--flagfile={flagfile}"])


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
