"""Running a printed equation as a reader's program would, and comparing that with the model."""

import math
import re
import warnings

import pandas as pd
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.results.prediction_table import Outputs
from circumflex.results.trained import shipped_part
from circumflex.tables.column_types import level_key

FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "floor", "sin", "cos", "erf")},
    **{"min": min, "max": max, "abs": abs, "sorted": sorted, "inf": math.inf, "nan": math.nan},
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
        if names := Outputs.of(fit).names.get("quantiles"):
            return fit.predict_quantiles(rows).set_axis(names, axis=1)
        return fit.predict(rows).to_frame("predicted")


def with_known_labels(fit, rows):
    schema = shipped_part(fit).schema
    for column in schema.needed:
        if column.is_category and not (schema.pools_rare_labels and column.is_pooled):
            cells, known = rows[column.name].astype(object), set(map(level_key, column.levels))
            rows = rows[cells.isna() | cells.map(level_key).isin(known)]
    return rows


def assert_equation_predicts(fit, rows, time=None):
    """On the rows that the model can predict, and that have no unseen label. Gives the text."""
    text, rows = fit.equation(time), with_known_labels(fit, rows)
    expected = answers_of(fit, rows, time).dropna()
    assert len(expected)
    # The answers come last, but for a predicted class.
    names = re.findall(r"^(\w+) = ", text, re.MULTILINE)
    names = [name for name in names if not (fit.classes and name == "predicted")]
    found = run_equation(text, rows.loc[expected.index])[names[-expected.shape[1] :]]
    is_risk = fit.classes or fit.task == "survival"
    assert_allclose(found, expected, 0, 2e-6 * (1 if is_risk else expected.abs().max(axis=None)))
    return text
