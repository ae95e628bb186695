"""A fitted model: what it answers for some rows, and what else it can tell."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.expressing import Answer, NotExportable, Row, forget_expression

if TYPE_CHECKING:
    from circumflex.core.dataset import Dataset


@dataclass(frozen=True)
class FitOptions:
    """How to carry out one fit. Only `seed` and `deadline` may change a prediction.

    Where `probabilities` is false, a method for which they cost extra may leave them out. A method
    that can stop early does so at the `deadline`, a time on `core.running.clock`.
    """

    seed: int = 0
    threads: int = 1
    probabilities: bool = True
    deadline: float | None = None


class Model:
    """What a method's `fit` returns. A subclass writes `predict_dataset`.

    The rest are abilities that only some models have. Here each one answers that it is absent.

    >>> import circumflex as cx, numpy as np
    >>> class Zero(cx.Model):
    ...     def predict_dataset(self, data):
    ...         return cx.Prediction(np.zeros(len(data)))
    >>> Zero().importance() is None
    True
    """

    def predict_dataset(self, data: Dataset) -> Prediction:
        """Predict rows that have the columns of the training rows."""
        raise NotImplementedError

    def express(self, row: Row) -> Answer:
        """`predict_dataset`, as expressions for an export."""
        if self.holds_rows:
            raise NotExportable("it predicts by comparing a row with the training rows")
        raise NotExportable(f"{type(self.for_user()).__name__} predicts only in Python")

    def importance(self) -> Floats | None:
        """The model's own measure for each column, free of units."""
        return None

    @property
    def importance_is_held_out(self) -> bool:
        """Whether that measure comes from rows that the model did not learn from."""
        return False

    @property
    def holds_rows(self) -> str:
        """The training rows that it keeps in order to predict, in words."""
        return ""

    def used_columns(self) -> Ints | None:
        """The positions of the only columns that count. None if all may."""
        return None

    def selected_predictors(self) -> list[str]:
        """The user's columns that a selection kept."""
        return []

    def member_models(self) -> Mapping[str, Model]:
        """The models whose answers it combines, by name."""
        return {}

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Model | None:
        """One model with the pooled coefficients of the fits to these completed tables.

        It is asked of the first of them.
        """
        return None

    def leverage(self, data: Dataset) -> Floats | None:
        """How much say each of the training rows had in its own fitted value."""
        return None

    def prediction_interval(self, data: Dataset, level: float) -> tuple[Floats, Floats]:
        """The classical lower and upper bounds."""
        raise CircumflexError("kind='t' is for 'lm', and this model is not one. Leave it out.")

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        """Exact Shapley values against a `background`, for the `players` that own its columns."""
        return None

    @property
    def tree_steps(self) -> float:
        """About how many nodes of trees a row visits, which is most of a large model's time."""
        return 0.0

    def verdict(self) -> str:
        """A sentence for the printout, on what the fit chose."""
        return ""

    def for_user(self) -> Any:
        """What `final_model` is."""
        return self

    def takes_width(self, n_columns: int) -> bool:
        """False if it is known to have been fitted to another number of columns."""
        return True

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        forget_expression(cls, Model, "predict_dataset")


@runtime_checkable
class LinearInLogOdds(Protocol):
    """A classifier whose equation can take in a shift or a recalibration."""

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Model:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""


@runtime_checkable
class LinearInLogHazard(Protocol):
    """A model of a time to an event whose equation can take in a recalibration."""

    def with_log_hazard(self, time: float, intercept: float, slope: float) -> Model | None:
        """A copy whose log cumulative hazard at `time` is `intercept + slope` times its own."""


class Prediction:
    """Named arrays: the predicted `values`, and any outputs that the kind of outcome has.

    For one model, `values` is (rows,), of numbers or class positions. Each other array has one
    more axis: `probabilities` is (rows, classes), with a column for every class of the outcome.
    For several candidates, all gain a first axis. A model that cannot predict a row answers NaN
    there, and says why with `note`.

    >>> import circumflex as cx, numpy as np
    >>> cx.Prediction.from_probabilities(np.array([[0.2, 0.8]])).values.tolist()
    [1]
    """

    def __init__(self, values: Array, probabilities: Floats | None = None, **others: Array) -> None:
        self.arrays = {"values": values, **others}
        if probabilities is not None:
            self.arrays["probabilities"] = probabilities

    @property
    def values(self) -> Array:
        return self.arrays["values"]

    @property
    def probabilities(self) -> Floats | None:
        return self.arrays.get("probabilities")

    @property
    def has_outputs(self) -> bool:
        """Whether there is more than the values."""
        return len(self.arrays) > 1

    @classmethod
    def from_probabilities(cls, probabilities: Floats) -> Prediction:
        """The likeliest class of each row. A tie goes to the first."""
        return cls(probabilities.argmax(axis=-1), probabilities)

    @classmethod
    def stack(cls, predictions: Sequence[Prediction]) -> Prediction:
        """The predictions of several candidates as one, with the arrays that all of them have."""
        names = [n for n in predictions[0].arrays if all(n in each.arrays for each in predictions)]
        return cls(**{n: np.stack([each.arrays[n] for each in predictions]) for n in names})

    @classmethod
    def concatenate(cls, parts: Sequence[Prediction]) -> Prediction:
        """One model's predictions for runs of rows, end to end."""
        return cls(**{n: np.concatenate([p.arrays[n] for p in parts]) for n in parts[0].arrays})

    def with_arrays(self, **arrays: Array) -> Prediction:
        return Prediction(**{**self.arrays, **arrays})

    def map(self, function: Callable[[Array], Array]) -> Prediction:
        return Prediction(**{name: function(array) for name, array in self.arrays.items()})

    def blank(self) -> Bools:
        """Where some array holds no finite answer, in the shape of `values`."""
        blank = ~np.isfinite(self.values)
        for array in self.arrays.values():
            if array.ndim > blank.ndim and not np.isfinite(array.sum()):
                blank |= ~np.isfinite(array).all(axis=-1)
        return blank

    def __getitem__(self, index: Any) -> Prediction:
        return self.map(lambda array: array[index])
