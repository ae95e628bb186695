"""A model as a sum over single columns, and the risks that rise with it.

A score card rounds the parts of that sum, and a nomogram draws them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.summaries import ColumnSummary
from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, either, keyword, listing, unknown
from circumflex.core.graph import Expression
from circumflex.core.layout import cell
from circumflex.export.terms import column_of, sources_of
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.results.equation import NotASum, PlainModel, predicted, source_of, values_for
from circumflex.tables.encoding import decode_column, encode_column

_SEE_EQUATION = f"{either('equation()', 'The equation command')} writes this one out."
_N_STEPS = 400
#: A number with no more values than this is shown by them, as a category is.
_MOST_VALUES = 8
_MOST_STRATA = 50


@dataclass(frozen=True, eq=False)
class Part:
    """What one column adds to the sum. `usual` has its values at even steps through training's."""

    column: Column
    terms: dict[Expression, float]
    usual: Floats
    #: The tests that a value must pass for the model to take it.
    domains: list[Expression]
    #: The values that the other columns have in some row, where an expression needs any.
    others: Mapping[Expression, Floats]

    def at(self, values: Any) -> Floats:
        """NaN where the model cannot take the value."""
        values = np.asarray(values, dtype=np.float64)
        cells = {**self.others, source_of(self.column): values}
        found = graph.evaluate([*self.terms, *self.domains], cells)
        total = sum((weight * found[term] for term, weight in self.terms.items()), 0.0)
        holds = np.all([found[test] for test in self.domains], axis=0) | np.isnan(values)
        return np.where(holds, total, np.nan)

    def in_bands(self, starts: Floats) -> Floats:
        """At each band's middle. An open band has the mean over training's values in it."""
        if not len(starts):
            return np.array([np.nanmean(self.at(self.usual))])
        firsts, lasts = starts, np.nextafter(starts, -np.inf)
        if self.is_whole:
            firsts, lasts = np.ceil(starts), np.ceil(starts) - 1
        below, above = self.usual[self.usual < starts[0]], self.usual[self.usual >= starts[-1]]
        lowest = self.at(below if len(below) else lasts[:1]).mean()
        highest = self.at(above if len(above) else firsts[-1:]).mean()
        return np.concatenate([[lowest], self.at((firsts[:-1] + lasts[1:]) / 2), [highest]])

    @property
    def is_whole(self) -> bool:
        return self.column.held_as == "integer" or self.column.kind == "date"

    @property
    def steps(self) -> pd.Series | None:
        """What each level or band adds, by its label, where the model has nothing between them."""
        if self.levels is not None:
            return pd.Series(self.at(self.levels), self.spelled(self.levels)).dropna()
        if len(self.jumps) and all(term.is_test for term in self.terms):
            return pd.Series(self.in_bands(self.jumps), self.band_labels(self.jumps)).dropna()
        return None

    @cached_property
    def _own(self) -> list[Expression]:
        """Its tests of the column, as given or filled in."""
        every = [*self.terms, *self.domains]
        sources = {source for each in every for source in sources_of(each)}
        order = graph.in_order(every, sources)
        return [e for e in order if e.is_test and not sources.isdisjoint(e.arguments)]

    @cached_property
    def levels(self) -> Floats | None:
        """All its values, where it has few."""
        if self.column.is_category:
            return np.arange(len(self.column.levels), dtype=np.float64)
        if self.column.kind == "boolean":
            return np.array([0.0, 1.0])
        values = np.unique(self.usual)
        if tested := [each.detail for each in self._own if each.operation == "among"]:
            values = np.unique(np.concatenate([values, *tested]))
            return np.asarray(values[values == values.round(6)])
        # The mean of a band of several values is no round number.
        is_few = len(values) <= _MOST_VALUES and (values == values.round(2)).all()
        if self.column.held_as == "integer":
            # The means were rounded, so only two neighbours are sure to be all its values.
            is_few = np.ptp(values) <= 1
        return values if is_few or len(values) == 1 else None

    @cached_property
    def jumps(self) -> Floats:
        """Where the model's own bands start, as those of `cut()` do."""
        starts = []
        for test in self._own:
            if test.operation in ("less", "less or equal"):
                is_below = test.arguments[1].operation == "constant"
                if (edge := test.arguments[is_below]).operation == "constant":
                    is_open = is_below == (test.operation == "less or equal")
                    starts.append(math.nextafter(edge.detail, math.inf) if is_open else edge.detail)
        return np.unique(starts)

    @property
    def grid(self) -> Floats:
        """Its levels, or fine steps over its usual range."""
        if self.levels is not None:
            return self.levels
        return np.linspace(self.usual[0], self.usual[-1], _N_STEPS)

    @cached_property
    def estimate(self) -> Expression | None:
        """The column with its missing values filled in, if that is from other columns."""
        sources = (source for term in self.terms for source in sources_of(term))
        return next((each for each in sources if len(_columns_of(each)) > 1), None)

    def spelled(self, values: Any) -> list[str]:
        if self.column.kind == "number":
            unit = " days" if self.column.held_as == "duration" else ""
            return [f"{value:z.10g}{unit}" for value in values]
        return list(map(cell, decode_column(np.asarray(values, np.float64), self.column)))

    def band_labels(self, starts: Floats) -> list[str]:
        """For the band before the first of the `starts`, and for the band from each."""
        if not len(starts):
            return ["any"]
        if self.column.held_as == "integer":
            firsts, lasts = self.spelled(np.ceil(starts)), self.spelled(np.ceil(starts[1:]) - 1)
            inner = [a if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=False)]
            return [f"under {firsts[0]}", *inner, f"{firsts[-1]} or more"]
        # A start just past a round number leaves that number in the band below.
        typed = [0.0 if abs(each) < 1e-300 else float(f"{each:.15g}") for each in starts]
        edges = list(zip(self.spelled(typed), starts > typed, strict=True))
        inner = [
            f"{'over ' if after else ''}{low} to {'' if up_to else 'under '}{high}"
            for (low, after), (high, up_to) in itertools.pairwise(edges)
        ]
        (first, up_to), (last, after) = edges[0], edges[-1]
        return [
            f"up to {first}" if up_to else f"under {first}",
            *inner,
            f"over {last}" if after else f"{last} or more",
        ]

    def read(self, values: Any, argument: str) -> Floats:
        """The user's values of it, in rising order."""
        name, given = self.column.name, pd.Series(values if np.ndim(values) else [values])
        if not self.column.is_numeric or self.column.kind == "boolean":
            raise CircumflexError(
                f"'{name}' goes by its levels. Leave it out of {keyword(argument)}."
            )
        numbers = encode_column(given.rename(name), self.column)
        if not len(numbers) or not np.isfinite(numbers + self.at(numbers)).all():
            raise CircumflexError(
                f"{keyword(argument)} needs a list of values of '{name}' that the model can take, "
                f"such as {', '.join(self.spelled(round_steps(self.usual[0], self.usual[-1], 3)))}."
            )
        return np.unique(numbers)


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """The `link` is `sign` times the sum of the `constant` and the `parts`.

    `strata` has a row for each stratum, by its name, which is empty where there are none.
    """

    model: PlainModel
    link: Expression
    sign: float
    constant: float
    parts: dict[str, Part]
    strata: dict[str, dict[Expression, Floats]]

    @classmethod
    def of(cls, model: PlainModel) -> AdditiveModel:
        link, record = _only_link(model), model.record
        if model.probes is None or not len(model.probes):
            raise NotASum(
                "it has no summary of its columns' values", f"Train on a table. {_SEE_EQUATION}"
            )
        constant, terms = _terms_by_column(link.arguments[0])
        rows = model.probes
        complete = rows.take(np.isnan(rows.x).sum(axis=1).argmin(keepdims=True))
        strata = _strata(model, complete, sorted(set(_beside(model.answers.values(), link))))
        others = _cells(complete, 0)
        whole = cls(model, link, 1.0, constant, {}, strata)
        links = values_for(rows, model.answers)[link]
        low, high = next(iter(whole.risks(np.array([links.min(), links.max()])).values()))
        sign, parts = -1.0 if high < low else 1.0, {}
        for column in rows.columns:
            if own := terms.get(column.name):
                usual = _usual_values(record.column_summaries()[column.name], column)
                signed = {term: sign * weight for term, weight in own.items()}
                tests = [t for t in model.domains if _names_in(t) == {column.name}]
                parts[column.name] = Part(column, signed, usual, tests, others)
        return replace(whole, sign=sign, constant=sign * constant, parts=parts)

    def risks(self, sums: Floats) -> dict[tuple[str, str], Floats]:
        """At each of the `sums`, by what they are of and by their stratum."""
        answers, risks = self.model.answers.values(), dict[tuple[str, str], Floats]()
        for stratum, cells in self.strata.items():
            found = graph.evaluate(answers, {**cells, self.link: self.sign * sums})
            risks |= {(name, stratum): each for name, each in self._rising(found).items()}
        return risks

    def risks_of(self, rows: Dataset, sums: Floats | None = None) -> dict[str, Floats]:
        """Each row's, in its own stratum: as the model has them, or else at these `sums`."""
        given = _cells(rows, slice(None)) | ({} if sums is None else {self.link: self.sign * sums})
        return self._rising(graph.evaluate(self.model.answers.values(), given))

    def given(self, values: Mapping[str, Any] | None, argument: str) -> dict[str, Floats]:
        """The user's values for some of the columns."""
        if values is not None and not isinstance(values, Mapping):
            raise CircumflexError(f"{argument}= is a dict of lists, such as {{'age': [50, 60]}}.")
        for name in values or ():
            if name not in self.parts:
                raise unknown("predictor", name, self.parts, f"for {keyword(argument)}")
        return {
            name: self.parts[name].read(each, argument) for name, each in (values or {}).items()
        }

    @property
    def gives_probabilities(self) -> bool:
        outcome = self.model.outputs.outcome
        return bool(outcome.classes) or isinstance(outcome, Survival)

    def _rising(self, found: Mapping[Expression, Floats]) -> dict[str, Floats]:
        outcome = self.model.outputs.outcome
        shape = found[self.link].shape
        answers = [np.broadcast_to(found[each], shape) for each in self.model.answers.values()]
        names = [f"Predicted {outcome.name}"]
        if isinstance(outcome, Survival):
            names = [f"Risk by {spell_time(time)}" for time in outcome.times]
        elif outcome.n_classes == 2:
            names = [f"Risk of '{outcome.positive_label}'"]
        elif outcome.classes:
            names = [f"Risk of '{label}' or above" for label in outcome.classes[1:]]
            answers = list(np.cumsum(answers[::-1], axis=0)[-2::-1])
        return dict(zip(names, answers, strict=True))


