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
from circumflex.core.method import Method
from circumflex.formula.expression import quoted
from circumflex.intake.cautions import giveaways
from circumflex.intake.training_data import DataKeywords, read_training_data
from circumflex.outcomes.event_columns import event_labels
from circumflex.outcomes.positive import positive_in_training
from circumflex.tables.calendar import Calendar
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column
from circumflex.tables.text import words_of_name
from circumflex.workflows import inspection
from circumflex.workflows.inspection import Finding

Kind = Literal["classes", "ordered", "number", "survival", "forecast"]

#: More values than this are too many to list, and to put in order by hand.
MOST_LISTED = 30
_MOST_CODES, _FEWEST_PERIODS, _FEWEST_GROUPS, _MANY_GROUPS, _MOST_TRIED = 10, 12, 20, 200, 8
#: The share of its periods for which a forecast's table has a row, in the mean series.
_LEAST_FILLED = 0.5

_EVENT = re.compile(r"\b(status|event|dead|death|died|relapse|recurrence|fail(ed|ure)|cens\w*)\b")
_DURATION = re.compile(r"time\b|\b(days|weeks|months|years|duration|follow|followup|surv\w*)\b")
_TENURE = re.compile(r"\b(tenure|length|age)\b")
_PERIOD = re.compile(r"^(year|period|week|month|quarter|day|t|time)$")
_OF_A_PERSON = re.compile(r"\b(birth\w*|born|dob|hired?)\b")
_UNIT = re.compile(r"\b(id|key|customer|client|patient|subject|participant|household|user)$")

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
    """What to predict, and from what. For survival, the `target` says how follow-up ended.

    `reasons` says, by column, why it was proposed to be left out or to have its role.
    """

    target: str
    kind: Kind
    event: str | None = None
    levels: tuple[str, ...] = ()
    duration: str | None = None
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
        needed = [self.target, self.duration, self.groups, *self.series]
        return [name for name in (*needed, self.time if self.kind == "forecast" else None) if name]

    def formula(self, findings: Mapping[str, Finding]) -> str:
        outcome = quoted(self.target)
        if self.kind == "survival":
            if self.duration is None:
                raise CircumflexError("Choose the column that says how long each row was followed.")
            outcome = f"Surv({quoted(self.duration)}, {outcome})"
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


def propose(
    frame: pd.DataFrame,
    findings: Mapping[str, Finding],
    target: str,
    kind: Kind | None = None,
) -> Question:
    """With the `kind` of outcome that the table suggests, unless one is given."""
    table = _Table(frame, findings)
    if kind in (None, "survival") and (columns := table.follow_up(target, bool(kind))):
        question = table.survival(*columns)
    elif kind in (None, "forecast") and (forecast := table.forecast(target, bool(kind))):
        question = forecast
    else:
        question = table.plain(target, kind)
    return table.with_suspects(table.with_useless(question))


@dataclass(frozen=True)
class _Table:
    frame: pd.DataFrame
    findings: Mapping[str, Finding]

    def plain(self, target: str, kind: Kind | None) -> Question:
        values, found = self.frame[target], self.findings[target]
        if kind is None:
            kind = (
                "number" if found.type in ("number", "date") and found.distinct > 2 else "classes"
            )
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

    def follow_up(self, target: str, asked: bool) -> tuple[str, str | None] | None:
        """The columns of the event and of its time. The `target` may be either."""
        ends = [name for name, f in self.findings.items() if 2 <= f.distinct <= _MOST_CODES]
        events = [name for name in ends if _EVENT.search(words_of_name(name))]
        spans = [
            name
            for name, found in self.findings.items()
            if found.type == "number"
            and found.distinct > _MOST_CODES
            and self.frame[name].dtype.kind in "iuf"
            and self.frame[name].min() >= 0
        ]
        durations = [name for name in spans if _DURATION.search(words_of_name(name))]
        if target in durations and events and (asked or self.findings[events[0]].distinct <= 3):
            return events[0], target
        if not asked:
            return (target, durations[0]) if target in events and durations else None
        if target in spans and ends:
            return (events or ends)[0], target
        durations += [name for name in spans if _TENURE.search(words_of_name(name))]
        return target, next((name for name in durations if name != target), None)

    def survival(self, target: str, duration: str | None) -> Question:
        # Where the labels do not say which is the event, the user must.
        event = None
        with suppress(CircumflexError):
            event = event_labels(self.frame[target].dropna(), None, computed=False)[1]
        return Question(target, "survival", event, duration=duration)

    def forecast(self, target: str, asked: bool) -> Question | None:
        found = self.findings[target]
        periods = self._dates(target) + [
            name
            for name, each in self.findings.items()
            if name != target and each.type == "number" and _PERIOD.match(words_of_name(name))
            if each.distinct >= _FEWEST_PERIODS
        ]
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
        units = [name for name in units if self.findings[name].distinct >= _MANY_GROUPS]
        units = [*filter(self._names_units, training.data.names), *units]
        groups = next((name for name in units if not self.findings[name].missing), None)
        if groups is not None and question.time is None:
            question = replace(
                question, groups=groups, reasons=question.reasons | {groups: _REPEATS}
            )
        leaks = {name: _GIVES_AWAY for name in troubles if name not in question.roles}
        left_out = (*question.left_out, *leaks)
        return replace(question, left_out=left_out, reasons=question.reasons | leaks)

    def _names_units(self, name: str) -> bool:
        found = self.findings[name]
        repeats = _FEWEST_GROUPS <= found.distinct <= len(self.frame) / 1.5
        return repeats and bool(_UNIT.search(words_of_name(name)))

    def _dates(self, target: str) -> list[str]:
        return [
            name
            for name, found in self.findings.items()
            if found.type == "date" and found.distinct >= _FEWEST_PERIODS
            if name != target and not found.missing
        ]

    def _forecast_over(self, target: str, time: str) -> Question | None:
        """If the periods are even, and at most two columns tell the series apart."""
        column = describe_column(self.frame[time].dropna())
        if self.findings[time].missing or not column.is_numeric:
            return None
        times = encode_column(self.frame[time], column)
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
