"""The lasso, ridge regression and what lies between, on the scale of R's glmnet."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from circumflex.core import graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, listing, unknown
from circumflex.core.expressing import LINK, Answer, Row
from circumflex.core.layout import paragraphs
from circumflex.core.method import Parameter, parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, SurvivalLearner, WeightedLearner
from circumflex.learners.linear.cox import in_time_order, likelihood_of
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.hazards import Baseline, pooled_baseline
from circumflex.learners.linear.least_squares import offset_or_zeros
from circumflex.learners.linear.model import (
    ScoresModel,
    predict_scores,
)
from circumflex.learners.linear.printing import SHIFTED, remarks

if TYPE_CHECKING:
    from circumflex.learners.linear.elastic_net_path import CoxPath, ElasticNetPath

#: Each column's multiple of the penalty, by name or by position.
Factors = dict[str, float] | list[float]

_PATH_LENGTH = 25
_PATH_DEPTH = 0.01
_FAMILIES = {0: "gaussian", 2: "binomial"}


class _PerColumn(Parameter):
    """A parameter with a number for each column."""

    def check(self, value: Any) -> Any:
        return None if value is None else read_factors(value)


class ElasticNet(ScoresModel):
    """Columns are standardised for the fit. Only fitting imports a path, which needs numba."""

    alpha: float = parameter(1.0, "The lasso's share of the penalty", low=0, high=1)
    penalty: float = parameter(0.01, "Strength of the penalty (glmnet's lambda)", low=0)
    family: str | None = parameter(
        None,
        "The outcome's distribution: by default the one for the task",
        str,
        choices=("gaussian", "binomial", "multinomial", "poisson", "cox"),
    )
    penalty_factor: Factors | None = cast(
        Any, _PerColumn("penalty_factor", None, "Each column's multiple of the penalty")
    )

    family_: str
    penalties_: Floats
    path_: Floats
    #: The share of the deviance. NaN after a shift.
    explained_: float

    @property
    def predicts_counts(self) -> bool:
        return self.family_ == "poisson"

    def start_path(self, data: Dataset) -> ElasticNetPath:
        from circumflex.learners.linear.elastic_net_path import ElasticNetPath

        self.family_ = self.family or _FAMILIES.get(data.outcome.n_classes, "multinomial")
        return ElasticNetPath(data, self.family_, self.alpha, self._factors(data))

    def predict_each(self, train: Dataset, test: Dataset, penalties: Sequence[float]) -> Prediction:
        """What the model at each of the `penalties` predicts, from one path."""
        tables = self.start_path(train).solutions(penalties)
        return Prediction.stack([predict_scores(t, test, self.predicts_counts) for t in tables])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = self.start_path(data)
        least = min(self.penalty or path.largest * _PATH_DEPTH**2, path.largest * _PATH_DEPTH)
        stops = np.geomspace(path.largest, least, _PATH_LENGTH)
        stops = stops[~np.isclose(stops, self.penalty, rtol=1e-9, atol=0)]
        self.penalties_ = np.unique(np.append(stops, self.penalty))[::-1].copy()
        tables = []
        for penalty in self.penalties_.tolist():
            tables.append(path.go_to(penalty, exact=penalty == self.penalty))
            if penalty == self.penalty:
                self._keep_table(tables[-1], np.nan_to_num(path.spread, posinf=0))
                self.explained_ = path.explained
        self.path_ = np.array(tables)

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        """Each table's path has stops of its own, so the mean path has only the chosen one."""
        model = super().pooled(models, tables)
        model.penalties_, model.path_ = np.array([self.penalty]), model.table_[None].copy()
        model.explained_ = float(np.mean([each.explained_ for each in models]))
        return model

    @property
    def coefficient_path(self) -> pd.DataFrame:
        """One row per penalty, from where the first column enters to the chosen one or past it."""
        names = self.term_names
        if len(self.table_) > 1:
            names = pd.MultiIndex.from_product([self.outcome_.classes, names])
        index = pd.Index(self.penalties_, name="penalty")
        return pd.DataFrame(self.path_.reshape(len(index), -1), index, names)

    def describe(self) -> str:
        heading = (
            f"Elastic net ({self.family_}) of {self.outcome_.name}, with alpha = {self.alpha:.4g} "
            f"and penalty = {self.penalty:.4g}\n{self.columns_used()}"
        )
        if np.isnan(self.explained_):
            return paragraphs(f"{heading}.", self.printed_coefficients(), remarks(SHIFTED))
        heading += f", and explains {self.explained_:.1%} of the deviance."
        return paragraphs(heading, self.printed_coefficients())

    def _factors(self, data: Dataset) -> Floats | None:
        given = self.penalty_factor
        return None if given is None else column_factors(read_factors(given), data.columns)

    def _shift(self, shifts: Floats, power: float) -> None:
        if len(shifts) > 1:
            shifts -= shifts.mean()
        super()._shift(shifts, power)
        self.path_ *= power
        self.path_[:, :, 0] += shifts
        self.explained_ = np.nan


