"""What the linear learners do beyond their recorded cases."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.core.running import collect_notes
from circumflex.learners.linear import quantile
from circumflex.methods.linear import GlmNb, Polr, Rq
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from tests.reference.test_linear_cases import TABLE, Quantiles, rows
from tests.support import cv, dataset, made_up, round_trip


def fit(method, data, /, **params):
    """The model, and its notes."""
    method = get_method(method)
    with collect_notes() as notes:
        return method.fit(data, method.complete(params), FitOptions()), " ".join(notes)


def numbers(x, y, **more):
    columns = tuple(Column(f"x{at}") for at in range(x.shape[1]))
    return Dataset(np.ascontiguousarray(x, float), columns, y * 1.0, Numbers("y"), **more)


def test_groups_reach_the_standard_errors_of_train():
    plain, grouped = (
        cx.train("amount ~ a", TABLE, "lm", control=cv(), groups=groups).final_model
        for groups in (None, "site")
    )
    assert "cluster-robust" in str(grouped) and "cluster-robust" not in str(plain)
    assert_allclose(grouped.coefficients, plain.coefficients)
    assert_allclose(grouped.f_statistic, (grouped.coefficient_table.iloc[1, 2] ** 2, 1, 19))


def test_one_group_has_no_standard_errors():
    model, _ = fit("lm", rows("amount", groups=np.zeros(len(TABLE), int)))
    assert model.coefficient_table["Std. Error"].isna().all() and "of one group" in str(model)


@pytest.mark.parametrize("method", ["glm", "glmnet"])
def test_counts_with_a_log_offset_are_poisson(method):
    implied, named = (
        cx.train("count ~ a + b + offset(log(years))", TABLE, method, control=cv(), params=params)
        for params in ({}, {"family": "poisson"})
    )
    assert_allclose(implied.predict(TABLE), named.predict(TABLE))
    assert_allclose(implied.results["RMSE"], named.results["RMSE"])
    assert "the family is 'poisson'" in " ".join(str(implied).split())


@pytest.mark.parametrize("offset", [TABLE["w"] * 1.0, TABLE["cost"]], ids=["whole", "large"])
def test_an_offset_that_is_no_logarithm_is_added(offset):
    model, _ = fit("glm", rows("count", offset=offset.to_numpy()))
    assert str(model).startswith("Linear regression")


@pytest.mark.parametrize(
    ("method", "outcome", "params"),
    [
        ("lm", "amount", {}),
        ("glm", "event", {}),
        (GlmNb(), "count", {}),
        ("glmnet", "amount", {"alpha": 0.0}),
        ("glmnet", "event", {"alpha": 0.0}),
        ("multinom", "grade", {}),
        *[(name, "event", {}) for name in ("lda", "bayesglm")],
        *[(name, "amount", {}) for name in ("ridge", "svmLinear")],
        (Polr(), "grade", {}),
        (Rq(), "cost", {}),
    ],
    ids=str,
)
def test_a_column_that_is_constant_but_for_rounding_counts_for_nothing(method, outcome, params):
    data = rows(outcome)
    share = np.where(np.arange(len(data)) % 2, 0.3, 0.1 + 0.2)
    data = data.with_x(np.column_stack([data.x, share]), [*data.columns, Column("share")])
    model, _ = fit(method, data, **params)
    usual, other = (model.predict_dataset(data.with_x(data.x + by * np.eye(5)[4])) for by in (0, 1))
    for name, values in usual.arrays.items():
        assert_allclose(other.arrays[name], values, atol=1e-4)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    ("method", "outcome", "intercept"),
    [("glm", "event", True), ("glm", "event", False)]
    + [(name, outcome, True) for name in ("glmnet", "multinom") for outcome in ("event", "grade")],
)
def test_a_shifted_model_is_its_printed_equation(method, outcome, intercept, positive):
    data = rows(outcome, intercept=intercept, groups=TABLE["site"].to_numpy())
    data = replace(data, outcome=replace(data.outcome, positive=positive))
    model, _ = fit(method, data)
    before, multipliers = str(model), np.array([3, 0.1, 1, 2])[: data.outcome.n_classes]
    shifted = round_trip(model.with_odds_multiplied(multipliers))
    wanted = model.predict_dataset(data).probabilities * multipliers
    wanted /= wanted.sum(axis=1, keepdims=True)
    assert_allclose(shifted.predict_dataset(data).probabilities, wanted)

    table = pd.DataFrame(shifted.coefficients).to_numpy()
    scores = table[0] + data.x @ table[1:]
    if outcome == "event":
        assert_allclose(scores[:, 0], np.log(wanted[:, positive] / wanted[:, 1 - positive]))
    else:
        assert_allclose(scores - scores[:, :1], np.log(wanted / wanted[:, :1]), atol=1e-12)
    assert all(equation.covariance is None for equation in shifted.equations())
    for spoiled in ("Std. Error", "Pr(", "deviance:", "of the deviance", "AIC", "robust", "nan"):
        assert spoiled not in str(shifted)
    assert str(model) == before
    if method == "glm":
        assert np.isnan([shifted.aic, shifted.deviance, *shifted.term_tests["p"]]).all()
    with pytest.raises(CircumflexError, match="for each class"):
        model.with_odds_multiplied(multipliers[1:])


def test_overdispersion_is_named():
    model, notes = fit("glm", rows("count", weights=None), family="poisson")
    assert "Overdispersion" in notes and "glm.nb" in notes and "Overdispersion" in str(model)


@pytest.mark.parametrize("mean", [0.02, 20])
def test_poisson_counts_are_not_called_overdispersed(mean):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x = rng.normal(size=(1000, 2))
        data = numbers(x, rng.poisson(mean * np.exp(x[:, 0] / 2)))
        assert "Overdispersion" not in fit("glm", data, family="poisson")[1]


def test_negative_binomial_of_even_counts_is_poisson():
    data = numbers(np.arange(40.0)[:, None], 5 + np.arange(40) % 3)
    model, notes = fit(GlmNb(), data)
    assert "no finite estimate" in notes
    assert_allclose(model.coefficients, fit("glm", data, family="poisson")[0].coefficients, 1e-4)


@pytest.mark.parametrize(
    ("method", "params", "said"),
    [("glm", {"family": "gamma"}, "above 0"), (GlmNb(), {}, "negative values")],
)
def test_an_outcome_outside_the_family_is_refused(method, params, said):
    with pytest.raises(CircumflexError, match=said):
        cx.train("amount ~ a", TABLE, method, params=params)


@pytest.mark.parametrize("absent", [0, 1, 3])
def test_an_ordered_class_that_training_lacks_gets_no_probability(absent):
    data = rows("grade")
    data = data.take(np.flatnonzero(data.y != absent))
    model, _ = fit(Polr(), data)
    closed = replace(data, y=data.y - (data.y > absent), outcome=Classes("grade", (1, 2, 3)))
    three, _ = fit(Polr(), closed)
    wanted = np.insert(three.predict_dataset(closed).probabilities, absent, 0, axis=1)
    assert_allclose(model.predict_dataset(data).probabilities, wanted, atol=1e-12)
    assert_allclose(model.term_tests["p"], three.term_tests["p"], 1e-5)
    assert "Cuts between" in str(round_trip(model))


def test_separated_ordered_classes_are_named():
    x = np.arange(30.0)[:, None]
    data = Dataset(x, (Column("x"),), np.arange(30) // 10, Classes("y", ("a", "b", "c")))
    model, notes = fit(Polr(), data)
    assert "separate" in notes and (model.predict_dataset(data).values == data.y).all()


def test_predicted_quantiles_never_cross():
    data = rows("cost", outcome=Quantiles())
    model, _ = fit(Rq(), data)
    far = model.predict_dataset(data.with_x(data.x * -20))
    lines = far.arrays["quantiles"]
    assert lines.shape == (len(data), 3) and (np.diff(lines) >= 0).all()
    assert_allclose(far.values, lines[:, 1])


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_merging_far_rows_leaves_the_quantile_fit_exact(share):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(4000), rng.exponential(size=4000), rng.random(4000) < 0.002])
    y = x[:, 1] * rng.standard_t(2, 4000) + rng.normal(size=4000)

    def loss(solve):
        residuals = y - x @ solve(x, y, share)
        return residuals @ (share - (residuals < 0))

    assert_allclose(loss(quantile._least_pinball), loss(quantile._by_linear_programme), 1e-9)


@given(st.integers(0, 1000), st.sets(st.integers(0, 4), min_size=1))
def test_any_columns_get_the_likelihood_ratio_of_a_new_fit(seed, columns):
    data = dataset(made_up(80, seed).drop(columns=["amount", "kind"]), "event")
    model, _ = fit("glm", data)
    fewer, _ = fit("glm", data.select(np.delete(range(5), list(columns))))
    rise = fewer.deviance - model.deviance
    test = model.joint_test(columns, data)
    assert test.kind == "likelihood ratio"
    assert_allclose([test.statistic, test.p], [rise, stats.chi2.sf(rise, len(columns))], 1e-3, 1e-5)


@pytest.mark.parametrize(("method", "outcome"), [("glm", "event"), (Polr(), "grade")], ids=str)
def test_an_equation_goes_back_to_the_columns_own_units(method, outcome):
    data = rows(outcome)
    centre, scale = data.x.mean(axis=0), data.x.std(axis=0)
    own, scaled = (fit(method, data.with_x(x))[0] for x in (data.x, (data.x - centre) / scale))
    back = scaled.equations()[0].unscaled(centre, scale)
    assert_allclose(back.table(), own.equations()[0].table(), 1e-6)


@pytest.mark.parametrize("link", ["logistic", "probit", "cloglog", "loglog"])
def test_a_far_outlier_leaves_the_ordinal_fit_at_its_optimum(link):
    """Two ordered classes under the logistic link are a logistic regression."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    y = (3 * x[:, 0] + rng.logistic(size=3000) > 0) * 1
    x[0], y[0] = 200, 0
    data = Dataset(x, (Column("x"),), y, Classes("y", ("a", "b")))
    model, notes = fit(Polr(), data, method=link)
    assert not notes and np.abs(model.surface(data)(np.zeros(2))[1]).max() < 1e-5
    if link == "logistic":
        assert_allclose(model.coef_, fit("glm", data)[0].coef_, 1e-5)


