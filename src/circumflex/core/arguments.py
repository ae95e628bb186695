"""What users pass: its types, for their editors, and the refusal of an unknown keyword."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

import pandas as pd

from circumflex.core.errors import unknown
from circumflex.core.method import Method


class Shaped(Protocol):
    """A table or a column of numpy, scipy, polars or Arrow."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Estimator(Protocol):
    """A scikit-learn estimator or transformer."""

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


class DaskClient(Protocol):
    def nthreads(self) -> dict[str, int]: ...


TableLike: TypeAlias = pd.DataFrame | Shaped | Mapping[str, Any] | Sequence[Any]
#: A column's name, or a value for each row.
Values: TypeAlias = str | pd.Series | Shaped | Sequence[Any]
#: The name of a class.
Label: TypeAlias = str | int | float | bool
MethodLike: TypeAlias = str | Method | type[Method] | Estimator
#: A Dask scheduler's address, or a client that is connected to one.
Scheduler: TypeAlias = str | DaskClient


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def checking_keywords(
    function: Callable[Arguments, Result],
    refuse: Callable[[dict[str, Any], Collection[str]], None] | None = None,
) -> Callable[Arguments, Result]:
    """Refuses an unknown keyword with the nearest known one, in place of Python's TypeError.

    `refuse` may do so in better words. It gets all of the arguments by name, and the known names.
    """
    signature = inspect.signature(function)
    known = [name for name in signature.parameters if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if strays := [name for name in keywords if name not in known]:
            if refuse is not None:
                given = signature.bind_partial(*arguments)
                given.apply_defaults()
                refuse(given.arguments | keywords, known)
            raise unknown("argument", strays[0], known)
        return function(*arguments, **keywords)

    return checked
