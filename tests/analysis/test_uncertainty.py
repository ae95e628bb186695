"""Contrasts, and the bounds on risks and effects."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError
from circumflex.cli.app import run

GBSG = cx.load_dataset("gbsg")
COX = "Surv(rfstime, status) ~ age + nodes + hormon"


def trained(formula, table, method, **keywords):
    return cx.train(formula, table, method, control="none", **keywords)


@pytest.fixture(scope="module")
def cox():
    return trained(COX, GBSG, "coxph")


def with_missing(table=GBSG):
    return table.assign(nodes=table["nodes"].mask(np.arange(len(table)) % 3 == 0))


FEW = cx.Preprocess("multipleImpute", n_imputations=5)


@pytest.mark.parametrize(
    ("formula", "method", "keywords"),
    [
        (COX, "coxph", {"preprocess": FEW}),
        (COX, "coxph", {"preprocess": ["center", "scale"], "weights": "size"}),
        (COX, "survreg", {}),
        ("status ~ age + nodes", "glm", {"preprocess": FEW}),
        ("grade ~ age + nodes", "polr", {}),
    ],
)
def test_a_contrast_of_one_unit_is_the_coefficient(formula, method, keywords):
    table = with_missing() if keywords.get("preprocess") is FEW else GBSG
    fit = trained(formula, table, method, **keywords)
    found = fit.contrast({"nodes": 6}, {"nodes": 5}, exponentiate=True, level=0.9)
    expected = fit.coefficient_table(0.9, exponentiate=True).loc["nodes"]
    assert_allclose(found, expected[found.index].astype(float), rtol=1e-6)


def test_a_contrast_says_where_it_holds_a_column_that_it_depends_on():
    fit = trained("Surv(rfstime, status) ~ age * hormon + nodes", GBSG, "coxph")
    found = fit.contrast({"hormon": 1}, {"hormon": 0})
    assert found.name == "hormon = 1 against hormon = 0, at the typical age = 53"
    assert_allclose(found, fit.contrast({"hormon": 1, "age": 53}, {"hormon": 0, "age": 53}))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"agee": 70}, {"age": 50}, "Did you mean 'age'"),
        ({"age": [60, 70]}, {"age": 50}, "one value"),
        ({"age": None}, {"age": 50}, "missing"),
        ({"nodes": -5}, {"nodes": 2}, "log"),
        ({"grade": 7}, {"grade": 2}, "grade"),
        ({"meno": 1}, {"meno": 0}, "no one ratio"),
    ],
)
def test_a_contrast_that_the_model_cannot_give_is_refused(first, second, cause):
    formula = "Surv(rfstime, status) ~ age + log(nodes) + factor(grade) + strata(meno)"
    with pytest.raises(CircumflexError, match=cause):
        trained(formula, GBSG, "coxph").contrast(first, second)


def clustered(seed=0):
    rng = np.random.default_rng(seed)
    x, centre = rng.normal(size=120), rng.choice(["a", "b"], 120)
    onsets = rng.exponential([np.full(120, 4), np.exp(-0.6 * x), np.full(120, 3)])
    table = {"x": x, "centre": centre, "site": np.arange(120) // 4, "w": rng.uniform(1, 2, 120)}
    return pd.DataFrame(table | {"time": onsets.min(axis=0), "cause": onsets.argmin(axis=0)})


@pytest.mark.parametrize(
    ("terms", "method"), [("x", "coxph"), ("x + strata(centre)", "coxph"), ("x", "survreg")]
)
def test_with_groups_the_error_of_a_risk_is_the_infinitesimal_jackknifes(terms, method):
    table, new = clustered(), {"x": [1.0], "centre": ["b"]}

    def fit(weights):
        formula, roles = f"Surv(time, cause == 1) ~ {terms}", {"groups": "site", "weights": "w"}
        return trained(formula, table.assign(w=weights), method, eval_times=0.5, **roles)

    def log_hazard(risk):
        return np.log(-np.log1p(-risk))

    risk, lower, _ = fit(table["w"]).predict_risk_interval(new).iloc[0]
    nudged = (fit(table["w"] * (1 + 1e-4 * (table["site"] == site))) for site in range(30))
    pulls = [log_hazard(each.predict_risk(new).iloc[0, 0]) - log_hazard(risk) for each in nudged]
    margin = np.linalg.norm(pulls) * 1e4 * scipy.stats.t.ppf(0.975, 29)
    assert log_hazard(risk) - log_hazard(lower) == pytest.approx(margin, rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "method", "time"),
    [
        (COX, "coxph", 1000),
        ("Surv(rfstime, status * (1 + hormon)) ~ age + nodes + strata(meno)", "fineGray", 1000),
        (COX, "survreg", 1000),
        ("status ~ age + rcs(nodes, 3)", "glm", None),
    ],
)
def test_the_effect_on_one_row_has_that_rows_bounds(formula, method, time):
    fit, row = trained(formula, GBSG, method, positive=1), GBSG[:1]
    rows = pd.concat([row.assign(nodes=nodes) for nodes in (1, 4, 12)])
    curve = cx.effect(fit, "nodes", rows, time=time).curve
    bounds = fit.predict_risk_interval(rows, time)
    assert_allclose(curve[["prediction", "lower", "upper"]], bounds, rtol=1e-5)


def test_the_band_of_an_ordered_class_follows_from_the_covariance():
    fit = trained("grade ~ hormon", GBSG, "polr")
    equation, curve = fit.final_model.equations()[0], cx.effect(fit, "hormon").curve
    (low, high, slope), density = equation.values, scipy.stats.logistic.pdf
    gradient = np.array([-density(low - slope), density(high - slope), 0])
    gradient[2] = -gradient.sum()
    middle = curve.query("value == 1").iloc[1]
    margin = np.ptp(scipy.special.logit(middle[["lower", "upper"]].to_numpy(float))) / 2
    error = margin * middle["prediction"] * (1 - middle["prediction"]) / 1.959964
    assert error == pytest.approx(np.linalg.norm(gradient @ equation.root), rel=1e-5)


def test_imputation_widens_the_bounds_on_a_risk(cox):
    pooled, new = trained(COX, with_missing(), "coxph", preprocess=FEW), GBSG[:1].assign(nodes=15)
    whole, lacking = (fit.predict_risk_interval(new, 1000).iloc[0] for fit in (cox, pooled))
    assert 1.05 < np.ptp(lacking) / np.ptp(whole) < 2


def test_effect_and_explain_speak_of_risk_at_a_time(cox):
    found = cx.effect(cox, "hormon", time=1825)
    assert "the risk by 1825" in str(found)
    treated = cox.predict_risk(GBSG.assign(hormon=1), 1825)[1825]
    assert found.curve["prediction"].iloc[1] == pytest.approx(treated.mean())
    explained = cox.explain(GBSG[:3], time=1825)
    assert "the risk by 1825" in str(explained)
    total = explained.contributions.sum(axis=1) + explained.base
    assert_allclose(total, cox.predict_risk(GBSG[:3], 1825)[1825])
    with pytest.raises(CircumflexError, match="time to an event"):
        cx.effect(trained("status ~ age", GBSG, "glm"), "age", time=5)


def test_a_model_without_valid_errors_has_no_bounds():
    lasso = trained(COX, GBSG, "glmnet", params={"alpha": 1, "penalty": 0.01})
    filled = trained(COX, with_missing(), "coxph", preprocess="medianImpute")
    causes = trained("Surv(time, cause) ~ x", clustered(), "coxph", positive=1)
    for fit, mend in ((lasso, "'coxph'"), (filled, "multipleImpute"), (causes, "'fineGray'")):
        assert "lower" not in cx.effect(fit, fit.predictors[0], time=1).curve
        with pytest.raises(CircumflexError, match=mend):
            fit.predict_risk_interval()


def test_a_slim_file_gives_the_same_at_the_command_line(cox, tmp_path, capsys):
    cox.save(model := str(tmp_path / "m.cx"))

    def output(*arguments):
        with pytest.raises(SystemExit) as stop:
            run([arguments[0], model, *arguments[1:]])
        assert not stop.value.code
        return capsys.readouterr().out

    asked = "predict", "dataset:gbsg", "--times", "365,1825", "--interval", "0.95"
    risks, chances = (pd.read_csv(io.StringIO(output(*asked, *more))) for more in (["--risk"], []))
    expected = cox.predict_risk_interval(GBSG, 1825)
    assert_allclose(risks[["risk_1825", "lower_risk_1825", "upper_risk_1825"]], expected)
    assert_allclose(chances["lower_survival_1825"], 1 - expected["upper"])
    ratio = cox.contrast({"age": 70}, {"age": 50}, True)["lower"]
    assert f"{ratio:.4g}" in output("contrast", "--at=age=70", "--against=age=50", "--exponentiate")
    picture = tmp_path / "residuals.png"
    assert output("assumptions", "dataset:gbsg", "--plot", str(picture)).startswith(
        str(cox.check_assumptions())[:200]
    )
    assert picture.stat().st_size
    assert "the risk by 365" in output("effect", "dataset:gbsg", "--column=age", "--time=365")
    assert "risk_365" in output("explain", "dataset:gbsg", "--time=365")
