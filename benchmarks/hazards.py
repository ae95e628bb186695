"""Time Cox fits with strata, start-stop rows and Fine and Gray's weights beside R, on one thread.

Ours is a whole call of `train` with no resampling, so it also reads the table, tests every term and
checks proportional hazards. R's is `coxph` alone. Fine and Gray's model is timed in R as `finegray`
and then `coxph`, which makes a row for each competing event and later time of censoring. So that
this fits in memory, times are whole months there.
Usage: python -m benchmarks.hazards. Set RSCRIPT if Rscript is not on the path.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.peers import find_r
from benchmarks.workloads import print_heading, print_row, timed

N_ROWS, N_COLUMNS, N_RUNS = 100_000, 10, 5
TERMS = " + ".join(f"x{at}" for at in range(N_COLUMNS))
WORKLOADS = {
    "strata": ("coxph", f"Surv(time, event) ~ {TERMS} + strata(centre)"),
    "start-stop": ("coxph", f"Surv(start, time, event) ~ {TERMS}"),
    "Fine and Gray": ("fineGray", f"Surv(month, cause) ~ {TERMS}"),
}


def simulated(n_rows):
    """Two causes and censoring, in 20 centres. Times are days, to two decimals."""
    rng = np.random.default_rng(0)
    x, centre = rng.normal(size=(n_rows, N_COLUMNS)).round(4), rng.integers(20, size=n_rows)
    score = x @ np.linspace(-0.3, 0.3, N_COLUMNS) + centre / 40
    onsets = rng.exponential(size=(2, n_rows)) * [2000 * np.exp(-score), 5000 * np.exp(x[:, 0] / 3)]
    ends = np.vstack([rng.uniform(0, 3650, n_rows), onsets])
    time, cause = ends.min(axis=0).round(2) + 0.02, ends.argmin(axis=0)
    start = np.floor(100 * time * rng.uniform(0, 0.9, n_rows) * (rng.random(n_rows) < 0.5)) / 100
    table = pd.DataFrame(x).add_prefix("x").assign(centre=centre, start=start, time=time)
    return table.assign(month=np.ceil(time / 30), cause=cause, event=(cause == 1) * 1)


def time_ours(method, formula, table):
    def train():
        return cx.train(formula, table, method, control="none", positive=1, n_jobs=1)

    with threadpool_limits(1):
        seconds, fit = min((timed(train) for _ in range(N_RUNS)), key=lambda run: run[0])
    return seconds, fit.coefficient_table()["estimate"].iloc[0]


def time_r(rscript, method, formula, table):
    with TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "table.csv"), index=False)
        command = [rscript, Path(__file__).with_suffix(".R"), method, formula, file]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(float, printed.split()[-2:]))


def main():
    rscript, table, larger = find_r(), simulated(N_ROWS), simulated(10 * N_ROWS)
    print_heading("Fit", "Seconds", "R", "Ten times the rows", "Coefficient", "R's")
    for name, work in WORKLOADS.items():
        ours, estimate = time_ours(*work, table)
        theirs, their_estimate = time_r(rscript, *work, table) if rscript else (np.nan, np.nan)
        growth = time_ours(*work, larger)[0] / ours
        figures = f"{ours:.2f}", f"{theirs:.2f}", f"{growth:.1f} times"
        print_row(name, *figures, f"{estimate:.6f}", f"{their_estimate:.6f}")


if __name__ == "__main__":
    main()
