"""An uploaded table: reading it, showing it, and turning a question about it into a job."""

from __future__ import annotations

import io
import uuid
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from circumflex.app.job import Job, Upload
from circumflex.app.wording import remark
from circumflex.core.dataset import Column
from circumflex.core.errors import unknown
from circumflex.core.layout import cell, rounded, short
from circumflex.tables.files.writing import CHANCES
from circumflex.tables.reading import FileTable, ReadOptions, open_table
from circumflex.workflows import inspection
from circumflex.workflows.proposal import Kind, Question, kinds_for, labels_of, propose

_ROWS_SHOWN, _COLUMNS_SHOWN = 10, 60
_LONGEST_CELL = 60
_PLAINER = {inspection.NEARLY_CONSTANT: "mostly one value"}


def open_upload(
    upload: Upload, known: Sequence[Column | str] | None = None, as_trained: Any = None
) -> FileTable:
    if upload.file is None:
        return FileTable(upload.read())
    with io.FileIO(upload.file.path) as file:
        # A refusal then names the user's file, and not our copy.
        file.name = upload.name
        return open_table(file, ReadOptions(**upload.options), known, as_trained)


def first_rows(frame: pd.DataFrame, said: Collection[str] = ()) -> dict[str, Any]:
    """The columns that a model has `said` are rounded. A download has all of their digits."""
    top = frame.iloc[:_ROWS_SHOWN, :_COLUMNS_SHOWN]
    columns = [
        {
            "name": name,
            "is_figure": values.dtype.kind in "iuf",
            "is_said": name in said,
            "cells": [_shown(value, name if name in said else None) for value in values.tolist()],
        }
        for name, values in top.items()
    ]
    return {"columns": columns, "n_rows": len(frame), "n_columns": frame.shape[1]}


def _shown(value: Any, said_as: str | None) -> str:
    if not pd.api.types.is_scalar(value):
        return short(value, _LONGEST_CELL)
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return short(cell(value), _LONGEST_CELL)
    if said_as is None:
        return f"{value:.10g}"
    return f"{value:.1%}" if CHANCES.match(said_as) else rounded(value, 4)


@dataclass(frozen=True)
class Table:
    upload: Upload
    read: FileTable

    @cached_property
    def id(self) -> str:
        return uuid.uuid4().hex

    @cached_property
    def findings(self) -> dict[str, inspection.Finding]:
        return inspection.inspect_columns(self.read.frame, self.read.troubles)

    @cached_property
    def view(self) -> dict[str, Any]:
        """All but the `columns`, which take longer than reading does."""
        return {
            "id": self.id,
            "name": self.upload.name,
            "is_bundled": self.upload.file is None,
            "options": self.upload.options,
            "sheets": list(self.read.sheets),
            "troubles": list(map(remark, self.read.troubles.values())),
            "notes": list(map(remark, self.read.notes)),
            "rows": first_rows(self.read.frame),
        }

    def columns(self) -> list[dict[str, Any]]:
        columns = []
        for name, found in self.findings.items():
            troubles = [_PLAINER.get(each, each) for each in found.troubles]
            if name in self.read.troubles:
                troubles = ["waits for your answer above"]
            bars = [(short(label, _LONGEST_CELL), n_rows) for label, n_rows in found.bars]
            columns.append(vars(found) | {"name": name, "troubles": troubles, "bars": bars})
        return columns

    def is_like(self, other: Table) -> bool:
        return bool(self.read.frame.dtypes.equals(other.read.frame.dtypes))

    def propose(self, target: str, kind: Kind | None = None) -> Question:
        if target not in self.findings:
            raise unknown("column", target, self.findings)
        return propose(self.read.frame, self.findings, target, kind)

    def question_view(self, question: Question) -> dict[str, Any]:
        labels = labels_of(self.read.frame[question.status or question.target])
        kinds = kinds_for(self.findings[question.target])
        return asdict(question) | {"labels": labels, "kinds": kinds}

    def job(self, question: Question, budget: dict[str, Any]) -> Job:
        self.read.readable(self.read.troubles)
        return Job(self.upload, question.formula(self.findings), question.keywords() | budget)
