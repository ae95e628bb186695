"""CART, as Therneau and Atkinson describe it in "An Introduction to Recursive Partitioning"."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import kernel
from circumflex.learners.trees import category_search, number_search, surrogates
from circumflex.learners.trees.choosing import take_best
from circumflex.learners.trees.frontier import COUNT, RISK, TIE, WEIGHT, Cuts, Frontier
from circumflex.learners.trees.growing import Grower, Nodes, Splits
from circumflex.learners.trees.routing import UNDECIDED, route
from circumflex.learners.trees.tree import Tree

MOST_SURROGATES = 5
#: A gain under this share of a node's risk is rounding.
_LEAST_GAIN = 1e-10
#: A category with more levels than this can part noise better than a number parts signal.
_MANY_LEVELS = 16
_ROWS_PER_LEVEL_TO_IMITATE = 5


class CartGrower(Grower):
    """Grows a tree that can be pruned at `cp` or more.

    Given the `guests`, the only rows that the tree will predict, it finds surrogates only at the
    nodes where a guest or a training row needs one.
    """

    cut_midway = True

    def __init__(
        self, data: Dataset, cp: float, min_split: int, min_bucket: int, guests: Floats | None
    ) -> None:
        super().__init__(data)
        self.cp, self.min_bucket = cp, float(min_bucket)
        self.min_split = max(min_split, 2 * min_bucket)
        self.guests = guests
        self.crowded = np.flatnonzero(self.is_category & (data.n_levels > _MANY_LEVELS)).tolist()
        # Levels of a row or two can imitate any split, and would gain importance as surrogates.
        self.may_imitate = np.ones(data.n_columns, bool)
        self.may_imitate[self.crowded] = (
            len(data) >= _ROWS_PER_LEVEL_TO_IMITATE * data.n_levels[self.crowded]
        )
        if guests is not None:
            may_stray = np.isnan(guests).any(axis=1) | (self.most_levels > 0)
            self.guest_rows = np.flatnonzero(may_stray)
            self.guest_nodes = np.zeros(len(self.guest_rows), np.int64)

    def grow(self, max_depth: int) -> tuple[Tree, Floats]:
        """The tree with each split's cp as its strength, and the gain credited to each rule."""
        tree, gains = super().grow(max_depth)
        tree.set_strength(_complexities(tree.child, tree.risk) / (self.root_risk or 1.0))
        return tree, gains

    def may_split(self, nodes: Nodes) -> Bools:
        # No subtree can remove more risk than its root has.
        worthwhile = nodes.sizes[:, RISK] / (self.root_risk or 1.0) > self.cp
        return worthwhile & (nodes.sizes[:, COUNT] >= self.min_split)

    def split(self, frontier: Frontier, nodes: Nodes, node_of: Ints) -> Splits:
        cuts = self._search(frontier, nodes)
        for column in self.crowded:
            cuts.score[:, column] -= self._gain_by_chance(frontier, nodes, node_of, column)
        chosen, gains = take_best(cuts.score, nodes.sizes[:, RISK] * _LEAST_GAIN, 1)
        if self.n_classes == 2:
            # Gini impurity is twice the variance of a 0/1 target.
            gains *= 2
        splits = self.splits_by(frontier, node_of, cuts, chosen, gains)
        needy = (chosen[:, 0] >= 0) & self._needs_surrogates(splits, node_of)
        if not needy.any():
            return splits
        others = self.may_imitate & needy[:, None] & (np.arange(len(frontier.keys)) != chosen)
        stand_ins, agreement = self._surrogates(frontier, splits.sides, others, cuts)
        chosen = np.concatenate([chosen, stand_ins], axis=1)
        gains = np.concatenate([gains, gains * agreement], axis=1)
        return self.splits_by(frontier, node_of, cuts, chosen, gains)

    def moved_on(self, splits: Splits, child: Ints, children: Nodes, is_open: Bools) -> None:
        if self.guests is None or not len(self.guest_rows):
            return
        going = child[self.guest_nodes] >= 0
        rows, nodes = self.guest_rows[going], self.guest_nodes[going]
        sides, weight = route(self.guests, rows, nodes, splits.rules), children.sizes[:, WEIGHT]
        heavier = weight[child[nodes] + 1] > weight[child[nodes]]
        reached = child[nodes] + np.where(sides == UNDECIDED, heavier, sides)
        self.guest_rows = rows[is_open[reached]]
        self.guest_nodes = (is_open.cumsum() - 1)[reached[is_open[reached]]]

    def _search(self, frontier: Frontier, nodes: Nodes) -> Cuts:
        wanted = np.ones((len(nodes.sizes), len(frontier.keys)), bool)
        min_bucket = np.full(len(wanted), self.min_bucket)
        if self.n_classes <= 2:
            return self.cuts_by_mean(frontier, wanted, min_bucket)
        cuts = Cuts.blank(frontier)
        number_search.cut_by_gini(frontier, wanted & self.is_number, min_bucket, nodes.values, cuts)
        if self.most_levels:
            tally = category_search.blank_tally(self.most_levels, self.n_classes)
            wanted &= self.is_category
            category_search.part_by_gini(frontier, wanted, min_bucket, tally, cuts)
        return cuts

    def _gain_by_chance(
        self, frontier: Frontier, nodes: Nodes, node_of: Ints, column: int
    ) -> Floats:
        """Each node's sum of squares between the levels, were they noise."""
        codes, n_nodes = self.x[frontier.rows, column], len(nodes.sizes)
        known = ~np.isnan(codes)
        keys = node_of[known] * self.most_levels + codes[known].astype(np.int64)
        cells, cell_of = np.unique(keys, return_inverse=True)
        weights, owners = frontier.amounts[known, WEIGHT], cells // self.most_levels
        # With equal weights, each level adds the variance once.
        each = np.bincount(cell_of, np.square(weights)) / np.bincount(cell_of, weights)
        n_levels = np.bincount(owners, minlength=n_nodes)
        freedom = np.bincount(owners, each, n_nodes) * (1 - 1 / np.maximum(n_levels, 1))
        if not self.n_classes:
            return np.asarray(freedom * nodes.sizes[:, RISK] / nodes.sizes[:, WEIGHT])
        # Two sides differ along one direction, at best that in which the classes vary most.
        shares = (nodes.values / nodes.sizes[:, [WEIGHT]])[:, :, None]
        covariances = shares * (np.eye(self.n_classes) - shares.transpose(0, 2, 1))
        variances = np.linalg.eigvalsh(covariances)[:, -1]
        return np.asarray(freedom * variances / (2 if self.n_classes == 2 else 1))

    def _needs_surrogates(self, splits: Splits, node_of: Ints) -> Bools | bool:
        if self.guests is None:
            return True
        needy = np.zeros(len(splits.rules.first) - 1, bool)
        needy[node_of[splits.sides == UNDECIDED]] = True
        if len(self.guest_rows):
            sides = route(self.guests, self.guest_rows, self.guest_nodes, splits.rules)
            needy[self.guest_nodes[sides == UNDECIDED]] = True
        return needy

    def _surrogates(
        self, frontier: Frontier, sides: Ints, wanted: Bools, cuts: Cuts
    ) -> tuple[Ints, Floats]:
        """Each node's best surrogates, which replace the losing splits in `cuts`."""
        cuts.score[:] = 0
        votes, totals = surrogates.tally_votes(frontier, sides)
        surrogates.imitate_by_cut(frontier, wanted & self.is_number, votes, totals, cuts)
        if self.most_levels:
            surrogates.imitate_by_levels(frontier, wanted & self.is_category, votes, totals, cuts)
        return take_best(cuts.score, np.zeros(len(wanted)), MOST_SURROGATES)


