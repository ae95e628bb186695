"""The classes that a model file may hold, the fields that they declare, and the checks of both.

The tag and the declared fields of a `@storable` class are part of the model file's format.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError

Class = TypeVar("Class", bound=type)

#: The class of each tag, among the modules imported so far.
STORED_CLASSES: dict[str, type] = {}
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
        STORED_CLASSES[tag], _tags[cls] = cls, tag
        _not_kept[tag] = not_kept
        return cls

    return register


def tag_of(value: object) -> str | None:
    return _tags.get(type(value))


def fields_of(tag: str) -> dict[str, Field]:
    declared = declared_fields(STORED_CLASSES[tag])
    return {name: field for name, field in declared.items() if name not in _not_kept[tag]}


def require(condition: object, what: str) -> None:
    """Refuse a loaded state in which `condition` does not hold."""
    if not condition:
        raise CircumflexError(f"its state is not valid ({what})")


def require_array(array: Array, dtype: type, shape: tuple[int | None, ...], what: str) -> None:
    """Refuse a loaded array that a kernel could not read safely. None stands for any length."""
    require(array.dtype == dtype and array.ndim == len(shape), what)
    require(all(want in (None, has) for want, has in zip(shape, array.shape, strict=True)), what)


_Value = TypeVar("_Value")
_MAYBE_ABSENT = "maybe absent"

#: Marks an attribute that only some instances have, as in `classes_: MaybeAbsent[Array]`.
MaybeAbsent = Annotated[_Value, _MAYBE_ABSENT]

_SCALARS: dict[Any, Any] = {
    bool: bool | np.bool_,
    int: numbers.Integral,
    float: numbers.Real,
}


@dataclasses.dataclass(frozen=True)
class ValueType:
    """An annotation as the schema spells it, and the test that a value is of it."""

    name: str
    admits: Callable[[Any], bool]


@dataclasses.dataclass(frozen=True)
class Field:
    """One stored attribute of a class."""

    type: ValueType
    required: bool


@functools.cache
def declared_fields(cls: type) -> dict[str, Field]:
    """The constructor's parameters and the class-level annotations, inherited ones too.

    A property is no field. An attribute may be absent if it is marked so, or if it is no
    parameter and the class itself gives it a value.
    """
    parameters = dict(_parameters(cls))
    given = {*parameters, *getattr(cls, "__dataclass_fields__", ())}
    fields = {}
    for name, hint in (parameters | dict(_annotations(cls))).items():
        if not _is_stored(hint) or is_computed(cls, name):
            continue
        marked = _MAYBE_ABSENT in getattr(hint, "__metadata__", ())
        has_default = name not in given and hasattr(cls, name)
        fields[name] = Field(value_type(hint), required=not (marked or has_default))
    return fields


def is_computed(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), property | functools.cached_property)


def is_fitted_attribute(name: str) -> bool:
    """As in scikit-learn, the name of what a fit learns ends with an underscore."""
    return name.endswith("_")


def mismatch(fields: Mapping[str, Field], values: Mapping[str, Any]) -> str | None:
    """The first way in which `values` depart from `fields`. An unfitted object is no departure."""
    for name, value in values.items():
        if name not in fields:
            return f"has no field '{name}'"
        if not fields[name].type.admits(value):
            return f"needs {fields[name].type.name} in '{name}', not {_type_name(value)}"
    fitted = any(map(is_fitted_attribute, values))
    for name, field in fields.items():
        if field.required and name not in values and (fitted or not is_fitted_attribute(name)):
            return f"lacks the field '{name}'"
    return None


def value_type(hint: Any) -> ValueType:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hasattr(origin, "__value__"):
        # An alias that a `type` statement made, as numpy's NDArray is.
        return value_type(origin.__value__[arguments] if arguments else origin.__value__)
    if origin is Annotated:
        return value_type(arguments[0])
    if origin in (Union, types.UnionType):
        options = [value_type(each) for each in arguments]
        name = " | ".join(option.name for option in options)
        return ValueType(name, lambda value: any(option.admits(value) for option in options))
    if origin is Literal:
        name = " | ".join(map(repr, arguments))
        return ValueType(name, lambda value: isinstance(value, str | int) and value in arguments)
    if origin is np.ndarray:
        return _array_type(get_args(arguments[1])[0] if arguments else Any)
    if origin is None or origin is type(None):
        return ValueType("None", lambda value: value is None)
    if origin is Any or not isinstance(origin, type):
        return ValueType("Any", lambda value: True)
    if arguments and origin.__module__ in ("builtins", "collections.abc"):
        return _container_type(origin, arguments)
    if getattr(origin, "_is_protocol", False):
        members = [name for name in dir(origin) if not name.startswith("_")]
        return ValueType(origin.__name__, lambda value: any(hasattr(value, m) for m in members))
    admitted = _SCALARS.get(origin, origin)
    return ValueType(origin.__name__, lambda value: isinstance(value, admitted))


def _array_type(cell: Any) -> ValueType:
    """Only the kind of number counts. A class whose kernel needs one width checks that itself."""
    for name, family in (("Floats", np.floating), ("Ints", np.integer), ("Bools", np.bool_)):
        if isinstance(cell, type) and issubclass(cell, family):
            return ValueType(name, functools.partial(_is_array_of, family))
    return ValueType("Array", lambda value: isinstance(value, np.ndarray))


def _is_array_of(family: type, value: Any) -> bool:
    return isinstance(value, np.ndarray) and issubclass(value.dtype.type, family)


def _container_type(origin: type, arguments: tuple[Any, ...]) -> ValueType:
    if not issubclass(origin, Collection):
        return ValueType(origin.__name__, lambda value: isinstance(value, origin))
    parts = [value_type(each) for each in arguments if each is not ...]
    repeats = origin is not tuple or ... in arguments
    spelled = ["..." if each is ... else value_type(each).name for each in arguments]
    # Users' methods give a list where a tuple is asked for, and either serves.
    admitted: Any = (list, tuple) if origin in (list, tuple) else origin

    def admits(value: Any) -> bool:
        if not isinstance(value, admitted):
            return False
        if issubclass(origin, Mapping):
            return all(map(parts[0].admits, value)) and all(map(parts[1].admits, value.values()))
        if repeats:
            return all(map(parts[0].admits, value))
        pairs = zip(parts, value, strict=False)
        return len(value) == len(parts) and all(part.admits(item) for part, item in pairs)

    return ValueType(f"{origin.__name__}[{', '.join(spelled)}]", admits)


def _parameters(cls: type) -> Iterator[tuple[str, Any]]:
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    for parameter in list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]:
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            yield parameter.name, _resolved(hint, owner)


def _annotations(cls: type) -> Iterator[tuple[str, Any]]:
    for base in reversed(cls.__mro__):
        # What scikit-learn's base classes annotate is not ours to store.
        if not base.__module__.startswith("sklearn."):
            for name, hint in inspect.get_annotations(base).items():
                yield name, _resolved(hint, base)


def _resolved(hint: Any, owner: type) -> Any:
    """An annotation as an object. A name that is imported for the type checker alone is Any."""
    holder = type("Holder", (), {"__annotations__": {"field": hint}})
    module, unknown = vars(sys.modules[owner.__module__]), dict[str, Any]()
    while True:
        try:
            return typing.get_type_hints(holder, module, unknown, include_extras=True)["field"]
        except NameError as error:
            unknown[str(error.name)] = Any


def _is_stored(hint: Any) -> bool:
    not_state = hint is dataclasses.KW_ONLY or isinstance(hint, dataclasses.InitVar)
    return not not_state and ClassVar not in (hint, get_origin(hint))


def _type_name(value: Any) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
