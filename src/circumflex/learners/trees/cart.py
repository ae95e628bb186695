"""CART, with the answers and printout of R's rpart.

It follows Therneau and Atkinson, "An Introduction to Recursive Partitioning". A surrogate is the
split of another column that best imitates a node's own. Its score is rpart's adjusted agreement:
the share of the errors of "go with the majority" that it avoids. A row that lacks the surrogate's
value counts against it.
"""

from __future__ import annotations

from itertools import islice

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.compiled import kernel_with
from circumflex.learners.trees.cuts import blank_tally, cut_by_gini, part_by_gini
from circumflex.learners.trees.frontier import (
    COUNT,
    MISSING,
    POSITION,
    RANK_SHIFT,
    RISK,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
)
from circumflex.learners.trees.growing import Grower, NodeTotals, Splits, sides_taken, take_best
from circumflex.learners.trees.stored import COLUMN, UNDECIDED
from circumflex.learners.trees.tree import MOST_NODES_PRINTED, Tree, TreeLearner, Visit

MOST_SURROGATES = 5
#: A gain under this share of a node's risk is rounding.
_LEAST_GAIN = 1e-10
#: A category with more levels than this can part noise better than a number parts signal.
_MANY_LEVELS = 16
_ROWS_PER_LEVEL_TO_IMITATE = 5

#: Cutting off a single row would beat the majority by chance alone.
_LEAST_ROWS = 2
#: rpart passes over categories that fit with fewer errors, as any with a level per row would.
_LEAST_ERRORS = 2


class Cart(TreeLearner):
    """A tree grown by Gini impurity or by squared error, and pruned at `cp`.

    `min_split` and `min_bucket` count rows, whatever their weights. Given one of them, the other
    is three times or a third of it; given neither, they are 20 and 7.
    """

    cut_midway = True

    cp: float = parameter(0.01, "Share of the root's error that a split must remove", low=0)
    min_split: int | None = parameter(
        None, "Fewest rows in a node to split: 20, or 3 x min_bucket", int, low=1
    )
    min_bucket: int | None = parameter(
        None, "Fewest rows in a leaf: a third of min_split", int, low=1
    )
    max_depth: int = parameter(30, "Most splits between the root and a leaf", low=1, high=100)

    importance_: Floats

    def grow(self, data: Dataset, new_x: Floats | None = None) -> tuple[Tree, Floats]:
        """A tree to prune at `cp` or more, and its rules' gains. See `CartGrower` for `new_x`."""
        min_split = self.min_split or (3 * self.min_bucket if self.min_bucket else 20)
        min_bucket = self.min_bucket or max(1, round(min_split / 3))
        return CartGrower(data, self.cp, min_split, min_bucket, new_x).grow(self.max_depth)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        grown, gains = self.grow(data)
        stays_split = grown.nodes.is_split & (grown.strength > self.cp)
        self.tree_ = grown.pruned(stays_split)
        gains = gains[stays_split.repeat(grown.rules.counts)]
        credit = np.bincount(self.tree_.rules.table[:, COLUMN], gains, minlength=data.n_columns)
        self.importance_ = credit.astype(np.float64)

    def importance(self) -> Floats | None:
        """None if unpruned: splits on noise then favour the columns with the most values."""
        return self.importance_ if self.cp > 0 else None

    @property
    def variable_importance(self) -> pd.Series:
        """The gain of each predictor's splits, plus part of the gain of those that it imitates."""
        names = [column.name for column in self.columns_]
        credit = pd.Series(self.importance_, names, name="importance")
        return credit[credit > 0].sort_values(ascending=False, kind="stable")

    @property
    def cp_table(self) -> pd.DataFrame:
        """The nested subtrees: the least cp that gives each, its splits, and its relative error."""
        return cp_table(self.tree_, self.cp)

    def describe(self) -> str:
        classes = self.outcome_.classes
        legend = "node), split, n, deviance, yval"
        if classes:
            legend = f"node), split, n, loss, yval, (yprob: {' '.join(map(str, classes))})"
        visits = list(islice(self._preorder(), MOST_NODES_PRINTED))
        width = len(str(max(visit.number for visit in visits)))
        heading = [
            f"n= {self.tree_.n_rows[0]:.0f}",
            "",
            legend,
            "      * denotes terminal node",
            "",
        ]
        lines = [self._line(visit, width) for visit in visits]
        return "\n".join([*heading, *lines, *self._left_unprinted()])

    def check_state(self) -> None:
        super().check_state()
        require(self.importance_.shape == (len(self.columns_),), "a tree's importance")

    def _first_side(self, node: int) -> int:
        """The child with the lower mean, or the earlier classes, comes first."""
        child = self.tree_.child[node]
        values = self.tree_.value[child : child + 2]
        if self.outcome_.classes:
            values = values @ np.arange(values.shape[1]) / values.sum(axis=1)
        return int(values.flat[0] >= values.flat[1])

    def _line(self, visit: Visit, width: int) -> str:
        node = self._tree_node(visit)
        if node.shares is None:
            value = f"{node.value:.7g}"
        else:
            value = f"{node.value} ({' '.join(f'{share:.4f}' for share in node.shares)})"
        return (
            f"{'  ' * visit.depth}{visit.number:>{width}}) {node.rule} {node.n_rows} "
            f"{self.tree_.risk[visit.node]:.7g} {value}{' *' if node.is_leaf else ''}"
        )


