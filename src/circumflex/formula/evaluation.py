"""The value of an expression for each row."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.formula.expression import LEVEL_NUMBER, Node
from circumflex.tables.column_types import level_key
from circumflex.tables.files.cells import spells_missing

_FOLDED: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": lambda *parts: functools.reduce(np.logical_and, parts),
    "|": lambda *parts: functools.reduce(np.logical_or, parts),
    "!": np.logical_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "floor": np.floor,
    "ceiling": np.ceil,
    "round": lambda x, digits=0.0: np.round(x * 10.0**digits) / 10.0**digits,
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_KEYWORDS = {"log": "base", "round": "digits"}


@dataclass(frozen=True)
class Value:
    """Numbers for each row, with their kind and levels in `column`."""

    numbers: Floats
    column: Column = Column("")  # noqa: RUF009


class Evaluator:
    """Works out expressions on the rows of one `Dataset`."""

    def __init__(self, data: Dataset, positions: Mapping[str, int] | None = None) -> None:
        self.data = data
        self.positions = positions or {name: at for at, name in enumerate(data.names)}

    def value(self, node: Node) -> Value:
        kind, arguments = node.kind, node.arguments
        if kind == "column":
            position = self.positions[node.value]
            cells = self.data.cells([position])[:, 0]
            return Value(cells, self.data.columns[position])
        if kind == "number":
            return Value(np.full(len(self.data), node.value))
        if kind == "I":
            return self.value(arguments[0])
        if kind in ("as.numeric", LEVEL_NUMBER):
            inner = self.value(arguments[0])
            if kind == "as.numeric" and (spelled := _spelled_numbers(inner)) is not None:
                return Value(spelled)
            return Value(_ranks(inner) + inner.column.is_category)
        if kind in ("year", "month", "weekday", "hour"):
            return calendar_part(kind, self.value(arguments[0]))
        with np.errstate(all="ignore"):
            if kind in _TESTS:
                parts = self._compared(node)
                answer = np.where(np.isnan(parts).any(axis=0), np.nan, _TESTS[kind](*parts))
                return Value(answer, Column("", "boolean"))
            if kind in _FOLDED:
                return Value(functools.reduce(_FOLDED[kind], map(self.numbers, arguments)))
            if kind in _FUNCTIONS:
                return Value(_FUNCTIONS[kind](*(self._argument(kind, a) for a in arguments)))
        shown = {"text": f"the text '{node.value}'", "keyword": f"{node.value}="}
        raise CircumflexError(
            f"The formula has {shown.get(kind, kind + '()')} where a number or a column belongs."
        )

    def numbers(self, node: Node) -> Floats:
        value = self.value(node)
        if not value.column.is_numeric:
            name = value.column.name or node.kind
            raise CircumflexError(
                f"The formula calculates with '{name}', which holds categories and not numbers. "
                "Use it as a term of its own, or compare it with a level: I(colour == 'red')."
            )
        return value.numbers

    def _argument(self, function: str, node: Node) -> Floats:
        named = node.kind == "keyword" and node.value == _KEYWORDS.get(function)
        return self.numbers(node.arguments[0] if named else node)

    def _compared(self, node: Node) -> list[Floats]:
        """The sides of a test, with a level or a date in quotes turned into its number."""
        if len(node.arguments) != 2 or node.kind in "&|":
            return [self.numbers(side) for side in node.arguments]
        constants = [side for side in node.arguments if side.kind in ("text", "number")]
        if len(constants) != 1:
            return [self.numbers(side) for side in node.arguments]
        other = self.value(next(side for side in node.arguments if side is not constants[0]))
        for_equality = node.kind in ("==", "!=")
        number = _as_number(constants[0], other.column, for_equality)
        numbers = other.numbers if for_equality else _ranks(other)
        fixed = np.full(len(self.data), number)
        return [fixed if side is constants[0] else numbers for side in node.arguments]


def calendar_part(part: str, dates: Value) -> Value:
    """The "year", "month", "weekday", "dayofyear" or "hour" of each date."""
    if dates.column.kind != "date":
        raise CircumflexError(
            f"{part}() needs a date, and '{dates.column.name}' is not one. Convert it with "
            "pandas.to_datetime."
        )
    known = np.isfinite(dates.numbers)
    # To the millisecond, since a whole hour is no exact fraction of a day.
    instants = np.round(np.where(known, dates.numbers, 0) * 86_400_000).astype(np.int64)
    days, hours = np.divmod(instants // 3_600_000, 24)
    if part == "weekday":
        # 1 January 1970 was a Thursday.
        return Value(np.where(known, (days + 3) % 7, np.nan), Column("", "category", _WEEKDAYS))
    if part == "hour":
        numbers = hours
    elif part == "dayofyear":
        numbers = days + 1 - days.astype("M8[D]").astype("M8[Y]").astype("M8[D]").astype(np.int64)
    else:
        months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        numbers = months // 12 + 1970 if part == "year" else months % 12 + 1
    return Value(np.where(known, numbers, np.nan))


def _spelled_numbers(value: Value) -> Floats | None:
    """The numbers that text such as "06" spells. None for words, and for a category's levels."""
    column = value.column
    if not column.is_category or column.held_as != "text":
        return None
    labels = pd.Series([*column.labels, None], dtype=object)
    numbers = pd.to_numeric(labels, errors="coerce").to_numpy(np.float64)
    unread = labels[: len(column.levels)][np.isnan(numbers[: len(column.levels)])]
    if len(unread) == len(column.levels) or not all(map(spells_missing, unread)):
        return None
    return np.asarray(numbers[np.nan_to_num(value.numbers, nan=-1).astype(np.intp)])


def _ranks(value: Value) -> Floats:
    """A level that training never saw has no place in the order, and takes the middle one."""
    if not value.column.other_labels:
        return value.numbers
    n_levels = len(value.column.levels)
    return np.where(value.numbers >= n_levels, (n_levels - 1) // 2, value.numbers)


def _as_number(constant: Node, column: Column, for_equality: bool) -> float:
    if column.is_category and (for_equality or column.ordered):
        levels = [level_key(level) for level in column.levels]
        if level_key(constant.value) not in levels:
            raise unknown("level", level_key(constant.value), levels, f"of '{column.name}'")
        return levels.index(level_key(constant.value))
    if constant.kind == "number" and not column.is_category:
        return float(constant.value)
    try:
        if column.kind == "date":
            return float(np.datetime64(constant.value, "D").astype(np.int64))
    except ValueError:
        pass
    raise CircumflexError(
        f"The formula cannot compare '{column.name}' with '{constant.value}' in that way. Compare "
        "numbers with numbers, categories with == or !=, and dates with '2024-01-31'."
    )
