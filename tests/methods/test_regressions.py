"""The shrunken, robust, stepwise and additive regressions, avNNet and pam."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.learners.additive import wiggly_basis
from circumflex.learners.linear.glm import LogisticClassifier, PoissonRegressor
from circumflex.learners.linear.lars import LarsRegressor
from circumflex.learners.linear.stepwise import StepwiseClassifier, StepwiseRegressor
from circumflex.methods.registry import get_method
from tests.support import cv, dataset, made_up, r_table, reference

SEEDS = st.integers(0, 10_000)
TABLE = made_up()
SELECTING = ["lmStepAIC", "glmStepAIC", "leapForward", "leapBackward"]
REGRESSIONS = ["ridge", "lasso", "enet", "pcr", "rlm", "bayesglm", "gam", *SELECTING]


def fitted(formula, table, method, **params):
    return cx.train(formula, table, method, params=params, control="none")


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in reference("regression_train_cases")
        if "tune_length" in case and case["grid"]
    ],
    ids=lambda case: case["name"],
)
def test_default_grids_are_carets(case):
    fit = cx.train(
        case["formula"], r_table(case["data"]), case["method"], control=cv(2),
        tune_length=case["tune_length"],
    )  # fmt: skip
    names = list(case["grid"][0])
    ours, theirs = (
        pd.DataFrame(each)[names].sort_values(names, ignore_index=True)
        for each in (fit.results, case["grid"])
    )
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-8)


@given(SEEDS, st.sampled_from([4, 12, 60]), st.sampled_from([0, 1e-4, 0.3]), st.floats(0.02, 0.98))
def test_the_path_meets_the_conditions_of_its_optimum(seed, width, penalty, fraction):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, width)) + rng.normal(size=(20, 1))
    y = x[:, 0] - x[:, 1] + rng.normal(size=20)
    if seed % 2:  # Ties, copies and exact sums are what trouble a path.
        x, y = 1.0 * (x > 0), y.round()
        x = np.column_stack([x, x[:, 0], x[:, 1] + x[:, 2]])
    x, y = (x - x.mean(axis=0)) / x.std(axis=0) / np.sqrt(20), y - y.mean()
    part, whole = (
        LarsRegressor(each, penalty).fit(x, y).table_[0, 1:] / (1 + penalty)
        for each in (fraction, 1)
    )
    pull, pull_at_end = (x.T @ (y - x @ each) - penalty * each for each in (part, whole))
    used = np.abs(part) > 1e-9
    assert_allclose(pull[used], np.abs(pull).max() * np.sign(part[used]), atol=1e-7)
    assert_allclose(pull_at_end, 0, atol=1e-7)
    assert np.abs(part).sum() == pytest.approx(fraction * np.abs(whole).sum())


@settings(max_examples=8)
@given(SEEDS, st.booleans())
def test_stepwise_glm_ends_where_refitting_every_column_does(seed, counts):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, size=(70, 6)) + rng.normal(size=(70, 1))
    x[:, 5] = rng.random(70) < 0.1
    link = np.tanh(x[:, 0] - x[:, 1] / 2)
    y = rng.poisson(np.exp(link)) if counts else link + rng.logistic(size=70) > 0
    glm, kept = PoissonRegressor if counts else LogisticClassifier, list(range(6))

    def aic(columns):
        return glm().fit(np.c_[np.ones(70), x[:, columns]], y).aic

    with pytest.warns(cx.CircumflexWarning):
        while kept:
            fewer = min(([at for at in kept if at != gone] for gone in kept), key=aic)
            if aic(fewer) >= aic(kept):
                break
            kept = fewer
        ours = (StepwiseRegressor("poisson") if counts else StepwiseClassifier()).fit(x, y)
    assert ours.used_columns().tolist() == kept


@pytest.mark.parametrize("method", SELECTING)
def test_a_selected_model_prints_no_tests(method):
    model = fitted("amount ~ a + b + c", TABLE, method).final_model
    assert model.used_columns().tolist() == [0, 1] and "Left out: 'c'" in str(model)
    assert "Pr(" not in str(model) and not hasattr(model, "coefficient_table")


@pytest.mark.parametrize("name", ["lasso", "enet", "pam", *SELECTING])
def test_prediction_reads_only_the_used_columns(name):
    outcome, method = "event" if name == "pam" else "amount", get_method(name)
    data = dataset(TABLE[[outcome, "a", "b", "c", "colour"]], outcome)
    model = method.fit(
        data, method.complete({"threshold": 2} if name == "pam" else {}), FitOptions()
    )
    used, x = model.used_columns(), np.full_like(data.x, np.nan)
    x[:, used] = data.x[:, used]
    assert 0 < len(used) < data.n_columns
    assert_allclose(
        model.predict_dataset(data.with_x(x)).values, model.predict_dataset(data).values
    )


def test_selection_among_noise_scores_no_better_than_the_mean():
    rng = np.random.default_rng(0)
    fit = cx.train(rng.normal(size=(50, 400)), rng.normal(size=50), "leapForward", control=cv(5))
    assert fit.performance["RMSE"] > fit.baseline["RMSE"]


@pytest.mark.parametrize("method", ["lmStepAIC", "glmStepAIC", "leapBackward"])
def test_a_backward_search_refuses_more_columns_than_rows(method):
    rng = np.random.default_rng(0)
    with pytest.raises(CircumflexError, match="Use 'leapForward'"):
        cx.train(rng.normal(size=(20, 30)), rng.normal(size=20), method, control=cv())


@pytest.mark.parametrize("method", [*REGRESSIONS, "pam"])
def test_forty_levels_of_noise_do_not_outrank_a_weak_predictor(method):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"weak": rng.normal(size=500), "noise": rng.integers(40, size=500)})
    table["y"] = 0.25 * table["weak"] + rng.normal(size=500)
    table["noise"] = "level " + table["noise"].astype(str)
    params = {"pcr": {"n_comp": 40}, "pam": {"threshold": 0}, "leapForward": {"nvmax": 20}}
    formula = "I(y > 0) ~ ." if method == "pam" else "y ~ ."
    fit = cx.train(formula, table, method, params=params.get(method), tune_grid=[{}], control=cv(5))
    importance = cx.var_imp(fit, scale=False)
    assert importance.importance["weak"] > 2 * max(importance.importance["noise"], 0)


@pytest.mark.parametrize("method", ["rlm", "bayesglm"])
def test_copies_within_groups_do_not_shrink_standard_errors(method):
    table = pd.concat([TABLE.assign(person=np.arange(120))] * 4, ignore_index=True)
    grouped, once = (
        cx.train("amount ~ a + b", rows, method, control="none", **more).final_model
        for rows, more in ((table, {"groups": "person"}), (TABLE, {}))
    )
    errors = [each.coefficient_table["Std. Error"] for each in (grouped, once)]
    assert_allclose(*errors, rtol=0.2)
    assert "cluster-robust" in str(grouped)


@pytest.mark.parametrize("method", ["bayesglm", "glmStepAIC"])
def test_shifted_odds_move_the_intercept_and_drop_the_tests(method):
    model = fitted("event ~ a + b", TABLE, method).final_model
    shifted = model.with_odds_multiplied(np.array([1.0, 3.0]))
    assert_allclose(shifted.coefficients - model.coefficients, [np.log(3), 0, 0], atol=1e-12)
    assert shifted.equations()[0].root is None and "Pr(" not in str(shifted)


@pytest.mark.parametrize("method", sorted(set(REGRESSIONS) - {"pcr"}))
def test_constant_and_copied_columns_and_odd_units_do_no_harm(method):
    plain = fitted("amount ~ a + b", TABLE, method).predict()
    messy = TABLE.assign(a=TABLE["a"] * 1e-6, b=TABLE["b"] * 1e3 + 1.7e9, same=0.1)
    messy["twin"] = messy["b"]
    predicted = fitted("amount ~ same + a + b + twin", messy, method).predict()
    # A prior or a ridge penalty is shared between the twins.
    assert_allclose(predicted, plain, atol=0.5 if method == "enet" else 0.05)


@pytest.mark.parametrize("method", ["bayesglm", "glmStepAIC", "gam"])
def test_counts_with_an_offset_come_out_near_glm(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(5, size=300), "days": rng.uniform(1, 9, 300)})
    table["n"] = rng.poisson(table["days"] * np.exp(0.4 * table["x"]))
    ours, glm = (
        fitted("n ~ x + offset(log(days))", table, name, family="poisson").predict(table)
        for name in (method, "glm")
    )
    assert_allclose(ours, glm, rtol=1e-3)


def test_standard_errors_agree_with_r():
    cars = cx.load_dataset("mtcars")
    for method, formula in (("bayesglm", "vs ~ wt + hp + am + qsec"), ("rlm", "mpg ~ wt + hp")):
        positive = {"positive": 1} if method == "bayesglm" else {}
        fit = cx.train(formula, cars, method, control="none", **positive)
        table = fit.final_model.coefficient_table[["Estimate", "Std. Error"]]
        assert_allclose(table, reference("regression_tables")[method], rtol=1e-3)


@given(SEEDS, st.sampled_from([11, 300, 2500]))
def test_a_basis_is_natural_splines_of_unit_roughness(seed, n_values):
    values = np.sort(np.random.default_rng(seed).lognormal(size=n_values))
    basis = wiggly_basis(values, 10, 2000)
    roughness = basis.heights.T @ basis.at(basis.knots * basis.reach + basis.centre)
    assert_allclose(roughness, np.eye(8), atol=1e-4)
    if n_values == 11:
        natural, ends = CubicSpline(values, basis.at(values), bc_type="natural"), values[[0, -1]]
        between, beyond = (values[1:] + values[:-1]) / 2, np.array([-3.0, 3.0])
        assert_allclose(basis.at(between), natural(between), atol=1e-6)
        straight = natural(ends) + beyond[:, None] * natural(ends, 1)
        assert_allclose(basis.at(ends + beyond), straight, atol=1e-5)


def test_copies_of_rows_do_not_make_a_spline_wiggle():
    data, method = dataset(TABLE[["amount", "a", "c"]], "amount"), get_method("gam")
    once, thrice = (
        method.fit(replace(data, rows=None).take(rows), method.complete({}), FitOptions())
        for rows in (np.arange(120), np.tile(np.arange(120), 3))
    )
    assert_allclose(thrice.degrees_of_freedom, once.degrees_of_freedom)


def test_gam_fits_a_table_too_short_for_full_splines():
    fit = cx.train("mpg ~ .", cx.load_dataset("mtcars"), "gam", control=cv(8))
    assert fit.performance["RMSE"] < fit.baseline["RMSE"]


def test_averaged_networks_differ_and_are_averaged():
    fit = fitted("amount ~ a + b", TABLE, "avNNet", repeats=3)
    members = fit.predict_members()
    assert members.iloc[0].nunique() == 3
    assert_allclose(fit.predict(), members.mean(axis=1))
