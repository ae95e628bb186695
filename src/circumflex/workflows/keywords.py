"""Reading the keywords that the workflows share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from circumflex.core.errors import CircumflexError, fold_name, unknown
from circumflex.core.method import Method
from circumflex.tuning.cluster import on_cluster

_ELSEWHERE = {
    "trcontrol": "control",
    "cv": "control",
    "scoring": "metric",
    "paramgrid": "tune_grid",
    "randomstate": "seed",
    "sampleweight": "weights",
}


def data_arguments(formula: Any, data: Any, others: dict[str, Any]) -> tuple[Any, Any]:
    """The first two arguments, which may also come as `x=` and `y=`, taken out of `others`."""
    return others.pop("x") if "x" in others else formula, others.pop("y") if "y" in others else data


def refuse_unknown(
    given: Mapping[str, Any], known: Iterable[str], method: Method | None = None
) -> None:
    """Refuse the first of the keywords in `given` that is not `known`, saying where it goes."""
    known = list(known)
    for name in (name for name in given if name not in known):
        if method is not None and name in {each.name for each in method.parameters}:
            raise CircumflexError(
                f"'{name}' is a parameter of '{method.name}'. Fix it with params={{'{name}': ...}}, "
                "or tune it with tune_grid."
            )
        if fold_name(name) in _ELSEWHERE:
            ours = _ELSEWHERE[fold_name(name)]
            raise CircumflexError(f"Unknown argument '{name}'. Did you mean '{ours}'?")
        raise unknown("argument", name, known)


def where_to_run(scheduler: str | None) -> AbstractContextManager[None]:
    return nullcontext() if scheduler is None else on_cluster(scheduler)
