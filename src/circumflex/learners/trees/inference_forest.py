"""Conditional inference forests (Hothorn and others 2004; Strobl and others 2007)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.association import associations
from circumflex.learners.trees.choosing import take_best
from circumflex.learners.trees.frontier import COUNT, TARGET, TIE, WEIGHT, Frontier, sorted_keys
from circumflex.learners.trees.grove import Grove, grove_keys
from circumflex.learners.trees.growing import Nodes, Splits
from circumflex.learners.trees.inference import InferenceGrower, InferenceTree

#: What a test must exceed for a split: the square of the normal distribution's 90% point.
_LEAST_STATISTIC = 1.2815515655446004**2
_CELLS_PER_GROVE = 1 << 19
_ROUNDING = 1e-13


class InferenceForest(Learner):
    """The average of deep conditional inference trees, each grown on a bootstrap sample."""

    takes_missing_values = True

    groves_: list[Grove]

    def __init__(
        self,
        mtry: int = 5,
        n_trees: int = 500,
        min_split: int = 20,
        min_bucket: int = 7,
        random_state: int | None = 0,
    ) -> None:
        self.mtry, self.n_trees, self.random_state = mtry, n_trees, random_state
        self.min_split, self.min_bucket = min_split, min_bucket

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.groves_ = list(self.grow(data, options.seed))

    def grow(self, data: Dataset, seed: int) -> Iterator[Grove]:
        """The trees, as many at a time as stay in the cache."""
        settings = InferenceTree(0.0, self.min_split, self.min_bucket)
        grower = _ForestGrower(data, settings, self.mtry, np.random.default_rng(seed))
        at_once = max(1, _CELLS_PER_GROVE // grower.own_x.size)
        for first in range(0, self.n_trees, at_once):
            grower.n_trees = min(at_once, self.n_trees - first)
            yield Grove.of(grower.grow(settings.max_depth)[0])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return pool_leaves(iter(self.groves_), data)

    def describe(self) -> str:
        n_leaves = sum(int((~grove.is_split).sum()) for grove in self.groves_)
        n_columns = len(self.columns_)
        return (
            f"Conditional inference forest for {self.outcome_.name}\n"
            f"{count(self.n_trees, 'tree')}, with {n_leaves / self.n_trees:.1f} leaves on average\n"
            f"Each split tests {min(self.mtry, n_columns)} of {count(n_columns, 'predictor')}"
        )

    def check_state(self) -> None:
        n_classes = self.outcome_.n_classes
        require(self.groves_ and all(isinstance(each, Grove) for each in self.groves_), "the trees")
        require(sum(grove.n_roots for grove in self.groves_) == self.n_trees, "the number of trees")
        for grove in self.groves_:
            require(grove.value.shape[1] == (max(n_classes, 2) if n_classes else 1), "the leaves")
            known = (grove.column >= 0) & (grove.column < len(self.columns_))
            require(known.all(), "a tree's columns")


@storable("inference_forest_classifier")
class InferenceForestClassifier(ClassifierMixin, InferenceForest):
    """A conditional inference forest for classes."""


@storable("inference_forest_regressor")
class InferenceForestRegressor(RegressorMixin, InferenceForest):
    """A conditional inference forest for a number.

    >>> x = np.arange(100.0)[:, None]
    >>> InferenceForestRegressor().fit(x, 1.0 * (x[:, 0] > 49)).predict([[9], [90]]).tolist()
    [0.0, 1.0]
    """


def pool_leaves(groves: Iterator[Grove], data: Dataset) -> Prediction:
    """The average, over the trees, of the mean or the class shares of each row's leaf."""
    n_classes = data.outcome.n_classes
    pooled, n_trees = np.zeros((len(data), n_classes or 1)), 0
    for grove in groves:
        stop_if_cancelled()
        answers = grove.value[:, :n_classes] / grove.weight[:, None] if n_classes else grove.value
        n_trees += grove.n_roots
        for leaves in grove.leaves(data.x):
            pooled += answers.take(leaves, axis=0)
    if n_classes:
        return Prediction.from_probabilities(pooled / pooled.sum(axis=1, keepdims=True))
    return Prediction(pooled[:, 0] / n_trees)


