"""One quick use of each library that we depend on, for `make test-oldest-quick`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import circumflex as cx
from circumflex.results.trained import record_of
from tests.support import cv, made_up

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

TABLE = made_up()


@pytest.mark.parametrize("method", ["glm", "gbm", "lightgbm", "svmRadial"])
def test_a_model_is_trained_saved_and_reported(method, tmp_path):
    control = cv(sampling="smote")
    fit = cx.train("event ~ a * b + colour", TABLE, method, control=control, tune_length=1)
    fit.save(tmp_path / "model.cx")
    assert cx.load(tmp_path / "model.cx").predict(TABLE).equals(fit.predict(TABLE))
    assert fit.performance["Accuracy"] > fit.baseline["Accuracy"]
    if method == "glm":
        fit.report(tmp_path / "report.html")
        assert "<img" in (tmp_path / "report.html").read_text()


def test_a_users_tree_is_loaded_only_when_trusted(tmp_path):
    cx.train("event ~ a", TABLE, DecisionTreeClassifier(), control=cv()).save(tmp_path / "model.cx")
    with pytest.raises(cx.CircumflexError, match="trust"):
        cx.load(tmp_path / "model.cx")


def test_a_gap_in_text_is_no_label_and_a_far_date_is_a_date():
    days = np.datetime64("1500-01-01", "us") + np.arange(len(TABLE)).astype("m8[Y]").astype("m8[D]")
    table = TABLE.assign(day=days, word=np.where(TABLE.index % 9, TABLE["colour"], None))
    fit = cx.train("amount ~ day + word", table, "lm", preprocess="medianImpute", control=cv())
    levels = {column.name: column.levels for column in record_of(fit).schema.needed}
    assert set(levels["word"]) == set(TABLE["colour"])
    assert pd.notna(fit.predict(table.dropna())).all()


def test_a_required_argument_is_required(shell):
    status, _, errors = shell("predict")
    assert status == 2 and "MODEL" in errors
