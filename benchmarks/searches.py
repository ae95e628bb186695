"""The test loss of 30 Bayesian candidates beside 60 random ones, over several splits.

Usage: python -m benchmarks.searches
"""

from statistics import geometric_mean

import numpy as np

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

N_SPLITS = 5
CASES = [
    ("concrete", "compressive_strength", "svmRadial", "RMSE"),
    ("boston", "medv", "lightgbm", "RMSE"),
    ("sonar", "Class", "nnet", "logLoss"),
]


def loss(name, outcome, method, metric, search, length, seed):
    training, testing = cx.train_test_split(cx.load_dataset(name), outcome, 0.6, seed)
    control = cx.TrainControl("cv", number=3, search=search)
    keywords = {"metric": metric, "tune_length": length, "seed": seed, "n_jobs": 1}
    fit = cx.train(f"{outcome} ~ .", training, method, control=control, progress=False, **keywords)
    return fit.evaluate(testing)[metric]


if __name__ == "__main__":
    print_heading("Data", "Method", "30 Bayesian", "60 random", "Ratio")
    ratios = []
    for case in CASES:
        bayes, random = (
            np.mean([loss(*case, search, length, seed) for seed in range(N_SPLITS)])
            for search, length in (("bayes", 30), ("random", 60))
        )
        ratios.append(bayes / random)
        print_row(case[0], case[2], f"{bayes:.4g}", f"{random:.4g}", f"{ratios[-1]:.3f}")
    print_row("Geometric mean", "", "", "", f"{geometric_mean(ratios):.3f}")
