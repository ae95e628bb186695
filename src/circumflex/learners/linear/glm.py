"""What generalised linear models share, and logistic regression."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.learners.linear.design import quickest_design
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.families import (
    Binomial,
    Family,
    two_class_probabilities,
)
from circumflex.learners.linear.irls import GlmFit, fit_glm
from circumflex.learners.linear.joint_tests import Surface
from circumflex.learners.linear.least_squares import weighted_triangle, with_weight
from circumflex.learners.linear.matrices import columns_at
from circumflex.learners.linear.printing import (
    SHIFTED,
    log_odds_line,
    number,
    numbers_table,
    paragraph,
)
from circumflex.learners.linear.scores import intercept_shifts
from circumflex.learners.linear.unpenalised import UnpenalisedModel


class GeneralisedModel(UnpenalisedModel):
    """A generalised linear model. Its dispersion is 1, unless a subclass estimates it."""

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
        fit, family = self._solve(data, family)
        link = self.link(data)
        weights = self._information(fit, family, link)
        centre, triangle = weighted_triangle(columns_at(data.x, fit.kept), weights, data.intercept)
        self._keep_covariance(centre, triangle, weights)
        self._keep_clusters(data, family.weights * family.evaluate(link)[1], bool(fit.trouble))
        self.deviance_, self.iterations_, self.trouble_ = fit.deviance, fit.iterations, fit.trouble
        self.null_deviance_ = fit_glm(data.x[:, :0], family, data.offset, data.intercept).deviance
        self.log_likelihood_ = family.best_log_likelihood() - fit.deviance / 2
        self._measure_spread(family, link)

    def surface(self, data: Dataset) -> Surface:
        zeros, link = np.zeros(data.n_columns), self.link(data)
        design = quickest_design(data.x, zeros, zeros + 1, data.intercept)[0]
        family = self.family_of(data.y, data.weights_or_ones)

        def surface(change: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = family.evaluate(link + design.times(change))
            return (deviance - self.deviance_) / 2, -design.sums(family.weights * residuals)

        return surface

    def deviance_rise(self, fewer: Dataset) -> float:
        family = self.family_of(fewer.y, fewer.weights_or_ones)
        return fit_glm(fewer.x, family, fewer.offset, fewer.intercept).deviance - self.deviance_

    def describe(self) -> str:
        null_df = self.n_rows_ - self.has_intercept_
        heading = f"{self.title} of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"
        footing = [
            f"Null deviance: {number(self.null_deviance_)} "
            f"on {count(null_df, 'degree')} of freedom",
            f"Residual deviance: {number(self.deviance_)} "
            f"on {count(self.df_residual, 'degree')} of freedom",
            f"AIC: {number(self.aic)}, after {count(self.iterations_, 'iteration')}",
        ]
        if self.is_weighted:
            footing = ["Deviances and the AIC would grow with the weights, so none is given."]
        parts = [
            f"{heading}\n{self.scale_line()}",
            *self._printed_coefficients(),
            "\n".join(footing),
        ]
        return "\n\n".join(parts + [paragraph(each) for each in self._closing() if each])

    def _closing(self) -> list[str | None]:
        """The last paragraphs of the printout."""
        return [self.trouble_]

    def _information(self, fit: GlmFit, family: Family, link: Floats) -> Floats:
        """As in R, the weights of the last iteration, which stay finite under separation."""
        return fit.working_weights

    def _measure_spread(self, family: Family, link: Floats) -> None:
        """Learn how much the outcome varies about the fitted means, where that is not fixed."""

    def _counted(self, data: Dataset) -> tuple[Dataset, Family]:
        """The distinct rows that carry weight, with their copies counted as weight."""
        self.outcome_ = data.outcome
        data, copies = with_weight(data).distinct()
        return data, self.family_of(data.y, data.weights_or_ones * copies)

    def _solve(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        fit, family = self._maximise(data, family)
        self.has_intercept_, self.intercept_ = data.intercept, fit.intercept
        self.kept_, self.coef_ = fit.kept, fit.slopes
        if fit.trouble:
            note(fit.trouble)
        return fit, family

    def _maximise(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        """The fit, and the family with any parameter of its own estimated."""
        return fit_glm(data.x, family, data.offset, data.intercept), family

    def _working_weights(self, data: Dataset) -> Floats:
        weights = data.weights_or_ones
        return weights * self.family_of(np.ones(len(data)), weights).information(self.link(data))


@storable("logistic_classifier")
class LogisticClassifier(ClassifierMixin, GeneralisedModel):
    """Logistic regression with no penalty, as R's `glm` does it.

    >>> model = LogisticClassifier().fit([[0], [0], [1], [1], [1], [1]], list("ababbb"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.25, 0.75]]
    """

    title, ratio = "Logistic regression", "odds ratio"

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shifted = copy.copy(self)
        shifted.coef_, shifted.intercept_ = power * self.coef_, power * self.intercept_
        shifted.intercept_ += float(intercept_shifts(multipliers, self.outcome_, 1)[0])
        shifted.deviance_ = shifted.null_deviance_ = shifted.log_likelihood_ = np.nan
        shifted.clusters_ = shifted.term_tests_ = shifted.counted_tests_ = None
        return shifted

    @property
    def is_shifted(self) -> bool:
        """Whether it has left the rows that it was fitted to, and so has no likelihood."""
        return bool(np.isnan(self.log_likelihood_))

    def equations(self) -> list[Equation]:
        equations = super().equations()
        return [replace(equations[0], root=None)] if self.is_shifted else equations

    def describe(self) -> str:
        if not self.is_shifted:
            return super().describe()
        heading = f"{self.title} of {self.outcome_.name}\n{self.scale_line()}"
        table = numbers_table(self.coefficients.to_frame())
        troubles = [paragraph(self.trouble_)] if self.trouble_ else []
        return "\n\n".join([heading, table, *self._remarks(SHIFTED), *troubles])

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
