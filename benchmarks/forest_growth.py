"""How a forest's time grows with the rows, beside the work that its deeper trees ask for.

Usage: python -m benchmarks.forest_growth [--peers]. The work is the number of times that a drawn
row lies in a node that is split. `--peers` adds scikit-learn and R's ranger at the largest size.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from benchmarks.peers import ONE_THREAD, find_r
from benchmarks.sizes import ROWS, made_up
from benchmarks.slow_spots import processor_seconds
from benchmarks.workloads import print_heading, print_row
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.learners.forest.estimators import ForestClassifier
from circumflex.outcomes.classes import Classes

#: Rows times trees, so that each size takes about as long.
ROWS_IN_ALL, MTRY = 4_000_000, 3

IN_R = """
x <- matrix(readBin(commandArgs(TRUE)[1], "double", 11 * {rows}), ncol = 11, byrow = TRUE)
colnames(x) <- paste0("x", 1:11)
cat(system.time(ranger::ranger(x = x[, 1:10], y = factor(x[, 11]), num.trees = {trees},
  mtry = {mtry}, min.node.size = 1, num.threads = 1, verbose = FALSE))[["user.self"]])
"""


def table(n_rows):
    x, y = made_up(n_rows)
    return np.ascontiguousarray(x), (y > 0).to_numpy(np.int64)


def grower(x, y):
    columns = tuple(Column(f"x{at}") for at in range(x.shape[1]))
    data = Dataset(x, columns, y, Classes(classes=(0, 1)))
    return ForestClassifier(mtry=MTRY).growth(data, FitOptions())


def growing(source, n_trees):
    """The seconds for a tree, without the one ranking of the columns that a forest needs."""
    return processor_seconds(lambda: sum(1 for _ in source.batches(n_trees))) / n_trees


def row_visits(source):
    """For one tree: how many splits its drawn rows pass, in all."""
    x, batch = source.data.x, next(source.batches(1))
    trees, rows = batch.trees, np.flatnonzero(batch.in_bag[0])
    nodes, visits = np.zeros(len(rows), np.int64), 0
    while (splitting := trees.columns[nodes] >= 0).any():
        rows, nodes = rows[splitting], nodes[splitting]
        visits += len(rows)
        nodes += trees.jumps[nodes] + (x[rows, trees.columns[nodes]] > trees.values[nodes])
    return visits


def growth():
    ForestClassifier(1).fit(*table(100))
    print_heading("Rows", "Seconds a tree", "Growth", "Work", "Growth", "ns per unit of work")
    before = (np.nan, np.nan)
    for n_rows in ROWS:
        source = grower(*table(n_rows))
        now = seconds, work = growing(source, ROWS_IN_ALL // n_rows), row_visits(source)
        slower, more = (f"{ratio:.1f}".replace("nan", "") for ratio in np.divide(now, before))
        each = f"{1e9 * seconds / work:.0f}"
        print_row(f"{n_rows:,}", f"{seconds:.3g}", slower, f"{work:,}", more, each)
        before = now


def peers():
    (x, y), n_trees = table(ROWS[-1]), ROWS_IN_ALL // ROWS[-1]
    print(f"\nWhole fits of {n_trees} trees to {len(x):,} rows")
    for name, forest in (
        ("circumflex", ForestClassifier(n_trees, MTRY)),
        ("scikit-learn", RandomForestClassifier(n_trees, max_features=MTRY)),
    ):
        print(f"{name}: {processor_seconds(lambda forest=forest: forest.fit(x, y)):.3g} s")
    if rscript := find_r():
        with tempfile.TemporaryDirectory() as folder:
            np.column_stack([x, y]).tofile(path := Path(folder, "table"))
            script = Path(folder, "ranger.R")
            script.write_text(IN_R.format(rows=len(x), trees=n_trees, mtry=MTRY))
            said = subprocess.check_output([rscript, script, path], env=os.environ | ONE_THREAD)
        print(f"R's ranger: {float(said):.3g} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        growth()
        if "--peers" in sys.argv:
            peers()
