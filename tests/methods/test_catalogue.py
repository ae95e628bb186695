"""What holds for the whole registry, and what is particular to some methods."""

from importlib.metadata import EntryPoint

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.core.composite import Wrapper
from circumflex.methods import registry
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.results.trained import record_of
from tests.support import QUICK, cv, is_installed, made_up, skip_without_extra, train_on

TABLE = made_up()
PROBLEMS = [
    (name, problem)
    for name in BUILT_IN
    for problem in get_method(name).tasks
    if problem != "forecast"
]


@pytest.mark.parametrize("name", [*BUILT_IN, cx.bag("lm", 3, "median"), Ridge()], ids=str)
def test_each_method_does_what_it_declares(name):
    skip_without_extra(name)
    cx.testing.check_method(name, {"n_bags": 4} if "bag" in str(name) else QUICK.get(name))


@pytest.mark.parametrize(("name", "problem"), PROBLEMS)
def test_each_method_learns_prints_and_ranks(name, problem):
    method = get_method(name)
    skip_without_extra(name)
    params = {"n_bags": 4} if "bag" in name else QUICK.get(name, {})
    control = cv(search="random" if name in ("knn", "rpart", "earth", "pls") else "grid")
    fit = train_on(TABLE, name, problem, control=control, params=params)
    assert method.label in str(fit) and len(str(fit.final_model)) > 20
    shares = fit.explain(TABLE.iloc[:1], background=TABLE.iloc[1:4])
    if fit.classes and record_of(fit).facts.probabilities:
        label = fit.positive if shares.classes is None else shares.classes[0]
        whole = fit.predict_proba(TABLE.iloc[:1])[label]
    elif fit.classes:
        whole = fit.predict(TABLE.iloc[:1]) == (fit.positive or shares.classes[0])
    else:
        whole = fit.predict(TABLE.iloc[:1])
    assert_allclose(shares.base + shares.contributions.sum(axis=1), whole, rtol=1e-6, atol=1e-7)
    if name != "null":
        assert (
            record_of(fit).board.sign * (fit.performance[fit.metric] - fit.baseline[fit.metric]) > 0
        )
        importance = cx.var_imp(fit).importance
        assert importance.max() == 100 and importance["a"] > importance.get("c", 0)


def estimators():
    found = {}
    for name, problem in PROBLEMS:
        method = get_method(name)
        task = "regression" if problem == "regression" else "classification"
        if problem in cx.Method.tasks and is_installed(name) and not isinstance(method, Wrapper):
            # Without decay, multinom has no optimum on the checks' separable data.
            own = {"rf": {"n_trees": 20}, "multinom": {"decay": 0.1}, **QUICK}.get(name, {})
            estimator = method.build(method.complete(own), task)
            found.setdefault(type(estimator).__name__, estimator)
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", estimators())
def test_estimators_pass_scikit_learns_checks(name):
    results = check_estimator(estimators()[name], on_fail=None)
    failed = {
        r["check_name"]: str(r["exception"])[:300] for r in results if r["status"] == "failed"
    }
    assert not failed


@pytest.mark.parametrize(
    ("spelling", "name"), [("svm_radial", "svmRadial"), ("NB", "naive_bayes"), ("mars", "earth")]
)
def test_names_match_without_case_or_underscores(spelling, name):
    assert get_method(spelling).name == name


class Shrunk(cx.Method):
    name, tasks = "shrunk", ("regression",)

    def build(self, params, task):
        return Ridge()


