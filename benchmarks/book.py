"""Check the solubility models of Kuhn and Johnson's Applied Predictive Modeling, on its own folds.

Usage: python -m benchmarks.book TABLE [METHOD...]

The table is from Tetko and others (2001), through the R package AppliedPredictiveModeling.
docs/book.md says how to export it. The exit status is 1 if a row does not hold.
"""

import json
import sys

import numpy as np

import circumflex as cx
from benchmarks.workloads import FOLDER, print_heading, print_row, timed

CASES = {each["method"]: each for each in json.loads((FOLDER / "book.json").read_text())["cases"]}


def holds(case, rmse):
    """Within the tolerance; or where a better score is fine, better by up to twice that."""
    lead = case["tolerance"] * (2 if case.get("better_is_fine") else 1)
    return -lead <= rmse / case["RMSE"] - 1 <= case["tolerance"]


def train(case, table):
    folds = table["fold"].to_numpy()
    return cx.train(
        "solubility ~ .",
        table.drop(columns="fold"),
        case["method"],
        params=case.get("params"),
        tune_grid=[{}],
        preprocess=case.get("preprocess"),
        control=cx.TrainControl("cv", index=[np.flatnonzero(folds != k) for k in np.unique(folds)]),
        progress=False,
    )


def main(path, names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"The book has no row for {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
    table, missed = cx.read_table(path), []
    if not {"solubility", "fold"} <= set(table):
        sys.exit(f"{path} needs the columns 'solubility' and 'fold'. See docs/book.md.")
    print_heading("Method", "The book", "circumflex", "Difference", "Allowed", "Holds", "Seconds")
    for name in names or CASES:
        case = CASES[name]
        seconds, fit = timed(lambda case=case: train(case, table))
        rmse = fit.performance["RMSE"]
        missed += [] if holds(case, rmse) else [name]
        print_row(
            f"`{name}`",
            f"{case['RMSE']:.3f}",
            f"{rmse:.3f}",
            f"{rmse / case['RMSE'] - 1:+.1%}",
            f"{case['tolerance']:.1%}",
            "no" if name in missed else "yes",
            f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}",
        )
    if missed:
        sys.exit(f"These rows do not hold: {', '.join(missed)}.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
