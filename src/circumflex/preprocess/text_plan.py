"""How `compare` and `auto` read a table's words, by its size, the time and each method."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.method import Method
from circumflex.preprocess.text import Tfidf
from circumflex.preprocess.worded import worded_categories

_MOST_COMPONENTS, _LEAST_COMPONENTS = 30, 4
#: Of all columns together.
_ALL_COMPONENTS = 120
_MOST_TERMS_IN_COMPONENTS = 4000
#: Words, and runs too, of which trees are told whether a text has each: for all columns together.
_TERMS_FOR_TREES = 800
#: What each second of a time limit allows for: the texts' characters where their runs are counted,
#: the same where only words are, and the cells of components.
_WITH_RUNS, _WITHOUT_RUNS, _COMPONENT_CELLS = 200_000, 1_000_000, 100_000
#: With no limit, a table is read as if there were this one, but no text is cut short.
_USUAL_SECONDS = 60
_LEAST_LENGTH = 40


@dataclass(frozen=True)
class TextPlan:
    """Which columns' words are read: the `texts`, and the `categories`, which also stay.

    The other fields are options of `tfidf`.
    """

    texts: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    characters: bool = False
    max_length: int | None = None
    components: int = _MOST_COMPONENTS
    min_rows: int = Tfidf.min_rows

    @classmethod
    def of(
        cls, data: Dataset, seconds: float | None = None, with_categories: bool = True
    ) -> TextPlan:
        """As closely as a time limit of `seconds` allows. The outcome's values play no part."""
        texts = tuple(column.name for column in data.columns if column.kind == "text")
        categories = worded_categories(data) if with_categories else ()
        places = [data.names.index(name) for name in (*texts, *categories)]
        if not places:
            return cls()
        lengths = np.array([len(str(text)) for at in places for text in data.columns[at].labels])
        n_rows = np.concatenate([data.label_counts(at) for at in places])
        # Each class or quantile has slopes and trees of its own.
        n_scores = max(data.outcome.n_classes - 1, len(data.outcome.quantiles or ()), 1)
        each = (seconds or _USUAL_SECONDS) / math.sqrt(n_scores)
        characters = bool(lengths @ n_rows <= _WITH_RUNS * min(each, _USUAL_SECONDS))
        max_length = _longest(lengths, n_rows, _WITHOUT_RUNS * each) if seconds else None
        in_all = min(_ALL_COMPONENTS, _COMPONENT_CELLS * each / len(data))
        components = int(np.clip(in_all / len(places), _LEAST_COMPONENTS, _MOST_COMPONENTS))
        return cls(texts, categories, characters, max_length, components)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.texts, *self.categories)

    def with_components(self, data: Dataset) -> Dataset:
        """As wide as `data` is to a method that gets components, for judging its time."""
        n_more = self.components * len(self.names)
        if not n_more:
            return data
        x = np.hstack([data.x, np.zeros((len(data), n_more))])
        return data.with_x(x, [*data.columns, *[Column("component", "text")] * n_more])

    def gives_components(self, method: Method) -> bool:
        return bool(self.names) and method.text_as == "components"

    def step(self, method: Method, names: tuple[str, ...], stays_sparse: bool) -> Tfidf:
        """The step that reads the columns with these `names` for `method`.

        `stays_sparse` is false where a later step would fill in the zeros.
        """
        step = Tfidf(
            names, keeps_categories=True, min_rows=self.min_rows, max_length=self.max_length
        )
        rich = step.with_values(pairs=True, characters=self.characters, sublinear=True)
        if self.gives_components(method) or not stays_sparse:
            return rich.with_values(components=self.components, max_terms=_MOST_TERMS_IN_COMPONENTS)
        # A method that standardises each column is misled by so many rare ones, and is slow.
        return rich if method.text_as == "n-grams" else step

    def presence(self) -> Tfidf:
        """The step that tells trees which of the commonest terms each text has."""
        return Tfidf(
            self.names,
            keeps_categories=True,
            max_terms=max(_TERMS_FOR_TREES // max(len(self.names), 2), 1),
            min_rows=self.min_rows,
            pairs=True,
            characters=self.characters,
            max_length=self.max_length,
            presence=True,
        )


def _longest(lengths: Ints, n_rows: Ints, allowed: float) -> int | None:
    """A round length at which the texts have the `allowed` characters. None if all fit."""
    length = longest = int(lengths.max(initial=0))
    while length > _LEAST_LENGTH and lengths.clip(max=length) @ n_rows > allowed:
        length = int(float(f"{0.8 * length:.2g}"))
    return length if length < longest else None
