"""Models that give a row one linear score, or one for each class."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import require
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.families import expected_counts, two_class_probabilities
from circumflex.learners.linear.softmax import softmax


def predict_scores(table: Floats, data: Dataset, counts: bool = False) -> Prediction:
    """`table` is (scores, 1 + columns), intercepts first. One score for two classes is log-odds."""
    scores = data.x @ table[:, 1:].T + table[:, 0]
    if data.offset is not None:
        scores += data.offset[:, None]
    if not data.outcome.classes:
        return Prediction(expected_counts(scores[:, 0]) if counts else scores[:, 0])
    if len(table) == 1:
        shares = two_class_probabilities(scores[:, 0], data.outcome.positive)
        return Prediction.from_probabilities(shares)
    return Prediction.from_probabilities(softmax(scores))


def for_every_class(table: Floats, present: Ints, n_classes: int) -> Floats:
    """The scores of the `present` classes, with scores that never win for the others."""
    whole = np.zeros((n_classes, table.shape[1]))
    whole[:, 0] = -np.inf
    whole[present] = table
    return whole


def intercept_shifts(multipliers: Floats, outcome: Outcome, n_scores: int) -> Floats:
    """What to add to each score, for each class's odds to be multiplied."""
    given = np.asarray(multipliers, dtype=np.float64)
    if given.shape != (outcome.n_classes,) or not (np.isfinite(given) & (given > 0)).all():
        raise CircumflexError("Give one positive, finite multiplier for each class.")
    logs = np.log(given)
    return logs if n_scores > 1 else logs[[outcome.positive]] - logs[1 - outcome.positive]


def equations_of(model: LinearScores, ratio: str | None) -> list[Equation]:
    """Each score's estimates, with no standard errors."""
    labels = model.outcome_.classes if len(model.table_) > 1 else ("",)
    return [
        Equation(tuple(model.term_names), values, 1, ratio=ratio, label=str(label))
        for label, values in zip(labels, model.table_, strict=True)
    ]


class LinearScores:
    """A learner whose fitted state is a `table_` for `predict_scores`."""

    columns_: tuple[Column, ...]
    outcome_: Outcome
    table_: Floats

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_scores(self.table_, data)

    @property
    def term_names(self) -> list[str]:
        return [printing.INTERCEPT, *(column.name for column in self.columns_)]

    @property
    def coefficients(self) -> pd.Series | pd.DataFrame:
        """By name, in the columns' own units; with a column per class where each has a score."""
        if len(self.table_) == 1:
            return pd.Series(self.table_[0], self.term_names, name="Estimate")
        return pd.DataFrame(self.table_.T, self.term_names, list(self.outcome_.classes))

    def printed_coefficients(self) -> str:
        """Those that are not zero, with a line on what they measure for two classes."""
        table = pd.DataFrame(self.coefficients)
        shown = printing.numbers_table(table[(table != 0).any(axis=1)])
        log_odds = len(self.table_) == 1 and self.outcome_.classes
        return f"{printing.log_odds_line(self.outcome_)}\n\n{shown}" if log_odds else shown

    def check_state(self) -> None:
        shapes = {(n, 1 + len(self.columns_)) for n in (1, self.outcome_.n_classes)}
        require(self.table_.shape in shapes and len(self.table_), "the coefficients")


def standardised_sizes(table: Floats, spread: Floats) -> Floats:
    """The size of each column's effect on the scores, per standard deviation."""
    sizes: Floats = np.abs(table[:, 1:]).sum(axis=0) * spread
    return sizes
