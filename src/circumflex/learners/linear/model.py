"""What the models that are linear in their columns share."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import require
from circumflex.learners.base import Learner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Equation, Tested
from circumflex.learners.linear.families import (
    Binomial,
    Family,
    Poisson,
    expected_counts,
    softmax,
    two_class_probabilities,
)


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


class SlopesModel(LinearScores, Learner):
    """A linear predictor. `table_` has one row: the intercept, then the slopes."""

    importance_: Floats

    @property
    def predicts_counts(self) -> bool:
        return getattr(self, "family", None) == "poisson"

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.table_[0, 1:])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_slopes(self.table_[0], data, self.predicts_counts)

    def importance(self) -> Floats:
        return self.importance_

    def equations(self) -> list[Equation]:
        if self.outcome_.classes:
            return equations_of(self, "odds ratio")
        return equations_of(self, "rate ratio" if self.predicts_counts else None)

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shifted = copy.deepcopy(self)
        shifted.table_ *= power
        shifted.table_[:, 0] += intercept_shifts(multipliers, self.outcome_, 1)
        return shifted

    def kept_line(self) -> str:
        return f"It uses {len(self.used_columns()):,} of {count(len(self.columns_), 'column')}."

    def check_state(self) -> None:
        require(self.table_.shape == (1, 1 + len(self.columns_)), "the coefficients")
        require(self.importance_.shape == (len(self.columns_),), "the importance")


class SlopesWithErrors(Tested, SlopesModel):
    """A linear predictor with standard errors, which are robust where rows have groups or weights.

    The covariance of the coefficients is `root_ @ root_.T`.
    """

    root_: Floats | None
    #: The positions in `table_` of the coefficients that were estimated.
    estimated_: Ints
    n_groups_: int | None
    n_rows_: int
    #: The `root_` of `as_counts`, where that differs.
    counted_root_: Floats | None = None

    def keep(
        self, data: Dataset, estimated: Ints, values: Floats, root: Floats, counted: Floats | None
    ) -> None:
        """Set the state from the `estimated` coefficients and the root of their covariance."""
        self.estimated_, self.n_rows_ = estimated, len(data)
        self.n_groups_ = None if data.groups is None else len(np.unique(data.groups))
        self.table_ = np.zeros((1, data.n_columns + 1))
        self.root_ = np.zeros((data.n_columns + 1, root.shape[1]))
        self.table_[0, estimated], self.root_[estimated] = values, root
        self.counted_root_ = None
        if counted is not None:
            self.counted_root_ = np.zeros((data.n_columns + 1, counted.shape[1]))
            self.counted_root_[estimated] = counted

    def as_counts(self) -> Self:
        if self.counted_root_ is None:
            return self
        model = copy.copy(self)
        model.root_, model.counted_root_ = self.counted_root_, None
        return model

    def equations(self) -> list[Equation]:
        equation, values = super().equations()[0], np.full(self.table_.size, np.nan)
        values[self.estimated_] = self.table_[0, self.estimated_]
        first = 0 if 0 in self.estimated_ else 1
        return [
            replace(
                equation,
                names=equation.names[first:],
                values=values[first:],
                n_constants=1 - first,
                root=None if self.root_ is None or self.untested_ else self.root_[first:],
                df=self._test_freedom(),
            )
        ]

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        shifted = super().with_odds_multiplied(multipliers, power)
        shifted.root_ = shifted.counted_root_ = None
        return shifted

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors and approximate tests, NaN where aliased."""
        return self.equations()[0].summary()

    def _test_freedom(self) -> float:
        if self.n_groups_ is not None:
            return self.n_groups_ - 1
        known_dispersion = self.outcome_.classes or self.predicts_counts
        return np.inf if known_dispersion else max(self.n_rows_ - len(self.estimated_), 1)

    def printed_tests(self) -> str:
        table = self.coefficient_table
        if self.root_ is None:
            parts = [printing.numbers_table(table[["Estimate"]]), printing.SHIFTED]
        elif self.untested_:
            parts = [self.printed_table(table), self.untested_]
        elif self.n_groups_ is not None:
            parts = [self.printed_table(table), printing.clustering(self.n_groups_)]
        elif self.counted_root_ is not None:
            parts = [self.printed_table(table), printing.WEIGHTED]
        else:
            return self.printed_table(table)
        return f"{parts[0]}\n\n{printing.paragraph(parts[1])}"

    def check_state(self) -> None:
        super().check_state()
        size, estimated = self.table_.size, self.estimated_
        for root in (self.root_, self.counted_root_):
            require(root is None or root.shape[:-1] == (size,), "the covariance")
        require(((estimated >= 0) & (estimated < size)).all(), "the estimated coefficients")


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


def statistic_sizes(n_columns: int, kept: Ints, slopes: Floats, root: Floats) -> Floats:
    """The size of each `kept` slope over its standard error, and 0 for the other columns."""
    sizes = np.zeros(n_columns)
    sizes[kept] = np.abs(slopes) / np.linalg.norm(root, axis=1)
    return sizes
