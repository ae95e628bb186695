"""Conditional inference trees and forests, in which a permutation test picks each split's column.

They follow Hothorn, Hornik and Zeileis (2006), Hothorn and others (2004), and Strobl and others
(2007).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy import special

from circumflex.core import expressing
from circumflex.core.arrays import Bools, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.expressing import Answer, Row
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.compiled import kernel, kernel_with
from circumflex.learners.lanes import N_LANES, gather, in_lane, load, spread, store, where
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.frontier import (
    COUNT,
    RISK,
    TARGET,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
    keys_for_roots,
)
from circumflex.learners.trees.growing import Grower, NodeTotals, Splits, take_best
from circumflex.learners.trees.stored import offsets
from circumflex.learners.trees.tree import MOST_NODES_PRINTED, Tree, TreeLearner, Visit
from circumflex.resampling.drawing import bootstrap_counts

#: The least share of a node's rows on either side of a cut.
_LEAST_SHARE = 0.01
#: What a test must exceed for a split: the square of the normal distribution's 90% point.
_LEAST_STATISTIC = 1.2815515655446004**2
_CELLS_PER_BATCH = 1 << 19
_ROUNDING = 1e-13


class InferenceTree(TreeLearner):
    """Splits on the predictor most associated with the outcome, while 1 - p > `min_criterion`."""

    cut_midway = False

    min_criterion: float = parameter(0.95, "What 1 - p must exceed for a split", low=0, high=1)
    min_split: int = parameter(20, "Fewest rows in a node to split", low=1)
    min_bucket: int = parameter(7, "Fewest rows in a leaf", low=1)
    max_depth: int = parameter(100, "Most splits between the root and a leaf", low=1, high=100)

    criteria_: Floats

    def grow(self, data: Dataset) -> Tree:
        """A tree to prune at `min_criterion` or more."""
        tree, criteria = InferenceGrower(data, self).grow(self.max_depth)
        own = np.zeros(len(tree))
        own[tree.nodes.is_split] = criteria
        self.criteria_ = own
        return tree.with_strength(own)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.tree_ = self.grow(data)

    def describe(self) -> str:
        n_leaves = int((~self.tree_.nodes.is_split).sum())
        heading = (
            f"Conditional inference tree for {self.outcome_.name}, with "
            f"{count(n_leaves, 'terminal node')} (*)\n"
        )
        visits = enumerate(islice(self._preorder(), MOST_NODES_PRINTED), start=1)
        return "\n".join(
            [heading, *(self._line(*each) for each in visits), *self._left_unprinted()]
        )

    def _line(self, number: int, visit: Visit) -> str:
        node = self._tree_node(visit)
        value = f"{node.value:.7g}" if node.shares is None else str(node.value)
        test = (
            " *" if node.is_leaf else f"; splits with criterion = {self.criteria_[visit.node]:.3f}"
        )
        return f"{'  ' * visit.depth}{number}) {node.rule}: n = {node.n_rows}, {value}{test}"


@storable("inference_classifier")
class InferenceClassifier(Classifier, InferenceTree):
    """A conditional inference tree for classes."""


@storable("inference_regressor")
class InferenceRegressor(InferenceTree):
    """A conditional inference tree for a number.

    >>> x = np.arange(30.0)[:, None]
    >>> InferenceRegressor().fit(x, 1.0 * (x[:, 0] > 14)).predict([[14], [14.1]]).tolist()
    [0.0, 1.0]
    """


class InferenceGrower(Grower):
    """Grows a tree that can be pruned at the `min_criterion` of `settings`, or more."""

    cut_midway = False

    def __init__(self, data: Dataset, settings: InferenceTree) -> None:
        super().__init__(data)
        self.settings = settings
        self.n_levels = np.where(self.is_category, data.n_levels, 0)

    def may_split(self, nodes: NodeTotals) -> Bools:
        fewest = max(self.settings.min_split, 2 * self.settings.min_bucket)
        varies: Bools = nodes.sizes[:, RISK] > 1e-20 * self.root_risk
        return varies & (nodes.sizes[:, COUNT] >= fewest)

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        statistics, freedom = _associations(frontier, self.n_levels, self.n_classes)
        chance = special.chdtrc(freedom.clip(1), statistics)
        # Sidak's form of the Bonferroni adjustment, as in R's party.
        criteria = (1 - chance) ** len(self.n_levels)
        wanted = criteria > self.settings.min_criterion
        cuts = self.best_cuts(frontier, nodes, node_of, wanted)
        # Where p is too small for a float, the statistic still tells the columns apart.
        evidence = np.where(chance > 0, -np.log(chance.clip(1e-320)), 1000 + statistics)
        chosen, _ = take_best(evidence * (cuts.score > 0), np.zeros(len(wanted)), 1)
        scores = np.take_along_axis(criteria, chosen.clip(0), axis=1)
        return self.splits_by(frontier, node_of, cuts, chosen, scores)

    def best_cuts(
        self, frontier: Frontier, nodes: NodeTotals, node_of: Ints, wanted: Bools
    ) -> Cuts:
        """The cut with the largest standardised difference, in the mean or in any one class."""
        least = np.maximum(self.settings.min_bucket, _LEAST_SHARE * nodes.sizes[:, COUNT])
        if self.n_classes <= 2:
            return self.cuts_by_mean(frontier, wanted, least)
        best = Cuts.blank(frontier)
        shares: Floats = nodes.values / nodes.values.sum(axis=1, keepdims=True)
        for code, variance in enumerate((shares * (1 - shares)).T):
            amounts = frontier.amounts.copy()
            amounts[:, TARGET] = amounts[:, TARGET] == code
            varies = wanted & (variance > 0)[:, None]
            cuts = self.cuts_by_mean(frontier._replace(amounts=amounts), varies, least)
            scores = cuts.score / variance.clip(1e-300)[:, None]
            better = scores > best.score * (1 + TIE)
            best.score[better], best.place[better] = scores[better], cuts.place[better]
            if self.most_levels:
                np.copyto(best.sides, cuts.sides, where=better[node_of].T)
        return best


class InferenceForest(Learner):
    """The average of deep conditional inference trees, each grown on a bootstrap sample."""

    takes_missing_values = True

    mtry: int = parameter(5, "Number of predictors tested at each split", low=1)
    n_trees: int = parameter(500, "Number of trees", low=1, high=1_000_000)
    min_split: int = parameter(20, "Fewest rows in a node to split", low=1)
    min_bucket: int = parameter(7, "Fewest rows in a leaf", low=1)
    random_state: Any = parameter(0)

    #: Each holds the trees that grew side by side.
    batches_: list[Tree]

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.batches_ = list(self.grow(data, options.seed))

    def grow(self, data: Dataset, seed: int) -> Iterator[Tree]:
        """The trees, as many at a time as stay in the cache."""
        settings = InferenceTree(0.0, self.min_split, self.min_bucket)
        grower = _ForestGrower(data, settings, self.mtry, np.random.default_rng(seed))
        at_once = max(1, _CELLS_PER_BATCH // grower.own_x.size)
        for first in range(0, self.n_trees, at_once):
            grower.n_trees = min(at_once, self.n_trees - first)
            yield grower.grow(settings.max_depth)[0]

    def predict_dataset(self, data: Dataset) -> Prediction:
        return pool_leaves(self.batches_, data)

    def express(self, row: Row) -> Answer:
        n_classes, sums = self.outcome_.n_classes, []
        for batch in self.batches_:
            answers = (
                batch.value[:, :n_classes] / batch.weight[:, None] if n_classes else batch.value
            )
            expresser = TreeExpresser(batch.nodes, row.values, cut_midway=False)
            sums.append([expresser.sum(each) for each in answers.T])
        n_trees = sum(len(batch.nodes) for batch in self.batches_)
        return row.answer([expressing.total(each) / n_trees for each in zip(*sums, strict=True)])

    def describe(self) -> str:
        n_leaves = sum(int((~batch.nodes.is_split).sum()) for batch in self.batches_)
        n_columns = len(self.columns_)
        return (
            f"Conditional inference forest for {self.outcome_.name}\n"
            f"{count(self.n_trees, 'tree')}, with {n_leaves / self.n_trees:.1f} leaves on average\n"
            f"Each split tests {min(self.mtry, n_columns)} of {count(n_columns, 'predictor')}"
        )

    def check_state(self) -> None:
        n_trees = sum(len(batch.nodes) for batch in self.batches_)
        require(n_trees == self.n_trees > 0, "the number of trees")
        for batch in self.batches_:
            batch.check_sizes(len(self.columns_), self.outcome_.n_classes)


@storable("inference_forest_classifier")
class InferenceForestClassifier(Classifier, InferenceForest):
    """A conditional inference forest for classes."""


@storable("inference_forest_regressor")
class InferenceForestRegressor(InferenceForest):
    """A conditional inference forest for a number.

    >>> x = np.arange(100.0)[:, None]
    >>> InferenceForestRegressor().fit(x, 1.0 * (x[:, 0] > 49)).predict([[9], [90]]).tolist()
    [0.0, 1.0]
    """


def pool_leaves(batches: Iterable[Tree], data: Dataset) -> Prediction:
    """The average, over the trees, of the mean or the class shares of each row's leaf."""
    n_classes = data.outcome.n_classes
    pooled, n_trees = np.zeros((len(data), n_classes or 1)), 0
    for batch in batches:
        answers = batch.value[:, :n_classes] / batch.weight[:, None] if n_classes else batch.value
        n_trees += len(batch.nodes)
        for some in blocks(len(batch.nodes), pooled.size, _CELLS_PER_BATCH):
            # Tree by tree, so that a row's sum is rounded the same way among any other rows.
            for each in answers.take(batch.nodes.leaves(data.x, some.start, some.stop), axis=0):
                pooled += each
    if n_classes:
        return Prediction.from_probabilities(pooled / pooled.sum(axis=1, keepdims=True))
    return Prediction(pooled[:, 0] / n_trees)