@storable("elastic_net_classifier")
class ElasticNetClassifier(Classifier, ElasticNet, WeightedLearner):
    """Penalised logistic or multinomial regression.

    >>> ElasticNetClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[4.5]]).tolist()
    ['b']
    """


@storable("elastic_net_regressor")
class ElasticNetRegressor(ElasticNet, WeightedLearner):
    """Penalised linear or Poisson regression.

    >>> ElasticNetRegressor(penalty=0.5).fit([[-1], [1]], [-2, 2]).predict([[2]]).round(6).tolist()
    [3.0]
    """


class HazardScores(SurvivalLearner, ScoresModel):
    """Penalised Cox regression. `table_` has an intercept of 0."""

    baseline_: Baseline

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_survival(self.table_, self.baseline_, data)

    def express(self, row: Row) -> Answer:
        link = graph.linear(row.values, self.table_[0, 1:]) + row.offset
        return row.answer(self.baseline_.express([graph.named(link, LINK)], row))

    def with_log_hazard(self, time: float, intercept: float, slope: float) -> Self | None:
        if (baseline := self.baseline_.recalibrated(time, intercept, slope)) is None:
            return None
        model = copy.copy(self)
        model.table_, model.baseline_ = slope * self.table_, baseline
        return model

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model, hazards = super().averaged(models, tables), []
        for rows in map(in_time_order, tables):
            link = rows.times(model.table_[0, 1:]) + offset_or_zeros(rows)
            hazards.append([likelihood_of(rows).baselines(link)])
        model.baseline_ = pooled_baseline(hazards, tables)
        return model

    @property
    def coefficients(self) -> pd.Series:
        """The log hazard ratios by name, in the columns' own units."""
        return super().coefficients.iloc[1:]

    def equations(self) -> list[Equation]:
        return [Equation(tuple(self.term_names[1:]), self.table_[0, 1:], 0, ratio="hazard ratio")]

    def printed_coefficients(self) -> str:
        if not self.table_.any():
            return "Every coefficient is 0."
        return f"Coefficients are log hazard ratios.\n\n{super().printed_coefficients()}"


@storable("cox_elastic_net")
class CoxElasticNet(HazardScores, ElasticNet):
    """Penalised Cox regression, with Efron's rule for ties.

    >>> model = CoxElasticNet(penalty=1).fit([[1], [0], [1]], [[1, 1], [2, 1], [3, 0]])
    >>> model.coefficients.tolist()
    [0.0]
    """

    def start_path(self, data: Dataset) -> CoxPath:
        from circumflex.learners.linear.elastic_net_path import CoxPath

        self.family_ = "cox"
        return CoxPath(data, self.alpha, self._factors(data))

    def predict_each(self, train: Dataset, test: Dataset, penalties: Sequence[float]) -> Prediction:
        path = self.start_path(train)
        tables = path.solutions(penalties)
        return Prediction.stack([predict_survival(t, path.baseline(t), test) for t in tables])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        super().learn(data, options)
        self.table_[:, 0] = self.path_[:, :, 0] = 0
        self.baseline_ = self.start_path(data).baseline(self.table_)

    @property
    def coefficient_path(self) -> pd.DataFrame:
        return super().coefficient_path.iloc[:, 1:]


def predict_survival(table: Floats, baseline: Baseline, data: Dataset) -> Prediction:
    link = data.times(table[0, 1:]) + offset_or_zeros(data)
    return baseline.predict(link, data)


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
