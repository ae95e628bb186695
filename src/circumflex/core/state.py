"""Fitted objects to plain state (JSON and numeric arrays) and back.

An object's state is its attributes, so the tag and the attribute names of a `@storable`
class are part of the model file's format.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError

Class = TypeVar("Class", bound=type)

_classes: dict[str, type] = {}
_tags: dict[type, str] = {}


def storable(tag: str) -> Callable[[Class], Class]:
    """Let instances of a class be stored, under a `tag` that never changes.

    A class whose state holds indexes or shapes that a kernel follows defines
    `check_state(self)`, which is called on loading and uses `require`.
    """

    def register(cls: Class) -> Class:
        _classes[tag], _tags[cls] = cls, tag
        return cls

    return register


def require(condition: object, what: str) -> None:
    """Refuse a loaded state in which `condition` does not hold."""
    if not condition:
        raise CircumflexError(f"its state is not valid ({what})")


class Packer:
    """Turns values into JSON, and collects their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) in _tags:
            return {"object": _tags[type(value)], "fields": self._fields(value)}
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.pack(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        return {"foreign": self.pack_foreign(value)}

    def pack_foreign(self, value: Any) -> Any:
        raise CircumflexError(f"A {type(value).__name__} has no plain state.")

    def _fields(self, value: Any) -> dict[str, Any]:
        return {
            name: self.pack(field)
            for name, field in vars(value).items()
            if not isinstance(getattr(type(value), name, None), functools.cached_property)
        }

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.kind not in "biuf":
            return {"labels": self.pack(array.tolist()), "text": array.dtype.kind == "U"}
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._positions[id(array)]}


class Unpacker:
    """Rebuilds what a `Packer` packed. It builds only `@storable` classes, and calls none."""

    def __init__(self, arrays: list[Array]) -> None:
        self.arrays = arrays

    def unpack(self, state: Any) -> Any:
        match state:
            case list():
                return [self.unpack(item) for item in state]
            case {"object": str(tag), "fields": dict(fields)}:
                return self._object(tag, fields)
            case {"tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"array": int(position)}:
                return self.arrays[position]
            case {"labels": list(labels), "text": text}:
                return np.array(self.unpack(labels), dtype=str if text else object)
            case {"float": str(text)}:
                return float(text)
            case {"foreign": foreign}:
                return self.unpack_foreign(foreign)
        require(not isinstance(state, dict), "an entry of unknown kind")
        return state

    def unpack_foreign(self, state: Any) -> Any:
        raise CircumflexError("it holds an object that has no plain state")

    def find_class(self, tag: str) -> type | None:
        return _classes.get(tag)

    def _object(self, tag: str, fields: dict[str, Any]) -> Any:
        cls = self.find_class(tag)
        if cls is None:
            raise CircumflexError(f"it holds an unknown kind of object, '{tag}'")
        instance: Any = object.__new__(cls)
        for name, field in fields.items():
            hides_code = name.startswith("__") or callable(getattr(cls, name, None))
            require(not hides_code, f"'{tag}' has no field '{name}'")
            vars(instance)[name] = self.unpack(field)
        if hasattr(instance, "check_state"):
            instance.check_state()
        return instance


def round_trip(value: Any) -> Any:
    """A copy of `value`, rebuilt from its plain state."""
    packer = Packer()
    state = packer.pack(value)
    return Unpacker([array.copy(order="K") for array in packer.arrays]).unpack(state)
