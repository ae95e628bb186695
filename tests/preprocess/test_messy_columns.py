"""The steps for categories, dates and text, and the choice among them."""

import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.core.step import affine_map
from circumflex.formula.formula import read_formula
from circumflex.methods.registry import get_method
from circumflex.preprocess.categories import TargetEncoding
from circumflex.preprocess.power import YeoJohnson
from circumflex.preprocess.recipe import choose_steps
from circumflex.preprocess.scaling import Centering, RangeScaling, Scaling
from tests.support import cv, dataset, made_up, messy

TABLE = messy()
ALL = ["unknown", "other", "target", "dateParts", "tfidf"]


def test_unknown_gives_a_missing_category_its_own_level():
    table = pd.DataFrame({"pool": ["good", "good", "poor", None, None], "y": [9.0, 11, 5, 0, 2]})
    fit = cx.train("y ~ pool", table, "lm", preprocess=["medianImpute", "unknown"], control="none")
    with pytest.warns(CircumflexWarning, match="'vast'"):
        predicted = fit.predict({"pool": [None, "good", "vast"]})
    assert_allclose(predicted, [1, 10, (10 + 5 + 1) / 3])


@pytest.mark.parametrize("threshold", [0.2, 3])
def test_other_pools_rare_and_unseen_levels(threshold):
    steps = cx.Preprocess("other", threshold=threshold).fit({"g": list("aaaaabbbccd")})
    made = steps.transform({"g": ["a", "b", "c", "d", "z", None]})["g"]
    assert made.tolist()[:5] == ["a", "b", "other", "other", "other"]
    assert pd.isna(made[5])


def test_target_gives_new_rows_the_smoothed_mean():
    steps = cx.Preprocess("target", smoothing=2)
    steps.fit({"g": ["a", "a", "b", None]}, [1.0, 3.0, 8.0, 4.0])
    made = steps.transform({"g": ["a", "b", None, "z"]})["g"]
    assert_allclose(made, [(4 + 2 * 4) / 4, (8 + 2 * 4) / 3, 4, 4])


def test_target_needs_the_outcome():
    with pytest.raises(CircumflexError, match=r"fit\(X, y\)"):
        cx.Preprocess("target").fit({"g": list("aab")})


@pytest.mark.parametrize("tie", ["rows", "groups", "time"])
def test_no_training_row_is_encoded_by_its_copies_its_group_or_the_future(tie):
    # Each level is one unit or one instant, so nothing outside it knows its outcome.
    codes = np.repeat(np.arange(40), 3)
    table = pd.DataFrame({"g": pd.Categorical(codes), "y": np.sqrt(codes)})
    data = dataset(table, "y", indicators=False)
    data = replace(data, **{tie: codes * 1.0 if tie == "time" else codes})
    fitted, encoded = TargetEncoding(smoothing=0).fit_transform(data, 0)
    assert_allclose(encoded.x[:, 0], data.y.mean())
    assert_allclose(fitted.transform(data).x[:, 0], data.y, atol=1e-12)


def test_target_learns_from_the_past_alone():
    table = pd.DataFrame({"g": list("ab") * 50, "y": np.r_[np.zeros(60), [1.0, -1.0] * 20]})
    data = replace(dataset(table, "y", indicators=False), time=np.arange(100.0))
    encoded = TargetEncoding(smoothing=1).fit_transform(data, 0)[1].x[:, 0]
    assert_allclose(encoded[:60], 0)
    assert encoded[-2] > 0.3 > -0.3 > encoded[-1]


