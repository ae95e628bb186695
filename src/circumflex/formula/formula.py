"""A formula, read and checked against a table's column names."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.method import Method
from circumflex.formula.bases import read_options
from circumflex.formula.categories import cut_options, reference_level
from circumflex.formula.expression import (
    LEARNED,
    TOKEN,
    WHOLE_TERMS,
    Node,
    column_node,
    read_expression,
)
from circumflex.formula.outcome import OutcomeTerm, read_surv
from circumflex.formula.syntax import RightSide
from circumflex.formula.terms import Design, Unseen
from circumflex.formula.variables import Variable
from circumflex.tables.column_types import level_key


@dataclass(frozen=True)
class Formula:
    """Each of the `terms` is a product of variables."""

    text: str
    outcome: OutcomeTerm | None
    terms: tuple[tuple[Variable, ...], ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    uses_dot: bool = False

    @classmethod
    def of_columns(cls, names: Sequence[str], outcome: str | None = None) -> Formula:
        """`outcome ~ .`, for any column names."""
        terms = tuple((Variable(column_node(name), name),) for name in names)
        left = None if outcome is None else OutcomeTerm.of_column(outcome)
        return cls(f"{outcome or ''} ~ .".strip(), left, terms, uses_dot=True)

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys([*(each for term in self.terms for each in term), *self.offsets]))

    @property
    def sources(self) -> list[str]:
        """The columns that the right side reads."""
        return list(dict.fromkeys(name for each in self.variables for name in each.node.sources))

    @property
    def only_as_factors(self) -> set[str]:
        """The columns that appear only as `factor(column)`, and so are categories throughout."""
        wrapped, other = set[str](), set[str]()
        for variable in self.variables:
            node = variable.node
            plain = node.kind == "factor" and node.arguments[0].kind == "column"
            (wrapped if plain else other).update(node.sources)
        return wrapped - other

    def step(self, data: Dataset, method: Method | None = None) -> Design:
        """The unfitted step that makes the design matrix that `method` takes.

        `data` is the whole training table, which must have each level that the formula names.
        """
        for variable in dict.fromkeys(
            each for term in self.terms for each in term if each.node.arguments
        ):
            if variable.node.kind == "relevel":
                _check_reference(variable, data)
        design = Design(self.terms, self.offsets, self.intercept)
        if method is None:
            return design
        unseen: Unseen = "average" if method.additive else "typical"
        return replace(
            design,
            categories=method.categories or method.own_columns,
            unseen="kept" if method.own_columns else unseen,
            sparse=method.sparse,
        )


def _check_reference(variable: Variable, data: Dataset) -> None:
    alone = Design(((variable,),), categories=True)
    read = data.select([data.names.index(name) for name in variable.node.sources])
    levels = list(map(level_key, alone.fit_transform(read, 0)[1].columns[0].levels))
    if (wanted := reference_level(variable.node)) not in levels:
        raise unknown("level", wanted, levels, "in relevel()")


def read_formula(text: str, names: Sequence[str], *, not_in_dot: Collection[str] = ()) -> Formula:
    """Read `outcome ~ terms`, or `~ terms`."""
    columns = frozenset(names)
    left, right = _sides(text)
    outcome = _read_outcome(left, columns) if left else None
    taken = {*not_in_dot, *(outcome.sources if outcome else ())}
    side = RightSide(right, columns, [name for name in names if name not in taken])
    numbered = side.terms()
    variables = [Variable(node, label) for node, label in side.variables.items()]
    for node in [*([outcome.node] if outcome else []), *side.variables]:
        _check(node, columns, names)
    terms = [tuple(variables[number] for number in term) for term in numbered]
    offsets = [term for term in terms if any(each.node.kind == "offset" for each in term)]
    if any(len(term) > 1 for term in offsets):
        raise CircumflexError("offset() cannot be part of an interaction. Add it with +.")
    return Formula(
        " ".join(text.split()),
        outcome,
        tuple(term for term in terms if term[0].node.kind != "offset"),
        tuple(term[0] for term in offsets),
        side.intercept,
        side.uses_dot,
    )


def _sides(text: str) -> tuple[str, str]:
    tildes = [token.start() for token in TOKEN.finditer(text) if token[0] == "~"]
    if len(tildes) != 1 or not text[tildes[0] + 1 :].strip():
        raise CircumflexError(
            "A formula has one ~, with the outcome before it and the predictors after it, as in "
            f"'price ~ carat + cut' or 'price ~ .'. This is not one: '{text[:80]}'."
        )
    return text[: tildes[0]].strip(), text[tildes[0] + 1 :].strip()


def _read_outcome(text: str, columns: frozenset[str]) -> OutcomeTerm:
    if text in columns:
        return OutcomeTerm.of_column(text)
    if (several := read_surv(text, columns)) is not None:
        return several
    node = read_expression(text, columns)
    as_classes = node.kind == "factor"
    node = node.arguments[0] if as_classes else node
    if node.kind in WHOLE_TERMS or node.kind == "+" or not node.sources:
        raise CircumflexError(
            f"'{text}' cannot be the outcome. Give one column, or a function of each row alone, "
            "such as log(price) or I(price + tax)."
        )
    label = node.value if node.kind == "column" else " ".join(text.split())
    return OutcomeTerm(node, label, as_classes)


def _check(node: Node, columns: frozenset[str], names: Sequence[str]) -> None:
    for name in node.sources:
        if name not in columns:
            raise unknown("column", name, names, "in the formula")
    for call in node.walk() if node.arguments else ():
        if call.kind in LEARNED:
            read_options(call)
        elif call.kind == "cut":
            cut_options(call)
        elif call.kind == "relevel":
            reference_level(call)
