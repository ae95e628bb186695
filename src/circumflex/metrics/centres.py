"""Validation in each of several centres, pooled as Debray and others (2017) advise."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Ints
from circumflex.core.display import plain, render
from circumflex.core.errors import listing
from circumflex.core.privacy import LEAST_ROWS
from circumflex.metrics import calibration
from circumflex.metrics.auc import estimate_auc
from circumflex.metrics.calibration import RATIO
from circumflex.metrics.evaluation import jackknife_estimate
from circumflex.metrics.inference import UNKNOWN, Estimate, effective_rows, exact_interval
from circumflex.metrics.meta_analysis import random_effects
from circumflex.metrics.metric import named_metric
from circumflex.metrics.predicted_rows import ScoredRows
from circumflex.metrics.risk_calibration import RisksAt

#: With fewer events, the standard error of a slope or of a ranking cannot be trusted as a weight.
LEAST_EVENTS = 5
_FEW_EVENTS = 10
#: From the scale on which each statistic is pooled, back to its own.
_UNDO: dict[str, Callable[[Any], Any]] = {
    RATIO: np.exp,
    "intercept": np.asarray,
    "slope": np.asarray,
    "AUC": scipy.special.expit,
    "concordance": scipy.special.expit,
}
_FIGURES = ["estimate", "lower", "upper"]


class CentreCalibration:
    """Calibration and discrimination in each value of the column `by`, and over them all.

    Attributes:
        centres: Each one's number of `rows` and of `events`.
        table: By statistic and centre, the `estimate`, its interval from `lower` to `upper`, and
            whether it is `pooled`.
        statistics: The pooled `estimate`, `lower` and `upper`; the interval for a new centre, from
            `new_lower` to `new_upper`; `tau`, on the scale of the pooling; `I2`; and how many
            `centres` went into them.
        notes: Which centres could not be pooled, and why.
    """

    def __init__(
        self,
        rows: ScoredRows | RisksAt,
        by: str,
        members: Mapping[Any, Ints],
        level: float = 0.95,
    ) -> None:
        self.by, self.level, self.positive = by, level, rows.positive
        centres = {label: _Centre(rows.take(own), level) for label, own in members.items()}
        labels = pd.Index(list(centres), name=by, tupleize_cols=False)
        sizes = [(len(each.rows), each.n_events) for each in centres.values()]
        self.centres = pd.DataFrame(sizes, labels, ["rows", "events"])
        self.n_rows = int(self.centres["rows"].sum())
        tables, pooled = {}, {}
        for name in next(iter(centres.values())).shown:
            cells = [(*each.shown[name], name in each.to_pool) for each in centres.values()]
            tables[name] = pd.DataFrame(cells, labels, [*_FIGURES, "pooled"])
            estimates = [each.to_pool[name] for each in centres.values() if name in each.to_pool]
            mean, new, tau, i_squared = random_effects(estimates)
            figures = _UNDO[name]([mean.value, *mean.interval(level), *new.interval(level)])
            pooled[name] = (*figures, tau, i_squared, len(estimates))
        self.table = pd.concat(tables, names=["statistic"])
        names = [*_FIGURES, "new_lower", "new_upper", "tau", "I2", "centres"]
        self.statistics = pd.DataFrame.from_dict(pooled, "index", columns=names)
        self.notes = _notes(centres)

    def plot(self, statistic: str | None = None, *, ax: Any = None) -> Any:
        """Draw a forest plot of one `statistic`, or else of all but the intercept."""
        return render("forest_plot", self, statistic, ax)

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values for JSON, with None for an undefined figure."""
        centres = self.centres.to_dict("index")
        for (name, label), cells in self.table.to_dict("index").items():
            centres[label][name] = cells
        pooled = self.statistics.to_dict("index")
        return dict(
            plain({"by": self.by, "pooled": pooled, "centres": centres, "notes": self.notes})
        )

    def __repr__(self) -> str:
        return str(render("centres_text", self))


