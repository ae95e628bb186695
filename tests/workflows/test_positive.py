"""Which class is the event."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import circumflex as cx
from circumflex import CircumflexError
from tests.support import cv, followed, logistic


def labelled(event, other, n_events):
    return pd.DataFrame(
        {"x": np.arange(100) % 7, "y": [event] * n_events + [other] * (100 - n_events)}
    )


def positive_of(table, **keywords):
    return cx.train("y ~ x", table, "null", control="none", **keywords).positive


@pytest.mark.parametrize(
    ("event", "other"),
    [("Churned", "Active"), ("yes", "no"), ("dead", "survived"), (2, 1), (10, 9), ("10", "9"),
     (1, -1), (2.0, 0.0), (True, False), ("1:DECEASED", "0:LIVING"), ("1 = Yes", "2 = No"),
     ("1:Recurred", "0:DiseaseFree")],
)  # fmt: skip
@pytest.mark.parametrize("n_events", [20, 80])
def test_a_known_pair_or_the_larger_number_comes_before_rarity(event, other, n_events):
    table = labelled(event, other, n_events)
    assert positive_of(table) == event
    assert cx.confusion_matrix(observed=table["y"], predicted=table["y"]).positive == event
    assert "guess" not in str(cx.train("y ~ x", table, "null", control="none"))


@given(st.integers(2, 98))
def test_else_a_class_with_under_45_percent_of_the_rows_and_else_the_first(n_events):
    table = labelled("Sepsis", "Control", n_events)
    fit = cx.train("y ~ x", table, "null", control="none")
    assert fit.positive == ("Sepsis" if n_events < 45 else "Control")
    assert ("as the first class" if 45 <= n_events <= 55 else "as the rarer class") in str(fit)
    assert cx.confusion_matrix(observed=table["y"], predicted=table["y"]).positive == "Control"


@pytest.mark.parametrize(("other", "event"), [("Control", "Sepsis"), ("Lost", "Won"), (1, 2)])
def test_relabelling_the_outcome_keeps_the_odds_ratio(other, event):
    table = logistic(400, -1.5)
    plain, relabelled = (
        cx.train("y ~ x", rows, "glm", control="none").coefficient_table()
        for rows in (table, table.assign(y=np.where(table["y"], event, other)))
    )
    assert relabelled["estimate"]["x"] == pytest.approx(plain["estimate"]["x"])
    assert f"for '{event}'" in str(relabelled)


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_the_larger_code_behind_value_labels_is_positive(write, tmp_path):
    path = tmp_path / f"loans.{write.__name__[-3:]}"
    labels = {"status": {0: "Paid back", 1: "Written off"}}
    loans = followed(300, 0.3).rename(columns={"e": "status"}).astype({"status": "int32"})
    write(loans, path, variable_value_labels=labels)
    table = cx.read_table(path).rename(columns={"status": "y"}).merge(loans[["x"]])[10:]
    assert (table["y"] == "Written off").mean() > 0.6 and positive_of(table) == "Written off"
    assert cx.roc(score=table["x"], observed=table["y"]).positive == "Written off"
    assert cx.train("Surv(t, y) ~ x", table, "coxph").coefficient_table()["estimate"]["x"] > 0.5


def test_it_is_decided_once(tmp_path):
    cx.train("y ~ x", labelled("b", "a", 20), "glm", control=cv()).save(tmp_path / "model")
    again = cx.load(tmp_path / "model").refit(labelled("b", "a", 80))
    assert again.positive == "b" and "a guess" in str(again)


def test_a_cost_rule_needs_more_than_the_first_class(shell, tmp_path):
    table = labelled("b", "a", 50)
    with pytest.raises(CircumflexError, match="positive='a' or positive='b'"):
        cx.train("y ~ x", table, "glm", control=cv()).with_threshold(costs=(1, 5))
    named = cx.train("y ~ x", table, "glm", control=cv(), positive="a")
    assert named.with_threshold(costs=(1, 5)).threshold < 0.5
    table.to_csv(tmp_path / "rows.csv", index=False)
    words = ["train", tmp_path / "rows.csv", "--target", "y", "--threshold", "costs=1,5"]
    status, _, errors = shell(*words, "--method", "glm")
    assert status and "--positive b" in " ".join(errors.split())
    assert not shell(*words, "--method", "glm", "--positive", "b")[0]


@pytest.mark.parametrize("flag", ["CNSR", "censored", "alive", "OS_CNSR", "isAlive", "event_free"])
def test_a_censoring_flag_is_refused_until_the_user_settles_it(flag):
    table = followed(200, 0.1).assign(**{flag: lambda rows: 1 - rows["e"]})

    def slope(event, rows=table, **keywords):
        fit = cx.train(f"Surv(t, {event}) ~ x", rows, "coxph", control="none", **keywords)
        return fit.refit(rows).coefficient_table()["estimate"]["x"]

    for spelled in (table[flag], table[flag] > 0, table[flag].map({0: "No", 1: "Yes"})):
        with pytest.raises(CircumflexError, match=f"'{flag}' may flag"):
            slope(flag, table.assign(**{flag: spelled}))
    worded = table.assign(**{flag: table[flag].map({0: "dead", 1: "alive"})})
    settled = [slope(flag, positive=0), slope(f"{flag} == 0"), slope(flag, worded)]
    assert settled == pytest.approx([slope("e")] * 3)


def test_rarity_never_chooses_a_survival_event():
    table = followed(200, 0.02).assign(end=lambda rows: rows["e"].map({0: "A", 1: "B"}))
    with pytest.raises(CircumflexError, match="Say which is the event"):
        cx.train("Surv(t, end) ~ x", table, "coxph")


def test_what_depends_on_it_names_it():
    table = logistic(200, -1.5).assign(y=lambda rows: np.where(rows["y"], "Sepsis", "Control"))
    fits = cx.compare("y ~ x", table, ["glm", "knn"], metric="Sens", control=cv())
    fit, scores = fits.fits["knn"], fits.resamples()
    for shown in (fits, scores, scores.diff(), cx.thresholder(fit)):
        assert "'Sepsis'" in str(shown)
    assert "'Control'" in str(cx.col_auc(table, "y"))
    for axes in (fit.plot(), scores.plot(), cx.learning_curve(fit, (0.5, 1))):
        assert "Sens for 'Sepsis'" in (axes.get_xlabel(), axes.get_ylabel())
