"""What the service answers, and what it refuses."""

import asyncio
import json
import threading

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.running import ThreadPool
from circumflex.results.prediction_table import Outputs
from circumflex.results.trained import record_of
from circumflex.serving.server import application
from circumflex.serving.service import model_routes
from tests.support import QUESTIONS, QUICK, cv, linear_method, made_up, messy, reloaded, train_on

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")


class Service:
    """A model's routes, which answer in this process."""

    def __init__(self, routes):
        self.transport = httpx.ASGITransport(application(routes, "127.0.0.1"))

    async def send(self, path="/predict", **more):
        method = "POST" if {"json", "content"} & set(more) else "GET"
        async with httpx.AsyncClient(transport=self.transport) as client:
            return await client.request(method, f"http://localhost{path}", **more)

    def __call__(self, *path, **more):
        return asyncio.run(self.send(*path, **more))


@pytest.fixture(scope="module")
def served():
    with ThreadPool() as pool:
        yield lambda fit, **asked: Service(
            model_routes(record_of(fit), Outputs.of(fit, **asked), pool)
        )


def every_type(n_rows, seed):
    table, rng = messy(n_rows, seed), np.random.default_rng(seed)
    return table.assign(
        paid=table["amount"] > 4,
        code=pd.Categorical(rng.choice([1, 2, 10], n_rows)),
        zip=rng.choice(["01", "1", "002"], n_rows),
        price=[f"${each:,.2f}" for each in rng.uniform(500, 3000, n_rows)],
        due=(table["day"] + pd.Timedelta(days=9)).dt.strftime("%d/%m/%Y"),
        seen=table["day"].dt.tz_localize("Europe/Paris") + pd.Timedelta(hours=23),
        shop=table["shop"].mask(table.index == 0, "Rarely Seen Ltd"),
    ).drop(columns="event")


def as_rows(table):
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))


TABLE = every_type(200, 0)
(ROW,) = as_rows(TABLE[1:2])


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    steps = {"preprocess": ["dateParts", "tfidf", "unknown"], "control": cv(), "tune_length": 1}
    members = [
        cx.train("amount ~ .", TABLE, name, params=QUICK.get(name), **steps)
        for name in ("glmnet", "lightgbm")
    ]
    return reloaded(cx.stack(members), tmp_path_factory.mktemp("blend"))


@pytest.fixture(scope="module")
def ask(served, blend):
    return served(blend)


def test_each_row_gets_what_predict_gives_alone_or_among_others(ask, blend):
    new = every_type(24, 1).astype({"paid": object, "code": object})
    for at, name in enumerate(blend.predictors):
        new.loc[at, name] = None
    new.loc[20, ["shop", "code"]] = "a new shop", 7
    rows, expected = as_rows(new), blend.predict(new)
    together = ask(json={"rows": rows}).json()
    found = pd.DataFrame(together["predictions"], dtype=float)["predicted"]
    assert_allclose(found, expected, atol=1e-9)
    assert 0 < expected.isna().sum() < 10
    failed = {each["row"] for each in together["problems"] if not each["predicted"]}
    assert failed == set(np.flatnonzero(expected.isna()))
    for at, row in enumerate(rows):
        alone = ask(json={"rows": [row]}).json()
        assert alone["predictions"] == [pytest.approx(together["predictions"][at])]
        own = [each | {"row": 0} for each in together["problems"] if each["row"] == at]
        assert alone["problems"] == own
    about = [each["message"] for each in together["problems"] if each["row"] == 20]
    assert "'shop' has a level that training never saw" in about


def test_a_label_that_looks_like_a_number_may_be_sent_as_either(ask):
    cells = [(1, "1"), ("1", 1), (1.0, 1.0), (True, "1"), (1, "01")]
    answer = ask(json={"rows": [ROW | {"code": a, "zip": b} for a, b in cells]}).json()
    assert answer["predictions"][:2] == answer["predictions"][1:3]
    assert {each["row"] for each in answer["problems"]} == {3}


