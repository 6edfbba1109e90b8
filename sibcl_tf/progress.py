"""Progress bars, which are redrawn each second in a terminal and each minute in a log."""

import sys
from collections.abc import Iterable
from typing import Any

import tqdm


def progress_bar(
    items: Iterable[Any], title: str, total: int, unit: str, initial: int = 0, disable: bool = False
) -> Any:
    """Return a tqdm bar over `items`, which counts from `initial` to `total`."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules  # a notebook is no terminal
    interval_seconds = 1 if is_interactive else 60
    # With a varying `miniters`, tqdm's monitor thread would redraw every ten seconds.
    options = {"mininterval": interval_seconds, "miniters": 1, "disable": disable}
    return tqdm.tqdm(items, title, total, initial=initial, unit=unit, **options)
