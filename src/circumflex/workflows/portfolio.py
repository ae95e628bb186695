"""What `auto` tries, and in which order, by nothing but a table's shape and types."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params
from circumflex.core.seeds import derive_seed
from circumflex.engine.tuned import most_folds
from circumflex.resampling.control import TrainControl

#: Cells that one fit of the first boosted model gets through in a second, on a usual core.
_CELLS_PER_SECOND = 400_000
_MANY_ROWS = 100_000


@dataclass(frozen=True)
class Entry:
    """One setting of a method, or a few that share a fit.

    `cost` compares its time with that of others of the same method. `readable` marks a model that
    a person could read. Without `chosen_steps`, categories go to the method as they are.
    """

    label: str
    method: str
    params: Params = field(default_factory=dict)
    grid: Any = None
    length: int | None = None
    cost: float = 1.0
    readable: bool = False
    chosen_steps: bool = True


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
    n_folds = 8 if n_rows < 1500 and n_fits > 400 else 5 if n_fits > 30 else 3
    return TrainControl("cv", number=max(2, min(n_folds, most_folds(data))))


def _affordable_fits(data: Dataset, seconds: float | None) -> float:
    n_cells = data.stored.size * max(data.outcome.n_classes - 1, 1)
    return math.inf if seconds is None else seconds * _CELLS_PER_SECOND / max(n_cells, 1)


def portfolio(data: Dataset, seconds: float | None, seed: int) -> Iterator[Entry]:
    """The quick and broadly good first, then what differs most from those, then variations."""
    n_rows = len(data)
    leaves = int(np.clip(math.sqrt(n_rows) / 3, 4, 128))
    n_fits = _affordable_fits(data, seconds)
    rate = 0.2 if n_fits < 3 else 0.1 if n_fits < 40 else 0.05

    def boosted(label: str, cost: float = 1.0, steps: bool = True, **params: Any) -> Entry:
        settings = {"learning_rate": rate, "num_leaves": leaves, "min_data_in_leaf": 10} | params
        settings["min_data_in_leaf"] = min(settings["min_data_in_leaf"], max(2, n_rows // 20))
        settings["early_stopping_rounds"] = round(2.5 / settings["learning_rate"])
        return Entry(label, "lightgbm", settings, [{}], cost=cost, chosen_steps=steps)

    def forest(label: str, share: float, cost: float = 1.0, **params: Any) -> Entry:
        return Entry(label, "ranger", {"n_trees": 150, **params}, [{}], cost=cost)

    yield boosted("boosting")
    yield Entry("lasso", "glmnet", {"alpha": 0.9}, length=8, readable=True)
    yield boosted(
        "random boosting", 1.5, extra_trees=True, min_data_in_leaf=5, num_leaves=2 * leaves
    )
    yield forest("forest", 0.3)
    if 5 * data.n_columns < n_rows:
        yield Entry("Cox", "coxph", readable=True)
        yield Entry("parametric survival", "survreg", length=2, readable=True)
    draws = np.random.default_rng(derive_seed(seed, "portfolio"))
    for number in itertools.count(2):
        yield boosted(
            f"boosting {number}",
            2,
            learning_rate=rate / 2,
            num_leaves=max(2, round(leaves * 2 ** draws.uniform(-2.5, 1.5))),
            extra_trees=bool(draws.random() < 0.5),
            feature_fraction=round(draws.uniform(0.3, 1), 2),
        )
