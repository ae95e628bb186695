"""JSON, JSON Lines and SQLite give the table that a CSV file of the same rows gives."""

import gzip
import io
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from tests.support import made_up
from tests.tables.support import cells, read

pytestmark = pytest.mark.filterwarnings("error")

TABLE = pd.DataFrame(
    {
        "zip": ["01234", "90210", "00501"],
        "size": [1.234, None, 0.1 + 0.2],
        "day": ["2024-03-01", "2024-03-02", None],
        "town": ["Łódź", "a, b", "Ulm"],
    }
)
ROWS = TABLE.astype(object).where(TABLE.notna(), None).to_dict("records")
COLUMNS = {name: [row[name] for row in ROWS] for name in TABLE}
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in ROWS)


def database(path, **tables):
    with closing(sqlite3.connect(path)) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False)
    return path


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS, indent=2),
        json.dumps({"count": 3, "page": {"next": None}, "data": ROWS}),
        json.dumps(COLUMNS),
        json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
        LINES,
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode()),
    ],
)
def test_json(content):
    pd.testing.assert_frame_equal(read(content), read(TABLE.to_csv(index=False)), check_exact=True)


def test_nested_objects_are_dotted_columns():
    rows = [{"id": 2**60 + 1, "at": {"geo": {"lat": 1.5}, "ok": True}}, {"at": None, "n": 4}]
    table = read(json.dumps(rows))
    assert {name: cells(column) for name, column in table.items()} == {
        "id": [str(2**60 + 1), None],
        "at.geo.lat": [1.5, None],
        "at.ok": [True, None],
        "n": [None, 4],
    }
    assert read('{"a": 1, "b": {"c": "x"}}').to_dict("list") == {"a": [1], "b.c": ["x"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[]", "empty"),
        ('// exported today\n[\n{"a": 1}\n]', "JSON file.*line 1"),
        ("[{}]", "empty"),
        ("[[1, 2], [3, 4]]", "not a table"),
        (TABLE.to_json(orient="split"), "not a table"),
        (TABLE.to_json(orient="index"), "not a table"),
        ('{"a": 1}\n{"a": 2}\n{"a": \n', "JSON file.*line 4"),
        (b"SQLite format 3\0" + bytes(range(200)), "SQLite database"),
    ],
)
def test_what_is_no_table_is_refused(content, cause):
    with pytest.raises(CircumflexError, match=cause):
        read(content)


def test_sqlite_whatever_types_its_columns_declare(tmp_path):
    as_imported = pd.read_csv(io.StringIO(TABLE.to_csv(index=False)), dtype=str)
    for name, table in {"typed": TABLE, "text": as_imported.fillna("")}.items():
        path = database(tmp_path / f"{name} #1?.db", **{'my "rows"': table})
        for found in (cx.read_table(path), read(gzip.compress(path.read_bytes()))):
            pd.testing.assert_frame_equal(found, read(TABLE.to_csv(index=False)))


def test_one_of_several_tables_is_chosen_as_a_sheet_is(tmp_path):
    about, rows = pd.DataFrame({"locale": ["en"]}), made_up()
    path = database(tmp_path / "t.db", about=about, unused=rows[:0], rows=rows)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE VIEW few AS SELECT a FROM rows LIMIT 3")
    with pytest.warns(CircumflexWarning, match="table 'rows'. For 'about', 'few', give sheet="):
        assert cx.read_table(path).shape == rows.shape
    assert list(cx.read_table(path, sheet=1)) == ["locale"]
    assert cx.read_table(path, sheet="few")["a"].tolist() == rows["a"][:3].tolist()
    with pytest.raises(CircumflexError, match="Did you mean 'rows'"):
        cx.read_table(path, sheet="rowz")


def test_a_database_is_left_as_it_was_and_its_latest_rows_are_read(tmp_path):
    path = tmp_path / "t.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1), (2);"
        )
        assert cx.read_table(path)["x"].tolist() == [1, 2]
    before = path.read_bytes()
    assert len(cx.read_table(path)) == 2
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_on_the_command_line(shell, tmp_path):
    rows = made_up()
    path = database(tmp_path / "t.db", other=rows[:5], rows=rows)
    model, new, output = tmp_path / "model.cx", tmp_path / "new.ndjson", tmp_path / "out.csv"
    rows.to_json(new, orient="records", lines=True, double_precision=15)
    options = "--formula", "amount ~ a + colour", "--method", "lm", "--resampling", "none"
    assert shell("train", path, "--sheet", "rows", *options, "--save", model)[0] == 0
    assert shell("predict", model, new, "--output", output)[0] == 0
    expected = cx.train("amount ~ a + colour", rows, "lm", control="none").predict(rows)
    assert pd.read_csv(output)["predicted"].tolist() == pytest.approx(expected.tolist())
