"""The score for a new value of a column that ties rows together."""

import json

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.intake.training_data import DataKeywords, read_training_data
from tests.support import cv


def visits(n_patients=150, n_visits=6):
    """A patient's outcome is a coin's toss, so no model can tell a new patient's: ROC is 0.5."""
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(n_patients), n_visits)
    table = pd.DataFrame({"patient": patient, "dead": rng.integers(0, 2, n_patients)[patient]})
    errors = rng.normal(0, 0.02, (len(table), 2))
    table[["age", "bmi"]] = rng.normal(size=(n_patients, 2))[patient] + errors
    return table


def nearest(table, **keywords):
    keywords = {"control": cv(5), "metric": "ROC", "params": {"k": 1}} | keywords
    return cx.train("dead ~ age + bmi", table, "knn", **keywords)


def words(printed):
    return " ".join(str(printed).split())


@pytest.mark.parametrize(
    "table",
    [
        visits(),
        visits(300, 2),
        visits()
        .assign(patient=lambda t: t["patient"].map("P{}".format))
        .sample(frac=1, random_state=0),
        visits().assign(dead=lambda t: t["patient"] < 75),
        visits().assign(patient=lambda t: t["patient"].mask(t.index % 10 == 0)),
    ],
    ids=["numbers", "pairs", "shuffled labels", "numbered by outcome", "some missing"],
)
def test_a_new_patient_is_scored_and_the_choice_is_not_touched(table):
    fit = nearest(table)
    found = fit.to_dict()["new_value"]
    assert found["column"] == "patient" and found["clearly_worse"]
    assert found["new"] == pytest.approx(0.5, abs=0.12) and found["known"] > 0.8
    assert fit.performance == nearest(table, groups=False).performance


def test_it_leads_the_printout_and_the_report_of_a_saved_model(tmp_path):
    with pytest.warns(cx.CircumflexWarning, match="as neighbours"):
        nearest(visits()).save(tmp_path / "model.cx")
    fit = cx.load(tmp_path / "model.cx")
    assert words(fit).split("! ")[1].startswith("For a new 'patient', ROC is 0.")
    assert "give groups='patient'" in words(fit)
    fit.report(page := tmp_path / "page.html")
    assert 'class="verdict">It does clearly worse for a new' in page.read_text(encoding="utf-8")


def test_the_advice_works_and_ends_the_alarm():
    table = visits()
    grouped = nearest(table, groups="patient")
    assert grouped.performance["ROC"] == pytest.approx(0.5, abs=0.12)
    folds = cx.TrainControl(index=cx.group_k_fold(table["patient"], 3, seed=0))
    for fit in (grouped, nearest(table, control=folds), nearest(table, control="none")):
        assert fit.to_dict()["new_value"] is None


def test_a_model_that_gains_nothing_by_the_tie_gets_no_alarm():
    rng = np.random.default_rng(1)
    table = visits().assign(dead=lambda t: t["age"] + rng.normal(size=150)[t["patient"]] > 0)
    fit = cx.train("dead ~ age + bmi", table, "glm", control=cv(), metric="ROC")
    assert fit.to_dict()["new_value"]["column"] == "patient" and "groups=" not in str(fit)


def test_a_number_and_a_time_to_an_event_get_it_too():
    rng, table = np.random.default_rng(1), visits()
    table["t"] = rng.exponential(5, 150)[table["patient"]] + rng.random(900) / 10
    assert "For a new 'patient', RMSE" in words(
        cx.train("t ~ age + bmi", table, "knn", control=cv())
    )
    table["e"], small = rng.random(900) < 0.8, {"params": {"n_trees": 20}, "tune_length": 1}
    fit = cx.train("Surv(t, e) ~ age + bmi", table, "ranger", control=cv(), **small)
    assert "For a new 'patient', Concordance" in words(fit)


def test_every_workflow_has_it():
    table, keywords = visits(), {"control": cv(), "metric": "ROC"}
    result = cx.compare("dead ~ age + bmi", table, ["glm", "knn"], **keywords)
    blend = cx.auto("dead ~ age + bmi", table, n_candidates=1, **keywords)
    for each in (result, cx.stack(result), blend, result.best.refit(table)):
        assert "For a new 'patient'" in words(each)
    assert "of its heaviest member, knn" in words(cx.stack(result))


def test_the_command_names_its_option(shell, tmp_path):
    visits().to_csv(path := tmp_path / "visits.csv", index=False)
    command = (
        "train",
        path,
        "--formula",
        "dead ~ age + bmi",
        "--method",
        "knn",
        "--resampling",
        "cv",
    )
    assert "--groups patient" in words(shell(*command)[1])
    assert json.loads(shell(*command, "--json")[1])["new_value"]["clearly_worse"]


@pytest.mark.parametrize("name", ["boston", "churn", "concrete", "diamonds", "oj", "spam", "wage"])
def test_an_ordinary_table_costs_no_further_fit(name):
    formula = f"{cx.list_datasets().loc[name, 'outcome']} ~ ."
    kinds = (*CLASSIFICATION, *REGRESSION)
    assert (
        read_training_data(formula, cx.load_dataset(name), DataKeywords({}, "cv"), kinds).tie
        is None
    )
