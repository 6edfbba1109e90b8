"""A hash of a callable's code and of the values that it refers to, stable across processes."""

import dis
import functools
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    f"{Path(__file__).parents[1]}{os.sep}",  # this package, which may be installed as editable
)


def compute_fingerprint(function: Any) -> str:
    """Hash `function` with its defaults, closure, attributes and the globals that it uses.

    An installed library counts by its name and installation time. Data files and external programs
    do not count. Comments, line numbers and file names have no effect.
    """
    try:
        return _hash_object(function, {}).hex()
    except Exception:  # too deeply nested, or it resists inspection; this value matches nothing
        return os.urandom(32).hex()


def _hash_object(value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return hashlib.sha256(ascii(value).encode()).digest()
    if id(value) not in seen:
        seen[id(value)] = value, b"cycle"  # the reference keeps the id from being reused
        digest = hashlib.sha256(type(value).__qualname__.encode())
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(np.ravel(value).view(np.uint8).data)
        else:
            hashes = [_hash_object(part, seen) for part in _list_parts(value)]
            digest.update(b"".join(sorted(hashes) if type(value) in (set, frozenset) else hashes))
        seen[id(value)] = value, digest.digest()
    return seen[id(value)][1]


def _list_parts(value: Any) -> list[Any]:
    """Return the objects that determine how `value` behaves."""
    match value:
        case _ if type(value) in (list, tuple, set, frozenset):
            return list(value)
        case _ if type(value) in (dict, types.MappingProxyType):
            return [part for item in value.items() for part in item]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        case types.CellType():
            return [value.cell_contents] if value != types.CellType() else []
        case types.FunctionType():
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__]
            library = _describe_library(value.__globals__.get("__name__"))
            return [
                *parts,
                vars(value),
                library or list(_list_globals(value.__code__, value.__globals__)),
            ]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.ModuleType():
            return [_describe_library(value.__name__) or _get_members(value)]
        case type():
            library = _describe_library(value.__module__)
            return (
                [library, value.__qualname__] if library else [value.__bases__, _get_members(value)]
            )
        case property():
            return [value.fget]
        case functools.cached_property():
            return [value.func]
        case staticmethod() | classmethod():
            return [value.__func__]
    try:
        reduced = value.__reduce_ex__(4)  # the pickle protocol
    except Exception:  # an unpicklable handle, such as a lock or a connection
        return [type(value), getattr(value, "__dict__", None)]
    if isinstance(reduced, str):  # pickled by name; a decorator keeps its function in __dict__
        return [reduced, getattr(value, "__dict__", None)]
    return [type(value), *reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _get_members(namespace: type | types.ModuleType) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(namespace).items()
        if not name.startswith("__") or isinstance(member, types.FunctionType)
    }


def _list_globals(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield namespace.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            yield _describe_import(instruction.argval.partition(".")[0])
        elif isinstance(instruction.argval, types.CodeType):
            yield from _list_globals(instruction.argval, namespace)


def _describe_library(module_name: str | None) -> tuple[str, int] | None:
    """Return the name and modification time of an installed module, and None for any other."""
    if not module_name or module_name == "__main__":
        return None
    path = getattr(sys.modules.get(module_name), "__file__", None)
    if path is None:
        return (module_name, 0) if module_name in sys.builtin_module_names else None
    is_installed = path.startswith(_LIBRARY_DIRECTORIES)
    return (module_name, Path(path).stat().st_mtime_ns) if is_installed else None


def _describe_import(package: str) -> list[bytes]:
    """Return the sources of a user's package that a function imports, without importing it."""
    spec = importlib.util.find_spec(package) if package else None
    if spec is None or (spec.origin or "").startswith(_LIBRARY_DIRECTORIES):
        return []
    paths = [Path(spec.origin)] if spec.has_location and spec.origin else []
    for directory in spec.submodule_search_locations or ():
        paths += sorted(Path(directory).rglob("*.py"))
    return [path.read_bytes() for path in paths]
