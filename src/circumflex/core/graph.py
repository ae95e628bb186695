"""The few operations in which a model states what it does to one row. SQL, ONNX and the
printed equation are written from them.

An `Expression` is a number, a test, or one of the row's texts. A number may be missing, and then so
is any arithmetic on it. A comparison with a missing number is false. Databases stop a query at an
undefined operation, so no divisor may be zero, and `call` needs arguments that suit its function.

Equal expressions are one object, and whatever depends only on one category's level is worked out
here, as a `Table`. So a wide design matrix costs a query little more than its source columns do.

Within `for_reader`, the same code builds a graph for people. It has `named` values and `plain`
forms, and no guards, so it holds only for the rows that the model can predict.

>>> area = column("number", "width") * column("number", "height")
>>> [each.operation for each in in_order([area / 2])]
['number', 'number', 'multiply', 'constant', 'divide']
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.running import set_within

#: How a source column is read. A "clock" is a time without a zone, and an "instant" has one. Both
#: are read as seconds since 1970, and a "duration" as seconds.
Reading = Literal["number", "boolean", "text", "clock", "instant", "duration"]
NUMBERS = ("number", "clock", "instant", "duration")
READINGS = (*NUMBERS, "boolean", "text")

#: The operations that are numpy's functions of the same arguments.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    # Only for a plain form, since databases lack it.
    "erf": lambda value: scipy.special.erf(value),
    "least": lambda *values: functools.reduce(np.minimum, values),
    "greatest": lambda *values: functools.reduce(np.maximum, values),
    "less": np.less,
    "less or equal": np.less_equal,
    "equal": np.equal,
    "missing": np.isnan,
    "not": np.logical_not,
    "any": lambda *tests: functools.reduce(np.logical_or, tests),
    "all": lambda *tests: functools.reduce(np.logical_and, tests),
    "fill": lambda value, stand_in: np.where(np.isnan(value), stand_in, value),
    "cases": lambda *parts: np.select([test > 0 for test in parts[:-1:2]], parts[1::2], parts[-1]),
}
_TESTS = ("less", "less or equal", "equal", "missing", "not", "any", "all")
#: Beyond it, a number counts as infinite.
LARGEST = 1e308
#: A mean that is moved into an intercept costs digits if it adds more than this.
_MOST_FOLDED = 1e4

_made: weakref.WeakValueDictionary[Hashable, Expression] = weakref.WeakValueDictionary()
_is_for_reader: ContextVar[bool] = ContextVar("is_for_reader", default=False)


class Expression:
    """An `operation` on `arguments`. `detail` is the rest of it, such as a column's name.

    It is missing just where one of the expressions in `missing_if` is.
    """

    # So that a numpy number leaves arithmetic with an expression to the methods below.
    __array_ufunc__ = None

    def __init__(
        self, operation: str, arguments: tuple[Expression, ...], detail: Any, is_test: bool
    ) -> None:
        self.operation, self.arguments = operation, arguments
        self.detail, self.is_test = detail, is_test
        self.missing_if: tuple[Expression, ...] = _missing_if(self)

    def __add__(self, other: Number) -> Expression:
        return self if _is(other, 0) else call("add", self, other)

    def __sub__(self, other: Number) -> Expression:
        return self if _is(other, 0) else call("subtract", self, other)

    def __mul__(self, other: Number) -> Expression:
        return self if _is(other, 1) else call("multiply", self, other)

    def __truediv__(self, other: Number) -> Expression:
        return self if _is(other, 1) else call("divide", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Number) -> Expression:
        return call("subtract", other, self)

    def __rtruediv__(self, other: Number) -> Expression:
        return call("divide", other, self)

    def __neg__(self) -> Expression:
        return 0 - self

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __lt__(self, other: Number) -> Expression:
        return call("less", self, other)

    def __le__(self, other: Number) -> Expression:
        return call("less or equal", self, other)

    def __gt__(self, other: Number) -> Expression:
        return call("less", other, self)

    def __ge__(self, other: Number) -> Expression:
        return call("less or equal", other, self)

    def equals(self, other: Number) -> Expression:
        return call("equal", self, other)

    def __and__(self, other: Expression) -> Expression:
        return all_of([self, other])

    def __or__(self, other: Expression) -> Expression:
        return any_of([self, other])

    def __invert__(self) -> Expression:
        return call("not", self)

    def __bool__(self) -> bool:
        raise TypeError("An expression has a value only for a row. Use where() for a choice.")

    def is_missing(self) -> Expression:
        return any_of(call("missing", source) for source in self.missing_if)


Number = Expression | float


@dataclass(frozen=True, eq=False)
class Table:
    """A number for each of a level's `size` places: these `values` at `places`, or the `usual`."""

    size: int
    places: Ints
    values: Floats
    usual: float

    @classmethod
    def of(cls, cells: Floats) -> Table:
        distinct, counts = np.unique(cells, return_counts=True)
        usual = float(distinct[counts.argmax()])
        places = np.flatnonzero(~np.isnan(cells) if math.isnan(usual) else cells != usual)
        return cls(len(cells), places, cells[places], usual)

    @property
    def cells(self) -> Floats:
        cells = np.full(self.size, self.usual)
        cells[self.places] = self.values
        return cells


