"""R's recorded answers, and data in the forms that the tests need."""

import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from circumflex.storage.packing import Packer, Unpacker
from circumflex.tables.column_types import describe_column
from circumflex.tables.encoding import encode, encode_column

ROOT = Path(__file__).parents[1]
REFERENCE = Path(__file__).parent / "reference"
#: Parameters under which the slower boosting methods fit in a moment.
QUICK = {
    "cforest": {"n_trees": 20},
    "lightgbm": {"early_stopping_rounds": 3, "learning_rate": 0.4},
    "ebm": {"early_stopping_rounds": 3, "learning_rate": 0.4},
    "mlpAdam": {"size": 8, "steps": 40},
    "gaussprARD": {"n_centres": 24, "max_iter": 5},
    "xgbTree": {
        "nrounds": 8,
        "eta": 0.3,
        "max_depth": 2,
        "subsample": 0.8,
        "colsample_bytree": 0.8,
    },
    "catboost": {"early_stopping_rounds": 2, "learning_rate": 0.5, "depth": 2},
}


@functools.cache
def reference(name="function_cases"):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def r_table(name):
    """A data set as R's read.csv saw it: every category's levels are sorted."""
    if name == "oj_blanked":
        return pd.read_csv(REFERENCE / "oj_blanked.csv.gz")
    table = cx.load_dataset(name)
    for column in table.select_dtypes("category"):
        table[column] = table[column].astype(table[column].cat.categories.dtype)
    return table


def dataset(table, outcome, indicators=True):
    """A table, or a bundled one's name, as the `Dataset` that a method sees."""
    table = cx.load_dataset(table) if isinstance(table, str) else table
    predictors = table.drop(columns=outcome)
    data = encode(pd.get_dummies(predictors, drop_first=True) if indicators else predictors)
    column = describe_column(table[outcome])
    y = encode_column(table[outcome], column)
    return replace(
        data,
        y=y.astype(np.int64) if column.levels else y,
        outcome=Classes(outcome, column.levels) if column.levels else Numbers(outcome),
    )


def control_for(case):
    """The resamples of a recorded case."""
    if "holdout_fold" in case:
        folds = np.array(case["holdout_fold"])
        return cx.TrainControl("cv", index=[np.flatnonzero(folds != k) for k in np.unique(folds)])
    return cx.TrainControl(case["resampling"], index=case.get("index"))


def is_installed(name):
    """False for a method whose extra is missing."""
    return bool(importlib.util.find_spec(getattr(get_method(name), "package", "") or "circumflex"))


def skip_without_extra(name):
    if not is_installed(name):
        pytest.skip(f"The extra that {name} needs is not installed.")


def cv(number=3, **more):
    return cx.TrainControl("cv", number=number, **more)