def test_a_method_is_found_by_registration_or_by_entry_point(monkeypatch):
    expected = cx.train("amount ~ a", TABLE, Ridge(), control=cv()).performance
    cx.register_method(Shrunk)
    assert cx.train("amount ~ a", TABLE, "shrunk", control=cv()).performance == expected
    point = EntryPoint("plugged", "circumflex.methods.linear:Lm", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(registry, "_plug_ins", lambda: {"plugged": point})
    assert cx.list_methods().loc["plugged", "label"] == "Linear regression"


@given(st.integers(0, 10_000), st.sampled_from([5, 80]), st.floats(0, 1), st.floats(0.005, 0.5))
def test_the_elastic_net_meets_the_conditions_of_its_optimum(seed, width, alpha, penalty):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, width)) + rng.normal(size=(30, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = np.argsort(np.argsort(x[:, 0] + rng.normal(size=30))) * (2 + seed % 2) // 30
    params = {"alpha": alpha, "penalty": penalty}
    fit = cx.train(x, y, "glmnet", params=params, control="none", task="classification")
    residuals = np.eye(len(fit.classes))[y] - fit.predict_proba().to_numpy()
    beta = pd.DataFrame(fit.final_model.coefficients).to_numpy()[1:]
    slope = x.T @ residuals[:, -beta.shape[1] :] / 30 - penalty * (1 - alpha) * beta
    assert_allclose(slope[beta != 0], penalty * alpha * np.sign(beta[beta != 0]), atol=1e-4)
    assert np.abs(slope[beta == 0]).max(initial=0) <= penalty * alpha + 1e-4


def test_lda_names_collinear_columns_and_is_not_moved_by_them():
    table = TABLE.assign(total=TABLE["a"] + TABLE["b"])
    whole, reduced = (cx.train(f"kind ~ a + b{more}", table, "lda") for more in (" + total", ""))
    assert "'total'" in str(whole)
    assert_allclose(whole.predict_proba(), reduced.predict_proba())


def test_a_class_too_small_for_qda_is_named():
    with pytest.raises(CircumflexError, match="Too small for QDA: the class '6'"):
        cx.train("Type ~ .", cx.load_dataset("glass"), "qda")


def test_rpart_routes_a_missing_value_by_its_surrogate():
    table = pd.DataFrame(
        {"x": np.arange(60.0), "twin": np.arange(60.0) * -2, "y": np.arange(60) < 20}
    )
    fit = cx.train("y ~ x + twin", table, "rpart", control="none")
    assert fit.predict({"x": [None, None], "twin": [-4, -100]}).tolist() == [True, False]


@pytest.mark.parametrize("method", ["rpart", "ctree", "treebag"])
def test_trees_part_categories_in_one_split(method):
    table = pd.DataFrame({"k": list("abcdefgh") * 20}).assign(y=lambda t: t["k"].isin(list("adeh")))
    fit = cx.train("y ~ k", table, method, control="none")
    tree = getattr(fit.final_model, "members", [fit.final_model])[0]
    assert len(tree.tree_nodes()) == 3 and fit.evaluate(table)["Accuracy"] == 1


def test_earth_finds_and_prints_a_hinge():
    x = np.arange(101.0)
    fit = cx.train({"x": x}, 3 * np.maximum(x - 50, 0), "earth", control="none")
    assert "h(x-" in str(fit.final_model)
    assert_allclose(fit.predict({"x": [10, 90]}), [0, 120], atol=1)


@pytest.mark.parametrize("aggregate", ["mean", "median", lambda members: members.max(axis=0)])
def test_a_bag_aggregates_its_members(aggregate):
    method = cx.bag(DecisionTreeRegressor(), 5, aggregate)
    fit = cx.train("amount ~ a", TABLE, method, control=cv(), tune_grid={"max_depth": [1, 3]})
    members = fit.predict_members()
    assert members.shape == (len(TABLE), 5) and members.iloc[0].nunique() > 1
    assert_allclose(fit.predict(), members.agg("max" if callable(aggregate) else aggregate, axis=1))


def test_a_smoother_gives_a_prediction_or_its_reason_outside_the_range():
    far = {"a": [50.0]}
    assert np.isfinite(cx.train("amount ~ a", TABLE, "loess").predict(far)).all()
    for method in ("locpoly", "ksmooth"):
        with pytest.warns(CircumflexWarning, match="no training row lies within the bandwidth"):
            assert cx.train("amount ~ a", TABLE, method).predict(far).isna().all()


def test_a_fit_that_does_not_converge_is_printed_once():
    fit = cx.train("kind ~ a + b", TABLE, "nnet", params={"max_iter": 2}, control=cv())
    assert str(fit).count("before converging") == 1 < len(fit.notes)
