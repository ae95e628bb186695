"""The steps that a method needs for a table, chosen by its columns' types and sizes alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.limits import MAX_LEVELS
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

#: Above this, trees and distances do better with a category's means than with its indicators.
_MANY_LEVELS = 12
#: Above this, indicators that are not sparse cost more time than they earn.
_MOST_DENSE_LEVELS = 100
#: Above this, even a method that splits on levels finds too few rows in each.
_MOST_NATIVE_LEVELS = 1_000
#: Where levels are pooled, those with less than this share of the rows.
_RARE = 0.005
_MOST_DENSE_WORDS = 300
_MOST_WORDS_IN_TREES = 2_000
_FILLERS = (Imputer, UnknownLevel, TargetEncoding, Tfidf)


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

    def lacking(wanted: Callable[[Column], bool], *kinds: type[ColumnStep]) -> tuple[str, ...]:
        """The `wanted` columns that no step of these `kinds` deals with yet."""
        rivals = [step for step in steps if isinstance(step, kinds) or _takes_sources(step)]
        free = (c for c in data.columns if wanted(c) and not any(s.covers(c) for s in rivals))
        return tuple(column.name for column in free)

    def add(step: ColumnStep) -> None:
        steps.extend([step] if step.only else [])

    def crowded(column: Column) -> bool:
        return column.name not in fixed and len(column.levels) > _most_levels(method, data)

    if not method.own_columns:
        add(Tfidf(lacking(lambda c: c.kind == "text", Tfidf), max_terms=_most_words(method)))
        add(DateParts(lacking(lambda c: c.kind == "date" and c.name not in fixed, DateParts)))
        many = lacking(crowded, OtherLevel, TargetEncoding, Tfidf)
        pools = method.additive or _has_many_targets(data)
        add(OtherLevel(many, threshold=_RARE) if pools else TargetEncoding(many))
        add(UnknownLevel(lacking(lambda c: c.is_category and c.name in gapped, *_FILLERS)))
    takes_gaps = method.missing_values and not any(step.spreads_gaps for step in given)
    if not takes_gaps and lacking(lambda c: c.name in gapped and c.kind != "text", *_FILLERS):
        steps.append(MedianImpute())
    scaled = any(isinstance(step, Scale | Range) and step.only is None for step in given)
    if method.needs_scaling and not scaled:
        steps += [Center(), Scale()]
    return read_steps(steps)


def _most_levels(method: Method, data: Dataset) -> int:
    """How many levels a category may have and still be left as it is."""
    if method.categories:
        return _MOST_NATIVE_LEVELS
    if not method.additive and not _has_many_targets(data):
        return _MANY_LEVELS
    return MAX_LEVELS if method.sparse else _MOST_DENSE_LEVELS


def _has_many_targets(data: Dataset) -> bool:
    """A column of means for each of many classes drowns the other predictors."""
    return data.outcome.n_classes > 2


def _most_words(method: Method) -> int:
    if not method.sparse:
        return _MOST_DENSE_WORDS
    return Tfidf.max_terms if method.additive else _MOST_WORDS_IN_TREES


def _gapped_positions(data: Dataset) -> list[int]:
    return [position for position, _ in data.rows_by_column(np.isnan(data.stored))]


def _takes_sources(step: ColumnStep) -> bool:
    return isinstance(step, ForeignStep) and step.own_columns
