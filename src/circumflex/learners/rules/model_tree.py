"""A model tree (Quinlan 1992): growing it, and fitting, pruning and smoothing its linear models.

Its splits most reduce the standard deviation. In the kernels of the linear models, `x` is (columns,
rows), standardised, and a model is a coefficient for each column, then the intercept.
"""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import inner_kernel, kernel, kernel_with
from circumflex.learners.trees.frontier import (
    POSITION,
    RANK_SHIFT,
    RISK,
    TARGET,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
)
from circumflex.learners.trees.growing import Grower, NodeTotals, Splits, take_best
from circumflex.learners.trees.tree import Tree

_MOST_DEPTH = 40
#: A node whose standard deviation is under this share of the root's is not split.
_LEAST_SPREAD = 0.05

#: A column with less than this share of its variance left, given the others, adds nothing.
_COLLINEAR = 1e-7
_ROWS_PER_TERM = 3
#: Quinlan's paper has 1. With 3, a model has about as many terms as in R's Cubist.
COST_PER_TERM = 3.0

_summing = kernel_with(allocates=False, inner=True, fastmath={"reassoc"})


class ModelTreeGrower(Grower):
    """Grows one tree after another on the same rows, which are distinct and complete."""

    cut_midway = True

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        n_rows = len(self.x)
        self.min_bucket = max(3, min(round(n_rows / 100), 20), n_rows // 500)
        self.total_weight = self.table[:, WEIGHT].sum()

    def grow_for(self, target: Floats) -> Tree:
        self.table[:, TARGET] = target
        return self.grow(_MOST_DEPTH)[0]

    def roots(self) -> tuple[Ints, Ints, Ints]:
        return np.arange(len(self.x)), np.zeros(len(self.x), np.int64), self.keys.copy()

    def may_split(self, nodes: NodeTotals) -> Bools:
        weight, n_rows, risk = nodes.sizes.T
        least = _LEAST_SPREAD**2 * self.root_risk / self.total_weight
        return np.asarray((risk > least * weight) & (n_rows >= 2 * self.min_bucket))

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        cuts = Cuts.blank(frontier)
        _cut_by_deviation(frontier, nodes.sizes, self.min_bucket, cuts)
        chosen, gains = take_best(cuts.score, np.zeros(len(nodes.sizes)), 1)
        return self.splits_by(frontier, node_of, cuts, chosen, gains)


@kernel_with(allocates=False)
def _cut_by_deviation(frontier: Frontier, sizes: Floats, min_bucket: int, cuts: Cuts) -> None:
    """Score each cut by the share of weight times standard deviation that it removes."""
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    for node in range(len(sizes)):
        start, end = starts[node], starts[node + 1]
        weight, squares = sizes[node, WEIGHT], sizes[node, RISK]
        unsplit = np.sqrt(weight * squares)
        for column in range(len(keys)):
            lowest = keys[column, start + min_bucket - 1] >> RANK_SHIFT
            weight_above = sum_above = squares_above = 0.0
            best, i, key = unsplit, end - 1, keys[column, end - 1]
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                key = keys[column, np.uint64(i - 1)]
                w, y = amounts[position, WEIGHT], amounts[position, TARGET]
                weight_above += w
                sum_above += w * y
                squares_above += w * y * y
                if (key >> RANK_SHIFT != rank) & (end - i >= min_bucket):
                    # Targets are centred, so the two sides' sums differ only in sign.
                    upper = weight_above * squares_above - sum_above * sum_above
                    lower = (weight - weight_above) * (squares - squares_above)
                    left = np.sqrt(max(upper, 0.0))
                    left += np.sqrt(max(lower - sum_above * sum_above, 0.0))
                    if left < best * (1 - TIE):
                        best, cuts.place[node, column] = left, i
                i -= 1
            cuts.score[node, column] = 1 - best / unsplit


@_summing
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@_summing
def _absolute_error(residuals: Floats, scales: Floats) -> float:
    total = 0.0
    for i in range(len(residuals)):
        total += abs(residuals[i]) * scales[i]
    return total


@inner_kernel
def _add(values: Floats, factor: float, more: Floats) -> None:
    for i in range(len(values)):
        values[i] += factor * more[i]


@inner_kernel
def _sweep(gram: Floats, pivot: int, sign: float, live: Bools) -> None:
    """Bring a term into a regression, or with a `sign` of -1 take it out (Goodnight 1979)."""
    diagonal = gram[pivot, pivot]
    for i in range(len(gram)):
        if i != pivot and live[i]:
            factor = gram[i, pivot] / diagonal
            _add(gram[i], -factor, gram[pivot])
            gram[i, pivot] = sign * factor
    for j in range(len(gram)):
        gram[pivot, j] *= sign / diagonal
    gram[pivot, pivot] = -1 / diagonal


@inner_kernel
def _inflation(n_rows: int, n_terms: int, cost_per_term: float) -> float:
    """By how much a model's error on new rows may exceed that on its own."""
    n_spare = n_rows - n_terms - 1
    return (n_rows + cost_per_term * (n_terms + 1)) / (n_spare if n_spare > 0 else 0.5)


@kernel
def fit_model(
    x: Floats, y: Floats, weights: Floats, rows: Ints, allowed: Bools, model: Floats
) -> tuple[float, int]:
    """Fit the zeroed `model` to `rows`, and give its absolute error and its number of terms.

    It is least squares on the `allowed` columns. Terms then leave one at a time, and the model
    with the least error wins, each error being inflated for the number of parameters.
    """
    n, k, columns = len(rows), 0, np.empty(len(allowed), np.int64)
    for column in range(len(allowed)):
        columns[k] = column
        k += allowed[column]
    z, means, scales = np.empty((k + 1, n)), np.empty(k + 1), np.empty(n)
    gram, spread, live = np.empty((k + 1, k + 1)), np.empty(k + 1), np.empty(k + 1, np.bool_)
    for i in range(n):
        scales[i] = np.sqrt(weights[rows[i]])
    weight = _dot(scales, scales)
    for j in range(k + 1):
        values = x[columns[j]] if j < k else y
        origin = values[rows[0]]
        for i in range(n):
            z[j, i] = (values[np.uint64(rows[i])] - origin) * scales[i]
        shift = _dot(z[j], scales) / weight
        _add(z[j], -shift, scales)
        for other in range(j + 1):
            gram[j, other] = gram[other, j] = _dot(z[j], z[other])
        means[j], spread[j], live[j] = origin + shift, gram[j, j], True

    # The most useful terms enter first, since a small node has no room for them all.
    inside, n_terms = np.zeros(k + 1, np.bool_), 0
    while n_terms < min(k, (n - 1) // _ROWS_PER_TERM):
        pivot, most = -1, _COLLINEAR * _COLLINEAR * spread[k]
        for j in range(k):
            if not inside[j] and gram[j, j] > _COLLINEAR * spread[j]:
                gain = gram[j, k] * gram[j, k] / gram[j, j]
                if gain > most * (1 + _COLLINEAR):
                    pivot, most = j, gain
        if pivot < 0:
            break
        _sweep(gram, pivot, 1.0, live)
        inside[pivot], n_terms = True, n_terms + 1
    residuals = z[k]
    for j in range(k):
        live[j] = inside[j]
        if live[j]:
            _add(residuals, -gram[j, k], z[j])

    least, best_error, best_size = np.inf, 0.0, 0
    while True:
        error = _absolute_error(residuals, scales)
        inflated = error * _inflation(n, n_terms, COST_PER_TERM)
        if inflated <= least:
            least, best_error, best_size, model[-1] = inflated, error, n_terms, means[k]
            for j in range(k):
                model[columns[j]] = gram[j, k] if live[j] else 0.0
                model[-1] -= model[columns[j]] * means[j]
        pivot, smallest = -1, np.inf
        for j in range(k):
            if live[j] and -gram[j, k] * gram[j, k] / gram[j, j] < smallest:
                pivot, smallest = j, -gram[j, k] * gram[j, k] / gram[j, j]
        if pivot < 0:
            return best_error, best_size
        step = gram[pivot, k] / gram[pivot, pivot]
        for j in range(k):
            if live[j]:
                _add(residuals, step * gram[j, pivot], z[j])
        _sweep(gram, pivot, -1.0, live)
        live[pivot], n_terms = False, n_terms - 1


@kernel_with(allocates=False)
def apply_model(model: Floats, x: Floats, rows: Ints, fitted: Floats) -> None:
    """Write what `model` predicts for `rows` at the start of `fitted`."""
    for i in range(len(rows)):
        fitted[i] = model[-1]
    for column in range(len(x)):
        if model[column] != 0:
            for i in range(len(rows)):
                fitted[i] += model[column] * x[column, np.uint64(rows[i])]


@kernel
def fit_and_prune(
    x: Floats,
    y: Floats,
    weights: Floats,
    child: Ints,
    column: Array,
    order: Ints,
    spans: Ints,
    general: Bools,
    cost_per_term: float,
) -> Floats:
    """Each node's model. Where it does as well as the subtree, the node's `child` becomes 0.

    A node holds the rows in its span of `order`. A leaf's model is a mean. Any other may use the
    `general` columns, and those of the splits from its own down. The higher the `cost_per_term`,
    the more is pruned.
    """
    models, errors = np.zeros((len(child), len(x) + 1)), np.empty(len(child))
    used = np.zeros((len(child), len(x)), np.bool_)
    for node in range(len(child) - 1, -1, -1):
        below = child[node]
        if below:
            for j in range(len(x)):
                used[node, j] = used[below, j] or used[below + 1, j] or j == column[node]
        if below or node == 0:
            for j in range(len(x)):
                used[node, j] |= general[j]
        rows = order[spans[node, 0] : spans[node, 1]]
        error, n_terms = fit_model(x, y, weights, rows, used[node], models[node])
        errors[node] = error * _inflation(len(rows), n_terms, cost_per_term)
        if below and errors[node] > errors[below] + errors[below + 1]:
            errors[node] = errors[below] + errors[below + 1]
        else:
            child[node] = 0
    return models


@kernel
def group_rows(x: Floats, child: Ints, column: Array, cut: Floats) -> tuple[Ints, Ints]:
    """The rows, in an order that keeps each node's together, and each node's span of them."""
    order, spans = np.empty(x.shape[1], np.int64), np.zeros((len(child), 2), np.int64)
    for row in range(len(order)):
        order[row] = row
    spans[0, 1] = len(order)
    for node in range(len(child)):
        if child[node]:
            middle = spans[node, 0]
            for i in range(spans[node, 0], spans[node, 1]):
                if x[column[node], order[i]] <= cut[node]:
                    order[i], order[middle] = order[middle], order[i]
                    middle += 1
            spans[child[node], 0], spans[child[node], 1] = spans[node, 0], middle
            spans[child[node] + 1, 0], spans[child[node] + 1, 1] = middle, spans[node, 1]
    return order, spans


@kernel
def smooth(
    x: Floats, y: Floats, weights: Floats, child: Ints, order: Ints, spans: Ints,
    models: Floats, leaves: Ints,
) -> None:  # fmt: skip
    """Average each leaf's model with those above it, in the shares of least variance there."""
    own, theirs = np.empty(len(y)), np.empty(len(y))
    parent = np.zeros(len(child), np.int64)
    for node in range(len(child)):
        if child[node]:
            parent[child[node]] = parent[child[node] + 1] = node
    for leaf in leaves:
        rows, node = order[spans[leaf, 0] : spans[leaf, 1]], leaf
        apply_model(models[leaf], x, rows, own)
        while node:
            node = parent[node]
            apply_model(models[node], x, rows, theirs)
            weight = differences = errors = squares = products = 0.0
            for i in range(len(rows)):
                w, difference, error = weights[rows[i]], theirs[i] - own[i], y[rows[i]] - own[i]
                weight, differences, errors = (
                    weight + w,
                    differences + w * difference,
                    errors + w * error,
                )
                squares, products = (
                    squares + w * difference * difference,
                    products + w * difference * error,
                )
            variance = squares - differences * differences / weight
            if variance > _COLLINEAR * squares:
                share = min((products - differences * errors / weight) / variance, 1.0)
                share = share if share > _COLLINEAR else 0.0
                for j in range(len(x) + 1):
                    models[leaf, j] += share * (models[node, j] - models[leaf, j])
                # The shares ignore the models' means, so the model is centred on the leaf again.
                shift = (errors - share * differences) / weight
                models[leaf, -1] += shift
                for i in range(len(rows)):
                    own[i] += share * (theirs[i] - own[i]) + shift
