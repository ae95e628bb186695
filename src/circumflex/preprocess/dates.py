"""The step that makes numbers and categories from dates: `dateParts`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.expressing import Row
from circumflex.core.state import require, storable
from circumflex.formula.expressing import express_calendar_part
from circumflex.formula.expression import Value, calendar_part
from circumflex.preprocess.base import SourceStep, some_columns, substitute, unused_names

_TITLES = {"weekday": "weekday", "month": "month", "dayofyear": "day of year", "hour": "hour"}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


@storable("date_parts")
class DateParts(SourceStep):
    """Adds each date's weekday, month, day of the year and hour, where they vary.

    The weekday and the month are categories. The date itself stays, for the trend.
    """

    name = "dateParts"

    #: The place of a date among this step's columns, and the part of it.
    parts_: list[tuple[int, str]]
    columns_: tuple[Column, ...]

    def takes(self, column: Column) -> bool:
        return column.kind == "date"

    def learn(self, data: Dataset, seed: int) -> None:
        x, made = self.choose(data), []
        self.parts_ = []
        for at, date in enumerate(self.chosen(data)):
            for part, title in _TITLES.items():
                value = _part(part, x[:, at])
                if np.fmax.reduce(value.numbers) > np.fmin.reduce(value.numbers):
                    self.parts_.append((at, part))
                    name, label = f"{date.name}_{part}", f"{date.name} ({title})"
                    made.append(replace(value.column, name=name, sources=date.sources, label=label))
        names = unused_names([column.name for column in made], data.names)
        self.columns_ = tuple(replace(c, name=name) for c, name in zip(made, names, strict=True))

    def transform(self, data: Dataset) -> Dataset:
        if not self.parts_:
            return data
        x = self.values(data)
        values = np.column_stack([_part(part, x[:, at]).numbers for at, part in self.parts_])
        return substitute(data, self.positions_[:0], values, self.columns_)

    def express(self, row: Row) -> Row:
        dates, made = row.at(self.positions_), []
        for at, part in self.parts_:
            value = express_calendar_part(part, dates[at])
            made.append(value - 1 if part == "month" else value)
        return row.with_values([*row.values, *made])

    def describe(self) -> str:
        return f"added {some_columns([column.name for column in self.columns_])}"

    def check_state(self) -> None:
        for at, part in self.parts_:
            require(0 <= at < len(self.names_) and part in _TITLES, "date parts")


def _part(part: str, days: Floats) -> Value:
    value = calendar_part(part, Value(days, Column("", "date")))
    return Value(value.numbers - 1, Column("", "category", _MONTHS)) if part == "month" else value
