import importlib.util
import sys

import pytest
from numba.core import event

from circumflex.core.running import clock

SOURCE = """
from circumflex.learners.compiled import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it, with its cache in `tmp_path`."""
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def imported():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        monkeypatch.setitem(
            sys.modules, "doubling", module := importlib.util.module_from_spec(spec)
        )
        spec.loader.exec_module(module)
        return module.double

    return imported


def compiles(double):
    assert double(21) == 42
    return bool(double.stats.cache_misses)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:500] + bytes(500) + whole[1000:],
    ],
)
def test_a_damaged_cache_is_compiled_anew_and_mended(damage, fresh_kernel, tmp_path):
    assert [compiles(fresh_kernel()), compiles(fresh_kernel())] == [True, False]
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(fresh_kernel()), compiles(fresh_kernel())] == [True, False]


def test_a_cache_that_cannot_be_written_costs_only_time(fresh_kernel, tmp_path):
    assert compiles(fresh_kernel())
    (path,) = tmp_path.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert compiles(fresh_kernel())


def test_changed_source_is_compiled_anew(fresh_kernel, tmp_path):
    assert compiles(fresh_kernel())
    (tmp_path / "doubling.py").write_text(SOURCE + "# A constant may have changed.\n")
    assert compiles(fresh_kernel())


def test_the_clock_of_time_limits_stands_still_for_the_compiler(fresh_kernel):
    readings = []

    class Reader(event.Listener):
        def on_start(self, started):
            readings.append(clock())

        on_end = on_start

    double = fresh_kernel()
    with event.install_listener("numba:run_pass", Reader()):
        assert compiles(double)
    assert len(readings) > 2 and len(set(readings)) == 1 and clock() > readings[0]
