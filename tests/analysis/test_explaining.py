"""Effects and Shapley contributions, against scikit-learn, brute force and algebra."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import circumflex as cx
from circumflex import CircumflexError
from circumflex.analysis import shapley
from circumflex.results.trained import record_of
from tests.storage.kept import FORMAT_1
from tests.support import cv, made_up

TABLE = made_up(90)


def fit_once(formula, method, table=TABLE, **more):
    return cx.train(formula, table, method, control="none", **more)


@pytest.mark.parametrize("columns", [["a"], ["b", "a"]])
def test_partial_dependence_is_scikit_learns(columns):
    model = make_pipeline(StandardScaler(), GradientBoostingClassifier(random_state=0))
    curve = cx.effect(fit_once("event ~ a + b + c", model), columns).curve
    x = TABLE[["a", "b", "c"]]
    model.fit(x, TABLE["event"])
    points = curve.drop(columns="prediction")
    values = {name: points.iloc[:, at].unique() for at, name in enumerate(columns)}
    theirs = partial_dependence(model, x, columns, custom_values=values, method="brute")
    assert_allclose(curve["prediction"], theirs["average"].ravel())


def test_an_effect_is_in_the_columns_own_units_and_on_the_original_scale():
    table = TABLE.assign(day=pd.Timestamp("2024") + pd.to_timedelta(TABLE.index % 7, "D"))
    fit = fit_once("log(c) ~ a + colour + day", "lm", table, preprocess=["center", "scale"])
    for name in ("colour", "day"):
        curve = cx.effect(fit, name, original_scale=True).curve
        assert list(curve["value"]) == sorted(table[name].unique())
        means = [np.exp(fit.predict(table.assign(**{name: v}))).mean() for v in curve["value"]]
        assert_allclose(curve["prediction"], means)


def test_each_of_many_classes_has_a_curve():
    curve = cx.effect(fit_once("kind ~ a + b", "lda"), "a").curve
    assert_allclose(curve.groupby("value")["prediction"].sum(), 1)


def test_local_effects_recover_an_additive_term_whatever_the_correlation():
    table = TABLE.assign(b=TABLE["a"] + TABLE["b"] / 9).assign(y=lambda t: t["a"] ** 2 - 3 * t["b"])
    fit = fit_once("y ~ I(a^2) + b", "lm", table)
    curve = cx.effect(fit, "a", kind="ale").curve
    assert_allclose(np.diff(curve["prediction"]), np.diff(curve["value"] ** 2))
    assert np.interp(table["a"], curve["value"], curve["prediction"]).mean() == pytest.approx(
        table["y"].mean()
    )


def test_local_effects_of_two_independent_columns_recover_their_product():
    table = made_up(1000).assign(y=lambda t: t["a"] * t["b"])
    curve = cx.effect(fit_once("y ~ a * b", "lm", table), ["a", "b"], kind="ale").curve
    assert_allclose(curve["prediction"], curve["value"] * curve["value2"], atol=0.35)


def brute_force(predict, row, background):
    names, values = list(background), {}

    def worth(present):
        return predict(background.assign(**{name: row[name] for name in present})).mean()

    worths = {
        frozenset(some): worth(some)
        for size in range(len(names) + 1)
        for some in itertools.combinations(names, size)
    }
    for name in names:
        values[name] = sum(
            (worths[some | {name}] - worths[some])
            / len(names)
            / math.comb(len(names) - 1, len(some))
            for some in worths
            if name not in some
        )
    return pd.Series(values)


@pytest.mark.parametrize("exact", [True, False])
def test_contributions_are_the_shapley_values(exact, monkeypatch):
    monkeypatch.setattr("circumflex.analysis.shapley.MOST_EXACT", 8 * exact)
    fit = fit_once("event ~ a + b + c + colour + amount", "nnet", preprocess="scale")
    background = TABLE[fit.predictors][:30]
    result = fit.explain(TABLE[40:41], background)
    truth = brute_force(lambda rows: fit.predict_proba(rows)["yes"], TABLE.iloc[40], background)
    assert result.exact == exact
    assert (abs(result.contributions.iloc[0] - truth) <= 4 * result.errors.iloc[0] + 1e-12).all()


@pytest.mark.parametrize(
    ("method", "steps", "params"),
    [
        ("gbm", None, {"n_trees": 30, "interaction_depth": 5, "n_min_obs_in_node": 2}),
        ("lightgbm", None, {}),
        ("ranger", ["medianImpute", "scale"], {"n_trees": 10}),
        ("ranger", "knnImpute", {"n_trees": 10}),
    ],
)
def test_trees_give_exact_values_unless_a_step_mixes_columns(method, steps, params, monkeypatch):
    monkeypatch.setattr("circumflex.analysis.shapley.MOST_EXACT", 0)
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index % 8 == 0), amount=TABLE["amount"] * 100)
    formula = "amount ~ a + b + c + colour + kind"
    fit = fit_once(formula, method, table, preprocess=steps, params=params, tune_length=1)
    background = table[[column.name for column in record_of(fit).schema.columns]][:20]
    result = fit.explain(table[40:42], background)
    assert result.errors.to_numpy().any() == (steps == "knnImpute")
    for at in (40, 41):
        miss = result.contributions.loc[at] - brute_force(fit.predict, table.loc[at], background)
        assert (miss.abs() <= 4 * result.errors.loc[at] + 1e-9).all()


def test_a_linear_models_contributions_are_exact_however_many_columns():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(60, 12))).add_prefix("x")
    fit = cx.train(x, rng.normal(size=60), "lm", control="none")
    result = fit.explain(x[:3])
    assert result.exact
    assert_allclose(result.contributions, (x[:3] - x.mean()) * fit.final_model.coefficients[1:])


def test_a_blend_of_many_classes_adds_up_and_so_does_a_slim_one(tmp_path):
    fits = [cx.train("kind ~ a + b + colour", TABLE, m, control=cv()) for m in ("lda", "nb")]
    (blend := cx.stack(fits)).save(tmp_path / "model")
    new = TABLE[:6].assign(colour=["mauve", *TABLE["colour"][1:6]])
    with pytest.warns(cx.CircumflexWarning):
        chances = blend.predict_proba(new)
    for model in (blend, cx.load(tmp_path / "model")):
        result = model.explain(new)
        assert_allclose(result.contributions.sum(axis=1) + result.base, chances.max(axis=1))
    low = blend.explain(new, label="low")
    assert_allclose(low.contributions.sum(axis=1) + low.base, chances["low"])
    assert "Contributions to the probability of 'low'" in str(low)


@pytest.fixture(scope="module")
def blend_of_ten():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x")
    y = np.where(rng.normal(x.x0 * x.x1 + x.x2 - x.x3 + x.x4 / 2) > 0, "yes", "no")
    methods = {"glm": {}, "nnet": {"size": 3}, "gbm": {"n_trees": 60, "interaction_depth": 3}}
    fits = [cx.train(x, y, m, params=p, tune_length=1, control=cv()) for m, p in methods.items()]
    return cx.stack(fits), x


@pytest.mark.parametrize(("calibrated", "small_rest"), [(False, 0), (True, 0), (True, math.inf)])
@pytest.mark.parametrize("effort", [0, 2500])
def test_a_blend_that_asks_one_member_at_a_time_states_honest_errors(
    blend_of_ten, calibrated, small_rest, effort, monkeypatch
):
    monkeypatch.setattr("circumflex.analysis.shapley._SMALL_REST", small_rest)
    blend, x = blend_of_ten
    assert (blend.final_model.weights > 0.05).sum() > 1
    blend, new, background = blend.calibrated() if calibrated else blend, x[:8], x[-60:]
    monkeypatch.setattr("circumflex.analysis.shapley.BLEND_EFFORT", effort * (1 + 2 * calibrated))
    result = blend.explain(new, background)
    assert_allclose(result.contributions.sum(axis=1) + result.base, blend.predict_proba(new)["yes"])
    assert_allclose(blend.explain(new[5:6], background).contributions, result.contributions[5:6])
    monkeypatch.setattr("circumflex.analysis.shapley.BLEND_EFFORT", math.inf)
    monkeypatch.setattr("circumflex.analysis.shapley.MOST_EXACT", 10)
    truth = blend.explain(new, background)
    assert truth.exact and not result.exact
    z = ((result.contributions - truth.contributions) / result.errors).abs().to_numpy()
    assert np.mean(z < 2) > 0.9 and z.max() < 4 and np.sqrt(np.mean(z**2)) > 0.2


def test_what_a_blend_has_beyond_its_members_goes_to_the_column_that_makes_it():
    """No member reads the first column, so its value is its own term less the background's."""
    rng = np.random.default_rng(0)
    x, background = rng.normal(size=(3, 4)), rng.normal(size=(30, 4)) * [0, 1, 1, 1]
    parts = [lambda x: x[:, 1:].prod(axis=1, keepdims=True), lambda x: x[:, 1:2]]
    members = shapley._Members(parts, np.full(2, 0.5), np.ones(2), rest=lambda x: x[:, :1] ** 2)
    games = shapley._Games(x, np.zeros(3, int), np.arange(4), background, np.full(30, 1 / 30), 0)
    values, _ = games.by_members(
        lambda x: (parts[0](x) + parts[1](x)) / 2 + members.rest(x), members, 2
    )
    assert_allclose(values[:, 0], x[:, 0] ** 2)


