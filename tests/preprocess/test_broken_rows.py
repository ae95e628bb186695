"""New rows that are unlike the training rows, and columns that vary by rounding alone."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexWarning
from circumflex.preprocess.guards import Familiarity
from tests.support import dataset, made_up

TABLE = made_up()
EMPTY = {"a": [None, 2.0], "colour": [None, "red"]}


def train(table, method="lm", **more):
    return cx.train("amount ~ a + colour", table, method, control="none", **more)


@pytest.mark.parametrize(("method", "steps"), [("lm", "medianImpute"), ("rpart", None)])
def test_a_wholly_empty_row_is_predicted_only_if_training_had_such(method, steps):
    with pytest.warns(CircumflexWarning, match="every predictor is missing"):
        predicted = train(TABLE, method, preprocess=steps).predict(EMPTY)
    assert predicted.isna().tolist() == [True, False]
    table = TABLE.copy()
    table.loc[:2, ["a", "colour"]] = None
    assert train(table, method, preprocess=steps).predict(EMPTY).notna().all()


def test_new_gaps_and_far_values_are_named_in_one_warning():
    fit = train(TABLE, preprocess="medianImpute")
    new = pd.DataFrame({"a": [3000, 2, 6], "colour": ["red", None, "red"], "amount": [1.0, 2, 3]})
    with pytest.warns(CircumflexWarning, match="'colour' is missing.*'a' is far.* 1 row") as caught:
        assert fit.predict(new).notna().all()
    assert len(caught) == 1
    assert "'a' is far outside" in " ".join(str(fit.evaluate(new)).split())


def test_the_fences_are_round_and_lie_a_range_away():
    data = dataset(pd.DataFrame({"x": [1234.5, 1456.7], "y": [0.0, 1.5]}), "y")
    fitted, _ = Familiarity().fit_transform(data, 0)
    assert (fitted.low_, fitted.high_) == (1000, 1700)


@pytest.mark.parametrize("steps", [["center", "scale"], "range", "YeoJohnson", "spatialSign"])
def test_no_step_scales_rounding_up(steps):
    table = pd.DataFrame({"a": TABLE["a"], "share": [0.3, 0.1 + 0.2] * 60})
    fitted = cx.Preprocess(steps).fit(table)
    assert abs(fitted.transform({"a": [2.0], "share": [0.31]})["share"][0]) < 0.5


@pytest.mark.parametrize(("method", "term"), [("lm", "scale(share)"), ("svmLinear", "share")])
def test_nor_does_a_term_or_a_learner(method, term):
    table = TABLE.assign(share=[0.3, 0.1 + 0.2] * 60)
    fit = cx.train(f"amount ~ a + {term}", table, method, control="none")
    assert_allclose(*fit.predict({"a": [2.0, 2.0], "share": [0.3, 0.31]}))
