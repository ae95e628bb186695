"""Time and peak memory as tables grow. Each measurement has a process of its own.

Usage: python -m benchmarks.sizes [rows] [wide] [runs] [predict] [impute] [auto]
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.workloads import print_heading, print_row, timed

ROWS = (10_000, 100_000, 1_000_000)
METHODS = ("lm", "glm", "glmnet", "rpart", "ranger", "gbm", "knn")
MOST_FOR_KNN = 100_000


def made_up(n_rows, n_columns=10):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(n_rows, n_columns)), copy=False).add_prefix("x")
    return x, x["x0"] + x["x1"] * x["x2"] + np.sin(2 * x["x3"]) + rng.normal(size=n_rows)


def train(method, x, y, **more):
    """Three folds and the default grid; for ranger, one mtry and 50 trees."""
    keywords = {"control": cx.TrainControl("cv", number=3), "n_jobs": 1, "progress": False}
    if method == "ranger":
        keywords |= {"params": {"n_trees": 50, "split_rule": "gini"}, "tune_length": 1}
    return cx.train(x, y if method == "lm" else y > 0, method, **keywords | more)


def training(method, n_rows, n_columns=10, more=None):
    train(method, *made_up(300, min(n_columns, 1200)))
    x, y = made_up(n_rows, n_columns)
    return timed(lambda: train(method, x, y, **more or {}))[0]


def predicting(method, n_rows):
    fit, new = train(method, *made_up(10_000)), made_up(n_rows)[0]
    fit.predict(new[:1])
    return min(timed(lambda: fit.predict(new))[0] for _ in range(20 if n_rows == 1 else 1))


def imputing(n_rows):
    x = made_up(n_rows, 20)[0]
    x = x.mask(np.random.default_rng(1).random(x.shape) < 0.05)
    return timed(lambda: cx.Preprocess("knnImpute").fit_transform(x))[0]


def blending(n_rows, seconds):
    small, (x, y) = made_up(300, 20), made_up(n_rows, 20)
    cx.auto(small[0], small[1] > 0, n_candidates=12, progress=False)
    return timed(lambda: cx.auto(x, y > 0, seconds, progress=False))[0]


def with_peak(measure, *arguments):
    return measure(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(measure, *arguments):
    """Seconds, and the process's peak resident memory, as a table's cell."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, megabytes = fresh.submit(with_peak, measure, *arguments).result()
    return f"{seconds:.3g} s, {megabytes:,.0f} MB"


def rows():
    print_heading("Method", *(f"{n_rows:,} rows" for n_rows in ROWS))
    for method in METHODS:
        sizes = [n for n in ROWS if method != "knn" or n <= MOST_FOR_KNN]
        cells = [measured(training, method, n_rows) for n_rows in sizes]
        print_row(method, *cells, *[""] * (len(ROWS) - len(cells)))


def wide():
    print_heading("Method", "200 rows, 20,000 columns")
    for method in ("glmnet", "pls", "ranger"):
        print_row(method, measured(training, method, 200, 20_000))


def runs():
    print_heading("glmnet on 100,000 rows", "Time and memory")
    for number, length in ((3, 3), (30, 3), (3, 10)):
        more = {"control": cx.TrainControl("cv", number=number), "tune_length": length}
        label = f"{number} folds, {length**2} candidates"
        print_row(label, measured(training, "glmnet", 100_000, 10, more))


def predict():
    print_heading("Method", "One row", "1,000,000 rows")
    for method in METHODS:
        print_row(method, *(measured(predicting, method, n_rows) for n_rows in (1, 1_000_000)))


def impute():
    print("knnImpute, 100,000 rows by 20 columns, 5% missing:", measured(imputing, 100_000))


def auto():
    print("auto, 1,000,000 rows by 20 columns, limit 120 s:", measured(blending, 1_000_000, 120))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, wide, runs, predict, impute, auto)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
