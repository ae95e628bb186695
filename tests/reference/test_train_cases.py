"""Every recorded call of caret's train(), on the resamples that R used."""

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from tests.support import REFERENCE, control_for, r_table, reference

CASES = [
    case for path in sorted(REFERENCE.glob("*train_cases.json")) for case in reference(path.stem)
]


def run(case, table, **more):
    return cx.train(
        case["formula"],
        table,
        method=case["method"],
        metric=case["metric"],
        preprocess=case["preprocess"],
        tune_grid=case["grid"],
        params=case.get("params"),
        control=control_for(case),
        **more,
    )


def shortfalls(case, fit):
    """How much worse than caret's each candidate scores: relative for RMSE, else absolute."""
    metric, theirs = case["metric"], pd.DataFrame(case["results"])
    tuned = list(case["grid"][0]) if case["grid"] else []
    theirs = theirs.sort_values(tuned)[metric].to_numpy()
    ours = fit.results.sort_values(tuned)[metric].to_numpy()
    assert len(ours) == len(theirs)
    return ours / theirs - 1 if metric == "RMSE" else theirs - ours


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_scores_agree_with_caret(case):
    worse = shortfalls(case, run(case, r_table(case["data"])))
    # Even where a method is random or heuristic: a score far better than caret's is a leak.
    assert np.abs(worse).max() <= case["tolerance"]


@pytest.mark.parametrize(
    "case", [case for case in CASES if "coefficients" in case], ids=lambda case: case["name"]
)
def test_coefficients_agree_with_r(case):
    table = r_table(case["data"])
    outcome = table[case["formula"].split(" ~")[0]]
    positive = None if case["metric"] == "RMSE" else sorted(outcome.unique())[1]
    fit = cx.train(
        case["formula"], table, case["method"], control="none", positive=positive,
        params=case.get("params"),
    )  # fmt: skip
    theirs = pd.Series(case["coefficients"], dtype=float).rename(lambda name: name.strip("`"))
    ours = fit.final_model.coefficients
    assert list(ours.index) == list(theirs.index)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "published"), [("published_diamonds_lm", 1130.819), ("published_boston_lm", 4.838479)]
)
def test_published_results(name, published):
    case = next(case for case in CASES if case["name"] == name)
    assert float(f"{run(case, r_table(case['data'])).performance['RMSE']:.7g}") == published
