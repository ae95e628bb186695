"""Classification and regression trees, with the answers and printout of R's rpart."""

from __future__ import annotations

from itertools import islice

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import FitOptions
from circumflex.core.state import require, storable
from circumflex.learners.trees.base import MOST_NODES_PRINTED, TreeLearner, Visit
from circumflex.learners.trees.cart_growing import CartGrower
from circumflex.learners.trees.frontier import TIE
from circumflex.learners.trees.tree import Tree


class Cart(TreeLearner):
    """A tree grown by Gini impurity or by squared error, and pruned at `cp`.

    `min_split` and `min_bucket` count rows, whatever their weights. Given one of them, the other
    is three times or a third of it; given neither, they are 20 and 7.
    """

    cut_midway = True

    importance_: Floats

    def __init__(
        self,
        cp: float = 0.01,
        min_split: int | None = None,
        min_bucket: int | None = None,
        max_depth: int = 30,
    ) -> None:
        self.cp = cp
        self.min_split = min_split
        self.min_bucket = min_bucket
        self.max_depth = max_depth

    def grow(self, data: Dataset, guests: Floats | None = None) -> tuple[Tree, Floats]:
        """A tree to prune at `cp` or more, and its rules' gains. See `CartGrower` for `guests`."""
        min_split = self.min_split or (3 * self.min_bucket if self.min_bucket else 20)
        min_bucket = self.min_bucket or max(1, round(min_split / 3))
        return CartGrower(data, self.cp, min_split, min_bucket, guests).grow(self.max_depth)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        grown, gains = self.grow(data)
        self.tree_, kept = grown.pruned(self.cp)
        credit = np.bincount(self.tree_.column, gains[kept], minlength=data.n_columns)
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
            f"{self.tree_.risk[visit.node]:.7g} {value}{' *' * node.is_leaf}"
        )


@storable("cart_classifier")
class CartClassifier(ClassifierMixin, Cart):
    """A classification tree.

    >>> CartClassifier(min_split=2).fit([[1], [2], [8], [9]], list("aabb")).predict([[4.9], [5]])
    array(['a', 'b'], dtype='<U1')
    """


@storable("cart_regressor")
class CartRegressor(RegressorMixin, Cart):
    """A regression tree.

    >>> CartRegressor(min_bucket=1).fit([[1], [2], [8], [9]], [1, 2, 7, 8]).predict([[3]])
    array([1.5])
    """


def cp_table(tree: Tree, cp: float) -> pd.DataFrame:
    """The cp table of a tree that was grown for `cp`."""
    parents = np.flatnonzero(tree.is_split & (tree.strength > cp))
    parents = parents[np.argsort(-tree.strength[parents], kind="stable")]
    child = tree.child[parents]
    removed = np.r_[0, np.cumsum(tree.risk[parents] - tree.risk[child] - tree.risk[child + 1])]
    bars = np.r_[tree.strength[parents], cp]
    n_splits = np.flatnonzero(np.r_[True, bars[1:] < bars[:-1] * (1 - TIE)])
    n_splits = np.union1d(n_splits, [len(parents)])
    error = np.maximum(1 - removed[n_splits] / (tree.risk[0] or 1.0), 0)
    return pd.DataFrame({"CP": bars[n_splits], "nsplit": n_splits, "rel error": error})
