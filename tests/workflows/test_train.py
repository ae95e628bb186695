import copy
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import circumflex as cx
from circumflex import CircumflexError
from circumflex.methods.neighbours import Knn
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE = made_up()
X, Y = TABLE[["a", "b", "colour"]], TABLE["amount"]


class NeverFits(Knn):
    def fit(self, *arguments):
        pytest.fail("The refusal must come before any fit.")

    predict_group = fit


@pytest.mark.parametrize(
    ("first", "second", "keywords", "message"),
    [
        ("amount ~ color", TABLE, {}, "Did you mean 'colour'"),
        ("amuont ~ a", TABLE, {}, "Did you mean 'amount'"),
        (X, Y, {"method": "rangr"}, "Did you mean 'ranger'"),
        (X, Y, {"metric": "RMSD"}, "Did you mean 'RMSE'"),
        (X, Y, {"metric": "Accuracy"}, "not for regression"),
        (X, Y, {"tune_grid": {"K_": [0]}}, "at least 1"),
        (X, Y, {"tune_grid": {"k": range(1, 200_000)}}, "limit is 100,000"),
        (X, Y, {"tune_grid": {"k": [3]}, "params": {"k": 3}}, "both"),
        (X, Y, {"preprocess": "centre"}, "Did you mean 'center'"),
        (X, ["yes"] * len(X), {}, "one class only"),
        (X[:5], Y[:5], {"control": cv(10)}, r"more folds \(10\) than rows"),
        (X, Y, {"control": cv(5), "groups": "colour"}, r"more folds \(5\) than groups"),
        (X.assign(a=np.inf), Y, {}, "infinite values in 'a'"),
        (X, Y.mask(Y > 5, np.inf), {}, "'amount' is infinite"),
        (X[["a", "a"]], Y, {}, "duplicate column names: 'a'"),
        (X, Y[1:], {}, "120 rows, but y has 119"),
        (X, Y[::-1], {}, "different indexes"),
        (X, Y, {"weights": -TABLE["c"]}, "weights must not be negative"),
        (X, Y, {"weights": Y.where(Y > 0)}, "weights is missing or infinite in"),
        (X, Y, {"weights": "d"}, "Unknown column 'd' for weights="),
        ("amount ~ .", TABLE[:0], {}, "empty"),
        ("amount ~ open('x')", TABLE, {}, "open"),
        ("log(a - 3) ~ b", TABLE, {}, "undefined"),
        ("amount ~ log(a - 3)", TABLE, {}, r"log\(a - 3\) is undefined"),
        (X, Y, {"positive": 1}, "this is a regression"),
        (X, TABLE["event"], {"positive": "yse"}, "Did you mean 'yes'"),
        (X, TABLE["event"], {"task": "regression"}, "Regression needs numbers"),
        (X, Y, {"control": "oob"}, "out-of-bag scores. These can: rf"),
        (X, Y, {"control": "oob", "method": "rf", "preprocess": "pca"}, "would leak"),
        (X, Y, {"control": "oob", "method": "rf", "groups": "colour"}, "would leak"),
        (X, Y, {"control": "none", "tune_grid": {"k": [1, 2]}}, "no scores to choose"),
        (X, Y, {"control": cv(sampling="up")}, "regression"),
        (
            X,
            Y,
            {"metric": cx.Metric("Odd", lambda rows: rows.truth, maximize=True)},
            "'Odd' failed",
        ),
        (X, Y, {"method": "lda"}, "cannot predict a number"),
        (X, Y, {"method": "ksmooth"}, "at most 1 column"),
        (X, TABLE["event"], {"method": LinearSVC(), "metric": "ROC"}, "probabilities"),
    ],
)
def test_bad_input_is_refused_before_any_fit(first, second, keywords, message):
    with pytest.raises(CircumflexError, match=message):
        cx.train(first, second, **{"method": NeverFits(), **keywords})


def test_every_way_to_give_the_data_gives_one_model():
    numbers = TABLE[["a", "b"]]
    table = numbers.assign(amount=Y)
    calls = [
        ("amount ~ a + b", TABLE),
        ("amount ~ .", pl.DataFrame(table.to_dict("list"))),
        ("amount ~ .", table.convert_dtypes()),
        (table, "amount"),
        (numbers, Y),
        (numbers.to_numpy(), Y.to_numpy()),
    ]
    fits = [cx.train(*call, "knn", control=cv()) for call in calls]
    fits.append(cx.train(x=numbers, y=Y, method="knn", control=cv()))
    for fit in fits[1:]:
        pd.testing.assert_frame_equal(fit.results, fits[0].results)
    assert_allclose(fits[5].predict(numbers.to_numpy()[:3]), fits[0].predict(TABLE[:3]))


