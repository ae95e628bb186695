"""The lasso, ridge regression and what lies between, on the scale of R's glmnet."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, listing, unknown
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, WeightedLearner
from circumflex.learners.linear.elastic_net_path import ElasticNetPath
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.model import (
    LinearScores,
    equations_of,
    for_every_class,
    intercept_shifts,
    predict_scores,
    standardised_sizes,
)
from circumflex.learners.linear.printing import SHIFTED, paragraph

_PATH_LENGTH = 25
_PATH_DEPTH = 0.01
_FAMILIES = {0: "gaussian", 2: "binomial"}


class ElasticNet(LinearScores, WeightedLearner):
    """`alpha` is the lasso's share of the `penalty`. Columns are standardised for the fit."""

    family_: str
    penalties_: Floats
    path_: Floats
    spread_: Floats
    #: The share of the deviance. NaN after a shift.
    explained_: float

    def __init__(
        self,
        alpha: float = 1.0,
        penalty: float = 0.01,
        family: str | None = None,
        penalty_factor: Factors | None = None,
    ) -> None:
        self.alpha, self.penalty, self.family = alpha, penalty, family
        self.penalty_factor = penalty_factor

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.table_[:, 1:].any(axis=0))

    def start_path(self, data: Dataset) -> ElasticNetPath:
        self.family_ = self.family or _FAMILIES.get(data.outcome.n_classes, "multinomial")
        given = self.penalty_factor
        factors = None if given is None else column_factors(read_factors(given), data.columns)
        return ElasticNetPath(data, self.family_, self.alpha, factors)

    def predict_each(self, train: Dataset, test: Dataset, penalties: Sequence[float]) -> Prediction:
        """What the model at each of the `penalties` predicts, from one path."""
        path = self.start_path(train)
        tables = [self._whole(table, path, train) for table in path.solutions(penalties)]
        counts = self.family_ == "poisson"
        return Prediction.stack([predict_scores(table, test, counts) for table in tables])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = self.start_path(data)
        least = min(self.penalty or path.largest * _PATH_DEPTH**2, path.largest * _PATH_DEPTH)
        stops = np.geomspace(path.largest, least, _PATH_LENGTH)
        stops = stops[~np.isclose(stops, self.penalty, rtol=1e-9, atol=0)]
        self.penalties_ = np.unique(np.append(stops, self.penalty))[::-1].copy()
        tables = []
        for penalty in self.penalties_.tolist():
            tables.append(self._whole(path.go_to(penalty, penalty == self.penalty), path, data))
            if penalty == self.penalty:
                self.table_, self.explained_ = tables[-1], path.explained
        self.path_, self.spread_ = np.array(tables), np.nan_to_num(path.spread, posinf=0)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_scores(self.table_, data, self.family_ == "poisson")

    @property
    def coefficient_path(self) -> pd.DataFrame:
        """One row per penalty, from where the first column enters to the chosen one or past it."""
        names = self.term_names
        if len(self.table_) > 1:
            names = pd.MultiIndex.from_product([self.outcome_.classes, names])
        index = pd.Index(self.penalties_, name="penalty")
        return pd.DataFrame(self.path_.reshape(len(index), -1), index, names)

    def importance(self) -> Floats:
        return standardised_sizes(self.table_, self.spread_)

    def equations(self) -> list[Equation]:
        ratios = {"binomial": "odds ratio", "poisson": "rate ratio"}
        return equations_of(self, ratios.get(self.family_))

    def describe(self) -> str:
        used = int(self.table_[:, 1:].any(axis=0).sum())
        shifted = np.isnan(self.explained_)
        explains = "" if shifted else f", and explains {self.explained_:.1%} of the deviance"
        heading = (
            f"Elastic net ({self.family_}) of {self.outcome_.name}, with alpha = {self.alpha:.4g} "
            f"and penalty = {self.penalty:.4g}\n"
            f"It uses {used:,} of {count(len(self.columns_), 'column')}{explains}."
        )
        remarks = [paragraph(SHIFTED)] if shifted else []
        return "\n\n".join([heading, self.printed_coefficients(), *remarks])

    def _whole(self, table: Floats, path: ElasticNetPath, data: Dataset) -> Floats:
        if self.family_ != "multinomial":
            return table
        table[:, 0] -= table[:, 0].mean()
        return for_every_class(table, path.present, data.outcome.n_classes)


@storable("elastic_net_classifier")
class ElasticNetClassifier(Classifier, ElasticNet):
    """Penalised logistic or multinomial regression.

    >>> ElasticNetClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[4.5]]).tolist()
    ['b']
    """

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shifts = intercept_shifts(multipliers, self.outcome_, len(self.table_))
        if len(shifts) > 1:
            shifts -= shifts.mean()
        shifted = copy.copy(self)
        shifted.table_, shifted.path_ = power * self.table_, power * self.path_
        shifted.table_[:, 0] += shifts
        shifted.path_[:, :, 0] += shifts
        shifted.explained_ = np.nan
        return shifted


@storable("elastic_net_regressor")
class ElasticNetRegressor(ElasticNet):
    """Penalised linear or Poisson regression.

    >>> ElasticNetRegressor(penalty=0.5).fit([[-1], [1]], [-2, 2]).predict([[2]]).round(6).tolist()
    [3.0]
    """


Factors = dict[str, float] | list[float]


def read_factors(given: Any) -> Factors:
    """A dict or a Series by name, or a sequence by position, as plain values."""
    named = hasattr(given, "items")
    values = [value for _, value in given.items()] if named else given
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
    if not listed or not all(isinstance(v, numbers.Real) and float(v) >= 0 for v in values):
        raise CircumflexError(
            "'penalty_factor' must be numbers of at least 0, by name or with one for each column, "
            f"as in {{'age': 0}} or [0, 1, 1], not {given!r}."
        )
    if named:
        return {str(name): float(value) for name, value in given.items()}
    return [float(value) for value in values]


def check_factors(factors: Factors, columns: Sequence[Column]) -> None:
    """Refuse names that no column has, and factors that leave nothing to penalise."""
    if isinstance(factors, dict):
        known = dict.fromkeys(name for column in columns for name in _names(column))
        for name in factors:
            if name not in known:
                raise unknown("column", name, known, "in 'penalty_factor'")
    each = column_factors(factors, columns)
    if not (np.isfinite(each) & (each > 0)).any():
        raise CircumflexError(
            "'penalty_factor' leaves no column to penalise. Give some column a factor above 0, or "
            "use 'glm'."
        )


def column_factors(factors: Factors, columns: Sequence[Column]) -> Floats:
    """A column that no name reaches gets 1. A name may reach none, as after a filter."""
    if isinstance(factors, dict):
        found = [
            [factors[name] for name in _names(column) if name in factors] for column in columns
        ]
        return np.array([each[0] if each else 1.0 for each in found])
    if len(factors) != len(columns):
        raise CircumflexError(
            f"'penalty_factor' has {count(len(factors), 'number')}, and the model has "
            f"{count(len(columns), 'column')}: {listing(column.name for column in columns)}. Give "
            "one for each, or give them by name, as in {'age': 0}."
        )
    return np.array(factors)


def _names(column: Column) -> list[str]:
    """What may name it, the most exact first: its own name, its term, and its only source."""
    sources = column.sources if len(column.sources) == 1 else ()
    return [name for name in (column.name, column.term, *sources) if name]
