"""`predict` reads a few rows at a time, and writes what it would from the whole file."""

import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.tables.files import delimited, formats, writing
from tests.support import cv

pytestmark = pytest.mark.filterwarnings("default::circumflex.CircumflexWarning")

N = 600
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RNG.integers(1, 900, N).astype(float),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 12, N), "D"),
        "town": RNG.choice(["Łódź", "Oslo"], N),
        "member": RNG.random(N) < 0.5,
    }
).assign(y=lambda t: t["size"] + t["day"].dt.day + 9 * t["member"] + RNG.normal(size=N))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.cx"
    cx.train("y ~ .", TABLE, "lm", control=cv()).save(path)
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "_STRETCH_BYTES", 4096)
    monkeypatch.setattr(delimited, "_STRETCH_LINES", 1)
    monkeypatch.setattr(formats, "_BATCH_CELLS", 1)
    monkeypatch.setattr(formats, "_FEWEST_ROWS", 100)


def test_late_rows_settle_how_early_ones_are_read(shell, model, monkeypatch):
    new = TABLE.assign(id=np.arange(N).astype(str), n=np.arange(N))
    # Only these show the decimal mark, the order of day and month, and that id is no number.
    new.loc[N - 2, ["size", "day", "id"]] = 7.25, pd.Timestamp("2024-01-13"), "007"
    new.loc[[3, 300], "size"] = 1.234
    spelled = new.assign(town=new["town"].mask(new.index % 250 == 1, new["town"].str.upper()))
    spelled = spelled.assign(size=[f"{n:g}".replace(".", ",") for n in new["size"]])
    spelled.to_csv("new.csv", sep="\t", index=False, date_format="%d/%m/%Y")
    with open("new.csv", "a") as file:  # noqa: PTH123
        file.write(f"\tTotal\t\t\t\t\t{new['n'].sum()}\n")
    arguments = "predict", model, "new.csv", "--keep", "id,n,size,day,member"
    whole = shell(*arguments)
    in_small_chunks(monkeypatch)
    status, output, errors = shell(*arguments)
    assert (status, errors) == (0, whole[2]) and f"totals: line {N + 2}" in errors
    ours, theirs = (pd.read_csv(io.StringIO(text), dtype=str) for text in (output, whole[1]))
    assert ours.drop(columns="predicted").equals(theirs.drop(columns="predicted"))
    shell(*arguments, "--output", "out.parquet")
    result = pd.read_parquet("out.parquet")
    assert_allclose(result["predicted"], cx.load(model).predict(new), rtol=1e-12)
    assert result[["id", "n", "size", "member"]].equals(new[["id", "n", "size", "member"]])


def test_a_late_slip_is_refused_before_anything_is_written(shell, model, monkeypatch):
    in_small_chunks(monkeypatch)
    TABLE.astype(str).assign(size=[*map(str, range(N - 1)), "big"]).to_csv("new.csv", index=False)
    status, output, errors = shell("predict", model, "new.csv")
    assert (status, output) == (2, "") and f"'big' on line {N + 1}" in errors


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_warnings_come_once_with_their_totals(shell, model, monkeypatch, kind):
    new = TABLE.copy()
    new.loc[[1, 2, 450], "town"], new.loc[[5, 250, 599], "size"] = ["Rome", "a; b", "Bern"], np.nan
    getattr(new, f"to_{kind}")("new", index=False)
    with pytest.warns(cx.CircumflexWarning) as caught:
        cx.load(model).predict(new)
    in_small_chunks(monkeypatch)
    errors = shell("predict", model, "new")[2]
    assert errors.count("Warning") == 1 and "'Rome', 'a; b', 'Bern'" in errors
    assert errors == f"Warning: {caught[0].message}\n"


def test_parquet_keeps_its_types_and_row_names_through_the_chunks(shell, model, monkeypatch):
    in_small_chunks(monkeypatch)
    late = TABLE.index >= 500
    new = TABLE.assign(
        id=pd.Series(2**62 + np.arange(N), dtype="Int64").mask(TABLE.index == 350),
        note=np.where(late, "12", None),
        at=TABLE["day"] + pd.to_timedelta(late * 90, "min"),
    ).set_axis([f"r{at}" for at in range(N)])
    new.to_parquet("new.parquet")
    for name in ("out.parquet", "out.csv"):
        shell("predict", model, "new.parquet", "--keep", "id,note,at", "--output", name)
    result = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert result["id"].tolist() == new["id"].tolist() and result["note"].iloc[-1] == "12"
    assert result["row"].tolist() == new.index.tolist()
    text = pd.read_csv("out.csv", dtype={"id": "Int64"}, parse_dates=["at"])
    assert text["at"].tolist() == new["at"].tolist() and text["id"].iloc[-1] == 2**62 + N - 1


def test_an_identifier_joins_back_and_stays_text(shell, model):
    ids = ["-aZ3_k", "=1+1", "007", "http://a.b", "{=A1}"]
    TABLE[:5].assign(id=ids, n=range(5)).to_csv("new.csv", index=False)
    arguments = "predict", model, "new.csv", "--keep", "id,n,day", "--output"
    assert "apostrophe was put before 2 cells in 'id'" in shell(*arguments, "out.csv")[2]
    assert pd.read_csv("out.csv")["id"].tolist() == ["'-aZ3_k", "'=1+1", *ids[2:]]
    assert "Warning" not in shell(*arguments, "out.parquet")[2] + shell(*arguments, "out.xlsx")[2]
    assert pd.read_parquet("out.parquet")["id"].tolist() == ids
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(c.value, c.data_type, c.hyperlink) for c in sheet["A"][1:]] == [
        (each, "s", None) for each in ids
    ]
    assert [cell.data_type for cell in sheet[2]] == ["s", "n", "d", "n"]


def test_a_carriage_return_starts_no_row(shell, model):
    TABLE[:2].assign(note=["a\r=1+1", "b"]).to_parquet("new.parquet")
    shell("predict", model, "new.parquet", "--keep", "note", "--output", "out.csv")
    assert pd.read_csv("out.csv")["note"].tolist() == ["a\n=1+1", "b"]


def test_more_rows_than_a_sheet_holds_are_refused(shell, model, monkeypatch):
    monkeypatch.setattr(writing, "_SHEET_ROWS", N - 1)
    TABLE.to_csv("new.csv", index=False)
    assert "a sheet holds 599 rows" in shell("predict", model, "new.csv", "--output", "o.xlsx")[2]


def test_output_is_utf8_on_any_console(shell, model, monkeypatch):
    TABLE.to_csv("new.csv", index=False)
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    shell("predict", model, "new.csv", "--keep", "town")
    assert "Łódź" in console.buffer.getvalue().decode("utf-8")


def test_the_options_that_a_refusal_names_are_the_shells(shell):
    pd.DataFrame({"a": ["m", 1, 2, 3], "b": ["kg", "NA", "x", "x"]}).to_csv("t.csv", index=False)
    assert "--skip-lines 2." in shell("inspect", "t.csv")[2]
    status, output, errors = shell("inspect", "t.csv", "--skip-lines", "1,2", "--no-header",
                                   "--labels", "NA")  # fmt: skip
    assert (status, errors) == (0, "") and "3 rows" in output and "column_2" in output


def test_the_advice_of_a_cut_off_names_the_option(shell):
    _, output, _ = shell("train", "dataset:churn", "--formula", "churn ~ account_length",
                         "--method", "glm", "--resampling", "none")  # fmt: skip
    assert "another cut-off with --threshold." in " ".join(output.split())
