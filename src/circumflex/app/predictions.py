"""What a model says of new rows, or of the coming periods."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd

import circumflex
from circumflex.app.job import Upload
from circumflex.app.model import LEVEL, Model
from circumflex.app.tables import first_rows, open_upload
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.pipeline.intervals import OriginalScale
from circumflex.report.sections import picture
from circumflex.results.forecasting import Forecast
from circumflex.results.prediction_table import side_by_side
from circumflex.tables.files.writing import Spool, with_row_labels
from circumflex.tables.reading import FileTable, UnreadableFile


@dataclass(frozen=True)
class Predictions:
    """A forecast may do without an `upload`."""

    model: Model
    upload: Upload | None

    @cached_property
    def read(self) -> FileTable:
        return self._open()

    @cached_property
    def said(self) -> pd.DataFrame:
        """What the model adds. It warns of the rows that it cannot predict."""
        read = self.read
        try:
            frame = read.readable(read.troubles)
            if self.model.is_forecast:
                return self._forecast()
            table = self.model.outputs.predict(frame)
        except CircumflexError as error:
            raise UnreadableFile(error.marked, read.sheets) from None
        table.warn()
        return table.frame()

    def view(self) -> dict[str, Any]:
        said, outcome, legend = self.said, self.model.outputs.outcome, ""
        if isinstance(outcome, Survival):
            legend = (
                "Each risk is that of the event by the time in its name. “predicted” is the mean "
                f"time before the event, counted up to {spell_time(outcome.horizon)}."
            )
        elif self.model.is_forecast or self.model.outputs.level is not None:
            legend = "Nine times in ten, the truth will lie between “lower” and “upper”."
        view = {"names": list(self.read.frame.columns), "legend": legend}
        if isinstance(said, Forecast):
            drawn = picture("The forecast", "", said.plot)
            return view | {"rows": first_rows(said, said.columns[-3:]), "picture": vars(drawn)}
        beside = side_by_side(said, self._in_order(self.read.frame))
        return view | {"rows": first_rows(beside, said.columns)}

    def write(self, path: Path) -> None:
        """Each row keeps its own columns, so that the user knows whose prediction is whose."""
        if self.model.is_forecast:
            circumflex.write_table(pd.DataFrame(self.said).reset_index(drop=True), path)
        else:
            self._write(side_by_side(with_row_labels(self.read.frame), self.said), path)

    def shortlist(self, top: int | None, value: str | None, label: str | None) -> pd.DataFrame:
        frame = self.read.frame if value is None else self._open(value).readable([value])
        if isinstance(frame.index, pd.RangeIndex):
            frame = frame.set_axis(frame.index + 1)
        # Totals of an amount are right only with the mean.
        scale: OriginalScale = self.model.record.can_undo_scale and (value is None or "mean")
        found = self.model.fit.shortlist(frame, top, value, label=label, original_scale=scale)
        return with_row_labels(found)

    def write_shortlist(self, shortlist: pd.DataFrame, path: Path) -> None:
        self._write(shortlist, path)

    def _write(self, table: pd.DataFrame, path: Path) -> None:
        # The model's own columns were typed, and the others left as the file's text.
        texts = {*self.read.frame.select_dtypes(exclude="number")} - {*self.model.fit.predictors}
        with TemporaryFile(dir=path.parent) as scratch:
            spool = Spool(scratch, path)
            spool.add(table, texts & {*table.select_dtypes(["object", "string"])})
            spool.write()

    def _open(self, *amounts: str) -> FileTable:
        if self.upload is None:
            return FileTable(pd.DataFrame())
        schema = self.model.record.schema
        columns: list[Column] = list(schema.needed)
        if self.model.is_forecast:
            columns = [*schema.columns, *schema.outcome_columns]
        names = [column.name for column in columns]
        more = [
            name for name in (*amounts, schema.column_for("time")) if name and name not in names
        ]
        return open_upload(self.upload, [*columns, *more], schema.reading)

    def _in_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The columns that say who a row is come before its predictors."""
        used = frame.columns.isin(self.model.fit.predictors)
        return frame.iloc[:, used.argsort(kind="stable")]

    def _forecast(self) -> Forecast:
        """Rows that have the outcome are history, and those without it are to be forecast."""
        frame, (outcome, *_) = self.read.frame, self.model.record.schema.term.sources
        is_known = frame[outcome].notna() if outcome in frame else pd.Series(False, frame.index)
        future, history = (frame[rows] if rows.any() else None for rows in (~is_known, is_known))
        undone = self.model.record.can_undo_scale
        return self.model.fit.forecast(future, history, LEVEL, original_scale=undone)
