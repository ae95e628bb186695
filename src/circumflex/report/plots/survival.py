"""Plots of a survival model: the curves that it predicts, and those that its risk groups had."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.layout import short
from circumflex.core.method import Parameter
from circumflex.core.privacy import LEAST_ROWS
from circumflex.outcomes.kaplan_meier import RiskSets, confidence_band, follow_up
from circumflex.outcomes.survival import TIMES_TO_EVENT, Survival
from circumflex.report.plots import style
from circumflex.results.trained import TrainedModel, record_of
from circumflex.results.validating import predictions_for

_N_TIMES, _N_EVEN_TIMES = 400, 16
_MOST_CURVES, _MOST_BANDS = 200, 4
_NAMES = {
    1: ("All rows",),
    2: ("Low risk", "High risk"),
    3: ("Low risk", "Medium risk", "High risk"),
}


@style.styled
def survival_plot(fit: TrainedModel, new: Any, *, ax: Any = None) -> Any:
    """The predicted chance of no event over time, for each row of `new`.

    Up to eight rows are named by their index. Of more, at most 200 are drawn. Up to four get
    confidence bands, from a regression. Under competing risks it shows the risk of the event.

    >>> import circumflex as cx
    >>> gbsg = cx.load_dataset("gbsg")
    >>> fit = cx.train("Surv(rfstime, status) ~ nodes", gbsg, method="coxph")
    >>> len(cx.survival_plot(fit, {"nodes": [1, 5, 20]}).lines)
    3
    """
    outcome, frame = _outcome(fit, "survival_plot"), record_of(fit).schema.frame(new)
    rows, sample = style.sampled(len(frame), _MOST_CURVES)
    times = np.linspace(0, outcome.last_time, _N_TIMES)
    curves, ax = _shown(1 - fit.predict_risk(frame.iloc[rows], times), outcome), style.one_panel(ax)
    named, lines = len(curves) <= len(style.COLOURS), []
    for at, curve in enumerate(curves.to_numpy()):
        look = {"color": style.colour(at)} if named else {"color": style.colour(0), "alpha": 0.25}
        lines += ax.plot(times, curve, drawstyle="steps-post", lw=1.5 if named else 0.7, **look)
    if len(curves) <= _MOST_BANDS:
        with contextlib.suppress(CircumflexError), warnings.catch_warnings(action="ignore"):
            bounds = _shown(1 - fit.predict_risk_interval(frame, times[::4]), outcome)
            ends = bounds[["lower", "upper"]].to_numpy().reshape(len(curves), -1, 2)
            for at, each in enumerate(ends):
                ax.fill_between(times[::4], *each.T, color=style.colour(at), alpha=0.15, lw=0)
            sample = "with 95% intervals"
    if named:
        style.side_legend(ax, lines, list(curves.index), curves.index.name or "Row")
    title = "Predicted risk" if outcome.has_competing else "Predicted survival"
    return _labelled(ax, fit, style.titled(title, sample), times[-1])


def kaplan_meier_plot(
    fit: TrainedModel, new: Any = None, n_groups: int = 3, *, ax: Any = None
) -> Any:
    """Kaplan-Meier curves of equally large groups of predicted risk, with the numbers at risk.

    It shows the `new` rows, or else the training rows by their held-out predictions. Bands are
    pointwise 95% intervals, and are left out where the rows have weights or groups. Under
    competing risks the curves are cumulative incidences, which rise.

    >>> import circumflex as cx
    >>> gbsg = cx.load_dataset("gbsg")
    >>> fit = cx.train("Surv(rfstime, status) ~ nodes + pgr", gbsg, method="coxph")
    >>> [line.get_label() for line in cx.kaplan_meier_plot(fit, n_groups=2).lines]
    ['Low risk', 'High risk']
    """
    return risk_groups_plot(fit, new, n_groups, ax, every_step=True)


@style.styled
def risk_groups_plot(fit: TrainedModel, new: Any, n_groups: int, ax: Any, every_step: bool) -> Any:
    """Without `every_step`, each of which is some row's time, the curves join a few even times."""
    record = record_of(fit)
    outcome = _outcome(fit, "kaplan_meier_plot")
    n_groups = Parameter("n_groups", 3, kind=int, low=1, high=len(style.COLOURS)).check(n_groups)
    predictions = (
        record.held_out_predictions().per_row() if new is None else predictions_for(record, new)
    )
    groups = _risk_groups(-predictions.prediction.values, n_groups)
    times = np.sort(follow_up(predictions.observed).time)
    last = times[-1]
    n_groups = int(groups.max()) + 1
    if not every_step:
        if np.bincount(groups).min() < LEAST_ROWS:
            raise CircumflexError("There are too few rows to draw without showing single ones.")
        last = float(f"{times[-LEAST_ROWS]:.2g}")
    names = _NAMES.get(n_groups) or [f"Risk group {at + 1}" for at in range(n_groups)]
    ax = style.one_panel(ax, (style.SIZE[0], style.SIZE[1] + 0.2 * n_groups))
    ticks = [t for t in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, last) if 0 <= t <= last]
    banded = predictions.weights is None and predictions.groups is None
    _beneath(ax, 0, 0, "At risk", style.INK, x_offset=-24, ha="right")
    for at, name in enumerate(names):
        rows, hue = predictions.take(np.flatnonzero(groups == at)), style.colour(at)
        sets, followed = RiskSets.of(rows.observed, rows.weights), follow_up(rows.observed)
        time = followed.time
        steps = np.concatenate([[0], sets.times, [time.max()]])
        if not every_step:
            steps = np.linspace(0, last, _N_EVEN_TIMES)
            steps = steps[steps <= time.max()]
        drawstyle = "steps-post" if every_step else "default"
        ax.plot(
            steps, _shown(sets.curve.at(steps), outcome), drawstyle=drawstyle, color=hue, label=name
        )
        if banded:
            low, high = (_shown(each, outcome) for each in confidence_band(sets, steps))
            ax.fill_between(
                steps, low, high, step="post" if every_step else None, color=hue, alpha=0.15, lw=0
            )
        _beneath(ax, 0, at + 1, name, hue, x_offset=-24, ha="right")
        for tick in ticks:
            has_entered = True if followed.entry is None else followed.entry < max(tick, 1e-300)
            _beneath(ax, tick, at + 1, f"{int(((time >= tick) & has_entered).sum()):,}", hue)
    ax.set_xticks(ticks)
    ax.legend(loc="best")
    source = "held-out predictions" if new is None else ""
    title = "Cumulative incidence" if outcome.has_competing else "Kaplan-Meier"
    return _labelled(ax, fit, style.titled(f"{title} by predicted risk", source), last)


