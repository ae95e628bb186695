import ast
import gc
import importlib.util
import itertools
import shutil
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

import circumflex
from circumflex.core.running import clock
from circumflex.learners import compiled, lanes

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


@pytest.mark.parametrize(
    ("changed", "is_stale"),
    [("trees/stored.py", True), ("compiled.py", True), ("lanes.py", True), ("__init__.py", False)],
)
def test_an_upgrade_of_any_kernel_compiles_the_others_anew(
    changed, is_stale, fresh_kernel, tmp_path, monkeypatch
):
    upgraded = tmp_path / "upgraded"
    shutil.copytree(compiled._LEARNERS, upgraded, ignore=shutil.ignore_patterns("__pycache__"))
    with (upgraded / changed).open("a") as file:
        file.write("LIMIT = 2\n")
    assert compiles(fresh_kernel())
    monkeypatch.setattr(compiled, "_LEARNERS", upgraded)
    assert compiles(fresh_kernel()) == is_stale


def test_the_stamp_covers_every_kernel_and_all_that_it_reads():
    package, stamped = Path(circumflex.__file__).parent, compiled.kernel_sources()
    read = set()
    for path in package.rglob("*.py"):
        if "@kernel" not in (text := path.read_text(encoding="utf-8")):
            continue
        nodes = ast.parse(text).body
        homes = {
            name.asname or name.name: package.parent.joinpath(*node.module.split("."), name.name)
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("circumflex")
            for name in node.names
        }
        kernels = [node for node in nodes if "@kernel" in ast.unparse(node)]
        lines = [line for each in kernels for line in each.body]
        names = {n.id for line in lines for n in ast.walk(line) if isinstance(n, ast.Name)}
        for home in (homes[name] for name in names & homes.keys()):
            read.add((home if home.parent.is_dir() else home.parent).with_suffix(".py"))
        read.add(path)
    assert package / "learners/trees/stored.py" in read and read <= set(stamped)


def test_a_users_own_numba_code_is_left_alone(capsys):
    collecting = []

    class Reader(event.Listener):
        def on_start(self, started):
            collecting.append(gc.isenabled())

        on_end = on_start

    @numba.experimental.jitclass([("n", numba.int64)])
    class Counter:
        def __init__(self, n):
            self.n = n

    with event.install_listener("numba:run_pass", Reader()):
        assert Counter(3).n == 3
    assert set(collecting) == {True} and not capsys.readouterr().err


@pytest.mark.parametrize("dtype", [np.float64, np.uint8, np.bool_])
def test_a_cell_is_found_as_numpy_finds_it(dtype):
    @compiled.kernel_with(allocates=False)
    def swap(cube, line, i, j):
        cube[i, np.uint8(1), j], line[j] = line[j], cube[i, 1, j]

    rng = np.random.default_rng(0)
    cube, line = rng.integers(3, size=(2, 3, 4)).astype(dtype), np.arange(4).astype(dtype)
    expected = cube.copy(), line.copy()
    for i, j in itertools.product(range(-2, 2), range(-4, 4)):
        swap(cube, line, i, j)
        swap.py_func(*expected, i, j)
        assert np.array_equal(cube, expected[0]) and np.array_equal(line, expected[1])


def test_lanes_work_as_eight_numbers_do():
    @compiled.kernel_with(allocates=False)
    def work(reals, wholes, found):
        a, n = lanes.load(reals, 1), lanes.load(wholes, 0)
        b = lanes.gather(reals, 2, (n >> 1) & 7)
        lanes.store(found, 1, lanes.where(a <= b, (a + n) / b, a * 3 - lanes.spread(0.5)))
        return lanes.in_lane(n - 1, 5)

    reals, wholes, found = np.sin(np.arange(10.0)), np.arange(-9, 15, 3), np.zeros(10)
    reals[3] = np.nan
    a, b = reals[1:9], reals[2 + (wholes >> 1 & 7)]
    assert work(reals, wholes, found) == wholes[5] - 1
    expected = [0, *np.where(a <= b, (a + wholes) / b, a * 3 - 0.5), 0]
    assert np.array_equal(found, expected, equal_nan=True)
