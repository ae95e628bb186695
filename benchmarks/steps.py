"""What the steps cost, in CPU time: `python -m benchmarks.steps`."""

import resource
import time

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import circumflex as cx
from circumflex.formula.formula import Formula
from circumflex.pipeline.pipeline import fit_steps
from circumflex.preprocess.recipe import PreprocessChain
from circumflex.tables.encoding import encode


def seconds(work, repeats=3):
    """The least CPU time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def many_levels(rng):
    levels = rng.integers(5_000, size=100_000)
    table = pd.DataFrame({"level": pd.Categorical(levels), "x": rng.normal(size=len(levels))})
    table["y"] = levels % 7 + table["x"] + rng.normal(size=len(levels))
    control = cx.TrainControl("cv", number=3)
    spent = seconds(lambda: cx.train("y ~ .", table, "glmnet", control=control, n_jobs=1), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"glmnet on 100,000 rows with 5,000 levels: {spent:.1f} s, {peak:.2f} GB at most")


def one_row(rng):
    numbers = {f"n{i}": rng.normal(size=1000) for i in range(40)}
    data = encode(
        pd.DataFrame(numbers | {f"c{i}": rng.choice(list("abcde"), 1000) for i in range(40)})
    )
    terms = Formula.of_columns(data.names).step(data)
    recipe = PreprocessChain(
        "unknown,medianImpute,center,scale", terms, sampling=None, takes_missing=False
    )
    steps, row = fit_steps(recipe.steps({}), data, 0)[0], data.take(np.array([0]))

    def transform_1000_times():
        for _ in range(1000):
            rows = row
            for step in steps:
                rows = step.transform(rows)

    print(
        f"Four steps and the terms on one row of 80 columns: {seconds(transform_1000_times):.2f} ms"
    )


def selection(rng):
    x, y = rng.normal(size=(100, 10_000)), np.arange(100) % 2
    pipeline = make_pipeline(SelectKBest(), LinearDiscriminantAnalysis())
    ours = seconds(lambda: cx.train(x, y, "lda", preprocess=SelectKBest(), control="cv", n_jobs=1))
    theirs = seconds(lambda: (cross_val_score(pipeline, x, y, cv=10), pipeline.fit(x, y)))
    print(f"SelectKBest on 100 x 10,000, ten folds: {ours:.2f} s; scikit-learn {theirs:.2f} s")


if __name__ == "__main__":
    for benchmark in (many_levels, one_row, selection):
        benchmark(np.random.default_rng(0))