def _shown(survival: Any, outcome: Survival) -> Any:
    return 1 - survival if outcome.has_competing else survival


def _risk_groups(risks: Floats, n_groups: int) -> Ints:
    """Rows of equal risk stay together, so there may be fewer groups."""
    cuts = np.quantile(risks, np.arange(1, n_groups) / n_groups)
    return np.unique(np.searchsorted(cuts, risks), return_inverse=True)[1]


def _beneath(
    ax: Any, time: float, line: int, text: str, hue: str, x_offset: int = 0, ha: str = "center"
) -> None:
    place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    ax.annotate(text, (time, 0), (x_offset, -44 - 13 * line), ha=ha, color=hue, size=9, **place)


def _outcome(fit: Any, caller: str) -> Survival:
    outcome = record_of(fit, caller).schema.outcome
    outcome.require(
        TIMES_TO_EVENT, f"{caller} is for a time to an event", "Train on Surv(time, event)."
    )
    assert isinstance(outcome, Survival)
    return outcome


def _labelled(ax: Any, fit: TrainedModel, title: str, last: float) -> Any:
    time, outcome = record_of(fit).schema.term.node.arguments[-2], _outcome(fit, "A plot")
    name = short(time.value) if time.kind == "column" else "Time"
    ax.set(title=title, xlabel=name, ylabel="Probability of no event")
    ax.set(xlim=(0, last * 1.02), ylim=(0, 1.02))
    if outcome.has_competing:
        ax.set(ylabel="Risk of the event", ylim=(0, min(1.1 * ax.dataLim.y1 + 0.01, 1.02)))
    return ax
