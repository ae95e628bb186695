"""Ridge regression for many sparse columns, with a penalty that each term earns for itself.

Reweighting groups of columns by a first fit follows Wang and Leng's (2008) adaptive group lasso.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.layout import paragraphs
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear import printing
from circumflex.learners.linear.cox import HazardFamily, in_time_order
from circumflex.learners.linear.elastic_net import HazardScores, predict_survival
from circumflex.learners.linear.families import Family, Gaussian, Multinomial, family_of
from circumflex.learners.linear.hazards import Baseline
from circumflex.learners.linear.least_squares import distinct_rows, offset_or_zeros
from circumflex.learners.linear.model import ScoresModel, for_every_class, predict_scores
from circumflex.learners.matrices import centre_and_spread

#: Every fit walks down these, each from the last one's solution, and leaves them for its own.
PENALTIES = tuple(27 / 3**step for step in range(8))
_FIRST_PENALTY = 9.0
_MOST_ITERATIONS = 200
_N_PRINTED = 20


class RidgePath:
    """Minimises half the deviance plus `penalty / 2` times the squares of the scaled slopes."""

    def __init__(self, data: Dataset, family: str | None, tolerance: float) -> None:
        copies = np.full(len(data), 1.0) if data.weights is None else data.weights > 0
        data, weights = distinct_rows(data)
        data = replace(data, weights=weights * copies.sum() / weights.sum(), rows=None)
        self.data = data = in_time_order(data) if data.outcome.task == "survival" else data
        self.weights, self.offset = data.weights_or_ones, offset_or_zeros(data)
        self.level, self.unit, self.n_scores, self.tolerance = 0.0, 1.0, 1, tolerance
        self.family = self._read_outcome(data, family)
        self.centre, self.spread = centre_and_spread(data.x, self.weights)
        terms = pd.factorize(np.array([c.term or c.name for c in data.columns], object))[0]
        variances = np.bincount(terms, self.spread**2)[terms]
        self.scale = (self.spread > 0) / np.sqrt(np.where(variances > 0, variances, 1))
        # The intercept comes first. Columns are centred as they are used, which keeps the zeros.
        self.slopes = np.zeros((self.n_scores, 1 + data.n_columns))
        self.steps = {np.inf: self.slopes}
        if len(variances) and terms.max():
            first = self._solve(self.slopes, _FIRST_PENALTY)
            sizes = np.sqrt(np.bincount(terms, np.square(first[:, 1:]).sum(axis=0)))
            shares = np.sqrt(sizes / (sizes.max() or 1.0))[terms]
            self.scale = self.scale * shares

    def table(self, penalty: float) -> Floats:
        """(scores, 1 + columns), in the columns' own units."""
        point = self.steps[np.inf]
        for step in (*(each for each in PENALTIES if each > penalty), penalty):
            if step not in self.steps:
                self.steps[step] = self._solve(point, step)
            point = self.steps[step]
        slopes = point[:, 1:] * self.scale * self.unit
        table = np.column_stack(
            [point[:, 0] * self.unit + self.level - slopes @ self.centre, slopes]
        )
        if self.n_scores == 1:
            return table
        return for_every_class(table, np.unique(self.data.y), self.data.outcome.n_classes)

    def baseline(self, table: Floats) -> Baseline:
        assert isinstance(self.family, HazardFamily)
        return self.family.baseline(self.data.times(table[0, 1:]) + self.offset)

    def _read_outcome(self, data: Dataset, family: str | None) -> Family:
        if data.outcome.task == "survival":
            return HazardFamily(data, self.weights)
        if data.outcome.n_classes > 2:
            present = np.unique(data.y)
            self.n_scores = len(present)
            return Multinomial.of(data.y, present, self.weights)
        if other := family_of(data, family, self.weights):
            if family == "poisson":
                expected = self.weights @ np.exp(self.offset)
                self.level = float(np.log(max(float(self.weights @ data.y), 0.5) / expected))
                self.offset = self.offset + self.level
            return other
        y, self.offset = data.y - self.offset, np.zeros(len(data))
        self.level = float(np.average(y, weights=self.weights))
        self.unit = float(np.average((y - self.level) ** 2, weights=self.weights) ** 0.5) or 1.0
        return Gaussian((y - self.level) / self.unit, self.weights)

    def _solve(self, start: Floats, penalty: float) -> Floats:
        """By L-BFGS, in units that give every coefficient about the same curvature."""
        x, several = self.data.x, isinstance(self.family, Multinomial)
        bend = float(self.weights @ np.atleast_2d(self._evaluate(start)[2]).mean(axis=0))
        curvatures = bend * np.append(1, (self.scale * self.spread) ** 2)
        curvatures[1:] += penalty
        units = 1 / np.sqrt(curvatures)

        def objective(flat: Floats) -> tuple[float, Floats]:
            stop_if_cancelled()
            point = flat.reshape(start.shape) * units
            deviance, residuals, _ = self._evaluate(point)
            pulls = self.weights * (residuals if several else residuals[None])
            totals, slopes = pulls.sum(axis=1, keepdims=True), point[:, 1:]
            by_slope = penalty * slopes - (pulls @ x - totals * self.centre) * self.scale
            gradient = np.hstack([-totals, by_slope]) * units
            return (deviance + penalty * float(np.square(slopes).sum())) / 2, gradient.ravel()

        options = {"maxiter": _MOST_ITERATIONS, "maxcor": 5, "ftol": self.tolerance, "gtol": 1e-9}
        found = scipy.optimize.minimize(
            objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return np.asarray(found.x.reshape(start.shape) * units)

    def _evaluate(self, point: Floats) -> tuple[float, Floats, Floats]:
        slopes = point[:, 1:] * self.scale
        link = (self.data.x @ slopes.T + (point[:, 0] - slopes @ self.centre)).T + self.offset
        return self.family.evaluate(link if isinstance(self.family, Multinomial) else link[0])


class SparseRidge(ScoresModel):
    """Each term's columns are scaled together, so that a rare word stays a small column."""

    penalty: float = parameter(3.0, "Strength of the penalty on the squared slopes", above=0)
    family: str | None = parameter(
        None,
        "The outcome's distribution: by default the one for the task",
        str,
        choices=("gaussian", "binomial", "multinomial", "poisson", "cox"),
    )
    tolerance: float = parameter(1e-4, "The share of the loss that an iteration must gain", low=0)

    @property
    def predicts_counts(self) -> bool:
        return self.family == "poisson"

    def predict_each(self, train: Dataset, test: Dataset, penalties: Sequence[float]) -> Prediction:
        """What the model at each of the `penalties` predicts, from one path."""
        path = RidgePath(train, self.family, self.tolerance)
        return Prediction.stack([self._predict(path, path.table(each), test) for each in penalties])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = RidgePath(data, self.family, self.tolerance)
        self._keep(path, path.table(self.penalty))

    def describe(self) -> str:
        heading = (
            f"Sparse ridge regression of {self.outcome_.name}, with penalty = {self.penalty:.4g}"
        )
        table = pd.DataFrame(self.coefficients)
        if len(self.columns_) <= _N_PRINTED:
            return paragraphs(heading, self.printed_coefficients())
        chosen = np.argsort(-self.importance_, kind="stable")[:_N_PRINTED]
        heading += f"\nOf {len(self.columns_):,} columns, these {_N_PRINTED} matter most."
        is_log_odds = len(self.table_) == 1 and self.outcome_.classes
        shown = printing.numbers_table(table.iloc[-len(self.columns_) :].iloc[chosen])
        return paragraphs(
            heading, printing.log_odds_line(self.outcome_) if is_log_odds else "", shown
        )

    def _keep(self, path: RidgePath, table: Floats) -> None:
        self._keep_table(table, path.spread)

    def _predict(self, path: RidgePath, table: Floats, data: Dataset) -> Prediction:
        return predict_scores(table, data, self.predicts_counts)


@storable("sparse_ridge_classifier")
class SparseRidgeClassifier(Classifier, SparseRidge):
    """Logistic or multinomial regression.

    >>> SparseRidgeClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[4.5]]).tolist()
    ['b']
    """


@storable("sparse_ridge_regressor")
class SparseRidgeRegressor(SparseRidge):
    """Linear or Poisson regression.

    >>> SparseRidgeRegressor(penalty=2).fit([[-1], [1]], [-2, 2]).predict([[2]]).round(3).tolist()
    [2.0]
    """


@storable("cox_sparse_ridge")
class CoxSparseRidge(HazardScores, SparseRidge):
    """Cox regression, with Efron's rule for ties.

    >>> model = CoxSparseRidge().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> bool(model.coefficients.iloc[0] > 0)
    True
    """

    def _keep(self, path: RidgePath, table: Floats) -> None:
        super()._keep(path, table)
        self.table_[:, 0], self.baseline_ = 0, path.baseline(table)

    def _predict(self, path: RidgePath, table: Floats, data: Dataset) -> Prediction:
        return predict_survival(table, path.baseline(table), data)
