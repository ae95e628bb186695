"""Models that choose their columns, and so give estimates but no tests."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import listing
from circumflex.core.model import FitOptions
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.least_squares import invert_triangle, least_squares, with_weight
from circumflex.learners.selection import search
from circumflex.learners.slopes import (
    SlopesModel,
    TwoClasses,
    family_of,
    less_offset,
    statistic_sizes,
)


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
class SubsetRegressor(RegressorMixin, SelectedModel):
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
            order = search.forward_order(data, max(sizes))
            return [np.sort(order[:size]) for size in sizes]
        by_size = {len(kept): kept for kept, _ in search.backward_subsets(data)}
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
            self._fit_least_squares(data, search.least_squares_by_aic(data, self.k))
            return
        kept, fit = search.likelihood_by_aic(distinct, family, self.k)
        root = search.covariance_root(distinct, kept, fit)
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
class StepwiseClassifier(TwoClasses, ClassifierMixin, Stepwise):
    """Stepwise logistic regression.

    >>> x = np.c_[np.repeat([0, 1], 8), np.tile([0, 1], 8)]
    >>> StepwiseClassifier().fit(x, list("aaaaaaabbbbbbbba")).used_columns().tolist()
    [0]
    """


@storable("stepwise_regressor")
class StepwiseRegressor(RegressorMixin, Stepwise):
    """Stepwise linear or Poisson regression.

    >>> x = np.c_[np.repeat([0, 1], 4), np.tile([0, 1], 4)]
    >>> StepwiseRegressor().fit(x, [1, 2, 2, 1, 5, 6, 6, 5]).used_columns().tolist()
    [0]
    """


def _whole(data: Dataset, kept: Ints, intercept: float, slopes: Floats) -> Floats:
    coefficients = np.zeros(data.n_columns + 1)
    coefficients[0], coefficients[kept + 1] = intercept, slopes
    return coefficients
