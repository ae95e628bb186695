"""The step that turns the user's columns into the design matrix."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.formula.bases import Basis, Splines
from circumflex.formula.categories import Bands, cut_options
from circumflex.formula.expression import LEARNED
from circumflex.formula.layout import Layout
from circumflex.formula.levels import Levels
from circumflex.formula.matrix import Assembly, Shortcuts
from circumflex.formula.variables import Part, Variable, VariableReader, held_values

#: What a level becomes that the training rows lack: the average of the indicators, the typical
#: level, or a gap. With "kept", categories and free text reach the method as the user gave them.
Unseen = Literal["average", "typical", "missing", "kept"]

_GLANCE = 500


@storable("design")
@dataclass(eq=False)
class Design(Step):
    """The formula's terms, as a step. Each column that an earlier step made is a term too.

    With `categories`, a category that is a term of its own stays one column. With `sparse`, the
    matrix is sparse where that pays. Plain columns are in `copies_`, and the other terms in
    `built_`, by first position.
    """

    name = "terms"

    terms: tuple[tuple[Variable, ...], ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    categories: bool = False
    full_rank: bool = True
    unseen: Unseen = "typical"
    sparse: bool = False

    positions_: dict[str, int] = field(init=False, repr=False)
    bases_: dict[str, Basis] = field(init=False, repr=False)
    bands_: dict[str, Bands] = field(init=False, repr=False)
    levels_: dict[str, Levels] = field(init=False, repr=False)
    built_: list[tuple[int, tuple[Part, ...]]] = field(init=False, repr=False)
    copies_: Ints = field(init=False, repr=False)
    columns_: tuple[Column, ...] = field(init=False, repr=False)
    left_out_: list[str] = field(init=False, repr=False)
    sparse_: bool = field(init=False, repr=False)

    @functools.cached_property
    def learns(self) -> bool:
        called = (each.node for term in self.terms for each in term if each.node.arguments)
        return any(
            node.kind in LEARNED or (node.kind == "cut" and len(cut_options(node)["breaks"]) == 1)
            for call in called
            for node in call.walk()
        )

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        """Whether the `rows` hold every level."""
        lacking = self._categories
        # A glance at a few rows settles most columns.
        for some in (rows[:: max(len(rows) // _GLANCE, 1)], rows):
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
        for cached in ("shortcuts", "_categories"):
            vars(self).pop(cached, None)
        Layout(self, data).lay_out()

    def transform(self, data: Dataset) -> Dataset:
        return Assembly(self, data).result()

    @functools.cached_property
    def shortcuts(self) -> Shortcuts:
        return Shortcuts.of(self)

    @functools.cached_property
    def _categories(self) -> list[Variable]:
        blocks = [*self.shortcuts.blocks, *self.shortcuts.others]
        variables = dict.fromkeys(part.variable for _, parts in blocks for part in parts)
        return [each for each in variables if each.label in self.levels_]

    @property
    def knots(self) -> dict[str, Floats]:
        """Each spline's knots, by its term. The first and the last are the boundary knots."""
        return {
            label: basis.knots[basis.degree : len(basis.knots) - basis.degree]
            for label, basis in self.bases_.items()
            if isinstance(basis, Splines)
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
        if not hasattr(self, "copies_"):
            return
        n_sources = len(self.positions_)
        require(list(self.positions_.values()) == list(range(n_sources)), "the terms' sources")
        require(self.copies_.shape[1:] == (2,), "the plain terms")
        inside = (self.copies_ >= 0) & (self.copies_ < (n_sources, len(self.columns_)))
        require(inside.all(), "the plain terms")
        for start, some in self.built_:
            width = math.prod(part.n_levels - part.first for part in some if part.n_levels)
            require(0 <= start <= start + width <= len(self.columns_), "a term's columns")
        parts = [part for _, some in self.built_ for part in some]
        require(all(part.n_levels <= len(self.columns_) + 1 for part in parts), "a term's levels")
        for part in parts:
            levels = self.levels_.get(part.variable.label, ())
            require(part.n_levels in (0, len(levels)), "a term's levels")


def _spelled(number: float) -> str:
    return np.format_float_positional(number, 6, fractional=False, trim="-")
