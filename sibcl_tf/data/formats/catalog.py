"""What a file holds: entries that are loaded only when they are used."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from sibcl_tf.errors import InputError

MAX_BYTES = 8 * 2**30
LATTICE_NAME = re.compile(r"(.*/)?lattice([ _-]?vectors)?", re.IGNORECASE)

type Entry = np.ndarray | Catalog | Stack
type Loader = Callable[[], Entry]


class FileFormatError(Exception):
    """The end of a sentence that says why a file or an entry cannot be read."""


class Catalog(dict[str, Loader]):
    """Loads an entry only on request, so a faulty one that is not used does no harm."""

    unlisted: frozenset[str] = frozenset()  # keys that work, but whose data others stand for
    remark = ""  # a likely cause of a missing key, for its error message
    is_workbook = False  # True if each entry is a sheet

    @cached_property
    def origins(self) -> dict[str, tuple[str, ...]]:
        """For each series or alias, the keys whose data it returns."""
        return {}

    def resolve_origins(self, keys: Iterable[str]) -> set[str]:
        """Return the paths of the stored entries behind `keys`."""
        paths = (self.resolve_origins(self.origins[k]) if k in self.origins else {k} for k in keys)
        return set().union(*paths)

    def listed(self) -> list[str]:
        return [key for key in self if key not in self.unlisted]


class Table(Catalog):
    """Columns of equal length, which together are also one array."""

    ids: tuple[str, ...] = ()
    is_list = False  # True for separate entries that a key lists


class Stack(NamedTuple):
    """An array with an entry for each sample."""

    samples: Mapping[str, Loader]
    selected: tuple[str, ...] = ()  # the columns that a key selects from the samples' tables
    is_long: bool = False  # True for the runs of a long table


def raise_format_error(reason: str) -> NoReturn:
    raise FileFormatError(reason)


@contextmanager
def add_context(subject: str) -> Iterator[None]:
    """Convert any failure to a `FileFormatError` that begins with `subject`."""
    try:
        yield
    except InputError:
        raise
    except FileFormatError as reason:
        raise FileFormatError(f"{subject} {reason}") from reason
    except (PermissionError, MemoryError) as error:
        raise FileFormatError(f"{subject} cannot be read: {error!r}") from error
    except Exception as error:
        # On damaged bytes the parsers raise a dozen unrelated types, from KeyError to zlib.error.
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise FileFormatError(
            f"{subject} is truncated, damaged or not in the format its name says ({detail})"
        ) from error


def check_size(byte_count: int, qualifier: str = "") -> None:
    if byte_count > MAX_BYTES:
        raise FileFormatError(
            f"{qualifier}needs {byte_count / 2**30:,.1f} GiB, over the limit of "
            f"{MAX_BYTES / 2**30:g} GiB; save the arrays as .npy files, which are streamed"
        )


def format_names(names: Sequence[str], limit: int = 30) -> str:
    """Quote `names`, and keep both ends of a long list: a table's label is often its last."""
    quoted = [repr(name) for name in names]
    if len(quoted) > limit:
        quoted[limit // 2 : -limit // 2] = [f"{len(quoted) - limit} more"]
    return ", ".join(quoted)
