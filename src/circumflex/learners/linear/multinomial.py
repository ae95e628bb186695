"""Multinomial logistic regression with weight decay, as R's nnet::multinom defines it."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, WeightedLearner
from circumflex.learners.linear.design import dense_design
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.families import Multinomial, joint_curvature
from circumflex.learners.linear.irls import solve_positive
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.linear.model import (
    LinearScores,
    equations_of,
    for_every_class,
    intercept_shifts,
    standardised_sizes,
)
from circumflex.learners.linear.printing import SHIFTED, paragraph
from circumflex.learners.matrices import centre_and_spread

_MOST_STEPS = 60
_MOST_FOR_NEWTON = 1200
_TOLERANCE = 1e-10
_SEPARATED = 1e-6


@storable("multinomial_classifier")
class MultinomialClassifier(Classifier, LinearScores, WeightedLearner):
    """Minimises the negative log-likelihood plus `decay` times the squared coefficients.

    The first class is the reference, and the intercepts are penalised too.

    >>> model = MultinomialClassifier(0).fit([[0], [0], [1], [1], [1], [1]], list("ababbb"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.25, 0.75]]
    """

    #: NaN after a shift.
    deviance_: float
    spread_: Floats

    def __init__(self, decay: float = 0.1) -> None:
        self.decay = decay

    def learn(self, data: Dataset, options: FitOptions) -> None:
        problem = _Problem(data, self.decay)
        solution = problem.by_newton() if problem.size <= _MOST_FOR_NEWTON else problem.by_descent()
        self.deviance_ = problem.evaluate(solution)[1]
        if not self.decay and self.deviance_ < _SEPARATED * problem.weights.sum():
            note("The predictors separate the classes, so with decay = 0 no estimate is finite.")
        table = np.vstack([np.zeros(data.n_columns + 1), solution @ problem.to_own_units.T])
        self.table_ = for_every_class(table, problem.present, data.outcome.n_classes)
        if data.outcome.n_classes == 2 == len(problem.present):
            self.table_ = self.table_[1:] * (1 if data.outcome.positive else -1)
        self.spread_ = problem.spread

    def importance(self) -> Floats:
        return standardised_sizes(self.table_, self.spread_)

    def equations(self) -> list[Equation]:
        """One for each class but the first, which the others are measured against."""
        equations = equations_of(self, "odds ratio")
        return equations[1:] or equations

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shifts = intercept_shifts(multipliers, self.outcome_, len(self.table_))
        shifted = copy.deepcopy(self)
        shifted.table_ *= power
        shifted.table_[:, 0] += shifts - shifts[0] if len(shifts) > 1 else shifts
        shifted.deviance_ = np.nan
        return shifted

    def describe(self) -> str:
        shifted = np.isnan(self.deviance_)
        footing = paragraph(SHIFTED) if shifted else f"Residual deviance: {self.deviance_:.5g}"
        against = f"Coefficients are log-odds against '{self.outcome_.classes[0]}'.\n\n"
        return (
            f"Multinomial regression of {self.outcome_.name}, with decay = {self.decay:.4g}\n"
            f"{against * (len(self.table_) > 1)}{self.printed_coefficients()}\n\n{footing}"
        )


class _Problem:
    """Solved on standardised columns, with the penalty carried over from their own units."""

    def __init__(self, data: Dataset, decay: float) -> None:
        data, copies = with_weight(data).distinct()
        self.weights, self.present = data.weights_or_ones * copies, np.unique(data.y)
        self.family = Multinomial.of(data.y, self.present, self.weights)
        centre, self.spread = centre_and_spread(data.x, self.weights)
        scale = np.where(self.spread > 0, self.spread, 1.0)
        self.design = dense_design(data.x, centre, scale)
        units = sparse.diags_array(np.append(1, 1 / scale)).tolil()
        units[0, 1:] = -centre / scale
        self.to_own_units, self.decay = units.tocsr(), decay
        self.shape = len(self.present) - 1, data.n_columns + 1
        self.size = self.shape[0] * self.shape[1]

    def evaluate(self, beta: Floats) -> tuple[float, float, Floats, Floats, Floats]:
        """The objective, the deviance, the downhill slope, the residuals and the variances."""
        link = np.vstack([np.zeros(self.design.n_rows), self.design.times(beta)])
        deviance, residuals, variances = self.family.evaluate(link)
        own = beta @ self.to_own_units.T
        slope = self.design.sums(self.weights * residuals[1:])
        slope -= 2 * self.decay * own @ self.to_own_units
        objective = deviance / 2 + self.decay * float(np.vdot(own, own))
        return objective, deviance, slope, residuals, variances

    def by_newton(self) -> Floats:
        beta = np.zeros(self.shape)
        units = self.to_own_units.toarray()
        penalty = np.kron(np.eye(self.shape[0]), 2 * self.decay * units.T @ units)
        objective, _, slope, residuals, variances = self.evaluate(beta)
        for _ in range(_MOST_STEPS if self.size else 0):
            stop_if_cancelled()
            shares = (self.family.y - residuals)[1:]
            curvature = joint_curvature(self.design, shares, variances[1:], self.weights) + penalty
            # Damping gives collinear columns the least coefficients, rather than wild ones.
            curvature += np.eye(self.size) * 1e-11 * curvature.diagonal().max()
            step = solve_positive(curvature, slope.ravel()).reshape(self.shape)
            promised = float(np.vdot(step, slope))
            for halvings in range(30):
                tried = self.evaluate(beta + step / 2**halvings)
                if tried[0] <= objective:
                    beta += step / 2**halvings
                    objective, _, slope, residuals, variances = tried
                    break
            if promised < _TOLERANCE * self.weights.sum():
                break
        return beta

    def by_descent(self) -> Floats:
        from scipy.optimize import minimize

        def objective(flat: Floats) -> Any:
            stop_if_cancelled()
            value, _, slope, *_ = self.evaluate(flat.reshape(self.shape))
            return value, -slope.ravel()

        limits = {"maxiter": 1000, "ftol": _TOLERANCE}
        found = minimize(
            objective, np.zeros(self.size), jac=True, method="L-BFGS-B", options=limits
        )
        if found.nit == limits["maxiter"]:
            note("Multinomial regression did not converge. A larger decay helps.")
        return np.asarray(found.x).reshape(self.shape)
