"""A reader's graph, with its sums multiplied out as a paper prints them, and its numbers rounded.

A term is a weight times some factors. A category becomes tests of its levels, a spline becomes
truncated powers, and centring, scaling and rotation vanish into the weights. Two operations arise:
"among" tests whether a value is one of some numbers, and "table" has a number for each.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.polynomial import Polynomial

from circumflex.core import graph
from circumflex.core.arrays import Floats
from circumflex.core.expressing import LARGEST_EXPONENT, LINK, NotExportable
from circumflex.core.graph import Expression, Pieces, call, constant
from circumflex.core.limits import MAX_EQUATION_SUM, MAX_EQUATION_TERMS

Outputs = dict[str, Expression]
#: The weight of each product of factors. The intercept has no factors.
Terms = dict[tuple[Expression, ...], float]

#: A product or a spline that would have more terms is left whole.
_MOST_TERMS = 200
#: Beside a spline's height, a term that adds less than this across its knots is rounding.
_NOISE = 1e-7
_LEAST_DIGITS = 4


class Simplifier:
    """Gives the simple `outputs`. Unless it `expands`, splines and products are left whole.

    `domains` has the tests that a row must pass for them to hold.
    """

    def __init__(self, outputs: Outputs, expands: bool = True) -> None:
        self.expands = expands
        self.domains: list[Expression] = []
        self._simple: dict[Expression, Expression] = {}
        self._sums: dict[Expression, Terms] = {}
        self._ranks: dict[Expression, int] = {}
        #: What follows from a named value keeps the form that its model gave it.
        self._after_names: set[Expression] = set()
        order = graph.in_order(outputs.values())
        _require_readable(order)
        for each in order:
            if each.operation == "named" or not self._after_names.isdisjoint(each.arguments):
                self._after_names.add(each)
            self._simple[each] = self._simplified(each)
        self.outputs = {name: self._simple[each] for name, each in outputs.items()}
        _require_readable(graph.in_order(self.outputs.values()))

    def _simplified(self, expression: Expression) -> Expression:
        operation, arguments = expression.operation, expression.arguments
        parts = [self._simple[each] for each in arguments]
        if operation == "linear":
            return _sum_of(self._terms(expression))
        if operation == "place":
            # The values of a choice, or of a model's own making, are all known.
            if arguments[0].operation not in ("cases", "named"):
                codes = [float(code) for code, _ in expression.detail[0]]
                self.domains.append(self._among(arguments[0], codes))
        elif operation == "lookup" and expression.is_test:
            cells = _cells(expression)
            return self._among(_source(expression), [code for code in cells if cells[code]])
        elif operation == "lookup":
            return self._looked_up(expression)
        elif operation == "named" and not expression.detail[0].startswith(LINK):
            parts = [self._table(arguments[0])]
        elif operation == "named" and arguments[0] not in self._after_names:
            parts = [_sum_of(self._terms(arguments[0]))]
        elif operation == "piecewise":
            return _choice_of_piece(parts[0], expression.detail)
        elif (shorter := _shorter(operation, parts)) is not None:
            return shorter
        if all(new is old for new, old in zip(parts, arguments, strict=True)):
            return expression
        return Expression(operation, tuple(parts), expression.detail, expression.is_test)

    def _looked_up(self, lookup: Expression) -> Expression:
        choice, cells = self._simple[_source(lookup)], _cells(lookup)
        if choice.operation == "cases":
            *values, last = chosen = [*choice.arguments[1::2], choice.arguments[-1]]
            if all(each.operation == "constant" and each.detail in cells for each in chosen):
                pairs = zip(choice.arguments[::2], values, strict=False)
                return graph.cases([(t, cells[v.detail]) for t, v in pairs], cells[last.detail])
        return _sum_of(self._terms(lookup))

    def _table(self, value: Expression) -> Expression:
        """Where it is a number for each level, it reads best as that."""
        if value.operation != "lookup" or _source(value).operation == "piecewise":
            return self._simple[value]
        if any(map(math.isnan, cells := _cells(value))):
            return self._simple[value]
        return Expression("table", (self._simple[_source(value)],), cells, is_test=False)

    def _terms(self, expression: Expression) -> Terms:
        if expression not in self._sums:
            terms = self._multiplied_out(expression)
            if terms is None:
                terms = {(self._simple[expression],): 1.0}
            self._sums[expression] = terms
        return self._sums[expression]

    def _multiplied_out(self, expression: Expression) -> Terms | None:
        """None for a single factor."""
        operation, arguments, detail = expression.operation, expression.arguments, expression.detail
        if operation == "constant":
            return {(): detail}
        if operation == "linear":
            parts = zip(map(self._terms, arguments), detail[0], strict=True)
            return _added([({(): 1.0}, detail[1]), *parts])
        if operation == "lookup":
            return self._levels(expression)
        if expression in self._after_names:
            return None
        if operation == "divide" and arguments[1].operation == "constant":
            return _added([(self._terms(arguments[0]), 1 / arguments[1].detail)])
        if not self.expands:
            return None
        if operation == "piecewise":
            return self._truncated_powers(arguments[0], detail)
        if operation not in ("add", "subtract", "multiply"):
            return None
        left, right = map(self._terms, arguments)
        if operation != "multiply":
            return _added([(left, 1), (right, 1 if operation == "add" else -1)])
        return self._product(left, right) if len(left) * len(right) <= _MOST_TERMS else None

    def _product(self, left: Terms, right: Terms) -> Terms:
        for factor in itertools.chain(*left, *right):
            self._ranks.setdefault(factor, len(self._ranks))
        return _added(
            ({tuple(sorted(ours + theirs, key=self._ranks.__getitem__)): left[ours]}, right[theirs])
            for ours, theirs in itertools.product(left, right)
        )

    def _levels(self, lookup: Expression) -> Terms:
        """The reference level's cell, and a test for each other value of a cell."""
        cells, codes = _cells(lookup), dict[float, list[float]]()
        for code, cell in cells.items():
            codes.setdefault(cell, []).append(code)
        base = 0.0 if 0 in codes else next(iter(codes), 0.0)
        others = (cell for cell in codes if cell != base)
        return {(): base} | {(self._among(_source(lookup), codes[c]),): c - base for c in others}

    def _among(self, value: Expression, codes: list[float]) -> Expression:
        if value.operation == "piecewise" and value.detail.coefficients.shape[1] == 1:
            return _in_bands(self._simple[value.arguments[0]], value.detail, codes)
        value = self._simple[value]
        if value.is_test and codes in ([0], [1], [0, 1]):
            return graph.TRUE if len(codes) == 2 else value if codes[0] else ~value
        return graph.among(value, codes)

    def _truncated_powers(self, value: Expression, pieces: Pieces) -> Terms | None:
        """The first piece, and what each later one adds to the one before it."""
        if pieces.coefficients.size > _MOST_TERMS or pieces.coefficients.shape[1] < 2:
            return None
        edges, origins, x = pieces.edges, pieces.origins, self._terms(value)
        reach = np.ptp(np.append(edges, origins)) or 1.0
        widths = np.diff(np.unique(np.append(origins, origins[-1] + reach)))
        own = widths[np.searchsorted(np.unique(origins), origins)]
        heights = pieces.coefficients * own[:, None] ** np.arange(pieces.coefficients.shape[1])
        least = _NOISE * np.abs(heights).max()

        def piece(at: int, origin: float) -> Polynomial:
            return Polynomial(pieces.coefficients[at])(Polynomial([origin - origins[at], 1]))

        def powers(
            polynomial: Polynomial, base: Terms, step: Terms
        ) -> Iterable[tuple[Terms, float]]:
            for power, weight in enumerate(polynomial.coef.real.tolist()):
                if abs(weight) * reach**power > least:
                    yield functools.reduce(self._product, [base] * power or [step]), weight

        parts = list(powers(piece(0, 0), x, {(): 1.0}))
        simple = self._simple[value]
        for at, edge in enumerate(edges.tolist()):
            beyond, step = call("greatest", simple - edge, 0), simple >= edge
            parts += powers(piece(at + 1, edge) - piece(at, edge), {(beyond,): 1.0}, {(step,): 1.0})
        return _added(parts)


