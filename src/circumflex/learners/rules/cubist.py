"""Cubist: committees of rules with linear models, corrected by the nearest training rows.

It follows Quinlan (1992, 1993), and section 8.7 of Kuhn and Johnson (2013).
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist

from circumflex.core import expressing, graph
from circumflex.core.arrays import Bools, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.expressing import Answer, NotExportable, Row
from circumflex.core.graph import Expression, where
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, require_array, storable
from circumflex.learners.base import Learner
from circumflex.learners.compiled import kernel
from circumflex.learners.rules.conditions import (
    ONE_FAILURE,
    Conditions,
    by_column,
    count_failures,
    distinct_weighted_rows,
    indicator_columns,
)
from circumflex.learners.rules.model_tree import (
    COST_PER_TERM,
    ModelTreeGrower,
    apply_model,
    fit_and_prune,
    fit_model,
    group_rows,
    smooth,
)

#: Distances count in this many standard deviations, and a neighbour weighs 1 / (distance + 0.5).
_DEVIATIONS, _NEAREST = 5.0, 0.5
_CELLS_AT_ONCE = 1 << 20
_ROWS_FOR_REACH = 300
_MOST_RULES_PRINTED = 100

# Where models have many terms, their usual cost prunes nearly every split, and leaves the members
# alike. So those after the first, whose noise averages out, then pay as in Quinlan's paper.
_MANY_TERMS, _LOW_COST = 20, 1.0
_MOST_GLOBAL_TERMS = 250
_ROUNDING = 1e-9


@storable("cubist")
class CubistRegressor(Learner):
    """A committee of rule sets. Each is fitted to the outcome plus the last one's error.

    >>> x = np.arange(40.0)[:, None]
    >>> model = CubistRegressor().fit(x, np.abs(x[:, 0] - 19.5))
    >>> model.predict([[4], [30]]).round(6).tolist()
    [15.5, 10.5]
    """

    takes_missing_values = True

    committees: int = parameter(1, "Number of rule sets that are averaged", low=1, high=100)
    neighbors: int = parameter(
        0, "Number of training rows that correct a prediction", low=0, high=9
    )
    extrapolation: float = parameter(
        1.0, "How far a rule may predict past its rows' outcomes, as a share of their range", low=0
    )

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

    @property
    def holds_rows(self) -> str:
        return "all of them, as neighbours" if self.neighbors else ""

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = distinct_weighted_rows(data)
        self.is_flag_ = indicator_columns(data.x)
        known = ~np.isnan(data.x) * data.weights_or_ones[:, None]
        self.means_ = np.nansum(data.x * known, axis=0) / known.sum(axis=0).clip(1e-300)
        self.is_flag_ &= known.all(axis=0)
        data = data.with_x(self._filled(data.x))
        maker, target = RuleMaker(data, self.extrapolation), np.array(data.y)
        self.members_, fitted = [], []
        for member in range(self.committees):
            stop_if_cancelled()
            self.members_.append(maker.make(target, is_first=not member))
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

    def express(self, row: Row) -> Answer:
        if self.neighbors:
            mend = "Train it with neighbors at 0."
            raise NotExportable("'cubist' corrects its rules by the nearest training rows", mend)
        x = [graph.fill(value, mean) for value, mean in zip(row.values, self.means_, strict=True)]
        answers = [member.express(x) for member in self.members_]
        return row.answer([expressing.total(answers) / len(answers)])

    def predict_each(self, data: Dataset, settings: Sequence[tuple[int, int]]) -> Prediction:
        """The predictions at each pair of `committees` and `neighbors`, up to this model's own."""
        x = self._filled(data.x)
        columns = by_column(x)
        committees, neighbors = np.array(settings).T
        last = committees - 1
        values = _running_means([member.predict(columns) for member in self.members_])[last]
        if neighbors.any():
            for block in blocks(len(x), len(self.points_), _CELLS_AT_ONCE):
                stop_if_cancelled()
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
            self._spell(member, rule, f"{number}/" if self.committees > 1 else "")
            for number, member in enumerate(self.members_, start=1)
            for rule in range(len(member.conditions))
        ]

    def check_state(self) -> None:
        width, n_kept = len(self.columns_), len(self.points_)
        require(len(self.members_) == self.committees >= 1, "the committee")
        for member in self.members_:
            require(member.models.shape[1] == width + 1, "a member of the committee")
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
        shares = self.weights_[near] / (distances[rows, near] + _NEAREST)
        shares /= np.bincount(rows, shares)[rows]
        return np.array([np.bincount(rows, shares * each[near], len(distances)) for each in errors])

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