def round_step(least: float) -> float:
    """The first of 1, 2 and 5 times a power of ten that is no less."""
    power = math.floor(math.log10(least))
    return next(step for n in (1, 2, 5, 10) if (step := float(f"{n}e{power}")) >= least * 0.999)


def round_steps(low: float, high: float, most: int) -> Floats:
    """The multiples of a round step from `low` to `high`."""
    step = round_step((high - low) / most or 1)
    return multiples(np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step, step)


def round_ratios(low: float, high: float) -> Floats:
    """1, 2 and 5 times the powers of ten, from the last at or below `low`, and up to `high`."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    every = np.array([float(f"{n}e{power}") for power in powers for n in (1, 2, 5)])
    return np.asarray(every[(every >= every[every <= low].max()) & (every <= high)])


def multiples(values: Any, steps: Any) -> Floats:
    """The nearest multiple of its step to each value, as one would type it."""
    return np.array([float(f"{each:.12g}") for each in np.round(values / steps) * steps])


def _usual_values(summary: ColumnSummary, column: Column) -> Floats:
    """Each band's mean, as often as its share. A step that lies across two is left out."""
    spread = summary.spread(column, 10 * _N_STEPS)
    typed = [float(f"{each:.11g}") for each in spread[~np.isnan(spread)]]
    values, counts = np.unique(typed, return_counts=True)
    return values.repeat(counts * (counts > 1))