class _ForestGrower(InferenceGrower):
    n_trees = 1

    def __init__(
        self, data: Dataset, settings: InferenceTree, mtry: int, rng: np.random.Generator
    ) -> None:
        super().__init__(data, settings)
        self.mtry, self.rng = min(mtry, data.n_columns), rng
        self.own_x, self.own_table, self.keys = self.x, self.table, sorted_keys(self.x)
        self.is_plain = self.is_number & ~np.isnan(self.x).any(axis=0)
        self.others = np.flatnonzero(~self.is_plain)
        self.row_of_copy = np.arange(len(self.x)).repeat(self.table[:, COUNT].astype(np.int64))

    def roots(self) -> tuple[Ints, Ints, Ints]:
        """Draw each tree's bootstrap sample, and stack the samples as this grower's rows."""
        n_rows, n_trees = len(self.own_x), self.n_trees
        draws = self.rng.choice(self.row_of_copy, (n_trees, len(self.row_of_copy)))
        draws += n_rows * np.arange(n_trees)[:, None]
        counts = np.bincount(draws.ravel(), minlength=n_trees * n_rows)
        drawn = np.flatnonzero(counts)
        root_of, rows = np.divmod(drawn, n_rows)
        self.x, self.table = self.own_x.take(rows, axis=0), self.own_table.take(rows, axis=0)
        self.table[:, WEIGHT] *= counts[drawn] / self.table[:, COUNT]
        self.table[:, COUNT] = counts[drawn]
        self.other_x = self.x[:, self.others]
        positions = np.full((n_trees, n_rows), -1)
        positions[root_of, rows] = np.arange(len(rows))
        return np.arange(len(rows)), root_of, grove_keys(self.keys, positions)

    def split(self, frontier: Frontier, nodes: Nodes, node_of: Ints) -> Splits:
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
            cuts.place[stuck], cuts.sides[:, stuck[node_of]] = (
                more.place[stuck],
                more.sides[:, stuck[node_of]],
            )
            chosen[stuck] = take_best(evidence * (more.score > 0), floors, 1)[0][stuck]
        return self.splits_by(frontier, node_of, cuts, chosen, scores)

    def _draw(self, n_draws: int, n_items: int, size: int) -> Bools:
        if size == n_items:
            return np.ones((n_draws, n_items), bool)
        lots = self.rng.random((n_draws, n_items))
        return lots <= np.partition(lots, size - 1, axis=1)[:, size - 1, None]

    def _evidence(self, frontier: Frontier, drawn: Bools) -> Floats:
        """The chi-squared statistic, on one degree of freedom, of each drawn column."""
        evidence = np.zeros(drawn.shape)
        _test_numbers(frontier, drawn & self.is_plain, self.n_classes, evidence)
        if (wanted := drawn[:, self.others]).any():
            levels = self.n_levels[self.others]
            tests = associations(frontier._replace(x=self.other_x), levels, self.n_classes)
            statistics, freedom = tests[0] * wanted, tests[1]
            # By way of the p-value, so that a category gains nothing from its number of levels.
            wider = wanted & (freedom > 1)
            chance = special.chdtrc(freedom[wider], statistics[wider])
            statistics[wider] = np.minimum(special.ndtri(chance / 2) ** 2, statistics[wider])
            evidence[:, self.others] = statistics
        return evidence


@kernel
def _test_numbers(frontier: Frontier, wanted: Bools, n_classes: int, statistics: Floats) -> None:
    """Test the `wanted` pairs of node and column, which is a number with no gap.

    A statistic is n - 1 times the squared correlation with the outcome, or with the class for which
    that is largest.
    """
    x, starts, rows, amounts = frontier.x, frontier.starts, frontier.rows, frontier.amounts
    n_groups, width = max(n_classes, 1), wanted.shape[1]
    columns, origin = np.empty(width, np.uint64), np.empty(width)
    sums, squares, products = np.empty((n_groups, width)), np.empty(width), np.empty(width)
    weights = np.empty(n_groups)
    for node in range(len(wanted)):
        n_drawn = 0
        for column in range(width):
            columns[n_drawn], origin[n_drawn] = column, x[rows[starts[node]], column]
            n_drawn += wanted[node, column]
        for group in range(n_groups):
            weights[group] = 0.0
            for j in range(n_drawn):
                sums[group, j] = squares[j] = products[j] = 0.0
        n = weight = y_squares = 0.0
        for i in range(starts[node], starts[node + 1]):
            w, y, row = amounts[i, WEIGHT], amounts[i, TARGET], np.uint64(rows[i])
            code = np.uint64(y if n_classes else 0)
            n, weight, y_squares = n + amounts[i, COUNT], weight + w, y_squares + w * y * y
            weights[code] += w
            for j in range(n_drawn):
                value = x[row, columns[j]] - origin[j]
                sums[code, j] += w * value
                squares[j] += w * value * value
                products[j] += w * value * y
        for j in range(n_drawn):
            total = 0.0
            for group in range(n_groups):
                total += sums[group, j]
            # A numeric target is already centred on its node's mean.
            explained = 0.0 if n_classes else products[j] * products[j] / y_squares
            for group in range(n_classes):
                if 0 < weights[group] < weight * (1 - TIE):
                    share = weights[group] / weight
                    excess = sums[group, j] - share * total
                    explained = max(explained, excess * excess / (weights[group] * (1 - share)))
            spread = squares[j] - total * total / weight
            if spread > _ROUNDING * squares[j]:
                statistics[node, columns[j]] = (n - 1) * explained / spread