def _require_readable(order: list[Expression]) -> None:
    if any(each.operation == "trees" for each in order):
        raise NotExportable("it is made of trees")
    n_terms = sum(
        each.detail.coefficients.size if each.operation == "piecewise" else len(each.arguments) - 1
        for each in order
        if each.arguments
    )
    longest = max(len(each.arguments) for each in order)
    if longest > MAX_EQUATION_SUM:
        raise NotExportable(
            f"one sum would have {longest:,} terms, and the limit is {MAX_EQUATION_SUM:,}"
        )
    if n_terms > MAX_EQUATION_TERMS:
        raise NotExportable(
            f"it would have {n_terms:,} terms and factors, and the limit is {MAX_EQUATION_TERMS:,}"
        )


def _source(lookup: Expression) -> Expression:
    return lookup.arguments[0].arguments[0]


def _cells(lookup: Expression) -> dict[float, float]:
    """Those that are defined, by each value that training had, and by NaN for a missing one."""
    cells = lookup.detail.cells.tolist()
    found = {float(value): cells[at] for value, at in lookup.arguments[0].detail[0]}
    if _source(lookup).missing_if:
        found[math.nan] = cells[-1]
    return {value: cell for value, cell in found.items() if not math.isnan(cell)}


def _shorter(operation: str, parts: list[Expression]) -> Expression | None:
    zero, one = constant(0), constant(1)
    if operation == "subtract" and parts[1].operation == "subtract":
        first, (second, third) = parts[0], parts[1].arguments
        return third if first is second else third - second if first is zero else None
    if operation in ("add", "subtract") and parts[1].operation == "constant":
        if parts[1].detail < 0:
            return call("subtract" if operation == "add" else "add", parts[0], -parts[1].detail)
        return call("add", one, parts[0]) if (operation, parts[1]) == ("add", one) else None
    if operation == "multiply" and parts[1].operation == "constant":
        return call("multiply", parts[1], parts[0])
    if operation == "cases" and parts[1:] == [one, zero]:
        return parts[0]
    if operation == "equal" and parts[0].is_test and parts[1] is zero:
        return ~parts[0]
    return None


