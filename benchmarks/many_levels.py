"""Time glmnet on a category of many levels, and measure its memory on a tall table.

Usage: python -m benchmarks.many_levels [speed] [memory]
"""

import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

PENALTIES = [0.01, 0.1, 1.0]
NUMBERS = ["a", "b", "c"]


def made_up(n_rows, n_levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, len(NUMBERS))), columns=NUMBERS)
    codes = rng.permutation(n_rows) % n_levels
    y = table["a"] - table["b"] / 2 + rng.normal(size=n_levels)[codes] + rng.normal(size=n_rows)
    return table.assign(place=pd.Categorical([f"p{code:04}" for code in codes]), y=y)


def train(table, grid=None):
    folds = KFold(5, shuffle=True, random_state=1)
    return cx.train(
        "y ~ .", table, "glmnet", control=folds, tune_grid=grid, n_jobs=1, progress=False
    )


def ridge(**settings):
    columns = make_column_transformer(
        ("passthrough", NUMBERS),
        (OneHotEncoder(drop="first", handle_unknown="ignore"), ["place"]),
        sparse_threshold=1,
    )
    return make_pipeline(columns, StandardScaler(with_mean=False), Ridge(**settings))


def ridge_alpha(penalty, y):
    """glmnet's penalty on the scale of `Ridge`."""
    return penalty * len(y) / y.std(ddof=0)


def quickest(call):
    """The least CPU seconds of five calls."""
    spans = []
    for _ in range(5):
        started = time.process_time()
        call()
        spans.append(time.process_time() - started)
    return min(spans)


def speed():
    table = made_up(8000, 1200)
    x, y, grid = table.drop(columns="y"), table["y"], {"alpha": [0], "penalty": PENALTIES}
    alphas = [ridge_alpha(penalty, y) for penalty in PENALTIES]
    folds = KFold(5, shuffle=True, random_state=1)
    matrix = ridge()[:-1].fit_transform(x)
    on_table = GridSearchCV(ridge(), {"ridge__alpha": alphas}, cv=folds)
    on_matrix = GridSearchCV(Ridge(), {"alpha": alphas}, cv=folds)

    fit = train(table, grid)
    exact = ridge(alpha=ridge_alpha(fit.best_tune["penalty"], y), tol=1e-12).fit(x, y)
    ours = quickest(lambda: train(table, grid))
    print_heading("8,000 rows, 1,200 levels", "CPU seconds", "Our time over it")
    print_row("glmnet", f"{ours:.3g}", "")
    for name, call in (
        ("GridSearchCV, from the table", lambda: on_table.fit(x, y)),
        ("GridSearchCV, from a ready sparse matrix", lambda: on_matrix.fit(matrix, y)),
    ):
        theirs = quickest(call)
        print_row(name, f"{theirs:.3g}", f"{ours / theirs:.2f}")
    gap = np.abs(fit.predict(table) - exact.predict(x)).max()
    print(f"\nPredictions differ from a converged Ridge's by at most {gap:.1g}.\n")


def memory():
    table, started = made_up(100_000, 5000), time.process_time()
    train(table)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print_heading("100,000 rows, 5,000 levels", "CPU seconds", "Peak of the process")
    print_row("glmnet, default grid, five folds", f"{seconds:.3g}", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    parts = {"speed": speed, "memory": memory}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    # Held-out rows have a few levels that the encoder never saw.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in sys.argv[1:] or parts:
            parts[name]()
