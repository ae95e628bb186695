"""The DATA argument, and printing a result."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from circumflex.cli.options import File
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.tables.chunks import Chunk, read_chunks
from circumflex.tables.datasets import load_dataset
from circumflex.tables.files.options import ReadOptions
from circumflex.tables.reading import FileTable, open_table

_BUNDLED = "dataset:"


def open_data(
    data: str, file: File, known: Sequence[Column | str] | None = None, as_trained: Any = None
) -> FileTable:
    if data.startswith(_BUNDLED):
        return FileTable(load_dataset(data.removeprefix(_BUNDLED)))
    return open_table(data, _read_options(file), known, as_trained)


def open_chunks(
    data: str, file: File, known: Sequence[Column | str], as_trained: Any, kept: Collection[str]
) -> Iterator[Chunk]:
    if data.startswith(_BUNDLED):
        return iter([Chunk(open_data(data, file))])
    return read_chunks(data, _read_options(file), known, as_trained, kept)


def _read_options(file: File) -> ReadOptions:
    given = {name: value for name, value in vars(file).items() if value is not None}
    lines = [line.strip() for each in file.skip_lines or () for line in each.split(",")]
    if not all(line.isdecimal() for line in lines):
        raise CircumflexError("--skip-lines takes the numbers of lines, such as 2 or 2,3.")
    given["skip_lines"] = list(map(int, lines))
    return ReadOptions(**given)


def print_json(contents: Any) -> None:
    print(json.dumps(contents, indent=2, allow_nan=False))
