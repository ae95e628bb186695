"""Recalibration of a time to an event: each row's curve is raised to a power."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.expressing import Answer
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.state import require, storable
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.metrics.risk_calibration import chances_at, log_hazards, overall_slope, ranking_time
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.outcomes.partial_likelihood import PartialLikelihood
from circumflex.outcomes.survival import Survival, spell_time

#: An export's exponentials go no lower.
_LEAST_CHANCE = math.exp(-300)
#: A log hazard counts as lying at most this far beyond those that were learned from.
_MARGIN = 5.0


@storable("hazard_map")
@dataclass(frozen=True)
class HazardMap:
    """A row's log cumulative hazard at `time` becomes `intercept + slope` times what it was, and
    its hazard at every other time is multiplied alike.

    So a curve keeps its shape, and a Cox model stays one. For the slope, that log hazard is held
    from `low` to `high`.
    """

    time: float
    intercept: float
    slope: float
    low: float
    high: float

    @classmethod
    def of(cls, rows: PredictedRows, with_slope: bool) -> HazardMap:
        rows = rows.take(np.flatnonzero(rows.weights_or_ones))
        slope = overall_slope(rows).value if with_slope and len(rows) else 1.0
        # A falling line would turn the model round, on the strength of noise.
        slope = 1.0 if math.isnan(slope) else max(slope, 0.0)
        at, time = _time_of_level(rows), ranking_time(rows)
        chances = chances_at(rows, time)
        logs = log_hazards(chances)
        link = log_hazards(chances_at(rows, at)) + (slope - 1) * logs
        likelihood = PartialLikelihood(rows.observed, rows.weights_or_ones)
        times, baseline = likelihood.baselines(link)[0]
        low = logs.min() - (_MARGIN if chances.max() < 1 else 0)
        high = logs.max() + (_MARGIN if chances.min() > 0 else 0)
        return cls(time, float(baseline[times <= at][-1]), slope, float(low), float(high))

    def widened(self, outcome: Outcome) -> Outcome:
        assert isinstance(outcome, Survival)
        lacking = {self.time, *outcome.steps.tolist()} - set(outcome.times)
        return replace(outcome, times=(*outcome.times, *sorted(lacking)))

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        assert isinstance(outcome, Survival)
        curves = prediction.arrays["survival"].clip(0, 1)
        hazards = -np.log(curves[..., outcome.times.index(self.time), None].clip(_LEAST_CHANCE))
        logs = np.log(hazards.clip(math.exp(self.low), math.exp(self.high)))
        curves = curves ** np.exp(self.intercept + (self.slope - 1) * logs)
        places, shares, first = _trapezoids(outcome)
        mean = first + (curves[..., places] * shares).sum(axis=-1)
        return Prediction(mean * outcome.horizon, survival=curves)

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        assert isinstance(outcome, Survival)
        chances = [graph.named(each, "uncalibrated_survival") for each in answer.numbers[1:]]
        logs = [graph.call("log", expressing.clip(each, _LEAST_CHANCE)) for each in chances]
        power = graph.constant(math.exp(self.intercept))
        if self.slope != 1:
            hazard = graph.named(-logs[outcome.times.index(self.time)], "cumulative_hazard")
            hazard = expressing.clip(hazard, math.exp(self.low), math.exp(self.high))
            line = graph.linear([graph.call("log", hazard)], [self.slope - 1], self.intercept)
            power = expressing.exp(line)
        power = graph.named(power, "hazard_multiplier", "The recalibration")
        curve = [
            graph.plain(graph.call("power", chance, power), expressing.exp(power * log))
            for chance, log in zip(chances, logs, strict=True)
        ]
        places, shares, first = _trapezoids(outcome)
        return outcome.express([graph.linear([curve[at] for at in places], shares, first), *curve])

    def describe(self) -> str:
        if self.slope == 1:
            factor = math.exp(self.intercept)
            return f"Risks are recalibrated: every hazard is {factor:.4g} times the model's."
        return (
            f"Risks are recalibrated: the log of the cumulative hazard at {spell_time(self.time)} "
            f"becomes {self.intercept:.4g} + {self.slope:.4g} times the model's, and a row's "
            "hazard at other times changes by the same factor."
        )

    def check_state(self) -> None:
        require(self.slope >= 0 and self.low <= self.high < 100, "a calibration")


def _time_of_level(rows: PredictedRows) -> float:
    """When the risks are made right on average: the last of the `eval_times`, or else the nearest
    time that these rows can tell of.
    """
    outcome, followed = rows.outcome, follow_up(rows.observed)
    assert isinstance(outcome, Survival)
    first, last = followed.event_times.min(initial=math.inf), followed.time.max(initial=0)
    if not (known := [time for time in outcome.times if first <= time <= last]):
        raise CircumflexError(
            f"Recalibration needs rows that had the event by {spell_time(max(outcome.times))}, and "
            f"follow-up to {spell_time(min(outcome.times))} at least. Give such rows."
        )
    return min(known, key=lambda time: abs(time - outcome.eval_times[-1]))


def _trapezoids(outcome: Survival) -> tuple[list[int], Floats, float]:
    """A curve's mean height, as the places of its steps, their shares, and that of its start."""
    shares = np.full(len(outcome.steps), 1 / len(outcome.steps))
    shares[-1] /= 2
    return [outcome.times.index(step) for step in outcome.steps.tolist()], shares, float(shares[-1])
