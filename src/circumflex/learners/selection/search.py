"""Greedy searches among the columns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.irls import GlmFit, fit_glm
from circumflex.learners.linear.least_squares import (
    invert_triangle,
    least_squares,
    weighted_triangle,
)
from circumflex.learners.slopes import less_offset
from circumflex.learners.standardiser import Standardiser

TOO_WIDE = (
    "A backward search starts from all the columns, and there are too few distinct rows to fit "
    "them all. Use 'leapForward', 'lasso' or 'glmnet', or fewer columns."
)
# A column of length 1 depends on the chosen ones when they leave less of its square than this.
_DEPENDENT = 1e-11
_ROUNDING = 1e-10
_NO_LOSS = 1e-6
# A column is not refitted when its Wald statistic exceeds the least loss of deviance this much.
_WALD_FACTOR, _WALD_MARGIN = 3.0, 0.5


def forward_order(data: Dataset, most: int) -> Ints:
    """Up to `most` columns, each the one that then lowers the squared error most."""
    weights, y = data.weights_or_ones, less_offset(data)
    roots = np.sqrt(weights / weights.sum())
    scaling = Standardiser.of(data.x, weights)
    x = scaling.apply(data.x)
    x *= roots[:, None]
    y = (y - np.average(y, weights=weights)) * roots
    moments, left, noise = y @ x, 1.0 * (scaling.spread > 0), _ROUNDING**2 * (y @ y)
    basis = np.empty((min(most, *x.shape), len(x)))
    chosen: list[int] = []
    while len(chosen) < len(basis):
        stop_if_cancelled()
        gains = np.square(moments) / np.where(left > _DEPENDENT, left, np.inf)
        if gains.max() <= noise:
            break
        best = int((gains >= gains.max() * (1 - _ROUNDING)).argmax())
        earlier, fresh = basis[: len(chosen)], x[:, best]
        # One pass of Gram-Schmidt leaves rounding of the size of the whole column.
        for _ in range(2):
            fresh = fresh - (earlier @ fresh) @ earlier
        basis[len(chosen)] = fresh = fresh / np.linalg.norm(fresh)
        shared = fresh @ x
        moments, left = moments - (fresh @ y) * shared, left - np.square(shared)
        left[best] = 0
        chosen.append(best)
    return np.array(chosen, dtype=np.int64)


def backward_subsets(data: Dataset) -> Iterator[tuple[Ints, float]]:
    """Ever fewer columns with their squared error, dropping the one that is missed least."""
    y = less_offset(data)
    full = least_squares(data.x, y, data.weights)
    kept = full.kept
    _require_room(data, len(kept))
    residuals = y - full.level - (data.x[:, kept] - full.centre) @ full.slopes
    error = float(data.weights_or_ones @ np.square(residuals))
    # The slopes are `whitening @ rotated`, and dropping a column projects its row out of the rest.
    whitening, rotated = invert_triangle(full.triangle), full.triangle @ full.slopes
    yield kept, error
    while len(kept):
        stop_if_cancelled()
        lengths = np.einsum("ij,ij->i", whitening, whitening)
        losses = np.square(whitening @ rotated) / lengths
        worst = int(losses.argmin())
        row, whitening = whitening[worst], np.delete(whitening, worst, axis=0)
        whitening -= np.outer(whitening @ row / lengths[worst], row)
        kept, error = np.delete(kept, worst), error + float(losses[worst])
        yield kept, error


def least_squares_by_aic(data: Dataset, k: float) -> Ints:
    """Drop columns while that lowers n log(error) plus `k` for each coefficient."""
    subsets = backward_subsets(data)
    kept, error = next(subsets)
    # An exact fit leaves only rounding, which says nothing about any column.
    floor = _ROUNDING**2 * float(data.weights_or_ones @ np.square(data.y - data.y.mean()))
    for fewer, larger in subsets:
        if larger + floor > (error + floor) * np.exp(k / len(data)):
            break
        kept, error = fewer, larger
    return kept


def likelihood_by_aic(data: Dataset, family: Family, k: float) -> tuple[Ints, GlmFit]:
    """Drop columns while that lowers the deviance plus `k` for each coefficient."""

    def fitted(columns: Ints) -> GlmFit:
        return fit_glm(data.x.take(columns, axis=1), family, data.offset)

    kept = np.arange(data.n_columns)
    fit = fitted(kept)
    _require_room(data, len(fit.kept))
    while len(kept):
        if len(fit.kept) < len(kept):
            kept = kept[fit.kept]
            fit = fitted(kept)
            continue
        statistics = np.square(fit.slopes) / np.square(covariance_root(data, kept, fit)).sum(axis=1)
        least, best = k, None
        for place in np.argsort(statistics, kind="stable"):
            if statistics[place] > _WALD_FACTOR * least + _WALD_MARGIN or least < _NO_LOSS:
                break
            fewer = np.delete(kept, place)
            if (loss := (trial := fitted(fewer)).deviance - fit.deviance) < least:
                least, best = loss, (fewer, trial)
        if best is None:
            break
        kept, fit = best
    return kept, fit


def covariance_root(data: Dataset, kept: Ints, fit: GlmFit) -> Floats:
    return invert_triangle(weighted_triangle(data.x[:, kept], fit.working_weights, True)[1])


def _require_room(data: Dataset, rank: int) -> None:
    if rank and rank + 1 >= len(data.distinct()[0]):
        raise CircumflexError(TOO_WIDE)
