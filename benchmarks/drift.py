"""How often `drift` raises a false alarm, and sees a real change, in predictions and free text.

Usage: python -m benchmarks.drift [FOLDER ...] [--splits 10] [--only-text]

Each table is split at random, so an alarm on its other half is false. For a real change in the
predictions, the new rows are the half of those with the higher outcomes. Free text is cut to half
its length, spelled backwards, or given a new word in 15% of the rows. A FOLDER is as for
benchmarks.quality. Without one, the tables are simulated.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.workloads import print_heading, print_row
from circumflex.tables.column_types import describe_columns

MOST_ROWS = 3000
FOLDS, DRAWS = cx.TrainControl("cv", number=5), cx.TrainControl("boot", number=5)
MODELS = {
    "glmnet": {"method": "glmnet", "control": FOLDS},
    "rpart": {"method": "rpart", "control": DRAWS},
    "knn": {"method": "knn", "control": DRAWS, "preprocess": ["scale"]},
    "ranger": {"method": "ranger", "control": DRAWS, "params": {"n_trees": 50}, "tune_length": 1},
    "lightgbm": {"method": "lightgbm", "control": FOLDS, "tune_length": 1},
}
TEXT_CHANGES = {
    "fresh": lambda texts: texts,
    "cut short": lambda texts: texts.map(lambda text: text[: len(text) // 2]),
    "backwards": lambda texts: texts.str[::-1],
    "new word": lambda texts: texts.mask(np.arange(len(texts)) % 20 < 3, texts + " refund"),
}


def simulated():
    rng = np.random.default_rng(0)
    for n_rows in (200, 2000):
        x = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
        y = x["x0"] + np.abs(x["x1"]) + rng.normal(size=n_rows)
        yield f"number, {n_rows}", x.assign(y=y), "y"
        yield f"two classes, {n_rows}", x.assign(y=y > 2), "y"
        yield f"noise, {n_rows}", x.assign(y=rng.normal(size=n_rows)), "y"
    words = [[f"word{n}" for n in rng.zipf(1.2, rng.integers(5, 40))] for _ in range(2000)]
    yield "words", x[["x0"]].assign(text=list(map(" ".join, words)), y=y), "y"


def real(folder):
    for table in json.loads((folder / "tables.json").read_text()):
        # Those with many classes or columns take minutes.
        if table["columns"] < 100 and table.get("kind") != "many":
            data = pd.read_csv(folder / f"{table['name']}.csv.gz")
            yield (
                table["name"],
                data.sample(min(len(data), MOST_ROWS), random_state=0),
                table["target"],
            )


def alarms(data, target, model, seed):
    """In the predictions of fresh rows, and of those with the higher outcomes."""
    training, fresh = cx.train_test_split(data, seed=seed, p=0.5)
    steps = ["unknown", "medianImpute", *model.get("preprocess", [])]
    x, y = training.drop(columns=target), training[target]
    fit = cx.train(x=x, y=y, **model | {"preprocess": steps}, n_jobs=1, progress=False)
    changed = fresh.sort_values(target, kind="stable")[len(fresh) // 2 :]
    found = [cx.drift(fit, rows, predictions=True)["drifted"] for rows in (fresh, changed)]
    return [each["predictions"] for each in found]


def text_alarms(texts, n_rows, seed):
    """For each of the changes. None where so few rows are not taken for free text."""
    table = texts.sample(2 * n_rows, random_state=seed).to_frame("text").assign(y=range(2 * n_rows))
    if describe_columns(table[:n_rows])[0].kind != "text":
        return None
    fit, fresh = (
        cx.train("y ~ text", table[:n_rows], "null", preprocess="tfidf", control="none"),
        table["text"][n_rows:],
    )
    changed = (change(fresh).to_frame() for change in TEXT_CHANGES.values())
    return [cx.drift(fit, rows)["drifted"].item() for rows in changed]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--only-text", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore", cx.CircumflexWarning)
    tables = [table for each in given.folders for table in real(each)] or list(simulated())
    print_heading("False alarms, and changes seen", *MODELS)
    for name, data, target in [] if given.only_text else tables:
        cells = []
        for model in MODELS.values():
            false, seen = np.sum([alarms(data, target, model, s) for s in range(given.splits)], 0)
            cells.append(f"{false}, {seen}")
        print_row(name, *cells)
    print()
    print_heading("Alarms in free text", "Rows", "Splits", *TEXT_CHANGES)
    for name, data, _ in tables:
        for column in (each.name for each in describe_columns(data) if each.kind == "text"):
            for n_rows in (100, 1000):
                texts, seeds = data[column].dropna(), range(10 * given.splits)
                found = list(filter(None, (text_alarms(texts, n_rows, seed) for seed in seeds)))
                print_row(f"{name}: {column}", n_rows, len(found), *np.sum(found, 0).reshape(-1))


if __name__ == "__main__":
    main()
