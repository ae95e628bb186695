"""One variable of a formula, such as `log(price / 1000)`, as plain data. Nothing is run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from circumflex.core.errors import CircumflexError, keyword, match_name
from circumflex.core.limits import MAX_FORMULA_DEPTH
from circumflex.core.state import require, storable

TOKEN = re.compile(
    r"""(?P<quoted>`[^`]+`)|(?P<text>"[^"]*"|'[^']*')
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
LEARNED = ("poly", "bs", "ns", "scale")
WHOLE_TERMS = (*LEARNED, "factor", "relevel", "cut", "offset")

#: Terms of R's packages, with what serves in their place.
_NOT_OURS = {
    "strata": "Make that column a predictor, or train one model for each of its levels.",
    "cluster": f"Leave it out, and name that column in {keyword('groups')}.",
    "frailty": f"Leave it out, and name that column in {keyword('groups')}.",
    **dict.fromkeys(("rcs", "pspline"), "Write a natural spline, as in ns(age, 3)."),
    **dict.fromkeys(("s", "te"), "Name the column alone, and use the method 'gam'."),
}
_SYNONYMS = {"as.factor": "factor", "C": "factor"}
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
        known = {
            "column",
            "number",
            "text",
            "keyword",
            "c",
            "Surv",
            LEVEL_NUMBER,
            *ROW_WISE,
            *WHOLE_TERMS,
            *_OPERATORS.values(),
        }
        require(self.kind in known, "a function in the formula")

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
        constants = {**_TRUTHS, "pi": 3.141592653589793, "Inf": float("inf"), "T": 1.0, "F": 0.0}
        if token[0] in constants and token[0] not in self.columns:
            return Node("number", value=constants[token[0]])
        return column_node(token[0].strip("`"))

    def _call(self, spelling: str, call: ast.Call, depth: int) -> Node:
        allowed = [*ROW_WISE, *WHOLE_TERMS, "c"]
        name = _SYNONYMS.get(spelling, spelling)
        if name in _NOT_OURS:
            raise CircumflexError(f"A formula has no {name}(). {_NOT_OURS[name]}")
        name = match_name("function", name, allowed, "in the formula")
        if name in WHOLE_TERMS and depth:
            raise unreadable(self.text, f"{name}() must be a term of its own, not part of one")
        parts = [*call.args, *call.keywords]
        # What relevel() rearranges may be a factor() or a cut(), which stand at the top otherwise.
        depths = [depth + (name != "relevel" or at > 0) for at in range(len(parts))]
        arguments = tuple(map(self.read, parts, depths))
        if name == "relevel" and arguments and arguments[0].kind in (*LEARNED, name, "offset"):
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
