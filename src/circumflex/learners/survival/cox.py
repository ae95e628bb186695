"""Cox's regression, with no penalty."""

from __future__ import annotations

from typing import Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.joint_tests import Surface
from circumflex.learners.survival.base import SurvivalRegression, Whitened, inverse_root, maximise
from circumflex.learners.survival.hazards import Baseline, PartialLikelihood, in_time_order
from circumflex.outcomes.survival import Survival


@storable("cox_regression")
class CoxRegression(SurvivalRegression):
    """The proportional hazards model, as `coxph` in R's survival fits it.

    >>> model = CoxRegression().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> model.coefficients.round(2).tolist()
    [0.94]
    """

    baseline_: Baseline

    def estimate(self, data: Dataset) -> Self:
        self._solve(in_time_order(data))
        return self

    def summarise(self, data: Dataset) -> None:
        data = in_time_order(data)
        likelihood, frame = self._solve(data)
        link = self.link(data)
        root = inverse_root(likelihood.hessian(frame.x, link))
        self.root_ = np.zeros((data.n_columns, len(root)))
        self.root_[frame.kept] = frame.whitening @ root
        self.clusters_ = None
        if data.groups is not None or data.weights is not None:
            self._keep_clusters(likelihood.scores(frame.x, link), data, root)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(self.link(data), Survival.of(data))

    def equations(self) -> list[Equation]:
        return [self._equation({}, "hazard ratio")]

    def surface(self, data: Dataset) -> Surface:
        data = in_time_order(data)
        likelihood, link = PartialLikelihood(data.y, data.weights_or_ones), self.link(data)
        x, least = data.x - data.x.mean(axis=0), likelihood.evaluate(link)[0]

        def surface(change: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = likelihood.evaluate(link + x @ change)
            return (deviance - least) / 2, -(likelihood.weights * residuals) @ x

        return surface

    def heading(self) -> str:
        return f"Cox regression {self._size()}\nCoefficients are log hazard ratios."

    def check_state(self) -> None:
        if hasattr(self, "outcome_"):
            n_columns = len(self.columns_)
            require(self.coef_.shape == self.root_.shape[:-1] == (n_columns,), "the coefficients")
            require(np.isin(self.kept_, range(n_columns)).all(), "the kept columns")

    def _solve(self, data: Dataset) -> tuple[PartialLikelihood, Whitened]:
        weights, offset = data.weights_or_ones, 0.0 if data.offset is None else data.offset
        likelihood = PartialLikelihood(data.y, weights)
        # A column that varies only among rows censored before the first event tells nothing.
        frame = Whitened.of(data.x, weights * (data.y[:, 0] >= likelihood.times[0]))

        def evaluate(point: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = likelihood.evaluate(frame.x @ point + offset)
            return deviance, (weights * residuals) @ frame.x

        def information(point: Floats) -> Floats:
            return likelihood.hessian(frame.x, frame.x @ point + offset)

        start = np.zeros(len(frame.kept))
        peak = maximise(evaluate, information, start, float(weights @ data.y[:, 1]))
        self._keep_peak(peak, frame, peak.point, data.n_columns)
        self.log_likelihood_ = likelihood.best_log_likelihood() - peak.deviance / 2
        self.baseline_ = likelihood.baseline(self.link(data))
        return likelihood, frame
