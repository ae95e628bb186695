"""Each method, with its defaults and three folds, against the model with no predictors.

Usage: python -m benchmarks.beats_null [METHOD...]. It fails if any does no better.
"""

import sys

import circumflex as cx
from benchmarks.workloads import print_heading, print_row
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.results.trained import record_of

TABLES = {
    "iris": ("Species ~ .", "many classes", "Accuracy"),
    "sonar": ("Class ~ .", "two classes", "ROC"),
    "churn": ("churn ~ .", "two classes", "ROC"),
    "boston": ("medv ~ .", "regression", "RMSE"),
    "wage": ("wage ~ . - logwage", "regression", "RMSE"),
}
FOR_SMOOTHERS = {
    "ozone": ("temperature ~ ozone", "regression", "RMSE"),
    "faithful": ("eruptions ~ waiting", "regression", "RMSE"),
}


def main(names):
    losses, refusals = [], []
    print_heading("Method", "Score, against the null model's")
    for name in names:
        method, cells = get_method(name), []
        for data, (formula, problem, metric) in (
            FOR_SMOOTHERS if method.max_predictors else TABLES
        ).items():
            if problem not in method.tasks:
                continue
            folds = cx.TrainControl("cv", number=3)
            try:
                fit = cx.train(formula, cx.load_dataset(data), name, metric=metric, control=folds)
            except cx.CircumflexError as error:
                refusals.append(f"{name} on {data}: {error}")
                continue
            ours, null = fit.performance[metric], fit.baseline[metric]
            cells.append(f"{data} {ours:.3g} ({null:.3g})")
            losses += [f"{name} on {data}"] * (record_of(fit).board.sign * (ours - null) <= 0)
        print_row(name, ", ".join(cells))
    print("", *refusals, sep="\n")
    sys.exit(f"No better than null: {', '.join(losses)}" if losses else 0)


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name in BUILT_IN if name != "null"])
