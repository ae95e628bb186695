"""A fitted formula in the operations of `core.graph`: what `matrix.Assembly` does, for any row."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column
from circumflex.core.expressing import NotExportable, Row, floor, is_finite
from circumflex.core.graph import MISSING, Expression, call, cases, where
from circumflex.formula.bases import Bands
from circumflex.formula.expression import (
    FOLDED,
    FUNCTIONS,
    LEARNED,
    LEVEL_NUMBER,
    TESTS,
    Evaluator,
    Node,
    as_number,
    spelled_numbers,
)
from circumflex.formula.variables import Part, Variable

if TYPE_CHECKING:
    from circumflex.formula.design import Design

_MOST_PRODUCTS = 8
#: Splits a double into two halves, whose products with a whole number are exact (Dekker 1971).
_SPLITTER = 2.0**27 + 1


class TermExpresser:
    """One pass of a fitted `Design` over a row. `row` gains a fault for each undefined term."""

    def __init__(self, design: Design, row: Row) -> None:
        self.design, self.row = design, row
        # It only says what kind of column each part of a term is.
        self.evaluator = Evaluator(row.data, design.positions_)

    def result(self) -> Row:
        design, lookups = self.design, self.design.lookups
        values = [MISSING] * len(design.columns_)
        for source, target in zip(lookups.sources.tolist(), lookups.targets.tolist(), strict=True):
            values[target] = self.row.values[source]
        for start, parts in (*lookups.blocks, *lookups.others):
            block = self._block(parts[0])
            for part in parts[1:]:
                block = [slow * fast for slow in self._block(part) for fast in block]
            values[start : start + len(block)] = block
        offsets = [self._variable(variable) for variable in design.offsets]
        stratum = self._stratum()
        row = self.row.flag([each.is_missing() for each in (*offsets, stratum)])
        return replace(row, values=values, offset=expressing.total(offsets), stratum=stratum)

    def _stratum(self) -> Expression:
        design = self.design
        if design.strata_ is None:
            return self.row.stratum
        codes = [self._code(variable, self._variable(variable)) for variable in design.strata]
        tests = (graph.all_of(map(Expression.equals, codes, each)) for each in design.strata_)
        choices = zip(tests, range(len(design.strata_)), strict=True)
        if len(codes) == 1:
            return cases(choices, MISSING)
        # With a name it is no mere guard: each level may be known, and the set of them not.
        return graph.named(cases(choices, graph.named(MISSING, "unknown")), "stratum")

    def _code(self, variable: Variable, value: Expression) -> Expression:
        levels = self.design.levels_[variable.label]
        return graph.level(value, {float(v): at for at, v in enumerate(levels.values)}, len(levels))

    def _block(self, part: Part) -> list[Expression]:
        design, label = self.design, part.variable.label
        value = self._variable(part.variable)
        if label in design.bases_:
            return design.bases_[label].express(value)
        if (levels := design.levels_.get(label)) is None:
            return [value]
        unseen, code = len(levels), self._code(part.variable, value)
        if design.unseen != "average" or not part.n_levels:
            stand_in = MISSING if design.unseen == "missing" else levels.typical
            code = where(code.equals(unseen), stand_in, code)
        if not part.n_levels:
            return [code]
        return [_indicator(code, level, unseen) for level in range(part.first, part.n_levels)]

    def _variable(self, variable: Variable) -> Expression:
        if variable.node.kind == "column":
            return self._value(variable.node)
        value = self._computed(variable.node, variable.label)
        inputs = self.row.at([self.design.positions_[name] for name in variable.node.sources])
        lacks_input = graph.any_of(each.is_missing() for each in inputs)
        self.row = self.row.flag([~(is_finite(value) | lacks_input)])
        return where(is_finite(value), value, MISSING)

    def _computed(self, node: Node, label: str) -> Expression:
        if node.kind == "cut":
            return _band(self.design.bands_[label], self._value(node.arguments[0]))
        if node.kind in (*LEARNED, "offset", "factor", "relevel", "strata"):
            return self._computed(node.arguments[0], label)
        return self._value(node)

    def _value(self, node: Node) -> Expression:
        kind, arguments = node.kind, node.arguments
        if kind == "column":
            return self.row.values[self.design.positions_[node.value]]
        if kind == "number":
            return graph.constant(node.value)
        if kind in ("I", "keyword"):
            return self._value(arguments[0])
        if kind in ("as.numeric", LEVEL_NUMBER):
            return self._as_numeric(node)
        if kind in ("year", "month", "weekday", "hour"):
            return express_calendar_part(kind, self._value(arguments[0]))
        if kind in TESTS:
            sides = self._compared(node)
            is_unknown = graph.any_of(side.is_missing() for side in sides)
            return cases([(is_unknown, MISSING), (_TESTS[kind](*sides), 1)], 0)
        values = [self._value(argument) for argument in arguments]
        if kind in FOLDED:
            return functools.reduce(functools.partial(traced, FOLDED[kind]), values)
        if kind == "ifelse":
            test, yes, no = values
            return cases([(test.is_missing(), MISSING), (test.equals(0), no)], yes)
        return traced(FUNCTIONS[kind], *values)

    def _as_numeric(self, node: Node) -> Expression:
        inner = self.evaluator.value(node.arguments[0])
        if node.kind == "as.numeric" and spelled_numbers(inner) is not None:
            raise NotExportable(
                f"as.numeric() reads numbers from the text of '{inner.column.name}'",
                "Convert that column to numbers, and train again.",
            )
        value = self._value(node.arguments[0])
        return _rank(value, inner.column) + 1 if inner.column.is_category else value

    def _compared(self, node: Node) -> list[Expression]:
        fixed = [side for side in node.arguments if side.kind in ("text", "number")]
        if len(node.arguments) != 2 or node.kind in "&|" or len(fixed) != 1:
            return [self._value(side) for side in node.arguments]
        other = next(side for side in node.arguments if side is not fixed[0])
        column, for_equality = self.evaluator.value(other).column, node.kind in ("==", "!=")
        number = graph.constant(as_number(fixed[0], column, for_equality))
        value = self._value(other) if for_equality else _rank(self._value(other), column)
        return [number if side is fixed[0] else value for side in node.arguments]


def express_calendar_part(part: str, date: Expression) -> Expression:
    """As `expression.calendar_part`, with the calendar's arithmetic written out."""
    hours = floor(floor(date * 86_400_000 + 0.5) / 3_600_000)
    days = floor(hours / 24)
    if part == "hour":
        return hours - days * 24
    if part == "weekday":
        return days + 3 - floor((days + 3) / 7) * 7
    # Years that start in March have their leap day last. 400 of them have 146,097 days.
    since_year_0 = days + 719_468
    era = floor(since_year_0 / 146_097)
    day = since_year_0 - era * 146_097
    year = floor((day - floor(day / 1460) + floor(day / 36_524) - floor(day / 146_096)) / 365)
    month = floor(((day - _days_in(year)) * 5 + 2) / 153)
    if part == "month":
        return where(month < 10, month + 3, month - 9)
    year = era * 400 + where(month < 10, year, year + 1)
    return year if part == "year" else days + 719_163 - _days_in(year - 1)


