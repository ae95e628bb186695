"""Steps that make numbers and categories from dates and free text: `dateParts` and `tfidf`."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import scipy

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.expressing import NotExportable, Row
from circumflex.core.method import parameter
from circumflex.core.state import require, storable
from circumflex.formula.expressing import express_calendar_part
from circumflex.formula.expression import Value, calendar_part
from circumflex.preprocess.base import SourceStep, some_columns, substitute, unused_names
from circumflex.tables.text import length_in_words, words_in

_TITLES = {"weekday": "weekday", "month": "month", "dayofyear": "day of year", "hour": "hour"}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

#: How a text is split. "scikit-learn" is its default pattern, which older model files use.
Tokeniser = Literal["words", "scikit-learn"]

_WORDS_IN_PROSE = 3
_GLANCE = 100


@storable("date_parts")
class DateParts(SourceStep):
    """Adds each date's weekday, month, day of the year and hour, where they vary.

    The weekday and the month are categories. The date itself stays, for the trend.
    """

    name = "dateParts"

    #: The place of a date among this step's columns, and the part of it.
    parts_: list[tuple[int, str]]
    columns_: tuple[Column, ...]

    def takes(self, column: Column) -> bool:
        return column.kind == "date"

    def learn(self, data: Dataset, seed: int) -> None:
        x, made = self.choose(data), []
        self.parts_ = []
        for at, date in enumerate(self.chosen(data)):
            for part, title in _TITLES.items():
                value = _part(part, x[:, at])
                if np.fmax.reduce(value.numbers) > np.fmin.reduce(value.numbers):
                    self.parts_.append((at, part))
                    name, label = f"{date.name}_{part}", f"{date.name} ({title})"
                    made.append(replace(value.column, name=name, sources=date.sources, label=label))
        names = unused_names([column.name for column in made], data.names)
        self.columns_ = tuple(replace(c, name=name) for c, name in zip(made, names, strict=True))

    def transform(self, data: Dataset) -> Dataset:
        if not self.parts_:
            return data
        x = self.values(data)
        values = np.column_stack([_part(part, x[:, at]).numbers for at, part in self.parts_])
        return substitute(data, self.positions_[:0], values, self.columns_)

    def express(self, row: Row) -> Row:
        dates, made = row.at(self.positions_), []
        for at, part in self.parts_:
            value = express_calendar_part(part, dates[at])
            made.append(value - 1 if part == "month" else value)
        return row.with_values([*row.values, *made])

    def describe(self) -> str:
        return f"added {some_columns([column.name for column in self.columns_])}"

    def check_state(self) -> None:
        for at, part in self.parts_:
            require(0 <= at < len(self.names_) and part in _TITLES, "date parts")


def _part(part: str, days: Floats) -> Value:
    value = calendar_part(part, Value(days, Column("", "date")))
    return Value(value.numbers - 1, Column("", "category", _MONTHS)) if part == "month" else value


@storable("tfidf")
class Tfidf(SourceStep):
    """Replaces free text by a sparse column for each word that recurs in the training rows.

    A cell is the word's count times `1 + log((1 + rows) / (1 + rows with the word))`, and each
    text is scaled to length 1. A missing text has no words.
    """

    name = "tfidf"
    simpler_if_larger = ("min_rows",)

    max_terms: int = parameter(20_000, "Most words to keep for a column", low=1)
    min_rows: int = parameter(2, "Fewest training rows that a word must be in", low=1)

    tokeniser_: Tokeniser
    words_: list[list[str]]
    rarities_: list[Floats]
    #: The names of the table's columns, which those of the words must not repeat.
    taken_: list[str]

    def takes(self, column: Column) -> bool:
        return is_prose(column) if self.only is None else not column.is_numeric

    def learn(self, data: Dataset, seed: int) -> None:
        self.choose(data)
        self.tokeniser_ = "words"
        # The copies of a bootstrap row do not make its words recur.
        codes = self.values(data.distinct()[0])
        self.words_, self.rarities_, self.taken_ = [], [], data.names
        for texts, column in zip(codes.T, self.chosen(data), strict=True):
            words, n_rows = rows_by_word(texts, column)
            commonest = np.argsort(-n_rows, kind="stable")[: self.max_terms]
            kept = np.sort(commonest[n_rows[commonest] >= self.min_rows])
            self.words_.append(words[kept].tolist())
            self.rarities_.append(1 + np.log((1 + len(texts)) / (1 + n_rows[kept])))

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        blocks = [
            self._weights(at, texts, column)
            for at, (texts, column) in enumerate(
                zip(self.values(data).T, self.chosen(data), strict=True)
            )
        ]
        return substitute(
            data, self.positions_, scipy.sparse.hstack(blocks, format="csr"), self._columns
        )

    def express(self, row: Row) -> Row:
        if not self.names_:
            return row
        raise NotExportable(
            f"it reads the words of {listing(self.names_)}",
            f"Train without {'that column' if len(self.names_) == 1 else 'those columns'}.",
        )

    def describe(self) -> str:
        if not self.names_:
            return "found no free text"
        words = count(sum(map(len, self.words_)), "word")
        return f"replaced {some_columns(self.names_)} by the weights of {words}"

    def check_state(self) -> None:
        sizes = [(len(words),) for words in self.words_]
        require(sizes == [each.shape for each in self.rarities_], "the words' weights")

    def _weights(self, at: int, texts: Floats, column: Column) -> Any:
        # New rows bring few texts, and need not pay for the training table's levels.
        used, rows = _rows(texts, column), np.arange(len(texts))
        labels = column.labels
        if len(texts) < len(labels) // 20:
            labels, used = tuple(labels[code] if code < len(labels) else "" for code in used), rows
        counts, words = _word_counts(labels, self.tokeniser_)
        places = np.array([self._places[at].get(word, -1) for word in words.tolist()], np.int64)
        found = counts[used].tocoo()
        known = places[found.col] >= 0
        row, place = found.row[known], places[found.col[known]]
        weights = found.data[known] * self.rarities_[at][place]
        weights /= np.sqrt(np.bincount(row, np.square(weights)))[row]
        return scipy.sparse.csr_array(
            (weights, (row, place)), shape=(len(texts), len(self.words_[at]))
        )

    @functools.cached_property
    def _places(self) -> list[dict[str, int]]:
        return [{word: place for place, word in enumerate(words)} for words in self.words_]

    @functools.cached_property
    def _columns(self) -> list[Column]:
        pairs = [
            (n, word) for n, words in zip(self.names_, self.words_, strict=True) for word in words
        ]
        names = unused_names([f"{source}_{word}" for source, word in pairs], self.taken_)
        return [
            Column(name, sources=(source,), term=source, label=f"{source}: {word}")
            for name, (source, word) in zip(names, pairs, strict=True)
        ]


def is_prose(column: Column) -> bool:
    """Free text, or a category with many levels that read like it."""
    if not column.is_category or len(column.levels) < _GLANCE // 5:
        return column.kind == "text"
    sample = column.levels[:: max(len(column.levels) // _GLANCE, 1)]
    return bool(np.mean([length_in_words(str(level)) for level in sample]) >= _WORDS_IN_PROSE)


def rows_by_word(codes: Floats, column: Column) -> tuple[Array, Array]:
    """The words of a column's texts, and how many of the rows with these `codes` have each."""
    counts, words = words_by_row(codes, column)
    return words, np.bincount(counts.indices, minlength=len(words))


def words_by_row(codes: Floats, column: Column) -> tuple[Any, Array]:
    """A sparse matrix of how often each row has each word, and the words."""
    counts, words = _word_counts(column.labels, "words")
    return counts[_rows(codes, column)], words


def _rows(codes: Floats, column: Column) -> Array:
    """Each text's row in `_word_counts`. A missing one, or one with no label, has the last."""
    return np.fmin(codes, len(column.levels) + len(column.other_labels)).astype(np.intp)


# Every resample has the same texts, so they are split into words once.
@functools.lru_cache(maxsize=8)
def _word_counts(texts: tuple[Any, ...], tokeniser: Tokeniser) -> tuple[Any, Array]:
    """How often each word is in each text, with an empty row last, and the words."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(
        analyzer=words_in if tokeniser == "words" else "word", dtype=np.float64
    )
    documents = [*map(str, texts), ""]
    if not any(map(counter.build_analyzer(), documents)):
        return scipy.sparse.csr_array((len(documents), 0)), np.empty(0, dtype=object)
    return scipy.sparse.csr_array(counter.fit_transform(documents)), counter.get_feature_names_out()
