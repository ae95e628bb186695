"""Adjustments that make probabilities mean what they say: recalibration, a temperature,
and undoing sampling.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.expressing import Answer
from circumflex.core.graph import Expression
from circumflex.core.method import CLASSIFICATION
from circumflex.core.model import LinearInLogHazard, LinearInLogOdds, Model, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.state import require, storable
from circumflex.metrics import calibration
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.hazards import HazardMap

CALIBRATIONS = ("logistic", "isotonic", "intercept")
_ROUNDING = 1e-15


@storable("calibration_map")
@dataclass(frozen=True, eq=False)
class CalibrationMap:
    """From one class's probability to a better one: a line in the log-odds, or else steps.

    Probabilities count as no nearer to 0 or 1 than `least`, which matters for a model that votes.
    """

    least: float
    intercept: float = 0.0
    slope: float = 1.0
    steps: Floats | None = None

    @classmethod
    def of(cls, rows: ScoredRows, kind: str) -> CalibrationMap:
        is_certain = (rows.score == 0) | (rows.score == 1)
        least = calibration.least_probability(rows.score) if is_certain.any() else _ROUNDING
        if not rows.has_both_classes:
            return cls(least)
        if kind == "isotonic":
            from sklearn.isotonic import IsotonicRegression

            # No number of rows shows that an event is impossible, or certain.
            floor = 0.5 / (len(rows) + 1)
            fit = IsotonicRegression(y_min=floor, y_max=1 - floor)
            fit.fit(rows.score, rows.events.astype(np.float64), rows.weights)
            return cls(least, steps=np.array([fit.X_thresholds_, fit.y_thresholds_]))
        intercept, slope = (each.value for each in calibration.calibration_line(rows))
        if kind == "logistic" and math.isfinite(slope):
            if slope > 0:
                return cls(least, intercept, slope)
            # A falling line would turn the model round, on the strength of noise.
            rate = np.average(rows.events, weights=rows.weights)
            return cls(least, math.log(rate / (1 - rate)), 0)
        return cls(least, calibration.calibration_in_the_large(rows).value)

    def __call__(self, chances: Floats) -> Floats:
        if self.steps is not None:
            return np.asarray(np.interp(chances, self.steps[0], self.steps[1]))
        odds = calibration.log_odds(chances, self.least)
        return calibration.chances(self.intercept + self.slope * odds)

    def express(self, chance: Expression) -> Expression:
        if self.steps is not None:
            return expressing.interpolate(graph.named(chance, "uncalibrated"), *self.steps)
        held = expressing.clip(graph.named(chance, "uncalibrated"), self.least, 1 - self.least)
        log_odds = graph.call("log", held / (1 - held))
        if (link := expressing.named_log_odds(chance)) is not None:
            # A reader needs the bounds only if a probability at one is not 0 or 1 to six places.
            most = min(-math.log(self.least), expressing.MOST_LOG_ODDS)
            is_idle = self.slope * most - abs(self.intercept) > 15
            log_odds = link if is_idle else expressing.clip(link, -most, most)
        line = graph.linear([log_odds], [self.slope], self.intercept)
        return expressing.expit(graph.named(line, "recalibrated_log_odds"))

    def check_state(self) -> None:
        require(self.steps is None or (len(self.steps) == 2 and self.steps.size), "a calibration")


@storable("recalibration")
@dataclass(frozen=True, eq=False)
class Recalibration(Adjustment):
    """New probabilities, by one of the `CALIBRATIONS`. Of many classes, each faces the rest.

    For a time to an event, it learns new `hazards` in place of `maps`.
    """

    stage: ClassVar[int] = 3
    keeps_order: ClassVar[bool] = True
    needs_outputs: ClassVar[bool] = True
    undoes_overfitting: ClassVar[bool] = True

    kind: str = "logistic"
    maps: list[CalibrationMap] = field(default_factory=list)
    hazards: HazardMap | None = None

    def check(self, outcome: Outcome) -> None:
        if outcome.task != "survival":
            subject = "Recalibration is for classes or a time to an event"
            outcome.require(CLASSIFICATION, subject, outcome.what_to_ask)
        elif self.kind == "isotonic":
            raise CircumflexError(
                f"An isotonic recalibration is for classes, and '{outcome.name}' is "
                f"{outcome.noun}. Use 'intercept', or 'logistic' for a slope too."
            )

    def widened(self, outcome: Outcome) -> Outcome:
        return outcome if self.hazards is None else self.hazards.widened(outcome)

    def learn(self, held_out: PredictedRows) -> Self:
        if not held_out.outcome.classes:
            return replace(self, hazards=HazardMap.of(held_out, self.kind == "logistic"))
        rows = [ScoredRows.from_predictions(held_out, event) for event in _events(held_out.outcome)]
        return replace(self, maps=[CalibrationMap.of(each, self.kind) for each in rows])

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        if self.hazards is not None:
            return self.hazards.apply(prediction, outcome)
        if prediction.probabilities is None or not self.maps:
            return prediction
        pairs = zip(self.maps, _events(outcome), strict=True)
        columns = [each(prediction.probabilities[..., event]) for each, event in pairs]
        if len(columns) == 1:
            columns.insert(1 - outcome.positive, 1 - columns[0])
        chances = np.stack(columns, axis=-1)
        return outcome.from_numbers(chances / chances.sum(axis=-1, keepdims=True))

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        if self.hazards is not None:
            return self.hazards.express(answer, outcome)
        if not self.maps:
            return answer
        pairs = zip(self.maps, _events(outcome), strict=True)
        chances = [each.express(answer.numbers[event]) for each, event in pairs]
        if len(chances) > 1:
            return outcome.express(expressing.shares_of(chances))
        chances.insert(1 - outcome.positive, 1 - chances[0])
        return outcome.express(chances)

    def threshold(self, earlier: float, outcome: Outcome) -> float:
        return 0.5

    def fold_into(self, model: Model, outcome: Outcome, has_offset: bool) -> Model | None:
        """A slope would scale an offset too, which has no coefficient."""
        if (new := self.hazards) is not None:
            if not isinstance(model, LinearInLogHazard) or (has_offset and new.slope != 1):
                return None
            return model.with_log_hazard(new.time, new.intercept, new.slope)
        if (line := self._only_line) is None or not isinstance(model, LinearInLogOdds):
            return None
        if has_offset and line.slope != 1:
            return None
        multipliers = np.ones(2)
        multipliers[outcome.positive] = math.exp(line.intercept)
        return model.with_odds_multiplied(multipliers, line.slope)

    def describe(self, outcome: Outcome) -> str:
        if self.hazards is not None:
            return self.hazards.describe()
        sentence = f"Probabilities are recalibrated ({self.kind})"
        if (line := self._only_line) is None:
            return f"{sentence}."
        equation = f"{line.intercept:.4g} + {line.slope:.4g} times the model's"
        return f"{sentence}: the log-odds become {equation}."

    @property
    def _only_line(self) -> CalibrationMap | None:
        return self.maps[0] if len(self.maps) == 1 and self.maps[0].steps is None else None


def _events(outcome: Outcome) -> list[int]:
    return [outcome.positive] if outcome.n_classes == 2 else list(range(outcome.n_classes))


#: Of the normal prior on the log of a temperature, and the furthest that it may lie from 0.
_TEMPERATURE_SPREAD, _MOST_LOG_TEMPERATURE = 0.3, 1.5
_MOST_CELLS_FOR_A_TEMPERATURE = 100_000


@storable("temperature")
@dataclass(frozen=True, eq=False)
class Temperature(Adjustment):
    """The log-odds of all classes, divided by one number (Guo and others 2017).

    A mean of models that disagree is less sure than it has a right to be. No row's class changes.
    """

    stage: ClassVar[int] = 2
    is_a_choice: ClassVar[bool] = True
    needs_outputs: ClassVar[bool] = True

    temperature: float | None = None

    @property
    def learns(self) -> bool:
        return self.temperature is None

    def learn(self, held_out: PredictedRows) -> Self:
        """The least log loss. Without the prior, a few rows that are all right would give 0."""
        if not self.learns:
            return self
        chances, observed = held_out.prediction.arrays["probabilities"], held_out.observed
        # No temperature helps a row whose class got no probability.
        rows = np.flatnonzero(chances[np.arange(len(chances)), observed] > 0)
        if not len(rows):
            return replace(self, temperature=1.0)
        rows = rows[:: math.ceil(chances.size / _MOST_CELLS_FOR_A_TEMPERATURE)]
        weights, logs = held_out.weights_or_ones[rows], _logs_below_greatest(chances[rows])
        own = logs[np.arange(len(rows)), observed[rows]]

        def loss(log_temperature: float) -> float:
            power = math.exp(-log_temperature)
            each = np.log(np.exp(power * logs).sum(axis=1)) - power * own
            prior = (log_temperature / _TEMPERATURE_SPREAD) ** 2 / 2
            return float(weights @ each / weights.mean() + prior)

        bounds = -_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE
        best = scipy.optimize.minimize_scalar(loss, bounds=bounds)
        return replace(self, temperature=math.exp(best.x))

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        if self.temperature is None or prediction.probabilities is None:
            return prediction
        odds = np.exp(_logs_below_greatest(prediction.probabilities) / self.temperature)
        return prediction.with_arrays(probabilities=odds / odds.sum(axis=-1, keepdims=True))

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        assert self.temperature is not None
        odds = [
            graph.where(each.equals(0), 0, expressing.exp(expressing.log(each) / self.temperature))
            for each in answer.numbers
        ]
        return replace(answer, numbers=expressing.shares_of(odds))

    def fold_into(self, model: Model, outcome: Outcome, has_offset: bool) -> Model | None:
        return None

    def describe(self, outcome: Outcome) -> str:
        return f"The log-odds are divided by a temperature of {self.temperature:.2f}."

    def check_state(self) -> None:
        require(self.temperature is None or 0 < self.temperature < math.inf, "a temperature")


def _logs_below_greatest(chances: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(chances / chances.max(axis=-1, keepdims=True), dtype=np.float64))


_MAX_ROUNDS = 200
_TOLERANCE = 1e-6
_WIDEST = 1e6


@storable("shift")
@dataclass(frozen=True, eq=False)
class Shift(Adjustment):
    """Multipliers of each class's odds, under which mean probabilities equal the real shares.

    They are learned, because the prior-odds formula is right only for a model that follows the
    sampled shares, and a forest does not. The predicted classes stay as sampling made them.
    """

    stage: ClassVar[int] = 1
    keeps_order: ClassVar[bool] = True
    needs_outputs: ClassVar[bool] = True

    multipliers: Floats | None = None

    def learn(self, held_out: PredictedRows) -> Self:
        """Iterative scaling. A class never seen or never predicted stays within bounds."""
        probabilities = held_out.prediction.arrays["probabilities"]
        weights = held_out.weights_or_ones
        target = np.bincount(held_out.observed, weights, probabilities.shape[1]) + _TOLERANCE
        multipliers = np.ones(probabilities.shape[1])
        for _ in range(_MAX_ROUNDS):
            totals = multipliers * (weights / (probabilities @ multipliers) @ probabilities)
            ratio = target / (totals + _TOLERANCE)
            multipliers = (multipliers * ratio).clip(1 / _WIDEST, _WIDEST)
            if np.abs(ratio - 1).max() < _TOLERANCE:
                break
        return replace(self, multipliers=multipliers)

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        if self.multipliers is None or prediction.probabilities is None:
            return prediction
        scaled = prediction.probabilities * self.multipliers
        return prediction.with_arrays(probabilities=scaled / scaled.sum(axis=-1, keepdims=True))

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        if self.multipliers is None:
            return answer
        scaled = [
            each * times for each, times in zip(answer.numbers, self.multipliers, strict=True)
        ]
        return replace(answer, numbers=expressing.shares_of(scaled))

    def threshold(self, earlier: float, outcome: Outcome) -> float:
        assert self.multipliers is not None
        event = earlier * self.multipliers[outcome.positive]
        return float(event / (event + (1 - earlier) * self.multipliers[1 - outcome.positive]))

    def fold_into(self, model: Model, outcome: Outcome, has_offset: bool) -> Model | None:
        assert self.multipliers is not None
        if not isinstance(model, LinearInLogOdds):
            return None
        return model.with_odds_multiplied(self.multipliers)

    def describe(self, outcome: Outcome) -> str:
        return "Probabilities are shifted back to the real class shares."
