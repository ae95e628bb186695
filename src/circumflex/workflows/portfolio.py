"""What `auto` tries, and in which order, by nothing but a table's shape and types.

No entry may need training rows to predict, as neighbours, an SVM and a forest for quantiles do.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params
from circumflex.core.seeds import derive_seed
from circumflex.engine.experiment import most_folds
from circumflex.learners.linear.sparse_ridge import PENALTIES
from circumflex.methods.registry import SPECIALISTS, get_method
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.probabilities import Recalibration, Temperature
from circumflex.preprocess.text_plan import TextPlan
from circumflex.resampling.control import TrainControl
from circumflex.workflows.planning import ModelSpec

#: The entries whose models a person could read.
READABLE = (
    "word ridge",
    "lasso",
    "splines",
    "curves",
    *(name for names in SPECIALISTS.values() for name in names),
)

#: Cells that one fit of the first boosted model gets through in a second, on a usual core.
_CELLS_PER_SECOND = 400_000
#: Rows times classes, for which the word ridge can walk its whole path.
_SCORES_PER_SECOND = 100_000
_MANY_ROWS = 100_000
_MOST_SPLINES = 30
#: From so many classes on, a tree for each is slow, and learns from too few of its own rows.
_MANY_CLASSES = 7
#: A table is small up to this many rows, and up to twice as many if its classes are many.
_SMALL_ROWS = 1500
#: A kernel model or a minibatch network is too slow for more indicators and numbers than these.
_MOST_KERNEL_INPUTS, _MOST_NETWORK_INPUTS = 300, 3000
#: The network holds a few copies of its inputs, and none of them is sparse.
_MOST_DENSE_CELLS = 50_000_000
_SLOWEST_RATE, _QUICK_RATE = 0.02, 0.1
#: The first model stops after this many rounds without a gain, over its learning rate.
_PATIENCE = 2.5
#: The others go this many times as far as it did, and are scored at these stages of the way.
_REACH, _STAGES, _MOST_ROUNDS = 1.8, (0.12, 0.2, 0.3, 0.42, 0.56, 0.75, 1), 3000
_RANDOM: Params = {"extra_trees": True, "min_data_in_leaf": 5}


@dataclass(frozen=True)
class Entry:
    """One setting of a method, or a few that share a fit.

    `seconds` is a guess at one fit's time, on the low side. `steps` join those that suit the
    method. It `keeps_outcomes` if its model would hold single rows' own, as a forest's leaves do.
    Its candidates are tried `at_once` if the first of them costs nearly as much as all. An
    `adjustment` mends probabilities that stay too near their mean to earn a weight.
    """

    label: str
    method: str | Method
    seconds: float
    params: Params = field(default_factory=dict)
    grid: Any = field(default_factory=lambda: [{}])
    length: int | None = None
    steps: Any = None
    keeps_outcomes: bool = False
    at_once: bool = False
    adjustment: Adjustment | None = None

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(get_method(self.method), self.steps, self.length, self.grid, self.params)


@dataclass(frozen=True)
class Pace:
    """What the first model showed: the `rounds` that it wanted, and the `seconds` of its fit.

    `fit_limit` is the seconds that each fit could take, if one member used the whole time limit.
    """

    rounds: float
    seconds: float
    fit_limit: float


def resampling_for(data: Dataset, seconds: float | None) -> TrainControl:
    """More folds for fewer rows. One split where the time would not reach for several models."""
    n_folds = _n_folds(data, seconds)
    if data.time is not None:
        return _latest_slices(data, n_folds)
    if n_folds == 1:
        return TrainControl("LGOCV", number=1, p=0.9 if len(data) > _MANY_ROWS else 0.8)
    return TrainControl("cv", number=max(2, min(n_folds, most_folds(data))))


def _n_folds(data: Dataset, seconds: float | None) -> int:
    n_rows, n_fits, n_classes = len(data), _affordable_fits(data, seconds), data.outcome.n_classes
    # With few rows in each class, the loss rises about as fast as the training rows fall.
    is_thin = _has_many_classes(data) and n_rows <= np.clip(100 * n_classes, 2000, 5000)
    # Words, a sparse matrix or more columns than rows make each fold too costly for so many.
    is_costly = any(c.kind == "text" for c in data.columns) or (_is_wide(data) and n_fits <= 30)
    if is_thin and not is_costly and not data.is_sparse:
        return 10
    if n_rows > _MANY_ROWS or (n_fits < 12 and n_rows > 2000):
        return 1
    if n_rows < _SMALL_ROWS and n_fits > 400:
        return 8
    return 5 if n_fits > 30 or _has_many_classes(data) else 3


def _latest_slices(data: Dataset, n_folds: int) -> TrainControl:
    """The last few tenths of the periods, whose models are much like the final one."""
    size = data.outcome.effective_size(data.y)
    n_slices = 3 if size >= 500 else 5
    if n_folds == 1:
        n_slices = 1 if size >= 10_000 else 2
    return TrainControl("timeslice", number=n_slices)


def _has_many_classes(data: Dataset) -> bool:
    return data.outcome.n_classes >= _MANY_CLASSES


def _is_small(data: Dataset) -> bool:
    return len(data) <= _SMALL_ROWS * (2 if _has_many_classes(data) else 1)


def _is_wide(data: Dataset) -> bool:
    return data.n_columns > len(data) and not data.is_sparse


def _affordable_fits(data: Dataset, seconds: float | None) -> float:
    n_cells = data.stored.size * max(data.outcome.n_classes - 1, 1)
    return math.inf if seconds is None else seconds * _CELLS_PER_SECOND / max(n_cells, 1)


def openers(data: Dataset, seconds: float | None, text: TextPlan) -> Iterator[Entry]:
    """Those that go before `first_entry`, since they are best on a table of this shape."""
    if text.names and not data.outcome.is_among(("quantiles",)):
        yield _word_ridge(data, seconds)
    others = _Others(data)
    if _is_wide(data):
        # The first is seen through, and the path of any other outcome can take very long.
        if data.outcome.is_among(("regression", "two classes")):
            yield others.ridge()
        elif data.outcome.classes:
            yield from others.extra_trees()
    elif _has_many_classes(data) and not text.names and not data.is_sparse:
        yield from others.minibatch("minibatch network", seconds, whiten=True)
        yield from others.extra_trees()


def _word_ridge(data: Dataset, seconds: float | None) -> Entry:
    """It is seen through, so where time is very short it tries less, and more roughly."""
    params, penalties = {}, PENALTIES[:6]
    if seconds and len(data) * max(data.outcome.n_classes, 1) > _SCORES_PER_SECOND * seconds:
        params, penalties = {"tolerance": 3e-3}, PENALTIES[1:3]
    grid = {"penalty": penalties}
    adjustment = Recalibration() if data.outcome.n_classes == 2 else None
    return Entry("word ridge", "sparseRidge", 0, params, grid, at_once=True, adjustment=adjustment)


def first_entry(data: Dataset, seconds: float | None) -> Entry:
    """Quick and broadly good. Boosting stops early, and the others go by its rounds."""
    if data.outcome.is_among(TIMES_TO_EVENT):
        # Boosting has no loss for it, and a penalised path can take very long on many words.
        n_trees = 40 if _affordable_fits(data, seconds) > 30 else 15
        size = max(15, len(data) // 200)
        return Entry("quick forest", "ranger", 0, {"n_trees": n_trees, "min_node_size": size})
    rate = _first_rate(data, seconds)
    params = {"learning_rate": rate, "early_stopping_rounds": round(_PATIENCE / rate)}
    return Entry("quick boosting", "lightgbm", 0, _tree_params(data, {}) | params)


def portfolio(
    data: Dataset, seconds: float | None, pace: Pace, seed: int, text: TextPlan
) -> Iterator[Entry]:
    """The rest, ordered by what each added for its time on 24 tables; then variations."""
    boosting, others = _Boosting(data, pace, _first_rate(data, seconds)), _Others(data)
    leaves, thin = _leaves(data), min(1.0, max(0.4, 4 / max(data.n_columns, 1)))
    by_levels: Params = {"max_cat_to_onehot": 1000, "min_data_in_leaf": 3, "lambda_l2": 10.0}
    by_levels["feature_fraction"] = max(thin, 0.5)
    crowded = [column.name for column in data.columns if len(column.levels) > 4]
    means = {"target": crowded} if crowded and data.outcome.n_classes <= 4 else None

    small_trees = boosting.entry("small random boosting", 0.08, means, num_leaves=6, **_RANDOM)

    if text.names:
        # A round takes about twice as long on the terms as on their components.
        slower = replace(boosting, pace=replace(pace, seconds=2 * pace.seconds))
        on_terms = by_levels | {"feature_fraction": 0.3, "lambda_l2": 5.0}
        yield slower.entry("word boosting", 0.35, text.presence(), **on_terms)
    if _is_wide(data):
        yield from (others.ridge(), *others.linear(), small_trees, *others.extra_trees())
    elif _has_many_classes(data) and _is_small(data):
        yield from (small_trees, *others.kernel())
    yield boosting.entry("boosting", 0.2, **by_levels)
    yield from others.linear()
    yield from others.kernel()
    yield small_trees
    if data.outcome.n_classes > 2:
        yield from others.minibatch("plain minibatch network", seconds, whiten=False)
    if not _has_many_classes(data):
        yield others.network("network", 8, 1.0)
    yield from others.rules()
    yield from others.forest("random forest", 0.33, min_node_size=5)
    if data.outcome.power and data.y.min() > 0:
        relative = {"objective": "gamma", "feature_fraction": thin, "min_data_in_leaf": 5}
        yield boosting.entry("relative boosting", 0.12, num_leaves=leaves // 2 + 1, **relative)
    yield boosting.entry("random boosting", 0.15, num_leaves=2 * leaves, **_RANDOM)
    yield others.curves()
    yield from others.splines()
    if not _has_many_classes(data):
        yield others.network("wide network", 12, 2.0, "YeoJohnson")
    yield boosting.entry("boosting by sets", 0.12)
    yield from others.extra_trees()
    yield others.penalised("ridge", 0.1, "YeoJohnson")
    draws = np.random.default_rng(derive_seed(seed, "portfolio"))
    for number in itertools.count(2):
        size = 2 ** draws.uniform(-2, 2)
        yield boosting.entry(
            f"boosting {number}",
            0.1,
            means if number % 2 == 0 else None,
            num_leaves=max(3, round(leaves * size)),
            extra_trees=number % 3 == 0,
            feature_fraction=round(draws.uniform(thin / 2, 1), 2),
            bagging_fraction=round(draws.uniform(0.5, 1), 2),
            min_data_in_leaf=round(2 ** draws.uniform(1, 5)),
            lambda_l2=round(10 ** draws.uniform(-0.5, 1.5), 1),
        )


def for_methods(suited: Sequence[Entry], named: Mapping[str, ModelSpec]) -> dict[str, list[Entry]]:
    """The entries of each method that the user `named`: the portfolio's, or else its own grid."""
    found = {}
    for label, spec in named.items():
        is_plain = label == spec.method.name and spec == ModelSpec(spec.method)
        ours = [e for e in suited if is_plain and type(e.spec.method) is type(spec.method)]
        if ours:
            found[label] = ours
    # The first is seen through however long it takes, so those known to be quick go first.
    found = dict(sorted(found.items(), key=lambda pair: suited.index(pair[1][0])))
    taken = {entry.label for ours in found.values() for entry in ours}
    for label, spec in sorted(named.items(), key=lambda pair: not pair[1].method.additive):
        if label in found:
            continue
        name = f"{label} method" if label in taken else label
        grid = spec.tune_grid, spec.tune_length
        found[label] = [Entry(name, spec.method, 0, spec.params, *grid, spec.preprocess)]
    return found


