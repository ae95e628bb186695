"""The steps by name, and the way from what a user asks for to steps in running order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from circumflex.core.errors import CircumflexError, match_name
from circumflex.preprocess.bagged import BagImpute
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.categories import OtherLevel, UnknownLevel
from circumflex.preprocess.components import IndependentComponents, PrincipalComponents
from circumflex.preprocess.dates import DateParts
from circumflex.preprocess.dropping import CorrelationFilter, NearZeroVariance, ZeroVariance
from circumflex.preprocess.foreign import ForeignStep
from circumflex.preprocess.imputers import Imputer, MedianImpute
from circumflex.preprocess.neighbours import KnnImpute
from circumflex.preprocess.power import BoxCox, ExpoTrans, YeoJohnson
from circumflex.preprocess.scaling import Center, Range, Scale, SpatialSign
from circumflex.preprocess.target import TargetEncoding
from circumflex.preprocess.text import Tfidf

#: In running order: the steps for source columns, then caret's order.
STEPS: dict[str, type[ColumnStep]] = {
    step.name: step
    for stage in (
        (UnknownLevel, OtherLevel, TargetEncoding, DateParts),
        (KnnImpute, BagImpute, MedianImpute),
        (Tfidf,),
        (ZeroVariance, NearZeroVariance, CorrelationFilter),
        (BoxCox, YeoJohnson, ExpoTrans),
        (Center, Scale, Range),
        (PrincipalComponents, IndependentComponents, SpatialSign),
    )
    for step in stage
}
_RANKS = {name: rank for rank, name in enumerate(STEPS)}


def read_steps(request: Any) -> list[ColumnStep]:
    """The unfitted steps that `request` stands for, in running order, with those they need."""
    return _arranged([_build(step, columns) for step, columns in _entries(request)])


def reads_across_columns(request: Any) -> bool:
    """Whether some step works out one column's values from another's."""
    kinds = KnnImpute | BagImpute | ForeignStep
    return any(step.spreads_gaps or isinstance(step, kinds) for step in read_steps(request))


def _arranged(steps: list[ColumnStep]) -> list[ColumnStep]:
    ordered: list[ColumnStep] = []
    for foreign, group in itertools.groupby(_in_order(_merged(steps)), _is_foreign):
        run = list(group)
        ordered += run if foreign else _in_order(_with_needs(run))
    return ordered


def _entries(request: Any) -> list[tuple[Any, Any]]:
    """Pairs of one step and its columns."""
    if request is None:
        return []
    if isinstance(request, str):
        return [(name.strip(), None) for name in request.split(",") if name.strip()]
    if hasattr(request, "unfitted_steps"):
        return [(step, None) for step in request.unfitted_steps()]
    if hasattr(request, "fit") or hasattr(request, "transform"):
        return [(request, None)]
    if isinstance(request, Mapping):
        return [(step, columns) for key, columns in request.items() for step, _ in _entries(key)]
    if _is_pair(request):
        return [(step, request[1]) for step, _ in _entries(request[0])]
    if isinstance(request, Iterable):
        return [entry for item in request for entry in _entries(item)]
    raise CircumflexError(
        f"A preprocessing step is a name, such as 'center', or a scikit-learn transformer, not "
        f"{request!r}. To use a function, wrap it in sklearn.preprocessing.FunctionTransformer."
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
        return replace(step, only=step.only if only is None else only)
    if isinstance(step, str):
        return STEPS[match_name("preprocessing step", step, STEPS)](only)
    if isinstance(step, type):
        raise CircumflexError(f"Give the step as {step.__name__}(), with parentheses.")
    if not all(hasattr(step, method) for method in ("fit", "transform", "get_params")):
        mend = " To even out classes, use TrainControl(sampling=...)."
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


def _is_foreign(step: ColumnStep) -> bool:
    return isinstance(step, ForeignStep)


def _merged(steps: list[ColumnStep]) -> list[ColumnStep]:
    """One step for each name, on all of the columns that were asked for."""
    first: dict[str, ColumnStep] = {}
    merged = []
    for step in steps:
        # Each mention of a step that mixes columns mixes its own.
        separate = _is_foreign(step) or (step.spreads_gaps and step.only is not None)
        earlier = step if separate else first.setdefault(step.name, step)
        if earlier is step:
            merged.append(step)
        elif earlier.only is not None:
            joined = replace(
                earlier, only=None if step.only is None else (*earlier.only, *step.only)
            )
            merged[merged.index(earlier)] = first[step.name] = joined
    return merged


def _with_needs(steps: list[ColumnStep]) -> list[ColumnStep]:
    return _merged(steps + [STEPS[name](step.only) for step in steps for name in step.needs])


def _in_order(steps: list[ColumnStep]) -> list[ColumnStep]:
    """Named steps by rank. A transformer follows the imputers and all steps listed before it."""
    latest = max(rank for name, rank in _RANKS.items() if issubclass(STEPS[name], Imputer))
    keys = []
    for step in steps:
        rank = latest if _is_foreign(step) else _RANKS[step.name]
        latest = max(latest, rank)
        keys.append((rank, _is_foreign(step)))
    return [steps[position] for position in sorted(range(len(steps)), key=keys.__getitem__)]
