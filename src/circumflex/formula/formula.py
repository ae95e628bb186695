"""A formula, read by R's rules for `+ - : * / ^` and checked against a table's column names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_TERMS
from circumflex.core.method import Method
from circumflex.formula.bases import cut_options, read_options, reference_level
from circumflex.formula.design import Design, Unseen
from circumflex.formula.expression import (
    LEARNED,
    NO_RANDOM_EFFECTS,
    TOKEN,
    WHOLE_TERMS,
    Node,
    column_node,
    read_expression,
    too_deep,
    unquoted,
    unreadable,
)
from circumflex.formula.outcome import OutcomeTerm, read_surv
from circumflex.formula.variables import Variable
from circumflex.tables.column_types import level_key

#: The numbers of the variables that a term multiplies, ascending.
Term = tuple[int, ...]
#: An ordered set.
Terms = dict[Term, None]
_SIGNS = frozenset(["**", "%in%", *"+-*/:^()"])
_DOT = "dot"
_MOST_PRODUCTS = 20 * MAX_FORMULA_TERMS


@dataclass(frozen=True)
class Formula:
    """Each of the `terms` is a product of variables."""

    text: str
    outcome: OutcomeTerm | None
    terms: tuple[tuple[Variable, ...], ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    uses_dot: bool = False
    strata: tuple[Variable, ...] = ()

    @classmethod
    def of_columns(cls, names: Sequence[str], outcome: str | None = None) -> Formula:
        """`outcome ~ .`, for any column names."""
        terms = tuple((Variable(column_node(name), name),) for name in names)
        left = None if outcome is None else OutcomeTerm.of_column(outcome)
        return cls(f"{outcome or ''} ~ .".strip(), left, terms, uses_dot=True)

    @property
    def beside(self) -> tuple[Variable, ...]:
        """The variables that make no column."""
        return *self.offsets, *self.strata

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys([*(each for term in self.terms for each in term), *self.beside]))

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
            plain = node.kind in ("factor", "strata") and node.arguments[0].kind == "column"
            (wrapped if plain else other).update(node.sources)
        return wrapped - other

    def step(self, data: Dataset, method: Method | None = None) -> Design:
        """The unfitted step that makes the design matrix that `method` takes.

        `data` is the whole training table, which must have each level that the formula names.
        """
        relevelled = (each for term in self.terms for each in term if each.node.kind == "relevel")
        for variable in dict.fromkeys(relevelled):
            _check_reference(variable, data)
        design = Design(self.terms, self.offsets, self.intercept, strata=self.strata)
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
    side = _RightSide(right, columns, [name for name in names if name not in taken])
    numbered = side.terms()
    variables = [Variable(node, label) for node, label in side.variables.items()]
    for node in [*([outcome.node] if outcome else []), *side.variables]:
        _check(node, columns, names)
    terms = [tuple(variables[number] for number in term) for term in numbered]
    offsets = [term for term in terms if any(each.node.kind == "offset" for each in term)]
    if any(len(term) > 1 for term in offsets):
        raise CircumflexError("offset() cannot be part of an interaction. Add it with +.")
    strata = _strata(terms)
    # A column that gives the strata has no effect of its own, so `.` leaves it out.
    in_dot = {each.node.arguments[0] for each in strata if side.uses_dot}
    terms = [term for term in terms if len(term) > 1 or term[0].node not in in_dot]
    return Formula(
        " ".join(text.split()),
        outcome,
        tuple(t for t in terms if len(t) > 1 or t[0].node.kind not in ("offset", "strata")),
        tuple(term[0] for term in offsets),
        side.intercept,
        side.uses_dot,
        strata,
    )


def _strata(terms: list[tuple[Variable, ...]]) -> tuple[Variable, ...]:
    """A variable for each argument of a `strata()`, be that a term or part of one."""
    found: dict[Node, Variable] = {}
    for term in terms:
        for variable in (each for each in term if each.node.kind == "strata"):
            if len(variable.node.arguments) == 1:
                found.setdefault(variable.node, variable)
                continue
            if len(term) > 1 or any(each.kind != "column" for each in variable.node.arguments):
                raise CircumflexError(
                    f"Cannot read {variable.label}: only plain columns can share a strata(), and "
                    "not in an interaction. Give each its own, as in strata(a) + strata(b)."
                )
            for argument in variable.node.arguments:
                node = Node("strata", (argument,))
                found.setdefault(node, Variable(node, f"strata({argument.value})"))
    return tuple(found.values())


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


@dataclass
class _RightSide:
    """Reads the text. `variables` maps each distinct variable to its label."""

    text: str
    columns: frozenset[str]
    dot: Sequence[str]
    variables: dict[Node, str] = field(default_factory=dict)
    intercept: bool = True
    uses_dot: bool = False
    _numbers: dict[Node, int] = field(default_factory=dict)
    _products: int = 0

    def terms(self) -> list[Term]:
        """Main effects first, then pairs, and so on."""
        pieces = [self._placeholder(piece) for piece in self._pieces()]
        if all(piece == "+" for piece in pieces[1::2]) and len(pieces) % 2:
            summands = pieces[::2]
            # A plain sum needs no parser, whose import would double the start-up time.
            if all(piece[0] in "vd" for piece in summands):
                return list({term: None for piece in summands for term in self._leaf(piece)})
        return sorted(self._expand(self._parse(" ".join(pieces)), adding=True), key=len)

    def _pieces(self) -> Iterator[str]:
        """Signs, numbers and whole variables."""
        tokens, depth, call, start = list(TOKEN.finditer(self.text)), 0, -1, 0
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            depth += (token[0] == "(") - (token[0] == ")")
            if depth > MAX_FORMULA_DEPTH:
                raise too_deep()
            if call >= 0:
                if depth == call:
                    call = -1
                    yield self.text[start : token.end()]
            elif token.lastgroup == "name" and following and following[0] == "(":
                call, start = depth, token.start()
            else:
                yield token[0]
        if depth:
            raise unreadable(self.text, "its parentheses do not pair up")

    def _placeholder(self, piece: str) -> str:
        if piece in _SIGNS or re.fullmatch("[0-9]{1,9}", piece):
            return piece
        if piece == ".":
            self.uses_dot = True
            for name in self.dot:
                self._number(column_node(name), name)
            return _DOT
        if piece in ("|", "||"):
            raise CircumflexError(f"A formula has no terms such as (1|centre). {NO_RANDOM_EFFECTS}")
        is_name = TOKEN.fullmatch(piece)
        if is_name and is_name.lastgroup not in ("name", "quoted"):
            raise unreadable(self.text, f"it has '{piece}'")
        node = column_node(unquoted(piece)) if is_name else read_expression(piece, self.columns)
        return f"v{self._number(node, node.value if is_name else ' '.join(piece.split()))}"

    def _number(self, node: Node, label: str) -> int:
        self.variables.setdefault(node, label)
        return self._numbers.setdefault(node, len(self._numbers))

    def _parse(self, placeholders: str) -> Any:
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        try:
            tree = DefaultFormulaParser(include_intercept=False).get_ast(placeholders)
        except FormulaicError:
            tree = None
        if tree is None:
            raise unreadable(self.text, "a term or a sign is missing")
        return tree

    def _expand(self, tree: Any, adding: bool, depth: int = 0) -> Terms:
        if depth > MAX_FORMULA_DEPTH:
            raise too_deep()
        # Down the left by a loop, because a long sum is a deep tree.
        pending = []
        while len(getattr(tree, "args", ())) == 2:
            pending.append((tree.operator.symbol, tree.args[1]))
            tree = tree.args[0]
        if hasattr(tree, "args"):
            pending.append((tree.operator.symbol, tree.args[0]))
        terms = {} if hasattr(tree, "args") else self._leaf(tree.token, adding)
        for sign, right in reversed(pending):
            if sign in ("^", "**"):
                terms = self._power(terms, getattr(right, "token", ""))
            else:
                others = self._expand(right, adding != (sign == "-"), depth + 1)
                terms = self._combine(sign, terms, others)
            self._check_size(len(terms) > MAX_FORMULA_TERMS)
        return terms

    def _leaf(self, token: str, adding: bool = True) -> Terms:
        if token == _DOT:
            return {(self._numbers[column_node(name)],): None for name in self.dot}
        if token[0] == "v":
            return {(int(token[1:]),): None}
        if token not in ("0", "1"):
            raise unreadable(self.text, f"the number {token} is not a term")
        self.intercept = (token == "1") == adding
        return {}

    def _combine(self, sign: str, left: Terms, right: Terms) -> Terms:
        if sign == "-":
            for term in right:
                left.pop(term, None)
        elif sign == "+":
            left.update(right)
        elif sign == "*":
            return left | right | self._product(left, right)
        elif sign == ":":
            return self._product(left, right)
        elif sign == "/":
            return left | self._product(_joined(left), right)
        else:
            return self._product(left, _joined(right))
        return left

    def _product(self, left: Terms, right: Terms) -> Terms:
        self._products += len(left) * len(right)
        self._check_size(self._products > _MOST_PRODUCTS)
        return {tuple(sorted({*a, *b})): None for a in left for b in right}

    def _power(self, terms: Terms, exponent: str) -> Terms:
        if not exponent.isdigit() or not int(exponent):
            raise unreadable(self.text, "^ must be followed by a whole number")
        if len(terms) == 1 and int(exponent) > 1:
            raise unreadable(self.text, "^ crosses terms, and does not raise one to a power")
        result = terms
        for _ in range(min(int(exponent), len(terms)) - 1):
            result = result | self._product(result, terms)
            self._check_size(len(result) > MAX_FORMULA_TERMS)
        return result

    def _check_size(self, too_many: bool) -> None:
        if too_many:
            raise CircumflexError(
                f"The formula has too many terms: the limit is {MAX_FORMULA_TERMS:,}. Cross fewer "
                "columns, or use a method that finds interactions itself, such as 'ranger'."
            )


def _joined(terms: Terms) -> Terms:
    return {tuple(sorted({number for term in terms for number in term})): None} if terms else {}
