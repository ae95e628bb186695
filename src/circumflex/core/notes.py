"""Notes, as values that are worded when they are shown: on a run, and on rows to predict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from circumflex.core.arrays import Bools
from circumflex.core.errors import CircumflexError, count, listing, worded
from circumflex.core.layout import setting
from circumflex.core.state import storable

REFIT = "the final fit"

_CAUSES_SHOWN, _LABELS_SHOWN = 8, 3


@storable("note")
@dataclass(frozen=True, repr=False)
class Note:
    """One remark, with the resample and the candidate that it concerns, if any.

    An "unpredicted" note gives the cause for which `rows` held-out rows got no prediction.
    `text` keeps both spellings of any argument that it names, and `message` has the reader's.

    Of a "data" note, `doubt` is what bears on trusting the model, without the advice. It is empty
    if nothing does, and None if the whole text does.
    """

    kind: Literal["data", "failure", "warning", "unpredicted"]
    text: str
    resample: str | None = None
    candidate: dict[str, Any] | None = None
    rows: int = 0
    doubt: str | None = None

    @classmethod
    def remark(cls, text: str) -> Note:
        """On how the table was read or the run went."""
        return cls("data", text, doubt="")

    @classmethod
    def caution(cls, doubt: str, advice: str = "") -> Note:
        return cls("data", f"{doubt} {advice}".strip(), doubt=doubt)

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


@storable("cause")
@dataclass(frozen=True)
class Cause:
    """What is the matter with some rows. `text` reads like "'age' is missing".

    A "new label" is about one `column`, and has its `labels`; only the first few where it
    `has_more`. `n_rows` is 0 until the rows are counted. `rows` marks them, in a prediction.
    """

    text: str
    kind: Literal["missing", "new label", "other"] = "other"
    column: str = ""
    labels: tuple[str, ...] = ()
    has_more: bool = False
    n_rows: int = 0
    rows: Bools | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, cause: Cause | str) -> Cause:
        return cause if isinstance(cause, Cause) else cls(cause.rstrip("."))

    @classmethod
    def missing(cls, subject: str) -> Cause:
        return cls(f"{subject} is missing", "missing")

    @classmethod
    def new_labels(cls, column: str, labels: Iterable[object], seen: str = "never") -> Cause:
        text = f"'{column}' has a level that training {seen} saw"
        return cls(text, "new label", column, tuple(map(str, labels)))

    def __add__(self, other: Cause) -> Cause:
        """The same cause in the rows of both. The labels are cut short, to bound the memory."""
        labels = tuple(dict.fromkeys([*self.labels, *other.labels]))
        return replace(
            self,
            labels=labels[:_LABELS_SHOWN],
            has_more=self.has_more or other.has_more or len(labels) > _LABELS_SHOWN,
            n_rows=self.n_rows + other.n_rows,
            rows=None,
        )

    def __str__(self) -> str:
        text = self.text
        if self.labels:
            more = " and more" if self.has_more else ""
            text += f" ({listing(self.labels, _LABELS_SHOWN)}{more})"
        return f"{text} in {count(self.n_rows, 'row')}" if self.n_rows else text


@dataclass(frozen=True)
class RowTroubles:
    """Of `n_rows` rows, `n_failed` met this `fate`, for these `causes`. `remarks` are on the rest.

    Those of a table's parts add up to those of the table.
    """

    n_rows: int = 0
    n_failed: int = 0
    causes: tuple[Cause, ...] = ()
    remarks: tuple[Cause, ...] = ()
    fate: str = "got no prediction"

    def __bool__(self) -> bool:
        return bool(self.n_failed or self.remarks)

    def __add__(self, other: RowTroubles) -> RowTroubles:
        return replace(
            self,
            n_rows=self.n_rows + other.n_rows,
            n_failed=self.n_failed + other.n_failed,
            causes=_totals([*self.causes, *other.causes]),
            remarks=_totals([*self.remarks, *other.remarks]),
        )

    def __str__(self) -> str:
        sentences = []
        if self.n_failed:
            rows, causes = count(self.n_rows, "row"), "; ".join(map(str, self.causes))
            sentences.append(f"{self.n_failed:,} of {rows} {self.fate}: {causes}.")
        if self.remarks:
            sentences.append(f"{spell_causes(self.remarks)}.")
        return " ".join(sentences)


def spell_causes(causes: Sequence[Cause]) -> str:
    """`'age' is missing in 3 rows; ...`, cut short."""
    parts = list(map(str, causes[:_CAUSES_SHOWN]))
    if len(causes) > _CAUSES_SHOWN:
        parts.append(f"and {len(causes) - _CAUSES_SHOWN:,} more")
    return "; ".join(parts)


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


def _totals(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    totals: dict[str, Cause] = {}
    for cause in causes:
        totals[cause.text] = totals[cause.text] + cause if cause.text in totals else cause
    return tuple(totals.values())
