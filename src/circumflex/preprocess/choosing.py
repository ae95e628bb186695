"""The steps that a method needs for a table, chosen by its columns' types and sizes alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.method import Method
from circumflex.formula.formula import Formula
from circumflex.formula.variables import computed_with
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.catalog import read_steps
from circumflex.preprocess.categories import OtherLevel, UnknownLevel
from circumflex.preprocess.dates import DateParts
from circumflex.preprocess.foreign import ForeignStep
from circumflex.preprocess.imputers import Imputer, MedianImpute
from circumflex.preprocess.scaling import Center, Range, Scale
from circumflex.preprocess.target import TargetEncoding
from circumflex.preprocess.text import Tfidf

#: Above this, a category's indicators serve a method that is not linear worse than its means do.
_MANY_LEVELS = 12
#: Above this, indicators that are not sparse cost more time than they earn.
_MOST_DENSE_LEVELS = 100
#: Pooling keeps at most this many levels.
_MOST_KEPT_LEVELS = 100
_MOST_DENSE_WORDS = 300
_MOST_WORDS_IN_TREES = 2_000


def choose_steps(
    request: Any, method: Method, data: Dataset, formula: Formula | None = None
) -> list[ColumnStep]:
    """The steps of `request`, with those that `method` needs to make the most of `data`.

    A column that a requested step deals with is left to it, and one that the `formula` computes
    with keeps its form. The outcome's values play no part, so the choice leaks nothing.
    """
    given = read_steps(request)
    fixed = computed_with(formula.terms, formula.offsets) if formula else set()
    gapped = {data.columns[at].name for at in _gapped_positions(data)}
    steps = list(given)

    def columns(wanted: Callable[[Column], bool], *rivals: type[ColumnStep]) -> tuple[str, ...]:
        taken = [step for step in steps if isinstance(step, rivals) or _takes_sources(step)]
        return tuple(
            c.name for c in data.columns if wanted(c) and not any(s.covers(c) for s in taken)
        )

    def add(step: ColumnStep) -> None:
        steps.extend([step] if step.only else [])

    if not method.own_columns:
        encoders = (OtherLevel, TargetEncoding, Tfidf)
        text = columns(lambda c: c.kind == "text", Tfidf)
        add(Tfidf(text, max_terms=_most_words(method)))
        add(DateParts(columns(lambda c: c.kind == "date" and c.name not in fixed, DateParts)))
        add(
            TargetEncoding(
                columns(lambda c: c.name not in fixed and _wants_means(c, method, data), *encoders)
            )
        )
        crowded = columns(lambda c: c.name not in fixed and _wants_pooling(c, method), *encoders)
        add(OtherLevel(crowded, threshold=1 / _MOST_KEPT_LEVELS / 2))
        add(
            UnknownLevel(
                columns(
                    lambda c: c.is_category and c.name in gapped,
                    UnknownLevel,
                    Imputer,
                    TargetEncoding,
                    Tfidf,
                )
            )
        )
    takes_gaps = method.missing_values and not any(step.spreads_gaps for step in given)
    fillers = (Imputer, UnknownLevel, TargetEncoding, Tfidf)
    unfilled = columns(lambda c: c.name in gapped and c.kind != "text", *fillers)
    if unfilled and not takes_gaps:
        steps.append(MedianImpute(add_indicator=not method.own_columns))
    if method.needs_scaling and not any(
        isinstance(s, Scale | Range) and s.only is None for s in given
    ):
        steps += [Center(), Scale()]
    return read_steps(steps)


def _wants_means(column: Column, method: Method, data: Dataset) -> bool:
    n_levels, n_means = len(column.levels), max(data.outcome.n_classes, 1)
    if n_levels <= 2 * n_means:
        return False
    if method.additive:
        return n_levels > _MOST_DENSE_LEVELS and not method.sparse
    return n_levels > _MANY_LEVELS


def _wants_pooling(column: Column, method: Method) -> bool:
    return len(column.levels) > _MOST_DENSE_LEVELS and not (method.sparse or method.categories)


def _most_words(method: Method) -> int:
    if not method.sparse:
        return _MOST_DENSE_WORDS
    return Tfidf.max_terms if method.additive else _MOST_WORDS_IN_TREES


def _gapped_positions(data: Dataset) -> list[int]:
    return [position for position, _ in data.rows_by_column(np.isnan(data.stored))]


def _takes_sources(step: ColumnStep) -> bool:
    return isinstance(step, ForeignStep) and step.own_columns
