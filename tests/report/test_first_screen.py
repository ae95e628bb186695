"""What a report opens with, for a reader who has no statistics."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy

import circumflex as cx
from circumflex.core.notes import Note
from tests.support import cv, followed, logistic, made_up, reloaded, stores

TABLE = logistic(400, -1, 2).rename(columns={"y": "churn"})
JARGON = re.compile("Brier|ROC|RMSE|MASE|MAE|Kappa|Concordance|logLoss|mean time")


def caught(predictions):
    """Hits and false alarms, in which each row counts once however often it was held out."""
    rows = predictions.assign(flag=predictions["predicted"] == 1).groupby("row")
    flags, cases = rows["flag"].mean(), rows["observed"].first() == 1
    return round(flags[cases].sum()), round(flags[~cases].sum())


@pytest.mark.parametrize(
    ("column", "labels", "positive", "name"),
    [
        ("churn", ["no", "yes"], None, "churn"),
        ("churn", [False, True], None, "churn"),
        ("churn", [0, 1], None, "churn"),
        ("churn", ["no", "yes"], "no", "churn = no"),
        ("plan", ["kept", "left"], "left", "plan = left"),
        ("target", [0, 1], None, "target = 1"),
    ],
)
def test_the_outcome_is_called_by_its_name(screen, column, labels, positive, name):
    table = pd.DataFrame({"x": TABLE["x"], column: np.array(labels)[TABLE["churn"]]})
    fit = cx.train(table, column, "glm", positive=positive, metric="Brier", control=cv())
    first = screen(fit.report().html)
    assert (
        f"cases of {name} (" in first["quality"] and f"chance of {name} is flat" in first["drivers"]
    )
    assert not JARGON.search(first["quality"]) and "Its Brier is" in first["rest"]


@pytest.mark.parametrize("control", [cv(), cx.TrainControl("boot", number=20)])
def test_the_counts_are_of_held_out_rows_at_the_models_threshold(screen, control, tmp_path):
    fit = cx.train("churn ~ x", TABLE, "glm", control=control).with_threshold(0.3)
    (hits, alarms), n_cases = caught(fit.predictions), TABLE["churn"].sum()
    about = "about " if control.method == "boot" else ""
    for each in (fit, reloaded(fit, tmp_path)):
        text = screen(each.report().html)["quality"]
        assert f"catches {about}{hits} of the {n_cases} cases of churn" in text
        assert f"flags {about}{hits + alarms} rows" in text and "from a chance of 30%" in text


def test_a_slim_file_with_a_new_threshold_counts_from_its_bins(screen, tmp_path):
    fit = cx.train("churn ~ x", TABLE, "glm", control=cv())
    text = screen(reloaded(fit, tmp_path).with_threshold(0.2).report().html)["quality"]
    hits, n_cases = map(int, re.search(r"catches about (\d+) of the (\d+)", text).groups())
    # Only the bin that holds the threshold can be misjudged, and it has under ten rows.
    assert abs(hits - caught(fit.with_threshold(0.2).predictions)[0]) < 10
    assert n_cases == TABLE["churn"].sum() and hits > caught(fit.predictions)[0] + 10


def test_weighted_rows_get_shares_and_no_counts(screen):
    table = TABLE.assign(w=np.where(TABLE["x"] > 0, 1, 9))
    fit = cx.train("churn ~ x", table, "glm", weights="w", control=cv())
    cases = fit.predictions.query("observed == 1")
    share = np.average(cases["predicted"], weights=table["w"][cases["row"]])
    assert f"catches {share:.0%} of the cases" in screen(fit.report().html)["quality"]


def test_classes_and_numbers_have_counts_of_their_own(screen):
    table, order = made_up(), ["low", "middle", "high"]
    fit = cx.train("kind ~ a + b", table, "lda", levels=order, control=cv())
    true, said = (
        fit.predictions[name].map(order.index).to_numpy(int) for name in ("observed", "predicted")
    )
    text = screen(fit.report().html)["quality"]
    assert f"one class off for {(abs(true - said) <= 1).sum()} of the 120 rows" in text
    assert (
        f"worst, it finds {(said[true == 1] == 1).sum()} of the 40 cases of kind = middle" in text
    )
    fit = cx.train("log(size) ~ a + b", table.assign(size=table["amount"] + 9), "lm", control=cv())
    misses = np.sort(
        abs(np.exp(fit.predictions["observed"]) - np.exp(fit.predictions["predicted"]))
    )
    text = screen(fit.report().html)["quality"]
    assert (
        f"within {misses[59]:.2g} of the true size, and nine in ten are within {misses[107]:.2g}"
        in text
    )


def test_only_what_bears_on_trust_is_a_caution(screen, tmp_path):
    table = TABLE.assign(
        id=[f"row {at}" for at in range(400)], day=pd.date_range("2020", periods=400)
    )
    fit = reloaded(cx.train(table, "churn", "glm", control=cv()), tmp_path)
    first = screen(fit.report().html)
    assert "may do worse than its scores say" in first["cautions"]
    for advice in ("time='day'", "row identifier"):
        assert advice in first["rest"] and advice not in first["cautions"]
    # As in an older file, which does not say what a note bears on.
    fit.notes.append(Note("data", "Anything."))
    assert screen(fit.report().html)["cautions"].endswith("Anything.")


def test_a_survival_report_opens_with_risks_and_hazard_ratios(screen, tmp_path):
    table = followed(600, 0.2).rename(columns={"e": "relapse"}).assign(x=lambda t: 10 * t["x"])
    fit = cx.train("Surv(t, relapse) ~ x", table, "coxph", eval_times=[3], control=cv())
    times = scipy.stats.CensoredData.right_censored(table["t"], table["relapse"] == 0)
    risk = scipy.stats.ecdf(times).cdf.evaluate(3)
    first = screen(reloaded(fit, tmp_path).report().html)
    assert list(first)[1:5] == ["risks", "ratios", "quality", "drivers"]
    assert f"By time 3, the risk of relapse was {risk:.0%}" in first["risks"]
    assert "the higher the risk of relapse by time 3" in first["drivers"]
    low, high = map(
        float, re.search(r"x higher by 10 \S+ (\S+) to (\S+)", first["ratios"]).groups()
    )
    assert low < np.exp(0.8) < high < 1.5 * low
    assert not any(JARGON.search(text) for name, text in first.items() if name != "rest")


def test_under_competing_risks_the_risk_is_the_share_that_had_that_event(screen):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    relapse, death = rng.exponential(np.exp(-x)), rng.exponential(1, 400)
    end = np.where(relapse < death, "relapse", "death")
    table = pd.DataFrame({"x": x, "t": np.minimum(relapse, death), "end": end})
    table.loc[table["t"] > 1.5, ["t", "end"]] = 1.5, "censored"
    keywords = {"positive": "relapse", "eval_times": [1], "control": cv()}
    risk = ((table["t"] <= 1) & (table["end"] == "relapse")).mean()
    for method, ratio in (("coxph", " hazard ratio"), ("fineGray", "subhazard ratio")):
        first = screen(cx.train("Surv(t, end) ~ x", table, method, **keywords).report().html)
        assert f"risk of 'relapse' was {risk:.0%}" in first["risks"] and ratio in first["ratios"]
        assert float(re.search(r"x higher by 1 (\S+)", first["ratios"])[1]) > 1.5


def test_a_comparison_opens_with_its_ties(screen):
    methods = {"one": "lm", "same": "lm", "lazy": "null"}
    first = screen(cx.compare("amount ~ a + b", made_up(), methods, control=cv(5)).report().html)
    assert list(first)[1] == "ties" and "2 methods are too close to call" in first["ties"]
    assert re.search("Tied with the best: (one|same). Clearly behind: [^.]*lazy", first["ties"])


def test_drift_shows_before_and_after_with_its_test(screen):
    old, new = made_up(300), made_up(200, seed=1)
    new = new.assign(a=new["a"] + 2, colour=new["colour"].replace("blue", "red"))
    first = screen(
        cx.train("amount ~ a + b + colour", old, "lm", control=cv()).report(new=new).html
    )
    means = re.search(
        r"a mean (\S+) mean (\S+) \S+ Kolmogorov-Smirnov, p < 0.001 yes", first["rest"]
    )
    assert list(map(float, means.groups())) == pytest.approx(
        [old["a"].mean(), new["a"].mean()], 1e-3
    )
    before, after = ((each["colour"] == "red").mean() for each in (old, new))
    assert f"'red' in {after:.0%} of the rows, against {before:.0%}" in first["rest"]
    assert re.search(r"b mean \S+ mean \S+ \S+ Kolmogorov-Smirnov, p = \S+ no", first["rest"])


@pytest.mark.parametrize(
    "command",
    [
        "train --method glm --resampling cv",
        "compare --methods glm,lda --resampling cv --refit --save model",
        "auto --candidates 1 --methods glm",
    ],
)
def test_the_hold_out_is_on_the_page_and_says_whose_it_is(
    screen, shell, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("rows.csv", index=False)
    options = "rows.csv --target churn --holdout 0.25 --report page.html --json"
    scores = json.loads(shell(*command.split(), *options.split())[1])["holdout"]["scores"]
    first, is_refitted = screen((tmp_path / "page.html").read_text()), "--refit" in command
    hits, n_held = map(int, re.search(r"catches (\d+) of the (\d+)", first["holdout"]).groups())
    assert (
        hits / n_held == pytest.approx(scores["Sens"])
        and f"ROC {scores['ROC']:.3f}" in first["rest"]
    )
    n_trained = TABLE["churn"].sum() - (0 if is_refitted else n_held)
    assert f"of the {n_trained} cases" in first["quality"]
    assert ("not of the saved one" in first["holdout"]) == is_refitted


def test_a_forecast_opens_without_jargon(screen):
    fit = cx.train("sales ~ 1", stores(), "theta", time="month", series="store", horizon=3)
    first = screen(fit.report().html)
    assert "Its misses add up to" in first["quality"] and not JARGON.search(first["quality"])
    assert "MASE" in first["rest"]


def test_the_page_that_is_returned_is_the_one_that_is_written(undrawn, tmp_path):
    fit = cx.train("churn ~ x", TABLE, "glm", control=cv())
    assert fit.report(tmp_path / "page.html") is None
    assert (tmp_path / "page.html").read_bytes().decode() == fit.report().html
    assert len(repr(fit.report())) < 100