class _ForestGrower(InferenceGrower):
    """Grows `n_trees` at a time. `own_x` and `own_table` are the rows that each one samples."""

    n_trees = 1

    def __init__(
        self, data: Dataset, settings: InferenceTree, mtry: int, rng: np.random.Generator
    ) -> None:
        super().__init__(data, settings)
        self.mtry, self.rng = min(mtry, data.n_columns), rng
        self.own_x, self.own_table = self.x, self.table
        self.is_complete_number = self.is_number & ~np.isnan(self.x).any(axis=0)
        self.others = np.flatnonzero(~self.is_complete_number)

    def roots(self) -> tuple[Ints, Ints, Ints]:
        """Draw each tree's bootstrap sample, and stack the samples as this grower's rows."""
        n_rows, n_trees = len(self.own_x), self.n_trees
        # Each copy of a training row has its own chance.
        copies = offsets(self.own_table[:, COUNT].astype(np.int64))
        counts = bootstrap_counts(copies[-1], n_trees, self.rng)
        counts = np.add.reduceat(counts, copies[:-1], axis=1).ravel()
        drawn = np.flatnonzero(counts)
        root_of, rows = np.divmod(drawn, n_rows)
        self.x, self.table = self.own_x.take(rows, axis=0), self.own_table.take(rows, axis=0)
        self.table[:, WEIGHT] *= counts[drawn] / self.table[:, COUNT]
        self.table[:, COUNT] = counts[drawn]
        self.other_x = self.x[:, self.others]
        positions = np.full((n_trees, n_rows), -1)
        positions[root_of, rows] = np.arange(len(rows))
        return np.arange(len(rows)), root_of, keys_for_roots(self.keys, positions)

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        drawn = self._draw(len(nodes.sizes), len(frontier.keys), self.mtry)
        evidence = self._evidence(frontier, drawn & self.may_split(nodes)[:, None])
        floors = np.full(len(drawn), _LEAST_STATISTIC)
        chosen, scores = take_best(evidence, floors, 1)
        cuts = self.best_cuts(frontier, nodes, node_of, np.arange(drawn.shape[1]) == chosen)
        stuck = (chosen[:, 0] >= 0) & ~cuts.score.any(axis=1)
        if stuck.any():
            # The best column has no cut with enough rows on each side, so the others get a turn.
            others = (evidence > _LEAST_STATISTIC) & stuck[:, None]
            more = self.best_cuts(frontier, nodes, node_of, others)
            cuts.place[stuck] = more.place[stuck]
            if self.most_levels:
                np.copyto(cuts.sides, more.sides, where=stuck[node_of])
            chosen[stuck] = take_best(evidence * (more.score > 0), floors, 1)[0][stuck]
        return self.splits_by(frontier, node_of, cuts, chosen, scores)

    def _draw(self, n_draws: int, n_items: int, size: int) -> Bools:
        """(draws, items), with a random `size` of the items marked in each row."""
        if size == n_items:
            return np.ones((n_draws, n_items), bool)
        keys = self.rng.random((n_draws, n_items))
        return keys <= np.partition(keys, size - 1, axis=1)[:, size - 1, None]

    def _evidence(self, frontier: Frontier, drawn: Bools) -> Floats:
        """The chi-squared statistic, on one degree of freedom, of each drawn column."""
        evidence = np.zeros(drawn.shape)
        columns = np.zeros(drawn.shape[1] + N_LANES, np.int64)
        sums, weights = np.empty(N_LANES * self.n_classes), np.empty(self.n_classes)
        _test_numbers(frontier, drawn & self.is_complete_number, columns, sums, weights, evidence)
        if (wanted := drawn[:, self.others]).any():
            levels = self.n_levels[self.others]
            tests = _associations(frontier._replace(x=self.other_x), levels, self.n_classes)
            statistics, freedom = tests[0] * wanted, tests[1]
            # By way of the p-value, so that a category gains nothing from its number of levels.
            wider = wanted & (freedom > 1)
            chance = special.chdtrc(freedom[wider], statistics[wider])
            statistics[wider] = np.minimum(special.ndtri(chance / 2) ** 2, statistics[wider])
            evidence[:, self.others] = statistics
        return evidence


