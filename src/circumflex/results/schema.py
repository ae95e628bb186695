"""What a model expects of a table, and how its answers are labelled."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset, Outcome
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.state import storable
from circumflex.formula.outcome import OutcomeTerm
from circumflex.tables.encoding import by_position, encode, encode_column, level_key


@storable("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """`columns` are the predictors' sources, and `table_names` all columns of the training table.

    `categories` is set where the outcome was categorical. `reading` says how the training file
    spelled its columns. `stand_ins` gives a value for each column that the model came to ignore.
    """

    formula: str
    columns: tuple[Column, ...]
    table_names: tuple[str, ...]
    term: OutcomeTerm
    outcome: Outcome
    outcome_columns: tuple[Column, ...] = ()
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    weights: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    stand_ins: dict[str, float] = field(default_factory=dict)

    @property
    def needed(self) -> tuple[Column, ...]:
        """The columns that new rows must have."""
        return tuple(column for column in self.columns if column.name not in self.stand_ins)

    def frame(self, new: Any) -> pd.DataFrame:
        return by_position(new, self.table_names)

    def completed(self, data: Dataset) -> Dataset:
        """Rows with the `needed` columns, as the model's first step takes them."""
        if not self.stand_ins:
            return replace(data, outcome=self.outcome)
        x = np.tile([self.stand_ins.get(c.name, np.nan) for c in self.columns], (len(data), 1))
        x[:, [column.name not in self.stand_ins for column in self.columns]] = data.x
        return Dataset(x, self.columns, outcome=self.outcome)

    def predictors(self, frame: pd.DataFrame) -> Dataset:
        return encode(frame, self.needed)

    def observed(self, values: pd.Series) -> tuple[Outcome, Floats]:
        """New rows' outcomes as numbers or class positions, with NaN where there is none.

        Classes that training never saw are added, so that their rows count as errors.
        """
        outcome = self.outcome
        if not outcome.classes:
            kind = self.outcome_columns[0].kind if self.outcome_columns else "number"
            dated = kind == "date" and not self.term.is_transformed
            return outcome, encode_column(
                values, Column(outcome.name, "date" if dated else "number")
            )
        known = {level_key(label) for label in outcome.classes}
        if set(map(type, outcome.classes)) == {bool}:
            return outcome, encode_column(values, Column(outcome.name, "boolean"))
        unseen = [key for key in map(level_key, values.dropna().unique()) if key not in known]
        if unseen and outcome.n_classes == 2:
            raise CircumflexError(
                f"The outcome '{outcome.name}' holds {listing(unseen, 3)}, but the model's classes "
                f"are {listing(outcome.classes)}. Correct those rows, or leave them out."
            )
        outcome = replace(outcome, classes=(*outcome.classes, *unseen))
        return outcome, encode_column(values, Column(outcome.name, "category", outcome.classes))

    def labelled(self, values: Array, missing: Array | None = None) -> Any:
        """Predictions in the outcome's own type."""
        gaps = np.zeros(len(values), dtype=bool) if missing is None else missing
        if not self.outcome.classes:
            return np.where(gaps, np.nan, values)
        if self.categories is not None:
            codes = np.where(gaps, -1, values)
            return pd.Categorical.from_codes(codes, list(self.outcome.classes), self.ordered)
        labels = pd.Series(self.outcome.labels(values))
        return labels.convert_dtypes().mask(gaps).array if gaps.any() else labels.array
