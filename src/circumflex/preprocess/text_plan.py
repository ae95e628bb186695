"""How `compare` and `auto` read a table's words, by its size, the time and each method."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.method import Method
from circumflex.preprocess.text import Tfidf, worded_categories

#: For each column, and for all together.
_COMPONENTS, _ALL_COMPONENTS, _LEAST_COMPONENTS = 30, 120, 5
_MOST_TERMS_IN_COMPONENTS, _MOST_PLAIN_WORDS = 4000, 2000
#: A text's characters that one second of a time limit allows for, with their runs and without.
_WITH_RUNS, _WITHOUT_RUNS = 200_000, 1_000_000
#: With no limit, a table is read as if there were this one, but no text is cut short.
_USUAL_SECONDS = 60
_LEAST_LENGTH = 40


@dataclass(frozen=True)
class TextPlan:
    """Which columns' words are read: the `texts`, and the `categories`, which also stay."""

    texts: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    characters: bool = False
    max_length: int | None = None
    min_rows: int = Tfidf.min_rows

    @classmethod
    def of(
        cls, data: Dataset, seconds: float | None = None, with_categories: bool = True
    ) -> TextPlan:
        """As closely as `seconds` of one core allow. The outcome's values play no part."""
        texts = tuple(column.name for column in data.columns if column.kind == "text")
        categories = worded_categories(data) if with_categories else ()
        places = [at for at, name in enumerate(data.names) if name in (*texts, *categories)]
        if not places:
            return cls()
        lengths = np.concatenate([[*map(len, data.columns[at].labels)] for at in places])
        n_rows = np.concatenate([data.label_counts(at) for at in places])
        # Each class has slopes of its own.
        n_rows = n_rows * math.sqrt(max(data.outcome.n_classes - 1, 1))
        characters = lengths @ n_rows <= _WITH_RUNS * min(seconds or math.inf, _USUAL_SECONDS)
        longest = max_length = int(lengths.max(initial=0))
        while seconds and max_length > _LEAST_LENGTH:
            if lengths.clip(max=max_length) @ n_rows <= _WITHOUT_RUNS * seconds:
                break
            max_length = int(float(f"{0.8 * max_length:.2g}"))
        return cls(
            texts, categories, bool(characters), max_length if max_length < longest else None
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.texts, *self.categories)

    @property
    def components(self) -> int:
        """For each column, where a method gets those."""
        share = _ALL_COMPONENTS // max(len(self.names), 1)
        return int(np.clip(share, _LEAST_COMPONENTS, _COMPONENTS))

    def with_components(self, data: Dataset) -> Dataset:
        """As wide as `data` is to a method that gets components, for judging its time."""
        n_more = self.components * len(self.names)
        if not n_more:
            return data
        x = np.hstack([data.x, np.zeros((len(data), n_more))])
        return data.with_x(x, [*data.columns, *[Column("component", "text")] * n_more])

    def gives_components(self, method: Method) -> bool:
        return bool(self.names) and not (method.sparse and method.additive)

    def step(self, method: Method, names: tuple[str, ...]) -> Tfidf:
        """The step that reads the columns with these `names` for `method`."""
        step = Tfidf(names, True, min_rows=self.min_rows, max_length=self.max_length)
        rich = step.with_values(pairs=True, characters=self.characters, sublinear=True)
        if self.gives_components(method):
            return rich.with_values(components=self.components, max_terms=_MOST_TERMS_IN_COMPONENTS)
        # A method that standardises each column is misled by so many rare ones, and is slow.
        return rich if method.n_grams else step.with_values(max_terms=_MOST_PLAIN_WORDS)
