"""Importance as the evidence for each term, on one scale however many columns the term has.

A term's chi-squared statistic becomes the normal deviate with the same tail area. For one column
that is the size of its z statistic, and thirty levels of noise score what one column of it does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset

_LEAST_TAIL = 1e-300


def evidence(
    columns: Sequence[Column], statistic: Callable[[Ints], float], freedom: Floats | None = None
) -> Floats:
    """Each term's deviate, shared among its columns. Each has 1 degree of `freedom` by default."""
    terms: dict[object, list[int]] = {}
    for at, column in enumerate(columns):
        term = column.sources if column.sources and not column.blended else at
        terms.setdefault(term, []).append(at)
    sizes = np.zeros(len(columns))
    for members in map(np.array, terms.values()):
        degrees = len(members) if freedom is None else float(freedom[members].sum())
        sizes[members] = normal_deviate(statistic(members), degrees) / len(members)
    return sizes


def wald_evidence(columns: Sequence[Column], slopes: Floats, kept: Ints, cov: Floats) -> Floats:
    """From the covariance of the `kept` slopes.

    The columns that a selection dropped still count as freedom, since it chose among them.
    """
    place = np.full(len(columns), -1)
    place[kept] = np.arange(len(kept))

    def statistic(members: Ints) -> float:
        present = members[place[members] >= 0]
        return wald(slopes[present], cov[np.ix_(place[present], place[present])])

    return evidence(columns, statistic)


def contribution_evidence(data: Dataset, slopes: Floats, n_fitted: int) -> Floats:
    """For shrunken slopes, which have no covariance: how much each term moves the prediction."""
    weights = data.weights_or_ones

    def squares(values: Floats) -> float:
        return float(weights @ np.square(values - np.average(values, weights=weights)))

    left = len(data) - n_fitted - 1
    noise = squares(data.y - data.x @ slopes) / left if left > 0 else 0.0
    noise = noise or squares(data.y) / len(data) or 1.0

    def statistic(members: Ints) -> float:
        used = members[slopes[members] != 0]
        return squares(data.x[:, used] @ slopes[used]) / noise if len(used) else 0.0

    return evidence(data.columns, statistic)


def wald(estimates: Floats, covariance: Floats) -> float:
    """The chi-squared statistic against all of `estimates` being zero."""
    if not estimates.any():
        return 0.0
    errors = np.sqrt(covariance.diagonal())
    scores = estimates / errors
    return float(scores @ np.linalg.lstsq(covariance / np.outer(errors, errors), scores)[0])


def normal_deviate(statistic: float, degrees: float) -> float:
    """The z whose two tails hold as much as chi-squared does beyond `statistic`.

    >>> round(normal_deviate(4.0, 1), 9), round(normal_deviate(5.991465, 2), 4)
    (2.0, 1.96)
    """
    if statistic <= 0:
        return 0.0
    if (tail := special.chdtrc(degrees, statistic)) > _LEAST_TAIL:
        log_tail = np.log(tail)
    else:
        half, shape = statistic / 2, degrees / 2
        log_tail = shape * np.log(half) - half - special.gammaln(shape) - np.log(half - shape + 1)
    return abs(float(special.ndtri_exp(log_tail - np.log(2))))
