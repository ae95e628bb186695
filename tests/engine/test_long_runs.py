"""Checkpoints, time limits and Ctrl-C."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import circumflex as cx
from circumflex import CircumflexError
from tests.engine.slow import SlowKnn, jobs_done, wait_for_jobs
from tests.support import ROOT, cv, made_up

N_JOBS = 30


def train(seconds=0.05, table=None, **more):
    table = made_up() if table is None else table
    return cx.train("event ~ a + b", table, SlowKnn(seconds), **{"control": cv(10), **more})


def start(arguments):
    code = f"from tests.engine.test_long_runs import train; train({arguments})"
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stderr=subprocess.PIPE)


@pytest.mark.parametrize("moment", [1, 12, 24])
def test_a_killed_run_resumes_to_the_same_result(moment, tmp_path):
    folder = tmp_path / "checkpoint"
    with start(f"checkpoint={str(folder)!r}, n_jobs=1") as process:
        wait_for_jobs(moment)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    kept, before = len(list(folder.glob("*/*.npz"))), len(jobs_done())
    resumed = train(checkpoint=folder)
    assert kept >= moment - 1
    assert len(jobs_done()) - before == N_JOBS - kept
    unbroken = train(0)
    pd.testing.assert_frame_equal(resumed.results, unbroken.results, check_exact=True)
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions, check_exact=True)


@pytest.mark.parametrize(
    "change",
    [
        {"table": made_up().assign(b=lambda table: table["b"].mask(table.index == 77, 0))},
        {"seed": 1},
        {"preprocess": "scale"},
        {"control": cv(10, sampling="down")},
        {"positive": "no"},
    ],
)
def test_a_checkpoint_of_other_data_or_settings_is_not_used(change, tmp_path):
    for keywords, total in (({}, N_JOBS), ({}, N_JOBS), (change, 2 * N_JOBS)):
        train(0, checkpoint=tmp_path / "checkpoint", **keywords)
        assert len(jobs_done()) == total


def test_a_damaged_job_is_done_again(tmp_path):
    first = train(0, checkpoint=tmp_path / "checkpoint")
    next(tmp_path.glob("checkpoint/*/*.npz")).write_bytes(b"PK half")
    assert train(0, checkpoint=tmp_path / "checkpoint").performance == first.performance
    assert len(jobs_done()) == N_JOBS + 1


@pytest.fixture
def clock_of_jobs(monkeypatch):
    """Each finished job is a second, so that the machine's speed changes nothing."""
    clock = SimpleNamespace(monotonic=lambda: len(jobs_done()))
    monkeypatch.setattr("circumflex.core.running.time", clock)


def test_at_the_time_limit_the_best_complete_candidate_is_refitted(clock_of_jobs):
    fit = train(time_limit=22, n_jobs=1, tune_grid={"k": [1, 5, 9, 13]})
    assert fit.results["Accuracy"].notna().tolist() == [True, True, False, False]
    assert fit.performance == train(0, tune_grid={"k": [1, 5]}).performance
    assert "2 of 4 candidates were not tried in full: k = 9; k = 13" in " ".join(str(fit).split())


def test_a_limit_before_any_complete_candidate_is_explained(clock_of_jobs):
    with pytest.raises(CircumflexError, match="Raise time_limit"):
        train(time_limit=2, n_jobs=1)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_run_with_its_jobs_undone(n_jobs):
    with start(f"0.3, n_jobs={n_jobs}") as process:
        wait_for_jobs(2)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate()[1]
    assert len(jobs_done()) < 10
