"""The keywords that the workflows share: their types, and what each is for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, Protocol, TypeAlias

import pandas as pd

from circumflex.core.arguments import Arguments, Estimator, Result, Values, checking_keywords
from circumflex.core.errors import CircumflexError, either, fold_name, unknown
from circumflex.core.method import Method, Params
from circumflex.core.outcome import OutcomeKind
from circumflex.core.step import Step
from circumflex.engine.runner import RunOptions
from circumflex.intake.row_splits import ChooseControl
from circumflex.intake.schema import ROLES
from circumflex.intake.training_data import (
    OUTCOME_KEYWORDS,
    DataKeywords,
    TrainingData,
    read_training_data,
)
from circumflex.methods.registry import get_method
from circumflex.metrics.metric import Metric
from circumflex.resampling.control import TrainControl
from circumflex.results.comparison import distinct_labels
from circumflex.workflows.planning import ModelSpec


class Splitter(Protocol):
    def get_n_splits(self) -> int: ...


#: A step's name, a step or a transformer; or a list or a dict of them, perhaps with their columns.
Steps: TypeAlias = str | Step | Estimator | Sequence[Any] | Mapping[Any, Any]
#: A `TrainControl`, the name of its method, or a scikit-learn splitter.
Control: TypeAlias = TrainControl | str | Splitter
Metrics: TypeAlias = str | Metric | Callable[..., float] | Sequence[str | Metric]
Grid: TypeAlias = Mapping[str, Any] | Sequence[Params] | pd.DataFrame
Groups: TypeAlias = Values | Literal[False]

ABOUT_DATA = ("control", "seed", "task", "positive")
MODEL = tuple(field.name for field in fields(ModelSpec))
RUNNING = ("n_jobs", "progress", "checkpoint", "time_limit", "scheduler", "watcher")
_FOR_ALL = ("metric", *ROLES, *ABOUT_DATA, *OUTCOME_KEYWORDS, *RUNNING)

_ELSEWHERE = {
    "trcontrol": "control",
    "cv": "control",
    "scoring": "metric",
    "paramgrid": "tune_grid",
    "randomstate": "seed",
    "sampleweight": "weights",
}


class Keywords:
    """The arguments of one call, as its `locals()` has them. The time limit starts to run now."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = dict(given)
        self.first = given["formula"] if given["x"] is None else given["x"]
        self.second = given["data"] if given["y"] is None else given["y"]
        self.metric = given["metric"]
        self.about_data = DataKeywords(
            self._among(ROLES), **self._among(ABOUT_DATA), for_outcome=self._among(OUTCOME_KEYWORDS)
        )
        self.options = RunOptions.from_keywords(**self._among(RUNNING))

    def spec(self, method: Method, **own: Any) -> ModelSpec:
        """What to fit. Its `own` settings win over those of the call."""
        return ModelSpec(**self._among(MODEL) | own | {"method": method})

    def read(
        self, able: Collection[OutcomeKind], choose: ChooseControl | None = None
    ) -> TrainingData:
        return read_training_data(self.first, self.second, self.about_data, able, choose)

    def _among(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.given[name] for name in names if name in self.given}


def read_methods(methods: Any, caller: str, more: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Each label's own keywords, with its method looked up. It may have `more` than `MODEL`."""
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    if not isinstance(methods, Collection) or not len(methods):
        raise CircumflexError("methods must be a list, such as ['glm', 'ranger'], or a dict.")
    if not isinstance(methods, Mapping):
        found = [get_method(method) for method in methods]
        labels = distinct_labels(method.name or type(method).__name__ for method in found)
        return {label: {"method": method} for label, method in zip(labels, found, strict=True)}
    entries = {}
    for label, own in methods.items():
        own = dict(own) if isinstance(own, Mapping) else {"method": label if own is None else own}
        own["method"] = get_method(own.get("method", label))
        if shared := [name for name in own if name in _FOR_ALL]:
            raise CircumflexError(
                f"'{shared[0]}' must be the same for every method. Give it to {caller} itself."
            )
        refuse_unknown(own, (*MODEL, *more))
        entries[str(label)] = own
    return entries


def common_kinds(specs: Iterable[ModelSpec]) -> set[OutcomeKind]:
    abilities = [set(spec.able) for spec in specs]
    return set.intersection(*abilities) or set.union(*abilities)


def workflow(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuses an unknown keyword by saying where it goes, in place of Python's own TypeError."""
    return checking_keywords(function, refuse_unknown)


def refuse_unknown(given: dict[str, Any], known: Collection[str]) -> None:
    """Refuse the first of the arguments in `given` that is not `known`, saying where it goes."""
    method = get_method(given["method"]) if "method" in known else None
    for name in (name for name in given if name not in known):
        if method is not None and name in {each.name for each in method.parameters}:
            raise CircumflexError(
                f"'{name}' is a parameter of '{method.name}'. Fix it with "
                f"params={{'{name}': ...}}, or tune it with {either('tune_grid', '--grid')}."
            )
        if name in MODEL and "methods" in known:
            raise CircumflexError(
                f"'{name}' belongs to one method. Give methods as a list, or as a dict such as "
                "{'knn': {'tune_grid': {'k': [3, 9]}}, 'lda': {}}."
            )
        if fold_name(name) in _ELSEWHERE:
            ours = _ELSEWHERE[fold_name(name)]
            raise CircumflexError(f"Unknown argument '{name}'. Did you mean '{ours}'?")
        raise unknown("argument", name, known)
