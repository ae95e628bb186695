"""Random forests as scikit-learn estimators."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core import expressing
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.expressing import Answer, Row
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.forest.grower import TreeSettings
from circumflex.learners.forest.growth import ForestGrowth, ShuffleLosses, Votes
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.stored import Trees, tree_contributions

_MOST_CLASSES_SHOWN = 20

_CELLS_AT_ONCE = 4_000_000


class RandomForest(Learner):
    """What the forests of every outcome share. A weight is a row's relative chance of a draw."""

    importance_is_held_out = True

    n_trees: int = parameter(500, "Number of trees", low=1, high=1_000_000)
    mtry: int | None = parameter(None, "Number of columns drawn at each split", int, low=1)
    min_node_size: int | None = parameter(
        None,
        "Nodes with no more rows are not split: 1 for classes, 5 for numbers, 15 for survival",
        int,
        low=1,
    )
    split_rule: str | None = parameter(
        None,
        "The best cut of each column (gini for classes, variance for numbers, logrank for "
        "survival), or a random one",
        str,
        choices=("gini", "variance", "logrank", "extratrees"),
    )
    random_state: Any = parameter(0)

    shuffle_loss_: Floats | None
    mtry_: int
    min_node_size_: int
    n_rows_: int

    def importance(self) -> Floats | None:
        """How much worse a tree predicts its out-of-bag rows when a predictor is shuffled."""
        return self.shuffle_loss_

    def _settings(self, data: Dataset, majority_votes: bool = False) -> TreeSettings:
        if data.n_columns == 0:
            raise CircumflexError("A forest needs at least one predictor.")
        mtry, known = self.mtry or default_mtry(data), split_rules(data)
        if mtry > data.n_columns:
            note("mtry was above the number of columns, so every column was tried at each split.")
        return TreeSettings(
            int(min(mtry, data.n_columns)),
            int(min(self.min_node_size or default_node_size(data), len(data))),
            match_name("split_rule", self.split_rule or known[0], known) == "extratrees",
            majority_votes,
        )

    def _summary(self, counts: dict[str, str], last: dict[str, str]) -> str:
        """The printout, with a subclass's own `counts` of the rows, and its `last` lines."""
        facts = {
            "Type of random forest": self.outcome_.task,
            "Number of trees": f"{self.n_trees:,}",
            "Sample size": f"{self.n_rows_:,}",
            **counts,
            "Columns tried at each split": f"{self.mtry_:,} of {self.n_features_in_:,}",
            "Target node size": f"{self.min_node_size_:,}",
            **last,
        }
        return "\n".join(f"{name + ':':<31}{value}" for name, value in facts.items())


class Forest(RandomForest):
    """A random forest whose answer is the mean of its trees'."""

    majority_votes: bool = parameter(False)

    trees_: Trees
    impurity_decrease_: Floats
    split_rule_: str
    oob_error_: float
    oob_r2_: float
    oob_confusion_: Ints | None

    def growth(self, data: Dataset, options: FitOptions) -> ForestGrowth:
        """The source of this forest's trees, for those who need its answers but not the forest."""
        return ForestGrowth(data, self._settings(data, bool(self.majority_votes)), options)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        growth = self.growth(data, options)
        votes = Votes(data, data.outcome)
        parts, gains = [], np.zeros(data.n_columns)
        losses = ShuffleLosses(data, self.n_trees, options.seed)
        for batch in growth.batches(self.n_trees):
            losses.add(batch.trees, batch.in_bag)
            votes.add(batch.trees, 0, len(batch.trees), batch.in_bag)
            parts.append(batch.trees)
            gains += batch.gains
        self.trees_ = Trees.join(parts)
        self.impurity_decrease_ = np.maximum(gains, 0) / self.n_trees
        self.shuffle_loss_ = losses.by_column()
        self.mtry_ = growth.settings.mtry
        self.min_node_size_ = self.min_node_size or default_node_size(data)
        self.split_rule_ = "extratrees" if growth.settings.random_cuts else split_rules(data)[0]
        self.n_rows_ = len(data)
        self._score_out_of_bag(data, votes)

    def predict_dataset(self, data: Dataset) -> Prediction:
        votes = Votes(data, self.outcome_)
        votes.add(self.trees_, 0, len(self.trees_))
        return votes.prediction()

    def express(self, row: Row) -> Answer:
        expresser, n_trees = TreeExpresser(self.trees_, row.values), len(self.trees_)
        if self.outcome_.n_classes == 2:
            # One walk of the trees serves both classes.
            (votes,) = expresser.outputs([1])
            return row.answer([expressing.clip(n_trees - votes, 0) / n_trees, votes / n_trees])
        sums = expresser.outputs(range(max(self.outcome_.n_classes, 1)))
        return row.answer([each / n_trees for each in sums])

    @property
    def tree_steps(self) -> float:
        return self.trees_.steps_per_row

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        """Exact Shapley values, where the prediction is a plain sum of the trees."""
        if self.outcome_.kind != "regression":
            return None
        return tree_contributions(self.trees_, x, background, weights, players) / len(self.trees_)

    def describe(self) -> str:
        facts = {"Split rule": self.split_rule_}
        if math.isnan(self.oob_error_):
            facts["OOB error"] = "not estimated (the rows are grouped, or none was left out)"
        elif self.outcome_.classes:
            facts["OOB estimate of error rate"] = f"{self.oob_error_:.2%}"
        else:
            facts["OOB mean of squared residuals"] = f"{self.oob_error_:.6g}"
            facts["OOB variance explained"] = f"{self.oob_r2_:.2%}"
        lines = [self._summary({}, facts)]
        if self.oob_confusion_ is not None:
            lines += ["", "OOB confusion matrix (rows are observed):", self._confusion_text()]
        return "\n".join(lines)

    def check_state(self) -> None:
        require(len(self.trees_), "the trees")
        require(self.n_features_in_ == len(self.columns_), "the number of columns")
        self.trees_.check_sums(self.n_features_in_, max(self.outcome_.n_classes, 1))
        for sizes in (self.impurity_decrease_, self.shuffle_loss_):
            require(sizes is None or sizes.shape == (self.n_features_in_,), "the importance")

    def _score_out_of_bag(self, data: Dataset, votes: Votes) -> None:
        self.oob_error_ = self.oob_r2_ = math.nan
        self.oob_confusion_ = None
        weights = data.weights_or_ones * (votes.voters > 0)
        # A tree has seen other rows of an out-of-bag row's group, which would flatter it.
        if data.kept_whole is not None or not weights.any():
            return
        scored = weights > 0
        y, predicted, weights = data.y[scored], votes.prediction().values[scored], weights[scored]
        n_classes = data.outcome.n_classes
        if n_classes:
            self.oob_error_ = float(np.average(y != predicted, weights=weights))
            if n_classes <= _MOST_CLASSES_SHOWN:
                cells = np.bincount(y * n_classes + predicted.astype(int), minlength=n_classes**2)
                self.oob_confusion_ = cells.reshape(n_classes, n_classes)
            return
        self.oob_error_ = float(np.average((y - predicted) ** 2, weights=weights))
        variance = float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
        self.oob_r2_ = 1 - self.oob_error_ / variance if variance else math.nan

    def _confusion_text(self) -> str:
        labels = [str(label) for label in self.outcome_.classes]
        table = pd.DataFrame(self.oob_confusion_, index=labels, columns=labels)
        errors = 1 - np.diag(table) / table.sum(axis=1)
        table.insert(len(labels), "class error", errors, allow_duplicates=True)
        return str(table.to_string(float_format="{:.3f}".format))


