"""A formula's variables, and their values on some rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.state import storable
from circumflex.formula.categories import Bands
from circumflex.formula.evaluation import Evaluator, Value
from circumflex.formula.expression import LEARNED, Node
from circumflex.formula.levels import remark_unseen
from circumflex.tables.column_types import level_key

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
        while node.kind in ("factor", "relevel", "cut"):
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
        if node.kind not in ("factor", "relevel"):
            return self.evaluator.value(node)
        value = self._computed(node.arguments[0], label)
        # A step may have put numbers in the place of the category, and those stay numbers.
        stays = value.column.is_category or value.column.term
        return value if stays else Value(value.numbers, _OF_NUMBERS)


def computed_with(terms: Sequence[tuple[Variable, ...]], offsets: Sequence[Variable]) -> set[str]:
    """The columns within a function or an interaction, which no step may replace."""
    mixed = [term for term in terms if len(term) > 1 or term[0].column_name is None]
    variables = [*(each for term in mixed for each in term), *offsets]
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
