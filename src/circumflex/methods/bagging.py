"""Bagging (Breiman 1996): one mechanism for `bag`, `treebag`, `bagEarth` and `bagFDA`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.method import Method, Parameter, Params, Ranges
from circumflex.core.model import FitOptions, Model
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.learners.bagged import AGGREGATES, Aggregate, BaggedModel, ballot, combine
from circumflex.methods.registry import built_in_method, get_method
from circumflex.methods.wrapping import Wrapper

_N_BAGS = Parameter("n_bags", 25, "Number of bootstrap samples", int, low=1, high=100_000)


@storable("bag_method")
class Bag(Wrapper):
    """The `inner` method, fitted to `n_bags` bootstrap samples."""

    def __init__(self, inner: Method, n_bags: int, aggregate: Aggregate) -> None:
        super().__init__(inner)
        self.n_bags, self.aggregate = n_bags, aggregate
        self.probabilities = self.out_of_bag = self.likeliest_class_wins = True

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (replace(_N_BAGS, default=self.n_bags),)

    def member_params(self, params: Params, task: Task) -> Params:
        return self.inner_params(params)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        own = self.member_params(params, data.outcome.task)
        members = [
            self.inner.fit(data.take(rows), own, seeded)
            for rows, seeded in self._samples(data, params, options)
        ]
        return BaggedModel(members, self._aggregate(data), self.inner.name)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        return self._combined(train, test, candidates, options)

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        return self._combined(train, None, candidates, options)

    def _aggregate(self, data: Dataset) -> Aggregate:
        return "mean" if self.aggregate == "vote" and not data.outcome.classes else self.aggregate

    def _samples(
        self, data: Dataset, params: Params, options: FitOptions
    ) -> Iterator[tuple[Ints, FitOptions]]:
        needed = self.aggregate != "vote" and self.inner.probabilities
        counted = np.flatnonzero(data.weights_or_ones)
        for member in range(params["n_bags"]):
            stop_if_cancelled()
            seed = derive_seed(options.seed, member)
            rows = np.sort(np.random.default_rng(seed).choice(counted, len(counted)))
            yield rows, FitOptions(seed, options.threads, needed)

    def _combined(
        self,
        train: Dataset,
        test: Dataset | None,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        """With no `test`, each member answers for the training rows that it did not see."""
        own = [self.member_params(params, train.outcome.task) for params in candidates]
        outcome, aggregate = train.outcome, self._aggregate(train)
        asked = train.without_outcome() if test is None else test

        def ballots() -> Iterator[Floats]:
            for rows, seeded in self._samples(train, candidates[0], options):
                answer = self.inner.predict_group(train.take(rows), asked, own, seeded)
                say = np.array(ballot(answer, outcome, aggregate), dtype=np.float64)
                if test is None:
                    say[:, rows] = np.nan
                yield say

        if isinstance(aggregate, str):
            return combine(ballots(), outcome, aggregate)
        by_candidate = np.stack(list(ballots()), axis=1)
        return Prediction.stack([combine(each, outcome, aggregate) for each in by_candidate])


def bag(method: Any, n_bags: int = 25, aggregate: Aggregate = "mean") -> Method:
    """A method that fits `method` to `n_bags` bootstrap samples and combines their answers.

    Args:
        method: A name, a `Method` or a scikit-learn estimator. Its parameters are the bag's.
        n_bags: The number of members. `predict_members` asks each of them.
        aggregate: `"mean"` or `"median"`, of numbers or probabilities; `"vote"`, of classes; or a
            function that takes the first axis, the members, away from an array of their answers.

    >>> import circumflex as cx
    >>> ozone = cx.load_dataset("ozone")
    >>> fit = cx.train("ozone ~ wind", ozone, method=cx.bag("lm", n_bags=3))
    >>> fit.predict_members(ozone).shape
    (111, 3)
    """
    inner = get_method(method)
    if any(parameter.name == "n_bags" for parameter in inner.parameters):
        raise CircumflexError(f"'{inner.name}' is bagged already. Give it a larger n_bags instead.")
    if not callable(aggregate):
        aggregate = match_name("aggregate", aggregate, AGGREGATES)
    bagged = Bag(inner, _N_BAGS.check(n_bags), aggregate)
    bagged.name, bagged.label = f"bag({inner.name})", f"Bagged: {inner.label or inner.name}"
    return bagged


class Treebag(Bag):
    """Bagged CART trees, as R's ipred grows them, with nothing to tune.

    Classification trees are grown in full and vote. Regression trees have rpart's defaults and
    are averaged. Categories and missing values are taken as in `rpart`. Importance is the mean
    over the regression trees, and for classes is by held-out permutation.
    """

    name, label = "treebag", "Bagged CART"

    def __init__(self) -> None:
        super().__init__(built_in_method("rpart"), 25, "vote")
        self.shared = ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return self.own_parameters()

    def complete(self, params: Params) -> Params:
        return {"n_bags": self.n_bags} | params

    def member_params(self, params: Params, task: Task) -> Params:
        return self.inner.complete({} if task == "regression" else {"cp": 0.0, "min_split": 2})

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return [{}]

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return [{}]


class BagEarth(Bag):
    """The mean of 50 `earth` models, with that method's parameters and default grid."""

    name, label = "bagEarth", "Bagged MARS"

    def __init__(self) -> None:
        super().__init__(built_in_method("earth"), 50, "mean")


class BagFda(Bag):
    """The mean probabilities of 50 `fda` models, with that method's parameters and default grid."""

    name, label = "bagFDA", "Bagged flexible discriminant analysis"

    def __init__(self) -> None:
        super().__init__(built_in_method("fda"), 50, "mean")
