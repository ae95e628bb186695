"""An outcome that is a number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Constant, Outcome, OutcomeRequest
from circumflex.core.state import storable
from circumflex.tables.column_types import describe_column
from circumflex.tables.encoding import encode_column

_LARGEST_EXPONENT = 700


@storable("number_outcome")
@dataclass(frozen=True)
class Numbers(Outcome):
    """A regression's outcome. `y` is float64, in days since 1970 if it is `dated`.

    Its deviance takes the variance to grow as this `power` of the mean: 1 for counts (Poisson),
    2 for positive amounts (gamma), 1.5 for amounts with zeros (Tweedie), and otherwise 0.
    """

    dated: bool = False
    power: float = 0.0

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        return request.task in (None, cls.task)

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        name, values = request.name, request.values
        if request.positive is not None:
            raise CircumflexError(
                f"{keyword('positive')} names a class, and this is a regression. Leave it out."
            )
        column = describe_column(values.rename(name))
        if any(isinstance(level, str) for level in column.levels):
            raise CircumflexError(
                f"Regression needs numbers, and the outcome '{name}' holds labels such as "
                f"{listing(column.levels, 3)}. Leave out {keyword('task')}, or convert the column."
            )
        outcome, y = cls(name, dated=column.kind == "date").read_new(values)
        if np.ptp(y) == 0:
            raise CircumflexError(
                f"The outcome '{name}' is {values.iloc[0]} in every row, so there is nothing to "
                "learn."
            )
        whole, least = bool((y == np.round(y)).all()), y.min()
        power = 0 if least < 0 or outcome.dated else 1 if whole else 2 if least > 0 else 1.5
        return replace(outcome, power=float(power)), y

    def read_new(self, values: Any) -> tuple[Self, Array]:
        y = encode_column(values, Column(self.name, "date" if self.dated else "number"))
        require_finite(y, self.name)
        return self, y

    def read_again(self, values: Any) -> tuple[Self, Array]:
        outcome, y = super().read_again(values)
        # The deviance stays the same measure, unless these rows have values that it cannot take.
        fits = y.min() > 0 if self.power == 2 else y.min() >= 0
        return replace(outcome, power=self.power if fits else outcome.power), y

    def null_model(self, data: Dataset) -> Model:
        weights = data.usable_weights
        mean = float(np.average(data.y, weights=weights))
        if data.offset is None:
            return Constant(mean)
        models = [OffsetMean(mean, float(np.average(data.y - data.offset, weights=weights)), False)]
        if data.y.min() >= 0 and np.abs(data.offset).max() < _LARGEST_EXPONENT:
            exposure = float(np.average(np.exp(data.offset), weights=weights))
            models.append(OffsetMean(mean, mean / exposure, True))

        def squared_error(model: OffsetMean) -> float:
            with np.errstate(over="ignore"):
                misses = np.square(model.predict_dataset(data).values - data.y)
            return float(np.average(misses, weights=weights))

        return min(models, key=squared_error)


@storable("offset_mean")
@dataclass(frozen=True)
class OffsetMean(Model):
    """The null model beside an offset: `level` plus it or, for a rate, times its exponential.

    A row whose offset is unknown gets the `mean`.
    """

    mean: float
    level: float
    is_rate: bool

    def predict_dataset(self, data: Dataset) -> Prediction:
        offset = np.nan if data.offset is None else data.offset
        values = self.level * np.exp(offset) if self.is_rate else self.level + offset
        return Prediction(np.where(np.isfinite(values), values, np.full(len(data), self.mean)))

    def __str__(self) -> str:
        return f"Predicts {self.level:.7g} {'times exp(offset)' if self.is_rate else '+ offset'}"


def require_finite(numbers: Floats, name: str) -> None:
    if infinite := int(np.isinf(numbers).sum()):
        raise CircumflexError(
            f"The outcome '{name}' is infinite in {count(infinite, 'row')}. Correct those rows."
        )
