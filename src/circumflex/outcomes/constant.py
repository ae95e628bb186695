"""The null model of numbers and of classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import Model, Prediction
from circumflex.core.state import require, storable


@storable("null_answer")
@dataclass(frozen=True)
class Constant(Model):
    """A model with one answer: the mean, or the commonest class with the classes' `shares`."""

    value: float
    shares: Floats | None = None

    def predict_dataset(self, data: Dataset) -> Prediction:
        shares = None if self.shares is None else np.tile(self.shares, (len(data), 1))
        return Prediction(np.full(len(data), self.value), shares)

    def check_state(self) -> None:
        require(self.shares is None or 0 <= self.value < len(self.shares), "the commonest class")
