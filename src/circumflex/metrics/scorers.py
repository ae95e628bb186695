"""scikit-learn's scorers, which want an estimator, as functions of held-out predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from circumflex.metrics.metric import HeldOut


def find_scorer(given: Any) -> tuple[str, Any] | None:
    """The name and the scorer that `given` is, or names, if any."""
    if isinstance(given, str):
        return (given, get_scorer(given)) if given in get_scorer_names() else None
    if callable(given) and repr(given).startswith("make_scorer("):
        name = repr(given).removeprefix("make_scorer(").partition(",")[0].rstrip(")")
        return f"neg_{name}" if "greater_is_better=False" in repr(given) else name, given
    return None


@dataclass(frozen=True)
class ScorerFunction:
    """Of two classes, the positive one is 1 and the other 0, unless the scorer names a label."""

    scorer: Any

    @property
    def needs_probabilities(self) -> bool:
        return any(name in repr(self.scorer) for name in ("predict_proba", "decision_function"))

    def __call__(self, held_out: HeldOut) -> float:
        observed, predicted, table = held_out.observed, held_out.predicted, held_out.probabilities
        labels = np.array(held_out.classes)
        if held_out.positive is not None and "pos_label=" not in repr(self.scorer):
            observed, predicted, labels = (
                (each == held_out.positive).astype(int) for each in (observed, predicted, labels)
            )
        model: _Remembered = _RememberedClasses() if len(labels) else _RememberedNumbers()
        order = np.argsort(labels)
        model.predicted, model.classes_ = predicted, labels[order]
        model.chances = None if table is None else table.to_numpy()[:, order]
        weights = {} if held_out.weights is None else {"sample_weight": held_out.weights}
        return float(self.scorer(model, np.zeros((len(observed), 1)), observed, **weights))


class _Remembered(BaseEstimator):
    """An estimator that gives the predictions that it was handed."""

    predicted: Any
    chances: Any
    classes_: Any

    def predict(self, X: Any) -> Any:
        return self.predicted


class _RememberedNumbers(RegressorMixin, _Remembered):
    pass


class _RememberedClasses(ClassifierMixin, _Remembered):
    def predict_proba(self, X: Any) -> Any:
        return self.chances
