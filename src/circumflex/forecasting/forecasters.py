"""Any method for numbers as a forecaster: a pipeline that is fitted to the series' own past."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.composite import Wrapper
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.method import FORECAST, REGRESSION, Params, Ranges
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.notes import Cause
from circumflex.core.outcome import OutcomeKind
from circumflex.core.past import NEVER, Past
from circumflex.core.running import collect_notes, note
from circumflex.core.state import require, storable
from circumflex.formula.expression import Evaluator, Node
from circumflex.formula.lags import Lag
from circumflex.formula.outcome import OutcomeTerm
from circumflex.outcomes.series import ForecastModel, places, series_outcome
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Predictor


class Framing:
    """Turns rows of series into those of a plain regression, and its fit into a forecast."""

    #: The user's columns that the regression reads in a row's own period.
    sources: tuple[str, ...]

    def rows(self, data: Dataset) -> Dataset:
        raise NotImplementedError

    def model(self, predictor: Predictor, data: Dataset) -> ForecastModel:
        raise NotImplementedError

    def predict_group(
        self,
        pipeline: Pipeline,
        train: Dataset,
        test: Dataset,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        """As a method's. The candidates differ in no step."""
        prepared = pipeline.with_params(candidates[0]).prepare(self.rows(train), options.seed)
        fits = (pipeline.with_params(each).fit_prepared(prepared, options) for each in candidates)
        return Prediction.stack([self.model(fit, train).predict_dataset(test) for fit in fits])

    def regression(self, data: Dataset, names: Sequence[str], made: Floats) -> Dataset:
        """The `sources`, and the columns that were `made`, with nothing of the series."""
        own = data.select([data.names.index(name) for name in self.sources])
        columns = [*own.columns, *(Column(name, sources=(name,)) for name in names)]
        plain = replace(own, outcome=series_outcome(data).as_number, series=None, history=None)
        return replace(plain, rows=None, remarks={}).with_x(np.hstack([own.x, made]), columns)


@storable("forecaster")
@dataclass(frozen=True, eq=False, repr=False)
class Forecaster(Wrapper):
    """The `inner` pipeline, fitted to the regression that its `framing` makes of the series."""

    max_predictors = None

    inner: Pipeline
    framing: Framing

    @property
    def tasks(self) -> tuple[OutcomeKind, ...]:  # type: ignore[override]
        return FORECAST if set(REGRESSION) <= set(self.inner.tasks) else ()

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        return self.tasks

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return self.framing.model(self.inner.fit(self.framing.rows(data), params, options), data)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        return self.framing.predict_group(self.inner, train, test, candidates, options)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return self.inner.inner.default_grid(self._design(data, fixed), length, fixed)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return self.inner.inner.ranges(self._design(data, fixed), fixed)

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return self.inner.inner.random_grid(self._design(data, fixed), length, fixed, rng)

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        own = self.inner.inner_params(params)
        return self.inner.inner.implied_params(lambda: self._design(design(), params), own)

    def refit_params(self, params: Params, reports: Sequence[Params]) -> Params:
        return self.inner.inner.refit_params(self.inner.inner_params(params), reports)

    def fit_key(self, params: Params) -> Params:
        own = self.inner.with_params(params)
        return own.step_options | own.inner.fit_key(own.method_params)

    def check(self, data: Dataset, params: Params) -> None:
        self.inner.check(self.framing.rows(data), params)

    def complete(self, params: Params) -> Params:
        return params | self.inner.inner_params(params)

    def complexity(self, params: Params) -> tuple[object, ...]:
        return self.inner.inner.complexity(self.inner.inner_params(params))

    def _design(self, data: Dataset, params: Params) -> Dataset:
        with collect_notes():
            return self.inner.with_params(params).prepare(self.framing.rows(data), 0).design