def _added(parts: Iterable[tuple[Terms, float]]) -> Terms:
    total: Terms = {}
    for terms, times in parts:
        for factors, weight in terms.items():
            total[factors] = total.get(factors, 0.0) + times * weight
    return {factors: weight for factors, weight in total.items() if weight}


def _sum_of(terms: Terms) -> Expression:
    """The terms of the same columns stand together, in the order in which they first came."""
    groups: dict[frozenset[Expression], dict[Expression, float]] = {}
    for factors, weight in terms.items():
        if factors:
            powers = [
                factor if power == 1 or factor.is_test else call("power", factor, power)
                for factor, power in Counter(factors).items()
            ]
            product = functools.reduce(Expression.__mul__, powers)
            groups.setdefault(frozenset(sources_of(product)), {})[product] = weight
    weights = {each: group[each] for group in groups.values() for each in sorted(group, key=_knot)}
    detail = (tuple(weights.values()), terms.get((), 0.0))
    if not weights or detail == ((1.0,), 0.0):
        return next(iter(weights), constant(detail[1]))
    return Expression("linear", tuple(weights), detail, is_test=False)


def _knot(term: Expression) -> float:
    """Where a truncated power starts. Any other term comes before them all."""
    for operation in ("power", "greatest"):
        if term.operation != operation:
            return -math.inf
        term = term.arguments[0]
    shift = term.arguments[1].detail if term.operation in ("add", "subtract") else 0
    return (-shift if term.operation == "add" else shift) if isinstance(shift, float) else 0


