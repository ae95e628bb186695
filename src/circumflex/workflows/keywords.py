"""Reading the keywords that the workflows share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from typing import Any

from circumflex.core.errors import CircumflexError, fold_name, unknown
from circumflex.core.method import Method
from circumflex.tuning.cluster import on_cluster
from circumflex.tuning.runner import RunOptions, run
from circumflex.tuning.trial import Trial
from circumflex.workflows.planning import Choice
from circumflex.workflows.training_data import Roles

_ELSEWHERE = {
    "trcontrol": "control",
    "cv": "control",
    "scoring": "metric",
    "paramgrid": "tune_grid",
    "randomstate": "seed",
    "sampleweight": "weights",
}


@dataclass(frozen=True)
class Keywords:
    """The keywords of `train`, sorted by what they decide."""

    values: Mapping[str, Any]

    @classmethod
    def read(
        cls, given: Mapping[str, Any], defaults: Mapping[str, Any], method: Method | None = None
    ) -> Keywords:
        refuse_unknown(given, defaults, method)
        return cls({**defaults, **given})

    def roles(self) -> Roles:
        return Roles(**{field.name: self.values[field.name] for field in fields(Roles)})

    def choice(self, method: Method) -> Choice:
        return Choice(method, *(self.values.get(field.name) for field in fields(Choice)[1:]))

    def options(self) -> RunOptions:
        """The time limit starts to run now."""
        names = ("n_jobs", "progress", "checkpoint", "time_limit")
        return RunOptions.from_keywords(*(self.values[name] for name in names))

    def run(self, trials: Sequence[Trial], options: RunOptions) -> None:
        if options.deadline is not None and any(trial.race for trial in trials):
            raise CircumflexError(
                "A race completes no candidate until its end, so a time limit would leave nothing "
                "to choose. Leave out time_limit= or search='race'."
            )
        scheduler = self.values["scheduler"]
        with nullcontext() if scheduler is None else on_cluster(scheduler):
            run(trials, options)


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
                f"params={{'{name}': ...}}, or tune it with tune_grid."
            )
        if fold_name(name) in _ELSEWHERE:
            ours = _ELSEWHERE[fold_name(name)]
            raise CircumflexError(f"Unknown argument '{name}'. Did you mean '{ours}'?")
        raise unknown("argument", name, known)
