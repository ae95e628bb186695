"""A formula's variables, their values on some rows, and the levels of those that are categories."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.notes import Cause
from circumflex.core.state import require, storable
from circumflex.formula.bases import Bands
from circumflex.formula.expression import LEARNED, Evaluator, Node, Value
from circumflex.tables.column_types import level_key

#: Among positions in `Levels.values`, a level that is not there.
UNSEEN = -1.0
#: The category that `factor()` makes of numbers. Each number is its own label.
_OF_NUMBERS = Column("", "category")


@storable("formula_variable")
@dataclass(frozen=True)
class Variable:
    """A column, or a function of columns, with its spelling in the formula."""

    node: Node
    label: str

    @property
    def column_name(self) -> str | None:
        """The name of the column, where it is one: bare, or within `factor()`."""
        node = self.node.arguments[0] if self.node.kind == "factor" else self.node
        return str(node.value) if node.kind == "column" else None

    @property
    def subject(self) -> str:
        """Its label, without the calls that only make or arrange the levels of a column."""
        node = self.node
        while node.kind in ("factor", "relevel", "cut", "strata"):
            node = node.arguments[0]
        return str(node.value) if node.kind == "column" else self.label


@storable("formula_part")
@dataclass(frozen=True)
class Part:
    """A variable within a term. A category's indicators run from `first` to `n_levels`."""

    variable: Variable
    n_levels: int = 0
    first: int = 0


class VariableReader:
    """The variables' values on some rows. `data` gains a fault for each undefined one."""

    def __init__(
        self, data: Dataset, positions: Mapping[str, int], bands: Mapping[str, Bands]
    ) -> None:
        self.data, self.positions, self.bands = data, positions, bands
        self.evaluator = Evaluator(data, positions)

    def value(self, variable: Variable) -> Value:
        """For a term that learns a basis, the numbers that it expands."""
        node = variable.node
        if node.kind == "column":
            return self.evaluator.value(node)
        value = self._computed(node, variable.label)
        if not np.isfinite(value.numbers).all():
            inputs = self.data.cells([self.positions[name] for name in node.sources])
            undefined = ~np.isfinite(value.numbers) & ~np.isnan(inputs).any(axis=1)
            fault = "is outside its breaks" if node.kind == "cut" else "is undefined or infinite"
            self.data = self.data.flag(undefined, f"{variable.label} {fault}")
        if not value.column.is_category:
            for name in node.sources:
                self.remark_on_other_labels(name)
        return value

    def remark_on_other_labels(self, name: str) -> None:
        column = self.data.columns[self.positions[name]]
        if column.is_category and column.other_labels:
            codes = self.data.cells([self.positions[name]])[:, 0]
            rows = codes >= len(column.levels)
            self.data = remark_unseen(self.data, rows, name, labels_of(codes[rows], column))

    def _computed(self, node: Node, label: str) -> Value:
        if node.kind in (*LEARNED, "offset"):
            return Value(self.evaluator.numbers(node.arguments[0]))
        if node.kind == "cut":
            codes = self.bands[label].codes(self.evaluator.numbers(node.arguments[0]))
            return Value(codes, Column("", "category", self.bands[label].names))
        if node.kind not in ("factor", "relevel", "strata"):
            return self.evaluator.value(node)
        value = self._computed(node.arguments[0], label)
        # A step may have put numbers in the place of the category, and those stay numbers.
        stays = value.column.is_category or value.column.term
        return value if stays else Value(value.numbers, _OF_NUMBERS)


def computed_with(terms: Sequence[tuple[Variable, ...]], beside: Sequence[Variable]) -> set[str]:
    """The columns within a function or an interaction, which no step may replace."""
    mixed = [term for term in terms if len(term) > 1 or term[0].column_name is None]
    variables = [*(each for term in mixed for each in term), *beside]
    return {name for each in variables for name in each.node.sources}


def held_values(value: Value) -> Floats:
    """The levels that a category's rows hold, ascending."""
    if not value.column.levels:
        return np.unique(value.numbers[np.isfinite(value.numbers)])
    n_levels = len(value.column.levels)
    counts = np.bincount(np.fmin(value.numbers, n_levels).astype(np.intp))
    return np.flatnonzero(counts[:n_levels]).astype(np.float64)


def labels_of(values: Any, column: Column, in_order: bool = False) -> tuple[Any, ...]:
    """The labels of a category's distinct `values`, or of each if they are `in_order`."""
    numbers = (np.asarray(values) if in_order else np.unique(values)).tolist()
    if labels := column.labels:
        return tuple(labels[int(code)] for code in numbers)
    return tuple(map(level_key, numbers))


@storable("formula_levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """A category's levels, in the order of its indicators.

    `values` are its codes, or the numbers that `factor()` made into levels. `typical` is a
    position among them.
    """

    values: Floats | list[float]
    typical: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def positions(self, numbers: Floats) -> Floats:
        """Where each number is in `values`; or `UNSEEN`; or NaN if it is missing."""
        ascending, order = self._sorted
        at = ascending.searchsorted(numbers).clip(max=len(order) - 1)
        lacking = np.where(np.isfinite(numbers), UNSEEN, np.nan)
        return np.where(ascending[at] == numbers, order[at], lacking)

    @functools.cached_property
    def _sorted(self) -> tuple[Floats, Ints]:
        # The last entry equals nothing, and keeps an empty list searchable.
        values = np.append(np.asarray(self.values, dtype=np.float64), np.nan)
        order = np.argsort(values)
        return values[order], order

    def check_state(self) -> None:
        require(0 <= self.typical < max(len(self), 1), "a category's typical level")


class Typicality:
    """Finds the level whose outcome is likeliest to be near the plain average over levels."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @functools.cached_property
    def _targets(self) -> Floats:
        """The outcome as centred numbers, one row for each. With no outcome, zeros."""
        if not len(self.data.y):
            return np.zeros((1, len(self.data)))
        targets = self.data.outcome.targets(self.data.y)
        return np.ascontiguousarray((targets - targets.mean(axis=0)).T)

    def most_typical(self, codes: Floats) -> int:
        """One of the `codes` that the rows hold. Missing ones and `UNSEEN` do not count."""
        held = codes >= 0
        if not held.any():
            return 0
        shifted = np.where(held, codes + 1, 0).astype(np.intp)
        weights = self.data.weights_or_ones / self.data.weights_or_ones.mean()
        sizes = np.bincount(shifted, weights)[1:]
        present = np.flatnonzero(sizes)
        if not len(present):
            return int(codes[held][0])
        sums = np.array([np.bincount(shifted, weights * each)[1:] for each in self._targets])
        means = sums[:, present] / sizes[present]
        distances = np.square(means - means.mean(axis=1, keepdims=True)).sum(axis=0)
        # A level of few rows may be near the average by luck: add its mean's own variance.
        expected = distances + (self._variance or 1.0) / sizes[present]
        return int(present[np.argmax(expected <= expected.min() * (1 + 1e-9))])

    @functools.cached_property
    def _variance(self) -> float:
        return float(np.square(self._targets).mean(axis=1).sum())


def remark_unseen(data: Dataset, rows: Bools, name: str, labels: Iterable[Any]) -> Dataset:
    """Mark the `rows` in which `name` holds these `labels`, unless an earlier step has."""
    for cause, marked in data.remarks.items():
        if cause.kind == "new label" and cause.column == name:
            rows = rows & ~marked
    return data.remark(rows, Cause.new_labels(name, labels))
