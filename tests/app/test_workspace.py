"""The app's choices and models, without a browser."""

import zipfile

import pandas as pd
import pytest

import circumflex as cx
from circumflex.app.job import TemporaryFile, Upload
from circumflex.app.workspace import Workspace
from tests.support import cv, made_up

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

ROWS = made_up()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, lambda work: work())


def give(workspace, slot, write):
    write((file := TemporaryFile(workspace.folder, ".csv")).path)
    workspace.take(slot, Upload(slot, file))
    assert not workspace.unread


def test_a_column_that_the_user_left_out_stays_out(workspace):
    give(workspace, "table", lambda path: cx.write_table(ROWS[["a", "b", "c", "amount"]], path))
    workspace.propose("amount")
    workspace.change(left_out=["b"])
    workspace.propose("amount", "forecast")
    workspace.read_again("table", {"missing": ["?"]})
    workspace.propose("amount", "number")
    assert workspace.question.left_out == ("b",)


@pytest.mark.parametrize(
    ("formula", "n_rows", "control", "columns"),
    [
        ("log(c) ~ a", 120, cv(), ["predicted", "lower", "upper"]),
        ("c ~ a", 6, cv(), ["predicted"]),
        ("c ~ a", 120, "none", ["predicted"]),
    ],
)
def test_a_number_has_its_own_units_and_an_interval_if_it_can(
    formula, n_rows, control, columns, workspace
):
    fit = cx.train(formula, ROWS[:n_rows], "lm", control=control)
    give(workspace, "model", fit.save)
    new = ROWS[["a"]].assign(predicted="theirs", zip="01234")
    give(workspace, "new", lambda path: cx.write_table(new, path))
    written = workspace.files[workspace.download("predictions.csv")["id"]].path
    found = pd.read_csv(written, dtype={"zip": str})
    assert list(found) == ["a", "predicted", "zip", "predicted_", *columns[1:]]
    assert found["predicted_"].tolist() == pytest.approx(fit.predict(new, original_scale=True))
    assert set(found["zip"]) == {"01234"}
    assert workspace.explain(workspace.row(3)["cells"])["headline"].startswith("c: ")


def test_a_true_or_false_column_may_say_yes_or_no_in_new_rows():
    fit = cx.train("amount ~ high", ROWS.assign(high=ROWS["a"] > 3), "lm", control="none")
    assert fit.predict({"high": ["Yes", "no"]}).equals(fit.predict({"high": [True, False]}))


def test_a_zip_offers_its_files_and_not_their_sheets(workspace, tmp_path):
    cx.write_table(ROWS, book := tmp_path / "book.xlsx")
    with zipfile.ZipFile((file := TemporaryFile(tmp_path)).path, "w") as archive:
        archive.write(book, "a.xlsx")
        archive.write(book, "b.xlsx")
    workspace.take("table", Upload("both.zip", file))
    assert workspace.state()["unread"]["table"]["sheets"] == ["a.xlsx", "b.xlsx"]
    workspace.read_again("table", {"sheet": "b.xlsx"})
    assert workspace.table.view["sheets"] == ["a.xlsx", "b.xlsx"]


def test_a_stop_before_any_model_keeps_the_earlier_one(workspace):
    give(workspace, "model", cx.train("c ~ a", ROWS, "lm", control="none").save)
    before = workspace.model
    workspace.take_bundled("iris")
    workspace.train()
    with pytest.raises(cx.CircumflexError, match="training already"):
        workspace.train()
    workspace.stop()
    assert workspace.state()["run"]["status"] == "stopped" and workspace.model is before
