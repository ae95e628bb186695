"""Linear quantile regression (Koenker and Bassett, 1978)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, Ints, qr_triangle, row_products
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.layout import paragraphs
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import WeightedLearner
from circumflex.learners.linear import printing, rubin
from circumflex.learners.linear.equation import Clusters, Equation
from circumflex.learners.linear.least_squares import (
    Whitened,
    clearly_independent,
    distinct_rows,
    less_offset,
)
from circumflex.learners.linear.model import LinearModel
from circumflex.learners.matrices import columns_at, with_ones
from circumflex.outcomes.numbers import median_weights

MEDIAN = (0.5,)
# In units of the least-squares residuals: a smaller difference is the solver's rounding.
_NO_DIFFERENCE = 1e-8
_FEW_ROWS = 2000
_NO_ERRORS = "A quantile has no standard errors where too few rows lie near it, or too many on it."


@storable("quantile_regressor")
class QuantileRegressor(LinearModel, WeightedLearner):
    """A linear equation for each quantile, as `rq` in R's quantreg fits it.

    It fits the outcome's own `quantiles`, or else the median. Standard errors are those of
    Hendricks and Koenker (1992), R's `se="nid"`. `table_` is (quantiles, 1 + columns), intercepts
    first, and `roots_` has a root of each row's covariance.

    >>> model = QuantileRegressor().fit([[0], [0], [0], [1], [1], [1]], [1, 2, 30, 4, 5, 60])
    >>> model.predict([[1]]).round(6).tolist()
    [5.0]
    """

    has_tests = True

    quantiles_: tuple[float, ...]
    table_: Floats
    kept_: Ints
    has_intercept_: bool
    roots_: list[Floats]
    n_rows_: int
    n_groups_: int | None

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        self._solve(data)
        return self

    def learn(self, data: Dataset, options: FitOptions) -> None:
        problem, solutions = self._solve(data)
        self.roots_ = [
            problem.mixing @ problem.root(quantile, solution)
            for quantile, solution in zip(self.quantiles_, solutions, strict=True)
        ]
        self.n_rows_ = len(problem.y)
        self.n_groups_ = None if problem.groups is None else len(np.unique(problem.groups))
        if remark := self.remark_on_aliasing():
            note(remark)

    def predict_dataset(self, data: Dataset) -> Prediction:
        lines = np.column_stack([data.times(row[1:]) + row[0] for row in self.table_])
        if data.offset is not None:
            lines += data.offset[:, None]
        # Lines of different slopes cross somewhere, and sorting there only helps.
        lines.sort(axis=1)
        values = row_products(lines, median_weights(self.quantiles_))
        asked = bool(data.outcome.quantiles)
        return Prediction(values, quantiles=lines) if asked else Prediction(values)

    def express(self, row: Row) -> Answer:
        lines = [graph.linear(row.values, line[1:], line[0]) + row.offset for line in self.table_]
        if row.data.outcome.quantiles:
            return row.answer(lines)
        lines = expressing.in_rising_order(lines)
        return row.answer([graph.linear(lines, median_weights(self.quantiles_))])

    @property
    def coefficients(self) -> pd.DataFrame:
        """The estimates by name, with a column for each quantile. NaN where aliased."""
        equations = self.equations()
        cells = np.column_stack([equation.values for equation in equations])
        return pd.DataFrame(cells, list(equations[0].names), list(self.quantiles_))

    def equations(self) -> list[Equation]:
        first = 0 if self.has_intercept_ else 1
        names = (printing.INTERCEPT, *(column.name for column in self.columns_))[first:]
        table = np.full(self.table_.shape, np.nan)
        known = np.append(0, 1 + self.kept_)
        table[:, known] = self.table_[:, known]
        df = self.n_rows_ - len(self.kept_) - self.has_intercept_
        df = df if self.n_groups_ is None else self.n_groups_ - 1
        roots = [None if self.untested_ else root[first:] for root in self.roots_]
        shared = Equation(names, table[0], 1 - first, df=df, n_tables=self.n_tables_)
        return [
            replace(shared, values=values[first:], root=root, label=f"{quantile:g}")
            for quantile, values, root in zip(self.quantiles_, table, roots, strict=True)
        ]

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = copy.copy(self)
        model.table_ = np.mean([each.table_ for each in models], axis=0)
        model.kept_ = np.unique(np.concatenate([each.kept_ for each in models]))
        return model

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        by_quantile = zip(*(each.equations() for each in models), strict=True)
        no_intercept = ((int(not self.has_intercept_), 0), (0, 0))
        model.roots_ = [np.pad(rubin.pooled_root(each), no_intercept) for each in by_quantile]
        return model

    def importance(self) -> Floats | None:
        """The mean size of each column's t statistics, or None where there are no errors."""
        statistics = pd.DataFrame([each.table()["statistic"].abs() for each in self.equations()])
        sizes = statistics.where(np.isfinite(statistics)).mean().iloc[int(self.has_intercept_) :]
        return None if sizes.isna().all() else np.nan_to_num(sizes.to_numpy())

    def describe(self) -> str:
        parts = [f"Quantile regression of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"]
        for equation in self.equations():
            parts.append(f"Quantile {equation.label}\n{self.printed_table(equation.summary())}")
        remarks = []
        if self.n_groups_ is not None:
            remarks.append(printing.clustering(self.n_groups_))
        if any(np.isnan(root).any() for root in self.roots_):
            remarks.append(_NO_ERRORS)
        if self.untested_:
            remarks = [self.untested_]
        notes = printing.remarks(self.remark_on_pooling(), *remarks, self.remark_on_aliasing())
        return paragraphs(*parts, notes)

    def check_state(self) -> None:
        shape = len(self.quantiles_), 1 + len(self.columns_)
        require(self.table_.shape == shape and len(self.table_), "the coefficients")
        require([len(root) for root in self.roots_] == [shape[1]] * shape[0], "the covariance")
        require(np.isin(self.kept_, range(len(self.columns_))).all(), "the kept columns")

    def _solve(self, data: Dataset) -> tuple[_Pinball, list[Floats]]:
        self.quantiles_ = tuple(data.outcome.quantiles or MEDIAN)
        problem = _Pinball(data)
        solutions = [problem.solve(quantile) for quantile in self.quantiles_]
        self.table_ = problem.start + np.array(solutions) @ problem.mixing.T
        self.kept_, self.has_intercept_ = problem.kept, data.intercept
        return problem, solutions