@kernel_with(allocates=False)
def _test_numbers(
    frontier: Frontier,
    wanted: Bools,
    columns: Ints,
    sums: Floats,
    weights: Floats,
    statistics: Floats,
) -> None:
    """Test the `wanted` pairs of node and column, which is a number that is never missing.

    A statistic is n - 1 times the squared correlation with the outcome, or with the class for which
    that is largest. `sums` and `weights` are room for each class's, and `columns` for a node's own.
    """
    x, starts, rows, amounts = frontier.x, frontier.starts, frontier.rows, frontier.amounts
    width = x.shape[1]
    for node in range(len(wanted)):
        n_drawn = 0
        for column in range(width):
            columns[n_drawn] = column
            n_drawn += wanted[node, column]
        for first in range(0, n_drawn, N_LANES):
            own = load(columns, first)
            origin = gather(x, rows[starts[node]] * width, own)
            total = squares = products = explained = spread(0.0)
            n = weight = y_squares = 0.0
            for code in range(len(weights)):
                weights[code] = 0.0
                store(sums, code * N_LANES, total)
            for i in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                w, y = amounts[i, WEIGHT], amounts[i, TARGET]
                n, weight, y_squares = n + amounts[i, COUNT], weight + w, y_squares + w * y * y
                values = gather(x, rows[i] * width, own) - origin
                part = values * w
                total, squares, products = (
                    total + part,
                    squares + part * values,
                    products + part * y,
                )
                if len(weights):
                    weights[np.uint32(y)] += w
                    store(sums, np.uint32(y) * N_LANES, load(sums, np.uint32(y) * N_LANES) + part)
            if not len(weights):
                # A numeric target is already centred on its node's mean.
                explained = products * products / y_squares
            for code in range(len(weights)):
                if 0 < weights[code] < weight * (1 - TIE):
                    share = weights[code] / weight
                    excess = load(sums, code * N_LANES) - total * share
                    between = excess * excess / (weights[code] * (1 - share))
                    explained = where(between > explained, between, explained)
            varied = squares - total * total / weight
            found = where(varied > squares * _ROUNDING, explained * (n - 1) / varied, 0.0)
            for lane in range(N_LANES if first + N_LANES < n_drawn else n_drawn - first):
                statistics[node, columns[first + lane]] = in_lane(found, lane)


