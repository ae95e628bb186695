"""The question that a table suggests, once its user has said what to predict.

Each part is a guess, with its reason, for a person to confirm or change.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_CLASSES
from circumflex.core.method import Method
from circumflex.formula.expression import quoted
from circumflex.intake.cautions import giveaways
from circumflex.intake.training_data import DataKeywords, read_training_data
from circumflex.outcomes.event_columns import event_labels
from circumflex.outcomes.positive import positive_in_training
from circumflex.resampling.schemes import time_column
from circumflex.tables.calendar import Calendar
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column
from circumflex.tables.text import words_of_name
from circumflex.workflows import inspection
from circumflex.workflows.inspection import Finding

Kind = Literal["classes", "ordered", "number", "survival", "forecast"]

#: More values than this are too many to list, and to put in order by hand.
MOST_LISTED = 30
_MOST_CODES, _FEWEST_PERIODS, _MOST_TRIED = 10, 12, 8
#: Groups are small or many, as patients are and regions are not.
_FEWEST_GROUPS, _MANY_GROUPS, _SMALL_GROUP = 20, 200, 25
#: The share of its periods for which a forecast's table has a row, in the mean series.
_LEAST_FILLED = 0.5

#: Of a column's words. Those that fit a business table too, as "loan status" does, are not here.
_EVENT = re.compile(
    r"^((vital|survival|os|pfs|dfs) )?status$"
    r"|\b(event|dead|death|died|relapse|recurrence|fail(ed|ure)|cens\w*)\b"
)
_DURATION = re.compile(
    r"^(time|days|weeks|months|years|duration)$|^\w+time$"
    r"|\b(follow ?up|followed|surv\w*|os|pfs|dfs|(time|days|months|years) to)\b"
)
_PERIOD = re.compile(r"^(year|period|week|month|quarter|day|t|time)$")
_OF_A_PERSON = re.compile(r"\b(birth\w*|born|dob|hired?)\b")
_UNIT = re.compile(
    r"\b(id|key|mrn|account|customer|client|member|patient|subject|participant|household|user)"
    r"( no| nr| number)?$"
)

_NAMES_ROWS = "It names the rows, and says nothing about new ones."
_USELESS = {
    inspection.EMPTY: "It has no values.",
    inspection.CONSTANT: "It is the same in every row.",
    inspection.UNIQUE: _NAMES_ROWS,
    inspection.NEARLY_UNIQUE: _NAMES_ROWS,
    inspection.COUNTER: _NAMES_ROWS,
    inspection.MANY_LEVELS: "It has too many different labels.",
    inspection.INFINITE: "It has infinite values.",
}
_UNREAD = "It could not be read as it is."
_GIVES_AWAY = "It gives the answer away. Use it only if it will be known when you predict."
_NOT_AHEAD = "A forecast can use it only if you can give its coming values."
_TAKEN_IN_ORDER = "The table has dates, so the model is tested on later rows than it learned from."
_REPEATS = "Its values repeat, so the model is tested on ones that it has not met."
_REGULAR = "Each series has one row for each period."


@dataclass(frozen=True)
class Question:
    """What to predict, and from what. For survival, the `target` is the `duration` or the `status`.

    `reasons` says, by column, why it was proposed to be left out or to have its role.
    """

    target: str
    kind: Kind
    event: str | None = None
    levels: tuple[str, ...] = ()
    duration: str | None = None
    status: str | None = None
    by: float | None = None
    left_out: tuple[str, ...] = ()
    groups: str | None = None
    time: str | None = None
    series: tuple[str, ...] = ()
    horizon: int | None = None
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def roles(self) -> list[str]:
        """The columns that have a part to play, whether or not they are `left_out`."""
        needed = [self.target, self.duration, self.status, self.groups, *self.series]
        return [name for name in (*needed, self.time if self.kind == "forecast" else None) if name]

    def formula(self, findings: Mapping[str, Finding]) -> str:
        outcome = quoted(self.target)
        if self.kind == "survival":
            if self.duration is None or self.status is None or self.event is None:
                raise CircumflexError(
                    "Choose the columns that say how long each row was followed and how that "
                    "ended, and which value is the event."
                )
            outcome = f"Surv({quoted(self.duration)}, {quoted(self.status)})"
        free = [name for name in findings if name not in self.roles]
        used = [name for name in free if name not in self.left_out]
        if not used and self.kind != "forecast":
            raise CircumflexError("Every other column is left out. Choose some to predict from.")
        # `.` passes over identifiers, unless they are named.
        identifiers = {inspection.UNIQUE, inspection.NEARLY_UNIQUE}
        named = [name for name in used if identifiers & set(findings[name].troubles)]
        terms = [f"- {quoted(name)}" for name in free if name in self.left_out]
        terms += [f"+ {quoted(name)}" for name in named]
        if 0 < len(used) < len(terms):
            return f"{outcome} ~ {' + '.join(map(quoted, used))}"
        return " ".join([outcome, "~ .", *terms])

    def keywords(self) -> dict[str, Any]:
        """Those of `auto`."""
        if self.kind == "forecast" and not (self.time and self.horizon):
            raise CircumflexError("Choose the column of periods, and how many to look ahead.")
        given = {
            "task": {"classes": "classification", "number": "regression"}.get(self.kind),
            "positive": self.event,
            "levels": list(self.levels) or None,
            "eval_times": self.by,
            "groups": self.groups,
            "time": self.time,
            "series": list(self.series) or None,
            "horizon": self.horizon,
        }
        return {name: value for name, value in given.items() if value is not None}


def labels_of(values: pd.Series) -> list[str]:
    """A column's values in their own order, if they are few enough to list."""
    if values.nunique() > MOST_LISTED:
        return []
    return list(map(level_key, describe_column(values).levels or sorted(values.dropna().unique())))


