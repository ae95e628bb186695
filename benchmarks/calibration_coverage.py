"""How often the calibration's 95% intervals hold the truth, for risks that are exactly right.

python -m benchmarks.calibration_coverage [TABLES]
"""

import sys

import numpy as np
import pandas as pd

import circumflex as cx

TIME = 5
DESIGNS = ("censored", "weights", "groups", "competing", "late", "competing, late")


def simulated(design, n_rows, rng):
    """The keywords of `calibration`. The hazards, or Fine and Gray's, are proportional."""
    x, frailty, keywords = rng.normal(size=n_rows), rng.uniform(size=n_rows), {}
    if design == "groups":
        # Four rows share their predictor, and half of the time their fate.
        keywords["groups"] = groups = np.arange(n_rows) // 4
        x, frailty = (
            x[groups * 4],
            np.where(rng.uniform(size=n_rows) < 0.5, frailty[groups * 4], frailty),
        )
    if design == "weights":
        keywords["weights"] = rng.choice([1.0, 4.0], n_rows)
    most, ratio = 0.6 if "competing" in design else 1.0, np.exp(0.8 * x)
    share = (1 - (1 - frailty) ** (1 / ratio)) / most
    onset = -np.log1p(-np.minimum(share, 1 - 1e-15)) / 0.1
    onset, cause = np.where(share < 1, onset, rng.exponential(8, n_rows)), 1 + (share >= 1)
    start = rng.uniform(-2, 3, n_rows).clip(0) * ("late" in design)
    end = start + rng.uniform(0, 12, n_rows)
    observed = pd.DataFrame({"start": start, "stop": np.minimum(onset, end)})
    observed["event"] = cause * (onset <= end)
    keywords["observed"] = observed if "late" in design else observed.drop(columns="start")
    keywords["score"] = 1 - (1 + most * np.expm1(-0.1 * TIME)) ** ratio
    seen = {name: values[onset > start] for name, values in keywords.items()}
    return seen | {"time": TIME, "positive": 1}


def coverage(design, n_tables, n_rows=600):
    """The share of the intervals that hold the truth, and the mean O/E and slope."""
    rng, found = np.random.default_rng(0), []
    for _ in range(n_tables):
        curve = cx.calibration(**simulated(design, n_rows, rng))
        table = curve.statistics
        covered = ((table["lower"] <= 1) & (table["upper"] >= 1)).to_dict()
        for name, each in {"bins": curve.curve, "smooth": curve.smooth}.items():
            covered[name] = each["predicted"].between(each["lower"], each["upper"]).mean()
        found.append(
            covered | {"mean O/E": curve.observed_over_expected, "mean slope": curve.slope}
        )
    return pd.DataFrame(found).mean()


def pooled_coverage(n_rows, n_tables):
    """The same for ten centres of `n_rows`, in all of which the risks are right."""
    rng, found = np.random.default_rng(0), []
    for _ in range(n_tables):
        centres = np.arange(10 * n_rows) % 10
        table = cx.calibration(**simulated("censored", len(centres), rng), by=centres).statistics
        covered = ((table["lower"] <= 1) & (table["upper"] >= 1)).iloc[:2].to_dict()
        means = zip(("mean O/E", "mean slope"), table["estimate"], strict=False)
        found.append(covered | dict(means))
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    n_tables = int(sys.argv[1]) if sys.argv[1:] else 1000
    results = {design: coverage(design, n_tables) for design in DESIGNS}
    results |= {f"centres of {n}": pooled_coverage(n, n_tables // 4) for n in (25, 150)}
    print(pd.DataFrame(results).round(3).to_string())
