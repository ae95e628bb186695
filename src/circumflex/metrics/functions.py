"""Single scores of predictions that were made elsewhere."""

from typing import Any

import pandas as pd

from circumflex.core.errors import match_name
from circumflex.core.prediction import Prediction
from circumflex.metrics.answers import Answers
from circumflex.metrics.confusion import tabulate
from circumflex.metrics.inputs import (
    class_answers,
    holds_numbers,
    read_columns,
    read_numbers,
    read_weights,
)
from circumflex.metrics.metric import named_metric, score_one
from circumflex.outcomes.numbers import Numbers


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
        overall = tabulate(class_answers(columns)).overall
        return overall[["Accuracy", "Kappa"]]
    answers = Answers(
        Numbers(),
        read_numbers(columns["observed"], "observed"),
        Prediction(read_numbers(columns["predicted"], "predicted")),
        read_weights(columns.get("weights")),
    )
    metrics = [named_metric(name) for name in ("RMSE", "R2", "Rsquared", "MAE")]
    return pd.Series(score_one(metrics, answers))


def _infer_task(predicted: pd.Series, observed: pd.Series) -> str:
    if not (holds_numbers(predicted) and holds_numbers(observed)):
        return "classification"
    values = pd.concat([predicted, observed]).unique()
    two_labels = len(values) == 2 and not any(value % 1 for value in values.tolist())
    return "classification" if two_labels else "regression"


def _statistic(name: str, predicted: Any, observed: Any, positive: Any, weights: Any) -> float:
    columns = read_columns(predicted=predicted, observed=observed, weights=weights)
    answers = class_answers(columns, positive, against_rest=True)
    if answers.outcome.n_classes == 2:
        return float(tabulate(answers).by_class[name])
    [mean] = score_one([named_metric(name)], answers).values()
    return mean
