"""The protocol between the runner and a way of modelling."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.estimators import ForeignModel
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import OutcomeKind, Task
from circumflex.core.pooling import AveragedModel, with_options
from circumflex.core.state import storable

Params = dict[str, Any]

CLASSIFICATION: tuple[OutcomeKind, ...] = ("two classes", "many classes")
REGRESSION: tuple[OutcomeKind, ...] = ("regression",)
FORECAST: tuple[OutcomeKind, ...] = ("forecast",)


def cross(**values: Iterable[Any]) -> list[Params]:
    """Every combination of the values, as candidates.

    >>> cross(k=[1, 3], power=[2])
    [{'k': 1, 'power': 2}, {'k': 3, 'power': 2}]
    """
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


def sort_key(value: Any) -> tuple[int, Any]:
    """Orders a parameter's values of any type: numbers, then the rest by their text."""
    return (0, value) if isinstance(value, int | float) else (1, str(value))


@dataclass(frozen=True)
class Parameter:
    """One setting of a method or step. A `default` of None is worked out from the data.

    `kind` is int, float, bool or str; None takes anything. `low` and `high` are inclusive,
    and a value must lie strictly over `above`.

    >>> Parameter("k", 5, "Number of neighbours", int, low=1).check(3.0)
    3
    """

    name: str
    default: Any = None
    description: str = ""
    kind: type | None = None
    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    choices: tuple[str, ...] = ()

    def check(self, value: Any) -> Any:
        """`value` in this parameter's own type, or a refusal."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None and self.default is None:
            return None
        if self.choices:
            return match_name(self.name, value, self.choices)
        if self.kind in (int, float):
            return self._number(value)
        if self.kind is not None and not isinstance(value, self.kind):
            wanted = "True or False" if self.kind is bool else f"a {self.kind.__name__}"
            raise CircumflexError(f"'{self.name}' must be {wanted}, not {value!r}.")
        return value

    def _number(self, value: Any) -> float:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and self.low <= value <= self.high:
            if value > self.above and self.kind is float:
                return float(value)
            if value > self.above and value == int(value):
                return int(value)
        bounds = {"at least": self.low, "above": self.above, "at most": self.high}
        stated = " and ".join(f"{w} {at:g}" for w, at in bounds.items() if math.isfinite(at))
        wanted = "a whole number" if self.kind is int else "a number"
        if stated:
            wanted += f", {stated}"
        raise CircumflexError(f"'{self.name}' must be {wanted}, not {value!r}.")


def parameter(default: Any, description: str = "", kind: type | None = None, **limits: Any) -> Any:
    """Declare a parameter in a subclass of `HasParameters`. `limits` are as in `Parameter`.

    The `kind` is that of the default, unless that is None. A parameter with no description is not
    checked, and no method offers it to users.
    """
    if kind is None and default is not None:
        kind = type(default)
    return Parameter("", default, description, kind, **limits)


class HasParameters:
    """A learner or a step, which declares each `parameter` and gets its constructor from them.

    >>> class Shrunk(HasParameters):
    ...     decay: float = parameter(0.1, "Penalty on the squared slopes", low=0)
    >>> Shrunk(decay=2.0).decay, Shrunk.parameters()[0].low
    (2.0, 0)
    """

    _declared: ClassVar[dict[str, Parameter]] = {}

    if TYPE_CHECKING:

        def __init__(self, *values: Any, **named: Any) -> None: ...

    def __init_subclass__(cls) -> None:
        declared: dict[str, Parameter] = {}
        for base in reversed(cls.__bases__):
            if issubclass(base, HasParameters):
                declared |= base._declared
        for name, value in list(vars(cls).items()):
            if isinstance(value, Parameter):
                declared[name] = dataclasses.replace(value, name=name)
                setattr(cls, name, value.default)
        cls._declared = declared
        if declared:
            # A dataclass's constructor has the signature that scikit-learn and model files read.
            fields = [(name, Any, each.default) for name, each in declared.items()]
            made = dataclasses.make_dataclass(cls.__name__, fields, repr=False, eq=False)
            cls.__init__ = vars(made)["__init__"]  # type: ignore[method-assign]

    @classmethod
    def parameters(cls, *names: str) -> tuple[Parameter, ...]:
        """Those with these `names`, or else all that have a description."""
        if names:
            return tuple(cls._declared[name] for name in names)
        return tuple(each for each in cls._declared.values() if each.description)

    def with_values(self, **changes: Any) -> Self:
        """An unfitted copy, with other values of some parameters."""
        return type(self)(**{name: getattr(self, name) for name in self._declared} | changes)


@storable("range_of_values")
@dataclass(frozen=True)
class Range:
    """The values of a parameter from which a random or a Bayesian search draws.

    Both ends are included. With `log`, each power of ten is as likely as the next. A parameter
    that takes whole numbers gets whole numbers; an estimator's does where both ends are whole.

    >>> import circumflex as cx
    >>> cx.Range(0.01, 100, log=True)
    Range(low=0.01, high=100, log=True)
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        for end in (self.low, self.high):
            Parameter("An end of a Range", 0, kind=float).check(end)
        if self.low > self.high or (self.log and self.low <= 0):
            raise CircumflexError(
                "A Range runs from low to high, and with log=True both are above 0. This one "
                f"runs from {self.low:g} to {self.high:g}."
            )


#: For each parameter, a `Range` or a list of values to choose from.
Ranges = dict[str, Range | list[Any]]


