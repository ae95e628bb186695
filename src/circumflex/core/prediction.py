"""What a model answers for some rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.state import storable


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predicted numbers or class positions, with class probabilities where there are any.

    For one model, `values` is (rows,) and `probabilities` is (rows, classes), with a column
    for every class of the outcome. For several candidates, both gain a first axis.
    A model that cannot predict a row answers NaN there, and says why with `note`.
    """

    values: Array
    probabilities: Floats | None = None

    @classmethod
    def from_probabilities(cls, probabilities: Floats) -> Prediction:
        """The likeliest class of each row. A tie goes to the first."""
        return cls(probabilities.argmax(axis=-1), probabilities)

    @classmethod
    def stack(cls, predictions: Sequence[Prediction]) -> Prediction:
        """The predictions of several candidates, as one."""
        shares = [each.probabilities for each in predictions if each.probabilities is not None]
        return cls(
            np.stack([each.values for each in predictions]),
            np.stack(shares) if len(shares) == len(predictions) else None,
        )

    def __getitem__(self, index: Any) -> Prediction:
        shares = self.probabilities
        return Prediction(self.values[index], None if shares is None else shares[index])


@storable("null_answer")
@dataclass(frozen=True)
class NullAnswer:
    """What a model with no predictors says: the mean, or the commonest class and the shares."""

    value: float
    shares: Floats | None

    @classmethod
    def of(cls, data: Dataset) -> NullAnswer:
        weights = data.weights if data.weights is not None and data.weights.any() else None
        if not data.outcome.classes:
            return cls(float(np.average(data.y, weights=weights)), None)
        totals = np.bincount(data.y, weights, data.outcome.n_classes)
        return cls(int(totals.argmax()), totals / totals.sum())

    def repeated(self, *shape: int) -> Prediction:
        shares = None if self.shares is None else np.tile(self.shares, (*shape, 1))
        return Prediction(np.full(shape, self.value), shares)
