"""Which kind of outcome a user's column is."""

from __future__ import annotations

from dataclasses import replace

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError, keyword, match_name
from circumflex.core.outcome import Outcome, OutcomeRequest
from circumflex.outcomes.classes import Classes, OrderedClasses
from circumflex.outcomes.numbers import Numbers, Quantiles
from circumflex.outcomes.series import Series
from circumflex.outcomes.survival import Survival

#: The first that claims a request reads it.
KINDS: list[type[Outcome]] = [Series, Survival, Quantiles, OrderedClasses, Classes, Numbers]


def read_outcome(request: OutcomeRequest) -> tuple[Outcome, Array]:
    """The outcome, and each row's `y`."""
    kinds = KINDS
    if isinstance(request.task, type) and issubclass(request.task, Outcome):
        kinds, request = [request.task], replace(request, task=request.task.task)
    elif request.task is not None:
        tasks = dict.fromkeys(task for kind in KINDS for task in (kind.task, *kind.other_tasks))
        request = replace(request, task=match_name("task", request.task, tasks))
    outcome, y = next((kind for kind in kinds if kind.claims(request)), kinds[-1]).read(request)
    for name in (name for name in request.keywords if name not in outcome.keywords):
        tasks = dict.fromkeys(kind.task for kind in KINDS if name in kind.keywords)
        raise CircumflexError(
            f"{keyword(name)} is for {' or '.join(tasks)}, and '{outcome.name}' is {outcome.noun}. "
            "Leave it out."
        )
    return outcome, y
