"""The share of new rows inside 90% intervals, in each fifth of the predictions.

Usage: python -m benchmarks.coverage
"""

import warnings

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

N_SPLITS = 20


def counts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["a", "b", "c"])
    return table.assign(n=rng.poisson(np.exp(1 + table["a"] + table["b"] / 2)))


# The outcome, the share to train on, and the methods.
TABLES = {
    "concrete": ("compressive_strength", 0.75, ("lm", "ranger", "gbm")),
    "diamonds": ("price", 0.05, ("lm", "ranger", "gbm")),
    "counts": ("n", 0.5, ("lm", "gbm")),
}
SETTINGS = {"ranger": {"params": {"n_trees": 50}, "tune_length": 1}}


def covered(table, name, method, seed):
    outcome, share, _ = TABLES[name]
    training, testing = cx.train_test_split(table, outcome, share, seed)
    own = SETTINGS.get(method, {})
    fit = cx.train(f"{outcome} ~ .", training, method, control="cv", seed=seed, **own)
    testing = testing[:5000]
    bounds = fit.predict_interval(testing, level=0.9)
    inside = testing[outcome].between(bounds["lower"], bounds["upper"])
    fifth = pd.qcut(fit.predict(testing).rank(method="first"), 5, labels=False)
    return [inside.mean(), *inside.groupby(fifth).mean()]


if __name__ == "__main__":
    # A few diamonds lie far outside the training rows.
    warnings.simplefilter("ignore", cx.CircumflexWarning)
    print_heading("Data", "Method", "All", "Lowest fifth", "2nd", "3rd", "4th", "Highest")
    for name, (*_, methods) in TABLES.items():
        table = (
            counts() if name == "counts" else cx.load_dataset(name).sample(frac=1, random_state=0)
        )
        for method in methods:
            shares = np.mean([covered(table, name, method, seed) for seed in range(N_SPLITS)], 0)
            print_row(name, method, *(f"{share:.1%}" for share in shares))
