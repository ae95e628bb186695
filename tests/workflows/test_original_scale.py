"""Predictions and intervals of a transformed outcome, on its own scale."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from tests.support import cv


def prices(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "price": np.exp(2 + x / 2 + rng.normal(size=n))})


TABLE, NEW = prices(600), prices(50, 1)


@pytest.mark.parametrize(
    ("term", "do", "undo"),
    [
        ("log(price)", np.log, np.exp),
        ("log10(price + 1)", lambda y: np.log10(y + 1), lambda y: 10**y - 1),
        ("sqrt(price + 400)", lambda y: np.sqrt(y + 400), lambda y: y**2 - 400),
    ],
)
def test_the_mean_is_duans_estimate(term, do, undo):
    fit = cx.train(f"{term} ~ x", TABLE, "lm", control="none")
    residuals = (do(TABLE["price"]) - fit.predict(TABLE)).to_numpy()
    expected = undo(fit.predict(NEW).to_numpy()[:, None] + residuals).mean(axis=1)
    assert_allclose(fit.predict(NEW, original_scale="mean"), expected, 1e-9)


def test_a_model_that_memorises_has_the_right_total():
    fit = cx.train("log(price) ~ x", prices(3000), "knn", params={"k": 30}, control=cv())
    new = prices(3000, 2)
    truth = np.exp(2.5 + new["x"] / 2).sum()
    assert fit.predict(new, original_scale="mean").sum() / truth == pytest.approx(1, abs=0.08)
    assert fit.predict(new, original_scale=True).sum() / truth < 0.7
    unscored = cx.train("log(price) ~ x", TABLE, "knn", params={"k": 1}, control="none")
    with pytest.raises(cx.CircumflexError, match="held-out predictions"):
        unscored.predict(NEW, original_scale="mean")


@pytest.mark.parametrize("control", ["none", "cv"])
def test_every_question_takes_the_mean_from_a_default_file(control, tmp_path, shell):
    fit, path = cx.train("log(price) ~ x", TABLE, "lm", control=control), str(tmp_path / "m.cx")
    fit.save(path)
    means, fit = fit.predict(NEW, original_scale="mean"), cx.load(path)
    assert_allclose(fit.predict(NEW, original_scale="mean"), means)
    error = fit.evaluate(NEW, original_scale="mean")["MAE"]
    assert error == pytest.approx((means - NEW["price"]).abs().mean())
    assert_allclose(fit.explain(NEW, TABLE, original_scale="mean").prediction, means)
    curve = cx.effect(fit, "x", NEW, original_scale="mean").curve
    assert_allclose(curve["prediction"], fit.predict({"x": curve["value"]}, original_scale="mean"))
    NEW.to_csv(new := str(tmp_path / "new.csv"), index=False)
    shell("predict", path, new, "--original-mean", "--output", out := str(tmp_path / "out.csv"))
    assert_allclose(pd.read_csv(out)["predicted"], means)
    assert "median" in shell("predict", path, new, "--original-scale")[2]


def test_undoing_says_that_it_gives_a_median():
    fit = cx.train("log(price) ~ x", TABLE, "lm", control="none")
    evaluation = fit.evaluate(NEW, original_scale=True)
    effect, explained = (
        cx.effect(fit, "x", original_scale=True),
        fit.explain(NEW, original_scale=True),
    )
    assert all("median" in str(each) for each in (fit, evaluation, effect, explained))
    assert "median" not in str(fit.evaluate(NEW, original_scale="mean"))
    with pytest.raises(cx.CircumflexError, match="'mean'"):
        fit.predict(NEW, original_scale="average")


@pytest.mark.parametrize(
    ("term", "make"),
    [
        ("y", lambda x, noise: 3 + 20 * x + noise),
        ("y", lambda x, noise: -3 - 20 * x + noise),
        ("y", lambda x, noise: 0.1 + 0.8 * x + noise / 50),
        ("y", lambda x, noise: np.round(1 + 3 * x + noise / 20)),
        ("log(y)", lambda x, noise: np.exp(0.2 + 0.7 * x + noise / 30)),
        ("log(y)", lambda x, noise: np.exp(x + 2 * noise)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*far outside its training range")
@pytest.mark.parametrize("scale", [False, True, "mean"])
def test_an_interval_holds_its_prediction(term, make, scale):
    rng = np.random.default_rng(0)
    x, new = rng.random(200), {"x": np.linspace(-2, 3, 101)}
    table = pd.DataFrame({"x": x, "y": make(x, rng.normal(size=200))})
    fit = cx.train(f"{term} ~ x", table, "lm", control=cv())
    lower, upper = fit.predict_interval(new, 0.5, original_scale=scale).to_numpy().T
    predicted = fit.predict(new, original_scale=scale)
    assert ((lower <= predicted) & (predicted <= upper) & (lower < upper)).all()


def test_a_logarithm_below_one_is_no_proportion():
    rng = np.random.default_rng(0)
    x = rng.random(150)
    table = pd.DataFrame({"x": x, "y": np.exp(0.2 + 0.7 * x + rng.normal(0, 0.03, 150))})
    fit, new = cx.train("log(y) ~ x", table, "lm", control=cv()), {"x": [-0.27, 1.13]}
    assert_allclose(fit.predict_interval(new).mean(axis=1), fit.predict(new))
