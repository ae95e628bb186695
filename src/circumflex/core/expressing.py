"""What a step, a model or an adjustment needs in order to `express` itself in `core.graph`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.graph import FALSE, MISSING, Expression, Number, Pieces, call, where

if TYPE_CHECKING:
    from circumflex.core.dataset import Dataset

#: PostgreSQL stops at a product that is too small for a double, so no exponential is less.
_LEAST_EXPONENT, LARGEST_EXPONENT = -300.0, 709.0
_NEAR_ZERO = 1e-5
#: Of the polynomials that stand in for a smooth function. Over half a unit they miss by 1e-12.
_SMOOTH_DEGREE = 9
#: What a reader's equation calls the sum of a model's terms.
LINK = "linear_predictor"
# Cutting both tails alike keeps the ranking of rows the same whichever class is the event.
MOST_LOG_ODDS = 30.0


class NotExportable(CircumflexError):
    """A part of a model that has no expression. Without a `mend`, it takes another method."""

    def __init__(self, cause: str, mend: str = "", reads_words: bool = False) -> None:
        super().__init__(f"{cause}. {mend}".strip())
        self.cause, self.mend, self.reads_words = cause, mend, reads_words


def forget_expression(subclass: type, base: type, *mirrored: str) -> None:
    """A subclass with its own way to predict must not inherit the expression of another way."""
    if "express" not in vars(subclass) and not vars(subclass).keys().isdisjoint(mirrored):
        subclass.express = vars(base)["express"]  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Row:
    """Any one row, on its way through the steps: an expression for each of its `values`.

    `data` has its columns and its outcome. A category's value is its level's code, and the number
    of levels for an unseen one. The row `fails` where a `Dataset` would flag it.
    """

    values: list[Expression]
    data: Dataset
    offset: Expression = graph.constant(0)  # noqa: RUF009
    fails: Expression = FALSE
    stratum: Expression = graph.constant(0)  # noqa: RUF009

    def with_values(self, values: Iterable[Expression]) -> Row:
        return replace(self, values=list(values))

    def at(self, positions: Any) -> list[Expression]:
        return [self.values[position] for position in np.asarray(positions, np.intp).tolist()]

    def select(self, positions: Any) -> Row:
        return replace(self, values=self.at(positions), data=self.data.select(positions))

    def flag(self, tests: Sequence[Expression]) -> Row:
        return replace(self, fails=graph.any_of([self.fails, *tests]))

    def answer(self, numbers: Sequence[Number]) -> Answer:
        """The prediction with these numbers, which are as `Outcome.as_numbers` has them."""
        return self.data.outcome.express([graph.constant(each) for each in numbers])


@dataclass(frozen=True, eq=False)
class Answer:
    """A row's predicted `value`, and its `numbers` as `Outcome.as_numbers` has them."""

    value: Expression
    numbers: list[Expression]

    def map(self, function: Callable[[Expression], Expression]) -> Answer:
        return Answer(function(self.value), list(map(function, self.numbers)))


def total(values: Sequence[Expression]) -> Expression:
    return graph.linear(values, np.ones(len(values)))


def weighted_mean(answers: Sequence[Answer], weights: Any) -> list[Expression]:
    """The numbers of several answers, with `weights` that sum to one."""
    columns = zip(*(answer.numbers for answer in answers), strict=True)
    return [graph.linear(numbers, weights) for numbers in columns]


def shares_of(sizes: Sequence[Expression]) -> list[Expression]:
    whole = graph.named(total(sizes), "total")
    return [size / whole for size in sizes]


def clip(value: Expression, low: float = -math.inf, high: float = math.inf) -> Expression:
    clipped = call("greatest", value, low) if low > -math.inf else value
    clipped = call("least", clipped, high) if high < math.inf else clipped
    if not value.missing_if:
        return clipped
    # Some databases pass over a missing argument of LEAST and GREATEST.
    below = value < low if low > -math.inf else FALSE
    above = value > high if high < math.inf else FALSE
    return graph.plain(clipped, graph.cases([(below, low), (above, high)], value))


def is_finite(value: Expression) -> Expression:
    return abs(value) <= graph.LARGEST


def floor(value: Expression) -> Expression:
    return call("floor", value)


def exp(value: Expression, largest: float = LARGEST_EXPONENT) -> Expression:
    return call("exp", graph.plain(value, clip(value, _LEAST_EXPONENT, largest)))


def log(value: Expression) -> Expression:
    """Missing where the value is not positive."""
    return call("log", where(value > 0, value, MISSING))


def expm1(value: Expression) -> Expression:
    small = clip(value, -_NEAR_ZERO, _NEAR_ZERO)
    usual = exp(value) - 1
    return graph.plain(usual, where(abs(value) < _NEAR_ZERO, small * (1 + small / 2), usual))


