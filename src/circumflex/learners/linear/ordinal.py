"""Regression for ordered classes, as cuts on a hidden scale (McCullagh, 1980)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters, Equation
from circumflex.learners.linear.irls import NOT_CONVERGED, SEPARATED, solve_positive
from circumflex.learners.linear.joint_tests import JointTests, Surface
from circumflex.learners.linear.least_squares import invert_triangle, least_squares, with_weight
from circumflex.learners.matrices import columns_at, row_products


@storable("ordinal_classifier")
class OrdinalClassifier(Classifier, JointTests, WeightedLearner):
    """Proportional-odds regression and its kin, as `polr` in R's MASS does it.

    A row is in class `k` or below with probability `F(cuts_[k] - x @ coef_)`, where `method`
    names `F`. A class that training lacks has no room between its cuts. `root_` is a root of the
    inverse information, for the cuts and then the columns.

    >>> model = OrdinalClassifier().fit([[0]] * 4 + [[1]] * 4, [1, 1, 2, 3, 1, 2, 3, 3])
    >>> model.predict([[0], [1]]).tolist()
    [1, 3]
    """

    cuts_: Floats
    coef_: Floats
    kept_: Ints
    root_: Floats
    n_rows_: int
    deviance_: float
    trouble_: str | None

    def __init__(self, method: str = "logistic") -> None:
        self.method = method

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        self._solve(with_weight(data))
        return self

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        problem, solution, mixing = self._solve(data)
        self.n_rows_ = len(data)
        information = problem.information(solution)
        # Under separation the information vanishes along some direction.
        sizes, axes = np.linalg.eigh(information)
        root = axes / np.sqrt(np.maximum(sizes, sizes[-1] * 1e-15))
        self.root_, self.clusters_ = mixing @ root, None
        if data.groups is not None or data.weights is not None:
            scores, unbounded = problem.scores(solution), bool(self.trouble_)
            self.clusters_ = Clusters.in_data(data, scores, problem.weights, root, unbounded)
        self.keep_term_tests(data)
        if self.aliased:
            note(printing.aliasing(self.aliased))

    def predict_dataset(self, data: Dataset) -> Prediction:
        edges = np.concatenate([[-np.inf], self.cuts_, [np.inf]])
        distances = edges - row_products(data.x, self.coef_)[:, None]
        chances = np.exp(LINKS[self.method].log_between(distances[:, :-1], distances[:, 1:]))
        return Prediction.from_probabilities(chances)

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, and that so have no coefficient."""
        return [self.columns_[at].name for at in np.delete(np.arange(len(self.coef_)), self.kept_)]

    @property
    def deviance(self) -> float:
        return self.deviance_

    @property
    def aic(self) -> float:
        return self.deviance_ + 2 * int(self.root_.shape[1])

    @property
    def coefficients(self) -> pd.Series:
        """The slopes by name, NaN where aliased."""
        return self.coefficient_table["Estimate"].iloc[len(self.cuts_) :]

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """The cuts and then the slopes, with their standard errors and tests."""
        return self.equations()[0].summary()

    def equations(self) -> list[Equation]:
        classes, n_cuts = self.outcome_.classes, len(self.cuts_)
        names = [f"{classes[at]}|{classes[at + 1]}" for at in range(n_cuts)]
        names += [column.name for column in self.columns_]
        values = np.concatenate([self.cuts_, np.full(len(self.coef_), np.nan)])
        values[n_cuts + self.kept_] = self.coef_[self.kept_]
        root, df = self.root_, np.inf
        if self.clusters_:
            root, df = root @ self.clusters_.mixing, self.clusters_.df
        ratio = "odds ratio" if self.method == "logistic" else None
        shown = None if self.untested_ else root
        return [Equation(tuple(names), values, n_cuts, shown, df, ratio, cuts=True)]

    def importance(self) -> Floats:
        """The size of each column's ordinary z statistic, and 0 where it is aliased."""
        errors = np.linalg.norm(self.root_[len(self.cuts_) :], axis=1)
        return np.asarray(np.abs(self.coef_) / np.where(errors > 0, errors, np.inf))

    def surface(self, data: Dataset) -> Surface:
        problem = CumulativeProblem(data.x, data, LINKS[self.method])
        free = np.concatenate([problem.present[:-1], len(self.cuts_) + np.arange(len(self.coef_))])
        fitted = np.concatenate([self.cuts_, self.coef_])

        def surface(change: Floats) -> tuple[float, Floats]:
            deviance, uphill = problem.evaluate((fitted + change)[free])
            gradient = np.zeros(len(fitted))
            gradient[free] = -uphill
            return (deviance - self.deviance_) / 2, gradient

        return surface

    def deviance_rise(self, fewer: Dataset) -> float:
        return OrdinalClassifier(self.method).estimate(fewer).deviance_ - self.deviance_

    def describe(self) -> str:
        logistic = self.method == "logistic"
        title = "Proportional-odds regression" if logistic else f"Ordinal {self.method} regression"
        measure = "log-odds of a higher class" if logistic else "shifts towards the higher classes"
        table = self.coefficient_table
        cuts = table.iloc[: len(self.cuts_), : 1 if self.untested_ else 2]
        remarks = [
            self.remark_on_errors(),
            printing.aliasing(self.aliased) if self.aliased else None,
            self.trouble_,
        ]
        parts = [
            f"{title} of {self.outcome_.name}, on {count(self.n_rows_, 'row')}\n"
            f"Coefficients are {measure}.",
            self.printed_table(table.iloc[len(self.cuts_) :]),
            f"Cuts between the classes\n{printing.numbers_table(cuts)}",
        ]
        if not self.is_weighted:
            deviance, aic = printing.number(self.deviance_), printing.number(self.aic)
            parts.append(f"Residual deviance: {deviance}\nAIC: {aic}")
        return "\n\n".join(parts + [printing.paragraph(each) for each in remarks if each])

    def check_state(self) -> None:
        if hasattr(self, "outcome_"):
            n_columns, n_cuts = len(self.columns_), self.outcome_.n_classes - 1
            shapes = self.cuts_.shape, self.coef_.shape, self.root_.shape[:-1]
            require(shapes == ((n_cuts,), (n_columns,), (n_cuts + n_columns,)), "the coefficients")
            require(np.isin(self.kept_, range(n_columns)).all(), "the kept columns")
            require(self.method in LINKS, "the link")

    def _solve(self, data: Dataset) -> tuple[CumulativeProblem, Floats, Floats]:
        """The problem on orthogonal columns, its solution, and the way back to cuts and slopes."""
        frame = least_squares(data.x, np.zeros(len(data)), data.weights)
        whitening = invert_triangle(frame.triangle) * np.sqrt(data.weights_or_ones.sum())
        x = (columns_at(data.x, frame.kept) - frame.centre) @ whitening
        problem = CumulativeProblem(x, data, LINKS[self.method])
        solution, self.deviance_, self.trouble_ = problem.maximise()
        if self.trouble_:
            note(self.trouble_)
        # Each cut is that of the nearest class below it that training has.
        n_cuts = data.outcome.n_classes - 1
        own = np.searchsorted(problem.present, np.arange(n_cuts), side="right") - 1
        finite = np.flatnonzero((own >= 0) & (own < problem.n_cuts))
        mixing = np.zeros((n_cuts + data.n_columns, len(solution)))
        mixing[finite, own[finite]], mixing[finite, problem.n_cuts :] = 1, frame.centre @ whitening
        mixing[n_cuts + frame.kept, problem.n_cuts :] = whitening
        self.cuts_, self.coef_ = np.split(mixing @ solution, [n_cuts])
        self.cuts_[own < 0], self.cuts_[own >= problem.n_cuts] = -np.inf, np.inf
        self.kept_ = frame.kept
        return problem, solution, mixing


