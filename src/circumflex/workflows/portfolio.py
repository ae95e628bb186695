"""What `auto` tries, and in which order, by nothing but a table's shape and types.

No entry may need training rows to predict, as neighbours, an SVM and a forest for quantiles do.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params
from circumflex.core.seeds import derive_seed
from circumflex.engine.experiment import most_folds
from circumflex.learners.linear.sparse_ridge import PENALTIES
from circumflex.methods.registry import SPECIALISTS, get_method
from circumflex.outcomes.survival import SURVIVAL
from circumflex.preprocess.text_plan import TextPlan
from circumflex.resampling.control import TrainControl
from circumflex.workflows.planning import ModelSpec

#: The entries whose models a person could read.
READABLE = ("lasso", "splines", *(name for names in SPECIALISTS.values() for name in names))

#: Cells that one fit of the first boosted model gets through in a second, on a usual core.
_CELLS_PER_SECOND = 400_000
_MANY_ROWS = 100_000
_MOST_SPLINES = 30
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
    Its candidates are tried `at_once` if the first of them costs nearly as much as all. One that is
    `timid` ranks two classes best at a setting that keeps its probabilities too near their mean.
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
    timid: bool = False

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
    n_rows, n_fits = len(data), _affordable_fits(data, seconds)
    if n_rows > _MANY_ROWS or (n_fits < 12 and n_rows > 2000):
        share = 0.9 if n_rows > _MANY_ROWS else 0.8
        if data.time is None:
            return TrainControl("LGOCV", number=1, p=share)
        n_periods = len(np.unique(data.time))
        window = int(np.clip(share * n_periods, 1, n_periods - 1))
        return TrainControl(initial_window=window, horizon=n_periods - window)
    n_folds = 5 if n_fits > 30 else 3
    if n_rows < 1500 and n_fits > 400:
        n_folds = 8
    return TrainControl("cv", number=max(2, min(n_folds, most_folds(data))))


def _affordable_fits(data: Dataset, seconds: float | None) -> float:
    n_cells = data.stored.size * max(data.outcome.n_classes - 1, 1)
    return math.inf if seconds is None else seconds * _CELLS_PER_SECOND / max(n_cells, 1)


def openers(data: Dataset, seconds: float | None, text: TextPlan) -> Iterator[Entry]:
    """Those that go before `first_entry`, since they are best on a table of this shape."""
    if text.names and not data.outcome.is_among(("quantiles",)):
        yield Entry(
            "word ridge",
            "sparseRidge",
            0,
            grid={"penalty": PENALTIES[:5]},
            at_once=True,
            timid=True,
        )


def first_entry(data: Dataset, seconds: float | None) -> Entry:
    """Quick and broadly good. Boosting stops early, and the others go by its rounds."""
    if data.outcome.is_among(SURVIVAL):
        # Boosting has no loss for it, and a penalised path can take very long on many words.
        n_trees = 40 if _affordable_fits(data, seconds) > 30 else 15
        size = max(15, len(data) // 200)
        return Entry("quick forest", "ranger", 0, {"n_trees": n_trees, "min_node_size": size})
    rate = _first_rate(data, seconds)
    params = {"learning_rate": rate, "early_stopping_rounds": round(_PATIENCE / rate)}
    return Entry("quick boosting", "lightgbm", 0, _tree_params(data, {}) | params)


def portfolio(data: Dataset, seconds: float | None, pace: Pace, seed: int) -> Iterator[Entry]:
    """The rest, ordered by what each added for its time on 24 tables; then variations."""
    boosting, others = _Boosting(data, pace, _first_rate(data, seconds)), _Others(data)
    leaves, thin = _leaves(data), min(1.0, max(0.4, 4 / max(data.n_columns, 1)))
    by_levels: Params = {"max_cat_to_onehot": 1000, "min_data_in_leaf": 3, "lambda_l2": 10.0}
    by_levels["feature_fraction"] = max(thin, 0.5)
    crowded = [column.name for column in data.columns if len(column.levels) > 4]
    means = {"target": crowded} if crowded and data.outcome.n_classes <= 4 else None

    yield boosting.entry("boosting", 0.2, **by_levels)
    yield from others.linear()
    yield boosting.entry("small random boosting", 0.08, means, num_leaves=6, **_RANDOM)
    yield others.network("network", 8, 1.0)
    yield from others.rules()
    yield from others.forest("random forest", 0.33, min_node_size=5)
    if data.outcome.power and data.y.min() > 0:
        relative = {"objective": "gamma", "feature_fraction": thin, "min_data_in_leaf": 5}
        yield boosting.entry("relative boosting", 0.12, num_leaves=leaves // 2 + 1, **relative)
    yield boosting.entry("random boosting", 0.15, num_leaves=2 * leaves, **_RANDOM)
    yield from others.splines()
    yield others.network("wide network", 12, 2.0, "YeoJohnson")
    yield boosting.entry("boosting by sets", 0.12)
    yield boosting.entry("stumps", 0.04, num_leaves=2, min_data_in_leaf=20)
    yield from others.forest("extra trees", 0.6, split_rule="extratrees", min_node_size=3)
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


def for_methods(
    entries: Sequence[Entry], named: Mapping[str, ModelSpec], data: Dataset
) -> dict[str, list[Entry]]:
    """The entries of each method that the user `named`: the portfolio's, or else its own grid."""
    suited = [entry for entry in entries if data.outcome.is_among(entry.spec.able)]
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
        return Entry(label, "lightgbm", seconds, params, {"num_iterations": rounds}, steps=steps)


@dataclass(frozen=True)
class _Others:
    """The other methods. Their times were measured on one core, by the cells of a table."""

    data: Dataset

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

    def forest(self, label: str, share: float, **params: Any) -> Iterator[Entry]:
        if self.data.outcome.is_among(("quantiles",)):
            return
        n_columns = self.data.n_columns
        mtry = min(max(2, round(share * n_columns)), 4 * math.ceil(n_columns**0.5), n_columns)
        params |= {"n_trees": 100, "mtry": mtry}
        yield Entry(label, "ranger", self.seconds(5 * share), params, keeps_outcomes=True)

    def rules(self) -> Iterator[Entry]:
        yield Entry("rules", "cubist", self.seconds(4), {"committees": 8, "neighbors": 0})

    def splines(self) -> Iterator[Entry]:
        if sum(column.is_numeric for column in self.data.columns) <= _MOST_SPLINES:
            yield Entry("splines", "gam", self.seconds(2), {"k": 6, "max_knots": 12})
