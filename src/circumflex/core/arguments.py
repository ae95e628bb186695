"""The types of what users pass, for their editors and type checkers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd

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
