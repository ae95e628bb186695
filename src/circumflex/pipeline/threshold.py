"""The probability at which a two-class model calls a row positive."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core import graph
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, control_of, match_name
from circumflex.core.expressing import Answer
from circumflex.core.graph import MISSING
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.state import storable
from circumflex.metrics.costs import Costs
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows, Sweep
from circumflex.pipeline.adjustment import Adjustment

_ERRORS = ("false_positive", "false_negative")
_KEYWORDS = ("sensitivity", "specificity", "costs")
_RULES = 'a number from 0 to 1, "youden", "f1", sensitivity=0.8, specificity=0.8 or costs=(1, 5)'
_ROUNDING = 1e-12


@storable("threshold")
@dataclass(frozen=True)
class Threshold(Adjustment):
    """The probability, `cut`, from which a row is positive, and the `rule` that picks it.

    A rule's cut lies midway between two neighbouring held-out probabilities. Of equally good ones,
    it is the nearest to one half. `setting` holds the rule's numbers.
    """

    stage: ClassVar[int] = 5
    keeps_order: ClassVar[bool] = True
    needs_outputs: ClassVar[bool] = True
    side_metrics: ClassVar[tuple[str, ...]] = ("Sens", "Spec")

    rule: str = "threshold"
    setting: tuple[float, ...] = ()
    cut: float = 0.5

    @classmethod
    def read(cls, rule: Any = None, **keywords: Any) -> Threshold:
        """From any of the ways in which users give a rule."""
        name, setting = _read_rule(rule, dict.fromkeys(_KEYWORDS) | keywords)
        if name == "threshold":
            return cls(cut=read_proportion(setting, "A threshold"))
        if name == "costs":
            return cls(name, _read_costs(setting))
        return cls(name, (read_proportion(setting, f"The {name}"),) if name in _KEYWORDS else ())

    @property
    def learns(self) -> bool:
        return self.rule != "threshold"

    def check(self, outcome: Outcome) -> None:
        mend = "Train on one class against the rest." if outcome.classes else outcome.what_to_ask
        outcome.require(("two classes",), "A threshold is for two classes", mend)
        if self.rule == "costs":
            outcome.require_chosen_positive("A cost rule")

    def learn(self, held_out: PredictedRows) -> Self:
        if not self.learns:
            return self
        sweep = held_out_sweep(held_out)
        cuts = _midpoints(sweep.thresholds)
        best = ~np.isnan(cuts)
        for criterion in _criteria(sweep, self.rule, self.setting):
            best &= criterion >= criterion[best].max() - _ROUNDING
        if self.rule == "specificity" and sweep.specificity[best][0] < self.setting[0] - _ROUNDING:
            raise CircumflexError(
                f"No threshold gives a specificity of {self.setting[0]}, because some negative "
                "rows have a probability of 1. Ask for at most "
                f"{math.floor(sweep.specificity[1] * 1e3) / 1e3}."
            )
        return replace(self, cut=float(cuts[best][np.abs(cuts[best] - 0.5).argmin()]))

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        if prediction.probabilities is None:
            return prediction
        event = outcome.positive
        reaches = prediction.probabilities[..., event] >= self.cut
        return prediction.with_arrays(values=np.where(reaches, event, 1 - event))

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        event = outcome.positive
        chance = answer.numbers[event]
        sides = [(chance >= self.cut, event), (chance < self.cut, 1 - event)]
        return replace(answer, value=graph.cases(sides, MISSING))

    def changes(self, metric: Metric) -> bool:
        return not (metric.built_in and metric.needs_probabilities)

    def threshold(self, earlier: float, outcome: Outcome) -> float:
        return self.cut


def costs_among(adjustments: Iterable[Adjustment]) -> Costs | None:
    """Those of the threshold, if it has a cost rule."""
    for each in adjustments:
        if isinstance(each, Threshold) and each.rule == "costs":
            return Costs(*each.setting)
    return None


def held_out_sweep(held_out: PredictedRows) -> Sweep:
    """Repeats of a row are kept apart: their mean varies less than one model's answer does."""
    rows = ScoredRows.from_predictions(held_out, held_out.outcome.positive)
    if not rows.has_both_classes:
        raise CircumflexError(
            "The held-out rows are all of one class, so thresholds cannot be compared. Train with "
            f"resamples that hold out both, such as {control_of('cv')}."
        )
    return rows.sweep()


def _criteria(sweep: Sweep, name: str, setting: tuple[float, ...]) -> list[Floats]:
    """What the rule wants as large as possible, the most pressing first."""
    sensitivity, specificity = sweep.sensitivity, sweep.specificity
    if name == "youden":
        return [sensitivity + specificity]
    if name == "f1":
        return [2 * sweep.hits / (2 * sweep.hits + sweep.false_alarms + sweep.misses)]
    if name == "costs":
        of_false_alarm, of_miss = setting
        cost = of_false_alarm * sweep.false_alarms + of_miss * sweep.misses
        return [-cost / cost.max()]
    if name == "sensitivity":
        return [np.minimum(sensitivity, setting[0]), specificity, sensitivity]
    return [np.minimum(specificity, setting[0]), sensitivity, specificity]


def _midpoints(scores: Floats) -> Floats:
    """A threshold from 0 to 1 for each step of a sweep; NaN if none can flag no row."""
    upper, lower = np.minimum(scores[:-1], 1), scores[1:]
    middle = (upper + lower) / 2
    cuts = np.where(middle > lower, middle, upper)
    return np.append(np.where(cuts > lower, cuts, np.nan), 0)


def _read_rule(rule: Any, keywords: dict[str, Any]) -> tuple[str, Any]:
    given = [(name, value) for name, value in keywords.items() if value is not None]
    if isinstance(rule, Mapping) and set(rule) & set(_ERRORS):
        given.append(("costs", rule))
    elif isinstance(rule, Mapping):
        given += [(match_name("threshold rule", name, keywords), rule[name]) for name in rule]
    elif isinstance(rule, str) and rule.strip()[:1].isalpha():
        name, _, setting = (part.strip() for part in rule.partition("="))
        known = ["youden", "f1", *keywords]
        given.append((match_name("threshold rule", name, known), setting))
        if bool(setting) != (given[-1][0] in keywords):
            raise CircumflexError(f"The threshold rule '{rule}' is not valid. Give {_RULES}.")
    elif rule is not None:
        given.append(("threshold", rule))
    if len(given) != 1:
        raise CircumflexError(f"Give exactly one rule for the threshold: {_RULES}.")
    return given[0]


def _read_costs(costs: Any) -> tuple[float, float]:
    parts = costs.strip("()[]").split(",") if isinstance(costs, str) else costs
    if isinstance(costs, Mapping):
        named = {match_name("cost", name, _ERRORS): cost for name, cost in costs.items()}
        parts = [named.get(name) for name in _ERRORS]
    numbers = [_number(part) for part in np.ravel(np.array(parts, dtype=object))]
    if len(numbers) != 2 or not all(0 < number < math.inf for number in numbers):
        raise CircumflexError(
            f"The costs must be two numbers above zero, not {costs!r}. Give them as "
            '{"false_positive": 1, "false_negative": 5}, or in that order as "costs=1,5".'
        )
    return numbers[0], numbers[1]


def read_proportion(value: Any, what: str) -> float:
    if not 0 <= (number := _number(value)) <= 1:
        raise CircumflexError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return number


def _number(value: Any) -> float:
    """NaN for anything but a number, or text that spells one."""
    if isinstance(value, bool) or not isinstance(value, str | Real):
        return math.nan
    return float(pd.to_numeric(value, errors="coerce"))