@pytest.mark.parametrize("problem", QUESTIONS)
def test_every_kind_of_outcome_has_the_commands_columns(served, shell, tmp_path, problem):
    method = linear_method(problem)
    fit = reloaded(train_on(made_up(), method, problem, control=cv(), tune_length=1), tmp_path)
    new = made_up(4, 1).assign(a=[1, None, 2, 3])
    new.to_csv(tmp_path / "new.csv", index=False)
    shell("predict", tmp_path / "model.cx", tmp_path / "new.csv", "--output", tmp_path / "out.csv")
    ask = served(fit)
    answer = ask(json={"rows": as_rows(new)}).json()
    found, written = pd.DataFrame(answer["predictions"]), pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(found.fillna(np.nan), written, check_dtype=False)
    assert answer["problems"] == [{"row": 1, "message": "'a' is missing", "predicted": False}]
    described = ask("/openapi.json").json()["components"]["schemas"]["Prediction"]
    assert ask("/schema").json()["outputs"] == described["required"] == list(written)


@pytest.mark.parametrize("labels", [(False, True), (2, 10), (0.5, 1.5), ("1", "01")])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_a_predicted_class_keeps_its_type(served, labels, dtype):
    table = pd.DataFrame({"a": range(20), "y": pd.Series(np.repeat(labels, 10), dtype=dtype)})
    ask = served(cx.train("y ~ a", table, "lda", task="classification", control="none"))
    for cells in ([0, 19], [0, 19, None]):
        answer = ask(json={"rows": [{"a": a} for a in cells]}).json()["predictions"]
        assert [repr(each["predicted"]) for each in answer[:2]] == list(map(repr, labels))


def test_an_interval_on_the_original_scale_and_an_answer_that_overflows(served):
    fit = cx.train("log(c) ~ a + b", made_up(), "lm", control=cv())
    far = 1e90 * np.sign(fit.coefficient_table().loc["a", "estimate"])
    rows = [{"a": 2, "b": 3}, {"a": far, "b": 3}]
    answer = served(fit, original_scale="mean", level=0.8)(json={"rows": rows}).json()
    bounds = fit.predict_interval(rows[0], 0.8, original_scale="mean").iloc[0].to_dict()
    middle = fit.predict(rows[0], original_scale="mean").item()
    assert answer["predictions"][0] == pytest.approx({"predicted": middle, **bounds})
    assert answer["predictions"][1]["predicted"] is None
    assert "'predicted' is not a finite number" in [each["message"] for each in answer["problems"]]
    with pytest.raises(cx.CircumflexError, match="support a level of at most"):
        served(fit, level=0.999)


def body(**cells):
    """A good row and then one with these cells, which are JSON text."""
    more = "".join(f', "{name}": {cell}' for name, cell in cells.items())
    return f'{{"rows": [{json.dumps(ROW)}, {json.dumps(ROW)[:-1]}{more}}}]}}'


