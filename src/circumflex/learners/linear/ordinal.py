"""Regression for ordered classes, as cuts on a hidden scale (McCullagh, 1980)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.layout import number, paragraphs
from circumflex.core.method import parameter
from circumflex.core.model import Prediction
from circumflex.core.newton import IMPOSSIBLE, Derivatives, Optimum, newton
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.irls import SEPARATED
from circumflex.learners.linear.least_squares import Whitened
from circumflex.learners.linear.likelihood import NewtonModel, Surface

Curve = Callable[[Floats], Floats]


class Link(NamedTuple):
    """The distribution of the noise, in logs so that outliers keep their influence."""

    log_below: Curve
    log_above: Curve
    log_density: Curve
    log_density_slope: Curve
    quantile: Curve

    def mirrored(self) -> Link:
        return Link(
            lambda z: self.log_above(-z),
            lambda z: self.log_below(-z),
            lambda z: self.log_density(-z),
            lambda z: -self.log_density_slope(-z),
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

# Lambdas, so that importing this module does not load scipy.special.
LINKS = {
    "logistic": Link(
        lambda z: scipy.special.log_expit(z),
        lambda z: scipy.special.log_expit(-z),
        lambda z: 2 * scipy.special.log_expit(np.abs(z)) - np.abs(z),
        lambda z: -np.tanh(z / 2),
        lambda p: scipy.special.logit(p),
    ),
    "probit": Link(
        lambda z: scipy.special.log_ndtr(z),
        lambda z: scipy.special.log_ndtr(-z),
        lambda z: -(z * z + np.log(2 * np.pi)) / 2,
        np.negative,
        lambda p: scipy.special.ndtri(p),
    ),
    "cloglog": _CLOGLOG,
    "loglog": _CLOGLOG.mirrored(),
}


@storable("ordinal_classifier")
class OrdinalClassifier(Classifier, NewtonModel, WeightedLearner):
    """Proportional-odds regression and its kin, as `polr` in R's MASS does it.

    A row is in class `k` or below with probability `F(cuts_[k] - x @ coef_)`, where `method`
    names `F`. A class that training lacks has no room between its cuts.

    >>> model = OrdinalClassifier().fit([[0]] * 4 + [[1]] * 4, [1, 1, 2, 3, 1, 2, 3, 3])
    >>> model.predict([[0], [1]]).tolist()
    [1, 3]
    """

    method: str = parameter("logistic", "The link", choices=tuple(LINKS))

    cuts_: Floats

    def solve(self, data: Dataset) -> tuple[Optimum, Floats, Callable[[], Floats]]:
        whitened, link = Whitened(data.x, data.weights_or_ones), LINKS[self.method]
        likelihood = _Cumulative(whitened.x, data, link)
        totals = np.bincount(likelihood.codes, likelihood.weights).cumsum()
        start = np.append(link.quantile(totals[:-1] / totals[-1]), np.zeros(whitened.x.shape[1]))
        optimum = newton(likelihood.evaluate, start, totals[-1])
        n_free = likelihood.n_cuts
        moves = np.append(optimum.last_step[:n_free], whitened.x @ optimum.last_step[n_free:])
        self._keep_optimum(optimum, SEPARATED if np.abs(moves).max() > 0.05 else None)
        # Each cut is that of the nearest class below it that training has.
        n_cuts = data.outcome.n_classes - 1
        own = np.searchsorted(likelihood.present, np.arange(n_cuts), side="right") - 1
        finite = np.flatnonzero((own >= 0) & (own < n_free))
        mixing = np.zeros((n_cuts + data.n_columns, len(start)))
        mixing[finite, own[finite]], mixing[finite, n_free:] = 1, -whitened.mixing[0, 1:]
        mixing[n_cuts:, n_free:] = whitened.mixing[1:, 1:]
        self.cuts_, self.coef_ = np.split(mixing @ optimum.point, [n_cuts])
        self.cuts_[own < 0], self.cuts_[own >= n_free] = -np.inf, np.inf
        self.kept_ = whitened.fit.kept
        return optimum, mixing, lambda: likelihood.scores(optimum.point)

    def predict_dataset(self, data: Dataset) -> Prediction:
        distances = np.concatenate([[-np.inf], self.cuts_, [np.inf]]) - self.link(data)[:, None]
        shares = np.exp(LINKS[self.method].log_between(distances[:, :-1], distances[:, 1:]))
        return Prediction.from_probabilities(shares)

    def express(self, row: Row) -> Answer:
        def share_below(z: Expression) -> Expression:
            if self.method == "logistic":
                return expressing.expit(z)
            log_below, knots = LINKS[self.method].log_below, np.linspace(-30, 30, 121)
            forms = {
                "probit": expressing.normal_below(z),
                "cloglog": 1 - expressing.exp(-expressing.exp(z)),
                "loglog": expressing.exp(-expressing.exp(-z)),
            }
            pieces = expressing.smooth(z, lambda at: np.exp(log_below(at)), knots)
            return graph.plain(forms[self.method], pieces)

        link, cuts = self.express_link(row), zip(self.cuts_, self.outcome_.classes, strict=False)
        below = [graph.named(share_below(cut - link), f"up_to_{label}") for cut, label in cuts]
        ends = pairwise([graph.constant(0), *below, graph.constant(1)])
        shares = [high - low for low, high in ends]
        return row.answer([graph.plain(each, expressing.clip(each, 0)) for each in shares])

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.method == "logistic" else None

    @property
    def constants(self) -> dict[str, float]:
        classes = self.outcome_.classes
        return {f"{classes[at]}|{classes[at + 1]}": cut for at, cut in enumerate(self.cuts_)}

    @property
    def coefficients(self) -> pd.Series:
        """The slopes by name, NaN where aliased."""
        return super().coefficients.iloc[len(self.cuts_) :]

    def equations(self) -> list[Equation]:
        return [replace(super().equations()[0], cuts=True)]

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().averaged(models, tables)
        model.cuts_ = np.mean([each.cuts_ for each in models], axis=0)
        return model

    def surface(self, data: Dataset) -> Surface:
        likelihood, n_cuts = _Cumulative(data.x, data, LINKS[self.method]), len(self.cuts_)
        free = np.append(likelihood.present[:-1], n_cuts + np.arange(len(self.coef_)))
        fitted = np.append(self.cuts_, self.coef_)

        def surface(change: Floats) -> tuple[float, Floats]:
            there, gradient = likelihood.evaluate((fitted + change)[free]), np.zeros(len(fitted))
            if there is not IMPOSSIBLE:
                gradient[free] = -there.gradient
            return (there.deviance - self.deviance_) / 2, gradient

        return surface

    def describe(self) -> str:
        title, measure = f"Ordinal {self.method} regression", "shifts towards the higher classes"
        if self.method == "logistic":
            title, measure = "Proportional-odds regression", "log-odds of a higher class"
        table, n_cuts = self.coefficient_table, len(self.cuts_)
        cuts = table.iloc[:n_cuts, : 1 if self.untested_ else 2]
        fit = f"Residual deviance: {number(self.deviance_)}\nAIC: {number(self.aic)}"
        return paragraphs(
            f"{title} of {self.outcome_.name}, on {count(self.n_rows_, 'row')}\n"
            f"Coefficients are {measure}.",
            self.printed_table(table.iloc[n_cuts:]),
            f"Cuts between the classes\n{printing.numbers_table(cuts)}",
            fit if self.has_likelihood else "",
            self.printed_remarks(),
            printing.remarks(self.trouble_),
        )

    def check_state(self) -> None:
        require(self.method in LINKS, "the link")
        require(self.cuts_.shape == (self.outcome_.n_classes - 1,), "the cuts")
        super().check_state()


class _Cumulative:
    """The likelihood of the cuts between the classes that are `present`, and then the slopes."""

    def __init__(self, x: Floats, data: Dataset, link: Link) -> None:
        self.x, self.weights, self.link = x, data.weights_or_ones, link
        self.present, self.codes = np.unique(data.y, return_inverse=True)
        self.n_cuts = len(self.present) - 1
        if not self.n_cuts:
            raise CircumflexError("The training rows are all of one class. Give rows of another.")

    def evaluate(self, point: Floats) -> Derivatives:
        if not (np.diff(point[: self.n_cuts]) > 0).all():
            return IMPOSSIBLE
        logs, _, slopes = self._rows(point)
        if not np.isfinite(slopes).all():
            return IMPOSSIBLE
        low, high = slopes * self.weights
        size = self.n_cuts + 1
        cuts = np.bincount(self.codes, high, size)[:-1] - np.bincount(self.codes, low, size)[1:]
        gradient = np.append(cuts, (low - high) @ self.x)
        deviance = -2 * float(self.weights @ logs)
        return Derivatives(deviance, gradient, lambda: self._information(point))

    def scores(self, point: Floats) -> Floats:
        """The gradient of each row's log-likelihood."""
        slopes = self._rows(point)[2]
        return np.asarray(self._edge(0) * slopes[1, :, None] - self._edge(1) * slopes[0, :, None])

    def _information(self, point: Floats) -> Floats:
        _, distances, slopes = self._rows(point)
        scores = self.scores(point)
        low, high = (
            slopes * self.link.log_density_slope(np.where(slopes > 0, distances, 0)) * self.weights
        )
        upper, lower = self._edge(0), self._edge(1)
        curvatures = (upper.T * high) @ upper - (lower.T * low) @ lower
        return np.asarray((scores.T * self.weights) @ scores - curvatures)

    def _rows(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its distances to the cuts around it, and its slope in each."""
        edges = np.concatenate([[-np.inf], point[: self.n_cuts], [np.inf]])
        distances = edges[[self.codes, self.codes + 1]] - self.x @ point[self.n_cuts :]
        logs = self.link.log_between(*distances)
        with np.errstate(all="ignore"):
            densities = np.where(np.isinf(distances), -np.inf, self.link.log_density(distances))
            return logs, distances, np.exp(densities - logs)

    def _edge(self, below: int) -> Floats:
        """The gradient of each row's distance to the cut above it, or to the one `below`."""
        return np.hstack([(self.codes - below)[:, None] == np.arange(self.n_cuts), -self.x])
