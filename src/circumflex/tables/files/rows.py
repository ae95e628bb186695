"""Rows of text cells, held column by column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Array, Bools, Ints

TEXT = pa.large_string()

#: A line's number, and its cells.
Row = tuple[int, list[str]]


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


def blanked(texts: pa.Array, gaps: Bools) -> pa.Array:
    """With nulls at the `gaps`. In older pyarrow, `if_else` garbles a slice of an array."""
    return texts.take(pa.array(np.arange(len(texts)), mask=gaps))


def is_empty(texts: pa.Array) -> bool:
    return not len(Characters.of(texts).codes)


def trimmed(texts: pa.Array) -> pa.Array:
    # As signed bytes, whatever is not ASCII lies below the space.
    may_have_spaces = np.frombuffer(texts.buffers()[2] or b"", np.int8).min(initial=127) <= 32
    return pc.utf8_trim_whitespace(texts) if may_have_spaces else texts
