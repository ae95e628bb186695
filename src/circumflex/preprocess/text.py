"""The step `tfidf`, and what it shares with any step that reads text."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.expressing import NotExportable, Row
from circumflex.core.method import parameter
from circumflex.core.shared_work import once
from circumflex.core.state import require, storable
from circumflex.preprocess.base import SourceStep, some_columns, substitute, unused_names
from circumflex.preprocess.terms import TermKind, as_names, few_labels, terms_of
from circumflex.tables.text import length_in_words

_WORDS_IN_PROSE = 3
_GLANCE = 100
MANY_LEVELS = 20
#: Components are found from at most this many texts.
_MOST_TEXTS = 3000


class TextStep(SourceStep):
    """A step that replaces free text, and categories that read like it, by numbers.

    Where it `keeps_categories`, it gets their labels from `WordedLabels`, and they stay.
    """

    keeps_categories: bool = parameter(False)

    #: The names of the table's columns, which those that it makes must not repeat.
    taken_: list[str]

    def takes(self, column: Column) -> bool:
        if self.keeps_categories:
            return column.kind == "text"
        return is_prose(column) if self.only is None else not column.is_numeric

    def settle_columns(self, data: Dataset) -> None:
        if self.keeps_categories:
            self.positions_ = self.positions_in(data.columns)
            self.names_ = [column.sources[0] for column in self.chosen(data)]
        else:
            super().settle_columns(data)
        self.taken_ = data.names

    def texts(self, data: Dataset) -> Iterator[tuple[Floats, Column]]:
        """The codes of each of its columns, and the column."""
        return zip(self.values(data).T, self.chosen(data), strict=True)

    def numbered(self, sizes: Sequence[int], noun: str) -> list[Column]:
        """So many columns for each text, with names such as `review_component1`."""
        parts = [
            (n, at + 1) for n, size in zip(self.names_, sizes, strict=True) for at in range(size)
        ]
        names = unused_names([f"{source}_{noun}{at}" for source, at in parts], self.taken_)
        return [
            Column(name, sources=(source,), term=source, label=f"{source}: {noun} {at}")
            for name, (source, at) in zip(names, parts, strict=True)
        ]

    def unless_it_reads(self, row: Row) -> Row:
        """Its `express`, which every step with a `transform` of its own must declare."""
        if self.names_:
            raise NotExportable(f"it reads the words of {listing(self.names_)}", reads_words=True)
        return row


@storable("tfidf")
class Tfidf(TextStep):
    """Replaces free text by a sparse column for each term that recurs in the training rows.

    A cell is the term's count times `1 + log((1 + rows) / (1 + rows with the term))`. A text's
    words are scaled to length 1, and so are its runs of characters. A missing text has no terms.
    """

    name = "tfidf"
    simpler_if_larger = ("min_rows",)

    max_terms: int = parameter(20_000, "Most words, and most runs, to keep for a column", low=1)
    min_rows: int = parameter(2, "Fewest training rows that a term must be in", low=1)
    pairs: bool = parameter(False, "Count pairs of neighbouring words too")
    characters: bool = parameter(False, "Count runs of two to four characters too")
    sublinear: bool = parameter(False, "Take 1 + log(count) in place of the count")
    presence: bool = parameter(False, "Give 1 for a term that a text has, in place of a weight")
    max_length: int | None = parameter(None, "Characters to read of each text", int, low=1)
    components: int | None = parameter(
        None, "Give so many singular vectors in place of the terms", int, low=1
    )

    #: "scikit-learn" is that library's default pattern, which older model files use.
    tokeniser_: Literal["words", "scikit-learn"]
    #: For each column in turn, those of each of the `_kinds`.
    words_: list[list[str]]
    rarities_: list[Floats]
    #: For each column, (terms, components). Empty without `components`.
    loadings_: list[Floats]

    def learn(self, data: Dataset, seed: int) -> None:
        self.settle_columns(data)
        self.tokeniser_, self.words_, self.rarities_, self.loadings_ = "words", [], [], []
        options = tuple(getattr(self, each.name) for each in self.parameters())
        # The copies of a bootstrap row do not make its words recur.
        for codes, column in self.texts(data.distinct()[0]):
            learn = functools.partial(self._learn_column, codes, column)
            if self.components:
                # The members of a blend ask for the same components of the same rows.
                learn = functools.partial(once, column, (options, codes.tobytes()), learn)
            words, rarities, loadings = learn()
            self.words_ += words
            self.rarities_ += rarities
            self.loadings_ += loadings

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        blocks, n_kinds = [], len(self._kinds)
        for at, given in enumerate(self.texts(data)):
            codes, column = few_labels(*given)
            distinct, places = np.unique(codes, return_inverse=True)
            own = slice(at * n_kinds, (at + 1) * n_kinds)
            weights = self._weights(distinct, column, self._names[own], self.rarities_[own])
            blocks.append((weights @ self.loadings_[at] if self.components else weights)[places])
        x = np.hstack(blocks) if self.components else scipy.sparse.hstack(blocks, format="csr")
        return substitute(data, self.positions_, x, self._columns)

    express = TextStep.unless_it_reads

    def rows_by_term(self, codes: Floats, column: Column) -> dict[str, int]:
        """How many of these rows have each term that it keeps of the column."""
        found: dict[str, int] = {}
        for (source, words), kind in zip(
            self._by_source, self._kinds * len(self.names_), strict=True
        ):
            if source == column.name:
                terms = terms_of(column, kind, self.max_length)
                counts = terms.counts_of(as_names(words), terms.places(codes))
                n_rows = np.bincount(counts.indices, minlength=len(words))
                found |= dict(zip(words, n_rows.tolist(), strict=True))
        return found

    def describe(self) -> str:
        if not self.names_:
            return "found no free text"
        noun = "term" if self.pairs or self.characters else "word"
        terms = count(sum(map(len, self.words_)), noun)
        made = f"the {'presence' if self.presence else 'weights'} of {terms}"
        if self.components:
            made = f"{count(len(self._columns), 'component')} of {made}"
        if self.max_length:
            made += f", in the first {self.max_length:,} characters"
        if self.keeps_categories:
            return f"read {some_columns(self.names_)} as {made}"
        return f"replaced {some_columns(self.names_)} by {made}"

    def check_state(self) -> None:
        sizes = [(len(words),) for words in self.words_]
        require(sizes == [each.shape for each in self.rarities_], "the words' weights")
        require(len(sizes) == len(self.names_) * len(self._kinds), "the words' columns")
        widths = np.reshape(sizes, (-1, len(self._kinds))).sum(axis=1).tolist()
        wanted = [(width,) for width in widths] if self.components else []
        require([each.shape[:-1] for each in self.loadings_] == wanted, "the words' components")

    def _learn_column(
        self, codes: Floats, column: Column
    ) -> tuple[list[list[str]], list[Floats], list[Floats]]:
        names, rarities, loadings = [], [], []
        for kind in self._kinds:
            terms = terms_of(column, kind, self.max_length)
            n_rows = terms.n_rows(codes)
            if self.presence:
                n_rows[terms.repeats(codes)] = 0
            kept = terms.commonest(n_rows, self.min_rows, self.max_terms)
            names.append(terms.names.take(kept))
            rarities.append(1 + np.log((1 + len(codes)) / (1 + n_rows[kept])))
        if self.components:
            # Each text counts once, or the commonest labels would take all the components.
            distinct = np.unique(codes)
            some = distinct[:: -(-len(distinct) // _MOST_TEXTS)]
            weights = self._weights(some, column, names, rarities)
            loadings.append(_singular_vectors(weights, self.components))
        return [each.to_pylist() for each in names], rarities, loadings

    def _weights(
        self, codes: Floats, column: Column, names: list[Any], rarities: list[Floats]
    ) -> Any:
        blocks = []
        for kind, wanted, rarity in zip(self._kinds, names, rarities, strict=True):
            terms = terms_of(column, kind, self.max_length)
            block = terms.counts_of(wanted, terms.places(codes))
            block.data = np.ones(block.nnz) if self.presence else self._weighed(block, rarity)
            blocks.append(block)
        return scipy.sparse.hstack(blocks, format="csr")

    def _weighed(self, counts: Any, rarities: Floats) -> Floats:
        cells = (1 + np.log(counts.data) if self.sublinear else counts.data) * rarities[
            counts.indices
        ]
        sizes = np.diff(counts.indptr)
        squares = np.add.reduceat(np.square(cells), counts.indptr[:-1][sizes > 0])
        return np.asarray(cells / np.repeat(np.sqrt(squares), sizes[sizes > 0]))

    @property
    def _kinds(self) -> list[TermKind]:
        words: TermKind = "pairs" if self.pairs else self.tokeniser_
        return [words, "characters"] if self.characters else [words]

    @property
    def _by_source(self) -> Iterator[tuple[str, list[str]]]:
        return zip((n for n in self.names_ for _ in self._kinds), self.words_, strict=True)

    @functools.cached_property
    def _names(self) -> list[Any]:
        return [as_names(words) for words in self.words_]

    @functools.cached_property
    def _columns(self) -> list[Column]:
        if self.components:
            return self.numbered([each.shape[1] for each in self.loadings_], "component")
        wanted = [f"{source}_{word}" for source, words in self._by_source for word in words]
        names, columns = iter(unused_names(wanted, self.taken_)), []
        for source, words in self._by_source:
            blank = Column("", sources=(source,), term=source)
            columns += [blank.named(next(names), f"{source}: {word}") for word in words]
        return columns


def _singular_vectors(x: Any, most: int) -> Floats:
    """The leading right ones, as columns. Those beyond the rank would be rounding error."""
    from sklearn.utils.extmath import randomized_svd

    if not x.nnz:
        return np.empty((x.shape[1], 0))
    _, sizes, vectors = randomized_svd(x, min(most, *x.shape), n_iter=1, random_state=0)
    return np.ascontiguousarray(vectors[sizes > 1e-6 * sizes[0]].T)


def is_prose(column: Column) -> bool:
    """Free text, or a category with many levels that read like it."""
    if not column.is_category or len(column.levels) < MANY_LEVELS:
        return column.kind == "text"
    lengths = [length_in_words(str(level)) for level in some_labels(column.levels)]
    return bool(np.mean(lengths) >= _WORDS_IN_PROSE)


def some_labels(labels: Sequence[Any]) -> Sequence[Any]:
    return labels[:: max(len(labels) // _GLANCE, 1)]
