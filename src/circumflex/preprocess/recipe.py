"""Everything between the user's columns and the learner, as a chain of unfitted steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from circumflex.core.errors import match_name
from circumflex.core.method import Parameter, Params
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.formula.design import Design
from circumflex.formula.variables import computed_with
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.catalog import read_steps, reads_across_columns
from circumflex.preprocess.familiarity import Familiarity
from circumflex.preprocess.foreign import ForeignStep
from circumflex.preprocess.guards import ColumnCheck, Densify, GapGuard, Guard
from circumflex.preprocess.sampling import SAMPLINGS


@storable("recipe", not_kept=("preprocess",))
class Recipe:
    """The user's `preprocess` around the formula's `terms`, for one method.

    `takes_missing` says whether the method copes with gaps. The `last_steps` are ours, and follow
    the sampling.
    """

    requested: list[ColumnStep]

    def __init__(
        self,
        preprocess: Any,
        terms: Design,
        *,
        sampling: str | None,
        takes_missing: bool,
        last_steps: tuple[Step, ...] = (),
    ) -> None:
        self.requested = _staged(read_steps(preprocess), terms)
        self.terms = terms
        self.sampling = None if sampling is None else match_name("sampling", sampling, SAMPLINGS)
        self.takes_missing, self.last_steps = takes_missing, last_steps

    @property
    def reads_across_columns(self) -> bool:
        return reads_across_columns(self.requested)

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
        """The unfitted chain: the stages in order, with the terms and the guards between."""
        tuned = [step.with_options(_own(step, settings)) for step in self.requested]
        source = [step for step in tuned if step.stage == "source"]
        design = [step for step in tuned if step.stage == "design"]
        sampling: list[Step] = [] if self.sampling is None else [SAMPLINGS[self.sampling]()]
        terms, own_columns = self.terms, self.terms.unseen == "kept"
        dense_from = self._first_to_need_dense([*design, *sampling])
        if design and design[0].keeps_sparse:
            terms = replace(terms, sparse=True)
        elif dense_from == 0 and terms.sparse:
            terms = replace(terms, sparse=False)
        # A transformer may turn out to fill the gaps, so then they are judged after it.
        fills = any(isinstance(step, ForeignStep) for step in design)
        gaps_go_on = self.takes_missing or own_columns or fills
        chain: list[Step] = [Familiarity(), *column_check(source)]
        if source:
            chain += [Guard(allow_gaps=True), *source]
        chain += [Guard(gaps_go_on), terms, Guard(gaps_go_on), *column_check(design)]
        for position, step in enumerate(design):
            chain += [Densify()] if position and position == dense_from else []
            chain += [GapGuard(step.only), step] if gaps_go_on and step.spreads_gaps else [step]
        if design:
            chain += [Densify()] if terms.sparse and dense_from == len(design) else []
            chain.append(Guard(self.takes_missing or own_columns))
        if own_columns and not self.takes_missing:
            # To an encoder, a missing category is one more level.
            chain.append(GapGuard())
        return [*chain, *sampling, *self.last_steps]

    def _first_to_need_dense(self, steps: list[Step]) -> int | None:
        """Where the matrix must be dense from. Sampling counts as part of the method."""
        design = [step.keeps_sparse for step in steps if step.stage == "design"]
        to_the_end = self.terms.sparse and all(step.keeps_sparse for step in steps)
        return None if to_the_end else [*design, False].index(False)

    def __repr__(self) -> str:
        return f"Recipe({self.requested}, sampling={self.sampling!r})"


def column_check(steps: Sequence[ColumnStep]) -> list[Step]:
    """The check of the names that `steps` are limited to, if there are any."""
    wanted = tuple(name for step in steps for name in step.only or ())
    return [ColumnCheck(wanted)] if wanted else []


def _staged(steps: list[ColumnStep], terms: Design) -> list[ColumnStep]:
    """The steps by stage. A user's own transformer has source columns where that is all one."""
    staged: list[ColumnStep] = []
    for step in steps:
        if isinstance(step, ForeignStep) and step.own_columns and step.input == "unknown":
            plain = {term[0].column_name for term in terms.terms}
            plain -= computed_with(terms.terms, terms.offsets)
            leads = all(earlier.stage == "source" for earlier in staged)
            step = replace(step, own_columns=leads and plain.issuperset(step.only or ()))
        staged.append(step)
    return sorted(staged, key=lambda step: step.stage != "source")


def _prefix(step: ColumnStep) -> str:
    return f"{step.name.lower() if isinstance(step, ForeignStep) else step.name}."


def _own(step: ColumnStep, settings: Params) -> Params:
    prefix = _prefix(step)
    return {
        name.removeprefix(prefix): value
        for name, value in settings.items()
        if name.startswith(prefix)
    }
