"""`auto`. Its quality and its timekeeping are measured in `benchmarks/quality.py`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier

import circumflex as cx
from circumflex import CircumflexError
from circumflex.engine.auto import Auto, GrowingStack
from circumflex.results.trained import record_of
from tests.support import QUESTIONS, cv, made_up, messy

TABLE, NEW = made_up(150), made_up(1000, seed=1)


def auto(formula, table=TABLE, n_candidates=3, **keywords):
    return cx.auto(formula, table, n_candidates=n_candidates, **{"control": cv(), **keywords})


@pytest.mark.parametrize("problem", QUESTIONS)
def test_each_kind_of_outcome_gets_a_blend_that_beats_the_null_model(problem, tmp_path):
    outcome, keywords = QUESTIONS[problem]
    fit = auto(f"{outcome} ~ a + b + c + colour", **keywords)
    # Only Cox's model takes both.
    assert len(fit.leaderboard) == (1 if problem == "competing risks with delayed entry" else 3)
    assert fit.leaderboard["weight"].sum() == pytest.approx(1)
    assert (
        record_of(fit).board.sign * (fit.evaluate(NEW)[fit.metric] - fit.baseline[fit.metric]) > 0
    )
    fit.save(tmp_path / "model.cx")
    loaded = cx.load(tmp_path / "model.cx")
    assert loaded.predict(NEW).equals(fit.predict(NEW)) and str(loaded) == str(fit)


@pytest.mark.parametrize("outcome", ["amount", "event"])
def test_the_whole_portfolio_takes_a_messy_table(outcome, tmp_path):
    table = messy(160).assign(amount=lambda rows: rows["amount"] + 10)
    fit = auto(f"{outcome} ~ day + shop + pool + size + review", table, 16, control=cv(2))
    expected = {"lightgbm", "glmnet", "avNNet", "ranger", "gam"}
    assert expected <= set(fit.leaderboard["method"])
    assert fit.predict(messy(30, seed=1)).notna().all()
    fit.report(tmp_path / "report.html")
    assert f">{fit.leaderboard.index[0]}<" in (tmp_path / "report.html").read_text()


def test_a_number_of_candidates_gives_one_result_on_any_threads():
    one, other = (auto("amount ~ a + b", n_jobs=n_jobs) for n_jobs in (1, 3))
    assert one.performance == other.performance and one.predict(NEW).equals(other.predict(NEW))


def test_it_gives_intervals_and_its_score_is_near_that_on_new_rows():
    fit = auto("amount ~ a + b + colour", made_up(600), control=None)
    bounds = fit.predict_interval(NEW)
    assert NEW["amount"].between(bounds["lower"], bounds["upper"]).mean() == pytest.approx(
        0.9, 0.05
    )
    assert_allclose(fit.performance["RMSE"], fit.evaluate(NEW)["RMSE"], rtol=0.08)


def test_on_noise_it_scores_as_chance_does():
    def area(seed):
        noise = made_up(150, seed).assign(event=np.random.default_rng(seed).permutation(150) % 2)
        return auto("event ~ a + b + c", noise, 4, metric="ROC", n_jobs=1).performance["ROC"]

    assert np.mean([area(seed) for seed in range(25)]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("roles", [{}, {"time": "day"}])
def test_no_row_has_a_say_in_the_weights_that_score_it(roles, monkeypatch):
    """The last row's outcome changes once the members have made their held-out predictions."""

    def held_out():
        fit = auto("amount ~ a + b", TABLE.assign(day=np.arange(150)), **roles)
        return fit.predictions.set_index("row")["predicted"], fit.leaderboard["weight"]

    def tampering(self, data, *others):
        data.y[row] += 500
        return blend(self, data, *others)

    (before, weights), blend = held_out(), Auto.blend
    row = before.index.min() if roles else 149
    monkeypatch.setattr(Auto, "blend", tampering)
    after, other_weights = held_out()
    assert after[row] == before[row] and (after != before).mean() > 0.5
    assert not weights.equals(other_weights)


@pytest.mark.parametrize("costly_share", [0, 1])
def test_with_time_to_spare_further_models_join(costly_share, monkeypatch):
    """The truth is linear, so the lasso earns its folds, with a trial on the first or without."""
    monkeypatch.setattr("circumflex.workflows.auto.MOST_ENTRIES", 3)
    monkeypatch.setattr("circumflex.engine.auto._COSTLY_SHARE", costly_share)
    fit = cx.auto("amount ~ a + b", TABLE, time_limit=1e6, control=cv(), n_jobs=1)
    assert len(fit.leaderboard) == 3 and fit.leaderboard.loc["lasso", "weight"] > 0.3


def test_in_time_the_first_rows_are_not_scored_with_equal_weights():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": np.arange(300), "x": rng.normal(size=300)})
    table["y"] = 100 * table["x"] + rng.normal(size=300)
    fit = auto("y ~ x", table, time="day", metric="MAE")
    assert fit.leaderboard["weight"].to_dict()["lasso"] == 1
    assert fit.performance["MAE"] == pytest.approx(fit.leaderboard["MAE"]["lasso"], rel=0.01)


