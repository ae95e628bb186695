"""`auto` on real tables, on one thread: its test loss, its printed loss and its time.

Usage: python -m benchmarks.quality FOLDER [--seconds 5 30] [--peer LOSSES.json] [--only NAME ...]

FOLDER holds NAME.csv.gz, and tables.json with each table's `name`, `target` and `task` (two, many
or number). The loss is 1 - AUC, the log loss or the RMSE, on the last 30% of a fixed shuffle.
LOSSES.json has another system's loss for each name, under "losses" and then "autogluon".
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn import metrics
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

METRICS = {"two": "ROC", "many": "logLoss", "number": "RMSE"}


def split(folder, table):
    data = pd.read_csv(folder / f"{table['name']}.csv.gz")
    for name in data.select_dtypes(exclude="number"):
        is_date = name.endswith("date")
        data[name] = pd.to_datetime(data[name]) if is_date else data[name].astype(object)
    data = data.iloc[np.random.default_rng(0).permutation(len(data))].reset_index(drop=True)
    y, cut = data.pop(table["target"]), int(0.7 * len(data))
    return data[:cut], y[:cut], data[cut:], y[cut:]


def loss_on(fit, task, new, truth):
    if task == "number":
        return metrics.root_mean_squared_error(truth, fit.predict(new))
    shares = fit.predict_proba(new)
    if task == "two":
        return 1 - metrics.roc_auc_score(truth == fit.positive, shares[fit.positive])
    shares = shares.reindex(columns=truth.unique(), fill_value=0)
    own = shares.to_numpy()[np.arange(len(truth)), shares.columns.get_indexer(truth)]
    return -np.log(own.clip(1e-15)).mean()


def score(folder, table, seconds):
    """The test loss, the printed loss, the seconds, and the number of models tried."""
    (x, y, new, truth), task = split(folder, table), table["task"]
    started = time.monotonic()
    fit = cx.auto(x=x, y=y, metric=METRICS[task], n_jobs=1, time_limit=seconds, progress=False)
    taken, printed = time.monotonic() - started, fit.performance[METRICS[task]]
    printed = 1 - printed if task == "two" else printed
    return loss_on(fit, task, new, truth), printed, taken, len(fit.leaderboard)


def compile_kernels():
    iris = cx.load_dataset("iris")
    iris["long"], iris["few"] = iris["Sepal.Length"] > 6, np.resize(list("abcdef"), len(iris))
    for target in ("Species", "long", "Sepal.Width"):
        cx.auto(f"{target} ~ .", iris, n_candidates=16, n_jobs=1, progress=False)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 30])
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    tables = json.loads((given.folder / "tables.json").read_text())
    peer = json.loads(given.peer.read_text())["losses"]["autogluon"] if given.peer else {}
    compile_kernels()
    print_heading("Table", "Limit", "Seconds", "Models", "Test loss", "Printed / test", "/ peer")
    for seconds in given.seconds:
        ratios = []
        for table in (each for each in tables if each["name"] in (given.only or [each["name"]])):
            loss, printed, taken, n_models = score(given.folder, table, seconds)
            ratios.append((printed / loss, loss / peer.get(table["name"], np.nan)))
            cells = f"{taken:.1f}", n_models, f"{loss:.5g}", *(f"{r:.3f}" for r in ratios[-1])
            print_row(table["name"], f"{seconds:g}", *cells)
        means = (f"{geometric_mean(each):.3f}" for each in zip(*ratios, strict=True))
        print_row("Geometric mean", f"{seconds:g}", "", "", "", *means)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
