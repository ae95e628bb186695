"""Conditional inference trees (Hothorn, Hornik and Zeileis 2006)."""

from __future__ import annotations

from itertools import islice

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.state import storable
from circumflex.learners.trees.association import associations
from circumflex.learners.trees.base import MOST_NODES_PRINTED, TreeLearner, Visit
from circumflex.learners.trees.choosing import take_best
from circumflex.learners.trees.frontier import COUNT, RISK, TARGET, Cuts, Frontier
from circumflex.learners.trees.growing import Grower, Nodes, Splits
from circumflex.learners.trees.tree import Tree

_LEAST_SHARE = 0.01


class InferenceTree(TreeLearner):
    """Splits on the predictor most associated with the outcome, while 1 - p > `min_criterion`."""

    cut_midway = False

    criteria_: Floats

    def __init__(
        self,
        min_criterion: float = 0.95,
        min_split: int = 20,
        min_bucket: int = 7,
        max_depth: int = 100,
    ) -> None:
        self.min_criterion, self.max_depth = min_criterion, max_depth
        self.min_split, self.min_bucket = min_split, min_bucket

    def grow(self, data: Dataset) -> Tree:
        """A tree to prune at `min_criterion` or more."""
        tree, criteria = InferenceGrower(data, self).grow(self.max_depth)
        own = np.zeros(len(tree))
        own[tree.is_split] = criteria
        tree.set_strength(own)
        self.criteria_ = own
        return tree

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.tree_ = self.grow(data)

    def describe(self) -> str:
        n_leaves = int((~self.tree_.is_split).sum())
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
class InferenceClassifier(ClassifierMixin, InferenceTree):
    """A conditional inference tree for classes."""


@storable("inference_regressor")
class InferenceRegressor(RegressorMixin, InferenceTree):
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
        self.n_levels = data.n_levels * self.is_category

    def may_split(self, nodes: Nodes) -> Bools:
        fewest = max(self.settings.min_split, 2 * self.settings.min_bucket)
        varies: Bools = nodes.sizes[:, RISK] > 1e-20 * self.root_risk
        return varies & (nodes.sizes[:, COUNT] >= fewest)

    def split(self, frontier: Frontier, nodes: Nodes, node_of: Ints) -> Splits:
        statistics, freedom = associations(frontier, self.n_levels, self.n_classes)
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

    def best_cuts(self, frontier: Frontier, nodes: Nodes, node_of: Ints, wanted: Bools) -> Cuts:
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
            better = scores > best.score * (1 + 1e-11)
            best.score[better], best.place[better] = scores[better], cuts.place[better]
            if self.most_levels:
                np.copyto(best.sides, cuts.sides, where=better[node_of].T)
        return best
