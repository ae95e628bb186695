"""Categories of many worded levels: telling them from codes, and passing their labels as text."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.expressing import Row
from circumflex.core.method import HasParameters, parameter
from circumflex.core.privacy import LEAST_ROWS, RARE
from circumflex.core.shared_work import once
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.preprocess.text import MANY_LEVELS, TextStep, some_labels
from circumflex.tables.text import words_in

#: Names that people type leave at least this share of the rows with a rare label.
_TYPED_SHARE = 0.05


def worded_categories(data: Dataset) -> tuple[str, ...]:
    """Those with many levels whose words may tell of a rare or a new one, as job titles' do."""
    return tuple(
        column.name
        for at, column in enumerate(data.columns)
        if len(column.labels) >= MANY_LEVELS and column.is_category and _is_worded(data, at)
    )


def _is_worded(data: Dataset, at: int) -> bool:
    column = data.columns[at]
    if column.ordered or not all(isinstance(label, str) for label in column.labels):
        return False
    labels = some_labels(column.labels)
    spelled = [
        tuple(w for w in words_in(label) if not any(map(str.isdigit, w))) for label in labels
    ]
    # Codes differ in their digits, as "store 12" does, or else are all of one length.
    if len(set(spelled)) <= len(labels) / 2 or len(set(map(len, labels))) == 1:
        return False
    if np.mean([sum(map(len, words)) for words in spelled]) < 4:
        return False
    uses = Counter(word for words in spelled for word in set(words))
    if sum(n for n in uses.values() if n > 1) > uses.total() / 3:
        return True
    sizes = data.label_counts(at)
    return bool(sizes[sizes < LEAST_ROWS].sum() >= _TYPED_SHARE * sizes.sum())


@storable("worded_labels")
class WordedLabels(Step, HasParameters):
    """Gives the `readers` the labels of categories, before any step recodes one.

    A category that must stay is copied as free text. Then the rare labels of each `worded` one
    are pooled, unless a reader replaces it.
    """

    name, stage, learns = "labels", "source", False

    readers: tuple[TextStep, ...] = parameter(())

    copied_: list[str]
    replaced_: list[str]

    def learn(self, data: Dataset, seed: int) -> None:
        categories = [column for column in data.columns if column.is_category]
        read = {name for step in self.readers if step.keeps_categories for name in step.only or ()}
        self.copied_ = [column.name for column in categories if column.name in read]
        self.replaced_ = [c.name for c in categories if any(s.covers(c) for s in self.readers)]

    def transform(self, data: Dataset) -> Dataset:
        staying = ((at, c) for at, c in enumerate(data.columns) if c.name not in self.replaced_)
        pooled = data.recoded(
            {at: c.without_rows() for at, c in staying if c.worded and c.is_pooled}
        )
        if not self.copied_:
            return pooled
        copied = data.select([data.names.index(name) for name in self.copied_])
        texts = [
            once(each, "as text", functools.partial(_as_text, each)) for each in copied.columns
        ]
        return pooled.with_x(np.hstack([pooled.x, copied.x]), [*pooled.columns, *texts])

    def express(self, row: Row) -> Row:
        # An export pools as it reads a cell, and the step that would read the text is refused.
        return row


def _as_text(column: Column) -> Column:
    labels = tuple("" if label == RARE else label for label in column.labels)
    text = Column(f"{column.name} (words)", "text", sources=(column.name,), held_as="text")
    return replace(text, other_labels=labels)