def kinds_for(found: Finding) -> list[Kind]:
    """What can be predicted of such a column."""
    fitting: dict[Kind, bool] = {
        "classes": found.distinct <= MAX_CLASSES,
        "ordered": 2 < found.distinct <= MOST_LISTED,
        "number": found.type == "number",
        "survival": found.type == "number" or found.distinct <= _MOST_CODES,
        "forecast": found.type == "number",
    }
    return [kind for kind, fits in fitting.items() if fits]


def propose(
    frame: pd.DataFrame,
    findings: Mapping[str, Finding],
    target: str,
    kind: Kind | None = None,
) -> Question:
    """With the `kind` of outcome that the table suggests, unless one is given."""
    _require_predictable(target, findings[target])
    table = _Table(frame, findings)
    if kind in (None, "survival") and (survival := table.survival(target, bool(kind))):
        question = survival
    elif kind in (None, "forecast") and (forecast := table.forecast(target, bool(kind))):
        question = forecast
    else:
        question = table.plain(target, kind)
    return table.with_suspects(table.with_useless(question))


def _require_predictable(target: str, found: Finding) -> None:
    if found.distinct < 2:
        raise CircumflexError(
            f"'{target}' has nothing to predict, as it never varies. Choose another."
        )
    if found.type == "date":
        raise CircumflexError(
            f"'{target}' holds dates. Add a column of the days until that date from one that you "
            "will know, and predict that."
        )
    if not kinds_for(found):
        raise CircumflexError(
            f"'{target}' has {found.distinct:,} labels, and the limit is {MAX_CLASSES:,}. "
            "Choose another column, or merge its labels into a few classes."
        )


