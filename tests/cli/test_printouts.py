"""A printout leads with the model's own scores, and says each thing once, under one name."""

import json
import re

import pytest

import circumflex as cx
from circumflex.report.summary import refit_text
from tests.support import cv, made_up

OLD, NEW = made_up(200), made_up(seed=1)
TRAIN = "train", "old.csv", "--formula", "event ~ a + b", "--method", "glm", "--resampling", "cv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)


@pytest.fixture(scope="module")
def fit():
    return cx.train("event ~ a + b", OLD, "glm", control=cv())


def rows_of(text):
    """The cells of each line, by its first word."""
    return {first: cells for first, *cells in map(str.split, filter(None, text.splitlines()))}


def test_a_blends_scores_stand_together_before_its_members():
    blend = cx.auto("event ~ a + b", OLD, methods=["glm", "lda"], n_candidates=2, control=cv())
    _, lead, rest = str(blend.with_threshold(0.3)).split("\n\n", 2)
    assert " ".join(rows_of(lead)).endswith("Accuracy Kappa ROC Brier Sens Spec Threshold:")
    assert not re.search("Kappa|ROC|AUC|Brier|Sens|Spec|null", rest)
    assert "Each model alone, without the threshold:" in rest

    _, low, high = blend.corrected_performance().values()
    own, null = blend.performance["Accuracy"], blend.baseline["Accuracy"]
    expected = f"{own:.4f} {low:.4f} to {high:.4f} {null:.4f}".split()
    assert rows_of(str(blend).split("\n\n")[1])["Accuracy"] == expected
    page = blend._repr_html_()
    assert page.index(f"{low:.4f} to {high:.4f}") < page.index("Each model alone")


def test_an_evaluation_prints_each_score_once_with_its_interval(fit):
    found = fit.evaluate(NEW)
    title, table, counts, remarks = str(found).split("\n\n")
    assert "'yes' as the positive class" in title
    assert [line.split() for line in table.splitlines()[1:]] == [
        [name, f"{row.estimate:.4f}", f"{row.lower:.4f}", "to", f"{row.upper:.4f}"]
        for name, row in found.table.drop("Recall").iterrows()
    ]
    missed = (NEW["event"] == "yes") & (fit.predict(NEW) == "no")
    assert rows_of(counts)["no"][1] == str(missed.sum())
    shares = NEW["event"].value_counts(normalize=True)
    assert f"saying '{shares.idxmax()}' would give Accuracy {shares.max():.4f}" in remarks


@pytest.mark.parametrize(("metric", "name"), [("ROC", "Sens"), ("F1", "Recall")])
def test_a_score_has_one_name(metric, name, fit):
    own = cx.train("event ~ a", OLD, "glm", metric=metric, control=cv()).with_threshold(0.3)
    found = str(own.evaluate(NEW, by="colour", against=fit))
    assert set(re.findall(r"Sens\w*|Recall|ROC|\bAUC", f"{own}\n{found}")) == {name, "ROC"}
    assert found.split("\n\n")[1].splitlines()[1].split()[0] == metric


def test_scores_of_many_classes_are_called_means():
    iris = cx.load_dataset("iris")
    printed = str(cx.train("Species ~ .", iris[::2], "lda", control="none").evaluate(iris[1::2]))
    assert "ROC, Sens, Spec, Precision, F1 and PRAUC are means over the classes." in printed


def test_carets_statistics_are_there_on_request(shell, fit):
    fit.save("model")
    block = str(fit.evaluate(NEW).confusion_matrix)
    assert "Mcnemar" in block and "Mcnemar" not in shell("evaluate", "model", "new.csv")[1]
    assert block in shell("evaluate", "model", "new.csv", "--confusion-matrix")[1]
    holdout = json.loads(shell(*TRAIN, "--holdout", "0.25", "--json")[1])["holdout"]
    assert "McnemarPValue" in holdout["overall"] and "Neg Pred Value" in holdout["by_class"]

    cx.train("amount ~ a", OLD, "lm", control="none").save("model")
    status, _, errors = shell("evaluate", "model", "new.csv", "--confusion-matrix")
    assert status == 2 and "needs a model of classes" in errors


def test_a_calibration_does_not_repeat_the_evaluations_caution(shell, fit):
    fit.save("model")
    _, output, errors = shell("evaluate", "model", "old.csv", "--calibration")
    assert (output + errors).count("rows that trained the model") == 1


def test_a_holdout_and_a_refit_add_only_what_is_new(shell):
    more = "--holdout", "0.25", "--threshold", "youden", "--refit", "--save", "model"
    printed = shell(*TRAIN, *more)[1]
    for phrase in ("Outcome:", "ositive class", "Resampling:", "Hold-out"):
        assert printed.count(phrase) == 1
    first, last = printed.split("The model to be saved, refitted on all 200 rows")
    saved = cx.load("model")
    assert first.count("from a probability") == 1 and f"of {saved.threshold:.4g}." in last
    assert rows_of(last)["Accuracy"][0] == f"{saved.performance['Accuracy']:.4f}"


def test_a_refit_gives_a_caution_only_if_it_is_new():
    leaky = OLD.assign(copy=OLD["amount"] + OLD["a"] / 1000)
    fit = cx.train("amount ~ copy", leaky, "lm", control=cv())
    assert "! " in refit_text(fit, printed="") and "! " not in refit_text(fit, printed=str(fit))