def test_any_column_names_and_types_work_and_the_table_is_not_changed():
    table = pd.DataFrame(
        {
            "a b`~": TABLE["a"],
            7: TABLE["b"] > 3,
            "class": TABLE["colour"].astype("category"),
            "é$": pd.date_range("2020-01-01", periods=len(TABLE), tz="Asia/Tokyo"),
            "whole": TABLE["c"].round().astype("Int64").mask(TABLE.index == 4),
            "constant": 1.0,
            "y": Y,
        }
    ).set_axis([f"row {i}" for i in TABLE.index])
    before = copy.deepcopy(table)
    fit = cx.train("y ~ .", table, "lm", preprocess=["medianImpute", "scale"], control=cv())
    assert fit.performance["R2"] > 0.5
    assert fit.predict(table).index.equals(table.index)
    assert set(fit.predictions["row"]) == set(table.index)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("method", ["knn", "rpart", "lda", "glmnet", "ranger", "gbm", "nb", "pls"])
def test_a_class_with_fewer_rows_than_folds_and_a_constant_column_work(method):
    table = TABLE.assign(kind=TABLE["kind"].mask(TABLE.index == 0, "rare"), constant=2)
    fit = cx.train("kind ~ a + constant", table, method, control=cv(5), tune_length=1)
    assert fit.performance["Accuracy"] > fit.baseline["Accuracy"]
    assert_allclose(fit.predict_proba().sum(axis=1), 1)


def test_the_tables_agree_with_each_other():
    fit = cx.train("event ~ a + b", TABLE, "knn", metric="ROC")
    assert list(fit.results) == ["k", "ROC", "Sens", "Spec", "ROCSD", "SensSD", "SpecSD"]
    best = fit.results.loc[fit.results["ROC"].idxmax()]
    assert (best["k"], best["ROC"]) == (fit.best_tune["k"], fit.performance["ROC"])
    assert best["ROCSD"] == pytest.approx(fit.resample["ROC"].std())
    areas = [
        cx.roc(score=rows["yes"], observed=rows["observed"]).auc
        for _, rows in fit.predictions.groupby("Resample")
    ]
    assert len(areas) == 25
    assert_allclose(areas, fit.resample["ROC"])
    assert json.loads(json.dumps(fit.to_dict()))["best_tune"] == fit.best_tune


def test_a_scikit_learn_pipeline_scores_as_in_its_own_search():
    pipeline, grid = make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [0.1, 30, 300]}
    numbers, folds = TABLE[["a", "b"]], KFold(4)
    fit = cx.train(numbers, Y, pipeline, tune_grid=grid, control=cx.TrainControl(folds))
    search = GridSearchCV(pipeline, grid, cv=folds, scoring="r2").fit(numbers, Y)
    assert_allclose(fit.results["R2"], search.cv_results_["mean_test_score"])
    assert_allclose(fit.predict(), search.predict(numbers))
    assert fit.final_model[-1].alpha == 0.1


def test_a_pipeline_that_encodes_and_imputes_sees_the_users_columns():
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), (SimpleImputer(), ["a"]))
    gapped = X.assign(a=X["a"].mask(X.index < 4))
    pipeline = make_pipeline(columns, LogisticRegression())
    fit = cx.train(gapped, TABLE["event"], pipeline, control=cv(), weights=TABLE["c"])
    own = pipeline.fit(gapped, TABLE["event"], logisticregression__sample_weight=TABLE["c"])
    assert_allclose(fit.predict_proba(), own.predict_proba(gapped))


def test_fixed_parameters_leave_the_rest_of_the_default_grid():
    fit = cx.train(X, Y, "gbm", params={"n_trees": 20}, control=cv())
    assert fit.results[["n_trees", "interaction_depth"]].values.tolist() == [
        [20, d] for d in (1, 2, 3)
    ]


def test_a_table_of_candidates_is_not_crossed():
    grid = pd.DataFrame({"alpha": [0.0, 1.0], "penalty": [0.5, 0.1]})
    results = cx.train(X, Y, "glmnet", tune_grid=grid, control=cv()).results
    pd.testing.assert_frame_equal(results[list(grid)], grid)


def test_a_random_search_follows_its_seed():
    def drawn(seed):
        fit = cx.train(X, Y, "glmnet", control=cv(search="random"), tune_length=6, seed=seed)
        return fit.results["alpha"].tolist()

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(drawn(1)) == 6


def test_selection_rules_take_the_simplest_that_is_near_enough():
    fits = {
        rule: cx.train(X, Y, "knn", tune_grid={"k": range(1, 40)}, control=cv(10, selection=rule))
        for rule in ("best", "oneSE", "tolerance")
    }
    results = fits["best"].results
    best = results.loc[results["RMSE"].idxmin()]
    for rule, slack in {
        "oneSE": best["RMSESD"] / 10**0.5,
        "tolerance": 0.015 * best["RMSE"],
    }.items():
        assert (
            fits[rule].best_tune["k"] == results["k"][results["RMSE"] <= best["RMSE"] + slack].max()
        )
    assert fits["oneSE"].best_tune["k"] > best["k"]


