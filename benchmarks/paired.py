"""How often the 95% intervals of `evaluate(against=)` hold the true difference.

Usage: python -m benchmarks.paired [--samples 400]

Two models of equal merit, which see different columns, are scored on many samples. The true
differences are those on 400,000 rows. In the grouped samples, ten rows share most of their values.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.workloads import print_heading, print_row
from circumflex.metrics.metric import named_metric

QUESTIONS = {
    "amount": ("lm", ["RMSE", "MAE"]),
    "event": ("glm", ["Accuracy", "ROC", "Brier"]),
    "Surv(days, died)": ("coxph", ["Concordance"]),
}
# The rows, and what `evaluate` is told of them.
SAMPLES = {
    "50 rows": (50, {}),
    "500 rows": (500, {}),
    "500, weighted": (500, {"weights": "weight"}),
    "500, in 50 groups": (500, {"groups": "site"}),
}


def table(n_rows, rng, grouped=False):
    site, x = np.arange(n_rows) // 10, rng.normal(size=(n_rows, 4))
    if grouped:
        x = 0.8 * x[10 * site] + 0.6 * x
    rows = pd.DataFrame(x[:, :3], columns=["a", "b", "c"])
    score, left = x @ [1, 0.5, 0.5, 1], rng.exponential(3, n_rows)
    days = rng.exponential(np.exp(-score))
    return rows.assign(
        amount=score,
        event=score > 1,
        days=np.minimum(days, left),
        died=days < left,
        site=site,
        weight=rng.lognormal(sigma=0.7, size=n_rows),
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    n_samples, rng = parser.parse_args().samples, np.random.default_rng(0)
    training, everyone = table(2000, rng), table(400_000, rng)
    print_heading("Score", *SAMPLES)
    for outcome, (method, names) in QUESTIONS.items():
        new, old = (
            cx.train(f"{outcome} ~ a + {x}", training, method, control="none") for x in "bc"
        )
        ours, theirs = new.evaluate(everyone), old.evaluate(everyone)
        truth, shares = [ours[name] - theirs[name] for name in names], []
        for n_rows, keywords in SAMPLES.values():
            samples = (table(n_rows, rng, "groups" in keywords) for _ in range(n_samples))
            found = (new.evaluate(rows, against=old, **keywords).against for rows in samples)
            ends = (replace(each, metrics=list(map(named_metric, names))).table for each in found)
            shares.append(np.mean([(e["lower"] <= truth) & (e["upper"] >= truth) for e in ends], 0))
        for name, row in zip(names, np.transpose(shares), strict=True):
            print_row(name, *(f"{share:.1%}" for share in row))


if __name__ == "__main__":
    main()
