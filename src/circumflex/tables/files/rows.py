"""Rows of text cells, held column by column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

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
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def listed(self, most: int) -> list[Row]:
        cells = zip(*(texts[:most].to_pylist() for texts in self.columns), strict=True)
        return list(zip(self.lines[:most].tolist(), map(list, cells), strict=True))

    def equal_to(self, cells: Sequence[str]) -> Bools:
        """Which rows have just these `cells`."""
        same = np.ones(len(self), dtype=bool)
        for texts, cell in zip(self.columns, cells, strict=True):
            same &= as_numpy(pc.equal(texts, cell))
            if not same.any():
                break
        return same


#: Starts a pass through a file. It yields stretches of the file, each as its rows of each width.
Pass = Callable[[], Iterator[list[Rows]]]


def as_numpy(values: pa.Array) -> Array:
    array: Array = values.to_numpy(zero_copy_only=False)
    return array


def filled(texts: pa.Array) -> Bools:
    return as_numpy(pc.binary_length(texts)) > 0
