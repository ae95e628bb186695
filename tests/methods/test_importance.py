"""No ranking favours a predictor for its levels, or for its place in the table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

import circumflex as cx
from circumflex.core.model import Prediction
from circumflex.metrics.importance import marginal_evidence, permutation_losses
from circumflex.tables.encoding import encode
from tests.support import cv, dataset

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "levels": RNG.integers(30, size=400).astype(str).astype(object) + "th",
        "values": RNG.normal(size=400),
        "real": RNG.integers(2, size=400).astype(float),
    }
)
TABLE["amount"] = TABLE["real"] + RNG.normal(size=400)
TABLE["event"] = np.where(TABLE["amount"] > 0.5, "yes", "no")
FEW_TREES = {"n_trees": 60}


@pytest.mark.parametrize(
    ("method", "outcome", "params"),
    [
        ("lm", "amount", {}),
        ("glm", "event", {}),
        ("glmnet", "amount", {"penalty": 0.001}),
        ("pls", "amount", {"n_comp": 3}),
        ("nnet", "amount", {"size": 1, "decay": 1}),
        ("rpart", "amount", {"cp": 0.01}),
        ("gbm", "amount", {"n_trees": 40}),
        ("rf", "event", FEW_TREES),
        ("ranger", "amount", FEW_TREES),
        (RandomForestRegressor(10, min_samples_leaf=5), "amount", {}),
    ],
)
def test_thirty_levels_of_noise_count_for_little(method, outcome, params):
    formula = f"{outcome} ~ levels + values + real"
    fit = cx.train(formula, TABLE, method, params=params, tune_length=1, control=cv(5))
    found = cx.var_imp(fit, scale=False).importance
    assert found["real"] > 2 * found[["levels", "values"]].abs().max()


@pytest.mark.parametrize(("method", "params"), [("rf", FEW_TREES), ("treebag", {"n_bags": 5})])
def test_deep_trees_do_not_favour_a_number_for_its_many_values(method, params):
    fit = cx.train("event ~ values + real", TABLE, method, params=params, control=cv(5))
    found = cx.var_imp(fit, scale=False).importance
    assert found["real"] > 2 * abs(found["values"])


def test_a_forest_loses_twice_the_variance_that_a_shuffled_predictor_explains():
    x = pd.DataFrame(np.random.default_rng(1).integers(2, size=(2000, 3)), columns=list("abc"))
    params = {"mtry": 3, "n_trees": 100}
    fit = cx.train(x, 4.0 * x["a"] + 2.5 * x["b"], "rf", params=params, control="none")
    assert_allclose(fit.final_model.importance(), [2 * 16 / 4, 2 * 6.25 / 4, 0], rtol=0.03)
    # A tree that is sure and wrong has a Brier score of 2, and a shuffle makes it so half the time.
    fit = cx.train(x, x["a"] > 0, "rf", params=params, control="none")
    assert_allclose(fit.final_model.importance(), [1, 0, 0], rtol=0.03)


@pytest.mark.parametrize(("method", "params"), [("lm", {}), ("rf", FEW_TREES), ("rpart", {})])
def test_rfe_drops_the_levels_of_noise(method, params):
    formula = "amount ~ levels + values + real"
    fit = cx.rfe(formula, TABLE, method, sizes=[1], params=params, control=cv())
    assert fit.selected == ["real"]


@pytest.mark.parametrize("method", ["glm", "lm", cx.bag("lm", 2)])
def test_rfe_on_more_columns_than_rows_finds_the_last_ones(method):
    rng = np.random.default_rng(2)
    x = pd.DataFrame(rng.normal(size=(80, 150))).add_prefix("x")
    y = x["x148"] - x["x149"] + rng.normal(scale=0.3, size=80)
    fit = cx.rfe(x, y > 0 if method == "glm" else y, method, sizes=[2, 8, 100], control=cv())
    assert set(fit.selected[:2]) == {"x148", "x149"} and len(fit.selected) <= 8


def test_screening_gives_the_p_values_of_a_correlation_and_of_an_analysis_of_variance():
    data = dataset(TABLE[["real", "levels", "amount"]], "amount")
    indicators = encode(pd.DataFrame({"levels": TABLE["values"]})).columns * 29
    evidence = marginal_evidence(data.with_x(data.x, (data.columns[0], *indicators)))
    by_level = [rows for _, rows in TABLE.groupby("levels")["amount"]]
    tests = stats.pearsonr(TABLE["real"], TABLE["amount"]), stats.f_oneway(*by_level)
    assert_allclose([evidence["real"], evidence["levels"]], [-np.log(t.pvalue) for t in tests])


@pytest.mark.parametrize("rounding", [-4e-16, 4e-16])
def test_an_unused_column_has_no_importance_however_the_processor_rounds(rounding):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=["used", "unused", "y"])

    def predict(rows):
        return Prediction(9 * rows.x[:, 0] * (1 + rounding * (len(rows) > len(table))))

    losses = permutation_losses(predict, dataset(table, "y"), ["used", "unused"], rng)[0]
    assert losses[0] != 0 and losses[1] == 0