_MOST_STEPS = 100
_MOST_HALVINGS = 40
_TOLERANCE = 1e-11

Curve = Callable[[Floats], Floats]


class Link(NamedTuple):
    """The distribution of the noise, in logs so that outliers keep their pull.

    `lean` is the slope of the log density.
    """

    log_below: Curve
    log_above: Curve
    log_density: Curve
    lean: Curve
    quantile: Curve

    def mirrored(self) -> Link:
        return Link(
            lambda z: self.log_above(-z),
            lambda z: self.log_below(-z),
            lambda z: self.log_density(-z),
            lambda z: -self.lean(-z),
            lambda p: -self.quantile(1 - p),
        )

    def log_between(self, low: Floats, high: Floats) -> Floats:
        """From the nearer tail, where the difference keeps its digits."""
        outer, inner, upper = np.empty(low.shape), np.empty(low.shape), low > 0
        with np.errstate(all="ignore"):
            outer[upper], inner[upper] = self.log_above(low[upper]), self.log_above(high[upper])
            outer[~upper], inner[~upper] = self.log_below(high[~upper]), self.log_below(low[~upper])
            return np.where(inner >= outer, -np.inf, outer + np.log(-np.expm1(inner - outer)))


_CLOGLOG = Link(
    lambda z: np.log(-np.expm1(-np.exp(z))),
    lambda z: -np.exp(z),
    lambda z: z - np.exp(z),
    lambda z: -np.expm1(z),
    lambda p: np.log(-np.log1p(-p)),
)
LINKS = {
    "logistic": Link(
        special.log_expit,
        lambda z: special.log_expit(-z),
        lambda z: 2 * special.log_expit(np.abs(z)) - np.abs(z),
        lambda z: -np.tanh(z / 2),
        special.logit,
    ),
    "probit": Link(
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
        lambda z: -(z * z + np.log(2 * np.pi)) / 2,
        np.negative,
        special.ndtri,
    ),
    "cloglog": _CLOGLOG,
    "loglog": _CLOGLOG.mirrored(),
}


