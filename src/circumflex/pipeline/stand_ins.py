"""Letting new rows leave out the columns that a model came to ignore."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.state import storable
from circumflex.core.step import Step


@storable("stand_ins")
@dataclass(eq=False)
class StandIns(Step):
    """A first step that gives each ignored column, of the training `columns`, one of `values`.

    A row that lacks all the other columns is flagged, unless training `had_empty_rows` like it.
    """

    name = "standIns"

    columns: tuple[Column, ...]
    values: dict[str, float]
    had_empty_rows: bool = True

    @classmethod
    def of(cls, data: Dataset, ignored: list[str]) -> StandIns:
        """The middle value of each, which every formula term can take."""
        positions = [at for at, name in enumerate(data.names) if name in ignored]
        cells = np.sort(data.cells(positions), axis=0)
        middle = cells[(~np.isnan(cells)).sum(axis=0) // 2, np.arange(len(positions))].tolist()
        values = {data.names[at]: value for at, value in zip(positions, middle, strict=True)}
        used = data.cells([at for at, name in enumerate(data.names) if name not in values])
        columns = tuple(column.without_rows() for column in data.columns)
        return cls(columns, values, bool(np.isnan(used).all(axis=1).any()))

    @cached_property
    def _row(self) -> tuple[Floats, Bools]:
        """The stand-ins in their places, and where the other columns go."""
        row = [self.values.get(column.name, np.nan) for column in self.columns]
        return np.array(row), np.array([c.name not in self.values for c in self.columns])

    def transform(self, data: Dataset) -> Dataset:
        if data.n_columns == len(self.columns):
            return data
        given = iter(data.columns)
        row, kept = self._row
        x = np.tile(row, (len(data), 1))
        x[:, kept] = data.dense().x
        columns = [c if c.name in self.values else next(given) for c in self.columns]
        if not self.had_empty_rows:
            empty = np.asarray(np.isnan(x[:, kept]).all(axis=1))
            data = data.flag(empty, "every predictor in use is missing")
        return replace(data, x=x, columns=tuple(columns))
