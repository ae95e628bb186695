"""`Trainer`, `as_estimator` and the transformers within scikit-learn."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, inspection, metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import circumflex as cx
from circumflex import CircumflexError
from tests.support import cv

MANUAL = Path(__file__).parents[2] / "docs" / "scikit-learn.md"


def table(n_rows, seed):
    """The categories of `paid` are not in sorted order, and its positive class sorts first."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    score = 2 * rows["a"] + rng.normal(size=n_rows)
    return rows.assign(
        amount=score,
        paid=pd.Categorical(np.where(score > 0.8, "late", "prompt"), ["prompt", "late"]),
        grade=pd.qcut(score, 3, labels=[30, 10, 20]).astype(int),
        days=rng.exponential(np.exp(-rows["a"])),
        died=rng.random(n_rows) < 0.8,
    )


TRAINING, NEW = table(120, 0), table(120, 1)
X = NEW[["a", "b"]]


def trainer(method, **keywords):
    return cx.Trainer(method, **{"control": "none", "n_jobs": 1} | keywords)


def estimator_for(kind, outcome):
    if kind == "auto":
        task = "regression" if outcome == "amount" else None
        return trainer("auto", methods="glmnet", n_candidates=1, control=cv(2), task=task)
    method = "lm" if outcome == "amount" else "multinom"
    if kind == "trainer":
        return trainer(method)
    return cx.train(f"{outcome} ~ a + b", TRAINING, method, control="none").as_estimator()


KINDS = pytest.mark.parametrize("kind", ["trainer", "auto", "finished"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (cx.Trainer("knn"), ["`Trainer`", "`Trainer` without `task`"]),
        (cx.Trainer("knn", task="regression"), ["`Trainer`"]),
        (trainer("lda"), []),
        (trainer("lm"), []),
        (cx.Preprocess(), ["`Preprocess`"]),
        (cx.DummyVars(), ["`DummyVars`"]),
    ],
)
def test_just_the_checks_that_the_manual_lists_fail(estimator, names):
    listed = re.findall(r"^\| `(check_\w+)` \| (.+?) \|", MANUAL.read_text(), re.MULTILINE)
    results = check_estimator(estimator, on_fail=None)
    failed = {each["check_name"] for each in results if each["status"] == "failed"}
    assert len(results) > 40 and failed == {check for check, name in listed if name in names}


@KINDS
def test_scorers_and_held_out_predictions_have_the_classes_in_order(kind):
    estimator, y = estimator_for(kind, "paid"), NEW["paid"]
    assert cross_val_score(estimator, X, y, cv=2, scoring="roc_auc").min() > 0.85
    assert cross_val_score(estimator, X, y, cv=2, scoring="neg_log_loss").min() > -0.5
    assert (cross_val_predict(estimator, X, y, cv=2) == y).mean() > 0.75
    probabilities = cross_val_predict(estimator, X, y, cv=2, method="predict_proba")
    assert metrics.roc_auc_score(y == "late", probabilities[:, 0]) > 0.85


@KINDS
@pytest.mark.parametrize("outcome", ["paid", "grade"])
def test_ensembles_of_classifiers(kind, outcome):
    ours, y = estimator_for(kind, outcome), NEW[outcome].to_numpy()
    members = [("ours", ours), ("theirs", LogisticRegression())]
    wrappers = [
        ensemble.VotingClassifier(members, weights=[2, 1]),
        ensemble.VotingClassifier(members, voting="soft", weights=[9, 1]),
        ensemble.StackingClassifier(members[:1], cv=2),
        ensemble.BaggingClassifier(ours, 2, random_state=0),
        ensemble.AdaBoostClassifier(ours, n_estimators=2, random_state=0),
        CalibratedClassifierCV(ours, cv=2),
    ]
    if outcome == "paid":
        wrappers.append(TunedThresholdClassifierCV(ours, cv=2))
    plain = LogisticRegression().fit(X, y).score(X, y)
    for wrapper in wrappers:
        assert wrapper.fit(X, y).score(X, y) > plain - 0.1, wrapper


@KINDS
def test_ensembles_of_regressors(kind):
    ours, y = estimator_for(kind, "amount"), NEW["amount"]
    for wrapper in (
        ensemble.VotingRegressor([("ours", ours), ("theirs", LinearRegression())]),
        ensemble.StackingRegressor([("ours", ours)], cv=2),
        ensemble.BaggingRegressor(ours, 2, random_state=0),
        ensemble.AdaBoostRegressor(ours, n_estimators=2, random_state=0),
    ):
        assert wrapper.fit(X, y).score(X, y) > 0.65, wrapper


