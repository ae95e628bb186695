"""The ROC, precision-recall, lift and calibration curves of scored rows."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.display import render
from circumflex.metrics import calibration
from circumflex.metrics.auc import area_under_roc, estimate_auc
from circumflex.metrics.predicted_rows import ScoredRows
from circumflex.metrics.risk_calibration import RisksAt


class Curve:
    """The table `curve`, made from `rows` for the event class `positive`.

    `unaveraged` holds a model's held-out predictions as they were made, where `rows` holds
    the mean of several for each row.
    """

    curve: pd.DataFrame

    def __init__(self, rows: ScoredRows, unaveraged: ScoredRows | None = None) -> None:
        self.rows = rows
        self.unaveraged = unaveraged
        self.positive = rows.positive
        self.n_rows = len(rows)
        self.prevalence = rows.prevalence

    def plot(self, label: str | None = None, *, ax: Any = None) -> Any:
        """Draw the curve. Give an earlier call's axes as `ax` to put several on one plot."""
        return render("curve_plot", self, label, ax)

    def __repr__(self) -> str:
        return str(render("curve_text", self))


class Roc(Curve):
    """`curve` has `threshold`, `sensitivity` and `specificity`. `ci` bounds `auc` at `level`."""

    def __init__(
        self,
        rows: ScoredRows,
        unaveraged: ScoredRows | None = None,
        level: float = 0.95,
        seed: int = 0,
    ) -> None:
        super().__init__(rows, unaveraged)
        sweep, estimate = rows.sweep(), estimate_auc(rows, seed=seed)
        self.auc, self.ci, self.level = estimate.value, estimate.interval(level, 0, 1), level
        self.curve = pd.DataFrame(
            {
                "threshold": sweep.thresholds,
                "sensitivity": sweep.sensitivity,
                "specificity": sweep.specificity,
            }
        )

    @cached_property
    def unaveraged_auc(self) -> float:
        """The AUC of single predictions. Averaging an unstable model's raises `auc` above it."""
        return self.auc if self.unaveraged is None else area_under_roc(self.unaveraged)


class PrecisionRecall(Curve):
    """`curve` has `threshold`, `recall` and `precision`. `auc` is the average precision."""

    def __init__(self, rows: ScoredRows, unaveraged: ScoredRows | None = None) -> None:
        super().__init__(rows, unaveraged)
        sweep = rows.sweep()
        recall = sweep.sensitivity
        precision = sweep.hits[1:] / (sweep.hits + sweep.false_alarms)[1:]
        self.auc = float(np.diff(recall) @ precision)
        self.curve = pd.DataFrame(
            {"threshold": sweep.thresholds[1:], "recall": recall[1:], "precision": precision}
        )


class Lift(Curve):
    """`curve` has `threshold`, the shares of rows `tested` and of events `found`, and `lift`."""

    def __init__(self, rows: ScoredRows, unaveraged: ScoredRows | None = None) -> None:
        super().__init__(rows, unaveraged)
        sweep = rows.sweep()
        flagged = sweep.hits + sweep.false_alarms
        tested, found = flagged / flagged[-1], sweep.sensitivity
        self.curve = pd.DataFrame({"threshold": sweep.thresholds, "tested": tested, "found": found})
        self.curve["lift"] = self.curve["found"] / self.curve["tested"]

    def found_at(self, tested: float) -> float:
        """The share of events among the share `tested` of rows that score highest."""
        return float(np.interp(tested, self.curve["tested"], self.curve["found"]))


class Calibration(Curve):
    """How well probabilities match the rates of events.

    Attributes:
        curve: Per bin, the mean `predicted` probability and the `observed` rate, with its exact
            95% interval from `lower` to `upper`.
        smooth: The same columns for a spline through all rows, with its band.
        statistics: An `estimate`, `lower` and `upper` for each of the four below.
        observed_over_expected: The ratio of the events to the sum of the probabilities; ideally 1.
        intercept: That of the log-odds with the slope held at 1; ideally 0.
        slope: Ideally 1. A smaller one means that the probabilities are too extreme.
        joint_intercept: The intercept of the fit that gives the slope.

    For `risks` by a time, O/E is the Kaplan-Meier or Aalen-Johansen risk over the mean predicted
    one, the slope is that of a Cox or Fine and Gray model, and the intercepts are NaN.
    """

    def __init__(
        self,
        rows: ScoredRows,
        unaveraged: ScoredRows | None = None,
        n_bins: int = 10,
        by_quantiles: bool = True,
        level: float = 0.95,
        risks: RisksAt | None = None,
    ) -> None:
        super().__init__(rows, unaveraged)
        self.time = None if risks is None else risks.time
        self.curve = calibration.calibration_bins(rows, n_bins, by_quantiles)
        self.smooth, self.level = calibration.smooth_calibration(rows, level), level
        estimates = calibration.estimates(rows) if risks is None else risks.estimates()
        cells = np.array([(each.value, *each.interval(level)) for each in estimates.values()])
        ratios = [name.startswith(calibration.RATIO) for name in estimates]
        cells[ratios] = np.exp(cells[ratios])
        self.statistics = pd.DataFrame(cells, list(estimates), ["estimate", "lower", "upper"])
        values = dict(zip(estimates, cells[:, 0].tolist(), strict=True))
        self.observed_over_expected, self.slope = values[calibration.RATIO], values["slope"]
        self.intercept = values.get("intercept", math.nan)
        self.joint_intercept = values.get("joint intercept", math.nan)
        self.brier = float(np.average((rows.score - rows.events) ** 2, weights=rows.weights))

    def plot(self, label: str | None = None, *, ax: Any = None) -> Any:
        """Draw the bins, the smooth curve and the risks' spread, perhaps on an earlier `ax`."""
        return render("calibration_plot", self, label, ax)


class DecisionCurve:
    """Net benefit (Vickers and Elkin 2006): true positives less false ones, per row.

    A false positive counts for the odds of the threshold. `curve` has the `threshold`, a column
    for each of the `models`, and the benefit of acting on `all` rows and on `none`.
    """

    def __init__(self, models: dict[str, ScoredRows], thresholds: Floats) -> None:
        first, odds = next(iter(models.values())), thresholds / (1 - thresholds)
        self.models, self.positive, self.n_rows = list(models), first.positive, len(first)
        self.prevalence = rate = first.prevalence
        self.curve = pd.DataFrame({"threshold": thresholds})
        for name, rows in models.items():
            sweep = rows.sweep()
            at = sweep.places(thresholds)
            self.curve[name] = (sweep.hits[at] - odds * sweep.false_alarms[at]) / rows.weights.sum()
        self.curve["all"], self.curve["none"] = rate - (1 - rate) * odds, 0.0

    def plot(self, label: str | None = None, *, ax: Any = None) -> Any:
        """Draw the curves. Give an earlier call's axes as `ax` to add a model to its plot."""
        return render("decision_plot", self, label, ax)

    def __repr__(self) -> str:
        return str(render("decision_text", self))


class RocTest:
    """The paired test of two AUCs. `difference` is the first less the second, within `ci`."""

    def __init__(
        self, first: ScoredRows, second: ScoredRows, level: float = 0.95, seed: int = 0
    ) -> None:
        estimate = estimate_auc(first, second, seed)
        self.auc = (area_under_roc(first), area_under_roc(second))
        self.difference = estimate.value
        self.ci, self.level = estimate.interval(level, -1, 1), level
        self.statistic, self.p_value = estimate.statistic, estimate.p_value
        self.positive, self.n_rows = first.positive, len(first)
        self.grouped = first.groups is not None

    def __repr__(self) -> str:
        return str(render("roc_test_text", self))
