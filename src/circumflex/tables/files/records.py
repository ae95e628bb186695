"""JSON and SQLite. Neither has dates or one type to a column, so their cells are typed as text."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files import delimited
from circumflex.tables.files.rows import Rows
from circumflex.tables.files.source import Source, chosen, explained, note_on_choice
from circumflex.tables.files.workbooks import as_rows, first_with_data

SQLITE = b"SQLite format 3\0"

# With a comment or a Markdown fence above, it is refused as JSON rather than misread as text.
_ABOVE = rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?(\s|(//|#|```)[^\n]*+)*+"
_JSON = re.compile(_ABOVE + rb'(\[\s*(\{|\[|\]\s*$)|\{\s*")')
_SPACE = re.compile(r"\s*")
_TABLES = """
    SELECT name, type FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY type, rowid
"""


def has_records(source: Source) -> bool:
    # Without its zero bytes, the start of UTF-16 is that of UTF-8.
    return source.head.startswith(SQLITE) or bool(_JSON.match(source.head.replace(b"\0", b"")))


def read_records(source: Source, encoding: str | None, notes: list[str]) -> tuple[list[str], Rows]:
    """The names of the columns, and the rows."""
    if source.head.startswith(SQLITE):
        return _sqlite(source, notes)
    text = delimited.whole_text(source.stream, encoding, notes)
    with explained("JSON file"):
        frame = pd.json_normalize(_json_rows(list(_json_values(text)), source.sheet, notes))
    # A null in place of an object is a gap in that object's columns.
    parents = {name[: dot.start()] for name in frame for dot in re.finditer(r"\.", name)}
    frame = frame.drop(columns=[name for name in parents & {*frame} if frame[name].isna().all()])
    return list(frame), as_rows(frame.to_numpy(object, na_value="").tolist())


def _json_values(text: str) -> Iterator[Any]:
    """The one value of JSON, or each of JSON Lines. Whole numbers keep all of their digits."""
    decoder, at = json.JSONDecoder(parse_int=str), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield value


def _json_rows(values: list[Any], sheet: str | int | None, notes: list[str]) -> list[Any]:
    whole = values[0] if len(values) == 1 else values
    members = whole if isinstance(whole, dict) else {}
    if names := [name for name, each in members.items() if each and _are_objects(each)]:
        name = names[0] if sheet is None else chosen(names, sheet, "list")
        notes += note_on_choice("list", name, names) if sheet is None else []
        return list(members[name])
    if sheet is not None:
        raise CircumflexError(f"It has no sheets. Leave out {keyword('sheet')}.")
    if members and all(map(_is_column, members.values())):
        return list(pd.DataFrame(members).to_dict("records"))
    if not all(isinstance(each, list | dict) for each in members.values()):
        return [members]
    if not _are_objects(whole):
        raise CircumflexError(
            'It is JSON, but not a table. Give each row as an object, as in [{"age": 50}], which '
            'pandas writes with to_json(orient="records").'
        )
    return list(whole)


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _is_column(value: Any) -> bool:
    """A list of cells, or cells by the number of their row, as pandas writes them."""
    if isinstance(value, dict) and all(map(str.isdigit, value)):
        value = list(value.values())
    return isinstance(value, list) and not any(isinstance(each, list | dict) for each in value)


def _sqlite(source: Source, notes: list[str]) -> tuple[list[str], Rows]:
    with explained("SQLite database"), _database(source) as database:

        def select(what: str, table: str, most: int = -1) -> sqlite3.Cursor:
            quoted = table.replace('"', '""')
            return database.execute(f'SELECT {what} FROM "{quoted}" LIMIT {most}')

        def size(table: str) -> int:
            return int(select("count(*)", table).fetchone()[0]) * len(
                select("*", table, 0).description
            )

        if not (kinds := dict(database.execute(_TABLES))):
            return [], as_rows([])
        if source.sheet is None:
            sizes = {name: size(name) for name, kind in kinds.items() if kind == "table"}
            name = first_with_data(sizes, lambda table, most: select("*", table, most))
            notes += note_on_choice("table", name, [each for each in kinds if sizes.get(each, 1)])
        else:
            name = chosen(list(kinds), source.sheet, "table")
        rows = select("*", name)
        return [column[0] for column in rows.description], as_rows(rows.fetchall())


@contextmanager
def _database(source: Source) -> Iterator[sqlite3.Connection]:
    """Read-only, and from a copy, since even a reader may leave files beside a database.

    One that is in use has its latest rows in such a file, and so is read where it is.
    """
    with TemporaryDirectory() as folder:
        path = source.path and source.path.resolve()
        if not path or not any(Path(f"{path}-{end}").exists() for end in ("wal", "journal")):
            path = source.copied_to(Path(folder))
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield database