@storable("cart_classifier")
class CartClassifier(Classifier, Cart):
    """A classification tree.

    >>> CartClassifier(min_split=2).fit([[1], [2], [8], [9]], list("aabb")).predict([[4.9], [5]])
    array(['a', 'b'], dtype='<U1')
    """


@storable("cart_regressor")
class CartRegressor(Cart):
    """A regression tree.

    >>> CartRegressor(min_bucket=1).fit([[1], [2], [8], [9]], [1, 2, 7, 8]).predict([[3]])
    array([1.5])
    """


def cp_table(tree: Tree, cp: float) -> pd.DataFrame:
    """The cp table of a tree that was grown for `cp`."""
    parents = np.flatnonzero(tree.nodes.is_split & (tree.strength > cp))
    parents = parents[np.argsort(-tree.strength[parents], kind="stable")]
    child = tree.child[parents]
    removed = np.r_[0, np.cumsum(tree.risk[parents] - tree.risk[child] - tree.risk[child + 1])]
    cutoffs = np.r_[tree.strength[parents], cp]
    n_splits = np.flatnonzero(np.r_[True, cutoffs[1:] < cutoffs[:-1] * (1 - TIE)])
    n_splits = np.union1d(n_splits, [len(parents)])
    error = np.maximum(1 - removed[n_splits] / (tree.risk[0] or 1.0), 0)
    return pd.DataFrame({"CP": cutoffs[n_splits], "nsplit": n_splits, "rel error": error})