def log1p(value: Expression) -> Expression:
    small = clip(value, -_NEAR_ZERO, _NEAR_ZERO)
    usual = log(value + 1)
    return graph.plain(usual, where(abs(value) < _NEAR_ZERO, small * (1 - small / 2), usual))


def expit(value: Expression) -> Expression:
    return 1 / (1 + exp(-value, -_LEAST_EXPONENT))


def named_log_odds(chance: Expression) -> Expression | None:
    """For a reader, the named value of which a probability is the `expit`, if there is one."""
    named = [each for each in graph.in_order([chance]) if each.operation == "named"]
    return named[-1] if named and expit(named[-1]) is chance else None


def normal_below(z: Expression) -> Expression:
    """The normal distribution function, for a plain form."""
    return (1 + call("erf", z / math.sqrt(2))) / 2


def softmax(scores: Sequence[Expression]) -> list[Expression]:
    """A score of minus infinity gets no probability."""
    never = graph.constant(-math.inf)
    most = call("greatest", *(score for score in scores if score is not never))
    lowered = [graph.plain(score, score - most) for score in scores]
    pairs = zip(scores, lowered, strict=True)
    return shares_of([graph.constant(0) if score is never else exp(low) for score, low in pairs])


def argmax(values: Sequence[Expression]) -> Expression:
    """The position of the greatest. A tie goes to the first."""
    if len(values) == 2:
        return graph.cases([(values[0] >= values[1], 0), (values[0] < values[1], 1)], MISSING)
    most = call("greatest", *values)
    return graph.cases([(value.equals(most), at) for at, value in enumerate(values)], MISSING)


def in_rising_order(values: Sequence[Expression]) -> list[Expression]:
    return [graph.in_rank(values, rank) for rank in range(len(values))]


def quantile(values: Sequence[Expression], level: float) -> Expression:
    """As `numpy.quantile` has it."""
    below, share = divmod(level * (len(values) - 1), 1)
    ranks = (int(below), min(int(below) + 1, len(values) - 1))
    return graph.linear([graph.in_rank(values, rank) for rank in ranks], [1 - share, share])


def steps(value: Expression, edges: Floats, heights: Floats) -> Expression:
    """`heights[i + 1]` from `edges[i]` on, and the first height before them."""
    return graph.piecewise(value, Pieces(edges, np.zeros(len(heights)), heights[:, None]))


def interpolate(value: Expression, knots: Floats, heights: Floats) -> Expression:
    """As `numpy.interp` has it."""
    slopes = np.concatenate([[0], np.diff(heights) / np.diff(knots), [0]])
    coefficients = np.column_stack([np.append(heights[0], heights), slopes])
    return graph.piecewise(value, Pieces(knots, np.append(knots[0], knots), coefficients))


def polynomial_pieces(
    value: Expression,
    function: Callable[[Floats], Floats],
    knots: Floats,
    degree: int,
    outer_degree: int | None = None,
) -> list[Expression]:
    """Each column of a numpy `function` that is a polynomial from one of the `knots` to the next.

    Beyond them it has the `outer_degree`. Without that, the first and the last piece go on.
    """
    knots = np.unique(knots)
    origins, widths = knots[:-1], np.diff(knots)
    coefficients = _polynomials(function, origins, widths, degree)
    if outer_degree is not None:
        ends, reach = knots[[0, -1]], np.ptp(knots) * np.array([-1.0, 1.0])
        outer = np.zeros((2, *coefficients.shape[1:]))
        outer[:, : outer_degree + 1] = _polynomials(function, ends, reach, outer_degree)
        origins = np.append(knots[0], knots)
        coefficients = np.concatenate([outer[:1], coefficients, outer[1:]])
    by_column = coefficients.transpose(2, 0, 1)
    return [graph.piecewise(value, Pieces(origins[1:], origins, each)) for each in by_column]


def smooth(value: Expression, function: Callable[[Floats], Floats], knots: Floats) -> Expression:
    """A numpy `function` that bends little between `knots`, and is constant beyond them."""
    return polynomial_pieces(value, function, knots, _SMOOTH_DEGREE, outer_degree=0)[0]


def _polynomials(
    function: Callable[[Floats], Floats], origins: Floats, widths: Floats, degree: int
) -> Floats:
    """(pieces, powers, columns): through the function at each piece's Chebyshev points."""
    points = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    places = origins[:, None] + widths[:, None] * points
    heights = function(places.ravel()).reshape(len(origins), degree + 1, -1)
    coefficients = np.linalg.solve(np.vander(points, increasing=True), heights)
    return np.asarray(coefficients / widths[:, None, None] ** np.arange(degree + 1)[:, None])
