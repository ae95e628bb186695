"""What `auto` does by a table's shape: its first members, its resamples and its temperature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import circumflex as cx
from circumflex.core.model import Prediction
from circumflex.engine.auto import Auto
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.classes import Classes
from circumflex.pipeline.probabilities import Temperature
from circumflex.results.trained import record_of
from tests.export.engines import assert_exports
from tests.support import cv, made_up

FOUR = Classes(classes=tuple("abcd"))


def species(n_rows=160, seed=0):
    rng, codes = np.random.default_rng(seed), np.arange(n_rows) % 8
    x = 2 * np.random.default_rng(9).normal(size=(8, 3))[codes] + rng.normal(size=(n_rows, 3))
    return pd.DataFrame(x, columns=list("abc")).assign(y=np.array(list("stuvwxyz"))[codes])


def tempered(observed, chances):
    rows = PredictedRows(FOUR, observed, Prediction.from_probabilities(chances))
    return Temperature().learn(rows)


@pytest.fixture(scope="module")
def many():
    keywords = {"methods": "mlpAdam, ranger, gaussprARD", "metric": "logLoss", "control": cv()}
    return cx.auto("y ~ .", species(), n_candidates=3, **keywords)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.4, 2.5))
def test_a_temperature_undoes_log_odds_that_were_multiplied(times):
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(8000, 4))
    observed = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    given = Prediction.from_probabilities(softmax(times * scores, axis=1))
    found = tempered(observed, given.probabilities)
    assert found.temperature == pytest.approx(times, rel=0.04)
    assert_allclose(found.apply(given, FOUR).probabilities, softmax(scores, axis=1), atol=0.02)


def test_a_few_right_answers_or_an_impossible_one_do_not_take_a_temperature_far():
    chances = np.tile([0.7, 0.2, 0.1, 0.0], (6, 1))
    found = tempered(np.zeros(6, int), chances)
    assert 0.6 < found.temperature < 1
    with_another = tempered(np.append(np.zeros(6, int), 3), chances[[0] * 7])
    assert with_another.temperature == found.temperature
    assert found.apply(Prediction.from_probabilities(chances), FOUR).probabilities[0, 3] == 0


def test_many_classes_get_a_network_first_and_ten_folds():
    fit = cx.auto("y ~ .", species(), n_candidates=1)
    assert list(fit.leaderboard["method"]) == ["mlpAdam"] and len(fit.resample) == 10
    assert "divided by a temperature" in str(fit) and fit.evaluate(species(400, 1))["Kappa"] > 0.6


def test_a_first_member_that_fails_leaves_the_way_to_the_others(monkeypatch):
    def failing(*_):
        raise ValueError("It went wrong.")

    monkeypatch.setattr("circumflex.methods.neural.MlpAdam.fit", failing)
    fit = cx.auto("y ~ .", species(), n_candidates=1, control=cv())
    assert list(fit.leaderboard.index) == ["extra trees"] and "It went wrong." in str(fit)


def test_a_tempered_blend_is_saved_refitted_and_exported(many, tmp_path):
    new = species(40, 1)
    assert set(many.leaderboard["method"]) == {"mlpAdam", "ranger", "gaussprARD"}
    many.save(tmp_path / "model.cx")
    loaded = cx.load(tmp_path / "model.cx")
    assert str(loaded) == str(many) and not record_of(loaded).estimates.exposures
    assert_allclose(loaded.refit(species()).predict_proba(new), many.predict_proba(new), atol=1e-6)
    forest = cx.auto("y ~ .", species(), methods="ranger", n_candidates=1, control=cv())
    assert (forest.predict_proba(new) == 0).any(axis=None)
    assert_exports(forest, new, tmp_path)


def test_no_row_has_a_say_in_the_temperature_that_scores_it(monkeypatch):
    """The first row's class changes once the members have made their held-out predictions."""

    def held_out():
        fit = cx.auto("y ~ .", species(), methods="lda", n_candidates=1, control=cv())
        return fit.predictions.set_index("row").sort_index()["s"]

    def tampering(self, data, *others):
        data.y[0] = 5
        return blend(self, data, *others)

    before, blend = held_out(), Auto.blend
    monkeypatch.setattr(Auto, "blend", tampering)
    after = held_out()
    assert after[0] == before[0] and (after != before).mean() > 0.5


def test_a_wide_table_gets_ridge_first_and_a_small_one_a_kernel_model():
    x = np.random.default_rng(0).normal(size=(30, 50))
    wide = cx.auto(x=x, y=x.sum(axis=1), n_candidates=1, control=cv())
    small = cx.auto("amount ~ a + b", made_up(100), n_candidates=4, control=cv())
    assert list(wide.leaderboard.index) == ["ridge"] and "kernel model" in small.leaderboard.index


def test_curves_are_named_as_readable_where_they_beat_a_line():
    table = made_up(300).assign(amount=lambda rows: rows["a"].abs() + rows["b"].round() % 2)
    fit = cx.auto("amount ~ a + b", table, methods="glmnet, ebm", n_candidates=2, control=cv())
    assert "could read: curves (ebm" in str(fit)


def test_the_printed_interval_is_near_the_normal_one_for_a_mean(many):
    rows = many.predictions
    losses = -np.log([row[row["observed"]] for _, row in rows.iterrows()])
    score, low, high = many.corrected_performance().values()
    assert score == many.performance["logLoss"] == pytest.approx(losses.mean(), rel=0.01)
    assert (high - low) / 2 == pytest.approx(1.96 * losses.std() / np.sqrt(len(rows)), rel=0.3)
    assert f"{many.performance[many.metric]:.4f}  {low:.4f} to {high:.4f}" in str(many)
    assert many.to_dict()["corrected_performance"]["logLossLower"] == low


def test_in_time_the_resamples_are_the_latest_and_a_refit_moves_them_on():
    def cuts(fit):
        splits = record_of(fit).history.experiment.resamples
        assert all(list(train) == list(range(test[0])) for train, test in splits)
        return [test[0] for _, test in splits], splits[len(splits) - 1].test[-1]

    table = made_up(800).assign(day=np.arange(800) // 4)
    fit = cx.auto("amount ~ a + b", table[:600], time="day", n_candidates=1)
    assert cuts(fit) == ([420, 480, 540], 599)
    assert cuts(fit.refit(table)) == ([560, 640, 720], 799)
