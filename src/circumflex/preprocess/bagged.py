"""Imputation by bagged trees."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import Parameter
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.preprocess.base import divisors, means
from circumflex.preprocess.imputers import ADD_INDICATOR, Imputer
from circumflex.resampling.drawing import bootstrap_counts

if TYPE_CHECKING:
    from circumflex.learners.trees.stored import Trees

# Together these bound a tree's time and the size of a saved model.
_MOST_LEAVES = 256
_MOST_ROWS = 10_000
_MOST_PREDICTORS = 100
_LEAST_LEAF = 5
_BLOCK_ROWS = 20_000


@storable("bag_impute")
@dataclass(eq=False)
class BagImpute(Imputer):
    """Fills a gap with what `n_trees` bagged trees predict from the row's other columns.

    Only a column with gaps in the training rows gets trees, unless `only` names it or the table
    is narrow. The trees see the typical value in place of another gap.
    """

    name = "bagImpute"
    options = (Parameter("n_trees", 10, "Number of trees per column", int, low=1), ADD_INDICATOR)

    n_trees: int = 10

    means_: Floats = field(init=False, repr=False)
    divisors_: Floats = field(init=False, repr=False)
    trees_: dict[int, Trees] = field(init=False, repr=False)

    def way(self) -> str:
        return f"by {count(self.n_trees, 'bagged tree')}"

    def learn(self, data: Dataset, seed: int) -> None:
        super().learn(data, seed)
        self.means_, self.divisors_ = means(data.x), divisors(data.x)
        inputs = self._inputs(data.x)
        rng = np.random.default_rng(seed)
        narrow = self.only is not None or data.n_columns <= _MOST_PREDICTORS
        modelled = (self.fills_ if narrow else self.had_gaps_) & ~self.empty_
        self.trees_ = {
            column: self._grow(inputs, data.x[:, column], column, rng)
            for column in np.flatnonzero(modelled & (data.n_columns > 1)).tolist()
        }

    def estimate(self, x: Floats, gaps: Bools) -> Floats:
        inputs = self._inputs(x)
        filled = np.full(x.shape, np.nan)
        for column in self.trees_.keys() & np.flatnonzero(gaps.any(axis=0)).tolist():
            rows = np.flatnonzero(gaps[:, column])
            for block in np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS):
                trees = self.trees_[column]
                answers = trees.values.take(trees.leaves(inputs[block]).T)
                pooled = _commonest(answers) if self.labelled_[column] else answers.mean(axis=1)
                filled[block, column] = pooled
        return filled[gaps]

    def check_state(self) -> None:
        super().check_state()
        for column, trees in getattr(self, "trees_", {}).items():
            shapes = {self.means_.shape, self.divisors_.shape, self.typical_.shape}
            require(len(shapes) == 1 and 0 <= column < len(self.means_), "the imputed columns")
            require(len(trees), "the trees")
            trees.check_sums(len(self.means_), 1)

    def _inputs(self, x: Floats) -> Array:
        # Standardised, because the trees are grown in single precision.
        standard = (np.where(np.isnan(x), self.typical_, x) - self.means_) / self.divisors_
        return standard.clip(-1e30, 1e30).astype(np.float32)

    def _grow(self, inputs: Array, target: Floats, column: int, rng: np.random.Generator) -> Trees:
        # Imported here, so that the other imputers never wait for scikit-learn or numba.
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        from circumflex.learners.trees.stored import Trees

        known = np.flatnonzero(~np.isnan(target))
        others = _likeliest_predictors(inputs, column)
        labelled = self.labelled_[column]
        grower = DecisionTreeClassifier if labelled else DecisionTreeRegressor
        centre, unit = (0.0, 1.0) if labelled else (self.means_[column], self.divisors_[column])
        trees = []
        for _ in range(self.n_trees):
            stop_if_cancelled()
            counts = bootstrap_counts(len(known), 1, rng, min(len(known), _MOST_ROWS))[0]
            rows, copies = known[counts > 0], counts[counts > 0]
            grown = grower(
                min_samples_leaf=max(1, min(_LEAST_LEAF, len(rows) // 4)),
                max_leaf_nodes=_MOST_LEAVES,
                random_state=int(rng.integers(2**31)),
            ).fit(inputs[np.ix_(rows, others)], (target[rows] - centre) / unit, copies)
            tree, is_split = grown.tree_, grown.tree_.children_left >= 0
            outputs = tree.value[:, 0]
            answers = grown.classes_[outputs.argmax(axis=1)] if labelled else outputs[:, 0]
            # With `max_leaf_nodes` a tree grows best first, so a right child follows its left.
            columns = np.where(is_split, others[tree.feature.clip(0)], -1)
            jumps = np.where(is_split, tree.children_left - np.arange(tree.node_count), 0)
            values = np.where(is_split, tree.threshold, answers * unit + centre)
            trees.append(Trees(np.zeros(1, np.int64), columns, jumps, values))
        return Trees.join(trees)


def _likeliest_predictors(inputs: Array, column: int) -> Array:
    """The other columns or, of very many, those most correlated with `column`."""
    others = np.delete(np.arange(inputs.shape[1]), column)
    if len(others) <= _MOST_PREDICTORS:
        return others
    likeness = np.abs(inputs[:, column] @ inputs)[others]
    return np.sort(others[np.argsort(-likeness, kind="stable")[:_MOST_PREDICTORS]])


def _commonest(answers: Floats) -> Floats:
    """Each row's commonest value; of several, the least."""
    ordered = np.sort(answers, axis=1)
    votes = np.column_stack([(ordered == tree[:, None]).sum(axis=1) for tree in ordered.T])
    commonest: Floats = ordered[np.arange(len(ordered)), votes.argmax(axis=1)]
    return commonest
