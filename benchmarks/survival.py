"""Time the Cox path and the survival forest beside R's glmnet and ranger, on one thread.

Both sides score the same candidates on the same five folds by concordance, and refit the best.
glmnet is timed twice: given just the candidates' penalties, and on its own path, as under caret.
Usage: python -m benchmarks.survival [METHOD...]. Set RSCRIPT if Rscript is not on the path.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.peers import find_r
from benchmarks.workloads import print_heading, print_row, timed
from circumflex.core.method import cross

N_FOLDS = 5


def gbsg():
    return cx.load_dataset("gbsg").rename(columns={"rfstime": "time"})


def simulated(n_rows, n_columns):
    """Neighbouring columns correlate at 0.5, ten of them matter, and times are whole days."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns + 1))
    x = (x[:, 1:] + x[:, :-1]) / np.sqrt(2)
    onset = rng.exponential(1000 * np.exp(-0.5 * x[:, :: n_columns // 10].sum(axis=1)))
    ended = rng.uniform(0, 3000, n_rows)
    table = pd.DataFrame(x.round(4)).add_prefix("x")
    return table.assign(time=np.ceil(np.minimum(onset, ended)), status=(onset <= ended) * 1)


def path(least):
    return cross(alpha=[0.1, 0.55, 1.0], penalty=np.geomspace(0.3, least, 10).tolist())


WORKLOADS = [
    ("glmnet", "gbsg", gbsg, path(0.001)),
    ("glmnet", "5,000 by 100", lambda: simulated(5000, 100), path(0.001)),
    ("glmnet", "300 by 2,000", lambda: simulated(300, 2000), path(0.03)),
    ("ranger", "gbsg", gbsg, cross(mtry=[2, 5, 8], n_trees=[100])),
]


def time_ours(method, table, folds, grid):
    """One whole call and its best score, after a short one that compiles."""
    x, y = table.drop(columns=["time", "status"]), table[["time", "status"]]
    control = cx.TrainControl(index=[np.flatnonzero(folds != k) for k in range(N_FOLDS)])

    def train(candidates):
        keywords = {"metric": ["Concordance"], "tune_grid": candidates, "n_jobs": 1}
        return cx.train(x, y, method, control=control, **keywords)

    train(grid[:1])
    seconds, fit = timed(lambda: train(grid))
    return seconds, fit.performance["Concordance"]


def time_r(rscript, method, table, folds, grid, *options):
    with TemporaryDirectory() as folder:
        files = Path(folder, "table.csv"), Path(folder, "grid.csv")
        table.assign(fold=folds).to_csv(files[0], index=False)
        pd.DataFrame(grid).to_csv(files[1], index=False)
        command = [rscript, Path(__file__).with_suffix(".R"), method, *files, *options]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(float, printed.split()[-2:]))


def main(methods):
    rscript = find_r()
    print_heading("Method", "Table", "Seconds", "R", "Times as fast", "Concordance", "R's")
    for method, name, make, grid in WORKLOADS:
        if methods and method not in methods:
            continue
        table = make()
        work = method, table, np.arange(len(table)) % N_FOLDS, grid
        with threadpool_limits(1):
            ours, score = time_ours(*work)
        for options in [(), ("own",)] if method == "glmnet" else [()]:
            theirs, their_score = time_r(rscript, *work, *options) if rscript else (np.nan, np.nan)
            times = f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"
            label = method + ", R on its own path" * bool(options)
            print_row(label, name, *times, f"{score:.4f}", f"{their_score:.4f}")


if __name__ == "__main__":
    main(sys.argv[1:])
