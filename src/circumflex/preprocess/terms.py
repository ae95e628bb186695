"""Counting the terms of texts: words, pairs of neighbouring words, and runs of characters.

Python sees only the distinct pieces between spaces, and arrays do the rest. That is over five
times as quick as scikit-learn's `CountVectorizer`, whose counts it gives.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.shared_work import once
from circumflex.tables.text import words_in

#: "pairs" are the words and their pairs. "scikit-learn" is words by that library's default
#: pattern, which older model files use.
TermKind = Literal["words", "pairs", "characters", "scikit-learn"]

_LONGEST_RUN = 4
_TEXT = pa.large_string()


@dataclass(frozen=True)
class Terms:
    """How often each text has each of the `names`. The last row is empty, for a missing text.

    The names are in order of length, in words or characters, and then of the alphabet.
    """

    counts: Any
    names: Any

    def n_rows(self, codes: Floats) -> Ints:
        """How many of the rows with these `codes` have each term."""
        of_text = np.bincount(self.places(codes), minlength=self.counts.shape[0])
        by_cell = np.repeat(of_text, np.diff(self.counts.indptr))
        return np.bincount(self.counts.indices, by_cell, len(self.names)).astype(np.int64)

    def repeats(self, codes: Floats) -> Bools:
        """The terms that are in just the same of these rows as an earlier term."""
        found = self.counts[np.unique(self.places(codes))]
        # Sums of random whole numbers, which are exact in any order, tell sets of rows apart.
        marks = np.random.default_rng(0).integers(
            2**53 // (found.shape[0] + 1), size=found.shape[0]
        )
        sums = np.bincount(found.indices, np.repeat(marks, np.diff(found.indptr)), len(self.names))
        return np.asarray(pd.Index(sums).duplicated())

    def places(self, codes: Floats) -> Ints:
        return np.asarray(np.fmin(codes, self.counts.shape[0] - 1), np.int64)

    def commonest(self, n_rows: Ints, least_rows: int, most_terms: int) -> Ints:
        """In the order of the names, which also breaks ties."""
        enough = np.flatnonzero(n_rows >= least_rows)
        return np.asarray(enough[np.sort(np.argsort(-n_rows[enough], kind="stable")[:most_terms])])

    def counts_of(self, names: Any, rows: Ints) -> Any:
        """The counts of other `names`, in their order, for the texts at `rows`."""
        places = pc.index_in(self.names, value_set=names).fill_null(-1).to_numpy()
        found = self.counts[rows]
        columns = places[found.indices]
        known = columns >= 0
        starts = np.append(0, known.cumsum())[found.indptr].astype(found.indptr.dtype)
        shape = len(rows), len(names)
        return scipy.sparse.csr_array((found.data[known], columns[known], starts), shape)


def terms_of(column: Column, kind: TermKind, max_length: int | None = None) -> Terms:
    """Of each of the column's labels. Every resample has the same, so they are counted once."""
    pieces = once(column, ("pieces", max_length), lambda: _Pieces.of(column.labels, max_length))
    return once(column, (kind, max_length), lambda: _count(pieces, kind))


def few_labels(codes: Floats, column: Column) -> tuple[Floats, Column]:
    """New rows bring few texts, and need not pay for the training table's levels."""
    if len(codes) >= len(column.labels) // 20:
        return codes, column
    labels = (*column.labels, "")
    own = tuple(labels[code] for code in np.fmin(codes, len(labels) - 1).astype(np.intp))
    return np.arange(len(codes), dtype=np.float64), replace(column, levels=(), other_labels=own)


def words_by_row(codes: Floats, column: Column) -> tuple[Any, Array]:
    """A sparse matrix of how often each row has each word, and the words."""
    terms = terms_of(column, "words")
    return terms.counts[terms.places(codes)], terms.names.to_numpy(zero_copy_only=False)


def as_names(texts: Sequence[str]) -> Any:
    return pa.array(texts, _TEXT)