def _associations(frontier: Frontier, n_levels: Ints, n_classes: int) -> tuple[Floats, Floats]:
    """(nodes, columns) of chi-squared statistics, and of their degrees of freedom.

    Each statistic is (n - 1) times a squared correlation, or a sum of squared canonical ones.
    Rows count by their weights within it, and n counts those that have a value.
    """
    shape = len(frontier.starts) - 1, len(n_levels)
    statistics, freedom = np.zeros(shape), np.zeros(shape)
    values = np.empty(len(frontier.rows))
    for column, size in enumerate(n_levels.tolist()):
        np.take(frontier.x[:, column], frontier.rows, out=values)
        cells = np.zeros((max(size, 1), max(n_classes, 1), 6))
        found = _test(values, frontier.starts, frontier.amounts, size > 0, n_classes > 0, cells)
        statistics[:, column], freedom[:, column] = found
    return statistics, freedom


@kernel
def _test(
    values: Floats, starts: Ints, amounts: Floats, by_level: bool, by_class: bool, cells: Floats
) -> Floats:
    """`cells[level, class]` gathers the weight, and the sums of x, y, xx, yy and xy."""
    found = np.zeros((2, len(starts) - 1))
    level_sums, class_sums = np.empty((len(cells), 6)), np.empty((cells.shape[1], 6))
    total = np.empty(6)
    for node in range(len(starts) - 1):
        cells[:] = level_sums[:] = class_sums[:] = total[:] = 0.0
        n, origin = 0.0, np.nan
        for i in range(starts[node], starts[node + 1]):
            if np.isnan(values[i]):
                continue
            origin = values[i] if np.isnan(origin) else origin
            w, x, y = amounts[i, WEIGHT], values[i] - origin, amounts[i, TARGET]
            level, code = int(values[i]) if by_level else 0, int(y) if by_class else 0
            n += amounts[i, COUNT]
            for at, amount in enumerate((w, w * x, w * y, w * x * x, w * y * y, w * x * y)):
                cells[level, code, at] += amount
                level_sums[level, at] += amount
                class_sums[code, at] += amount
                total[at] += amount
        if n < 2:
            continue
        x_squares = total[3] - total[1] ** 2 / total[0]
        y_squares = total[4] - total[2] ** 2 / total[0]
        if x_squares <= _ROUNDING * total[3] or y_squares <= _ROUNDING * total[4]:
            continue
        y_between, n_present_levels = _between(level_sums, total, 2)
        x_between, n_present_classes = _between(class_sums, total, 1)
        if by_level and by_class:
            share = -1.0
            for level in range(len(cells)):
                for code in range(cells.shape[1]):
                    if cells[level, code, 0] > 0:
                        margins = level_sums[level, 0] * class_sums[code, 0]
                        share += cells[level, code, 0] ** 2 / margins
        elif by_level or by_class:
            share = y_between / y_squares if by_level else x_between / x_squares
        else:
            share = (total[5] - total[1] * total[2] / total[0]) ** 2 / (x_squares * y_squares)
        found[0, node] = (n - 1) * max(share, 0.0)
        found[1, node] = max(n_present_levels - 1, 1) * max(n_present_classes - 1, 1)
    return found


@kernel_with(inner=True)
def _between(groups: Floats, total: Floats, at: int) -> tuple[float, int]:
    """The sum of squares between the groups that have weight, and how many those are."""
    squares, n_groups = -(total[at] ** 2) / total[0], 0
    for group in range(len(groups)):
        if groups[group, 0] > 0:
            squares += groups[group, at] ** 2 / groups[group, 0]
            n_groups += 1
    return squares, n_groups
