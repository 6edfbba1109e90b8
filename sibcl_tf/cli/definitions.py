"""Each command's flags. `--help` loads this module, so it must not import NumPy."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from sibcl_tf import config


class Command(NamedTuple):
    """A command. Both mappings give the flags' help texts; "" selects the one in `Config`."""

    summary: str
    required: dict[str, str]
    optional: dict[str, str]
    module: str = "commands"  # in `sibcl_tf.cli`; it has a function with the command's name


class _PathParser(flags.ArgumentParser):
    def parse(self, argument: str) -> Path | None:
        return Path(argument).expanduser() if argument else None


_RUN = {"run_dir": "The directory of a finished run."}
_OUTPUTS = {"outputs": "The .npz or .csv file to write."}
_ARCHIVE = {"outputs": "The .npz file to write."}
_FILES = {"inputs": "An .npy or other data file with x, and any x_params and y_cheap."} | _OUTPUTS
DATA_FLAGS = {
    "keys": "The file's names for the arrays, such as x:eps,y:energy or x_params:a..d,y:e+f.",
    "grid": "The shape of flattened samples, such as 28,28.",
    "channels": "The position of a sample's channel axis. <auto|none|first|last>",
    "sample_axis": "The position of the arrays' sample axis. <auto|first|last>",
}
_READER = {name: DATA_FLAGS[name] for name in ("keys", "grid", "sample_axis")}
_INPUT = _READER | {"lattice": "For a photonic task, `square` overrides the file's lattice."}
_DATA = {"data": "Your own data: .npz, HDF5, netCDF, .mat, a table, or a directory of arrays."}
_TRAINING = {
    **DATA_FLAGS,
    "run_dir": "The output directory. Default: one under runs/, named after the settings.",
    "data_dir": "Where TFDS keeps datasets. Default: $TFDS_DATA_DIR or ~/tensorflow_datasets.",
    "distribute": "Share each batch among devices or workers. <none|mirrored|multi_worker>",
    **dict.fromkeys(config.SETTINGS, ""),
}
_SWEEP = {
    "methods": "The values of --method to compare.",
    "label_counts": "The values of --n_labels.",
    "seeds": "The values of --seed.",
    "variant": 'Other settings to compare, such as "contrastive=byol schedule=joint". Repeatable.',
}
_OBJECTIVE = {
    "count": "The number of inputs to return. Default: 10, or a tenth of a campaign's budget.",
    "maximize": "The outputs to maximise: any of the run's --y_names, y[INDEX] or y.",
    "minimize": "As --maximize, to minimise them. Several objectives give a Pareto front.",
    "target": "A file with one label y to match, which is NaN where any value is acceptable.",
}
_SEARCH = _OBJECTIVE | {
    "bounds": 'LOW,HIGH, or such as "width=(1,2); count=range(2,9); alloy=[a,b]; t=3". '
    "Default: the labelled range.",
    "output_bounds": 'The limits of outputs, such as "stress=(-inf,150); gap=(1,2)".',
    "input_constraints": 'Linear constraints on the parameters, such as "a+2*b<=3; a>=b".',
    "mean": "The mean of each design.",
    "binary": "Every cell is at one of its bounds.",
    "feature_size": "The minimum width of a feature, in cells.",
    "symmetry": "Each design's symmetries: any of rotate, mirror, flip and transpose.",
    "params": "The fixed x_params, if the model takes them beside a grid.",
}
_SEED = {"seed": "The random seed. Default: 0."}
_DESIGN = _SEARCH | _SEED | {"explore": "Also search outside the region that the labels support."}
_CAMPAIGN_REQUIRED = {"budget": "The total number of new simulations."} | _OUTPUTS
_CAMPAIGN = {
    **_DATA,
    "results": "The proposed x with their simulated y, NaN for a failure; or the filled-in CSV.",
    "inputs": "A file of candidates to select from, instead of designing inputs.",
    "event": "In place of an objective, an event of `probability` whose boundary is simulated.",
    "distributions": "The parameters' distributions for --event, as in `probability`.",
    **_SEARCH,
    **_TRAINING,
}
_BANDS = _READER | {
    "polarization": "tm has E along the rods, te has H. Default: tm. <tm|te>",
    "lattice": "In units of a. Default: the file's, or square. <square|triangular|X1,Y1,X2,Y2>",
    "run_dir": "A run that predicts bands, in place of the solver.",
}
_PINN = _SEED | {"task": "The task whose input shape to expect.", "run_dir": "The log directory."}
_EXPORT = _RUN | {"outputs": "An .onnx file, or a new directory for a SavedModel."}
_ANALYSIS = _SEED | {
    "distributions": 'Such as "load=norm(10,1); width=(1,2); count=range(2,9); alloy=[a,b]; t=3". '
    "Default: uniform over the labelled ranges.",
    "inputs": "A file with the one fixed grid x, if the model takes a grid and parameters.",
    "keys": "The names of x in --inputs and of y in --observed, such as x:eps,y:signal.",
    "sample_count": "The points of one replicate or batch; for `infer`, the number of draws.",
}
_EVENT = _RUN | {"event": 'Such as "stress>150; y[2]<0": any value meets any condition.'} | _OUTPUTS
_MEASUREMENT = _RUN | {
    "observed": "The measured label: a list of numbers, or a file with y. NaN marks a gap.",
    "noise_std": "The standard deviation of its noise: one number, or one for each output.",
    **_OUTPUTS,
}

