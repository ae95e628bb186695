"""A file's cells as text, held column by column, and what is known of how it spells them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Array, Bools, Ints
from circumflex.core.errors import CircumflexError, keyword

TEXT = pa.large_string()

#: A line's number, and its cells.
Row = tuple[int, list[str]]

#: In lower case. Each is a missing value among numbers or dates.
_MISSING = frozenset(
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

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows with the same number of cells, and the line on which each starts."""

    columns: list[pa.Array]
    lines: Ints

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        """The rows of all `parts`, in the order of their lines."""
        if len(parts) == 1:
            return parts[0]
        columns = map(pa.concat_arrays, zip(*(part.columns for part in parts), strict=True))
        whole = cls(list(columns), np.concatenate([part.lines for part in parts]))
        return whole if (np.diff(whole.lines) > 0).all() else whole.take(np.argsort(whole.lines))

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, positions: Ints) -> Rows:
        return Rows([texts.take(positions) for texts in self.columns], self.lines[positions])

    def first(self, most: int) -> Rows:
        return Rows([texts[:most] for texts in self.columns], self.lines[:most])

    def where(self, kept: Bools) -> Rows:
        if kept.all():
            return self
        positions = np.flatnonzero(kept)
        if not len(positions) or positions[-1] - positions[0] >= len(positions):
            return self.take(positions)
        # One run, such as all below the header, needs no copy.
        start, length = int(positions[0]), len(positions)
        return Rows([texts.slice(start, length) for texts in self.columns], self.lines[kept])

    def listed(self, most: int) -> list[Row]:
        cells = zip(*(texts[:most].to_pylist() for texts in self.columns), strict=True)
        return list(zip(self.lines[:most].tolist(), map(list, cells), strict=True))

    def cells(self, positions: Mapping[str, int]) -> list[Cells]:
        """The columns at these `positions`, under their names."""
        return [Cells(name, self.columns[at], self.lines) for name, at in positions.items()]

    def equal_to(self, cells: Sequence[str]) -> Bools:
        """Which rows have just these `cells`."""
        same = np.ones(len(self), dtype=bool)
        for texts, cell in zip(self.columns, cells, strict=True):
            same &= as_numpy(pc.equal(texts, pa.scalar(cell, TEXT)))
            if not same.any():
                break
        return same


#: Starts a pass through a file. It yields stretches of the file, each as its rows of each width.
Pass = Callable[[], Iterator[list[Rows]]]


def as_numpy(values: pa.Array) -> Array:
    array: Array = values.to_numpy(zero_copy_only=False)
    return array


@dataclass(frozen=True, eq=False)
class Characters:
    """A column's UTF-8 bytes, in Arrow's own memory, and the `edges` of its cells among them.

    A look at one byte of each cell is many times quicker than a search through its text.
    """

    codes: Array
    edges: Ints

    @classmethod
    def of(cls, texts: pa.Array) -> Characters:
        _, offsets, content = texts.buffers()
        edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
        codes = np.frombuffer(content or b"", np.uint8)[edges[0] : edges[-1]]
        return cls(codes, edges - edges[0] if edges[0] else edges)

    @cached_property
    def lengths(self) -> Ints:
        return self.edges[1:] - self.edges[:-1]

    def at(self, position: int, rows: Ints | slice = slice(None)) -> Array:
        """The byte there in each of the `rows`, from the end if negative; 0 in too short a cell."""
        is_inside = self.lengths[rows] > max(position, ~position)
        if not is_inside.any():
            return np.zeros(len(is_inside), np.uint8)
        if position < 0:
            found = self.codes.take(self.edges[1:][rows] + position, mode="clip")
        else:
            found = self.codes[position:].take(self.edges[:-1][rows], mode="clip")
        return np.asarray(found * is_inside)

    def digit_at(self, position: int, rows: Ints | slice = slice(None)) -> Bools:
        return np.asarray(self.at(position, rows) - np.uint8(ord("0")) < 10)

    def rows_with(self, chosen: Bools) -> Ints:
        """The row of each of the `chosen` bytes."""
        return self.edges.searchsorted(np.flatnonzero(chosen), side="right") - 1

    def count(self, character: str) -> int:
        return int(np.count_nonzero(self.codes == ord(character)))


def filled(texts: pa.Array) -> Bools:
    return Characters.of(texts).lengths > 0


def blanked(texts: pa.Array, missing: Bools) -> pa.Array:
    """With nulls where they are `missing`, and no copy of the text."""
    if not missing.any():
        return texts
    characters, is_valid = Characters.of(texts), pa.array(~missing).buffers()[1]
    contents = map(pa.py_buffer, (characters.edges, characters.codes))
    return pa.Array.from_buffers(TEXT, len(missing), [is_valid, *contents])


def spells_missing(cell: object) -> bool:
    """Whether it is one of the usual spellings of a missing value."""
    return isinstance(cell, str) and cell.strip().lower() in _MISSING


def is_empty(texts: pa.Array) -> bool:
    return not len(Characters.of(texts).codes)


def trimmed(texts: pa.Array) -> pa.Array:
    # As signed bytes, whatever is not ASCII lies below the space.
    may_have_spaces = np.frombuffer(texts.buffers()[2] or b"", np.int8).min(initial=127) <= 32
    return pc.utf8_trim_whitespace(texts) if may_have_spaces else texts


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
        usual = among(pc.ascii_lower(self.distinct), _MISSING)
        return usual | among(self.distinct, spelling.missing_codes)

    def blank_unless_label(self, spelling: Spelling) -> Bools:
        """Those of them that the user has not called labels."""
        return self.blank(spelling) & ~among(self.distinct, spelling.labels)

    def blank_rows(self, spelling: Spelling) -> Bools:
        """The rows that are `blank`, found without a search for the distinct values."""
        missing: Bools = self.characters.lengths == 0
        # No usual spelling ends in a digit.
        maybe = np.flatnonzero(~(missing | self.characters.digit_at(-1)))
        if len(maybe):
            missing[maybe] = among(pc.ascii_lower(self.texts.take(maybe)), _MISSING)
        return missing | among(self.texts, spelling.missing_codes) if spelling.missing else missing

    def note_missing(self, known: Bools, spelling: Spelling) -> None:
        if len(missing := np.flatnonzero(~known)):
            spelling.missing_seen |= set(self.texts.take(missing).unique().to_pylist())

    def glance(self, spelling: Spelling, most: int = GLANCE) -> list[str]:
        """The first distinct values that are not missing."""
        first, codes = self.texts[: 5 * most].unique()[:most].to_pylist(), spelling.missing_codes
        known = [text for text in first if not spells_missing(text) and text not in codes]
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


def best_readings(unread: Mapping[Key, Bools]) -> list[Key]:
    """Of the ways to read a column, those that leave the fewest cells `unread`."""
    counts = {way: np.count_nonzero(rows) for way, rows in unread.items()}
    return [way for way, n in counts.items() if n == min(counts.values())]


def kinds_of(*traits: np.ndarray) -> Ints:
    """One number for each row, equal where all of these small whole numbers are."""
    kinds = np.zeros(len(traits[0]), dtype=np.int64)
    for trait in traits:
        kinds = kinds * (int(trait.max(initial=0)) + 1) + trait
    return kinds
