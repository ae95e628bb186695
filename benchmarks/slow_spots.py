"""Work at which scikit-learn is hard to beat, timed by turns with it, in one thread's CPU time.

Usage: python -m benchmarks.slow_spots [knn] [lda] [one_row]
"""

import statistics
import sys
import time

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

ROUNDS = 3


def processor_seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def by_turns(label, ours, theirs):
    ours(), theirs()
    rounds = [(processor_seconds(ours), processor_seconds(theirs)) for _ in range(ROUNDS)]
    mine, peer = map(statistics.median, zip(*rounds, strict=True))
    print_row(label, f"{mine:.3g} s", f"{peer:.3g} s", f"{mine / peer:.2f}")


def made_up(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return x, np.where(x["x0"] + x["x1"] + rng.normal(size=n_rows) > 0, "yes", "no")


def knn():
    for n_columns in (3, 10, 50):
        (x, y), new = made_up(10_000, n_columns), made_up(20_000, n_columns, seed=1)[0]
        ours = cx.train(x, y, "knn", params={"k": 5}, control="none", n_jobs=1)
        theirs = KNeighborsClassifier(5).fit(x, y)
        assert (ours.predict(new[:2000]) == theirs.predict(new[:2000])).all()
        by_turns(
            f"knn predicts 20,000 rows from 10,000, {n_columns} columns",
            lambda fit=ours, new=new: fit.predict(new),
            lambda fit=theirs, new=new: fit.predict(new),
        )


def lda():
    x, y = made_up(100, 10_000)
    quietly = {"control": cx.TrainControl("cv", number=5), "n_jobs": 1, "progress": False}
    sizes = {"selectkbest.k": [10, 50, 200]}
    pipeline = make_pipeline(SelectKBest(), LinearDiscriminantAnalysis())
    by_turns(
        "SelectKBest and lda, 100 by 10,000",
        lambda: cx.train(x, y, "lda", preprocess=SelectKBest(), tune_grid=sizes, **quietly),
        lambda: GridSearchCV(pipeline, {"selectkbest__k": sizes["selectkbest.k"]}).fit(x, y),
    )
    by_turns(
        "lda alone, 100 by 10,000",
        lambda: cx.train(x, y, "lda", **quietly),
        lambda: GridSearchCV(LinearDiscriminantAnalysis(), {}).fit(x, y),
    )


def one_row():
    x, y = made_up(2000, 40)
    rng = np.random.default_rng(1)
    labels = pd.DataFrame(rng.choice(list("abcde"), (len(x), 40))).add_prefix("c")
    x = x.join(labels)
    settings = {"n_trees": 150, "interaction_depth": 3}
    ours = cx.train(x, y, "gbm", params=settings, control="none", n_jobs=1)
    encoder = make_column_transformer((OneHotEncoder(), list(labels)), remainder="passthrough")
    booster = HistGradientBoostingClassifier(max_iter=150, max_leaf_nodes=4, early_stopping=False)
    theirs = make_pipeline(encoder.set_params(sparse_threshold=0), booster).fit(x, y)
    row = x[:1]
    for source, given in (("a data frame", row), ("a dict", row.iloc[0].to_dict())):
        by_turns(
            f"gbm predicts one row of 80 columns from {source}, 100 times",
            lambda given=given: [ours.predict(given) for _ in range(100)],
            lambda: [theirs.predict(row) for _ in range(100)],
        )


if __name__ == "__main__":
    print_heading("Work", "circumflex", "scikit-learn", "Ratio")
    parts = {part.__name__: part for part in (knn, lda, one_row)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
