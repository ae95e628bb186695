"""The likelihood of ordered classes, as cuts on a hidden scale (McCullagh, 1980)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.linear.irls import NOT_CONVERGED, SEPARATED, solve_positive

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
