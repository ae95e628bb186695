"""Strata, late entry, stretches of follow-up and competing risks, against simulated truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning

GBSG = cx.load_dataset("gbsg")


def cohort(n_rows, seed=0):
    """The event's hazard is 0.05 exp(0.5 x), and that of death 0.4 exp(-0.3 x)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    rates = np.array([np.full(n_rows, 0.05), 0.05 * np.exp(0.5 * x), 0.4 * np.exp(-0.3 * x)])
    onsets = rng.exponential(1 / rates)
    table = {"x": x, "centre": rng.choice(list("abc"), n_rows), "id": np.arange(n_rows)}
    return pd.DataFrame(table | {"time": onsets.min(axis=0), "status": onsets.argmin(axis=0)})


def true_risk(x, time):
    own, other = 0.05 * np.exp(0.5 * x), 0.4 * np.exp(-0.3 * x)
    return own / (own + other) * -np.expm1(-(own + other) * time)


def trained(formula, table, method="coxph", **keywords):
    return cx.train(formula, table, method, **{"control": "none", "positive": 1} | keywords)


@pytest.mark.parametrize("method", ["coxph", "fineGray", "ranger", "null"])
def test_a_competing_death_is_not_counted_as_censoring(method):
    table, new = cohort(3000), cohort(2000, 1)
    few = {"params": {"n_trees": 30, "min_node_size": 500}} if method == "ranger" else {}
    fit = trained("Surv(time, status) ~ x", table, method, eval_times=5, **few)
    risks, truth = fit.predict_risk(new)[5], true_risk(new["x"], 5)
    # With deaths as censoring, the mean would be 24%.
    assert truth.mean() == pytest.approx(0.115, abs=0.005)
    assert risks.mean() == pytest.approx(truth.mean(), abs=0.015)
    if method != "null":
        assert np.abs(risks - truth).mean() < (truth - truth.mean()).abs().mean() / 2
        assert cx.calibration(fit, new, time=5).observed_over_expected == pytest.approx(1, abs=0.15)
    with pytest.raises(CircumflexError, match="Use predict_risk"):
        fit.predict_survival(new)


def test_net_benefit_under_competing_risks_is_that_of_the_uncensored_events():
    table = cohort(20_000)
    rng, risks = np.random.default_rng(2), true_risk(table["x"], 5)
    happened, cuts = rng.random(len(table)) < risks, [0.05, 0.1, 0.2]
    observed = {"observed": table[["time", "status"]], "time": 5, "positive": 1}
    ours = cx.decision_curve(score=risks, thresholds=cuts, **observed)
    truth = cx.decision_curve(score=risks, observed=happened, thresholds=cuts)
    assert_allclose(ours.curve, truth.curve, atol=0.008)


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from(["x", "x + strata(centre)"]))
def test_cutting_follow_up_into_stretches_changes_no_fit_and_no_score(seed, terms):
    whole = cohort(200, seed).assign(start=0.0, status=lambda table: table["status"] == 2)
    cuts = whole["time"] * np.random.default_rng(seed).uniform(0.1, 0.9, len(whole))
    parts = pd.concat([whole.assign(time=cuts, status=False), whole.assign(start=cuts)])
    formula = f"Surv(start, time, status) ~ {terms}"
    fits = [trained(formula, each, positive=True, eval_times=1) for each in (whole, parts)]
    columns = ["estimate", "error", "term_p"]
    assert_allclose(*(fit.coefficient_table()[columns] for fit in fits), rtol=1e-5, atol=1e-9)
    assert_allclose(*(fit.predict_risk_interval(whole) for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.check_assumptions().table["p"] for fit in fits), rtol=1e-4, atol=1e-9)
    first, second = (fits[0].evaluate(each) for each in (whole, parts))
    for score in ("Concordance", "Brier", "ROC"):
        assert first[score] == pytest.approx(second[score])


def test_late_entry_does_not_pass_for_survival():
    rng, x = np.random.default_rng(0), np.random.default_rng(1).normal(size=12_000)
    time, start = rng.exponential(5 / np.exp(0.7 * x)), rng.uniform(-1, 4, len(x)).clip(0)
    table = pd.DataFrame({"x": x, "start": start, "time": time.clip(max=9), "status": time < 9})
    fit = trained("Surv(start, time, status) ~ x", table.query("time > start"), positive=True)
    risks = fit.predict_risk({"x": [-1, 0, 1]}, 3)[3]
    assert_allclose(risks, -np.expm1(-0.6 * np.exp([-0.7, 0, 0.7])), atol=0.015)


