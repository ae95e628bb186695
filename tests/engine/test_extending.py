"""A kind of outcome, a search and an adjustment are each a class that the engine never names."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.metrics.built_in import BUILT_IN, BuiltIn
from circumflex.outcomes import kinds
from circumflex.outcomes.constant import Constant
from circumflex.pipeline.adjustment import Adjustment
from circumflex.search.base import Proposal, Search
from tests.support import cv, made_up

TABLE = made_up()


@dataclass(frozen=True)
class Bearing(Outcome):
    """Degrees on a compass, where 359 is next to 1."""

    task: ClassVar[str] = "bearing"
    metrics: ClassVar[tuple[str, ...]] = ("Turn",)

    @classmethod
    def read(cls, request):
        return cls(request.name).read_new(request.values)

    def read_new(self, values):
        return self, values.to_numpy(float) % 360

    def null_model(self, data):
        return Constant(float(self.from_numbers(self.targets(data.y).mean(axis=0)).values))

    def targets(self, y):
        return np.stack([np.cos(np.radians(y)), np.sin(np.radians(y))], axis=-1)

    def as_numbers(self, prediction):
        return self.targets(prediction.values)

    def from_numbers(self, numbers):
        return Prediction(np.degrees(np.arctan2(numbers[..., 1], numbers[..., 0])) % 360)


class NearestBearing(cx.Method):
    name, tasks = "nearest", ("bearing",)
    parameters = (cx.Parameter("k", 1, "Neighbours", int, low=1),)

    def fit(self, data, params, options):
        class Fitted(cx.Model):
            def predict_dataset(self, new):
                nearest = np.abs(new.x - data.x.T).argsort(axis=1)[:, : params["k"]]
                return data.outcome.from_numbers(data.outcome.targets(data.y[nearest]).mean(axis=1))

        return Fitted()


def turn(tally):
    misses = np.abs((tally.prediction.values - tally.observed + 180) % 360 - 180)
    return tally.weights @ misses.T / tally.total


def test_a_new_kind_of_outcome_is_tuned_stacked_and_evaluated(monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", [Bearing, *kinds.KINDS])
    monkeypatch.setitem(BUILT_IN, "Turn", BuiltIn(turn, "", task="bearing", maximize=False))
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-40, 40, 300)})
    table["wind"] = table["x"] + rng.normal(0, 5, 300)
    fits = [
        cx.train("wind ~ x", table[:200], NearestBearing, task="bearing", control=cv(5),
                 tune_grid={"k": k})
        for k in ([1, 15], [2])
    ]  # fmt: skip
    # The mean size of normal noise, and of a uniform draw from -40 to 40.
    assert fits[0].best_tune == {"k": 15} and "Turn" in str(fits[0])
    assert fits[0].performance["Turn"] == pytest.approx(5 * np.sqrt(2 / np.pi), rel=0.2)
    assert fits[0].baseline["Turn"] == pytest.approx(20, rel=0.1)
    assert cx.stack(fits).evaluate(table[200:])["Turn"] < 5
    with pytest.raises(cx.CircumflexError, match="'lm' cannot predict"):
        cx.train("wind ~ x", table, "lm", task="bearing")


class Doubling(Search):
    """Doubles k for as long as that helps."""

    def propose(self, history):
        oriented = history.oriented_scores().mean(axis=1)
        if len(oriented) > 1 and oriented[-1] <= oriented[-2]:
            return None
        return Proposal([{"k": 2 ** len(oriented)}])


def test_a_new_search_proposes_from_the_history():
    fit = cx.train("amount ~ a + b", TABLE, "knn", control=cv(search=Doubling))
    grid = cx.train("amount ~ a + b", TABLE, "knn", control=cv(), tune_grid=fit.results[["k"]])
    pd.testing.assert_frame_equal(fit.results, grid.results)
    assert len(fit.results) > 2 and fit.best_tune == {"k": fit.results["k"].iloc[-2]}


@dataclass(frozen=True)
class Debias(Adjustment):
    amount: float = 0.0
    learns = True

    def learn(self, predictions):
        return replace(
            self, amount=float(np.mean(predictions.observed - predictions.prediction.values))
        )

    def apply(self, prediction, outcome):
        return prediction.with_arrays(values=prediction.values + self.amount)


def test_a_new_adjustment_is_applied_and_scored_from_other_rows():
    def debiased(table):
        folds = cx.TrainControl(index=cx.create_resample(table, 5, seed=0))
        fit = cx.train("amount ~ 0 + I(0 * a)", table, "lm", control=folds)
        return fit.adjusted(Debias())

    fit = debiased(TABLE)
    assert_allclose(fit.predict(TABLE), fit.predictions["observed"].mean())
    assert fit.performance["RMSE"] == pytest.approx(TABLE["amount"].std(), rel=0.1)
    row = fit.predictions["row"][0]
    moved = debiased(TABLE.assign(amount=TABLE["amount"].mask(TABLE.index == row, 99)))
    changed = moved.predictions["predicted"] != fit.predictions["predicted"]
    assert changed.mean() > 0.7 and not changed[fit.predictions["row"] == row].any()