def traced(function: Callable[..., Any], *values: Expression) -> Expression:
    """What a function that is made of numpy's elementwise ones gives, infinities included."""
    result: Expression = function(*map(_Traced, values)).value
    return result


class _Traced(NDArrayOperatorsMixin):
    """Stands where numpy expects an array, and notes what is done to it."""

    def __init__(self, value: Expression) -> None:
        self.value = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> _Traced:
        values = [e.value if isinstance(e, _Traced) else graph.constant(e) for e in inputs]
        folded = graph.tabulated(ufunc, values)
        return _Traced(_UFUNCS[ufunc](*values) if folded is None else folded)


def _days_in(years: Expression) -> Expression:
    """The days of the first so many years."""
    return years * 365 + floor(years / 4) - floor(years / 100) + floor(years / 400)


def _indicator(code: Expression, level: int, n_levels: int) -> Expression:
    def cells(codes: Floats) -> Floats:
        return np.select(
            [np.isnan(codes), codes == n_levels], [np.nan, 1 / n_levels], codes == level
        )

    found = graph.tabulated(cells, [code])
    assert found is not None
    return found


def _rank(code: Expression, column: Column) -> Expression:
    if not column.is_category:
        return code
    return where(code >= len(column.levels), (len(column.levels) - 1) // 2, code)


def _band(bands: Bands, value: Expression) -> Expression:
    """A code changes only at a break, or just after it."""
    finite = bands.breaks[np.isfinite(bands.breaks)]
    edges = np.unique(np.append(finite, np.nextafter(finite, np.inf)))
    before = np.nextafter(edges[0], -np.inf) if len(edges) else 0.0
    codes = np.nan_to_num(bands.codes(np.append(before, edges)), nan=-1)
    # A database may not read the least doubles, which follow a break at 0.
    edges = np.where((edges > 0) & (edges < 1e-300), 1e-300, edges)
    code = expressing.steps(value, edges, codes)
    return where(code >= 0, code, MISSING)


def _divide(top: Expression, bottom: Expression) -> Expression:
    by_zero = bottom.equals(0)
    poles = [(by_zero & (top > 0), math.inf), (by_zero & (top < 0), -math.inf)]
    return cases(poles, top / where(by_zero, MISSING, bottom))


def _power(base: Expression, power: Expression) -> Expression:
    if power.operation == "constant" and power.detail in range(1, _MOST_PRODUCTS):
        return functools.reduce(Expression.__mul__, [base] * int(power.detail))
    is_pole = base.equals(0) & (power < 0)
    has_no_root = (base < 0) & (floor(power) < power)
    defined = where(is_pole | has_no_root, MISSING, base)
    size = expressing.log(abs(defined)) * power
    overflows = size > expressing.LARGEST_EXPONENT
    underflows = size < -expressing.LARGEST_EXPONENT
    raised = call("power", where(overflows | underflows, MISSING, defined), power)
    return cases([(is_pole | overflows, math.inf), (underflows, 0)], raised)


def _remainder(top: Expression, bottom: Expression) -> Expression:
    """Exactly, since a quotient such as 1 / 0.1 is rounded up to a whole number."""
    high = bottom * _SPLITTER - (bottom * _SPLITTER - bottom)
    times = floor(top / where(bottom.equals(0), MISSING, bottom))
    left = top - times * high - times * (bottom - high)
    return where((left < 0) & (bottom > 0) | (left > 0) & (bottom < 0), left + bottom, left)


def _round(value: Expression) -> Expression:
    """A half goes to the even neighbour."""
    low = floor(value)
    rest, is_odd = value - low, floor(low / 2) * 2 < low
    return where((rest > 0.5) | rest.equals(0.5) & is_odd, low + 1, low)


def _log(value: Expression) -> Expression:
    return where(value.equals(0), -math.inf, expressing.log(value))


def _exp(value: Expression, function: Callable[[Expression], Expression]) -> Expression:
    return where(value > expressing.LARGEST_EXPONENT, math.inf, function(value))


def _extreme(
    function: str, a: Expression, b: Expression, choices: list[tuple[Expression, Expression]]
) -> Expression:
    return graph.plain(call(function, a, b), cases(choices, MISSING))


def _of_angle(function: str, angle: Expression) -> Expression:
    return call(function, where(is_finite(angle), angle, MISSING))


_UFUNCS: dict[np.ufunc, Callable[..., Expression]] = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a - b,
    np.multiply: lambda a, b: a * b,
    np.divide: _divide,
    np.power: _power,
    np.remainder: _remainder,
    np.floor_divide: lambda a, b: _round(_divide(a - _remainder(a, b), b)),
    np.minimum: lambda a, b: _extreme("least", a, b, [(a <= b, a), (a > b, b)]),
    np.maximum: lambda a, b: _extreme("greatest", a, b, [(a >= b, a), (a < b, b)]),
    np.negative: lambda a: -a,
    np.absolute: abs,
    np.square: lambda a: a * a,
    np.sqrt: lambda a: call("sqrt", where(a >= 0, a, MISSING)),
    np.log: _log,
    np.log2: lambda a: _log(a) / math.log(2),
    np.log10: lambda a: _log(a) / math.log(10),
    np.log1p: lambda a: where(a.equals(-1), -math.inf, expressing.log1p(a)),
    np.exp: lambda a: _exp(a, expressing.exp),
    np.exp2: lambda a: _exp(a * math.log(2), expressing.exp),
    np.expm1: lambda a: _exp(a, expressing.expm1),
    np.sin: lambda a: _of_angle("sin", a),
    np.cos: lambda a: _of_angle("cos", a),
    np.tan: lambda a: _of_angle("sin", a) / _of_angle("cos", a),
    np.floor: floor,
    np.ceil: lambda a: -floor(-a),
    np.rint: _round,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "<": Expression.__lt__,
    "<=": Expression.__le__,
    ">": Expression.__gt__,
    ">=": Expression.__ge__,
    "==": Expression.equals,
    "!=": lambda a, b: ~a.equals(b),
    "&": lambda *sides: ~graph.any_of(side.equals(0) for side in sides),
    "|": lambda *sides: ~graph.all_of(side.equals(0) for side in sides),
    "!": lambda side: side.equals(0),
}