@storable("linear_rules")
@dataclass(frozen=True, eq=False)
class LinearRules:
    """Rules that between them cover every row. A prediction is the mean of those that apply.

    A line of `models` has a rule's coefficients, then its intercept. A line of `bounds` has the
    least and the most that it predicts, and `n_rows` counts the training rows that it covers.
    """

    conditions: Conditions
    models: Floats
    bounds: Floats
    n_rows: Ints

    def predict(self, x: Floats) -> Floats:
        """`x` is (columns, rows), with no missing value."""
        starts, rows = self.conditions.match(x)
        values = _answers(self.models, self.bounds, x, starts, rows)
        n_rows = x.shape[1]
        return np.bincount(rows, values, n_rows) / np.bincount(rows, minlength=n_rows)

    def express(self, x: Sequence[Expression]) -> Expression:
        tests = self.conditions.express(x)
        answers = [
            where(test, expressing.clip(graph.linear(x, model[:-1], model[-1]), *bounds), 0)
            for test, model, bounds in zip(tests, self.models, self.bounds, strict=True)
        ]
        return expressing.total(answers) / expressing.total([where(test, 1, 0) for test in tests])

    def check_state(self) -> None:
        n_rules = len(self.conditions)
        require(n_rules and self.n_rows.shape == (n_rules,), "the rules")
        require_array(self.models, np.float64, (n_rules, None), "the rules' models")
        require_array(self.bounds, np.float64, (n_rules, 2), "the rules' bounds")
        require(self.conditions.fits(self.models.shape[1] - 1), "the rules' columns")


class RuleMaker:
    """Makes `LinearRules` for one target after another, on distinct, complete rows."""

    def __init__(self, data: Dataset, extrapolation: float) -> None:
        self.grower, self.extrapolation = ModelTreeGrower(data), extrapolation
        self.y, self.weights = data.y, np.array(data.weights_or_ones)
        self.x = by_column(data.x)
        self.centres, deviations = self.x.mean(axis=1), self.x.std(axis=1)
        self.scales = np.where(np.ptp(self.x, axis=1) > 0, deviations, 1.0)
        self.z = (self.x - self.centres[:, None]) / self.scales[:, None]

    def make(self, target: Floats, is_first: bool) -> LinearRules:
        z, weights = self.z, self.weights
        general, residuals = self._one_model(target)
        tree = self.grower.grow_for(residuals)
        child, column = tree.child.copy(), tree.nodes.columns
        order, spans = group_rows(self.x, child, column, tree.nodes.values)
        cost = COST_PER_TERM if is_first or general.sum() <= _MANY_TERMS else _LOW_COST
        models = fit_and_prune(z, target, weights, child, column, order, spans, general, cost)
        conditions, leaves = Conditions.of_leaves(tree, child)
        smooth(z, target, weights, child, order, spans, models, leaves)
        models = models[leaves]
        models[:, :-1] /= self.scales
        models[:, -1] -= models[:, :-1] @ self.centres

        starts, rows = conditions.match(self.x)
        values = _answers(models, self._bounds(starts, rows), self.x, starts, rows)
        fitted = np.asarray(np.bincount(rows, values, len(target)), np.float64)
        kept = _widen(*conditions.arrays, models, self.x, target, weights, fitted)
        conditions = conditions.keep(kept)
        starts, rows = conditions.match(self.x)
        bounds = self._bounds(starts, rows)
        values = _answers(models, bounds, self.x, starts, rows)
        needed = _thin(*conditions.arrays, starts, rows, values, target, weights)
        n_rows = starts[1:] - starts[:-1]
        return LinearRules(
            conditions.select(needed), models[needed], bounds[needed], n_rows[needed]
        )

    def _one_model(self, target: Floats) -> tuple[Bools, Floats]:
        """The columns of one linear model for all the rows, and what it leaves for the splits."""
        rows, allowed = np.arange(len(target)), np.zeros(len(self.z), bool)
        strength = np.abs(self.z @ (self.weights * (target - target.mean())))
        allowed[np.argsort(-strength, kind="stable")[:_MOST_GLOBAL_TERMS]] = True
        model, fitted = np.zeros(len(self.z) + 1), np.empty(len(target))
        fit_model(self.z, target, self.weights, rows, allowed, model)
        apply_model(model, self.z, rows, fitted)
        residuals = target - fitted
        if np.ptp(residuals) <= _ROUNDING * np.ptp(target):
            residuals[:] = 0
        return model[:-1] != 0, residuals

    def _bounds(self, starts: Ints, rows: Ints) -> Floats:
        """The range of each rule's outcomes, stretched, but never so as to change sign."""
        outcomes = self.y[rows]
        low, high = (each.reduceat(outcomes, starts[:-1]) for each in (np.minimum, np.maximum))
        margin = self.extrapolation * (high - low)
        floor = np.where(low >= 0, 0, -np.inf)
        ceiling = np.where(high <= 0, 0, np.inf)
        return np.column_stack(
            [np.maximum(low - margin, floor), np.minimum(high + margin, ceiling)]
        )