@dataclass(frozen=True, eq=False)
class Pieces:
    """Polynomials in `x - origin`, lowest power first. Piece `i + 1` starts at `edges[i]`."""

    edges: Floats
    origins: Floats
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class Branches:
    """Binary trees, each a run of nodes from one of the `roots`, in which parents come first.

    A node whose column is negative is a leaf, with its value. Any other has its left child `jump`
    nodes further on, and its right child after that. A row goes left if its number is at most the
    node's value or, where the node has one of the `sets`, is among those whole numbers. A missing
    number goes right, unless `missing_left`. `set_numbers` is -1 for a node without a set.
    """

    roots: Ints
    columns: Array
    jumps: Array
    values: Floats
    missing_left: Bools
    set_numbers: Array
    sets: Sequence[Ints]

    @property
    def sizes(self) -> Ints:
        return np.diff(self.roots, append=len(self.columns))

    @property
    def n_splits(self) -> int:
        return int(np.count_nonzero(self.columns >= 0))

    def of_trees(self, chosen: Bools) -> Branches:
        sizes, kept = self.sizes[chosen], chosen.repeat(self.sizes)
        by_node = ("columns", "jumps", "values", "missing_left", "set_numbers")
        nodes = {name: vars(self)[name][kept] for name in by_node}
        return replace(self, roots=sizes.cumsum() - sizes, **nodes)


def for_reader() -> AbstractContextManager[object]:
    return set_within(_is_for_reader, True)


def plain(form: Expression, guarded: Expression) -> Expression:
    """The `form` for a reader, and for an engine its equal that never overflows or stops it."""
    return form if _is_for_reader.get() else guarded


def named(value: Number, name: str, remark: str = "") -> Expression:
    """For a reader, a value with a line of its own. One that has a name keeps it."""
    value = constant(value)
    if not _is_for_reader.get() or value.operation == "named":
        return value
    return _make("named", (value,), (name, remark), (name, remark))


def constant(value: Number) -> Expression:
    """NaN is a missing number."""
    if isinstance(value, Expression):
        return value
    # Adding 0 makes -0.0 plain.
    number = float(value) + 0.0
    return _make("constant", (), number, repr(number))


def column(reading: Reading, name: str) -> Expression:
    """A source column of the row."""
    return _make(reading, (), name, name)


def call(function: str, *values: Number) -> Expression:
    """One of `_FUNCTIONS`. The arguments of "least" and "greatest" are all missing, or none is."""
    arguments, is_test = tuple(map(constant, values)), function in _TESTS
    folded = tabulated(_FUNCTIONS[function], arguments, is_test)
    return _make(function, arguments, is_test=is_test) if folded is None else folded


