"""From the steps that a user asks for to the chain of unfitted steps before the learner."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, either, match_name
from circumflex.core.limits import MAX_LEVELS
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.state import storable
from circumflex.core.step import Step, StepChain
from circumflex.formula.design import Design
from circumflex.formula.expression import Node
from circumflex.formula.formula import Formula
from circumflex.formula.variables import computed_with
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.categories import OtherLevel, TargetEncoding, UnknownLevel
from circumflex.preprocess.dates import DateParts
from circumflex.preprocess.embedding import Embed
from circumflex.preprocess.filters import CorrelationFilter, NearZeroVariance, ZeroVariance
from circumflex.preprocess.foreign import ForeignStep, OwnStep
from circumflex.preprocess.guards import ColumnCheck, Densify, Familiarity, Guard, MissingGuard
from circumflex.preprocess.imputers import BagImpute, Imputer, KnnImpute, MedianImpute
from circumflex.preprocess.multiple import MultipleImpute
from circumflex.preprocess.power import BoxCox, ExpoTrans, YeoJohnson
from circumflex.preprocess.sampling import SAMPLINGS
from circumflex.preprocess.scaling import (
    Centering,
    IndependentComponents,
    PrincipalComponents,
    RangeScaling,
    Scaling,
    SpatialSign,
)
from circumflex.preprocess.text import TextStep, Tfidf
from circumflex.preprocess.text_plan import TextPlan
from circumflex.preprocess.worded import WordedLabels

#: In running order: the steps for source columns, then caret's order.
STEPS: dict[str, type[ColumnStep]] = {
    step.name: step
    for stage in (
        (UnknownLevel, OtherLevel, TargetEncoding, DateParts),
        (MultipleImpute, KnnImpute, BagImpute, MedianImpute),
        (Tfidf, Embed),
        (ZeroVariance, NearZeroVariance, CorrelationFilter),
        (BoxCox, YeoJohnson, ExpoTrans),
        (Centering, Scaling, RangeScaling),
        (PrincipalComponents, IndependentComponents, SpatialSign),
    )
    for step in stage
}
_RANKS = {name: rank for rank, name in enumerate(STEPS)}

#: Above this, trees and distances do better with a category's means than with its indicators.
_MANY_LEVELS = 12
#: Above this, indicators that are not sparse cost more time than they earn.
_MOST_DENSE_LEVELS = 100
#: Above this, even a method that splits on levels finds too few rows in each.
_MOST_NATIVE_LEVELS = 1_000
#: Where levels are pooled, those with less than this share of the rows.
_RARE = 0.005
_FILLERS = (Imputer, UnknownLevel, TargetEncoding, TextStep)


@storable("recipe", not_kept=("preprocess",))
class PreprocessChain(StepChain):
    """The user's `preprocess` around the formula's `terms`, for one method.

    `takes_missing` says whether the method takes missing values. The `last_steps` are ours, and
    follow the sampling. `has_worded` says whether some category is `worded`.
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
        has_worded: bool = False,
    ) -> None:
        self.requested = _staged(read_steps(preprocess), terms)
        self.terms = terms
        self.sampling = None if sampling is None else match_name("sampling", sampling, SAMPLINGS)
        self.takes_missing, self.last_steps = takes_missing, last_steps
        self.has_worded = has_worded

    @property
    def reads_across_columns(self) -> bool:
        return any(step.reads_across_columns for step in self.requested)

    @property
    def asked_for(self) -> Sequence[Step]:
        return self.requested

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The options that can be tuned, by names such as "pca.n_comp"."""
        renamed = [
            replace(parameter, name=_prefix(step) + parameter.name)
            for step in self.requested
            for parameter in step.options()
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
        # A user's step may turn out to fill the missing values, so they are judged after it.
        fills = any(step.is_foreign for step in design)
        missing_go_on = self.takes_missing or own_columns or fills
        chain: list[Step] = [Familiarity(), *column_check(source)]
        readers = tuple(step for step in self.requested if isinstance(step, TextStep))
        if self.has_worded or any(step.keeps_categories for step in readers):
            chain.append(WordedLabels(readers))
        if source:
            chain += [Guard(allow_missing=True), *source]
        chain += [Guard(missing_go_on), terms, Guard(missing_go_on), *column_check(design)]
        for position, step in enumerate(design):
            if position and position == dense_from:
                chain.append(Densify())
            if missing_go_on and step.mixes_columns:
                chain.append(MissingGuard(step.only))
            chain.append(step)
        if design:
            if terms.sparse and dense_from == len(design):
                chain.append(Densify())
            chain.append(Guard(self.takes_missing or own_columns))
        if own_columns and not self.takes_missing:
            # To an encoder, a missing category is one more level.
            chain.append(MissingGuard())
        return [*chain, *sampling, *self.last_steps]

    def _first_to_need_dense(self, steps: list[Step]) -> int | None:
        """Where the matrix must be dense from. Sampling counts as part of the method."""
        design = [step.keeps_sparse for step in steps if step.stage == "design"]
        to_the_end = self.terms.sparse and all(step.keeps_sparse for step in steps)
        return None if to_the_end else [*design, False].index(False)


class StepList:
    """Stands for several steps with their options, as a `Preprocess` does."""

    def unfitted_steps(self) -> list[ColumnStep]:
        raise NotImplementedError


def read_steps(request: Any) -> list[ColumnStep]:
    """The unfitted steps that `request` stands for, in running order, with those they need."""
    return _arranged([_build(step, columns) for step, columns in _entries(request)])


def choose_steps(
    request: Any,
    method: Method,
    data: Dataset,
    formula: Formula | None = None,
    kept: Iterable[str] = (),
    text: TextPlan | None = None,
) -> list[ColumnStep]:
    """The steps of `request`, with those that `method` needs to make the most of `data`.

    A column that a requested step deals with is left to it, and one that the `formula` computes
    with keeps its form, as do those in `kept`. The outcome's values play no part, so the choice
    leaks nothing. `text` says which columns' words are read, and how closely.
    """
    given = read_steps(request)
    fixed = computed_with(formula.terms, formula.beside) if formula else set()
    fixed.update(kept)
    incomplete = {data.columns[at].name for at in _incomplete_positions(data)}
    steps = list(given)

    def lacking(wanted: Callable[[Column], bool], *kinds: type[ColumnStep]) -> tuple[str, ...]:
        """The `wanted` columns that no step of these `kinds` deals with yet."""
        rivals = [step for step in steps if isinstance(step, kinds) or _takes_sources(step)]
        free = (c for c in data.columns if wanted(c) and not any(s.covers(c) for s in rivals))
        return tuple(column.name for column in free)

    def add(step: ColumnStep) -> None:
        if step.only:
            steps.append(step)

    def has_many_levels(column: Column) -> bool:
        return column.name not in fixed and len(column.levels) > _most_levels(method, data)

    if not method.own_columns:
        text = text or TextPlan.of(data)
        # A step of the user's would take the categories' labels for free text, or replace them.
        has_reader = any(isinstance(step, Tfidf) or _takes_sources(step) for step in given)
        read = text.texts if has_reader else text.names
        stays_sparse = all(step.stage == "source" or step.keeps_sparse for step in given)
        add(text.step(method, lacking(lambda c: c.name in read, TextStep), stays_sparse))
        add(DateParts(lacking(lambda c: c.kind == "date" and c.name not in fixed, DateParts)))
        many = lacking(has_many_levels, OtherLevel, TargetEncoding, TextStep)
        pools = method.additive or _has_many_targets(data)
        add(OtherLevel(many, threshold=_RARE) if pools else TargetEncoding(many))
        add(UnknownLevel(lacking(lambda c: c.is_category and c.name in incomplete, *_FILLERS)))
    takes_missing = method.missing_values and not any(step.mixes_columns for step in given)
    if not takes_missing and lacking(
        lambda c: c.name in incomplete and c.kind != "text", *_FILLERS
    ):
        steps.append(MedianImpute())
    scaled = any(isinstance(step, Scaling | RangeScaling) and step.only is None for step in given)
    if method.needs_scaling and not scaled:
        steps += [Centering(), Scaling()]
    return read_steps(steps)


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
            plain -= computed_with(terms.terms, terms.beside)
            leads = all(earlier.stage == "source" for earlier in staged)
            step = step.with_values(own_columns=leads and plain.issuperset(step.only or ()))
        if isinstance(step, MultipleImpute):
            step = step.with_values(
                as_levels=_taken_as_levels(terms), as_logs=_taken_as_logs(terms)
            )
        staged.append(step)
    return sorted(staged, key=lambda step: step.stage != "source")


def _taken_as_levels(terms: Design) -> tuple[str, ...]:
    """The columns whose values the formula makes into levels, as `factor(stage)` does."""
    variables = itertools.chain(*terms.terms, terms.strata)
    nodes = (node for each in variables for node in each.node.walk())
    calls = (node for node in nodes if node.kind in ("factor", "relevel", "strata"))
    return tuple(each.value for call in calls for each in call.arguments if each.kind == "column")


def _taken_as_logs(terms: Design) -> tuple[tuple[str, float], ...]:
    """The columns that the formula has only as `log(x + shift)`, each with its shift."""

    def uses(node: Node) -> Iterator[tuple[str, float | None]]:
        match node.kind, node.arguments:
            case "column", _:
                yield node.value, None
            case "log" | "log2" | "log10" | "log1p", (Node("column", _, name), *_):
                yield name, float(node.kind == "log1p")
            case "log" | "log2" | "log10", (
                Node("+", (Node("column", _, name), Node("number", _, shift))),
                *_,
            ):
                yield name, shift
            case _:
                yield from itertools.chain(*map(uses, node.arguments))

    found = {use for each in itertools.chain(*terms.terms, terms.beside) for use in uses(each.node)}
    n_ways = Counter(name for name, _ in found)
    return tuple(sorted((name, by) for name, by in found if by is not None and n_ways[name] == 1))


def _prefix(step: ColumnStep) -> str:
    return f"{step.name.lower() if isinstance(step, ForeignStep) else step.name}."


def _own(step: ColumnStep, settings: Params) -> Params:
    prefix = _prefix(step)
    return {
        name.removeprefix(prefix): value
        for name, value in settings.items()
        if name.startswith(prefix)
    }


def _arranged(steps: list[ColumnStep]) -> list[ColumnStep]:
    ordered: list[ColumnStep] = []
    for foreign, group in itertools.groupby(
        _in_order(_merged(steps)), lambda step: step.is_foreign
    ):
        run = list(group)
        ordered += run if foreign else _in_order(_with_needs(run))
    return ordered


def _entries(request: Any) -> list[tuple[Any, Any]]:
    """Pairs of one step and its columns."""
    if request is None:
        return []
    if isinstance(request, str):
        return [(name.strip(), None) for name in request.split(",") if name.strip()]
    if isinstance(request, StepList):
        return [(step, None) for step in request.unfitted_steps()]
    if isinstance(request, Step) or hasattr(request, "fit") or hasattr(request, "transform"):
        return [(request, None)]
    if isinstance(request, Mapping):
        return [(step, columns) for key, columns in request.items() for step, _ in _entries(key)]
    if _is_pair(request):
        return [(step, request[1]) for step, _ in _entries(request[0])]
    if isinstance(request, Iterable):
        return [entry for item in request for entry in _entries(item)]
    raise CircumflexError(
        f"A preprocessing step is a name, such as 'center', a Step or a scikit-learn transformer, "
        f"not {request!r}. To use a function, wrap it in sklearn.preprocessing.FunctionTransformer."
    )


def _is_pair(request: Any) -> bool:
    """True for ("BoxCox", ["a"]), and false for ("center", "scale")."""
    if not isinstance(request, tuple) or len(request) != 2:
        return False
    columns = request[1]
    return isinstance(columns, Iterable) and not isinstance(columns, str | Mapping)


def _build(step: Any, columns: Any) -> ColumnStep:
    only = _column_names(columns)
    if isinstance(step, ColumnStep):
        return step.with_values(only=step.only if only is None else only)
    if isinstance(step, Step):
        return OwnStep(only, step)
    if isinstance(step, str) and step.startswith("embed:"):
        return Embed(only, model=step.removeprefix("embed:").strip())
    if isinstance(step, str):
        return STEPS[match_name("preprocessing step", step, STEPS)](only)
    if isinstance(step, type):
        raise CircumflexError(f"Give the step as {step.__name__}(), with parentheses.")
    if not all(hasattr(step, method) for method in ("fit", "transform", "get_params")):
        mend = f" To even out classes, use {either('TrainControl(sampling=...)', '--sampling')}."
        raise CircumflexError(
            f"{type(step).__name__} is not a scikit-learn transformer: a step needs fit, transform "
            f"and get_params.{mend if hasattr(step, 'fit_resample') else ''}"
        )
    return ForeignStep.of(step, only)


def _column_names(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    if isinstance(columns, str):
        return (columns,)
    if isinstance(columns, Mapping) or not isinstance(columns, Iterable):
        raise CircumflexError(
            f"A step's columns are a list of names, or None for all, not {columns!r}. "
            "Options go to Preprocess, as in Preprocess('pca', n_comp=2)."
        )
    return tuple(map(str, columns))


def _merged(steps: list[ColumnStep]) -> list[ColumnStep]:
    """One step for each name, on all of the columns that were asked for."""
    first: dict[str, ColumnStep] = {}
    merged = []
    for step in steps:
        # Each mention of a step that mixes columns mixes its own.
        separate = step.is_foreign or (step.mixes_columns and step.only is not None)
        earlier = step if separate else first.setdefault(step.name, step)
        if earlier is step:
            merged.append(step)
        elif earlier.only is not None:
            both = None if step.only is None else (*earlier.only, *step.only)
            joined = earlier.with_values(only=both)
            merged[merged.index(earlier)] = first[step.name] = joined
    return merged


def _with_needs(steps: list[ColumnStep]) -> list[ColumnStep]:
    return _merged(steps + [STEPS[name](step.only) for step in steps for name in step.needs])


def _in_order(steps: list[ColumnStep]) -> list[ColumnStep]:
    """Named steps by rank. A user's step follows the imputers and all steps listed before it."""
    latest = max(rank for name, rank in _RANKS.items() if issubclass(STEPS[name], Imputer))
    keys = []
    for step in steps:
        rank = latest if step.is_foreign else _RANKS[step.name]
        latest = max(latest, rank)
        keys.append((rank, step.is_foreign))
    return [steps[position] for position in sorted(range(len(steps)), key=keys.__getitem__)]


def _most_levels(method: Method, data: Dataset) -> int:
    """How many levels a category may have and still be left as it is."""
    if method.categories:
        return _MOST_NATIVE_LEVELS
    if not method.additive and not _has_many_targets(data):
        return _MANY_LEVELS
    return MAX_LEVELS if method.sparse else _MOST_DENSE_LEVELS


def _has_many_targets(data: Dataset) -> bool:
    """A column of means for each of many classes drowns the other predictors."""
    return data.outcome.n_classes > 2


def _incomplete_positions(data: Dataset) -> list[int]:
    return [position for position, _ in data.rows_by_column(np.isnan(data.stored))]


def _takes_sources(step: ColumnStep) -> bool:
    return isinstance(step, ForeignStep) and step.own_columns
