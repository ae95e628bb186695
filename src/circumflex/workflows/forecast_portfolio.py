"""What `auto` tries for a forecast, and in which order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.method import FORECAST, REGRESSION, Params
from circumflex.engine.recipes import Tuned
from circumflex.outcomes.series import series_outcome
from circumflex.pipeline.adjustment import NotNegative
from circumflex.pipeline.pipeline import Pipeline
from circumflex.workflows.forecasting import (
    USUAL_ROWS,
    by_formula,
    by_ratios,
    forecaster,
    has_own_lags,
)
from circumflex.workflows.lineup import Lineup, seconds_of_work
from circumflex.workflows.planning import plan
from circumflex.workflows.portfolio import Entry, Pace

_ROWS_A_SECOND, _FEWEST_ROWS, _MOST_ROWS = 7500, 3000, 150_000
#: Seconds on one core, for each series and for each of its values.
_THETA_SECONDS, _ETS_SECONDS = (1e-4, 1e-6), (5e-4, 3e-5)
_BY_FORMULA = ("linear on your lags", "boosting on your lags")


@dataclass(frozen=True)
class ForecastLineup(Lineup):
    """The methods for series, and those for numbers on lags of our own or on the formula's."""

    @property
    def readable(self) -> tuple[str, ...]:
        return "ets", "theta", _BY_FORMULA[0]

    def suits(self, entry: Entry) -> bool:
        return bool({*FORECAST, *REGRESSION} & set(entry.spec.able))

    def portfolio(self, pace: Pace) -> list[Entry]:
        return list(self._portfolio())

    def plan(self, entry: Entry) -> Tuned:
        training, is_users = self.training, not isinstance(entry.method, str)
        takes_formula = has_own_lags(training.formula) and (is_users or entry.label in _BY_FORMULA)
        framed = by_formula(training) if takes_formula else by_ratios(training, self._n_rows)
        tuned = plan(training, forecaster(training, entry.spec, framed), self.metric)
        assert isinstance(tuned.inner, Pipeline)
        bounds = tuned.inner.bounds or NotNegative()
        return replace(tuned, inner=replace(tuned.inner, bounds=bounds))

    @property
    def _n_rows(self) -> int:
        """How many rows of origins and steps each fit has time for."""
        if (seconds := seconds_of_work(self.options)) is None:
            return USUAL_ROWS
        n_fits = len(self.training.resamples) + 1
        return int(np.clip(_ROWS_A_SECOND * seconds / n_fits, _FEWEST_ROWS, _MOST_ROWS))

    def _portfolio(self) -> Iterator[Entry]:
        data, outcome = self.training.data, series_outcome(self.training.data)
        size = len(outcome.keys), len(data)
        n_rows = min(self._n_rows, len(data) * outcome.horizon)
        trees: Params = {
            "objective": "regression" if outcome.of_mean else "huber",
            "learning_rate": 0.08,
            "min_data_in_leaf": max(min(20, n_rows // 20), n_rows // 200, 2),
            "feature_fraction": 0.5,
            "bagging_fraction": 1.0,
            "num_leaves": 15,
            "max_bin": 63,
            "extra_trees": True,
        }
        rounds, ridge = {"num_iterations": [200]}, {"penalty": [0.03]}
        # The first is seen through however long it takes.
        yield Entry("snaive", "snaive", 0)
        yield Entry("theta", "theta", float(np.dot(_THETA_SECONDS, size)))
        yield Entry("boosting", "lightgbm", 0, trees, rounds)
        yield Entry("ets", "ets", float(np.dot(_ETS_SECONDS, size)))
        yield Entry("ridge", "glmnet", 0, {"alpha": 0.0}, ridge)
        if has_own_lags(self.training.formula):
            yield Entry(_BY_FORMULA[0], "lm", 0)
            yield Entry(_BY_FORMULA[1], "lightgbm", 0, {"num_iterations": 200})
        deep = {"num_leaves": 40, "extra_trees": False, "learning_rate": 0.04}
        yield Entry("deep boosting", "lightgbm", 0, trees | deep, rounds)
        if not outcome.of_mean:
            yield Entry(
                "median boosting", "lightgbm", 0, trees | {"objective": "regression_l1"}, rounds
            )
