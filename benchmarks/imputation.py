"""Whether `multipleImpute` gives valid tests, honest scores and calibrated risks, and how quickly.

Usage: python -m benchmarks.imputation [coverage] [noise] [calibration] [speed]
Set RSCRIPT if Rscript, with mice, is not on the path.
"""

import itertools
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.peers import find_r
from benchmarks.workloads import print_heading, print_row, timed

OUTCOMES = {"lm": "amount", "glm": "sick", "coxph": "Surv(time, died)"}
TERMS = "x + z + null + colour"
SLOPE = 0.5
MODERATE, STRONG = np.exp(0.5), np.exp(1)


def cohort(n_rows, seed):
    """Complete rows. `null` goes with `x`, and has no effect of its own."""
    rng = np.random.default_rng(seed)
    z, x, null = rng.multivariate_normal(np.zeros(3), np.eye(3) * 0.6 + 0.4, n_rows).T
    liking = np.column_stack([0 * z, 0.5 * z, -0.5 * x]) + rng.gumbel(size=(n_rows, 3))
    colour = np.array(["blue", "green", "red"])[liking.argmax(axis=1)]
    score = SLOPE * (x + z + (colour == "red"))
    onset, ended = rng.exponential(np.exp(-score)), rng.uniform(0, 3, n_rows)
    return pd.DataFrame({"x": x, "z": z, "null": null, "colour": colour}).assign(
        amount=score + rng.normal(size=n_rows),
        sick=(rng.random(n_rows) < expit(score)) * 1,
        time=np.minimum(onset, ended),
        died=(onset <= ended) * 1,
    )


def blanked(rows, causes, seed, odds=MODERATE):
    """Without 20% of `null` and of `colour`, and 35% of `x`.

    A standard deviation of each of the `causes` multiplies the `odds` that `x` is missing.
    """
    rng = np.random.default_rng([seed, 1])
    urge = np.log(odds) * (rows[causes] / rows[causes].std()).sum(axis=1)
    urge += rng.logistic(size=len(rows))
    rows = rows.assign(x=rows["x"].mask(urge > urge.quantile(0.65)))
    return rows.assign(**{c: rows[c].mask(rng.random(len(rows)) < 0.2) for c in ("null", "colour")})


def trained(method, rows, control="none", metric=None, **options):
    steps = cx.Preprocess("multipleImpute", **options)
    formula = f"{OUTCOMES[method]} ~ {TERMS}"
    return cx.train(formula, rows, method, preprocess=steps, control=control, metric=metric)


def coverage(method, n_tables=400, n_rows=400, odds=MODERATE, **options):
    """The slope's mean, how often intervals cover, and how often `null` is significant."""
    found = []
    for seed in range(n_tables):
        cause = "died" if method == "coxph" else OUTCOMES[method]
        rows = blanked(cohort(n_rows, seed), ["z", cause], seed, odds)
        table = trained(method, rows, **options).coefficient_table()
        covers = (table["lower"] <= SLOPE) & (table["upper"] >= SLOPE)
        is_significant = table.loc["null", "p"] < 0.05
        found.append([table.loc["x", "estimate"], *covers[["x", "z", "colourred"]], is_significant])
    return pd.Series(np.mean(found, axis=0), ["slope", "x", "z", "colourred", "null"])


def noise(n_tables=100, n_rows=400, **options):
    """The cross-validated AUC of each table, where the outcome has nothing to do with the rest."""
    scores = []
    for seed in range(n_tables):
        rows = blanked(cohort(n_rows, seed), ["z"], seed)
        rows["sick"] = np.random.default_rng(seed).permutation(rows["sick"])
        fit = trained("glm", rows, cx.TrainControl("cv", number=5), "ROC", **options)
        scores.append(fit.performance["ROC"])
    return np.array(scores)


def calibration(n_rows=20_000, n_new=200_000, **options):
    """Observed over expected, and the calibration slope, of new rows by what they lack."""
    fit = trained("glm", blanked(cohort(n_rows, 0), ["z", "sick"], 0), **options)
    new = blanked(cohort(n_new, 1), ["z"], 1)
    new["risk"], lacks = fit.predict_proba(new)[1], new[["x", "null", "colour"]].isna()
    kinds = {"nothing": ~lacks.any(axis=1), "x": lacks["x"], "colour": lacks["colour"]}
    found = {}
    for name, chosen in (kinds | {"all three": lacks.all(axis=1)}).items():
        rows = new[chosen].assign(link=logit(new["risk"]))
        slope = cx.train("sick ~ link", rows, "glm", control="none").final_model.coefficients
        found[name] = rows["sick"].mean() / rows["risk"].mean(), slope["link"]
    return pd.DataFrame(found, ["O/E", "slope"]).T


def speed(rscript, n_rows, has_category, n_imputations, iterations):
    """Our seconds and mice's, to impute, fit and pool. Five of ten predictors lack a fifth."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n_rows, 10)) + rng.normal(size=(n_rows, 1))).round(4)
    y = np.where(rng.random(n_rows) < expit(rows.sum(axis=1) / 8), "yes", "no")
    if has_category:
        rows[0] = pd.qcut(rows[0], 3, labels=["a", "b", "c"]).astype(str)
    rows = rows.mask(rng.random(rows.shape) < [0.2] * 5 + [0] * 5).add_prefix("x").assign(y=y)
    steps = cx.Preprocess("multipleImpute", n_imputations=n_imputations, iterations=iterations)

    def train(table):
        return cx.train("y ~ .", table, "glm", preprocess=steps, control="none", n_jobs=1)

    train(rows[:200])
    ours, _ = timed(lambda: train(rows).coefficient_table())
    if not rscript:
        return ours, np.nan
    with TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder, "rows.csv"), index=False)
        script = Path(__file__).with_suffix(".R")
        command = [rscript, script, file, str(n_imputations), str(iterations)]
        return ours, float(subprocess.run(command, capture_output=True, check=True).stdout)


def main(parts):
    if "coverage" in parts:
        print_heading("Method", "Odds", "Mean slope", "Covers x", "z", "colour", "null significant")
        for odds, method in itertools.product((MODERATE, STRONG), OUTCOMES):
            slope, *shares = coverage(method, odds=odds)
            print_row(method, f"{odds:.1f}", f"{slope:.3f}", *(f"{each:.1%}" for each in shares))
    if "noise" in parts:
        scores = noise()
        print(
            f"\nAUC on noise: {scores.mean():.3f}, standard error {pd.Series(scores).sem():.3f}\n"
        )
    if "calibration" in parts:
        print_heading("New rows that lack", "O/E", "Calibration slope")
        for name, row in calibration().iterrows():
            print_row(name, *(f"{value:.2f}" for value in row))
    if "speed" in parts:
        print_heading("Rows", "Incomplete columns", "Seconds", "mice", "Times as fast")
        for n_rows, n_imputations in ((1000, 20), (10_000, 20), (100_000, 5)):
            for has_category in (False, True):
                ours, theirs = speed(find_r(), n_rows, has_category, n_imputations, 10)
                kinds = "4 numbers, 1 category" if has_category else "5 numbers"
                times = f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"
                print_row(f"{n_rows:,}", kinds, *times)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:] or ["coverage", "noise", "calibration", "speed"])
