"""An outcome that is one of several classes, which may have an order."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy
from pandas.api import types

from circumflex.core import expressing
from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.limits import MAX_CLASSES
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Constant, Outcome, OutcomeKind, OutcomeRequest, Task
from circumflex.core.state import require, storable
from circumflex.outcomes.numbers import require_finite
from circumflex.outcomes.positive import PositiveBy, positive_in_training
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column

_MOST_AMBIGUOUS = 10
_MOST_SHOWN = 8
_GLANCE = 1000
#: Past this share for the commonest class, accuracy favours a model that never names another.
_LOPSIDED = 0.7
_WIDEST_LOG_ODDS = 50.0


@storable("class_outcome")
@dataclass(frozen=True)
class Classes(Outcome):
    """A classification's outcome. `y` is int64 positions in `classes`; a resample may lack some.

    `categorical` and `ordered` give the type of the user's column, which predictions take too.
    """

    task: ClassVar[Task] = "classification"
    outputs: ClassVar[tuple[str, ...]] = ("probabilities",)
    metrics: ClassVar[tuple[str, ...]] = ("Accuracy", "Kappa")
    value_type: ClassVar[type] = np.int64

    categorical: bool = False
    ordered: bool = False
    positive_by: PositiveBy = field(default="known", compare=False)

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        if request.task is not None:
            return request.task == cls.task
        column = describe_column(request.values.rename(request.name))
        return column.is_category or _counts_as_classes(request, column)

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        name, values = request.name, request.values
        column = describe_column(values.rename(name))
        numbers = encode_column(values, column)
        require_finite(numbers, name)
        if column.is_category:
            classes, codes = column.levels, numbers
        else:
            # Not by their floats, in which whole numbers past 2**53 merge.
            codes, distinct = pd.factorize(values, sort=True)
            _check_count(name, len(distinct), values)
            classes = tuple(map(_plain, distinct.tolist()))
        _check_count(name, len(classes), values)
        categorical = isinstance(values.dtype, pd.CategoricalDtype)
        y = codes.astype(np.int64)
        positive, by = positive_in_training(classes, request.positive, values, np.bincount(y))
        return cls(name, classes, positive, categorical, column.ordered, by), y

    def read_again(self, values: Any) -> tuple[Self, Array]:
        """The classes keep their order, and new ones follow. Those that no row has are dropped."""
        known, codes = self.read_new(values)
        in_order = pd.Series(pd.Categorical.from_codes(codes, list(known.classes), self.ordered))
        outcome, y = super().read_again(in_order)
        if self.n_classes == 2:
            return self, y
        return replace(outcome, categorical=self.categorical), y

    def read_new(self, values: Any) -> tuple[Self, Array]:
        """Classes that training never saw are added, so that their rows count as errors."""
        if set(map(type, self.classes)) == {bool}:
            outcome, codes = self, encode_column(values, Column(self.name, "boolean"))
            unseen = list(values[np.isnan(codes)].unique())
        else:
            known = set(map(level_key, self.classes))
            unseen = [key for key in map(level_key, values.unique()) if key not in known]
            outcome = replace(self, classes=(*self.classes, *unseen))
            codes = encode_column(values, Column(self.name, "category", outcome.classes))
        if unseen and self.n_classes == 2:
            raise CircumflexError(
                f"The outcome '{self.name}' holds {listing(unseen, 3)}, but the model's classes "
                f"are {listing(self.classes)}. Correct those rows, or leave them out."
            )
        return outcome, codes.astype(np.int64)

    def read_predictions(self, values: Any) -> Prediction:
        """Labels or, for two classes, probabilities of the positive one."""
        if self.n_classes == 2 and values.dtype.kind == "f" and values.between(0, 1).all():
            return self.from_numbers(_both_classes(values.to_numpy(np.float64), self))
        outcome, codes = self.read_new(values)
        if unknown := outcome.classes[self.n_classes :]:
            raise CircumflexError(
                f"'{values.name}' holds {listing(unknown, 3)}, which '{self.name}' never is. Give "
                "predictions of its classes."
            )
        return self.from_numbers(self.targets(codes))

    @property
    def kind(self) -> OutcomeKind:
        return "two classes" if self.n_classes <= 2 else "many classes"

    @property
    def noun(self) -> str:
        return f"one of {self.n_classes:,} classes"

    def counts(self, y: Array) -> tuple[int, ...]:
        return tuple(np.bincount(y, minlength=self.n_classes).tolist())

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        sizes = [f"'{label}' ({n:,})" for label, n in zip(self.classes, counts, strict=True)]
        listed = ", ".join(sizes[:_MOST_SHOWN])
        if len(sizes) > _MOST_SHOWN:
            listed += f", and {len(sizes) - _MOST_SHOWN:,} more"
        line = f"Outcome: {self.name}, {self.n_classes:,} classes: {listed}"
        if self.n_classes != 2:
            return [line]
        positive = f"Positive class: '{self.positive_label}'"
        if self.positive_by != "known":
            guess = f"a guess, as the {self.positive_by} class"
            positive += f" ({guess}; {keyword('positive')} sets it)"
        return [line, positive]

    def require_chosen_positive(self, need: str) -> None:
        if self.positive_by == "first":
            first, second = self.classes
            raise CircumflexError(
                f"{need} depends on which class is the event, and '{first}' is positive only "
                f"because it comes first. Train with {keyword('positive', str(first))} or "
                f"{keyword('positive', str(second))}."
            )

    def pooled(self, y: Array) -> Array:
        return y

    def effective_size(self, y: Array) -> int:
        return min(len(y), 2 * int(len(y) - np.bincount(y).max()))

    def null_model(self, data: Dataset) -> Model:
        totals = np.bincount(data.y, data.usable_weights, self.n_classes)
        shares = totals / totals.sum()
        if data.offset is None or self.n_classes > 2 or not totals.all():
            return Constant(shares)
        return OffsetOdds.of(data, float(shares[self.positive]))

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        counts = np.bincount(y)
        if not probabilities or counts.max() <= _LOPSIDED * len(y):
            return self.metrics, ""
        return ("Brier", *self.metrics), (
            f"The Brier score chooses, because {counts.max() / len(y):.0%} of the rows are "
            f"'{self.classes[counts.argmax()]}', and accuracy would favour a model that always "
            f"says so. Give {keyword('metric')} to choose by another."
        )

    @property
    def side_metrics(self) -> tuple[str, ...]:
        return ("ROC", "Brier") if self.n_classes == 2 else ()

    def smooth_metric(self, prediction: Prediction) -> str:
        return "Accuracy" if prediction.probabilities is None else "Brier"

    def as_numbers(self, prediction: Prediction) -> Floats:
        given = prediction.probabilities
        return self.targets(prediction.values) if given is None else given

    def from_numbers(self, numbers: Floats) -> Prediction:
        return Prediction.from_probabilities(numbers)

    def express(self, numbers: list[Expression]) -> Answer:
        return Answer(expressing.argmax(numbers), numbers)

    def targets(self, y: Array) -> Floats:
        return np.asarray(np.eye(self.n_classes)[y])

    def explained(self, prediction: Prediction) -> dict[Any, Floats]:
        chances = dict(zip(self.classes, self.as_numbers(prediction).T, strict=True))
        return {self.positive_label: chances[self.positive_label]} if len(chances) == 2 else chances

    def compact(self, prediction: Prediction) -> dict[str, Array]:
        arrays = {**prediction.arrays, "values": prediction.values.astype(np.int16)}
        if self.n_classes == 2 and prediction.probabilities is not None:
            arrays["probabilities"] = prediction.probabilities[..., self.positive, None]
        return arrays

    def expand(self, arrays: dict[str, Array]) -> Prediction:
        arrays = {**arrays, "values": arrays["values"].astype(np.int64)}
        if self.n_classes == 2 and (event := arrays.get("probabilities")) is not None:
            arrays["probabilities"] = _both_classes(event[..., 0], self)
        return Prediction(**arrays)

    def labels(self, values: Array) -> Array:
        """The classes at the positions `values`, with their own type."""
        one_type = len({type(label) for label in self.classes}) == 1
        numeric = one_type and not isinstance(self.classes[0], str)
        known = np.array(self.classes, dtype=None if numeric else object)
        return known[np.asarray(values, dtype=np.intp)]

    def column(self, values: Array, missing: Bools | None = None) -> Any:
        if missing is None:
            missing = np.zeros(len(values), dtype=bool)
        if self.categorical:
            codes = np.where(missing, -1, values)
            return pd.Categorical.from_codes(codes, list(self.classes), self.ordered)
        labels = pd.Series(self.labels(values))
        return labels.convert_dtypes().mask(missing).array if missing.any() else labels.array

    def output_columns(self, prediction: Prediction) -> dict[Any, Array]:
        given = prediction.probabilities
        return {} if given is None else dict(zip(self.classes, given.T, strict=True))

    def check_state(self) -> None:
        require(self.positive in (0, 1) and self.n_classes >= 2, "the classes")


@storable("offset_odds")
@dataclass(frozen=True)
class OffsetOdds(Model):
    """The null model of two classes beside an offset, which adds to the event's log odds.

    A row whose offset is unknown gets the event's `share`.
    """

    share: float
    intercept: float

    @classmethod
    def of(cls, data: Dataset, share: float) -> OffsetOdds:
        def excess(intercept: float) -> float:
            chances = cls(share, intercept)._chances(data)
            return float(np.average(chances, weights=data.usable_weights)) - share

        assert data.offset is not None
        reach = _WIDEST_LOG_ODDS + float(np.abs(data.offset).max())
        return cls(share, float(scipy.optimize.brentq(excess, -reach, reach)))

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction.from_probabilities(_both_classes(self._chances(data), data.outcome))

    def express(self, row: Row) -> Answer:
        event = expressing.expit(row.offset + self.intercept)
        return row.answer([1 - event, event] if row.data.outcome.positive else [event, 1 - event])

    def _chances(self, data: Dataset) -> Floats:
        offset = np.full(len(data), np.nan) if data.offset is None else data.offset
        chances = (1 + np.tanh((self.intercept + offset) / 2)) / 2
        return np.where(np.isnan(chances), self.share, chances)

    def __str__(self) -> str:
        return f"Predicts log odds of {self.intercept:.7g} + offset"


def _both_classes(event: Floats, outcome: Outcome) -> Floats:
    """The probabilities of two classes, along a new last axis, from that of the positive one."""
    return np.stack((1 - event, event) if outcome.positive else (event, 1 - event), axis=-1)


def _counts_as_classes(request: OutcomeRequest, column: Column) -> bool:
    """Whether an outcome of numbers stands for classes."""
    if not any("classes" in kind for kind in request.able):
        return False
    values, numbers = request.values, encode_column(request.values, column)
    whole = bool((numbers == np.round(numbers)).all())
    if "regression" not in request.able:
        return whole or values.nunique() <= 2
    if values.iloc[:_GLANCE].nunique() > _MOST_AMBIGUOUS:
        return False
    n_distinct = int(values.nunique())
    if whole and 2 < n_distinct <= _MOST_AMBIGUOUS:
        raise CircumflexError(
            f"The outcome '{request.name}' has {n_distinct} whole numbers, which could be classes "
            f"or amounts. Give {keyword('task', 'classification')} or "
            f"{keyword('task', 'regression')}, or write factor({request.name}) in the formula."
        )
    return n_distinct <= 2


def _check_count(name: str, n_classes: int, values: pd.Series) -> None:
    if n_classes < 2:
        raise CircumflexError(
            f"The outcome '{name}' has one class only, '{values.iloc[0]}'. Give rows of another."
        )
    if n_classes > MAX_CLASSES or n_classes == len(values) > _MOST_AMBIGUOUS:
        mend = "Convert it"
        if types.is_numeric_dtype(values):
            mend = f"Give {keyword('task', 'regression')}"
        raise CircumflexError(
            f"The outcome '{name}' has {n_classes:,} classes in {count(len(values), 'row')}; the "
            f"limit is {MAX_CLASSES:,}, and some must repeat. {mend} if it holds amounts, or "
            "merge its rare classes."
        )


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


_KIND = "ordered classes"
_WHY_RPS = (
    "The classes are ordered, so the ranked probability score (RPS) chooses: a miss by one class "
    f"costs less than a miss by two. Give {keyword('metric')} to choose by another."
)


@storable("ordered_outcome")
@dataclass(frozen=True)
class OrderedClasses(Classes):
    """Three or more classes, from the lowest to the highest. Any classifier can predict them."""

    metrics: ClassVar[tuple[str, ...]] = ("WeightedKappa", "Accuracy", "Kappa")
    keywords: ClassVar[tuple[str, ...]] = ("levels",)
    other_tasks: ClassVar[tuple[str, ...]] = ("ordered",)

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        if request.task == "ordered" or "levels" in request.keywords:
            return True
        if request.task not in (None, cls.task):
            return False
        in_order = getattr(request.values.dtype, "ordered", False) and request.values.nunique() > 2
        return bool(in_order) or set(request.able) == {_KIND}

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        values = request.values
        if (levels := request.keywords.get("levels")) is not None:
            values = _in_order(values, list(levels), request.name)
        column = describe_column(values.rename(request.name))
        if not column.ordered and any(isinstance(level, str) for level in column.levels):
            raise CircumflexError(
                f"The classes of '{request.name}' have no known order. Give it with "
                f"{keyword('levels')}, from the lowest to the highest, or make the column an "
                "ordered category."
            )
        outcome, y = super().read(replace(request, values=values))
        if outcome.n_classes < 3:
            raise CircumflexError(
                f"'{request.name}' has two classes, which need no order. Predict them as any two "
                "classes, as with the method 'glm'."
            )
        return outcome, y

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.classes

    @property
    def kind(self) -> OutcomeKind:
        return _KIND

    @property
    def noun(self) -> str:
        return f"one of {self.n_classes:,} ordered classes"

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        (line,) = super().describe(counts)
        return [line.replace(" classes: ", " ordered classes: ", 1).replace("), '", ") < '")]

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        return (("RPS", *self.metrics), _WHY_RPS) if probabilities else (self.metrics, "")


def _in_order(values: pd.Series, levels: list[Any], name: str) -> pd.Series:
    """The levels may be spelled as on a command line."""
    place = {level_key(level): at for at, level in enumerate(levels)}
    present = values.drop_duplicates().tolist()
    if unnamed := [label for label in present if level_key(label) not in place]:
        raise CircumflexError(
            f"'{name}' holds {listing(unnamed, 3)}, which {keyword('levels')} lacks. Name every "
            "class."
        )
    order = sorted(present, key=lambda label: place[level_key(label)])
    return values.astype(object).astype(pd.CategoricalDtype(order, ordered=True))
