"""An outcome that is a number, of which some quantiles are wanted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.method import Parameter
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import ConstantNumbers, OutcomeRequest, Task
from circumflex.core.state import require, storable
from circumflex.outcomes.numbers import Numbers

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
        middle = [np.interp(0.5, self.quantiles, one) for one in np.eye(len(self.quantiles))]
        return Prediction(quantiles @ middle, quantiles=quantiles)

    def null_model(self, data: Dataset) -> Model:
        weights = data.usable_weights
        found = np.quantile(data.y, self.quantiles, weights=weights, method="inverted_cdf")
        return ConstantNumbers(np.asarray(found))

    def smooth_metric(self, prediction: Prediction) -> str:
        return "Pinball"

    def as_numbers(self, prediction: Prediction) -> Floats:
        given = prediction.arrays.get("quantiles")
        return (
            prediction.values[..., None].repeat(len(self.quantiles), -1) if given is None else given
        )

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
