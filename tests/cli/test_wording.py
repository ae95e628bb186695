"""Messages name keywords in Python and options at the command line, wherever they are shown."""

import ast
import html
import re

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.core.errors import control_of, keyword, naming_options, worded
from circumflex.core.notes import Cause, RowTroubles
from tests.support import ROOT, cv

QUICK = "--method", "lm", "--resampling", "cv", "--number", "3"


@pytest.fixture
def dated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "y"])
    table["the day"] = pd.date_range("2024-01-01", periods=60)
    table.to_csv("table.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("marked", "python", "shell"),
    [
        (keyword("header_line"), "header_line=", "--header-line"),
        (keyword("day_first", True), "day_first=True", "--day-first"),
        (keyword("day_first", False), "day_first=False", "--month-first"),
        (keyword("groups", False), "groups=False", "--no-groups"),
        (keyword("skip_lines", [np.int64(2), 3]), "skip_lines=[2, 3]", "--skip-lines 2,3"),
        (keyword("text", "Al's code"), 'text="Al\'s code"', """--text 'Al'"'"'s code'"""),
        (control_of("cv", number=5), "TrainControl('cv', number=5)", "--resampling cv --number 5"),
    ],
)
def test_an_argument_is_spelled_as_its_reader_would_type_it(marked, python, shell):
    with naming_options():
        assert worded(marked) == shell
    assert worded(marked) == python


def test_a_column_that_looks_like_a_keyword_stays_as_it_is(shell, dated):
    dated.rename(columns={"x": "lead time= or tune_grid"}).to_csv("table.csv", index=False)
    errors = shell("train", "table.csv", "--target", "y", "--weights", "absent")[2]
    assert "for --weights" in errors and "'lead time= or tune_grid'" in errors


def test_a_stored_note_is_worded_for_whoever_reads_it(shell, dated, tmp_path):
    shell("train", "table.csv", "--formula", "y ~ x", *QUICK, "--save", "model")
    fit = cx.load("model")
    assert "give time='the day'" in " ".join(str(fit).split())
    fit.save("from_python")
    shell("evaluate", "from_python", "table.csv", "--report", "page.html")
    page = html.unescape((tmp_path / "page.html").read_text())
    assert "give --time 'the day'" in page and "time='" not in page


def test_no_message_names_an_option_of_reading_or_training_without_marking_it():
    names = "day_first|header_line|skip_lines|separator|decimal|sheet|groups|task|eval_times|levels"
    bare, found = re.compile(rf"(?<![\w.(])({names})=([ .,']|True|False|$)"), []
    for path in (ROOT / "src").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        found += [text for text in texts if isinstance(text, str) and bare.search(text)]
    assert [text for text in found if " " in text] == []


def test_the_troubles_of_parts_add_up():
    def part(*labels):
        new = Cause("'town' is new", "new label", "town", labels, n_rows=len(labels))
        return RowTroubles(10, 1, (Cause.missing("'age'"),), (new,))

    assert str(part("a", "b") + RowTroubles(5) + part("b", "c")) == (
        "2 of 25 rows got no prediction: 'age' is missing. 'town' is new ('a', 'b', 'c') in 4 rows."
    )
    assert "('a', 'b', 'c' and more) in 4 rows" in str(part("a", "b") + part("c", "d"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--resampling", "cv", "--horizon", "2"], "no use for --horizon"),
        (["--resampling", "none", "--selection", "oneSE"], "--selection oneSE needs"),
        (["--eval-times", "3"], "--eval-times is for"),
    ],
)
def test_a_refusal_of_an_option_names_it(shell, dated, options, named):
    status, _, errors = shell(
        "train", "table.csv", "--formula", "y ~ x", "--method", "lm", *options
    )
    assert status == 2 and named in errors


def test_no_mark_reaches_a_reader(dated):
    table = dated.assign(y=np.exp(dated["y"]), w=np.arange(60) + 1, side=["left", "right"] * 30)
    for formula, method in (("log(y) ~ x", "lm"), ("side ~ x", "glm")):
        fit = cx.train(formula, table, method, weights="w", control=cv(3))
        scores = fit.evaluate(table, by="side", original_scale=method == "lm")
        shown = [fit, fit._repr_html_(), fit.final_model, scores, cx.effect(fit, "x")]
        plain = [fit.notes, fit.to_dict(), scores.notes, scores.to_dict()]
        assert "time='the day'" in " ".join(str(fit).split())
        assert "ufdd" not in ascii([*map(str, shown), *plain])