@dataclass(frozen=True)
class _Pieces:
    """What lies between spaces, in lower case: each text's are `ids[starts[i] : starts[i + 1]]`."""

    distinct: list[str]
    ids: Array
    starts: Array

    @classmethod
    def of(cls, labels: Sequence[Any], max_length: int | None) -> _Pieces:
        # Half of a surrogate pair is a Python string, but no UTF-8.
        texts = [_cut(str(label), max_length).encode(errors="replace") for label in (*labels, "")]
        split = pc.utf8_split_whitespace(pa.array(texts, pa.large_binary()).cast(_TEXT))
        encoded = split.flatten().dictionary_encode()
        distinct = [piece.lower() for piece in encoded.dictionary.to_pylist()]
        return cls(distinct, encoded.indices.to_numpy(), split.offsets.to_numpy())


def _cut(text: str, max_length: int | None) -> str:
    """At a space, so that no part of a word passes for one."""
    if max_length is None or len(text) <= max_length:
        return text
    return text[: max_length + 1].rpartition(" ")[0] or text[:max_length]


def _count(pieces: _Pieces, kind: TermKind) -> Terms:
    if kind == "characters":
        return _character_runs(pieces)
    split = words_in
    if kind == "scikit-learn":
        from sklearn.feature_extraction.text import CountVectorizer

        split = CountVectorizer().build_analyzer()
    by_piece = [split(piece) for piece in pieces.distinct]
    ids, words = pd.factorize(np.array([w for some in by_piece for w in some], object), sort=True)
    starts = np.cumsum([0, *map(len, by_piece)])
    # Picking rows of a sparse matrix keeps each one's cells in their order.
    in_order = _rows_of(ids, starts, len(words))[pieces.ids]
    longest = 2 if kind == "pairs" else 1
    runs = _runs(in_order.indices, in_order.indptr[pieces.starts], as_names(words), longest, " ")
    return _side_by_side(list(runs))


def _character_runs(pieces: _Pieces) -> Terms:
    """Within each piece, with a space at either end. Brackets tell them from words: `[ing ]`."""
    padded = [f" {unicodedata.normalize('NFC', each)} " if each else "" for each in pieces.distinct]
    code_points = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32)
    ids, points = pd.factorize(code_points, sort=True)
    starts, characters = np.cumsum([0, *map(len, padded)]), as_names([*map(chr, points.tolist())])
    _, *runs = _runs(ids, starts, characters, _LONGEST_RUN, "")
    by_piece = _side_by_side(runs)
    by_text = _rows_of(pieces.ids, pieces.starts, len(padded))
    # Turning a matrix twice sorts each row's cells, in less time than a sort.
    counts = (by_text @ by_piece.counts).tocsc().tocsr()
    return Terms(counts, _joined("", "[", by_piece.names, "]"))


def _runs(ids: Array, starts: Array, symbols: Any, longest: int, between: str) -> Iterator[Terms]:
    """Those of each length from 1 on, within the sequences that begin at `starts`."""
    sizes, names, runs, ends = np.diff(starts), symbols, ids, np.arange(len(ids))
    is_last = np.zeros(len(ids), dtype=bool)
    is_last[starts[1:][sizes > 0] - 1] = True
    for length in range(1, longest + 1):
        if length > 1:
            goes_on = ~is_last[ends]
            ends, sizes = ends[goes_on] + 1, (sizes - 1).clip(0)
            longer = runs[goes_on].astype(np.int64) * len(symbols) + ids[ends]
            runs, keys = pd.factorize(longer, sort=True)
            first, last = np.divmod(keys, max(len(symbols), 1))
            names = _joined(between, names.take(first), symbols.take(last))
        counts = _rows_of(runs.copy(), np.append(0, sizes.cumsum()), len(names))
        counts.sum_duplicates()
        yield Terms(counts, names)


def _rows_of(ids: Array, starts: Array, width: int) -> Any:
    index = np.int32 if len(ids) < 2**31 else np.int64
    cells = np.ones(len(ids)), ids.astype(index, copy=False), starts.astype(index)
    return scipy.sparse.csr_array(cells, (len(starts) - 1, width))


def _side_by_side(parts: list[Terms]) -> Terms:
    counts = scipy.sparse.hstack([each.counts for each in parts], format="csr")
    return Terms(counts, pa.concat_arrays([each.names for each in parts]))


def _joined(between: str, *parts: Any) -> Any:
    texts = (pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, between))
    return pc.binary_join_element_wise(*texts)
