"""Shortlists against the algebra of linear models, and the files that they are written to."""

import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.results.shortlist import Shortlist
from circumflex.tables.files import delimited, formats
from tests.support import cv, made_up, messy

TABLE = made_up(300)
REASONS = ["reason_1", "reason_2", "reason_3"]


def fit_once(formula, method, table=TABLE, **more):
    return cx.train(formula, table, method, control="none", **more)


@pytest.fixture(scope="module")
def events():
    return fit_once("event ~ a + b + colour", "glm")


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_reasons_are_the_terms_above_their_means_with_the_rows_own_values():
    table = TABLE.assign(y=3 * TABLE["a"] - 2 * TABLE["b"] + (TABLE["colour"] == "red"))
    new = pd.DataFrame(
        {"a": [1, 12345.678, 4, 2.5], "b": [5, 4, 1, 3.5], "c": 5, "colour": ["blue", *["red"] * 3]}
    )
    found = fit_once("y ~ a + b + c + colour", "lm", table).shortlist(new)
    assert [row.dropna().tolist() for _, row in found[REASONS].iterrows()] == [
        ["a is 12,345.68 (high)"],
        ["b is 1 (low)", "a is 4 (high)", "colour is red"],
        ["colour is red"],
        [],
    ]
    assert_allclose(found["predicted"], [3 * 12345.678 - 7, 11, 1.5, -7])


def test_missing_values_dates_and_words_are_told_as_they_are():
    table = messy().assign(income=lambda t: t["size"].mask(t.index % 4 == 0))
    table["y"] = 5 * table["income"].isna() + 3 * table["review"].str.contains("good")
    table["y"] += (table["day"] - table["day"].min()).dt.days / 200
    fit = fit_once(
        "y ~ income + review + day", "lightgbm", table, preprocess=["tfidf", "dateParts"]
    )
    new = {"income": np.nan, "review": "good parcel", "day": pd.Timestamp("2025-11-01")}
    assert set(fit.shortlist(new).loc[0, REASONS]) == {
        "income is missing",
        'review says "good parcel"',
        "day is 2025-11-01 (late)",
    }


def test_a_pooled_label_is_told_as_the_row_has_it():
    rare = TABLE.index % 5 == 0
    table = TABLE.assign(shop=np.where(rare, [f"s{at // 10}" for at in TABLE.index], "main"))
    table["y"] = 9 * rare + TABLE["a"]
    fit = cx.auto("y ~ shop + a", table, methods=["lm"], time_limit=None, n_jobs=1)
    with warnings.catch_warnings(action="ignore", category=CircumflexWarning):
        assert fit.shortlist(table[:5], 1).loc[0, "reason_1"] == "shop is s0"


def test_ties_amounts_and_rows_without_a_prediction_have_their_places(events):
    new = pd.DataFrame(
        {"a": [np.nan, 4, 2, 4, 4, 4, 2, 4], "owed": [9, np.nan, 0, -1, 2, 2, None, 0]},
        index=list("xxyyzzzz"),
    ).assign(b=2, colour="red", place=range(8), reason_1="mine")
    with pytest.warns(CircumflexWarning) as said:
        found = events.shortlist(new, value="owed")
    assert found["place"].tolist() == [4, 5, 7, 2, 3, 1, 6, 0]
    assert found.index.tolist() == list("zzzyyxzx")
    assert ["got no prediction" in str(said[0].message), "2 rows" in str(said[1].message)] == [1, 1]
    assert_allclose(found["value_at_risk"], found["probability_yes"] * found["owed"])
    assert (found["reason_1"] == "mine").all()
    assert found["reason_1_"].isna().tolist() == [False] * 7 + [True]


def test_only_the_rows_that_are_kept_are_explained(events, monkeypatch):
    sizes, reasons = [], Shortlist._reasons
    monkeypatch.setattr(
        Shortlist, "_reasons", lambda self, rows: sizes.append(len(rows)) or reasons(self, rows)
    )
    found = events.shortlist(TABLE, 7)
    assert list(found.index) == list(events.predict_proba(TABLE)["yes"].nlargest(7).index)
    assert "reason_1" not in events.shortlist(TABLE, reasons=0) and sizes == [7]


def test_each_kind_of_outcome_has_its_risk(events):
    new = TABLE[:40]

    def assert_falls_by(found, risks, reason):
        assert list(found.index) == list(risks.sort_values(ascending=False).index)
        assert any(reason in str(each) for each in found.iloc[0][REASONS])

    assert_falls_by(events.shortlist(new, label="no"), events.predict_proba(new)["no"], "(low)")
    many = fit_once("kind ~ a", "lda")
    assert_falls_by(many.shortlist(new, label="low"), many.predict_proba(new)["low"], "(low)")
    ordered = fit_once("kind ~ a", "polr", levels=["low", "middle", "high"])
    assert_falls_by(ordered.shortlist(new), new["a"], "(high)")
    timed = TABLE.assign(days=np.exp(-TABLE["amount"] / 3), died=TABLE.index % 3 > 0)
    found = (cox := fit_once("Surv(days, died) ~ a", "coxph", timed)).shortlist(new, times=0.2)
    assert_falls_by(found, new["a"], "(high)")
    assert_allclose(found["risk_0.2"], 1 - cox.predict_survival(found, 0.2)[0.2])
    inverse = fit_once("I(1 / days) ~ a", "lm", timed.assign(days=TABLE["a"] + TABLE["b"] / 9))
    assert_falls_by(inverse.shortlist(new), -new["a"], "(low)")
    logged = fit_once("log(days) ~ a", "lm", timed)
    risks = logged.predict(new, original_scale=True) * new["c"]
    assert_falls_by(logged.shortlist(new, value="c", original_scale=True), risks, "(low)")
    for use, message in [
        (lambda: many.shortlist(new), "as in label='high'"),
        (lambda: logged.shortlist(new, value="c"), "original_scale='mean'"),
        (lambda: logged.shortlist(new, label="yes"), "Leave it out"),
        (lambda: events.shortlist(new, value="colour"), "takes amounts"),
        (lambda: events.shortlist(new, value=np.full(40, np.inf)), "takes amounts"),
        (lambda: events.shortlist(new, 0.1), "whole number"),
    ]:
        with pytest.raises(CircumflexError, match=message):
            use()


