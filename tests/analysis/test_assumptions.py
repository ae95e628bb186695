"""Tests of a regression's assumptions, their cautions and mends, and notes on separation."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError

HAZARDS, ODDS = "Surv(time, status) ~ x + z + arm", "grade ~ x + z + arm"


def table(n_rows=600, seed=0, broken=None, bend=0.0):
    """Where a column is `broken`, it changes the hazard's shape and the spread of the grades."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n_rows), "z": rng.normal(size=n_rows)})
    rows["arm"] = rng.choice(["new", "old"], n_rows)
    score = 0.5 * rows["x"] + 0.3 * (rows["arm"] == "old") + bend * rows["z"] ** 2
    shape = {None: 1, "arm": np.where(rows["arm"] == "old", 2.5, 1), "x": np.exp(rows["x"] / 2)}
    time = (rng.exponential(size=n_rows) / np.exp(score)) ** shape[broken]
    left = rng.uniform(0.5, 4, n_rows)
    hidden = score + rng.logistic(size=n_rows) * shape[broken]
    rows = rows.assign(time=np.minimum(time, left), status=time < left, amount=hidden)
    return rows.assign(grade=np.digitize(hidden, [-1, 0, 1]) + 1, site=np.arange(n_rows) // 5)


def trained(formula, rows, method, **keywords):
    return cx.train(formula, rows, method, control="none", **keywords)


def printed(fit):
    return " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("formula", "method", "keywords"),
    [(HAZARDS, "coxph", {}), (HAZARDS, "coxph", {"groups": "site"}), (ODDS, "polr", {})],
)
def test_a_model_that_keeps_its_assumptions_is_seldom_told_otherwise(formula, method, keywords):
    fits = [trained(formula, table(300, seed), method, **keywords) for seed in range(40)]
    p_values = np.concatenate([fit.check_assumptions().table["p"] for fit in fits])
    assert 0.015 < (p_values < 0.05).mean() < 0.09
    assert 0.42 < p_values.mean() < 0.58
    assert sum("not proportional" in printed(fit) for fit in fits) <= 1


@pytest.mark.parametrize("broken", ["arm", "x"])
def test_hazards_that_cross_are_named_in_the_printout_with_a_mend_that_runs(broken):
    rows = table(broken=broken)
    text = printed(trained(HAZARDS, rows, "coxph"))
    assert f"The hazards are not proportional in '{broken}'" in text
    verb, mend = re.search(r"(Write|Add) (strata\(.*?\))(?: in its place)?\. ", text).groups()
    formula = HAZARDS.replace("arm", mend) if verb == "Write" else f"{HAZARDS} + {mend}"
    before, after = (
        trained(each, rows, "coxph").evaluate(table(4000, 1, broken), times=0.05)["Brier"]
        for each in (HAZARDS, formula)
    )
    assert after < before


def test_odds_that_differ_by_cut_are_named_in_the_printout():
    text = printed(trained(ODDS, table(broken="arm"), "polr"))
    assert "The odds are not proportional in 'arm'" in text
    assert "'multinom'" in text


