"""The probability at which a two-class model calls a row positive."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, match_name
from circumflex.metrics.proportions import class_statistics, share
from circumflex.metrics.scored import Scored, Sweep

if TYPE_CHECKING:
    from circumflex.results.trained import TrainedModel

_ERRORS = ("false_positive", "false_negative")
_RULES = 'a number from 0 to 1, "youden", "f1", sensitivity=0.8, specificity=0.8 or costs=(1, 5)'
_ROUNDING = 1e-12


def thresholder(fit: TrainedModel, thresholds: Any = None) -> pd.DataFrame:
    """The statistics of a two-class model's held-out predictions, one row per threshold.

    A row is positive when its probability is at least the threshold. The default thresholds
    run from 0.05 to 0.95. `J` is Youden's index, and `Dist` is the distance from perfect
    sensitivity and specificity.

    >>> import circumflex as cx
    >>> fit = cx.train("Class ~ V11 + V36", cx.load_dataset("sonar"), method="glm")
    >>> cx.thresholder(fit, [0, 1])[["threshold", "Sensitivity", "Specificity"]]
       threshold  Sensitivity  Specificity
    0        0.0          1.0          0.0
    1        1.0          0.0          1.0
    """
    if not hasattr(fit, "held_out_answers"):
        raise CircumflexError(f"thresholder takes a trained model, not a {type(fit).__name__}.")
    given = np.arange(1, 20) / 20 if thresholds is None else np.ravel(thresholds)
    cuts = np.array([_proportion(cut, "A threshold") for cut in given.tolist()])
    sweep = _sweep(fit)
    cells = (sweep.hits, sweep.false_alarms, sweep.misses, sweep.rejections)
    return pd.DataFrame(
        {"threshold": cuts, **_statistics(*(cell[sweep.places(cuts)] for cell in cells))}
    )


def choose_threshold(
    fit: TrainedModel,
    rule: Any = None,
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    costs: Any = None,
) -> float:
    """The threshold that one rule picks from the held-out predictions.

    It lies midway between two neighbouring probabilities. Of equally good ones, it is the
    nearest to one half.
    """
    keywords = {"sensitivity": sensitivity, "specificity": specificity, "costs": costs}
    name, setting = _read_rule(rule, keywords)
    if name == "threshold":
        _require_two_classes(fit)
        return _proportion(setting, "A threshold")
    sweep = _sweep(fit)
    cuts = _midpoints(sweep.thresholds)
    best = ~np.isnan(cuts)
    for merit in _merits(sweep, name, setting):
        best &= merit >= merit[best].max() - _ROUNDING
    if name == "specificity" and sweep.specificity[best][0] < float(setting) - _ROUNDING:
        raise CircumflexError(
            f"No threshold gives a specificity of {setting}, because some negative rows have a "
            f"probability of 1. Ask for at most {math.floor(sweep.specificity[1] * 1e3) / 1e3}."
        )
    return float(cuts[best][np.abs(cuts[best] - 0.5).argmin()])


def check_rule(rule: Any) -> None:
    """Refuse a misspelled rule now, before a model is trained for it."""
    name, setting = _read_rule(rule, dict.fromkeys(("sensitivity", "specificity", "costs")))
    if name == "costs":
        _read_costs(setting)
    elif name not in ("youden", "f1"):
        _proportion(setting, f"The {name}")


def _statistics(
    hits: Floats, false_alarms: Floats, misses: Floats, rejections: Floats
) -> dict[str, Floats]:
    table = class_statistics(hits, false_alarms, misses, rejections)
    actual, predicted = table["Prevalence"], table["Detection Prevalence"]
    accuracy = (hits + rejections) / (hits + false_alarms + misses + rejections)
    chance = actual * predicted + (1 - actual) * (1 - predicted)
    return {
        **table,
        "Accuracy": accuracy,
        "Kappa": share(accuracy - chance, 1 - chance),
        "J": table["Sensitivity"] + table["Specificity"] - 1,
        "Dist": np.hypot(1 - table["Sensitivity"], 1 - table["Specificity"]),
    }


def _merits(sweep: Sweep, name: str, setting: Any) -> list[Floats]:
    """What the rule wants as large as possible, the most pressing first."""
    sensitivity, specificity = sweep.sensitivity, sweep.specificity
    if name == "youden":
        return [sensitivity + specificity]
    if name == "f1":
        return [2 * sweep.hits / (2 * sweep.hits + sweep.false_alarms + sweep.misses)]
    if name == "costs":
        of_false_alarm, of_miss = _read_costs(setting)
        cost = of_false_alarm * sweep.false_alarms + of_miss * sweep.misses
        return [-cost / cost.max()]
    least = _proportion(setting, f"The least {name}")
    kept, other = (sensitivity, specificity)[:: 1 if name == "sensitivity" else -1]
    return [np.minimum(kept, least), other, kept]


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


def _proportion(value: Any, what: str) -> float:
    if not 0 <= (number := _number(value)) <= 1:
        raise CircumflexError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return number


def _number(value: Any) -> float:
    """NaN for anything but a number, or text that spells one."""
    if isinstance(value, bool) or not isinstance(value, str | Real):
        return math.nan
    return float(pd.to_numeric(value, errors="coerce"))


def _require_two_classes(fit: TrainedModel) -> None:
    outcome = fit.schema.outcome
    if not outcome.classes:
        raise CircumflexError(
            f"A threshold is for two classes, and this model predicts the number '{outcome.name}'. "
            "Use predict_interval(), or cut the outcome into two classes and train on those."
        )
    if outcome.n_classes > 2:
        raise CircumflexError(
            f"A threshold is for two classes, and '{outcome.name}' has {outcome.n_classes:,}. "
            "Train on one class against the rest, or apply your own rule to predict_proba()."
        )
    if not fit.facts.probabilities:
        raise CircumflexError(
            "A threshold needs class probabilities, and this model gives none. "
            "Train a method that does, such as 'glm' or 'ranger'."
        )


def _sweep(fit: TrainedModel) -> Sweep:
    """Repeats of a row are kept apart: their mean varies less than one model's answer does."""
    _require_two_classes(fit)
    fit.resampled_run("Choosing a threshold")
    answers = fit.held_out_answers()
    rows = Scored.from_answers(answers, answers.outcome.positive)
    if not rows.has_both_classes:
        raise CircumflexError(
            "The held-out rows are all of one class, so thresholds cannot be compared. "
            "Train with resamples that hold out both, such as TrainControl('cv')."
        )
    return rows.sweep()
