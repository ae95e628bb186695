"""What a model expects of a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from circumflex.core.dataset import Column, Dataset
from circumflex.core.outcome import Outcome
from circumflex.core.state import storable
from circumflex.formula.outcome import OutcomeTerm
from circumflex.tables.encoding import by_position, encode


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

    @cached_property
    def needed(self) -> tuple[Column, ...]:
        """The columns that new rows must have."""
        return tuple(column for column in self.columns if column.name not in self.unused)

    def frame(self, new: Any) -> pd.DataFrame:
        return by_position(new, self.table_names)

    def rows(self, frame: pd.DataFrame) -> Dataset:
        """New rows, as a predictor takes them."""
        return replace(encode(frame, self.needed), outcome=self.outcome)
