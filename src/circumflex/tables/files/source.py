"""A file's bytes, unpacked, in a stream that can be read more than once."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from circumflex.core.errors import CircumflexError, keyword, listing, match_name
from circumflex.core.files import require_unpacked_size

ZIP = b"PK\x03\x04"

_PACKINGS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ\0": lzma}
_MOST_PACKINGS = 3
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_NOT_A_TABLE = re.compile(
    r"(.*/)?(\.|__MACOSX/|readme|licen[cs]e|index$).*|.*(/|\.(names|md|pdf|docx?|html?))", re.I
)
_PIECE = 2**20
_HEAD = 2**16


@dataclass(frozen=True)
class Source:
    """An unpacked file. Its readers add to the `notes` what the user should know of it.

    `encoding` is the user's choice. So is `sheet`, unless that has chosen a file in a zip.
    `sheets` gathers the names that there were to choose from.
    """

    stream: IO[bytes]
    head: bytes
    path: Path | None
    sheet: str | int | None
    encoding: str | None
    sheets: list[str]
    notes: list[str] = field(default_factory=list)

    def choose(self, kind: str, names: Sequence[str], usual: Callable[[], list[str]]) -> str:
        """The one of `names` that the user chose. Or else the first that `usual` gives, with a
        note on the rest of those."""
        # Within a zip of several files, `sheet` is taken.
        self.sheets.extend(() if self.sheets else names)
        if self.sheet is not None:
            return _named(names, self.sheet, kind)
        first, *rest = dict.fromkeys(usual())
        if rest:
            self.notes.append(
                f"Read the {kind} '{first}'. For {listing(rest)}, give {keyword('sheet')}."
            )
        return first

    def require_no_sheet(self) -> None:
        if self.sheet is not None:
            raise CircumflexError(f"It has no sheets. Leave out {keyword('sheet')}.")

    def rewound(self) -> IO[bytes]:
        self.stream.seek(0)
        return self.stream

    def copied_to(self, folder: Path) -> Path:
        """For a library that takes only a path."""
        path = folder / "table"
        with path.open("wb") as copy:
            shutil.copyfileobj(self.rewound(), copy)
        return path

    def require_modest(self) -> None:
        """For a file that will be held in memory."""
        require_unpacked_size(self.stream.seek(0, 2), "It", "Use fewer rows.")


@contextmanager
def opened(
    path: Any, sheet: str | int | None, encoding: str | None, sheets: list[str]
) -> Iterator[Source]:
    if not hasattr(path, "read") and not isinstance(path, str | Path):
        raise CircumflexError(f"Give a path or an open file, not a {type(path).__name__}.")
    with ExitStack() as stack:
        file = None if hasattr(path, "read") or path == "-" else Path(path).expanduser()
        stream: Any = sys.stdin.buffer if path == "-" else path
        try:
            if file is not None:
                stream = stack.enter_context(file.open("rb"))
            if file is None or not file.is_file():
                stream = _copied(stream, stack)
        except OSError as error:
            raise CircumflexError(f"{error.strerror}. Check the path.") from error
        for _ in range(_MOST_PACKINGS):
            with explained("compressed file or workbook"):
                inner, sheet = _inner(stream, sheet, sheets)
                if inner is None:
                    break
                stream = _copied(stack.enter_context(inner), stack)
        yield Source(stream, _head(stream), file, sheet, encoding, sheets)


def no_rows() -> CircumflexError:
    return CircumflexError("It is empty. Give a table with some rows.")


@contextmanager
def explained(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a refusal."""
    try:
        yield
    except (CircumflexError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        # A reader written in Rust reports a damaged file with an error outside Exception.
        cause = " ".join(str(error).split())[:150] or type(error).__name__
        raise CircumflexError(
            f"It is not a whole, readable {kind} ({cause}). Save it again."
        ) from error


def _named(names: Sequence[str], given: str | int, kind: str) -> str:
    """The name that is `given`, itself or by its number from 1."""
    if str(given) not in names and str(given).isdigit() and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    return match_name(kind, str(given), names)


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def _copied(stream: Any, stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(SpooledTemporaryFile(8 * _PIECE))  # noqa: SIM115
    while piece := stream.read(_PIECE):
        copy.write(piece.encode() if isinstance(piece, str) else piece)
        require_unpacked_size(copy.tell(), "It", "Use fewer rows.")
    return copy


def _inner(
    stream: IO[bytes], sheet: str | int | None, sheets: list[str]
) -> tuple[Any, str | int | None]:
    """The file packed inside this one, if any, and what is left of the choice of a sheet."""
    head = _head(stream)
    for magic, library in _PACKINGS.items():
        if re.match(magic, head):
            return library.open(stream), sheet
    if not head.startswith(ZIP):
        return None, sheet
    archive = zipfile.ZipFile(stream)
    names = archive.namelist()
    if _WORKBOOK_PARTS & set(names):
        return None, sheet
    tables = [name for name in names if not _NOT_A_TABLE.fullmatch(name)]
    if not tables:
        raise CircumflexError(f"It is a zip with no table in it, only {listing(names, 4)}.")
    name = tables[0]
    if len(tables) > 1:
        sheets.extend(tables)
        if sheet is None:
            raise CircumflexError(
                f"It is a zip of several files: {listing(tables)}. Choose one, as in "
                f"{keyword('sheet', name)}."
            )
        fitting = [each for each in tables if PurePosixPath(each).name == sheet]
        name, sheet = fitting[0] if len(fitting) == 1 else _named(tables, sheet, "file"), None
    elif sheet == name:
        sheet = None
    require_unpacked_size(archive.getinfo(name).file_size, "It", "Use fewer rows.")
    return archive.open(name), sheet