@pytest.mark.parametrize("limit", [{"n_candidates": 3}, {"time_limit": 1e6}])
def test_a_member_that_fails_is_left_out_with_its_cause(limit, monkeypatch):
    def failing(*_):
        raise ValueError("It went wrong.")

    monkeypatch.setattr("circumflex.methods.penalised.Glmnet.predict_group", failing)
    monkeypatch.setattr("circumflex.workflows.auto.MOST_ENTRIES", 3)
    fit = cx.auto("amount ~ a + b", TABLE, control=cv(), **limit)
    printed = " ".join(str(fit).split())
    assert "lasso" not in fit.leaderboard.index and "It went wrong. (model = lasso)" in printed


def test_it_needs_held_out_rows():
    with pytest.raises(CircumflexError, match="Leave out control="):
        auto("amount ~ a", control="none")


def test_groups_stay_whole_and_time_runs_forward():
    table = TABLE.assign(site=np.arange(150) // 10, day=np.arange(150) // 3, w=TABLE["c"])
    grouped = auto("amount ~ a", table, 2, groups="site", weights="w", control=None)
    for train, test in record_of(grouped).history.experiment.resamples:
        assert not set(table["site"][train]) & set(table["site"][test])
    timed = auto("amount ~ a", table, 2, time="day", control=None)
    for train, test in record_of(timed).history.experiment.resamples:
        assert table["day"][train].max() < table["day"][test].min()


def test_it_gives_the_cautions_that_train_does():
    assert "give time='day'" in " ".join(
        str(auto("amount ~ day", messy(), 1, control=None)).split()
    )


def test_ctrl_c_gives_the_best_so_far(monkeypatch):
    offer = GrowingStack.offer

    def interrupted(self, label, *more):
        if len(self.tried) == 2:
            raise KeyboardInterrupt
        offer(self, label, *more)

    monkeypatch.setattr(GrowingStack, "offer", interrupted)
    fit = auto("amount ~ a + b", n_candidates=9)
    assert "Stopped by Ctrl-C, after 2 models." in str(fit)
    pd.testing.assert_series_equal(fit.predict(NEW), auto("amount ~ a + b", TABLE, 2).predict(NEW))


def test_too_short_a_limit_gives_a_sound_model_and_says_so():
    fit = cx.auto("amount ~ a + b", TABLE, time_limit=1e-6)
    assert "too short" in str(fit)
    assert fit.evaluate(NEW)["R2"] > 0.7


def test_a_time_and_a_number_of_candidates_are_not_both_taken():
    with pytest.raises(CircumflexError, match="either time_limit or n_candidates"):
        cx.auto("amount ~ a", TABLE, 5, n_candidates=2)


def test_methods_narrow_the_portfolio_to_its_own_entries():
    table = messy(160)
    whole = auto("amount ~ .", table, 5).leaderboard.drop(columns=["weight", "adds", "seconds"])
    narrow = auto("amount ~ .", table, 3, methods="glmnet, lightgbm").leaderboard
    assert set(narrow.index) == {"quick boosting", "lasso", "word boosting"}
    assert narrow[whole.columns].equals(whole.loc[narrow.index])


def test_methods_extend_the_portfolio_and_are_kept(tmp_path):
    methods = ["pls", "lasso", "glmnet", Ridge()]
    fit = auto(
        "amount ~ a + b + c", TABLE.assign(c=TABLE["c"].mask(TABLE["a"] > 1)), 4, methods=methods
    )
    board = fit.leaderboard
    assert set(board.index) == {"pls", "lasso method", "lasso", "Ridge"}
    assert board.loc["Ridge", "preprocess"] == "medianImpute" and board["readable"].all()
    fit.save(tmp_path / "model.cx")
    again = cx.load(tmp_path / "model.cx").refit(NEW, tune=True)
    assert set(again.leaderboard.index) == set(board.index)
    assert again.to_dict()["recipe"]["methods"] == ["pls", "lasso", "glmnet", "Ridge"]


def test_a_named_method_that_gets_no_turn_is_noted():
    fit = auto("amount ~ a + b", n_candidates=1, methods=["lm", "glmnet"])
    assert list(fit.leaderboard.index) == ["lasso"] and "candidates): 'lm'" in str(fit)


@pytest.mark.parametrize(
    ("methods", "keywords", "message"),
    [
        (["glmnet", "lightgmb"], {}, "Did you mean 'lightgbm'"),
        (["glmnet", "lda"], {}, "'lda' cannot predict"),
        (["glmnet", "knn"], {"weights": np.arange(1, 151)}, "'knn' cannot use weights"),
        ([], {}, "methods must be a list"),
    ],
)
def test_unsuitable_methods_are_refused_before_any_fit(methods, keywords, message, monkeypatch):
    monkeypatch.delattr(GrowingStack, "offer")
    with pytest.raises(CircumflexError, match=message):
        auto("amount ~ a + b", methods=methods, **keywords)


def test_a_classifier_without_probabilities_is_refused():
    with pytest.raises(CircumflexError, match="probabilities that auto blends"):
        auto("event ~ a + b", methods=["glm", RidgeClassifier()])


def test_the_last_methods_may_have_all_the_time_that_is_left(monkeypatch):
    allowed, offer = {}, GrowingStack.offer

    def watched(growing, name, *more):
        allowed[name] = growing.seconds_for_a_fit * growing.fits_in_a_row
        offer(growing, name, *more)

    monkeypatch.setattr(GrowingStack, "offer", watched)
    auto("amount ~ a + b", n_candidates=None, time_limit=1e6, methods="lm, rlm, pls, pcr, knn")
    assert_allclose(list(allowed.values())[1:], [4e5, 4e5, 5e5, 9.7e5], rtol=0.01)