@kernel
def _answers(models: Floats, bounds: Floats, x: Floats, starts: Ints, rows: Ints) -> Floats:
    """What each rule predicts for each of its rows."""
    values = np.empty(len(rows))
    for rule in range(len(models)):
        start, end = starts[rule], starts[rule + 1]
        apply_model(models[rule], x, rows[start:end], values[start:end])
        for i in range(start, end):
            values[i] = min(max(values[i], bounds[rule, 0]), bounds[rule, 1])
    return values


@kernel
def _widen(
    first: Ints, column: Ints, cut: Floats, above: Bools,
    models: Floats, x: Floats, y: Floats, weights: Floats, totals: Floats,
) -> Bools:  # fmt: skip
    """Which conditions stay. One goes if the rules' absolute error does not grow without it.

    `totals` is the sum of the rules' answers for each row, which one rule covers at the start.
    """
    kept, change = np.zeros(len(cut), np.bool_), np.empty(len(cut))
    failures, near = np.empty(len(y), np.int64), np.empty(len(y), np.int64)
    n_more, values = np.zeros(len(y)), np.empty(len(y))
    for rule in range(len(models)):
        for row in range(len(y)):
            failures[row] = 0
        for at in range(first[rule], first[rule + 1]):
            count_failures(x[column[at]], cut[at], above[at], np.int64(1), at, failures)
            kept[at] = True
        while True:
            n_near = 0
            for row in range(len(y)):
                near[n_near] = row
                n_near += ONE_FAILURE <= failures[row] < 2 * ONE_FAILURE
            apply_model(models[rule], x, near[:n_near], values)
            for at in range(first[rule], first[rule + 1]):
                change[at] = 0.0
            for i in range(n_near):
                row = near[i]
                before = abs(y[row] - totals[row] / (n_more[row] + 1))
                after = abs(y[row] - (totals[row] + values[i]) / (n_more[row] + 2))
                change[failures[row] - ONE_FAILURE] += weights[row] * (after - before)
            weakest, least = -1, 0.0
            for at in range(first[rule], first[rule + 1]):
                if kept[at] and change[at] <= least:
                    weakest, least = at, change[at]
            if weakest < 0:
                break
            for i in range(n_near):
                if failures[near[i]] == ONE_FAILURE + weakest:
                    totals[near[i]] += values[i]
                    n_more[near[i]] += 1
            at, kept[weakest] = weakest, False
            count_failures(x[column[at]], cut[at], above[at], np.int64(-1), at, failures)
    return kept


@kernel
def _thin(
    first: Ints, column: Ints, cut: Floats, above: Bools,
    starts: Ints, rows: Ints, values: Floats, y: Floats, weights: Floats,
) -> Bools:  # fmt: skip
    """Which rules stay. One goes if the absolute error does not grow without it, and if it lies
    inside another, so that no new row is left without a rule.
    """
    needed, totals, n_rules = np.zeros(len(first) - 1, np.bool_), np.zeros(len(y)), np.zeros(len(y))
    for rule in range(len(needed)):
        needed[rule] = True
        for i in range(starts[rule], starts[rule + 1]):
            totals[rows[i]] += values[i]
            n_rules[rows[i]] += 1
    for rule in range(len(needed) - 1, -1, -1):
        change = 0.0
        for i in range(starts[rule], starts[rule + 1]):
            row = rows[i]
            after = abs(y[row] - (totals[row] - values[i]) / (n_rules[row] - 1))
            change += weights[row] * (after - abs(y[row] - totals[row] / n_rules[row]))
        if not change <= 0:
            continue
        for other in range(len(needed)):
            inside = needed[other] and other != rule
            for wide in range(first[other], first[other + 1]):
                implied = False
                for own in range(first[rule], first[rule + 1]):
                    tighter = cut[own] >= cut[wide] if above[own] else cut[own] <= cut[wide]
                    implied |= tighter & (column[own] == column[wide]) & (above[own] == above[wide])
                inside &= implied
            needed[rule] &= not inside
        if not needed[rule]:
            for i in range(starts[rule], starts[rule + 1]):
                totals[rows[i]] -= values[i]
                n_rules[rows[i]] -= 1
    return needed
