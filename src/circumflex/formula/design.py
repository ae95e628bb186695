"""The step that turns the user's columns into the design matrix, and which columns it makes."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.core.expressing import Row
from circumflex.core.limits import MAX_DESIGN_COLUMNS, MAX_LEVELS, require_room
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.formula.bases import (
    Bands,
    Basis,
    RestrictedCubics,
    Splines,
    cut_options,
    learn_bands,
    learn_basis,
    reference_level,
)
from circumflex.formula.expressing import TermExpresser
from circumflex.formula.expression import LEARNED, Value, column_node
from circumflex.formula.matrix import Assembly, Lookups
from circumflex.formula.variables import (
    Levels,
    Part,
    Typicality,
    Variable,
    VariableReader,
    held_values,
    labels_of,
)
from circumflex.tables.column_types import level_key

#: What a level becomes that the training rows lack: the average of the indicators, the typical
#: level, or missing. With "kept", categories and free text reach the method as the user gave them.
Unseen = Literal["average", "typical", "missing", "kept"]

Term = tuple[Variable, ...]

# With fewer columns or fewer zeros than this, dense arithmetic is the quicker.
_LEAST_SPARSE_WIDTH = 300
_MOST_SPARSE_DENSITY = 0.1
_SAMPLED_ROWS = 500


@storable("design")
@dataclass(eq=False)
class Design(Step):
    """The formula's terms, as a step. Each column that an earlier step made is a term too.

    With `categories`, a category that is a term of its own stays one column. With `sparse`, the
    matrix is sparse where that pays. Plain columns are in `copies_`, and the other terms in
    `built_`, by first position. `strata_` has a row for each stratum, with the position of its
    level in each of the `strata`.
    """

    name = "terms"

    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    categories: bool = False
    full_rank: bool = True
    unseen: Unseen = "typical"
    sparse: bool = False
    strata: tuple[Variable, ...] = ()

    positions_: dict[str, int] = field(init=False, repr=False)
    bases_: dict[str, Basis] = field(init=False, repr=False)
    bands_: dict[str, Bands] = field(init=False, repr=False)
    levels_: dict[str, Levels] = field(init=False, repr=False)
    built_: list[tuple[int, tuple[Part, ...]]] = field(init=False, repr=False)
    copies_: Ints = field(init=False, repr=False)
    columns_: tuple[Column, ...] = field(init=False, repr=False)
    left_out_: list[str] = field(init=False, repr=False)
    sparse_: bool = field(init=False, repr=False)
    strata_: Ints | None = field(init=False, repr=False)

    @property
    def beside(self) -> tuple[Variable, ...]:
        """The variables that make no column."""
        return *self.offsets, *self.strata

    @functools.cached_property
    def learns(self) -> bool:  # type: ignore[override]
        called = (each.node for term in self.terms for each in term if each.node.arguments)
        return bool(self.strata) or any(
            node.kind in LEARNED or (node.kind == "cut" and len(cut_options(node)["breaks"]) == 1)
            for call in called
            for node in call.walk()
        )

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        """Whether the `rows` hold every level."""
        lacking = self._categories
        # A sample of the rows settles most columns.
        for some in (rows[:: max(len(rows) // _SAMPLED_ROWS, 1)], rows):
            if lacking:
                reader = VariableReader(data.take(some), self.positions_, self.bands_)
                lacking = [
                    each
                    for each in lacking
                    if len(held_values(reader.value(each))) < len(self.levels_[each.label])
                ]
        return not lacking

    def learn(self, data: Dataset, seed: int) -> None:
        self.positions_ = {name: at for at, name in enumerate(data.names)}
        self.bases_, self.bands_, self.levels_, self.built_, self.left_out_ = {}, {}, {}, [], []
        for cached in ("lookups", "_categories"):
            vars(self).pop(cached, None)
        Layout(self, data).lay_out()

    def fit_tables(self, tables: Sequence[Dataset], seed: int) -> tuple[Self, list[Dataset]]:
        fitted, made = super().fit_tables(tables, seed)
        if len(tables) > 1 and len(self.strata) > 1:
            # Imputed levels can meet in a stratum that the first table lacks.
            fitted.strata_ = np.unique(
                np.vstack([Layout(fitted, t).strata() for t in tables]), axis=0
            )
            made = list(map(fitted.transform, tables))
        return fitted, made

    def transform(self, data: Dataset) -> Dataset:
        return Assembly(self, data).result()

    def express(self, row: Row) -> Row:
        return TermExpresser(self, row).result()

    @functools.cached_property
    def lookups(self) -> Lookups:
        return Lookups.of(self)

    @functools.cached_property
    def _categories(self) -> list[Variable]:
        blocks = [*self.lookups.blocks, *self.lookups.others]
        variables = dict.fromkeys(part.variable for _, parts in blocks for part in parts)
        return [each for each in variables if each.label in self.levels_]

    @property
    def knots(self) -> dict[str, Floats]:
        """Each spline's knots, by its term. The first and the last are the boundary knots."""
        return {
            label: basis.joins
            for label, basis in self.bases_.items()
            if isinstance(basis, Splines | RestrictedCubics)
        }

    def describe(self) -> str:
        parts = [
            f"{label} has knots at {', '.join(map(_spelled, knots))}"
            for label, knots in self.knots.items()
        ]
        if self.left_out_:
            parts.append(f"left out {listing(self.left_out_)} (free text, which needs 'tfidf')")
        return "; ".join(parts)

    def check_state(self) -> None:
        n_sources = len(self.positions_)
        require(list(self.positions_.values()) == list(range(n_sources)), "the terms' sources")
        require(self.copies_.shape[1:] == (2,), "the plain terms")
        inside = (self.copies_ >= 0) & (self.copies_ < (n_sources, len(self.columns_)))
        require(inside.all(), "the plain terms")
        for start, some in self.built_:
            width = math.prod(part.n_levels - part.first for part in some if part.n_levels)
            require(0 <= start <= start + width <= len(self.columns_), "a term's columns")
        if self.strata:
            sizes = [len(self.levels_.get(each.label, ())) for each in self.strata]
            known = self.strata_
            require(known is not None and known.shape[1:] == (len(sizes),), "the strata")
            require(known is not None and ((known >= 0) & (known < sizes)).all(), "the strata")
        parts = [part for _, some in self.built_ for part in some]
        require(all(part.n_levels <= len(self.columns_) + 1 for part in parts), "a term's levels")
        for part in parts:
            levels = self.levels_.get(part.variable.label, ())
            require(part.n_levels in (0, len(levels)), "a term's levels")