def sources_of(expression: Expression) -> set[Expression]:
    """The columns that it reads, as they are or filled in, and the named values."""
    found, seen, waiting = set(), set(), [expression]
    while waiting:
        seen.add(each := waiting.pop())
        if each.operation in (*graph.READINGS, "fill", "named"):
            found.add(each)
        else:
            waiting += set(each.arguments) - seen
    return found


def column_of(source: Expression) -> str | None:
    """The name of the column that it is, as given or filled in."""
    while source.operation == "fill":
        source = source.arguments[0]
    return source.detail if source.operation in graph.READINGS else None


def _below(value: Expression, edge: float) -> Expression:
    """An edge that is the next double after a round number leaves that number below it."""
    before = 0.0 if edge == 1e-300 else math.nextafter(edge, -math.inf)
    return (
        value <= before if len(repr(before)) + 3 < len(repr(edge)) or not before else value < edge
    )


def _in_bands(value: Expression, bands: Pieces, codes: list[float]) -> Expression:
    """Whether a step function of the value has one of these heights."""
    inside, edges = np.isin(bands.coefficients[:, 0], codes), bands.edges.tolist()
    ends = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
    runs = []
    for first, stop in ends.tolist():
        above = _opposite(_below(value, edges[first - 1])) if first else graph.TRUE
        runs.append(above & (_below(value, edges[stop - 1]) if stop <= len(edges) else graph.TRUE))
    return graph.any_of(runs)


def _opposite(test: Expression) -> Expression:
    value, edge = test.arguments
    return value >= edge if test.operation == "less" else value > edge


def _choice_of_piece(value: Expression, pieces: Pieces) -> Expression:
    polynomials = [
        _sum_of({(value - origin,) * power: w for power, w in enumerate(weights) if w})
        for origin, weights in zip(pieces.origins, pieces.coefficients.tolist(), strict=True)
    ]
    tests = [_below(value, edge) for edge in pieces.edges.tolist()]
    return graph.cases(zip(tests, polynomials, strict=False), polynomials[-1])


def rounded(
    outputs: Outputs, sizes: Mapping[Expression, Floats], error: float, digits: int
) -> Outputs:
    """No weight moves its sum by over `error`, where its term is as large as any of its `sizes`.

    Other numbers have so many `digits`, unless they are whole or a jump depends on them. An
    exponential that came near to overflowing gets a bound.
    """
    order, made = graph.in_order(outputs.values()), dict[Expression, Expression]()
    jumps = (each for each in order if each.is_test or each.operation == "floor")
    sums = {each for each in order if each.operation in ("linear", "named", "fill")}
    exact = set(graph.in_order(jumps, sums))
    for each in order:
        detail, parts = each.detail, tuple(made[argument] for argument in each.arguments)
        if each.operation == "constant" and each not in exact and not detail.is_integer():
            detail = _to_digits(detail, digits)
        elif each.operation == "exp" and (sizes[each.arguments[0]] > LARGEST_EXPONENT / 3).any():
            parts = (call("least", parts[0], LARGEST_EXPONENT),)
        elif each.operation == "table":
            detail = {code: _to_digits(cell, digits) for code, cell in detail.items()}
        elif each.operation == "linear":
            errors = [error / _largest(sizes[term]) for term in each.arguments]
            detail = (tuple(map(_within, detail[0], errors)), _within(detail[1], error))
        is_column = each.operation in graph.READINGS
        made[each] = each if is_column else Expression(each.operation, parts, detail, each.is_test)
    return {name: made[each] for name, each in outputs.items()}


def _largest(values: Floats) -> float:
    """A term that was 0 in every row, as a rare level is, may be 1 in another."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0


def _within(number: float, error: float) -> float:
    if not number or not math.isfinite(number):
        return number
    digits = math.floor(math.log10(abs(number))) - math.floor(math.log10(error)) + 1
    return _to_digits(number, max(digits, _LEAST_DIGITS))


def _to_digits(number: float, digits: int) -> float:
    if 0.9 < number < 1:
        # The nines of a baseline survival tell nothing.
        digits += math.floor(-math.log10(1 - number))
    return float(f"{number:.{digits}g}")