REFUSED = {
    "empty": ("", 400, "not JSON"),
    "cut off": (body()[:-9], 400, "line 1, column"),
    "UTF-16": (body().encode("utf-16"), 400, "not UTF-8"),
    "NaN": (body(size="NaN"), 400, "A missing value is null"),
    "digits": (body(size="9" * 5000), 400, "thousands of digits"),
    "deep": (body(other="[" * 14 + "]" * 14), 400, "over 16 deep"),
    "very deep": ("[" * 100_000, 400, "over 16 deep"),
    "bytes": (" " * 10_000_001, 413, "10,000,000 bytes"),
    "rows": (json.dumps({"rows": [{}] * 10_001}), 422, "limit of 10,000"),
    "no rows": (json.dumps([ROW]), 422, "list of rows"),
    "no object": ('{"rows": [[1]]}', 422, "object of named cells"),
    "absent": ('{"rows": [{"review": "good"}]}', 422, "'day' is absent"),
    "many faults": (json.dumps({"rows": [{}] * 500}), 422, "over 100 problems"),
    "text for a number": (body(size='"3"'), 422, "row 1, 'size' must be a number"),
    "true for a number": (body(size="true"), 422, "not this JSON boolean"),
    "two for a boolean": (body(paid="2"), 422, "true or false"),
    "list": (body(shop="[1]"), 422, "not this JSON array"),
    "overflow": (body(size="1e999"), 422, "beyond"),
    "long integer": (body(size="9" * 400), 422, "beyond"),
    "surrogate": (body(review='"\\ud800"'), 422, "surrogate"),
    "no date": (body(day='"2024-02-30"'), 422, "row 1, 'day' cannot be read as a date"),
    "year 1": (body(seen='"0001-01-01T00:00:00+09:00"'), 422, "'seen' cannot be read as a date"),
    "year 0": (body(day='"0000-01-01"'), 422, "'day' cannot be read as a date"),
    "year 0 as text": (body(due='"0000-01-01"'), 422, "'due' cannot be read as a date"),
    "no amount": (body(price='"dear"'), 422, "'price' cannot be read as a number"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_refused_with_its_cause(ask, case):
    content, status, words = REFUSED[case]
    answer = ask(content=content)
    assert answer.status_code == status and words in answer.json()["error"]


def test_what_lies_just_within_the_limits_is_answered(ask):
    assert ask(content=body(other="[" * 13 + "]" * 13).ljust(10_000_000)).status_code == 200
    assert ask(content=body().encode("utf-8-sig")).status_code == 200
    assert ask(json={"rows": []}).json() == {"predictions": [], "problems": []}


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    st.datetimes().map(str),
    st.from_regex(r"[$-]?\d{1,4}([,./-]\d{1,4}){0,2}%?", fullmatch=True),
)


@given(st.sampled_from(sorted(ROW)), st.lists(CELLS, min_size=2, max_size=3))
def test_no_cell_breaks_it_or_changes_how_another_is_read(ask, name, cells):
    rows = [ROW | {name: cell} for cell in cells]
    together, *alone = (ask(json={"rows": some}) for some in (rows, *([row] for row in rows)))
    assert together.status_code == max(each.status_code for each in alone) < 500
    if together.status_code == 200:
        expected = [pytest.approx(each.json()["predictions"][0]) for each in alone]
        assert together.json()["predictions"] == expected


def test_the_schema_has_the_columns_but_no_rare_label(ask, blend):
    columns = {each["name"]: each for each in ask("/schema").json()["columns"]}
    assert list(columns) == blend.predictors and columns["code"]["levels"] == [1, 2, 10]
    assert [columns[name]["type"] for name in ("day", "paid", "review")] == [
        "date",
        "boolean",
        "text",
    ]
    document = ask("/openapi.json")
    assert document.json()["components"]["schemas"]["Row"]["required"] == blend.predictors
    assert "Rarely" not in document.text + str(columns) and "shop 1" in document.text


def test_other_paths_methods_and_hosts_are_refused_in_json(ask):
    assert "POST /predict, GET /schema" in ask("/").json()["error"]
    assert (ask("/predict").status_code, ask("/predict").headers["allow"]) == (405, "POST")
    hosts = {"localhost:8000": 200, "[::1]:80": 200, "elsewhere.test": 421, "[": 421}
    assert {host: ask("/health", headers={"host": host}).status_code for host in hosts} == hosts


SECRET = 123456


class Fussy(cx.Step):
    def transform(self, data):
        if (data.x == SECRET).any():
            raise KeyError(data.x.max())
        return data


def test_a_failure_is_logged_without_its_cell_and_the_service_goes_on(served, capsys):
    ask = served(cx.train("amount ~ a", made_up(), "lm", preprocess=Fussy(), control="none"))
    assert [ask(json={"rows": [{"a": a}]}).status_code for a in (SECRET, 2)] == [500, 200]
    logged = capsys.readouterr().err
    assert "KeyError" in logged and "in transform" in logged and str(SECRET) not in logged


def test_health_and_other_rows_are_answered_while_a_request_runs(served):
    started, finish = threading.Event(), threading.Event()

    class Slow(cx.Step):
        def transform(self, data):
            if (data.x == 99).any():
                started.set()
                assert finish.wait(10)
            return data

    async def statuses():
        slow = asyncio.create_task(ask.send(json={"rows": [{"a": 99}]}))
        await asyncio.to_thread(started.wait, 10)
        answers = [await ask.send("/health"), await ask.send(json={"rows": [{"a": 1}]})]
        finish.set()
        return [each.status_code for each in (*answers, await slow)]

    ask = served(cx.train("amount ~ a", made_up(), "lm", preprocess=Slow(), control="none"))
    assert asyncio.run(statuses()) == [200, 200, 200]