def test_follow_up_that_ends_at_five_years_is_scored_at_five():
    rng, x = np.random.default_rng(0), np.random.default_rng(1).normal(size=500)
    time = rng.exponential(8 / np.exp(x))
    table = pd.DataFrame({"x": x, "time": time.clip(max=5), "status": time < 5})
    fit = trained("Surv(time, status) ~ x", table, positive=True, control="cv", eval_times=5)
    risks, scores = fit.predict_risk(table)[5], fit.evaluate(table)
    assert scores["Brier"] == pytest.approx(np.square(risks - table["status"]).mean())
    assert scores["ROC"] == pytest.approx(cx.roc(score=risks, observed=table["status"]).auc)
    assert np.isfinite(fit.performance["ROC"])


def test_evaluate_takes_new_times():
    formula = "Surv(rfstime, status) ~ nodes + pgr"
    then, now = trained(formula, GBSG[::2], eval_times=1000), trained(formula, GBSG[::2])
    for score in ("Brier", "ROC"):
        assert now.evaluate(GBSG[1::2], times=1000)[score] == then.evaluate(GBSG[1::2])[score]


def test_a_stop_before_its_start_is_refused():
    table = cohort(50).assign(start=0.0)
    table.loc[[3, 7], "start"] = 99
    with pytest.raises(CircumflexError, match=r"(?s)2 rows.*start"):
        trained("Surv(start, time, status) ~ x", table)


def test_a_row_of_an_unseen_stratum_gets_no_risk_and_is_named():
    fit = trained("Surv(time, status) ~ x + strata(centre)", cohort(300), "fineGray")
    new = {"x": [0.0, 0.0], "centre": ["a", "z"]}
    for ask in (fit.predict_risk, fit.predict_risk_interval):
        with pytest.warns(CircumflexWarning, match="centre"):
            risks = ask(new, 2)
        assert risks.isna().all(axis=1).tolist() == [False, True]


def test_an_event_code_that_training_lacked_is_refused():
    fit = trained("Surv(time, status) ~ x", cohort(300))
    with pytest.raises(CircumflexError, match="'3'"):
        fit.evaluate(cohort(100, 1).replace({"status": {2: 3}}))


def test_several_kinds_of_event_need_the_one_of_interest_and_a_method_for_them():
    with pytest.raises(CircumflexError, match="positive"):
        trained("Surv(time, status) ~ x", cohort(100), positive=None)
    with pytest.raises(CircumflexError, match="fineGray"):
        trained("Surv(time, status) ~ x", cohort(100), "survreg")


@pytest.mark.parametrize(
    ("terms", "method", "advice"),
    [
        ("x + (1 | centre)", "coxph", r"groups=.*strata|strata.*groups="),
        ("x + cluster(centre)", "coxph", "groups="),
        ("x", "cph", "coxph"),
        ("x", "crr", "fineGray"),
        ("x", "lrm", "glm"),
        ("x", "glmer", "groups="),
    ],
)
def test_rs_other_names_get_advice(terms, method, advice):
    with pytest.raises(CircumflexError, match=advice):
        trained(f"Surv(time, status) ~ {terms}", cohort(100), method)


@pytest.mark.parametrize(("alpha", "picked"), [(1, 0.0127), (0.1, 0.222)])
def test_the_default_grid_of_cox_reaches_what_cv_glmnet_picks(alpha, picked):
    fit = trained("Surv(rfstime, status) ~ .", GBSG, "glmnet", control="cv")
    penalties = fit.results.query("alpha == @alpha")["penalty"]
    assert penalties.min() < picked < penalties.max()
    assert np.abs(np.log(penalties / picked)).min() < np.log(1.5)


@settings(max_examples=30)
@given(st.integers(0, 10_000))
def test_late_entry_with_an_infinite_estimate_is_named_and_still_predicts(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(24, 4))).add_prefix("x").assign(status=np.arange(24) < 4)
    table["time"] = np.exp(table["x0"])
    table["start"] = table["time"] * rng.uniform(0, 0.5, 24)
    fit = trained("Surv(start, time, status) ~ .", table, positive=True)
    assert "no finite estimate" in " ".join(str(fit).split())
    assert fit.predict_risk(table).notna().all(axis=None)
