"""The protocol of everything between the user's columns and the learner."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Protocol, Self

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Parameter, Params


class Step:
    """One stage of a fit: an imputer, the formula's terms, a numeric step or sampling.

    A subclass overrides `learn` and `transform`. `transform` treats each row on its own, keeps
    the rows and their order, and marks those that it cannot handle with `Dataset.flag`.
    """

    name = "step"

    @property
    def learns(self) -> bool:
        """False where the rows seldom make a difference, so that one pass serves the resamples."""
        return True

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        """Whether that one pass, over `data`, gave what a pass over these `rows` of it would."""
        return True

    def learn(self, data: Dataset, seed: int) -> None:
        """Set this step's fitted attributes from the training rows. Called on a fresh copy."""

    def transform(self, data: Dataset) -> Dataset:
        raise NotImplementedError

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        """A fitted copy of this step, and the training rows as the next stage sees them."""
        fitted = copy.copy(self)
        fitted.learn(data, seed)
        return fitted, fitted.transform(data)

    def describe(self) -> str:
        """What the fitted step did, to which columns and why. Empty if not worth a line."""
        return ""


class StepChain(Protocol):
    """Makes the steps of a fit, for any setting of their tunable options.

    The leading steps that learn nothing must not depend on the settings.
    """

    @property
    def parameters(self) -> dict[str, Parameter]: ...

    @property
    def names(self) -> Sequence[str]: ...

    def steps(self, settings: Params) -> list[Step]: ...

    def complexity(self, settings: Params) -> tuple[Any, ...]: ...
