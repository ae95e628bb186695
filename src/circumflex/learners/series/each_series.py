"""A model of many series, with a fit of its own for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import Prediction
from circumflex.core.past import NEVER, Past
from circumflex.core.state import require, storable
from circumflex.learners.series.smoothing import Smoothing, fit_ets
from circumflex.learners.series.theta import Theta, fit_theta
from circumflex.outcomes.series import ForecastModel, places, remembered, series_outcome

_FITTERS: dict[str, Callable[..., Smoothing | Theta]] = {"ets": fit_ets, "theta": fit_theta}
_FORMS_SHOWN = 3


@storable("each_series")
@dataclass(frozen=True, eq=False, repr=False)
class EachSeries(ForecastModel):
    """`fits` has each series' own, by the `method` with its `params`, or None if it had no rows.

    A history moves a fit on through the later values. A series that is new, or whose values in
    the `past` it restates, is fitted anew.
    """

    method: str
    params: dict[str, Any]
    fits: list[Smoothing | Theta | None]
    past: Past
    origin: int

    @classmethod
    def of(cls, data: Dataset, method: str, params: dict[str, Any]) -> EachSeries:
        (series, periods), season = places(data), series_outcome(data).season
        past = Past.of(series, periods, data.y)
        model = cls(method, params, [], past.last(remembered(season)), int(periods.max()))
        for at in range(len(past)):
            values = past.of_series(at)
            model.fits.append(model._fit(values, data, at) if len(values) else None)
        return model

    def predict_dataset(self, data: Dataset) -> Prediction:
        past, (series, periods) = self.known(self.past, data.history), places(data)
        ends, forecasts = past.end_of(series), np.full(len(data), np.nan)
        order = np.argsort(series, kind="stable")
        order = order[(ends[order] > NEVER) & (periods[order] > ends[order])]
        for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            if len(rows):
                fit, steps = (
                    self._fit_by_now(past, data, series[rows[0]]),
                    periods[rows] - ends[rows],
                )
                forecasts[rows] = fit.forecast(int(steps.max()))[steps - 1]
        return Prediction(forecasts)

    def verdict(self) -> str:
        forms = Counter(fit.description for fit in self.fits if fit is not None)
        if forms.total() == 1:
            return f"The form: {next(iter(forms))}."
        usual = [f"{form} in {n_series:,}" for form, n_series in forms.most_common(_FORMS_SHOWN)]
        return f"The commonest forms, of {forms.total():,} series: {'; '.join(usual)}."

    def check_state(self) -> None:
        require(self.method in _FITTERS and len(self.fits) == len(self.past), "the series' fits")

    def __repr__(self) -> str:
        return f"A fit to each series, in .fits. {self.verdict()}"

    def _fit_by_now(self, past: Past, data: Dataset, series: int) -> Smoothing | Theta:
        values, fit = past.of_series(series), self.fits[series] if series < len(self.fits) else None
        if fit is not None:
            kept = self.past.of_series(series)
            first = self.past.starts[series] - past.starts[series]
            end = first + len(kept)
            if first >= 0 and np.array_equal(values[first:end], kept, equal_nan=True):
                return fit.after(values[end:]) if end < len(values) else fit
        return self._fit(values, data, series)

    def _fit(self, values: Floats, data: Dataset, series: int) -> Smoothing | Theta:
        outcome = series_outcome(data)
        try:
            return _FITTERS[self.method](values, outcome.season, **self.params)
        except CircumflexError as error:
            where = f"In the series '{outcome.spell_series(series)}': " if outcome.series else ""
            raise CircumflexError(where + error.marked) from None
