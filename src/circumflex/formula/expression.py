"""One variable of a formula, such as `log(price / 1000)`: its reading, and its value for each row.

It is held as plain data, and none of it is run as Python.
"""

from __future__ import annotations

import ast
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, either, keyword, match_name, unknown
from circumflex.core.limits import MAX_FORMULA_DEPTH
from circumflex.core.state import require, storable
from circumflex.tables.column_types import level_key
from circumflex.tables.files.cells import spells_missing

TOKEN = re.compile(
    r"""(?P<quoted>`(?:[^`]|``)+`)|(?P<text>"[^"]*"|'[^']*')
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>(?:[^\W\d]|\.(?=[\w.]))[\w.]*)
    |(?P<sign>%in%|%/%|%%|\*\*|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)

#: Each function, with its least and most arguments.
ROW_WISE = {
    **dict.fromkeys(("I", "log2", "log10", "log1p", "exp", "sqrt", "abs"), (1, 1)),
    **dict.fromkeys(("sin", "cos", "tan", "floor", "ceiling", "as.numeric"), (1, 1)),
    **dict.fromkeys(("year", "month", "weekday", "hour"), (1, 1)),
    **dict.fromkeys(("log", "round"), (1, 2)),
    **dict.fromkeys(("pmin", "pmax"), (2, 100)),
    "ifelse": (3, 3),
}
#: What `as.numeric` was in files of formats 1 and 2: the number of the level, even for "06".
LEVEL_NUMBER = "level number"
LEARNED = ("poly", "bs", "ns", "rcs", "scale")
#: They read earlier rows of a series, and become columns before any row is evaluated.
EARLIER = ("lag", "rolling")
WHOLE_TERMS = (*LEARNED, "factor", "relevel", "cut", "offset", "strata")

NO_RANDOM_EFFECTS = (
    f"There are no random effects. Leave the term out, and name its column in {keyword('groups')}, "
    "for errors and scores that allow for it. Or, for a time to an event, write strata(centre) "
    "to give each centre a baseline hazard of its own."
)
#: Terms of R's packages, with what serves in their place.
_NOT_OURS = {
    "cluster": f"Leave it out, and name that column in {keyword('groups')}.",
    **dict.fromkeys(("frailty", "Error"), NO_RANDOM_EFFECTS),
    "pspline": "Write a restricted cubic spline, as in rcs(age, 4).",
    "pol": "Write poly(age, 2, raw = TRUE).",
    "lsp": "Write bs(age, knots = c(40, 60), degree = 1).",
    **dict.fromkeys(("catg", "scored"), "Write factor() in its place."),
    "tt": (
        "For an effect that changes with time, cut each row's follow-up into stretches, and write "
        "Surv(start, stop, event). For a category, write strata()."
    ),
    **dict.fromkeys(("s", "te"), "Name the column alone, and use the method 'gam'."),
}
_SYNONYMS = {"as.factor": "factor", "C": "factor", "strat": "strata"}
_NO_CATEGORIES = (*LEARNED, "relevel", "offset", "strata")
_TRUTHS = {"TRUE": 1.0, "FALSE": 0.0, "True": 1.0, "False": 0.0}
_AS_PYTHON = {"^": "**", "%%": "%", "%/%": "//", "!": "not", "&": "and", "|": "or"}
_AS_PYTHON |= {"&&": "and", "||": "or"}
_AS_THEY_ARE = frozenset(["**", "<=", ">=", "==", "!=", *"+-*/()<>=,"])
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Mod: "%%",
    ast.FloorDiv: "%/%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&",
    ast.Or: "|",
    ast.Not: "!",
    ast.USub: "negative",
    ast.UAdd: "I",
}


@storable("formula_node")
@dataclass(frozen=True)
class Node:
    """A "column", "number" or "text" with its `value`; or an operator or function.

    An argument that is given by name is a "keyword" node around its value.
    """

    kind: str
    arguments: tuple[Node, ...] = ()
    value: Any = None

    def check_state(self) -> None:
        leaves = ("column", "number", "text")
        known = (*leaves, "keyword", "c", "Surv", LEVEL_NUMBER, *ROW_WISE, *EARLIER, *WHOLE_TERMS)
        require(self.kind in (*known, *_OPERATORS.values()), "a function in the formula")

    def walk(self) -> Iterator[Node]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that it reads."""
        if self.kind == "column":
            return (self.value,)
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "column"))


def column_node(name: str) -> Node:
    return Node("column", value=name)


