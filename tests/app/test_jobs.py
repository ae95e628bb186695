"""A question in the app, its script and its command all give the same model."""

import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import circumflex as cx
from circumflex.app.job import Job, TemporaryFile, Upload
from circumflex.app.tables import Table, open_upload
from circumflex.app.wording import on_the_page, remark
from circumflex.core.errors import control_of, keyword, worded_by
from circumflex.formula.expression import quoted
from circumflex.formula.formula import read_formula
from tests.support import made_up, stores

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

ROWS = made_up(90).round(2).rename(columns={"a": "a `b` ~ -c"})
SOME = ROWS.iloc[:, :4]
ORDER = ("low, really", 'the "middle"', "-high")
QUESTIONS = {
    "groups": (SOME.assign(y=ROWS["event"], patient_id=ROWS.index // 3), None, {}),
    "time": (SOME.assign(y=ROWS["kind"], day=pd.date_range("2024", periods=90)), None, {}),
    "levels": (SOME.assign(y=pd.qcut(ROWS["amount"], 3, ORDER)), "ordered", {"levels": ORDER}),
    "task": (SOME.assign(y=ROWS["amount"].round() % 4, id=ROWS.index), None, {}),
    "eval_times": (
        SOME.assign(time=ROWS["amount"] + 9, y=ROWS.index % 3),
        "survival",
        {"event": "2", "by": 12.5},
    ),
    "series": (stores().rename(columns={"sales": "y", "store": "shop, town"}), None, {}),
}
UNWATCHED = cx.Watcher(lambda leaderboard: None, lambda: False)


@pytest.mark.parametrize("subject", QUESTIONS)
def test_the_script_and_the_command_give_the_jobs_model(subject, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cx.TrainedModel, "report", lambda *given, **more: None)
    rows, kind, changes = QUESTIONS[subject]
    upload = Upload("-it's.csv", TemporaryFile(tmp_path), {"separator": ";", "missing": ["-", "?"]})
    for path in (upload.file.path, upload.name):
        rows.to_csv(path, sep=";", decimal=",", index=False)
    table = Table(upload, open_upload(upload))
    question = table.propose("y", kind)
    job = table.job(type(question)(**vars(question) | changes), {"n_candidates": 1})
    assert subject in job.keywords

    def answers(fit):
        said = fit.forecast() if subject == "series" else fit.predict(table.read.frame)
        return fit.performance, fit.classes, np.asarray(said).tolist()

    expected = answers(job.run(UNWATCHED))
    exec(job.script(None), {})
    assert answers(cx.load("model.cx")) == expected
    (tmp_path / "model.cx").unlink()
    assert shell(*shlex.split(job.command(None))[1:])[0] == 0
    assert answers(cx.load("model.cx")) == expected


@given(st.lists(st.text(min_size=1), min_size=2, max_size=4, unique=True))
def test_a_formula_can_name_any_column(names):
    formula = read_formula(f"{quoted(names[0])} ~ {' + '.join(map(quoted, names[1:]))}", names)
    assert [*formula.outcome.sources, *formula.sources] == names


def test_a_shell_runs_nothing_that_a_user_named():
    name = "$(echo ran) `echo ran`; 'x' \"y\"\n*"
    command = Job(Upload(name, file=object()), name, {"positive": name}).command(None)
    echoing = f"circumflex() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.run(["sh", "-c", echoing], capture_output=True, text=True).stdout
    assert words.split("\0")[:6] == ["auto", name, "--formula", name, "--positive", name]


def test_a_stopped_run_is_the_run_of_as_many_models():
    shown = []
    watcher = cx.Watcher(shown.append, lambda: len(shown) == 2)
    table = made_up()[["a", "b", "event"]]
    stopped = cx.auto("event ~ .", table, n_candidates=50, watcher=watcher)
    whole = cx.auto("event ~ .", table, n_candidates=2)
    assert stopped.predict_proba(table).equals(whole.predict_proba(table))
    assert [len(rows) for rows in shown] == [1, 2]
    assert [row["weight"] for row in shown[-1]] == whole.leaderboard["weight"].tolist()
    assert {"model", *whole.leaderboard} - shown[-1][0].keys() == {"adds"}
    with pytest.raises(cx.CircumflexError, match="watcher must be a Watcher"):
        cx.auto("event ~ .", table, watcher=print)


def test_a_message_names_the_pages_controls():
    parts = keyword("day_first", True), keyword("skip_lines", [4, 9]), keyword("groups", "id")
    with worded_by(on_the_page):
        found = remark(" or ".join([*parts, keyword("sheet"), control_of(gap=2)]))
    assert found["text"] == (
        "“Day first” or “Skip line: 4, 9” or “Keep together the rows of one: id” or “Sheet” or "
        "the command line's --gap 2"
    )
    assert found["asks"] == {
        "day_first": [[True, "Day first"]],
        "skip_lines": [[[4, 9], "Skip line: 4, 9"]],
        "sheet": [],
    }
