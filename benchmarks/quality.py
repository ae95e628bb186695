"""`auto` on one thread: its test loss, its printed loss and interval, and its time.

Usage: python -m benchmarks.quality FOLDER [--seconds 5 30] [--peer LOSSES.json] [--splits 5]
                                           [--only NAME_OR_KIND ...]
       python -m benchmarks.quality --simulated RUNS [--seconds 2]

FOLDER holds NAME.csv.gz, and tables.json with each table's `name`, `target`, `task` (two, many or
number) and, if it has one, `kind`. The loss is 1 - AUC, the log loss or the RMSE, on the last 30%
of a fixed shuffle. A table that names its `time` is trained with that alone, on nine tenths of its
periods and then on a tenth less for each further split. It is tested as far ahead as the printed
score looks: a tenth of the training periods. LOSSES.json has another system's loss on the first
split, for each name, under "losses" and then "autogluon".

An interval covers where it holds the test loss. A real table's test rows are so few that their own
noise lowers that share. With --simulated, tables are made up and have 20,000 test rows.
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
#: Each made-up table's task, training rows and columns.
SIMULATED = {
    "small, a number": ("number", 200, 8),
    "small, two classes": ("two", 300, 8),
    "wide, two classes": ("two", 100, 300),
    "ten classes": ("many", 600, 8),
    "ordinary, a number": ("number", 3000, 8),
}


def split(folder, table, number=0):
    data = pd.read_csv(folder / f"{table['name']}.csv.gz")
    for name in data.select_dtypes(exclude="number"):
        is_date = name.endswith("date")
        data[name] = pd.to_datetime(data[name]) if is_date else data[name].astype(object)
    data = data.iloc[np.random.default_rng(number).permutation(len(data))].reset_index(drop=True)
    y, trains = data.pop(table["target"]), data.index < int(0.7 * len(data))
    tests = ~trains
    if "time" in table:
        periods = data[table["time"]].rank(method="dense")
        last = periods.max() * (9 - number) // 10
        trains, tests = periods <= last, periods.between(last + 1, round(1.1 * last))
    return data[trains], y[trains], data[tests], y[tests]


def simulated(task, n_rows, n_columns, seed):
    """A curve, a product and some slopes; or classes about random centres."""
    rng = np.random.default_rng([seed, n_rows])
    x = rng.normal(size=(n_rows + 20_000, n_columns))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + x[:, 3:8].sum(axis=1) / 2
    y += rng.normal(size=len(x))
    if task == "two":
        y = np.where(y > 0.5, "yes", "no")
    elif task == "many":
        codes = rng.integers(10, size=len(x))
        x += 1.3 * rng.normal(size=(10, n_columns))[codes]
        y = np.array(list("abcdefghij"))[codes]
    x, y = pd.DataFrame(x).add_prefix("x"), pd.Series(y, name="y")
    return x[:n_rows], y[:n_rows], x[n_rows:], y[n_rows:]


def loss_on(fit, task, new, truth):
    if task == "number":
        return metrics.root_mean_squared_error(truth, fit.predict(new))
    shares = fit.predict_proba(new)
    if task == "two":
        return 1 - metrics.roc_auc_score(truth == fit.positive, shares[fit.positive])
    shares = shares.reindex(columns=truth.unique(), fill_value=0)
    own = shares.to_numpy()[np.arange(len(truth)), shares.columns.get_indexer(truth)]
    return -np.log(own.clip(1e-15)).mean()


def score(rows, task, seconds, **roles):
    x, y, new, truth = rows
    started = time.monotonic()
    fit = cx.auto(
        x=x, y=y, metric=METRICS[task], n_jobs=1, time_limit=seconds, progress=False, **roles
    )
    taken, loss = time.monotonic() - started, loss_on(fit, task, new, truth)
    _, *bounds = fit.corrected_performance().values()
    printed = np.array([fit.performance[METRICS[task]], *bounds])
    printed, *bounds = 1 - printed if task == "two" else printed
    return {
        "seconds": taken,
        "models": len(fit.leaderboard),
        "loss": loss,
        "printed": printed,
        "covers": min(bounds) <= loss <= max(bounds),
    }


def print_runs(label, seconds, runs):
    """The longest time, the first split's losses, and the printed ones of all splits."""
    runs = pd.DataFrame(runs)
    first = runs[runs["split"] == 0]
    # A perfect AUC on a few test rows is a loss of 0, which has no ratio.
    ratios = (runs["printed"] / runs["loss"]).loc[lambda each: each.between(0, np.inf, "neither")]
    print_row(
        label,
        f"{seconds:g}",
        f"{runs['seconds'].max():.1f}",
        f"{runs['models'].mean():.0f}",
        f"{first['loss'].item():.5g}" if len(first) == 1 else "",
        f"{geometric_mean(first['to peer']):.3f}" if first["to peer"].notna().all() else "",
        f"{geometric_mean(ratios):.3f}" if len(ratios) else "",
        f"{runs['covers'].sum()} of {len(runs)}",
    )


def score_tables(given, seconds):
    peer = json.loads(given.peer.read_text())["losses"]["autogluon"] if given.peer else {}
    runs = []
    for table in json.loads((given.folder / "tables.json").read_text()):
        name, kind = table["name"], table.get("kind")
        if given.only and not {name, kind} & set(given.only):
            continue
        for number in range(given.splits):
            rows = split(given.folder, table, number)
            run = score(rows, table["task"], seconds, time=table.get("time"))
            to_peer = run["loss"] / peer.get(name, np.nan)
            runs.append(run | {"name": name, "kind": kind, "split": number, "to peer": to_peer})
        print_runs(name, seconds, runs[-given.splits :])
    runs = pd.DataFrame(runs)
    for kind, own in runs.groupby("kind", sort=False):
        print_runs(f"Mean of '{kind}'", seconds, own)
    print_runs("Geometric mean", seconds, runs)
    if peer:
        worst = runs.loc[runs[runs["split"] == 0]["to peer"].idxmax(), "name"]
        print_runs(f"Worst: {worst}", seconds, runs[runs["name"] == worst])


def score_simulated(given, seconds):
    for name, (task, *shape) in SIMULATED.items():
        if not given.only or name in given.only:
            runs = [
                score(simulated(task, *shape, seed), task, seconds)
                | {"split": seed, "to peer": np.nan}
                for seed in range(given.simulated)
            ]
            print_runs(name, seconds, runs)


def compile_kernels():
    iris = cx.load_dataset("iris")
    iris["long"], iris["few"] = iris["Sepal.Length"] > 6, np.resize(list("abcdef"), len(iris))
    for target in ("Species", "long", "Sepal.Width"):
        cx.auto(f"{target} ~ .", iris, n_candidates=18, n_jobs=1, progress=False)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", type=Path, nargs="?")
    source.add_argument("--simulated", type=int)
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 30])
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    compile_kernels()
    print_heading(
        "Table", "Limit", "Seconds", "Models", "Test loss", "/ peer", "Printed / test", "Covered"
    )
    for seconds in given.seconds:
        (score_simulated if given.simulated else score_tables)(given, seconds)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
