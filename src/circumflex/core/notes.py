"""What went wrong in a run, or is worth knowing about its data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from circumflex.core.errors import CircumflexError, count, worded
from circumflex.core.layout import setting
from circumflex.core.state import storable

REFIT = "the final fit"


@storable("note")
@dataclass(frozen=True, repr=False)
class Note:
    """One remark, with the resample and the candidate that it concerns, if any.

    An "unpredicted" note gives the cause for which `rows` held-out rows got no prediction.
    `text` keeps both spellings of any argument that it names, and `message` has the reader's.
    """

    kind: Literal["data", "failure", "warning", "unpredicted"]
    text: str
    resample: str | None = None
    candidate: dict[str, Any] | None = None
    rows: int = 0

    @property
    def message(self) -> str:
        return worded(self.text)

    def __repr__(self) -> str:
        return f"Note({self.kind!r}, {str(self)!r})"

    def __str__(self) -> str:
        where = [self.resample, spell_params(self.candidate or {})]
        place = ", ".join(part for part in where if part)
        return f"{place}: {self.sentence()}" if place else self.sentence()

    def sentence(self) -> str:
        if self.kind == "unpredicted":
            return (
                f"{count(self.rows, 'held-out row')} could not be predicted, and got the null "
                f"model's prediction: {self.message}."
            )
        return f"Failed: {self.message}" if self.kind == "failure" else self.message


def spell_params(params: dict[str, Any]) -> str:
    """`k = 5, cp = 0.0103`."""
    return ", ".join(f"{name} = {setting(value)}" for name, value in params.items())


def cause_of(error: BaseException) -> str:
    """An error as one line. Ours speak for themselves; others keep their type."""
    if isinstance(error, CircumflexError):
        return " ".join(error.marked.split())
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def once_per_cause(notes: Iterable[Note], name_resamples: bool = True) -> list[str]:
    """One line for each distinct message, with how widely it applied."""
    causes: dict[tuple[str, str], list[Note]] = {}
    for note in notes:
        causes.setdefault((note.kind, note.text), []).append(note)
    return [_cause_line(alike, name_resamples) for alike in causes.values()]


def _cause_line(alike: list[Note], name_resamples: bool) -> str:
    resamples = list(dict.fromkeys(note.resample for note in alike if note.resample))
    candidates = list(dict.fromkeys(spell_params(n.candidate) for n in alike if n.candidate))
    if len(resamples) > 1:
        counted = count(len(set(resamples) - {REFIT}), "resample")
        resamples = [f"{counted} and {REFIT}" if REFIT in resamples else counted]
    elif resamples and resamples != [REFIT] and not name_resamples:
        resamples = ["one resample"]
    if len(candidates) > 1:
        candidates = [count(len(candidates), "candidate")]
    places = resamples + candidates
    rows: Counter[str] = Counter()
    for note in alike:
        rows[spell_params(note.candidate or {})] += note.rows
    if len(set(rows.values())) > 1:
        places[-1] = f"the most among {places[-1]}"
    sentence = replace(alike[0], rows=max(rows.values())).sentence()
    return f"{sentence} ({'; '.join(places)})" if places else sentence
