"""How a file spells its cells: what the user says of it, and what its columns show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Bools, Ints
from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.rows import TEXT, Characters, as_numpy

#: In lower case. Each is a missing value among numbers or dates.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "missing", "<na>", "(null)"}
    | {"\\n", ".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)
#: How many rows, or distinct values, show what kind of column they are from.
GLANCE = 200

_WHOLE = re.compile(r"(-?[0-9]+)(?:[.,]0{1,2})?")
# A number with a footnote's flag or a detection limit: 128 p, 12*, <0.5.
_FLAGGED = r"^([<>~≤≥=]* ?)[-+]?[0-9][0-9.,]*([^0-9]*)$"
_FEW = 5


@dataclass
class Spelling:
    """The user's options, and what a model's training file and this one have shown.

    From training, `sizes` has the usual size of each numeric column, and `durations` says for each
    column of those whether 12:30 starts with minutes.
    """

    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    case: str | None = None
    missing: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    sizes: Mapping[str, float] = field(default_factory=dict)
    day_first_in_training: bool | None = None
    durations: Mapping[str, bool] = field(default_factory=dict)
    decimals_seen: set[str] = field(default_factory=set)
    day_orders_seen: set[bool] = field(default_factory=set)
    missing_seen: set[str] = field(default_factory=set)
    durations_seen: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def missing_codes(self) -> frozenset[str]:
        """The user's missing values, with -99 also as -99.0 and -99,00."""
        wholes = [found[1] for found in map(_WHOLE.fullmatch, self.missing) if found]
        return self.missing | {n + end for n in wholes for end in ("", ".0", ",0", ".00", ",00")}

    def for_the_model(self) -> dict[str, Any]:
        """What a model keeps, to read new rows as this file was read."""
        orders = self.day_orders_seen if self.day_first is None else {self.day_first}
        return {
            "day_first": next(iter(orders)) if len(orders) == 1 else None,
            "missing": sorted(self.missing),
            "labels": sorted(self.labels),
            "case": self.case,
            "durations": self.durations_seen,
        }

    def is_gap(self, text: str) -> bool:
        return text.lower() in MISSING or text in self.missing_codes


@dataclass(frozen=True, eq=False)
class Cells:
    """One column's text, and the line of each row."""

    name: str
    texts: pa.Array
    lines: Ints

    @cached_property
    def characters(self) -> Characters:
        return Characters.of(self.texts)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.texts.dictionary_encode()

    @property
    def distinct(self) -> pa.Array:
        return self._encoded.dictionary

    @cached_property
    def codes(self) -> Ints:
        """Each row's position among the `distinct` values."""
        return as_numpy(self._encoded.indices)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def blank(self, spelling: Spelling) -> Bools:
        """The distinct values that would be missing in a column of numbers."""
        usual = among(pc.ascii_lower(self.distinct), MISSING)
        return usual | among(self.distinct, spelling.missing_codes)

    def gaps(self, spelling: Spelling) -> Bools:
        """The rows that are `blank`, found without a search for the distinct values."""
        gaps: Bools = self.characters.lengths == 0
        # No usual spelling ends in a digit.
        maybe = np.flatnonzero(~(gaps | self.characters.digit_at(-1)))
        if len(maybe):
            gaps[maybe] = among(pc.ascii_lower(self.texts.take(maybe)), MISSING)
        return gaps | among(self.texts, spelling.missing_codes) if spelling.missing else gaps

    def with_nulls(self, gaps: Bools) -> pa.Array:
        if not gaps.any():
            return self.texts
        is_valid = pa.array(~gaps).buffers()[1]
        contents = map(pa.py_buffer, (self.characters.edges, self.characters.codes))
        return pa.Array.from_buffers(TEXT, len(gaps), [is_valid, *contents])

    def note_gaps(self, known: Bools, spelling: Spelling) -> None:
        if len(gaps := np.flatnonzero(~known)):
            spelling.missing_seen |= set(self.texts.take(gaps).unique().to_pylist())

    def glance(self, spelling: Spelling, most: int = GLANCE) -> list[str]:
        """The first distinct values that are not missing."""
        first = self.texts[: 5 * most].unique()[:most].to_pylist()
        known = [text for text in first if not spelling.is_gap(text)]
        return known or self.distinct.filter(~self.blank(spelling))[:most].to_pylist()

    def example(self, chosen: Bools) -> str:
        """`'abc' on line 7`, for the first of the `chosen` rows."""
        row = int(chosen.argmax())
        return f"'{self.texts[row].as_py()[:40]}' on line {self.lines[row]:,}"

    def refuse_strays(self, strays: Bools, kind: str) -> CircumflexError:
        row = int(strays.argmax())
        mend = f"{keyword('missing', self.texts[row].as_py()[:40])} if that means no value"
        if strays[row:].all() or strays[0]:
            mend += f"; or give {keyword('skip_lines', [self.lines[row]])} if that line is no row"
        return CircumflexError(
            f"The column '{self.name}' holds {kind}, but also {self.example(strays)}. Correct the "
            f"file; or give {mend}; or give {keyword('text', self.name)} to read the column as "
            "labels."
        )

    def are_few(self, strays: Bools, known: Bools) -> bool:
        """Whether the `strays` among the `known` rows look like slips, and not like labels."""
        share = np.count_nonzero(strays) / max(int(np.count_nonzero(known)), 1)
        if share <= 0.1:
            return bool(known.any())
        words = self.texts.filter(strays).unique()
        kinds = pc.replace_substring_regex(words, _FLAGGED, r"\1#\2").unique()
        is_varied = len(self.texts.filter(known & ~strays).unique()) > 2 * _FEW
        return len(kinds) <= _FEW and bool(share < 0.5 or is_varied)


def among(texts: pa.Array, words: Iterable[str]) -> Bools:
    if not len(texts):
        return np.zeros(0, dtype=bool)
    return as_numpy(pc.is_in(texts, pa.array(list(words), TEXT)))


def matching(texts: pa.Array, pattern: str) -> Bools:
    if not len(texts):
        return np.zeros(0, dtype=bool)
    return as_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def kinds_of(*traits: np.ndarray) -> Ints:
    """One number for each row, equal where all of these small whole numbers are."""
    kinds = np.zeros(len(traits[0]), dtype=np.int64)
    for trait in traits:
        kinds = kinds * (int(trait.max(initial=0)) + 1) + trait
    return kinds
