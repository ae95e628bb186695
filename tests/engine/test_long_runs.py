"""Checkpoints, time limits and Ctrl-C."""

import signal
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.preprocessing import FunctionTransformer

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.running import off_the_clock, stop_if_cancelled
from circumflex.methods.neighbours import Knn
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
    assert len(jobs_done()) - before == N_JOBS - kept + bool(kept)  # One is run again, to compare.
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
    for keywords, total in (({}, N_JOBS), ({}, N_JOBS + 1), (change, 2 * N_JOBS + 1)):
        train(0, checkpoint=tmp_path / "checkpoint", **keywords)
        assert len(jobs_done()) == total


def test_a_damaged_job_is_done_again(tmp_path):
    first = train(0, checkpoint=tmp_path / "checkpoint")
    next(tmp_path.glob("checkpoint/*/*.npz")).write_bytes(b"PK half")
    assert train(0, checkpoint=tmp_path / "checkpoint").performance == first.performance
    assert len(jobs_done()) == N_JOBS + 2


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


def test_a_race_that_runs_out_of_time_is_judged_on_the_rounds_that_it_finished(clock_of_jobs):
    fit = train(0.01, time_limit=14, n_jobs=1, control=cv(10, search="race"))
    whole = train(0, tune_grid=[fit.best_tune])
    n_rounds = len(fit.resample)
    assert 3 <= n_rounds < 10 and f"The first {n_rounds} of: Cross-validated" in str(fit)
    pd.testing.assert_frame_equal(fit.resample, whole.resample[:n_rounds])


def test_under_a_time_limit_a_slow_method_starves_no_other(monkeypatch):
    now = [0]
    monkeypatch.setattr("circumflex.core.running.time", SimpleNamespace(monotonic=lambda: now[0]))

    class Costly(Knn):
        shared = ()

        def __init__(self, seconds):
            self.seconds = seconds

        def predict_group(self, *arguments):
            for _ in range(self.seconds):
                now[0] += 1
                stop_if_cancelled()
            return super().predict_group(*arguments)

    methods = {"glacial": Costly(1000), "slow": Costly(4), "quick": Costly(1)}
    result = cx.compare("event ~ a", made_up(), methods, control=cv(5), time_limit=60, n_jobs=1)
    assert set(result.fits) == {"slow", "quick"} and not result.failures
    assert result.fits["quick"].results["Accuracy"].notna().all()
    assert "Not finished by the time limit: 'glacial'" in str(result)
    assert "failed" not in str(result)


def test_compiling_does_not_count_against_the_limit(clock_of_jobs):
    class Compiles(SlowKnn):
        def predict_group(self, *arguments):
            with off_the_clock():
                return super().predict_group(*arguments)

    fit = cx.train("event ~ a", made_up(), Compiles(0), control=cv(), time_limit=2, n_jobs=1)
    assert fit.results["Accuracy"].notna().all()


def test_a_checkpoint_is_not_used_after_the_code_behind_a_step_changes(tmp_path, monkeypatch):
    helpers = ModuleType("users_helpers")
    monkeypatch.setitem(sys.modules, "users_helpers", helpers)
    step = FunctionTransformer(lambda x: sys.modules["users_helpers"].change(x))

    def r2(**more):
        return cx.train("amount ~ a", made_up(), "lm", preprocess=step, control=cv(), **more)

    helpers.change = np.sqrt
    first = r2(checkpoint=tmp_path)
    assert r2(checkpoint=tmp_path).performance == first.performance
    helpers.change = lambda x: np.sin(99 * x)
    assert r2(checkpoint=tmp_path).performance == r2().performance != first.performance


def test_a_failed_checkpoint_write_does_not_end_the_run(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    fit = train(0, checkpoint=tmp_path / "checkpoint")
    assert fit.performance == train(0).performance and "No space left" in str(fit)


def test_predictions_that_cannot_fit_in_memory_are_refused_at_the_start(monkeypatch):
    monkeypatch.setattr("circumflex.core.limits.memory_bytes", lambda: 10**9)
    with pytest.raises(CircumflexError, match=r"5,000 candidates, which is 1\.5 GB.*fewer"):
        train(table=made_up(30_000), tune_grid={"k": range(1, 5001)})
    assert not jobs_done()


def test_scikit_learns_configuration_reaches_the_threads():
    seen = set()

    class Looks(SlowKnn):
        def predict_group(self, *arguments):
            seen.add(sklearn.get_config()["working_memory"])
            return super().predict_group(*arguments)

    with sklearn.config_context(working_memory=7):
        cx.train("event ~ a", made_up(), Looks(0.01), control=cv(), n_jobs=2)
    assert seen == {7}