def _only_link(model: PlainModel) -> Expression:
    named = (e for e in graph.in_order(model.answers.values()) if e.operation == "named")
    links = [each for each in named if each.detail[0].startswith(expressing.LINK)]
    if len(links) == 1:
        return links[0]
    outcome = model.outputs.outcome
    if isinstance(outcome, Survival) and outcome.has_competing and links:
        mend = f"Train 'fineGray', which has one. {_SEE_EQUATION}"
        raise NotASum("its risk follows from a sum for each kind of event", mend)
    if outcome.n_classes > 2:
        mend = "Train 'polr' on ordered classes, or 'glm' on one class against the rest."
        raise NotASum("each of its classes has a sum of its own", f"{mend} {_SEE_EQUATION}")
    raise NotASum("its predictions do not follow from one sum of terms")


def _terms_by_column(total: Expression) -> tuple[float, dict[str, dict[Expression, float]]]:
    if total.operation == "constant":
        raise NotASum("it uses no predictor", "Train with some, or with a smaller penalty.")
    terms, constant = {total: 1.0}, 0.0
    if total.operation == "linear":
        terms, constant = dict(zip(total.arguments, total.detail[0], strict=True)), total.detail[1]
    by_column: dict[str, dict[Expression, float]] = {}
    for term, weight in terms.items():
        first, *others = names = sorted(_names_in(term))
        if others:
            raise NotASum(
                f"one of its terms joins {listing(names)}, so neither has points of its own",
                "Train without that term, or put it in the table as a column, such as a ratio or "
                f"a category for each pair of levels. {_SEE_EQUATION}",
            )
        by_column.setdefault(first, {})[term] = weight
    return constant, by_column


