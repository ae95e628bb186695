"""What a model expects of a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.outcome import Outcome
from circumflex.core.state import storable
from circumflex.formula.outcome import OutcomeTerm
from circumflex.resampling.windows import time_column
from circumflex.tables.encoding import by_position, encode, encode_column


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
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    baseline: str | None = None
    #: The user said that the rows are independent, even equal ones.
    independent: bool = False
    #: Those of "weights", "groups" and "time" that were given as values, and not by a name.
    unnamed_roles: tuple[str, ...] = ()
    #: The last time of the training rows, and the usual step from one to the next.
    time_scale: tuple[float, float] | None = None

    @cached_property
    def needed(self) -> tuple[Column, ...]:
        """The columns that new rows must have."""
        return tuple(column for column in self.columns if column.name not in self.unused)

    def frame(self, new: Any) -> pd.DataFrame:
        return by_position(new, self.table_names)

    def steps_ahead(self, frame: pd.DataFrame) -> Floats:
        """How many periods after the training rows each row lies; without times, its position."""
        if self.time_scale is None or self.time not in frame:
            return np.arange(1, len(frame) + 1, dtype=np.float64)
        last, step = self.time_scale
        times = encode_column(frame[self.time], time_column(frame[self.time]))
        return np.asarray((times - last) / step, np.float64)

    def rows(self, frame: pd.DataFrame) -> Dataset:
        """New rows, as a predictor takes them."""
        return replace(encode(frame, self.needed), outcome=self.outcome)
