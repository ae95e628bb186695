"""Steps and sampling inside train."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import KFold

import circumflex as cx
from circumflex import CircumflexWarning
from circumflex.preprocess.recipe import STEPS
from circumflex.results.trained import record_of
from tests.encoders import spelled_step
from tests.support import cv, made_up

TABLE = made_up(60)
GAPPED = TABLE.assign(a=TABLE["a"].mask(TABLE.index % 9 == 0))


@pytest.fixture
def spy():
    """A transformer that records the rows that it learns from, by their value of `c`."""

    class Spy(TransformerMixin, BaseEstimator):
        seen = []  # noqa: RUF012

        def __init__(self, option=0):
            self.option = option

        def fit(self, X, y=None):
            Spy.seen.append(sorted(X["c"]))
            return self

        def transform(self, X):
            return X

    return Spy


@pytest.mark.parametrize(
    "control",
    [
        *("boot", "boot632", "cv", "LOOCV", "LGOCV", "timeslice"),
        cx.TrainControl("repeatedcv", repeats=2),
        cx.TrainControl(KFold(4)),
        cv(search="race"),
        cv(sampling="smote"),
    ],
    ids=str,
)
def test_no_step_sees_a_held_out_row(spy, control):
    fit = cx.train("event ~ a + c", TABLE, "knn", preprocess=spy(), control=control, n_jobs=1)
    # The whole table comes first, for the checks and the refit; no score is made from it.
    whole, *resampled = spy.seen
    assert whole == sorted(TABLE["c"])
    assert resampled == [
        sorted(TABLE["c"][s.train]) for s in record_of(fit).history.experiment.resamples
    ]


def test_a_resample_is_preprocessed_once_per_setting(spy):
    grid = {"spy.option": [1, 2], "alpha": [0.2, 0.6, 1], "penalty": [0.1, 0.01]}
    fit = cx.train(
        "amount ~ a + c", TABLE, "glmnet", preprocess=spy(), tune_grid=grid, control=cv(5)
    )
    assert len(fit.results) == 12
    assert sum(len(rows) < len(TABLE) for rows in spy.seen) == 5 * 2


@pytest.mark.parametrize("step", sorted(set(STEPS) - {"ica", "bagImpute", "multipleImpute"}))
def test_a_resample_predicts_what_a_fit_to_its_rows_alone_does(step):
    table = GAPPED if "Impute" in step else TABLE
    keywords = {"method": "knn", "params": {"k": 3}, "preprocess": spelled_step(step)}
    resampled = cx.train(
        "amount ~ a + b + c", table, control=cx.TrainControl(index=[range(40)]), **keywords
    )
    alone = cx.train("amount ~ a + b + c", table[:40], control="none", **keywords)
    assert_allclose(resampled.predictions["predicted"], alone.predict(table[40:]))


def test_a_steps_option_is_tuned_with_the_models():
    sonar, grid = cx.load_dataset("sonar"), {"pca.n_comp": [2, 10], "k": [3, 9]}
    tuned = cx.train("Class ~ .", sonar, "knn", preprocess="pca", tune_grid=grid, control=cv())
    steps = cx.Preprocess("pca", n_comp=10)
    fixed = cx.train("Class ~ .", sonar, "knn", preprocess=steps, params={"k": 3}, control=cv())
    scores = tuned.results.set_index(["pca.n_comp", "k"])["Accuracy"]
    assert scores[10, 3] == fixed.performance["Accuracy"] != scores[2, 3]


@pytest.mark.parametrize("imputer", ["medianImpute", "knnImpute", "bagImpute"])
def test_imputers_come_before_terms(imputer):
    steps = cx.Preprocess(imputer, add_indicator=True)
    fit = cx.train("amount ~ ns(a, 3) + colour", GAPPED, "lm", preprocess=steps, control=cv())
    assert "a_missing" in fit.final_model.coefficients
    assert np.isfinite(fit.predict({"a": [None], "colour": ["red"]})).all()


def test_a_column_that_is_all_missing_in_one_resample_is_noted():
    table = TABLE.assign(a=TABLE["a"].where(TABLE.index >= 40))
    control = cx.TrainControl(index=[range(40)])
    fit = cx.train(
        "amount ~ a + b", table, "lm", preprocess=["medianImpute", "scale"], control=control
    )
    assert np.isfinite(fit.predictions["predicted"]).all()
    assert "no value of 'a'" in str(fit)


def test_box_cox_names_what_it_skips_and_what_it_cannot_take():
    table = TABLE.assign(a=np.exp(TABLE["a"]), b=TABLE["b"] - 3)
    fit = cx.train("amount ~ a + b", table, "lm", preprocess="BoxCox", control=cv())
    assert "skipped 'b'" in " ".join(str(fit).split())
    with pytest.warns(CircumflexWarning, match="'a'"):
        assert fit.predict({"a": [-1, 5], "b": [0, 0]}).isna().tolist() == [True, False]


@pytest.mark.parametrize("sampling", ["up", "smote"])
def test_sampling_on_noise_scores_chance(sampling):
    areas = []
    for seed in range(10):
        x, y = np.random.default_rng(seed).normal(size=(400, 5)), np.arange(400) % 10 == 0
        control = cv(5, sampling=sampling)
        fit = cx.train(x, y, "knn", params={"k": 5}, metric="ROC", control=control, seed=seed)
        areas.append(fit.performance["ROC"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)


def test_selection_on_noise_scores_chance():
    areas = []
    for seed in range(10):
        x, y = np.random.default_rng(seed).normal(size=(100, 2000)), np.arange(100) % 2
        fit = cx.train(
            x, y, "lda", preprocess=SelectKBest(), metric="ROC", control=cv(5), seed=seed
        )
        areas.append(fit.performance["ROC"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("control", ["cv", "boot", "none"])
@pytest.mark.parametrize("sampling", ["down", "up", "smote"])
@pytest.mark.parametrize("method", ["glm", "ranger"])
def test_probabilities_after_sampling_are_on_the_real_scale(method, sampling, control):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(12_000, 4)))
    risk = x[0] + 0.5 * x[1] + rng.logistic(size=len(x))
    y = risk[:2000] > risk[:2000].quantile(0.95)
    number = None if control == "none" else 5
    fit = cx.train(x[:2000], y, method, tune_length=1,
                   control=cx.TrainControl(control, number=number, sampling=sampling),
                   params={"n_trees": 100} if method == "ranger" else {})  # fmt: skip
    shares = fit.predict_proba(x[2000:])[True]
    assert shares.mean() == pytest.approx(0.05, abs=0.015)
    clear = ~np.isclose(shares, fit.threshold)
    assert (fit.predict(x[2000:]) == (shares >= fit.threshold))[clear].all()
    assert fit.threshold < 0.5
