"""Multinomial logistic regression with weight decay, as R's nnet::multinom defines it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.newton import Derivatives, newton
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, WeightedLearner
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.families import Multinomial, joint_curvature
from circumflex.learners.linear.least_squares import distinct_rows
from circumflex.learners.linear.model import (
    ScoresModel,
    for_every_class,
)
from circumflex.learners.linear.printing import SHIFTED, remarks
from circumflex.learners.matrices import centre_and_spread, dense_design

_MOST_FOR_NEWTON = 1200
_TOLERANCE = 1e-10
_SEPARATED = 1e-6


@storable("multinomial_classifier")
class MultinomialClassifier(Classifier, ScoresModel, WeightedLearner):
    """Minimises the negative log-likelihood plus `decay` times the squared coefficients.

    The first class is the reference, and the intercepts are penalised too.

    >>> model = MultinomialClassifier(0).fit([[0], [0], [1], [1], [1], [1]], list("ababbb"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.25, 0.75]]
    """

    decay: float = parameter(0.0, "Weight decay", low=0)

    ratio = "odds ratio"

    #: NaN after a shift.
    deviance_: float

    def learn(self, data: Dataset, options: FitOptions) -> None:
        problem = _PenalisedMultinomial(data, self.decay)
        point = problem.solve()
        slopes = problem.in_own_units(point)
        self.deviance_ = problem.family.evaluate(problem.link(point))[0]
        if not self.decay and self.deviance_ < _SEPARATED * problem.weights.sum():
            note("The predictors separate the classes, so with decay = 0 no estimate is finite.")
        table = np.vstack([np.zeros(data.n_columns + 1), slopes])
        table = for_every_class(table, problem.present, data.outcome.n_classes)
        if data.outcome.n_classes == 2 == len(problem.present):
            table = slopes if data.outcome.positive else -slopes
        self._keep_table(table, problem.spread)

    def equations(self) -> list[Equation]:
        """One for each class but the first, which the others are measured against."""
        equations = super().equations()
        return equations[1:] or equations

    def describe(self) -> str:
        heading = f"Multinomial regression of {self.outcome_.name}, with decay = {self.decay:.4g}\n"
        if len(self.table_) > 1:
            heading += f"Coefficients are log-odds against '{self.outcome_.classes[0]}'.\n\n"
        footing = f"Residual deviance: {self.deviance_:.5g}"
        if np.isnan(self.deviance_):
            footing = remarks(SHIFTED)
        return f"{heading}{self.printed_coefficients()}\n\n{footing}"

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.deviance_ = float(np.mean([each.deviance_ for each in models]))
        return model

    def _shift(self, shifts: Floats, power: float) -> None:
        super()._shift(shifts - shifts[0] if len(shifts) > 1 else shifts, power)
        self.deviance_ = np.nan


class _PenalisedMultinomial:
    """Solved on standardised columns, with the penalty carried over from their own units."""

    def __init__(self, data: Dataset, decay: float) -> None:
        data, self.weights = distinct_rows(data)
        self.present = np.unique(data.y)
        self.family = Multinomial.of(data.y, self.present, self.weights)
        centre, self.spread = centre_and_spread(data.x, self.weights)
        scale = np.where(self.spread > 0, self.spread, 1.0)
        self.design = dense_design(data.x, centre, scale)
        units = scipy.sparse.diags_array(np.append(1, 1 / scale)).tolil()
        units[0, 1:] = -centre / scale
        self.to_own_units, self.decay = units.tocsr(), decay
        self.shape = len(self.present) - 1, data.n_columns + 1

    def in_own_units(self, point: Floats) -> Floats:
        """(classes but the first, 1 + columns), from the same laid end to end and standardised."""
        return np.asarray(point.reshape(self.shape) @ self.to_own_units.T)

    def link(self, point: Floats) -> Floats:
        scores = self.design.times(point.reshape(self.shape))
        return np.vstack([np.zeros(self.design.n_rows), scores])

    def evaluate(self, point: Floats) -> Derivatives:
        """With the penalty in the deviance."""
        deviance, residuals, variances = self.family.evaluate(self.link(point))
        own = self.in_own_units(point)
        gradient = self.design.sums(self.weights * residuals[1:])
        gradient -= 2 * self.decay * own @ self.to_own_units

        def information() -> Floats:
            shares = (self.family.y - residuals)[1:]
            matrix = joint_curvature(self.design, shares, variances[1:], self.weights)
            matrix += self._penalty
            # Damping gives collinear columns the least coefficients, rather than wild ones.
            matrix += np.eye(len(point)) * 1e-11 * matrix.diagonal().max(initial=0)
            return matrix

        penalty = 2 * self.decay * float(np.vdot(own, own))
        return Derivatives(deviance + penalty, gradient.ravel(), information)

    def solve(self) -> Floats:
        start = np.zeros(math.prod(self.shape))
        if len(start) <= _MOST_FOR_NEWTON:
            return newton(self.evaluate, start, self.weights.sum(), _TOLERANCE).point

        def objective(point: Floats) -> tuple[float, Floats]:
            stop_if_cancelled()
            there = self.evaluate(point)
            return there.deviance / 2, -there.gradient

        limits = {"maxiter": 1000, "ftol": _TOLERANCE}
        found = scipy.optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", options=limits
        )
        if found.nit == limits["maxiter"]:
            note("Multinomial regression did not converge. A larger decay helps.")
        return np.asarray(found.x)

    @cached_property
    def _penalty(self) -> Floats:
        units = self.to_own_units.toarray()
        return np.kron(np.eye(self.shape[0]), 2 * self.decay * units.T @ units)
