"""The right side of a formula as a list of terms, by R's rules for `+ - : * / ^`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_TERMS
from circumflex.formula.expression import (
    TOKEN,
    Node,
    column_node,
    read_expression,
    too_deep,
    unreadable,
)

#: The numbers of the variables that a term multiplies, ascending.
Term = tuple[int, ...]
#: An ordered set.
Terms = dict[Term, None]

_SIGNS = frozenset(["**", "%in%", *"+-*/:^()"])
_DOT = "dot"
_MOST_PRODUCTS = 20 * MAX_FORMULA_TERMS


@dataclass
class RightSide:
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
        is_name = TOKEN.fullmatch(piece)
        if is_name and is_name.lastgroup not in ("name", "quoted"):
            raise unreadable(self.text, f"it has '{piece}'")
        node = column_node(piece.strip("`")) if is_name else read_expression(piece, self.columns)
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
