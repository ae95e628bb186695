"""Cubist: committees of rules with linear models, corrected by the nearest training rows.

It follows Quinlan (1992, 1993), and section 8.7 of Kuhn and Johnson (2013).
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.rules.conditions import by_column, flags, weighed_rows
from circumflex.learners.rules.linear_rules import LinearRules, RuleMaker

#: Distances count in this many standard deviations, and a neighbour weighs 1 / (distance + 0.5).
_DEVIATIONS, _NEAREST = 5.0, 0.5
_CELLS_AT_ONCE = 1 << 20
_ROWS_FOR_REACH = 300
_MOST_RULES_PRINTED = 100


@storable("cubist")
class CubistRegressor(RegressorMixin, Learner):
    """A committee of rule sets. Each is fitted to the outcome plus the last one's error.

    >>> x = np.arange(40.0)[:, None]
    >>> model = CubistRegressor().fit(x, np.abs(x[:, 0] - 19.5))
    >>> model.predict([[4], [30]]).round(6).tolist()
    [15.5, 10.5]
    """

    takes_missing_values = True

    members_: list[LinearRules]
    #: What stands in for a missing value.
    means_: Floats
    is_flag_: Bools
    #: The training rows, which are kept only where `neighbors` needs them.
    points_: Floats
    weights_: Floats
    #: For each member, the error at each kept row of the committee that ends with it.
    errors_: Floats
    units_: Floats
    #: The mean distance between training rows. No neighbour lies further off.
    reach_: float

    def __init__(self, committees: int = 1, neighbors: int = 0, extrapolation: float = 1.0) -> None:
        self.committees, self.neighbors, self.extrapolation = committees, neighbors, extrapolation

    @property
    def holds_rows(self) -> str:
        return "all of them, as neighbours" if self.neighbors else ""

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = weighed_rows(data)
        self.is_flag_ = flags(data.x)
        known = ~np.isnan(data.x) * data.weights_or_ones[:, None]
        self.means_ = np.nansum(data.x * known, axis=0) / known.sum(axis=0).clip(1e-300)
        self.is_flag_ &= known.all(axis=0)
        data = data.with_x(self._filled(data.x))
        maker, target = RuleMaker(data, self.extrapolation), np.array(data.y)
        self.members_, fitted = [], []
        for _ in range(self.committees):
            stop_if_cancelled()
            self.members_.append(maker.make(target))
            fitted.append(self.members_[-1].predict(maker.x))
            target = 2 * data.y - fitted[-1]
        kept = slice(None if self.neighbors else 0)
        self.units_ = _DEVIATIONS * maker.scales
        self.points_, self.weights_ = data.x[kept] / self.units_, maker.weights[kept]
        self.errors_ = (data.y - _running_means(fitted))[:, kept]
        some = self.points_[:: 1 + len(data) // _ROWS_FOR_REACH]
        self.reach_ = float(pdist(some, "cityblock").mean()) if len(some) > 1 else 0.0

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_each(data, [(self.committees, self.neighbors)])[0]

    def predict_each(self, data: Dataset, settings: Sequence[tuple[int, int]]) -> Prediction:
        """The predictions at each pair of `committees` and `neighbors`, up to this model's own."""
        x = self._filled(data.x)
        columns = by_column(x)
        last, neighbors = np.array(settings).T - [[1], [0]]
        values = _running_means([member.predict(columns) for member in self.members_])[last]
        if neighbors.any():
            step = max(1, _CELLS_AT_ONCE // len(self.points_))
            for first in range(0, len(x), step):
                stop_if_cancelled()
                block = slice(first, first + step)
                distances = cdist(x[block] / self.units_, self.points_, "cityblock")
                for k in np.unique(neighbors[neighbors > 0]):
                    errors = self.errors_[last[neighbors == k]]
                    values[neighbors == k, block] += self._corrections(distances, k, errors)
        return Prediction(values)

    def describe(self) -> str:
        n_rules = sum(len(member.conditions) for member in self.members_)
        heading = f"Cubist model for {self.outcome_.name}: {count(n_rules, 'rule')}"
        if self.committees > 1:
            heading += f" in a committee of {self.committees}"
        lines = [heading, "A row gets the mean of the rules that cover it."]
        if self.neighbors:
            near = count(self.neighbors, "nearest training row")
            lines.append(f"That is then corrected by the errors at its {near}.")
        rules = self.rules()
        if (more := n_rules - _MOST_RULES_PRINTED) > 0:
            rules[_MOST_RULES_PRINTED:] = [f"... and {more:,} more, which rules() lists."]
        return "\n\n".join(["\n".join(lines), *rules])

    def rules(self) -> list[str]:
        """Every rule in words, member by member.

        >>> x = np.arange(40.0)[:, None]
        >>> print(CubistRegressor().fit(x, 1 + 2 * x[:, 0]).rules()[0])
        Rule 1 (40 rows)
          y = 1 + 2 x1
        """
        return [
            self._spell(member, rule, f"{number}/" * (self.committees > 1))
            for number, member in enumerate(self.members_, start=1)
            for rule in range(len(member.conditions))
        ]

    def check_state(self) -> None:
        width, n_kept = len(self.columns_), len(self.points_)
        require(len(self.members_) == self.committees >= 1, "the committee")
        for member in self.members_:
            fits = isinstance(member, LinearRules) and member.models.shape[1] == width + 1
            require(fits, "a member of the committee")
        for each in (self.means_, self.is_flag_, self.units_):
            require(each.shape == (width,), "the columns' summaries")
        require(self.means_.dtype == np.float64, "the columns' means")
        require(self.neighbors >= 0 and (n_kept or not self.neighbors), "the neighbours")
        require(self.points_.shape == (n_kept, width), "the neighbours")
        require(self.weights_.shape == (n_kept,), "the neighbours' weights")
        require(self.errors_.shape == (self.committees, n_kept), "the neighbours' errors")

    def _filled(self, x: Floats) -> Floats:
        return np.where(np.isnan(x), self.means_, x)

    def _corrections(self, distances: Floats, k: int, errors: Floats) -> Floats:
        """The weighted mean of each line of `errors` at the `k` nearest rows, and any that tie."""
        k = min(k, distances.shape[1])
        limit = np.minimum(np.partition(distances, k - 1, axis=1)[:, k - 1], self.reach_)
        rows, near = np.nonzero(distances <= limit[:, None] * (1 + 1e-9))
        say = self.weights_[near] / (distances[rows, near] + _NEAREST)
        say /= np.bincount(rows, say)[rows]
        return np.array([np.bincount(rows, say * each[near], len(distances)) for each in errors])

    def _spell(self, member: LinearRules, rule: int, prefix: str) -> str:
        conditions = member.conditions.spell(rule, self.columns_, self.is_flag_)
        *slopes, intercept = member.models[rule]
        # The terms that move the prediction most come first. A NUL keeps a term on one line.
        order = np.argsort(-np.abs(slopes * self.units_), kind="stable")
        terms = [
            f"{'-' if slopes[j] < 0 else '+'} {abs(slopes[j]):.4g} {self.columns_[j].name}"
            for j in order
            if slopes[j]
        ]
        words = [f"{self.outcome_.name} = {intercept:.6g}", *terms]
        model = textwrap.fill(
            " ".join(word.replace(" ", "\0") for word in words), 88, initial_indent="  ",
            subsequent_indent="      ", break_long_words=False, break_on_hyphens=False,
        )  # fmt: skip
        return "\n".join(
            [
                f"Rule {prefix}{rule + 1} ({count(int(member.n_rows[rule]), 'row')})",
                *(f"  {'and' if at else 'if'} {each}" for at, each in enumerate(conditions)),
                model.replace("\0", " "),
            ]
        )


def _running_means(lines: list[Floats]) -> Floats:
    return np.cumsum(lines, axis=0) / np.arange(1, len(lines) + 1)[:, None]
