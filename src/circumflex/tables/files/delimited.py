"""The rows of a text file. Arrow parts the cells; here are the lines, and stray quotes."""

from __future__ import annotations

import codecs
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit
from pyarrow import csv

from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError
from circumflex.tables.files.rows import TEXT, Rows
from circumflex.tables.files.separators import NONE, QUOTED, SPACES

# A stretch has at least this many bytes and lines, so that wide rows too come many at a time.
_STRETCH_BYTES, _STRETCH_LINES = 2**20, 1000
_LONGEST_CELL = 2**22
_SAMPLE_LINES = 50
# Each encoding that is found unasked, and the codec that reads it from its byte order mark on.
_CODECS = {"utf-8": "utf-8", "windows-1252": "cp1252", "utf-16le": "utf-16", "utf-16be": "utf-16"}


def find_encoding(stream: IO[bytes]) -> str:
    stream.seek(0)
    # Each piece ends in two plain bytes, and so between two characters.
    while piece := stream.read(_STRETCH_BYTES):
        ending = [piece[-2:]]
        while not ending[-1].isascii() and len(ending) < _STRETCH_BYTES:
            ending.append(stream.read(2))
        if not (piece := piece + b"".join(ending[1:])).isascii():
            found = UnicodeDammit(piece, user_encodings=["utf-8", "windows-1252"]).original_encoding
            if found not in _CODECS:
                raise _not_text(None)
            if found != "utf-8":
                return _CODECS[found]
    return "utf-8"


def stretches(stream: IO[bytes], encoding: str) -> Iterator[str]:
    """The text, in whole lines that each end in a line feed."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise CircumflexError(
            f"Unknown encoding '{encoding}'. Give one such as encoding='cp1250'."
        ) from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    stream.seek(0)
    pieces, n_lines, is_first, raw = [], 0, True, b"?"
    while raw:
        raw = stream.read(_STRETCH_BYTES)
        try:
            piece = decoder.decode(raw, final=not raw)
        except UnicodeError:
            raise _not_text(encoding) from None
        if "\0" in piece:
            raise _not_text(encoding)
        pieces.append(piece.removeprefix("\ufeff") if is_first else piece)
        n_lines, is_first = n_lines + piece.count("\n"), False
        if n_lines >= _STRETCH_LINES:
            text, _, rest = "".join(pieces).rpartition("\n")
            yield text + "\n"
            pieces, n_lines = [rest], 0
    # Programs from DOS end a file with Control-Z.
    if text := "".join(pieces).removesuffix("\x1a"):
        yield text.removesuffix("\n") + "\n"


def text_rows(stream: IO[bytes], encoding: str, separator: str) -> Iterator[list[Rows]]:
    mark = separator if separator != SPACES and separator.isascii() else NONE
    line, rest = 1, ""
    for stretch in stretches(stream, encoding):
        text = _tightened(rest + stretch, separator, mark)
        end, lines, open_on = _whole_rows(text, mark, line)
        if end:
            yield _parted(text[:end], mark, lines)
        line, rest = line + text.count("\n", 0, end), text[end:]
        if len(rest) > _LONGEST_CELL:
            break
    if rest:
        raise CircumflexError(
            f"A quote that opens on line {open_on:,} is never closed. Correct that line."
        )


def _not_text(encoding: str | None) -> CircumflexError:
    return CircumflexError(
        f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor a table of "
        "another known kind. Save it as CSV in UTF-8, or give encoding=."
    )


def _tightened(text: str, separator: str, mark: str) -> str:
    """The text as Arrow takes it: with `mark` between cells, and no space before a quote."""
    if separator == mark and ' "' not in text:
        return text
    before = re.escape(separator + mark + "\t" * (separator == SPACES))
    parts = re.split(rf'(?<![^{before}\n]) *+({QUOTED}|".*)', text, flags=re.DOTALL)
    outside = "\0".join(parts[::2])
    if separator == SPACES:
        outside = re.sub(r"[ \t]+", mark, re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]++\n", _end, outside))
    parts[::2] = outside.replace(separator, mark).split("\0")
    return "".join(parts)


def _end(spaces: re.Match[str]) -> str:
    return spaces[0].lstrip(" \t")


def _whole_rows(text: str, mark: str, first_line: int) -> tuple[int, Ints, int]:
    """Where the whole rows end, the line of each, and the line of a quote that is still open."""
    inside = rf"[^{re.escape(mark)}\n]"
    one_line = re.compile(rf'(?:[^"]*+(?:(?<={inside})"|"[^"\n]*+(?:""[^"\n]*+)*+"))*+[^"]*+')
    quoted, cell_end = re.compile(QUOTED), re.compile(rf" *(?!{inside})")
    at, line, row_start, end = 0, first_line, 0, len(text)
    continued: list[int] = []
    while '"' in text and (opening := one_line.match(text, at).end()) < end:  # type: ignore[union-attr]
        line += text.count("\n", at, opening)
        row_start = text.rfind("\n", at, opening) + 1 or row_start
        if (cell := quoted.match(text, opening)) is None:
            end = row_start
            break
        at, n_more = cell.end(), cell[0].count("\n")
        row = text[row_start : text.find("\n", at)]
        if not cell_end.match(text, at) or _holds_rows(row, cell[0], mark):
            raise CircumflexError(
                f"A quote that opens on line {line:,} runs on to line {line + n_more:,}, and "
                "would swallow the rows between. Remove the stray quotes, or put such a cell in "
                "quotes and write its own quotes twice."
            )
        continued += range(line + 1, line + n_more + 1)
        line += n_more
    lines = first_line + np.arange(text.count("\n", 0, end))
    return end, lines[~np.isin(lines, continued)], line


def _holds_rows(row: str, cell: str, mark: str) -> bool:
    """Whether each line of a row with a cell of several lines is a whole row by itself."""
    counts = {line.count(mark) for line in row.split("\n") if line}
    # In prose, a space follows a comma.
    is_prose = f"{mark} " in cell or mark not in cell
    return not is_prose and counts == {row.replace(cell, "", 1).count(mark)}


def _parted(text: str, mark: str, lines: Ints) -> list[Rows]:
    sample = re.sub(QUOTED, "", "\n".join(text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]))
    counts = Counter(line.count(mark) for line in sample.split("\n") if line)
    # Any width gives the same rows. The usual one gives them soonest.
    columns, others = _columns(text, mark, max(counts, key=counts.__getitem__, default=0) + 1)
    by_width = defaultdict(list)
    for row in others:
        by_width[row.actual_columns].append(row)
    parts = [Rows(columns, np.delete(lines, [row.number - 1 for row in others]))]
    for width, rows in by_width.items():
        columns = _columns("".join(f"{row.text}\n" for row in rows), mark, width)[0]
        parts.append(Rows(columns, lines[[row.number - 1 for row in rows]]))
    return parts


def _columns(text: str, mark: str, width: int) -> tuple[list[pa.Array], list[Any]]:
    """The cells of the rows that have this `width`, and the other rows."""
    names, raw, others = list(map(str, range(width))), text.encode(errors="replace"), []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    table = csv.read_csv(
        # Arrow would drop a byte order mark at the start, and so open a quote after it.
        pa.py_buffer(codecs.BOM_UTF8 + raw),
        csv.ReadOptions(use_threads=False, block_size=len(raw) + 4, column_names=names),
        csv.ParseOptions(
            delimiter=mark,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    return [pc.utf8_trim_whitespace(texts.combine_chunks()) for texts in table.columns], others
