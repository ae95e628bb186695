"""An outcome that is a number, of which the mean is wanted, or some quantiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.method import Parameter
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Constant, Outcome, OutcomeRequest, Task
from circumflex.core.state import require, storable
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
        if outcome.dated or y.min() < 0:
            return outcome, y
        if (y == np.round(y)).all():
            return replace(outcome, power=1.0), y
        return replace(outcome, power=2.0 if y.min() > 0 else 1.5), y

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
            return Constant(np.array([mean]))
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

    def express(self, row: Row) -> Answer:
        if self.is_rate:
            return row.answer([expressing.exp(row.offset) * self.level])
        return row.answer([row.offset + self.level])

    def __str__(self) -> str:
        return f"Predicts {self.level:.7g} {'times exp(offset)' if self.is_rate else '+ offset'}"


def require_finite(numbers: Floats, name: str) -> None:
    if infinite := int(np.isinf(numbers).sum()):
        raise CircumflexError(
            f"The outcome '{name}' is infinite in {count(infinite, 'row')}. Correct those rows."
        )


_QUANTILE = Parameter("quantiles", 0.5, kind=float, above=0, high=1 - 1e-9)
_USUAL = (0.1, 0.5, 0.9)
_LEAST_ERROR = 1e-3


@storable("quantile_outcome")
@dataclass(frozen=True)
class Quantiles(Numbers):
    """A number's `quantiles`, in rising order. A prediction's value is its median."""

    task: ClassVar[Task] = "quantiles"
    outputs: ClassVar[tuple[str, ...]] = ("quantiles",)
    metrics: ClassVar[tuple[str, ...]] = ("Pinball", "MAE")
    keywords: ClassVar[tuple[str, ...]] = ("quantiles",)

    quantiles: tuple[float, ...] = _USUAL

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        asked = "quantiles" in request.keywords and request.task in (None, "regression")
        return asked or request.task == cls.task

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        given = np.ravel(request.keywords.get("quantiles", _USUAL)).tolist()
        if not given:
            raise CircumflexError(
                f"{keyword('quantiles')} is empty. Give some, such as [0.1, 0.5, 0.9]."
            )
        outcome, y = super().read(request)
        return replace(outcome, quantiles=tuple(sorted(set(map(_QUANTILE.check, given))))), y

    @property
    def noun(self) -> str:
        return f"a number's quantiles ({', '.join(f'{each:g}' for each in self.quantiles)})"

    @property
    def middle(self) -> str:
        """What a prediction's value is: the median, or what comes nearest to it."""
        if 0.5 in self.quantiles:
            return "the median of"
        below, above = ([q for q in self.quantiles if (q < 0.5) == side] for side in (True, False))
        if below and above:
            return f"a point between the {below[-1]:g} and {above[0]:g} quantiles of"
        return f"the {(below[-1] if below else above[0]):g} quantile of"

    def answer(self, quantiles: Floats) -> Prediction:
        """From (..., rows, quantiles). They are sorted, so that they never cross."""
        quantiles = np.sort(quantiles, axis=-1)
        return Prediction(quantiles @ median_weights(self.quantiles), quantiles=quantiles)

    def express(self, numbers: list[Expression]) -> Answer:
        numbers = expressing.in_rising_order(numbers)
        return Answer(graph.linear(numbers, median_weights(self.quantiles)), numbers)

    def null_model(self, data: Dataset) -> Model:
        weights = data.usable_weights
        found = np.quantile(data.y, self.quantiles, weights=weights, method="inverted_cdf")
        return Constant(np.asarray(found))

    def smooth_metric(self, prediction: Prediction) -> str:
        return "Pinball"

    def as_numbers(self, prediction: Prediction) -> Floats:
        if "quantiles" in prediction.arrays:
            return prediction.arrays["quantiles"]
        return prediction.values[..., None].repeat(len(self.quantiles), -1)

    def from_numbers(self, numbers: Floats) -> Prediction:
        """One number in a row, as from `targets`, stands for all of its quantiles."""
        return self.answer(np.broadcast_to(numbers, (*numbers.shape[:-1], len(self.quantiles))))

    def error_weights(self, errors: Floats) -> Floats:
        """For the pinball loss. An error near zero counts as a small one, or it would rule."""
        sizes, levels = np.abs(errors), np.array(self.quantiles)
        least = _LEAST_ERROR * sizes.mean() or 1.0
        return np.asarray(np.where(errors < 0, levels, 1 - levels) / np.maximum(sizes, least))

    def read_predictions(self, values: Any) -> Prediction:
        return self.answer(self.as_numbers(super().read_predictions(values)))

    def output_columns(self, prediction: Prediction) -> dict[Any, Array]:
        return dict(zip(self.quantiles, self.as_numbers(prediction).T, strict=True))

    def check_state(self) -> None:
        require(len(self.quantiles) > 0, "the quantiles")


def median_weights(levels: Any) -> Floats:
    """The weights that give the median, or the nearest to it, from these rising quantiles."""
    return np.array([np.interp(0.5, levels, one) for one in np.eye(len(levels))])