@pytest.mark.parametrize(("suffix", "top"), [("csv", 25), ("parquet", None)])
def test_a_file_in_chunks_gives_the_librarys_list(
    events, suffix, top, shell, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_STRETCH_BYTES", 1024)
    monkeypatch.setattr(delimited, "_STRETCH_LINES", 1)
    monkeypatch.setattr(formats, "_BATCH_CELLS", 1)
    monkeypatch.setattr(formats, "_FEWEST_ROWS", 40)
    # Rounding makes ties, which lie in different chunks.
    new = TABLE[["a", "b", "colour"]].round().assign(id=[f"0{at}" for at in TABLE.index])
    new["owed"] = TABLE["c"].round().mask(TABLE.index % 70 == 0) + 0.5
    events.save("model.cx")
    cx.write_table(new, f"new.{suffix}")
    options = "--value", "owed", "--output", "theirs.xlsx", *(("--top", top) if top else ())
    assert (
        "--value is missing in 5 rows" in shell("predict", "model.cx", f"new.{suffix}", *options)[2]
    )
    with pytest.warns(CircumflexWarning):
        cx.write_table(events.shortlist(new, top, "owed"), "ours.xlsx")
    pd.testing.assert_frame_equal(cx.read_table("theirs.xlsx"), cx.read_table("ours.xlsx"))
    printed = shell("predict", "model.cx", f"new.{suffix}", "--reasons", 1, "--keep", "id")[1]
    assert printed.startswith("id,predicted,probability_no,probability_yes,reason_1\n")


def test_a_workbook_has_a_frozen_header_and_formats_and_its_text_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "007", "mailto:a", "<r></r></is><f>1</f><is><r></r>"]
    table = pd.DataFrame({"=name": texts, "probability_yes": 1 / 3, "owed": 1234.25})
    cx.write_table(table, path := tmp_path / "list.xlsx")
    with zipfile.ZipFile(path) as book:
        sheet, styles = (book.read(f"xl/{p}.xml").decode() for p in ("worksheets/sheet1", "styles"))
    assert 'state="frozen"' in sheet and sheet.count("customWidth") == 3 and "<f>" not in sheet
    assert 'formatCode="0.0%"' in styles and ('numFmtId="4"' in styles or "#,##0.00" in styles)
    with warnings.catch_warnings(action="ignore"):
        pd.testing.assert_frame_equal(cx.read_table(path), table, check_dtype=False)


def test_costs_are_those_of_the_confusion_matrix(tmp_path):
    fit = cx.train("event ~ a + b", TABLE, "glm", control=cv()).with_threshold(costs=(2, 7))
    new = made_up(200, seed=1).assign(w=np.arange(200) % 3 + 1)
    flagged, events, shares = fit.predict(new) == "yes", new["event"] == "yes", new["w"] / 399
    costs = {
        "CostPerRow": shares @ (2 * (flagged & ~events) + 7 * (~flagged & events)),
        "CostActingOnAll": 2 * shares @ ~events,
        "CostActingOnNone": 7 * shares @ events,
    }
    found = fit.evaluate(new, weights="w")
    assert {name: found.to_dict()["scores"][name] for name in costs} == pytest.approx(costs)
    assert f"{costs['CostActingOnAll']:.3g} for acting on everyone" in " ".join(str(found).split())
    assert "CostPerRow" not in fit.with_threshold(0.3).evaluate(new)
    fit.save(tmp_path / "model.cx")
    cx.load(tmp_path / "model.cx").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    # Half of the training rows are events.
    assert "1.00 for acting on everyone and 3.50 for acting on nobody" in page
    assert "top 10%" in page and "their weights" not in page


def test_the_gains_are_those_of_the_sorted_rows_and_no_step_is_of_a_few(events, tmp_path):
    new = made_up(100, seed=1)
    events.report(tmp_path / "page.html", new)
    page = (tmp_path / "page.html").read_text()
    hits = (events.shortlist(new, 30, reasons=0)["event"] == "yes").sum()
    found = hits / (new["event"] == "yes").sum()
    assert f'top 30%</td><td data-name="found">{found:.1%}</td>' in page
    assert f'"hit rate">{hits / 30:.1%}</td><td data-name="lift">{found / 0.3:.2f}' in page
    assert "top 5%" in page and "top 2%" not in page