class Method:
    """A way of modelling: its parameters, what it can do, and how to build it.

    Subclass it, set the attributes and write `build`. The rest has defaults.

    >>> import circumflex as cx
    >>> from sklearn.linear_model import Ridge
    >>> class RidgeMethod(cx.Method):
    ...     name = "ridge"
    ...     tasks = ("regression",)
    ...     parameters = (cx.Parameter("alpha", 1.0, "Penalty", float, low=0),)
    ...     def build(self, params, task):
    ...         return Ridge(**params)
    >>> cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method=RidgeMethod()).task
    'regression'
    """

    name: str = ""
    #: The heading of the printout.
    label: str = ""
    parameters: tuple[Parameter, ...] = ()
    #: Parameters of which one fit serves every value, through `predict_group`.
    shared: tuple[str, ...] = ()

    tasks: tuple[OutcomeKind, ...] = CLASSIFICATION + REGRESSION
    probabilities: bool = True
    #: False where the likeliest of many classes may differ from the predicted one.
    likeliest_class_wins: bool = True
    weights: bool = False
    missing_values: bool = False
    #: Takes categories as they are, rather than as indicator columns.
    categories: bool = False
    #: Takes the user's columns untouched: categories with their unseen levels, and free text.
    own_columns: bool = False
    #: Linear in the design's columns, so that averaged indicators give the averaged answer.
    additive: bool = False
    #: Takes a design whose `x` is a scipy CSR matrix.
    sparse: bool = False
    #: What `compare` gives it of a text. Words need a penalty, and n-grams one for rare columns.
    text_as: Literal["components", "words", "n-grams"] = "components"
    offset: bool = False
    #: Gives each of a formula's `strata()` a baseline hazard of its own.
    strata: bool = False
    #: Honours `- 1` in a formula.
    optional_intercept: bool = False
    out_of_bag: bool = False
    #: Keeps to the direction that each training column has as its `monotone`.
    monotone: bool = False
    #: Its answers depend on the predictors' units, so `compare` centres and scales for it.
    needs_scaling: bool = False
    max_predictors: int | None = None
    #: Can fit `y ~ 1`.
    needs_no_predictors: bool = False
    #: False for a model that never looks at them.
    uses_predictors: bool = True

    def build(self, params: Params, task: Task) -> Any:
        """An unfitted scikit-learn estimator. `params` holds every parameter."""
        raise NotImplementedError(f"The method '{self.name}' does not define build().")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        """The candidates to try when the user names none. `fixed` is the user's `params`."""
        return [{}]

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        """What a random or a Bayesian search draws from. If empty, they use `random_grid`."""
        return {}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        """`length` candidates drawn at random; by default, from a finer default grid."""
        fine = self.default_grid(data, max(length, 10), fixed)
        return [fine[i] for i in rng.permutation(len(fine))[:length]]

    def complexity(self, params: Params) -> tuple[Any, ...]:
        """A sort key that puts the simplest candidate first. Ties in score go to it."""
        return ()

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        """The tasks that remain, given the user's `params`."""
        return self.tasks

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        """Values that follow from the whole training table, which `design()` gives, such as a
        family. They are then held in every resample, and in a refit.
        """
        return {}

    def check(self, data: Dataset, params: Params) -> None:
        """Refuse, before any fit, a candidate that cannot work on the whole training table."""

    def fit_key(self, params: Params) -> Params:
        """Candidates with equal keys share one call of `predict_group`, and one seed."""
        return {name: value for name, value in params.items() if name not in self.shared}

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        """One fitted model."""
        estimator = self.build(params, data.outcome.task)
        if not hasattr(estimator, "fit_dataset"):
            takes_table = self.categories or self.own_columns
            estimator = ForeignModel(estimator, "table" if takes_table else "array")
        model: Model = estimator.fit_dataset(data, options)
        return model

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        """What each of `candidates`, which have one fit key, predicts for `test`.

        Override this to share work. The answers must equal those of separate fits.
        """
        return Prediction.stack(
            [self.fit(train, params, options).predict_dataset(test) for params in candidates]
        )

    def fit_pooled(self, tables: Sequence[Dataset], params: Params, options: FitOptions) -> Model:
        """`fit`, for the completed tables of a multiple imputation."""
        return AveragedModel(self.fit_each(tables, params, options))

    def predict_pooled(
        self,
        tables: Sequence[Dataset],
        test: Dataset,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        """`predict_group`, for those tables. The answers must equal those of `fit_pooled`."""
        fits = with_options(tables, options)
        answers = (self.predict_group(table, test, candidates, own) for table, own in fits)
        return test.outcome.mean(answers, [1 / len(tables)] * len(tables))

    def fit_each(
        self, tables: Sequence[Dataset], params: Params, options: FitOptions
    ) -> list[Model]:
        return [self.fit(table, params, own) for table, own in with_options(tables, options)]

    def refit_params(self, params: Params, reports: Sequence[Params]) -> Params:
        """The parameters of the final fit, given what each resample's fit said with `report`."""
        return params

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        """As `predict_group`, for each training row by the members that never saw it."""
        raise NotImplementedError(f"The method '{self.name}' has no out-of-bag predictions.")

    def complete(self, params: Params) -> Params:
        """`params`, with the defaults of the parameters that it leaves out."""
        return {each.name: each.default for each in self.parameters} | params

    def __repr__(self) -> str:
        return f"<method '{self.name}'>"
