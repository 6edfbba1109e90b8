"""The file that --outputs names. A command replaces only what one of them wrote."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from absl.flags import FlagValues

from sibcl_tf.atomic import atomic, save_arrays
from sibcl_tf.cli.tables import format_table
from sibcl_tf.errors import InputError
from sibcl_tf.runs.directory import RunDirectory, read_file_header
from sibcl_tf.schema import Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_MARK = "sibcl-tf output"


def resolve_outputs_path(values: FlagValues, suffixes: tuple[str, ...] = (".npz", ".csv")) -> Path:
    outputs = values.outputs
    if outputs.suffix not in suffixes or outputs.is_dir():
        raise InputError(
            f"--outputs={outputs} must be a file whose name ends in {' or '.join(suffixes)}."
        )
    read = [values.inputs, values.data, values.results, values.target, values.observed]
    read.append(values.run_dir and RunDirectory(values.run_dir) / "labelled.npz")
    if outputs.resolve() in [path.resolve() for path in read if path]:
        raise InputError(f"--outputs={outputs} would replace a file that this command reads.")
    _check_replaceable(outputs)
    return outputs


def _check_replaceable(outputs: Path) -> None:
    if outputs.name == "labelled.npz" and (RunDirectory(outputs.parent) / "run.flags").exists():
        raise InputError(f"--outputs={outputs} would replace a file of a run.")
    if os.path.lexists(outputs) and not _is_earlier_output(outputs):
        raise InputError(
            f"--outputs={outputs} would replace a file that is not marked as sibcl's output; "
            "choose another name, or delete it."
        )


def _is_earlier_output(path: Path) -> bool:
    try:
        if path.suffix == ".csv":
            return _get_checksum_path(path).read_bytes() == _compute_checksum(path.read_bytes())
        with zipfile.ZipFile(path) as archive:
            names, comment = [n.removesuffix(".npy") for n in archive.namelist()], archive.comment
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
        return False
    return comment == _output_mark(names)


def _output_mark(names: Iterable[str]) -> bytes:
    """It lists the arrays, so that it no longer fits once the user adds one."""
    return f"sibcl-tf output: {' '.join(names)}".encode()


def _get_checksum_path(table_path: Path) -> Path:
    """CSV has no metadata, so a hidden file beside it marks an unmodified output."""
    return table_path.with_name(f".{table_path.name}.sha256")


def _compute_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def write_outputs(path: Path, schema: Schema | None = None, /, **arrays: np.ndarray) -> None:
    """Write an .npz, or a CSV table whose columns `schema` names."""
    _check_replaceable(path)  # again, as the work may have taken hours
    if path.suffix == ".csv":
        text = format_table(arrays, schema)
        content = text.encode("utf-8" if text.isascii() else "utf-8-sig")  # which Excel needs
        for file, data in ((path, content), (_get_checksum_path(path), _compute_checksum(content))):
            with atomic(file) as partial:
                partial.write_bytes(data)
    else:
        save_arrays(path, _output_mark(arrays), **arrays)
    listing = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    print(f"Wrote {listing} to {path}")


def resolve_figure_path(outputs: Path) -> Path:
    """Beside the outputs."""
    path = outputs.with_suffix(".png")
    if os.path.lexists(path) and PICTURE_MARK.encode() not in read_file_header(path):
        raise InputError(f"The figure would replace {path}; choose another --outputs.")
    return path


def write_figure(path: Path, figure: Figure) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, dpi=120, metadata={"Source": PICTURE_MARK})
    print(f"Drew {path}")
