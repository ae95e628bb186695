"""The share of new rows inside 90% intervals. Usage: python -m benchmarks.coverage"""

import numpy as np

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

# The outcome, the share to train on, and the number of splits.
TABLES = {"concrete": ("compressive_strength", 0.75, 10), "diamonds": ("price", 0.1, 3)}


def covered(name, method, control, seed):
    outcome, share, _ = TABLES[name]
    training, testing = cx.train_test_split(cx.load_dataset(name), outcome, share, seed)
    params = {"n_trees": 100} if method == "ranger" else {}
    fit = cx.train(f"{outcome} ~ .", training, method, control=control, params=params, seed=seed)
    bounds = fit.predict_interval(testing, level=0.9)
    return testing[outcome].between(bounds["lower"], bounds["upper"]).mean()


if __name__ == "__main__":
    print_heading("Data", "Method", "10-fold", "Bootstrap")
    for name, (*_, n_splits) in TABLES.items():
        for method in ("lm", "ranger", "gbm"):
            shares = [
                np.mean([covered(name, method, control, seed) for seed in range(n_splits)])
                for control in ("cv", "boot")
            ]
            print_row(name, method, *(f"{share:.1%}" for share in shares))
