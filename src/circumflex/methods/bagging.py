"""Bagging (Breiman 1996): one mechanism for `bag`, `treebag`, `bagEarth` and `bagFDA`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arguments import MethodLike
from circumflex.core.arrays import Floats, Ints
from circumflex.core.composite import Wrapper
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, match_name
from circumflex.core.expressing import Answer, NotExportable, Row
from circumflex.core.graph import MISSING, where
from circumflex.core.method import Method, Parameter, Params, Ranges
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import Outcome, Task
from circumflex.core.running import stop_if_cancelled
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable
from circumflex.methods.registry import built_in_method, get_method
from circumflex.methods.splines import PrunedByGcv
from circumflex.resampling.drawing import bootstrap_rows

_N_BAGS = Parameter("n_bags", 25, "Number of bootstrap samples", int, low=1, high=100_000)


AGGREGATES = ("mean", "median", "vote")
Aggregate = str | Callable[[Floats], Floats]


def bag(method: MethodLike, n_bags: int = 25, aggregate: Aggregate = "mean") -> Method:
    """A method that fits `method` to `n_bags` bootstrap samples and combines their answers.

    Args:
        method: A name, a `Method` such as a `stack`, or a scikit-learn estimator. Its parameters
            are the bag's.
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


class Bagging(Wrapper):
    """The `inner` method, fitted to `n_bags` bootstrap samples."""

    name = label = ""
    probabilities = likeliest_class_wins = out_of_bag = True

    def __init__(self, inner: Method, n_bags: int, aggregate: Aggregate) -> None:
        self.inner, self.n_bags, self.aggregate = inner, n_bags, aggregate

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        """A user's own way to combine the members might not keep their order."""
        return self.inner.monotone and isinstance(self.aggregate, str)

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
        for member in range(params["n_bags"]):
            stop_if_cancelled()
            seed = derive_seed(options.seed, member)
            yield bootstrap_rows(data, seed), FitOptions(seed, options.threads, needed)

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

        def answers() -> Iterator[Floats]:
            for rows, seeded in self._samples(train, candidates[0], options):
                answer = self.inner.predict_group(train.take(rows), asked, own, seeded)
                numbers = np.array(_as_numbers(answer, outcome, aggregate), dtype=np.float64)
                if test is None:
                    numbers[:, rows] = np.nan
                yield numbers

        if isinstance(aggregate, str):
            return _combine(answers(), outcome, aggregate)
        by_candidate = np.stack(list(answers()), axis=1)
        return Prediction.stack([_combine(each, outcome, aggregate) for each in by_candidate])


@storable("bag_method")
class Bag(Bagging):
    """Bagging that is tuned as the `inner` method is."""

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return self.inner.default_grid(data, length, self.inner_fixed(fixed))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return self.inner.ranges(data, self.inner_fixed(fixed))

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return self.inner.random_grid(data, length, self.inner_fixed(fixed), rng)


class Treebag(Bagging):
    """Bagged CART trees, as R's ipred grows them, with nothing to tune.

    Classification trees are grown in full and vote. Regression trees have rpart's defaults and
    are averaged. Categories and missing values are taken as in `rpart`. Importance is the mean
    over the regression trees, and for classes is by held-out permutation.
    """

    name, label = "treebag", "Bagged CART"
    shared = ()

    def __init__(self) -> None:
        super().__init__(built_in_method("rpart"), 25, "vote")

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return self.own_parameters()

    def complete(self, params: Params) -> Params:
        return {"n_bags": self.n_bags} | params

    def member_params(self, params: Params, task: Task) -> Params:
        return self.inner.complete({} if task == "regression" else {"cp": 0.0, "min_split": 2})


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


class BagEarthGcv(PrunedByGcv, BagEarth):
    """`bagEarth`, with `n_prune` left to generalised cross-validation."""

    name = "bagEarthGCV"


class BagFdaGcv(PrunedByGcv, BagFda):
    """`bagFDA`, with `n_prune` left to generalised cross-validation."""

    name = "bagFDAGCV"


