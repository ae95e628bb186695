"""A reader's graph as lines of `name = expression`, which are also Python.

The graph is as `export.terms` leaves it. A category's value is its level's code there, and its
label here.
"""

from __future__ import annotations

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from circumflex.core import graph
from circumflex.core.expressing import LINK
from circumflex.core.graph import Expression
from circumflex.core.layout import WIDTH
from circumflex.export.terms import column_of, sources_of

#: How tightly each kind of text binds.
_CHOICE, _OR, _AND, _NOT, _TEST, _SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(10)
_SIGNS = {
    **{"add": ("+", _SUM), "subtract": ("-", _SUM)},
    **{"multiply": ("*", _PRODUCT), "divide": ("/", _PRODUCT)},
    **{"any": ("or", _OR), "all": ("and", _AND)},
}
_COMPARISONS = {"less": "<", "less or equal": "<=", "equal": "=="}
_CALLS = {name: name for name in ("exp", "log", "sqrt", "abs", "floor", "sin", "cos", "erf")}
_CALLS |= {"least": "min", "greatest": "max"}
_RESERVED = {*_CALLS.values(), *keyword.kwlist, "inf", "nan", "sorted", "row", "__debug__"}
_FILLED = (*graph.READINGS, "fill")
#: A part of a line that is longer gets a line of its own, and so does a shorter one that recurs.
_LONGEST, _LONGEST_REPEATED = 70, 36


class _Text(NamedTuple):
    """`lines` is the same with a term or a choice to a line, where it has several."""

    text: str
    binding: int = _ATOM
    lines: Sequence[str] = ()


