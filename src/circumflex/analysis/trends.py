"""Lines that sum up a cloud of points."""

from __future__ import annotations

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.learners.smoothers import Loess

_POINTS = 80
_FEWEST_VALUES = 6


def trend(x: Floats, y: Floats, kind: str) -> tuple[Floats, Floats]:
    """A `"loess"` curve or an `"lm"` line through the points; empty where they are too few."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    n_values = len(np.unique(x))
    if n_values < 2:
        return x[:0], y[:0]
    grid = np.linspace(x.min(), x.max(), _POINTS)
    if kind == "lm" or n_values < _FEWEST_VALUES:
        return grid, np.polynomial.Polynomial.fit(x, y, 1)(grid)
    return grid, Loess(degree=1, span=2 / 3).fit(x[:, None], y).predict(grid[:, None])


def density(values: Floats) -> tuple[Floats, Floats]:
    """A normal kernel estimate; empty where the values are all alike."""
    values = values[np.isfinite(values)]
    if len(np.unique(values)) < 2:
        return values[:0], values[:0]
    estimate = scipy.stats.gaussian_kde(values)
    margin = 2 * estimate.factor * values.std()
    grid = np.linspace(values.min() - margin, values.max() + margin, 2 * _POINTS)
    return grid, estimate(grid)


def normal_quantiles(values: Floats) -> Floats:
    """Where each value would lie if all were standard normal."""
    return np.asarray(scipy.special.ndtri((values.argsort().argsort() + 0.5) / len(values)))
