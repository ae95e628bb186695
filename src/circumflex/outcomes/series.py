"""An outcome that is to be forecast: one series of numbers, or many."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, either, keyword, listing
from circumflex.core.limits import MAX_HORIZON
from circumflex.core.method import FORECAST, Parameter
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import OutcomeRequest, Task
from circumflex.core.past import NEVER, Past
from circumflex.core.state import require, storable
from circumflex.outcomes.numbers import Numbers
from circumflex.tables.calendar import Calendar
from circumflex.tables.column_types import describe_column, level_key

N_SPANS, _SHORTEST_SPAN, _FEWEST_KEPT = 4, 4, 24
_LEAST_ERROR = 0.05
#: With this share of zeros, a series' median is no longer of much use.
_INTERMITTENT = 0.4
HORIZON = either("horizon=", "--forecast")


@storable("series_outcome")
@dataclass(frozen=True)
class Series(Numbers):
    """A number, forecast `horizon` periods past the `origin`, in each series.

    The columns `series` tell the series apart, and `time` has their periods on the `calendar`.
    A series is known by its position in `keys`, which has its labels in those columns. `ends` has
    its last period, and `scales` its seasonal naive error. A forecast is of the median, unless it
    is `of_mean`.
    """

    task: ClassVar[Task] = "forecast"
    metrics: ClassVar[tuple[str, ...]] = ("MASE", "WAPE", "RMSE")
    keywords: ClassVar[tuple[str, ...]] = ("horizon", "season", "series")
    null_name: ClassVar[str] = "snaive"

    horizon: int = 1
    season: int = 0
    series: tuple[str, ...] = ()
    time: str = ""
    calendar: Calendar = field(default_factory=Calendar)
    origin: int = 0
    keys: tuple[tuple[Any, ...], ...] = ()
    ends: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    of_mean: bool = field(default=False, compare=False)
    #: The longest lag of the formula, which each origin must leave room for.
    reach: int = field(default=0, compare=False)

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        asked = any(name in request.keywords for name in cls.keywords)
        return asked or request.task == cls.task or set(request.able) == set(FORECAST)

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        """The rest is known once the rows are `placed` in time."""
        given, values = request.keywords, request.values
        if "horizon" not in given:
            raise CircumflexError(
                f"A forecast needs the number of periods to look ahead. Give {HORIZON}"
                f"{either('12', ' 12')}, say. To keep rows together without forecasting, use "
                f"{keyword('groups')}."
            )
        is_number = values.ndim == 1 and describe_column(values).kind not in ("boolean", "date")
        if (
            request.task not in (None, cls.task, Numbers.task)
            or not is_number
            or _are_labels(values)
        ):
            raise CircumflexError(
                f"A forecast is of a number, and '{request.name}' is not read as one. For any "
                f"other outcome, leave out {HORIZON}: {keyword('time')} alone tests on later rows."
            )
        horizon = Parameter(either("horizon", "--forecast"), 1, "", int, 1, MAX_HORIZON)
        season = Parameter(either("season", "--season"), None, "", int, 1, MAX_HORIZON)
        outcome, y = super().read(request)
        return replace(
            outcome,
            horizon=horizon.check(given["horizon"]),
            season=season.check(given.get("season")) or 0,
            series=series_names(given.get("series")),
        ), y

    def read_again(self, values: Any) -> tuple[Self, Array]:
        outcome, y = super().read_again(values)
        return replace(outcome, of_mean=self.of_mean, reach=self.reach), y

    @property
    def noun(self) -> str:
        return "a forecast"

    @property
    def what_to_ask(self) -> str:
        return either("Use forecast().", "Use the forecast command.")

    @property
    def as_number(self) -> Numbers:
        """The outcome of a method that is given the lags, and knows nothing of series."""
        return Numbers(self.name, power=self.power)

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        noun, calendar = self.calendar.noun, self.calendar
        whose = f" in {len(self.keys):,} series, by {listing(self.series)}" if self.series else ""
        season = f"a season of {self.season}" if self.season > 1 else "no season"
        return [
            f"Outcome: {self.name}, forecast {count(self.horizon, noun)} ahead{whose}",
            f"Periods: {count(self.origin + 1, noun)} from {calendar.spell(0)} to "
            f"{calendar.spell(self.origin)}, with {season}",
        ]

    def spell_series(self, series: int) -> str:
        return ", ".join(map(level_key, self.keys[series])) or self.name

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        if (share := np.mean(y == 0)) < _INTERMITTENT:
            return self.metrics, ""
        return ("RMSE", "MASE", "WAPE"), (
            f"RMSE chooses the model, since {share:.0%} of the values are zero, and MASE would "
            "favour a forecast of nothing."
        )

    def pooled(self, y: Array) -> Array:
        """A forecast goes on from the last values themselves."""
        return y

    def effective_size(self, y: Array) -> int:
        """The errors of one series from one origin go together."""
        return max(len(y) // self.horizon, 1)

    def null_model(self, data: Dataset) -> Model:
        return SeasonalNaive.of(data)

    def smooth_metric(self, prediction: Prediction) -> str:
        return "RMSE" if self.of_mean else "MASE"

    def error_scales(self, series: Ints) -> Floats:
        return np.array(self.scales)[series]

    def error_weights(self, errors: Floats) -> Floats | None:
        """For the absolute error. One near zero counts as a small one, or it would rule."""
        sizes = np.abs(errors)
        return None if self.of_mean else 1 / np.maximum(sizes, _LEAST_ERROR * sizes.mean() or 1.0)

    def locate(self, data: Dataset) -> Dataset:
        series, periods = self.series_of(data), self.periods_of(data)
        is_lost, ends = series < 0, np.append(self.ends, NEVER)[series]
        for rows, cause in (
            (is_lost | (ends == NEVER), "its series has no known values"),
            (np.isnan(periods), f"'{self.time}' is missing, or is none of the periods"),
            (periods <= ends, f"'{self.time}' is not after its series' last known value"),
            (periods > self.origin + self.horizon, f"'{self.time}' is past the horizon"),
        ):
            data = data.flag(rows, cause)
        return replace(data, series=series.clip(0), time=np.nan_to_num(periods))

    def periods_of(self, data: Dataset) -> Floats:
        return self.calendar.periods(data.x[:, data.names.index(self.time)])

    def series_of(self, data: Dataset) -> Ints:
        """-1 for a row whose labels are not among the `keys`."""
        first, owners = self.distinct_series(data)
        columns = [data.names.index(name) for name in self.series]
        labels = [[*map(level_key, data.columns[at].labels), None] for at in columns]
        codes = np.nan_to_num(data.x[first][:, columns], nan=-1).astype(np.intp).tolist()
        keys = (tuple(own[code] for own, code in zip(labels, row, strict=True)) for row in codes)
        return np.array([self._positions.get(key, -1) for key in keys], np.int64)[owners]

    def distinct_series(self, data: Dataset) -> tuple[Ints, Ints]:
        """The first row of each series, in the order of their labels, and each row's series."""
        owners = np.zeros(len(data), np.int64)
        for name in self.series:
            codes = np.nan_to_num(data.x[:, data.names.index(name)], nan=-1).astype(np.int64) + 1
            owners = np.unique(owners * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]
        return np.unique(owners, return_index=True)[1], owners

    def steps_ahead(self, data: Dataset) -> Ints:
        """How many periods each row lies after its series' last known value."""
        series, periods = places(data)
        return np.asarray(periods - np.array(self.ends)[series])

    def check_state(self) -> None:
        require(len(self.keys) == len(self.ends) == len(self.scales), "the series")
        require(1 <= self.horizon <= MAX_HORIZON and 1 <= self.season <= MAX_HORIZON, "the horizon")

    @cached_property
    def _positions(self) -> dict[tuple[str | None, ...], int]:
        return {tuple(map(level_key, key)): at for at, key in enumerate(self.keys)}


