"""What `calibrated` learns from, and the equation after it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import circumflex as cx
from circumflex import CircumflexError
from circumflex.results.trained import record_of
from tests.support import cv, logistic, made_up, reloaded


@pytest.mark.parametrize("method", ["glm", "glmnet", "multinom", "bayesglm", "glmStepAIC"])
@pytest.mark.parametrize("kind", ["logistic", "intercept"])
def test_the_equation_is_that_of_the_recalibrated_model(method, kind):
    fit = cx.train("y ~ x", logistic(400, -0.5), method, preprocess="scale", control="none")
    fit = fit.calibrated(kind, logistic(400, -2, 0.5, seed=1))
    x, table = np.array([-9.0, 0.0, 1.0, 9.0]), fit.coefficient_table()
    risks = fit.predict_proba(pd.DataFrame({"x": x}))[1]
    assert_allclose(expit(np.polyval(table["estimate"][::-1], x)), risks, rtol=1e-6)
    assert table["p"].isna().all()
    assert_allclose(
        fit.final_model.coefficients.iloc[1] / record_of(fit).predictor.model.coefficients.iloc[1],
        record_of(fit).predictor.adjustments[0].maps[0].slope,
    )


def test_an_adjustment_that_no_equation_can_hold_is_refused():
    table = made_up()
    with_offset = cx.train("event ~ a + offset(b)", table, "glm", control=cv())
    for fit in (
        cx.train("event ~ a", table, "glm", control=cv()).calibrated("isotonic"),
        cx.train("kind ~ a", table, "multinom", control=cv()).calibrated(),
        with_offset.calibrated(),
    ):
        with pytest.raises(CircumflexError, match="no equation can hold"):
            fit.coefficient_table()
    assert len(with_offset.calibrated("intercept").coefficient_table()) == 2


def overfitted(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x")
    score = x.iloc[:, :5] @ [0.6, 0.5, 0.4, 0.3, 0.2] - 1.3
    return x.assign(y=(rng.logistic(size=n_rows) < score) * 1)


@pytest.mark.parametrize(("method", "params"), [("glm", {}), ("ranger", {"n_trees": 30})])
def test_under_the_bootstrap_recalibrating_brings_the_true_slope_near_one(method, params):
    new, keywords = overfitted(5000, 99), {"params": params, "tune_grid": [{}], "n_jobs": 1}
    fits = [cx.train("y ~ .", overfitted(200, seed), method, **keywords) for seed in range(15)]
    slopes = [cx.calibration(fit.calibrated(), new).slope for fit in fits]
    assert 0.85 < np.median(slopes) < 1.25


def test_evaluate_cautions_on_the_rows_that_recalibrated_a_model(tmp_path):
    local, others = logistic(300, -2, seed=1), logistic(300, -2, seed=2)
    fit = cx.train("y ~ x", logistic(300), "glm", control=cv()).calibrated("isotonic", local)
    for model in (fit, reloaded(fit, tmp_path)):
        assert "rows that recalibrated the model" in model.evaluate(local).cautions[0]
        assert "recalibrated" in model.evaluate(local[:200]).cautions[0]
        assert "rows that trained the model" in model.evaluate(logistic(300)).cautions[0]
        assert not model.evaluate(others).cautions
