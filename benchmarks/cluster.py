"""One thread, two, and a local Dask cluster of two workers, of which one is then killed in mid-run.

Each run must give the same predictions. It needs the extra `dask`.
Usage: python -m benchmarks.cluster
"""

import os
import signal
import threading
import warnings
from functools import partial

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import circumflex as cx
from benchmarks.workloads import print_heading, print_row, timed

CHURN = cx.load_dataset("churn")


def forest(**running):
    return cx.train("Class ~ .", cx.load_dataset("sonar"), "ranger", **running).predictions


def auto(**running):
    return cx.auto("churn ~ .", CHURN, n_candidates=8, **running).predict_proba(CHURN)


def forecast(**running):
    rng, months = np.random.default_rng(0), pd.date_range("2015", periods=96, freq="MS")
    sales = pd.MultiIndex.from_product([range(200), months], names=["shop", "month"]).to_frame(
        False
    )
    season = np.sin(sales["month"].dt.month * np.pi / 6)
    sales["sold"] = rng.poisson(rng.uniform(20, 200, 200)[sales["shop"]] * (1 + season / 3))
    roles = {"time": "month", "series": "shop", "horizon": 12}
    return cx.auto("sold ~ 1", sales, n_candidates=6, **roles, **running).forecast()


def imputation(**running):
    table = cx.load_dataset("concrete")
    missing = np.random.default_rng(0).random(table.shape) < 0.1
    table = table.mask(missing & (table.columns != "compressive_strength"))
    formula = "compressive_strength ~ ."
    return cx.train(formula, table, "lm", preprocess="multipleImpute", **running).predictions


def measure(work):
    """Workers start afresh for each, and do the work once before they are timed."""
    expected = work(n_jobs=1)
    runs = [timed(partial(work, n_jobs=n_jobs)) for n_jobs in (1, 2)]
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        on_cluster = partial(work, scheduler=client)
        on_cluster()
        runs.append(timed(on_cluster))
        victim = min(client.run(os.getpid).values())
        killer = threading.Timer(runs[-1][0] / 3, os.kill, [victim, signal.SIGKILL])
        killer.start()
        runs.append(timed(on_cluster))
        assert killer.finished.is_set(), "The run ended before the worker was killed."
    for _, found in runs:
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    return [f"{seconds:.1f} s" for seconds, _ in runs]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_heading("Work", "One thread", "Two threads", "Two workers", "One is killed")
    for each in (forest, auto, forecast, imputation):
        print_row(each.__name__, *measure(each))