def _spelled(number: float) -> str:
    return np.format_float_positional(number, 6, fractional=False, trim="-")


class Layout:
    """Fills in a `Design`'s fitted state. A category drops its first level where R's would."""

    def __init__(self, design: Design, data: Dataset) -> None:
        self.design, self.data = design, data
        self.reader = VariableReader(data, design.positions_, design.bands_)
        self.typicality = Typicality(data)
        self.columns: list[Column] = []
        self.copies: list[tuple[int, int]] = []
        self.earlier: dict[str, list[set[str]]] = defaultdict(list)
        self.has_constant = design.intercept
        self.entries_per_row = 0.0
        self.widest = (0, "")

    def lay_out(self) -> None:
        design = self.design
        crosses = any(len(term) > 1 for term in design.terms)
        design.strata_ = self.strata() if design.strata else None
        for term in self._terms():
            plain = len(term) == 1 and term[0].node.kind == "column"
            if not (plain and self._copy(term[0])):
                self._build(term)
            if crosses:
                labels = {variable.label for variable in term}
                for label in labels:
                    self.earlier[label].append(labels)
        self._add_what_steps_made()
        if design.left_out_ and not self.columns:
            raise CircumflexError(
                f"{listing(design.left_out_)} holds free text, and there is no other predictor. "
                f"Turn it into numbers with {keyword('preprocess', 'tfidf')}."
            )
        design.copies_ = np.array(self.copies, dtype=np.int64).reshape(-1, 2)
        design.columns_ = _with_distinct_names(self.columns)
        design.sparse_ = design.sparse and (self.data.is_sparse or self._is_mostly_zeros())
        if not design.sparse_ and (design.built_ or self.data.is_sparse):
            require_room(len(self.data), len(self.columns), "The design matrix", self._advice())

    def strata(self) -> Ints:
        """The combinations of levels that the rows hold."""
        design, codes = self.design, []
        for variable in design.strata:
            for name in set(variable.node.sources) - set(design.positions_):
                raise _replaced((variable,), name)
            value = self._value(variable)
            self._learn_levels(variable, value)
            codes.append(design.levels_[variable.label].positions(value.numbers))
            # Each stratum has its own baseline, which is as good as a main effect.
            self.earlier[variable.label].append({variable.label})
        found = np.column_stack(codes)
        held = pd.DataFrame(found[(found >= 0).all(axis=1)]).drop_duplicates()
        return np.unique(held.to_numpy(np.int64), axis=0)

    def _terms(self) -> Iterator[Term]:
        """The terms whose columns are still there."""
        present = self.design.positions_
        for term in self.design.terms:
            if len(term) == 1 and term[0].node.value in present:
                yield term
                continue
            gone = [name for each in term for name in each.node.sources if name not in present]
            if not gone:
                yield term
            elif len(term) > 1 or term[0].column_name is None:
                raise _replaced(term, gone[0])

    def _add_what_steps_made(self) -> None:
        made = [
            (at, c)
            for at, c in enumerate(self.data.columns)
            if c.sources and c.name not in c.sources
        ]
        named = (
            {term[0].column_name for term in self.design.terms if len(term) == 1} if made else ()
        )
        for source, column in made:
            if column.name in named:
                continue
            if column.is_numeric and column.term:
                self.copies.append((source, len(self.columns)))
                self.columns.append(column)
            elif not self._copy(variable := Variable(column_node(column.name), column.name)):
                self._build((variable,))

    def _copy(self, variable: Variable) -> bool:
        """Deal with a plain column, unless it needs indicators."""
        design, source = self.design, self.design.positions_[variable.node.value]
        column = self.data.columns[source]
        if column.is_numeric or design.unseen == "kept":
            column = column.without_rows()
        elif column.kind == "text":
            design.left_out_.append(column.name)
            return True
        elif design.categories:
            column = self._as_one_column(variable, self.reader.value(variable))
        else:
            return False
        self.copies.append((source, len(self.columns)))
        self.columns.append(column if column.term else column.of_term(variable.label))
        self.entries_per_row += 1
        return True

    def _build(self, term: Term) -> None:
        read = (self.data.columns[self.design.positions_[n]] for v in term for n in v.node.sources)
        sources = tuple(dict.fromkeys(name for c in read for name in c.sources or (c.name,)))
        values, start = [self._value(variable) for variable in term], len(self.columns)
        label = _label(term)
        if len(term) == 1 and self.design.categories and values[0].column.is_category:
            column = self._as_one_column(term[0], values[0])
            self.columns.append(replace(column, name=label, sources=sources, term=label))
            self.design.built_.append((start, (Part(term[0]),)))
            self.entries_per_row += 1
            return
        parts, spellings = zip(*map(self._code, term, values, itertools.repeat(term)), strict=True)
        width = math.prod(map(len, spellings))
        if start + width > MAX_DESIGN_COLUMNS:
            raise CircumflexError(
                f"'{label}' makes {count(width, 'column')}, which takes the design matrix past its "
                f"limit of {MAX_DESIGN_COLUMNS:,}. Group rare levels, or leave the term out."
            )
        # The first variable's columns change fastest, as in R.
        for row in itertools.product(*reversed(spellings)):
            names, titles = zip(*reversed(row), strict=True)
            name, title = ":".join(names), " \N{MULTIPLICATION SIGN} ".join(titles)
            shown = "" if title == name else title
            self.columns.append(Column(name, sources=sources, term=label, label=shown))
        self.design.built_.append((start, parts))
        filled = (1 if p.n_levels else len(s) for p, s in zip(parts, spellings, strict=True))
        self.entries_per_row += math.prod(filled)
        self.widest = max(self.widest, (width, label))

    def _value(self, variable: Variable) -> Value:
        for node in variable.node.walk():
            if node.kind == "cut" and variable.label not in self.design.bands_:
                numbers = self.reader.evaluator.numbers(node.arguments[0])
                self.design.bands_[variable.label] = learn_bands(node, numbers)
        for name in variable.node.sources:
            if self.data.columns[self.design.positions_[name]].kind == "text":
                raise CircumflexError(
                    f"The formula has {variable.label} in a function or an interaction, but "
                    f"'{name}' holds free text. Use it as a term of its own, with "
                    f"{keyword('preprocess', 'tfidf')}."
                )
        return self.reader.value(variable)

    def _as_one_column(self, variable: Variable, value: Value) -> Column:
        labels = self._learn_levels(variable, value)
        ordered = value.column.ordered and variable.node.kind != "relevel"
        return replace(value.column, levels=labels, other_labels=(), ordered=ordered)

    def _learn_levels(self, variable: Variable, value: Value) -> tuple[object, ...]:
        """The labels of the levels that the rows hold, in the order of the indicators."""
        if variable.label not in self.design.levels_:
            values = held_values(value)
            if len(values) > MAX_LEVELS:
                raise CircumflexError(
                    f"'{variable.label}' has {len(values):,} levels, and the limit is "
                    f"{MAX_LEVELS:,}. Pool its rare levels with {keyword('preprocess', 'other')}, "
                    "encode it with 'target', or leave it out."
                )
            if not len(values):
                values = np.zeros(1)
            if variable.node.kind == "relevel":
                keys = np.array(list(map(level_key, labels_of(values, value.column))))
                values = values[np.argsort(keys != reference_level(variable.node), kind="stable")]
            levels = Levels(values)
            if self.design.unseen in ("typical", "kept") or self.design.categories:
                typical = self.typicality.most_typical(levels.positions(value.numbers))
                levels = Levels(values, typical)
            self.design.levels_[variable.label] = levels
        return labels_of(self.design.levels_[variable.label].values, value.column, in_order=True)

    def _code(
        self, variable: Variable, value: Value, term: Term
    ) -> tuple[Part, list[tuple[str, str]]]:
        """The variable's part in a term, and the name and the title of each of its columns."""
        label = variable.label
        if variable.node.kind in LEARNED:
            basis = self.design.bases_[label] = learn_basis(variable.node, value.numbers)
            numbers = range(1, basis.expand(value.numbers[:1]).shape[1] + 1)
            ends = [str(number) for number in numbers]
            if isinstance(basis, RestrictedCubics):
                ends = [variable.node.sources[0] + "'" * (number - 1) for number in numbers]
            several = [(label + end, f"{label}: part {at + 1}") for at, end in enumerate(ends)]
            return Part(variable), several if len(several) > 1 else [(label, label)]
        if not value.column.is_category:
            return Part(variable), [(label, value.column.label or label)]
        levels = self._learn_levels(variable, value)
        first = int(self._has_margin(variable, term) and self.design.full_rank and len(levels) > 1)
        title = value.column.title or variable.subject
        spellings = [(f"{label}{level}", f"{title}: {level}") for level in levels[first:]]
        return Part(variable, len(levels), first), spellings

    def _has_margin(self, variable: Variable, term: Term) -> bool:
        """Whether the model already holds `term` without `variable`."""
        rest = {each.label for each in term} - {variable.label}
        if rest:
            return any(rest <= labels for labels in self.earlier[min(rest)])
        had_constant, self.has_constant = self.has_constant, True
        return had_constant

    def _is_mostly_zeros(self) -> bool:
        width = len(self.columns)
        return width >= _LEAST_SPARSE_WIDTH and self.entries_per_row < _MOST_SPARSE_DENSITY * width

    def _advice(self) -> str:
        width, label = self.widest
        sparsely = "use a method that keeps it sparse, such as 'glmnet' or 'lightgbm'"
        if 2 * width < len(self.columns):
            return f"Use fewer rows or columns, or {sparsely}."
        return (
            f"'{label}' makes {width:,} of the columns. Pool rare levels with "
            f"{keyword('preprocess', 'other')}, encode them with 'target', or {sparsely}."
        )


def _label(term: Term) -> str:
    return ":".join(variable.label for variable in term)


def _replaced(term: Term, name: str) -> CircumflexError:
    return CircumflexError(
        f"The formula has {_label(term)}, but a step has replaced '{name}' by other columns. Use "
        "it only as a term of its own, or limit the step to other columns."
    )


def _with_distinct_names(columns: list[Column]) -> tuple[Column, ...]:
    seen: dict[str, Column] = {}
    for column in columns:
        name = column.name
        while name in seen:
            name += "_"
        seen[name] = column if name == column.name else replace(column, name=name)
    return tuple(seen.values())
