"""The protocol of a kind of outcome. The kinds themselves are in `circumflex.outcomes`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.errors import CircumflexError, either, keyword
from circumflex.core.expressing import Answer, NotExportable, Row
from circumflex.core.graph import Expression
from circumflex.core.model import Model, Prediction
from circumflex.core.privacy import pooled_values
from circumflex.core.state import storable

if TYPE_CHECKING:
    from circumflex.core.dataset import Dataset

#: What `task=` names, and what `Method.build` is told: "classification", "regression" and so on.
Task = str
#: What a method declares in `tasks`: "two classes", "many classes", "regression" and so on.
OutcomeKind = str
_WIDER_KINDS = {"ordered classes": ("many classes",)}


def serving(kind: OutcomeKind) -> tuple[OutcomeKind, ...]:
    """A kind, and then the wider ones whose methods and adjustments serve it too."""
    return kind, *_WIDER_KINDS.get(kind, ())


@dataclass(frozen=True)
class OutcomeRequest:
    """The left side of a formula, with all that the user said about it.

    `values` is a Series, or a table where the outcome has several parts. `able` is what the
    method can predict. `keywords` are those of `train` that were given and only some kinds take.
    `computed` says that the formula works out the last part, where it could name a column.
    """

    values: Any
    name: str
    able: Collection[OutcomeKind]
    task: Task | type[Outcome] | None = None
    positive: Any = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    computed: bool = False


@dataclass(frozen=True)
class Outcome:
    """What is predicted. Each kind is a subclass, and the defaults here suit one number per row.

    Give a subclass of your own as `task=`. It says how a column is read, and how predictions are
    averaged and scored. With a `task` of its own, only methods that name that in `tasks` serve it.

    `classes` is empty unless the outcome has labels. `positive` is the position of the event
    class, and means something only with two.

    >>> import circumflex as cx
    >>> class Percent(cx.Outcome):
    ...     def read_new(self, values):
    ...         return self, values.str.rstrip("%").to_numpy(float) / 100
    >>> table = {"x": range(10), "share": [f"{5 * x}%" for x in range(10)]}
    >>> cx.train("share ~ x", table, "lm", task=Percent).predict({"x": [10]}).round(2).tolist()
    [0.5]
    """

    task: ClassVar[Task] = "regression"
    #: The arrays of a `Prediction` beside its values.
    outputs: ClassVar[tuple[str, ...]] = ()
    #: The usual metrics, by name or as a `Metric`. The first chooses.
    metrics: ClassVar[tuple[Any, ...]] = ("RMSE", "R2", "MAE")
    #: The names of the columns of `y`, where it has several.
    parts: ClassVar[tuple[str, ...]] = ()
    #: The keywords of `train` that are this kind's own.
    keywords: ClassVar[tuple[str, ...]] = ()
    #: Further values of `task=` that ask for this kind.
    other_tasks: ClassVar[tuple[str, ...]] = ()
    value_type: ClassVar[type] = np.float64
    #: What tables of scores call its `null_model`.
    null_name: ClassVar[str] = "null"

    name: str = "y"
    classes: tuple[Any, ...] = ()
    positive: int = 1

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        """Whether the request is for this kind. The most special kinds are asked first."""
        return request.task == cls.task

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        """The outcome of a training table, and its `y`."""
        return cls(request.name).read_new(request.values)

    def read_new(self, values: Any) -> tuple[Self, Array]:
        """The same for the rows of another table, all of which have an outcome."""
        return self, np.array(values, dtype=np.float64)

    def locate(self, data: Dataset) -> Dataset:
        """New rows, with what it reads from their predictors, such as a forecast's periods."""
        return data

    def read_predictions(self, values: Any) -> Prediction:
        """Somebody else's predictions, from a column with no missing value."""
        return Prediction(self.read_new(values)[1])

    def read_again(self, values: Any) -> tuple[Self, Array]:
        """As `read`, for the rows of a refit. What was decided in training stays so."""
        own = {name: getattr(self, name) for name in self.keywords}
        request = OutcomeRequest(values, self.name, self.kinds, self.task, self.positive_label, own)
        return self.read(request)

    @property
    def kind(self) -> OutcomeKind:
        return self.task

    @property
    def kinds(self) -> tuple[OutcomeKind, ...]:
        return serving(self.kind)

    @property
    def noun(self) -> str:
        """What it is, within a sentence."""
        return "a number"

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def positive_label(self) -> Any:
        """The event class, where there are two."""
        return self.classes[self.positive] if self.n_classes == 2 else None

    @property
    def quantiles(self) -> tuple[float, ...]:
        """Those that are to be predicted, if any."""
        return ()

    @property
    def power(self) -> float:
        """The power of the mean with which the outcome's variance grows."""
        return 0.0

    def main_part(self, y: Array) -> Array:
        """One number or code for each row: `y` itself, or the first of its `parts`."""
        return y[:, 0] if self.parts else y

    @property
    def what_to_ask(self) -> str:
        """The advice for someone who has asked a model for what its outcome lacks."""
        names = ["proba" if name == "probabilities" else name for name in self.outputs]
        name = next(iter(names), "interval")
        option = ", with --interval" if name == "interval" else ""
        return either(f"Use predict() or predict_{name}().", f"Use the predict command{option}.")

    def is_among(self, kinds: Collection[OutcomeKind]) -> bool:
        return any(kind in kinds for kind in self.kinds)

    def require(self, kinds: Collection[OutcomeKind], subject: str, mend: str) -> None:
        """Refuse what is only for other `kinds`. `subject` reads "A threshold is for classes"."""
        if not self.is_among(kinds):
            raise CircumflexError(f"{subject}, and '{self.name}' is {self.noun}. {mend}")

    def require_chosen_positive(self, need: str) -> None:
        """Refuse what would be wrong if the positive class is an arbitrary one."""

    def asking(self, output: str, places: Any) -> Self:
        """The outcome for which models give an `output` at other `places`, such as times."""
        raise CircumflexError(
            f"Survival and risks by a time are not for '{self.name}', which is {self.noun}. "
            f"{self.what_to_ask}"
        )

    def scored_at(self, times: Any) -> Self:
        """The outcome whose scores are of other `times`."""
        raise CircumflexError(
            f"{keyword('times')} is for a time to an event, and '{self.name}' is {self.noun}. "
            "Leave it out."
        )

    @property
    def places(self) -> list[Any]:
        """What the last axis of the `outputs` runs over."""
        return list(self.classes)

    def counts(self, y: Array) -> tuple[int, ...]:
        """What a printout needs to know of the training rows, such as the size of each class."""
        return ()

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        """The lines of a printout about the outcome."""
        return [f"Outcome: {self.name}, {self.noun}"]

    def strata(self, y: Array) -> Array:
        """What splits keep in balance: codes, or floats that are cut into bands."""
        return y

    def pooled(self, y: Array) -> Array:
        """`y` with no value that is one row's own."""
        return pooled_values(y)

    def effective_size(self, y: Array) -> int:
        """How many rows' worth of evidence `y` holds. A rare event leaves few."""
        return len(y)

    def null_model(self, data: Dataset) -> Model:
        """The model with no predictors, fitted to `data`."""
        return Constant(np.average(self.targets(data.y), 0, data.usable_weights))

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        """The metrics' names, and the reason where the first is not the usual one."""
        return self.metrics, ""

    @property
    def side_metrics(self) -> tuple[str, ...]:
        """Metrics that a printout gives for the choice, whichever ones were asked for."""
        return ()

    def facets(self) -> dict[str, Self]:
        """Where the `side_metrics` are means of several parts, each part by its name."""
        return {}

    def scoring_notes(self, y: Array) -> list[str]:
        """What a reader of the scores of new rows needs to know."""
        return []

    def smooth_metric(self, prediction: Prediction) -> str:
        """The name of a metric that moves with every change of such a prediction."""
        return "RMSE"

    def as_numbers(self, prediction: Prediction) -> Floats:
        """The prediction in a form that can be averaged: (..., rows, numbers)."""
        return prediction.values[..., None]

    def from_numbers(self, numbers: Floats) -> Prediction:
        """The inverse of `as_numbers`."""
        return Prediction(numbers[..., 0])

    def express(self, numbers: list[Expression]) -> Answer:
        """`from_numbers`, as expressions for an export."""
        if type(self).from_numbers is not Outcome.from_numbers:
            raise NotExportable(f"its outcome, {type(self).__name__}, runs Python code")
        return Answer(numbers[0], numbers)

    def mean(self, predictions: Iterable[Prediction], weights: Iterable[float]) -> Prediction:
        """The mean of several models' predictions, with `weights` that sum to one."""
        pairs = zip(predictions, weights, strict=True)
        total = sum(weight * self.as_numbers(each) for each, weight in pairs if weight)
        return self.from_numbers(np.asarray(total))

    def targets(self, y: Array) -> Floats:
        """What `as_numbers` would be for a perfect prediction: (rows, numbers)."""
        return y[:, None].astype(np.float64)

    def for_imputation(self, y: Array) -> Floats:
        """The columns by which it helps to predict a missing value: (rows, any number)."""
        return self.targets(y)

    def error_scales(self, series: Ints) -> Floats:
        """For rows of these series, the units in which their errors can be compared."""
        return np.ones(len(series))

    def error_weights(self, errors: Floats) -> Floats | None:
        """What the square of each of these errors of `as_numbers` counts for, so that their sum is
        the outcome's loss. None where that loss is the squared error itself.
        """
        return None

    def explained(self, prediction: Prediction) -> dict[Any, Floats]:
        """What an explanation is of: one number per row, or one for each class, by its label."""
        return {self.name: prediction.values}

    def compact(self, prediction: Prediction) -> dict[str, Array]:
        """The prediction in the least memory, since every held-out one is kept."""
        return prediction.arrays

    def expand(self, arrays: dict[str, Array]) -> Prediction:
        """The inverse of `compact`."""
        return Prediction(**arrays)

    def labels(self, values: Array) -> Array:
        """Predicted or observed values as a scikit-learn estimator has them."""
        return values

    def column(self, values: Array, missing: Bools | None = None) -> Any:
        """Predicted or observed values as a column of the user's table."""
        return values if missing is None else np.where(missing, np.nan, values)

    def observed_columns(self, y: Array) -> dict[str, Any]:
        """The truth, as columns of the table of held-out predictions."""
        return {"observed": self.column(y)}

    def output_columns(self, prediction: Prediction) -> dict[Any, Array]:
        """The `outputs` that the prediction has, as named columns."""
        return {}


@storable("constant")
@dataclass(frozen=True, eq=False)
class Constant(Model):
    """A null model with one answer, whose `values` are as `Outcome.as_numbers` has them."""

    values: Floats

    def predict_dataset(self, data: Dataset) -> Prediction:
        return data.outcome.from_numbers(np.tile(self.values, (len(data), 1)))

    def express(self, row: Row) -> Answer:
        return row.answer(self.values.tolist())