def test_target_on_noise_with_hundreds_of_levels_scores_chance():
    areas = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"g": pd.Categorical(rng.integers(300, size=900))})
        table["y"] = rng.random(900) < 0.5
        fit = cx.train("y ~ g", table, "lda", preprocess="target", metric="ROC", control=cv())
        areas.append(fit.performance["ROC"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.02)


def test_target_gives_each_of_many_classes_a_column():
    table = made_up()
    made = (
        cx.Preprocess("target").fit(table[["colour"]], table["kind"]).transform(table[["colour"]])
    )
    assert list(made) == ["colour_high", "colour_low", "colour_middle"]
    assert_allclose(made.sum(axis=1), 1)
    with pytest.raises(CircumflexError, match="a step has replaced 'colour'"):
        cx.train("kind ~ a * colour", table, "knn", preprocess="target")


def test_date_parts_are_those_that_vary():
    days = pd.Series(pd.date_range("2023-12-25", periods=500), name="day")
    made = cx.Preprocess(["dateParts", "center"]).fit_transform(days.to_frame())
    assert list(made) == ["day", "day_weekday", "day_month", "day_dayofyear"]
    assert_array_equal(made["day"], days)
    assert_array_equal(made["day_weekday"], days.dt.day_name())
    assert_array_equal(made["day_month"], days.dt.month_name())
    assert_allclose(made["day_dayofyear"], days.dt.dayofyear - days.dt.dayofyear.mean())


def test_tfidf_gives_scikit_learns_weights():
    texts, new = TABLE[["review"]], pd.DataFrame({"review": ["Good, GOOD and late", "zzz", None]})
    theirs = TfidfVectorizer(min_df=2).fit(texts["review"])
    made = cx.Preprocess("tfidf").fit(texts).transform(new)
    assert list(made) == [f"review_{word}" for word in theirs.get_feature_names_out()]
    assert_allclose(made, theirs.transform(new["review"].fillna("")).toarray())


@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
@pytest.mark.parametrize("step", ["unknown", "other", "dateParts", "tfidf"])
def test_a_resample_learns_them_from_its_own_rows(step):
    keywords = {"method": "lm", "preprocess": [step, "medianImpute"]}
    control = cx.TrainControl(index=[range(150)])
    resampled = cx.train("amount ~ . - event", TABLE, control=control, **keywords)
    alone = cx.train("amount ~ . - event", TABLE[:150], control="none", **keywords)
    assert_allclose(resampled.predictions["predicted"], alone.predict(TABLE[150:]), atol=1e-6)


def test_the_steps_are_saved_as_plain_state_with_no_rows(tmp_path):
    fit = cx.train("amount ~ . - event", TABLE, "lm", preprocess=ALL, control=cv())
    fit.save(tmp_path / "model", slim=True)
    assert_allclose(cx.load(tmp_path / "model").predict(TABLE), fit.predict(TABLE))
    assert "unique7" not in text_of(tmp_path / "model")


def text_of(path):
    with zipfile.ZipFile(path) as file:
        return "".join(file.read(name).decode("latin-1") for name in file.namelist())


def test_free_text_never_becomes_indicators():
    fit = cx.train("amount ~ size + review", TABLE, "lm", control="none")
    assert list(fit.final_model.coefficients.index) == ["(Intercept)", "size"]
    assert "left out 'review'" in str(fit)
    with pytest.raises(CircumflexError, match="preprocess='tfidf'"):
        cx.train("amount ~ review", TABLE, "lm")


def test_a_model_that_came_to_ignore_a_text_does_without_it():
    table = TABLE.assign(amount=9 * TABLE["size"] + np.sin(np.arange(len(TABLE))))
    fit = cx.rfe(
        "amount ~ size + review", table, "lm", preprocess="tfidf", sizes=[1], control="none"
    )
    assert_allclose(fit.predict(table[["size"]]), fit.predict(table))


def chosen(method, request=None, formula="amount ~ . - event"):
    data = dataset(TABLE.drop(columns="event"), "amount", indicators=False)
    steps = choose_steps(request, get_method(method), data, read_formula(formula, list(TABLE)))
    return {step.name: step.only for step in steps}


def test_steps_are_chosen_by_column_and_method():
    usual = {"unknown": ("pool",), "dateParts": ("day",), "tfidf": ("review",)}
    assert chosen("glmnet") == usual
    assert chosen("knn") == usual | {"target": ("shop",), "center": None, "scale": None}


def test_what_the_user_asks_for_or_computes_with_is_left_alone():
    steps = chosen("knn", ["range", "medianImpute"], "amount ~ shop:size + month(day) + pool")
    assert set(steps) == {"medianImpute", "tfidf", "range"}


def test_compare_makes_use_of_every_column_and_says_how():
    result = cx.compare("amount ~ . - event", TABLE, ["glmnet"], control=cv(), tune_length=2)
    assert all(step in str(result) for step in ("unknown", "dateParts", "tfidf"))
    assert result.best.performance["R2"] > 0.6


def test_shifting_and_scaling_steps_tell_their_map():
    given = data = dataset(made_up()[["a", "b", "c", "amount"]], "amount")
    steps = []
    for step in (YeoJohnson(("c",)), Centering(), Scaling(("a",)), RangeScaling(lower=-1)):
        fitted, data = step.fit_transform(data, 0)
        steps.append(fitted)
    a, b = affine_map(steps, data.columns)
    assert_allclose((a * given.x + b)[:, :2], data.x[:, :2], atol=1e-12)
    assert np.isnan([a[2], b[2]]).all()


SCRIPTS = {
    "Hindi": (" ", "खुशी मीठा सही", "दुखी फीका बुरा", "यह सामान हमें आज दुकान से मिला और बहुत ही लगा था"),
    "Chinese": (
        "",
        "满意 喜欢 好吃",
        "失望 讨厌 难吃",
        "今天 我们 商店 东西 收到 觉得 非常 包装",
    ),
    "Japanese": (
        "",
        "うれしい おいしい",
        "かなしい まずい",
        "今日 商品 とても お店で 届いた",
    ),
    "Thai": ("", "อร่อย ชอบ", "แย่ ผิดหวัง", "วันนี้ สินค้า ร้าน ได้รับ มาก ของ เรา อาหาร"),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_tfidf_reads_other_scripts(script):
    space, *lists = SCRIPTS[script]
    good, bad, filler = map(str.split, lists)
    rng = np.random.default_rng(0)
    y = rng.random(200) < 0.5
    text = [
        space.join(rng.permutation([*rng.choice(filler, 6), rng.choice(good if each else bad)]))
        for each in y
    ]
    table = pd.DataFrame({"review": text, "y": y})
    fit = cx.train("y ~ .", table[:150], "glmnet", preprocess="tfidf", control="none")
    assert (fit.predict(table[150:]) == y[150:]).mean() > 0.95


def test_an_accent_is_the_same_word_however_it_is_encoded():
    texts = pd.DataFrame({"note": [f"le caf\u00e9 est bon {i}" for i in range(20)]})
    step = cx.Preprocess("tfidf").fit(texts)
    made = step.transform(pd.DataFrame({"note": ["caf\u00e9 bon", "cafe\u0301 bon"]}))
    assert np.array_equal(*np.asarray(made))


def test_chinese_names_are_not_free_text():
    names = [a + b + c for a in "王李张刘" for b in "小明国" for c in "华伟芳"]
    table = pd.DataFrame({"name": names, "x": range(36), "y": np.arange(36.0) % 5})
    assert cx.train("y ~ .", table, "lm", preprocess="tfidf", control="none").predictors == ["x"]