@storable("bagged_model")
@dataclass(frozen=True, eq=False, repr=False)
class BaggedModel(Model):
    """`members` are the models, each fitted to its own bootstrap sample."""

    members: list[Model]
    aggregate: Aggregate
    member_name: str

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome = data.outcome
        answers = (
            _as_numbers(member.predict_dataset(data), outcome, self.aggregate)
            for member in self.members
        )
        return _combine(answers, outcome, self.aggregate)

    def express(self, row: Row) -> Answer:
        if callable(self.aggregate):
            mend = "Give aggregate as 'mean', 'median' or 'vote'."
            raise NotExportable("a Python function combines its members", mend)
        n_classes = row.data.outcome.n_classes
        answers = [member.express(row) for member in self.members]
        numbers = [answer.numbers for answer in answers]
        if self.aggregate == "vote" and n_classes:
            numbers = [[where(a.value.equals(k), 1, 0) for k in range(n_classes)] for a in answers]
        by_number = list(zip(*numbers, strict=True))
        n_voters = expressing.total([where(a.value.is_missing(), 0, 1) for a in answers])
        if self.aggregate == "median":
            combined = [expressing.quantile(each, 0.5) for each in by_number]
            if n_classes:
                has_none = expressing.total(combined).equals(0)
                combined = expressing.shares_of([where(has_none, 1, each) for each in combined])
            return row.answer([where(n_voters < len(answers), MISSING, each) for each in combined])
        totals = [expressing.total([graph.fill(one, 0) for one in each]) for each in by_number]
        return row.answer([each / where(n_voters > 0, n_voters, MISSING) for each in totals])

    def importance(self) -> Floats | None:
        each = [own for member in self.members if (own := member.importance()) is not None]
        return np.mean(each, axis=0) if len(each) == len(self.members) else None

    def member_models(self) -> dict[str, Model]:
        return {f"bag{number + 1}": member for number, member in enumerate(self.members)}

    def check_state(self) -> None:
        require(len(self.members) > 0, "a bag's members")

    def __repr__(self) -> str:
        way = getattr(self.aggregate, "__name__", self.aggregate)
        members = count(len(self.members), f"{self.member_name} model")
        return f"A bag of {members}, combined by {way}"


def _as_numbers(prediction: Prediction, outcome: Outcome, aggregate: Aggregate) -> Floats:
    """One member's answer, of which a vote is the class alone."""
    if aggregate == "vote" and outcome.classes:
        prediction = Prediction(prediction.values)
    # A user's function gets plain numbers without a last axis.
    return outcome.as_numbers(prediction) if outcome.outputs else prediction.values


def _combine(answers: Iterable[Floats], outcome: Outcome, aggregate: Aggregate) -> Prediction:
    """A member that has no answer for a row, and gives NaN, has no say in it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        combined = _mean(answers) if aggregate in ("mean", "vote") else _whole(answers, aggregate)
        if outcome.classes:
            # The medians of shares can all be zero.
            combined = np.where(combined.sum(axis=-1, keepdims=True) == 0, 1.0, combined)
            combined /= combined.sum(axis=-1, keepdims=True)
        return outcome.from_numbers(combined) if outcome.outputs else Prediction(combined)


def _mean(answers: Iterable[Floats]) -> Floats:
    total = voters = np.zeros(())
    for each in answers:
        total, voters = total + np.nan_to_num(each), voters + ~np.isnan(each)
    return np.asarray(total / voters)


def _whole(answers: Iterable[Floats], aggregate: Aggregate) -> Floats:
    stacked = np.stack(list(answers))
    if isinstance(aggregate, str):
        silent = np.isnan(stacked).all(axis=0)
        return np.where(silent, np.nan, np.nanmedian(np.where(silent, 0, stacked), axis=0))
    combined = np.asarray(aggregate(stacked), dtype=np.float64)
    if combined.shape != stacked.shape[1:]:
        raise CircumflexError(
            "aggregate gets an array with one entry per member along its first axis, and must "
            "take that axis away, as lambda members: members.max(axis=0) does."
        )
    return combined
