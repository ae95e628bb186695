"""A graph as one SQL query.

What several expressions share becomes a column of an earlier step of a `WITH`, so that the query is
no larger than the graph. SQLGlot spells names, texts, types and functions. The rest is the same in
every dialect, and is joined as text, which takes a tenth of the time that a syntax tree would.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from circumflex.core import graph
from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.expressing import NotExportable
from circumflex.core.graph import Branches, Expression, Pieces, Table
from circumflex.core.limits import MAX_SQL_STEPS
from circumflex.preprocess.base import unused_names

#: In DuckDB's dialect, with `x` and `y` for the arguments.
_TEMPLATES = {
    "number": "CAST(x AS DOUBLE)",
    "text": "CAST(x AS TEXT)",
    "boolean": "CASE WHEN LOWER(CAST(x AS TEXT)) IN ('true', '1', '1.0') THEN CAST(1 AS DOUBLE) "
    "WHEN LOWER(CAST(x AS TEXT)) IN ('false', '0', '0.0') THEN 0 END",
    "clock": "CAST(EPOCH(CAST(x AS TIMESTAMP)) AS DOUBLE)",
    "instant": "CAST(EPOCH(CAST(x AS TIMESTAMPTZ)) AS DOUBLE)",
    "duration": "CAST(EPOCH(x) AS DOUBLE)",
    "double": "CAST(x AS DOUBLE)",
    "infinity": "1.7e308",
    "character": "SUBSTRING(x, CAST(y AS INTEGER) + 1, 1)",
    "power": "POWER(x, y)",
    "log": "LN(x)",
    **{name: f"{name.upper()}(x)" for name in ("exp", "sqrt", "abs", "floor", "sin", "cos")},
    "fill": "COALESCE(x, y)",
}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_SIGNS |= {"less": "<", "less or equal": "<=", "equal": "=", "any": "OR", "all": "AND"}

# SQLite keeps any text in any column, and would read "$5" as 0. An infinity fails the row.
_UNREAD = "WHEN {x} NOT IN ('', 'NA', 'NaN') THEN 9e999 END"
_SQLITE_NUMBER = "CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS REAL) " + _UNREAD
_SQLITE_SECONDS = (
    "CASE WHEN {x} LIKE '____-__-__%' AND JULIANDAY({x}) IS NOT NULL "
    "THEN ROUND((JULIANDAY({x}) - 2440587.5) * 86400, 3) " + _UNREAD
)


@dataclass(frozen=True)
class Engine:
    """A database's limits, and where it differs from SQLGlot's translation of `_TEMPLATES`.

    The `fence` ends a step. It keeps a planner from writing a column's expression into each use.
    """

    most_branches: int = 50_000
    most_columns: int = 1_000
    fence: str = ""
    templates: Mapping[str, str] = field(default_factory=dict)
    digits: str = ""
    least_steps: int = 1


_WITH_NAN = {
    "number": "NULLIF(CAST({x} AS FLOAT8), 'NaN')",
    "infinity": "CAST('Infinity' AS FLOAT8)",
}
ENGINES = {
    "duckdb": Engine(500_000, 4_000, "", _WITH_NAN | {"rank": "LIST_SORT([{x}])[{y} + 1]"}),
    # It compiles a query that it expects to be costly, which takes many minutes for some hundred
    # trees. It expects a tenth of the rows past a limit that it cannot see, and NULL is no limit.
    "postgres": Engine(
        500_000, 1_664, "LIMIT (SELECT CAST(NULL AS BIGINT))", _WITH_NAN, least_steps=8
    ),
    "sqlite": Engine(
        100_000,
        2_000,
        "LIMIT -1 OFFSET 0",
        {
            **dict.fromkeys(("number", "duration"), _SQLITE_NUMBER),
            **dict.fromkeys(("clock", "instant"), _SQLITE_SECONDS),
            "infinity": "9e999",
        },
        # It can misread a double's shortest spelling by one bit.
        digits=".17g",
    ),
}
_OTHER_NAMES = {"postgresql": "postgres", "sqlite3": "sqlite"}

#: SQLite parses at most 100 levels of brackets and arguments, and other engines recurse.
_DEEPEST, _MOST_AT_ONCE = 6, 50
#: In a bracket. DuckDB goes over each tree again for each sign above it, so 50 take twice as long.
_MOST_TREES = 5
#: A test is written out at each use, until that repeats more parts than this.
_MOST_REPEATED = 12
#: These name their arguments many times over.
_READ_OFTEN = ("trees", "piecewise", "place", "rank", "lookup")


def query(
    outputs: Mapping[str, Expression], table: Sequence[str], dialect: str, keep: Sequence[str]
) -> str:
    """The `keep` columns and then the `outputs`, for each row of a table with this name's parts."""
    known = [name for each in sqlglot.Dialects if (name := each.value)]
    name = match_name("dialect", dialect, [*ENGINES, *_OTHER_NAMES, *known])
    return _Query(outputs, _OTHER_NAMES.get(name, name)).text(table, keep)


