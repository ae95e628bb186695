"""Steps that rearrange a category's levels: `unknown` and `other`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count
from circumflex.core.method import Parameter
from circumflex.core.state import require, storable
from circumflex.formula.variables import labels_of, remark_unseen
from circumflex.preprocess.base import SourceStep, some, unused_names


@dataclass(eq=False)
class CategoryStep(SourceStep):
    """A step for each of the user's categories that `only` allows."""

    def takes(self, column: Column) -> bool:
        return column.is_category and not any(isinstance(v, bool) for v in column.levels[:1])


@storable("unknown_level")
@dataclass(eq=False)
class UnknownLevel(CategoryStep):
    """Makes a missing category a level of its own, since a gap often means that there is none."""

    name = "unknown"

    columns_: tuple[Column, ...] = field(init=False, repr=False)
    gapped_: list[str] = field(init=False, repr=False)

    def learn(self, data: Dataset, seed: int) -> None:
        gapped = np.asarray(np.isnan(self.choose(data)).any(axis=0))
        self.gapped_ = self.names_where(gapped)
        self.columns_ = tuple(
            with_levels(
                column,
                (*column.levels, *unused_names(["unknown"], map(str, column.levels))),
                column.ordered and not has_gaps,
            )
            for column, has_gaps in zip(self.chosen(data), gapped.tolist(), strict=True)
        )

    def transform(self, data: Dataset) -> Dataset:
        codes = self.values(data)
        own = np.array([len(column.levels) - 1 for column in self.columns_])
        columns = [
            replace(made, other_labels=given.other_labels) if given.other_labels else made
            for made, given in zip(self.columns_, self.chosen(data), strict=True)
        ]
        # Unseen labels come after the levels, of which there is now one more.
        return self.recode(data, np.where(np.isnan(codes), own, codes + (codes >= own)), columns)

    def describe(self) -> str:
        if self.gapped_:
            return f"made the gaps a level of their own in {some(self.gapped_)}"
        return f"found no gaps in {some(self.names_)}"


@storable("other_level")
@dataclass(eq=False)
class OtherLevel(CategoryStep):
    """Pools the levels that are rarer than `threshold`, and unseen ones, as the level "other"."""

    name = "other"
    options = (
        Parameter("threshold", 0.05, "A share of the rows or, from 1 on, a count", float, low=0),
    )

    threshold: float = 0.05

    columns_: tuple[Column, ...] = field(init=False, repr=False)
    #: For each column, the new code of each old one, and last that of the pool.
    codes_: list[Ints] = field(init=False, repr=False)
    n_pooled_: Ints = field(init=False, repr=False)

    def complexity(self, option: str, value: Any) -> float:
        return -float(value)

    def learn(self, data: Dataset, seed: int) -> None:
        x = self.choose(data)
        columns, self.codes_, n_pooled = [], [], []
        for codes, column in zip(x.T, self.chosen(data), strict=True):
            n_levels = len(column.levels)
            counts = np.bincount(codes[codes < n_levels].astype(np.intp), minlength=n_levels)
            sizes = counts if self.threshold >= 1 else counts / max(counts.sum(), 1)
            rare = (sizes < self.threshold) | (counts == 0)
            stays = ~rare & np.array([level != "other" for level in column.levels], dtype=bool)
            kept = tuple(level for level, keep in zip(column.levels, stays, strict=True) if keep)
            n_pooled.append(int((rare & (counts > 0)).sum()))
            columns.append(with_levels(column, (*kept, "other"), column.ordered and stays.all()))
            self.codes_.append(np.append(np.where(stays, stays.cumsum() - 1, len(kept)), len(kept)))
        self.columns_, self.n_pooled_ = tuple(columns), np.array(n_pooled, dtype=np.int64)

    def transform(self, data: Dataset) -> Dataset:
        given = self.values(data)
        pooled = np.empty_like(given)
        for at, (column, codes) in enumerate(zip(self.chosen(data), self.codes_, strict=True)):
            data = remark_on_new_labels(data, given[:, at], column)
            pooled[:, at] = codes[np.fmin(given[:, at], len(codes) - 1).astype(np.intp)]
        return self.recode(data, np.where(np.isnan(given), np.nan, pooled), self.columns_)

    def describe(self) -> str:
        if not self.n_pooled_.any():
            return f"found no rare levels in {some(self.names_)}"
        pooled = count(int(self.n_pooled_.sum()), "level")
        rows = (
            f"{self.threshold:g} rows"
            if self.threshold >= 1
            else f"{100 * self.threshold:g}% of the rows"
        )
        return f"pooled {pooled} with under {rows}, in {some(self.names_where(self.n_pooled_ > 0))}"

    def check_state(self) -> None:
        for codes, column in zip(
            getattr(self, "codes_", ()), getattr(self, "columns_", ()), strict=True
        ):
            require(
                len(codes) and (codes >= 0).all() and (codes < len(column.levels)).all(), "levels"
            )


def with_levels(column: Column, levels: tuple[Any, ...], ordered: Any) -> Column:
    return Column(
        column.name, "category", levels, bool(ordered), column.sources, label=column.label
    )


def remark_on_new_labels(data: Dataset, codes: Floats, column: Column) -> Dataset:
    if not column.other_labels:
        return data
    rows = codes >= len(column.levels)
    return remark_unseen(data, rows, column.name, labels_of(codes[rows], column))
