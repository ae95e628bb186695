"""Steps that change nothing, but keep gaps and infinities from passing unnoticed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
        if all_finite(data.x):
            return data
        if not self.allow_gaps:
            data = flag_gaps(data, np.isnan(data.x), data.columns)
        return flag_cells(data, np.isinf(data.x), [f"'{name}' is infinite" for name in data.names])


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
        if all_finite(data.x):
            return data
        watched = data.select(numeric_positions(data.columns, self.only))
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


def flagged(data: Dataset) -> Bools:
    """The rows that have a fault already."""
    rows = np.zeros(len(data), dtype=bool)
    for faulty in data.faults.values():
        rows |= faulty
    return rows


def flag_gaps(data: Dataset, gaps: Bools, columns: Sequence[Column]) -> Dataset:
    """Flag the rows with `gaps` in `columns`, by the name that the user knows."""
    plain = np.array([len(column.sources) == 1 for column in columns], dtype=bool)
    names = [c.sources[0] if len(c.sources) == 1 else c.name for c in columns]
    causes = [f"'{name}' is missing" for name in names]
    # An interaction is named only where none of its sources explains the gap.
    return flag_cells(flag_cells(data, gaps & plain, causes), gaps & ~plain, causes)


def flag_cells(data: Dataset, cells: Bools, causes: Sequence[str]) -> Dataset:
    """Flag the rows of `cells` with their column's cause, unless they have an earlier one."""
    cells = cells & ~flagged(data)[:, None]
    found: dict[str, Bools] = defaultdict(lambda: np.zeros(len(data), dtype=bool), data.faults)
    for position in np.flatnonzero(cells.any(axis=0)).tolist():
        found[causes[position]] = found[causes[position]] | cells[:, position]
    return replace(data, faults=dict(found))