class _Query:
    """`steps` has the number of the step at which each named expression becomes a column."""

    def __init__(self, outputs: Mapping[str, Expression], dialect: str) -> None:
        self.outputs, self.dialect = outputs, dialect
        self.engine = ENGINES.get(dialect, Engine())
        self.order = graph.in_order(outputs.values())
        _require(
            sum(map(_size, self.order)), self.engine.most_branches, "branches and terms", dialect
        )
        self.steps: dict[Expression, int] = {}
        #: The named expressions whose columns the text of each one reads.
        self.reads: dict[Expression, set[Expression]] = {}
        self._choose_steps()
        self.n_steps = max([self.engine.least_steps, *self.steps.values()])
        _require(self.n_steps, MAX_SQL_STEPS, "steps", dialect)
        self.names = {each: f"v{number}" for number, each in enumerate(self.steps, start=1)}
        self.texts: dict[Expression, str] = {}

    def text(self, table: Sequence[str], keep: Sequence[str]) -> str:
        carried = [f"kept{number + 1}" for number in range(len(keep))]
        columns = self._columns_by_step()
        widest = len(keep) + max(len(self.outputs), *map(len, columns))
        # Another method would read as many.
        mend = "Train on fewer predictors, or export it as ONNX."
        _require(widest, self.engine.most_columns, "columns in one step", self.dialect, mend)
        for expression in self.order:
            self.texts[expression] = self._write(expression)
        titles = unused_names((f"step{n + 1}" for n in range(self.n_steps)), [table[-1].lower()])
        source = f"{'.'.join(map(self._quoted, table))} AS given"
        kept = [f"given.{self._quoted(n)} AS {own}" for n, own in zip(keep, carried, strict=True)]
        steps = []
        for number, (title, expressions) in enumerate(zip(titles, columns, strict=True), start=1):
            new = [
                f"{self.texts[e]} AS {self.names[e]}"
                for e in expressions
                if self.steps[e] == number
            ]
            old = [*kept, *(self.names[e] for e in expressions if self.steps[e] < number)]
            lines = [*filter(None, [", ".join(old)]), *new] or ["1 AS one"]
            steps.append(
                f"{title} AS (\n{_select(lines, f'{source} {self.engine.fence}', '  ')}\n)"
            )
            source, kept = title, carried
        shown = zip(
            [*keep, *self.outputs], [*carried, *map(self._use, self.outputs.values())], strict=True
        )
        last = _select([f"{text} AS {self._quoted(name)}" for name, text in shown], source, "")
        return f"WITH {', '.join(steps)}\n{last}"

    def _choose_steps(self) -> None:
        uses, named = Counter(self.outputs.values()), set()
        for expression in reversed(self.order):
            if _needs_column(expression, uses[expression]):
                named.add(expression)
                uses[expression] = 1
            for argument in expression.arguments:
                uses[argument] += 2 if expression.operation in _READ_OFTEN else uses[expression]
        depths: dict[Expression, int] = {}
        for expression in self.order:
            inline = [each for each in expression.arguments if each not in self.steps]
            depths[expression] = 1 + max((depths[each] for each in inline), default=-1)
            self.reads[expression] = set(expression.arguments).difference(inline)
            self.reads[expression].update(*(self.reads[each] for each in inline))
            if expression in named or (depths[expression] >= _DEEPEST and not expression.is_test):
                after = max((self.steps[each] for each in self.reads[expression]), default=0)
                self.steps[expression] = after + 1

    def _columns_by_step(self) -> list[list[Expression]]:
        """Each step's own, and the earlier ones that a later step still reads."""
        last_read = dict.fromkeys(self.steps, 0)
        for expression, step in self.steps.items():
            for read in self.reads[expression]:
                last_read[read] = max(last_read[read], step)
        for output in self.outputs.values():
            read_last = [output] if output in self.steps else self.reads[output]
            last_read.update(dict.fromkeys(read_last, self.n_steps + 1))
        return [
            [each for each, step in self.steps.items() if step <= number < last_read[each]]
            for number in range(1, self.n_steps + 1)
        ]

    def _use(self, expression: Expression) -> str:
        return self.names.get(expression) or self.texts[expression]

    def _write(self, expression: Expression) -> str:
        operation, detail = expression.operation, expression.detail
        parts = list(map(self._use, expression.arguments))
        if operation in graph.READINGS:
            # SQLite takes a quoted name that is no column for a text, unless it has a table.
            return self._call(operation, f"given.{self._quoted(detail)}")
        if operation in _SIGNS:
            return _joined(parts, _SIGNS[operation])
        if operation in _TEMPLATES:
            return self._call(operation, *parts)
        match operation:
            case "constant":
                return f"(1 = {detail:g})" if expression.is_test else self.number(detail)
            case "missing":
                return f"({parts[0]} IS NULL)"
            case "not":
                return f"({parts[0]} IS NOT TRUE)"
            case "least" | "greatest":
                name = {"least": "MIN", "greatest": "MAX"} if self.dialect == "sqlite" else {}
                function = name.get(operation, operation.upper())
                return _in_groups(parts, lambda some: f"{function}({', '.join(some)})")
            case "cases":
                return self._cases(expression.arguments, parts)
            case "place":
                return self._place(parts[0], *detail)
            case "lookup":
                return self._lookup(parts[0], detail, expression.is_test)
            case "linear":
                return self._linear(parts, *detail)
            case "piecewise":
                last = len(detail.edges)
                return _case(
                    [(f"{parts[0]} IS NULL", "NULL")], self._pieces(parts[0], detail, 0, last)
                )
            case "trees":
                may_be_missing = [bool(each.missing_if) for each in expression.arguments]
                return _joined(
                    _TreeWriter(self, detail, parts, may_be_missing).trees(), "+", _MOST_TREES
                )
            case "rank":
                return self._rank(parts, detail)
        choices = [(str(code), self._literal(each)) for code, each in enumerate(detail)]
        return _case(choices, "NULL", parts[0])

    def _call(self, function: str, x: str = "", y: str = "") -> str:
        template = self.engine.templates.get(function) or _template(function, self.dialect)
        return template.format(x=x, y=y)

    def number(self, number: float) -> str:
        """DuckDB reads a fraction without an exponent as a decimal, and rounds it twice."""
        if math.isnan(number):
            return self._call("double", "NULL")
        if math.isinf(number):
            return f"{'(-' if number < 0 else '('}{self._call('infinity')})"
        number = float(number)
        text = format(number, self.engine.digits)
        if "e" in text:
            return text
        return f"{number:.1f}" if number.is_integer() and abs(number) < 1e9 else f"{text}e0"

    def double(self, number: float) -> str:
        """For a branch of a CASE, which then works in doubles, whatever its other numbers are."""
        return self._call("double", "NULL" if math.isnan(number) else self.number(number))

    def _cases(self, arguments: Sequence[Expression], parts: list[str]) -> str:
        values = [*arguments[1::2], arguments[-1]]
        texts = ["NULL" if each is graph.MISSING else self._use(each) for each in values]
        if all(each.operation == "constant" for each in values):
            texts[0] = self.double(values[0].detail)
        return _case(list(zip(parts[:-1:2], texts, strict=False)), texts[-1])

    def _literal(self, value: Any) -> str:
        _require_no_nul(str(value))
        return self.number(value) if type(value) is float else exp.convert(value).sql(self.dialect)

    def _quoted(self, name: str) -> str:
        _require_no_nul(name)
        return exp.to_identifier(name, quoted=True).sql(self.dialect)

    def _place(self, value: str, places: Sequence[tuple[Any, int]], n_levels: int) -> str:
        choices = [(self._literal(each), str(place)) for each, place in places]
        return _case(
            [(f"{value} IS NULL", str(n_levels + 1))], _case(choices, str(n_levels), value)
        )

    def _lookup(self, place: str, table: Table, is_test: bool) -> str:
        if is_test:
            among = self.among(place, table.places)
            return f"(NOT {among})" if table.usual else among
        choices = zip(map(str, table.places), map(self.number, table.values), strict=True)
        return _case(list(choices), self.double(table.usual), place)

    def among(self, code: str, codes: Ints) -> str:
        """Engines make a join or an index of each long IN list, so a text has a mark for each."""
        if len(codes) <= 2:
            return f"({code} IN ({', '.join(map(str, codes.tolist() or [-1]))}))"
        marks = "".join(map(str, np.bincount(codes).tolist()))
        return f"({self._call('character', repr(marks), code)} = '1')"

    def _linear(self, values: list[str], weights: Sequence[float], intercept: float) -> str:
        terms = [
            value if weight == 1 else f"{self.number(weight)} * {value}"
            for value, weight in zip(values, weights, strict=True)
        ]
        return _joined([self.number(intercept), *terms] if intercept else terms, "+")

    def _pieces(self, value: str, pieces: Pieces, first: int, last: int) -> str:
        """A search that divides the pieces into as many runs as a run has, at each level."""
        if first == last:
            lowest, *higher = np.trim_zeros(pieces.coefficients[first], "b").tolist() or [0.0]
            x = f"({value} - {self.number(pieces.origins[first])})"
            terms = [
                f"{self.number(each)}{f' * {x}' * power}" for power, each in enumerate(higher, 1)
            ]
            return " + ".join([self.double(lowest), *terms])
        *starts, _ = bounds = [*range(first, last + 1, math.isqrt(last - first + 1)), last + 1]
        runs = [self._pieces(value, pieces, a, b - 1) for a, b in itertools.pairwise(bounds)]
        tests = [f"{value} < {self.number(pieces.edges[start - 1])}" for start in starts[1:]]
        return _case(list(zip(tests, runs, strict=False)), runs[-1])

    def _rank(self, values: list[str], rank: int) -> str:
        if "rank" in self.engine.templates:
            return self._call("rank", ", ".join(values), str(rank))
        rows = f"SELECT {values[0]} AS v UNION ALL VALUES ({'), ('.join(values[1:])})"
        return f"(SELECT v FROM ({rows}) AS ranked ORDER BY v LIMIT 1 OFFSET {rank})"