@dataclass(frozen=True)
class _Table:
    frame: pd.DataFrame
    findings: Mapping[str, Finding]

    def plain(self, target: str, kind: Kind | None) -> Question:
        values, found = self.frame[target], self.findings[target]
        if kind is None:
            kind = "number" if found.type == "number" and found.distinct > 2 else "classes"
            if getattr(values.dtype, "ordered", False) and 2 < found.distinct <= MOST_LISTED:
                kind = "ordered"
        question, labels = Question(target, kind), labels_of(values)
        if kind == "ordered":
            question = replace(question, levels=tuple(labels))
        elif kind == "classes" and len(labels) == 2:
            counts = values.dropna().map(level_key).value_counts()[labels].to_numpy()
            event = labels[positive_in_training(labels, None, values, counts)[0]]
            question = replace(question, event=event)
        dates = [
            name for name in self._dates(target) if not _OF_A_PERSON.search(words_of_name(name))
        ]
        if dates:
            return replace(question, time=dates[0], reasons={dates[0]: _TAKEN_IN_ORDER})
        return question

    def survival(self, target: str, asked: bool) -> Question | None:
        """The `target` may be either of its two columns. An unsure one is left to the user."""
        ends = [name for name, f in self.findings.items() if 2 <= f.distinct <= _MOST_CODES]
        spans = [
            name
            for name, found in self.findings.items()
            if name not in ends and found.type == "number" and self.frame[name].dtype.kind in "iufm"
        ]
        events = [name for name in ends if _EVENT.search(words_of_name(name))]
        durations = [name for name in spans if _DURATION.search(words_of_name(name))]
        if not asked and not (events and durations and target in (*events, *durations)):
            return None
        events, durations = ([target], durations) if target in ends else (events, [target])
        status, duration = (names[0] if len(names) == 1 else None for names in (events, durations))
        event = None
        if status is not None:
            with suppress(CircumflexError):
                event = event_labels(self.frame[status].dropna(), None, computed=False)[1]
        return Question(target, "survival", event, duration=duration, status=status)

    def forecast(self, target: str, asked: bool) -> Question | None:
        found = self.findings[target]
        named = [n for n in self.findings if n != target and _PERIOD.match(words_of_name(n))]
        # Of a year and a month, neither is the period.
        periods = [*self._dates(target), *(named if len(named) == 1 else ())]
        if asked or (found.type == "number" and found.distinct > 2):
            for time in periods[:_MOST_TRIED]:
                if (question := self._forecast_over(target, time)) is not None:
                    return question
        return Question(target, "forecast", time=next(iter(periods), None)) if asked else None

    def with_useless(self, question: Question) -> Question:
        reasons = {}
        for name, found in self.findings.items():
            causes = [_USELESS[each] for each in found.troubles if each in _USELESS]
            causes += [_UNREAD] if found.type == inspection.UNREADABLE else []
            causes += [_NOT_AHEAD] if question.kind == "forecast" else []
            if causes and name not in (*question.roles, question.time):
                reasons[name] = causes[0]
        return replace(question, left_out=tuple(reasons), reasons=question.reasons | reasons)

    def with_suspects(self, question: Question) -> Question:
        """With the columns that give the outcome away left out, and any groups."""
        if question.kind == "forecast":
            return question
        said = question.keywords()
        levels = {"levels": said.get("levels")}
        keywords = DataKeywords({}, "cv", 0, said.get("task"), question.event, levels)
        try:
            formula = question.formula(self.findings)
            training = read_training_data(formula, self.frame, keywords, Method.tasks)
        except CircumflexError:
            # Training will say why.
            return question
        troubles = giveaways(training.data)
        units = [name for name, trouble in troubles.items() if trouble == "groups"]
        units += [training.tie.column] if training.tie else []
        named = [name for name in training.data.names if _UNIT.search(words_of_name(name))]
        if (groups := next(filter(self._may_be_groups, [*named, *units]), None)) is not None:
            # In time alone, a model would be tested on those whom it has met.
            reasons = {k: why for k, why in question.reasons.items() if k != question.time}
            question = replace(
                question, groups=groups, time=None, reasons=reasons | {groups: _REPEATS}
            )
        leaks = {name: _GIVES_AWAY for name in troubles if name not in question.roles}
        left_out = (*question.left_out, *leaks)
        return replace(question, left_out=left_out, reasons=question.reasons | leaks)

    def _may_be_groups(self, name: str) -> bool:
        found, n_rows = self.findings[name], len(self.frame)
        least = max(_FEWEST_GROUPS, min(_MANY_GROUPS, n_rows / _SMALL_GROUP))
        if _UNIT.search(words_of_name(name)):
            least = _FEWEST_GROUPS
        return least <= found.distinct <= n_rows / 1.5 and not found.missing

    def _dates(self, target: str) -> list[str]:
        return [
            name
            for name, found in self.findings.items()
            if found.type == "date" and found.distinct >= _FEWEST_PERIODS
            if name != target and not found.missing
        ]

    def _forecast_over(self, target: str, time: str) -> Question | None:
        """If the periods are even, and at most two columns tell the series apart."""
        if self.findings[time].missing or self.findings[time].distinct < _FEWEST_PERIODS:
            return None
        column = time_column(self.frame[time])
        if not column.is_numeric:
            return None
        try:
            times = encode_column(self.frame[time], column)
        except CircumflexError:
            return None
        calendar = Calendar.of(times, column.kind == "date")
        if np.isnan(periods := calendar.periods(times)).any():
            return None
        n_periods, n_rows = int(periods.max()) + 1, len(periods)
        labels = [
            name
            for name, found in self.findings.items()
            if name not in (target, time) and not found.missing
            if 1 < found.distinct <= n_rows / (_LEAST_FILLED * n_periods)
        ]
        labels.sort(key=lambda name: self.findings[name].type == "number")
        for size in range(3):
            for series in itertools.combinations(labels[:_MOST_TRIED], size):
                n_series = len(self.frame[list(series)].drop_duplicates()) if series else 1
                is_filled = _LEAST_FILLED * n_series * n_periods <= n_rows <= n_series * n_periods
                if is_filled and not self.frame.duplicated([time, *series]).any():
                    season = calendar.season if calendar.season > 1 else _FEWEST_PERIODS
                    horizon = max(1, min(season, n_periods // 5))
                    question = Question(target, "forecast", time=time, reasons={time: _REGULAR})
                    return replace(question, series=series, horizon=horizon)
        return None
