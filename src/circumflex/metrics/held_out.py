"""What a user's metric is given."""

from functools import cached_property
from typing import Any

import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.metrics.answers import Answers


class HeldOut:
    """One candidate's predictions for held-out rows, with real labels.

    Each member is a copy made on first use, so a function may change it freely.
    """

    def __init__(self, answers: Answers, candidate: int, entries: Array) -> None:
        self._answers = answers
        self._prediction = answers.prediction[candidate]
        self._entries = entries

    @cached_property
    def observed(self) -> Array:
        """The true outcome of each row."""
        return self._labelled(self._answers.observed)

    @cached_property
    def predicted(self) -> Array:
        """The predicted class or number of each row."""
        return self._labelled(self._prediction.values)

    @cached_property
    def probabilities(self) -> pd.DataFrame | None:
        """A table with a column per class, or None."""
        shares = self._prediction.probabilities
        if shares is None:
            return None
        return pd.DataFrame(shares[self._entries], columns=list(self._answers.outcome.classes))

    @cached_property
    def survival(self) -> pd.DataFrame | None:
        """The chance of no event, with a column per time, or None."""
        curves = self._prediction.arrays.get("survival")
        places = self._answers.outcome.places
        return None if curves is None else pd.DataFrame(curves[self._entries], columns=places)

    @cached_property
    def weights(self) -> Floats | None:
        """The weight of each row, or None."""
        weights = self._answers.weights
        return None if weights is None else weights[self._entries]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The outcome's labels, if it has any."""
        return self._answers.outcome.classes

    @property
    def positive(self) -> Any:
        """The event class of two. None for other outcomes."""
        outcome = self._answers.outcome
        return outcome.classes[outcome.positive] if outcome.n_classes == 2 else None

    def _labelled(self, values: Array) -> Array:
        outcome, chosen = self._answers.outcome, values[self._entries]
        return outcome.labels(chosen) if outcome.classes else chosen
