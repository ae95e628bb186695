"""`lag` and `rolling`: the terms of a formula that read earlier rows of a series."""

from __future__ import annotations

from dataclasses import dataclass, replace

from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_LAG
from circumflex.core.state import require, storable
from circumflex.formula.expression import EARLIER, Node, column_node, constants, named_arguments
from circumflex.formula.formula import Formula
from circumflex.formula.variables import Variable


@storable("lag")
@dataclass(frozen=True)
class Lag:
    """The mean of a `quantity` over the periods from `nearest` to `furthest` before a row's own.

    It becomes a column of this `name`.
    """

    name: str
    quantity: Node
    nearest: int
    furthest: int

    def check_state(self) -> None:
        require(1 <= self.nearest <= self.furthest <= MAX_LAG, "a lag")


def has_lag(variable: Variable) -> bool:
    return any(node.kind in EARLIER for node in variable.node.walk())


def with_lags_as_columns(formula: Formula) -> tuple[Formula, tuple[Lag, ...]]:
    """The formula in which each `lag` and `rolling` is a column, and what those columns hold."""
    lags: dict[Node, Lag] = {}

    def rewritten(node: Node, label: str = "") -> Node:
        if node.kind not in EARLIER:
            return replace(node, arguments=tuple(map(rewritten, node.arguments)))
        if node not in lags:
            lag = _read(node, label)
            is_taken = any(each.name == lag.name for each in lags.values())
            lags[node] = replace(lag, name=f"{lag.name} {len(lags) + 1}") if is_taken else lag
        return column_node(lags[node].name)

    # Those that stand alone go first, so that they keep their own spelling.
    ordered = sorted(formula.variables, key=lambda each: each.node.kind not in EARLIER)
    new = {each: Variable(rewritten(each.node, each.label), each.label) for each in ordered}
    terms = tuple(tuple(new[each] for each in term) for term in formula.terms)
    offsets = tuple(new[each] for each in formula.offsets)
    return replace(formula, terms=terms, offsets=offsets), tuple(lags.values())


def _read(call: Node, label: str) -> Lag:
    quantity, given = call.arguments[0], named_arguments(call, ("k", "n"))
    numbers = [number for node in given.values() for number in constants(node, "number") or [0]]
    if call.kind == "lag" and not numbers:
        numbers = [1]
    if len(numbers) != 1 or not 1 <= numbers[0] <= MAX_LAG or numbers[0] % 1:
        raise CircumflexError(
            f"{call.kind}() takes a column and one whole number of periods, from 1 to {MAX_LAG:,}, "
            f"as in {call.kind}(sales, 12). For several, write a term for each."
        )
    n_periods = int(numbers[0])
    name = label or f"{call.kind}({', '.join(quantity.sources)}, {n_periods})"
    if quantity.kind in EARLIER and call.kind == "lag":
        inner = _read(quantity, "")
        return Lag(name, inner.quantity, inner.nearest + n_periods, inner.furthest + n_periods)
    if quantity.kind == "lag":
        inner = _read(quantity, "")
        if inner.nearest == inner.furthest:
            return Lag(name, inner.quantity, inner.nearest + 1, inner.nearest + n_periods)
    if not quantity.sources or any(node.kind in EARLIER for node in quantity.walk()):
        raise CircumflexError(
            f"The first argument of {call.kind}() is a column, or a function of one row's columns. "
            "Write the lags side by side, as in I(lag(sales, 1) - lag(sales, 2))."
        )
    return Lag(name, quantity, n_periods if call.kind == "lag" else 1, n_periods)