def test_importance_on_new_rows_is_the_loss_that_algebra_gives(tmp_path, shell):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["a", "b", "c"])
    table["y"] = 3 * table["a"] + table["b"] + rng.normal(size=3000)
    fits = [cx.train("y ~ .", table[:500], m, control=cv()) for m in ("lm", "rlm")]
    cx.stack(fits).save(model := tmp_path / "model")
    with pytest.raises(CircumflexError, match="in new="):
        cx.var_imp(cx.load(model))
    found = cx.var_imp(cx.load(model), table[500:], scale=False).importance
    # Shuffling a column with the slope s adds 2 s^2 to a squared error of 1.
    assert_allclose(found[["a", "b", "c"]], np.sqrt([19, 3, 1]) - 1, rtol=0.1, atol=0.02)
    table[500:].to_parquet(tmp_path / "new.parquet")
    shell(
        "importance", model, tmp_path / "new.parquet", "--no-scale", "--output", tmp_path / "o.csv"
    )
    assert_allclose(pd.read_csv(tmp_path / "o.csv")["importance"], found)
    assert "as DATA" in shell("importance", model)[2]
    with pytest.warns(cx.CircumflexWarning, match="trained the model"):
        cx.var_imp(cx.load(model), table[:500])


def test_a_column_that_a_lasso_dropped_is_not_needed_and_adds_nothing():
    fit = fit_once("amount ~ a + b + c", "glmnet", params={"penalty": 0.5})
    assert fit.selected == fit.predictors == ["a", "b"]
    assert_allclose(fit.predict(TABLE[["a", "b"]]), fit.predict())
    assert not fit.explain(TABLE[["a", "b"]][:2]).contributions["c"].any()
    filtered = fit_once("amount ~ a + flat", "lm", TABLE.assign(flat=1), preprocess="zv")
    assert filtered.selected == ["a"] and filtered.predict({"a": [1]}).notna().all()


def test_what_cannot_be_explained_says_why(tmp_path):
    (fit := fit_once("amount ~ a + colour", "lm")).save(tmp_path / "model")
    for use, message in [
        (lambda: cx.effect(fit, "b"), "among those that the model uses"),
        (lambda: cx.effect(fit, "colour", kind="ale"), "kind='partial'"),
        (lambda: cx.effect(fit, ["a", "a"]), "two different"),
        (lambda: cx.effect(cx.load(tmp_path / "model"), "a"), "Give some in new="),
        (
            lambda: cx.load(FORMAT_1 / "slim-lm-regression.cx").explain(TABLE[:1]),
            "Give some in background=",
        ),
        (lambda: fit_once("amount ~ a", "knn").coefficient_table(), r"effect\(\) and explain"),
        (lambda: fit_once("amount ~ a + b", "lm", preprocess="pca").coefficient_table(), "mixed"),
        (lambda: fit.coefficient_table(exponentiate=True), "differences"),
        (lambda: cx.decision_curve(fit, TABLE), "is for classes"),
    ]:
        with pytest.raises(CircumflexError, match=message):
            use()
