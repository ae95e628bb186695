"""An outcome, a search, a step and an adjustment of a user's own, through public names alone."""

import inspect
import pickle
import re
import typing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from tests.support import ROOT, cv, made_up

TABLE = made_up()


def turn(rows):
    return np.abs((rows.predicted - rows.observed + 180) % 360 - 180).mean()


class Bearing(cx.Outcome):
    """Degrees on a compass, where 359 is next to 1."""

    task = "bearing"
    metrics = (cx.Metric("Turn", turn, maximize=False),)

    def read_new(self, values):
        return self, values.to_numpy(float) % 360

    def targets(self, y):
        return np.stack([np.cos(np.radians(y)), np.sin(np.radians(y))], axis=-1)

    def as_numbers(self, prediction):
        return self.targets(prediction.values)

    def from_numbers(self, numbers):
        return cx.Prediction(np.degrees(np.arctan2(numbers[..., 1], numbers[..., 0])) % 360)


@dataclass
class Neighbours(cx.Model):
    x: np.ndarray
    y: np.ndarray
    k: int

    def predict_dataset(self, data):
        nearest = np.abs(data.x - self.x.T).argsort(axis=1)[:, : self.k]
        return data.outcome.from_numbers(data.outcome.targets(self.y[nearest]).mean(axis=1))


class NearestBearing(cx.Method):
    name, tasks = "nearest", ("bearing",)
    parameters = (cx.Parameter("k", 1, "Neighbours", int, low=1),)

    def fit(self, data, params, options):
        return Neighbours(data.x, data.y, params["k"])


class Doubling(cx.Search):
    """Doubles k for as long as that helps."""

    def propose(self, history):
        scores = history.oriented_scores().mean(axis=1)
        if len(scores) > 1 and scores[-1] <= scores[-2]:
            return None
        return cx.Proposal([{"k": 2 ** len(scores)}])


class FromMedian(cx.Step):
    def learn(self, data, seed):
        self.medians = np.median(data.x, axis=0)

    def transform(self, data):
        return data.with_x(data.x - self.medians)


class Debias(cx.Adjustment):
    def learn(self, held_out):
        self.amount = float(np.mean(held_out.observed - held_out.prediction.values))
        return self

    def apply(self, prediction, outcome):
        return prediction.with_arrays(values=prediction.values + self.amount)


class WholeDegrees(cx.Adjustment):
    def apply(self, prediction, outcome):
        return prediction.with_arrays(values=prediction.values.round() % 360)


def winds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-40, 40, 300)})
    return table.assign(wind=table["x"] + rng.normal(0, 5, 300))


def test_a_new_kind_of_outcome_is_tuned_stacked_and_evaluated():
    table = winds()
    fits = [
        cx.train("wind ~ x", table[:200], NearestBearing, task=Bearing, control=cv(5),
                 tune_grid={"k": k})
        for k in ([1, 15], [2])
    ]  # fmt: skip
    # The mean size of normal noise, and of a uniform draw from -40 to 40.
    assert fits[0].best_tune == {"k": 15} and "Turn" in str(fits[0])
    assert fits[0].performance["Turn"] == pytest.approx(5 * np.sqrt(2 / np.pi), rel=0.2)
    assert fits[0].baseline["Turn"] == pytest.approx(20, rel=0.1)
    assert cx.stack(fits).evaluate(table[200:])["Turn"] < 5
    with pytest.raises(cx.CircumflexError, match="'lm' cannot predict"):
        cx.train("wind ~ x", table, "lm", task=Bearing)


def test_all_four_work_together_and_survive_a_refit_and_a_file(tmp_path):
    table, control = winds(), cv(5, search=Doubling())
    fit = cx.train(
        "wind ~ x",
        table[:200],
        NearestBearing,
        task=Bearing,
        preprocess=FromMedian(),
        control=control,
    ).adjusted(WholeDegrees())
    predicted = fit.predict(table[200:])
    assert fit.best_tune["k"] > 2 and (predicted % 1 == 0).all()
    assert (fit.predictions["predicted"] % 1 == 0).all()
    assert fit.evaluate(table[200:])["Turn"] == pytest.approx(5 * np.sqrt(2 / np.pi), rel=0.25)
    assert fit.refit(table[:200], tune=True).predict(table[200:]).equals(predicted)
    assert pickle.loads(pickle.dumps(fit)).predict(table[200:]).equals(predicted)
    fit.save(tmp_path / "model")
    with pytest.raises(cx.CircumflexError, match="Bearing"):
        cx.load(tmp_path / "model")
    ours = [Bearing, Neighbours, Doubling, FromMedian, WholeDegrees]
    loaded = cx.load(tmp_path / "model", trusted=ours)
    assert loaded.predict(table[200:]).equals(predicted) and str(loaded) == str(fit)


def test_a_new_search_proposes_from_the_history():
    fit = cx.train("amount ~ a + b", TABLE, "knn", control=cv(search=Doubling))
    grid = cx.train("amount ~ a + b", TABLE, "knn", control=cv(), tune_grid=fit.results[["k"]])
    pd.testing.assert_frame_equal(fit.results, grid.results)
    assert len(fit.results) > 2 and fit.best_tune == {"k": fit.results["k"].iloc[-2]}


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


def test_a_trained_model_shows_only_what_the_manual_does():
    fit = cx.train("amount ~ a", TABLE, "lm", control=cv())
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    shown = [name for name in dir(fit) if not name.startswith("_")]
    assert "predict" in shown
    assert [name for name in shown if not re.search(rf"[`.]{name}\b", manual)] == []


OF_A_FORECAST = {"series", "horizon", "season"}


@pytest.mark.parametrize(
    ("workflow", "lacks"),
    [
        (cx.auto, {"method", "preprocess", "tune_length", "tune_grid", "params"}),
        (cx.compare, {"method", "tune_grid", "params"}),
        *((each, {"tune_length", *OF_A_FORECAST}) for each in (cx.rfe, cx.sbf, cx.gafs, cx.safs)),
        (cx.Trainer, {"data", "x", "y", *OF_A_FORECAST}),
    ],
)
def test_every_workflow_spells_out_the_keywords_of_train(workflow, lacks):
    own, trains = (inspect.signature(each).parameters for each in (workflow, cx.train))
    assert trains.keys() - own.keys() == lacks
    assert all(each.kind != each.VAR_KEYWORD for each in (*own.values(), *trains.values()))
    hints, of_train = typing.get_type_hints(workflow), typing.get_type_hints(cx.train)
    for name in own.keys() & trains.keys() - {"formula"}:
        assert hints[name] == of_train[name] != typing.Any
        assert own[name].default == trains[name].default or name == "progress"
