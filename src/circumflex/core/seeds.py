"""Digests that are equal in every process, and the seeds made from them."""

import functools
import hashlib
import sys
import types
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes)


def digest(*parts: Any) -> str:
    """A digest of values, arrays, containers, objects and the code of users' functions."""
    digester = _Digester()
    digester.add(parts)
    return digester.hasher.hexdigest()


def runs_foreign_code(value: Any) -> bool:
    """Whether `value` holds a class or a function that is neither ours nor plain data."""
    digester = _Digester()
    digester.add(value)
    return not digester.packages <= {"circumflex", "numpy", "pandas", *sys.stdlib_module_names}


def derive_seed(*parts: Any) -> int:
    """A seed below 2**31, which every library takes."""
    return int(digest(*parts)[:8], 16) >> 1


class _Digester:
    def __init__(self) -> None:
        self.hasher = hashlib.blake2b(digest_size=16)
        self.open: set[int] = set()
        self.packages: set[str] = set()

    def add(self, value: Any) -> None:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _PLAIN):
            self.hasher.update(f"{value!r};".encode())
        elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
            self.hasher.update(f"{value.dtype}{value.shape}".encode())
            self.hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif id(value) not in self.open:
            self.open.add(id(value))
            if isinstance(value, type | types.FunctionType):
                self.packages.add((value.__module__ or "").partition(".")[0])
            parts = _parts(value)
            self.hasher.update(f"[{len(parts)}".encode())
            for part in parts:
                self.add(part)
            self.open.remove(id(value))


def _parts(value: Any) -> Any:
    """What makes `value` what it is. Never its repr, which may hold an address."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, np.ndarray):
        return value.ravel()
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.ModuleType):
        return (value.__name__,)
    if isinstance(value, type | types.FunctionType):
        return value.__module__, value.__qualname__, _definition(value)
    if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
        return [getattr(value, name, None) for name in ("fget", "func", "__func__")]
    if hasattr(value, "get_params"):
        return type(value), value.get_params(deep=False)
    try:
        recipe = value.__reduce_ex__(2)
    except TypeError:
        return (type(value),)
    return (recipe,) if isinstance(recipe, str) else (type(value), *recipe[1:3])


def _definition(code: Any) -> Any:
    """A library's version, or else the user's own code, which may have been edited."""
    package = (code.__module__ or "").partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", None)
    in_library = package in sys.stdlib_module_names or (version and package != "__main__")
    if in_library and "<" not in code.__qualname__:
        return str(version)
    if isinstance(code, type):
        members = {
            name: member
            for name, member in vars(code).items()
            if isinstance(member, types.FunctionType) or not name.startswith("_")
        }
        return code.__bases__, members
    used = {name: code.__globals__.get(name) for name in code.__code__.co_names}
    enclosed = [cell.cell_contents for cell in code.__closure__ or ()]
    return code.__code__, code.__defaults__, code.__kwdefaults__, used, enclosed
