"""The tables of named components, which generic modules read and task packages extend."""

import pkgutil
from collections import UserDict, defaultdict
from typing import Any, Literal

type ComponentKind = Literal[
    "encoder", "head", "head_correction", "input_transform", "label_transform", "learner",
    "figure", "experiment_check", "stored_classes",
]  # fmt: skip


class Registry[Component](UserDict[str, Component]):
    """A mapping that imports an entry of the form "module" or "module:attribute" on look-up."""

    def __getitem__(self, name: str) -> Component:
        entry = self.data[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


_REGISTRIES: defaultdict[ComponentKind, Registry[Any]] = defaultdict(Registry)


def register(kind: ComponentKind, /, **entries: Any) -> Registry[Any]:
    """Add `entries`, components or their import paths, to the table of `kind` and return it."""
    _REGISTRIES[kind].update(entries)
    return _REGISTRIES[kind]
