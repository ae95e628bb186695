"""What `auto` tries for a forecast, and in which order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from circumflex.core.method import FORECAST, Params
from circumflex.engine.auto import GrowingStack
from circumflex.engine.recipes import Tuned
from circumflex.intake.training_data import TrainingData
from circumflex.outcomes.series import series_outcome
from circumflex.pipeline.adjustment import NotNegative
from circumflex.pipeline.pipeline import Pipeline
from circumflex.workflows.forecasting import (
    USUAL_ROWS,
    Framed,
    by_formula,
    by_ratios,
    forecaster,
    has_own_lags,
)
from circumflex.workflows.planning import ModelSpec, naming_mends, plan
from circumflex.workflows.portfolio import Entry

_ROWS_A_SECOND, _FEWEST_ROWS, _MOST_ROWS = 1500, 3000, 150_000
#: Seconds on one core, for each series and for each of its values.
_THETA_SECONDS, _ETS_SECONDS = (1e-4, 1e-6), (5e-4, 3e-5)
_BY_FORMULA = " on your lags"


@dataclass(frozen=True)
class ForecastLineup:
    """The models that one call tries, at `most` so many. `named` has the user's `methods`.

    `seconds` is the time limit, summed over the threads.
    """

    training: TrainingData
    metric: Any
    named: Mapping[str, ModelSpec]
    most: int
    seconds: float | None

    @property
    def readable(self) -> tuple[str, ...]:
        return "ets", "theta", f"linear{_BY_FORMULA}"

    def check(self) -> None:
        """Refuse a named method that cannot work, before any fit."""
        data, resamples = self.training.data, self.training.resamples
        for entry in self.entries() if self.named else ():
            self.plan(entry).start(data, resamples).history.experiment.release()

    def offer(self, growing: GrowingStack) -> None:
        entries = self.entries()
        for at, entry in enumerate(entries):
            growing.n_waiting = len(entries) - at
            if len(growing.tried) >= self.most:
                break
            if growing.tried and entry.seconds >= growing.seconds_for_a_fit:
                continue
            with growing.leaving_out(entry.label):
                growing.offer(entry.label, self.plan(entry), entry.at_once)

    def entries(self) -> list[Entry]:
        ours = list(self._portfolio())
        if not self.named:
            return ours
        plain = {k for k, spec in self.named.items() if spec == ModelSpec(spec.method)}
        ours = [entry for entry in ours if entry.method in plain]
        for label, spec in self.named.items():
            if not any(entry.method == label for entry in ours):
                grid = spec.tune_grid, spec.tune_length
                label += _BY_FORMULA if self._takes_the_formula(spec) else ""
                ours.append(Entry(label, spec.method, 0, spec.params, *grid, spec.preprocess))
        return ours

    def plan(self, entry: Entry) -> Tuned:
        training = self.training
        framed = by_formula(training) if entry.label.endswith(_BY_FORMULA) else self._ratios
        with naming_mends(entry.spec.method, training.data.outcome):
            tuned = plan(training, forecaster(training, entry.spec, framed), self.metric)
        assert isinstance(tuned.inner, Pipeline)
        return replace(
            tuned, inner=replace(tuned.inner, bounds=tuned.inner.bounds or NotNegative())
        )

    @cached_property
    def _n_rows(self) -> int:
        if self.seconds is None:
            return USUAL_ROWS
        fits = len(self.training.resamples) + 1
        return int(np.clip(_ROWS_A_SECOND * self.seconds * 5 / fits, _FEWEST_ROWS, _MOST_ROWS))

    @cached_property
    def _ratios(self) -> Framed:
        return by_ratios(self.training, self._n_rows)

    def _takes_the_formula(self, spec: ModelSpec) -> bool:
        return has_own_lags(self.training.formula) and not set(FORECAST) <= set(spec.able)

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
            yield Entry(f"linear{_BY_FORMULA}", "lm", 0)
            yield Entry(f"boosting{_BY_FORMULA}", "lightgbm", 0, {"num_iterations": 200})
        deep = {"num_leaves": 40, "extra_trees": False, "learning_rate": 0.04}
        yield Entry("deep boosting", "lightgbm", 0, trees | deep, rounds)
        if not outcome.of_mean:
            yield Entry(
                "median boosting", "lightgbm", 0, trees | {"objective": "regression_l1"}, rounds
            )
