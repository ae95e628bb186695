"""No test is given that the weights' scale, an imputation or a selection would make invalid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer

import circumflex as cx

RNG, N = np.random.default_rng(0), 120
TABLE = pd.DataFrame(RNG.normal(size=(N, 3)), columns=list("abc"))
SCORE = TABLE["a"] + RNG.normal(size=N)
TABLE = TABLE.assign(
    number=SCORE,
    amount=np.exp(SCORE / 2),
    event=SCORE > 0.3,
    count=RNG.poisson(np.exp(SCORE / 2)),
    grade=pd.qcut(SCORE, 3, labels=["low", "middle", "high"]),
    time=np.exp(-SCORE),
    status=RNG.random(N) < 0.7,
)
WEIGHTS = RNG.integers(1, 6, N)
WITH_TESTS = [
    ("lm", "number", {}),
    ("glm", "event", {}),
    ("glm", "count", {"family": "poisson"}),
    ("glm", "count", {"family": "quasipoisson"}),
    ("glm", "amount", {"family": "gamma"}),
    ("glm.nb", "count", {}),
    ("polr", "grade", {}),
    ("rq", "number", {}),
    ("rlm", "number", {}),
    ("bayesglm", "event", {}),
    ("bayesglm", "number", {}),
    ("coxph", "Surv(time, status)", {}),
    ("survreg", "Surv(time, status)", {}),
]


def fitted(method, outcome, params, table=TABLE, **keywords):
    formula = f"{outcome} ~ a + b + c"
    return cx.train(formula, table, method, params=params, control="none", **keywords)


@pytest.mark.parametrize("model", WITH_TESTS, ids=str)
def test_the_scale_of_the_weights_changes_no_test(model):
    small, large = (fitted(*model, weights=WEIGHTS * scale) for scale in (1e-3, 1e3))
    columns = ["estimate", "error", "p", "term_p"]
    tables = [fit.coefficient_table()[columns] for fit in (small, large)]
    assert tables[0]["p"].notna().all()
    assert_allclose(*tables, rtol=1e-3, atol=1e-6)
    assert [note.message for note in small.notes] == [note.message for note in large.notes]


@pytest.mark.parametrize(
    ("method", "params"),
    [("glmStepAIC", {}), ("gam", {}), ("multinom", {"decay": 0.1}), ("nnet", {"decay": 0.1})],
)
def test_the_scale_of_the_weights_changes_no_penalty(method, params):
    fits = (fitted(method, "event", params, weights=WEIGHTS * s) for s in (2.0**-10, 2.0**10))
    assert_allclose(*(fit.predict_proba(TABLE) for fit in fits))


def test_survey_weights_keep_the_level_of_a_test():
    rng, significant = np.random.default_rng(1), []
    for _ in range(12):
        table = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("v")
        table["y"], weights = rng.random(400) < 0.4, 1000 * rng.lognormal(0, 0.7, 400)
        fit = cx.train("y ~ .", table, "glm", weights=weights, control="none")
        significant += list(fit.coefficient_table()["p"][1:] < 0.05)
    # Of 120 tests at 5%, more than 14 has a chance of 0.001.
    assert 0 < sum(significant) <= 14


@pytest.mark.parametrize("model", [WITH_TESTS[at] for at in (1, 2, 5, 6, 12)], ids=str)
def test_counts_give_the_tests_of_the_repeated_rows(model, tmp_path):
    repeated = fitted(*model, table=TABLE.loc[TABLE.index.repeat(WEIGHTS)], groups=False)
    fitted(*model, weights=WEIGHTS).save(tmp_path / "model.cx")
    counted = cx.load(tmp_path / "model.cx").coefficient_table(counts=True)
    columns = ["error", "p", "term_p"]
    assert_allclose(counted[columns], repeated.coefficient_table()[columns], 1e-3, 1e-6)


def test_a_weighted_level_with_no_events_is_not_significant():
    table = TABLE.assign(c=(np.arange(N) < 12) & ~TABLE["event"])
    fit = fitted("glm", "event", {}, table, weights=WEIGHTS)
    assert fit.coefficient_table()["p"].iloc[-1] > 0.5 > 0.001 > fit.coefficient_table()["p"]["a"]


def test_robust_regression_with_weights_has_the_sandwich_of_least_squares():
    # Residuals of one size are all within Huber's bend, so the fit is that of least squares.
    x, weights = np.repeat(np.arange(20.0) ** 2, 2), np.repeat(np.arange(1.0, 21), 2)
    table = pd.DataFrame({"x": x, "y": x + np.tile([1, -1], 20) / np.sqrt(weights)})
    fit = cx.train("y ~ x", table, "rlm", weights=weights, control="none", groups=False)
    design = np.column_stack([np.ones(40), x])
    variances = np.linalg.inv(design.T * weights @ design).diagonal()
    assert_allclose(fit.coefficient_table()["error"] ** 2, variances * 40 / 39, 1e-5)
    assert_allclose(fit.coefficient_table(counts=True)["error"] ** 2, variances * 40 / 38, 1e-5)


GAPPED = TABLE.assign(a=TABLE["a"].mask(np.arange(N) % 5 == 0))


def assert_estimates_alone(fit, cause):
    table, printed = fit.coefficient_table(), " ".join(str(fit.final_model).split())
    assert table["estimate"].notna().all()
    assert table[["error", "lower", "upper", "p", "term_p"]].isna().all(axis=None)
    assert cause in printed
    for test in (
        "Std. Error",
        "Pr(>",
        "p-value:",
        "97.5%",
        "ratio:",
        "with standard error",
        "NA NA",
    ):
        assert test not in printed


@pytest.mark.parametrize("model", WITH_TESTS, ids=str)
def test_an_imputation_leaves_estimates_alone(model):
    assert_estimates_alone(fitted(*model, GAPPED, preprocess="medianImpute"), "'a' were filled in")


@pytest.mark.filterwarnings("ignore:.*holds training rows")
@pytest.mark.parametrize("step", ["knnImpute", "bagImpute"])
def test_every_imputer_leaves_estimates_alone(step, tmp_path):
    fitted("glm", "event", {}, GAPPED, preprocess=step, weights=WEIGHTS).save(tmp_path / "model.cx")
    fit = cx.load(tmp_path / "model.cx")
    assert_estimates_alone(fit, "filled in")
    assert fit.coefficient_table(counts=True)[["p", "term_p"]].isna().all(axis=None)


def test_a_users_imputer_leaves_estimates_alone():
    model = fitted("lm", "number", {}, GAPPED, preprocess=[SimpleImputer()]).final_model
    assert "filled in" in str(model) and model.term_tests["p"].isna().all()


def test_an_imputer_that_filled_nothing_leaves_the_tests():
    tables = (fitted("lm", "number", {}, preprocess=s) for s in ("medianImpute", None))
    pd.testing.assert_frame_equal(*(fit.coefficient_table() for fit in tables))


def test_a_selection_prints_estimates_alone():
    fit = cx.rfe("number ~ a + b + c", TABLE, "lm", sizes=[1, 2], control="cv")
    assert_estimates_alone(fit, "these rows chose the columns")
