"""A table with no rows or no columns gives an empty answer or a refusal."""

import pandas as pd
import pytest

import circumflex as cx
from circumflex import CircumflexError
from tests.support import cv, made_up

TABLE = made_up()
NO_ROWS = [TABLE[:0], pd.DataFrame(columns=TABLE.columns)]
ASKED = [
    cx.TrainedModel.evaluate,
    cx.TrainedModel.explain,
    cx.TrainedModel.refit,
    lambda fit, new: fit.calibrated("logistic", new),
    lambda fit, new: cx.effect(fit, "a", new),
    *(cx.calibration, cx.decision_curve, cx.drift, cx.lift, cx.precision_recall, cx.roc),
]


@pytest.fixture(scope="module")
def fit():
    return cx.train("event ~ a + colour", TABLE, "glm", control=cv())


@pytest.mark.parametrize("ask", ASKED)
def test_what_needs_rows_says_so(fit, ask):
    for empty in NO_ROWS:
        with pytest.raises(CircumflexError, match=r"no rows|some (new )?rows"):
            ask(fit, empty)
    with pytest.raises(CircumflexError, match=r"lacks|no columns"):
        ask(fit, TABLE[[]])


@pytest.mark.parametrize("empty", NO_ROWS)
def test_no_rows_have_no_predictions(fit, empty, tmp_path):
    assert fit.predict(empty).shape == (0,) and fit.predict_proba(empty).shape == (0, 2)
    with pytest.raises(CircumflexError, match="no rows"):
        fit.report(tmp_path / "page.html", empty)
