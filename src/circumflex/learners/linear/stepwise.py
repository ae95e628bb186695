"""Linear models on a subset of the columns, which is chosen one step at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.layout import paragraphs
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import Family, family_of
from circumflex.learners.linear.irls import GlmFit, fit_glm
from circumflex.learners.linear.least_squares import (
    LeastSquares,
    distinct_rows,
    invert_triangle,
    least_squares,
    less_offset,
    weighted_triangle,
    with_weight,
)
from circumflex.learners.linear.model import FAMILY, ScoresModel
from circumflex.learners.matrices import Standardiser

_TOO_WIDE = (
    "A backward search starts from all the columns, and there are too few distinct rows to fit "
    "them all. Use 'leapForward', 'lasso' or 'glmnet', or fewer columns."
)
# A column of length 1 depends on the chosen ones when they leave less of its square than this.
_DEPENDENT = 1e-11
_ROUNDING = 1e-10
_NO_LOSS = 1e-6
# A column is not refitted when its Wald statistic exceeds the least loss of deviance this much.
_WALD_FACTOR, _WALD_MARGIN = 3.0, 0.5


class _Selection(ScoresModel):
    """An unpenalised fit to the columns that a search kept."""

    def heading(self) -> str:
        raise NotImplementedError

    def describe(self) -> str:
        lines = [self.heading(), f"{self.columns_used()}."]
        dropped = np.delete([column.name for column in self.columns_], self.used_columns())
        if len(dropped):
            lines.append(printing.remarks(f"Left out: {listing(dropped, 20)}."))
        remark = printing.remarks(printing.NO_TESTS_AFTER_SELECTION)
        return paragraphs("\n".join(lines), self.printed_coefficients(), remark)

    def _fit_least_squares(self, data: Dataset, chosen: Ints) -> None:
        fit = _least_squares_on(data, chosen)
        residuals = less_offset(data) - fit.intercept - data.x[:, fit.kept] @ fit.slopes
        df = max(len(data) - len(fit.kept) - 1, 1)
        dispersion = data.weights_or_ones @ np.square(residuals) / df or 1.0
        self._keep(data, fit.kept, fit, dispersion * _slope_variances(fit.triangle))

    def _keep(
        self, data: Dataset, kept: Ints, fit: LeastSquares | GlmFit, variances: Floats
    ) -> None:
        """The `fit` and the `variances` have the slopes of the `kept` columns."""
        self.table_, self.importance_ = np.zeros((1, 1 + data.n_columns)), np.zeros(data.n_columns)
        self.table_[0, 0], self.table_[0, 1 + kept] = fit.intercept, fit.slopes
        self.importance_[kept] = np.abs(fit.slopes) / np.sqrt(variances)


@storable("subset_regressor")
class SubsetRegressor(_Selection):
    """Least squares on at most `nvmax` columns, found by a forward or a backward search.

    >>> x = [[0, 1], [1, 0], [2, 1], [3, 1], [4, 0]]
    >>> SubsetRegressor(1).fit(x, [1, 3, 5, 7, 10]).used_columns().tolist()
    [0]
    """

    nvmax: int = parameter(2, "Most columns in the model", low=1)
    direction: str = parameter("forward")

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        self._fit_least_squares(data, self._subsets(data, [self.nvmax])[0])

    def tables_at(self, data: Dataset, sizes: Sequence[int]) -> list[Floats]:
        """The `table_` for each size, from one search."""
        data = with_weight(data)
        subsets = self._subsets(data, sizes)
        return [_least_squares_on(data, chosen).coefficients[None] for chosen in subsets]

    def heading(self) -> str:
        return f"Linear regression of {self.outcome_.name}, after {self.direction} selection"

    def _subsets(self, data: Dataset, sizes: Sequence[int]) -> list[Ints]:
        if self.direction == "forward":
            order = forward_order(data, max(sizes))
            return [np.sort(order[:size]) for size in sizes]
        by_size = {len(kept): kept for kept, _ in backward_subsets(data)}
        return [by_size[min(size, len(by_size) - 1)] for size in sizes]


class Stepwise(_Selection):
    """Backward elimination by Akaike's criterion, which charges `k` for each coefficient."""

    family: str | None = FAMILY
    k: float = parameter(2.0, "The charge for a coefficient: 2 is AIC, log(rows) is BIC", low=0)

    @property
    def predicts_counts(self) -> bool:
        return self.family == "poisson"

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data).with_effective_weights()
        distinct, weights = distinct_rows(data)
        family = family_of(distinct, self.family, weights)
        if family is None:
            self._fit_least_squares(data, least_squares_by_aic(data, self.k))
            return
        kept, fit = likelihood_by_aic(distinct, family, self.k)
        self._keep(data, kept, fit, _glm_variances(distinct, kept, fit))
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


def forward_order(data: Dataset, most: int) -> Ints:
    """Up to `most` columns, each the one that then lowers the squared error most."""
    weights, y = data.weights_or_ones, less_offset(data)
    roots = np.sqrt(weights / weights.sum())
    scaling = Standardiser.of(data.x, weights)
    x = scaling.apply(data.x)
    x *= roots[:, None]
    y = (y - np.average(y, weights=weights)) * roots
    moments, left, noise = y @ x, np.sign(scaling.spread), _ROUNDING**2 * (y @ y)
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
        return fit_glm(data.select(columns), family)

    kept = np.arange(data.n_columns)
    fit = fitted(kept)
    _require_room(data, len(fit.kept))
    while len(kept):
        if len(fit.kept) < len(kept):
            kept = kept[fit.kept]
            fit = fitted(kept)
            continue
        statistics = np.square(fit.slopes) / _glm_variances(data, kept, fit)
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


def _least_squares_on(data: Dataset, chosen: Ints) -> LeastSquares:
    fit = least_squares(data.x.take(chosen, axis=1), less_offset(data), data.weights)
    return replace(fit, kept=chosen[fit.kept], n_columns=data.n_columns)


def _glm_variances(data: Dataset, kept: Ints, fit: GlmFit) -> Floats:
    return _slope_variances(weighted_triangle(data.x[:, kept], fit.working_weights, True)[1])


def _slope_variances(triangle: Floats) -> Floats:
    return np.asarray(np.square(invert_triangle(triangle)).sum(axis=1))


def _require_room(data: Dataset, rank: int) -> None:
    if rank and rank + 1 >= len(data.distinct()[0]):
        raise CircumflexError(_TOO_WIDE)
