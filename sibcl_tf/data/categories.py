"""Classifies parameters as continuous, integer or categorical, and encodes text as level codes."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sibcl_tf.data.numerals import is_numeral, parse_number
from sibcl_tf.errors import InputError

UNSEEN_CODE = -1
# "NA" and "None" are not among these, because they are also ordinary names.
_MISSING_NAMES = ("", "nan", "NaN", "NaT", "<NA>", "#N/A")

type Levels = Sequence[Sequence[str]]  # for each parameter, the text of its codes, or empty


def find_parameter_indices(flag: str, text: str, names: Sequence[str], count: int) -> list[int]:
    """Resolve a comma-separated list of parameters. A name takes precedence over an index."""
    indices = {str(index): index for index in range(count)} | {n: i for i, n in enumerate(names)}
    items = [] if text in ("", "none") else [item.strip() for item in text.split(",")]
    if unknown := [item for item in items if item not in indices]:
        options = ", ".join([*names, f"an index from 0 to {count - 1}"]) if count else "none"
        raise InputError(f"--{flag}: {unknown[0]!r} is no parameter; the choices are {options}")
    return sorted({indices[item] for item in items})


def find_levels(table: np.ndarray, names: Sequence[str], declared: str) -> Levels:
    """Return the sorted levels of each text column of `table`. `declared` is --categorical."""
    indices = find_parameter_indices("categorical", declared, names, table.shape[1])
    levels = []
    for index, column in enumerate(table.T):
        counts = Counter(filter(None, map(format_name, column)) if table.dtype.hasobject else ())
        words = [level for level in counts if parse_number(level) is None]
        levels.append(sorted(counts) if words else [])
        spellings = {word.casefold().rstrip("."): word for word in words}
        spellings = {word: spellings[word.casefold().rstrip(".")] for word in words}
        if not words or index in indices:
            continue
        if 2 * sum(not is_numeral(cell) for cell in counts.elements()) <= counts.total():
            fault = f"the text {words[0]!r} among numbers; correct that cell"
        elif 2 * [*counts.values()].count(1) > len(column):
            fault = f"mostly unique text, such as {words[0]!r}; omit it if it is an identifier"
        elif word := next((word for word in words if spellings[word] != word), None):
            fault = f"both {word!r} and {spellings[word]!r}; use one spelling"
        else:
            continue
        name = names[index] if names else index
        raise InputError(f"the parameter {name!r} has {fault}, or pass --categorical={name}")
    return levels


def encode_parameters(name: str, table: np.ndarray, levels: Levels) -> np.ndarray:
    """Replace each level by its code, and a missing cell by NaN. A numeric `table` has codes."""
    encoded = table.astype(float) if any(levels) and not table.dtype.hasobject else table.copy()
    for index, column in enumerate(table.T):
        names = levels[index] if levels else ()
        # A column whose cells all look like numbers was parsed, so 7.0 stands for the level "007".
        codes = {key: code for code, n in enumerate(names) for key in (n, parse_number(n) or n)}
        for row, cell in enumerate(column if table.dtype.hasobject else ()):
            value = parse_number(text := format_name(cell) or "nan")
            if names and text != "nan":
                value = codes.get(text, codes.get(value or text, UNSEEN_CODE))
            elif value is None and isinstance(cell, str | bytes):
                raise InputError(
                    f"{name} has the text {text!r} in sample {row} of a numeric column"
                )
            encoded[row, index] = cell if value is None else value
        if names and not table.dtype.hasobject:
            encoded[~np.isin(column, range(len(names))) & ~np.isnan(column), index] = UNSEEN_CODE
    return np.array(encoded.tolist()) if table.dtype.hasobject else encoded


def find_integers(
    table: np.ndarray, names: Sequence[str], levels: Levels, declared: str
) -> list[int]:
    """Return the indices of the whole-number columns, and check those `declared` by --integer."""
    for index in find_parameter_indices("integer", declared, names, table.shape[1]):
        if values := levels[index] or table[table[:, index] % 1 != 0, index].tolist():
            raise InputError(
                f"--integer={declared} needs whole numbers, but the parameter "
                f"{names[index] if names else index!r} has the value {values[0]!r}"
            )
    return [] if declared == "none" else np.flatnonzero((table % 1 == 0).all(axis=0)).tolist()


def format_name(cell: object) -> str:
    """Return the normalised text of a level or a group, or "" if it is missing."""
    cell = float(cell) if isinstance(cell, np.floating) else cell
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    text = unicodedata.normalize("NFKC", text.removesuffix(".0" * isinstance(cell, float))).strip()
    return "" if cell is None or text in _MISSING_NAMES else text
