"""A trained model's forecast, as a table."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset, counted
from circumflex.core.display import render
from circumflex.core.errors import (
    CircumflexError,
    CircumflexWarning,
    control_of,
    either,
    keyword,
    listing,
)
from circumflex.core.notes import spell_causes
from circumflex.core.past import NEVER, Past
from circumflex.intake import timeline
from circumflex.intake.new_rows import read_history
from circumflex.intake.schema import Schema
from circumflex.outcomes.series import (
    HORIZON,
    SeasonalNaive,
    Series,
    places,
    remembered,
    series_outcome,
)
from circumflex.preprocess.base import unused_names
from circumflex.results.predicting import Rescale, TablePredictor
from circumflex.tables.moments import clock_days, from_days

_FUTURE = either("future=", "FUTURE")


@dataclass(frozen=True)
class Course:
    """What a forecast's plot draws: the series' `past`, and the `bounds` of their next periods.

    `bounds` has the columns predicted, lower and upper, for these `series` and `periods`.
    """

    outcome: Series
    name: str
    level: float
    past: Past
    series: Ints
    periods: Ints
    bounds: Floats


class Forecast(pd.DataFrame):
    """A table with a row for each series and period: `predicted`, `lower` and `upper`."""

    _metadata: ClassVar[list[str]] = ["course"]
    course: Course

    def plot(self, series: Any = None, *, ax: Any = None) -> Any:
        """Each series' last values, its forecast and its interval, in a panel of its own.

        `series` is a label or a list of them, with a tuple for each where several columns name the
        series. By default, the largest few are drawn.
        """
        return render("forecast_plot", self.course, series, ax)


def forecast(
    shipped: TablePredictor, future: Any, history: Any, level: float, rescale: Rescale | None
) -> Forecast:
    schema, known = shipped.schema, None
    if history is not None:
        known = read_history(history, schema)
        _warn_if_seen(known.outcome, schema.outcome)
        schema = replace(schema, outcome=known.outcome)
    frame, rows = _rows_to_forecast(schema, future)
    rows, outcome, predictor = replace(rows, history=known), series_outcome(rows), shipped.predictor
    if shipped.interval is None:
        mend = f"Train it without {control_of('none')}."
        warnings.warn(
            CircumflexWarning(f"The model was not scored, so it has no intervals. {mend}"),
            stacklevel=3,
        )
    else:
        predictor = shipped.with_interval(level, rows)
    predicted = predictor.predict(rows)
    if troubles := predicted.troubles():
        warnings.warn(CircumflexWarning(troubles), stacklevel=3)
    bounds = np.full((len(rows), 3), np.nan)
    bounds[:, 0] = shipped.values_of(predicted, rescale)
    if shipped.interval is not None:
        bounds[:, 1:] = shipped.bounds_of(predicted, rescale)

    table = Forecast(frame[[*outcome.series, outcome.time]].copy())
    table[unused_names(["predicted", "lower", "upper"], table.columns)] = bounds
    naive, name = predictor.null, outcome.name
    assert isinstance(naive, SeasonalNaive)
    past = naive.known(naive.past, known).last(remembered(outcome.season))
    if rescale is not None:
        past, name = replace(past, values=schema.term.invert(past.values)), schema.term.sources[0]
    table.course = Course(outcome, name, level, past, *places(rows), bounds)
    return table


def other_predictors(schema: Schema) -> list[str]:
    """The columns whose coming values the user must give."""
    outcome = schema.outcome
    assert isinstance(outcome, Series)
    return [c.name for c in schema.needed if c.name not in (outcome.time, *outcome.series)]


def _rows_to_forecast(schema: Schema, future: Any) -> tuple[pd.DataFrame, Dataset]:
    outcome = schema.outcome
    assert isinstance(outcome, Series)
    if future is None:
        if names := other_predictors(schema):
            raise CircumflexError(
                f"The forecast needs the coming values of {listing(names)}. Give {_FUTURE}: a "
                f"table with {listing([*outcome.series, outcome.time, *names], 20)}, and a row "
                "for each period to forecast. Or train without those that are not known ahead."
            )
        frame = _coming_periods(schema, outcome)
        return frame, schema.rows(frame)
    frame = schema.frame(future)
    if not len(frame):
        raise CircumflexError(f"{_FUTURE} has no rows. Give one for each period to forecast.")
    rows = schema.rows(frame)
    timeline.require_places(rows)
    if rows.faults:
        first, last = (outcome.calendar.spell(outcome.origin + at) for at in (1, outcome.horizon))
        row = int(np.argmax(next(iter(rows.faults.values()))))
        cells = ", ".join(str(cell) for cell in frame[[*outcome.series, outcome.time]].iloc[row])
        raise CircumflexError(
            f"Some rows cannot be forecast, such as {cells.removesuffix(' 00:00:00')}: "
            f"{spell_causes(counted(rows.faults))}. The model forecasts {first} to {last}. Give "
            f"later values or new series as {keyword('history')}, or train with a longer {HORIZON}."
        )
    timeline.refuse_repeats(rows, frame)
    return frame, rows


def _coming_periods(schema: Schema, outcome: Series) -> pd.DataFrame:
    column = next(each for each in schema.columns if each.name == outcome.time)
    days = outcome.calendar.times(outcome.origin + 1 + np.arange(outcome.horizon))
    times = pd.Series(days.round().astype(np.int64) if column.held_as == "integer" else days)
    if column.kind == "date":
        times = pd.Series(from_days(days, column.zone))
        # Clocks skip an hour in spring.
        times = times[np.isclose(clock_days(times, column.zone), days, rtol=0, atol=1e-6)]
    keys = [key for key, end in zip(outcome.keys, outcome.ends, strict=True) if end > NEVER]
    series = pd.DataFrame(keys, range(len(keys)), list(outcome.series))
    return series.merge(times.rename(outcome.time), how="cross")


def _warn_if_seen(moved: Any, trained: Any) -> None:
    if moved.origin < trained.origin:
        note = (
            f"The history ends at {moved.calendar.spell(moved.origin)}, and the model was trained "
            f"up to {trained.calendar.spell(trained.origin)}. So this forecast is no test of it."
        )
        warnings.warn(CircumflexWarning(note), stacklevel=4)
