"""The elastic net's penalty factors, from what the user gave to one for each design column."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count, listing, unknown

Factors = dict[str, float] | list[float]


def read_factors(given: Any) -> Factors:
    """A dict or a Series by name, or a sequence by position, as plain values."""
    named = hasattr(given, "items")
    values = [value for _, value in given.items()] if named else given
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
    if not listed or not all(isinstance(v, numbers.Real) and float(v) >= 0 for v in values):
        raise CircumflexError(
            "'penalty_factor' must be numbers of at least 0, by name or with one for each column, "
            f"as in {{'age': 0}} or [0, 1, 1], not {given!r}."
        )
    if named:
        return {str(name): float(value) for name, value in given.items()}
    return [float(value) for value in values]


def check_factors(factors: Factors, columns: Sequence[Column]) -> None:
    """Refuse names that no column has, and factors that leave nothing to penalise."""
    if isinstance(factors, dict):
        known = dict.fromkeys(name for column in columns for name in _names(column))
        for name in factors:
            if name not in known:
                raise unknown("column", name, known, "in 'penalty_factor'")
    each = column_factors(factors, columns)
    if not (np.isfinite(each) & (each > 0)).any():
        raise CircumflexError(
            "'penalty_factor' leaves no column to penalise. Give some column a factor above 0, or "
            "use 'glm'."
        )


def column_factors(factors: Factors, columns: Sequence[Column]) -> Floats:
    """A column that no name reaches gets 1. A name may reach none, as after a filter."""
    if isinstance(factors, dict):
        found = [
            [factors[name] for name in _names(column) if name in factors] for column in columns
        ]
        return np.array([each[0] if each else 1.0 for each in found])
    if len(factors) != len(columns):
        raise CircumflexError(
            f"'penalty_factor' has {count(len(factors), 'number')}, and the model has "
            f"{count(len(columns), 'column')}: {listing(column.name for column in columns)}. Give "
            "one for each, or give them by name, as in {'age': 0}."
        )
    return np.array(factors)


def _names(column: Column) -> list[str]:
    """What may name it, the most exact first: its own name, its term, and its only source."""
    sources = column.sources if len(column.sources) == 1 else ()
    return [name for name in (column.name, column.term, *sources) if name]