def test_tall_least_squares_keeps_its_digits_whatever_the_means():
    rng = np.random.default_rng(0)
    x, y = rng.integers(-99, 99, (20_000, 3)) * 1.0, rng.normal(size=20_000)
    wanted = np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y)[0][1:]
    for mean in (0, 5e3, 1e9):
        assert_allclose(fit("lm", numbers(x + mean, y))[0].coef_, wanted, 1e-9)


def test_the_modules_of_a_fitted_linear_model_import_no_slow_library():
    program = (
        "import sys, circumflex.formula.design, circumflex.methods.linear\n"
        "import circumflex.methods.penalised\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    slow = {"sklearn", "numba", "formulaic", "matplotlib"}
    slow |= {f"scipy.{part}" for part in ("stats", "optimize", "linalg", "special", "sparse")}
    assert "circumflex.learners.linear.lm" in loaded and not slow.intersection(loaded)


@pytest.mark.parametrize("method", ["lm", "glmnet", "pls", "rlm", "gam", "nnet"])
def test_a_final_model_serves_as_a_method_and_is_saved(method, tmp_path):
    cars = cx.load_dataset("mtcars")
    learner = cx.train("mpg ~ wt + hp", cars, method, control="none").final_model
    fit = cx.train("mpg ~ wt + hp", cars, learner, control="none")
    fit.save(tmp_path / "model.cx")
    assert cx.load(tmp_path / "model.cx").predict(cars).equals(fit.predict(cars))


def test_a_learner_checks_its_parameters_and_takes_routed_weights():
    cars = cx.load_dataset("mtcars")
    x, y, weights = cars[["wt", "hp"]].to_numpy(), cars["mpg"], cars["gear"].to_numpy(float)
    learner = clone(cx.train("mpg ~ wt + hp", cars, "glmnet", control="none").final_model)
    with pytest.raises(cx.CircumflexError, match="'alpha' must be a number"):
        learner.set_params(alpha=2).fit(x, y)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(learner.set_params(alpha=1, penalty=0))
        routed.fit(x, y, sample_weight=weights)
    expected = LinearRegression().fit(x, y, sample_weight=weights)
    assert_allclose(routed.predict(x), expected.predict(x), rtol=1e-6)


@pytest.mark.parametrize("name", ["glm", "glmnet", "bayesglm"])
def test_a_fit_with_no_family_takes_counts_over_an_exposure_as_poisson(name):
    """As the fits of an old model file do, whose settings name no family."""
    counts, exposures = np.array([1.0, 5, 8, 30]), np.array([1.5, 2.5, 4.5, 9.5])
    data = replace(numbers(np.c_[[0.0, 0, 1, 1]], counts), offset=np.log(exposures))
    method = get_method(name)
    params = method.complete({})
    with collect_notes():
        expected = method.fit(data, params | {"family": "poisson"}, FitOptions())
        alone = method.fit(data, params, FitOptions()).predict_dataset(data)
        grouped = method.predict_group(data, data, [params], FitOptions())[0]
    assert_allclose(
        [alone.values, grouped.values], [expected.predict_dataset(data).values] * 2, 1e-5
    )
