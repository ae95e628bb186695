"""`baseline=`: the user's own predictions, scored wherever the model is."""

import html
import json

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from tests.support import cv


def sales():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"before": rng.lognormal(5, 0.5, 300), "area": rng.uniform(1, 2, 300)})
    table["sold"] = table["before"] * np.exp(rng.normal(0, 0.05, 300))
    return table.assign(size=np.log(table["before"]) + rng.normal(0, 0.3, 300))


TABLE = sales()
OLD, NEW = TABLE[:210], TABLE[210:]


def mae(one, other):
    return pytest.approx(np.abs(one - other).mean())


def trained(outcome="log(sold)", table=OLD, **keywords):
    keywords = {"control": cv(), "metric": "MAE", "baseline": "before"} | keywords
    return cx.train(f"{outcome} ~ size", table, "lm", **keywords)


@pytest.mark.parametrize(
    ("outcome", "transform"),
    [
        ("sold", lambda values, rows: values),
        ("log(sold)", lambda values, rows: np.log(values)),
        ("I(sold / area)", lambda values, rows: values / rows["area"]),
        ("I(sold - before)", lambda values, rows: values - rows["before"]),
    ],
)
def test_it_is_transformed_as_the_outcome_is(outcome, transform, tmp_path):
    def expected(rows):
        return mae(transform(rows["sold"], rows), transform(rows["before"], rows))

    trained(outcome).save(tmp_path / "model.cx")
    fit = cx.load(tmp_path / "model.cx")
    assert fit.baselines.loc["before", "MAE"] == expected(OLD)
    assert fit.evaluate(NEW).baselines["before"]["MAE"] == expected(NEW)
    assert fit.refit(NEW).baselines.loc["before", "MAE"] == expected(NEW)


@pytest.mark.parametrize("scale", [True, "mean"])
def test_on_the_original_scale_it_is_the_column_itself(scale):
    evaluation = trained().evaluate(NEW, original_scale=scale, by=NEW["area"] > 1.5)
    assert evaluation.baselines["before"]["MAE"] == mae(NEW["sold"], NEW["before"])
    large = NEW[NEW["area"] > 1.5]
    assert evaluation.subgroups[True].baselines["before"]["MAE"] == mae(
        large["sold"], large["before"]
    )
    assert "baseline 'before'" in str(evaluation)


def test_it_stays_a_predictor_and_is_scored_in_every_workflow():
    keywords = {"control": cv(), "metric": "MAE", "baseline": "before"}
    result = cx.compare("log(sold) ~ .", OLD, ["lm", "knn"], **keywords)
    blend = cx.auto("log(sold) ~ .", OLD, n_candidates=1, **keywords)
    for fit in (result.best, cx.stack(result), blend):
        assert "before" in fit.predictors
        assert fit.baselines.loc["before", "MAE"] == mae(np.log(OLD["sold"]), np.log(OLD["before"]))


def test_classes_take_amounts_or_probabilities():
    table = OLD.assign(chance=OLD["before"] / (OLD["before"] + 150))
    right = ((table["sold"] > 150) == (table["before"] > 150)).mean()
    for name in ("before", "chance"):
        fit = cx.train("I(sold > 150) ~ size", table, "glm", control=cv(), baseline=name)
        for each in (fit, fit.calibrated("logistic", table)):
            assert each.baselines.loc[name, "Accuracy"] == pytest.approx(right)


def test_where_it_has_no_value_it_counts_as_the_null_model():
    fit, zero = trained(), NEW.assign(before=NEW["before"].mask(NEW.index < 215, 0))
    guesses = np.log(NEW["before"]).mask(NEW.index < 215, np.log(OLD["sold"]).mean())
    evaluation = fit.evaluate(zero)
    assert evaluation.baselines["before"]["MAE"] == mae(np.log(NEW["sold"]), guesses)
    assert "missing in 5 rows" in str(evaluation)
    without = NEW.drop(columns="before")
    assert all("baseline is not scored" in str(f(without)) for f in (fit.evaluate, fit.refit))


@pytest.mark.parametrize("new", [None, NEW])
def test_a_report_leads_with_a_baseline_that_does_better(new, tmp_path):
    trained().report(page := tmp_path / "page.html", new)
    text = html.unescape(page.read_text(encoding="utf-8"))
    assert "It does worse than the baseline, 'before'." in text and "clearly better" not in text


def test_what_cannot_be_scored_is_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr("circumflex.engine.recipes.run", lambda *_: pytest.fail("It was fitted."))
    table = OLD.assign(event=OLD["area"] > 1.2, nothing=np.nan)
    with pytest.raises(cx.CircumflexError, match="whole curve"):
        cx.train("Surv(sold, event) ~ size", table, "coxph", baseline="before")
    with pytest.raises(cx.CircumflexError, match="no value in any row"):
        trained(table=table, baseline="nothing")


def test_the_commands_score_it_on_new_rows(shell, tmp_path):
    TABLE.to_csv(path := tmp_path / "sales.csv", index=False, sep=";", decimal=",")
    options = ("--formula", "log(sold) ~ size", "--method", "lm", "--baseline", "before", "--json")
    printed = shell("train", path, *options, "--holdout", "0.3", "--save", tmp_path / "model.cx")[1]
    assert json.loads(printed)["holdout"]["baselines"]["before"]["RMSE"] == pytest.approx(
        0.05, rel=0.2
    )
    scores = json.loads(shell("evaluate", tmp_path / "model.cx", path, "--json")[1])["baselines"]
    assert scores["before"]["MAE"] == mae(np.log(TABLE["sold"]), np.log(TABLE["before"]))