class CumulativeProblem:
    """The likelihood of the cuts between the classes that are `present`, and then the slopes."""

    def __init__(self, x: Floats, data: Dataset, link: Link) -> None:
        self.x, self.weights, self.link = x, data.weights_or_ones, link
        self.present, self.codes = np.unique(data.y, return_inverse=True)
        self.n_cuts = len(self.present) - 1
        if not self.n_cuts:
            raise CircumflexError("The training rows are all of one class. Give rows of another.")

    def maximise(self) -> tuple[Floats, float, str | None]:
        """Newton's method, on a likelihood that is concave. Gives the deviance and any trouble."""
        totals = np.bincount(self.codes, self.weights).cumsum()
        point = np.append(self.link.quantile(totals[:-1] / totals[-1]), np.zeros(self.x.shape[1]))
        deviance, uphill = self.evaluate(point)
        for _ in range(_MOST_STEPS):
            stop_if_cancelled()
            step = solve_positive(self.information(point), uphill)
            converged = step @ uphill <= _TOLERANCE * totals[-1]
            for halvings in range(_MOST_HALVINGS):
                tried = self.evaluate(point + step / 2**halvings)
                if tried[0] <= deviance * (1 + 1e-13):
                    point, (deviance, uphill) = point + step / 2**halvings, tried
                    break
            if converged:
                # Towards an infinite estimate, the steps stay long though they gain nothing.
                moves = np.append(step[: self.n_cuts], self.x @ step[self.n_cuts :])
                return point, deviance, SEPARATED if np.abs(moves).max() > 0.05 else None
        return point, deviance, NOT_CONVERGED

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """The deviance, and the gradient of the log-likelihood."""
        if not (np.diff(point[: self.n_cuts]) > 0).all():
            return np.inf, np.zeros(len(point))
        logs, _, pulls = self._rows(point)
        if not np.isfinite(pulls).all():
            return np.inf, np.zeros(len(point))
        low, high = pulls * self.weights
        size = self.n_cuts + 1
        cuts = np.bincount(self.codes, high, size)[:-1] - np.bincount(self.codes, low, size)[1:]
        return -2 * float(self.weights @ logs), np.append(cuts, (low - high) @ self.x)

    def scores(self, point: Floats) -> Floats:
        """The gradient of each row's log-likelihood."""
        pulls = self._rows(point)[2]
        return np.asarray(self._edge(0) * pulls[1, :, None] - self._edge(1) * pulls[0, :, None])

    def information(self, point: Floats) -> Floats:
        _, distances, pulls = self._rows(point)
        scores = self.scores(point)
        low, high = pulls * self.link.lean(np.where(pulls > 0, distances, 0)) * self.weights
        upper, lower = self._edge(0), self._edge(1)
        bends = (upper.T * high) @ upper - (lower.T * low) @ lower
        return np.asarray((scores.T * self.weights) @ scores - bends)

    def _rows(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its distances to the cuts below and above, and their pulls."""
        edges = np.concatenate([[-np.inf], point[: self.n_cuts], [np.inf]])
        distances = edges[[self.codes, self.codes + 1]] - self.x @ point[self.n_cuts :]
        logs = self.link.log_between(*distances)
        with np.errstate(all="ignore"):
            densities = np.where(np.isinf(distances), -np.inf, self.link.log_density(distances))
            return logs, distances, np.exp(densities - logs)

    def _edge(self, below: int) -> Floats:
        """The gradient of each row's distance to the cut above it, or to the one `below`."""
        return np.hstack([(self.codes - below)[:, None] == np.arange(self.n_cuts), -self.x])
