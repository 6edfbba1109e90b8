"""Opens text files. This module imports no numerical library, so `--help` stays fast."""

import codecs
import io
from pathlib import Path
from typing import TextIO


def open_text(path: Path, errors: str) -> TextIO:
    """Open `path` as UTF-8, or as UTF-16 if it has that byte-order mark. `path` may be a pipe."""
    stream = path.open("rb")
    is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8-sig", errors)