@pytest.mark.parametrize(
    ("outcome", "method"),
    [
        *(("Surv(time, status)", each) for each in ("coxph", "survreg")),
        ("Surv(time, cause)", "fineGray"),
        *(("amount", "lm"), ("I(grade > 2)", "glm"), ("grade", "polr")),
    ],
)
def test_a_bend_is_found_and_a_spline_mends_it(outcome, method):
    rows, keywords = table(bend=0.5), {"positive": 1} if method == "fineGray" else {}
    rows["cause"] = rows["status"] * np.where(rows.index % 9, 1, 2)
    checked = trained(f"{outcome} ~ x + z + arm", rows, method, **keywords).check_assumptions()
    assert "A straight line does not fit 'z'" in checked.advice[-1]
    assert "rcs(z, 4)" in str(checked)
    bent = checked.residuals[-1].curve["estimate"].to_numpy()
    assert bent[0] + bent[-1] - 2 * bent[len(bent) // 2] > 0.2
    mended = trained(
        f"{outcome} ~ x + rcs(z, 4) + arm", rows, method, **keywords
    ).check_assumptions()
    assert not any("straight line" in each for each in mended.advice)
    assert mended.table.set_index(["test", "term"])["p"]["linearity", "rcs(z, 4)"] < 0.01


def test_every_basis_of_the_same_curves_has_the_same_test_of_its_bends():
    rows, knots = table(bend=0.1), "c(-0.5, 0.5), Boundary.knots = c(-1.5, 1.5)"

    def statistic(term, **keywords):
        fit = trained(f"amount ~ {term} * arm", rows, "lm", **keywords)
        return tuple(fit.check_assumptions().table.iloc[-1][["statistic", "df"]])

    spline = statistic("rcs(z, c(-1.5, -0.5, 0.5, 1.5))")
    assert spline[1] == 4
    assert_allclose(statistic(f"ns(z, knots = {knots})"), spline)
    assert_allclose(statistic(f"ns(z, knots = {knots})", preprocess=["center", "scale"]), spline)
    assert_allclose(statistic("poly(z, 3)"), statistic("bs(z, degree = 3)"))


def test_tests_are_pooled_over_imputations():
    rows = table(broken="arm", bend=0.5)
    rows.loc[::4, "x"] = None
    few = cx.Preprocess("multipleImpute", n_imputations=5)
    checked = trained(HAZARDS, rows, "coxph", preprocess=few).check_assumptions()
    p_values = checked.table.set_index(["test", "term"])["p"]
    assert p_values["proportional hazards", "arm"] < 1e-4
    assert p_values["linearity", "z"] < 1e-4 < 0.01 < p_values["linearity", "x"]


@pytest.mark.filterwarnings("ignore:Anyone with")
def test_a_slim_file_needs_its_rows(tmp_path):
    fit = trained(HAZARDS, rows := table(), "coxph")
    fit.save(tmp_path / "m.cx")
    with pytest.raises(CircumflexError, match=r"check_assumptions\(data\)"):
        cx.load(tmp_path / "m.cx").check_assumptions()
    again = cx.load(tmp_path / "m.cx").check_assumptions(rows)
    pd.testing.assert_frame_equal(again.table, fit.check_assumptions().table)


def test_a_method_with_no_tests_is_refused():
    with pytest.raises(CircumflexError, match="'rpart' has no tests"):
        trained("amount ~ x", table(), "rpart", params={"cp": 0.01}).check_assumptions()


@pytest.mark.parametrize(("formula", "method", "n"), [(HAZARDS, "coxph", 5), (ODDS, "polr", 5)])
def test_the_plot_has_a_panel_for_each_test(formula, method, n):
    figure = trained(formula, table(), method).check_assumptions().plot()
    assert sum(", p " in ax.get_title("left") + ax.get_title() for ax in figure.axes) == n


@pytest.mark.parametrize(
    ("outcome", "method", "keywords"),
    [
        ("status", "glm", {}),
        ("I(1 * status)", "glm", {"params": {"family": "poisson"}, "task": "regression"}),
        ("grade", "polr", {}),
        ("Surv(time, status)", "coxph", {}),
        ("Surv(time, status)", "survreg", {}),
    ],
)
def test_a_note_on_separation_names_the_column(outcome, method, keywords):
    rows = table(300)
    rows.loc[:7, ["arm", "status", "grade"]] = "rare", False, 1
    fit = trained(f"{outcome} ~ x + arm + z", rows, method, **keywords)
    assert "The separation comes from 'arm'." in printed(fit)
    assert "The separation comes from 'arm'." in printed(fit.final_model)


def test_columns_that_separate_only_together_are_named_together():
    rows = table(100).assign(ill=lambda rows: rows["x"] + rows["z"] > 0)
    text = printed(trained("ill ~ x + site + z", rows, "glm"))
    assert re.search("comes from '[xz]', '[xz]' together", text)