def made_up(n_rows=120, seed=0):
    """Three numbers and a category, with `amount`, `event` and `kind` to predict from them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 5, (n_rows, 3)), columns=["a", "b", "c"])
    table["colour"] = rng.choice(["red", "green", "blue"], n_rows)
    amount = 2 * table["a"] - table["b"] + (table["colour"] == "red") + rng.normal(size=n_rows)
    noisy = amount + rng.normal(size=n_rows)
    return table.assign(
        amount=amount,
        event=np.where(noisy > noisy.median(), "yes", "no"),
        kind=pd.qcut(noisy, 3, labels=["low", "middle", "high"]).astype(str),
    )


def messy(n_rows=200, seed=0):
    """Free text, a date, a category with 30 levels and one with gaps. All bear on `amount`."""
    rng = np.random.default_rng(seed)
    words = rng.choice(["good", "bad", "late", "cheap", "parcel", "very", "the"], (n_rows, 6))
    shop = rng.integers(30, size=n_rows)
    table = pd.DataFrame(
        {
            "review": [f"{' '.join(some)} unique{at}" for at, some in enumerate(words)],
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(700, size=n_rows), "D"),
            "shop": [f"shop {number}" for number in shop],
            "pool": rng.choice(np.array(["small", "large", None]), n_rows),
            "size": rng.normal(size=n_rows),
        }
    )
    signal = 2 * (words == "good").sum(axis=1) + 3 * (table["day"].dt.day_of_week > 4) + shop % 2
    amount = signal - 2 * table["pool"].isna() + table["size"] + rng.normal(size=n_rows) / 2
    return table.assign(amount=amount, event=np.where(amount > amount.median(), "yes", "no"))


QUESTIONS = {
    "regression": ("amount", {}),
    "two classes": ("event", {}),
    "many classes": ("kind", {}),
    "ordered classes": ("kind", {"levels": ["low", "middle", "high"]}),
    "quantiles": ("amount", {"task": "quantiles"}),
    "survival": ("Surv(exp(amount / 4), c > 1.8)", {}),
    "delayed entry": ("Surv(exp(amount / 4) * (b - 1) / 8, exp(amount / 4), c > 1.8)", {}),
    "competing risks": (
        "Surv(exp(amount / 4), (c > 1.8) + (sin(99 * amount) > .9))",
        {"positive": 1},
    ),
    "competing risks with delayed entry": (
        "Surv(exp(amount / 4) * (b - 1) / 8, exp(amount / 4), (c > 1.8) + (sin(99 * amount) > .9))",
        {"positive": 1},
    ),
}


def linear_method(problem):
    """A quick one, with nothing to tune."""
    if QUESTIONS[problem][0].startswith("Surv"):
        return "coxph"
    return {"quantiles": "rq", "regression": "lm"}.get(problem, "lda")


def train_on(table, name, problem, predictors="a + b + c + colour", **keywords):
    """Train a method on a `made_up` table, for one kind of outcome."""
    outcome, own = QUESTIONS[problem]
    outcome = "I(amount + 10)" if name == "glm.nb" else outcome
    formula = f"{outcome} ~ {'a' if get_method(name).max_predictors else predictors}"
    return cx.train(formula, table, name, **own, **keywords)


def logistic(n_rows, intercept=0.0, slope=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    return pd.DataFrame({"x": x, "y": (rng.logistic(size=n_rows) < intercept + slope * x) * 1})


def followed(n_rows, rate, seed=0):
    """Times `t` to an event `e`, whose log hazard rises by 0.8 with `x`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    event, left = rng.exponential(np.exp(-0.8 * x) / rate), rng.exponential(10, n_rows)
    return pd.DataFrame({"x": x, "t": np.minimum(event, left), "e": (event <= left) * 1})


def reloaded(fit, folder):
    fit.save(folder / "model.cx")
    return cx.load(folder / "model.cx")


def round_trip(value):
    """A copy of `value`, rebuilt from its state, all of which must be plain."""
    packer = Packer()
    state = packer.pack(value)
    assert not packer.foreign
    return Unpacker([array.copy(order="K") for array in packer.arrays]).unpack(state)


MONTHS = pd.date_range("2018-01-01", periods=60, freq="MS")


def stores(n_months=48, n_stores=4, seed=0):
    """Monthly sales of very different sizes, which follow the season and the price."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"store": list("abcdefgh")[:n_stores]})
    table = table.merge(pd.Series(MONTHS, name="month"), how="cross")
    table["price"] = rng.choice([8.0, 10.0], len(table))
    size = 10.0 ** (table.index // len(MONTHS) % 3 + 1)
    season = 0.2 * np.sin(table["month"].dt.month * np.pi / 6) - 0.1 * (table["price"] - 9)
    table["sales"] = size * np.exp(season + rng.normal(0, 0.03, len(table)))
    return table[table["month"] < MONTHS[0] + pd.DateOffset(months=n_months)]


@contextmanager
def running_app(*options, **environment):
    """`circumflex app` as a `process`, with the `address` that it printed."""
    command, environment = [sys.executable, "-m", "circumflex", "app"], os.environ | environment
    with subprocess.Popen(
        [*command, *options], stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stdout.readline())[0]
            yield SimpleNamespace(address=address, process=process)
        finally:
            process.send_signal(signal.SIGINT)