def any_of(tests: Iterable[Expression]) -> Expression:
    return _joined("any", tests, decided=TRUE, idle=FALSE)


def all_of(tests: Iterable[Expression]) -> Expression:
    return _joined("all", tests, decided=FALSE, idle=TRUE)


def cases(choices: Iterable[tuple[Expression, Number]], otherwise: Number) -> Expression:
    """The number of the first choice whose test holds. Every one of them may be worked out."""
    parts: list[Number] = []
    for test, value in choices:
        if test is TRUE:
            otherwise = value
            break
        if test is not FALSE:
            parts += [test, value]
    whole = call("cases", *parts, otherwise) if parts else constant(otherwise)
    return _unguarded(whole) if _is_for_reader.get() and whole.operation == "cases" else whole


def where(test: Expression, then: Number, otherwise: Number) -> Expression:
    return cases([(test, then)], otherwise)


def fill(value: Expression, stand_in: Number) -> Expression:
    """The `stand_in` where the value is missing."""
    if _is_for_reader.get() and value.operation == "lookup":
        # A reader sees a category filled in, and not each table's cell for a missing one.
        place = value.arguments[0]
        source, (places, n_levels) = place.arguments[0], place.detail
        if source.operation == "text" and value is level(source, dict(places), n_levels):
            return level(call("fill", source, stand_in), dict(places), n_levels)
    elif _is_for_reader.get() and value.operation not in READINGS:
        return value
    return call("fill", value, stand_in) if value.missing_if else value


def level(value: Expression, places: dict[Any, int], n_levels: int) -> Expression:
    """Which of the levels a text or a number is: `n_levels` for any other, NaN if it is missing."""
    codes = np.append(np.arange(n_levels + 1.0), np.nan)

    def code_of(numbers: Floats) -> Floats:
        found = [places.get(number, n_levels) for number in numbers.tolist()]
        return np.where(np.isnan(numbers), np.nan, found)

    if (folded := tabulated(code_of, [value])) is not None:
        return folded
    # The "place" of a missing value is the last, so that tables need no case of their own for it.
    detail = (tuple(places.items()), n_levels)
    return _lookup(_make("place", (value,), detail, detail), codes, is_test=False)


def among(value: Expression, numbers: Sequence[float]) -> Expression:
    """For a reader, whether it is one of these. NaN stands for a missing value."""
    return _make("among", (value,), tuple(numbers), repr(numbers), is_test=True)


def recode(code: Expression, cells: Floats) -> Expression:
    """A category's cell. The `cells` are for each level, an unseen one, and a missing value."""
    n_levels = len(cells) - 2
    known = level(code, {float(each): each for each in range(n_levels)}, n_levels)
    found = tabulated(lambda codes: cells[np.nan_to_num(codes, nan=-1).astype(np.intp)], [known])
    assert found is not None
    return found


def tabulated(
    function: Callable[..., Array], arguments: Sequence[Expression], is_test: bool = False
) -> Expression | None:
    """A numpy function of arguments that depend on one level at most. None for any others."""
    if any(each.operation not in ("constant", "lookup") for each in arguments):
        return None
    lookups = [each for each in arguments if each.operation == "lookup"]
    if len({each.arguments[0] for each in lookups}) > 1:
        return None
    size = lookups[0].detail.size if lookups else 1
    cells = [e.detail.cells if e.arguments else np.full(size, e.detail) for e in arguments]
    with np.errstate(all="ignore"):
        values = np.array(function(*cells), dtype=np.float64)
    return _lookup(lookups[0].arguments[0] if lookups else None, values, is_test)


