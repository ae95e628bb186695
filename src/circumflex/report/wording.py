"""What a report calls the outcome, and how it spells a share."""

from __future__ import annotations

from typing import Any

from circumflex.core.layout import short
from circumflex.outcomes.positive import loose_key
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.results.record import Record

#: Labels that only say that the column's name applies. True is read as 1.
_AFFIRMATIVE = ("1", "yes", "y", "t", "+", "pos", "positive", "present")
#: Names of columns that do not say what happened.
_VAGUE = ("class", "event", "label", "outcome", "response", "result", "status", "target", "type")


def subject(record: Record) -> str:
    """What is predicted, for a title."""
    if isinstance(record.schema.outcome, Survival):
        return f"the risk of {event_name(record)} over time"
    term, outcome = record.schema.term, record.schema.outcome
    return short(term.sources[0] if record.shipped.on_other_scale else outcome.name, 48)


def quantity(record: Record) -> str:
    """The number in whose units errors and effects are given."""
    name = subject(record) if record.can_undo_scale else short(record.schema.outcome.name, 48)
    is_duration = [column.held_as for column in record.schema.outcome_columns] == ["duration"]
    return f"{name} in days" if is_duration else name


def event_name(record: Record, label: Any = None) -> str:
    """The name alone, as in "churn", where that column is yes, true or 1, or else "Purchase = MM".

    It is that of the positive class or the event, unless another class's `label` is given.
    """
    outcome = record.schema.outcome
    if isinstance(outcome, Survival):
        column, label = _status_column(record), outcome.labels_of_status[1]
        if not _is_affirmative(label) and any(map(str.isalpha, label)):
            return f"'{short(label)}'"
        is_named = column and not outcome.has_competing and _speaks_for(column, label)
        return short(column) if is_named else "the event"
    label = outcome.positive_label if label is None else label
    if outcome.n_classes == 2 and _speaks_for(outcome.name, label):
        return short(outcome.name) if _is_affirmative(label) else f"'{short(label)}'"
    return f"{short(outcome.name)} = {short(label)}"


def measure(record: Record, label: Any = None) -> str | None:
    """What an effect is on, for a time to an event or one class. A number has its own name."""
    outcome = record.schema.outcome
    if isinstance(outcome, Survival):
        return f"the risk of {event_name(record)} by time {spell_time(outcome.eval_times[-1])}"
    if label is None and outcome.n_classes != 2:
        return None
    what = "chance of" if record.shipped.probabilities else "share predicted as"
    return f"the {what} {event_name(record, label)}"


def follow_up_in_words(record: Record) -> str:
    """Which value is the event, and which column has the times."""
    outcome, time = record.schema.outcome, record.schema.term.node.arguments[-2]
    assert isinstance(outcome, Survival)
    sentences = []
    if column := _status_column(record):
        sentences.append(f"The event is {short(column)} = {short(outcome.labels_of_status[1])}.")
    if time.kind == "column":
        sentences.append(f"Times are in the units of {short(time.value)}.")
    if outcome.has_competing:
        sentences.append("The risks allow for the other events, which rule this one out.")
    return " ".join(sentences)


def percent(share: float) -> str:
    """With a decimal where it is small, or would otherwise pass for all."""
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def _status_column(record: Record) -> str:
    """Empty where the event is worked out by the formula."""
    status = record.schema.term.node.arguments[-1]
    return str(status.value) if status.kind == "column" else ""


def _is_affirmative(label: Any) -> bool:
    return loose_key(label) in _AFFIRMATIVE


def _speaks_for(column: str, label: Any) -> bool:
    """Whether the column's name alone says that a row has this label."""
    name = column.lower()
    is_telling = len(name) > 1 and name not in _VAGUE
    return is_telling and (_is_affirmative(label) or loose_key(label) == name)
