"""Multivariate adaptive regression splines (Friedman 1991), and discriminants built on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.discriminant import Discriminants
from circumflex.learners.linear.families import softmax
from circumflex.learners.linear.irls import fit_logistic
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.linear.model import LinearScores, predict_scores
from circumflex.learners.mars.forward import ForwardPass, Settings
from circumflex.learners.mars.pruning import PruningPath, prune
from circumflex.learners.mars.terms import Terms

_ROWS_AT_ONCE = 50_000


class Mars(LinearScores, Learner):
    """Hinge terms of up to `degree` factors, pruned by GCV to at most `n_prune`.

    `table_` has a coefficient for each of `terms_`, of which the intercept is the first.
    """

    title = "MARS"

    terms_: Terms
    importance_: Floats
    n_grown_: int
    stopped_because_: str
    r2_: float
    generalised_r2_: float

    def __init__(
        self,
        n_prune: int | None = None,
        degree: int = 1,
        nk: int | None = None,
        thresh: float = 0.001,
    ) -> None:
        self.n_prune, self.degree, self.nk, self.thresh = n_prune, degree, nk, thresh

    def responses(self, data: Dataset) -> Floats:
        """(responses, rows): what the hinges are chosen to fit by least squares."""
        return data.y[None]

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        return path.coefficients[size - 1, :size].T

    def answer(self, table: Floats, basis: Dataset) -> Prediction:
        return predict_scores(table, basis)

    def search(self, data: Dataset) -> PruningPath:
        data, copies = with_weight(data).distinct()
        nk = self.nk or min(200, max(20, 2 * data.n_columns)) + 1
        settings = Settings(self.degree, nk, self.thresh, 2 + (self.degree > 1), None, None)
        weights = data.weights_or_ones / np.average(data.weights_or_ones, weights=copies)
        return prune(ForwardPass(data.x, self.responses(data), weights, copies, settings))

    def predict_each(self, train: Dataset, test: Dataset, most: Sequence[int | None]) -> Prediction:
        """What the best model within each of the sizes `most` predicts, from one forward pass."""
        path = self.search(train)
        sizes, basis = [path.best_size(each) for each in most], path.terms.evaluate(test.x)
        answers = {
            size: self.answer(
                self.coefficients_for(train, path, size),
                test.with_x(basis[:, path.subsets[size - 1]][:, 1:]),
            )
            for size in set(sizes)
        }
        return Prediction.stack([answers[size] for size in sizes])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = self.search(data)
        size = path.best_size(self.n_prune)
        self.terms_ = path.terms[path.subsets[size - 1]]
        self.table_ = np.ascontiguousarray(self.coefficients_for(data, path, size))
        self.importance_ = path.importance(size, data.n_columns)
        self.n_grown_, self.stopped_because_ = len(path.terms), path.stopped_because
        with np.errstate(invalid="ignore", divide="ignore"):
            self.r2_ = float(1 - path.rss[size - 1] / path.rss[0])
            self.generalised_r2_ = float(1 - path.gcv[size - 1] / path.gcv[0])

    def predict_dataset(self, data: Dataset) -> Prediction:
        starts = range(0, max(len(data), 1), _ROWS_AT_ONCE)
        blocks = [self.terms_.evaluate(data.x[at : at + _ROWS_AT_ONCE])[:, 1:] for at in starts]
        return self.answer(self.table_, data.with_x(np.vstack(blocks)))

    def importance(self) -> Floats:
        return self.importance_

    @property
    def term_names(self) -> list[str]:
        return self.terms_.labels([column.name for column in self.columns_])

    def describe(self) -> str:
        n_columns = len(self.columns_)
        used = int(self.terms_.uses(n_columns).any(axis=0).sum())
        return (
            f"{self.title} for {self.outcome_.name}\n\n{self.printed_coefficients()}\n\n"
            f"Selected {len(self.terms_)} of {count(self.n_grown_, 'term')}, and {used:,} of "
            f"{count(n_columns, 'column')}. h(x) is x where that is positive, and else 0.\n"
            f"The forward pass stopped because {self.stopped_because_}.\n"
            f"R2 {self.r2_:.4f}, and {self.generalised_r2_:.4f} by generalised cross-validation."
        )

    def check_state(self) -> None:
        require(isinstance(self.terms_, Terms), "the terms")
        shapes = {(n, len(self.terms_)) for n in (1, self.outcome_.n_classes or 1)}
        require(self.table_.shape in shapes, "the coefficients")
        require((self.terms_.columns < len(self.columns_)).all(), "the terms' columns")


@storable("mars_regressor")
class MarsRegressor(RegressorMixin, Mars):
    """MARS for a number.

    >>> x = np.arange(60.0)[:, None]
    >>> MarsRegressor().fit(x, 2 * x[:, 0]).predict([[70]]).round(6).tolist()
    [140.0]
    """


@storable("mars_classifier")
class MarsClassifier(ClassifierMixin, Mars):
    """Hinges chosen by least squares, then logistic regression for each class against the rest."""

    def responses(self, data: Dataset) -> Floats:
        n_classes = data.outcome.n_classes
        events = np.array([data.outcome.positive]) if n_classes == 2 else np.arange(n_classes)
        return np.asarray(data.y == events[:, None], dtype=np.float64)

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        data, copies = with_weight(data).distinct()
        basis = np.ascontiguousarray(path.terms[path.subsets[size - 1]].evaluate(data.x)[:, 1:])
        weights = data.weights_or_ones * copies
        fits = [fit_logistic(basis, events, weights) for events in self.responses(data)]
        return np.array([[fit.intercept, *fit.slopes] for fit in fits])

    def answer(self, table: Floats, basis: Dataset) -> Prediction:
        if len(table) == 1:
            return predict_scores(table, basis)
        log_odds = basis.x @ table[:, 1:].T + table[:, 0]
        return Prediction.from_probabilities(softmax(-np.logaddexp(0, -log_odds)))


@storable("fda_classifier")
class FlexibleDiscriminant(ClassifierMixin, Mars):
    """Hinges chosen by optimal scoring, then LDA on them (Hastie, Tibshirani and Buja 1994)."""

    title = "Flexible discriminant analysis"

    def responses(self, data: Dataset) -> Floats:
        indicators = np.asarray(data.y == np.unique(data.y)[:, None], dtype=np.float64)
        scores: Floats = indicators / np.sqrt(indicators.mean(axis=1, keepdims=True))
        return scores[:1] if len(scores) == 2 else scores

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        basis = path.terms[path.subsets[size - 1]].evaluate(data.x)[:, 1:]
        return Discriminants(basis, data.y, data.outcome.n_classes).table
