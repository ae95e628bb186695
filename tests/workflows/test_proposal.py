"""What a table holds, and the question that it suggests."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import circumflex as cx
from circumflex.workflows.inspection import inspect_columns
from circumflex.workflows.proposal import propose
from tests.support import made_up, stores

ROWS = made_up(300)
SOME = ROWS[["a", "b", "colour"]]


def proposed(table, target, kind=None):
    findings = inspect_columns(table, {})
    question = propose(table, findings, target, kind)
    return question, findings


def call(table, target, kind=None):
    question, findings = proposed(table, target, kind)
    return question.formula(findings), question.keywords()


@given(st.lists(st.floats() | st.integers(-30, 30), min_size=1, max_size=40))
def test_a_histogram_holds_each_finite_value_once(values):
    column = pd.Series(values, dtype=float)
    found = inspect_columns(column.to_frame("x"), {})["x"]
    if found.distinct > 4:
        assert sum(n_rows for _, n_rows in found.bars) == np.isfinite(column).sum()
    assert found.missing == column.isna().sum()


def test_whole_numbers_get_even_bands():
    bars = inspect_columns(pd.DataFrame({"x": np.arange(200) % 20}), {})["x"].bars
    assert [n_rows for _, n_rows in bars] == [20] * 10 and (bars[0][0], bars[-1][0]) == ("0", "19")


def test_what_names_rows_never_changes_or_gives_the_answer_away_is_left_out():
    table = ROWS[["a", "b", "c", "colour", "event"]].assign(
        number=ROWS.index, same=1, refund=np.where(ROWS["event"] == "yes", 5.0, np.nan)
    )
    formula, keywords = call(table, "event")
    assert formula == "event ~ . - number - same - refund"
    assert keywords == {"task": "classification", "positive": "yes"}


def test_an_identifier_that_is_ticked_is_used():
    table = SOME.assign(code=[f"K{at}" for at in ROWS.index], y=ROWS["amount"])
    question, findings = proposed(table, "y")
    assert question.left_out == ("code",)
    assert type(question)("y", "number").formula(findings) == "y ~ . + code"


def test_repeated_patients_are_groups_and_dates_an_order_but_not_birthdays():
    table, days = SOME.assign(y=ROWS["event"]), pd.date_range("2020", periods=300)
    assert call(table.assign(PatientID=ROWS.index // 4), "y")[1]["groups"] == "PatientID"
    assert call(table.assign(visit=days), "y")[1]["time"] == "visit"
    assert "time" not in call(table.assign(date_of_birth=days), "y")[1]


@pytest.mark.parametrize("target", ["status", "rfstime"])
def test_either_column_of_a_time_to_an_event_suggests_both(target):
    gbsg = cx.load_dataset("gbsg")
    assert call(gbsg, target) == ("Surv(rfstime, status) ~ .", {"positive": "1"})


def test_a_column_that_may_flag_censoring_is_left_to_the_user():
    table = cx.load_dataset("gbsg").rename(columns={"status": "censored"})
    question, _ = proposed(table, "censored")
    assert question.kind == "survival" and question.event is None


def test_even_periods_suggest_a_forecast_and_orders_by_date_do_not():
    table = stores()
    question, _ = proposed(table, "sales")
    assert (question.kind, question.time, question.series) == ("forecast", "month", ("store",))
    assert set(question.left_out) == set(table) - {"sales", "month", "store"}
    two = pd.concat([table.assign(kind="food"), table.assign(kind="drink")], ignore_index=True)
    assert set(proposed(two, "sales")[0].series) == {"store", "kind"}
    days = pd.Timestamp("2024") + pd.to_timedelta(
        np.random.default_rng(0).integers(60, size=300), "D"
    )
    assert proposed(SOME.assign(day=days, y=ROWS["amount"]), "y")[0].kind == "number"


def test_an_incomplete_question_says_what_to_choose():
    table = SOME.assign(y=ROWS["event"])
    for kind, missing in (("survival", "how long each row"), ("forecast", "column of periods")):
        with pytest.raises(cx.CircumflexError, match=missing):
            call(table, "y", kind)


def test_patients_with_dated_visits_are_still_groups():
    patients = ROWS.index // 5
    table = SOME.assign(mrn=7 * patients, visit=pd.date_range("2020", periods=300))
    keywords = call(table.assign(y=ROWS["event"].to_numpy()[patients]), "y")[1]
    assert keywords["groups"] == "mrn" and "time" not in keywords


def test_a_status_and_some_days_need_not_be_a_time_to_an_event():
    table = SOME.assign(days_in_hospital=ROWS["c"], years_employed=ROWS["amount"].abs())
    table = table.assign(smoking_status=ROWS["event"], loan_status=ROWS["kind"])
    assert proposed(table, "days_in_hospital")[0].kind == "number"
    assert proposed(table, "loan_status")[0].kind == "classes"


def test_the_chosen_column_stays_and_an_unsure_one_is_asked_for():
    gbsg = cx.load_dataset("gbsg")
    assert proposed(gbsg, "rfstime")[0].target == "rfstime"
    assert proposed(gbsg.assign(os_months=gbsg["age"]), "status")[0].duration is None


def test_a_year_beside_a_month_is_no_forecast_and_a_quarter_is():
    table = pd.DataFrame({"Year": 2019 + np.arange(48) // 12, "Sales": ROWS["amount"][:48]})
    assert proposed(table.assign(Month=1 + table.index % 12), "Sales")[0].kind == "number"
    quarters = [f"{2010 + at // 4} Q{1 + at % 4}" for at in table.index]
    table = table[["Sales"]].assign(Quarter=quarters)
    formula, keywords = call(table, "Sales")
    assert keywords == {"time": "Quarter", "horizon": 4}
    coming = cx.auto(formula, table, n_candidates=1, **keywords).forecast()["Quarter"]
    assert coming.dt.strftime("%Y-%m").tolist() == ["2022-01", "2022-04", "2022-07", "2022-10"]


def test_what_cannot_be_predicted_is_refused_at_once():
    table = SOME.assign(day=pd.date_range("2020", periods=300), same=1)
    for target, cause in (("day", "holds dates"), ("same", "never varies")):
        with pytest.raises(cx.CircumflexError, match=cause):
            proposed(table, target)
