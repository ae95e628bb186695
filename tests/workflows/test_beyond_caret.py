"""The corrected score, Trainer, thresholds, intervals, racing, rfe and stack."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier, is_regressor
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

import circumflex as cx
from circumflex import CircumflexError
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE = made_up(200)


def noise(seed, n_rows=100, n_columns=10):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)), rng.permutation(np.arange(n_rows) % 2)


def test_the_corrected_score_on_noise_is_chance():
    fits = [
        cx.train(*noise(seed), "knn", tune_grid={"k": range(1, 51)}, control=cv(10), seed=seed)
        for seed in range(30)
    ]
    corrected = pd.DataFrame([fit.corrected_performance() for fit in fits])
    assert np.mean([fit.performance["Accuracy"] for fit in fits]) > 0.55
    assert corrected["Accuracy"].mean() == pytest.approx(0.5, abs=0.025)
    assert ((corrected["AccuracyLower"] < 0.5) & (corrected["AccuracyUpper"] > 0.5)).mean() > 0.85
    assert "Corrected for tuning" in str(fits[0])


def test_the_correction_holds_where_rows_are_drawn_in_blocks():
    grid = {"k": range(1, 200, 4)}
    fits = [
        cx.train(*noise(seed, 2000, 3), "knn", tune_grid=grid, control=cv()) for seed in range(20)
    ]
    corrected = pd.DataFrame([fit.corrected_performance() for fit in fits]).mean()
    assert np.mean([fit.performance["Accuracy"] for fit in fits]) > 0.512
    assert corrected["Accuracy"] == pytest.approx(0.5, abs=0.006)
    # The binomial interval for the 36.8% of rows that a draw leaves out.
    width = 2 * 1.96 * np.sqrt(0.25 / (0.368 * 2000))
    assert 0.6 * width < corrected["AccuracyUpper"] - corrected["AccuracyLower"] < 1.2 * width


def test_the_corrected_score_on_sonar_is_near_nested_cross_validation():
    sonar = cx.load_dataset("sonar")
    x, y = sonar.drop(columns="Class"), sonar["Class"]
    keywords = {"method": "knn", "tune_grid": {"k": range(1, 51)}, "control": cv(10)}
    corrected, nested = [], []
    for seed in range(3):
        corrected.append(cx.train(x, y, **keywords, seed=seed).corrected_performance()["Accuracy"])
        outer = StratifiedKFold(10, shuffle=True, random_state=seed)
        nested.append(cross_val_score(cx.Trainer(**keywords), x, y, cv=outer).mean())
    assert np.mean(corrected) == pytest.approx(np.mean(nested), abs=0.03)


def test_the_correction_resamples_groups():
    x, y = noise(0, 40)
    copies = np.arange(40).repeat(10)
    jittered = x[copies] + np.random.default_rng(1).normal(0, 0.01, (400, 10))
    fit = cx.train(jittered, y[copies], "lda", groups=copies, control=cv(5))
    _, low, high = fit.corrected_performance().values()
    # About 15 of the 40 groups are left out of a draw; 150 separate rows would give 0.16.
    assert high - low > 0.3


def test_the_correction_waits_until_it_is_used():
    fit = cx.train("amount ~ a", TABLE, "knn")
    assert record_of(fit).estimates.corrected is None
    assert fit.corrected_performance()["RMSE"] >= fit.performance["RMSE"]


def test_trainer_is_a_scikit_learn_estimator():
    x = TABLE[["a", "b", "colour"]]
    trainer = clone(cx.Trainer("knn", control=cv()).set_params(tune_length=2))
    assert is_classifier(trainer) and is_regressor(cx.Trainer("lm"))
    assert cross_val_score(trainer, x, TABLE["event"], scoring="roc_auc").mean() > 0.8
    assert cross_val_score(trainer, x, TABLE["amount"]).mean() > 0.6
    fit = cx.train(x, TABLE["kind"], "knn", control=cv(), tune_length=2)
    assert_allclose(trainer.fit(x, TABLE["kind"]).predict_proba(x), fit.predict_proba())
    terms = cx.Trainer("lm", formula="~ a * b", control="none").fit(x, TABLE["amount"])
    assert_allclose(terms.predict(x), cx.train("amount ~ a * b", TABLE, "lm").predict())


def test_a_threshold_for_a_sensitivity_holds_on_new_rows():
    churn, reached = cx.load_dataset("churn"), []
    for seed in range(3):
        training, testing = cx.train_test_split(churn, "churn", 0.6, seed)
        fit = cx.train("churn ~ . - state", training, "glm", control=cv(10))
        reached.append(fit.with_threshold(sensitivity=0.8).evaluate(testing)["Sens"])
    assert_allclose(reached, 0.8, atol=0.06)


def test_each_rule_picks_the_best_row_of_the_table():
    fit = cx.train("event ~ a + b", TABLE, "glm", control=cv(5))
    table = cx.thresholder(fit, np.sort(fit.predictions["yes"]))
    cost = (1 - table["Specificity"]) * 1 + (1 - table["Sensitivity"]) * 5
    for rule, merit in {"youden": table["J"], "f1": table["F1"], "costs=1,5": -cost}.items():
        chosen = fit.with_threshold(rule).threshold
        assert merit[table["threshold"].searchsorted(chosen)] == pytest.approx(merit.max())


def test_a_threshold_is_used_printed_and_saved(tmp_path):
    fit = cx.train("event ~ a + b", TABLE, "glm", control="none")
    strict = fit.with_threshold(0.9)
    strict.save(tmp_path / "model")
    loaded = cx.load(tmp_path / "model")
    assert (fit.threshold, loaded.threshold) == (0.5, 0.9)
    assert ((loaded.predict(TABLE) == "yes") == (fit.predict_proba()["yes"] >= 0.9)).all()
    assert loaded.evaluate(TABLE)["Sens"] < fit.evaluate(TABLE)["Sens"]
    assert "from a probability of 0.9" in str(loaded)


def test_conformal_margins_are_the_held_out_residuals_order_statistic():
    fit = cx.train("amount ~ a", TABLE[:99], "lm", control=cv(5))
    misses = np.sort((fit.predictions["observed"] - fit.predictions["predicted"]).abs())
    bounds = fit.predict_interval(TABLE, level=0.9)
    assert_allclose(bounds["upper"] - fit.predict(TABLE), misses[90 - 1])
    with pytest.raises(CircumflexError, match=r"at most 0\.99"):
        fit.predict_interval(TABLE, level=0.995)


@pytest.mark.parametrize("method", ["lm", "ranger", "gbm"])
def test_intervals_cover_new_rows(method):
    concrete, covered = cx.load_dataset("concrete"), []
    params = {} if method == "lm" else {"n_trees": 100}
    for seed in range(8):
        training, testing = cx.train_test_split(concrete, "compressive_strength", 0.7, seed)
        fit = cx.train("compressive_strength ~ .", training, method, control=cv(10),
                       params=params, tune_length=1)  # fmt: skip
        bounds = fit.predict_interval(testing)
        covered.append(testing["compressive_strength"].between(*bounds.T.values).mean())
    assert 0.88 <= np.mean(covered) <= 0.93


@pytest.mark.parametrize(
    ("formula", "keywords", "use", "message"),
    [
        ("event ~ a", {}, lambda fit: fit.predict_interval(), "predict_proba"),
        ("amount ~ a", {"control": "none"}, lambda fit: fit.predict_interval(), "not resampled"),
        ("amount ~ a", {}, lambda fit: fit.predict_interval(kind="t"), "is for 'lm'"),
        ("kind ~ a", {}, lambda fit: fit.with_threshold(0.3), "for two classes"),
        ("amount ~ a", {}, cx.thresholder, "predict_interval"),
        ("event ~ a", {"control": "none"}, lambda fit: fit.with_threshold("f1"), "not resampled"),
        ("event ~ a", {"control": "none"}, lambda f: f.corrected_performance(), "not resampled"),
    ],
)
def test_what_cannot_apply_says_why(formula, keywords, use, message):
    with pytest.raises(CircumflexError, match=message):
        use(cx.train(formula, TABLE, "knn", **keywords))


@pytest.mark.parametrize(
    ("name", "method", "grid"),
    [
        ("boston", Ridge(), {"alpha": np.geomspace(1, 1e8, 30)}),
        ("concrete", "rpart", {"max_depth": range(1, 7), "min_bucket": [2, 5, 20, 50, 100]}),
        (
            "oj",
            DecisionTreeClassifier(),
            {"max_depth": range(1, 31, 3), "max_features": [1, 4, 17]},
        ),
    ],
)
def test_a_race_saves_most_fits_and_chooses_as_well(name, method, grid):
    formula, table = f"{cx.list_datasets().loc[name, 'outcome']} ~ .", cx.load_dataset(name)
    full, raced, threaded = (
        cx.train(formula, table, method, tune_grid=grid, n_jobs=n_jobs,
                 control=cx.TrainControl(search=search))
        for search, n_jobs in (("grid", 1), ("race", 1), ("race", 3))
    )  # fmt: skip
    pd.testing.assert_frame_equal(raced.results, threaded.results)
    assert raced.results["resamples"].sum() <= 0.4 * 25 * 30
    assert raced.results["resamples"][record_of(raced).board.chosen] == 25
    error = full.results[f"{full.metric}SD"][record_of(full).board.chosen] / 25**0.5
    assert abs(raced.performance[full.metric] - full.performance[full.metric]) <= error


def test_rfe_on_noise_reports_chance():
    fits = [
        cx.rfe(*noise(seed, 100, 1000), "pls", sizes=[5, 20, 100], control=cv(5), seed=seed)
        for seed in range(10)
    ]
    assert np.mean([fit.results["Accuracy"] for fit in fits]) == pytest.approx(0.5, abs=0.04)
    corrected = [fit.corrected_performance()["Accuracy"] for fit in fits]
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.04)


def test_rfe_keeps_friedmans_real_columns_and_needs_no_others(tmp_path):
    x, y = make_friedman1(500, 50, noise=1, random_state=0)
    fit = cx.rfe(x, y, params={"n_trees": 100}, sizes=[3, 4, 5, 6, 10, 20], control=cv(5))
    assert {"x1", "x2", "x3", "x4", "x5"} <= set(fit.selected)
    assert len(fit.selected) == fit.best_tune["size"] <= 10
    fit.save(tmp_path / "model", slim=True)
    only = {name: x[:, int(name[1:]) - 1] for name in fit.selected}
    assert_allclose(cx.load(tmp_path / "model").predict(only), fit.predict(x))
    assert fit.plot().get_xlabel() == "size"


def test_rfe_ranks_by_permutation_and_keeps_a_category_whole():
    table = TABLE.assign(amount=TABLE["amount"] + 9 * (TABLE["colour"] == "blue"))
    fit = cx.rfe("amount ~ a + b + c + colour", table, "knn", sizes=[2], control="none")
    assert set(fit.selected) == {"a", "colour"}
    cx.testing.check_method(record_of(fit).chosen.inner.inner)


def test_a_stack_is_no_worse_than_its_best_member():
    concrete, errors = cx.load_dataset("concrete"), []
    methods = {"glmnet": {}, "earth": {}, "ranger": {"params": {"n_trees": 100}, "tune_length": 2}}
    for seed in range(5):
        training, testing = cx.train_test_split(concrete, "compressive_strength", 0.75, seed)
        fits = cx.compare("compressive_strength ~ .", training, methods, control=cv(5)).fits
        models = fits | {"stack": cx.stack(fits)}
        errors.append({name: fit.evaluate(testing)["RMSE"] for name, fit in models.items()})
    assert pd.DataFrame(errors).mean().idxmin() == "stack"


@pytest.mark.parametrize("outcome", ["amount", "event", "kind"])
def test_a_stack_blends_its_members_and_saves(outcome, tmp_path):
    fits = {
        "near": cx.train(f"{outcome} ~ a + colour", TABLE, "svmRadial", control=cv()),
        "tree": cx.train(f"{outcome} ~ a + b", TABLE, "rpart", control=cv()),
    }
    blend = cx.stack(fits)
    weights = blend.final_model.weights
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    blend.save(tmp_path / "model")
    answer = "predict" if outcome == "amount" else "predict_proba"
    expected = sum(weights[name] * getattr(fit, answer)(TABLE) for name, fit in fits.items())
    assert_allclose(getattr(cx.load(tmp_path / "model"), answer)(TABLE), expected)
    assert blend.predict_members(TABLE)["tree"].tolist() == fits["tree"].predict(TABLE).tolist()
    assert cx.var_imp(blend).importance.index[0] == "a"


def test_no_row_is_scored_with_weights_that_it_helped_to_learn():
    class Column(RegressorMixin, BaseEstimator):
        """Ignores the outcome, so that only the blend can carry it to a prediction."""

        def fit(self, X, y):
            return self

        def predict(self, X):
            return X[:, 0]

    def stacked(table):
        folds = cx.TrainControl(index=cx.create_resample(table, 5, seed=0))
        members = {v: cx.train(f"amount ~ {v}", table, Column(), control=folds) for v in "ab"}
        return cx.stack(members).predictions.groupby("row")["predicted"].mean()

    table = TABLE.assign(amount=(TABLE["a"] + TABLE["b"]) / 2)
    before = stacked(table)
    row = before.index[0]
    after = stacked(table.assign(amount=table["amount"].mask(table.index == row, 40)))
    assert after[row] == pytest.approx(before[row], abs=1e-9)
    assert (after != before).mean() > 0.8