@storable("recursion")
@dataclass(frozen=True, eq=False)
class Recursion(Framing):
    """A formula's `lags` as columns. Each period's forecast is then the lag of the next ones.

    `term` is the formula's outcome, from which a lag of its column is worked out.
    """

    sources: tuple[str, ...]
    lags: tuple[Lag, ...]
    term: OutcomeTerm

    @property
    def reach(self) -> int:
        return max((lag.furthest for lag in self.lags), default=1)

    @property
    def quantities(self) -> list[Node]:
        return list(dict.fromkeys([self.term.node, *(lag.quantity for lag in self.lags)]))

    def rows(self, data: Dataset) -> Dataset:
        """Only the rows that have all of their lags."""
        pasts, (series, periods) = self.pasts(data), places(data)
        made = self.lagged(pasts, series, periods)
        is_whole = ~np.isnan(made).any(axis=1)
        if self.lags:
            is_whole &= periods - self.reach >= pasts[0].start_of(series)
        if not is_whole.any():
            raise CircumflexError(
                f"No row has all of its lags, which reach back {count(self.reach, 'period')}. Use "
                "shorter ones, or a method such as 'ets'."
            )
        rows = self.regression(data, [lag.name for lag in self.lags], made)
        return replace(rows.take(np.flatnonzero(is_whole)), rows=None)

    def model(self, predictor: Predictor, data: Dataset) -> ForecastModel:
        pasts = [past.last(self.reach) for past in self.pasts(data)]
        return RecursiveModel(self, predictor, pasts, int(places(data)[1].max()))

    def pasts(self, data: Dataset) -> list[Past]:
        return [Past.of(*places(data), values) for values in self.values(data)]

    def values(self, data: Dataset) -> list[Floats]:
        """Each of the `quantities`, in rows that have their outcome."""
        others = self.quantities[1:]
        if any(name in self.term.sources for node in others for name in node.sources):
            source = Column(self.term.sources[0])
            x = np.column_stack([data.x, self.term.invert(data.y)])
            data = data.with_x(x, [*data.columns, source])
        if absent := [name for node in others for name in node.sources if name not in data.names]:
            raise CircumflexError(f"The history lacks {listing(absent)}, which has a lag. Add it.")
        numbers = [data.y, *map(Evaluator(data).numbers, others)]
        return [np.where(np.isfinite(each), each, np.nan) for each in numbers]

    def lagged(
        self, pasts: list[Past], series: Ints, periods: Ints, filled: bool = False
    ) -> Floats:
        """A column for each lag. One that is unknown is NaN or, if `filled`, the nearest value."""
        made = np.empty((len(series), len(self.lags)))
        for at, lag in enumerate(self.lags):
            past, last = pasts[self.quantities.index(lag.quantity)], periods - lag.nearest
            means = past.mean(series, last, lag.furthest - lag.nearest + 1)
            made[:, at] = np.where(np.isnan(means) & filled, past.nearest(series, last), means)
        return made


@storable("recursive_model")
@dataclass(frozen=True, eq=False)
class RecursiveModel(ForecastModel):
    """A `predictor` of one period ahead, with the `pasts` of the framing's quantities."""

    framing: Recursion
    predictor: Predictor
    pasts: list[Past]
    origin: int

    def predict_dataset(self, data: Dataset) -> Prediction:
        pasts, (series, periods) = self.pasts, places(data)
        if (history := data.history) is not None:
            pairs = zip(pasts, self.framing.values(history), strict=True)
            pasts = [self.known(past, history, values) for past, values in pairs]
        ends = pasts[0].end_of(series)
        steps = np.where(ends == NEVER, 0, periods - ends)
        forecasts = np.full(len(data), np.nan)
        with collect_notes() as notes:
            for step in range(1, int(steps.max(initial=0)) + 1):
                rows = _rows_at(data, steps, step)
                made = self.framing.lagged(pasts, *places(rows), filled=True)
                lagged = self.framing.regression(
                    rows, [lag.name for lag in self.framing.lags], made
                )
                values = self.predictor.predict_dataset(lagged).values
                asked = np.flatnonzero(steps == step)
                forecasts[asked] = values[np.searchsorted(places(rows)[0], series[asked])]
                pairs = zip(pasts, self.framing.values(replace(rows, y=values)), strict=True)
                reach = self.framing.reach
                pasts = [past.updated(*places(rows), new).last(reach) for past, new in pairs]
        for cause in dict.fromkeys(replace(Cause.of(each), n_rows=0, rows=None) for each in notes):
            note(cause)
        return Prediction(forecasts)

    def future_sources(self, horizon: int) -> set[str]:
        near = (lag for lag in self.framing.lags if lag.nearest < horizon)
        return {*self.framing.sources, *(name for lag in near for name in lag.quantity.sources)}

    def verdict(self) -> str:
        is_own = [
            set(lag.quantity.sources) & set(self.framing.term.sources) for lag in self.framing.lags
        ]
        recursive = "Each period's forecast stands in for its value in the later periods' lags."
        return f"{self.predictor.model.verdict()} {recursive if any(is_own) else ''}".strip()

    def check_state(self) -> None:
        require(len(self.pasts) == len(self.framing.quantities), "the lags")


def _rows_at(data: Dataset, steps: Ints, step: int) -> Dataset:
    """One row at this step for each series that is asked about so far, in the series' order.

    A period that was not asked about takes the predictors of the next one that was.
    """
    series, periods = places(data)
    later = np.flatnonzero(steps >= step)
    later = later[np.lexsort((steps[later], series[later]))]
    chosen = later[np.unique(series[later], return_index=True)[1]]
    rows, outcome = data.take(chosen), series_outcome(data)
    own, times = periods[chosen] - steps[chosen] + step, outcome.calendar.times
    rows.x[:, rows.names.index(outcome.time)] += times(own) - times(periods[chosen])
    return replace(rows, time=own.astype(np.float64))
