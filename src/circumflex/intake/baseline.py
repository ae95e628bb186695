"""The user's existing predictions, read as the outcome is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.formula.outcome import OutcomeTerm


@dataclass(frozen=True)
class Baseline:
    """A `prediction` for each of the `known` rows, on the scale of the model's own."""

    name: str
    known: Bools
    prediction: Prediction

    @classmethod
    def read(
        cls, values: pd.Series, frame: pd.DataFrame, term: OutcomeTerm, outcome: Outcome
    ) -> Baseline:
        """The `values` are in the units of the outcome's column, one for each row of `frame`."""
        name = "baseline" if values.name is None else str(values.name)
        is_number = term.is_transformed and not _are_probabilities(values, frame, term, outcome)
        if is_number and "survival" not in outcome.outputs:
            values = term.applied_to(values, frame)
        values = values.rename(name)
        known = np.asarray(values.notna() & ~values.isin([np.inf, -np.inf]))
        if not known.any():
            raise CircumflexError(
                f"The baseline '{name}' has no value in any row. Give predictions of "
                f"'{term.sources[0]}'."
            )
        try:
            return cls(name, known, outcome.read_predictions(values[known]))
        except CircumflexError as error:
            raise CircumflexError(f"The baseline '{name}' cannot be scored. {error}") from None

    def filled(self, null: Prediction) -> Prediction:
        """A prediction for every row: the `null` model's where the user has none."""
        arrays = {name: array.copy() for name, array in null.arrays.items()}
        for name, array in self.prediction.arrays.items():
            arrays[name][self.known] = array
        return Prediction(**arrays)

    def remarks(self, n_missing: int, noun: str) -> list[str]:
        if not n_missing:
            return []
        return [
            f"The baseline '{self.name}' is missing in {count(n_missing, noun)}, where it counts "
            "as the null model."
        ]


def _are_probabilities(
    values: pd.Series, frame: pd.DataFrame, term: OutcomeTerm, outcome: Outcome
) -> bool:
    """For classes such as `price > 100`, shares are not in the units of the price."""

    def are_shares(column: pd.Series) -> bool:
        return column.dtype.kind == "f" and bool(column.dropna().between(0, 1).all())

    source = frame.get(term.sources[0])
    in_its_units = source is not None and are_shares(source)
    return outcome.n_classes == 2 and are_shares(values) and not in_its_units
