"""The elastic net of Cox's partial likelihood (Simon, Friedman, Hastie and Tibshirani 2011)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import storable
from circumflex.learners.linear.design import DenseDesign, columns_to_shift
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.matrices import row_products
from circumflex.learners.penalised.elastic_net import ElasticNet
from circumflex.learners.penalised.factors import column_factors, read_factors
from circumflex.learners.penalised.path import SPARSE_DENSITY, ElasticNetPath
from circumflex.learners.penalised.quadratic import GramQuadratic
from circumflex.learners.survival.base import SurvivalLearner
from circumflex.learners.survival.curvature import as_least_squares
from circumflex.learners.survival.hazards import Baseline, PartialLikelihood, in_time_order
from circumflex.outcomes.survival import Survival

#: Up to this many columns, one Gram matrix holds them all.
_NARROW = 500
#: The ratio of one step's size to the last one's, from which a Hessian is out of date.
_SLOW = 3e-3
#: Up to this many cells, a sparse matrix is filled in, since exact steps are so much fewer.
_FEW_CELLS = 10_000_000


class CoxPath(ElasticNetPath):
    """Rows depend on each other through their risk sets, so a step needs more than their weights.

    A large sparse matrix does make do with weights, which bound the curvature: its steps are cheap,
    and there are more of them. The intercept changes no likelihood, and only centres them.
    """

    family: PartialLikelihood

    def __init__(self, data: Dataset, alpha: float, factors: Floats | None = None) -> None:
        data, copies = data.distinct()
        data = in_time_order(replace(data, weights=data.weights_or_ones * copies))
        is_small = len(data) * data.n_columns <= _FEW_CELLS
        if data.is_sparse and (is_small or columns_to_shift(data.x, SPARSE_DENSITY) is None):
            data = data.dense()
        self.rows = replace(data, rows=None, intercept=data.is_sparse)
        super().__init__(self.rows, "cox", alpha, factors)

    def baseline(self, table: Floats) -> Baseline:
        return self.family.baseline(_link(table, self.rows))

    def _read_outcome(self, data: Dataset, family: str) -> None:
        self.offset = np.zeros(len(data)) if data.offset is None else data.offset
        self.level, self.unit, self.n_scores = 0.0, 1.0, 1
        self.family = PartialLikelihood(data.y, self.weights)

    def _choose_design(self, data: Dataset, centre: Floats) -> None:
        self._gram: Floats | None = None
        if data.is_sparse:
            super()._choose_design(data, centre)
            return
        self.shift = self.weights @ data.x
        self._by_column = np.ascontiguousarray(((data.x - self.shift) / self.spread).T)
        self.design = DenseDesign(self._by_column.T)
        self.narrow = data.n_columns <= min(_NARROW, len(self.family.events) // 2)

    def _joint_step(self, tolerance: float) -> float:
        """A Hessian costs as much as many steps. It is kept while its steps shrink fast."""
        if self.rows.is_sparse:
            return super()._joint_step(tolerance)
        if self._gram is None:
            whitened = self._least_squares(np.arange(self.design.n_columns), 0)[0]
            self._gram, self._last = whitened @ whitened.T, (self.lasso, np.inf)
        gram, beta = self._gram, self.beta[0].copy()
        GramQuadratic(gram, self._slopes()[0], beta, self.lasso, self.ridge).minimise(tolerance)
        step = beta - self.beta[0]
        size = self._advance(step[None], float(step @ gram @ step))
        if self._last[0] is self.lasso and size > _SLOW * self._last[1]:
            self._gram = None
        self._last = self.lasso, size
        return size

    def _least_squares(self, used: Ints, score: int) -> tuple[Floats, Floats]:
        terms = self.family.terms(self.link[0])
        return as_least_squares(self._by_column, used, terms, self.weights * self.residuals[0])


@storable("cox_elastic_net")
class CoxElasticNet(SurvivalLearner, ElasticNet):  # type: ignore[misc]
    """Penalised Cox regression, with Efron's rule for ties. `table_` has an intercept of 0.

    >>> model = CoxElasticNet(penalty=1).fit([[1], [0], [1]], [[1, 1], [2, 1], [3, 0]])
    >>> model.coefficients.tolist()
    [0.0]
    """

    baseline_: Baseline

    def start_path(self, data: Dataset) -> CoxPath:
        self.family_, given = "cox", self.penalty_factor
        factors = None if given is None else column_factors(read_factors(given), data.columns)
        return CoxPath(data, self.alpha, factors)

    def predict_each(self, train: Dataset, test: Dataset, penalties: Sequence[float]) -> Prediction:
        path, outcome = self.start_path(train), Survival.of(test)
        tables = path.solutions(penalties)
        return Prediction.stack([path.baseline(t).predict(_link(t, test), outcome) for t in tables])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        super().learn(data, options)
        self.table_[:, 0] = self.path_[:, :, 0] = 0
        self.baseline_ = self.start_path(data).baseline(self.table_)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(_link(self.table_, data), Survival.of(data))

    @property
    def coefficients(self) -> pd.Series:
        """The log hazard ratios by name, in the columns' own units."""
        return pd.Series(self.table_[0, 1:], self.term_names[1:], name="Estimate")

    @property
    def coefficient_path(self) -> pd.DataFrame:
        return super().coefficient_path.iloc[:, 1:]

    def equations(self) -> list[Equation]:
        return [Equation(tuple(self.term_names[1:]), self.table_[0, 1:], 0, ratio="hazard ratio")]

    def printed_coefficients(self) -> str:
        if not self.table_.any():
            return "Every coefficient is 0."
        return f"Coefficients are log hazard ratios.\n\n{super().printed_coefficients()}"


def _link(table: Floats, data: Dataset) -> Floats:
    link = row_products(data.x, table[0, 1:])
    return link if data.offset is None else link + data.offset