def cut_at_depth(tree: Tree, depth: int) -> Tree:
    """A grown tree with the strengths that it would have, had it stopped at `depth`."""
    n_above = 0
    for _ in range(depth):
        n_above = 1 + 2 * int(tree.is_split[:n_above].sum())
    child = np.where(np.arange(len(tree)) < n_above, tree.child, 0)
    shallow = replace(tree, strength=np.zeros(len(tree)))
    shallow.set_strength(_complexities(child, tree.risk) / (tree.risk[0] or 1.0))
    return shallow


@kernel
def _complexities(child: Ints, risk: Floats) -> Floats:
    """The risk that each node's subtree removes per split, worked out from the leaves up.

    A child's subtree that does worse than the whole is left out, the weaker child first. Looking
    no deeper than the children gives rpart's cp table, which is not quite the weakest-link
    sequence. A value over some cp never depends on what was pruned at that cp.
    """
    complexity, removed, n_splits = np.zeros(len(risk)), np.zeros(len(risk)), np.zeros(len(risk))
    for node in range(len(risk) - 1, -1, -1):
        if child[node] == 0:
            continue
        weak, strong = child[node], child[node] + 1
        if complexity[weak] > complexity[strong]:
            weak, strong = strong, weak
        own = risk[node] - (risk[weak] + risk[strong])
        own = own if own > risk[node] * TIE else 0.0
        gain, count = own + removed[strong] + removed[weak], 1 + n_splits[strong] + n_splits[weak]
        if gain / count > complexity[weak]:
            gain, count = own + removed[strong], 1 + n_splits[strong]
            if gain / count > complexity[strong]:
                gain, count = own, 1.0
        complexity[node], removed[node], n_splits[node] = gain / count, gain, count
    return complexity
