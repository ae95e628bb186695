"""What a model expects of a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.notes import Cause
from circumflex.core.outcome import Outcome
from circumflex.core.state import storable
from circumflex.formula.outcome import OutcomeTerm
from circumflex.resampling.schemes import time_column
from circumflex.tables.column_types import describe_column
from circumflex.tables.encoding import encode, encode_column
from circumflex.tables.frames import by_position


@dataclass(frozen=True)
class Role:
    """What a column may be for, other than to predict from.

    `describe` gives the column's type, where new files must be read with the same one.
    """

    stays_in_dot: bool
    needed_to_refit: bool
    describe: Callable[[pd.Series], Column] | None


#: By the keyword that gives each.
ROLES = {
    "weights": Role(stays_in_dot=False, needed_to_refit=True, describe=describe_column),
    "groups": Role(stays_in_dot=False, needed_to_refit=True, describe=None),
    "time": Role(stays_in_dot=True, needed_to_refit=True, describe=time_column),
    "baseline": Role(stays_in_dot=True, needed_to_refit=False, describe=describe_column),
}


@storable("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a model's table, and what each is for.

    `columns` are the predictors' sources, of which the model came to ignore the `unused`.
    `table_names` are all columns of the training table. `reading` says how its file spelled them.
    """

    formula: str
    columns: tuple[Column, ...]
    table_names: tuple[str, ...]
    term: OutcomeTerm
    outcome: Outcome
    outcome_columns: tuple[Column, ...] = ()
    #: The column of each role that was given. True stands for values that were no column, and
    #: False for `groups=False`.
    roles: dict[str, str | bool] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    #: The last time of the training rows, and the usual step from one to the next.
    time_scale: tuple[float, float] | None = None
    #: A category's rare labels are one last level, `RARE`, which unknown ones join.
    pools_rare_labels: bool = False
    #: What the roles' columns held, where that has no labels.
    role_columns: tuple[Column, ...] = ()
    #: The periods for which a predictor that is the outcome's own past is known ahead.
    shortest_lag: int | None = None

    @cached_property
    def needed(self) -> tuple[Column, ...]:
        """The columns that new rows must have."""
        return tuple(column for column in self.columns if column.name not in self.unused)

    def frame(self, new: Any) -> pd.DataFrame:
        return by_position(new, self.table_names)

    def column_for(self, role: str) -> str | None:
        name = self.roles.get(role)
        return name if isinstance(name, str) else None

    def read_as(self, *roles: str) -> list[Column | str]:
        """How to read the columns of these roles from a file: as in training, or else by name."""
        typed = {column.name: column for column in (*self.role_columns, *self.columns)}
        return [typed.get(name, name) for name in map(self.column_for, roles) if name is not None]

    def steps_ahead(self, frame: pd.DataFrame) -> Floats:
        """How many periods after the training rows each row lies; NaN where it has no time."""
        time = self.column_for("time")
        if self.time_scale is None or time not in frame:
            return np.full(len(frame), np.nan)
        last, step = self.time_scale
        typed = (column for column in self.role_columns if column.name == time)
        column = next(typed, None) or time_column(frame[time])
        return self.within_lag((encode_column(frame[time], column) - last) / step)

    def within_lag(self, steps: Array) -> Array:
        """A row that is given its own lag is predicted from no further back than that."""
        return steps if self.shortest_lag is None else np.minimum(steps, self.shortest_lag)

    def rows(self, frame: pd.DataFrame) -> Dataset:
        """New rows, as a predictor takes them."""
        data = self.outcome.locate(replace(encode(frame, self.needed), outcome=self.outcome))
        return _with_unknown_as_rare(data) if self.pools_rare_labels else data


def _with_unknown_as_rare(data: Dataset) -> Dataset:
    known = {}
    for at, column in enumerate(data.columns):
        if column.other_labels and column.is_pooled:
            cause = Cause.new_labels(column.name, column.other_labels, "seldom or never")
            data = data.remark(data.x[:, at] >= len(column.levels), cause)
            if not column.worded:
                known[at] = column.without_rows()
    return data.recoded(known)