def test_a_tie_goes_to_the_simplest():
    constant = cx.Metric("Constant", lambda rows: 1.0, maximize=True)
    assert cx.train(X, Y, "knn", metric=constant, control=cv()).best_tune == {"k": 9}


def test_a_custom_metric_chooses_and_its_scores_survive_pickle():
    worst = cx.Metric("Worst", lambda r: abs(r.observed - r.predicted).max(), maximize=False)
    fit = cx.train(X, Y, "knn", metric=worst, control=cv())
    misses = (fit.predictions["observed"] - fit.predictions["predicted"]).abs()
    by_fold = misses.groupby(fit.predictions["Resample"]).max()
    assert fit.performance["Worst"] == pytest.approx(by_fold.mean()) == fit.results["Worst"].min()
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)
    assert "Worst" in fit.evaluate(TABLE)


def test_prediction_bounds_hold_in_resamples_and_for_new_rows():
    fit = cx.train(X, Y, "lm", control=cv(prediction_bounds=(2, True)))
    assert fit.predictions["predicted"].min() == 2
    assert fit.predict(X.assign(a=1e6)).max() == Y.max()


def test_time_makes_time_slices_the_default():
    table = TABLE.assign(month=np.arange(len(TABLE))[::-1] // 5)
    fit = cx.train("amount ~ a", table, "lm", time="month")
    for split in record_of(fit).history.experiment.resamples:
        assert table["month"][split.train].max() < table["month"][split.test].min()
    assert record_of(fit).facts.scheme == "timeslice"


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
@pytest.mark.parametrize("formula", ["amount ~ a", "amount ~ a + day"])
def test_a_time_column_may_spell_its_dates_in_any_plain_way(spelling, formula):
    days = pd.Series(pd.date_range("2020-01-01", periods=120)).sample(frac=1, random_state=0)
    dates = made_up(120).assign(day=days.to_numpy())
    text = dates.assign(day=dates["day"].dt.strftime(spelling))
    ours, expected = (cx.train(formula, table, "lm", time="day") for table in (text, dates))
    pd.testing.assert_frame_equal(ours.resample, expected.resample)
    # Alone, the second of January could be the first of February.
    one = dates["day"] == "2020-01-02"
    pd.testing.assert_frame_equal(
        ours.predict_interval(text[one], 0.8), expected.predict_interval(dates[one], 0.8)
    )


def test_a_time_column_of_text_predicts_as_dates():
    days = pd.date_range("2024-01-01", periods=40).repeat(2)
    table = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "y": days.day_of_year * 1.5})
    assert cx.train("y ~ .", table, "lm", time="day").performance["RMSE"] < 1e-6


def test_the_632_plus_estimate_sees_through_a_model_that_memorises():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 3)), rng.integers(2, size=300)
    fit = cx.train(x, y, "knn", params={"k": 1}, control="boot632")
    assert fit.performance["Accuracy"] == pytest.approx(0.368 + 0.632 * 0.5, abs=0.04)
    assert fit.results["Accuracy632+"][0] == pytest.approx(0.5, abs=0.05)
    assert "632+" in str(fit)


@pytest.mark.parametrize("method", ["rf", "treebag"])
def test_out_of_bag_scores_are_near_cross_validated_ones(method):
    out_of_bag, folds = (
        cx.train(X, Y, method, control=control, tune_length=1) for control in ("oob", cv(10))
    )
    assert out_of_bag.performance["RMSE"] == pytest.approx(folds.performance["RMSE"], rel=0.1)
    assert len(out_of_bag.predictions) == len(X)


def test_an_offset_is_used_in_the_fit_and_in_predictions():
    table = pd.DataFrame({"claims": [2, 4, 12, 30.0] * 5, "years": [1, 2, 6, 15] * 5})
    params = {"family": "poisson"}
    fit = cx.train("claims ~ offset(log(years))", table, "glm", params=params, control=cv())
    assert fit.predict({"years": [100]})[0] == pytest.approx(200)


def test_evaluate_counts_a_class_that_training_never_saw_as_an_error():
    fit = cx.train("kind ~ a", TABLE, "lda", control="none")
    new = TABLE[:10].assign(kind=[*fit.predict(TABLE[:9]), "novel"])
    assert fit.evaluate(new)["Accuracy"] == pytest.approx(0.9)
    assert "'novel'" in str(fit.evaluate(new))


def test_no_rows_get_no_predictions():
    fit = cx.train("kind ~ a + colour", TABLE, "knn", control="none")
    assert fit.predict(TABLE[:0]).empty and fit.predict_proba(TABLE[:0]).shape == (0, 3)


def test_the_progress_bar_goes_to_standard_error(capsys):
    cx.train(X, Y, "lm", control=cv(), progress=True)
    output, errors = capsys.readouterr()
    assert not output and "3/3" in errors
