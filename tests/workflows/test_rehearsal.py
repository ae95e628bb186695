import subprocess
import sys

import pytest

from circumflex.core.running import compiling
from circumflex.methods.registry import get_method
from circumflex.workflows import rehearsal
from tests.support import dataset

METHODS = [get_method(name) for name in ("lda", "knn", "lightgbm", "rf", "gbm")]


@pytest.fixture
def helpers(monkeypatch):
    started = []

    def idle(arguments):
        started.append((arguments, subprocess.Popen([sys.executable, "-c", "input()"], stdin=-1)))
        return started[-1][1]

    monkeypatch.setattr(rehearsal, "_started", idle)
    return started


@pytest.mark.parametrize(("threads", "n_compiled"), [(2, 0), (1, 2), (2, 2)])
def test_one_process_helps_if_there_is_compiling_and_a_core_for_it(threads, n_compiled, helpers):
    with rehearsal.compiling_ahead(METHODS, dataset("iris", "Species"), threads):
        for _ in range(n_compiled):
            with compiling():
                pass
    expected = [["3", "0", "rf", "gbm", "knn", "lda"]] if threads > 1 and n_compiled else []
    assert [arguments for arguments, _ in helpers] == expected
    assert all(process.returncode is not None for _, process in helpers)


def test_a_rehearsal_passes_over_a_method_that_cannot_take_the_outcome():
    assert rehearsal.rehearse(0, True, ["lda", "lm"]) == ["lm"]
    assert rehearsal._started(["2", "1", "lda"]).wait() == 0
