"""Methods that forecast each series from its own past alone."""

from __future__ import annotations

from circumflex.core.dataset import Dataset
from circumflex.core.method import FORECAST, Method, Parameter, Params
from circumflex.core.model import FitOptions, Model
from circumflex.learners.series.each_series import EachSeries
from circumflex.outcomes.series import SeasonalNaive


class _OwnPast(Method):
    tasks = FORECAST
    probabilities = False
    # A weight counts in the scores. Each series is fitted by itself, to all of its values.
    weights = missing_values = True
    uses_predictors = False


class Snaive(_OwnPast):
    """Repeats each series' last season or, where there is no season, its last value."""

    name = "snaive"
    label = "Seasonal naive forecast"

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return SeasonalNaive.of(data)


class Ets(_OwnPast):
    """Exponential smoothing of each series' level, trend and season, as R's `forecast::ets`.

    Each series gets the form with the least AICc, unless `form` fixes it.
    """

    name = "ets"
    label = "Exponential smoothing"
    parameters = (
        Parameter("form", "ZZZ", "Error, trend and season: N, A, M, or Z to choose", str),
        Parameter("damped", None, "Whether the trend flattens; by default, AICc chooses", bool),
    )

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return EachSeries.of(data, "ets", params)


class Theta(_OwnPast):
    """Smoothing with half of the linear trend, after a seasonal adjustment, as R's `thetaf`."""

    name = "theta"
    label = "Theta method"

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return EachSeries.of(data, "theta", params)
