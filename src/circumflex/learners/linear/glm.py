"""Logistic and Poisson regression."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.learners.linear.families import (
    Binomial,
    Family,
    Poisson,
    expected_counts,
    two_class_probabilities,
)
from circumflex.learners.linear.irls import GlmFit, fit_glm
from circumflex.learners.linear.least_squares import weighted_triangle, with_weight
from circumflex.learners.linear.printing import log_odds_line, number, paragraph
from circumflex.learners.linear.unpenalised import UnpenalisedModel


class GeneralisedModel(UnpenalisedModel):
    """A generalised linear model whose dispersion is 1."""

    title: ClassVar[str]

    iterations_: int
    trouble_: str | None

    def family_of(self, y: Floats, weights: Floats) -> Family:
        raise NotImplementedError

    def scale_line(self) -> str:
        """What the coefficients measure."""
        raise NotImplementedError

    @property
    def estimates_dispersion(self) -> bool:
        return False

    def estimate(self, data: Dataset) -> Self:
        self._solve(*self._counted(data))
        return self

    def summarise(self, data: Dataset) -> None:
        self.n_rows_ = len(data)
        data, family = self._counted(data)
        fit = self._solve(data, family)
        kept = data.x if len(fit.kept) == data.n_columns else data.x[:, fit.kept]
        centre, triangle = weighted_triangle(kept, fit.working_weights, data.intercept)
        self._keep_covariance(centre, triangle, fit.working_weights)
        self.deviance_, self.iterations_, self.trouble_ = fit.deviance, fit.iterations, fit.trouble
        self.null_deviance_ = fit_glm(data.x[:, :0], family, data.offset, data.intercept).deviance
        self.log_likelihood_ = family.best_log_likelihood() - fit.deviance / 2

    def describe(self) -> str:
        null_df = self.n_rows_ - self.has_intercept_
        heading = f"{self.title} of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"
        footing = (
            f"Null deviance: {number(self.null_deviance_)} "
            f"on {count(null_df, 'degree')} of freedom\n"
            f"Residual deviance: {number(self.deviance_)} "
            f"on {count(self.df_residual, 'degree')} of freedom\n"
            f"AIC: {number(self.aic)}, after {count(self.iterations_, 'iteration')}"
        )
        troubles = [paragraph(self.trouble_)] if self.trouble_ else []
        return "\n\n".join(
            [f"{heading}\n{self.scale_line()}", *self._printed_coefficients(), footing, *troubles]
        )

    def _counted(self, data: Dataset) -> tuple[Dataset, Family]:
        """The distinct rows that carry weight, with their copies counted as weight."""
        self.outcome_ = data.outcome
        data, copies = with_weight(data).distinct()
        return data, self.family_of(data.y, data.weights_or_ones * copies)

    def _solve(self, data: Dataset, family: Family) -> GlmFit:
        fit = fit_glm(data.x, family, data.offset, data.intercept)
        self.has_intercept_, self.intercept_ = data.intercept, fit.intercept
        self.kept_, self.coef_ = fit.kept, fit.slopes
        if fit.trouble:
            note(fit.trouble)
        return fit

    def _working_weights(self, data: Dataset) -> Floats:
        weights = data.weights_or_ones
        return weights * self.family_of(np.zeros(len(data)), weights).evaluate(self.link(data))[2]


@storable("logistic_classifier")
class LogisticClassifier(ClassifierMixin, GeneralisedModel):
    """Logistic regression with no penalty, as R's `glm` does it.

    >>> model = LogisticClassifier().fit([[0], [0], [1], [1], [1], [1]], list("ababbb"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.25, 0.75]]
    """

    title = "Logistic regression"

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Binomial((y == self.outcome_.positive).astype(np.float64), weights)

    def scale_line(self) -> str:
        return log_odds_line(self.outcome_)

    def predict_dataset(self, data: Dataset) -> Prediction:
        shares = two_class_probabilities(self.link(data), self.outcome_.positive)
        return Prediction.from_probabilities(shares)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@storable("poisson_regressor")
class PoissonRegressor(RegressorMixin, GeneralisedModel):
    """Poisson regression with a log link and no penalty, as R's `glm` does it.

    >>> PoissonRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[1]]).round(3).tolist()
    [6.0]
    """

    title = "Poisson regression"

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Poisson(y, weights)

    def scale_line(self) -> str:
        return "Coefficients are changes in the log of the expected count."

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction(expected_counts(self.link(data)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
