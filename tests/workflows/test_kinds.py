"""Ordered classes, quantiles and deviance, through the same calls as any outcome."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import circumflex as cx
from circumflex import CircumflexError
from tests.support import QUESTIONS, cv, made_up

TABLE, NEW = made_up(240), made_up(200, seed=1)
LEVELS = ["low", "middle", "high"]
QUANTILES = [0.1, 0.5, 0.9]
SMALL = {"ranger": {"n_trees": 100}}


def in_order(table):
    return table.assign(kind=pd.Categorical(table["kind"], LEVELS, ordered=True))


def test_ordered_classes_keep_their_order_and_are_scored_by_it(tmp_path):
    fit = cx.train("kind ~ a + b", in_order(TABLE), "polr", control=cv())
    fit.save(tmp_path / "model.cx")
    fit = cx.load(tmp_path / "model.cx")
    shares, scores = fit.predict_proba(NEW), fit.evaluate(NEW).scores
    assert list(shares) == LEVELS and fit.metric == "RPS"
    assert "'low' (80) < 'middle' (80) < 'high' (80)" in str(fit)
    truth, guess = (each.astype(str).map(LEVELS.index) for each in (NEW["kind"], fit.predict(NEW)))
    reached = truth.to_numpy()[:, None] <= np.arange(2)
    assert_allclose(scores["RPS"], np.mean((shares.cumsum(axis=1).iloc[:, :2] - reached) ** 2))
    kappa = metrics.cohen_kappa_score(truth, guess, weights="quadratic")
    assert_allclose(scores["WeightedKappa"], kappa)


def test_levels_give_text_the_order_that_a_category_has():
    given = cx.train("kind ~ a", TABLE, "multinom", levels=LEVELS, control=cv())
    own = cx.train("kind ~ a", in_order(TABLE), "multinom", control=cv())
    pd.testing.assert_frame_equal(given.results, own.results)


@pytest.mark.parametrize(
    ("formula", "method", "keywords", "message"),
    [
        ("kind ~ a", "polr", {}, "no known order.*levels="),
        ("kind ~ a", "polr", {"levels": ["low", "high"]}, "'middle', which levels= lacks"),
        ("event ~ a", "polr", {"levels": ["no", "yes"]}, "two classes"),
        ("amount ~ a", "lm", {"quantiles": [0.5]}, "cannot predict.*These can: rq"),
        ("amount ~ a", "rq", {"quantiles": [10, 90]}, "quantiles"),
        ("amount ~ a", "ranger", {"quantiles": [0.5], "control": "oob"}, "out-of-bag"),
    ],
)
def test_a_question_that_cannot_be_answered_names_the_mend(formula, method, keywords, message):
    with pytest.raises(CircumflexError, match=message):
        cx.train(formula, TABLE, method, **keywords)


@pytest.mark.parametrize("method", ["rq", "lightgbm", "ranger"])
def test_quantiles_never_cross_and_hold_their_share_of_new_rows(method):
    table, new = made_up(800), made_up(2000, seed=1)
    keywords = {"quantiles": QUANTILES, "params": SMALL.get(method), "tune_length": 1}
    fit = cx.train("amount ~ a + b + colour", table, method, control=cv(2), **keywords)
    found = fit.predict_quantiles(new)
    assert list(found) == QUANTILES and (found.diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)
    assert_allclose(found.ge(new["amount"], axis=0).mean(), QUANTILES, atol=0.08)
    assert_allclose(fit.predict(new), found[0.5])
    losses = [metrics.mean_pinball_loss(new["amount"], found[q], alpha=q) for q in QUANTILES]
    assert_allclose(fit.evaluate(new).scores["Pinball"], np.mean(losses))


@pytest.mark.parametrize(
    ("power", "change"),
    [(0, lambda y: y - 4), (1, np.round), (1.5, lambda y: y * (y > 2)), (2, lambda y: y)],
)
def test_deviance_suits_the_outcomes_values_whatever_the_model(power, change):
    table, new = (each.assign(n=change(np.exp(each["amount"] / 4))) for each in (TABLE, NEW))
    fit = cx.train("n ~ a + b", table, "knn", metric="Deviance", control=cv(2), tune_grid={"k": 60})
    expected = metrics.mean_tweedie_deviance(new["n"], fit.predict(new), power=power)
    assert_allclose(fit.evaluate(new).scores["Deviance"], expected)


@pytest.mark.parametrize(("problem", "method"), [("ordered classes", "polr"), ("quantiles", "rq")])
def test_on_noise_a_kind_scores_as_its_null_model_does(problem, method):
    outcome, keywords = QUESTIONS[problem]
    noise = made_up(600).assign(z=np.random.default_rng(1).normal(size=600))
    fit = cx.train(f"{outcome} ~ z", noise, method, control=cv(5), **keywords)
    assert fit.performance[fit.metric] == pytest.approx(fit.baseline[fit.metric], rel=0.02)


@pytest.mark.parametrize(("problem", "own"), [("ordered classes", "polr"), ("quantiles", "rq")])
def test_compare_and_stack_take_each_kind(problem, own):
    outcome, keywords = QUESTIONS[problem]
    result = cx.compare(f"{outcome} ~ a + b", TABLE, control=cv(2), tune_length=1, **keywords)
    assert {own, "lightgbm", "ranger"} <= set(result.fits) and not result.failures
    blend = cx.stack({label: result.fits[label] for label in (own, "lightgbm")})
    assert blend.performance[blend.metric] < 0.7 * blend.baseline[blend.metric]


def test_an_entry_of_compare_has_its_own_formula_on_the_same_resamples():
    entries = {"small": {"method": "lm", "formula": "amount ~ a"}, "full": "lm"}
    result = cx.compare("amount ~ a + b", TABLE, entries, control=cv())
    alone = cx.train("amount ~ a", TABLE, "lm", control=cv())
    assert result.fits["small"].performance == alone.performance and result.best_label == "full"
    assert_allclose(result.fits["small"].predict(NEW[["a"]]), alone.predict(NEW))
    with pytest.raises(CircumflexError, match="same left side"):
        cx.compare("amount ~ a", TABLE, {"other": {"method": "lm", "formula": "c ~ a"}})