@KINDS
def test_inspection_and_displays(kind):
    y = NEW["paid"]
    ours = estimator_for(kind, "paid").fit(X, y)
    drops = inspection.permutation_importance(ours, X, y, n_repeats=2, random_state=0)
    assert drops.importances_mean[0] > 0.2 > drops.importances_mean[1]
    assert metrics.RocCurveDisplay.from_estimator(ours, X, y).roc_auc > 0.85
    curve = metrics.PrecisionRecallDisplay.from_estimator(ours, X, y, pos_label="late")
    assert curve.average_precision > 0.75
    calibration = CalibrationDisplay.from_estimator(ours, X, y)
    assert calibration.prob_true[0] < 0.3 < 0.7 < calibration.prob_true[-1]
    assert metrics.ConfusionMatrixDisplay.from_estimator(ours, X, y).confusion_matrix.trace() > 90
    effect = inspection.PartialDependenceDisplay.from_estimator(ours, X, ["a"], grid_resolution=4)
    assert (np.diff(effect.pd_results[0]["average"]) < 0).all()
    boundary = inspection.DecisionBoundaryDisplay.from_estimator(ours, X, grid_resolution=4)
    assert (boundary.response[:, 0] > boundary.response[:, -1]).all()
    numbers = estimator_for(kind, "amount").fit(X, NEW["amount"])
    errors = metrics.PredictionErrorDisplay.from_estimator(numbers, X, NEW["amount"])
    assert metrics.r2_score(errors.y_true, errors.y_pred) > 0.65


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(cx.DummyVars(), cx.Preprocess(), StandardScaler(), trainer("null"))
    grid = {"trainer__method": ["null", "lda"], "preprocess__steps": ["center", "range"]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_brier_score")
    assert search.fit(X, NEW["paid"] == "late").best_params_["trainer__method"] == "lda"


def test_a_loaded_model_keeps_its_adjustments_through_clone_fit_and_pickle(tmp_path):
    fit = cx.train("paid ~ b + a", TRAINING, "glm", control=cv(), positive="late")
    (fit := fit.calibrated("isotonic").with_threshold(0.1)).save(tmp_path / "model.cx")
    ours = clone(cx.load(tmp_path / "model.cx").as_estimator()).fit(X[:9], NEW["paid"][:9])
    ours = pickle.loads(pickle.dumps(ours))
    array = NEW[ours.feature_names_in_].to_numpy()
    for rows in (NEW, array, sparse.csr_array(array)):
        assert_array_equal(ours.predict(rows), fit.predict(NEW))
        assert_allclose(ours.predict_proba(rows), fit.predict_proba(NEW)[["late", "prompt"]])
    with pytest.raises(CircumflexError, match="y holds '10', '20', '30'"):
        ours.fit(X, NEW["grade"])


def test_a_transformed_outcome_can_be_on_its_own_scale():
    fit = cx.train("log(days) ~ a", TRAINING, "lm", control="none")
    assert_allclose(fit.as_estimator(original_scale=True).predict(X), np.exp(fit.predict(X)))


def test_whole_numbers_are_labels_unless_they_are_many_or_it_is_told():
    assert_array_equal(trainer("knn").fit(X, NEW["grade"]).classes_, [10, 20, 30])
    assert len(trainer("knn").fit(X, np.arange(120) % 20).classes_) == 20
    assert is_regressor(trainer("knn").fit(X, (100 * NEW["amount"]).round()))
    assert is_regressor(trainer("knn").fit(X, 30 + np.arange(120) % 20))
    assert is_regressor(trainer("knn", metric="RMSE").fit(X, NEW["grade"]))
    assert is_classifier(cx.Trainer("auto")) and is_regressor(cx.Trainer("auto", quantiles=0.5))


def test_classes_that_keywords_name_may_be_numbered_by_scikit_learn():
    words = NEW["grade"].map({30: "low", 10: "middle", 20: "high"})
    for ours, y in (
        (trainer("polr", levels=["low", "middle", "high"]), words),
        (trainer("glm", positive="late"), NEW["paid"]),
    ):
        voting = ensemble.VotingClassifier([("ours", ours)], voting="soft").fit(X, y)
        assert_allclose(voting.predict_proba(X), ours.fit(X, y).predict_proba(X), atol=1e-6)


def test_a_class_without_weight_keeps_its_column():
    weights = (NEW["grade"] != 10) * 2
    for method in ("multinom", "knn"):
        probabilities = trainer(method).fit(X, NEW["grade"], weights).predict_proba(X)
        assert not probabilities[:, 0].any() and probabilities[:, 1:].any(axis=0).all()


def test_sparse_rows_give_what_dense_ones_give():
    x, y = X.where(X > 0, 0).to_numpy(), NEW["amount"]
    dense = trainer("lm").fit(x, y).predict(x)
    assert_allclose(trainer("lm").fit(sparse.coo_array(x), y).predict(sparse.dok_array(x)), dense)


@pytest.mark.parametrize("formula", [None, "~ a + b"])
def test_survival_is_scored_by_concordance(formula):
    y = np.rec.fromarrays([NEW["died"], NEW["days"]], names=["event", "time"])
    ours = trainer("coxph", formula=formula).fit(X, y)
    earlier = np.less.outer(y["time"], y["time"]) & y["event"][:, None]
    times = ours.predict(X)
    assert ours.score(X, y) == pytest.approx(np.less.outer(times, times)[earlier].mean())
    assert cross_val_score(ours, X, NEW[["days", "died"]], cv=KFold(2)).min() > 0.6
    assert cross_val_score(trainer("ranger", task="survival"), X, y, cv=2).min() > 0.6


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("auto", {"preprocess": "pca"}, "preprocess= is for one method"),
        ("glm", {"n_candidates": 2}, r"n_candidates= is for Trainer\('auto'\)"),
        ("glm", {"positive": "late", "metric": "Sens"}, "which is 'late' cannot be told"),
    ],
)
def test_mistakes_are_refused(method, keywords, message):
    with pytest.raises(CircumflexError, match=message):
        trainer(method, **keywords).fit(X, NEW["paid"].cat.codes)
