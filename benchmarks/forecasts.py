"""`auto`'s forecasts of real series, on one thread: their loss, printed loss, cover and time.

Usage: python -m benchmarks.forecasts FOLDER [--seconds 10] [--origins 2] [--only NAME ...]
       python -m benchmarks.forecasts --many [--seconds 60]

FOLDER holds NAME.csv.gz, and tables.json with each table's `name`, `target`, `time`, `series`,
`horizon` and `season`. The table is forecast from its latest origins, a horizon apart, and the loss
is the mean MASE. Any peers.json has the losses of "ets" and "snaive" from two origins. The sources
of the tables that were measured are in docs/forecasting.md.

--many times a made-up table of 1,000 series of 120 months, and gives the peak memory.
"""

import argparse
import json
import resource
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

LEVEL = 0.9


def run(past, future, table, seconds):
    """The test loss, the printed loss, the share within the intervals, and the seconds."""
    target, roles = table["target"], {role: table[role] for role in ("time", "series", "horizon")}
    started = time.monotonic()
    fit = cx.auto(
        f"{target} ~ .", past, **roles, metric="MASE", time_limit=seconds, n_jobs=1, progress=False
    )
    made = fit.forecast(future.drop(columns=target), level=LEVEL)
    taken, truth, series = time.monotonic() - started, future[target], table["series"]
    in_order = past.sort_values(table["time"]).groupby(series)[target]
    scales = in_order.apply(lambda values: values.diff(table["season"]).abs().mean())
    loss = ((made["predicted"] - truth).abs().groupby(future[series]).mean() / scales).mean()
    return loss, fit.performance["MASE"], truth.between(made["lower"], made["upper"]).mean(), taken


def splits(rows, table, n_origins):
    """With more than two origins they lie closer, within the same two horizons."""
    back, horizon = rows[table["time"]].rank(method="dense", ascending=False), table["horizon"]
    for cut in np.linspace(horizon, 2 * horizon, n_origins).round():
        yield rows[back > cut], rows[(back <= cut) & (back > cut - horizon)]


def made_up(n_series, n_months):
    rng, months = np.random.default_rng(0), np.arange(n_months)
    waves = np.sin(2 * np.pi * (months / 12 + rng.random((n_series, 1))))
    walks = rng.normal(0.002, 0.02, (n_series, n_months)).cumsum(axis=1)
    noise = rng.normal(0, 0.08, (n_series, n_months))
    sales = np.exp(rng.normal(5, 1.5, (n_series, 1)) + 0.2 * waves + walks + noise)
    index = pd.MultiIndex.from_product(
        [range(n_series), pd.date_range("2010-01-01", periods=n_months, freq="MS")],
        names=["store", "month"],
    )
    return pd.DataFrame({"sales": sales.ravel()}, index).reset_index()


def many(seconds):
    table = {"target": "sales", "time": "month", "series": "store", "horizon": 12, "season": 12}
    loss, printed, covered, taken = run(*next(splits(made_up(1000, 132), table, 1)), table, seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print_heading("Limit", "Seconds", "Peak MB", "MASE", "Printed", "Covered")
    cells = f"{taken:.1f}", f"{peak:.0f}", f"{loss:.3f}", f"{printed:.3f}", f"{covered:.1%}"
    print_row(f"{seconds:g}", *cells)


def real(folder, seconds, n_origins, only):
    tables, peers = json.loads((folder / "tables.json").read_text()), {}
    if (folder / "peers.json").exists() and n_origins == 2:
        peers = json.loads((folder / "peers.json").read_text())["losses"]
    names = [name for name in ("ets", "snaive") if name in peers]
    against = (f"/ {name}" for name in names)
    print_heading("Table", "Seconds", "MASE", "Covered", "Printed / test", *against)
    ratios, shares = [], []
    for table in (each for each in tables if each["name"] in (only or [each["name"]])):
        rows = pd.read_csv(folder / f"{table['name']}.csv.gz", parse_dates=[table["time"]])
        runs = np.array([run(*split, table, seconds) for split in splits(rows, table, n_origins)])
        loss, printed, covered, _ = runs.mean(axis=0)
        rivals = (peers[name][table["name"]] for name in names)
        ratios.append((printed / loss, *(loss / rival for rival in rivals)))
        shares.append(covered)
        cells = f"{runs[:, 3].max():.1f}", f"{loss:.4f}", f"{covered:.1%}"
        print_row(table["name"], *cells, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    means = (f"{geometric_mean(each):.3f}" for each in zip(*ratios, strict=True))
    print_row("Mean", "", "", f"{np.mean(shares):.1%}", *means)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--many", action="store_true")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--origins", type=int, default=2)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    if given.many == (given.folder is not None):
        parser.error("give a FOLDER or --many")
    # This compiles the kernels.
    cx.auto("sales ~ .", made_up(3, 60), time="month", series="store", horizon=6, progress=False)
    if given.many:
        many(given.seconds or 60)
    else:
        real(given.folder, given.seconds or 10, given.origins, given.only)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