class _TreeWriter:
    """A tree is a CASE. Its larger side goes on as further WHENs, so a deep one nests little."""

    def __init__(
        self, query: _Query, trees: Branches, inputs: list[str], may_be_missing: list[bool]
    ) -> None:
        self.query, self.branches = query, trees
        self.inputs, self.may_be_missing = inputs, may_be_missing
        self.columns, self.values = trees.columns.tolist(), trees.values.tolist()
        self.lefts = (np.arange(len(trees.jumps)) + trees.jumps).tolist()
        self.sizes = [1] * len(self.columns)
        for node in np.flatnonzero(trees.columns >= 0)[::-1].tolist():
            self.sizes[node] = self.sizes[self.lefts[node]] + self.sizes[self.lefts[node] + 1]

    def trees(self) -> list[str]:
        return [
            f"\n      {self._tree(root, is_root=True)}" for root in self.branches.roots.tolist()
        ]

    def _tree(self, node: int, is_root: bool = False) -> str:
        choices = []
        while self.columns[node] >= 0:
            left = self.lefts[node]
            smaller, larger = sorted((left, left + 1), key=self.sizes.__getitem__)
            choices.append((self._test(node, goes_left=smaller == left), self._tree(smaller)))
            node = larger
        leaf = self.query.double if is_root else self.query.number
        return _case(choices, leaf(self.values[node]))

    def _test(self, node: int, goes_left: bool) -> str:
        value, trees = self.inputs[self.columns[node]], self.branches
        if (number := trees.set_numbers[node]) >= 0:
            among = self.query.among(value, trees.sets[number])
            test = among if goes_left else f"NOT {among}"
        else:
            test = f"{value} {'<=' if goes_left else '>'} {self.query.number(self.values[node])}"
        if trees.missing_left[node] == goes_left and self.may_be_missing[self.columns[node]]:
            return f"{value} IS NULL OR {test}"
        return test