def comment(text: str) -> str:
    """No character of it can end the line."""
    return "# " + "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Writer:
    """`labels` has each category's labels. An Ellipsis stands for all that are not among them."""

    def __init__(self, outputs: Mapping[str, Expression], labels: Mapping[str, Sequence[Any]]):
        self.labels, self.outputs = labels, outputs
        # The sums come first, and then what a model makes of them.
        every = graph.in_order(outputs.values())
        links = [e for e in every if e.operation == "named" and e.detail[0].startswith(LINK)]
        links.sort(key=lambda each: each.detail[0] != LINK)
        # So that a column's last value, and not a first guess, can take the column's name.
        last = {source for link in links for source in sources_of(link.arguments[0])}
        estimates = [e.arguments[1] for e in every if e in last and e.operation == "fill"]
        self.order = graph.in_order([*estimates, *links, *outputs.values()])
        self.texts: dict[Expression, _Text] = {}
        self.readers: dict[Expression, list[Expression]] = {each: [] for each in self.order}
        for each in self.order:
            for argument in each.arguments:
                self.readers[argument].append(each)
        self.taken, self.n_named = set(_RESERVED), Counter[str]()
        self.output_names = {name: self._new_name(name) for name in outputs}
        columns = dict.fromkeys(e.detail for e in self.order if e.operation in graph.READINGS)
        plain = [name for name in columns if name == _identifier(name) and name not in self.taken]
        self.taken.update(plain)
        #: What the text calls each column.
        self.columns = {name: name if name in plain else self._new_name(name) for name in columns}

    def lines(self, domains: Iterable[Expression], may_lack: Collection[str]) -> list[str]:
        """A row must pass the tests of the `domains`, unless it lacks a column that it may."""
        lines = [f"{own} = row[{name!r}]" for name, own in self.columns.items() if own != name]
        lines += dict.fromkeys(filter(None, (self._check(test, may_lack) for test in domains)))
        lines += [""] if lines else []
        self.texts = {}
        outputs = {
            e: self.output_names[name] for name, e in self.outputs.items() if self.readers[e]
        }
        for each in self.order:
            text = self._text(each)
            self.texts[each] = text
            if name := self._name(each, text) or outputs.get(each):
                remark = each.detail[1] if each.operation == "named" else ""
                if lines and lines[-1] and (remark or _is_tall(name, text) or lines[-1] == ")"):
                    lines.append("")
                lines += [*([comment(remark)] if remark else []), *_assignment(name, text)]
                self.texts[each] = _Text(name)
        for name, each in self.outputs.items():
            if self.texts[each].text != self.output_names[name]:
                lines += _assignment(self.output_names[name], self.texts[each])
        return lines

    def _check(self, test: Expression, may_lack: Collection[str]) -> str | None:
        """Without it, a misspelt label would count as the first level."""
        self.texts, columns = {}, dict[str, str]()
        for source in sources_of(test):
            if (name := column_of(source)) is None or name not in self.columns:
                return None
            self.texts[source], columns[name] = _Text(self.columns[name]), self.columns[name]
        if not columns or (test.operation == "among" and ... in self._labels(test.arguments[0])):
            return None
        for each in graph.in_order([test], self.texts):
            self.texts[each] = self._text(each)
        gaps = [f"{columns[name]} is None" for name in sorted(columns) if name in may_lack]
        return f"assert {' or '.join([*gaps, self._use(test, _OR)])}"

    def _name(self, expression: Expression, text: _Text) -> str | None:
        readers, operation = self.readers[expression], expression.operation
        if operation == "named":
            return self._new_name(expression.detail[0])
        if operation == "fill" and (source := expression.arguments[0]).operation in _FILLED:
            # It can take the column's own name if no later line needs the value as it was given.
            others = [each for each in self.readers[source] if each is not expression]
            if all(each.operation == "fill" and each in self.texts for each in others):
                return self.texts[source].text
            is_guess = any(each.operation == "fill" for each in others)
            return self._new_name(f"{self._use(source)}_{'guess' if is_guess else 'filled'}")
        is_output = any(expression is each for each in self.outputs.values())
        is_whole = len(readers) == 1 and readers[0].operation == "named"
        longest = _LONGEST if len(readers) == 1 else _LONGEST_REPEATED
        if is_output or is_whole or not expression.arguments or len(text.text) <= longest:
            return None
        if expression.is_test and len(readers) == 1:
            return None
        if (filled := self._filled_by(expression)) is None:
            return self._new_name("part")
        is_score = self._labels(filled) and readers[0].operation != "fill"
        return self._new_name(
            f"{self.columns[filled.detail]}_{'score' if is_score else 'estimate'}"
        )

    def _filled_by(self, expression: Expression) -> Expression | None:
        """The column whose missing values it goes to estimate."""
        while expression.operation != "fill" and self.readers[expression]:
            expression = self.readers[expression][0]
        source = expression.arguments[0] if expression.operation == "fill" else None
        return source if source is not None and source.operation in graph.READINGS else None

    def _new_name(self, wanted: str) -> str:
        name = stem = _identifier(wanted)
        while name in self.taken:
            self.n_named[stem] += 1
            name = f"{stem}_{self.n_named[stem] + 1}"
        self.taken.add(name)
        return name

    def _text(self, expression: Expression) -> _Text:
        operation, arguments, detail = expression.operation, expression.arguments, expression.detail
        if operation in graph.READINGS:
            return _Text(self.columns[detail])
        if operation in _CALLS:
            return _Text(f"{_CALLS[operation]}({', '.join(map(self._use, arguments))})")
        if operation == "subtract" and (arguments[0].operation, arguments[0].detail) == (
            "constant",
            0,
        ):
            return _Text(f"-{self._use(arguments[1], _POWER)}", _SIGNED)
        if operation == "all" and (band := self._band(arguments)):
            return band
        if operation in _SIGNS:
            sign, binding = _SIGNS[operation]
            first, *others = arguments
            parts = [self._use(first, binding), *(self._use(e, binding + 1) for e in others)]
            return _Text(f" {sign} ".join(parts), binding)
        if operation in _COMPARISONS:
            sign, (left, right) = _COMPARISONS[operation], arguments
            if left.operation == "constant":
                sign, left, right = sign.replace("<", ">"), right, left
            return _Text(f"{self._use(left, _SUM)} {sign} {self._use(right, _SUM)}", _TEST)
        match operation:
            case "constant":
                return _Text(_number(detail), _SIGNED if detail < 0 else _ATOM)
            case "named":
                return self.texts[arguments[0]]
            case "power":
                base, power = (self._use(each, _ATOM) for each in arguments)
                return _Text(f"{base} ** {power}", _POWER)
            case "not":
                return _Text(f"not {self._use(arguments[0], _ATOM)}", _NOT)
            case "missing":
                return _Text(f"{self._use(arguments[0], _SUM)} is None", _TEST)
            case "fill":
                value, stand_in = self._use(arguments[0], _SUM), self._use(arguments[1], _OR)
                if (labels := self._labels(arguments[0])) and not self._labels_chosen(arguments[1]):
                    stand_in = _label(labels, arguments[1], stand_in)
                return _Text(f"{stand_in} if {value} is None else {value}", _CHOICE)
            case "cases":
                tests, values = arguments[:-1:2], [*arguments[1::2], arguments[-1]]
                labels = self._labels_chosen(expression)
                *chosen, last = (
                    _label(labels, each, "") if labels else self._use(each, _OR) for each in values
                )
                pairs = zip(chosen, tests, strict=True)
                lines = [*(f"{v} if {self._use(test, _OR)} else" for v, test in pairs), last]
                return _Text(" ".join(lines), _CHOICE, lines)
            case "rank":
                return _Text(f"sorted([{', '.join(map(self._use, arguments))}])[{detail}]")
            case "among":
                return self._among(arguments[0], detail)
            case "table":
                labels, source = self._labels(arguments[0]), self._use(arguments[0])
                keys = [repr(labels[int(code)]) if labels else _number(code) for code in detail]
                cells = [f"{k}: {_number(v)}" for k, v in zip(keys, detail.values(), strict=True)]
                lines = ["{", *(f"    {each}," for each in cells), f"}}[{source}]"]
                return _Text(f"{{{', '.join(cells)}}}[{source}]", _ATOM, lines)
        return self._sum(arguments, *detail)

    def _band(self, tests: Sequence[Expression]) -> _Text | None:
        """Two comparisons as one, such as `1 < x <= 3`."""
        if len(tests) != 2 or any(each.operation not in _COMPARISONS for each in tests):
            return None
        (low, value), (same, high) = (each.arguments for each in tests)
        first, second = (_COMPARISONS[each.operation] for each in tests)
        parts = [self._use(low, _SUM), first, self._use(value, _SUM), second, self._use(high, _SUM)]
        return _Text(" ".join(parts), _TEST) if value is same else None

    def _use(self, expression: Expression, binding: int = _CHOICE) -> str:
        text = self.texts[expression]
        return text.text if text.binding >= binding else f"({text.text})"

    def _labels(self, value: Expression) -> Sequence[Any]:
        while value.operation == "fill":
            value = value.arguments[0]
        return self.labels[value.detail] if value.operation == "text" else ()

    def _labels_chosen(self, choice: Expression) -> Sequence[Any]:
        """Where a choice among codes only fills in a category, that category's."""
        readers, values = (
            self.readers.get(choice),
            (*choice.arguments[1::2], *choice.arguments[-1:]),
        )
        if choice.operation != "cases" or any(each.operation != "constant" for each in values):
            return ()
        found = {tuple(self._labels(e)) if e.operation == "fill" else () for e in readers or ()}
        return found.pop() if len(found) == 1 else ()

    def _among(self, value: Expression, codes: Sequence[float]) -> _Text:
        labels = self._labels(value)
        items = [
            None if math.isnan(code) else labels[int(code)] if labels else code for code in codes
        ]
        signs = ("is", "==", "in")
        if ... in items:
            signs, items = (
                ("is not", "!=", "not in"),
                [e for e in (*labels, None) if e not in items],
            )
            items = items if value.missing_if else items[:-1]
        spelled = [_number(each) if type(each) is float else repr(each) for each in items]
        if len(items) == 1:
            return _Text(f"{self._use(value, _SUM)} {signs[items != [None]]} {spelled[0]}", _TEST)
        return _Text(f"{self._use(value, _SUM)} {signs[2]} ({', '.join(spelled)})", _TEST)

    def _sum(self, terms: Sequence[Expression], weights: Sequence[float], start: float) -> _Text:
        lines = [_number(start)] if start else []
        for term, weight in zip(terms, weights, strict=True):
            size = "" if abs(weight) == 1 else f"{_number(abs(weight))} * "
            sign = ("+ ", "- ") if lines else ("", "-")
            lines.append(f"{sign[weight < 0]}{size}{self._use(term, _PRODUCT)}")
        return _Text(" ".join(lines), _SUM, lines)


def _label(labels: Sequence[Any], code: Expression, text: str) -> str:
    """The label of a code, which has this `text`."""
    spelled = ["'(any other)'" if each is ... else repr(each) for each in labels]
    if code.operation == "constant":
        return spelled[int(code.detail)]
    return f"[{', '.join(spelled)}][{text}]"


def _is_tall(name: str, text: _Text) -> bool:
    if len(text.lines) == 2:
        return name.startswith(LINK) or len(f"{name} = {text.text}") > WIDTH
    return len(text.lines) > 2


def _assignment(name: str, text: _Text) -> list[str]:
    if _is_tall(name, text) and text.binding == _ATOM:
        return [f"{name} = {text.lines[0]}", *text.lines[1:]]
    if _is_tall(name, text):
        return [f"{name} = (", *(f"    {line}" for line in text.lines), ")"]
    return [f"{name} = {text.text}"]


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _identifier(name: str) -> str:
    """Python reads a name in this normal form, so two that differ only before it would be one."""
    name = unicodedata.normalize("NFKC", name)
    name = name if name.isidentifier() else re.sub(r"\W+", "_", name).strip("_")
    return name if name.isidentifier() else "x_" + re.sub(r"\W", "", name, flags=re.ASCII)
