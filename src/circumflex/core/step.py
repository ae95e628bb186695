"""The protocol of everything between the user's columns and the learner."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.expressing import NotExportable, Row, forget_expression
from circumflex.core.limits import require_bytes
from circumflex.core.method import Parameter, Params
from circumflex.core.state import storable

#: A step acts on the user's own columns, or on the design matrix, or on which rows there are.
Stage = Literal["source", "design", "sampling"]


class Step:
    """One stage of a fit before the model. Subclass it, and give an instance as `preprocess`.

    Write `learn` and `transform`, and `describe` for a line in the printout. Each resample fits a
    copy of its own to its training rows.

    >>> import circumflex as cx
    >>> import numpy as np
    >>> class Clip(cx.Step):
    ...     def learn(self, data, seed):
    ...         self.bounds_ = np.nanquantile(data.x, [0.05, 0.95], axis=0)
    ...     def transform(self, data):
    ...         return data.with_x(data.x.clip(*self.bounds_))
    >>> cars = cx.load_dataset("mtcars")
    >>> fit = cx.train("mpg ~ wt", cars, method="lm", preprocess=Clip())
    >>> fit.predict({"wt": [6, 7]}).nunique()
    1
    """

    #: What printouts call it. A user's step that sets none goes by the name of its class.
    name = "step"
    #: "design" gets the columns that the formula made, and "source" those of the user's table.
    stage: ClassVar[Stage] = "design"
    #: Whether it takes a sparse matrix as it is.
    keeps_sparse = False
    #: Whether it changes each column on its own, so that no larger value becomes the smaller one.
    keeps_order = False
    #: False where the rows seldom make a difference, so that one pass serves the resamples.
    learns = True
    #: The training rows that it keeps, in words, for the warning on saving.
    holds_rows = ""

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        """Where it `learns` nothing: whether a pass over `data` serves for these `rows` of it."""
        return True

    def learn(self, data: Dataset, seed: int) -> None:
        """Set this step's fitted attributes from the training rows. Called on a fresh copy."""

    def transform(self, data: Dataset) -> Dataset:
        """The same rows in the same order, each treated on its own. `data.y` may be empty.

        `data.with_x` gives other values or columns, and `data.flag` marks rows that it cannot take.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define transform().")

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        """A fitted copy of this step, and the training rows as the next stage sees them."""
        fitted = copy.copy(self)
        fitted.learn(data, seed)
        return fitted, fitted.transform(data)

    def fit_tables(self, tables: Sequence[Dataset], seed: int) -> tuple[Self, list[Dataset]]:
        """`fit_transform`, for the one table or the several that a multiple imputation makes of it.

        The first settles the step, so that a column means the same in all of them.
        """
        fitted, first = self.fit_transform(tables[0], seed)
        if len(tables) > 1:
            size, mend = len(tables) * first.stored.nbytes, "Use fewer imputations, or columns."
            require_bytes(size, f"There would be {len(tables)} completed tables", mend, copies=2)
        if self.stage == "sampling":
            return fitted, [first, *(self.fit_transform(table, seed)[1] for table in tables[1:])]
        others = (replace(fitted.transform(table), columns=first.columns) for table in tables[1:])
        return fitted, [first, *others]

    def affine(self) -> dict[str, tuple[float, float]]:
        """For each column that it rewrote or made, `(a, b)` where it now holds `a * before + b`.

        Both are NaN where that is not so.
        """
        return {}

    def express(self, row: Row) -> Row:
        """`transform`, as expressions for an export. The new columns come from `transform`."""
        raise NotExportable(
            f"the step '{self.name}' runs Python code", "Train without it, or with built-in steps."
        )

    def filled(self) -> tuple[str, ...]:
        """The user's columns in whose training rows it put an estimate for a missing value."""
        return ()

    def describe(self) -> str:
        """What the fitted step did, to which columns and why. Empty if not worth a line."""
        return ""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        forget_expression(cls, Step, "transform")


def affine_map(steps: Sequence[Step], design: Sequence[Column]) -> tuple[Floats, Floats]:
    """`a` and `b`, such that the model sees `a * x + b` for each of the formula's columns `x`.

    A coefficient `c` is then `a * c` in the column's own units, and adds `b * c` to the intercept.
    Both are NaN for a column that a step bent, or mixed with others.
    """
    a, b = np.ones(len(design)), np.zeros(len(design))
    for step in steps:
        if step.stage == "design" and (own := step.affine()):
            pairs = [own.get(column.name, (1.0, 0.0)) for column in design]
            factors, shifts = np.reshape(pairs, (-1, 2)).T
            a, b = factors * a, factors * b + shifts
    return a, b


@storable("no_steps")
class StepChain:
    """Makes the steps of a fit, for any setting of their tunable options. This one has none.

    The leading steps that learn nothing must not depend on the settings.
    """

    @property
    def asked_for(self) -> Sequence[Step]:
        """The steps that the user chose, in running order."""
        return ()

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.asked_for]

    @property
    def reads_across_columns(self) -> bool:
        """Whether a column may count even where the model makes no use of it."""
        return False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {}

    def steps(self, settings: Params) -> list[Step]:
        return []

    def complexity(self, settings: Params) -> tuple[Any, ...]:
        return ()


def all_sources(columns: Iterable[Column]) -> tuple[str, ...]:
    """The user's columns that these were made from."""
    return tuple(dict.fromkeys(source for column in columns for source in column.sources))
