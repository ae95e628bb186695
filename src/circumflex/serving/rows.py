"""A request's body, checked against a model's columns and made into rows to predict.

Each cell is read by its column's type alone, so that no row depends on the others.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from circumflex.core.dataset import Column
from circumflex.core.errors import count
from circumflex.core.limits import MAX_REQUEST_DEPTH, MAX_REQUEST_NUMBER
from circumflex.tables.column_types import level_key
from circumflex.tables.encoding import read_numbers

_MOST_PROBLEMS = 100
_MICROSECONDS_PER_DAY = 86_400e6
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_JSON_TYPES |= {list: "array", dict: "object", type(None): "null"}

Problem = dict[str, Any]


class Refused(Exception):
    """A request that gets this HTTP `status`. The `problems` are those of its rows."""

    def __init__(self, status: int, message: str, problems: Sequence[Problem] = ()) -> None:
        self.status, self.message, self.problems = status, message, problems


@dataclass(frozen=True)
class Field:
    """A `column`, as a row of JSON gives it."""

    column: Column
    required: bool = True

    @cached_property
    def types(self) -> tuple[str, ...]:
        """The JSON types that it takes, beside null. Labels that look like numbers may be such."""
        if not self.column.is_numeric:
            return "string", "number", "boolean"
        if self.column.kind == "boolean":
            return "boolean", "number"
        if self.column.kind == "date":
            return ("string",)
        return ("number", "string") if self.column.held_as.startswith("text") else ("number",)

    @property
    def wanted(self) -> str:
        if self.column.held_as == "duration":
            return "a number of days"
        return {
            "number": "a number",
            "boolean": "true or false",
            "date": "a date, such as '2024-03-31' or '2024-03-31T14:30:00'",
            "category": "a label",
            "text": "text",
        }[self.column.kind]

    def fault(self, cell: Any) -> str:
        """What is wrong with a cell, if anything. It quotes none."""
        if cell is None:
            return ""
        given = _JSON_TYPES[type(cell)]
        if given not in self.types or (self.column.kind == "boolean" and cell not in (0, 1)):
            return f"must be {self.wanted}, or null, and not this JSON {given}"
        if given == "number" and abs(cell) > MAX_REQUEST_NUMBER:
            return f"is beyond ±{MAX_REQUEST_NUMBER:g}"
        if given == "string" and _NOT_TEXT.search(cell):
            return "holds a NUL or half of a surrogate pair, which is no text"
        return ""

    def read(self, cells: list[Any]) -> tuple[Any, list[int]]:
        """Cells that have no `fault` as a column, and the places of any unreadable strings."""
        if not self.column.is_numeric:
            keys = (None if cell is None else level_key(cell) for cell in cells)
            return np.array([self._levels.get(key, key) for key in keys], object), []
        if self.column.kind == "boolean":
            return np.array([None if cell is None else bool(cell) for cell in cells], object), []
        places = np.flatnonzero([isinstance(cell, str) for cell in cells])
        numbers = np.array([math.nan if isinstance(c, str) else c for c in cells], np.float64)
        if len(places):
            texts = pd.Series([cells[at] for at in places], dtype=object)
            numbers[places], unread = read_numbers(texts, self.column)
            places = places[unread | (np.abs(numbers[places]) > MAX_REQUEST_NUMBER)]
        if self.column.kind == "date":
            return (numbers * _MICROSECONDS_PER_DAY).round().astype("M8[us]"), places.tolist()
        return numbers, places.tolist()

    @cached_property
    def _levels(self) -> dict[str | None, Any]:
        return {level_key(level): level for level in self.column.levels}


def read_rows(body: bytes, fields: Sequence[Field], most_rows: int) -> Any:
    """A table; or for one row a dict of cells, which is predicted much sooner."""
    contents = _parsed(body)
    rows = contents.get("rows") if isinstance(contents, dict) else None
    if not isinstance(rows, list):
        raise Refused(422, 'The body must be an object with a list of rows: {"rows": [{...}]}.')
    if len(rows) > most_rows:
        raise Refused(422, f"{len(rows):,} rows are over the limit of {most_rows:,}. Send fewer.")
    _refuse_any(list(islice(_problems(rows, fields), _MOST_PROBLEMS + 1)))
    columns, problems = {}, []
    for field in fields:
        name = field.column.name
        columns[name], unread = field.read([row.get(name) for row in rows])
        problems += [_problem(at, name, f"cannot be read as {field.wanted}") for at in unread]
    _refuse_any(sorted(problems, key=lambda problem: problem["row"]))
    if len(rows) == 1:
        return {name: values[0] for name, values in columns.items()}
    return pd.DataFrame(columns, pd.RangeIndex(len(rows)))


def _parsed(body: bytes) -> Any:
    too_deep = Refused(400, f"The body is nested over {MAX_REQUEST_DEPTH} deep. Send flat rows.")
    try:
        contents = json.loads(body.decode("utf-8-sig"), parse_constant=_refuse_constant)
    except UnicodeDecodeError as error:
        raise Refused(400, f"The body is not UTF-8, at byte {error.start:,}.") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Refused(400, f"The body is not JSON. {error.msg}: {where}.") from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Refused(400, "The body has a number with thousands of digits.") from None
    level = [contents]
    for _ in range(MAX_REQUEST_DEPTH):
        level = [each for each in level if type(each) in (dict, list)]
        level = list(chain.from_iterable(e.values() if type(e) is dict else e for e in level))
    if any(type(each) in (dict, list) for each in level):
        raise too_deep
    return contents


def _refuse_constant(word: str) -> NoReturn:
    raise Refused(400, f"The body is not JSON, which has no {word}. A missing value is null.")


def _problems(rows: list[Any], fields: Sequence[Field]) -> Iterator[Problem]:
    for at, row in enumerate(rows):
        if not isinstance(row, dict):
            yield {"row": at, "column": None, "message": "a row must be an object of named cells"}
            continue
        for field in fields:
            name = field.column.name
            if field.required and name not in row:
                yield _problem(at, name, "is absent, where a missing value would be null")
            elif fault := field.fault(row.get(name)):
                yield _problem(at, name, fault)


def _problem(row: int, column: str, fault: str) -> Problem:
    return {"row": row, "column": column, "message": f"'{column}' {fault}"}


def _refuse_any(problems: list[Problem]) -> None:
    if not problems:
        return
    found = count(len(problems), "problem")
    if len(problems) > _MOST_PROBLEMS:
        found = f"over {_MOST_PROBLEMS} problems"
    first = f"In row {problems[0]['row']}, {problems[0]['message']}."
    message = f"Nothing was predicted, since the rows have {found}. {first} See /schema."
    raise Refused(422, message, problems[:_MOST_PROBLEMS])
