"""A tally of predictions in words: who is caught and missed, and how large the errors are."""

from __future__ import annotations

import math

import numpy as np

from circumflex.analysis.tally import Tally
from circumflex.core.arrays import Floats
from circumflex.core.errors import count
from circumflex.core.layout import Table, short
from circumflex.core.method import REGRESSION
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.report.wording import event_name, percent, quantity
from circumflex.results.record import Record

_RISK_GROUPS = ("All rows", "Lowest third", "Middle third", "Highest third")
_MOST_TIMES = 3


def tally_sentences(tally: Tally | None, record: Record) -> list[str]:
    if tally is None:
        return []
    # A quantile is meant to miss to one side.
    if tally.misses is not None and record.schema.outcome.is_among(REGRESSION):
        half, most = (f"{size:,.0f}" if size >= 10 else f"{size:.2g}" for size in tally.misses[:2])
        return [
            f"Half of its predictions are within {half} of the true {quantity(record)}, and nine "
            f"in ten are within {most}."
        ]
    if tally.confusion is None:
        return []
    if record.schema.outcome.n_classes == 2:
        return _two_classes(tally, tally.confusion, record)
    return _many_classes(tally, tally.confusion, record)


def tally_basis(tally: Tally | None, record: Record) -> str:
    """What a reader must know of those sentences."""
    if tally is None or tally.confusion is None:
        return ""
    sentences = []
    if (threshold := record.predictor.threshold(record.schema.outcome)) is not None:
        sentences.append(f"A row is flagged from a chance of {threshold * 100:.3g}%.")
    if tally.weighted:
        sentences.append("The shares are by the rows' weights.")
    elif tally.repeated:
        sentences.append("The counts are estimates, pooled over the tests.")
    return " ".join(sentences)


def rows_tested(tally: Tally | None, record: Record) -> str:
    """For held-out rows, where those are not all of the table's."""
    if tally is None or record.facts.scheme != "timeslice" or tally.n_rows >= record.facts.n_rows:
        return ""
    return f"The tests covered the last {tally.n_rows:,} of {count(record.facts.n_rows, 'row')}."


def risk_table(tally: Tally, outcome: Survival) -> Table | None:
    """Beside each group's predicted risk, the share that had the event."""
    if tally.risks is None:
        return None
    columns = {"by predicted risk": list(_RISK_GROUPS[: len(tally.risks)])}
    last = len(outcome.eval_times) - 1
    for at in np.unique(np.linspace(0, last, _MOST_TIMES).round().astype(int)):
        columns[f"by time {spell_time(outcome.eval_times[at])}"] = [
            f"{percent(predicted)} ({'unknown' if math.isnan(observed) else percent(observed)})"
            for predicted, observed in tally.risks[:, at]
        ]
    return Table(columns)


def _two_classes(tally: Tally, table: Floats, record: Record) -> list[str]:
    at, event = record.schema.outcome.positive, event_name(record)
    n_cases, hits, alarms = table[at].sum(), table[at, at], table[1 - at, at]
    if not n_cases:
        return []
    if not hits + alarms:
        nothing = f"It flags no row, and so catches none of the cases of {event}."
        if record.shipped.probabilities:
            nothing += " Its chances all lie below the cut-off, so lower that, or rank the rows."
        return [nothing]
    right = percent(hits / (hits + alarms))
    if tally.weighted:
        return [
            f"It catches {percent(hits / n_cases)} of the cases of {event}.",
            f"Of the rows that it flags, {right} are real cases.",
        ]
    about = "about " if tally.repeated else ""
    return [
        f"It catches {_part(tally, hits, n_cases, f'cases of {event}')}, and misses "
        f"{round(n_cases) - round(hits):,}.",
        f"It flags {about}{count(round(hits) + round(alarms), 'row')}, and {right} of those are "
        f"real cases. That leaves {count(round(alarms), 'false alarm')}.",
    ]


def _many_classes(tally: Tally, table: Floats, record: Record) -> list[str]:
    outcome = record.schema.outcome
    # New rows may have classes that training never saw. Those come last, and go unnamed.
    sizes, hits = table.sum(axis=1)[: outcome.n_classes], table.diagonal()
    present = sorted(
        np.flatnonzero(sizes).tolist(), key=lambda at: (hits[at] / sizes[at], -sizes[at])
    )
    if len(present) < 2 or hits.sum() == table.sum():
        return []

    def found(at: int) -> str:
        return _part(tally, hits[at], sizes[at], f"cases of {event_name(record, classes[at])}")

    classes, worst = outcome.classes, present[0]
    best = max(present, key=lambda at: (hits[at] / sizes[at], sizes[at]))
    sentences = [f"At best, it finds {found(best)}."]
    if hits[worst] / sizes[worst] < hits[best] / sizes[best]:
        taken_for = classes[np.where(np.arange(len(table)) == worst, -1, table[worst]).argmax()]
        sentences.append(
            f"At worst, it finds {found(worst)}. It most often mistakes those for "
            f"{short(taken_for)}."
        )
    if outcome.is_among(("ordered classes",)):
        near = np.triu(np.tril(table, 1), -1).sum()
        sentences.insert(
            0, f"It is right or one class off for {_part(tally, near, table.sum(), 'rows')}."
        )
    return sentences


def _part(tally: Tally, part: float, whole: float, noun: str) -> str:
    if tally.weighted:
        return f"{percent(part / whole)} of the {noun}"
    about = "about " if tally.repeated else ""
    return f"{about}{round(part):,} of the {round(whole):,} {noun} ({percent(part / whole)})"
