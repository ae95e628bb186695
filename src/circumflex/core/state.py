"""Fitted objects to plain state (JSON and numeric arrays) and back.

The tag and the declared fields of a `@storable` class are part of the model file's format.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError
from circumflex.core.fields import Field, declared_fields, is_computed, mismatch

Class = TypeVar("Class", bound=type)

_classes: dict[str, type] = {}
_tags: dict[type, str] = {}
_not_kept: dict[str, tuple[str, ...]] = {}


def storable(tag: str, *, not_kept: tuple[str, ...] = ()) -> Callable[[Class], Class]:
    """Let instances of a class be stored, under a `tag` that never changes.

    Its fields are its constructor's parameters, but for those that it has `not_kept` as
    attributes, and its class-level annotations. Saving and loading refuse any other state.

    A class whose state holds indexes or shapes that a kernel follows defines
    `check_state(self)`, which uses `require`. Loading calls it, unless the object awaits a fit.
    """

    def register(cls: Class) -> Class:
        _classes[tag], _tags[cls] = cls, tag
        _not_kept[tag] = not_kept
        return cls

    return register


def stored_classes() -> dict[str, type]:
    """The class of each tag, among the modules imported so far."""
    return dict(_classes)


def fields_of(tag: str) -> dict[str, Field]:
    declared = declared_fields(_classes[tag])
    return {name: field for name, field in declared.items() if name not in _not_kept[tag]}


def require(condition: object, what: str) -> None:
    """Refuse a loaded state in which `condition` does not hold."""
    if not condition:
        raise CircumflexError(f"its state is not valid ({what})")


def require_array(array: Array, dtype: type, shape: tuple[int | None, ...], what: str) -> None:
    """Refuse a loaded array that a kernel could not read safely. None stands for any length."""
    require(array.dtype == dtype and array.ndim == len(shape), what)
    require(all(want in (None, has) for want, has in zip(shape, array.shape, strict=True)), what)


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
        if type(value).__name__ == "csr_array":
            return {"csr": self.pack([value.data, value.indices, value.indptr, *value.shape])}
        return {"foreign": self.pack_foreign(value)}

    def pack_foreign(self, value: Any) -> Any:
        raise CircumflexError(f"A {type(value).__name__} has no plain state.")

    def _fields(self, value: Any) -> dict[str, Any]:
        cls, tag = type(value), _tags[type(value)]
        fields = {name: field for name, field in vars(value).items() if not is_computed(cls, name)}
        if fault := mismatch(fields_of(tag), fields):
            raise CircumflexError(
                f"This model could not be opened again, so it is not saved: its {cls.__name__} "
                f"{fault}. Undo any change to the model's attributes, or use joblib.dump."
            )
        return {name: self.pack(field) for name, field in fields.items()}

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
            case {"csr": list(parts)}:
                return _csr(*self.unpack(parts))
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
        values = {name: self.unpack(field) for name, field in fields.items()}
        fault = mismatch(fields_of(tag), values)
        require(not fault, f"'{tag}' {fault}")
        instance: Any = object.__new__(cls)
        vars(instance).update(values)
        # Only an object that was never fitted may lack a required field.
        is_whole = all(name in values for name, each in fields_of(tag).items() if each.required)
        if is_whole and hasattr(instance, "check_state"):
            instance.check_state()
        return instance


def _csr(cells: Array, columns: Array, starts: Array, n_rows: int, n_columns: int) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array((cells, columns, starts), shape=(n_rows, n_columns))
    matrix.check_format()
    return matrix


def round_trip(value: Any) -> Any:
    """A copy of `value`, rebuilt from its plain state."""
    packer = Packer()
    state = packer.pack(value)
    return Unpacker([array.copy(order="K") for array in packer.arrays]).unpack(state)
