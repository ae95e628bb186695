"""Running an exported model in the real engines, and comparing that with `predict`."""

import functools
import importlib.util
import os
import sqlite3
import warnings

import duckdb
import numpy as np
import pandas as pd
import pg8000.dbapi
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.results.prediction_table import Outputs

#: The socket of a server in which the user "postgres" needs no password.
POSTGRES_SOCKET = os.environ.get("CIRCUMFLEX_POSTGRES_SOCKET")
DIALECTS = ["duckdb", "sqlite", *(["postgres"] if POSTGRES_SOCKET else [])]
#: It has no build for the newest Python.
ONNX = ["onnx"] if importlib.util.find_spec("onnxruntime") else []
ENGINES = [*ONNX, *DIALECTS]
#: The same for a test's parameters, so that a run without PostgreSQL says so.
EACH_DIALECT = [
    "duckdb",
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.skipif(not POSTGRES_SOCKET, reason="no PostgreSQL")),
]
EACH_ENGINE = ["onnx", *EACH_DIALECT]
_POSTGRES_TYPES = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp", "m": "interval"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def cells_of(rows):
    return rows.astype(object).where(rows.notna(), None).to_numpy().tolist()


@functools.cache
def duckdb_connection():
    return duckdb.connect(config={"threads": 1})


def in_duckdb(query, rows, table):
    connection = duckdb_connection()
    connection.register("given_rows", rows)
    connection.execute(f"CREATE OR REPLACE TABLE {quoted(table)} AS SELECT * FROM given_rows")
    return connection.execute(query)


def in_sqlite(query, rows, table):
    connection, rows = sqlite3.connect(":memory:"), rows.copy()
    for name in rows.select_dtypes("timedelta"):
        rows[name] = rows[name].dt.total_seconds()
    rows.to_sql(table, connection, index=False)
    return connection.execute(query)


@functools.cache
def postgres_connection():
    connection = pg8000.dbapi.connect("postgres", unix_sock=POSTGRES_SOCKET)
    connection.autocommit = True
    return connection


def in_postgres(query, rows, table):
    def declared(name, dtype):
        if isinstance(dtype, pd.DatetimeTZDtype):
            return f"{quoted(name)} timestamptz"
        return f"{quoted(name)} {_POSTGRES_TYPES.get(dtype.kind, 'text')}"

    cursor, columns = postgres_connection().cursor(), map(declared, rows.columns, rows.dtypes)
    cursor.execute(f"DROP TABLE IF EXISTS pg_temp.{quoted(table)}")
    cursor.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({', '.join(columns)})")
    lines = "".join(
        ",".join("" if cell is None else quoted(str(cell)) for cell in row) + "\n"
        for row in cells_of(rows)
    )
    cursor.execute(f"COPY {quoted(table)} FROM STDIN CSV", stream=[lines])
    cursor.execute(query)
    return cursor


def run_query(dialect, query, rows, table="new"):
    run = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres}[dialect]
    cursor = run(query, rows, table)
    names = [column[0] for column in cursor.description]
    return pd.DataFrame(list(cursor.fetchall()), columns=names)


def as_input(values, kind):
    """A column as the manual says to give it."""
    if kind == "tensor(string)":
        return values.astype(object).map(str).where(values.notna(), "").to_numpy(object)
    if values.dtype.kind == "M":
        values = values - pd.Timestamp(0, tz=values.dt.tz)
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    return values.to_numpy(np.float64, na_value=np.nan)


def run_onnx(path, rows):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {each.name: as_input(rows[each.name], each.type) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True))).replace("", None)


def exported(engine, fit, rows, folder, **keywords):
    if engine != "onnx":
        query = fit.to_sql("new", engine, keep="row number", **keywords)
        found = run_query(engine, query, rows.assign(**{"row number": range(len(rows))}))
        return found.sort_values("row number").drop(columns="row number")
    fit.to_onnx(folder / "model.onnx", **keywords)
    return run_onnx(folder / "model.onnx", rows)


def predicted(fit, rows, **keywords):
    with warnings.catch_warnings(action="ignore", category=cx.CircumflexWarning):
        return Outputs.of(fit, **keywords).predict(rows).frame()


def assert_same_table(found, expected, what="", tolerance=1e-8):
    assert list(found) == list(expected), what
    for name in expected:
        own, other = found[name], expected[name].astype(object)
        if any(isinstance(cell, str) for cell in other):
            assert cells_of(own) == cells_of(other), f"{what}: {name}"
        else:
            numbers = [np.array(cells_of(each), dtype=np.float64) for each in (own, other)]
            assert_allclose(*numbers, tolerance, tolerance, err_msg=f"{what}: {name}")


def assert_exports(fit, rows, folder, engines=ENGINES, tolerance=1e-8, **keywords):
    expected = predicted(fit, rows, **keywords)
    for engine in engines:
        found = exported(engine, fit, rows, folder, **keywords)
        assert_same_table(found, expected, engine, tolerance)
