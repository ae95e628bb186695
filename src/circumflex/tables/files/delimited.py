"""The rows of a text file. Arrow parts the cells; separators, lines and stray quotes are ours."""

from __future__ import annotations

import codecs
import io
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.cells import TEXT, Rows, trimmed
from circumflex.tables.files.dates import is_date
from circumflex.tables.files.source import Source

#: Any run of spaces and tabs.
SPACES = " "
#: For a file of one column: ASCII's unit separator, which no table holds as text.
NONE = "\x1f"
QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'

_MARKS = [",", ";", "\t", "|"]
_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_LINES_FOR_SEPARATOR, _SAMPLE_CHARACTERS = 40, 100_000
_LONE_NUMBER = re.compile(r"[-+]?[0-9.]*,?[0-9]*")
_NUMBER_OR_QUOTED = re.compile(r'[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?|""|NA|\?')

# A stretch has at least this many bytes and lines, so that wide rows too come many at a time.
_STRETCH_BYTES, _STRETCH_LINES = 2**20, 1000
_LONGEST_CELL = 2**22
_SAMPLE_LINES = 50
_QUOTED = QUOTED.encode()
# Each encoding that is found unasked, and the codec that reads it from its byte order mark on.
_CODECS = {"utf-8": "utf-8", "windows-1252": "cp1252", "utf-16le": "utf-16", "utf-16be": "utf-16"}

