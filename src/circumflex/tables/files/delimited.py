"""The rows of a CSV file, whatever its encoding and separator."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator

from charset_normalizer import from_bytes

from circumflex.core.errors import CircumflexError
from circumflex.tables.files.grid import Row

_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 40, 100_000
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_LONE_NUMBER = re.compile(r"[-+]?[0-9.]*,?[0-9]*")
# No file holds this, and the reader takes it for no separator.
_NOTHING = "\uffff"


def decode(raw: bytes, encoding: str | None) -> str:
    known = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    readings = from_bytes(raw, cp_isolation=known, threshold=1.0)
    # Its own ranking can put Windows-1252 first for a short file that is valid UTF-8.
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None or "\0" in str(text):
        raise CircumflexError(
            f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor a table of "
            "another known kind. Save it as CSV in UTF-8, or give encoding=."
        )
    return str(text).removeprefix("\ufeff")


def find_separator(text: str) -> str:
    from clevercsv import Detector

    lines = [line for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()]
    lines = lines[: min(_SAMPLE_LINES, max(len(lines) - (len(text) > _SAMPLE_CHARACTERS), 1))]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    # One column of numbers with decimal commas has no separator.
    lone = all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," not in "".join(lines[:1])
    if lone or len(present) < 2:
        return _NOTHING if lone and present in ([], [","]) else (present or [_NOTHING])[0]
    dialect = Detector().detect("\n".join(lines), delimiters=present)
    if dialect is None:
        raise CircumflexError("Its separator is not clear. Name it, as in separator=';'.")
    return str(dialect.delimiter or _NOTHING)


def text_rows(text: str, separator: str) -> Iterator[Row]:
    # A quote that is never closed would swallow this last line with the rest.
    lines = itertools.chain((f"{found[1]}\n" for found in _LINE.finditer(text)), [_NOTHING + "end"])
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    unclosed = "A quote that opens on line {:,} is never closed. Correct that line."
    try:
        last = next(reader)
        first_line, line = line, reader.line_num + 1
        for cells in reader:
            yield first_line, last
            last, first_line, line = cells, line, reader.line_num + 1
    except csv.Error:
        raise CircumflexError(unclosed.format(line)) from None
    if last not in (["", "end"], [_NOTHING + "end"]):
        raise CircumflexError(unclosed.format(first_line))
