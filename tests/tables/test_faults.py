"""Files of the kinds that readers misread. Each gives its right result, or names what settles it.

The R files, and those of Stata, SPSS and SAS named survey, are written by faults/r_tables.R.
"""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from tests.tables.support import cells

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

FAULTS = Path(__file__).parent / "faults"
DOSES = [at / 2 for at in range(8)]


def read(name, **options):
    return cx.read_table(FAULTS / name, **options)


@pytest.mark.parametrize(
    ("name", "options", "shape", "column", "first"),
    [
        ("missing_code.csv", {"missing": "-99"}, (5, 2), "y", [2.5, None, 4.5]),
        ("missing_code.csv", {"missing": -99.0}, (5, 2), "x", [1, 2, None]),
        ("none_label.csv", {}, (5, 2), "pain", ["None", "Mild", "None", "Severe", "None"]),
        ("none_label.csv", {}, (5, 2), "age", [31, None]),
        ("na_means_none.csv", {"labels": "NA"}, (5, 2), "shed", ["NA", "Wood", "NA"]),
        ("codes.csv", {}, (3, 3), "well", ["1E2", "10E1", "2E3"]),
        ("codes.csv", {}, (3, 3), "diagnosis", ["042.10", "042.1", "003.1"]),
        ("codes.csv", {}, (3, 3), "account", ["9111111111111111", "9111111111111113"]),
        ("merged_down.xlsx", {}, (6, 3), "field", ["north"] * 3 + ["south"] * 3),
        ("hidden_sheet.xlsx", {}, (2, 2), "x", [1, 2]),
        ("hidden_sheet.xlsx", {"sheet": "Old"}, (2, 2), "x", [100, 200]),
        ("spaces.txt", {}, (8, 3), "dose", DOSES),
        ("r_write_table.txt", {}, (8, 3), "dose", DOSES),
        ("accents_1252.csv", {}, (9, 3), "label", ["Å", "Ä", "Ö"]),
        ("accents_1252.csv", {"encoding": "cp1252"}, (9, 3), "label", ["Å", "Ä", "Ö"]),
        ("tiny.arff", {}, (4, 3), "kind", ["fern", "moss"]),
        ("tiny.dta", {}, (3, 2), "y", [2, 4, 7]),
        ("zipped_csv.zip", {}, (2, 2), "y", [2, 4]),
        ("series.rds", {}, (5, 2), "n", [11, 12, 13, 14, 15]),
        ("text_with_gap.rds", {}, (3, 2), "code", ["1", None, "3"]),
        ("integer64.rds", {}, (3, 2), "n", [1, 20, 300]),
        ("posixlt.rds", {}, (3, 2), "when", [pd.Timestamp("2024-03-01 23:30Z")] * 3),
        ("with_function.rda", {}, (3, 2), "b", [2.5, 3.5, 4.5]),
    ],
)
def test_a_file_gives_its_values(name, options, shape, column, first):
    table = read(name, **options)
    assert table.shape == shape and cells(table[column])[: len(first)] == first


@pytest.mark.parametrize(
    ("name", "message", "options", "shape"),
    [
        ("extra_cell.csv", r"Line 4 has 4 cells.*skip_lines=\[4\]", {"skip_lines": 4}, (3, 3)),
        ("headerless_labels.csv", "header=False", {"header": False}, (5, 4)),
        ("headerless_numbers.csv", "header=False", {"header": False}, (4, 4)),
        ("spaces_headerless.txt", "header=False", {"header": False}, (8, 3)),
        ("survey_two_headers.csv", r"skip_lines=\[2\]", {"skip_lines": [2]}, (8, 6)),
        ("survey_three_headers.csv", r"skip_lines=\[2, 3\]", {"skip_lines": [2, 3]}, (30, 3)),
        ("units_row.csv", r"skip_lines=\[2\]", {"skip_lines": [2]}, (12, 3)),
        ("survey_questions_skipped.csv", r"header_line=1 and skip_lines=\[2\]",
         {"header_line": 1, "skip_lines": [2]}, (8, 8)),
        ("notes_around.xlsx", "header_line=4", {"header_line": 4, "skip_lines": [13]}, (8, 5)),
        ("flagged_numbers.tsv", "'y' holds numbers, but also '128 p' on line 6.*text='y'",
         {"text": "y"}, (24, 2)),
    ],
)  # fmt: skip
def test_a_refusal_names_the_option_that_reads_the_file(name, message, options, shape):
    with pytest.raises(CircumflexError, match=message):
        read(name)
    with warnings.catch_warnings(action="error", category=CircumflexWarning):
        assert read(name, **options).shape == shape


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stray_quotes.csv", {}, "opens on line 4 runs on to line 9"),
        ("same_name_twice.rds", {}, "duplicate column names: 'a'"),
        ("notes_around.xlsx", {"header_line": 4}, r"'checked' on line 13.*skip_lines=\[13\]"),
    ],
)
def test_a_refusal_names_the_cause(name, options, message):
    with pytest.raises(CircumflexError, match=message):
        read(name, **options)


