"""Users' estimators, pipelines and transformers: what they are given, and what they split."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.core.model import FitOptions
from circumflex.methods.adapter import EstimatorMethod
from tests.support import dataset, made_up, messy

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

TABLE = messy().astype({"shop": "category", "pool": "category"})
NEW = messy(seed=1).assign(shop="never seen").fillna({"pool": np.nan})
BOOSTED = ["shop", "pool", "size"]


def text_and_levels():
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((TfidfVectorizer(), "review"), (encoder, ["shop", "pool"]))
    return make_pipeline(columns, Ridge())


def xgboost():
    return pytest.importorskip("xgboost").XGBRegressor(
        n_estimators=5, enable_categorical=True, n_jobs=1
    )


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (text_and_levels, ["review", "shop", "pool"]),
        (lambda: make_pipeline(TfidfVectorizer(), Ridge()), "review"),
        (lambda: HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3), BOOSTED),
        (lambda: LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1), BOOSTED),
        (xgboost, BOOSTED),
    ],
)
def test_scores_are_those_of_cross_val_score(make, columns):
    x, y, folds = TABLE[columns], TABLE["amount"], KFold(3)
    theirs = -cross_val_score(make(), x, y, cv=folds, scoring="neg_root_mean_squared_error")
    fit = cx.train(pd.DataFrame(x), y, make(), control=cx.TrainControl(folds))
    assert fit.performance["RMSE"] == pytest.approx(theirs.mean(), rel=1e-6)
    assert fit.predict(NEW).notna().all()


def test_unseen_values_reach_the_pipeline_untouched():
    fit = cx.train("amount ~ review + shop + pool", TABLE, text_and_levels(), control="none")
    assert_allclose(fit.predict(NEW), text_and_levels().fit(TABLE, TABLE["amount"]).predict(NEW))


def test_a_pipeline_with_text_is_saved(tmp_path):
    fit = cx.train("amount ~ review + shop + pool", TABLE, text_and_levels(), control="none")
    fit.save(tmp_path / "model")
    assert_allclose(cx.load(tmp_path / "model").predict(NEW), fit.predict(NEW))


def test_catboost_is_told_its_categories():
    catboost = pytest.importorskip("catboost")
    options = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    for told in ({}, {"cat_features": ["shop", "pool"]}):
        booster = catboost.CatBoostRegressor(**options, **told)
        fit = cx.train(TABLE[BOOSTED], TABLE["amount"], booster, control="none")
        assert fit.final_model.feature_names_ == BOOSTED
        assert fit.final_model.get_cat_feature_indices() == [0, 1]
        assert fit.predict(NEW).notna().all()


def test_an_encoder_that_refuses_a_new_level_gets_the_typical_one():
    pipeline = make_pipeline(OneHotEncoder(), LinearRegression())
    table = pd.DataFrame({"g": list("aabbcc"), "y": [0.0, 0, 4, 4, 9, 9]})
    fit = cx.train("y ~ g", table, pipeline, control="none")
    with pytest.warns(CircumflexWarning, match="'z'"):
        assert_allclose(fit.predict({"g": ["z", "c"]}), [4, 9])


@pytest.mark.parametrize("first", [StandardScaler(), FunctionTransformer(lambda x: x[:, ::-1])])
def test_a_pipeline_that_needs_numbers_gets_the_design_matrix(first):
    table, pipeline = made_up(), make_pipeline(first, LinearRegression())
    fits = [cx.train("amount ~ a + colour", table, m, control="none") for m in (pipeline, "lm")]
    assert_allclose(fits[0].predict(table), fits[1].predict(table))


def test_the_users_own_code_gets_the_users_own_columns():
    weekday = FunctionTransformer(lambda x: x["day"].dt.day_of_week.to_frame())
    table = TABLE.assign(y=TABLE["day"].dt.day_of_week * 1.5)
    pipeline = make_pipeline(weekday, LinearRegression())
    for how in ({"method": pipeline}, {"method": "lm", "preprocess": (weekday, ["day"])}):
        fit = cx.train("y ~ day", table, control="none", **how)
        assert_allclose(fit.predict(table), table["y"], atol=1e-9)


def test_a_transformer_limited_to_a_category_gets_that_one_column():
    steps = [(TargetEncoder(), ["shop"]), (TfidfVectorizer(), ["review"])]
    fit = cx.train(
        "amount ~ shop + size + review",
        TABLE,
        Ridge(),
        preprocess=steps,
        control=cx.TrainControl("boot", number=2),
    )
    words = TfidfVectorizer().fit(TABLE["review"]).vocabulary_
    assert fit.final_model.n_features_in_ == 2 + len(words)
    assert fit.predict(NEW).notna().all()


def noise_in_threes(tie):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(150), 3)
    table = pd.DataFrame(rng.normal(size=(150, 4))[units], columns=list("abcy"))
    return replace(dataset(table, "y"), **{tie: units})


@pytest.mark.parametrize("tie", ["rows", "groups"])
def test_early_stopping_stops_on_noise_that_repeats(tie):
    booster = HistGradientBoostingRegressor(early_stopping=True, min_samples_leaf=1, max_iter=60)
    model = EstimatorMethod(booster).fit(noise_in_threes(tie), {}, FitOptions())
    assert model.estimator.n_iter_ < 30


@pytest.mark.parametrize("tie", ["rows", "groups"])
def test_an_inner_search_is_not_fooled_by_noise_that_repeats(tie):
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 40]}, cv=folds)
    model = EstimatorMethod(search).fit(noise_in_threes(tie), {}, FitOptions())
    assert model.estimator.best_params_ == {"n_neighbors": 40}
    assert isinstance(model.estimator.cv, KFold)


class Mean(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def requested():
    scaler = StandardScaler().set_fit_request(sample_weight=False)
    return make_pipeline(scaler, Mean().set_fit_request(sample_weight=True))


WRAPPED = [
    Mean,
    lambda: make_pipeline(StandardScaler(), Mean()),
    lambda: TransformedTargetRegressor(make_pipeline(StandardScaler(), Mean())),
    lambda: VotingRegressor([("one", Mean()), ("two", Mean())]),
    lambda: GridSearchCV(Mean(), {}, cv=2),
]


@pytest.mark.parametrize(
    ("make", "routing"), [*((m, r) for m in WRAPPED for r in (False, True)), (requested, True)]
)
def test_weights_reach_the_model_within(make, routing):
    table = made_up()
    with sklearn.config_context(enable_metadata_routing=routing):
        fit = cx.train("amount ~ a", table, make(), weights="b", control="none")
    assert_allclose(fit.predict(table), np.average(table["amount"], weights=table["b"]))


def test_weights_reach_a_model_that_only_routing_can_reach():
    table = made_up().assign(zero=0.0)
    fit = cx.train("event ~ zero", table, OneVsRestClassifier(LogisticRegression(tol=1e-8)),
                   weights="b", control="none")  # fmt: skip
    share = np.average(table["event"] == "yes", weights=table["b"])
    assert_allclose(fit.predict_proba(table)["yes"], share, atol=1e-5)
    with pytest.raises(CircumflexError, match="cannot use weights"):
        cx.train("amount ~ a", table, GridSearchCV(KNeighborsRegressor(), {}), weights="b")


def test_weights_that_would_reach_only_a_scaler_are_refused():
    pipeline = make_pipeline(StandardScaler(), KNeighborsRegressor())
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(CircumflexError, match="cannot use weights"),
    ):
        cx.train("amount ~ a", made_up(), pipeline, weights="b")


def test_a_saved_estimator_gains_the_parameters_of_a_later_scikit_learn(tmp_path):
    table = made_up()
    fit = cx.train("amount ~ a", table, make_pipeline(StandardScaler(), Ridge()), control="none")
    fit.save(tmp_path / "model")

    def later(self, alpha=1.0, *, novelty=7):
        pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Ridge, "__init__", later)
        loaded = cx.load(tmp_path / "model")
        assert loaded.final_model.get_params()["ridge__novelty"] == 7
    assert loaded.predict(table).equals(fit.predict(table))