def linear(values: Sequence[Expression], weights: Any, intercept: float = 0.0) -> Expression:
    """The weighted sum. A value whose weight is zero is not read."""
    terms: dict[Expression, float] = {}
    tables: dict[Expression, Floats] = {}
    for at in np.flatnonzero(weights).tolist():
        value, weight, shift = _unscaled(values[at], float(weights[at]))
        intercept += shift
        if value.operation == "constant":
            intercept += weight * value.detail
        elif value.operation == "lookup":
            place = value.arguments[0]
            tables[place] = tables.get(place, 0.0) + weight * value.detail.cells
        else:
            terms[value] = terms.get(value, 0.0) + weight
    for place, cells in tables.items():
        terms[_lookup(place, cells, is_test=False)] = 1.0
    if not terms or not math.isfinite(intercept):
        return constant(intercept)
    detail = (tuple(terms.values()), float(intercept))
    if detail == ((1.0,), 0.0):
        return next(iter(terms))
    return _make("linear", tuple(terms), detail, detail)


def piecewise(value: Expression, pieces: Pieces) -> Expression:
    return _make("piecewise", (value,), pieces, pieces)


def tree_sum(inputs: Sequence[Expression], trees: Branches) -> Expression:
    """The sum of the leaves that the row reaches. A node's column is a position in `inputs`."""
    is_leaf = trees.columns[trees.roots] < 0
    fixed = float(trees.values[trees.roots[is_leaf]].sum())
    if is_leaf.all():
        return constant(fixed)
    trees = trees.of_trees(~is_leaf)
    used = np.unique(trees.columns[trees.columns >= 0])
    columns = np.where(trees.columns < 0, -1, used.searchsorted(trees.columns)).astype(np.int32)
    trees = replace(trees, columns=columns)
    return _make("trees", tuple(inputs[at] for at in used.tolist()), trees, trees) + fixed


def in_rank(values: Sequence[Expression], rank: int) -> Expression:
    """The value that has this place, from 0, when they are sorted. All are missing, or none is."""
    if rank in (0, len(values) - 1):
        return values[0] if len(values) == 1 else call("greatest" if rank else "least", *values)
    folded = tabulated(lambda *cells: np.sort(cells, axis=0)[rank], values)
    return _make("rank", tuple(values), rank, rank) if folded is None else folded


def label(code: Expression, labels: Sequence[Any]) -> Expression:
    """The label that has this position. It is an output, on which nothing more is worked out."""
    return Expression("label", (code,), tuple(labels), is_test=False)


def in_order(outputs: Iterable[Expression], known: Container[Expression] = ()) -> list[Expression]:
    """The outputs and all that they are made of, once each and after their arguments.

    What is `known` is left out, and so is all that only it needs.
    """
    done: dict[Expression, None] = {}
    waiting = [(each, False) for each in reversed(list(outputs))]
    while waiting:
        expression, is_ready = waiting.pop()
        if is_ready:
            done[expression] = None
        elif expression not in done and expression not in known:
            waiting.append((expression, True))
            waiting += [(each, False) for each in reversed(expression.arguments)]
    return list(done)


def evaluate(
    outputs: Iterable[Expression], given: Mapping[Expression, Floats]
) -> dict[Expression, Array]:
    """The values of a reader's expressions and their parts, from those `given` for some rows."""
    found: dict[Expression, Array] = dict(given)
    with np.errstate(all="ignore"):
        for each in in_order(outputs, given):
            found[each] = _value(each, [found[argument] for argument in each.arguments])
    return found


def _value(expression: Expression, parts: list[Array]) -> Array:
    detail = expression.detail
    match expression.operation:
        case "constant":
            value = detail
        case "named":
            value = parts[0]
        case "among":
            value = np.isin(parts[0], detail) | (np.isnan(parts[0]) & np.isnan(detail).any())
        case "table":
            value = np.select([parts[0] == key for key in detail], list(detail.values()), np.nan)
        case "rank":
            value = np.sort(np.broadcast_arrays(*parts), axis=0)[detail]
        case "linear":
            value = sum(map(np.multiply, detail[0], parts), detail[1])
        case "log" | "divide" | "power" as operation:
            # A reader's program stops where numpy would go on with an infinity.
            value = _FUNCTIONS[operation](*parts)
            value = np.where(np.isinf(value), np.nan, value)
        case operation:
            value = _FUNCTIONS[operation](*parts)
    return np.asarray(value, dtype=np.float64)


