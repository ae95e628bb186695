import threading
import warnings

import pytest

import circumflex as cx
from circumflex.core.running import Cancelled, cancelled_by, collect_notes, in_threads, note
from tests.support import cv, made_up


def results(tasks, threads):
    return list(in_threads(tasks, threads))


def test_tasks_run_side_by_side_and_answer_in_order():
    both = threading.Barrier(2, timeout=30)
    assert results([lambda: (both.wait(), "a")[1], lambda: (both.wait(), "b")[1]], 2) == [
        "a",
        "b",
    ]


def test_notes_and_errors_reach_the_caller():
    with collect_notes() as notes, pytest.raises(ZeroDivisionError):
        results([lambda: note("Slow."), lambda: 1 / 0], 1)
    assert notes == ["Slow."]


def test_cancelling_neither_waits_for_a_call_nor_starts_another():
    stop, release, seen, workers = threading.Event(), threading.Event(), [], []

    def uninterruptible():
        workers.append(threading.current_thread())
        stop.set()
        release.wait(30)
        seen.append("first ended")

    with cancelled_by(stop.is_set), pytest.raises(Cancelled):
        results([uninterruptible, lambda: seen.append("second began")], 1)
    assert seen == []
    release.set()
    workers[0].join()
    assert seen == ["first ended"]


def test_a_run_has_put_the_warnings_back_when_it_returns():
    before = warnings.showwarning
    for _ in range(10):
        cx.train("amount ~ a", made_up(), "lm", control=cv(), n_jobs=2)
        assert warnings.showwarning is before