def span_of(season: int) -> int:
    """The whole seasons over which a series' level is taken."""
    return season if season >= _SHORTEST_SPAN else _SHORTEST_SPAN * season


def remembered(season: int) -> int:
    """How many of each series' last values a model keeps."""
    return max(N_SPANS * span_of(season), _FEWEST_KEPT)


def _are_labels(values: pd.Series) -> bool:
    return any(isinstance(level, str) for level in describe_column(values).levels)


def series_names(given: Any) -> tuple[str, ...]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise CircumflexError(
            f"{keyword('series')} takes a column's name, or a list of them. Make it a column of "
            "the table."
        )
    return tuple(dict.fromkeys(names))


def series_outcome(data: Dataset) -> Series:
    assert isinstance(data.outcome, Series)
    return data.outcome


def places(data: Dataset) -> tuple[Ints, Ints]:
    """Each row's series and period."""
    assert data.series is not None and data.time is not None
    return data.series, data.time.astype(np.int64)


class ForecastModel(Model):
    """A model that goes on from each series' last values, which it keeps.

    Rows that come with a `history` are forecast from the end of that.
    """

    #: The last period of its training rows.
    origin: int

    @property
    def holds_rows(self) -> str:
        return "each series' last values"

    def prediction_interval(self, data: Dataset, level: float) -> tuple[Floats, Floats]:
        raise CircumflexError("kind='t' holds for one step with known lags, at best. Leave it out.")

    def future_sources(self, horizon: int) -> set[str]:
        """The user's columns that it reads in the periods to come."""
        return set()

    def known(self, kept: Past, history: Dataset | None, values: Floats | None = None) -> Past:
        """What it `kept`, with the history's outcomes or other `values` in their periods.

        A history that ends before the training rows did stands alone.
        """
        if history is None:
            return kept
        new = (*places(history), history.y if values is None else values)
        return Past.of(*new) if new[1].max() < self.origin else kept.updated(*new)


@storable("seasonal_naive")
@dataclass(frozen=True, eq=False)
class SeasonalNaive(ForecastModel):
    """Repeats each series' last season. For a period that this lacks, it takes the one before."""

    past: Past
    season: int
    origin: int

    @classmethod
    def of(cls, data: Dataset) -> SeasonalNaive:
        season, (series, periods) = series_outcome(data).season, places(data)
        return cls(
            Past.of(series, periods, data.y).last(remembered(season)), season, int(periods.max())
        )

    def predict_dataset(self, data: Dataset) -> Prediction:
        past, (series, periods) = self.known(self.past, data.history), places(data)
        ends = past.end_of(series)
        latest = ends - (ends - periods) % self.season
        values = past.at(series, latest)
        values = np.where(np.isnan(values), past.at(series, latest - self.season), values)
        # A series that is younger than a season has only its last value to go by.
        otherwise = past.nearest(series, np.where(latest < past.start_of(series), ends, latest))
        return Prediction(np.nan_to_num(np.where(np.isnan(values), otherwise, values)))

    def check_state(self) -> None:
        require(self.season >= 1, "the season")

    def __repr__(self) -> str:
        return f"Repeats the last {count(self.season, 'period')} of each series"
