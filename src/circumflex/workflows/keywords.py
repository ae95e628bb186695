"""Sorting the keywords of the workflows that take those of `train` as `**keywords`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from circumflex.core.errors import CircumflexError, either, fold_name, unknown
from circumflex.core.method import Method
from circumflex.engine.runner import RunOptions
from circumflex.intake.training_data import Roles
from circumflex.workflows.planning import ModelSpec

ROLES = tuple(field.name for field in fields(Roles))
MODEL = tuple(field.name for field in fields(ModelSpec))
RUNNING = ("n_jobs", "progress", "checkpoint", "time_limit", "scheduler")
#: The keywords of `train`.
KEYWORDS = (*MODEL, "metric", *ROLES, *RUNNING)

_ELSEWHERE = {
    "trcontrol": "control",
    "cv": "control",
    "scoring": "metric",
    "paramgrid": "tune_grid",
    "randomstate": "seed",
    "sampleweight": "weights",
}


def among(keywords: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: keywords[name] for name in names if name in keywords}


def roles_and_options(keywords: dict[str, Any]) -> tuple[Roles, RunOptions]:
    """The time limit starts to run now."""
    return Roles(**among(keywords, ROLES)), RunOptions.from_keywords(**among(keywords, RUNNING))


def data_arguments(formula: Any, data: Any, others: dict[str, Any]) -> tuple[Any, Any]:
    """The first two arguments, which may also come as `x=` and `y=`, taken out of `others`."""
    return others.pop("x", formula), others.pop("y", data)


def refuse_unknown(
    given: Iterable[str], known: Iterable[str], method: Method | None = None
) -> None:
    """Refuse the first of the keywords in `given` that is not `known`, saying where it goes."""
    known = list(known)
    for name in (name for name in given if name not in known):
        if method is not None and name in {each.name for each in method.parameters}:
            raise CircumflexError(
                f"'{name}' is a parameter of '{method.name}'. Fix it with "
                f"params={{'{name}': ...}}, or tune it with {either('tune_grid', '--grid')}."
            )
        if fold_name(name) in _ELSEWHERE:
            ours = _ELSEWHERE[fold_name(name)]
            raise CircumflexError(f"Unknown argument '{name}'. Did you mean '{ours}'?")
        raise unknown("argument", name, known)
