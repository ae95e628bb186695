"""Plots of a forecast: where each series is heading, and how the error grows with the steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import unknown
from circumflex.core.layout import short
from circumflex.outcomes.series import Series
from circumflex.report.plots import style
from circumflex.results.forecasting import Course
from circumflex.tables.column_types import level_key
from circumflex.tables.moments import from_days

_MOST_PANELS = 6
_MOST_MARKED = 40


@style.styled
def forecast_plot(course: Course, labels: Any, ax: Any) -> Any:
    outcome, every = course.outcome, np.unique(course.series)
    chosen = _largest(course)[: _MOST_PANELS if ax is None else 1]
    if labels is not None:
        chosen = _named(labels, outcome, every)
    owner, axes = style.panels(len(chosen), ax)
    owners, periods, values = course.past.cells()
    for series, panel in zip(chosen, axes, strict=True):
        _draw_past(panel, outcome, periods[owners == series], values[owners == series])
        rows = np.flatnonzero(course.series == series)
        rows = rows[np.argsort(course.periods[rows])]
        times, (predicted, lower, upper) = (
            _times(outcome, course.periods[rows]),
            course.bounds[rows].T,
        )
        _draw_forecast(panel, times, predicted)
        if len(rows) > 1:
            panel.fill_between(times, lower, upper, color=style.colour(0), alpha=0.2, lw=0)
        else:
            panel.vlines(times, lower, upper, color=style.colour(0), alpha=0.4, lw=5)
        _tidy_axes(panel, outcome, len(chosen) > 1)
        if len(chosen) > 1:
            panel.set_title(short(outcome.spell_series(series), 30))
    title = f"Forecast of {short(course.name)}"
    if len(chosen) == 1 and outcome.series:
        title += f" for {short(outcome.spell_series(chosen[0]), 30)}"
    if not np.isnan(course.bounds[:, 1:]).all():
        title += f", with {course.level * 100:g}% intervals"
    some = "" if labels is not None else style.top_of(len(chosen), len(every), "series", "largest")
    style.set_title(owner, style.titled(title, some))
    return owner


@style.styled
def total_plot(course: Course) -> Any:
    """The sum of the series, with the past periods in which all of them have a value."""
    outcome, ax = course.outcome, style.one_panel(None)
    owners, periods, values = course.past.cells()
    n_series, counted = len(np.unique(course.series)), np.isin(owners, course.series)
    _draw_past(ax, outcome, *_totals(periods[counted], values[counted], n_series))
    ahead, totals = _totals(course.periods, course.bounds[:, 0], n_series)
    _draw_forecast(ax, _times(outcome, ahead), totals)
    _tidy_axes(ax, outcome, False)
    ax.set_title(f"Total {short(course.name)} of {n_series:,} series")
    return ax


@style.styled
def steps_plot(scores: dict[str, dict[int, float]], metric: str, noun: str) -> Any:
    """Each rival's `scores`, by the steps ahead."""
    ax, lines = style.one_panel(None), []
    for at, by_step in enumerate(scores.values()):
        look = {"color": style.colour(at), "marker": style.marker(at)}
        lines += ax.plot(list(by_step), list(by_step.values()), **look)
    ax.legend(lines, list(scores))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel=f"{noun.capitalize()}s ahead", ylabel=metric, title="Error by steps ahead")
    ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    return ax


def _largest(course: Course) -> list[int]:
    sizes = np.bincount(course.series, np.abs(np.nan_to_num(course.bounds[:, 0])))
    every = np.unique(course.series)
    return list(every[np.argsort(-sizes[every], kind="stable")])


def _named(labels: Any, outcome: Series, every: Ints) -> list[int]:
    known = {outcome.spell_series(series): series for series in every.tolist()}
    names = [
        ", ".join(map(level_key, each if isinstance(each, tuple) else [each]))
        for each in (labels if isinstance(labels, list) else [labels])
    ]
    for name in names or [""]:
        if name not in known:
            raise unknown("series", name, known)
    return [known[name] for name in names]


def _totals(periods: Ints, values: Floats, n_series: int) -> tuple[Ints, Floats]:
    distinct, places, counts = np.unique(periods, return_inverse=True, return_counts=True)
    return distinct, np.where(counts == n_series, np.bincount(places, values), np.nan)


def _times(outcome: Series, periods: Ints) -> Any:
    times = outcome.calendar.times(periods)
    return times if outcome.calendar.unit == "number" else from_days(times).to_numpy()


def _draw_past(ax: Any, outcome: Series, periods: Ints, values: Floats) -> None:
    # Dots too, or a value between two lacking periods would not show.
    marker = "." if np.isnan(values).any() or len(values) < 2 else ""
    ax.plot(_times(outcome, periods), values, color=style.INK, lw=1.1, marker=marker, ms=3)


def _draw_forecast(ax: Any, times: Any, values: Floats) -> None:
    marker = "." if len(values) <= _MOST_MARKED else ""
    ax.plot(times, values, color=style.colour(0), lw=1.6, marker=marker)


def _tidy_axes(ax: Any, outcome: Series, is_small: bool) -> None:
    if outcome.calendar.unit == "number":
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=outcome.calendar.step % 1 == 0))
    else:
        style.date_ticks(ax.xaxis, 2 if is_small else 3, 6 if is_small else 8)