class CartGrower(Grower):
    """Grows a tree that can be pruned at `cp` or more.

    Given `new_x`, the only rows that the tree will predict, it finds surrogates only at the nodes
    where one of those or a training row needs one. To know which, it follows the `new_rows` that
    may need one down the tree, each to its node in `new_nodes`.
    """

    cut_midway = True

    def __init__(
        self, data: Dataset, cp: float, min_split: int, min_bucket: int, new_x: Floats | None
    ) -> None:
        super().__init__(data)
        self.cp, self.min_bucket = cp, float(min_bucket)
        self.min_split = max(min_split, 2 * min_bucket)
        self.new_x = new_x
        self.has_many_levels = self.is_category & (data.n_levels > _MANY_LEVELS)
        # Levels of a row or two can imitate any split, and would gain importance as surrogates.
        has_rows_enough = len(data) >= _ROWS_PER_LEVEL_TO_IMITATE * data.n_levels
        self.may_imitate = has_rows_enough | ~self.has_many_levels
        if new_x is not None:
            may_need_one = np.isnan(new_x).any(axis=1) | (self.most_levels > 0)
            self.new_rows = np.flatnonzero(may_need_one)
            self.new_nodes = np.zeros(len(self.new_rows), np.int64)

    def grow(self, max_depth: int) -> tuple[Tree, Floats]:
        """The tree with each split's cp as its strength, and the gain credited to each rule."""
        tree, gains = super().grow(max_depth)
        return _with_complexities(tree, tree.child), gains

    def may_split(self, nodes: NodeTotals) -> Bools:
        # No subtree can remove more risk than its root has.
        worthwhile = nodes.sizes[:, RISK] / (self.root_risk or 1.0) > self.cp
        return worthwhile & (nodes.sizes[:, COUNT] >= self.min_split)

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        cuts = self._search(frontier, nodes)
        for column in np.flatnonzero(self.has_many_levels).tolist():
            cuts.score[:, column] -= self._gain_by_chance(frontier, nodes, node_of, column)
        chosen, gains = take_best(cuts.score, nodes.sizes[:, RISK] * _LEAST_GAIN, 1)
        if self.n_classes == 2:
            # Gini impurity is twice the variance of a 0/1 target.
            gains *= 2
        splits = self.splits_by(frontier, node_of, cuts, chosen, gains)
        lacking = (chosen[:, 0] >= 0) & self._needs_surrogates(splits, node_of)
        if not lacking.any():
            return splits
        others = self.may_imitate & lacking[:, None] & (np.arange(len(frontier.keys)) != chosen)
        surrogates, agreement = self._surrogates(frontier, splits.sides, others, cuts)
        chosen = np.concatenate([chosen, surrogates], axis=1)
        gains = np.concatenate([gains, gains * agreement], axis=1)
        return self.splits_by(frontier, node_of, cuts, chosen, gains)

    def after_depth(
        self, splits: Splits, child: Ints, children: NodeTotals, is_open: Bools
    ) -> None:
        if self.new_x is None or not len(self.new_rows):
            return
        going = child[self.new_nodes] >= 0
        rows, nodes = self.new_rows[going], self.new_nodes[going]
        sides = sides_taken(self.new_x, rows, nodes, splits.rules.arrays)
        weight = children.sizes[:, WEIGHT]
        heavier = weight[child[nodes] + 1] > weight[child[nodes]]
        reached = child[nodes] + np.where(sides == UNDECIDED, heavier, sides)
        self.new_rows = rows[is_open[reached]]
        self.new_nodes = (is_open.cumsum() - 1)[reached[is_open[reached]]]

    def _search(self, frontier: Frontier, nodes: NodeTotals) -> Cuts:
        wanted = np.ones((len(nodes.sizes), len(frontier.keys)), bool)
        min_bucket = np.full(len(wanted), self.min_bucket)
        if self.n_classes <= 2:
            return self.cuts_by_mean(frontier, wanted, min_bucket)
        cuts = Cuts.blank(frontier)
        cut_by_gini(frontier, wanted & self.is_number, min_bucket, nodes.values, cuts)
        if self.most_levels:
            tally = blank_tally(self.most_levels, self.n_classes)
            wanted &= self.is_category
            part_by_gini(frontier, wanted, min_bucket, tally, cuts)
        return cuts

    def _gain_by_chance(
        self, frontier: Frontier, nodes: NodeTotals, node_of: Ints, column: int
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
        if self.new_x is None:
            return True
        lacking = np.zeros(len(splits.rules.first) - 1, bool)
        lacking[node_of[splits.sides == UNDECIDED]] = True
        if len(self.new_rows):
            sides = sides_taken(self.new_x, self.new_rows, self.new_nodes, splits.rules.arrays)
            lacking[self.new_nodes[sides == UNDECIDED]] = True
        return lacking

    def _surrogates(
        self, frontier: Frontier, sides: Ints, wanted: Bools, cuts: Cuts
    ) -> tuple[Ints, Floats]:
        """Each node's best surrogates, which replace the losing splits in `cuts`."""
        cuts.score[:] = 0
        votes, totals = _tally_votes(frontier, sides)
        _imitate_by_cut(frontier, wanted & self.is_number, votes, totals, cuts)
        if self.most_levels:
            _imitate_by_levels(frontier, wanted & self.is_category, votes, totals, cuts)
        return take_best(cuts.score, np.zeros(len(wanted)), MOST_SURROGATES)


def cut_at_depth(tree: Tree, depth: int) -> Tree:
    """A grown tree with the strengths that it would have, had it stopped at `depth`."""
    n_above = 0
    for _ in range(depth):
        n_above = 1 + 2 * int(tree.nodes.is_split[:n_above].sum())
    return _with_complexities(tree, np.where(np.arange(len(tree)) < n_above, tree.child, 0))


def _with_complexities(tree: Tree, child: Ints) -> Tree:
    complexity, removed, n_splits = np.zeros((3, len(child)))
    _find_complexities(child, tree.risk, complexity, removed, n_splits)
    return tree.with_strength(complexity / (tree.risk[0] or 1.0))


@kernel_with(allocates=False)
def _find_complexities(
    child: Ints, risk: Floats, complexity: Floats, removed: Floats, n_splits: Floats
) -> None:
    """The risk that each node's subtree removes per split, worked out from the leaves up.

    A child's subtree that does worse than the whole is left out, the weaker child first. Looking
    no deeper than the children gives rpart's cp table, which is not quite the weakest-link
    sequence. A value over some cp never depends on what was pruned at that cp.
    """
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


def _tally_votes(frontier: Frontier, sides: Ints) -> tuple[Floats, Floats]:
    """Each row's vote and count, and each node's weight on either side and its count.

    A vote is a row's weight, negative for the left. Rows without a side have no say.
    """
    weights, counts = frontier.amounts[:, [WEIGHT, COUNT]].T * (sides >= 0)
    parts = np.column_stack([weights * (sides == 0), weights * (sides == 1), counts])
    votes = np.column_stack([(2 * sides - 1) * weights, counts])
    return votes, np.add.reduceat(parts, frontier.starts[:-1])


@kernel_with(allocates=False)
def _imitate_by_cut(
    frontier: Frontier, wanted: Bools, votes: Floats, totals: Floats, cuts: Cuts
) -> None:
    """Score the `wanted` pairs of node and numeric column."""
    keys, starts = frontier.keys, frontier.starts
    for node in range(len(wanted)):
        start = starts[node]
        heavier = np.uint8(totals[node, 1] >= totals[node, 0])
        majority, minority = totals[node, heavier], totals[node, 1 - heavier]
        for column in range(len(keys)):
            lowest = keys[column, start] >> RANK_SHIFT
            if not wanted[node, column] or lowest == MISSING:
                continue
            left, right, count = totals[node, 0], totals[node, 1], totals[node, 2]
            i = starts[node + 1] - 1
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                left += votes[position, WEIGHT] * (votes[position, WEIGHT] < 0)
                right -= votes[position, WEIGHT] * (votes[position, WEIGHT] > 0)
                count -= votes[position, COUNT]
                i -= 1
            best, votes_above, count_above, key = majority, 0.0, 0.0, keys[column, i]
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                votes_above += votes[position, WEIGHT]
                count_above += votes[position, COUNT]
                i -= 1
                key = keys[column, np.uint64(i)]
                reverse = right - votes_above > left + votes_above
                agreed = right - votes_above if reverse else left + votes_above
                if (
                    (agreed >= best * (1 - TIE))
                    & (key >> RANK_SHIFT != rank)
                    & (count_above >= _LEAST_ROWS)
                    & (count - count_above >= _LEAST_ROWS)
                ):
                    best, cuts.place[node, column], cuts.sides[column, start] = (
                        agreed,
                        i + 1,
                        reverse,
                    )
            if best > majority * (1 + TIE):
                cuts.score[node, column] = (best - majority) / minority


@kernel_with(allocates=False)
def _imitate_by_levels(
    frontier: Frontier, wanted: Bools, votes: Floats, totals: Floats, cuts: Cuts
) -> None:
    """Score the `wanted` pairs of node and categorical column. A level follows its majority."""
    keys, starts = frontier.keys, frontier.starts
    for node in range(len(wanted)):
        start, end = starts[node], starts[node + 1]
        heavier = int(totals[node, 1] >= totals[node, 0])
        majority, minority = totals[node, heavier], totals[node, 1 - heavier]
        for column in range(len(keys)):
            if not wanted[node, column]:
                continue
            i, level, agreed, n_errors = start, 0, 0.0, 0.0
            while i < end and keys[column, i] >> RANK_SHIFT != MISSING:
                rank = keys[column, i] >> RANK_SHIFT
                lead = weight = count = count_right = 0.0
                while i < end and keys[column, i] >> RANK_SHIFT == rank:
                    position = keys[column, i] & POSITION
                    lead += votes[position, WEIGHT]
                    weight += abs(votes[position, WEIGHT])
                    count += votes[position, COUNT]
                    count_right += (votes[position, WEIGHT] > 0) * votes[position, COUNT]
                    i += 1
                side = int(lead > 0) if abs(lead) > weight * TIE else heavier
                cuts.sides[column, start + level] = side if weight > 0 else UNDECIDED
                agreed += (weight + abs(lead)) / 2
                n_errors += count - count_right if side else count_right
                level += 1
            if n_errors >= _LEAST_ERRORS and agreed > majority * (1 + TIE):
                cuts.score[node, column] = (agreed - majority) / minority