def quoted(name: str) -> str:
    """A column's name as a formula spells it. A back-quote within it is doubled."""
    token = TOKEN.fullmatch(name)
    return name if token and token.lastgroup == "name" else f"`{name.replace('`', '``')}`"


def unquoted(token: str) -> str:
    return token[1:-1].replace("``", "`") if token.startswith("`") else token


def named_arguments(call: Node, names: Sequence[str]) -> dict[str, Node]:
    """The arguments after the first. Those with no keyword take the free `names` in order."""
    given = {
        match_name("argument", each.value, names, f"of {call.kind}()"): each.arguments[0]
        for each in call.arguments[1:]
        if each.kind == "keyword"
    }
    free = [name for name in names if name not in given]
    unnamed = [each for each in call.arguments[1:] if each.kind != "keyword"]
    if len(unnamed) > len(free):
        raise CircumflexError(f"{call.kind}() has too many arguments.")
    return given | dict(zip(free, unnamed, strict=False))


def constants(node: Node, kind: str) -> list[Any]:
    """The values in `c(...)`, or the one value; none unless each is a "number", or a "text"."""
    values = []
    for item in node.arguments if node.kind == "c" else (node,):
        negated = item.kind == "negative" and kind == "number"
        leaf = item.arguments[0] if negated else item
        if leaf.kind != kind:
            return []
        values.append(-leaf.value if negated else leaf.value)
    return values


