"""A file's rows for a trained model, a few at a time, read just as the whole file would be.

How a column is read can hang on any of its cells: one `13/02/2024` puts the day first. So a first
pass through a text file keeps *witnesses*, the first few rows of each kind that bears on such a
choice. The second pass types each chunk together with them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.dataset import Column
from circumflex.tables import reading
from circumflex.tables.files import formats
from circumflex.tables.files.columns import Typing, as_text
from circumflex.tables.files.grid import Body, name_columns, totals_line
from circumflex.tables.files.labels import Merge, Remarks, merge_note
from circumflex.tables.files.numbers import SIZE_SAMPLE
from circumflex.tables.files.options import ReadOptions
from circumflex.tables.files.rows import Rows
from circumflex.tables.files.source import Source, opened
from circumflex.tables.files.spelling import GLANCE, Cells
from circumflex.tables.files.typed import Labelled
from circumflex.tables.reading import FileTable


def read_chunks(
    path: Any,
    options: ReadOptions,
    known: Sequence[Column | str],
    as_trained: Mapping[str, Any] | None,
    kept: Collection[str] = (),
) -> Iterator[FileTable]:
    """Text and Parquet come in chunks, and other files whole. `kept` names more columns to read."""
    typing = options.typing(known, as_trained)
    with reading.naming(path), opened(path, options.sheet) as source:
        if reading.is_text(source) or reading.is_grid(source):
            yield from _text_chunks(source, options, typing)
        elif source.head.startswith(formats.PARQUET):
            frame = None
            wanted = {*(typing.known or ()), *typing.text, *kept}
            for frame in formats.parquet_batches(source, wanted):
                yield reading.settled_table(Labelled(frame), options, typing, [])
            if frame is None:
                raise reading.no_rows()
        else:
            yield reading.whole_table(source, options, typing)


def _text_chunks(source: Source, options: ReadOptions, typing: Typing) -> Iterator[FileTable]:
    notes: list[str] = []
    if reading.is_grid(source):
        source.require_modest()
    body = reading.find_body(source, options, typing.spelling, notes)
    witnesses, end = _survey(body, typing)
    totals = totals_line(end, body, notes)
    witnesses = witnesses.where(witnesses.lines != totals)
    positions, row_names = name_columns(body.header, witnesses.first(GLANCE))
    reading.require_text_columns(typing, positions)
    merges: Counter[Merge] = Counter()
    for rows in (rows.where(rows.lines != totals) for rows in body):
        if not len(rows):
            continue
        first, last = rows.lines[[0, -1]]
        before = witnesses.where(witnesses.lines < first)
        after = witnesses.where(witnesses.lines > last)
        together, fresh = Rows.joined([before, rows, after]), _fresh(typing)
        frame = pd.DataFrame(fresh.typed(_cells(together, positions)), copy=False)
        frame = frame.iloc[len(before) : len(before) + len(rows)].reset_index(drop=True)
        if row_names is not None:
            frame.index = pd.Index(as_text(rows.columns[row_names]))
        for merge, lines in fresh.remarks.merges.items():
            merges[merge] += int(((lines >= first) & (lines <= last)).sum())
        said = notes + [merge_note(*each) for each in merges.items()]
        yield FileTable(frame, said, fresh.troubles, is_text=True)


def _survey(body: Body, typing: Typing) -> tuple[Rows, Rows]:
    """The witnesses, and the last rows of the file."""
    witnesses = end = None
    for end in body:
        rows = end if witnesses is None else Rows.joined([witnesses, end])
        positions, fresh = name_columns(body.header, rows.first(GLANCE))[0], _fresh(typing)
        telling = np.arange(len(rows)) < GLANCE
        for kinds in map(fresh.kinds, _cells(rows, positions)):
            for kind in () if kinds is None else np.unique(kinds):
                telling[np.flatnonzero(kinds == kind)[:SIZE_SAMPLE]] = True
        witnesses = rows.take(np.flatnonzero(telling))
    if witnesses is None or end is None:
        raise reading.no_rows()
    return witnesses, end


def _cells(rows: Rows, positions: Mapping[str, int]) -> Iterator[Cells]:
    return (Cells(name, rows.columns[at], rows.lines) for name, at in positions.items())


def _fresh(typing: Typing) -> Typing:
    return replace(typing, spelling=deepcopy(typing.spelling), remarks=Remarks(), troubles={})
