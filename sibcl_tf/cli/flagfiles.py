"""Expands --flagfile. absl would use the locale's encoding and keep a byte-order mark."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sibcl_tf.data.formats.text import open_text
from sibcl_tf.errors import InputError


def expand_flagfiles(arguments: Iterable[str], parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Replace each --flagfile by the file's flags. `parents` are the files being expanded."""
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals_sign, value = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument
        elif name := (value if equals_sign else next(remaining, "")).strip():
            yield from _read_flagfile(Path(name).expanduser(), parents)
        elif not equals_sign:
            raise InputError("--flagfile needs a file name.")


def _read_flagfile(path: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    if path in parents:
        raise InputError(f"--flagfile={path} includes itself.")
    try:
        with open_text(path, errors="surrogateescape") as stream:
            lines = [line.strip() for line in stream]
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read --flagfile={path}: {error}") from error
    flags = [line for line in lines if line and not line.startswith(("#", "//"))]
    return expand_flagfiles(flags, (*parents, path))
