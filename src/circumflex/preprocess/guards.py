"""Steps that change nothing, but keep gaps and infinities from passing unnoticed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import unknown
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.preprocess.base import all_finite, numeric_positions


@storable("guard")
@dataclass(eq=False)
class Guard(Step):
    """Flags the rows that hold an infinity or, unless they are allowed, a gap."""

    name = "guard"

    allow_gaps: bool = False

    @property
    def learns(self) -> bool:
        return False

    def transform(self, data: Dataset) -> Dataset:
        if all_finite(data.stored):
            return data
        if not self.allow_gaps:
            data = flag_gaps(data, np.isnan(data.stored), data.columns)
        infinite = data.rows_by_column(np.isinf(data.stored))
        return _flag(
            data, [(f"'{data.columns[at].name}' is infinite", rows) for at, rows in infinite]
        )


@storable("gap_guard")
@dataclass(eq=False)
class GapGuard(Step):
    """Flags the rows with a gap in the numeric columns that the next step would mix."""

    name = "guard"

    only: tuple[str, ...] | None = None

    @property
    def learns(self) -> bool:
        return False

    def transform(self, data: Dataset) -> Dataset:
        if all_finite(data.stored):
            return data
        watched = data.select(numeric_positions(data.columns, self.only)).dense()
        return flag_gaps(data, np.isnan(watched.x), watched.columns)


@storable("column_check")
@dataclass(eq=False)
class ColumnCheck(Step):
    """Refuses a name, in a step's list of columns, that selects nothing."""

    name = "guard"

    wanted: tuple[str, ...] = ()

    @property
    def learns(self) -> bool:
        return False

    def learn(self, data: Dataset, seed: int) -> None:
        known = {name: None for column in data.columns for name in (*column.sources, column.name)}
        for name in self.wanted:
            if name not in known:
                raise unknown("predictor", name, known, "in the columns of a preprocessing step")

    def transform(self, data: Dataset) -> Dataset:
        return data


@storable("densify")
@dataclass(eq=False)
class Densify(Step):
    """Stands before the first step or method that cannot take a sparse matrix."""

    name = "guard"

    @property
    def learns(self) -> bool:
        return False

    def transform(self, data: Dataset) -> Dataset:
        return data.dense()


def flagged(data: Dataset) -> Bools:
    """The rows that have a fault already."""
    rows = np.zeros(len(data), dtype=bool)
    for faulty in data.faults.values():
        rows |= faulty
    return rows


def flag_gaps(data: Dataset, gaps: Bools, columns: Sequence[Column]) -> Dataset:
    """Flag the rows with `gaps` in `columns`, by the name that the user knows."""
    found = [(columns[at], rows) for at, rows in _by_column(data, gaps)]
    # A missing text is one with no words.
    found = [(column, rows) for column, rows in found if column.kind != "text"]
    plain = [(f"'{c.sources[0]}' is missing", rows) for c, rows in found if len(c.sources) == 1]
    mixed = [(f"'{c.name}' is missing", rows) for c, rows in found if len(c.sources) != 1]
    # An interaction is named only where none of its sources explains the gap.
    return _flag(_flag(data, plain), mixed)


def flag_cells(data: Dataset, cells: Bools, causes: Sequence[str]) -> Dataset:
    """Flag the rows of `cells` with their column's cause, unless they have an earlier one."""
    return _flag(data, [(causes[at], rows) for at, rows in _by_column(data, cells)])


def _by_column(data: Dataset, cells: Bools) -> Iterator[tuple[int, Bools]]:
    """`cells` is a matrix, or else marks the entries of `data`, which is then sparse."""
    if cells.ndim == 1:
        return data.rows_by_column(cells)
    return ((at, cells[:, at]) for at in np.flatnonzero(cells.any(axis=0)).tolist())


def _flag(data: Dataset, causes: list[tuple[str, Bools]]) -> Dataset:
    sound = ~flagged(data)
    for cause, rows in causes:
        data = data.flag(rows & sound, cause)
    return data
