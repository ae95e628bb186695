"""Which way a formula's term goes as one column grows, whatever the other columns hold.

It is read from the term's form, and not from training rows, since new rows may lie anywhere.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from circumflex.formula.expression import Node, constants
from circumflex.formula.variables import Variable

#: Functions that never fall as their first argument grows.
_RISING = (
    *("I", "offset", "scale", "as.numeric", "year", "floor", "ceiling", "round"),
    *("log2", "log10", "log1p", "exp", "sqrt"),
)
_NEVER_NEGATIVE = ("exp", "sqrt", "abs", "cut", "<", "<=", ">", ">=", "==", "!=", "&", "|", "!")


@dataclass(frozen=True)
class Directions:
    """The directions of expressions as `column` grows. The `indicators` are never negative.

    A direction is 1 where it never falls, -1 where it never rises, 0 where it does not read the
    column, and None where it may go either way.
    """

    column: str
    indicators: Collection[str] = ()

    def of_term(self, term: Sequence[Variable]) -> int | None:
        return self.of(Node("*", tuple(variable.node for variable in term)))

    def of(self, node: Node) -> int | None:
        kind, parts = node.kind, node.arguments
        if self.column not in node.sources:
            return 0
        if kind == "column":
            return 1
        if kind in ("+", "pmin", "pmax"):
            return _common([self.of(part) for part in parts])
        if kind in ("-", ">", ">="):
            return _common([self.of(parts[0]), *(_times(-1, self.of(p)) for p in parts[1:])])
        if kind in ("<", "<="):
            return self.of(Node("-", parts[::-1]))
        if kind == "negative":
            return _times(-1, self.of(parts[0]))
        if kind in ("*", "/"):
            return self._of_product(node)
        if any(part.sources for part in parts[1:]):
            return None
        rises = kind in _RISING
        if kind == "log":
            rises = all(_number(base) > 1 for base in parts[1:])
        elif kind == "^" and len(parts) == 2:
            # A negative number has no fractional power, so such a row gets no prediction.
            power = _number(parts[1])
            rises = power > 0 and (power % 2 != 0 or self._sign(parts[0]) == 1)
        return self.of(parts[0]) if rises else None

    def _of_product(self, node: Node) -> int | None:
        """Known where one factor reads the column, is no divisor, and the others keep one sign."""
        moving = [at for at, part in enumerate(node.arguments) if self.column in part.sources]
        if len(moving) > 1 or (node.kind == "/" and moving != [0]):
            return None
        return _times(
            *(self.of(p) if at in moving else self._sign(p) for at, p in enumerate(node.arguments))
        )

    def _sign(self, node: Node) -> int | None:
        """1 if it is never negative, -1 if it is never positive, and otherwise None."""
        kind, parts = node.kind, node.arguments
        if kind in ("number", *_NEVER_NEGATIVE):
            return 1
        if kind == "column":
            return 1 if node.value in self.indicators else None
        if kind in ("I", "factor", "relevel"):
            return self._sign(parts[0])
        if kind == "negative":
            return _times(-1, self._sign(parts[0]))
        signs = [self._sign(part) for part in parts]
        if kind == "pmax" and 1 in signs:
            return 1
        if kind == "+":
            return _common(signs)
        return _times(*signs) if kind in ("*", "/") else None


def _number(node: Node) -> float:
    """NaN unless it is written as one number."""
    values = constants(node.arguments[0] if node.kind == "keyword" else node, "number")
    return values[0] if len(values) == 1 else math.nan


def _times(*factors: int | None) -> int | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def _common(directions: Sequence[int | None]) -> int | None:
    moving = set(directions) - {0}
    return None if len(moving) > 1 else next(iter(moving), 0)