COMMANDS = {
    "train": Command("Train a model on a --task or on --data.", {}, _DATA | _TRAINING),
    "predict": Command("Predict y, with a 90% interval.", _RUN | _FILES, _INPUT),
    "solve": Command("Compute y with a task's exact solver.", {"task": ""} | _FILES, _INPUT),
    "sweep": Command("Train and compare several runs.", {}, _SWEEP | _DATA | _TRAINING),
    "suggest": Command("Select the candidates to simulate.", _RUN | _FILES, _OBJECTIVE | _INPUT),
    "design": Command("Optimise new inputs for an objective.", _RUN | _OUTPUTS, _DESIGN, "design"),
    "campaign": Command("Propose a batch to simulate.", _CAMPAIGN_REQUIRED, _CAMPAIGN, "design"),
    "sensitivity": Command("Compute Sobol indices.", _RUN | _OUTPUTS, _ANALYSIS, "analysis"),
    "probability": Command("Estimate an event's probability.", _EVENT, _ANALYSIS, "analysis"),
    "infer": Command("Infer parameters from a measurement.", _MEASUREMENT, _ANALYSIS, "analysis"),
    "export": Command("Export a model to ONNX or as a SavedModel.", _EXPORT, {}),
    "bands": Command("Compute and plot photonic bands and gaps.", _FILES | _ARCHIVE, _BANDS),
    "pinn": Command("Find ground states with a physics-informed network.", _FILES, _PINN | _READER),
}

_PATHS = ("data", "data_dir", "run_dir", "inputs", "outputs", "results", "target", "observed")
_DEFAULTS = {"count": 10, "explore": False, "polarization": "tm", "lattice": "square"}
_DEFINERS: dict[str, Any] = {  # any other flag is a string
    **dict.fromkeys(("count", "budget", "feature_size", "sample_count"), flags.DEFINE_integer),
    **dict.fromkeys(("bounds", "params", "methods"), flags.DEFINE_list),
    **dict.fromkeys(("binary", "explore"), flags.DEFINE_boolean),
    **dict.fromkeys(("label_counts", "seeds"), partial(flags.DEFINE, config.IntegerListParser())),
    **dict.fromkeys(_PATHS, partial(flags.DEFINE, _PathParser())),
    "mean": flags.DEFINE_float,
    "variant": flags.DEFINE_multi_string,
}


def define_flags() -> flags.FlagValues:
    """Define all commands' flags, since the command is known only after parsing."""
    config.define_flags(values := flags.FlagValues())
    for command in COMMANDS.values():
        for name, help_text in (command.required | command.optional).items():
            if name not in values:
                define = _DEFINERS.get(name, flags.DEFINE_string)
                define(name, _DEFAULTS.get(name), help_text, flag_values=values)
    return values