def _first_rate(data: Dataset, seconds: float | None) -> float:
    return _QUICK_RATE * (2 if _affordable_fits(data, seconds) < 3 else 1)


def _leaves(data: Dataset) -> int:
    return int(np.clip(math.sqrt(len(data)) / 3, 4, 128))


def _tree_params(data: Dataset, own: Params) -> Params:
    params = {"num_leaves": _leaves(data), "min_data_in_leaf": 10, "max_bin": 127} | own
    return params | {"min_data_in_leaf": min(params["min_data_in_leaf"], max(2, len(data) // 20))}


@dataclass(frozen=True)
class _Boosting:
    """LightGBM, at the lowest learning rate that the time allows.

    Its numbers of rounds are candidates that share one fit. Stopping early would cost each fit
    some of its rows, and the scores would run further below what the final model earns.
    """

    data: Dataset
    pace: Pace
    first_rate: float

    def entry(self, label: str, share: float, steps: Any = None, **own: Any) -> Entry:
        """It aims to take this `share` of the time."""
        params, pace = _tree_params(self.data, own), self.pace
        size = params["num_leaves"] / _leaves(self.data)
        # Small trees and random cuts learn less in a round.
        weakness = max(size**-0.6, 1) * (1.7 if params.get("extra_trees") else 1)
        path = _REACH * weakness * max(pace.rounds * self.first_rate, 1)
        each_round = pace.seconds * size**0.4 / (pace.rounds + _PATIENCE / self.first_rate)
        affordable = share * pace.fit_limit / max(each_round, 1e-9)
        rate = np.clip(path / affordable, _SLOWEST_RATE * weakness, self.first_rate * weakness**0.5)
        most = min(path / rate, 1.5 * affordable, _MOST_ROUNDS)
        rounds = sorted({math.ceil(most * part) for part in _STAGES})
        params["learning_rate"] = round(float(rate), 3)
        seconds = each_round * min(path / rate / 2, _MOST_ROUNDS)
        if not pace.rounds:
            # The first did not finish a fit in that time, so no other will.
            seconds = pace.seconds
        return Entry(label, "lightgbm", seconds, params, {"num_iterations": rounds}, steps=steps)


@dataclass(frozen=True)
class _Others:
    """The other methods. Their times were measured on one core, by the cells of a table."""

    data: Dataset

    @property
    def n_inputs(self) -> int:
        """About how many numbers and indicators the columns make."""
        return int(self.data.n_levels.clip(1, 100).sum())

    def seconds(self, per_million_cells: float) -> float:
        return per_million_cells * self.data.stored.size / 1e6

    def linear(self) -> Iterator[Entry]:
        yield self.penalised("lasso", 0.9)
        # They have no penalty, so they need several rows for each column.
        if 5 * self.data.n_columns < len(self.data):
            for method in SPECIALISTS.get(self.data.outcome.kind, ()):
                yield Entry(method, method, self.seconds(1), grid=None, length=2)

    def penalised(self, label: str, alpha: float, steps: Any = None) -> Entry:
        seconds = self.seconds(0.3 * max(self.data.outcome.n_classes - 1, 1))
        return Entry(label, "glmnet", seconds, {"alpha": alpha}, None, 8, steps)

    def network(self, label: str, size: int, decay: float, steps: Any = None) -> Entry:
        params = {"size": size, "decay": decay, "repeats": 3, "max_iter": 8 * size}
        return Entry(label, "avNNet", self.seconds(size * size / 40), params, steps=steps)

    def ridge(self) -> Entry:
        """A tenth of the lasso's penalty drops the columns that are only noise."""
        return self.penalised("ridge", 0.1)

    def minibatch(self, label: str, seconds: float | None, whiten: bool) -> Iterator[Entry]:
        """It aims at 30 passes through the rows, in at most a fifth of the time."""
        if self.n_inputs > min(_MOST_NETWORK_INPUTS, _MOST_DENSE_CELLS / len(self.data)):
            return
        each_step = 2e-4 * (1 + (self.n_inputs + self.data.outcome.n_classes) / 150)
        fit_limit = (seconds or math.inf) / 5 / (_n_folds(self.data, seconds) + 1)
        steps = round(np.clip(min(30 * len(self.data) / 128, fit_limit / each_step), 300, 20_000))
        params = {"steps": steps, "whiten": whiten and 5 * self.n_inputs < len(self.data)}
        yield Entry(label, "mlpAdam", steps * each_step / 2, params)

    def kernel(self) -> Iterator[Entry]:
        if _is_small(self.data) and self.n_inputs <= _MOST_KERNEL_INPUTS:
            yield Entry("kernel model", "gaussprARD", 0.01)

    def curves(self) -> Entry:
        """Random cuts make smoother curves, which few rows need."""
        is_small = _is_small(self.data)
        params = _tree_params(self.data, {"num_leaves": 3, "extra_trees": is_small})
        rounds = [math.ceil((300 if is_small else 700) / 1.7**stage) for stage in range(6, -1, -1)]
        seconds = self.seconds(max(self.data.outcome.n_classes - 1, 1))
        params["learning_rate"] = 0.2
        return Entry("curves", "ebm", seconds, params, {"num_iterations": rounds})

    def extra_trees(self) -> Iterator[Entry]:
        return self.forest("extra trees", 0.6, split_rule="extratrees", min_node_size=3)

    def forest(self, label: str, share: float, **params: Any) -> Iterator[Entry]:
        if self.data.outcome.is_among(("quantiles",)):
            return
        n_columns = self.data.n_columns
        mtry = min(max(2, round(share * n_columns)), 4 * math.ceil(n_columns**0.5), n_columns)
        params |= {"n_trees": 100, "mtry": mtry}
        adjustment = Temperature() if self.data.outcome.n_classes > 2 else None
        seconds = self.seconds(5 * share)
        yield Entry(label, "ranger", seconds, params, keeps_outcomes=True, adjustment=adjustment)

    def rules(self) -> Iterator[Entry]:
        yield Entry("rules", "cubist", self.seconds(4), {"committees": 8, "neighbors": 0})

    def splines(self) -> Iterator[Entry]:
        if sum(column.is_numeric for column in self.data.columns) <= _MOST_SPLINES:
            yield Entry("splines", "gam", self.seconds(2), {"k": 6, "max_knots": 12})