def _needs_column(expression: Expression, n_uses: int) -> bool:
    operation, arguments = expression.operation, expression.arguments
    if operation in (*graph.READINGS, "trees"):
        return True
    if n_uses < 2 or operation in ("constant", "abs"):
        return False
    return not expression.is_test or n_uses * len(arguments) > _MOST_REPEATED


def _size(expression: Expression) -> int:
    """The branches and terms of its text."""
    detail = expression.detail
    if isinstance(detail, Branches):
        return detail.n_splits
    if isinstance(detail, Pieces):
        return detail.coefficients.size
    if isinstance(detail, Table):
        return len(detail.places)
    return len(detail[0] if expression.operation == "place" else expression.arguments)


def _require(size: int, most: int, what: str, dialect: str, mend: str = "") -> None:
    if size > most:
        raise NotExportable(
            f"its query would have {size:,} {what}, and the limit for {dialect} is {most:,}", mend
        )


def _require_no_nul(text: str) -> None:
    if "\0" in text:
        raise CircumflexError(
            f"SQL cannot hold the NUL character in {text!r}. Remove it, and train again."
        )


@functools.cache
def _template(function: str, dialect: str) -> str:
    tree = sqlglot.parse_one(_TEMPLATES[function], read="duckdb")
    for column in list(tree.find_all(exp.Column)):
        column.replace(exp.var(f"{{{column.name}}}"))
    return tree.sql(dialect)


def _select(lines: list[str], source: str, indent: str) -> str:
    listed = f",\n{indent}  ".join(lines)
    return f"{indent}SELECT\n{indent}  {listed}\n{indent}FROM {source.rstrip()}"


def _case(choices: Sequence[tuple[str, str]], otherwise: str, subject: str = "") -> str:
    if not choices:
        return otherwise
    whens = (f"WHEN {test} THEN {value}" for test, value in choices)
    last = "" if otherwise == "NULL" else f"ELSE {otherwise}"
    return " ".join(filter(None, ["CASE", subject, *whens, last, "END"]))


def _joined(parts: list[str], sign: str, most: int = _MOST_AT_ONCE) -> str:
    return _in_groups(parts, lambda some: f"({f' {sign} '.join(some)})", most)


def _in_groups(
    parts: list[str], join: Callable[[list[str]], str], most: int = _MOST_AT_ONCE
) -> str:
    while len(parts) > most:
        ends = np.linspace(0, len(parts), math.ceil(len(parts) / most) + 1).astype(int).tolist()
        parts = [join(parts[start:stop]) for start, stop in itertools.pairwise(ends)]
    return join(parts)
