"""The bias of the corrected AUC, and how often its 95% interval holds the truth.

Usage: python -m benchmarks.honesty [RUNS] [TABLE ...]

The truth is the shipped model's AUC on new rows, which is 0.5 where there is no signal.
"""

import sys
import time

import numpy as np
from scipy.stats import rankdata

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

N_NEW_ROWS = 2000
ROWS_PER_GROUP, ROWS_PER_DAY = 5, 8


def independent(rng, n_rows, n_columns):
    """Predictors, the noise of the outcome, and the keywords that say how rows belong together."""
    return rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows), {}


def grouped(rng, n_rows, n_columns):
    groups = np.arange(n_rows) // ROWS_PER_GROUP
    own, shared = rng.normal(size=(2, n_rows, n_columns + 1))
    both = 0.6 * own + 0.8 * shared[groups]
    return both[:, 1:], both[:, 0], {"groups": groups}


def timed(rng, n_rows, n_columns):
    """The rows of a day share most of their predictors and noise, and so do neighbouring days."""
    days = np.arange(n_rows) // ROWS_PER_DAY
    own, fresh = rng.normal(size=(2, n_rows, n_columns + 1))
    both = 0.6 * own + 0.8 * (fresh[days] + fresh[days + 1]) / np.sqrt(2)
    return both[:, 1:], both[:, 0], {"time": days}


def copied(rng, n_rows, n_columns):
    x, noise, _ = independent(rng, n_rows // 2, n_columns)
    return np.tile(x, (2, 1)), np.tile(noise, 2), {}


KNN = {"method": "knn", "tune_grid": {"k": [5, 9, 15, 25]}}
PLS = {"method": "pls", "tune_grid": {"n_comp": [1, 2, 3]}}
# The way to draw rows, their number, the number of columns, and the model to tune.
TABLES = {
    "tall": (independent, 300, 3, KNN),
    "wide": (independent, 80, 200, PLS),
    "grouped": (grouped, 250, 3, KNN),
    "timed": (timed, 640, 3, KNN),
    "copied": (copied, 240, 3, KNN),
}


def with_outcome(x, noise, signal):
    """The signal lies in the first column, which a tenth of all the columns measure."""
    y = signal * x[:, 0] + noise > 0
    x[:, 1 : x.shape[1] // 10] += x[:, :1]
    return x, y


def area(scores, events):
    return (rankdata(scores)[events].mean() - (events.sum() + 1) / 2) / (~events).sum()


def one_run(name, signal, seed):
    """The reported AUC, the corrected one with its bounds, and the truth."""
    rng = np.random.default_rng([seed, signal, *name.encode()])
    draw, n_rows, n_columns, model = TABLES[name]
    x, noise, roles = draw(rng, n_rows, n_columns)
    x, y = with_outcome(x, noise, signal)
    control = cx.TrainControl("cv", number=5)
    fit = cx.train(x, y, **model, **roles, control=control, metric=["ROC"], seed=seed, n_jobs=1)
    truth = 0.5
    if signal:
        # Each new row is of a group or a day of its own.
        x, y = with_outcome(*independent(rng, N_NEW_ROWS, n_columns)[:2], signal)
        truth = area(fit.predict_proba(x)[True], y)
    return fit.performance["ROC"], *fit.corrected_performance().values(), truth


def main(n_runs=400, *names):
    started = time.process_time()
    print_heading("Table", "Signal", "True AUC", "Bias, reported", "Bias, corrected", "Coverage")
    for name in names or TABLES:
        for signal in (0, 1):
            runs = np.array([one_run(name, signal, seed) for seed in range(int(n_runs))])
            reported, corrected, lower, upper, truth = runs.T
            print_row(
                name,
                "yes" if signal else "no",
                f"{truth.mean():.3f}",
                f"{(reported - truth).mean():+.3f}",
                f"{(corrected - truth).mean():+.3f}",
                f"{((lower <= truth) & (truth <= upper)).mean():.1%}",
            )
    print(f"\n{n_runs} runs each, in {time.process_time() - started:.0f} s of CPU time")


if __name__ == "__main__":
    main(*sys.argv[1:])
