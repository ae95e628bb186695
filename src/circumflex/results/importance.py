"""Which predictors a model leans on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from circumflex.analysis.importance import permutation_importance
from circumflex.core.display import render
from circumflex.metrics.importance import own_importance
from circumflex.results.trained import TrainedModel, require_trained


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """`importance` has an entry per source column, largest first. `measure` says what it is."""

    importance: pd.Series
    measure: str
    method: str

    def plot(self, top: int = 20, *, ax: Any = None) -> Any:
        """A dot for each of the `top` predictors."""
        return render("importance_plot", self, top, ax)

    def __repr__(self) -> str:
        return str(render("importance_text", self))


def var_imp(fit: TrainedModel, *, scale: bool = True) -> Importance:
    """The importance of each of the user's columns, summed over its indicators and terms.

    It is the model's own measure where it has one. Otherwise, and after steps that mix columns,
    it is how much worse held-out rows are predicted when the column is shuffled. With `scale`,
    the greatest is 100, and a column of no use is 0.

    >>> import circumflex as cx
    >>> fit = cx.train("medv ~ .", cx.load_dataset("boston"), method="lm")
    >>> cx.var_imp(fit).importance.head(2).round().to_dict()
    {'lstat': 100.0, 'rm': 88.0}
    """
    values, measure = _measured(require_trained(fit, "var_imp"))
    names = list(dict.fromkeys(column.name for column in fit.schema.columns))
    sizes = pd.Series(values, dtype=float).reindex(names, fill_value=0.0).rename("importance")
    if scale and len(sizes):
        sizes = 100 * (sizes.clip(lower=0) / (max(sizes.max(), 0) or 1))
    return Importance(sizes.sort_values(ascending=False, kind="stable"), measure, fit.method)


def _measured(fit: TrainedModel) -> tuple[Any, str]:
    own = own_importance(fit.predictor.model, fit.predictor.design)
    if own is not None:
        return own, "the model's own measure"
    experiment = fit.chosen_experiment("Permutation importance")
    losses, metric = permutation_importance(experiment, fit.predictor.adjustments)
    return losses, f"held-out permutation ({metric})"
