"""Time methods beside R caret on their default grids, with ten folds and one thread.

Usage: python -m benchmarks.new_methods [METHOD...]. Set RSCRIPT if Rscript is not on the path.
R needs the packages elasticnet, pls, arm, leaps, mgcv, pamr, Cubist, C50 and party.
"""

import sys

from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.peers import cell, find_r, time_caret
from benchmarks.workloads import print_heading, print_row, timed, train

NUMBER = {"data": "boston", "formula": "medv ~ ."}
CLASSES = {"data": "oj", "formula": "Purchase ~ ."}
WORKLOADS = [
    {"method": method, "resampling": "cv", "number": 10, **table}
    for method, table in [
        *((name, NUMBER) for name in ("ridge", "lasso", "enet", "pcr", "rlm", "lmStepAIC")),
        *((name, NUMBER) for name in ("leapForward", "leapBackward", "bayesglm", "gam")),
        ("bayesglm", CLASSES),
        ("glmStepAIC", CLASSES),
        ("gam", {"data": "oj", "formula": "Purchase ~ LoyalCH + PriceDiff + WeekofPurchase"}),
        ("avNNet", {"data": "sonar", "formula": "Class ~ ."}),
        ("pam", {"data": "sonar", "formula": "Class ~ ."}),
        ("cubist", NUMBER),
        ("C5.0", CLASSES),
        ("rpart2", CLASSES),
        ("cforest", NUMBER),
    ]
]


def time_ours(workload):
    """One whole call and its best score, after a short one that compiles."""
    table = cx.load_dataset(workload["data"])
    train(workload | {"number": 2}, table)
    seconds, fit = timed(lambda: train(workload, table))
    return seconds, fit.performance[fit.metric]


def main(names):
    known = list(dict.fromkeys(each["method"] for each in WORKLOADS))
    if unknown := set(names) - set(known):
        sys.exit(f"Unknown method {', '.join(unknown)}. Choose from {', '.join(known)}.")
    if (rscript := find_r()) is None:
        print("No R with caret was found, so it is not timed. CONTRIBUTING.md says how to get it.")
    print("Seconds for the whole call, with the best score in brackets. The folds differ.\n")
    print_heading("Method", "Data", "circumflex", "caret", "Times as fast")
    for workload in (each for each in WORKLOADS if each["method"] in (names or known)):
        with threadpool_limits(1):
            ours = time_ours(workload)
        caret = rscript and time_caret(rscript, workload)
        ratio = f"{caret[0] / ours[0]:.1f}" if caret else "none"
        print_row(f"`{workload['method']}`", workload["data"], cell(ours), cell(caret), ratio)


if __name__ == "__main__":
    main(sys.argv[1:])
