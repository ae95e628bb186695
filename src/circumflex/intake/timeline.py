"""The rows of a forecast's table, each in its series and period, and what to say about them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints, dense_ranks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing, unknown
from circumflex.core.notes import Note
from circumflex.core.past import NEVER, Past
from circumflex.formula.formula import Formula
from circumflex.formula.lags import with_lags_as_columns
from circumflex.formula.outcome import OutcomeTerm
from circumflex.intake.cautions import on_predictors
from circumflex.outcomes.series import HORIZON, Series, places, series_outcome
from circumflex.tables.calendar import Calendar
from circumflex.tables.column_types import level_key
from circumflex.tables.moments import instants

#: Of all the periods from the first to the last, this share must have a row in some series.
_LEAST_FILLED = 0.1
_FEWEST_TO_DRAW = 4
#: A year and its quarter, month, week or day, in one number: what follows the year is at most so.
_AFTER_A_YEAR = {10: 4, 100: 53, 10_000: 1231}


def source_columns(
    formula: Formula, term: OutcomeTerm, outcome: Series, time: Any, frame: pd.DataFrame
) -> list[str]:
    """The predictors' sources, the time and the series. Never the outcome, which is not known."""
    if not isinstance(time, str):
        raise CircumflexError(
            f"A forecast needs the column that has the periods. Name it with {keyword('time')}, "
            "after making it a column if it is the table's index."
        )
    for name in outcome.series:
        if name not in frame:
            raise unknown("column", name, frame.columns, f"for {keyword('series')}")
    if time in outcome.series or {time, *outcome.series} & set(term.sources):
        raise CircumflexError(
            f"The outcome, {keyword('time')} and {keyword('series')} must be different columns."
        )
    if own := [name for name in with_lags_as_columns(formula)[0].sources if name in term.sources]:
        raise CircumflexError(
            f"'{own[0]}' is not known in the period that is forecast. Use an earlier value, as in "
            f"lag({own[0]}, 1)."
        )
    predictors = (name for name in formula.sources if name not in term.sources)
    return list(dict.fromkeys([*predictors, time, *outcome.series]))


def placed(data: Dataset, frame: pd.DataFrame, time: str, formula: Formula) -> Dataset:
    """Training rows with their series and periods, and an outcome that knows the calendar."""
    outcome, at = series_outcome(data), data.names.index(time)
    column, times = data.columns[at], data.x[:, at]
    if column.kind not in ("date", "number"):
        raise CircumflexError(
            f"A forecast must name the periods to come, and '{time}' holds labels such as "
            f"{listing(column.levels[:2])}. Write dates, such as 2024-01-01, or numbers."
        )
    if not np.ptp(times):
        raise CircumflexError(
            f"Every row has the same '{time}', so there is nothing to go on from."
        )
    if column.kind == "number":
        _refuse_dates_as_numbers(times, time)
    calendar = Calendar.of(times, column.kind == "date")
    reach = max((lag.furthest for lag in with_lags_as_columns(formula)[1]), default=outcome.reach)
    season = outcome.season or calendar.season
    outcome = replace(outcome, time=time, calendar=calendar, season=season, reach=reach)
    data = with_history(replace(data, outcome=outcome), frame)
    n_filled, n_periods = len(np.unique(places(data)[1])), series_outcome(data).origin + 1
    if n_filled < _LEAST_FILLED * n_periods:
        raise CircumflexError(
            f"Only {n_filled:,} of the {count(n_periods, calendar.noun)} from {calendar.spell(0)} "
            f"to {calendar.spell(n_periods - 1)} have a row. Correct any stray value of '{time}', "
            "or sum the rows by a longer period, such as the day or the month."
        )
    return data


def with_history(data: Dataset, frame: pd.DataFrame) -> Dataset:
    """Rows with outcomes, placed in time. Their outcome goes on from their last period.

    It keeps the series that it knew, unless the rows end before those did.
    """
    outcome = series_outcome(data)
    require_places(data)
    first, owners = outcome.distinct_series(data)
    known = outcome.series_of(data)[first]
    is_new = known < 0
    known[is_new] = len(outcome.keys) + np.arange(is_new.sum())
    labels = frame[list(outcome.series)].iloc[first[is_new]].astype(object).to_numpy().tolist()
    keys = (*outcome.keys, *(tuple(map(_plain, each)) for each in labels))
    data = replace(data, series=known[owners], time=outcome.periods_of(data))
    refuse_repeats(replace(data, outcome=replace(outcome, keys=keys)), frame)
    past, every = Past.of(*places(data), data.y), np.arange(len(keys))
    ends, origin = past.end_of(every), int(past.ends.max())
    if origin >= outcome.origin:
        ends = np.maximum(ends, np.append(outcome.ends, np.full(is_new.sum(), NEVER)).astype(int))
    scales = (
        *outcome.scales,
        *past.seasonal_errors(outcome.season)[len(outcome.scales) :].tolist(),
    )
    outcome = replace(outcome, keys=keys, ends=tuple(ends.tolist()), scales=scales, origin=origin)
    return replace(data, outcome=outcome)