# It would print a line of its own before our refusal of what is not text.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_separator(given: str | None) -> str | None:
    separator = _NAMES.get(given or "", given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
        raise CircumflexError(f"separator must be one character, 'tab' or 'space', not {given!r}.")
    return separator


def find_separator(text: str, passes_over: Callable[[int], bool]) -> str:
    numbered = enumerate(text[:_SAMPLE_CHARACTERS].split("\n"), start=1)
    lines = [line for at, line in numbered if line.strip() and not passes_over(at)]
    if len(text) > _SAMPLE_CHARACTERS and len(lines) > 1:
        # The sample has cut it short.
        lines.pop()
    lines = lines[:_LINES_FOR_SEPARATOR]
    if _parted_by_spaces([re.sub(QUOTED, '""', line) for line in lines]):
        return SPACES
    present = [mark for mark in _MARKS if any(mark in line for line in lines)]
    # One column of numbers with decimal commas has no separator.
    lone = all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," not in "".join(lines[:1])
    if lone or len(present) < 2:
        return NONE if lone and present in ([], [","]) else (present or [NONE])[0]
    from clevercsv import Detector

    dialect = Detector().detect("\n".join(lines), delimiters=present)
    if dialect is None:
        raise CircumflexError(
            f"Its separator is not clear. Name it, as in {keyword('separator', ';')}."
        )
    return str(dialect.delimiter or NONE)


def find_encoding(stream: IO[bytes], named: str | None, notes: list[str]) -> str:
    """The codec for the text. If it is UTF-8, all of the text has been checked."""
    stream.seek(0)
    if named:
        # utf-8-sig reads UTF-8 with or without a byte order mark, and checks it on the way.
        return "utf-8-sig" if codecs.lookup(named).name == "utf-8" else named
    # Each piece ends in two plain bytes, and so between two characters.
    while piece := stream.read(_STRETCH_BYTES):
        ending = [piece[-2:]]
        while not ending[-1].isascii() and len(ending) < _STRETCH_BYTES:
            ending.append(stream.read(2))
        if not (piece := piece + b"".join(ending[1:])).isascii():
            # Only now, since it takes a quarter as long to import as pandas does.
            from bs4.dammit import UnicodeDammit

            decoded = UnicodeDammit(piece, user_encodings=["utf-8", "windows-1252"])
            found = decoded.original_encoding
            if found not in _CODECS or decoded.contains_replacement_characters:
                raise _not_text(None)
            if found == "windows-1252":
                notes.append(
                    "The text is not UTF-8, so it is read as Windows-1252 (cp1252), the code page "
                    "of Western Europe. If letters look wrong, give another, as in "
                    f"{keyword('encoding', 'cp1250')}."
                )
            if found != "utf-8":
                return _CODECS[found]
    return "utf-8"


def whole_text(source: Source) -> str:
    encoding = find_encoding(source.stream, source.encoding, source.notes)
    return b"".join(stretches(source.stream, encoding)).decode()


def stretches(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    """The text in UTF-8, in whole lines that each end in a line feed."""
    pieces, n_lines = [], 0
    for piece in _in_utf8(stream, encoding):
        pieces.append(piece)
        n_lines += _n_lines(piece) or piece.count(b"\r")
        # A carriage return at the very end may have its line feed in the next piece.
        end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
        if end and n_lines >= _STRETCH_LINES:
            yield _with_line_feeds(b"".join([*pieces[:-1], memoryview(piece)[:end]]))
            pieces, n_lines = [piece[end:]], 0
    # Programs from DOS end a file with Control-Z.
    if text := _with_line_feeds(b"".join(pieces).removesuffix(b"\x1a")):
        yield text.removesuffix(b"\n") + b"\n"


def text_rows(stream: IO[bytes], encoding: str, separator: str) -> Iterator[list[Rows]]:
    mark = (separator if separator != SPACES and separator.isascii() else NONE).encode()
    line, rest = 1, b""
    for stretch in stretches(stream, encoding):
        text, rest = _tightened(rest + stretch, separator.encode(), mark), b""
        lines = line + np.arange(_n_lines(text))
        if (parts := _parted(text, mark, lines)) is None:
            end, continued, open_on = _whole_rows(text, mark, line)
            text, rest = text[:end], text[end:]
            lines = lines[: _n_lines(text)]
            parts = _parted(text, mark, lines[~np.isin(lines, continued)])
        if parts is None:
            raise CircumflexError(f"Its quotes do not pair up from line {line:,} on. Correct them.")
        yield parts
        line += len(lines)
        if len(rest) > _LONGEST_CELL:
            break
    if rest:
        raise CircumflexError(
            f"A quote that opens on line {open_on:,} is never closed. Correct that line."
        )


def _parted_by_spaces(lines: list[str]) -> bool:
    """The `lines` have their quoted cells emptied. Their lower half lies below any title."""
    if len(lines) < 2:
        return False
    lower = lines[len(lines) // 2 :]
    width, n_alike = Counter(len(line.split()) for line in lower).most_common(1)[0]
    rows = [line.split() for line in lower if len(line.split()) == width]
    plain = [all(map(_NUMBER_OR_QUOTED.fullmatch, cells)) for cells in zip(*rows, strict=True)]
    words = "".join(c for cells in rows for c, skip in zip(cells, plain, strict=True) if not skip)
    if width < 2 or n_alike < 0.8 * len(lower) or any(mark in words for mark in _MARKS):
        return False
    # R leaves the column of row names out of the header.
    least = width - 1 if width > 2 or plain[0] else width
    first = next(line for line in lines if len(line.split()) >= least)
    if any("\t" in line for line in lower):
        # Tabs may only pad numbers that spaces part. A space between thousands parts nothing.
        padded = any(re.search(r"\S  +\S", line) for line in lower)
        return all(plain) and padded
    if (first is not lines[0] and not any(plain)) or all(map(is_date, lower)):
        return False
    if any(plain):
        # A header of one word stands above one column, such as of house numbers and streets.
        has_header = first is lines[0] or all(plain) or len(lines[0].split()) > 1
        commas = "," in "".join(lower) and "," in first and not _is_numbers(first)
        return has_header and not commas
    if n_alike < len(lower) or len(first.split()) != width:
        return False
    if width == 2:
        raise CircumflexError(
            "Each line has two words, which may be one column or two. Give "
            f"{keyword('separator', 'space')} for two, or {keyword('separator', ',')} for one."
        )
    return True


def _is_numbers(line: str) -> bool:
    return all(map(_NUMBER_OR_QUOTED.fullmatch, line.split()))


def _in_utf8(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    decoder, is_first = codecs.getincrementaldecoder(encoding)(), True
    stream.seek(0)
    try:
        while raw := stream.read(_STRETCH_BYTES):
            piece = raw if encoding == "utf-8" else decoder.decode(raw).encode()
            if b"\0" in piece:
                raise CircumflexError(
                    "It holds NUL bytes, so it is not text, nor a table of another known kind. "
                    f"Save it as CSV in UTF-8, or give {keyword('encoding')} for UTF-16 with no "
                    "byte order mark."
                )
            yield piece.removeprefix(codecs.BOM_UTF8) if is_first else piece
            is_first = False
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise _not_text(encoding.removesuffix("-sig")) from None


def _not_text(encoding: str | None) -> CircumflexError:
    return CircumflexError(
        f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor a table of another "
        f"known kind. Save it as CSV in UTF-8, or give {keyword('encoding')}."
    )


def _n_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _tightened(text: bytes, separator: bytes, mark: bytes) -> bytes:
    """The text as Arrow takes it: with `mark` between cells, and no space before a quote."""
    codes = np.frombuffer(text, np.uint8)
    has_quotes = b'"' in text
    is_padded = has_quotes and ord(" ") in codes[np.flatnonzero(codes == ord('"')) - 1]
    if separator == mark and not is_padded:
        return text
    starts = [mark, b"\n", separator]
    if separator == b" ":
        starts.append(b"\t")
    after_start = b"|".join(b"(?<=%s)" % re.escape(start) for start in starts)
    # Each space of a run is a start too, so only one right before the quote is tried.
    padding = b"" if separator == b" " else b" *+"
    pattern = rb'(?s)(?:%s|\A)%s(%s|".*)' % (after_start, padding, _QUOTED)
    parts = re.split(pattern, text) if has_quotes else [text]
    outside = b"\0".join(parts[::2])
    if separator == b" ":
        outside = b"\n".join(mark.join(line.split()) for line in outside.split(b"\n"))
    parts[::2] = outside.replace(separator, mark).split(b"\0")
    return b"".join(parts)


def _whole_rows(text: bytes, mark: bytes, line: int) -> tuple[int, list[int], int]:
    """Where the whole rows end, the lines that continue a row, and that of a quote left open."""
    inside = rb"[^%s\n]" % re.escape(mark)
    # All up to the next quote that opens a cell and is not closed on its line.
    plain = re.compile(rb'(?:[^"]*+(?:(?<=%s)"|"[^"\n]*+(?:""[^"\n]*+)*+"))*+[^"]*+' % inside)
    quoted, cell_end = re.compile(_QUOTED), re.compile(rb" *(?!%s)" % inside)
    at, row_start = 0, 0
    continued: list[int] = []
    while (passed := plain.match(text, at)) and (opening := passed.end()) < len(text):
        line += text.count(b"\n", at, opening)
        row_start = text.rfind(b"\n", at, opening) + 1 or row_start
        if (cell := quoted.match(text, opening)) is None:
            return row_start, continued, line
        at, n_more = cell.end(), cell[0].count(b"\n")
        is_first = not continued or continued[-1] != line
        row = text[row_start : text.find(b"\n", at)] if is_first else b""
        if not cell_end.match(text, at) or _holds_rows(row, cell[0], mark):
            raise CircumflexError(
                f"A quote that opens on line {line:,} runs on to line {line + n_more:,}, and "
                "would swallow the rows between. Remove the stray quotes, or put such a cell in "
                "quotes and write its own quotes twice."
            )
        continued += range(line + 1, line + n_more + 1)
        line += n_more
    return len(text), continued, line


def _holds_rows(row: bytes, cell: bytes, mark: bytes) -> bool:
    """Whether each line of a row with a cell of several lines is a whole row by itself."""
    counts = {line.count(mark) for line in row.split(b"\n") if line}
    outside = row.replace(cell, b"", 1)
    # In prose, a space follows a comma.
    is_prose = mark not in cell or (mark + b" " in cell and mark + b" " not in outside)
    numbered = re.compile(rb"\d+%s" % re.escape(mark))
    is_numbered = all(numbered.match(line) for line in row.split(b"\n") if line)
    return (is_numbered or not is_prose) and counts == {outside.count(mark)}


def _parted(text: bytes, mark: bytes, lines: Ints) -> list[Rows] | None:
    """The rows of each width. None unless there is one for each of the `lines`."""
    sample = re.sub(_QUOTED, b"", b"".join(islice(io.BytesIO(text), _SAMPLE_LINES)))
    counts = Counter(line.count(mark) for line in sample.split(b"\n") if line)
    # Any width gives the same rows. The usual one gives them soonest.
    usual = max(counts, key=counts.__getitem__, default=0) + 1
    try:
        columns, others = _columns(text, mark, usual)
    except pa.ArrowInvalid:
        return None
    if len(columns[0]) + len(others) != len(lines):
        return None
    by_width = defaultdict(list)
    for row in others:
        by_width[row.actual_columns].append(row)
    parts = [Rows(columns, np.delete(lines, [row.number - 1 for row in others]))]
    for width, rows in by_width.items():
        columns = _columns("".join(f"{row.text}\n" for row in rows).encode(), mark, width)[0]
        parts.append(Rows(columns, lines[[row.number - 1 for row in rows]]))
    return parts


def _columns(text: bytes, mark: bytes, width: int) -> tuple[list[pa.Array], list[Any]]:
    """The cells of the rows that have this `width`, and the other rows."""
    names, others = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    # Arrow drops a first byte order mark, so it gets one that is not the text's. And it takes an
    # open quote on the last line for closed, so it gets an empty line for that quote to swallow.
    padded = b"".join([codecs.BOM_UTF8, text, b"\n"])
    table = csv.read_csv(
        pa.py_buffer(padded),
        csv.ReadOptions(use_threads=False, block_size=len(padded), column_names=names),
        csv.ParseOptions(
            delimiter=mark.decode(),
            quote_char='"' if b'"' in text else False,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    if not table.num_rows:
        others.pop()
    return [trimmed(texts[:-1]) for texts in columns], others