def _unguarded(choice: Expression) -> Expression:
    """Without the cases in which it is missing or infinite."""
    *parts, otherwise = choice.arguments
    choices = [
        (test, value)
        for test, value in zip([*parts[::2], TRUE], [*parts[1::2], otherwise], strict=True)
        if value.operation != "constant" or math.isfinite(value.detail)
    ]
    if len(choices) < 2:
        return choices[0][1] if choices else choice
    return call("cases", *(part for each in choices[:-1] for part in each), choices[-1][1])


def _make(
    operation: str,
    arguments: tuple[Expression, ...],
    detail: Any = None,
    detail_key: Hashable = None,
    is_test: bool = False,
) -> Expression:
    key = (operation, tuple(map(id, arguments)), detail_key, is_test)
    if (made := _made.get(key)) is None:
        made = _made[key] = Expression(operation, arguments, detail, is_test)
    return made


def _missing_if(expression: Expression) -> tuple[Expression, ...]:
    operation, arguments, detail = expression.operation, expression.arguments, expression.detail
    if expression.is_test or operation in ("place", "trees"):
        return ()
    if operation in READINGS:
        may_be_missing = True
    elif operation == "constant":
        may_be_missing = math.isnan(detail)
    elif operation == "lookup":
        may_be_missing = math.isnan(detail.usual) or np.isnan(detail.values).any()
    elif operation == "cases":
        may_be_missing = any(each.missing_if for each in arguments)
    elif operation == "fill":
        may_be_missing = bool(arguments[1].missing_if)
    else:
        return tuple(dict.fromkeys(source for each in arguments for source in each.missing_if))
    return (expression,) if may_be_missing else ()


def _lookup(place: Expression | None, cells: Floats, is_test: bool) -> Expression:
    table = Table.of(cells)
    if place is None or not len(table.places):
        if is_test:
            return TRUE if table.usual else FALSE
        return constant(table.usual)
    key = (table.places.tobytes(), table.values.tobytes(), repr(table.usual))
    return _make("lookup", (place,), table, key, is_test)


def _joined(
    operation: str, tests: Iterable[Expression], decided: Expression, idle: Expression
) -> Expression:
    """Tests of one level become one test."""
    kept: dict[Expression, Expression] = {}
    for test in tests:
        for each in test.arguments if test.operation == operation else (test,):
            key = each.arguments[0] if each.operation == "lookup" else each
            is_new = kept.get(key, each) is each
            kept[key] = each if is_new else call(operation, kept[key], each)
    parts = [each for each in kept.values() if each is not idle]
    if any(each is decided for each in parts):
        return decided
    if len(parts) < 2:
        return parts[0] if parts else idle
    return _make(operation, tuple(parts), is_test=True)


def _unscaled(value: Expression, weight: float) -> tuple[Expression, float, float]:
    """A term without its centring and scaling, with its new weight and what the intercept gains."""
    shift = 0.0
    while len(value.arguments) == 2 and value.arguments[1].operation == "constant":
        number = value.arguments[1].detail
        if value.operation in ("multiply", "divide"):
            weight = _FUNCTIONS[value.operation](weight, number)
        elif value.operation in ("add", "subtract") and abs(weight * number) < _MOST_FOLDED:
            shift = _FUNCTIONS[value.operation](shift, weight * number)
        else:
            break
        value = value.arguments[0]
    return value, float(weight), float(shift)


def _is(value: Number, number: float) -> bool:
    return constant(value) is constant(number)


TRUE = _make("constant", (), 1.0, "true", is_test=True)
FALSE = _make("constant", (), 0.0, "false", is_test=True)
MISSING = constant(math.nan)
