"""Growing and pruning trees as C4.5 does (Quinlan 1993, 1996), several at a time.

Weights set the shares of the classes, but the evidence for a split is its number of rows. Else one
row that boosting has made heavy would earn a leaf of its own.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import inner_kernel, kernel, kernel_with
from circumflex.learners.trees.frontier import (
    MISSING,
    POSITION,
    RANK_SHIFT,
    RISK,
    TARGET,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
    keys_for_roots,
)
from circumflex.learners.trees.growing import Grower, NodeTotals, Splits, take_best
from circumflex.learners.trees.tree import Tree

_MOST_DEPTH = 100
#: A side of a cut needs this share of the weight per class, up to the second figure.
_LEAST_SHARE, _ALWAYS_ENOUGH = 0.1, 25.0
_NEARLY = 1 - 1e-8


class GainRatioGrower(Grower):
    """Grows pruned trees on the same rows, which are distinct and all have weight."""

    cut_midway = True

    def __init__(self, data: Dataset, min_cases: int, confidence: float) -> None:
        super().__init__(data)
        self.min_cases, self.confidence = float(min_cases), float(confidence)
        self.own_x, self.own_table, self.own_keys = self.x, self.table, self.keys
        self.n_trees = 0

    def grow_each(self, weights: Floats, allowed: Bools) -> list[Tree]:
        """A tree for each line of `weights`, which splits on that line's `allowed` columns."""
        if self.n_trees != len(weights):
            self.n_trees = len(weights)
            self.x = np.tile(self.own_x, (self.n_trees, 1))
            self.table = np.tile(self.own_table, (self.n_trees, 1))
            self.keys = keys_for_roots(
                self.own_keys, np.arange(weights.size).reshape(weights.shape)
            )
        self.table[:, WEIGHT], self.allowed = weights.ravel(), allowed
        grown = self.grow(_MOST_DEPTH)[0]
        deviate = -float(special.ndtri(self.confidence))
        owner = _prune(
            grown.child,
            grown.weight,
            grown.n_rows,
            grown.risk,
            self.n_trees,
            self.confidence,
            deviate,
        )
        return [grown.pruned(owner == root, root) for root in range(self.n_trees)]

    def roots(self) -> tuple[Ints, Ints, Ints]:
        rows = np.arange(len(self.x))
        return rows, rows // len(self.own_x), self.keys.copy()

    def may_split(self, nodes: NodeTotals) -> Bools:
        enough = nodes.sizes[:, WEIGHT] >= 2 * self.min_cases * _NEARLY
        return np.asarray(enough & (nodes.sizes[:, RISK] > 0))

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        cuts = Cuts.blank(frontier)
        wanted = self.allowed[frontier.rows[frontier.starts[:-1]] // len(self.own_x)]
        room = np.empty((3, self.n_classes)), np.empty(wanted.shape[1])
        _cut_by_gain(frontier, wanted, nodes.values, self.min_cases, cuts, *room)
        chosen, ratios = take_best(cuts.score, np.zeros(len(wanted)), 1)
        return self.splits_by(frontier, node_of, cuts, chosen, ratios)


@inner_kernel
def _xlogx(weight: float) -> float:
    return weight * np.log(weight) if weight > 1e-12 else 0.0


@kernel_with(allocates=False)
def _cut_by_gain(
    frontier: Frontier,
    wanted: Bools,
    class_weights: Floats,
    min_cases: float,
    cuts: Cuts,
    by_class: Floats,
    gains: Floats,
) -> None:
    """Score by its gain ratio each column whose best cut gains at least the node's average.

    A gain is weight times information, less the cost of naming one cut among the column's.
    """
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    n_classes = class_weights.shape[1]
    known, above, inverse = by_class[0], by_class[1], by_class[2]
    for node in range(len(wanted)):
        start, all_gains, n_gains = starts[node], 0.0, 0
        for column in range(len(keys)):
            gains[column], lowest = 0.0, keys[column, start] >> RANK_SHIFT
            i = starts[node + 1] - 1
            if not wanted[node, column] or lowest == keys[column, i] >> RANK_SHIFT:
                continue
            for k in range(n_classes):
                known[k], above[k] = class_weights[node, k], 0.0
            weight = unknown = 0.0
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                known[int(amounts[position, TARGET])] -= amounts[position, WEIGHT]
                unknown, i = unknown + amounts[position, WEIGHT], i - 1
            for k in range(n_classes):
                weight += known[k]
                inverse[k] = 1 / known[k] if known[k] > 1e-12 else 0.0
            last = i + 1
            least = max(min_cases, min(_LEAST_SHARE * weight / n_classes, _ALWAYS_ENOUGH)) * _NEARLY
            n_cuts = 0
            own = keys[column, start:last]
            for at in range(len(own) - 1):
                n_cuts += own[at] >> RANK_SHIFT != own[np.uint64(at + 1)] >> RANK_SHIFT
            cost = best = np.log(max(n_cuts, 1)) * weight / (last - start)
            unsplit, weight_above, squares, best_above = np.nan, 0.0, 0.0, 0.0
            key = keys[column, i]
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                label, moving = np.uint64(amounts[position, TARGET]), amounts[position, WEIGHT]
                squares += moving * (2 * above[label] + moving) * inverse[label]
                above[label] += moving
                weight_above, i = weight_above + moving, i - 1
                weight_below, key = weight - weight_above, keys[column, np.uint64(i)]
                # A gain is at most Pearson's chi-squared, which needs no logarithm.
                pearson = weight * (weight * squares - weight_above * weight_above)
                if not (
                    (pearson >= best * weight_above * weight_below)
                    & (key >> RANK_SHIFT != rank)
                    & (min(weight_above, weight_below) >= least)
                    & (min(last - i - 1, i + 1 - start) >= min_cases)
                ):
                    continue
                if np.isnan(unsplit):
                    unsplit = _xlogx(weight)
                    for k in range(n_classes):
                        unsplit -= _xlogx(known[k])
                gain = unsplit - _xlogx(weight_above) - _xlogx(weight_below)
                for k in range(n_classes):
                    gain += _xlogx(above[k]) + _xlogx(known[k] - above[k])
                if gain >= best * (1 - TIE) and gain > cost + weight * TIE:
                    best, best_above, cuts.place[node, column] = gain, weight_above, i + 1
            if best_above > 0:
                information = _xlogx(weight + unknown) - _xlogx(unknown)
                information -= _xlogx(best_above) + _xlogx(weight - best_above)
                gains[column], cuts.score[node, column] = best - cost, (best - cost) / information
                all_gains, n_gains = all_gains + gains[column], n_gains + 1
        for column in range(len(keys)):
            if gains[column] * n_gains < all_gains * (1 - 1e-9):
                cuts.score[node, column] = 0.0


@kernel
def _pessimistic(n_rows: float, errors: float, confidence: float, deviate: float) -> float:
    """The upper confidence limit of a leaf's errors: exact for none, and Wilson's from one on."""
    without_errors: float = n_rows * (1 - np.exp(np.log(confidence) / n_rows))
    corrected, z2 = max(errors, 1.0) + 0.5, deviate * deviate
    limit = n_rows
    if corrected < n_rows:
        spread = deviate * np.sqrt(corrected * (1 - corrected / n_rows) + z2 / 4)
        limit = n_rows * (corrected + z2 / 2 + spread) / (n_rows + z2)
    return limit if errors >= 1 else without_errors + errors * (limit - without_errors)


@kernel
def _prune(
    child: Ints,
    weight: Floats,
    n_rows: Floats,
    risk: Floats,
    n_roots: int,
    confidence: float,
    deviate: float,
) -> Ints:
    """The root of each node that stays split, and -1 for the others.

    First a subtree goes if a leaf's pessimistic error is no worse. Then the weakest go, while the
    tree's errors stay within one standard error of what they were.
    """
    owner, n_nodes = np.empty(len(child), np.int64), len(child)
    estimate, errors, n_leaves = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    stays = np.zeros(n_nodes, np.bool_)
    for node in range(n_nodes - 1, -1, -1):
        per_row, below = weight[node] / n_rows[node], child[node]
        limit = _pessimistic(n_rows[node], risk[node] / per_row, confidence, deviate)
        estimate[node] = per_row * limit
        if below and estimate[node] > estimate[below] + estimate[below + 1] + 0.1:
            estimate[node], stays[node] = estimate[below] + estimate[below + 1], True
    for root in range(n_roots):
        owner[root] = root
    for root in range(n_roots):
        allowance = np.nan
        while True:
            for node in range(n_nodes):
                if child[node]:
                    for below in range(child[node], child[node] + 2):
                        owner[below], stays[below] = owner[node], stays[below] and stays[node]
            weakest, least = -1, np.inf
            for node in range(n_nodes - 1, -1, -1):
                errors[node], n_leaves[node], below = risk[node], 1.0, child[node]
                if stays[node] and owner[node] == root:
                    errors[node] = errors[below] + errors[below + 1]
                    n_leaves[node] = n_leaves[below] + n_leaves[below + 1]
                    per_leaf = (risk[node] - errors[node]) / (n_leaves[node] - 1)
                    if per_leaf < least * (1 - TIE):
                        weakest, least = node, per_leaf
            if np.isnan(allowance):
                allowance = np.sqrt(errors[root] * (1 - errors[root] / weight[root]))
            if weakest < 0 or risk[weakest] - errors[weakest] > allowance:
                break
            allowance, stays[weakest] = allowance - (risk[weakest] - errors[weakest]), False
    for node in range(n_nodes):
        owner[node] = owner[node] if stays[node] else -1
    return owner
