"""Running a printed equation as a reader's program would, and comparing that with the model."""

import math
import warnings

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import circumflex as cx

FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "floor", "sin", "cos", "erf")},
    **{"min": min, "max": max, "abs": abs, "inf": math.inf, "nan": math.nan},
}


def as_given(cell):
    """A cell as the manual says to give it."""
    if pd.isna(cell):
        return None
    if isinstance(cell, pd.Timestamp):
        cell = cell.tz_localize(None) - pd.Timestamp(0)
    return cell / pd.Timedelta(days=1) if isinstance(cell, pd.Timedelta) else cell


def run_equation(text, rows):
    """All the values that the text names, for each row."""
    program, found = compile(text, "equation", "exec"), []
    for cells in rows.to_dict("records"):
        row = {name: as_given(cell) for name, cell in cells.items()}
        names = {name: cell for name, cell in row.items() if name not in FUNCTIONS} | {"row": row}
        exec(program, {"__builtins__": FUNCTIONS}, names)
        found.append(names)
    return pd.DataFrame(found, rows.index)


def answers_of(fit, rows, time=None):
    """What the model says, under the names that the equation gives it."""
    with warnings.catch_warnings(action="ignore", category=cx.CircumflexWarning):
        if fit.task == "survival":
            return fit.predict_risk(rows, time).iloc[:, -1].to_frame("risk")
        if fit.positive is not None:
            return fit.predict_proba(rows)[fit.positive].to_frame("risk")
        if fit.classes:
            return fit.predict_proba(rows).add_prefix("probability_")
        return fit.predict(rows).to_frame("predicted")


def assert_equation_predicts(fit, rows, time=None):
    """On the rows that the model can predict, which must have no unseen level. Gives the text."""
    text, expected = fit.equation(time), answers_of(fit, rows, time).dropna()
    assert len(expected)
    found = run_equation(text, rows.loc[expected.index])
    if "predicted" in expected:
        answer = found[text.splitlines()[-1].partition(" = ")[0]]
        assert_allclose(answer, expected["predicted"], 2e-6, 2e-6 * np.ptp(expected["predicted"]))
    else:
        assert_allclose(found[list(expected)], expected, 0, 2e-6)
    return text
