"""What the models with one intercept and one slope for each column share."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.prediction import Prediction
from circumflex.core.state import require
from circumflex.learners.base import Learner
from circumflex.learners.linear.families import Binomial, Family, Poisson
from circumflex.learners.linear.scores import LinearScores, predict_scores


class SlopesModel(LinearScores, Learner):
    """A linear predictor. `table_` has one row: the intercept, then the slopes."""

    evidence_: Floats

    @property
    def predicts_counts(self) -> bool:
        return getattr(self, "family", None) == "poisson"

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.table_[0, 1:])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_slopes(self.table_[0], data, self.predicts_counts)

    def importance(self) -> Floats:
        return self.evidence_

    def kept_line(self) -> str:
        return f"It uses {len(self.used_columns()):,} of {count(len(self.columns_), 'column')}."

    def check_state(self) -> None:
        require(self.table_.shape == (1, 1 + len(self.columns_)), "the coefficients")
        require(self.evidence_.shape == (len(self.columns_),), "the importance")


class TwoClasses:
    """Tells scikit-learn's checks that this classifier takes no third class."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.classifier_tags.multi_class = False
        return tags


def predict_slopes(coefficients: Floats, data: Dataset, counts: bool = False) -> Prediction:
    """`coefficients` starts with the intercept. A column whose slope is 0 is never read."""
    used = np.flatnonzero(coefficients[1:])
    needed = data if len(used) == data.n_columns else data.select(used)
    return predict_scores(coefficients[None, np.append(0, used + 1)], needed, counts)


def family_of(data: Dataset, name: str | None, weights: Floats) -> Family | None:
    """The distribution of the outcome, or None for the normal one."""
    if data.outcome.classes:
        return Binomial((data.y == data.outcome.positive).astype(np.float64), weights)
    return Poisson(data.y, weights) if name == "poisson" else None


def less_offset(data: Dataset) -> Floats:
    return data.y if data.offset is None else data.y - data.offset


def z_table(estimates: pd.Series, errors: Floats) -> pd.DataFrame:
    """Estimates with their standard errors, and large-sample tests."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = estimates.to_numpy() / errors
    cells = np.column_stack([estimates, errors, scores, 2 * special.ndtr(-np.abs(scores))])
    return pd.DataFrame(cells, estimates.index, ["Estimate", "Std. Error", "z value", "Pr(>|z|)"])
