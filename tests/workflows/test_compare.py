import json

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex import CircumflexError
from tests.support import cv, made_up

TABLE = made_up(200)
FORMULA = "event ~ a + b + colour"


def test_each_row_is_what_train_gives_with_the_steps_that_the_method_needs():
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index < 5))
    result = cx.compare(FORMULA, table, ["glm", "knn", "rpart"], control=cv(5), metric="ROC")
    steps = {"glm": "medianImpute", "knn": "medianImpute, center, scale", "rpart": "", "null": ""}
    assert result.leaderboard["preprocess"].to_dict() == steps
    for name, preprocess in steps.items():
        alone = cx.train(FORMULA, table, name, preprocess=preprocess, control=cv(5), metric="ROC")
        assert result.leaderboard.loc[name, "ROC"] == alone.performance["ROC"]
    assert result.leaderboard["ROC"].is_monotonic_decreasing
    assert result.best.method == result.leaderboard.index[0]
    assert "knn: medianImpute, center, scale" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["best"] == result.best.method


def test_it_says_which_methods_cannot_be_told_from_the_best():
    board = cx.compare(FORMULA, TABLE, ["glm", "lda"], control=cv(10)).leaderboard
    assert board["near_best"].to_dict() == {"glm": True, "lda": True, "null": False}


def test_a_method_that_fails_is_a_row_with_its_cause():
    table = TABLE.assign(twice=2 * TABLE["a"])
    result = cx.compare("event ~ a + twice", table, ["qda", "lda", "lm"], control=cv())
    assert list(result.leaderboard.index) == ["lda", "null", "qda", "lm"]
    assert "'twice'" in result.leaderboard.loc["qda", "failure"]
    assert np.isnan(result.leaderboard.loc["qda", "Accuracy"])
    assert "qda failed" in str(result)
    with pytest.raises(CircumflexError, match=r"No method could be trained\. qda: QDA cannot"):
        cx.compare("event ~ a + twice", table, ["qda"])


def test_entries_take_their_own_keywords():
    methods = {"raw": {"method": "knn", "preprocess": None, "tune_grid": {"k": [3]}}, "lda": {}}
    fit = cx.compare(FORMULA, TABLE, methods, control=cv()).fits["raw"]
    alone = cx.train(FORMULA, TABLE, "knn", tune_grid={"k": [3]}, control=cv())
    pd.testing.assert_frame_equal(fit.results, alone.results)


@pytest.mark.parametrize(
    ("methods", "keywords", "message"),
    [
        (["lda", "rangr"], {}, "Did you mean 'ranger'"),
        ({"knn": {"params": {"kk": 1}}}, {}, "Did you mean 'k'"),
        ({"knn": {"seed": 1}}, {}, "same for every method"),
        (["knn"], {"tune_grid": {"k": [1]}}, "belongs to one method"),
        (["knn"], {"control": "none"}, "needs scores"),
        ([], {}, "must be a list"),
    ],
)
def test_mistakes_are_refused_and_not_made_rows(methods, keywords, message):
    with pytest.raises(CircumflexError, match=message):
        cx.compare(FORMULA, TABLE, methods, **keywords)


def test_the_choice_among_methods_is_corrected_for():
    reported, corrected = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(100, 10)), rng.permutation(np.arange(100) % 2)
        methods = {k: {"method": "knn", "params": {"k": k}} for k in (1, 3, 7, 15, 31)}
        methods |= {"lda": {}, "qda": {}, "nb": {}, "rpart": {}}
        result = cx.compare(x, y, methods, control=cv(10), seed=seed)
        reported.append(result.best.performance["Accuracy"])
        corrected.append(result.best.corrected_performance()["Accuracy"])
    assert np.mean(reported) > 0.55
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.03)


def test_a_threshold_keeps_the_correction_for_the_choice_of_method():
    noise = TABLE.assign(event=np.random.default_rng(0).permutation(TABLE["event"]))
    methods = ["glm", "lda", "qda", "knn", "rpart", "naive_bayes"]
    result = cx.compare(FORMULA, noise, methods, control=cv(), metric="Accuracy")
    # A cut-off of one half changes no prediction, so it can change no score.
    same = result.best.with_threshold(0.5)
    before = result.corrected_performance()["Accuracy"]
    assert same.corrected_performance()["Accuracy"] == pytest.approx(before)
    assert before != pytest.approx(result.leader.corrected_performance()["Accuracy"])
    assert "Corrected for the choice of method" in str(same)


def test_a_single_resample_is_refused_by_resamples():
    once = cx.TrainControl("LGOCV", number=1)
    with pytest.raises(CircumflexError, match="one score each"):
        cx.resamples([cx.train(FORMULA, TABLE, name, control=once) for name in ("glm", "lda")])


@pytest.mark.parametrize("control", ["boot", cx.TrainControl("repeatedcv", number=10, repeats=3)])
def test_two_equally_good_models_are_seldom_told_apart(control):
    rejected = {"corrected": [], "paired": []}
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(100, 2))
        y = x.sum(axis=1) + rng.normal(size=100) > 0
        fits = [cx.train(x[:, [at]], y, "lda", control=control, seed=seed) for at in (0, 1)]
        for test, outcomes in rejected.items():
            outcomes.append(cx.resamples(fits).diff(test=test)["p_value"][0] < 0.05)
    assert np.mean(rejected["corrected"]) <= 0.10 < np.mean(rejected["paired"])
