"""The step that turns the user's columns into the design matrix."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.limits import MAX_DESIGN_CELLS, MAX_LEVELS
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.formula.bases import Basis, learn_basis
from circumflex.formula.evaluation import Evaluator, Value
from circumflex.formula.expression import LEARNED, Node
from circumflex.tables.encoding import level_key


@storable("formula_variable")
@dataclass(frozen=True)
class Variable:
    node: Node
    label: str


@storable("formula_part")
@dataclass(frozen=True)
class Part:
    """A variable within a term. A category's indicators run from `first` to `n_levels`."""

    variable: Variable
    n_levels: int = 0
    first: int = 0


@storable("design")
@dataclass(eq=False)
class Design(Step):
    """Columns that the formula does not know, such as an imputer's indicators, pass through.

    Plain columns are copied all at once. `built_` holds the other terms, by first position.
    """

    name = "terms"

    terms: tuple[tuple[Variable, ...], ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    categories: bool = False
    full_rank: bool = True
    factor_levels: dict[str, Floats] = field(default_factory=dict)

    positions_: dict[str, int] = field(init=False, repr=False)
    bases_: dict[str, Basis] = field(init=False, repr=False)
    built_: list[tuple[int, tuple[Part, ...]]] = field(init=False, repr=False)
    copies_: Ints = field(init=False, repr=False)
    columns_: tuple[Column, ...] = field(init=False, repr=False)

    @property
    def learns(self) -> bool:
        return any(each.node.kind in LEARNED for term in self.terms for each in term)

    def settle_levels(self, data: Dataset) -> None:
        """Take the levels of each `factor()` from the whole table, so that none is unseen."""
        evaluator = Evaluator(data)
        for variable in {each for term in self.terms for each in term}:
            if variable.node.kind == "factor":
                value = evaluator.value(variable.node.arguments[0])
                if not value.column.is_category:
                    known = value.numbers[np.isfinite(value.numbers)]
                    self.factor_levels[variable.label] = np.unique(known)

    def learn(self, data: Dataset, seed: int) -> None:
        self.positions_ = {name: at for at, name in enumerate(data.names)}
        self.bases_ = {}
        self.built_ = []
        planner = _Planner(self, data)
        copies: list[tuple[int, int]] = []
        columns: list[Column] = []
        for term in self.terms:
            source = self.positions_[term[0].node.value] if _is_plain(term) else -1
            if source >= 0 and (self.categories or not data.columns[source].is_category):
                copies.append((source, len(columns)))
                columns.append(data.columns[source])
            else:
                parts, made = planner.plan(term, len(columns))
                self.built_.append((len(columns), parts))
                columns += made
            planner.remember(term)
        for source, column in enumerate(data.columns):
            if column.sources and column.name not in column.sources:
                copies.append((source, len(columns)))
                columns.append(column)
        self.copies_ = np.array(copies, dtype=np.int64).reshape(-1, 2)
        self.columns_ = _with_distinct_names(columns)

    def transform(self, data: Dataset) -> Dataset:
        sources, targets = self.copies_.T
        if not self.built_:
            same = np.array_equal(sources, np.arange(data.n_columns))
            x = data.x if same else data.x.take(sources, axis=1)
        else:
            x = np.empty((len(data), len(self.columns_)))
            x[:, targets] = data.x[:, sources]
        rows = _Rows(self, data)
        for start, parts in self.built_:
            block = rows.block(parts[0])
            for part in parts[1:]:
                product = rows.block(part)[:, :, None] * block[:, None, :]
                block = product.reshape(len(data), product.shape[1] * product.shape[2])
            x[:, start : start + block.shape[1]] = block
        offset = rows.offset() if self.offsets else None
        return replace(rows.data.with_x(x, self.columns_), offset=offset, intercept=self.intercept)

    def check_state(self) -> None:
        parts = [part for _, some in getattr(self, "built_", ()) for part in some]
        require(all(part.n_levels <= len(self.columns_) + 1 for part in parts), "a term's levels")


class _Rows:
    """The variables' values on some rows. `data` gains a fault for each undefined one."""

    def __init__(self, design: Design, data: Dataset) -> None:
        self.design, self.data = design, data
        self.evaluator = Evaluator(data, design.positions_)

    def value(self, variable: Variable) -> Value:
        node = variable.node
        if node.kind in (*LEARNED, "offset"):
            value = Value(self.evaluator.numbers(node.arguments[0]))
        else:
            value = self.evaluator.value(node.arguments[0] if node.kind == "factor" else node)
        if node.kind != "column" and not np.isfinite(value.numbers).all():
            inputs = self.data.x[:, [self.design.positions_[name] for name in node.sources]]
            undefined = ~np.isfinite(value.numbers) & ~np.isnan(inputs).any(axis=1)
            self.data = self.data.flag(undefined, f"{variable.label} is undefined or infinite")
        if (levels := self.design.factor_levels.get(variable.label)) is None:
            return value
        codes = np.where(np.isin(value.numbers, levels), levels.searchsorted(value.numbers), np.nan)
        return Value(codes, Column("", "category", tuple(map(level_key, levels.tolist()))))

    def block(self, part: Part) -> Floats:
        numbers = self.value(part.variable).numbers
        if part.variable.label in self.design.bases_:
            with np.errstate(all="ignore"):
                return self.design.bases_[part.variable.label].expand(numbers)
        if not part.n_levels:
            return numbers[:, None]
        indicators: Floats = (numbers[:, None] == np.arange(part.first, part.n_levels)) * 1.0
        indicators[np.isnan(numbers)] = np.nan
        return indicators

    def offset(self) -> Floats:
        total = np.zeros(len(self.data))
        for variable in self.design.offsets:
            numbers = self.value(variable).numbers
            self.data = self.data.flag(np.isnan(numbers), f"{variable.label} has no value")
            total += numbers
        return total


class _Planner:
    """Works out each term's columns. A category drops its first level where R's would."""

    def __init__(self, design: Design, data: Dataset) -> None:
        self.design, self.rows = design, _Rows(design, data)
        self.earlier: dict[str, list[set[str]]] = defaultdict(list)
        self.has_constant = design.intercept

    def remember(self, term: tuple[Variable, ...]) -> None:
        labels = {variable.label for variable in term}
        for label in labels:
            self.earlier[label].append(labels)

    def plan(self, term: tuple[Variable, ...], width: int) -> tuple[tuple[Part, ...], list[Column]]:
        sources = tuple(dict.fromkeys(name for each in term for name in each.node.sources))
        values = [self.rows.value(variable) for variable in term]
        if len(term) == 1 and self.design.categories and values[0].column.is_category:
            return (Part(term[0]),), [
                replace(values[0].column, name=term[0].label, sources=sources)
            ]
        parts, names = zip(*map(self._code, term, values, itertools.repeat(term)), strict=True)
        self._check_size(term, math.prod(map(len, names)), width)
        # The first variable's columns change fastest, as in R.
        crossed = (":".join(reversed(row)) for row in itertools.product(*reversed(names)))
        return parts, [Column(name, sources=sources) for name in crossed]

    def _code(
        self, variable: Variable, value: Value, term: tuple[Variable, ...]
    ) -> tuple[Part, list[str]]:
        label, levels = variable.label, value.column.levels
        if variable.node.kind in LEARNED:
            basis = self.design.bases_[label] = learn_basis(variable.node, value.numbers)
            width = basis.expand(value.numbers[:1]).shape[1]
            return Part(variable), [f"{label}{i + 1}" if width > 1 else label for i in range(width)]
        if not value.column.is_category:
            return Part(variable), [label]
        if len(levels) > MAX_LEVELS:
            raise CircumflexError(
                f"'{label}' has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. Group its "
                "rare levels, or leave it out."
            )
        first = int(self._has_margin(variable, term) and self.design.full_rank and len(levels) > 1)
        return Part(variable, len(levels), first), [f"{label}{level}" for level in levels[first:]]

    def _has_margin(self, variable: Variable, term: tuple[Variable, ...]) -> bool:
        """Whether the model already holds `term` without `variable`."""
        rest = {each.label for each in term} - {variable.label}
        if rest:
            return any(rest <= labels for labels in self.earlier[min(rest)])
        had_constant, self.has_constant = self.has_constant, True
        return had_constant

    def _check_size(self, term: tuple[Variable, ...], added: int, width: int) -> None:
        n_rows = len(self.rows.data)
        if max(n_rows, 1000) * (width + added) > MAX_DESIGN_CELLS:
            raise CircumflexError(
                f"'{':'.join(each.label for each in term)}' makes {count(added, 'column')}, which "
                f"for {count(n_rows, 'row')} takes the design matrix past its limit of "
                f"{MAX_DESIGN_CELLS:,} cells. Group rare levels, or leave the term out."
            )


def _is_plain(term: tuple[Variable, ...]) -> bool:
    return len(term) == 1 and term[0].node.kind == "column"


def _with_distinct_names(columns: list[Column]) -> tuple[Column, ...]:
    seen: dict[str, Any] = {}
    for column in columns:
        name = column.name
        while name in seen:
            name += "_"
        seen[name] = column if name == column.name else replace(column, name=name)
    return tuple(seen.values())
