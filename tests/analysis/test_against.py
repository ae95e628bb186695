"""A new model against the old one, on the same rows."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import circumflex as cx
from circumflex import CircumflexError
from tests.support import QUESTIONS, cv, followed, linear_method, made_up, reloaded, train_on

TABLE, NEW = made_up(200), made_up(300, seed=1)


def fitted(formula, method="glm", table=TABLE, **keywords):
    return cx.train(formula, table, method, control="none", **keywords)


@pytest.mark.parametrize("problem", QUESTIONS)
def test_the_model_with_more_to_go_on_wins_from_either_side(problem):
    method = linear_method(problem)
    new, old = (train_on(TABLE, method, problem, x, control="none") for x in ("a + b", "colour"))
    won, lost = new.evaluate(NEW[:120], against=old), old.evaluate(NEW[:120], against=new)
    assert (won.against.better, lost.against.better) == ("this", "other")
    assert "This model beats the other" in str(won) and "is worse" in lost.against.verdict
    names = won.against.table.index
    assert_allclose(won.against.table["difference"], [won[name] - lost[name] for name in names])


def test_an_interval_is_the_paired_t_interval_of_the_rows_or_of_their_groups():
    new, old = fitted("amount ~ a + b", "lm"), fitted("amount ~ a + colour", "lm")
    misses = [(fit.predict(NEW) - NEW["amount"]).abs() for fit in (new, old)]
    low, high = stats.ttest_rel(*misses).confidence_interval()
    copied = pd.concat([NEW.assign(site=NEW.index)] * 4)
    for rows, groups in ((NEW, None), (copied, "site")):
        found = new.evaluate(rows, against=old, groups=groups).against.table.loc["MAE"]
        assert_allclose([found["lower"], found["upper"]], [low, high], atol=0.1 * (high - low))


def test_both_get_this_models_weights_and_positive_class_and_keep_their_thresholds():
    new = fitted("event ~ a + b", weights="c")
    backwards = TABLE.assign(event=pd.Categorical(TABLE["event"], ["yes", "no"]))
    old = fitted("event ~ a", table=backwards, positive="no", weights="b").with_threshold(0.8)
    paired = new.evaluate(NEW, against=old).against
    events, chances = NEW["event"] == "yes", old.predict_proba(NEW)["yes"]
    expected = [
        metrics.recall_score(events, chances > 0.2, sample_weight=NEW["c"]),
        metrics.average_precision_score(events, chances, sample_weight=NEW["c"]),
    ]
    assert_allclose(paired.table.loc[["Sens", "PRAUC"], "other"], expected)
    assert "0.5 for this model, and 0.2 for the other" in paired.notes[0]


def test_a_cost_rule_decides_and_a_model_without_probabilities_is_compared_by_classes():
    from sklearn.linear_model import RidgeClassifier

    new = cx.train("event ~ a + b", TABLE, "glm", control=cv()).with_threshold(costs=(1, 4))
    paired = new.evaluate(NEW, against=fitted("event ~ a", RidgeClassifier())).against
    assert paired.metric == "CostPerRow" and "ROC" not in paired.table.index


def test_models_may_know_different_classes():
    more = TABLE.assign(kind=TABLE["kind"].mask(TABLE["a"] > 4.5, "extreme"))
    new, old = fitted("kind ~ a + b", "lda"), fitted("kind ~ a + b", "lda", more)
    found = new.evaluate(NEW, against=old).against.table.loc["Accuracy", ["this", "other"]]
    assert found.tolist() == [(fit.predict(NEW) == NEW["kind"]).mean() for fit in (new, old)]


@pytest.mark.parametrize("scale", [False, "mean"])
def test_models_of_different_scales_meet_on_the_outcomes_own(scale):
    new, old = fitted("log(a) ~ amount", "lm"), fitted("sqrt(a) ~ amount + b", "lm")
    found = new.evaluate(NEW, against=old, original_scale=scale).against.table.loc["MAE"]
    misses = [fit.predict(NEW, original_scale=scale or True) - NEW["a"] for fit in (new, old)]
    assert_allclose([found["this"], found["other"]], np.abs(misses).mean(axis=1))


def test_survival_is_scored_at_this_models_times_or_else_by_rank():
    table, rows = followed(300, 0.3), followed(150, 0.3, seed=1)
    new, same = (fitted("Surv(t, e) ~ x", "coxph", table, eval_times=[at]) for at in (1, 3))
    paired = new.evaluate(rows, against=same).against
    assert not paired.table["difference"].any() and paired.better == "unclear"
    brief = table.assign(e=table["e"] * (table["t"] < 2), t=table["t"].clip(upper=2))
    paired = new.evaluate(rows, against=fitted("Surv(t, e) ~ x", "coxph", brief)).against
    assert list(paired.table.index) == ["Concordance"] and "knows nothing" in paired.notes[0]


def test_a_model_cannot_win_on_rows_that_it_saw(tmp_path):
    strong, weak = fitted("amount ~ a + b", "lm", NEW), fitted("amount ~ colour", "lm")
    strong, rows = reloaded(strong, tmp_path), pd.concat([NEW[:250], made_up(100, 2)])
    for this, other, who in ((strong, weak, "this model"), (weak, strong, "the other model")):
        paired = this.evaluate(rows, against=other).against
        assert paired.better == "unclear" and f"{who} has seen some" in paired.verdict
    assert strong.evaluate(TABLE, against=weak).against.better == "this"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fitted("b ~ a", "lm"), "not the same outcome"),
        (lambda: fitted("event ~ a"), "one of 2 classes"),
        (lambda: fitted("amount ~ a", "rq", quantiles=[0.9]), "quantiles"),
        (lambda: fitted("amount ~ z", "lm", TABLE.assign(z=TABLE["a"])), "in against=.*'z'"),
        (lambda: "old.cx", "takes a model"),
    ],
)
def test_what_is_no_model_of_the_same_outcome_is_refused(other, message):
    with pytest.raises(CircumflexError, match=message):
        fitted("amount ~ a", "lm").evaluate(NEW, against=other())


def test_the_command_gives_it_as_json_and_in_the_report(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new, old = fitted("amount ~ a", "lm"), fitted("amount ~ b + colour", "lm")
    new.save("new.cx"), old.save("old.cx"), NEW.to_csv("rows.csv", index=False)
    command = "evaluate", "new.cx", "rows.csv", "--against", "old.cx", "--by", "colour"
    found = json.loads(shell(*command, "--json", "--report", "page.html")[1])
    red = new.evaluate(NEW[NEW["colour"] == "red"], against=old).against.table.loc["RMSE"]
    assert found["subgroups"]["red"]["against"]["scores"]["RMSE"] == pytest.approx(dict(red))
    assert found["against"]["better"] == "this"
    assert found["against"]["verdict"] in (tmp_path / "page.html").read_text()
    assert shell(*command, "--report", "old.cx")[0] == 2