def _names_in(expression: Expression) -> set[str]:
    return set(map(_name_of, sources_of(expression)))


def _name_of(source: Expression) -> str:
    if (name := column_of(source)) is None:
        raise NotASum("its predictions do not follow from one sum of terms")
    return name


def _columns_of(expression: Expression) -> set[str]:
    return {e.detail for e in graph.in_order([expression]) if e.operation in graph.READINGS}


def _beside(expressions: Any, link: Expression) -> Iterator[str]:
    """The columns that they read other than through the link."""
    for source in {each for expression in expressions for each in sources_of(expression)} - {link}:
        if source.operation == "named":
            yield from _beside(source.arguments, link)
        else:
            yield _name_of(source)


def _cells(rows: Dataset, which: int | slice) -> dict[Expression, Floats]:
    return {source_of(column): rows.x[which, at] for at, column in enumerate(rows.columns)}


def _strata(
    model: PlainModel, row: Dataset, names: list[str]
) -> dict[str, dict[Expression, Floats]]:
    """The `row`, with each set of values of those columns that the model can predict."""
    assert model.probes is not None
    places = [row.names.index(name) for name in names]
    values = [np.unique(each[~np.isnan(each)]) for each in model.probes.x[:, places].T]
    if math.prod(map(len, values)) > _MOST_STRATA:
        raise NotASum(
            f"its baseline differs over more than {_MOST_STRATA} values of {listing(names)}",
            f"Train with strata() of one category that has fewer levels. {_SEE_EQUATION}",
        )
    chosen = list(itertools.product(*values))
    x = row.x.repeat(len(chosen), axis=0)
    x[:, places] = chosen
    rows = predicted(model.outputs, replace(row, x=x, rows=None))[0]
    said = [
        [f"{name} {cell(value)}" for value in decode_column(rows.x[:, at], rows.columns[at])]
        for name, at in zip(names, places, strict=True)
    ]
    return {", ".join(each[at] for each in said): _cells(rows, at) for at in range(len(rows))}