class _Pinball:
    """The residuals of least squares, on orthogonal columns, so that no scale is extreme.

    The coefficients in the columns' own units are `start + mixing @ solution`.
    """

    def __init__(self, data: Dataset) -> None:
        data, weights = distinct_rows(data)
        self.weights, self.groups, y = weights / weights.mean(), data.groups, less_offset(data)
        whitened = Whitened(data.x, self.weights, y, data.intercept)
        first = whitened.fit
        residuals = y - first.level - (columns_at(data.x, first.kept) - first.centre) @ first.slopes
        unit = float(np.median(np.abs(residuals)) or np.abs(residuals).mean()) or 1.0
        self.x, self.y = with_ones(whitened.x, data.intercept), residuals / unit
        self.kept, self.start = first.kept, first.coefficients
        self.mixing = whitened.mixing[:, 0 if data.intercept else 1 :] * unit

    def solve(self, quantile: float) -> Floats:
        return _least_pinball(self.x * self.weights[:, None], self.y * self.weights, quantile)

    def root(self, quantile: float, solution: Floats) -> Floats:
        """The sandwich, with each row's density from the fits just above and below."""
        n_rows, size = self.x.shape
        z = scipy.special.ndtri(quantile)
        # The bandwidth of Hall and Sheather (1988).
        shape = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
        bandwidth = (scipy.special.ndtri(0.975) ** 2 * shape / n_rows) ** (1 / 3)
        while bandwidth >= min(quantile, 1 - quantile):
            bandwidth /= 2
        differences = self.x @ (self.solve(quantile + bandwidth) - self.solve(quantile - bandwidth))
        densities = 2 * bandwidth / np.where(differences > _NO_DIFFERENCE, differences, np.inf)
        information = (self.x.T * (self.weights * densities)) @ self.x
        if not size or not clearly_independent(information, np.zeros(size), 1.0):
            return np.full((size, 1), np.nan)
        bread = np.linalg.inv(information)
        if self.groups is None:
            meat = qr_triangle(self.x * self.weights[:, None])
            return np.asarray(bread @ meat.T * np.sqrt(quantile * (1 - quantile)))
        signs = quantile - (self.y - self.x @ solution < -_NO_DIFFERENCE)
        return bread @ Clusters.of(self.x, self.weights * signs, self.groups, np.eye(size)).mixing


def _least_pinball(x: Floats, y: Floats, quantile: float) -> Floats:
    """The exact solution. Rows far from it are merged, as by Portnoy and Koenker (1997)."""
    n_rows, size = x.shape
    n_near = max(int(2 * size**0.5 * n_rows ** (2 / 3)), 1)
    if size and n_rows > max(_FEW_ROWS, 2 * n_near):
        every = n_rows // n_near
        guess = _by_linear_programme(x[::every], y[::every], quantile)
        distances = (y - x @ guess) / np.maximum(np.linalg.norm(x, axis=1), _NO_DIFFERENCE)
        near = np.zeros(n_rows, dtype=bool)
        near[np.argpartition(np.abs(distances), n_near)[:n_near]] = True
        while near.mean() < 0.9:
            sides = np.array([~near & (distances < 0), ~near & (distances >= 0)], np.float64)
            merged = np.vstack([x[near], sides @ x]), np.append(y[near], sides @ y)
            solution = _by_linear_programme(*merged, quantile)
            crossed = (sides[0] - sides[1]) * (y - x @ solution) > _NO_DIFFERENCE
            if not crossed.any():
                return solution
            if crossed.sum() < 0.1 * near.sum():
                near |= crossed
            else:
                near[np.argsort(np.abs(distances))[: 2 * near.sum()]] = True
    return _by_linear_programme(x, y, quantile)


def _by_linear_programme(x: Floats, y: Floats, quantile: float) -> Floats:
    """Through the dual linear programme, which has one constraint for each column."""
    stop_if_cancelled()
    if not x.shape[1]:
        return np.empty(0)
    found = scipy.optimize.linprog(
        -y,
        A_eq=scipy.sparse.csc_array(x.T),
        b_eq=np.zeros(x.shape[1]),
        bounds=(quantile - 1, quantile),
        method="highs-ds",
        options={"presolve": False},
    )
    if not found.success:
        raise CircumflexError("Quantile regression found no solution. Look for extreme values.")
    return -np.asarray(found.eqlin.marginals)
