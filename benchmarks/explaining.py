"""How quick and how right `explain` is, in CPU time on one thread.

`python -m benchmarks.explaining` explains 1,000 rows of 20 columns by the default files of blends
that `auto` builds, for which the target is 20 s. It sets some of the values against a long run.

`python -m benchmarks.explaining shap` explains 100 rows of one boosted model beside shap's
`Explainer`. shap is no dependency. Install it apart, and put that folder on PYTHONPATH:

    pip install --no-deps --target FOLDER shap slicer tqdm
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import circumflex as cx
from circumflex.analysis import shapley

N_COLUMNS, TARGET_SECONDS, N_CHECKED = 20, 20, 20


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(size=(n_rows, N_COLUMNS))).add_prefix("x")
    # Friedman's first function, with a three-way term, which makes sampling necessary.
    y = 10 * np.sin(np.pi * x.x0 * x.x1) + 20 * (x.x2 - 0.5) ** 2 + 10 * x.x3 * x.x4 * x.x5
    return x, y + rng.normal(size=n_rows)


def blends():
    (x, y), (new, _) = table(5000, 0), table(1000, 1)
    outcomes = {
        "a number": y,
        "two classes": np.where(y > y.quantile(0.7), "yes", "no"),
        "four classes": pd.qcut(y, 4, labels=list("abcd")).astype(str),
    }
    print("outcome       auto  members  seconds  error  stated  within two errors")
    for (name, outcome), limit in itertools.product(outcomes.items(), (5, 30)):
        with tempfile.TemporaryDirectory() as folder:
            cx.auto(x, outcome, time_limit=limit, n_jobs=1).save(Path(folder, "blend.cx"))
            fit = cx.load(Path(folder, "blend.cx"))
            # This pays for compiling.
            fit.explain(new[:1])
        _, seconds = timed(fit.explain, new)
        error, stated, within = against_a_long_run(fit, new[:N_CHECKED], x[:100])
        print(
            f"{name:12} {limit:3} s {(fit.leaderboard['weight'] > 0).sum():8} {seconds:8.1f} "
            f"{error:6.1%} {stated:7.1%} {within:18.1%}",
            "" if seconds <= TARGET_SECONDS else " over the target",
        )


def against_a_long_run(fit, rows, background):
    """The root mean squares of the real and the stated errors, over the mean of each row's largest
    contribution, and the share of the values that lie within two standard errors.
    """
    quick = fit.explain(rows, background)
    with patch.multiple(shapley, BLEND_EFFORT=np.inf, _ORDERS_EACH=20):
        long = fit.explain(rows, background, seed=1)
    misses = (quick.contributions - long.contributions).abs().to_numpy()
    errors, largest = quick.errors.to_numpy(), long.contributions.abs().max(axis=1).mean()
    real, stated = (np.sqrt(np.mean(each**2)) / largest for each in (misses, errors))
    return real, stated, np.mean(misses <= 2 * errors)


def beside_shap():
    import shap

    x, y = table(2000, 0)
    params = {"n_trees": 150, "interaction_depth": 4, "shrinkage": 0.1}
    fit = cx.train(x, y, "gbm", params=params, control="none", n_jobs=1)
    rows, background = x[:100], x[-100:]
    explainer = shap.Explainer(lambda cells: fit.predict(cells).to_numpy(), background, seed=0)
    # With bounds, which here never bind, the trees' own method is not used.
    bounds = cx.TrainControl("none", prediction_bounds=(-1e9, 1e9))
    opaque = cx.train(x, y, "gbm", params=params, control=bounds, n_jobs=1)
    # None pays for compiling.
    explainer(rows[:1], silent=True), fit.explain(rows[:1]), opaque.explain(rows[:1])
    ours, our_time = timed(lambda: fit.explain(rows, background).contributions.to_numpy())
    sampled, sampling_time = timed(lambda: opaque.explain(rows, background).contributions)
    theirs, their_time = timed(lambda: explainer(rows, silent=True).values)
    print(f"explain, exactly from the trees: {our_time:.2f} s")
    others = {"explain, by sampling": (sampled, sampling_time), "shap": (theirs, their_time)}
    for name, (values, seconds) in others.items():
        error = np.sqrt(np.mean((np.asarray(values) - ours) ** 2))
        print(f"{name}: {seconds:.2f} s, with a root mean squared error of {error:.4f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["shap"]:
        beside_shap()
    else:
        blends()
