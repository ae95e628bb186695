"""The confusion matrix, and caret's scores of predictions that were made elsewhere."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.display import render
from circumflex.core.errors import match_name
from circumflex.core.model import Prediction
from circumflex.metrics.inference import class_statistics, effective_rows, exact_interval, share
from circumflex.metrics.inputs import (
    class_predictions,
    holds_numbers,
    read_columns,
    read_numbers,
    read_weights,
)
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.numbers import Numbers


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
    return tabulate(class_predictions(columns, positive))


def tabulate(predictions: PredictedRows) -> ConfusionMatrix:
    """The confusion matrix of one model's predictions."""
    outcome, size = predictions.outcome, predictions.outcome.n_classes
    cells = predictions.prediction.values.astype(np.intp) * size + predictions.observed
    counts = np.bincount(cells, predictions.weights, size * size).reshape(size, size)
    labels = pd.Index(outcome.classes)
    table = pd.DataFrame(counts, labels.rename("Prediction"), labels.rename("Reference"))
    sums = counts.astype(np.float64)
    overall = pd.Series(_overall(sums, effective_rows(predictions.weights_or_ones)), dtype=float)
    by_class = pd.DataFrame(_against_rest(sums), labels.rename("Class"))
    weighted = predictions.weights is not None
    if size > 2:
        return ConfusionMatrix(table, overall, by_class, None, weighted)
    of_positive = by_class.iloc[outcome.positive].rename(None)
    return ConfusionMatrix(table, overall, of_positive, outcome.classes[outcome.positive], weighted)


def sensitivity(
    *, predicted: Any, observed: Any, positive: Any = None, weights: Any = None
) -> float:
    """The share of positive rows that were predicted positive.

    Among three or more classes, `positive` is set against the rest. Without it, the answer
    is the mean over the observed classes.

    >>> import circumflex as cx
    >>> cx.sensitivity(predicted=[1, 0, 0, 0], observed=[1, 1, 0, 0])
    0.5
    """
    return _statistic("Sensitivity", predicted, observed, positive, weights)


def specificity(
    *, predicted: Any, observed: Any, positive: Any = None, weights: Any = None
) -> float:
    """The share of negative rows that were predicted negative. See `sensitivity`.

    >>> import circumflex as cx
    >>> cx.specificity(predicted=[1, 0, 0, 0], observed=[1, 1, 0, 0])
    1.0
    """
    return _statistic("Specificity", predicted, observed, positive, weights)


def precision(*, predicted: Any, observed: Any, positive: Any = None, weights: Any = None) -> float:
    """The share of predicted positives that are positive; NaN if none. See `sensitivity`.

    >>> import circumflex as cx
    >>> cx.precision(predicted=["a", "a", "b"], observed=["a", "b", "b"], positive="a")
    0.5
    """
    return _statistic("Precision", predicted, observed, positive, weights)


def recall(*, predicted: Any, observed: Any, positive: Any = None, weights: Any = None) -> float:
    """Another name for `sensitivity`.

    >>> import circumflex as cx
    >>> cx.recall(predicted=["a", "a", "b"], observed=["a", "b", "b"], positive="a")
    1.0
    """
    return _statistic("Recall", predicted, observed, positive, weights)


def post_resample(
    *, predicted: Any, observed: Any, weights: Any = None, task: str | None = None
) -> pd.Series:
    """Accuracy and Kappa for classes; RMSE, R2, Rsquared and MAE for numbers.

    Numbers count as classes only where the two columns hold two whole values between them.
    `task`, "classification" or "regression", overrides that.

    >>> import circumflex as cx
    >>> cx.post_resample(predicted=[3, 2, 1], observed=[1, 2, 3]).round(3).to_dict()
    {'RMSE': 1.633, 'R2': -3.0, 'Rsquared': 1.0, 'MAE': 1.333}
    """
    columns = read_columns(predicted=predicted, observed=observed, weights=weights)
    if task is None:
        task = _infer_task(columns["predicted"], columns["observed"])
    if match_name("task", task, ["classification", "regression"]) == "classification":
        overall = tabulate(class_predictions(columns)).overall
        return overall[["Accuracy", "Kappa"]]
    predictions = PredictedRows(
        Numbers(),
        read_numbers(columns["observed"], "observed"),
        Prediction(read_numbers(columns["predicted"], "predicted")),
        read_weights(columns.get("weights")),
    )
    metrics = [named_metric(name) for name in ("RMSE", "R2", "Rsquared", "MAE")]
    return pd.Series(score_one(metrics, predictions))


def _against_rest(counts: Floats) -> dict[str, Floats]:
    hits = counts.diagonal()
    errors = counts - np.diag(hits)
    # Summed rather than subtracted from the total, so that an empty cell is exactly zero.
    others = 1 - np.eye(len(counts))
    rejections = (others @ counts * others).sum(axis=1)
    return class_statistics(hits, errors.sum(axis=1), errors.sum(axis=0), rejections)


def _overall(counts: Floats, n_rows: float) -> dict[str, Any]:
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
        "AccuracyPValue": 1
        if right == 0
        else scipy.special.betainc(right, n_rows - right + 1, no_information),
        "McnemarPValue": _symmetry_p_value(counts * share(n_rows, total)),
    }


def _symmetry_p_value(counts: Floats) -> float:
    """McNemar's test, corrected for continuity; Bowker's for more than two classes."""
    pairs = np.triu_indices(len(counts), 1)
    differences = np.abs(counts - counts.T)[pairs]
    if len(counts) == 2:
        differences = np.maximum(differences - 1, 0)
    return float(
        scipy.special.chdtrc(
            len(differences), share(differences**2, (counts + counts.T)[pairs]).sum()
        )
    )


def _infer_task(predicted: pd.Series, observed: pd.Series) -> str:
    if not (holds_numbers(predicted) and holds_numbers(observed)):
        return "classification"
    values = pd.concat([predicted, observed]).unique()
    two_labels = len(values) == 2 and not any(value % 1 for value in values.tolist())
    return "classification" if two_labels else "regression"


def _statistic(name: str, predicted: Any, observed: Any, positive: Any, weights: Any) -> float:
    columns = read_columns(predicted=predicted, observed=observed, weights=weights)
    predictions = class_predictions(columns, positive, against_rest=True)
    if predictions.outcome.n_classes == 2:
        return float(tabulate(predictions).by_class[name])
    [mean] = score_one([named_metric(name)], predictions).values()
    return mean
