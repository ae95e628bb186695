"""Stochastic gradient boosting (Friedman 2002), with the parameters and printout of R's gbm."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, blocks, dense_ranks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.shared_work import once
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.boosting.base import BoostedTrees, Loss, directions, weighted_rows
from circumflex.learners.boosting.bins import BinnedRows, binned
from circumflex.learners.boosting.few_splits import (
    NODE,
    BoostedRows,
    BoostingSettings,
    boost,
    make_scratch,
)
from circumflex.learners.boosting.libraries import LARGEST_STEP
from circumflex.learners.trees.stored import (
    COLUMN,
    MISSING_SIDE,
    N_RULE_FIELDS,
    Rules,
    Trees,
    offsets,
)

_MOST_COLUMNS_SHOWN = 10
_CELLS_PER_CALL = 5_000_000


class Boosting(BoostedTrees):
    """Boosted trees of `interaction_depth` splits each, on a random share of the rows."""

    n_trees: int = parameter(100, "Number of boosting rounds", low=1, high=1_000_000)
    interaction_depth: int = parameter(1, "Number of splits in each tree", low=1, high=10_000)
    shrinkage: float = parameter(0.1, "Learning rate", above=0, high=1)
    n_min_obs_in_node: int = parameter(10, "Least number of rows in a leaf", low=1)
    bag_fraction: float = parameter(0.5, "Share of rows drawn for each tree", above=0, high=1)
    random_state: Any = parameter(0)

    #: The fall in loss at each column's splits.
    gains_: Floats

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.loss_, table, rows = once(data, Boosting, lambda: _lay_out(data))
        rows = rows._replace(scores=rows.scores.copy())
        settings = self._settings(data, len(rows.copy_of))
        nodes = self._boost(table, rows, settings, options.seed)
        self.trees_, splits = _as_trees(nodes)
        self.gains_ = np.bincount(splits["column"], splits["gain"], data.n_columns).astype(float)
        if not len(splits):
            note("gbm found no split, so it predicts one value. Try a lower n_min_obs_in_node.")

    def importance(self) -> Floats:
        """Relative influence: each column's per cent of the gain from all splits."""
        return 100 * self.gains_ / (self.gains_.sum() or 1.0)

    def describe(self) -> str:
        losses = {"regression": "gaussian", "two classes": "bernoulli"}
        influence = pd.Series(self.importance(), [each.name for each in self.columns_])
        influence = influence[influence > 0].sort_values(ascending=False, kind="stable")
        lines = [
            "A gradient boosted model with "
            f"{losses.get(self.outcome_.kind, 'multinomial')} loss function.",
            f"{count(self.n_rounds_, 'iteration was', 'iterations were')} performed.",
            f"Of {count(self.n_features_in_, 'predictor')}, "
            f"{len(influence):,} had non-zero influence.",
        ]
        if len(influence):
            shown = influence.head(_MOST_COLUMNS_SHOWN).to_string(float_format="{:.2f}".format)
            lines += ["", "Relative influence (%):", shown]
        if len(influence) > _MOST_COLUMNS_SHOWN:
            lines.append(f"... and {len(influence) - _MOST_COLUMNS_SHOWN:,} more")
        return "\n".join(lines)

    def check_state(self) -> None:
        super().check_state()
        require(self.gains_.shape == (self.n_features_in_,), "the columns' gains")

    def _settings(self, data: Dataset, n_rows: int) -> BoostingSettings:
        n_drawn, least = max(1, int(n_rows * self.bag_fraction)), self.n_min_obs_in_node
        if n_drawn <= 2 * least + 1 and least > 1:
            least = max(1, n_drawn // 4)
            note(
                "There were too few rows for n_min_obs_in_node, so gbm lowered it to a quarter "
                "of the rows that each tree sees."
            )
        classifies = self.loss_.has_link
        signs = np.array(directions(data) or [0] * data.n_columns, np.int64)
        largest_step = LARGEST_STEP if classifies else np.inf
        return BoostingSettings(
            n_drawn, int(least), float(self.shrinkage), largest_step, classifies, signs
        )

    def _boost(
        self, table: BinnedRows, rows: BoostedRows, settings: BoostingSettings, seed: int
    ) -> Array:
        """The nodes of the rounds, grown a few at a time. None depends on how many follow."""
        n_rows, n_scores = len(rows.copy_of), self.loss_.n_scores
        n_leaves = min(self.interaction_depth + 1, settings.n_drawn // settings.least_rows + 1)
        work, random = make_scratch(table.bins, rows, n_leaves), np.random.PCG64(seed)
        cells = n_scores * (n_leaves * (n_rows + len(table.bins.cuts)) + len(table.by_row.bins))
        parts = []
        for some in blocks(self.n_trees, cells, _CELLS_PER_CALL):
            stop_if_cancelled()
            n_rounds = some.stop - some.start
            draws = random.random_raw((n_rounds, (n_rows + 1) // 2)).view(np.uint32)
            nodes = np.zeros((n_rounds, n_scores, 2 * n_leaves - 1), NODE)
            boost(table, rows, settings, work, draws, nodes)
            parts.append(nodes)
        return np.concatenate(parts)


def _lay_out(data: Dataset) -> tuple[Loss, BinnedRows, BoostedRows]:
    """What every fit to these rows starts from. The copies of a row become one."""
    data = weighted_rows(data)
    loss = Loss.of(data, None, 1.0)
    copy_of = np.arange(len(data)) if data.rows is None else dense_ranks(data.rows)
    data, _ = data.distinct()
    table = binned(data.x)
    y, weights = np.empty((2, len(data)))
    y[table.places], weights[table.places] = loss.labels(data), data.weights_or_ones
    scores = loss.start[:, None].repeat(len(data), axis=1)
    return loss, table, BoostedRows(y, weights, scores, table.places[copy_of].astype(np.uint32))


def _as_trees(nodes: Array) -> tuple[Trees, Array]:
    """The trees without their unused room, and the nodes that are splits."""
    nodes = nodes.reshape(-1, nodes.shape[-1])
    is_used = (nodes["column"] < 0) | (nodes["jump"] > 0)
    roots, nodes = offsets(is_used.sum(axis=1))[:-1], nodes[is_used]
    is_split = nodes["jump"] > 0
    splits = nodes[is_split]
    table = np.zeros((len(splits), N_RULE_FIELDS), np.int32)
    table[:, COLUMN], table[:, MISSING_SIDE] = splits["column"], splits["missing_side"]
    rules = Rules(offsets(is_split), table, splits["value"].copy(), np.empty(0, np.uint32))
    columns, jumps, values = (nodes[name].copy() for name in ("column", "jump", "value"))
    return Trees(roots, columns, jumps, values, rules), splits


@storable("boosting_classifier")
class BoostingClassifier(Classifier, Boosting):
    """Boosted trees for classes.

    >>> x = [[number] for number in range(100)]
    >>> BoostingClassifier().fit(x, [number > 49 for number in range(100)]).predict([[3], [90]])
    array([False,  True])
    """


@storable("boosting_regressor")
class BoostingRegressor(Boosting):
    """Boosted trees for numbers, by squared error.

    >>> x = [[number] for number in range(100)]
    >>> BoostingRegressor().fit(x, [0] * 50 + [10] * 50).predict([[90]]).round()
    array([10.])
    """
