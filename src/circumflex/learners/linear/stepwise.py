"""Linear models on a subset of the columns, which is chosen one step at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.irls import GlmFit, fit_glm
from circumflex.learners.linear.least_squares import (
    invert_triangle,
    least_squares,
    weighted_triangle,
    with_weight,
)
from circumflex.learners.linear.model import (
    SlopesModel,
    family_of,
    less_offset,
    statistic_sizes,
)
from circumflex.learners.matrices import Standardiser


class SelectedModel(SlopesModel):
    """An unpenalised fit to the columns that a search kept."""

    def heading(self) -> str:
        raise NotImplementedError

    def describe(self) -> str:
        lines = [self.heading(), self.kept_line()]
        dropped = np.delete([column.name for column in self.columns_], self.used_columns())
        if len(dropped):
            lines.append(printing.paragraph(f"Left out: {listing(dropped, 20)}."))
        remark = printing.paragraph(printing.NO_TESTS_AFTER_SELECTION)
        return "\n\n".join(["\n".join(lines), self.printed_coefficients(), remark])

    def _fit_least_squares(self, data: Dataset, chosen: Ints) -> None:
        y = less_offset(data)
        fit = least_squares(data.x.take(chosen, axis=1), y, data.weights)
        kept, whitening = chosen[fit.kept], invert_triangle(fit.triangle)
        error = data.weights_or_ones @ np.square(y - fit.intercept - data.x[:, kept] @ fit.slopes)
        dispersion = error / max(len(data) - len(kept) - 1, 1) or 1.0
        self._keep(data, kept, fit.intercept, fit.slopes, dispersion**0.5 * whitening)

    def _keep(
        self, data: Dataset, kept: Ints, intercept: float, slopes: Floats, root: Floats
    ) -> None:
        self.table_ = _whole(data, kept, intercept, slopes)[None]
        self.importance_ = statistic_sizes(data.n_columns, kept, slopes, root)


@storable("subset_regressor")
class SubsetRegressor(SelectedModel):
    """Least squares on at most `nvmax` columns, found by a forward or a backward search.

    >>> x = [[0, 1], [1, 0], [2, 1], [3, 1], [4, 0]]
    >>> SubsetRegressor(1).fit(x, [1, 3, 5, 7, 10]).used_columns().tolist()
    [0]
    """

    def __init__(self, nvmax: int = 2, direction: str = "forward") -> None:
        self.nvmax = nvmax
        self.direction = direction

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        self._fit_least_squares(data, self._subsets(data, [self.nvmax])[0])

    def coefficients_at(self, data: Dataset, sizes: Sequence[int]) -> list[Floats]:
        """The intercept and slopes for each size, from one search."""
        data, each = with_weight(data), []
        for chosen in self._subsets(data, sizes):
            fit = least_squares(data.x.take(chosen, axis=1), less_offset(data), data.weights)
            each.append(_whole(data, chosen[fit.kept], fit.intercept, fit.slopes))
        return each

    def heading(self) -> str:
        return f"Linear regression of {self.outcome_.name}, after {self.direction} selection"

    def _subsets(self, data: Dataset, sizes: Sequence[int]) -> list[Ints]:
        if self.direction == "forward":
            order = forward_order(data, max(sizes))
            return [np.sort(order[:size]) for size in sizes]
        by_size = {len(kept): kept for kept, _ in backward_subsets(data)}
        return [by_size[min(size, len(by_size) - 1)] for size in sizes]


class Stepwise(SelectedModel):
    """Backward elimination by Akaike's criterion, which charges `k` for each coefficient."""

    def __init__(self, family: str | None = None, k: float = 2.0) -> None:
        self.family = family
        self.k = k

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data).with_effective_weights()
        distinct, copies = data.distinct()
        family = family_of(distinct, self.family, distinct.weights_or_ones * copies)
        if family is None:
            self._fit_least_squares(data, least_squares_by_aic(data, self.k))
            return
        kept, fit = likelihood_by_aic(distinct, family, self.k)
        root = covariance_root(distinct, kept, fit)
        self._keep(data, kept, fit.intercept, fit.slopes, root)
        if fit.trouble:
            note(fit.trouble)

    def heading(self) -> str:
        kind = "Poisson" if self.predicts_counts else "Linear"
        criterion = "AIC" if self.k == 2 else f"AIC with k = {self.k:g}"
        return (
            f"{'Logistic' if self.outcome_.classes else kind} regression of {self.outcome_.name}, "
            f"after backward selection by {criterion}"
        )


@storable("stepwise_classifier")
class StepwiseClassifier(Classifier, Stepwise):
    """Stepwise logistic regression.

    >>> x = np.c_[np.repeat([0, 1], 8), np.tile([0, 1], 8)]
    >>> StepwiseClassifier().fit(x, list("aaaaaaabbbbbbbba")).used_columns().tolist()
    [0]
    """

    takes_many_classes = False


@storable("stepwise_regressor")
class StepwiseRegressor(Stepwise):
    """Stepwise linear or Poisson regression.

    >>> x = np.c_[np.repeat([0, 1], 4), np.tile([0, 1], 4)]
    >>> StepwiseRegressor().fit(x, [1, 2, 2, 1, 5, 6, 6, 5]).used_columns().tolist()
    [0]
    """


def _whole(data: Dataset, kept: Ints, intercept: float, slopes: Floats) -> Floats:
    coefficients = np.zeros(data.n_columns + 1)
    coefficients[0], coefficients[kept + 1] = intercept, slopes
    return coefficients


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
