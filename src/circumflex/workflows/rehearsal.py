"""Compiling side by side: while a first run compiles one method, a second process does the others.

numba compiles in one thread at a time. The second process trains each method on a small made-up
table, which leaves its kernels in the cache on disk.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method
from circumflex.core.running import when_compiling
from circumflex.methods.base import LearnerMethod
from circumflex.methods.registry import BUILT_IN
from circumflex.resampling.control import TrainControl
from circumflex.workflows.train import train

_N_ROWS = 90


@contextlib.contextmanager
def compiling_ahead(methods: Sequence[Method], data: Dataset, threads: int) -> Iterator[None]:
    """If anything must be compiled within the block, start on the later of the `methods`."""
    # A library that does the fitting has nothing to compile, and takes long to import.
    ours = [
        method for method in methods if isinstance(method, LearnerMethod) and not method.package
    ]
    names = [method.name for method in ours if method.name in BUILT_IN]
    # The run compiles the first half itself meanwhile, and then needs the others in turn.
    half = (len(names) + 1) // 2
    names = [*names[half:], *reversed(names[:half])]
    has_category = any(column.is_category for column in data.columns)
    arguments = [str(min(data.outcome.n_classes, 3)), str(int(has_category)), *names]
    # In a frozen program, the executable is not Python.
    wanted = threads > 1 and len(names) > 1 and not getattr(sys, "frozen", False)
    helpers: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        if wanted and not helpers:
            with contextlib.suppress(OSError):
                helpers.append(_started(arguments))

    try:
        with when_compiling(start):
            yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def _started(arguments: list[str]) -> subprocess.Popen[bytes]:
    # It must import what this process did, and nothing from the working folder besides.
    path = os.pathsep.join(str(entry) for entry in sys.path if entry)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": path},
    )


def rehearse(n_classes: int, has_category: bool, names: Sequence[str]) -> list[str]:
    """Train each method on a small table of this kind, and name those that could take it."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(_N_ROWS, 2)), columns=["a", "b"])
    y = x["a"] + rng.normal(size=_N_ROWS)
    if n_classes:
        y = pd.qcut(y, n_classes, labels=list("pqr")[:n_classes])
    if has_category:
        x["c"] = rng.choice(list("uvw"), _N_ROWS)
    trained, control = [], TrainControl("cv", number=2)
    for name in names:
        with contextlib.suppress(CircumflexError):
            train(x, y, name, control=control, tune_length=2, n_jobs=1, progress=False)
            trained.append(name)
    return trained


if __name__ == "__main__":
    rehearse(int(sys.argv[1]), sys.argv[2] == "1", sys.argv[3:])
