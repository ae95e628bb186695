"""The confusion matrix and caret's statistics of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.display import render
from circumflex.metrics.answers import Answers
from circumflex.metrics.inputs import class_answers, read_columns
from circumflex.metrics.proportions import class_statistics, effective_rows, exact_interval, share


@dataclass(frozen=True, eq=False, repr=False)
class ConfusionMatrix:
    """`table` has a row per predicted class and a column per observed one.

    `by_class` is a Series about `positive` for two classes. For more it is a table with a row
    per class, and `positive` is None.
    """

    table: pd.DataFrame
    overall: pd.Series
    by_class: pd.Series | pd.DataFrame
    positive: Any
    weighted: bool

    def plot(self, *, ax: Any = None) -> Any:
        """The counts, shaded by their share of the observed class."""
        return render("confusion_plot", self, ax)

    def __repr__(self) -> str:
        return str(render("confusion_text", self))


def confusion_matrix(
    *, predicted: Any, observed: Any, positive: Any = None, weights: Any = None
) -> ConfusionMatrix:
    """Count predicted against observed classes, with the statistics that caret gives.

    With `weights`, the table holds sums of weights, and the interval and tests use the
    effective number of rows.

    >>> import circumflex as cx
    >>> matrix = cx.confusion_matrix(
    ...     predicted=["yes", "yes", "no", "no"], observed=["yes", "no", "no", "no"]
    ... )
    >>> matrix.positive, float(matrix.overall["Accuracy"]), float(matrix.by_class["Precision"])
    ('yes', 0.75, 0.5)
    """
    columns = read_columns(predicted=predicted, observed=observed, weights=weights)
    return tabulate(class_answers(columns, positive))


def tabulate(answers: Answers) -> ConfusionMatrix:
    """The confusion matrix of one model's answers."""
    outcome, size = answers.outcome, answers.outcome.n_classes
    cells = answers.prediction.values.astype(np.intp) * size + answers.observed
    counts = np.bincount(cells, answers.weights, size * size).reshape(size, size)
    labels = pd.Index(outcome.classes)
    table = pd.DataFrame(counts, labels.rename("Prediction"), labels.rename("Reference"))
    sums = counts.astype(np.float64)
    overall = pd.Series(_overall(sums, effective_rows(answers.weights_or_ones)), dtype=float)
    by_class = pd.DataFrame(_against_rest(sums), labels.rename("Class"))
    weighted = answers.weights is not None
    if size > 2:
        return ConfusionMatrix(table, overall, by_class, None, weighted)
    of_positive = by_class.iloc[outcome.positive].rename(None)
    return ConfusionMatrix(table, overall, of_positive, outcome.classes[outcome.positive], weighted)


def _against_rest(counts: Floats) -> dict[str, Floats]:
    hits = counts.diagonal()
    errors = counts - np.diag(hits)
    # Summed rather than subtracted from the total, so that an empty cell is exactly zero.
    others = 1 - np.eye(len(counts))
    rejections = (others @ counts * others).sum(axis=1)
    return class_statistics(hits, errors.sum(axis=1), errors.sum(axis=0), rejections)


def _overall(counts: Floats, n_rows: float) -> dict[str, Any]:
    from scipy.special import betainc

    total = counts.sum()
    observed, predicted = share(counts.sum(axis=0), total), share(counts.sum(axis=1), total)
    accuracy, chance = np.minimum(share(counts.trace(), total), 1), observed @ predicted
    right, no_information = accuracy * n_rows, min(observed.max(), 1)
    lower, upper = exact_interval(right, n_rows)
    return {
        "Accuracy": accuracy,
        "Kappa": share(accuracy - chance, 1 - chance),
        "AccuracyLower": lower,
        "AccuracyUpper": upper,
        "AccuracyNull": no_information,
        "AccuracyPValue": 1 if right == 0 else betainc(right, n_rows - right + 1, no_information),
        "McnemarPValue": _symmetry_p_value(counts * share(n_rows, total)),
    }


def _symmetry_p_value(counts: Floats) -> float:
    """McNemar's test, corrected for continuity; Bowker's for more than two classes."""
    from scipy.special import chdtrc

    pairs = np.triu_indices(len(counts), 1)
    gaps = np.abs(counts - counts.T)[pairs]
    if len(counts) == 2:
        gaps = np.maximum(gaps - 1, 0)
    return float(chdtrc(len(gaps), share(gaps**2, (counts + counts.T)[pairs]).sum()))