def read_expression(text: str, columns: frozenset[str]) -> Node:
    """Python's parser reads a copy of `text` in which every name and value is a placeholder."""
    leaves: list[re.Match[str]] = []
    pieces = []
    for token in TOKEN.finditer(text):
        if token.lastgroup != "sign":
            pieces.append(f"_{len(leaves)}")
            leaves.append(token)
        elif token[0] in _AS_PYTHON or token[0] in _AS_THEY_ARE:
            pieces.append(_AS_PYTHON.get(token[0], token[0]))
        else:
            raise unreadable(text, f"it has '{token[0]}'")
    try:
        tree = ast.parse(" ".join(pieces), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise unreadable(text, "it is not an expression") from None
    return _Reader(text, leaves, columns).read(tree, 0)


def unreadable(text: str, cause: str) -> CircumflexError:
    shown = text if len(text) < 80 else f"{text[:77]}..."
    return CircumflexError(
        f"Cannot read '{shown}' in the formula: {cause}. Put a name that has spaces or signs in "
        "back-quotes, as in `unit price`, and arithmetic in I(), as in I(x^2)."
    )


def only_for_forecasts(function: str) -> CircumflexError:
    return CircumflexError(
        f"{function}() is for the predictors of a forecast. Give {keyword('time')} and "
        f"{either('horizon=', '--forecast')}, with {keyword('series')} if there are several series."
    )


def too_deep() -> CircumflexError:
    return CircumflexError(
        f"The formula is nested more than {MAX_FORMULA_DEPTH} deep. Compute part of it as a column."
    )


@dataclass(frozen=True)
class _Reader:
    text: str
    leaves: list[re.Match[str]]
    columns: frozenset[str]

    def read(self, tree: ast.AST, depth: int) -> Node:
        if depth > MAX_FORMULA_DEPTH:
            raise too_deep()
        match tree:
            case ast.Name(id=placeholder):
                return self._leaf(self.leaves[int(placeholder[1:])])
            case ast.Call(func=ast.Name(id=placeholder)):
                return self._call(self._spelling(placeholder), tree, depth)
            case ast.keyword(arg=str(placeholder), value=value):
                return Node("keyword", (self.read(value, depth),), self._spelling(placeholder))
            case ast.BinOp(op=operator):
                parts = _operands(tree)
            case ast.UnaryOp(op=operator, operand=operand):
                parts = [operand]
            case ast.BoolOp(op=operator, values=parts):
                pass
            case ast.Compare(left=left, ops=[operator], comparators=[right]):
                parts = [left, right]
            case _:
                raise unreadable(self.text, "it is not an expression")
        return Node(_OPERATORS[type(operator)], tuple(self.read(p, depth + 1) for p in parts))

    def _spelling(self, placeholder: str) -> str:
        return self.leaves[int(placeholder[1:])][0]

    def _leaf(self, token: re.Match[str]) -> Node:
        if token.lastgroup == "number":
            return Node("number", value=float(token[0]))
        if token.lastgroup == "text":
            return Node("text", value=token[0][1:-1])
        constants = {**_TRUTHS, "pi": math.pi, "Inf": math.inf, "T": 1.0, "F": 0.0}
        if token[0] in constants and token[0] not in self.columns:
            return Node("number", value=constants[token[0]])
        return column_node(unquoted(token[0]))

    def _call(self, spelling: str, call: ast.Call, depth: int) -> Node:
        allowed = [*ROW_WISE, *EARLIER, *WHOLE_TERMS, "c"]
        name = _SYNONYMS.get(spelling, spelling)
        if name in _NOT_OURS:
            raise CircumflexError(f"A formula has no {name}(). {_NOT_OURS[name]}")
        name = match_name("function", name, allowed, "in the formula")
        if name in WHOLE_TERMS and depth:
            raise unreadable(self.text, f"{name}() must be a term of its own, not part of one")
        parts = [*call.args, *call.keywords]
        depths = [depth + 1 for _ in parts]
        if name == "relevel" and parts:
            # What it rearranges may be a factor() or a cut(), which stand at the top otherwise.
            depths[0] = depth
        if name == "strata":
            # Likewise, a stratum may be a factor() or a cut().
            depths = [depth for _ in parts]
        arguments = tuple(map(self.read, parts, depths))
        if name == "strata" and not all(
            each.sources and each.kind not in (*_NO_CATEGORIES, "keyword") for each in arguments
        ):
            raise unreadable(self.text, "strata() takes only columns or categories")
        if name == "relevel" and arguments and arguments[0].kind in _NO_CATEGORIES:
            raise unreadable(self.text, "relevel() takes a category")
        least, most = ROW_WISE.get(name, (1, 1 if name in ("factor", "offset") else 1000))
        if not least <= len(arguments) <= most or arguments[0].kind == "keyword":
            raise unreadable(self.text, f"those are not the arguments of {name}()")
        return Node(name, arguments)


def _operands(tree: ast.BinOp) -> list[ast.expr]:
    """A run of one operator as one list, so that a long sum is not a deep one."""
    operands, left = [tree.right], tree.left
    while isinstance(left, ast.BinOp) and type(left.op) is type(tree.op):
        operands.append(left.right)
        left = left.left
    return [left, *reversed(operands)]


FOLDED: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
TESTS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": lambda *parts: functools.reduce(np.logical_and, parts),
    "|": lambda *parts: functools.reduce(np.logical_or, parts),
    "!": np.logical_not,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "floor": np.floor,
    "ceiling": np.ceil,
    "round": lambda x, digits=0.0: np.rint(x * 10.0**digits) / 10.0**digits,
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_KEYWORDS = {"log": "base", "round": "digits"}


@dataclass(frozen=True)
class Value:
    """Numbers for each row, with their kind and levels in `column`."""

    numbers: Floats
    column: Column = Column("")  # noqa: RUF009


class Evaluator:
    """Works out expressions on the rows of one `Dataset`."""

    def __init__(self, data: Dataset, positions: Mapping[str, int] | None = None) -> None:
        self.data = data
        self.positions = positions or {name: at for at, name in enumerate(data.names)}

    def value(self, node: Node) -> Value:
        kind, arguments = node.kind, node.arguments
        if kind == "column":
            position = self.positions[node.value]
            cells = self.data.cells([position])[:, 0]
            return Value(cells, self.data.columns[position])
        if kind == "number":
            return Value(np.full(len(self.data), node.value))
        if kind == "I":
            return self.value(arguments[0])
        if kind in ("as.numeric", LEVEL_NUMBER):
            inner = self.value(arguments[0])
            if kind == "as.numeric" and (spelled := spelled_numbers(inner)) is not None:
                return Value(spelled)
            # R numbers levels from 1.
            return Value(_ranks(inner) + 1 if inner.column.is_category else inner.numbers)
        if kind in ("year", "month", "weekday", "hour"):
            return calendar_part(kind, self.value(arguments[0]))
        with np.errstate(all="ignore"):
            if kind in TESTS:
                parts = self._compared(node)
                answer = np.where(np.isnan(parts).any(axis=0), np.nan, TESTS[kind](*parts))
                return Value(answer, Column("", "boolean"))
            if kind in FOLDED:
                return Value(functools.reduce(FOLDED[kind], map(self.numbers, arguments)))
            if kind in FUNCTIONS:
                return Value(FUNCTIONS[kind](*(self._argument(kind, a) for a in arguments)))
        if kind in EARLIER:
            raise only_for_forecasts(kind)
        shown = {"text": f"the text '{node.value}'", "keyword": f"{node.value}="}
        raise CircumflexError(
            f"The formula has {shown.get(kind, kind + '()')} where a number or a column belongs."
        )

    def numbers(self, node: Node) -> Floats:
        value = self.value(node)
        if not value.column.is_numeric:
            name = value.column.name or node.kind
            raise CircumflexError(
                f"The formula calculates with '{name}', which holds categories and not numbers. "
                "Use it as a term of its own, or compare it with a level: I(colour == 'red')."
            )
        return value.numbers

    def _argument(self, function: str, node: Node) -> Floats:
        named = node.kind == "keyword" and node.value == _KEYWORDS.get(function)
        return self.numbers(node.arguments[0] if named else node)

    def _compared(self, node: Node) -> list[Floats]:
        """The sides of a test, with a level or a date in quotes turned into its number."""
        if len(node.arguments) != 2 or node.kind in "&|":
            return [self.numbers(side) for side in node.arguments]
        constants = [side for side in node.arguments if side.kind in ("text", "number")]
        if len(constants) != 1:
            return [self.numbers(side) for side in node.arguments]
        other = self.value(next(side for side in node.arguments if side is not constants[0]))
        for_equality = node.kind in ("==", "!=")
        number = as_number(constants[0], other.column, for_equality)
        numbers = other.numbers if for_equality else _ranks(other)
        fixed = np.full(len(self.data), number)
        return [fixed if side is constants[0] else numbers for side in node.arguments]


def calendar_part(part: str, dates: Value) -> Value:
    """The "year", "month", "weekday", "dayofyear" or "hour" of each date."""
    if dates.column.kind != "date":
        raise CircumflexError(
            f"{part}() needs a date, and '{dates.column.name}' is not one. Convert it with "
            "pandas.to_datetime."
        )
    known = np.isfinite(dates.numbers)
    # To the millisecond, since a whole hour is no exact fraction of a day.
    instants = np.round(np.where(known, dates.numbers, 0) * 86_400_000).astype(np.int64)
    days, hours = np.divmod(instants // 3_600_000, 24)
    if part == "weekday":
        # 1 January 1970 was a Thursday.
        return Value(np.where(known, (days + 3) % 7, np.nan), Column("", "category", _WEEKDAYS))
    if part == "hour":
        numbers = hours
    elif part == "dayofyear":
        numbers = days + 1 - days.astype("M8[D]").astype("M8[Y]").astype("M8[D]").astype(np.int64)
    else:
        months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        numbers = months // 12 + 1970 if part == "year" else months % 12 + 1
    return Value(np.where(known, numbers, np.nan))


def spelled_numbers(value: Value) -> Floats | None:
    """The numbers that text such as "06" spells. None for words, and for a category's levels."""
    column = value.column
    if not column.is_category or column.held_as != "text":
        return None
    labels = pd.Series([*column.labels, None], dtype=object)
    numbers = pd.to_numeric(labels, errors="coerce").to_numpy(np.float64)
    unread = labels[: len(column.levels)][np.isnan(numbers[: len(column.levels)])]
    if len(unread) == len(column.levels) or not all(map(spells_missing, unread)):
        return None
    return np.asarray(numbers[np.nan_to_num(value.numbers, nan=-1).astype(np.intp)])


def _ranks(value: Value) -> Floats:
    """A level that training never saw has no place in the order, and takes the middle one."""
    if not value.column.other_labels:
        return value.numbers
    n_levels = len(value.column.levels)
    return np.where(value.numbers >= n_levels, (n_levels - 1) // 2, value.numbers)


def as_number(constant: Node, column: Column, for_equality: bool) -> float:
    if column.is_category and (for_equality or column.ordered):
        levels = [level_key(level) for level in column.levels]
        if level_key(constant.value) not in levels:
            raise unknown("level", level_key(constant.value), levels, f"of '{column.name}'")
        return levels.index(level_key(constant.value))
    if constant.kind == "number" and not column.is_category:
        return float(constant.value)
    try:
        if column.kind == "date":
            return float(np.datetime64(constant.value, "D").astype(np.int64))
    except ValueError:
        pass
    raise CircumflexError(
        f"The formula cannot compare '{column.name}' with '{constant.value}' in that way. Compare "
        "numbers with numbers, categories with == or !=, and dates with '2024-01-31'."
    )
