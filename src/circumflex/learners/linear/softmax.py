"""Several classes, each with a linear score."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.learners.linear.design import Design
from circumflex.learners.linear.families import Family

_LEAST_VARIANCE = 1e-12


def softmax(scores: Floats, axis: int = -1) -> Floats:
    """Probabilities in proportion to exp(scores). A score of minus infinity gets none."""
    odds: Floats = np.exp(scores - scores.max(axis=axis, keepdims=True))
    odds /= odds.sum(axis=axis, keepdims=True)
    return odds


class Multinomial(Family):
    """`y` is (classes, rows) of indicators, and so are the link and the residuals."""

    @classmethod
    def of(cls, codes: Ints, present: Ints, weights: Floats) -> Multinomial:
        return cls((codes == present[:, None]).astype(np.float64), weights)

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        centred = link - link.max(axis=0)
        odds = np.exp(centred)
        totals = odds.sum(axis=0)
        shares = odds / totals
        deviance = 2 * float(self.weights @ (np.log(totals) - (self.y * centred).sum(axis=0)))
        return deviance, self.y - shares, np.maximum(shares * (1 - shares), _LEAST_VARIANCE)


def joint_curvature(design: Design, shares: Floats, variances: Floats, weights: Floats) -> Floats:
    """The Hessian for the coefficients of several classes, laid end to end."""
    n_classes, width = len(shares), design.n_columns
    rows = np.arange(design.n_rows)
    blocks = np.empty((n_classes, width, n_classes, width))
    for one in range(n_classes):
        blocks[one, :, one] = design.gram(rows, weights * variances[one])
        for other in range(one):
            crossed = design.gram(rows, weights * shares[one] * shares[other])
            blocks[one, :, other] = blocks[other, :, one] = -crossed
    return blocks.reshape(n_classes * width, n_classes * width)