class _Centre:
    """The figures that are `shown` of one centre, and its estimates `to_pool`, on their scales."""

    def __init__(self, rows: ScoredRows | RisksAt, level: float) -> None:
        self.rows, self.n_events = rows, int(rows.events.sum())
        n_rarer = self.n_events
        if isinstance(rows, ScoredRows):
            n_rarer = min(n_rarer, len(rows) - self.n_events)
        estimates = _of_classes(rows) if isinstance(rows, ScoredRows) else _of_risks(rows)
        *_, ranking = estimates
        area, estimates[ranking] = estimates[ranking].value, _on_logit_scale(estimates[ranking])
        with np.errstate(over="ignore"):
            self.shown = {
                name: _UNDO[name]([each.value, *each.interval(level)]).tolist()
                for name, each in estimates.items()
            }
        self.shown[ranking][0] = area
        self.is_uniform = rows.weights.any() and rows.prevalence in (0, 1) and rows.score.any()
        if self.is_uniform:
            self.shown[RATIO], estimates[RATIO] = _ratio_of_one_outcome(rows, level)
        #: Why it is left out of some pooled figure. Empty if it is in them all.
        self.lack = "the data give no estimate with a standard error"
        if len(rows) < LEAST_ROWS:
            estimates, self.lack = {}, f"there are under {LEAST_ROWS} rows"
        elif n_rarer < LEAST_EVENTS:
            estimates = {name: estimates[name] for name in estimates.keys() - {"slope", ranking}}
            rare = "events" if n_rarer == self.n_events else "rows without the event"
            self.lack = f"there are under {LEAST_EVENTS} {rare}"
        if rows.weights.any() and math.isnan(rows.prevalence) and len(rows) >= LEAST_ROWS:
            self.lack = "follow-up ends before that time"
        self.to_pool = {name: each for name, each in estimates.items() if 0 < each.error < math.inf}


def _of_classes(rows: ScoredRows) -> dict[str, Estimate]:
    return {
        RATIO: calibration.log_observed_over_expected(rows),
        "intercept": calibration.calibration_in_the_large(rows),
        "slope": calibration.calibration_line(rows)[1],
        "AUC": estimate_auc(rows) if rows.has_both_classes else UNKNOWN,
    }


def _of_risks(rows: RisksAt) -> dict[str, Estimate]:
    return {
        RATIO: rows.log_observed_over_expected(),
        "slope": rows.slope(),
        "concordance": jackknife_estimate(named_metric("Concordance"), rows.predictions),
    }


def _on_logit_scale(share: Estimate) -> Estimate:
    if not 0 < share.value < 1:
        return UNKNOWN
    error = share.error / (share.value * (1 - share.value))
    return replace(share, value=float(scipy.special.logit(share.value)), error=error)


def _ratio_of_one_outcome(rows: ScoredRows | RisksAt, level: float) -> tuple[list[float], Estimate]:
    """O/E where no row had the event, or all did: with its exact interval, and for pooling.

    To leave such a centre out would bias the pool. It goes in with half a row more of each kind.
    """
    n_rows = effective_rows(
        rows.weights[rows.is_known] if isinstance(rows, RisksAt) else rows.weights
    )
    observed = n_rows * rows.prevalence
    expected = n_rows * float(np.average(rows.score, weights=rows.weights))
    shown = (
        np.array([rows.prevalence, *exact_interval(observed, n_rows, level)]) * n_rows / expected
    )
    error = math.sqrt(1 / (observed + 0.5) - 1 / (n_rows + 1))
    return shown.tolist(), Estimate(math.log((observed + 0.5) / (expected + 0.5)), error, math.inf)


def _notes(centres: dict[Any, _Centre]) -> list[str]:
    left_out: dict[str, list[Any]] = {}
    for label, centre in centres.items():
        if names := [name for name in centre.shown if name not in centre.to_pool]:
            which = ", ".join(names).replace(RATIO, "O/E") if centre.to_pool else "figures"
            left_out.setdefault(f"the pooled {which}, since {centre.lack}", []).append(label)
    notes = [f"Left out of {why}: {listing(labels)}." for why, labels in left_out.items()]
    pooled = {label: each for label, each in centres.items() if RATIO in each.to_pool}
    if uniform := [label for label, each in pooled.items() if each.is_uniform]:
        notes.append(
            "Where no row or every row had the event, O/E is pooled with half an event added to "
            f"both of its counts: {listing(uniform)}."
        )
    if 2 * sum(each.n_events < _FEW_EVENTS for each in pooled.values()) > len(pooled):
        notes.append(
            f"Most of them have under {_FEW_EVENTS} events, which makes the pooled O/E run high. "
            "Merge the small ones, or read the calibration of all rows."
        )
    return notes
