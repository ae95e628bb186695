"""One member of a Cubist committee: rules that each have a linear model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel
from circumflex.learners.rules.conditions import LONE, Conditions, by_column, count_failures
from circumflex.learners.rules.linear_models import (
    apply_model,
    fit_and_prune,
    fit_model,
    group_rows,
    smooth,
)
from circumflex.learners.rules.model_tree import ModelTreeGrower

_MOST_GLOBAL_TERMS = 250
_ROUNDING = 1e-9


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
        """`x` is (columns, rows), with no gaps."""
        starts, rows = self.conditions.match(x)
        values = _answers(self.models, self.bounds, x, starts, rows)
        n_rows = x.shape[1]
        return np.bincount(rows, values, n_rows) / np.bincount(rows, minlength=n_rows)

    def check_state(self) -> None:
        require(isinstance(self.conditions, Conditions) and len(self.conditions), "the rules")
        n_rules = len(self.conditions)
        require(self.models.dtype == self.bounds.dtype == np.float64, "the rules' models")
        require(self.models.shape[:-1] == self.n_rows.shape == (n_rules,), "the rules' models")
        require(self.bounds.shape == (n_rules, 2), "the rules' bounds")
        require(self.conditions.fits(self.models.shape[1] - 1), "the rules' columns")


class RuleMaker:
    """Makes `LinearRules` for one target after another, on distinct rows that have no gaps."""

    def __init__(self, data: Dataset, extrapolation: float) -> None:
        self.grower, self.extrapolation = ModelTreeGrower(data), extrapolation
        self.y, self.weights = data.y, np.array(data.weights_or_ones)
        self.x = by_column(data.x)
        self.centres, deviations = self.x.mean(axis=1), self.x.std(axis=1)
        self.scales = np.where(np.ptp(self.x, axis=1) > 0, deviations, 1.0)
        self.z = (self.x - self.centres[:, None]) / self.scales[:, None]

    def make(self, target: Floats) -> LinearRules:
        z, weights = self.z, self.weights
        general, residuals = self._one_model(target)
        tree = self.grower.grow_for(residuals)
        child, column, cut = tree.child.copy(), np.zeros(len(tree), np.int64), np.zeros(len(tree))
        column[child > 0], cut[child > 0] = tree.column, tree.cut
        order, spans = group_rows(self.x, child, column, cut)
        models = fit_and_prune(z, target, weights, child, column, order, spans, general)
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
        return model[:-1] != 0, residuals * (np.ptp(residuals) > _ROUNDING * np.ptp(target))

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
                n_near += LONE <= failures[row] < 2 * LONE
            apply_model(models[rule], x, near[:n_near], values)
            for at in range(first[rule], first[rule + 1]):
                change[at] = 0.0
            for i in range(n_near):
                row = near[i]
                before = abs(y[row] - totals[row] / (n_more[row] + 1))
                after = abs(y[row] - (totals[row] + values[i]) / (n_more[row] + 2))
                change[failures[row] - LONE] += weights[row] * (after - before)
            weakest, least = -1, 0.0
            for at in range(first[rule], first[rule + 1]):
                if kept[at] and change[at] <= least:
                    weakest, least = at, change[at]
            if weakest < 0:
                break
            for i in range(n_near):
                if failures[near[i]] == LONE + weakest:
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
        for other in range(len(needed) if change <= 0 else 0):
            inside = needed[other] and other != rule
            for wide in range(first[other], first[other + 1]):
                implied = False
                for own in range(first[rule], first[rule + 1]):
                    tighter = cut[own] >= cut[wide] if above[own] else cut[own] <= cut[wide]
                    implied |= tighter & (column[own] == column[wide]) & (above[own] == above[wide])
                inside &= implied
            needed[rule] &= not inside
        for i in range(starts[rule], starts[rule] if needed[rule] else starts[rule + 1]):
            totals[rows[i]] -= values[i]
            n_rules[rows[i]] -= 1
    return needed
