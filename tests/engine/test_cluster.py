"""A real Dask scheduler, with two worker processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from sklearn.base import clone

import circumflex as cx
from tests.engine.slow import SlowKnn, jobs_done, wait_for_jobs
from tests.support import ROOT, cv, made_up, stores

TABLE, FORMULA = made_up(), "event ~ a + b + colour"


@pytest.fixture
def address():
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True
    ) as cluster:
        where = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", where]
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [
            subprocess.Popen(command + options, cwd=ROOT, stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            with Client(where) as client:
                client.wait_for_workers(2, timeout=120)
            yield where
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_results_equal_the_local_ones(address, shell):
    methods, keywords = (
        ["glm", "ranger"],
        {"control": cv(), "preprocess": "scale", "tune_length": 2},
    )
    local = cx.compare(FORMULA, TABLE, methods, **keywords)
    with Client(address), joblib.parallel_config(backend="dask"):
        remote = cx.compare(FORMULA, TABLE, methods, **keywords)
    for name in methods:
        pd.testing.assert_frame_equal(remote.fits[name].predictions, local.fits[name].predictions)
    command = ["train", "dataset:iris", "--target", "Species", "--method", "knn", "--json"]
    assert json.loads(shell(*command, "--scheduler", address)[1]) == json.loads(shell(*command)[1])


def test_a_worker_killed_in_mid_run_changes_nothing(address):
    with ThreadPoolExecutor(1) as background:
        running = background.submit(cx.train, FORMULA, TABLE, SlowKnn(0.1), scheduler=address)
        while len(set(jobs_done())) < 2:
            wait_for_jobs(len(jobs_done()) + 1)
        os.kill(int(jobs_done()[0]), signal.SIGKILL)
        assert not running.done()
        remote = running.result(timeout=180)
    assert str(os.getpid()) not in jobs_done()
    pd.testing.assert_frame_equal(remote.results, cx.train(FORMULA, TABLE, "knn").results)


def test_an_unreachable_scheduler_gets_a_message(shell, monkeypatch):
    monkeypatch.setattr("circumflex.engine.cluster.CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        status, _, errors = shell(
            "train",
            "dataset:iris",
            "--target",
            "Species",
            "--method",
            "lda",
            "--scheduler",
            address,
        )
    assert status == 2 and f"Cannot reach a Dask scheduler at '{address}'" in errors


def test_a_cluster_of_one_thread_runs_every_search_and_smote():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster),
    ):
        for search in ("grid", "random", "race", "bayes"):
            keywords = {"control": cv(4, sampling="smote", search=search), "tune_length": 5}
            with joblib.parallel_config(backend="dask"):
                remote = cx.train(FORMULA, TABLE[:101], "knn", time_limit=600, **keywords)
            local = cx.train(FORMULA, TABLE[:101], "knn", **keywords)
            pd.testing.assert_frame_equal(remote.results, local.results)


def test_the_users_own_client_does_the_jobs_and_stays_open():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        with Client(cluster, set_as_default=False) as client:
            theirs = client.submit(abs, -7)
            remote = cx.train(FORMULA, TABLE, "lda", control=cv(), scheduler=client)
            assert cluster.workers[0].state.executed_count > 1
            trainer = clone(cx.Trainer("lda", control=cv(), scheduler=client))
            assert trainer.fit(TABLE[["a", "b"]], TABLE["event"]).scheduler is client
            assert client.status == "running" and theirs.result() == 7
        with pytest.raises(cx.CircumflexError, match="client is closed"):
            cx.train(FORMULA, TABLE, "lda", scheduler=client)
    assert remote.performance == cx.train(FORMULA, TABLE, "lda", control=cv()).performance


class Dying(WorkerPlugin):
    """Kills one worker as it starts its second job."""

    def __init__(self, victim):
        self.victim, self.n_started = victim, 0

    def setup(self, worker):
        self.is_victim = worker.address == self.victim

    def transition(self, key, start, finish, **more):
        self.n_started += finish == "executing"
        if self.is_victim and self.n_started == 2:
            os.kill(os.getpid(), signal.SIGKILL)


def blended(**running):
    return cx.auto(FORMULA, TABLE, n_candidates=3, control=cv(4), **running).predict_proba(TABLE)


def forecast(**running):
    roles = {"time": "month", "series": "store", "horizon": 3}
    return cx.auto("sales ~ 1", stores(), n_candidates=3, **roles, **running).forecast()


def imputed(**running):
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index % 4 == 0))
    fit = cx.train(FORMULA, table, "glm", preprocess="multipleImpute", control=cv(8), **running)
    return fit.predictions


@pytest.mark.parametrize("work", [blended, forecast, imputed])
def test_auto_forecasts_and_imputation_outlive_a_worker(work, address):
    with Client(address, set_as_default=False) as client:
        client.register_plugin(Dying(min(client.nthreads())))
        remote = work(scheduler=client)
        assert len(client.nthreads()) == 1
    pd.testing.assert_frame_equal(remote, work())
