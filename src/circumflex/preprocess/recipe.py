"""Everything between the user's columns and the learner, as a chain of unfitted steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from circumflex.core.errors import match_name
from circumflex.core.method import Parameter, Params
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.catalog import read_steps
from circumflex.preprocess.foreign import ForeignStep
from circumflex.preprocess.guards import ColumnCheck, GapGuard, Guard
from circumflex.preprocess.imputers import Imputer
from circumflex.preprocess.sampling import SAMPLINGS


@storable("recipe", not_kept=("preprocess",))
class Recipe:
    """The user's `preprocess` around the formula's `terms`, for one method.

    `takes_missing` says whether the method copes with gaps.
    """

    requested: list[ColumnStep]

    def __init__(
        self, preprocess: Any, terms: Step, *, sampling: str | None, takes_missing: bool
    ) -> None:
        self.requested = read_steps(preprocess)
        self.terms = terms
        self.sampling = None if sampling is None else match_name("sampling", sampling, SAMPLINGS)
        self.takes_missing = takes_missing

    @property
    def names(self) -> list[str]:
        """The preprocessing steps in running order, without the sampling."""
        return [step.name for step in self.requested]

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The options that can be tuned, by names such as "pca.n_comp"."""
        renamed = [
            replace(parameter, name=_prefix(step) + parameter.name)
            for step in self.requested
            for parameter in step.parameters()
        ]
        return {parameter.name: parameter for parameter in renamed}

    def complexity(self, settings: Params) -> tuple[float, ...]:
        """A sort key that puts the simplest of several `settings` first."""
        return tuple(
            step.complexity(option, value)
            for step in self.requested
            for option, value in sorted(_own(step, settings).items())
        )

    def steps(self, settings: Params) -> list[Step]:
        """The unfitted chain: imputers, terms, numeric steps, sampling, and guards between."""
        tuned = [step.with_options(_own(step, settings)) for step in self.requested]
        imputers = [step for step in tuned if isinstance(step, Imputer)]
        numeric = [step for step in tuned if not isinstance(step, Imputer)]
        # A transformer may turn out to fill the gaps, so then they are judged after it.
        gaps_go_on = self.takes_missing or any(isinstance(step, ForeignStep) for step in numeric)
        chain = column_check(imputers)
        if imputers:
            chain += [Guard(allow_gaps=True), *imputers]
        chain += [Guard(gaps_go_on), self.terms, Guard(gaps_go_on), *column_check(numeric)]
        for step in numeric:
            chain += [GapGuard(step.only), step] if gaps_go_on and step.spreads_gaps else [step]
        if numeric:
            chain.append(Guard(self.takes_missing))
        if self.sampling is not None:
            chain.append(SAMPLINGS[self.sampling]())
        return chain

    def __repr__(self) -> str:
        return f"Recipe({self.requested}, sampling={self.sampling!r})"


def column_check(steps: Sequence[ColumnStep]) -> list[Step]:
    """The check of the names that `steps` are limited to, if there are any."""
    wanted = tuple(name for step in steps for name in step.only or ())
    return [ColumnCheck(wanted)] if wanted else []


def _prefix(step: ColumnStep) -> str:
    return f"{step.name.lower() if isinstance(step, ForeignStep) else step.name}."


def _own(step: ColumnStep, settings: Params) -> Params:
    prefix = _prefix(step)
    return {
        name.removeprefix(prefix): value
        for name, value in settings.items()
        if name.startswith(prefix)
    }