@storable("forest_classifier")
class ForestClassifier(Classifier, Forest):
    """A random forest for classes.

    >>> ForestClassifier(50).fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[8.5]])
    array(['b'], dtype='<U1')
    """


@storable("forest_regressor")
class ForestRegressor(Forest):
    """A random forest for numbers.

    >>> ForestRegressor(50).fit([[0], [1], [2]], [4.0, 4.0, 4.0]).predict([[5]])
    array([4.])
    """


@storable("quantile_forest")
class QuantileForest(ForestRegressor):
    """Regression trees, each of which answers with the outcome of one training row of its leaf.

    A row's quantiles are those of the trees' answers.
    """

    task = "quantiles"
    holds_rows = "the outcomes in the forest's leaves"

    def learn(self, data: Dataset, options: FitOptions) -> None:
        growth, rng = self.growth(data, options), np.random.default_rng(options.seed)
        batches = growth.batches(self.n_trees)
        self.trees_ = Trees.join([_with_drawn_outcomes(each.trees, data, rng) for each in batches])
        self.impurity_decrease_, self.shuffle_loss_ = np.zeros(data.n_columns), None
        self.mtry_, self.min_node_size_ = growth.settings.mtry, growth.settings.min_node_size
        self.split_rule_, self.n_rows_ = self.split_rule or "variance", len(data)
        self.oob_error_, self.oob_r2_, self.oob_confusion_ = math.nan, math.nan, None

    def predict_dataset(self, data: Dataset) -> Prediction:
        levels, step = self.outcome_.quantiles or 0.5, _CELLS_AT_ONCE // len(self.trees_)
        parts = []
        for first in range(0, len(data), step):
            answers = self.trees_.values[self.trees_.leaves(data.x[first : first + step])]
            parts.append(np.quantile(answers, levels, axis=0).T)
        return self.outcome_.from_numbers(np.concatenate(parts).reshape(len(data), -1))

    def express(self, row: Row) -> Answer:
        answers = TreeExpresser(self.trees_, row.values).each(self.trees_.values)
        levels = self.outcome_.quantiles or (0.5,)
        return row.answer([expressing.quantile(answers, level) for level in levels])


def _with_drawn_outcomes(trees: Trees, data: Dataset, rng: np.random.Generator) -> Trees:
    """Each leaf gets the outcome of one of its rows, drawn by weight."""
    values: Floats = trees.values.copy()
    for leaves in trees.leaves(data.x):
        with np.errstate(divide="ignore"):
            order = np.argsort(rng.exponential(size=len(data)) / data.weights_or_ones)
        reached, first = np.unique(leaves[order], return_index=True)
        values[reached] = data.y[order[first]]
    return replace(trees, values=values)


def default_mtry(data: Dataset) -> int:
    """Breiman's choice: a third of the columns for numbers, and otherwise their square root."""
    root = data.outcome.task in ("classification", "survival")
    return max(1, math.isqrt(data.n_columns) if root else data.n_columns // 3)


def default_node_size(data: Dataset) -> int:
    return {"classification": 1, "survival": 15}.get(data.outcome.task, 5)


def split_rules(data: Dataset) -> tuple[str, str]:
    """The rules that suit the outcome, the default first."""
    best = {"classification": "gini", "survival": "logrank"}.get(data.outcome.task, "variance")
    return best, "extratrees"
