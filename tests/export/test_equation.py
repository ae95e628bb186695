"""The printed equation, run as text, gives the model's own predictions."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import circumflex as cx
from circumflex import CircumflexError
from tests.export.equations import assert_equation_predicts, run_equation
from tests.export.test_export import TERMS, table, trained, with_missing

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

NEW = table(40, seed=1)
FOLDS = cx.TrainControl("cv", number=3)
ORDER = {"levels": ["low", "middle", "high"]}


def competing():
    rows = table()
    return rows.assign(end=rows["died"] * np.where(rows["n"] < 2, 2, 1))


@pytest.mark.parametrize("terms", [each for each in TERMS if "pmax(log" not in each])
def test_formula_terms(terms):
    assert_equation_predicts(trained(f"y ~ {terms}", "lm"), NEW)


@pytest.mark.parametrize(
    ("formula", "method", "keywords"),
    [
        ("event ~ rcs(a, 5) * colour + pmin(b, 1) + member", "glm", {}),
        ("event ~ colour", "glm", {}),
        ("event ~ a + b + colour", "glmnet", {"preprocess": ["center", "scale", "pca"]}),
        ("event ~ a + b", "glm", {"preprocess": "YeoJohnson"}),
        ("event ~ a + b + colour", "earth", {}),
        ("event ~ a + b + colour", "nnet", {}),
        ("event ~ a + b", cx.bag("glm", 3), {}),
        ("n ~ b + colour + offset(log(a))", "glm", {"params": {"family": "poisson"}}),
        ("log(price) ~ a + day", "lm", {}),
        ("I(y / 1e9) ~ ns(a, 3) + b", "lm", {}),
        ("kind ~ a + b + colour", "multinom", {}),
        ("kind ~ a + b", "lda", {}),
        ("y ~ a", "null", {}),
        ("y ~ a + b", "rq", {"quantiles": [0.1, 0.5, 0.9]}),
        *(
            ("kind ~ a + b", "polr", {"params": {"method": link}, **ORDER})
            for link in ("logistic", "probit", "cloglog", "loglog")
        ),
        ("Surv(days, died) ~ rcs(a, 4) + b + factor(n)", "coxph", {}),
        ("Surv(days, died) ~ a + b + strata(colour)", "coxph", {}),
        ("Surv(days, died) ~ a + b + strata(n, member)", "coxph", {}),
        ("Surv(days, died) ~ a + I(b + 2000)", "coxph", {}),
        ("Surv(days, died) ~ a + b + colour", "glmnet", {}),
        ("Surv(days, died) ~ a + b", "survreg", {}),
        ("Surv(days, died) ~ a + b", "survreg", {"params": {"dist": "lognormal"}}),
        ("Surv(days, end) ~ a + b + colour", "fineGray", {"positive": 1}),
        ("Surv(days, end) ~ a + b + colour", "coxph", {"positive": 1}),
        ("Surv(days, end) ~ a + b + strata(member)", "coxph", {"positive": 1}),
    ],
)
def test_kinds_of_model_from_a_default_file(formula, method, keywords, tmp_path):
    trained(formula, method, competing(), **keywords).save(tmp_path / "m.cx")
    assert_equation_predicts(cx.load(tmp_path / "m.cx"), NEW)


@pytest.mark.parametrize(
    "step",
    [
        "medianImpute",
        cx.Preprocess("medianImpute", add_indicator=True),
        ["unknown", "medianImpute"],
    ],
)
@pytest.mark.parametrize(("outcome", "method"), [("event", "glm"), ("Surv(days, died)", "coxph")])
def test_missing_values(outcome, method, step):
    formula = f"{outcome} ~ rcs(a, 3) + b * colour + factor(n) + size + member"
    fit = trained(formula, method, with_missing(table(), seed=2), preprocess=step)
    assert_equation_predicts(fit, with_missing(NEW, 0.2))


@pytest.mark.parametrize("kind", ["logistic", "isotonic", "intercept"])
@pytest.mark.parametrize(("outcome", "method"), [("event", "glm"), ("kind", "multinom")])
def test_recalibration(outcome, method, kind):
    fit = trained(f"{outcome} ~ a + b + colour", method, control=FOLDS)
    assert assert_equation_predicts(fit.calibrated(kind), NEW) != fit.equation()


@pytest.mark.parametrize(("outcome", "method"), [("event", "glm"), ("Surv(days, died)", "coxph")])
def test_imputation_regressions(outcome, method):
    formula, rows = f"{outcome} ~ log(a) + b + colour + member", with_missing(table(), seed=2)
    fit = trained(formula, method, rows, preprocess="multipleImpute")
    assert "* log(a)" in assert_equation_predicts(fit, with_missing(NEW, 0.3))
    card = fit.score_card()
    assert card.estimated == ("a", "b", "colour", "member")
    assert "missing" not in set(card.points["value"]) and card.changes["median"] < 0.05


@pytest.mark.parametrize("kind", ["logistic", "intercept"])
@pytest.mark.parametrize("method", ["coxph", "survreg"])
def test_recalibrated_survival(method, kind):
    fit = trained("Surv(days, died) ~ a + b", method, control=FOLDS).calibrated(kind)
    assert "** hazard_multiplier" in assert_equation_predicts(fit, NEW, 2)


def test_separated_classes_keep_the_bounds_that_then_matter():
    rows = table().assign(event=lambda rows: np.where(rows["b"] > 0, "yes", "no"))
    fit = trained("event ~ b", "glm", rows, control=FOLDS)
    assert_equation_predicts(fit, NEW)
    # The model itself has only three digits of the odds of a probability of 1 - 1e-13.
    fit = fit.calibrated(new=table(seed=2))
    risks = run_equation(fit.equation(), NEW)["risk"]
    assert risks.to_numpy() == pytest.approx(fit.predict_proba(NEW)["yes"], abs=1e-4)


def test_a_threshold_and_sampling():
    control = cx.TrainControl("cv", number=3, sampling="down")
    sampled = trained("I(y > 3) ~ a + b", "glm", control=control)
    for fit in (sampled, sampled.with_threshold(0.1)):
        text = assert_equation_predicts(fit, NEW)
        assert run_equation(text, NEW)["predicted"].tolist() == fit.predict(NEW).tolist()


def test_it_reads_as_a_paper_prints_it():
    """Odds of 1 to 3 and of 3 to 1: the intercept is -log(3), and the slope is twice log(3)."""
    rows = {"sex": ["f"] * 4 + ["m"] * 4, "ill": [0, 0, 0, 1, 0, 1, 1, 1]}
    text = cx.train("factor(ill) ~ sex", rows, "glm", control="none").equation()
    assert repr(text) == text
    assert text.split("\n\n", 1)[1].splitlines() == [
        "assert sex in ('f', 'm')",
        "",
        "linear_predictor = (",
        "    -1.098612",
        "    + 2.197225 * (sex == 'm')",
        ")",
        "risk = 1 / (1 + exp(-linear_predictor))",
    ]


def test_the_time_and_no_trace_of_centring():
    keywords = {"preprocess": ["center", "scale"], "eval_times": [1, 3]}
    fit = trained("Surv(days, died) ~ a + b", "coxph", **keywords)
    assert fit.equation() == fit.equation(3)
    text = assert_equation_predicts(fit, NEW, 2)
    assert re.findall(r"^(\w+) =", text, re.M) == ["linear_predictor", "baseline_survival", "risk"]
    assert re.findall(r"\* (.*)", text) == ["a", "b", "exp(linear_predictor)"]
    assert_equation_predicts(fit, NEW, 0)


def test_knots_that_nearly_meet():
    rows = table().assign(a=lambda rows: rows["a"] * (rows["n"] > 2))
    assert_equation_predicts(trained("event ~ ns(a, 5) + b", "glm", rows), rows[:60])


@pytest.mark.parametrize("cell", ["Red", None])
def test_a_label_that_it_does_not_know_stops_it(cell):
    text = trained("event ~ a + colour", "glm").equation()
    with pytest.raises(AssertionError):
        run_equation(text, NEW.assign(colour=cell))


def test_rare_labels_are_any_but_the_common_ones():
    rows = table().assign(shop=lambda rows: rows["shop"].where(rows["n"] < 3, "main"))
    fit = cx.auto("event ~ b + shop", rows, methods=["glm"], progress=False)
    assert "shop not in (" in assert_equation_predicts(fit, NEW.assign(shop=["new", "main"] * 20))


ODD = ["risk", "exp", "row", "if", "a b", "a_b", "ﬁ", "fi", "1", "x\n1 / 0", "'", "coding: x", "²"]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.permutations(ODD))
def test_odd_names_and_labels_stay_text(names):
    rows = table(80)
    x = rows[["a", "b", "n", "colour"]].set_axis(names[:4], axis=1)
    x[names[3]] = rows["colour"].map(dict(zip(["red", "green", "blue"], names[4:7], strict=True)))
    y = pd.Series(np.where(rows["event"] == "yes", names[7], names[8]), name=names[9])
    fit = cx.train(x, y, "glm", control="none", positive=names[7]).with_threshold(0.3)
    compile(assert_equation_predicts(fit, x[:5]).encode(), "a file", "exec")


@pytest.mark.parametrize(
    ("formula", "method", "message"),
    [
        ("event ~ a + b", "rpart", "made of trees. Train 'glm' or 'glmnet'"),
        ("kind ~ a + b", "knn", "training rows. Train 'multinom'"),
        ("Surv(days, end) ~ a + b", "ranger", "Train 'fineGray'"),
        ("y ~ pmax(log(n), -1)", "lm", "infinite or undefined"),
    ],
)
def test_what_has_no_equation_is_refused(formula, method, message):
    keywords = {"positive": 1, "params": {"n_trees": 2}} if method == "ranger" else {}
    with pytest.raises(CircumflexError, match=f"cannot be written as an equation.*{message}"):
        trained(formula, method, competing(), **keywords).equation()


def test_too_many_terms_and_wrong_times_are_refused(monkeypatch):
    cox = trained("Surv(days, died) ~ a + shop", "coxph")
    for time, message in (([1, 2], "is one time"), (1e6, "nothing is known")):
        with pytest.raises(CircumflexError, match=message):
            cox.equation(time)
    with pytest.raises(CircumflexError, match="time= is for a time to an event"):
        trained("y ~ a", "lm").equation(3)
    monkeypatch.setattr("circumflex.export.terms.MAX_EQUATION_TERMS", 20)
    with pytest.raises(CircumflexError, match="the limit is 20"):
        cox.equation()


def test_the_command_prints_it(shell, tmp_path):
    (fit := trained("Surv(days, died) ~ a + colour", "coxph")).save(path := tmp_path / "m.cx")
    assert shell("equation", str(path), "--time", "2")[1] == f"{fit.equation(2)}\n"