def after_the_origin(data: Dataset, frame: pd.DataFrame) -> tuple[Dataset, list[str]]:
    """Of new rows to score, those that a forecast is for, with a remark on any others."""
    outcome = series_outcome(data)
    require_places(data)
    is_known, is_later = outcome.series_of(data) >= 0, places(data)[1] > outcome.origin
    last = outcome.calendar.spell(outcome.origin)
    if not len(kept := np.flatnonzero(is_known & is_later)):
        raise CircumflexError(
            f"A forecast is scored on its own series after {last}, and there are no such rows. "
            "Give some, or read its resampled scores."
        )
    rows = data.take(kept)
    refuse_repeats(rows, frame.iloc[kept])
    # The errors of one forecast go together.
    forecasts = dense_ranks(turns(rows) * len(outcome.keys) + places(rows)[0])
    if rows.groups is None and forecasts.max() + 1 >= _FEWEST_TO_DRAW:
        rows = replace(rows, groups=forecasts)
    causes = {f"not being after {last}": ~is_later, "being of new series": is_later & ~is_known}
    notes = [
        f"Left out for {k}: {count(int(v.sum()), 'row')}." for k, v in causes.items() if v.any()
    ]
    if (n_turns := len(np.unique(turns(rows)))) > 1:
        ahead = count(outcome.horizon, outcome.calendar.noun)
        notes.append(
            f"They are {n_turns:,} forecasts of {ahead}, each knowing the values before it."
        )
    return rows, notes


def turns(data: Dataset) -> Ints:
    """How many whole horizons lie between the origin and each row."""
    outcome = series_outcome(data)
    return (places(data)[1] - outcome.origin - 1) // outcome.horizon


def require_places(data: Dataset) -> None:
    """Refuse a row that has no series, or whose time is none of the periods."""
    outcome = series_outcome(data)
    for name in (outcome.time, *outcome.series):
        if n_missing := int(np.isnan(data.x[:, data.names.index(name)]).sum()):
            raise CircumflexError(
                f"'{name}' is missing in {count(n_missing, 'row')}. Fill it in, or leave those "
                "rows out."
            )
    strays, calendar = np.isnan(outcome.periods_of(data)), outcome.calendar
    if strays.any():
        time = calendar.spell_time(data.x[strays.argmax(), data.names.index(outcome.time)])
        some = ", ".join(map(calendar.spell, range(3)))
        raise CircumflexError(
            f"The periods of '{outcome.time}' run {some} and so on, and {time} is none of them "
            f"({count(int(strays.sum()), 'row')}). Correct it, or sum the rows by even periods, "
            "such as days or months."
        )


def refuse_repeats(data: Dataset, frame: pd.DataFrame) -> None:
    outcome, (series, periods) = series_outcome(data), places(data)
    cells = pd.DataFrame({"series": series, "period": periods})
    column = data.columns[data.names.index(outcome.time)]
    if column.zone and outcome.calendar.unit == "day" and outcome.calendar.step < 1:
        # The hour that clocks repeat in autumn is one period, with two rows.
        cells["instant"] = instants(frame[outcome.time]).array
    if not (repeats := cells.duplicated().to_numpy()).any():
        return
    row = repeats.argmax()
    where = f" in the series '{outcome.spell_series(series[row])}'" if outcome.series else ""
    more = f", as do {repeats.sum() - 1:,} more rows" if repeats.sum() > 1 else ""
    named = "any further column" if outcome.series else "the column"
    raise CircumflexError(
        f"The {outcome.calendar.noun} {outcome.calendar.spell(periods[row])} occurs twice{where}"
        f"{more}. Name {named} that tells the series apart in {keyword('series')}, or sum the rows "
        "of each period."
    )


def refuse_given_lags(lags: dict[str, int], outcome: Series) -> None:
    """Refuse a predictor that holds an outcome which is not known at the origin."""
    for name, lag in lags.items():
        if lag < outcome.horizon:
            raise CircumflexError(
                f"'{name}' holds the outcome of {count(lag, 'period')} before, which is not known "
                f"{outcome.horizon:,} ahead. Leave it out, and write lag({outcome.name}, {lag}) in "
                f"the formula, or lower {HORIZON}."
            )


def cautions(data: Dataset) -> list[Note]:
    outcome, (series, periods) = series_outcome(data), places(data)
    past, noun, found = Past.of(series, periods, data.y), outcome.calendar.noun, []
    zeros = "If nothing was sold or counted then, add those rows with a 0."
    if (lacking := np.isnan(past.values)).any():
        owners, when, _ = past.cells()
        row = lacking.argmax()
        whose = f" in '{outcome.spell_series(owners[row])}'" if outcome.series else ""
        found.append(
            Note.caution(
                f"Lacking, and taken as unknown: {count(int(lacking.sum()), noun)}, such as "
                f"{outcome.calendar.spell(when[row])}{whose}.",
                zeros,
            )
        )
    if len(ended := np.flatnonzero(past.ends < outcome.origin)):
        names = _names(outcome, ended)
        found.append(
            Note.caution(
                f"Ending before {outcome.calendar.spell(outcome.origin)}, and forecast for the "
                f"same periods as the rest: {names}.",
                "Leave out a series that is over.",
            )
        )
    if len(short := np.flatnonzero(np.diff(past.edges) < outcome.season)):
        names = _names(outcome, short)
        found.append(Note.caution(f"Shorter than a season, so with little to go on: {names}."))
    others = [
        at for at, name in enumerate(data.names) if name not in (outcome.time, *outcome.series)
    ]
    return [*found, *on_predictors(data.select(others))]


def _names(outcome: Series, series: Ints) -> str:
    return listing(map(outcome.spell_series, series.tolist()), 4)


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else level_key(label)


def _refuse_dates_as_numbers(times: Floats, name: str) -> None:
    for size, most in _AFTER_A_YEAR.items():
        years, rest = np.divmod(times, size)
        if (
            (years >= 1900) & (years <= 2100) & (rest >= 1) & (rest <= most) & (rest % 1 == 0)
        ).all():
            raise CircumflexError(
                f"'{name}' seems to hold dates as numbers, such as {times[0]:.0f}, which are not "
                "evenly spaced. Write them as dates, such as 2024-01-01, or number them from 1."
            )
