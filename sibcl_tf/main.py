"""The entry point of `sibcl`: it parses and validates the flags, then runs a command."""

import gc
import importlib
import io
import sys
import textwrap

from absl import flags

from sibcl_tf.cli.definitions import COMMANDS, DATA_FLAGS, define_flags
from sibcl_tf.cli.flagfiles import expand_flagfiles
from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.log import log_to_stderr

_SWEEP_OVERRIDES = {"method": "methods", "n_labels": "label_counts", "seed": "seeds"}


def main(arguments: list[str]) -> int:
    """Run the command line `arguments`, without the program name, and return the exit status."""
    # A character that the output encoding lacks is escaped, as it is on stderr by default.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    values = define_flags()
    if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(arguments) or not arguments:
        sys.stdout.write(_format_help(next(filter(COMMANDS.get, arguments), None), values))
        return 0 if arguments else 2
    try:
        _, *words = values(["sibcl", *expand_flagfiles(arguments)])
        name = " ".join(words) or "train"
        _validate_flags(name, values, arguments)
        with log_to_stderr():
            getattr(importlib.import_module(f"sibcl_tf.cli.{COMMANDS[name].module}"), name)(values)
    except (InputError, NumericalError, flags.Error, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _validate_flags(name: str, values: flags.FlagValues, arguments: list[str]) -> None:
    """Raise InputError if command `name` is unknown, would ignore a flag or lacks one."""
    if not (command := COMMANDS.get(name)):
        raise InputError(f"Unknown command {name!r}; choose from {', '.join(COMMANDS)}.")
    accepted = command.required | command.optional
    if ignored := [f"--{flag}" for flag in values if values[flag].present and flag not in accepted]:
        raise InputError(f"`{name}` does not use {', '.join(ignored)}; see `sibcl {name} --help`.")
    if missing := [f"--{flag}" for flag in command.required if values[flag].value in (None, "")]:
        raise InputError(f"`{name}` needs {', '.join(missing)}.")
    # Flagfiles are exempt from the rest: `sweep --flagfile=RUN/run.flags --seeds=0,1` is valid.
    for flag in (word.lstrip("-").partition("=")[0] for word in arguments if word[:1] == "-"):
        if (override := _SWEEP_OVERRIDES.get(flag)) and values[override].value:
            raise InputError(f"`{name}` does not use --{flag} together with --{override}.")
        if flag in DATA_FLAGS and "data" in accepted and not values.data:
            raise InputError(f"`{name}` does not use --{flag} without --data.")


def _format_help(name: str | None, values: flags.FlagValues) -> str:
    """Return the help of command `name`. For None, list the commands and the flags of `train`."""
    command = COMMANDS[name or "train"]
    required = "".join(f" --{flag}={flag.upper()}" for flag in command.required)
    lines = [f"Usage: sibcl {name or '[COMMAND]'}{required} [FLAGS]\n"]
    if name:
        lines.append(f"{command.summary}\n\nFlags:")
    else:
        lines += ["Commands:", *(f"  {key:<13}{entry.summary}" for key, entry in COMMANDS.items())]
        lines.append("\n`sibcl COMMAND --help` lists its flags. Those of train, the default, are:")
    help_texts = command.required | command.optional | {"flagfile": "A file of further flags."}
    wrapper = textwrap.TextWrapper(100, subsequent_indent=" " * 22, break_long_words=False)
    for flag, help_text in help_texts.items():
        lines.append(wrapper.fill(f"  --{flag:<18}{help_text or values[flag].help}"))
    if "preset" in help_texts:
        lines.append("\nA setting without a stated default takes it from the preset.")
    return "\n".join([*lines, ""])


def run() -> None:
    status = main(sys.argv[1:])
    gc.freeze()  # or Python spends seconds on exit searching TensorFlow's graphs for garbage
    sys.exit(status)


if __name__ == "__main__":
    run()