def test_offsets_give_instants():
    first, second = read("offsets.csv")["at"]
    assert first == pd.Timestamp("2024-10-27 00:30Z") and second - first == pd.Timedelta("40min")


def test_months_are_dates_and_a_predictor(shell):
    assert read("year_month.csv")["month"][13] == pd.Timestamp("2021-02-01")
    arguments = "--target", "sales", "--time", "month", "--method", "lm", "--json"
    result = json.loads(shell("train", FAULTS / "year_month.csv", *arguments)[1])
    assert result["performance"]["RMSE"] < result["baseline"]["RMSE"] / 10


@pytest.mark.parametrize("name", ["ascii.rds", "one_column_matrix.rds"])
def test_a_scaled_column_of_r(name):
    assert_allclose(read(name)["z"], [-2 / 7**0.5, -1 / 7**0.5, 3 / 7**0.5])


def test_each_class_of_r_beside_objects_that_are_no_tables():
    table = read("classes.rda")
    zoned = [pd.Timestamp("2024-07-01 16:00Z"), None, pd.Timestamp("2024-01-01 17:00Z")]
    assert list(table.index) == ["p", "q", "r"]
    assert {name: cells(values) for name, values in table.items()} == {
        "zoned": zoned,
        "day": [pd.Timestamp("1500-03-01"), None, pd.Timestamp("9999-12-31")],
        "span": [pd.Timedelta("90min"), None, pd.Timedelta("3h")],
        "level": ["b", None, "é"],
        "truth": [True, None, False],
        "count": [1, None, 3],
        "local": zoned,
        "big": [9111111111111111111, None, -5],
        "pair.u": [1, 2, 3],
        "pair.v": [4, 5, 6],
        "vote": ["yes", None, "no"],
    }
    assert table["level"].dtype == pd.CategoricalDtype(["é", "b"], ordered=True)
    assert table["zoned"].iloc[0].hour == table["local"].iloc[0].hour == 12


@pytest.mark.parametrize("kind", ["sav", "dta", "xpt", "sas7bdat"])
def test_text_and_dates_of_the_statistical_programs(kind):
    table = read(f"survey.{kind}")
    assert cells(table["town"]) == ["Łódź", None, "Oslo"]
    assert cells(table["day"]) == [pd.Timestamp("2024-03-01"), None, pd.Timestamp("1950-12-31")]


@pytest.mark.parametrize("name", ["survey.sav", "survey.dta"])
def test_value_labels_and_the_users_own_gaps(name):
    with pytest.warns(CircumflexWarning, match="'age' is read as numbers.*missing='99'"):
        table = read(name)
    assert cells(table["vote"]) == ["yes", None, "no"] and cells(table["age"]) == [30, 99, 41]
    assert list(table["vote"].cat.categories) == ["yes", "no"]
    assert cells(read(name, missing="99")["age"]) == [30, None, 41]
    assert cells(read(name, text="age")["age"]) == ["30", "unknown", "41"]


def test_an_absent_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(CircumflexError, match=r"\[spss\]"):
        read("survey.sav")
