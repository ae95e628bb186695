"""Drift in free text and in the predictions."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from tests.storage.kept import FORMAT_2, new_rows
from tests.support import QUESTIONS, cv, linear_method, made_up, reloaded, train_on

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

TABLE, FRESH = made_up(400), made_up(1000, seed=1)
MOVED = FRESH[FRESH["a"] > 3]


def texts(n_rows, seed):
    """Words as frequent as Zipf's law has them, so that most are in one row alone."""
    rng = np.random.default_rng(seed)
    words = ([f"w{n}" for n in rng.zipf(1.3, rng.integers(8, 30))] for _ in range(n_rows))
    return pd.DataFrame({"text": map(" ".join, words), "y": rng.normal(size=n_rows)})


def of_predictions(fit, rows):
    return cx.drift(fit, rows, predictions=True).loc["predictions"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    fit = cx.train("y ~ text", texts(400, 0), "null", preprocess="tfidf", control="none")
    return reloaded(fit, tmp_path_factory.mktemp("reader"))


def test_fresh_text_seldom_drifts(reader):
    assert sum(cx.drift(reader, texts(200, seed))["drifted"].item() for seed in range(1, 21)) <= 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.str[:25], "lengths are lower"),
        (lambda text: text.str.replace("w", "v"), "familiar words are lower"),
        (lambda text: text.mask(text.index < 40, text + " refund"), "'refund' in 20% of the rows"),
        (lambda text: text.str.replace(r"\bw2\b", "w1", regex=True), "'w2' in 0% of the rows"),
        (lambda text: text.str[:0], "lengths are lower"),
    ],
)
def test_a_default_file_sees_a_change_in_text(reader, change, words):
    found = cx.drift(reader, change(texts(200, 1)["text"]).to_frame()).loc["text"]
    assert found["drifted"] and words in found["what"]


def test_the_file_has_no_word_of_a_few_rows_or_of_one_group(tmp_path):
    table = texts(300, 0).assign(person=lambda t: t.index // 30)
    for word, rows in {"fourtimes": slice(0, 90, 30), "surname": slice(0, 29)}.items():
        table.loc[rows, "text"] += f" {word}"
    table.loc[::30, "text"] += " widespread"
    # The model leaves the text out, so that any word in the file is the summary's.
    fit = cx.train(
        "y ~ text + x", table.assign(x=table.index), "lm", groups="person", control="none"
    )
    fit = reloaded(fit, tmp_path)
    with zipfile.ZipFile(tmp_path / "model.cx") as file:
        held = b"".join(map(file.read, file.namelist()))
    assert b"widespread" in held and b"fourtimes" not in held and b"surname" not in held
    assert not cx.drift(fit, table.assign(x=table.index)).loc["text", "drifted"]


@pytest.mark.parametrize("problem", QUESTIONS)
def test_a_default_file_sees_a_change_in_every_kind_of_prediction(problem, tmp_path):
    method = linear_method(problem)
    fit = reloaded(train_on(TABLE, method, problem, control=cv()), tmp_path)
    assert [of_predictions(fit, rows)["drifted"] for rows in (FRESH, MOVED)] == [False, True]
    assert "predictions" not in cx.drift(fit, FRESH).index


def test_neither_a_model_that_memorises_nor_one_that_varies_raises_a_false_alarm():
    forest = {"params": {"n_trees": 30, "mtry": 2}, "tune_length": 1}
    fit = cx.train("I(c > 3) ~ a + b", TABLE, "ranger", control=cv(), **forest)
    own, fresh = (fit.predict_proba(rows)[True].between(0.3, 0.7).mean() for rows in (TABLE, FRESH))
    assert fresh > 2 * own and not of_predictions(fit, FRESH)["drifted"]
    constant = cx.train("amount ~ a", TABLE, "null", control=cv())
    assert not of_predictions(constant, FRESH)["drifted"]
    unscored = of_predictions(cx.train("amount ~ a", TABLE, "knn", control="none"), MOVED)
    assert not unscored["drifted"] and "not judged" in unscored["what"]


def test_the_summary_follows_an_adjustment(tmp_path):
    fit = cx.train("event ~ a + b", TABLE, "glm", control=cv())
    moved = of_predictions(reloaded(fit, tmp_path).with_threshold(0.2), MOVED)
    assert moved["what"] == "probabilities of 'yes' are higher"

    class Doubling(cx.Adjustment):
        def apply(self, prediction, outcome):
            return prediction.with_arrays(values=2 * prediction.values)

    fit = cx.train("amount ~ a + b", TABLE, "lm", control=cv())
    loaded = reloaded(fit, tmp_path)
    assert of_predictions(fit.adjusted(Doubling()), FRESH)["change"] < 0.1
    assert "not judged" in of_predictions(loaded.adjusted(Doubling()), FRESH)["what"]


def test_rows_without_a_prediction_count_and_a_column_keeps_its_name():
    table, fresh = (each.rename(columns={"a": "predictions"}) for each in (TABLE, FRESH))
    fit = cx.train("amount ~ predictions + b", table, "lm", control="none")
    found = cx.drift(fit, fresh.assign(b=fresh["b"].mask(fresh.index < 200)), predictions=True)
    assert found["drifted"].to_dict() == {"b": True, "predictions_": True, "predictions": False}
    assert "no prediction for 20%" in found.loc["predictions_", "what"]


def test_an_old_default_file_says_that_it_cannot_judge_predictions_or_words():
    fit = cx.load(FORMAT_2 / "slim-text.cx")
    found = cx.drift(fit, new_rows(FORMAT_2), predictions=True)
    assert found["what"].str.contains("not judged").sum() == 2
